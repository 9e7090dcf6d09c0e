"""Masks the secrets in source code."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence

from frametools.report.values.lexing import statements, stretches
from frametools.report.values.literals import Phrase, phrases, phrases_of, verbatim
from frametools.report.values.masking import Span, covered
from frametools.report.values.names import compiled, looks_made_up
from frametools.report.values.secrets import Secrets


class Passage:
    """Some lines of a file. Their whole statements count, as a name may be on another line than its value.

    A file that `is_broken` may not be Python at all, so a secret in it needn't be in quotes.
    """

    def __init__(self, lines: Sequence[str], numbers: Iterable[int], is_broken: bool = False) -> None:
        lines = [line.removesuffix("\n") for line in lines]
        self._source = "\n".join(lines)
        starts = [0, *itertools.accumulate(len(line) + 1 for line in lines)]
        self._lines = {n: (starts[n - 1], starts[n] - 1) for n in sorted(numbers) if 0 < n <= len(lines)}
        shown = [*self._lines.values()]
        around = stretches(self._source, (start for start, _ in shown))
        nearby = (each for stretch in around for each in statements(self._source, *stretch))
        wanted = (statement for place, statement in nearby if _overlapping(shown, *place))
        found = (each for statement in wanted for each in phrases_of(statement, self._source) if each.text)
        self._phrases = [each for each in found if _overlapping(shown, each.places[0][0], each.places[-1][1])]
        for start, end in shown if is_broken else ():
            line = verbatim(self._source[start:end], start)
            guesses = [span for span in line.secrets if looks_made_up(line.text[slice(*span)])]
            self._phrases.append(line._replace(secrets=guesses))

    def teach(self, secrets: Secrets) -> None:
        teach(self._phrases, secrets)

    def masked(self, secrets: Secrets) -> dict[int, str]:
        """The lines by number. A star stands for each byte of a secret, so columns keep their meaning."""
        hidden: dict[Span, list[Span]] = {line: [] for line in self._lines.values()}
        shown = [*hidden]
        for start, end in _hidden_in(self._phrases, secrets):
            for first, last in _overlapping(shown, start, end):
                hidden[first, last].append((max(start, first) - first, min(end, last) - first))
        return {
            n: covered(self._source[slice(*line)], hidden[line], _stars) for n, line in self._lines.items()
        }


def teach(found: Iterable[Phrase], secrets: Secrets) -> None:
    for phrase in found:
        for start, end in phrase.secrets:
            parts = phrase.text[start:end].rstrip("\0").split("\0")
            # Of f"user-{number}", the part that is written down is no secret elsewhere.
            is_whole = "\0" not in phrase.text[start:end]
            for part in parts if is_whole else filter(looks_made_up, parts):
                secrets.learn_text(part)


def masked_code(code: str, secrets: Secrets) -> str:
    """For code whose columns don't matter."""
    return covered(code, _hidden_in(phrases(code), secrets))


def _hidden_in(found: Iterable[Phrase], secrets: Secrets) -> Iterator[Span]:
    """The places in the source. Quotes, and the fields of f-strings, stay."""
    for phrase in found:
        for start, end in phrase.secrets + secrets.spans(phrase.text):
            for part in compiled(r"[^\0]+").finditer(phrase.text, start, end):
                yield from _merged(phrase.places[part.start() : part.end()])


def _merged(places: Sequence[Span]) -> Iterator[Span]:
    start, end = places[0]
    for first, last in places[1:]:
        if first != end:
            yield start, end
            start = first
        end = last
    yield start, end


def _overlapping(lines: list[Span], start: int, end: int) -> list[Span]:
    first = bisect.bisect_right(lines, start, key=lambda line: line[1])
    return lines[first : bisect.bisect_left(lines, end, key=lambda line: line[0])]


def _stars(secret: str) -> str:
    return "*" * len(secret.encode(errors="replace"))
