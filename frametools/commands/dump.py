"""`frametools dump`: reports on a process that is already running, or on a core file."""

from __future__ import annotations

import argparse

from frametools.commands.following import add_target_options, follow, standard_output
from frametools.commands.options import UsageError, add_detail_options, add_output_options, format_of, protect
from frametools.report import output
from frametools.report.model import Report
from frametools.report.private_files import open_private


def add_options(parser: argparse.ArgumentParser) -> None:
    add_target_options(parser, optional=True)
    add = parser.add_argument
    add("--native", action="store_true", help="show C frames too, and threads that run no Python")
    add("--core", metavar="FILE", help="read this core file instead of a process")
    add("--executable", metavar="FILE", help="where the core's Python binary is, if it has moved")
    add_output_options(parser, "stdout")
    add_detail_options(parser)


def act(options: argparse.Namespace) -> int:
    if (options.pid is None) == (options.core is None):
        raise UsageError("give either a process id or --core FILE")
    wrong = ["executable"] if options.core is None else ["children", "every", "pause"]
    if given := [name for name in wrong if getattr(options, name)]:
        raise UsageError(f"--{given[0]} goes with {'--core' if options.core is None else 'a process id'}")
    for source in (options.core, options.executable):
        protect(options.output, source, "a file that the command reads")
    format, shown = format_of(options), False

    def write(reports: list[Report]) -> None:
        """The file is not touched until there is a report for it. An HTML file holds only the latest."""
        nonlocal shown
        if options.output is None:
            with standard_output() as stdout:
                return output.writer_to(stdout, format, options.unfold, options.app)(reports)
        try:
            with open_private(options.output, "a" if shown and format != "html" else "w") as file:
                output.writer_to(file, format, options.unfold, options.app)(reports)
            shown = True
        except OSError as error:
            raise UsageError(f"can't write to {options.output!r}: {error.strerror}") from None

    is_brief = output.is_brief(format, options.unfold)
    if options.core is None:
        follow(options, write, is_brief, options.native)
    else:
        from frametools.report.cores import report_on_core  # It brings in all that C frames need.

        mask = not options.show_secrets
        write([report_on_core(options.core, options.executable, mask, is_brief, options.native)])
    return 0
