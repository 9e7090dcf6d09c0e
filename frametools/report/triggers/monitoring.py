"""Reports at intervals and on signals, from a thread that sleeps in between."""

from __future__ import annotations

import atexit
import signal
from _queue import Empty, SimpleQueue  # gevent replaces those in `queue`
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Self, TextIO, cast

from frametools.frames.targets import require_layout
from frametools.native.system.forks import around_forks
from frametools.native.system.interpreter import runs_signal_handlers
from frametools.native.system.unpatched import monotonic
from frametools.report import output
from frametools.report.history import History
from frametools.report.model import Report
from frametools.report.triggers import discreet, dispositions
from frametools.report.triggers.background import BackgroundThread, held_lock
from frametools.report.triggers.descriptors import CheckedFile
from frametools.report.triggers.destination import complain
from frametools.report.triggers.signals import Relay

REQUEST: int | None = getattr(signal, "SIGUSR1", None)
_HOLD = 0.5  # seconds for which the main thread waits for a report, so that it is shown where it was
_LONGEST_SLEEP = 86400.0


def monitor(
    every: float | None = None,
    *,
    on_signal: bool = True,
    file: TextIO | None = None,
    format: str = "text",
    mask: bool = True,
    unfold: bool = False,
    app: output.AppPaths = (),
) -> Monitor:
    """Does a `dump` every so many seconds, and on SIGUSR1 where that exists, while the program carries on."""
    write = output.writer_to(cast(TextIO, CheckedFile(file)), format, unfold, app)
    return Monitor(lambda report: write([report]), every, on_signal, mask, output.is_brief(format, unfold))


class Monitor:
    """Reports until `stop()`, the end of its `with` block, or the end of the process."""

    _kept_signals: Iterable[int | None] = ()  # These are still handled, to no effect, once it has stopped.

    def __init__(
        self,
        write: Callable[[Report], None],
        every: float | None,
        on_signal: bool,
        mask: bool,
        is_brief: bool,
    ) -> None:
        if every is not None and not every > 0:
            raise ValueError(f"every must be a positive number of seconds, not {every!r}")
        request = REQUEST if on_signal else None
        if request is not None and not runs_signal_handlers():
            raise ValueError("only the main thread can listen for SIGUSR1: pass on_signal=False")
        require_layout()  # an unsupported interpreter is refused now, rather than at the first report
        discreet.prepare()
        self._write, self._mask, self._request = write, mask, request
        self._history, self._is_brief = History(), is_brief
        self._period = every or float("inf")
        self._due = monotonic() + self._period
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()  # None ends the thread
        self._thread: BackgroundThread | None = None
        self._signals: set[int] = set()
        self._is_stopped = self._is_requested = self._uses_relay = False
        _active.append(self)
        if request is not None:
            self._handle(request)
        self._resume()

    def stop(self) -> None:
        """Lets a report under way finish. Called from the main thread, it puts the signal handlers back."""
        if self in _active:
            self._is_stopped = True
            self._pause()
            if runs_signal_handlers():
                self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    def _listen(self) -> None:
        self._uses_relay = True
        relay().start()

    def _handle(self, number: int) -> None:
        self._listen()
        self._signals.add(number)
        dispositions.stand_in(number, _hold_main_thread, _follow, is_shared=number == REQUEST)

    def _hear(self, number: int) -> None:
        """Called as soon as a signal has come, usually in the relay's thread."""
        if number == self._request and not self._is_requested:  # a burst of signals makes one report
            self._is_requested = True
            self._jobs.put(self._report_on_request)

    def _hold(self, number: int) -> None:
        """Called in the main thread, once the signal has been heard."""
        self._finish_jobs(_HOLD)

    def _finish_jobs(self, patience: float) -> None:
        if self._thread is not None:
            done = held_lock()
            self._jobs.put(done.release)
            done.acquire(timeout=patience)

    def _resume(self) -> None:
        if self._thread is None and not self._is_stopped:
            self._thread = BackgroundThread(self._serve)

    def _pause(self) -> None:
        reporter, self._thread = self._thread, None
        if reporter is not None:
            self._jobs.put(None)
            reporter.join()

    def _release(self) -> None:
        global _relay
        _active.remove(self)
        for number in self._signals.difference(self._kept_signals, *(each._signals for each in _active)):
            dispositions.stand_down(number)
        if _relay is not None and not any(each._uses_relay for each in _active):
            _relay.pause()
            _relay.source.close()
            _relay = None

    def _forked(self) -> None:
        """Called in a forked child, once this monitor has been released there."""

    def _serve(self) -> None:
        while True:
            try:
                job = self._jobs.get(timeout=min(max(self._due - monotonic(), 0), _LONGEST_SLEEP))
            except Empty:
                job = self._report_if_due
            if job is None:
                return
            job()

    def _report_if_due(self) -> None:
        if monotonic() >= self._due:
            self._report()
            # Counted from the end of the report, so that a slow one cannot starve the program.
            self._due = monotonic() + self._period

    def _report_on_request(self) -> None:
        self._is_requested = False
        self._report()

    def _report(self) -> None:
        try:
            self._write(self._history.compare(discreet.collect(self._mask, self._is_brief)))
        except Exception as error:
            complain(error)


def relay() -> Relay:
    """The one relay that all monitors share. Its thread may not have been started yet."""
    global _relay
    if _relay is None:
        _relay = Relay(_tell_all)
    return _relay


def _tell_all(number: int) -> None:
    for each in tuple(_active):
        each._hear(number)


def _follow(number: int, is_wanted: bool) -> None:
    if _relay is not None:
        _relay.follow(number, is_wanted)


def _hold_main_thread(number: int, frame: FrameType | None) -> None:
    if _relay is not None:
        _relay.hear_from_handler(number)
    for each in tuple(_active):
        if number in each._signals:
            each._hold(number)


def _stop_all() -> None:
    for each in _active[::-1]:
        each.stop()


def _before_fork() -> None:
    """Ends our threads, because a fork copies their locks in any state, and CPython warns of that."""
    for each in tuple(_active):
        each._pause()
    if _relay is not None:
        _relay.pause()


def _after_fork_in_parent() -> None:
    if _relay is not None:
        _relay.start()
    for each in tuple(_active):
        each._resume()


def _after_fork_in_child() -> None:
    inherited = _active[::-1]
    for each in inherited:
        each._release()
    for each in inherited:
        each._forked()


_active: list[Monitor] = []
_relay: Relay | None = None
atexit.register(_stop_all)  # runs after the other threads are joined, which may be the hang to report
around_forks(_before_fork, _after_fork_in_parent, _after_fork_in_child)
