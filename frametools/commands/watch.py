"""`frametools watch`: one screen that follows a running process."""

from __future__ import annotations

import argparse
import os

from frametools.commands.following import add_target_options, follow, standard_output
from frametools.commands.options import add_detail_options
from frametools.report import output
from frametools.report.model import Report
from frametools.report.writers.screen import lines_of
from frametools.report.writers.terminal import Paint

# The terminal's codes: go to the top, cut long lines off or wrap them, clear a line or all that is below.
_HOME, _NO_WRAP, _WRAP, _CLEAR_LINE, _CLEAR_BELOW = "\x1b[H", "\x1b[?7l", "\x1b[?7h", "\x1b[K", "\x1b[J"


def add_options(parser: argparse.ArgumentParser) -> None:
    add_target_options(parser)
    add_detail_options(parser)
    parser.set_defaults(every=1.0)


def act(options: argparse.Namespace) -> int:
    def show(reports: list[Report]) -> None:
        def render(paint: Paint) -> str:
            own = (output.with_own_code(report, options.app) for report in reports)
            lines = [line for report in own for line in (*lines_of(report, options.unfold, paint), "")]
            is_screen = stdout.isatty() and os.environ.get("TERM") != "dumb"
            return _screen(lines) if is_screen else "\n".join(lines) + "\n"

        with standard_output() as stdout:
            output.write_rendered(render, stdout)

    follow(options, show, is_brief=not options.unfold)
    return 0


def _screen(lines: list[str]) -> str:
    """Each refresh leaves the terminal as it found it, so there is nothing to undo if we are killed."""
    room = max((os.get_terminal_size().lines or 24) - 1, 2)
    if len(lines) > room:
        lines[room - 1 :] = [f"... {len(lines) - room + 1:,} more lines: `frametools dump` shows all"]
    return _HOME + _NO_WRAP + "".join(f"{_CLEAR_LINE}{line}\n" for line in lines) + _CLEAR_BELOW + _WRAP
