"""What `frametools run` adds to a monitor: SIGTERM, worker processes, and calls that hold the GIL."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import signal
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from frametools.native.system.calls import restore_default_action
from frametools.report.triggers import spawning
from frametools.report.triggers.background import PATIENCE, BackgroundThread
from frametools.report.triggers.destination import Settings
from frametools.report.triggers.hooks import report_fatal_errors
from frametools.report.triggers.monitoring import REQUEST, Monitor, catch_up, relay
from frametools.report.triggers.watcher import Watcher

_LAST_WORDS = 5.0  # seconds that a report may delay the end that SIGTERM asks for


def cover_program(settings: Settings) -> None:
    """Call this before the program starts, while the process has one thread."""
    _ProgramMonitor(settings)
    spawning.call_in_workers(cover_worker, settings, REQUEST if settings.on_signal else None)


def cover_worker(settings: Settings) -> None:
    """Runs first in a worker that `multiprocessing` has started afresh."""
    _WorkerMonitor(settings)
    if REQUEST is not None and settings.on_signal:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [REQUEST])
    report_fatal_errors()
    spawning.call_in_workers(cover_worker, settings, REQUEST if settings.on_signal else None)


class _WorkerMonitor(Monitor):
    """A worker is not reported on SIGTERM, which is how a pool routinely ends it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        super().__init__(settings.destination.write, settings.every, settings.on_signal, settings.mask)
        # A monitor puts the earlier handler back when it stops, and SIGUSR1 would then kill the process.
        if self._request is not None:
            ours, previous = self._handlers[self._request]
            self._handlers[self._request] = ours, _ignore if previous == signal.SIG_DFL else previous

    def _forked(self) -> None:
        if self._is_stopped:
            return
        if REQUEST is None or not self._settings.on_signal or signal.getsignal(REQUEST) is _ignore:
            _WorkerMonitor(self._settings)
        elif self._settings.every:  # the program has its own handler, which the child inherits
            _WorkerMonitor(self._settings._replace(on_signal=False))


class _ProgramMonitor(_WorkerMonitor):
    def __init__(self, settings: Settings) -> None:
        self._is_terminating = False
        self._watcher = None
        if sys.platform == "linux" and os.getpid() != 1:  # process 1 would inherit the watcher as its child
            self._watcher = Watcher(relay(), settings)
        super().__init__(settings)
        if self._watcher is not None:
            self._listen()
        if settings.on_signal and REQUEST is not None and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            self._follow_handlers()
            self._handle(signal.SIGTERM, self._terminate_from_main_thread)

    def _owns_sigterm(self) -> bool:
        ours, _ = self._handlers.get(signal.SIGTERM, (None, None))
        return ours is not None and signal.getsignal(signal.SIGTERM) is ours

    def _follow_handlers(self) -> None:
        """A SIGTERM that the program handles itself must not end it, though we hear of it too, and later."""
        plain_signal = _signal.signal

        def set_handler(number: int, handler: Callable[..., Any]) -> Any:
            is_ours = number == signal.SIGTERM and handler == self._terminate_from_main_thread
            if is_ours:  # the signals that came for the program's own handler are heard while it is still set
                catch_up(PATIENCE)
            previous = plain_signal(number, handler)
            if number == signal.SIGTERM and self._watcher is not None:
                self._watcher.allow_killing(is_ours)  # the watcher can't see handlers
            return previous

        _signal.signal = set_handler  # which `signal.signal` looks up at each call

    def _hear(self, number: int) -> None:
        super()._hear(number)
        if number == signal.SIGTERM and self._owns_sigterm() and not self._is_terminating:
            self._is_terminating = True
            try:
                BackgroundThread(self._terminate)  # if the relay stopped listening, the watcher would step in
            except RuntimeError:  # no more threads are allowed, as in early 3.12 once the script has ended
                self._terminate()

    def _terminate_from_main_thread(self, number: int, frame: FrameType | None) -> None:
        """Holds the main thread until the end, because under `python` it would not have run on."""
        if not self._owns_sigterm():  # the program's own handler is calling the one that it replaced
            return
        self._hear(number)
        while True:
            signal.pause()

    def _terminate(self) -> None:
        self._jobs.put(self._report)
        self._finish_jobs(_LAST_WORDS)
        restore_default_action(signal.SIGTERM)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        signal.raise_signal(signal.SIGTERM)

    def _release(self) -> None:
        if self._watcher is not None:
            self._watcher.dismiss()
            self._watcher = None
        super()._release()


def _ignore(number: int, frame: FrameType | None) -> None:
    """Unlike SIG_IGN, a handler is not inherited by the programs that this one starts."""
