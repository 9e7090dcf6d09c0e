"""Where warnings go, and a trap that keeps those of one thread from being shown."""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

R = TypeVar("R")
_ONLY_WRITE = ("warnings", "_py_warnings", "logging")  # the modules whose `showwarning` does no more


def filters_in_force() -> list[Any]:
    """Where warnings are context-aware, these aren't always `warnings.filters`."""
    get_filters: Any = getattr(warnings, "_get_filters", lambda: warnings.filters)
    filters: list[Any] = get_filters()
    return filters


def has_warning_hook() -> bool:
    """Whether code of the program's may run in the middle of a NumPy operation, to be told of an error."""
    numpy = sys.modules.get("numpy")
    is_replaced = getattr(warnings.showwarning, "__module__", None) not in _ONLY_WRITE
    return is_replaced or (numpy is not None and numpy.geterrcall() is not None)


def records_warnings(items: list[Any]) -> bool:
    """Whether it is the list of the present `catch_warnings(record=True)`."""
    known = vars(warnings)
    if "_get_context" in known and known["_get_context"]().log is items:
        return True
    return getattr(known["_showwarnmsg_impl"], "__self__", None) is items


class WarningTrap:
    """`warnings.catch_warnings` would silence every thread, and make the program's once-only warnings
    appear again. This adds one filter instead, whose message pattern is the trap itself.
    """

    def __init__(self) -> None:
        self.count = 0
        self._thread: int | None = None

    def match(self, message: str) -> bool:
        is_ours = threading.get_ident() == self._thread
        if is_ours:
            self.count += 1
        return is_ours

    def call(self, function: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
        """Calls `function` with the trap set. Such calls may nest.

        This is no context manager, because Ctrl-C can strike as `__exit__` begins, and the filter would stay.
        Python looks for signals only after a call, so the first call in a `finally` is always made.
        """
        if self._thread is not None:
            return function(*args, **kwargs)
        filters, entry = filters_in_force(), ("ignore", self, Warning, None, 0)
        try:
            self._thread = threading.get_ident()
            filters.insert(0, entry)
            return function(*args, **kwargs)
        finally:
            self._thread = None
            try:
                filters.remove(entry)
            except ValueError:  # another thread has reset the filters
                pass
