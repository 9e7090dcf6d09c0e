"""Learns the secrets in a process's environment, which may turn up under any name."""

from __future__ import annotations

import os
from collections.abc import Iterator

from frametools.frames.values import Value, attempt
from frametools.report.values.masking import mask_forms
from frametools.report.values.names import compiled, is_secret, looks_made_up, secrecy
from frametools.report.values.secrets import Secrets

_MOST_VARIABLES = 5000
_LONGEST_VALUE = 10_000
_FILE_NAME = r"[\w./-]{1,200}\.(?:json|pem|key|p12|txt|ya?ml)"
# A URL with a password, a list of options or a connection string, or JSON. PATH and the like have none.
_CLUES = ("@", "=", " -", '"', "hook")


def learn_environment(first: bytes, module_tables: list[Value], secrets: Secrets) -> None:
    """A program may have changed a variable since it started, or have deleted it to keep it from children."""
    entries = (each.partition("=") for each in os.fsdecode(first).split("\0"))
    variables = {(name, value) for name, _, value in entries if compiled(r"[\w.-]+").fullmatch(name)}
    for modules in module_tables:
        variables.update(attempt(list, _present(modules)) or [])
    for name, value in variables:
        if is_secret(name, value) and not _is_a_setting(name, value[:_LONGEST_VALUE]):
            secrets.learn_text(value[:_LONGEST_VALUE])
        if name != "LS_COLORS" and any(clue in value for clue in _CLUES):
            mask_forms(value[:_LONGEST_VALUE], secrets.learn_text)


def _is_a_setting(name: str, value: str) -> bool:
    """A name's last word says what it holds, as in AUTH_REALM. DB_PASSWORD_OLD is a password all the same."""
    holds_one = secrecy(name.rpartition("_")[2]) or compiled(r"(?i)pass|pw|secret(?!s)").search(name)
    return bool(compiled(_FILE_NAME).fullmatch(value)) or not (
        holds_one or any(map(looks_made_up, value.split()))
    )


def _present(modules: Value) -> Iterator[tuple[str, str]]:
    module = modules.lookup("os")
    environ = module.stored("environ") if module else None
    table = environ and (environ.stored("_data") or environ)  # A test may have put a dict in its place.
    for entry in table.entries(_MOST_VARIABLES) if table and table.cls.base == "dict" else []:
        if all(each.cls.base in ("str", "bytes") for each in entry):
            yield os.fsdecode(entry[0].plain()), os.fsdecode(entry[1].plain(_LONGEST_VALUE))
