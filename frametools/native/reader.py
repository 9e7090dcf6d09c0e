"""Reads frames. Importing this runs the self-test, and raises UnsupportedInterpreterError if it fails."""

from __future__ import annotations

import gc
import sys
from types import AsyncGeneratorType, CellType, CoroutineType, FrameType, GeneratorType, TracebackType

from frametools.errors import FrameBusyError
from frametools.native import selftest
from frametools.native.atomic import capacity_for, copiers
from frametools.native.layout import FREE_THREADED, WORD
from frametools.native.memory import LAYOUT, objects, octets, word_at, words
from frametools.native.slots import RESUMABLE, SlotTable, releasing_offsets, slot_table, tables
from frametools.native.states import EMPTY, RUNNING

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container, Mapping
    from types import CodeType
    from typing import Any

    from frametools.native.atomic import Copied

selftest.check(LAYOUT)

CODE_ATTRIBUTES: dict[type, str] = {
    FrameType: "f_code",
    GeneratorType: "gi_code",
    CoroutineType: "cr_code",
    AsyncGeneratorType: "ag_code",
}
_ATTEMPTS = 3
_EVERY_OFFSET = range(sys.maxsize)
_F_FRAME = LAYOUT.f_frame
_EXTRA_LOCALS = LAYOUT.extra_locals


class Reading:
    """One look at a frame, or at a generator's frame.

    `values` has the slots asked for and then the value stack, with EMPTY for what is empty. Unless
    `has_top`, the stack may have been cut short for safety.
    """

    __slots__ = (
        "code",
        "extras",
        "function",
        "has_top",
        "namespace",
        "offset",
        "own",
        "state",
        "table",
        "target",
        "values",
    )

    def __init__(self, target: Any, own: bool = False) -> None:
        """`own` promises that the frame is on the calling thread's stack, which saves looking."""
        self.target = target
        self.own = own
        self.code: CodeType = getattr(target, CODE_ATTRIBUTES[type(target)])
        self.table = slot_table(self.code)

    def read_slots(self, first: int, count: int) -> None:
        self._read(first, count, count, None)

    def read_all(self, live: Mapping[int, int], reraises: Container[int] = (), vouched: int = -1) -> None:
        """Reads the slots, the stack and the offset.

        `live` maps each offset to the number of stack entries that its instruction leaves alone, and
        `reraises` has the offsets that may raise without making a traceback. `vouched` is the offset of a
        loop whose iterator frees its own memory last of all.
        """
        table = self.table
        if table.releases is None:
            table.releases = releasing_offsets(self.code)
        count, releases = table.count, table.releases
        size = count + self.code.co_stacksize
        known_references = 2 if type(self.target) is FrameType else 1  # the interpreter's, and self.target
        if self._read(
            0, count, size, (live, reraises, releases, vouched, known_references, (), _EVERY_OFFSET)
        ):
            # Something else refers to the frame. Search the heap, inside the atomic step, for a traceback.
            from itertools import compress, repeat
            from operator import attrgetter, is_

            referrers: list[Any] = []
            search = map(referrers.extend, map(gc.get_referrers, [_frame_object(self.target)]))
            wanted = map(is_, map(type, referrers), repeat(TracebackType))  # isinstance would run user code
            raised = map(attrgetter("tb_lasti"), compress(referrers, wanted))
            self._read(0, count, size, (live, reraises, releases, vouched, 0, search, raised))

    def read_paused(self, offset: int, depth: int) -> None:
        """For a hook that runs before the instruction at `offset`, when the whole stack is alive."""
        count = self.table.count
        self._read(0, count, count + depth, ({offset: depth}, (), (), -1, sys.maxsize, (), ()))

    def _read(self, first: int, count: int, room: int, stack: Any) -> bool:
        """Returns whether the stack was left out because the frame may be unwinding."""
        if FREE_THREADED and not self.own and not is_own(self.target):
            self._read_shared(first, count, room, stack)
            return False
        out: list[Any] = [EMPTY] * room
        header: list[Any] = [EMPTY, EMPTY, EMPTY]
        embedded = type(self.target) is not FrameType
        copy = copiers.references[capacity_for(room)]
        copied = copy(id(self.target), embedded, id(self.code), first, count, stack, out, header)
        self.state, self.offset, size, self.has_top, doubtful, integers = copied
        for index, value in integers:
            out[index] = value
        del out[size:]
        self.values = out
        frame, self.function, self.namespace = header
        self.extras: Any = EMPTY
        if _EXTRA_LOCALS and frame is not EMPTY and words[at := (id(frame) + _EXTRA_LOCALS) // WORD]:
            try:
                self.extras = objects[at]
            except ValueError:  # cleared just now
                pass
        return doubtful

    def _read_shared(self, first: int, count: int, room: int, stack: Any) -> None:
        """Without the GIL, another thread may resume or clear this frame at any moment, so follow no pointer.

        `gc.get_referents` stops the world and hands over references to all that the frame holds. While they
        are held, an address identifies its object, so the frame's words need only be looked up among them.
        """
        holder = _holder(self.target)
        arguments = id(holder), type(holder) is not FrameType, id(self.code), first, count, stack

        def look() -> tuple[Copied, list[int], list[int]]:
            out, header = [id(EMPTY)] * room, [id(EMPTY)] * 3
            return copiers.addresses[capacity_for(room)](*arguments, out, header), out, header

        for _ in range(_ATTEMPTS):
            held = {id(each): each for each in (EMPTY, holder, *gc.get_referents(holder))}
            (self.state, self.offset, size, self.has_top, _, integers), out, header = seen = look()
            if self.state is RUNNING or seen != look():
                continue
            try:
                self.values = [held[address] for address in out[:size]]
                self.function, self.namespace = held[header[1]], held[header[2]]
            except KeyError:
                continue
            for index, value in integers:
                self.values[index] = value
            frame = holder if type(holder) is FrameType else held.get(header[0], EMPTY)
            self.extras = EMPTY
            if _EXTRA_LOCALS and frame is not EMPTY and (extras := word_at(id(frame) + _EXTRA_LOCALS)):
                self.extras = next((each for each in gc.get_referents(frame) if id(each) == extras), EMPTY)
            return
        raise _busy(self.code)


def _frame_object(target: Any) -> object:
    """The frame object of a target. Only for builds with the GIL."""
    if type(target) is FrameType:
        return target
    return getattr(target, CODE_ATTRIBUTES[type(target)].replace("code", "frame")) or object()


def frame_address(target: Any) -> int:
    """Where the interpreter's frame is now: equal for a generator and its frame object."""
    if type(target) is FrameType:
        return word_at(id(target) + _F_FRAME)
    return id(target) + LAYOUT.generator_frame


def is_generator(value: object) -> bool:
    """True for coroutines and async generators too. Identity tests call no metaclass."""
    kind = type(value)
    return kind is CoroutineType or kind is GeneratorType or kind is AsyncGeneratorType


def is_running(generator: object) -> bool:
    return octets[id(generator) + LAYOUT.generator_state] == LAYOUT.executing


def is_own(target: Any) -> bool:
    """Whether the frame is on the calling thread's stack."""
    frame: FrameType | None = sys._getframe(1)
    if type(target) is FrameType:
        while frame is not None and frame is not target:
            frame = frame.f_back
    elif is_running(target):
        address = frame_address(target)
        while frame is not None and frame_address(frame) != address:
            frame = frame.f_back
    else:
        return False
    return frame is not None


def _holder(target: Any) -> Any:
    """The object whose own memory has the frame, and so keeps that memory in place."""
    assert LAYOUT.frame_data is not None
    if type(target) is not FrameType:
        return target
    inside = id(target) + LAYOUT.frame_data
    if frame_address(target) != inside and target.f_code.co_flags & RESUMABLE:
        # Among threads, f_generator could revive a generator that is being freed.
        alone = len(sys._current_exceptions()) == 1
        for each in [target.f_generator] if alone else gc.get_referrers(target):  # type: ignore[attr-defined, unused-ignore]
            if is_generator(each) and frame_address(each) == frame_address(target):
                return each
    if frame_address(target) == inside:
        return target
    raise _busy(target.f_code)


def _busy(code: CodeType) -> FrameBusyError:
    return FrameBusyError(
        f"another thread is running {code.co_qualname}, and there is no GIL to hold it still"
    )


def read_regular(frame: FrameType) -> dict[str, Any] | None:
    """A short cut to the variables of a frame whose table is regular. None where it doesn't apply."""
    address = id(frame)
    table = tables.get(id(frame.f_code)) or slot_table(frame.f_code)
    if _EXTRA_LOCALS and words[(address + _EXTRA_LOCALS) >> 3]:
        return None
    if table.tailored:
        try:
            if (found := table.tailored(address + _F_FRAME)) is not None:
                return _unwrap(found, table) if table.cells else found
        except ValueError:
            pass
    if not table.regular or (FREE_THREADED and not is_own(frame)):
        return None
    out = [EMPTY] * table.count
    copiers.references[table.capacity](address, False, 0, 0, table.count, None, out, None)
    found = {}
    for name, value in zip(table.names, out):  # noqa: B905 (the keyword would cost a tenth of the read)
        if value is not EMPTY:
            found[name] = value
    if table.direct:
        table.count_read(found)
    return _unwrap(found, table) if table.cells else found


def _unwrap(found: dict[str, Any], table: SlotTable) -> dict[str, Any] | None:
    for slot in table.cells:
        name = table.names[slot]
        if type(found.get(name)) is not CellType:  # the frame is cleared, or hasn't made its cells
            return None
        try:
            found[name] = found[name].cell_contents
        except ValueError:
            del found[name]
    return found
