"""Lists the frames of a stack, innermost first. Each comes as a `Reading` that has not been read yet."""

from __future__ import annotations

from types import FrameType

from frametools.native.layouts import FREE_THREADED
from frametools.native.slots.frame_objects import caller_of, current_frames
from frametools.native.slots.reader import Reading, frame_address, is_own

_ATTEMPTS = 3


def callers(top: FrameType) -> list[Reading]:
    """A frame and the frames that called it."""
    own = FREE_THREADED and is_own(top)
    readings = []
    frame: FrameType | None = top
    while frame is not None:
        readings.append(Reading(frame, own))
        # Without the GIL, `f_back` is unsafe on another thread's generator: the generator can yield, and its
        # caller return, while a frame object is being made for that caller. An ordinary function is safe,
        # because its return waits for a lock that `f_back` holds.
        if FREE_THREADED and not own and readings[-1].table.resumable:
            own = is_own(frame)
            if not own:
                break
        frame = caller_of(frame)
    return readings


def thread_stack(ident: int, caller: FrameType) -> list[Reading]:
    for _ in range(_ATTEMPTS):
        top = current_frames(caller).get(ident)
        readings = [] if top is None else callers(top)
        # If the outermost frame is a generator's, it yielded meanwhile and lost the link to its caller.
        if FREE_THREADED or not readings or not readings[-1].table.resumable:
            break
    return readings


def called_from(generator: object, caller: FrameType) -> list[Reading]:
    """A running generator's frame and those above it, on the stack of `caller` or of another thread."""
    address = frame_address(generator)
    tops = [caller] if FREE_THREADED else [caller, *current_frames(caller).values()]
    for top in tops:
        readings = callers(top)
        for index, reading in enumerate(readings):
            if frame_address(reading.target) == address:
                return readings[: index + 1]
    return []
