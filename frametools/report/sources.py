"""The source lines that go into one report."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence

from frametools.bytecode.blocks import Blocks
from frametools.bytecode.spelling import is_spelled_by
from frametools.frames.views import Program, Routine, is_installed, is_standard
from frametools.location import SourceLocation
from frametools.report.model import Quoted

_FRAMETOOLS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")
_MOST_SHARED = 64


def is_library(filename: str, standard_library: str) -> bool:
    return (
        is_installed(filename) or filename.startswith(_FRAMETOOLS) or is_standard(filename, standard_library)
    )


@functools.lru_cache(_MOST_SHARED)
def _spell(lines: tuple[str, ...], blocks: Blocks) -> bool:
    """A pool's workers all run the same code, and share its analysis."""
    return is_spelled_by(blocks.lowered, lines)


class Sources:
    def __init__(self, program: Program) -> None:
        self._standard_library = program.standard_library
        self.read = functools.cache(program.source)
        self._mentions: dict[tuple[str, str], bool] = {}
        self._fitting: dict[tuple[int, str, str], Sequence[str]] = {}
        self._quotes: dict[tuple[SourceLocation, bool], Quoted] = {}
        self.quoted: dict[str, dict[int, str]] = {}  # By file and line: all that the report shows.

    def is_library(self, filename: str) -> bool:
        return is_library(filename, self._standard_library)

    def mentions(self, filename: str, word: str) -> bool:
        if (filename, word) not in self._mentions:
            self._mentions[filename, word] = any(word in line for line in self.read(filename))
        return self._mentions[filename, word]

    def has_changed(self, routine: Routine) -> bool:
        """Code from a string has no file. Its name, such as "<string>", may be that of unrelated code."""
        has_file = not routine.filename.startswith("<") and any(self.read(routine.filename))
        return has_file and not self._lines_of(routine)

    def quote(self, location: SourceLocation, routine: Routine | None = None) -> Quoted:
        """The location with its source, unless the routine was compiled from some other source."""
        lines = self.read(location.filename) if routine is None else self._lines_of(routine)
        if (found := self._quotes.get((location, bool(lines)))) is None:
            shown = self.quoted.setdefault(location.filename, {}) if lines else {}
            shown |= {n: lines[n - 1] for n in location._shown_lines() if 0 < n <= len(lines)}
            where = location.lineno, location.end_lineno, location.col_offset, location.end_col_offset
            found = self._quotes[location, bool(lines)] = Quoted(location.filename, *where, shown)
        return found

    def _lines_of(self, routine: Routine) -> Sequence[str]:
        if (key := (routine.address, routine.filename, routine.name)) not in self._fitting:
            lines = self.read(routine.filename)
            self._fitting[key] = lines if any(lines) and _spell(tuple(lines), routine.blocks) else ()
        return self._fitting[key]
