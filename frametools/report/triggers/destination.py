"""Where the reports of one run go."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable

from frametools.report import output
from frametools.report.model import Report
from frametools.report.writers.terminal import Paint


class Destination:
    """The process's stderr, or a file. A file gathers text and JSON reports, and holds the latest page."""

    def __init__(self, path: str | None, format: str, unfold: bool = False) -> None:
        self.path = None if path is None else os.path.abspath(path)  # the program may change directory
        self.format, self._unfold = format, unfold
        self._stderr = sys.stderr  # and may redirect this, to capture its own output
        self._lock = threading.Lock()
        if self.path is not None:
            open(self.path, "w").close()  # a bad path is refused before the program starts
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew_lock)

    def write(self, report: Report) -> None:
        self.write_rendered(lambda paint: output.render([report], self.format, self._unfold, paint))

    def write_rendered(self, render: Callable[[Paint], str]) -> None:
        with self._lock:
            if self.path is None:
                output.write_rendered(render, self._stderr)
                return
            with open(self.path, "w" if self.format == "html" else "a", encoding="utf-8") as file:
                output.write_rendered(render, file)

    def _renew_lock(self) -> None:
        self._lock = threading.Lock()
