"""Lets the programs that this one starts inherit that a signal is ignored, although we handle it.

`exec` keeps a signal ignored, but gives a handled one its default action, which for SIGUSR1 is fatal.
"""

from __future__ import annotations

import functools
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

from frametools.native.system.calls import swap_action
from frametools.report.triggers.dispositions import hides_ignoring

_STARTERS = {
    "os": ("execv", "execve", "posix_spawn", "posix_spawnp", "system"),
    "_posixsubprocess": ("fork_exec",),
    "subprocess": ("_fork_exec",),
}


def pass_on_ignoring(number: int) -> None:
    """Changes nothing unless the signal was ignored when we took it."""
    if not hides_ignoring(number):
        return
    import _posixsubprocess  # noqa: F401

    under_way: list[None] = []
    actions: list[int] = []

    def restore() -> None:
        if actions and not under_way and (action := actions.pop()) and hides_ignoring(number):
            swap_action(number, action)

    def wrap(start: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(start)
        def ignoring(*arguments: Any, **options: Any) -> Any:
            try:
                under_way.append(None)
                if hides_ignoring(number) and (was := swap_action(number, signal.SIG_IGN)) != signal.SIG_IGN:
                    actions.append(was)
                return start(*arguments, **options)
            finally:
                under_way.pop()
                restore()

        return ignoring

    for module, names in _STARTERS.items():
        for name in names:
            if plain := getattr(sys.modules.get(module), name, None):
                setattr(sys.modules[module], name, wrapped := wrap(plain))
                wrapped.__module__ = module  # This is where `pickle` will look for it.
                if plain in os.supports_fd:
                    os.supports_fd.add(wrapped)
