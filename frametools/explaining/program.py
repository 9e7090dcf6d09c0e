"""Explains every function that a program compiles."""

from __future__ import annotations

import atexit
import contextlib
import os

from frametools.dispatch.api import collecting_caches
from frametools.explaining import FORMATS
from frametools.explaining.model import Function
from frametools.report.triggers.destination import Destination


def explain_at_exit(destination: Destination, mask: bool) -> contextlib.ExitStack:
    """The report comes after the program's threads and exit handlers. Closing the result calls it off."""
    stack, process = contextlib.ExitStack(), os.getpid()
    caches = stack.enter_context(collecting_caches())

    def report() -> None:
        with stack:
            if os.getpid() == process:  # a forked child inherits this handler
                functions = [Function.of(cache) for cache in list(caches)]
                destination.write_rendered(lambda paint: FORMATS[destination.format](functions, paint, mask))

    atexit.register(report)
    stack.callback(atexit.unregister, report)
    return stack
