"""The threads that share out a chain's blocks."""

from __future__ import annotations

import collections
import contextvars
import operator
import os
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

_VARIABLE = "FRAMETOOLS_THREADS"
_chosen: int | None = None


def set_threads(count: int | None) -> int | None:
    """Sets how many threads the fused back end uses, the caller's included, and returns the last setting.

    `None` is the default: `FRAMETOOLS_THREADS`, or else the cores that the process may use.
    """
    global _chosen
    if count is not None:
        if isinstance(count, bool) or not hasattr(count, "__index__"):
            raise TypeError(f"the thread count must be an integer or None, not {type(count).__name__}")
        if (count := operator.index(count)) < 1:
            raise ValueError(f"the thread count must be at least 1, not {count}")
    previous, _chosen = _chosen, count
    return previous


def get_threads() -> int:
    """How many threads the fused back end uses, the caller's included."""
    if _chosen is not None:
        return _chosen
    if text := os.environ.get(_VARIABLE, "").strip():
        if not text.isdecimal() or int(text) < 1:
            raise ValueError(f"{_VARIABLE} must be a whole number of at least 1, not {text!r}")
        return int(text)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Job:
    """Items that any thread may take. The caller takes them too, so it never waits for a busy pool."""

    def __init__(self, work: Callable[[Iterator[Any]], None], items: Iterable[Any]) -> None:
        self.work: Callable[[Iterator[Any]], None] | None = work
        self.items = collections.deque(items)
        self.error: Exception | None = None

    def take_part(self) -> None:
        if self.items and (work := self.work) is not None:
            work(self._take())

    def help(self) -> None:
        try:
            self.take_part()
        except Exception as error:
            self.error = error.with_traceback(None)
            self.items.clear()

    def _take(self) -> Iterator[Any]:
        try:
            while True:
                yield self.items.popleft()
        except IndexError:
            return


class _Pool:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.threads: list[threading.Thread] = []

    def grow(self, count: int) -> None:
        # No lock, which a fork or a signal could catch held. A race only starts a spare thread.
        while len(self.threads) < count:
            thread = threading.Thread(target=_serve, args=(self.requests,), name="frametools", daemon=True)
            try:
                thread.start()
            except RuntimeError:  # the system has no more, or the interpreter is shutting down
                return
            self.threads.append(thread)

    def stop(self) -> None:
        """Python warns of a fork from a process that has threads."""
        requests, threads = self.requests, self.threads
        self.forget()
        requests.put(None)
        for thread in threads:
            thread.join(timeout=5)


def _serve(requests: queue.SimpleQueue[Any]) -> None:
    while (request := requests.get()) is not None:
        job, context, busy = request
        with busy:
            context.run(job.help)
        del request, job, context
    requests.put(None)  # for the next thread


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pool.stop, after_in_child=_pool.forget)


def share(work: Callable[[Iterator[Any]], None], items: Iterable[Any], threads: int) -> None:
    """Calls `work` on each thread, in the caller's context, with the items that fall to that thread.

    Raises what a call raised. However it ends, Ctrl-C included, no thread is still at work.
    """
    job = _Job(work, items)
    _pool.grow(threads - 1)
    locks = [threading.Lock() for _ in range(min(threads - 1, len(_pool.threads)))]
    try:
        for busy in locks:
            _pool.requests.put((job, contextvars.copy_context(), busy))
        job.take_part()
        _wait(locks)
    except BaseException:
        job.items.clear()
        _wait(locks)
        raise
    finally:
        job.work = None  # a request that is still queued must not keep the arrays alive
    if job.error is not None:
        try:
            raise job.error
        finally:
            job.error = None  # or it would be a cycle through the traceback


def _wait(locks: list[threading.Lock]) -> None:
    for busy in locks:
        with busy:
            pass
