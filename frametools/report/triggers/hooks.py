"""Reports uncaught exceptions, in every thread."""

from __future__ import annotations

import sys
import threading
from types import TracebackType

from frametools.report import crashes
from frametools.report.triggers.destination import Destination
from frametools.script import without_runner_frames


def hide_runner_frames() -> None:
    """Makes Python's own traceback start in the script."""
    plain_hook = sys.excepthook

    def hook(kind: type[BaseException], exception: BaseException, traceback: TracebackType | None) -> None:
        traceback = without_runner_frames(traceback)
        if exception is not None:
            BaseException.with_traceback(exception, traceback)
        plain_hook(kind, exception, traceback)

    sys.excepthook = hook


def report_crashes(destination: Destination, mask: bool) -> None:
    """Installs the hooks. Python's own traceback still appears unless stderr got the report."""
    hide_runner_frames()
    plain_hook, plain_thread_hook = sys.excepthook, threading.excepthook

    def reached_stderr(exception: BaseException, thread: str | None = None) -> bool:
        try:
            destination.write(crashes.collect(exception, mask, thread))
        except Exception as error:  # the program's crash matters more than ours
            print(f"frametools: cannot write a report: {type(error).__name__}: {error}", file=sys.stderr)
            return False
        return destination.path is None

    def hook(kind: type[BaseException], exception: BaseException, traceback: TracebackType | None) -> None:
        if not reached_stderr(exception):
            plain_hook(kind, exception, traceback)

    def thread_hook(event: threading.ExceptHookArgs) -> None:
        name = event.thread.name if event.thread else "unnamed"
        if (
            event.exc_type is SystemExit
            or event.exc_value is None
            or not reached_stderr(event.exc_value, name)
        ):
            plain_thread_hook(event)

    sys.excepthook, threading.excepthook = hook, thread_hook
