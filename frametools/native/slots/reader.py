"""Reads frames. Importing this runs the self-test, and raises UnsupportedInterpreterError if it fails."""

from __future__ import annotations

import gc
import sys
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType

from frametools.errors import FrameBusyError
from frametools.native.layouts import FREE_THREADED, WORD, selftest
from frametools.native.layouts.memory import LAYOUT, objects, octets, word_at, words
from frametools.native.slots import EMPTY, RUNNING
from frametools.native.slots.atomic import capacity_for, copiers
from frametools.native.slots.tables import RESUMABLE, releasing_offsets, slot_table
from frametools.native.slots.unwinding import Examination

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from types import CodeType
    from typing import Any

    from frametools.native.slots.atomic import Copied

selftest.check(LAYOUT)

CODE_ATTRIBUTES: dict[type, str] = {
    FrameType: "f_code",
    GeneratorType: "gi_code",
    CoroutineType: "cr_code",
    AsyncGeneratorType: "ag_code",
}
_ATTEMPTS = 3
_F_FRAME = LAYOUT.f_frame
_EXTRA_LOCALS = LAYOUT.extra_locals


class Reading:
    """What one read found in a frame, or in a generator's frame.

    `values` has the slots that were asked for and then the value stack, with EMPTY for an empty one. If
    `has_top` is false, the frame had not recorded its stack top, and the stack may have been cut short for
    safety. `namespace` is the mapping of a module or class body, and `extras` has the names that a debugger
    added.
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
        """`own` promises that the frame is on the calling thread's stack, which saves a search."""
        self.target = target
        self.own = own
        self.code: CodeType = getattr(target, CODE_ATTRIBUTES[type(target)])
        self.table = slot_table(self.code)

    def read_slots(self, first: int, count: int) -> None:
        self._read(first, count, count, None)

    def read_all(
        self, live: Mapping[int, int], cleanups: Mapping[int, Sequence[int]], trusted_loop: int = -1
    ) -> None:
        """Reads the slots, the stack and the offset.

        `live` maps each offset to the number of stack entries that its instruction leaves alone. `cleanups`
        maps it to the depths of the handlers that can move the frame back there, and leaves out the offsets
        that raise without adding to the traceback. `unwinding.py` explains both.

        Up to 3.13 a loop frees its exhausted iterator before popping it, and finalizers may run even after
        the memory has gone. So an iterator that is fetching an item is left out, unless the loop is at the
        offset `trusted_loop`. The caller then promises that this iterator frees its own memory last of all,
        so that its reference count tells whether it is alive.
        """
        count = self.table.count
        room = count + self.code.co_stacksize
        address = self._read(0, count, room, (live, -1, 0, (), ()))
        for _ in range(_ATTEMPTS):  # another thread may move on between one read and the next
            if not address or (offset := self.offset) not in cleanups:
                return
            if self.table.releases is None:
                self.table.releases = releasing_offsets(self.code)
            may_be_freeing = offset in self.table.releases and offset != trusted_loop
            depth = live[offset] - 1 if may_be_freeing else live[offset]
            entries = range(count, count + depth)
            examination = Examination(self.target, address, offset, entries, cleanups[offset])
            while address := self._read(0, count, room, (live, offset, depth, *examination.steps())):
                if not examination.look_closer():
                    break
            if self.offset == offset:
                return

    def read_paused(self, offset: int, depth: int) -> None:
        """For a hook that runs before the instruction at `offset`, when the whole stack is alive."""
        count = self.table.count
        self._read(0, count, count + depth, ({offset: depth}, offset, depth, (), ()))

    def _read(self, first: int, count: int, room: int, stack: Any) -> int:
        """Returns the frame's address if its stack was left out because it may be unwinding, or else 0."""
        if FREE_THREADED and not self.own and not is_own(self.target):
            self._read_shared(first, count, room, stack)
            return 0
        out: list[Any] = [EMPTY] * room
        header: list[Any] = [EMPTY, EMPTY, EMPTY]
        embedded = type(self.target) is not FrameType
        copy = copiers.references[capacity_for(room)]
        copied = copy(id(self.target), embedded, id(self.code), first, count, stack, out, header)
        self.state, self.offset, size, self.has_top, withheld, integers = copied
        for index, value in integers:
            out[index] = value
        del out[size:]
        self.values = out
        frame, self.function, self.namespace = header
        self.extras: Any = EMPTY
        if _EXTRA_LOCALS and frame is not EMPTY and words[at := (id(frame) + _EXTRA_LOCALS) // WORD]:
            try:
                self.extras = objects[at]
            except ValueError:  # another thread has cleared the frame since the test above
                pass
        return withheld

    def _read_shared(self, first: int, count: int, room: int, stack: Any) -> None:
        """Reads a frame that another thread could resume or clear at any moment, as there is no GIL.

        No pointer may be followed then. But `gc.get_referents` stops all threads, and returns references to
        everything that the frame holds. While we hold those, an address identifies its object. So the frame's
        words are copied as numbers, and looked up among them.
        """
        holder = holder_of(self.target)
        arguments = id(holder), type(holder) is not FrameType, id(self.code), first, count, stack

        def look() -> tuple[Copied, list[int], list[int]]:
            out, header = [id(EMPTY)] * room, [id(EMPTY)] * 3
            return copiers.addresses[capacity_for(room)](*arguments, out, header), out, header

        for _ in range(_ATTEMPTS):
            held = {id(each): each for each in (EMPTY, holder, *gc.get_referents(holder))}
            copied, out, header = seen = look()
            self.state, self.offset, size, self.has_top, _, integers = copied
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


def frame_address(target: Any) -> int:
    """The address of the interpreter's frame, which is the same for a generator and its frame object."""
    if type(target) is FrameType:
        return word_at(id(target) + _F_FRAME)
    return id(target) + LAYOUT.generator_frame


def is_generator(value: object) -> bool:
    """True for coroutines and async generators too. It uses `is`, because `in` could call a metaclass."""
    kind = type(value)
    return kind is CoroutineType or kind is GeneratorType or kind is AsyncGeneratorType


def is_running(generator: object) -> bool:
    return octets[id(generator) + LAYOUT.generator_state] == LAYOUT.executing


def is_own(target: Any) -> bool:
    """Whether the frame is on the calling thread's stack."""
    frame: FrameType | None
    if type(target) is FrameType:
        frame = sys._getframe(1)
        while frame is not None and frame is not target:
            frame = frame.f_back
    elif is_running(target):
        frame, address = sys._getframe(1), frame_address(target)
        while frame is not None and frame_address(frame) != address:
            frame = frame.f_back
    else:
        return False
    return frame is not None


def holder_of(target: Any) -> Any:
    """The generator or finished frame object in whose memory the frame lies. Hold it while reading."""
    assert LAYOUT.frame_data is not None
    if type(target) is not FrameType:
        return target
    inside = id(target) + LAYOUT.frame_data
    if frame_address(target) != inside and target.f_code.co_flags & RESUMABLE:
        # If there are other threads, f_generator could return a generator that one of them is freeing.
        alone = len(sys._current_exceptions()) == 1
        owners = [target.f_generator] if alone else gc.get_referrers(target)  # type: ignore[attr-defined, unused-ignore]
        for each in owners:
            if is_generator(each) and frame_address(each) == frame_address(target):
                return each
    if frame_address(target) == inside:
        return target
    raise _busy(target.f_code)


def _busy(code: CodeType) -> FrameBusyError:
    return FrameBusyError(
        f"another thread is running {code.co_qualname}, and there is no GIL to hold it still"
    )
