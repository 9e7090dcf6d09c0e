"""Finds the tasks and jobs that have died of an exception that nobody has asked for.

asyncio logs such an exception when the task is freed, and so never while something refers to the task. An
executor never logs one.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import partial
from itertools import islice

from frametools.frames.values import Unreadable, Value, attempt
from frametools.frames.views import Frame
from frametools.report.findings.scene import Scene, file_and_line
from frametools.report.model import UnseenError
from frametools.report.wording import label

_MOST_ERRORS = 100
_MOST_MEMBERS = 1000
_LONGEST_TRACEBACK = 1000


def unseen_errors(scene: Scene, describe: Callable[[Value], str]) -> list[UnseenError]:
    if all(loop.is_a("trio.Runner", "gevent.Hub") for loop in scene.loops.values()):
        return []
    found: list[UnseenError] = []
    with contextlib.suppress(Unreadable):
        tasks = scene.program.other_tasks(scene.stacks)
        failed = [task for task, is_unseen in scene.program.each_confirmed(_is_unseen, tasks) if is_unseen]
        named = {task: name for task in failed if (name := attempt(task.as_a, str, "_name")) is not None}
        for task in sorted(named, key=lambda each: (len(named[each]), named[each]))[:_MOST_ERRORS]:
            read = partial(_error_of, scene, task, f"task {label(named[task])}", describe)
            found += filter(None, [attempt(scene.program.confirmed, read)])
    return found


def failed_jobs(scene: Scene, describe: Callable[[Value], str]) -> list[UnseenError]:
    """Nothing lists a thread pool's futures, so these are the ones in the program's variables."""
    frames = (frame for thread in scene.threads for frame in thread.frames)
    own = (frame for frame in frames if not scene.sources.is_library(frame.routine.filename))
    futures = {each.address: each for frame in own for each in attempt(_futures_in, frame) or ()}
    failed = (each for each in futures.values() if attempt(_was_never_raised_again, scene, each))
    reads = (partial(_error_of, scene, each, "a job in a thread pool", describe) for each in failed)
    return [*filter(None, (attempt(scene.program.confirmed, read) for read in islice(reads, _MOST_ERRORS)))]


def _futures_in(frame: Frame) -> list[Value]:
    values = [*filter(None, map(frame.variable, frame.names()))]
    for each in list(values):
        if each.is_a("dict"):
            values += (key for key, _ in each.entries(_MOST_MEMBERS))
        elif each.is_a("list", "tuple", "set"):
            values += each.items(_MOST_MEMBERS)
    return [each for each in values if each.is_a("concurrent.Future")]


def _was_never_raised_again(scene: Scene, future: Value) -> bool:
    """`result` would have put its own frames at the head of the traceback."""
    head = future.at("_exception").only_held("traceback")
    return (
        head is not None and scene.program.routine_of(head.at("tb_frame", "f_code")).name == "_WorkItem.run"
    )


def _is_unseen(task: Value) -> bool:
    return task.is_a("_asyncio.Task") and task.as_a(bool, "_log_traceback")


def _error_of(scene: Scene, task: Value, name: str, describe: Callable[[Value], str]) -> UnseenError:
    exception = task.at("_exception")
    return UnseenError(name, describe(exception), attempt(_origin, scene, exception) or "?")


def _origin(scene: Scene, exception: Value) -> str:
    """The innermost line of the program's own that the exception passed, or else the innermost of all."""
    own = last = None
    entry: Value | None = exception
    for _ in range(_LONGEST_TRACEBACK):
        if entry is None or (entry := attempt(entry.only_held, "traceback")) is None:
            break
        routine = scene.program.routine_of(entry.at("tb_frame", "f_code"))
        last = routine, entry.as_a(int, "tb_lasti")
        own = own if scene.sources.is_library(routine.filename) else last
    if (chosen := own or last) is None:
        return "?"
    return f"{label(chosen[0].name)} ({file_and_line(chosen[0].blocks.at(chosen[1]).location)})"
