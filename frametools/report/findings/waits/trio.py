"""What a trio task is waiting for."""

from __future__ import annotations

from dataclasses import replace
from math import inf

from frametools.frames.values import Value, attempt
from frametools.frames.views import Frame
from frametools.report.findings.endings import scopes_around
from frametools.report.findings.scene import Scene
from frametools.report.findings.wait import SLEEP, Wait
from frametools.report.findings.waits.standard import for_owned, for_permit, on, shared
from frametools.report.findings.waits.streams import for_descriptor
from frametools.report.findings.waits.table import refined, rule_for
from frametools.report.listing import StackView
from frametools.report.wording import counted

_MOST = 2**20

rule_for("trio._sync", "Event.wait")(on("{} to be set"))
rule_for("trio._channel", "MemoryReceiveChannel.receive")(on("an item from {}"))
rule_for("trio._channel", "MemorySendChannel.send")(on("room in {}"))


def of_trio_task(scene: Scene, stack: StackView) -> Wait | None:
    if not (stack.value and stack.is_pending) or (not scene.program.is_still and stack.has_run()):
        return None
    unknown = Wait("another task to wake it")
    wait = attempt(refined, scene, stack, unknown) or unknown
    if wait is unknown:
        return Wait("trio to wake it", is_internal=False)
    return replace(wait, is_timed=True) if attempt(_has_deadline, stack.value) in (True, None) else wait


def _has_deadline(task: Value) -> bool:
    return any(scope.at("_deadline").plain() != inf for scope in scopes_around(task))


@rule_for("trio._timeouts", "sleep_until")
def _sleep(scene: Scene, stack: StackView, frame: Frame) -> Wait | None:
    is_endless = frame.needed("deadline").plain() == inf
    return None if is_endless else Wait(SLEEP, is_timed=True, is_internal=False)


@rule_for("trio._timeouts", "sleep_forever")
def _forever(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    return Wait("its cancellation")


@rule_for("trio._sync", "_LockImpl.acquire")
@shared
def _lock(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    lock = frame.needed("self")
    return for_owned(scene, stack, lock, lock.at("_owner").address)


@rule_for("trio._sync", "Semaphore.acquire")
@shared
def _semaphore(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    semaphore = frame.needed("self")
    return for_permit(scene, stack, semaphore, semaphore.get("_max_value"))


@rule_for("trio._sync", "CapacityLimiter.acquire_on_behalf_of")
@shared
def _limiter(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    """It knows its borrowers, which need not be tasks."""
    limiter = frame.needed("self")
    wait = Wait(scene.names.of(limiter, stack, is_lock=True))
    borrowers = frozenset(each.address for each in limiter.at("_borrowers").items(_MOST))
    if not borrowers or not borrowers <= scene.stacks.keys():
        return wait
    return replace(wait, needs=[borrowers], lock=limiter.address, claims=scene.holders.claims(limiter))


@rule_for("trio._sync", "Condition.wait")
def _condition(scene: Scene, stack: StackView, frame: Frame) -> Wait | None:
    """Notifying a task moves it to the queue of the condition's lock, without waking it."""
    condition, lot = frame.needed("self"), stack.value.get("custom_sleep_data") if stack.value else None
    if lot and lot.address == condition.at("_lot").address:
        return Wait(f"a notification of {scene.names.of(condition, stack)}")
    lock = condition.at("_lock")
    return for_owned(scene, stack, lock, lock.at("_owner").address)


@rule_for("trio._core._run", "Nursery._nested_child_finished")
def _nursery(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    """It shields its tasks in that each finds its own deadline."""
    tasks = frame.needed("self").at("_children").items(_MOST)
    needs = [frozenset({task.address}) for task in tasks if task.address in scene.stacks]
    return Wait(f"a nursery of {counted(len(tasks), 'task')}", needs, shields=True)


@rule_for("trio._core._run", "Nursery.start")
def _start(scene: Scene, stack: StackView, frame: Frame) -> Wait | None:
    """Whoever is handed the task's `task_status` may say that it has started."""
    task = scene.stacks.get(frame.needed("task").address)
    return Wait(f"task {task.name} to start") if task else None


@rule_for("trio._core._io_epoll", "EpollIOManager._epoll_wait")
def _descriptor(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    is_socket = any(each.routine.name.startswith("_SocketType.") for each in stack.frames)
    is_read = frame.needed("attr_name").as_a(str) == "read_task"
    return for_descriptor(frame.needed("fd").as_a(int), is_read, is_socket)


@rule_for("trio._threads", "to_thread_run_sync")
def _thread(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    return Wait("a call in a worker thread", is_internal=False)


@rule_for("trio._core._run", "Runner.init")
@rule_for("trio._core._entry_queue", "EntryQueue.task")
def _housekeeping(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    return Wait("work", is_internal=False, is_idle=True)
