"""Trackers for NumPy's objects that never change: dtypes, their limits, ufuncs and index helpers."""

from __future__ import annotations

import operator
import types
from typing import Any, Self

import numpy as np
from typing_extensions import override

from frametools.arrays import rules
from frametools.arrays.accessors import BoundMethodTracker
from frametools.arrays.examples import SCALAR_TYPES
from frametools.arrays.recording import record
from frametools.graph import Certainty, Node
from frametools.guards import AttrSource, GuardKind, PinnedSource, Source
from frametools.guards.values import MISSING, Pin, is_literal
from frametools.trackers.core import Args, BreakKind, Codegen, Kwargs, Tracker, Tx, unsupported
from frametools.trackers.core.operators import COMPARISONS
from frametools.trackers.values.graph_values import Arguments, graph_value

_DTYPE_FUNCTIONS: set[Any] = {op.function for op in COMPARISONS.values()}
_DTYPE_FUNCTIONS |= {operator.getitem, bool, len, str, repr, format}
_DTYPE_DUNDERS = frozenset(f"__{function.__name__}__" for function in (*_DTYPE_FUNCTIONS, hash))


class FrozenTracker(Tracker):
    """Guards pin its `value` down, so its attributes are constants."""

    @classmethod
    @override
    def from_value(cls, tx: Tx, value: Any, source: Source) -> Self:
        if not isinstance(source, PinnedSource):
            cls.pin(tx, value, source)
        return cls(value=value, source=source)

    @staticmethod
    def pin(tx: Tx, value: Any, source: Source) -> None:
        tx.guard(source, GuardKind.IDENTITY, Pin(value, keep_alive=True))

    @override
    def python_type(self) -> type:
        return type(self.value)

    @override
    def as_python_constant(self) -> Any:
        return self.value

    @override
    def as_graph_constant(self, tx: Tx) -> Any:
        return self.value

    @override
    def hash_impl(self, tx: Tx) -> tuple[int, bool]:
        return hash(self.value), False

    @override
    def var_getattr(self, tx: Tx, name: str) -> Tracker:
        is_public = not name.startswith("_") or name == "__name__"
        value = getattr(self.value, name, MISSING) if is_public else MISSING
        if type(value) in SCALAR_TYPES:  # such as `eps`
            node = Node("call", type(value), (value.item(),), quiet=True)
            tx.graph.record(node)
            return graph_value(tx, node, value, Certainty.SHAPE, basis={})
        if isinstance(value, np.dtype):
            return tx.wrap(value)
        if is_literal(value) or isinstance(value, type):
            return tx.constant(value)
        raise self.no_model(name)

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        return codegen.constant(self.value)


class DtypeTracker(FrozenTracker):
    _cpython_type = np.dtype
    _covers_subclasses = True

    @staticmethod
    @override
    def pin(tx: Tx, value: Any, source: Source) -> None:
        tx.guard(source, GuardKind.METADATA, value)

    @classmethod
    @override
    def from_shadow(cls, tx: Tx, shadow: Any) -> Self:
        return cls(value=shadow)

    @override
    def shadow(self, tx: Tx) -> Any:
        """Not the dtype itself, which wouldn't know the stand-in of `float` for the name of a dtype."""
        return tx.bridge.stand_in(self)

    @override
    def call_special(self, tx: Tx, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        if kwargs or name not in _DTYPE_DUNDERS or not (result := _fold(tx, getattr(self.value, name), args)):
            raise self.no_model(name)
        return result

    @override
    def is_same_object(self, tx: Tx, other: Tracker) -> bool | None:
        if other.python_type() is not type(self.value) or other.realize().value != self.value:
            return False
        raise self.no_model("<identity>")  # equal dtypes may or may not be one object

    @override
    def intercept(self, tx: Tx, function: Any, args: Args, kwargs: Kwargs) -> Tracker | None:
        return None if kwargs or function not in _DTYPE_FUNCTIONS else _fold(tx, function, args)


def _fold(tx: Tx, function: Any, args: Args) -> Tracker | None:
    given = Arguments(tx, args, {})
    return tx.wrap(tx.bridge.run(function, *given.args)) if given.is_complete and not given.values else None


class LimitsTracker(FrozenTracker):
    _cpython_type = (np.finfo, np.iinfo)

    @staticmethod
    @override
    def pin(tx: Tx, value: Any, source: Source) -> None:
        tx.guard(AttrSource(source, "dtype"), GuardKind.METADATA, value.dtype)

    @override
    def as_graph_constant(self, tx: Tx) -> Any:
        return MISSING


class UfuncTracker(FrozenTracker):
    _cpython_type = np.ufunc

    def _check_loops(self) -> None:
        if self.value.types and all("O" in loop for loop in self.value.types):  # made by np.frompyfunc
            raise unsupported(BreakKind.CALLBACK, f"{self.value.__name__}()")

    @override
    def call_function(self, tx: Tx, args: Args, kwargs: Kwargs) -> Tracker:
        self._check_loops()
        return record(tx, "call", self.value, rules.ufunc_rule(self.value), args, kwargs)

    @override
    def var_getattr(self, tx: Tx, name: str) -> Tracker:
        if name in rules.UFUNC_METHODS:
            return BoundMethodTracker(self, name, types.BuiltinMethodType)
        return super().var_getattr(tx, name)

    @override
    def call_method(self, tx: Tx, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        if name not in rules.UFUNC_METHODS:
            return super().call_method(tx, name, args, kwargs)
        self._check_loops()
        return record(tx, "method", name, rules.UFUNC_METHODS[name], [self, *args], kwargs)


class GridTracker(FrozenTracker):
    _cpython_type = tuple(type(grid) for grid in (np.mgrid, np.ogrid, np.r_, np.c_))

    @override
    def mp_subscript_impl(self, tx: Tx, key: Tracker) -> Tracker:
        if key.python_type() is str:  # np.r_["a, b"] reads its caller's variables
            raise self.no_model("__getitem__")
        return record(tx, "call", operator.getitem, rules.GRID, [self, key], {})
