"""A place in a source file."""

from __future__ import annotations

import linecache
import unicodedata
from dataclasses import dataclass

_MOST_LINES = 4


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
        out = [f'  File "{_inert(self.filename)}", line {self.lineno}']
        last = max(self.end_lineno or self.lineno, self.lineno)
        numbers = range(self.lineno, min(last + 1, self.lineno + _MOST_LINES))
        lines = {n: linecache.getline(self.filename, n).rstrip() for n in numbers}
        indents = {n: len(line) - len(line.lstrip()) for n, line in lines.items() if line}
        margin = min(indents.values(), default=0)
        for number, indent in indents.items():
            line = lines[number]
            out.append("    " + _inert(line[margin:]))
            if self.col_offset is None or self.end_col_offset is None:
                continue
            start = _characters(line, self.col_offset) if number == self.lineno else indent
            end = _characters(line, self.end_col_offset) if number == last else len(line)
            if end > start:
                out.append("    " + " " * _width(line[margin:start]) + "^" * _width(line[start:end]))
        return "\n".join(out) + "\n"


def _characters(line: str, offset: int) -> int:
    return len(line.encode(errors="replace")[:offset].decode(errors="ignore"))


def _inert(text: str) -> str:
    """Escapes what could drive a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text.replace("\t", " "))


def _width(text: str) -> int:
    return sum(
        2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in _inert(text)
        if not unicodedata.combining(c)
    )
