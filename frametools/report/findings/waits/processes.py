"""Waits in `subprocess`, `multiprocessing` and process pools."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from frametools.frames.values import Value
from frametools.frames.views import Frame
from frametools.report.findings.executors import pids_of
from frametools.report.findings.resources import Children, FileLock, PoolJob, SharedLock
from frametools.report.findings.scene import Scene
from frametools.report.findings.wait import FILE_LOCK, Trouble, Wait
from frametools.report.findings.waits.standard import FINISH_EACH
from frametools.report.findings.waits.table import Rule, called_by, reworded, rewording, rule_for
from frametools.report.listing import StackView

_MOST_WORKERS = 4096
_EMPTY_THE_QUEUE = "Empty the queue before you join the process: it can't end until all that it put is read."
_NO_COLLECTOR = (
    "That thread dies of a result or an exception that it can't unpickle. It also ends with terminate(), "
    "and doesn't exist in a forked child."
)


def _for_exit(process: Value, pid: int) -> Wait:
    return Wait(f"subprocess {pid}", is_internal=False, subject=process.address, resource=Children(pid))


def for_subprocess(scene: Scene, process: Value) -> Wait:
    return _for_exit(process, process.as_a(int, "pid"))


def for_process(scene: Scene, process: Value) -> Wait:
    return _for_exit(process, process.as_a(int, "_popen", "pid"))


def for_pool_result(scene: Scene, result: Value, what: str = "a result from a pool") -> Wait:
    pool = result.at("_pool")
    if pool.is_a("multiprocessing.ThreadPool"):
        return Wait(what)
    feeder, collector = (pool.as_a(int, name, "_ident") for name in ("_task_handler", "_result_handler"))
    # A new thread may have got the ident of one that has ended.
    thread = view.value if (view := scene.stacks.get(collector)) and view.kind == "thread" else None
    is_gone = view is None or (thread and thread.address != pool.at("_result_handler").address)
    if is_gone and not scene.program.notes():
        trouble = Trouble("abandoned", "and the pool's thread that takes in results is gone")
        return Wait(what, is_internal=False, trouble=trouble, remedy=_NO_COLLECTOR)
    workers = pids_of(pool.at("_pool").items(_MOST_WORKERS))
    return Wait(
        what, is_internal=False, resource=PoolJob(result.as_a(int, "_job"), workers, (feeder, collector))
    )


def _of_self(wait_for: Callable[[Scene, Value], Wait]) -> Rule:
    return lambda scene, stack, frame: wait_for(scene, frame.needed("self"))


rule_for("subprocess", "Popen.wait")(_of_self(for_subprocess))
rule_for("asyncio.subprocess", "Process.wait")(_of_self(for_subprocess))
rule_for("trio._subprocess", "Process.wait")(_of_self(for_subprocess))
rule_for("gevent.subprocess", "Popen.wait", "Popen.communicate")(_of_self(for_subprocess))
rule_for("multiprocessing.process", "BaseProcess.join")(_of_self(for_process))
rule_for("multiprocessing.pool", "ApplyResult.wait", "IMapIterator.next")(_of_self(for_pool_result))


@rewording("multiprocessing.pool", "Pool.join")
def _pool_join(scene: Scene, stack: StackView, frame: Frame, inner: Wait) -> Wait:
    """It needs every job to end, and so the oldest."""
    pool = frame.needed("self")
    if pool.is_a("multiprocessing.ThreadPool") or pool.as_a(str, "_state") != "CLOSE":
        return inner
    results = (each for _, each in pool.at("_cache").entries(1))
    return next((for_pool_result(scene, each, "a job of a closing pool") for each in results), inner)


@rewording("subprocess", "Popen.communicate")
def _communicate(scene: Scene, stack: StackView, frame: Frame, inner: Wait) -> Wait:
    if isinstance(inner.resource, Children):
        return inner
    process = frame.needed("self")
    pid = process.as_a(int, "pid")
    return replace(inner, what=f"subprocess {pid}", subject=process.address, producer=pid)


def _in_turn(inner: Wait) -> Wait:
    """Those who use a queue's pipe take turns, by a lock."""
    lock = inner.resource
    return replace(inner, resource=lock._replace(is_a_queues=True)) if isinstance(lock, SharedLock) else inner


@rewording("multiprocessing.connection", "_ConnectionBase.recv")
def _receive(scene: Scene, stack: StackView, frame: Frame, inner: Wait) -> Wait | None:
    """Once it has the bytes it unpickles them, which may run any code."""
    return None if frame.variable("buf") else inner


@rewording("multiprocessing.queues", "Queue.get", "SimpleQueue.get")
def _get(scene: Scene, stack: StackView, frame: Frame, inner: Wait) -> Wait | None:
    if frame.variable("res"):  # It is unpickling the item.
        return None
    return reworded("an item from {}")(scene, stack, frame, _in_turn(inner))


@rewording("multiprocessing.queues", "SimpleQueue.put")
def _put(scene: Scene, stack: StackView, frame: Frame, inner: Wait) -> Wait | None:
    return reworded("room in {}", _EMPTY_THE_QUEUE)(scene, stack, frame, _in_turn(inner))


@rewording("multiprocessing.queues", "Queue._feed")
def _feed(scene: Scene, stack: StackView, frame: Frame, inner: Wait) -> Wait:
    if called_by(frame, stack) == "Condition.wait":
        return Wait("an item to send", is_idle=True)
    return replace(_in_turn(inner), what="a queue's items to be read", remedy=_EMPTY_THE_QUEUE)


rewording("multiprocessing.queues", "Queue.put", "JoinableQueue.put")(reworded("room in {}"))
rewording("multiprocessing.queues", "JoinableQueue.join")(reworded("the work in {} to be done", FINISH_EACH))
rewording("multiprocessing.synchronize", "Event.wait")(reworded("{} to be set"))
rewording("multiprocessing.synchronize", "Condition.wait")(reworded("a notification of {}"))


@rewording("filelock", "BaseFileLock.acquire", "LockAcquisition._poll_until_acquired")
def _filelock(scene: Scene, stack: StackView, frame: Frame, inner: Wait) -> Wait:
    """It sleeps and tries again, so the kernel knows of no waiter."""
    lock = FileLock(frame.needed("lock_filename").as_a(str), True, True)
    return replace(inner, what=FILE_LOCK, is_polling=True, resource=lock) if inner.is_sleep else inner
