"""Who has each `concurrent.futures.Future`. A future doesn't know, but its executor's threads do."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator

from frametools.frames.values import Unreadable, Value, attempt
from frametools.report.findings.resources import PoolJob
from frametools.report.listing import StackView

_MOST_WORK = 2**20
_MOST_WORKERS = 4096
_CALLBACKS_SEARCHED = 8
_AWAITS_RESULTS = "_ExecutorManagerThread.wait_result_broken_or_wakeup"


def is_unfinished(future: Value) -> bool:
    return future.as_a(str, "_state") in ("PENDING", "RUNNING")


class Executors:
    def __init__(self, stacks: dict[int, StackView], threads: list[StackView]) -> None:
        self._stacks, self._threads = stacks, threads

    def working_on(self, future: Value) -> list[frozenset[int]]:
        """Who can finish a `concurrent.futures.Future`, as the `needs` of a wait for it."""
        if not is_unfinished(future):
            return []
        if workers := self._work.get(future.address):
            return [workers]
        # `run_coroutine_threadsafe` chains the future to a task, once the loop has had a turn to start that.
        for callback in future.at("_done_callbacks").items(_CALLBACKS_SEARCHED):
            task = callback.free_variable("source") if callback.is_a("function") else None
            if task and task.address in self._stacks:
                return [frozenset({task.address})]
        return []

    @functools.cached_property
    def _work(self) -> dict[int, frozenset[int]]:
        """By a future's address: the thread that is running it, or all that may take it from its queue."""
        work: dict[int, frozenset[int]] = {}
        pools: dict[int, tuple[Value, set[int]]] = {}
        for thread, frame in ((each, inner) for each in self._threads for inner in each.frames):
            with contextlib.suppress(Unreadable):
                if frame.runs("concurrent.futures.thread", "_worker"):
                    queue = frame.needed("work_queue")
                    pools.setdefault(queue.address, (queue, set()))[1].add(thread.id)
                elif frame.runs("concurrent.futures.thread", "_WorkItem.run"):
                    work[frame.needed("self").at("future").address] = frozenset({thread.id})
                elif frame.runs("asyncio.base_events", "BaseEventLoop._run_once"):
                    work |= dict.fromkeys(_unstarted(frame.needed("self")), frozenset({thread.id}))
        for queue, workers in pools.values():
            with contextlib.suppress(Unreadable):
                anyone = frozenset(workers)
                for item in queue.items(_MOST_WORK):
                    if future := item.get("future"):
                        work.setdefault(future.address, anyone)
        return work

    def job_of(self, future: Value) -> PoolJob | None:
        """None unless it is a process pool's."""
        return next((jobs[future.address] for jobs in self._jobs.values() if future.address in jobs), None)

    def oldest_job_of(self, thread: Value) -> PoolJob | None:
        """None unless it is a process pool's thread, and is waiting for the result of a job."""
        jobs = self._jobs.get(thread.address, {})
        view = self._stacks.get(thread.as_a(int, "_ident")) if jobs else None
        is_waiting = view and any(each.routine.name == _AWAITS_RESULTS for each in view.frames)
        return next(iter(jobs.values())) if is_waiting else None

    @functools.cached_property
    def _jobs(self) -> dict[int, dict[int, PoolJob]]:
        """By the address of a process pool's thread, and then by that of a future."""
        threads = (each.value for each in self._threads if each.value)
        managers = (each for each in threads if each.is_a("concurrent._ExecutorManagerThread"))
        return {each.address: attempt(_jobs_of, each) or {} for each in managers}


def _jobs_of(manager: Value) -> dict[int, PoolJob]:
    workers = pids_of([each for _, each in manager.at("processes").entries(_MOST_WORKERS)])
    items = manager.at("pending_work_items").entries(_MOST_WORK)
    return {item.at("future").address: PoolJob(number.as_a(int), workers, ()) for number, item in items}


def pids_of(processes: list[Value]) -> tuple[int, ...]:
    return tuple(pid.as_a(int) for each in processes if (pid := each.get("_popen", "pid")))


def _unstarted(loop: Value) -> Iterator[int]:
    """The futures of the coroutines that other threads have handed to the loop, and that have not started."""
    for handle in loop.at("_ready").items(_MOST_WORK):
        callback = handle.get("_callback")
        if callback is None or not callback.is_a("function"):
            continue
        is_handover = callback.as_a(str, "__qualname__").startswith("run_coroutine_threadsafe.")
        if is_handover and (future := callback.free_variable("future")):
            yield future.address
