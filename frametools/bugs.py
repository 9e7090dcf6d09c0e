"""A bug in tracing or compiling is no error of the program's, which goes on as plain Python."""

from __future__ import annotations

import os
import warnings

from frametools.location import SourceLocation


class BugReporter:
    """Tells of the bugs that one compiled function meets.

    A function is traced and compiled in parts, and how many depends on how long its calls take. The same bug
    may come up in each, so all the parts share a reporter, which warns once.
    """

    def __init__(self) -> None:
        self._has_warned = False

    def report(self, error: Exception, name: str, location: SourceLocation) -> None:
        # Running out of stack or memory is no bug, since our work needs more of both than the program's own.
        if isinstance(error, RecursionError | MemoryError):
            return
        if os.environ.get("FRAMETOOLS_STRICT") == "1":
            raise error
        if not self._has_warned:
            self._has_warned = True
            text = f"frametools failed on {name}, which runs as plain Python instead: {error!r}"
            text += ". Set FRAMETOOLS_STRICT=1 for the traceback."
            warnings.warn_explicit(text, RuntimeWarning, location.filename, location.lineno)
