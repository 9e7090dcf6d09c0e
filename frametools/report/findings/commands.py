"""Shortens a process's command line to a few words that have no secret in them."""

from __future__ import annotations

import os
from itertools import accumulate

from frametools.outside.kernel.view import KernelView
from frametools.report.values.command_lines import secret_words
from frametools.report.values.environment import learn_environment
from frametools.report.values.masking import covered, form_spans, mask_forms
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
    """An argument is one value, whatever a shell would make of it. Its neighbours may mark it as secret."""
    starts = dict(secret_words(arguments))
    for index, (name, sign, value) in enumerate(each.partition("=") for each in arguments):
        if value and " " not in name and is_secret(name.lstrip("-"), value):
            starts.setdefault(index, len(name + sign))
    line, places = " ".join(arguments), [*accumulate((len(each) + 1 for each in arguments), initial=0)]
    spans = form_spans(line) + [(places[n] + start, places[n + 1] - 1) for n, start in starts.items()]
    for start, end in spans:
        secrets.learn_text(line[start:end])
    found = []
    for argument, place in zip(arguments, places, strict=False):
        inside = ((max(start - place, 0), min(end - place, len(argument))) for start, end in spans)
        hidden = covered(argument, [(start, end) for start, end in inside if start < end])
        found.append(secrets.in_prose(mask_forms(hidden, secrets.learn_text)))
    return found


def _shown(argument: str) -> str:
    """The folders of a script say little, and take all the room."""
    if " " in argument:
        return f"'{argument}'"
    is_a_script = argument.startswith("/") and argument.endswith((".py", ".sh"))
    return os.path.basename(argument) if is_a_script else argument
