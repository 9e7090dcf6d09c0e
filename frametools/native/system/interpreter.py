"""What the interpreter's C interface offers, and Python code has no other way to ask or do."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import ctypes
import functools
import os
import weakref
from collections.abc import Callable
from typing import Any

_SIGACTION_BYTES = 512  # more than any system's `struct sigaction`, whose fields are never looked at
_get_handler, _set_handler = _signal.getsignal, _signal.signal
_function = functools.cache(ctypes.pythonapi.__getitem__)  # A version that we don't support may lack one.


def runs_signal_handlers() -> bool:
    """Whether this is the main thread of the main interpreter."""
    return bool(_function("_PyOS_IsMainThread")())


def swap_handler(number: int, old: object, new: Callable[..., Any]) -> None:
    """Changes the Python function that a signal leads to, and nothing that the operating system knows.

    `signal.signal` alone would undo `siginterrupt`, and displace a C handler such as `faulthandler`'s. If a
    handler has meanwhile put something else in the place of `old`, that stays.
    """
    sigaction = _function("sigaction") if os.name == "posix" else lambda *args: None
    action, found = ctypes.create_string_buffer(_SIGACTION_BYTES), old
    sigaction(number, None, action)
    try:
        found = _set_handler(number, new)
    finally:
        if found is not old:
            _set_handler(number, found)
        elif _get_handler(number) is new:
            sigaction(number, action, None)


def has_audit_hooks() -> bool:
    """Raises no event: the faulty format is read only if there is a hook, and before any is called."""
    try:
        _function("PySys_Audit")(b"", b"!")
    except SystemError:
        return True
    return False


def unlist_class(cls: type) -> None:
    """Takes a class out of its bases' `__subclasses__()`, where it would stay until the next collection.

    They refer to it by the one weak reference that has no callback. Changes to them no longer reach it.
    """
    _function("_PyWeakref_ClearRef")(ctypes.py_object(weakref.ref(cls)))
