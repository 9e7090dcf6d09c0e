"""Finds a value that stands beside its name, as in `key, value = "DB_PASSWORD", "hunter2"`."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from frametools.report.values.names import Secrecy, compiled, looks_made_up, looks_secret, word_set, words_of

# By their last word, the variables, fields and keywords that hold a name, and those that hold its value.
_LABELS = word_set(
    """alias attr attribute dest env envvar field flag h header id item k key label n name opt option param
    parameter prop property setting var variable"""
)
_VALUES = word_set("const content data default fallback new old raw string text v val value values")


@functools.lru_cache(maxsize=4096)
def holds_a_name(holder: str) -> bool:
    return not _LABELS.isdisjoint(words_of(holder)[-1:])


@functools.lru_cache(maxsize=4096)
def holds_a_value(holder: str) -> bool:
    return not _VALUES.isdisjoint(words_of(holder)[-1:])


def names_a_secret(text: str | None) -> bool:
    """Whether a string is the name of a secret and nothing more, which a sentence about one is not."""
    return bool(text and compiled(r"[\w./:-]{2,100}").fullmatch(text)) and looks_secret(text)


def secrecy_after(name: str, text: str) -> Secrecy:
    """That of the item after `name` in a sequence, which may just as well be another name or an option."""
    if not text or text.startswith("-") or not names_a_secret(name):
        return Secrecy.NONE
    return Secrecy.CERTAIN if name.isupper() and not text.isupper() else Secrecy.POSSIBLE


def variables_beside_a_name(variables: Mapping[str, str | None]) -> list[str]:
    """Those of a frame that hold a secret, given their descriptions, so that nothing is read twice."""
    labels = [name for name, shown in variables.items() if shown and shown[-1] == "'" and _is_a_name(shown)]
    if not labels:
        return []
    has_label = any(map(holds_a_name, labels))
    found = []
    for before, name in zip([None, *variables], variables, strict=False):
        text = _unquoted(variables[name] or "")
        # Beside a key, `data` is more often the dict that has the key than what is under it.
        is_value = has_label and holds_a_value(name) and (text or name in ("v", "val", "value"))
        if not holds_a_name(name) and (is_value or (before in labels and looks_made_up(text))):
            found.append(name)
    return found


def _unquoted(shown: str) -> str:
    """As much of a string as its description has, or "" if it describes something else."""
    found = compiled(r"""b?(['"])(.*)\1(\.\.\. .*)?""").fullmatch(shown)
    return found[2] if found else ""


@functools.lru_cache(maxsize=4096)
def _is_a_name(shown: str) -> bool:
    return names_a_secret(_unquoted(shown))
