"""Where the reports of one run go."""

from __future__ import annotations

import io
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

from frametools.native.system.files import own_files, write_all, write_file
from frametools.report import output
from frametools.report.model import Report
from frametools.report.private_files import open_private
from frametools.report.triggers.descriptors import identity, is_still
from frametools.report.writers.terminal import Paint

_STDERR = 2
_OWNER_ONLY = 0o600
_STREAMS = {"/dev/stdout": 1, "/dev/stderr": 2}


class Destination:
    """Standard error, or a file. A file gathers text and JSON reports, and holds the latest page of HTML."""

    def __init__(self, path: str | None, format: str, unfold: bool = False, app: Sequence[str] = ()) -> None:
        self.path = None if path is None else os.path.abspath(path)  # the program may change directory
        self.format, self._unfold, self._app = format, unfold, app
        self.is_brief = output.is_brief(format, unfold)
        self._pid = os.getpid()
        self._descriptor = _STDERR if self.path is None else _descriptor_named(self.path)
        self._first = None if self._descriptor is None else identity(self._descriptor)
        self._encoding = getattr(sys.stderr, "encoding", None)
        if self.path is not None:
            open_private(self.path, "w").close()  # a bad path is refused before the program starts

    def write(self, report: Report) -> None:
        """For a report while the program runs. It bypasses `sys.stderr`, which may be capturing text."""
        self._write(self._renderer(report), report.pid)

    def write_crash(self, report: Report) -> None:
        """Goes where Python's traceback would, after whatever the program has printed."""
        _flush(sys.stdout)
        if self.path is not None:
            self.write(report)
        elif sys.stderr is sys.__stderr__ and not is_still(_STDERR, self._first):
            raise OSError("the program has closed stderr")
        else:
            output.write_rendered(self._renderer(report), sys.stderr)

    def write_rendered(self, render: Callable[[Paint], str]) -> None:
        _flush(sys.stdout)
        _flush(sys.stderr)
        self._write(render, self._pid)

    def _renderer(self, report: Report) -> Callable[[Paint], str]:
        return lambda paint: output.render([report], self.format, self._unfold, paint, self._app)

    def _write(self, render: Callable[[Paint], str], pid: int) -> None:
        """The text is dropped if the program has closed the descriptor, whatever now has its number.

        Nothing is kept open between reports, as that would keep a pipe open that the program has closed.
        """
        if self.path is None:
            data = _encoded(render, self._encoding, os.isatty(_STDERR))
            with own_files() as files:
                if is_still(_STDERR, self._first, files):
                    write_all(files, _STDERR, data)
            return
        is_page = self.format == "html"
        stem, ending = os.path.splitext(self.path)
        path = f"{stem}.{pid}{ending}" if is_page and pid != self._pid else self.path
        data = _encoded(render, "utf-8", Path(path).is_char_device())
        if self._descriptor is None or is_still(self._descriptor, self._first):
            write_file(path, data, os.O_CREAT | (os.O_TRUNC if is_page else os.O_APPEND), _OWNER_ONLY)


def _descriptor_named(path: str) -> int | None:
    """A shell's `>(command)` gives such a path."""
    match = re.fullmatch(r"/(?:dev|proc/self)/fd/([0-9]{1,9})", path)
    return int(match[1]) if match else _STREAMS.get(path)


def _encoded(render: Callable[[Paint], str], encoding: str | None, is_terminal: bool) -> bytes:
    file = io.TextIOWrapper(buffer := io.BytesIO(), encoding, newline="\n")
    file.isatty = lambda: is_terminal  # type: ignore[method-assign]
    output.write_rendered(render, file)
    return buffer.getvalue()


class Settings(NamedTuple):
    """What `frametools run` has been asked for, in the program and in each of its workers."""

    destination: Destination
    every: float | None
    on_signal: bool
    mask: bool


def complain(error: BaseException) -> None:
    """Says that a report failed, without raising into the program."""
    try:
        if sys.stderr is not sys.__stderr__ or os.get_inheritable(_STDERR):
            sys.stderr.write(f"frametools: cannot write a report: {type(error).__name__}: {error}\n")
            sys.stderr.flush()
    except Exception:  # stderr may be closed, or be any object
        pass


def _flush(file: TextIO | None) -> None:
    try:
        if file is not None:
            file.flush()
    except Exception:  # Python itself says so at exit
        pass
