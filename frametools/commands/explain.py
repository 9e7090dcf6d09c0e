"""`frametools explain`: runs a program, and reports on each function that it compiled."""

from __future__ import annotations

import argparse

from frametools.commands.options import UsageError, add_output_options, add_secrets_option
from frametools.commands.program import destination_of, start_program
from frametools.explaining.program import explain_at_exit
from frametools.report.triggers.hooks import hide_runner_frames


def add_options(parser: argparse.ArgumentParser) -> None:
    add_output_options(parser)
    add_secrets_option(parser)


def act(options: argparse.Namespace) -> int:
    pending = explain_at_exit(destination_of(options), not options.show_secrets)
    hide_runner_frames()
    try:
        start_program(options)
    except UsageError:
        pending.close()
        raise
    return 0
