"""Lists the frames of a stack, innermost first, as readings that have yet to be made."""

from __future__ import annotations

import sys
from types import FrameType

from frametools.native.layout import FREE_THREADED
from frametools.native.reader import Reading, frame_address, is_own
from frametools.native.slots import RESUMABLE

_ATTEMPTS = 3


def callers(top: FrameType) -> list[Reading]:
    """A frame and the frames that called it."""
    own = FREE_THREADED and is_own(top)
    readings = []
    frame: FrameType | None = top
    while frame is not None:
        readings.append(reading := Reading(frame, own))
        # Without the GIL, nothing stops another thread's generator from yielding, and its caller from
        # returning, while f_back makes a frame object for that caller. A function's return waits on a lock.
        if FREE_THREADED and not own and reading.code.co_flags & RESUMABLE and not (own := is_own(frame)):
            break
        frame = frame.f_back
    return readings


def thread_stack(ident: int) -> list[Reading]:
    for _ in range(_ATTEMPTS):
        top = sys._current_frames().get(ident)
        readings = [] if top is None else callers(top)
        # A generator that yielded meanwhile has lost its link to the rest.
        if FREE_THREADED or not readings or not readings[-1].code.co_flags & RESUMABLE:
            break
    return readings


def called_from(generator: object, caller: FrameType) -> list[Reading]:
    """A running generator's frame and those above it, on the stack of `caller` or of another thread."""
    address = frame_address(generator)
    tops = [caller] if FREE_THREADED else [caller, *sys._current_frames().values()]
    for top in tops:
        readings = callers(top)
        for index, reading in enumerate(readings):
            if frame_address(reading.target) == address:
                return readings[: index + 1]
    return []
