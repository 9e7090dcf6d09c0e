"""Collects a report beside the running program, and touches none of its descriptors or half-made objects."""

from __future__ import annotations

import contextlib
import importlib.util
import io
import linecache
import os
import stat
import sys
import tokenize  # noqa: F401  Decoding a source file would import it during a report.
from collections.abc import Iterator, Sequence

from frametools.frames.instances import instances_of
from frametools.frames.values import Value
from frametools.frames.values.live import Live
from frametools.frames.views import Frame
from frametools.frames.walking import walk
from frametools.native.system.files import read_file
from frametools.outside.program import OutsideProgram
from frametools.outside.twin import this_process
from frametools.report import inside  # noqa: F401  It imports all that a report needs.
from frametools.report.collect import report_on
from frametools.report.live import LiveProgram
from frametools.report.model import Report


def prepare() -> None:
    """Loads now what the first report would."""
    this_process()


def collect(mask: bool) -> Report:
    return report_on(_DiscreetProgram(), mask)


class _DiscreetProgram(LiveProgram):
    def greenlets(self) -> Iterator[tuple[Value, list[Frame]]]:
        base = getattr(sys.modules.get("greenlet"), "greenlet", None)
        for greenlet in map(self.look_at, instances_of(base) if type(base) is type else ()):
            if isinstance(top := greenlet.get("gr_frame"), Live):
                twins = self._from_twin(OutsideProgram.frames_of_greenlet, greenlet)
                yield greenlet, self.frames(walk(top.object), twins)

    def source(self, filename: str) -> Sequence[str]:
        """`linecache` is given the file's lines, so that it has no need to open it."""
        linecache.checkcache(filename)
        if len(linecache.cache.get(filename, ())) <= 1:  # An entry of one item only says how to get them.
            try:
                if stat.S_ISREG((found := os.stat(filename)).st_mode):
                    text = importlib.util.decode_source(read_file(filename))
                    lines = io.StringIO(text.removesuffix("\n") + "\n").readlines()
                    linecache.cache[filename] = found.st_size, found.st_mtime, lines, filename
            except (OSError, SyntaxError, ValueError):  # `linecache` has other places to look.
                pass
        return super().source(filename)

    def first_environment(self) -> bytes:
        with contextlib.suppress(OSError):
            return read_file("/proc/self/environ")
        return b""
