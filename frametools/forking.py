"""Work that a fork waits for, as a child could neither finish it nor do it again.

That is an import, whose module would stay locked and half made, and any call on LLVM.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import logging  # noqa: F401  Its hook must come before ours, so that a fork takes its lock after it has waited.
import os
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

R = TypeVar("R")

_lock = threading.RLock()
_locks: list[Any] = [_lock]  # all that a fork takes, in order
_imported: dict[str, ModuleType] = {}


def call_holding(lock: threading.RLock, function: Callable[..., R], *args: Any) -> R:
    """Calls it while this thread holds the lock.

    From 3.14, Ctrl-C can arrive between a `with` statement's `__enter__` and its block, and would leave the
    lock held. So the lock is acquired inside the `try`.
    """
    try:
        lock.acquire()
        return function(*args)
    finally:
        try:
            lock.release()
        except RuntimeError as error:
            # The lock's own error means that Ctrl-C came during the wait. Any other is an interrupt itself.
            if error.args != ("cannot release un-acquired lock",):
                raise


def without_forks(function: Callable[..., R], *args: Any) -> R:
    """Calls it while no other thread can fork, or be in such a call."""
    return call_holding(_lock, function, *args)


def import_whole(name: str) -> ModuleType:
    if name not in _imported:
        _imported[name] = without_forks(importlib.import_module, name)
    return _imported[name]


def take_at_forks(lock: threading.RLock) -> None:
    """For a library's lock that our work needs, and that another user of the library may be holding."""
    without_forks(_locks.append, lock)


def _before_fork() -> None:
    for lock in _locks:
        lock.acquire()


def _after_fork() -> None:
    for lock in reversed(_locks):
        with contextlib.suppress(RuntimeError):  # Ctrl-C came while the fork waited for it
            lock.release()


def _renew_property_locks() -> None:
    modules = [module for name, module in sys.modules.copy().items() if name.startswith(f"{__package__}.")]
    for cls in {each for module in modules for each in vars(module).values() if isinstance(each, type)}:
        for member in vars(cls).values():
            if type(member) is functools.cached_property:
                vars(member)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
    if hasattr(functools.cached_property(len), "lock"):  # In 3.11, each has one for all instances.
        os.register_at_fork(after_in_child=_renew_property_locks)
