"""Gets the frame objects of frames that another thread may be running.

CPython makes a frame object only when somebody asks for one. On 3.11 that allocation can start the garbage
collector, whose finalizers let other threads run. If the frame returns meanwhile, CPython goes on to write
to memory that has been freed. So on 3.11 the collector is switched off while a frame object is made. Later
versions never collect during an allocation.

The calling thread's own frames can't return while it asks, so `sys._getframe` needs none of this.
"""

from __future__ import annotations

import gc
import sys
from _operator import call
from _thread import RLock
from itertools import starmap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

ALLOCATION_COLLECTS = sys.version_info < (3, 12)


def _without_collector(function: Callable[..., Any], *arguments: object) -> Any:
    """Calls a function written in C.

    Plain calls of `gc.disable` and `gc.enable` would let other threads run after each. One of them could then
    switch the collector on under us, or see its own `gc.disable()` undone. Unpacking a lazy `map` makes the
    same calls, and is not a point where the interpreter switches threads or handles signals.
    """
    pause, resume = map(call, (gc.isenabled, gc.disable)), map(call, (gc.enable,))
    action = starmap(function, (arguments,))
    was_enabled, _ = pause
    try:
        (result,) = action
    finally:
        if was_enabled:
            (_,) = resume
    return result


_call: Callable[..., Any] = _without_collector if ALLOCATION_COLLECTS else call


def current_frames(own: FrameType | None = None) -> dict[int, FrameType]:
    """The innermost frame of every thread, by the thread's identifier.

    `own` stands for the calling thread, and is the caller's frame by default. A caller that keeps the result
    in a variable must give an outer frame, or it would hold itself, and its callers' values, in a cycle.
    """
    frames: dict[int, FrameType] = _call(sys._current_frames)
    frames[own_ident()] = own or sys._getframe(1)
    return frames


def own_ident() -> int:
    """The calling thread's identifier.

    gevent replaces `get_ident` by one that gives a greenlet's. The C `RLock` records the real one.
    """
    lock: Any = RLock()
    lock.acquire()
    owner: int = lock._release_save()[1]
    return owner


def caller_of(frame: FrameType) -> FrameType | None:
    caller: FrameType | None = _call(getattr, frame, "f_back")
    return caller


def frame_of(generator: object) -> FrameType | None:
    """The frame of a generator, coroutine or async generator, or None if it has finished."""
    frames = [_call(getattr, generator, name, None) for name in ("gi_frame", "cr_frame", "ag_frame")]
    return next(filter(None, frames), None)
