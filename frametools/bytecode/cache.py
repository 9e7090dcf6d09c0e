"""Remembering an analysis for as long as its code object lives."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from types import CodeType
from typing import TypeVar

T = TypeVar("T")


def per_code(analyse: Callable[[CodeType], T]) -> Callable[[CodeType], T]:
    """Caches `analyse`, whose result must not refer to the code, or the code would never die."""
    # Keyed by id, because code objects from different files can compare equal.
    results: dict[int, tuple[T, weakref.ref[CodeType]]] = {}

    @functools.wraps(analyse)
    def cached(code: CodeType) -> T:
        key = id(code)
        entry = results.get(key)
        if entry is None:
            # The callback is C code. In a Python function a signal handler could run, and lose its exception.
            entry = results[key] = analyse(code), weakref.ref(code, functools.partial(results.pop, key))
        return entry[0]

    return cached
