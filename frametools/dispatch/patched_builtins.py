"""Keeps working while a program has replaced a builtin, as `mock.patch("builtins.int")` does."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable
from typing import Any, TypeVar

from frametools.guards.writer import GENUINE_BUILTINS

R = TypeVar("R")
_LIVE = vars(builtins)
_UNUSED_BY_US = {"print", "open", "input", "breakpoint", "help", "exit", "quit", "_", "__import__"}
_RELIED_ON = {name: value for name, value in GENUINE_BUILTINS.items() if name not in _UNUSED_BY_US}


_NAMES, _VALUES, _all, _map = tuple(_RELIED_ON), tuple(_RELIED_ON.values()), all, map


def replaced() -> dict[str, Any]:
    if _all(_map(operator.is_, _map(_LIVE.get, _NAMES), _VALUES)):
        return {}
    return {name: _LIVE[name] for name, value in _RELIED_ON.items() if _LIVE.get(name, value) is not value}


def call_with_genuine(function: Callable[[], R]) -> R:
    """Puts the genuine builtins back for the length of one call, for work that can't be put off."""
    patches = replaced()
    try:
        _LIVE.update({name: GENUINE_BUILTINS[name] for name in patches})
        return function()
    finally:
        _LIVE.update(patches)
