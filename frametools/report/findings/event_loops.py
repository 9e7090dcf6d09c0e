"""Whether a thread's event loop has called the program, and which turn of the loop that is."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from itertools import pairwise

from frametools.frames.values import attempt
from frametools.frames.views import Frame
from frametools.report.findings.scene import Scene
from frametools.report.listing import StackView
from frametools.report.notebooks import shell_frames


def is_in_callback(scene: Scene, thread: StackView) -> bool:
    """Whether the thread's innermost event loop has called the program, and isn't waiting for events."""
    for frame in reversed(thread.frames[shell_frames(thread.frames) :]):
        if frame.routine.name in ("Handle._run", "BaseEventLoop._run_once"):
            is_asyncios = scene.program.is_standard(frame.routine.filename)
            return is_asyncios and frame.routine.name == "Handle._run"
    if len(thread.frames) > 1 and thread.frames[0].routine.name == "Hub.run":
        return thread.id in scene.loop_threads and not _is_gevents(thread.frames[-1])
    running = scene.running_tasks.get(thread.id)
    if running and running.kind == "greenlet":  # A hub outlasts its work, and may have nobody left to run.
        others = (each for each in scene.stacks.values() if each.kind == "greenlet" and each is not running)
        return any(scene.thread_of(each.loop) == thread.id for each in others)
    return running is not None


def _is_gevents(frame: Frame) -> bool:
    return (attempt(frame.module) or "").startswith("gevent.")


def turn_of(thread: StackView) -> Hashable:
    """What tells this turn of an event loop from every other, if the thread is in one of its callbacks."""

    def read(frame: Frame) -> Hashable:
        return frame.needed("end_time").plain(), frame.needed("handle").address

    def read_trios(frame: Frame) -> Hashable:
        task = frame.needed("task")
        is_stepping = task.as_a(bool, "coro", "cr_running")
        return (task.as_a(int, "_counter"), task.as_a(int, "_schedule_points")) if is_stepping else None

    for frame, inner in reversed([*pairwise(thread.frames[shell_frames(thread.frames) :])]):
        if (frame.routine.name, inner.routine.name) == ("BaseEventLoop._run_once", "Handle._run"):
            return attempt(frame.confirmed, partial(read, frame))
        if frame.routine.name == "unrolled_run":
            return attempt(frame.confirmed, partial(read_trios, frame))
    return None
