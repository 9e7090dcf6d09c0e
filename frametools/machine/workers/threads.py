"""The threads that share out the work on a large array.

They are started for one call and have ended when it returns. A pool would save some tens of microseconds on
work that takes milliseconds, but the program would meet its threads everywhere: in `threading.enumerate()`,
at a fork, and in their stale copy of the rounding mode.
"""

from __future__ import annotations

import _thread
import collections
import contextvars
import functools
import operator
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from frametools.guards.interrupts import reraise_interrupt
from frametools.machine.workers.cores import usable_cores
from frametools.native.system.room import has_room, is_memory_limited
from frametools.native.system.threads import run_on_a_thread, wait_until_gone

_VARIABLE = "FRAMETOOLS_THREADS"
# A thread that can't get memory once it has started may abort. Its stack and its heap also stay reserved.
_ROOM_FOR_A_THREAD = 1 << 28  # bytes of address space
_chosen: int | None = None
_ended: collections.deque[tuple[int, float]] = collections.deque(maxlen=256)  # native ids, and when


def set_threads(count: int | None) -> int | None:
    """Sets how many threads a back end uses, the caller's included, and returns the last setting.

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
    """How many threads a back end uses, the caller's included."""
    if _chosen is not None:
        return _chosen
    if text := os.environ.get(_VARIABLE, "").strip():
        if not text.isdecimal() or int(text) < 1:
            raise ValueError(f"{_VARIABLE} must be a whole number of at least 1, not {text!r}")
        return int(text)
    return usable_cores()


def share(work: Callable[[Iterator[Any]], None], items: Iterable[Any], threads: int) -> None:
    """Calls `work` on each thread, in the caller's context, with the items that fall to that thread.

    Raises what a call raised. However it ends, Ctrl-C included, no thread is still at work.
    """
    job = _Job(work, items)
    try:
        joins = []
        for _ in range(threads - 1):
            if not _has_room_for_a_thread():
                break
            try:
                joins.append(_start(functools.partial(contextvars.copy_context().run, job.help)))
            except RuntimeError:  # the system has no more threads, or the interpreter is shutting down
                reraise_interrupt()
                break
        work(job.take())
        for join in joins:
            join()
    except BaseException:
        # An interrupt may have come before a new thread's `join` was kept, so this waits on their locks.
        job.items.clear()
        for busy in job.busy:
            with busy:
                pass
        raise
    job.raise_error()


def without_handlers(work: Callable[[], None]) -> bool:
    """Calls `work` in the caller's context, so that a signal handler runs only before it or after it.

    Another thread stands in for the caller, as handlers run only on the main one. Returns False, with nothing
    done, if there is none to be had.
    """
    if not _has_room_for_a_thread():
        return False
    job = _Job(lambda items: [each() for each in items], [work])
    try:
        run_on_a_thread(functools.partial(contextvars.copy_context().run, job.help))
    except RuntimeError:
        reraise_interrupt()
    job.raise_error()
    return not job.items


def _has_room_for_a_thread() -> bool:
    return not is_memory_limited() or has_room(_ROOM_FOR_A_THREAD)


class _Job:
    """Items that any thread may take."""

    def __init__(self, work: Callable[[Iterator[Any]], object], items: Iterable[Any]) -> None:
        self.items = collections.deque(items)
        self.error: Exception | None = None
        self.busy: list[threading.Lock] = []  # each helper holds one while it works
        self._work = work
        self._arithmetic = _sample_arithmetic()

    def take(self) -> Iterator[Any]:
        try:
            while True:
                yield self.items.popleft()
        except IndexError:
            return

    def raise_error(self) -> None:
        if self.error is not None:
            try:
                raise self.error
            finally:
                self.error = None  # or it would be a cycle through the traceback

    def help(self) -> None:
        busy = threading.Lock()
        self.busy.append(busy)
        with busy:
            try:
                if self.items and _sample_arithmetic() == self._arithmetic:
                    self._work(self.take())
            except Exception as error:
                self.error = error.with_traceback(None)
                self.items.clear()
        _ended.append((threading.get_native_id(), time.monotonic()))


def _start(function: Callable[[], None]) -> Callable[[], object]:
    """Runs `function` on a new thread, and returns what to call to wait for that thread's end.

    `threading.Thread.start` won't do. Ctrl-C inside it can be turned into a RuntimeError, or leave a thread
    in `threading.enumerate()` for good.
    """
    if start_joinable := getattr(_thread, "start_joinable_thread", None):  # new in 3.13
        join: Callable[[], object] = start_joinable(function).join
        return join
    done = threading.Lock()
    done.acquire()
    # C code makes both calls, so the thread keeps the GIL from the release until Python no longer counts it.
    _thread.start_new_thread(list, (map(operator.call, (function, done.release)),))
    return done.acquire


def _sample_arithmetic(tiny: float = sys.float_info.min) -> tuple[float, ...]:
    """Results that show this thread's rounding mode, and whether it flushes subnormal numbers to zero.

    On Linux a new thread inherits both. Where it doesn't, it would compute other bits, so it must not help.
    """
    return 1.0 + tiny, 1.0 - tiny, -1.0 + tiny, tiny / 2 * 4


def _wait_for_ended_threads() -> None:
    for native_id, ended_at in _ended.copy():
        wait_until_gone(native_id, ended_at)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wait_for_ended_threads)
