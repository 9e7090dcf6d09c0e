"""Snapshots of a whole stack, traceback or chain of awaits."""

from __future__ import annotations

import gc
import sys
import threading
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, Any

from frametools.bytecode.blocks import blocks_of
from frametools.errors import FrameBusyError
from frametools.frames.classes import class_name, is_fixed_type
from frametools.frames.snapshots import Snapshot, raised_at, take
from frametools.frames.targets import PROBLEM, require_layout, resolve
from frametools.frames.views import WRAPPERS
from frametools.native.slots import RUNNING, SUSPENDED
from frametools.native.slots.frame_objects import current_frames

if TYPE_CHECKING:
    from frametools.frames.targets import Target

if not PROBLEM:
    from frametools.native.slots.reader import Reading, is_generator
    from frametools.native.slots.stacks import called_from, callers, thread_stack

_EXPECTED = "a frame, generator, coroutine, async generator, traceback, exception, thread or task"
_traceback_of = vars(BaseException)["__traceback__"].__get__


def walk(target: Target | BaseException | threading.Thread = None) -> list[Snapshot]:
    """Snapshots, outermost first.

    A frame, a thread or None (the caller) gives a stack. A traceback or an exception gives the frames that
    the exception passed through. A generator, coroutine, async generator or asyncio task gives its own frame
    and those that it awaits or yields from.
    """
    require_layout()
    subject: Any = target
    kind = type(target)
    if issubclass(kind, BaseException):
        return _walk_traceback(_traceback_of(target))
    if kind is TracebackType:
        return _walk_traceback(subject)
    if issubclass(kind, threading.Thread):
        if subject.ident == threading.get_ident() and subject.is_alive():
            return _walk_frames(callers(sys._getframe(1)))
        return _walk_frames(thread_stack(subject.ident, sys._getframe(1))) if subject.is_alive() else []
    if _is_task(kind):
        return _walk_awaits(subject.get_coro(), sys._getframe(1))
    subject = resolve(target, _EXPECTED)
    if type(subject) is not FrameType:
        return _walk_awaits(subject, sys._getframe(1))
    readings = callers(subject)
    del subject  # one more reference to a frame would look like a traceback's, and cost a heap search
    return _walk_frames(readings)


def walk_threads() -> dict[int, list[Snapshot]]:
    """The stack of every thread by its identifier, threads unknown to `threading` included."""
    require_layout()
    tops = current_frames(sys._getframe(1))
    stacks = {ident: callers(tops.pop(ident)) for ident in list(tops)}
    return {ident: _walk_frames(readings) for ident, readings in stacks.items()}


def _is_task(kind: type) -> bool:
    tasks = sys.modules.get("asyncio.tasks")
    return tasks is not None and issubclass(kind, (tasks.Task, tasks._PyTask))


def _walk_frames(readings: list[Reading]) -> list[Snapshot]:
    """Snapshots, outermost first. The innermost frame is read first, because it changes soonest."""
    return [_take(reading)[0] for reading in readings][::-1]


def _walk_traceback(traceback: TracebackType | None) -> list[Snapshot]:
    snapshots = []
    while traceback is not None:
        snapshots.append(_take(Reading(traceback.tb_frame), traceback)[0])
        traceback = traceback.tb_next
    return snapshots


def _walk_awaits(awaited: object, caller: FrameType) -> list[Snapshot]:
    snapshots: list[Snapshot] = []
    seen: set[object] = set()  # another thread may rearrange the chain as it is followed
    while (generator := _generator_behind(awaited)) is not None and generator not in seen:
        seen.add(generator)
        reading = Reading(generator)
        taken, awaited = _take(reading)
        if taken.readable and reading.state is not SUSPENDED:
            if reading.state is not RUNNING:
                break
            if readings := called_from(generator, caller):
                return snapshots + _walk_frames(readings)
        snapshots.append(taken)
    return snapshots


def _generator_behind(awaited: object) -> object:
    if is_generator(awaited):
        return awaited
    if is_fixed_type(type(awaited)) and class_name(awaited) in WRAPPERS:
        referents = gc.get_referents(awaited)
        return _generator_behind(referents[0]) if referents else None
    return None


def _take(reading: Reading, traceback: TracebackType | None = None) -> tuple[Snapshot, object]:
    try:
        return take(reading, traceback)
    except FrameBusyError:
        code = reading.code
        offset = reading.target.f_lasti if type(reading.target) is FrameType else 0
        location = blocks_of(code).at(offset).location if traceback is None else raised_at(code, traceback)
        return Snapshot(code, None, location, readable=False, offset=offset), None
