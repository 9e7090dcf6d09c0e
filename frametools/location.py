"""A span of a source file, and how to show it."""

from __future__ import annotations

import linecache
import unicodedata
from dataclasses import dataclass

_MOST_LINES = 4
_LONGEST_PART = 200


@dataclass(frozen=True, slots=True)
class SourceLocation:
    """A span of source. Columns are UTF-8 byte offsets, as in `co_positions`."""

    filename: str
    lineno: int
    end_lineno: int | None = None
    col_offset: int | None = None
    end_col_offset: int | None = None

    def format(self) -> str:
        """A traceback's `File` line, then the source with the span marked."""
        out = [f'  File "{inert(self.filename)}", line {self.lineno}']
        for before, span, after in self.excerpt():
            out.append(f"    {before}{span}{after}")
            if span:
                out.append(f"    {underline(before, span)}")
        return "\n".join(out) + "\n"

    def excerpt(self) -> list[tuple[str, str, str]]:
        """The first few lines, dedented and fit to print, each as (before, inside, after) the span."""
        last = max(self.end_lineno or self.lineno, self.lineno)
        lines = {n: self._line(n).rstrip() for n in self._shown_lines()}
        indents = {n: len(line) - len(line.lstrip()) for n, line in lines.items() if line}
        margin = min(indents.values(), default=0)
        parts = []
        for number, indent in indents.items():
            line = lines[number]
            start = end = margin
            if self.col_offset is not None and self.end_col_offset is not None:
                start = max(_characters(line, self.col_offset), indent) if number == self.lineno else indent
                end = max(_characters(line, self.end_col_offset), start) if number == last else len(line)
            before = _clip(line[margin:start][::-1])[::-1]  # keeps the end that touches the span
            parts.append((inert(before), inert(_clip(line[start:end])), inert(_clip(line[end:]))))
        return parts

    def _shown_lines(self) -> range:
        return range(self.lineno, min(max(self.end_lineno or 0, self.lineno) + 1, self.lineno + _MOST_LINES))

    def _line(self, number: int) -> str:
        return linecache.getline(self.filename, number)


def inert(text: str) -> str:
    """Escapes what could drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text.replace("\t", " "))


def underline(before: str, span: str) -> str:
    """Carets that a terminal shows below `span`."""
    return " " * _width(before) + "^" * _width(span)


def _characters(line: str, offset: int) -> int:
    return len(line.encode(errors="replace")[:offset].decode(errors="ignore"))


def _clip(text: str) -> str:
    return text if len(text) <= _LONGEST_PART else text[:_LONGEST_PART] + "..."


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text if not unicodedata.combining(c)
    )
