"""Waits in `subprocess`, `multiprocessing` and process pools."""

from __future__ import annotations

from dataclasses import replace

from frametools.frames.values import Value
from frametools.frames.views import Frame
from frametools.report.findings.resources import Children, FileLock, PoolJob, SharedLock
from frametools.report.findings.scene import Scene
from frametools.report.findings.wait import FILE_LOCK, Wait
from frametools.report.findings.waits.standard import unfinished_in
from frametools.report.findings.waits.table import called_by, reworded, rewording, rule_for
from frametools.report.listing import StackView

_MOST_WORKERS = 4096
_MOST_JOBS = 2**20
_EMPTY_THE_QUEUE = "Empty the queue before you join the process: it can't end until all that it put is read."


def _for_exit(process: Value, pid: int) -> Wait:
    return Wait(f"subprocess {pid}", is_internal=False, subject=process.address, resource=Children(pid))


@rule_for("subprocess", "Popen.wait")
@rule_for("asyncio.subprocess", "Process.wait")
@rule_for("trio._subprocess", "Process.wait")
@rule_for("gevent.subprocess", "Popen.wait", "Popen.communicate")
def _subprocess(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    process = frame.needed("self")
    return _for_exit(process, process.as_a(int, "pid"))


@rule_for("multiprocessing.process", "BaseProcess.join")
def _process(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    process = frame.needed("self")
    return _for_exit(process, process.as_a(int, "_popen", "pid"))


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


@rewording("multiprocessing.queues", "Queue.get", "SimpleQueue.get")
def _get(scene: Scene, stack: StackView, frame: Frame, inner: Wait) -> Wait:
    return reworded("an item from {}")(scene, stack, frame, _in_turn(inner))


@rewording("multiprocessing.queues", "SimpleQueue.put")
def _put(scene: Scene, stack: StackView, frame: Frame, inner: Wait) -> Wait:
    return replace(reworded("room in {}")(scene, stack, frame, _in_turn(inner)), remedy=_EMPTY_THE_QUEUE)


@rewording("multiprocessing.queues", "Queue._feed")
def _feed(scene: Scene, stack: StackView, frame: Frame, inner: Wait) -> Wait:
    if called_by(frame, stack) == "Condition.wait":
        return Wait("an item to send", is_idle=True)
    return replace(_in_turn(inner), what="a queue's items to be read", remedy=_EMPTY_THE_QUEUE)


rewording("multiprocessing.queues", "Queue.put", "JoinableQueue.put")(reworded("room in {}"))
rewording("multiprocessing.queues", "JoinableQueue.join")(reworded("the work in {} to be done"))
rewording("multiprocessing.synchronize", "Event.wait")(reworded("{} to be set"))
rewording("multiprocessing.synchronize", "Condition.wait")(reworded("a notification of {}"))


@rule_for("multiprocessing.pool", "ApplyResult.wait", "IMapIterator.next")
def _pool_result(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    result = frame.needed("self")
    pool = result.at("_pool")
    if pool.is_a("multiprocessing.ThreadPool"):
        return Wait("a result from a pool")
    handlers = tuple(pool.as_a(int, name, "_ident") for name in ("_task_handler", "_result_handler"))
    job = PoolJob(result.as_a(int, "_job"), _pids(pool.at("_pool").items(_MOST_WORKERS)), handlers)
    return Wait("a result from a pool", is_internal=False, resource=job)


@rewording("concurrent.futures._base", "Future.result", "Future.exception", "wait", "as_completed")
def _executor_result(scene: Scene, stack: StackView, frame: Frame, inner: Wait) -> Wait:
    """A future doesn't know its executor, but a process pool's own thread has a table of them."""
    futures = [future] if (future := frame.variable("self")) else unfinished_in(frame)
    wanted = {each.address for each in futures}
    for manager in (each.value for each in scene.threads if not inner.needs):
        if manager and manager.is_a("concurrent._ExecutorManagerThread"):
            items = manager.at("pending_work_items").entries(_MOST_JOBS)
            if numbers := [number for number, item in items if item.at("future").address in wanted]:
                workers = _pids([each for _, each in manager.at("processes").entries(_MOST_WORKERS)])
                job = PoolJob(numbers[0].as_a(int) if len(wanted) == 1 else None, workers, ())
                return replace(inner, what=f"{inner.what} of a process pool", resource=job)
    return inner


def _pids(processes: list[Value]) -> tuple[int, ...]:
    return tuple(pid.as_a(int) for each in processes if (pid := each.get("_popen", "pid")))


@rewording("filelock", "BaseFileLock.acquire", "LockAcquisition._poll_until_acquired")
def _filelock(scene: Scene, stack: StackView, frame: Frame, inner: Wait) -> Wait:
    """It sleeps and tries again, so the kernel knows of no waiter."""
    lock = FileLock(frame.needed("lock_filename").as_a(str), True, True)
    return replace(inner, what=FILE_LOCK, is_polling=True, resource=lock) if inner.is_sleep else inner
