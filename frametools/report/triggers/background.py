"""A thread that the program doesn't notice."""

from __future__ import annotations

import signal
import sys
from _thread import LockType
from collections.abc import Callable

from frametools.native.system.threads import signals_blocked, wait_until_gone
from frametools.native.system.unpatched import monotonic, thread

PATIENCE = 10.0  # seconds to wait for a thread, whose file may be blocked
FAULTS = [
    each for each in signal.Signals if each.name in ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT")
]


class BackgroundThread:
    """Runs a function until it returns.

    It is no `threading.Thread`, so a program that counts or joins its threads doesn't meet it. It blocks
    signals, or the system would give it those that the program has blocked in order to wait for them.
    """

    def __init__(self, work: Callable[[], None]) -> None:
        self._running, self._started = held_lock(), held_lock()
        self._native_id = 0
        with signals_blocked(but=FAULTS):
            thread.start_new_thread(self._run, (work,))
        # `faulthandler` takes a thread that hasn't begun for a freed one, and lists no stack after it.
        self._started.acquire(timeout=1.0)

    def _run(self, work: Callable[[], None]) -> None:
        self._native_id = thread.get_native_id()
        self._started.release()
        try:
            work()
        finally:
            self._running.release()

    def join(self, patience: float = PATIENCE) -> None:
        if self._native_id != thread.get_native_id() and self._running.acquire(timeout=patience):
            self._running.release()
            wait_until_gone(self._native_id, monotonic())


def wait_for_c_calls() -> None:
    """Blocks for as long as a report would.

    Without the GIL, a report has to stop every thread for a moment. A C call that would have held the GIL
    doesn't stop, so it holds a report up just the same, although our threads could run until they tried.
    """
    sys._current_exceptions()


def held_lock() -> LockType:
    """A lock that serves as an event: one thread waits to acquire it, until another releases it."""
    lock = thread.allocate_lock()
    lock.acquire()
    return lock
