"""Where the reports of one run go."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple, TextIO

from frametools.report import output
from frametools.report.model import Report
from frametools.report.private_files import open_private
from frametools.report.triggers.signals import identity
from frametools.report.writers.terminal import Paint

_STDERR = 2


class Destination:
    """Standard error, or a file. A file gathers text and JSON reports, and holds the latest page of HTML."""

    def __init__(self, path: str | None, format: str, unfold: bool = False, app: Sequence[str] = ()) -> None:
        self.path = None if path is None else os.path.abspath(path)  # the program may change directory
        self.format, self._unfold, self._app = format, unfold, app
        self._pid = os.getpid()
        self._first_stderr = identity(_STDERR)
        self._encoding = getattr(sys.stderr, "encoding", None)
        if self.path is not None:
            open_private(self.path, "w").close()  # a bad path is refused before the program starts

    def write(self, report: Report) -> None:
        """For a report while the program runs. It bypasses `sys.stderr`, which may be capturing text."""
        self._write(self._renderer(report), report.pid)

    def write_crash(self, report: Report) -> None:
        """Goes where Python's traceback would, after whatever the program has printed."""
        _flush(sys.stdout)
        if self.path is None:
            output.write_rendered(self._renderer(report), sys.stderr)
        else:
            self.write(report)

    def write_rendered(self, render: Callable[[Paint], str]) -> None:
        _flush(sys.stdout)
        _flush(sys.stderr)
        self._write(render, self._pid)

    def _renderer(self, report: Report) -> Callable[[Paint], str]:
        return lambda paint: output.render([report], self.format, self._unfold, paint, self._app)

    def _write(self, render: Callable[[Paint], str], pid: int) -> None:
        if self.path is not None:
            is_page = self.format == "html"
            stem, ending = os.path.splitext(self.path)
            path = f"{stem}.{pid}{ending}" if is_page and pid != self._pid else self.path
            with open_private(path, "w" if is_page else "a") as file:
                output.write_rendered(render, file)
        elif (descriptor := self._copy_of_stderr()) is not None:
            with open(descriptor, "w", encoding=self._encoding) as file:
                output.write_rendered(render, file)

    def _copy_of_stderr(self) -> int | None:
        """None if the program has closed descriptor 2, even if a file that it opened now has that number.

        Python opens files as not inheritable, whereas `os.dup2`, which redirects on purpose, makes an
        inheritable descriptor. No copy is kept between reports, as it would keep a pipe open that the program
        has closed.
        """
        try:
            copy = os.dup(_STDERR)
        except OSError:
            return None
        try:
            found = identity(copy)
            if found == self._first_stderr or (os.get_inheritable(_STDERR) and found == identity(_STDERR)):
                return copy
        except OSError:
            pass
        os.close(copy)
        return None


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
