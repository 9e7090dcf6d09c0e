"""Remembers the values that a report has masked, to mask them wherever else they turn up."""

from __future__ import annotations

import bisect
import re

from frametools.frames.values import Unreadable, Value
from frametools.report.values.masking import Span, covered, without_scheme
from frametools.report.values.names import compiled, is_a_path, looks_made_up, word_set

_ANCHOR = 6  # A shorter secret is masked only where it is a whole string, as it could be part of any word.
_SHORTEST = 4
_SHORTEST_PART = 8  # Of a masked container, such as `credentials`, whose short strings are seldom the secret.
_LONGEST = 2000
_MOST_PARTS = 8
_MOST_JOINED = 20_000  # Every string of a report is looked for in so many characters.
# Before Python 3.11.5, a possessive repeat of a group matches wrongly. An atomic group does the same job.
_STRING = r"""(['"])((?>(?:\\.|(?!\1).)*))(\1|$)"""
# These are hidden under a secret's name, as paths are, but to hide them everywhere would blank out a report.
_SETTINGS = word_set(
    """always authorization auto basic bearer default digest disable disabled enable enabled false local never
    none null optional required true unset"""
)


class Secrets:
    def __init__(self) -> None:
        self._known: set[str] = set()
        self._lengths: dict[str, set[int]] = {}  # By their first few characters.
        self._sorted: list[str] = []
        self._joined = ""  # The shortest come first.

    def __bool__(self) -> bool:
        return bool(self._known)

    def learn_text(self, text: str) -> None:
        if text.lower() in _SETTINGS or is_a_path(text):
            return
        for form in {text, repr(text)[1:-1], ascii(text.encode(errors="replace"))[2:-1]}:
            if len(form) >= _SHORTEST:
                self._known.add(form)
                self._lengths.setdefault(form[:_ANCHOR], set()).add(len(form))
        if (bare := without_scheme(text.strip())) != text and without_scheme(bare) == bare:
            self.learn_text(bare)

    def learn(self, value: Value, depth: int = 0) -> None:
        """Learns a masked string, or the strings in a masked container or instance."""
        try:
            if value.is_a("str", "bytes", "bytearray"):
                copy = value.plain(_LONGEST)
                if len(copy) >= (_SHORTEST_PART if depth else _SHORTEST):
                    self.learn_text(copy if type(copy) is str else copy.decode(errors="replace"))
            elif depth < 2:
                for part in _parts(value):
                    self.learn(part, depth + 1)
        except Unreadable:
            pass

    def in_prose(self, text: str) -> str:
        return covered(text, self.spans(text.removesuffix("..."), is_cut=text.endswith("...")))

    def in_strings(self, text: str) -> str:
        """For a description. Outside its quotes are only names."""

        def scrub(match: re.Match[str]) -> str:
            is_cut = text.startswith("...", match.end()) or not match[3]
            body = match[2] if match[3] else match[2].removesuffix("...")
            return match[1] + covered(match[2], self.spans(body, is_cut)) + match[3]

        return compiled(_STRING).sub(scrub, text) if self._known else text

    def spans(self, text: str, is_cut: bool = False) -> list[Span]:
        """Where the text has a secret, or if it `is_cut` off, ends with the start of one."""
        if text in self._known or self._is_a_piece(text):
            return [(0, len(text))]
        found = []
        for at in [n for n in range(len(text) - _ANCHOR + 1) if text[n : n + _ANCHOR] in self._lengths]:
            lengths = self._lengths[text[at : at + _ANCHOR]]
            found += [(at, min(at + n, len(text))) for n in lengths if text[at : at + n] in self._known]
            if is_cut and self._begins_a_secret(text[at:]):
                found.append((at, len(text)))
        return found

    def _is_a_piece(self, text: str) -> bool:
        """Whether a secret was made from it, or it from a secret. A cookie has ordinary words in it too."""
        self._update_indexes()
        if len(text) < _SHORTEST_PART or (at := self._joined.find(text)) < 0:
            return False
        length = self._joined.find("\0", at) - self._joined.rfind("\0", 0, at) - 1
        return len(text) * 4 >= length * 3 or looks_made_up(text)

    def _update_indexes(self) -> None:
        if len(self._sorted) != len(self._known):
            self._sorted = sorted(self._known)
            self._joined = "\0".join(sorted(self._sorted, key=len))[:_MOST_JOINED] + "\0"

    def _begins_a_secret(self, text: str) -> bool:
        self._update_indexes()
        at = bisect.bisect_left(self._sorted, text)
        return at < len(self._sorted) and self._sorted[at].startswith(text)


def _parts(value: Value) -> list[Value]:
    if value.is_a("dict"):
        return [each for _, each in value.entries(_MOST_PARTS)]
    if value.is_a("list", "tuple", "set", "frozenset"):
        return value.items(_MOST_PARTS)
    return [] if value.cls.is_fixed else [each for _, each in value.fields(_MOST_PARTS)]
