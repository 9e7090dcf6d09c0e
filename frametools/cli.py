"""The `frametools` command."""

from __future__ import annotations

import argparse
import math
import os
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

from frametools import __version__, script
from frametools.errors import UnsupportedInterpreterError
from frametools.native.doctor import diagnose
from frametools.report.output import FORMATS
from frametools.report.triggers.destination import Destination
from frametools.report.triggers.hooks import hide_runner_frames, report_crashes
from frametools.report.triggers.monitoring import Monitor


class _Command(NamedTuple):
    summary: str
    act: Callable[[argparse.Namespace], int]
    add_options: Callable[[argparse.ArgumentParser], None] | None = None
    takes_program: bool = False


class _UsageError(Exception):
    pass


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status. What a script raises passes through, for the interpreter to act on."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser, subparsers = _parsers()
    program: list[str] = []
    if arguments and arguments[0] in _COMMANDS and _COMMANDS[arguments[0]].takes_program:
        arguments, program = _split_program(subparsers[arguments[0]], arguments)
    options = parser.parse_args(arguments, argparse.Namespace(arguments=program))
    try:
        return _COMMANDS[options.command].act(options)
    except (_UsageError, script.ScriptError) as error:
        print(f"frametools {options.command}: {error}", file=sys.stderr)
        return 2


def _parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = argparse.ArgumentParser(prog="frametools", description="See what a Python program does.")
    parser.add_argument("--version", action="version", version=f"frametools {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in _COMMANDS.items():
        subparser = commands.add_parser(
            name, help=command.summary, description=command.summary, allow_abbrev=False
        )
        if command.takes_program:
            subparser.usage = "%(prog)s [options] (script.py | -m module) [arguments ...]"
            which = subparser.add_mutually_exclusive_group(required=True)
            which.add_argument(
                "script", nargs="?", help="a file, a folder or zip with __main__.py, or - for stdin"
            )
            which.add_argument("-m", dest="module", help="run a module, as `python -m` does")
        if command.add_options:
            command.add_options(subparser)
    return parser, commands.choices


def _split_program(parser: argparse.ArgumentParser, arguments: list[str]) -> tuple[list[str], list[str]]:
    """Ours, up to the script or module, and the program's. argparse would eat a `--` among the latter."""
    valued = {flag for action in parser._actions if action.nargs != 0 for flag in action.option_strings}
    index = 1
    while index < len(arguments):
        word = arguments[index]
        index += 2 if word in valued or word == "--" else 1
        if word in ("-", "--") or word.startswith("-m") or not word.startswith("-"):
            break
    return arguments[:index], arguments[index:]


def _start_program(options: argparse.Namespace) -> None:
    if options.module is not None:
        script.run_module(options.module, options.arguments)
    else:
        script.run_script(options.script, options.arguments)


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise argparse.ArgumentTypeError(f"expected a positive number of seconds, not {text!r}")
    return seconds


def _output_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--format", choices=FORMATS, help="by default text, or what the ending of --output implies")
    add("--output", metavar="FILE", help="write to this file instead of stderr")


def _run_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--every", type=_seconds, metavar="SECONDS", help="report all threads and tasks at this interval")
    _output_options(parser)
    add("--unfold", action="store_true", help="show library frames in full")
    add("--show-secrets", action="store_true", help="don't mask passwords, tokens and keys")
    add("--no-signal", action="store_true", help="leave SIGUSR1 alone")


def _run(options: argparse.Namespace) -> int:
    destination = _destination(options, options.unfold)
    mask = not options.show_secrets
    try:
        if options.every or not options.no_signal:
            Monitor(destination.write, options.every, not options.no_signal, mask)
    except UnsupportedInterpreterError as error:
        raise _UsageError(error) from None
    report_crashes(destination, mask)
    _start_program(options)
    return 0


def _explain(options: argparse.Namespace) -> int:
    from frametools.explaining.program import explain_at_exit  # `run` needn't load the tracer

    pending = explain_at_exit(_destination(options))
    hide_runner_frames()
    try:
        _start_program(options)
    except script.ScriptError:
        pending.close()
        raise
    return 0


def _destination(options: argparse.Namespace, unfold: bool = False) -> Destination:
    path = options.output
    ending = os.path.splitext(path or "")[1].lower()
    if ending in (".py", ".pyw") or (path and options.script and _same_file(path, options.script)):
        raise _UsageError(f"--output {path!r} would overwrite a Python program")
    format = options.format or {".html": "html", ".htm": "html", ".json": "json", ".jsonl": "json"}.get(
        ending, "text"
    )
    try:
        return Destination(path, format, unfold)
    except OSError as error:
        raise _UsageError(f"can't write to {path!r}: {error.strerror}") from None


def _same_file(one: str, other: str) -> bool:
    return os.path.exists(one) and os.path.exists(other) and os.path.samefile(one, other)


def _doctor(options: argparse.Namespace) -> int:
    diagnosis = diagnose()
    print(f"frametools   {__version__}")
    print(f"interpreter  {diagnosis.interpreter} at {sys.executable}")
    print(f"layout       {diagnosis.layout or 'none'}")
    print(f"self-test    {'passed' if diagnosis.problem is None else 'FAILED: ' + diagnosis.problem}")
    return 0 if diagnosis.problem is None else 1


_COMMANDS = {
    "run": _Command(
        "Run a program, and report on hangs and crashes.", _run, _run_options, takes_program=True
    ),
    "explain": _Command(
        "Run a program, and report on each compiled function.", _explain, _output_options, takes_program=True
    ),
    "doctor": _Command("Check that frames can be read on this interpreter.", _doctor),
}
