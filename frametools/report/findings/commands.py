"""Shortens a process's command line to a few words that have no secret in them."""

from __future__ import annotations

import os

from frametools.outside.kernel.view import KernelView
from frametools.report.values.command_lines import secret_words
from frametools.report.values.environment import learn_environment
from frametools.report.values.masking import MASK, mask_forms
from frametools.report.values.names import is_secret
from frametools.report.values.secrets import Secrets
from frametools.report.wording import label

_LONGEST = 48
_MOST_ARGUMENTS = 64


def command_of(view: KernelView, secrets: Secrets | None) -> str:
    """Only a script is cut in the middle, so that a secret that the report meets later is still whole."""
    arguments = view.command[:_MOST_ARGUMENTS] or ["?"]
    if secrets is not None:
        learn_environment(view.environment(), [], secrets)
        arguments = _masked(arguments, secrets)
    program, *rest = arguments
    words = program.split() if " " in program else [os.path.basename(program)]
    for before, argument in zip(arguments, rest, strict=False):
        words += _shown(argument).split() if before == "-c" else [_shown(argument)]
    count = len(words)
    while len(words) > 1 and len(" ".join(words)) > _LONGEST:
        words.pop()
    return label(" ".join([*words, "..."] if len(words) < count else words))


def _masked(arguments: list[str], secrets: Secrets) -> list[str]:
    """An argument is one value, whatever a shell would make of its characters."""
    starts = dict(secret_words(arguments))
    for index, (name, sign, value) in enumerate(each.partition("=") for each in arguments):
        if value and " " not in name and is_secret(name.lstrip("-"), value):
            starts.setdefault(index, len(name + sign))
    for index, start in starts.items():
        secrets.learn_text(arguments[index][start:])
    hidden = (each[: starts[n]] + MASK if n in starts else each for n, each in enumerate(arguments))
    return [secrets.in_prose(mask_forms(each, secrets.learn_text)) for each in hidden]


def _shown(argument: str) -> str:
    """The folders of a script say little, and take all the room."""
    if " " in argument:
        return f"'{argument}'"
    is_a_script = argument.startswith("/") and argument.endswith((".py", ".sh"))
    return os.path.basename(argument) if is_a_script else argument
