"""Collects a report beside the running program, and touches none of its descriptors."""

from __future__ import annotations

import importlib.util
import io
import linecache
import stat
import tokenize  # noqa: F401  Decoding a source file would import it during a report.
from collections.abc import Sequence

from frametools.native.layouts.structs import load_all
from frametools.native.system.files import read_file
from frametools.native.system.unpatched import system
from frametools.outside.twin import this_process
from frametools.report import inside
from frametools.report.live import LiveProgram
from frametools.report.model import Report


def prepare() -> None:
    """Loads now what the first report would."""
    this_process()
    load_all()  # A wait may lead to a Python of another version.


def collect(mask: bool, is_brief: bool) -> Report:
    return inside.collect(mask, is_brief, _DiscreetProgram())


class _DiscreetProgram(LiveProgram):
    def source(self, filename: str) -> Sequence[str]:
        """`linecache` is given the file's lines, so that it has no need to open it."""
        linecache.checkcache(filename)
        if len(linecache.cache.get(filename, ())) <= 1:  # An entry of one item only says how to get them.
            try:
                if stat.S_ISREG((found := system.stat(filename)).st_mode):
                    text = importlib.util.decode_source(read_file(filename))
                    lines = io.StringIO(text.removesuffix("\n") + "\n").readlines()
                    linecache.cache[filename] = found.st_size, found.st_mtime, lines, filename
            except (OSError, SyntaxError, ValueError):  # `linecache` has other places to look.
                pass
        return super().source(filename)
