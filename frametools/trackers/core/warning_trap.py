"""Keeps the warnings of one thread from being shown, and counts them."""

from __future__ import annotations

import contextlib
import threading
import warnings
from typing import Any


def filters_in_force() -> list[Any]:
    """Where warnings are context-aware, these aren't always `warnings.filters`."""
    get_filters: Any = getattr(warnings, "_get_filters", lambda: warnings.filters)
    filters: list[Any] = get_filters()
    return filters


class WarningTrap:
    """A re-entrant context manager.

    `warnings.catch_warnings` would silence every thread, and make the program's once-only warnings
    appear again. This adds one filter instead, whose message pattern is the trap itself.
    """

    def __init__(self) -> None:
        self.count = 0
        self._depth = 0
        self._thread: int | None = None
        self._filters: list[Any] = []

    def match(self, message: str) -> bool:
        is_ours = threading.get_ident() == self._thread
        self.count += is_ours
        return is_ours

    def __enter__(self) -> None:
        self._depth += 1
        if self._depth == 1:
            self._thread = threading.get_ident()
            self._filters = filters_in_force()
            self._filters.insert(0, ("ignore", self, Warning, None, 0))

    def __exit__(self, *exc_info: object) -> None:
        self._depth -= 1
        if self._depth == 0:
            self._thread = None
            with contextlib.suppress(ValueError):  # another thread may have reset the filters
                self._filters.remove(("ignore", self, Warning, None, 0))
