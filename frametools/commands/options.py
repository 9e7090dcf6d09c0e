"""Options that several commands share."""

from __future__ import annotations

import argparse
import math
import os

FORMATS = ("text", "json", "html")
_FORMAT_OF_ENDING = {".html": "html", ".htm": "html", ".json": "json", ".jsonl": "json"}


class UsageError(Exception):
    """The command can't start. Its message is printed, and the exit status is 2."""


def seconds(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not number > 0:
        raise argparse.ArgumentTypeError(f"expected a positive number of seconds, not {text!r}")
    return number


def add_output_options(parser: argparse.ArgumentParser, stream: str = "stderr") -> None:
    add = parser.add_argument
    add("--format", choices=FORMATS, help="by default text, or what the ending of --output implies")
    add("--output", metavar="FILE", help=f"write to this file instead of {stream}")


def add_detail_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--unfold", action="store_true", help="show library frames in full")
    add("--app", action="append", default=[], metavar="PATH", help="count this installed code as your own")
    add_secrets_option(parser)


def add_secrets_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--show-secrets", action="store_true", help="don't mask passwords, tokens and keys")


def format_of(options: argparse.Namespace) -> str:
    ending = os.path.splitext(options.output or "")[1].lower()
    return options.format or _FORMAT_OF_ENDING.get(ending, "text")


def protect(output: str | None, source: str | None, what: str = "a Python program") -> None:
    """Refuses an `--output` that would overwrite a Python program, or the file that the command reads."""
    if output is None:
        return
    if source and os.path.exists(output) and os.path.exists(source) and os.path.samefile(output, source):
        raise UsageError(f"--output {output!r} would overwrite {what}")
    if output.lower().endswith((".py", ".pyw")):
        raise UsageError(f"--output {output!r} would overwrite a Python program")
