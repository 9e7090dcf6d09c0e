"""What the commands that run a program have in common."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from frametools import script
from frametools.commands.options import UsageError, format_of, protect
from frametools.report.triggers.destination import Destination


def start_program(options: argparse.Namespace) -> None:
    try:
        if options.module is not None:
            script.run_module(options.module, options.arguments)
        else:
            script.run_script(options.script, options.arguments)
    except script.ScriptError as error:
        raise UsageError(error) from None


def destination_of(options: argparse.Namespace, unfold: bool = False, app: Sequence[str] = ()) -> Destination:
    protect(options.output, options.script)
    try:
        return Destination(options.output, format_of(options), unfold, app)
    except OSError as error:
        raise UsageError(f"can't write to {options.output!r}: {error.strerror}") from None
