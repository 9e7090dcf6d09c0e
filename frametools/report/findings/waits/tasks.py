"""What an asyncio task is waiting for."""

from __future__ import annotations

from dataclasses import replace

from frametools.frames.values import Value
from frametools.frames.views import Frame
from frametools.report.findings.scene import Scene
from frametools.report.findings.wait import SLEEP, Wait
from frametools.report.findings.waits.futures import all_of, for_future, for_several
from frametools.report.findings.waits.table import refined, rule_for
from frametools.report.listing import StackView
from frametools.report.wording import counted, label

_DEEPEST_GATHER = 8
_MOST = 2**20


@rule_for("asyncio.tasks", "sleep")
def _sleep(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    return Wait(SLEEP, is_timed=True, is_internal=False)


@rule_for("asyncio.tasks", "_wait")
def _tasks(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    pending = [each for each in frame.needed("fs").items(_MOST) if each.as_a(str, "_state") == "PENDING"]
    wait = for_several("task", [_behind(scene, each).needs for each in pending], frame)
    return replace(wait, is_timed=frame.needed("timeout").get() is not None, shields=True)


@rule_for("asyncio.tasks", "_cancel_and_wait")
def _cancelled_task(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    """Once its time is up, 3.11's `wait_for` waits here for as long as the task takes to clean up."""
    return replace(_behind(scene, frame.needed("fut")), shields=True)


@rule_for("asyncio.tasks", "wait_for")
def _with_timeout(scene: Scene, stack: StackView, frame: Frame) -> Wait | None:
    """In 3.11 it waits for a task of its own making. Later it awaits its argument, in a `timeout` block."""
    if frame is not stack.frames[-1] or not frame.variable("waiter"):
        return None
    return replace(_behind(scene, frame.needed("fut")), is_timed=frame.needed("timeout").get() is not None)


@rule_for("asyncio.taskgroups", "TaskGroup.__aexit__", "TaskGroup._aexit")
def _group(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    group = frame.needed("self")
    tasks = group.at("_tasks").items(_MOST)
    needs = all_of(_behind(scene, each).needs for each in tasks)
    what = f"a group of {counted(len(tasks), 'task')}"
    for error in group.at("_errors").items(1):
        what += f" to end after another's {label(error.cls.name)}"
    return Wait(what, needs, shields=group.as_a(bool, "_aborting"))


@rule_for("asyncio.base_events", "Server.wait_closed")
def _server(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    return Wait("a server to be closed, and all its connections too", is_internal=False)


def of_asyncio_task(scene: Scene, stack: StackView) -> Wait | None:
    """None if its future is done, or if it has run, after which that future's address may be another's."""
    if stack.waiter is None or not stack.is_pending or (not scene.program.is_still and stack.has_run()):
        return None
    unknown = Wait("a future")
    wait = refined(scene, stack, unknown)
    return _behind(scene, stack.waiter) if wait is unknown else wait


def _behind(scene: Scene, future: Value, depth: int = 0) -> Wait:
    """The wait for an asyncio future: a task, a `gather`, or the stand-in for a job in an executor."""
    if future.as_a(str, "_state") != "PENDING" or depth > _DEEPEST_GATHER:
        return Wait("a future")
    if task := scene.stacks.get(future.address):
        return Wait(f"task {task.name}", [frozenset({task.id})])
    if children := future.get("_children"):
        pending = [each for each in children.items(_MOST) if each.as_a(str, "_state") == "PENDING"]
        waits = [_behind(scene, each, depth + 1) for each in pending]
        if all(each.resource for each in waits) and waits:  # They are jobs of a process pool.
            return replace(waits[0], what=f"{counted(len(waits), 'gathered future')} of a process pool")
        noun = "gathered task" if all(each.address in scene.stacks for each in pending) else "gathered future"
        return Wait(counted(len(pending), noun), all_of(each.needs for each in waits))
    # `run_in_executor` ties its future to the executor's by a callback, whose closure has that as `source`.
    callback = future.internals().get("callback") if future.cls.base == "_asyncio.Future" else None
    source = callback.free_variable("source") if callback and callback.is_a("function") else None
    if source and source.is_a("concurrent.Future"):
        return for_future(scene, source)
    return Wait("a future", is_internal=False)
