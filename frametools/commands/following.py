"""What the commands that read a running process have in common."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import TextIO

from frametools.commands.options import UsageError, seconds
from frametools.errors import UnreadableProcessError
from frametools.report.model import Report
from frametools.report.targets import Target

_MOST_DIGITS = 10  # A pid has 32 bits.
_LONGEST_SLEEP = 0.25  # A long interval is slept in pieces, to notice soon that the process has ended.


def add_target_options(parser: argparse.ArgumentParser, optional: bool = False) -> None:
    add = parser.add_argument
    add("pid", type=_pid, nargs="?" if optional else None, metavar="PID", help="the id of the process")
    add("--children", action="store_true", help="report on every Python process below it too")
    repeat = "repeat until the process ends or Ctrl-C, with rates"
    add("--every", type=seconds, metavar="SECONDS", help=repeat)
    add("--pause", action="store_true", help="hold the process still for a moment while its memory is read")


def follow(
    options: argparse.Namespace, show: Callable[[list[Report]], None], is_brief: bool, native: bool = False
) -> None:
    """Shows the reports once or, with `--every`, until the process ends or Ctrl-C is pressed."""
    mask = not options.show_secrets
    target = Target(
        options.pid,
        children=options.children,
        pause=options.pause,
        mask=mask,
        is_brief=is_brief,
        native=native,
    )
    with target:
        if not (reports := target.reports()):
            raise UnreadableProcessError(f"process {options.pid} ended while it was being read")
        if options.every is None:
            return show(reports)
        with contextlib.suppress(KeyboardInterrupt):
            while reports:
                show(reports)
                due = time.monotonic() + options.every
                while (left := due - time.monotonic()) > 0 and not target.has_ended():
                    time.sleep(min(left, _LONGEST_SLEEP))
                reports = target.reports()


@contextlib.contextmanager
def standard_output() -> Iterator[TextIO]:
    """Yields stdout. If a write to it fails, the command ends without a traceback."""
    if sys.stdout is None:
        raise UsageError("can't write to stdout: it is closed")
    try:
        yield sys.stdout
    except OSError as error:
        # Python would complain again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):  # `head` has seen enough.
            raise SystemExit(0) from None
        raise UsageError(f"can't write to stdout: {error.strerror}") from None


def _pid(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= _MOST_DIGITS and int(text) > 0):
        raise argparse.ArgumentTypeError(f"expected a process id, not {text!r}")
    return int(text)
