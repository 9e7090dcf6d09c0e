"""Remembers the values that a report has masked, to mask them wherever else they turn up."""

from __future__ import annotations

import bisect
import re

from frametools.frames.values import Unreadable, Value
from frametools.report.values.masking import MASK

_ANCHOR = 6  # A shorter secret is masked only where it is a whole string, as it could be part of any word.
_SHORTEST = 4
_SHORTEST_PART = 8  # Of a masked container, such as `credentials`, whose short strings are seldom the secret.
_LONGEST = 2000
_MOST_PARTS = 8
# Before Python 3.11.5, a possessive repeat of a group matches wrongly. An atomic group does the same job.
_STRING = re.compile(r"""(['"])((?>(?:\\.|(?!\1).)*))(\1|$)""")
_SCHEME = re.compile(r"(?i)(?:bearer|basic|token) +")


class Secrets:
    def __init__(self) -> None:
        self._known: set[str] = set()
        self._lengths: dict[str, set[int]] = {}  # By their first few characters.
        self._sorted: list[str] = []

    def __bool__(self) -> bool:
        return bool(self._known)

    def learn_text(self, text: str) -> None:
        for form in {text, repr(text)[1:-1], ascii(text.encode(errors="replace"))[2:-1]}:
            if len(form) >= _SHORTEST:
                self._known.add(form)
                self._lengths.setdefault(form[:_ANCHOR], set()).add(len(form))
        if scheme := _SCHEME.match(text):
            self.learn_text(_SCHEME.sub("", text[scheme.end() :]))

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
        return self._scrub(text, is_cut=text.endswith("..."), keep_width=False)

    def in_strings(self, text: str, keep_width: bool = False) -> str:
        """For a description, or with `keep_width` a line of source. Outside its quotes are only names."""

        def scrub(match: re.Match[str]) -> str:
            is_cut = text.startswith("...", match.end()) or not match[3]
            return match[1] + self._scrub(match[2], is_cut, keep_width) + match[3]

        return _STRING.sub(scrub, text) if self._known else text

    def _scrub(self, text: str, is_cut: bool, keep_width: bool) -> str:
        def cover(secret: str) -> str:
            return "*" * len(secret.encode(errors="replace")) if keep_width else MASK

        if text in self._known:
            return cover(text)
        parts, done = [], 0
        for at in [n for n in range(len(text) - _ANCHOR + 1) if text[n : n + _ANCHOR] in self._lengths]:
            lengths = self._lengths[text[at : at + _ANCHOR]]
            end = max((at + n for n in lengths if text[at : at + n] in self._known), default=0)
            if is_cut and self._begins_a_secret(text[at:].removesuffix("...")):
                end = len(text.removesuffix("..."))
            if end > done:
                parts += [text[done:at], cover(text[max(at, done) : end]) if keep_width or at >= done else ""]
                done = end
        return "".join(parts) + text[done:]

    def _begins_a_secret(self, text: str) -> bool:
        if len(self._sorted) != len(self._known):
            self._sorted = sorted(self._known)
        at = bisect.bisect_left(self._sorted, text)
        return at < len(self._sorted) and self._sorted[at].startswith(text)


def _parts(value: Value) -> list[Value]:
    if value.is_a("dict"):
        return [each for _, each in value.entries(_MOST_PARTS)]
    if value.is_a("list", "tuple", "set", "frozenset"):
        return value.items(_MOST_PARTS)
    return [] if value.cls.is_fixed else [each for _, each in value.fields(_MOST_PARTS)]
