"""The `frametools` command. Each sub-command is a module here, with `add_options` and `act`."""

from __future__ import annotations

import argparse
import functools
import gc
import importlib
import sys
from collections.abc import Sequence

from frametools import __version__
from frametools.commands.options import UsageError
from frametools.errors import UnreadableProcessError
from frametools.location import inert

_SUMMARIES = {
    "dump": "Report on a running process, or on a core file.",
    "watch": "Follow a running process's threads, tasks and loops on one screen.",
    "run": "Run a program, and report on hangs and crashes.",
    "explain": "Run a program, and report on each compiled function.",
    "doctor": "Check that frames can be read on this interpreter.",
}
_RUN_A_PROGRAM = ("run", "explain")
_ALLOCATIONS_PER_COLLECTION = 200_000


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status. What a script raises passes through, for the interpreter to act on."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    name = arguments[0] if arguments else ""
    if name not in _SUMMARIES:
        _overview().parse_args(arguments[:1])  # prints help, the version or an error, and exits
    if name in _RUN_A_PROGRAM:
        return _act(name, arguments)
    # A report keeps most of what it makes, so the collector would search the same objects over and over.
    usual = gc.get_threshold()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    try:
        return _act(name, arguments)
    finally:
        gc.set_threshold(*usual)
        if argv is None:  # The process is about to end, which needs no last search for garbage.
            gc.freeze()


def _act(name: str, arguments: list[str]) -> int:
    # Only the chosen command is imported, because each has its own costly imports.
    command = importlib.import_module(f"{__name__}.{name}")
    # Without a width, each new option has argparse look for the terminal's, which takes a slow import.
    sized = functools.partial(argparse.HelpFormatter, width=80)
    parser = argparse.ArgumentParser(
        f"frametools {name}", description=_SUMMARIES[name], allow_abbrev=False, formatter_class=sized
    )
    command.add_options(parser)
    parser.formatter_class = argparse.HelpFormatter
    ours, program = arguments[1:], list[str]()
    if name in _RUN_A_PROGRAM:
        _add_program(parser)
        ours, program = _split_program(parser, ours)
    options = parser.parse_args(ours, argparse.Namespace(arguments=program))
    try:
        status: int = command.act(options)
    except (UsageError, UnreadableProcessError) as error:
        if name in _RUN_A_PROGRAM and not isinstance(error, UsageError):  # It is the program's own.
            raise
        print(f"frametools {name}: {inert(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    return status


def _overview() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("frametools", description="See what a Python program does.")
    parser.add_argument("--version", action="version", version=f"frametools {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _SUMMARIES.items():
        commands.add_parser(name, help=summary)
    return parser


def _add_program(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (script.py | -m module) [arguments ...]"
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("script", nargs="?", help="a file, a folder or zip with __main__.py, or - for stdin")
    which.add_argument("-m", dest="module", help="run a module, as `python -m` does")


def _split_program(parser: argparse.ArgumentParser, arguments: list[str]) -> tuple[list[str], list[str]]:
    """Ours, up to the script or module, and the program's. argparse would eat a `--` among the latter."""
    valued = {flag for action in parser._actions if action.nargs != 0 for flag in action.option_strings}
    index = 0
    while index < len(arguments):
        word = arguments[index]
        index += 2 if word in valued or word == "--" else 1
        if word in ("-", "--") or word.startswith("-m") or not word.startswith("-"):
            break
    return arguments[:index], arguments[index:]
