"""A target's interpreters, their threads, and each thread's chain of frames."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

from frametools.frames.values import Unreadable, attempt
from frametools.outside.frames import Frames, Link, RemoteFrame
from frametools.outside.reader import WORD, Reader, Seen

_MOST_INTERPRETERS = 1024
_MOST_THREADS = 2**16
_DEEPEST_STACK = 2**17
_ATTEMPTS, _MOST_ATTEMPTS = 20, 200
_OWNERS = range(5)
_THREAD_STATE_SIZE = 512  # At most, up to 3.12.
_GIL_SIZE = 208  # So many bytes take in both of its conditions, in every version.


def linked(first: int, following: Callable[[int], int], most: int) -> Iterator[int]:
    """The addresses in a list that ends with NULL. `following` is asked only once a node has been yielded."""
    seen: set[int] = set()
    while first:
        if first in seen or len(seen) == most:
            raise Unreadable("the list has no end")
        seen.add(first)
        yield first
        first = following(first)


def interpreters(reader: Reader) -> list[int]:
    """The main one first."""

    def read() -> list[int]:
        head = reader.get(reader.build.runtime, "_PyRuntimeState", "interpreters__head")
        return list(linked(head, lambda at: reader.get(at, "PyInterpreterState", "next"), _MOST_INTERPRETERS))

    return reader.confirmed(read)[::-1]


def thread_states(reader: Reader, interpreter: int) -> tuple[dict[int, dict[str, Any]], bool]:
    """Each thread state by its address, oldest first, and whether that is all of them.

    A thread that ends takes its link out of the list, so the list may break off as it is followed.
    """
    states: dict[int, dict[str, Any]] = {}
    fields = "next", "interp", "thread_id", "native_thread_id"
    for _ in range(_ATTEMPTS):
        states.clear()
        try:
            head = reader.get(interpreter, "PyInterpreterState", "threads__head")
            for address in linked(head, lambda at: states[at]["next"], _MOST_THREADS):
                state = reader.record(address, "PyThreadState", *fields)
                if state["interp"] != interpreter:
                    raise Unreadable("the thread state has been freed")
                states[address] = state
        except Unreadable:
            continue
        return dict(reversed(states.items())), True
    return dict(reversed(states.items())), False


def gil_of(reader: Reader, interpreter: int) -> range:
    """The addresses of the GIL's struct, which has the condition that threads wait on for it."""
    if reader.structs.has("_PyRuntimeState", "ceval__gil__interval"):
        start = reader.build.runtime + reader.structs.offset("_PyRuntimeState", "ceval__gil__interval")
    else:
        start = reader.get(interpreter, "PyInterpreterState", "ceval__gil")
    return range(start, start + _GIL_SIZE)


def gil_holder(reader: Reader, interpreter: int) -> int:
    """The thread state that holds the interpreter's GIL, or zero."""
    if reader.structs.has("_PyRuntimeState", "gilstate__tstate_current"):
        return reader.get(reader.build.runtime, "_PyRuntimeState", "gilstate__tstate_current")
    gil = reader.record(reader.get(interpreter, "PyInterpreterState", "ceval__gil"), "_gil_runtime_state")
    return int(gil["last_holder"]) if gil["locked"] > 0 and gil.get("enabled", True) else 0


class FrameChain:
    """The frames below the one that `top` gives.

    A frame that has returned stays in memory, and looks as alive as any. Only the chain from the top tells
    them apart, so that is followed again to confirm each value.
    """

    def __init__(
        self,
        frames: Frames,
        top: Callable[[], int],
        bottom: Callable[[], int] = lambda: 0,
        is_linked: bool = True,
    ) -> None:
        """`bottom` gives a frame that the chain has to reach, or zero.

        Unless `is_linked`, the top frame's link to its caller is not to be believed.
        """
        self._frames, self._reader, self._is_linked = frames, frames.reader, is_linked
        self._top, self._bottom = top, bottom
        self._trail: list[Seen] = []
        self._is_whole = True
        self.links = self._reader.confirmed(self._steady_links)  # Outermost first.
        self._depths = {link.address: depth for depth, link in enumerate(self.links)}
        self.frames = list(self._made_frames())

    def has_changed(self) -> bool:
        """Whether any of what has been read from these frames is different now, or was in doubt."""
        try:
            is_same = self._links() == self.links and self._reader.is_unchanged(self._trail)
        except Unreadable:
            return True
        return not (is_same and self._is_whole) or any(frame.doubts for frame in self.frames)

    def entries_from_c(self, state: int) -> dict[int, int]:
        """For each time that C code entered the evaluation loop: an address in that loop's own C frame, and
        how many of the frames are outside it. `Unreadable` if the thread is no longer where it was.
        """
        reader = self._reader
        if self._links() != self.links:
            raise Unreadable("the thread has moved on")
        depths = [self._depths[frame.link.address] for frame in self.frames]
        if not reader.structs.has("PyThreadState", "cframe"):
            # The loop puts a frame of its own in the chain, and keeps that on the C stack.
            last_owner = reader.constants["FRAME_OWNED_BY_FRAME_OBJECT"]
            own = ((depth, link) for depth, link in enumerate(self.links) if link.owner > last_owner)
            return {link.address: bisect_left(depths, depth) for depth, link in own}
        # The loop keeps a `_PyCFrame` there, in which the link to the one before follows the current frame.
        current = reader.structs.offset("_PyCFrame", "current_frame")

        def field(at: int, offset: int) -> int:
            """The last one is part of the thread state and all zeros, and a pause may not have copied it."""
            return 0 if at - state in range(_THREAD_STATE_SIZE) else reader.word(at + offset)

        first = reader.get(state, "PyThreadState", "cframe")
        chain = linked(first, lambda at: field(at, current + 8), _DEEPEST_STACK)
        return {
            inner: bisect_right(depths, self._depths.get(field(outer, current), -1))
            for inner, outer in pairwise(chain)
        }

    def _links(self) -> list[Link]:
        found: list[Link] = []
        for address in linked(self._reader.unlogged(self._top), lambda _: found[-1].previous, _DEEPEST_STACK):
            found.append(self._frames.link(address))
            if not self._is_linked:
                break
        return found[::-1]

    def _steady_links(self) -> list[Link]:
        """The chain, once two readings agree on it. If none do, the outer part that the last two share.

        Most readings of a thread that keeps entering coroutines are torn, and some find no frame at all. So
        that it isn't left out, it is read on until two have anything in common.
        """
        if self._reader.is_still:
            links = attempt(self._links)
            self._is_whole = links is not None
            return links or []
        earlier: list[Link] = []
        shared: list[Link] = []
        torn: list[Link] = []
        has_frames = has_reached_bottom = False
        broken_off = 0
        for number in range(_MOST_ATTEMPTS):
            if number - broken_off >= _ATTEMPTS and (shared or not has_frames):
                break
            found = attempt(self._links)
            has_frames |= found != []
            if not found or self._looks_torn(found):
                torn = torn if found is None else found
                continue
            if self._reaches_bottom(found):
                has_reached_bottom = True
            elif has_reached_bottom or broken_off < _ATTEMPTS:
                # If every reading breaks off, the bottom frame has returned, and a finalizer is clearing it.
                broken_off += 1
                continue
            common = _common_part(found, earlier)
            if len(common) == len(found) == len(earlier):
                return found
            earlier, shared = found, common or shared
        self._is_whole = False
        return shared if earlier else torn  # If it always looks so, then that is how it is.

    def _looks_torn(self, links: list[Link]) -> bool:
        """A generator that yields while the chain is followed loses its link to its caller. And the chain
        leads through the C stack, which a return may have overwritten.
        """
        by_generator, top = self._reader.constants["FRAME_OWNED_BY_GENERATOR"], links[-1]
        if any(link.owner not in _OWNERS for link in links):
            return True
        if self._is_linked and links[0].owner == by_generator:
            return True
        return top.owner <= by_generator and attempt(self._frames.routine, top.code) is None

    def _reaches_bottom(self, links: list[Link]) -> bool:
        """A hot loop keeps leaving the same bytes on the C stack, so readings can agree on a broken chain."""
        bottom = attempt(self._reader.unlogged, self._bottom)
        return bottom == 0 or any(link.address == bottom for link in links)

    def _made_frames(self) -> Iterator[RemoteFrame]:
        for depth, link in enumerate(self.links):
            try:
                frame = self._frames.of_thread(link, partial(self._reaches, depth), self._trail)
            except Unreadable:  # Its code has been freed, so it has returned, and so have those above it.
                self._is_whole = False
                return
            if frame is not None:
                yield frame

    def _reaches(self, depth: int) -> bool:
        """Whether the chain still includes the frame at that depth."""
        for address in linked(self._top(), lambda each: self._frames.link(each).previous, _DEEPEST_STACK):
            if (known := self._depths.get(address)) is not None:
                return known >= depth
        return False


def _common_part(links: list[Link], earlier: list[Link]) -> list[Link]:
    """The outer frames that two readings share. The last of them may have moved on within its own code."""
    for depth, (now, then) in enumerate(zip(links, earlier, strict=False)):
        if now != then:
            return links[: depth + 1 if now.is_same_call(then) else depth]
    return links[: len(earlier)]


def top_frame(reader: Reader, state: int, native_id: int) -> int:
    """Up to 3.12 the thread state points at a struct on the C stack, and that at the frame."""
    # Once a thread has ended, a new one may get the memory of its state.
    if reader.get(state, "PyThreadState", "native_thread_id") != native_id:
        raise Unreadable("the thread has ended")
    if reader.structs.has("PyThreadState", "cframe"):
        return reader.get(reader.get(state, "PyThreadState", "cframe"), "_PyCFrame", "current_frame")
    return reader.get(state, "PyThreadState", "current_frame")


def bottom_frame(reader: Reader, state: int) -> int:
    """The first frame on the thread's data stack, or zero. It is found without following any frame's link."""
    stack = reader.record(state, "PyThreadState", "datastack_chunk", "datastack_top")
    previous = partial(reader.get, name="_PyStackChunk", field="previous")
    if not (chunks := list(linked(stack["datastack_chunk"], previous, _DEEPEST_STACK))):
        return 0
    # CPython leaves the first word of the first chunk unused.
    first = chunks[-1] + reader.structs.offset("_PyStackChunk", "data") + WORD.size
    return 0 if stack["datastack_top"] == first else first
