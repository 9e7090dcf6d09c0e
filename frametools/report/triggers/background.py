"""A thread that the program doesn't notice."""

from __future__ import annotations

import signal
import sys
from _thread import LockType, allocate_lock, get_native_id, start_new_thread  # by name: gevent replaces them
from collections.abc import Callable
from time import monotonic

from frametools.native.system.threads import wait_until_gone

PATIENCE = 10.0  # seconds to wait for a thread, whose file may be blocked
_FAULTS = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT")


class BackgroundThread:
    """Runs a function until it returns.

    It is no `threading.Thread`, so a program that counts or joins its threads doesn't meet it. It blocks
    signals, or the system would give it those that the program has blocked in order to wait for them.
    """

    def __init__(self, work: Callable[[], None]) -> None:
        self._running, self._started = held_lock(), held_lock()
        self._native_id = 0
        self._start(work)
        # `faulthandler` takes a thread that hasn't begun for a freed one, and lists no stack after it.
        self._started.acquire(timeout=1.0)

    def _start(self, work: Callable[[], None]) -> None:
        if not hasattr(signal, "pthread_sigmask"):
            start_new_thread(self._run, (work,))
            return
        # A new thread inherits its mask, so there is no moment at which it could take a signal.
        blocked = set(signal.valid_signals()) - {getattr(signal, name) for name in _FAULTS}
        previous = signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
        try:
            start_new_thread(self._run, (work,))
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous)

    def _run(self, work: Callable[[], None]) -> None:
        self._native_id = get_native_id()
        self._started.release()
        try:
            work()
        finally:
            self._running.release()

    def join(self, patience: float = PATIENCE) -> None:
        if self._native_id != get_native_id() and self._running.acquire(timeout=patience):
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
    lock = allocate_lock()
    lock.acquire()
    return lock
