"""`describe`: one bounded line about any value, without running the user's code."""

from __future__ import annotations

from frametools.frames.values import Value
from frametools.frames.values.live import look_at
from frametools.location import inert
from frametools.report.values import libraries  # noqa: F401 (Importing this fills the table of known types.)
from frametools.report.values.line import Line, as_name
from frametools.report.values.secrets import Secrets

UNREADABLE = "<unreadable>"
_LONGEST = 240


def describe(value: object, *, name: str | None = None, mask: bool = True) -> str:
    """At most 240 printable characters about `value`, whose `__repr__` and the like are never called.

    Unless `mask` is false, secrets are hidden. `name` is the name that the value is stored under.
    """
    secrets = Secrets()
    return hide(description(look_at(value), as_name(look_at(name)), secrets if mask else None), secrets)


def description(value: Value, name: str | None, secrets: Secrets | None) -> str:
    """It may still show a secret that is only recognised later, so it has to go through `hide` in the end."""
    return _clip(inert(Line(secrets).under(name, value)))


def hide(text: str, secrets: Secrets) -> str:
    return _clip(secrets.in_strings(text))


def _clip(text: str) -> str:
    return text if len(text) <= _LONGEST else text[: _LONGEST - 3] + "..."
