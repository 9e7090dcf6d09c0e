"""A bug in tracing or compiling is no error of the program's, which goes on as plain Python."""

from __future__ import annotations

import os
import warnings

from frametools.location import SourceLocation


def is_a_bug(error: Exception) -> bool:
    """Running out of stack or memory is not, since our work needs more of both than the program's own."""
    return not isinstance(error, RecursionError | MemoryError)


def raise_if_strict(error: Exception) -> None:
    if os.environ.get("FRAMETOOLS_STRICT") == "1" and is_a_bug(error):
        raise error


def warn_of_bug(error: Exception, name: str, location: SourceLocation) -> None:
    text = f"frametools failed on {name}, which runs as plain Python instead: {error!r}"
    text += ". Set FRAMETOOLS_STRICT=1 for the traceback."
    warnings.warn_explicit(text, RuntimeWarning, location.filename, location.lineno)
