"""What `frametools run` adds to a monitor: SIGTERM, worker processes, and calls that hold the GIL."""

from __future__ import annotations

import contextlib
import signal
from _thread import LockType
from functools import partial

from frametools.native.system.calls import swap_action
from frametools.native.system.handlers import require_stubs
from frametools.native.system.unpatched import sleep, system
from frametools.report.triggers import spawning
from frametools.report.triggers.background import BackgroundThread, held_lock
from frametools.report.triggers.destination import Settings
from frametools.report.triggers.faults import report_fatal_errors
from frametools.report.triggers.ignoring import pass_on_ignoring
from frametools.report.triggers.monitoring import REQUEST, Monitor, relay
from frametools.report.triggers.signals import Bell
from frametools.report.triggers.watcher import Watcher

_LAST_WORDS = 5.0  # seconds that a report may delay the end that SIGTERM asks for
_GLANCE = 0.05


def cover_program(settings: Settings) -> None:
    """Call this before the program starts, while the process has one thread."""
    _ProgramMonitor(settings)
    _cover_children(settings)


def cover_worker(settings: Settings) -> None:
    """Runs first in a worker that `multiprocessing` has started afresh."""
    _WorkerMonitor(settings)
    if REQUEST is not None and settings.on_signal:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [REQUEST])
    report_fatal_errors()
    _cover_children(settings)


def _cover_children(settings: Settings) -> None:
    request = REQUEST if settings.on_signal else None
    spawning.call_in_workers(cover_worker, settings, request)
    if request is not None:
        pass_on_ignoring(request)


class _WorkerMonitor(Monitor):
    """A worker is not reported on SIGTERM, which is how a pool routinely ends it."""

    _kept_signals = (REQUEST,)  # Otherwise it would kill a process that is shutting down.

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        destination, every, on_signal, mask = settings
        super().__init__(destination.write, every, on_signal, mask, destination.is_brief)

    def _forked(self) -> None:
        if not self._is_stopped:
            _WorkerMonitor(self._settings)


class _ProgramMonitor(_WorkerMonitor):
    def __init__(self, settings: Settings) -> None:
        self._is_terminating = False
        self._ending: LockType | None = None  # It is held while a thread is ending the program.
        self._watcher = None
        with contextlib.suppress(OSError):
            require_stubs()
            # Process 1 would inherit the watcher as its child.
            if system.getpid() != 1 and isinstance(bell := relay().source, Bell):
                self._watcher = Watcher(bell, settings)
        super().__init__(settings)
        if self._watcher is not None:
            self._listen()
        if settings.on_signal and REQUEST is not None:
            self._handle(signal.SIGTERM)

    def _hear(self, number: int) -> None:
        super()._hear(number)
        if number == signal.SIGTERM and not self._is_terminating:
            self._is_terminating, ending = True, held_lock()
            try:  # If the relay stopped listening, the watcher would step in.
                BackgroundThread(partial(self._terminate, ending))
            except RuntimeError:  # no more threads are allowed, as in early 3.12 once the script has ended
                self._terminate(ending)
            # Any sooner, a handler that interrupted this one would wait for an end that hadn't begun.
            self._ending = ending

    def _hold(self, number: int) -> None:
        """SIGTERM holds the main thread until the end, because under `python` it would not have run on."""
        while self._ending is not None and self._ending.locked():
            sleep(_GLANCE)
        super()._hold(number)

    def _terminate(self, ending: LockType) -> None:
        self._jobs.put(self._report)
        self._finish_jobs(_LAST_WORDS)
        if system.getpid() == 1:  # The system spares it any signal that it has no handler for.
            self._is_terminating = False
            ending.release()
            return
        swap_action(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        signal.raise_signal(signal.SIGTERM)

    def _release(self) -> None:
        if self._watcher is not None:
            self._watcher.dismiss()
            self._watcher = None
        super()._release()
