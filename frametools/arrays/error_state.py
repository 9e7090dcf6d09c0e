"""NumPy's handling of floating-point errors."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from frametools.trackers.core.warning_trap import filters_in_force, has_warning_hook

R = TypeVar("R")
_HEED_EACH = ("error", "always", "all")  # Under the other filters, a warning's repeats are dropped.


def call_with_errstate(modes: dict[str, Any], function: Callable[..., R], *args: Any) -> R:
    """Like a call inside `with np.errstate(**modes)`, but safe against Ctrl-C.

    `errstate` is written in Python, so an interrupt in its `__enter__` or `__exit__` leaves the modes changed
    for good. NumPy keeps them in a context variable, and `Context.run` switches back in C.
    """
    context = contextvars.copy_context()
    context.run(np.seterr, **modes)
    return context.run(function, *args)


def errors_only_warn(modes: Any) -> bool:
    """Whether a floating-point error lets the program go on, changes nothing in it, and is told only once."""
    # No generator is used, as that would turn a signal handler's StopIteration into a RuntimeError.
    heeded = [kind for action, _, kind, *_ in filters_in_force() if action in _HEED_EACH]
    is_noticed = issubclass(RuntimeWarning, tuple(heeded)) or has_warning_hook()
    return set(modes.values()) <= ({"ignore"} if is_noticed else {"ignore", "warn"})
