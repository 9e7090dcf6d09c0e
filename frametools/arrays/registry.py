"""Ties NumPy's callables to their rules. Importing it registers the trackers."""

from __future__ import annotations

import importlib
import sys
from typing import Any

import numpy as np

from frametools.arrays import constants, control, rules  # noqa: F401
from frametools.arrays.examples import SCALAR_TYPES
from frametools.arrays.loaded import is_loaded
from frametools.arrays.recording import record
from frametools.arrays.refusals import REFUSED, RefusedTracker
from frametools.arrays.values import ArrayTracker, NumpyTracker
from frametools.forking import without_forks
from frametools.trackers.core import Args, BreakKind, Kwargs, Tracker, Tx, unsupported
from frametools.trackers.core.models import Model, add_model

_waiting = ["numpy", "numpy.fft", "numpy.random", *rules.SCIPY]  # NumPy imports its parts on first use


def register_loaded() -> None:
    """Registers each part of NumPy that the program has imported since the last call."""
    if any(map(is_loaded, tuple(_waiting))):
        without_forks(_register_waiting)


def _register_waiting() -> None:
    for name in list(filter(is_loaded, _waiting)):
        register(name)
        _waiting.remove(name)


def register(module: str) -> None:
    """Adds the models of "numpy", or of one of the submodules that it imports on first use."""
    if module == "numpy.random":
        return importlib.import_module("frametools.arrays.random_numbers").register(_refuse)  # type: ignore[no-any-return]
    if module in rules.SCIPY:
        return _register_scipy(module)
    for path, rule in rules.FUNCTIONS.items():
        if path.startswith("fft.") == (module == "numpy.fft") and (function := find(path)) is not None:
            add_model(_follow(rule), function)
    if module == "numpy":
        add_model(_follow(rules.SCALAR_TYPE), *SCALAR_TYPES)
        add_model(_as_array, np.asarray, np.asanyarray)
        add_model(_describe, np.shape, np.size)
        add_model(_call_method, *filter(None, map(vars(np.ndarray).get, rules.METHODS)))
        add_model(_refuse(BreakKind.ARRAY_CHANGES_SHAPE), np.ndarray.resize)
        add_model(_load_submodule, vars(np)["__getattr__"])
        add_model(control.make_errstate, np.errstate)
        add_model(control.make_index_iterator, np.ndindex)
        _refuse_instances(BreakKind.CALLBACK, np.vectorize)
        for kind, paths in REFUSED.items():
            add_model(_refuse(kind), *map(find, paths.split()))


def find(path: str) -> Any:
    found: Any = np
    for name in path.split("."):
        found = getattr(found, name, None)
    return found


def _follow(rule: rules.Rule) -> Model:
    return lambda tx, real, args, kwargs: record(tx, "call", real, rule, args, kwargs)


def _refuse(kind: BreakKind) -> Model:
    def model(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
        raise unsupported(kind, f"{real.__name__}()")

    return model


def _as_array(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    if len(args) == 1 and not kwargs and isinstance(args[0], ArrayTracker) and args[0].certainty:
        return args[0]
    return record(tx, "call", real, rules.FUNCTIONS[real.__name__], args, kwargs)


def _describe(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    if len(args) == 1 and not kwargs and isinstance(args[0], NumpyTracker) and args[0].certainty:
        return args[0].var_getattr(tx, real.__name__)
    return record(tx, "call", real, rules.FUNCTIONS[real.__name__], args, kwargs)


def _call_method(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    """Such as `np.ndarray.sum(x)`."""
    if args[0].python_type() is not np.ndarray:
        raise unsupported(BreakKind.UNSUPPORTED_CALL, f"ndarray.{real.__name__}() of another type")
    return args[0].call_method(tx, real.__name__, args[1:], kwargs)


def _load_submodule(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    """The program's first use of `np.fft` imports it."""
    if len(args) != 1 or not args[0].is_constant_match("fft", "random"):
        raise unsupported(BreakKind.UNSUPPORTED_CALL, "numpy.__getattr__()")
    module = real(args[0].value)
    register_loaded()
    return tx.constant(module)


def _refuse_instances(kind: BreakKind, *classes: type) -> None:
    class Refused(RefusedTracker):
        _cpython_type = classes
        refusal_kind = kind


def _register_scipy(name: str) -> None:
    for function, rule in rules.SCIPY[name].items():
        add_model(_follow(rule), getattr(sys.modules[name], function))
