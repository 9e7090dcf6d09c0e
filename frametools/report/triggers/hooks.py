"""Reports uncaught exceptions in every thread, Ctrl-C, and fatal errors."""

from __future__ import annotations

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from types import FrameType, TracebackType
from typing import Any

from frametools.native.slots.frame_objects import own_ident
from frametools.native.system.unpatched import monotonic
from frametools.report import crashes, inside
from frametools.report.listing import runner_frames
from frametools.report.triggers.destination import Destination, complain
from frametools.report.triggers.faults import report_fatal_errors

_ECHO = 1.0  # seconds


def hide_runner_frames() -> None:
    """Makes Python's own traceback start in the script."""
    plain_hook = sys.excepthook

    def hook(kind: type[BaseException], exception: BaseException, traceback: TracebackType | None) -> None:
        traceback = _without_runner_frames(traceback)
        if exception is not None:
            BaseException.with_traceback(exception, traceback)
        plain_hook(kind, exception, traceback)

    sys.excepthook = hook


def _without_runner_frames(traceback: TracebackType | None) -> TracebackType | None:
    entries = []
    while traceback is not None:
        entries.append(traceback)
        traceback = traceback.tb_next
    count = runner_frames([entry.tb_frame.f_code.co_filename for entry in entries])
    return entries[count] if count < len(entries) else None


def report_crashes(destination: Destination, mask: bool) -> None:
    """Installs the hooks. Python's own traceback still appears unless stderr got the report."""
    hide_runner_frames()
    report_fatal_errors()
    plain_hook, plain_thread_hook = sys.excepthook, threading.excepthook
    plain_unraisable_hook = sys.unraisablehook

    def reached_stderr(exception: BaseException, thread: str | None = None) -> bool:
        try:
            destination.write_crash(crashes.collect(exception, mask, thread))
        except (Exception, KeyboardInterrupt) as error:  # the program's crash matters more than ours
            complain(error)
            return False
        return destination.path is None

    def report_other_threads() -> None:
        """Ctrl-C usually means that the program is stuck, and the cause is often in another thread."""
        try:
            report = inside.collect(mask, destination.is_brief)
            if any(stack.id != own_ident() for stack in report.stacks):
                destination.write_crash(report)
        except (Exception, KeyboardInterrupt) as error:
            complain(error)

    def hook(kind: type[BaseException], exception: BaseException, traceback: TracebackType | None) -> None:
        # If this has a caller, the program is only printing an exception that it has caught.
        if kind is KeyboardInterrupt and sys._getframe().f_back is None:
            with _ignoring_echoes():
                if not reached_stderr(exception):
                    plain_hook(kind, exception, traceback)
                report_other_threads()
            _remember_the_interrupt()
        elif not reached_stderr(exception):
            plain_hook(kind, exception, traceback)

    def thread_hook(event: threading.ExceptHookArgs) -> None:
        name = event.thread.name if event.thread else "unnamed"
        exception = None if event.exc_type is SystemExit else event.exc_value
        if exception is None or not reached_stderr(exception, name):
            plain_thread_hook(event)

    def unraisable_hook(event: Any) -> None:
        """This is where Ctrl-C arrives once the script has ended, and Python is waiting for its threads."""
        plain_unraisable_hook(event)
        if event.exc_type is KeyboardInterrupt:
            report_other_threads()

    sys.excepthook, threading.excepthook, sys.unraisablehook = hook, thread_hook, unraisable_hook


@contextlib.contextmanager
def _ignoring_echoes() -> Iterator[None]:
    """`timeout`, and launchers that pass signals on, deliver one interrupt twice. A later one is meant."""
    start = monotonic()

    def handler(number: int, frame: FrameType | None) -> None:
        if monotonic() > start + _ECHO:
            raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _remember_the_interrupt() -> None:
    """Python ends by SIGINT if the last source text that it ran raised KeyboardInterrupt.

    Making a report may run other text, as defining a dataclass does, which would make the exit status 1.
    """
    try:
        exec("raise KeyboardInterrupt")
    except KeyboardInterrupt:
        pass
