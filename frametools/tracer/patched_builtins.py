"""Keeps working while a program has replaced a builtin, as `mock.patch("builtins.int")` does."""

from __future__ import annotations

import builtins
from typing import Any

from frametools.guards.writer import GENUINE_BUILTINS

_LIVE = vars(builtins)
_UNUSED_BY_US = {"print", "open", "input", "breakpoint", "help", "exit", "quit", "_", "__import__"}
_RELIED_ON = {name: value for name, value in GENUINE_BUILTINS.items() if name not in _UNUSED_BY_US}


def replaced() -> dict[str, Any]:
    return {name: _LIVE[name] for name, value in _RELIED_ON.items() if _LIVE.get(name, value) is not value}


class Restored:
    """Puts the genuine builtins back for a moment, for work that can't be put off."""

    def __enter__(self) -> None:
        self._patches = replaced()
        _LIVE.update({name: GENUINE_BUILTINS[name] for name in self._patches})

    def __exit__(self, *exc_info: object) -> None:
        _LIVE.update(self._patches)
