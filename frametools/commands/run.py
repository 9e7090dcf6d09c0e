"""`frametools run`: runs a program, and reports on hangs and crashes."""

from __future__ import annotations

import argparse

from frametools.commands.options import UsageError, add_detail_options, add_output_options, seconds
from frametools.commands.program import destination_of, start_program
from frametools.errors import UnsupportedInterpreterError
from frametools.report.triggers.destination import Settings
from frametools.report.triggers.hooks import report_crashes
from frametools.report.triggers.supervising import cover_program


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--every", type=seconds, metavar="SECONDS", help="report all threads and tasks at this interval")
    add_output_options(parser)
    add_detail_options(parser)
    add("--no-signal", action="store_true", help="leave SIGUSR1 and SIGTERM alone")


def act(options: argparse.Namespace) -> int:
    destination = destination_of(options, options.unfold, options.app)
    mask = not options.show_secrets
    try:
        if options.every or not options.no_signal:
            cover_program(Settings(destination, options.every, not options.no_signal, mask))
    except UnsupportedInterpreterError as error:
        raise UsageError(error) from None
    report_crashes(destination, mask)
    start_program(options)
    return 0
