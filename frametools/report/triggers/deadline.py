"""Ends a piece of work in the main thread that has run out of time, after reporting on it.

Three timers back each other up, each for a state in which the one before can't act:

1. SIGALRM's handler has a report made, and raises. That ends a wait on a lock, a sleep or a loop.
2. If the main thread is stuck in C, no handler runs. A thread then reports, and ends the process.
3. If that C call holds the GIL, no thread runs. The last resort then lists the stacks, and ends the process.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import atexit
import functools
import os
from _queue import Empty, SimpleQueue
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

from frametools.native.system.forks import around_forks
from frametools.native.system.interpreter import runs_signal_handlers
from frametools.native.system.unpatched import monotonic, system, thread
from frametools.report.triggers.background import BackgroundThread, wait_for_c_calls
from frametools.report.triggers.last_resort import last_resort

_THIS_FOLDER = os.path.dirname(__file__)
_GRACE = 3.0  # seconds that each timer leaves to the one before
_LONGEST_REPORT = 60.0
_AGAIN = 1.0  # work that catches the exception, or gets stuck in its cleanup, is interrupted again after this


class Deadline:
    """One timer, which can be started again and again.

    `describe` makes the report, `interrupt` raises, and `give_up` is given the report before the process
    ends. `descriptor` is where the last resort writes.
    """

    def __init__(
        self,
        describe: Callable[[], str],
        interrupt: Callable[[str], NoReturn],
        give_up: Callable[[str], None],
        descriptor: int,
    ) -> None:
        self._describe, self._interrupt, self._give_up = describe, interrupt, give_up
        self._last_resort = last_resort(descriptor)
        self.report: str | None = None  # made when time first ran out since `start`
        self._due: float | None = None
        self._previous_handler: Any = None
        self._has_alarm = False
        self._changes: SimpleQueue[bool] = SimpleQueue()  # False ends the thread
        self._thread: BackgroundThread | None = None
        self._lock = thread.RLock()  # Any thread may fork, and so end the backups and set them again.
        # CPython ends a thread that outlives it with `pthread_exit`, which aborts if no file can be opened.
        atexit.register(self.end_threads)
        around_forks(self.end_threads, self.set_backups, self._after_fork_in_child)

    def start(self, seconds: float) -> None:
        self.report, self._due = None, monotonic() + seconds
        self._has_alarm = runs_signal_handlers() and hasattr(_signal, "setitimer")
        if self._has_alarm:
            self._previous_handler = _signal.signal(_signal.SIGALRM, self._on_alarm)
            _signal.setitimer(_signal.ITIMER_REAL, seconds, _AGAIN)
        self.set_backups()

    def cancel(self) -> None:
        with self._lock:
            if self._due is not None:
                self._forget_alarm()
                self._last_resort.cancel()

    def end_threads(self) -> None:
        """Before a fork too, or CPython would warn that the process has threads."""
        with self._lock:
            watcher, self._thread = self._thread, None
            self._changes.put(False)
            # The next thread must not take the word that is meant for this one.
            self._changes = SimpleQueue()
            if self._due is not None:
                self._last_resort.cancel()
        if watcher is not None:
            watcher.join()

    def _after_fork_in_child(self) -> None:
        self._lock, self._thread = thread.RLock(), None
        self._forget_alarm()

    def _forget_alarm(self) -> None:
        if self._due is None:
            return
        self._due = None
        if self._has_alarm and _signal.getsignal(_signal.SIGALRM) == self._on_alarm:
            _signal.setitimer(_signal.ITIMER_REAL, 0)
            _signal.signal(_signal.SIGALRM, self._previous_handler or _signal.SIG_DFL)

    def set_backups(self) -> None:
        """Sets the second and third timers again."""
        with self._lock:
            if self._due is None:
                return
            self._last_resort.start(max(self._due - monotonic(), 0) + 2 * _GRACE)
            self._thread = self._thread or BackgroundThread(functools.partial(self._watch, self._changes))
            self._changes.put(True)

    def _on_alarm(self, number: int, frame: FrameType | None) -> None:
        # Raising into the code that cancels the alarm would leave it ringing. It rings again if it must.
        if self._due is None or _is_in_a_trigger(frame):
            return
        if self.report is None:
            # However long the report takes, no timer may cut it short, and the cleanup gets its full time.
            _signal.setitimer(_signal.ITIMER_REAL, 0)
            self._due = monotonic() + _LONGEST_REPORT
            self.set_backups()
            # A thread that makes a report counts as running, which would hide a deadlock that it is in.
            reports: SimpleQueue[str] = SimpleQueue()
            reporter = BackgroundThread(lambda: reports.put(self._described()))
            self.report = reports.get()
            reporter.join()
            self._due = monotonic()
            self.set_backups()
            _signal.setitimer(_signal.ITIMER_REAL, _AGAIN, _AGAIN)
        self._interrupt(self.report)

    def _described(self) -> str:
        try:
            return self._describe()
        except Exception as error:  # the work must end all the same
            return f"Timeout, with no report: {type(error).__name__}: {error}"

    def _watch(self, changes: SimpleQueue[bool]) -> None:
        while True:
            due = self._due
            try:
                if not changes.get(timeout=None if due is None else max(due + _GRACE - monotonic(), 0)):
                    return
            except Empty:
                wait_for_c_calls()
                if due == self._due:
                    self._last_resort.start(_LONGEST_REPORT)
                    try:
                        self._give_up(self.report or self._described())
                    finally:
                        system._exit(1)


def _is_in_a_trigger(frame: FrameType | None) -> bool:
    while frame is not None and os.path.dirname(frame.f_code.co_filename) != _THIS_FOLDER:
        frame = frame.f_back
    return frame is not None
