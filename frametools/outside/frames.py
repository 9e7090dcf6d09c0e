"""A target's frames."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import NamedTuple, TypeVar

from frametools.bytecode.blocks import ForBlock, Point, WithBlock
from frametools.frames.values import Unreadable, Value
from frametools.frames.views import Frame
from frametools.outside.objects.builtins import MOST_ITEMS
from frametools.outside.objects.remote import Heap
from frametools.outside.reader import Reader, Seen, packing
from frametools.outside.routines import RemoteRoutine

T = TypeVar("T")

_FRAME = "_PyInterpreterFrame"
_LINK = "f_executable", "instr_ptr", "owner", "previous"
_SIGNED_WORD = packing("q")
_TAG_BITS = 3  # From 3.14 these low bits of a slot are flags. If both are set, the rest is a bare number.


class Link(NamedTuple):
    """The few fields of a frame that say where a thread is."""

    address: int
    code: int
    instruction: int
    owner: int
    previous: int

    def is_same_call(self, other: Link) -> bool:
        """Whether both are the same frame running the same code, at whichever instruction."""
        return self.address == other.address and self.code == other.code


class Frames:
    """Makes frames out of addresses, and remembers their code."""

    def __init__(self, heap: Heap) -> None:
        self.heap, self.reader = heap, heap.reader
        self._routines: dict[int, RemoteRoutine] = {}
        structs, constants = self.reader.structs, self.reader.constants
        self._link = structs.shape(_FRAME, *_LINK)
        self._in_order = itemgetter(*map(self._link.names.index, _LINK))
        self._state = structs.shape("PyGenObject", "gi_frame_state")
        self._finished = constants.get("FRAME_COMPLETED") or constants["FRAME_CLEARED"]
        self._in_generator = structs.offset("PyGenObject", "gi_iframe")
        self._has_copies = structs.has(_FRAME, "tlbc_index")
        self.slots_at = structs.offset(_FRAME, "localsplus")

    def link(self, address: int) -> Link:
        found = self.reader.watch(self._link.packing, address + self._link.start)
        code, instruction, owner, previous = self._in_order(found)
        return Link(address, code & ~_TAG_BITS, instruction, owner, previous)

    def routine(self, address: int) -> RemoteRoutine:
        known = self._routines.get(address)
        if known is None or not self.reader.still_finds(known.witness):
            known = self._routines[address] = self.reader.for_keeps(lambda: RemoteRoutine(self.heap, address))
        return known

    def offset(self, link: Link, routine: RemoteRoutine) -> int:
        """Without the GIL, each thread runs its own copy of the bytecode."""
        reader, start = self.reader, routine.bytecode
        if self._has_copies and not 0 <= link.instruction - start < routine.size:
            start = reader.unlogged(lambda: self._copy_run_by(link, routine))
        offset = link.instruction - start  # Up to 3.12, a frame that has not begun is just before its code.
        if not -2 <= offset < routine.size or offset % 2:
            raise Unreadable("the frame is not at an instruction of its code")
        return offset

    def _copy_run_by(self, link: Link, routine: RemoteRoutine) -> int:
        reader = self.reader
        index = reader.get(link.address, _FRAME, "tlbc_index")
        copies = reader.get(routine.address, "PyCodeObject", "co_tlbc")
        return reader.word(copies + reader.structs.offset("_PyCodeArray", "entries") + 8 * index)

    def of_thread(self, link: Link, is_alive: Callable[[], bool], trail: list[Seen]) -> RemoteFrame | None:
        """None for a frame that the interpreter uses for its own ends, or has not finished making."""
        constants = self.reader.constants
        if link.owner > constants["FRAME_OWNED_BY_FRAME_OBJECT"]:
            return None
        frame = ThreadFrame(self, link)
        frame.reaches, frame.trail = is_alive, trail
        has_begun = frame.offset >= frame.routine.first_traceable
        return frame if has_begun or link.owner == constants["FRAME_OWNED_BY_GENERATOR"] else None

    def of_generator(self, generator: Value, awaiter: GeneratorFrame | None = None) -> GeneratorFrame | None:
        """None if it has finished."""
        if not self._is_unfinished(generator.address):
            return None
        frame = GeneratorFrame(self, self.link(generator.address + self._in_generator))
        frame.awaiter, frame.awaited, frame.has_unread_callees = awaiter, 0, False
        return frame

    def has_its_generator(self, link: Link) -> bool:
        generator = link.address - self._in_generator
        # `type_of` refuses an object that has been freed.
        return self._is_unfinished(generator) and bool(self.heap.builtins.type_of(generator))

    def _is_unfinished(self, generator: int) -> bool:
        state: int = self.reader.watch(self._state.packing, generator + self._state.start)[0]
        return state < self._finished


class RemoteFrame(Frame):
    """A report may keep hundreds of thousands of these, so they are small."""

    __slots__ = ("_frames", "can_tear", "doubts", "found_by", "link", "offset", "routine", "trail")
    routine: RemoteRoutine

    def __init__(self, frames: Frames, link: Link) -> None:
        self._frames, self.link, self.routine = frames, link, frames.routine(link.code)
        self.offset = frames.offset(link, self.routine)
        # The reads that tell whose frame it is. Each value depends on them.
        self.found_by: Iterable[Seen] = ()
        self.trail: list[Seen] | None = None  # The reads behind its values are added to this.
        self.can_tear = not frames.reader.is_still
        self.doubts = 0  # How often something that the frame holds changed as it was read.

    @abc.abstractmethod
    def _is_alive(self) -> bool:
        """Whether the way by which it was found still leads to it."""

    @property
    def _heap(self) -> Heap:
        return self._frames.heap

    @property
    def _reader(self) -> Reader:
        return self._frames.reader

    @property
    def _slots(self) -> int:
        return self.link.address + self._frames.slots_at

    @property
    def point(self) -> Point:
        return self.routine.point_at(self.offset)

    def names(self) -> list[str]:
        own = [name for name, slots in self.routine.slots.items() if any(map(self._is_bound, slots))]
        before = [] if self.routine.is_function else self._names_in(self._field("f_locals"))
        return list(dict.fromkeys([*before, *own, *self._names_in(self._extras())]))

    def variable(self, name: str) -> Value | None:
        for slot in self.routine.slots.get(name, ()):
            if self._is_visible(slot) and (found := self._slot(slot)) is not None:
                return found
        found = None if self.routine.is_function else self._look_in(self._field("f_locals"), name)
        return found or self._look_in(self._extras(), name)

    def global_(self, name: str) -> Value | None:
        return self._look_in(self._field("f_globals"), name) or self._look_in(self._field("f_builtins"), name)

    def globals(self) -> Value | None:
        return self._heap.maybe(self._field("f_globals"))

    def entry(self, index: int) -> Value | int | None:
        if not 0 <= index < self.routine.stack_size:
            raise Unreadable("the entry is outside the stack")
        at = self._slots + 8 * (len(self.routine.slot_names) + index)
        # A bare number is a loop's index, which changes with each pass, so it is not confirmed.
        word: int = self._reader.peek(_SIGNED_WORD, at)[0]
        if self._reader.build.release.has_tagged_references and word & _TAG_BITS == _TAG_BITS:
            return word >> 2
        return self._object_at(at)

    def manager(self, block: WithBlock) -> Value | None:
        """The stack has the manager's exit method, bound or with the manager beside it.

        The method's owner is the manager only if that is its class's own exit method. A class could as well
        have borrowed a bound method of some other object.
        """
        method, *rest = self.entries(block.entries)
        if not isinstance(method, Value):
            return None
        owner = rest[0] if rest and isinstance(rest[0], Value) else None
        if owner is None and method.cls.key == "method":
            owner, method = method.get("__self__"), method.at("__func__")
        elif owner is None:
            owner = method.get("__self__") if method.is_a("builtin_function_or_method") else None
        if owner is None:
            return None
        own = owner.cls.inherited("__aexit__" if block.is_async else "__exit__")
        is_own = own is not None and own.address == method.address
        if own is None or own.cls.key != "function":
            is_builtin = method.is_a(
                "builtin_function_or_method", "method_descriptor", "cython_function_or_method"
            )
            is_own = (is_builtin and method.as_a(str, "__name__").endswith("exit__")) or is_own
        return owner if is_own else None

    def confirmed(self, read: Callable[[], T], block: WithBlock | ForBlock | None = None) -> T:
        def holds() -> bool:
            now = self._frames.link(self.link.address)
            if now.code != self.link.code or not self._is_alive():
                return False
            if block is None or now.instruction == self.link.instruction:
                return True
            point = self.routine.point_at(self._frames.offset(now, self.routine))
            return block in point.withs or block in point.loops

        def read_as_ours() -> T:
            self._reader.rely_on(self.found_by)
            return read()

        doubts = self._reader.doubts
        try:
            return self._reader.confirmed(read_as_ours, holds, self.trail)
        finally:
            self.doubts += self._reader.doubts - doubts

    def is_fetching(self, loop: ForBlock) -> bool:
        link = self._frames.link(self.link.address)
        return self.routine.point_at(self._frames.offset(link, self.routine)).fetching == loop

    def is_unmoved(self) -> bool:
        return self._is_in_place() and self._is_alive()

    def _is_in_place(self) -> bool:
        now = self._frames.link(self.link.address)
        return now.code == self.link.code and now.instruction == self.link.instruction

    def _field(self, name: str) -> int:
        return self._reader.get(self.link.address, _FRAME, name)

    def _extras(self) -> int:
        """The dict of the names that a debugger has added to the frame, from 3.13."""
        if not self._reader.structs.has("PyFrameObject", "f_extra_locals"):
            return 0
        frame_object = self._reader.sample(self.link.address, _FRAME, "frame_obj")
        return self._reader.get(frame_object, "PyFrameObject", "f_extra_locals") if frame_object else 0

    def _names_in(self, mapping: int) -> list[str]:
        builtins = self._heap.builtins
        if not mapping or not builtins.is_a(mapping, "DICT"):
            return []

        def read() -> list[str]:
            entries = builtins.dict_entries(mapping, MOST_ITEMS)
            return [builtins.name(key) for key, _ in entries if builtins.is_a(key, "UNICODE")]

        return self._reader.unlogged(read)

    def _look_in(self, mapping: int, name: str) -> Value | None:
        builtins = self._heap.builtins
        if not mapping or not builtins.is_a(mapping, "DICT"):
            return None
        return self._heap.maybe(builtins.dict_lookup(mapping, name))

    def _is_visible(self, slot: int) -> bool:
        """A class body has its enclosing function's variables in slots, and doesn't show them."""
        is_free = self.routine.slot_kinds[slot] & self._reader.constants["CO_FAST_FREE"]
        return self.routine.is_function or not is_free

    def _is_bound(self, slot: int) -> bool:
        try:
            return self._is_visible(slot) and self._reader.unlogged(lambda: self._slot(slot)) is not None
        except Unreadable:  # Something is there, which will be shown as unreadable.
            return True

    def _slot(self, slot: int) -> Value | None:
        held, constants = self._object_at(self._slots + 8 * slot), self._reader.constants
        is_cell_slot = self.routine.slot_kinds[slot] & (constants["CO_FAST_CELL"] | constants["CO_FAST_FREE"])
        if held and is_cell_slot and held.cls.key == "cell" and slot not in self.point.plain_slots:
            return held.computed("cell_contents")
        return held

    def _object_at(self, at: int) -> Value | None:
        word = self._reader.word(at)
        is_tagged = self._reader.build.release.has_tagged_references
        return self._heap.maybe(word & ~_TAG_BITS if is_tagged else word)


class ThreadFrame(RemoteFrame):
    __slots__ = ("reaches",)
    reaches: Callable[[], bool]  # Whether the thread's chain of frames still does.

    def _is_alive(self) -> bool:
        return self.reaches()


class GeneratorFrame(RemoteFrame):
    __slots__ = ("awaited", "awaiter", "has_unread_callees")
    awaiter: GeneratorFrame | None  # The frame through which it was found.
    awaited: int  # The address of what it awaited when the next frame was found through it.

    def delegate(self) -> Value | int | None:
        """What it awaits, or yields from."""
        index = self.point.awaited
        return None if index is None else self.entry(index)

    def _is_alive(self) -> bool:
        frame: GeneratorFrame = self
        while self._frames.has_its_generator(frame.link):
            if (awaiter := frame.awaiter) is None:
                return True
            now = awaiter.delegate()
            if not (isinstance(now, Value) and now.address == awaiter.awaited and awaiter._is_in_place()):
                break
            frame = awaiter
        return False
