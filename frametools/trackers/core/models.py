"""The table of *models*: functions that do on trackers what some real callable does on values."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any, TypeVar

from frametools.guards.values import brief
from frametools.trackers.core.base import Args, Kwargs, Tracker, Tx
from frametools.trackers.core.break_kinds import BreakKind
from frametools.trackers.core.failures import unsupported

Model = Callable[[Any, Any, Args, Kwargs], Tracker]  # tx, the real callable, args, kwargs
Simple = TypeVar("Simple", bound=Callable[..., Tracker])

_models: dict[object, tuple[object, Model]] = {}


def _key(value: Any) -> object:
    """C functions go by name, as importing their module afresh makes new objects for the same functions."""
    if type(value) is types.BuiltinFunctionType and type(value.__self__) is types.ModuleType:
        return value.__module__, value.__name__
    return id(value)


def add_model(model: Model, *callables: object) -> None:
    for each in callables:
        _models[_key(each)] = each, model


def model_of(value: object) -> Callable[[Tx, Args, Kwargs], Tracker] | None:
    if (entry := _models.get(_key(value))) is None:
        return None
    real, model = entry
    return lambda tx, args, kwargs: model(tx, real, args, kwargs)


def models(*callables: object) -> Callable[[Simple], Simple]:
    """Registers `function(tx, a, b=None)` for builtins that take exactly those arguments, by position."""

    def register(function: Simple) -> Simple:
        most = function.__code__.co_argcount - 1
        least = most - len(function.__defaults__ or ())

        def model(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
            if kwargs or not least <= len(args) <= most:
                if real is not super and real.__module__ in ("builtins", "_operator"):
                    # The real call refuses these arguments, with CPython's own error message.
                    tx.bridge.run(real, *[None] * len(args), **dict.fromkeys(kwargs))
                raise unsupported(BreakKind.UNSUPPORTED_CALL, f"{brief(real)}() with these arguments")
            return function(tx, *args)

        add_model(model, *callables)
        return function

    return register
