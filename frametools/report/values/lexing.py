"""Splits Python source into names, strings, operators and brackets.

`tokenize` and `ast` won't do. They refuse a file with a syntax error or of a later Python, which a report may
have to quote, and they would have to read all of a file for the sake of one line.
"""

from __future__ import annotations

import bisect
import codecs
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from frametools.report.values.masking import Span
from frametools.report.values.names import compiled

_DEEPEST = 40
_FIELD = r"\{(?>(?:[^{}\n]++|\{[^{}\n]*+\})*)\}"
# A string that isn't closed ends with its line, or with the file. An f-string's fields may have its quote.
_LONG_STRING = r"""(?P<long>\"\"\"|''')(?>(?:[^"'\\]++|\\.|(?!(?P=long)).)*)(?P=long)?"""
_STRING = r"""(?P<short>["'])(?>(?:[^"'\\\n]++|\\.|(?!(?P=short))[^\n])*)(?P=short)?"""
_F_STRING = rf"""(?P<f>["'])(?>(?:\\.|\{{\{{|{_FIELD}|(?!(?P=f))[^\n])*)(?P=f)?"""
_LEXEME = rf"""(?xs)
    (?P<string>(?i:[rbuft]{{0,2}}){_LONG_STRING} | (?i:r?[ft]|[ft]r){_F_STRING} | (?i:[rbu]{{0,2}}){_STRING})
  | (?P<name>\w++) | (?P<comment>\#[^\n]*+) | \\\n | (?P<operator>[=!:+<>]=|->|\n|\S)"""
# No statement goes on over a line that starts with one of these keywords.
_LANDMARK = rf"""(?xs){_LONG_STRING} | {_STRING} | \#[^\n]*+
  | \n[\ \t]*+(?P<keyword>def|class|return|import|try|except|while|with|raise|elif)\b"""


class Lexeme(NamedTuple):
    kind: str  # It is "name", "string", "comment", "operator" or "bracket".
    text: str  # Of a bracket, only the opening one.
    start: int
    inner: list[Lexeme]


def stretches(source: str, places: Iterable[int]) -> list[Span]:
    """Runs of whole statements that have those offsets in them."""
    marks = [each.start() for each in compiled(_LANDMARK).finditer(source) if each["keyword"]]
    bounds = [0, *marks, len(source)]
    found = {min(bisect.bisect_right(bounds, place), len(bounds) - 1) for place in places}
    return [(bounds[index - 1], bounds[index]) for index in sorted(found)]


def statements(source: str, start: int, end: int) -> Iterator[tuple[Span, list[Lexeme]]]:
    """Each with its place. A comment counts as one of its own, so that it breaks up nothing."""
    open_: list[list[Lexeme]] = [[]]
    for match in compiled(_LEXEME).finditer(source, start, end):
        lexeme = Lexeme(match.lastgroup or "", text := match[0], match.start(), [])
        if lexeme.kind == "comment":
            yield match.span(), [lexeme]
        elif text in ("\n", ";") and len(open_) == 1:
            yield (start, match.start()), open_[0]
            start, open_ = match.end(), [[]]
        elif text in "([{" and len(open_) < _DEEPEST:
            open_[-1].append(lexeme._replace(kind="bracket"))
            open_.append(lexeme.inner)
        elif text in ")]}" and len(open_) > 1:
            open_.pop()
        elif lexeme.kind and text != "\n":
            open_[-1].append(lexeme)
    yield (start, end), open_[0]


def contents(string: Lexeme) -> list[tuple[str, int, int]]:
    """Each character of a string with its place in the source. A field of an f-string counts as one NUL."""
    text = string.text
    opening = compiled(r"""(\w*)(\"\"\"|'''|["'])""").match(text)
    assert opening is not None
    prefix, end = opening[1].lower(), max(len(text.removesuffix(opening[2])), opening.end())
    escapes = "" if "r" in prefix else r"\\(?:x\w{2}|u\w{4}|U\w{8}|[0-3]?[0-7]{1,2}|N\{[\w -]{1,100}+\}|.)|"
    fields = rf"\{{\{{|\}}\}}|{_FIELD}|" if "f" in prefix or "t" in prefix else ""
    parts = compiled(f"(?s){escapes}{fields}.").finditer(text, opening.end(), end)
    found = ((_meaning(each[0]), string.start + each.start(), string.start + each.end()) for each in parts)
    return [each for each in found if each[0]]


def _meaning(part: str) -> str:
    if len(part) == 1 or part in ("{{", "}}"):
        return part[0]
    if part[0] == "{":
        return "\0"
    if part[1] not in "\n\\'\"abfnrtvxuUN01234567":  # Decoding an unknown escape would warn.
        return part[1]
    return codecs.unicode_escape_decode(part, "replace")[0][:1].replace("\0", "\1")
