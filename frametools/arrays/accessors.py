"""Trackers for what only leads to an array: a bound method, an iterator, `flat`."""

from __future__ import annotations

import operator
from typing import Any, Self

import numpy as np
from typing_extensions import override

from frametools.arrays import rules
from frametools.arrays.recording import record
from frametools.graph import Node, ValueInfo
from frametools.trackers.core import Args, BreakKind, Codegen, Kwargs, Tracker, Tx, operations, unsupported
from frametools.trackers.core.mutation import ValueMutationNew
from frametools.trackers.values.graph_values import GraphValueTracker
from frametools.trackers.values.iterators import RangeIteratorTracker, RangeTracker


class BoundMethodTracker(Tracker):
    """A method of an array, a scalar or a ufunc."""

    _nonvar_fields = Tracker._nonvar_fields | {"name", "_type"}

    def __init__(self, receiver: Tracker, name: str, python_type: type) -> None:
        super().__init__()
        self.receiver, self.name, self._type = receiver, name, python_type

    @override
    def python_type(self) -> type:
        return self._type

    @override
    def call_function(self, tx: Tx, args: Args, kwargs: Kwargs) -> Tracker:
        return self.receiver.call_method(tx, self.name, args, kwargs)

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        return f"getattr({codegen.expression(self.receiver)}, {self.name!r})"


class ArrayIteratorTracker(Tracker):
    """Gives `array[i]` for each of `positions`, so that a loop over it can become a region too."""

    def __init__(self, array: GraphValueTracker, positions: RangeIteratorTracker) -> None:
        super().__init__(mutation_type=ValueMutationNew())
        self.array, self.positions = array, positions

    @classmethod
    def over(cls, tx: Tx, array: GraphValueTracker) -> Self:
        if array.python_type() is not np.ndarray or not array.example.ndim:
            raise unsupported(BreakKind.UNSUPPORTED_OPERATION, "iteration over a scalar")
        return cls(array, RangeIteratorTracker.up_to(tx, operations.unary_op(tx, "len", array)))

    @override
    def python_type(self) -> type:
        return type(iter(np.empty(0)))

    def item_at(self, tx: Tx, position: Tracker) -> Tracker:
        return operations.get_item(tx, self.array, position)

    @override
    def next_or_none(self, tx: Tx) -> Tracker | None:
        position = self.positions.next_or_none(tx)
        return None if position is None else self.item_at(tx, position)

    @override
    def tp_iter_impl(self, tx: Tx) -> Tracker:
        return self

    @override
    def tp_iternext_impl(self, tx: Tx) -> Tracker:
        if (item := self.next_or_none(tx)) is None:
            raise tx.error(StopIteration)
        return item

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        array, rest = codegen.expression(self.array), self.positions.rest
        is_spent = isinstance(rest, RangeTracker) and not rest.value
        position = f"len({array})" if is_spent else codegen.expression(rest.bounds(codegen.tx)[0])
        name = codegen.allocate(self, f"iter({array})")
        codegen.line(f"{name}.__setstate__({position})")
        return name


class FlatTracker(Tracker):
    """`array.flat`, for indexing only. That leaves it at its start, so each use can have a new one."""

    def __init__(self, array: GraphValueTracker) -> None:
        super().__init__()
        self.array = array

    @override
    def python_type(self) -> type:
        return np.flatiter

    @override
    def intercept(self, tx: Tx, function: Any, args: Args, kwargs: Kwargs) -> Tracker | None:
        if function is not operator.getitem and function is not operator.setitem:
            return None
        array = self.array
        info = ValueInfo(np.flatiter, array.example.dtype, (array.example.size,), array.certainty)
        node = Node("attribute", "flat", (array.node,), info=info, aliases=True, quiet=True)
        tx.graph.record(node)
        flat = GraphValueTracker(
            tx, node, array.example.flat, shape_basis=array.shape_basis, is_external=array.is_external
        )
        return record(tx, "call", function, rules.BUILTINS[function], [flat, *args[1:]], {})

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        return codegen.allocate(self, f"{codegen.expression(self.array)}.flat")
