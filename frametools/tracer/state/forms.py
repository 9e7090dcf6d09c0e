"""What is known of a value that differs between a loop's passes, or between a branch's arms."""

from __future__ import annotations

from typing import Any, NamedTuple

from frametools.graph import Certainty, Node
from frametools.trackers import TupleTracker, Tx, VariableTracker, operations
from frametools.trackers.values import mixed
from frametools.trackers.values.graph_values import GraphValueTracker, describe_example, graph_value


class Form(NamedTuple):
    example: Any
    certainty: Certainty
    is_external: bool
    kinds: frozenset[type]  # the types that it may have, if it is sure to be a scalar
    may_be_none: bool

    @staticmethod
    def of(tx: Tx, value: VariableTracker | None) -> Form | None:
        """None if a graph can't hold the value."""
        if value is None:
            return None
        value = value.realize()
        if isinstance(value, GraphValueTracker):
            is_plain = value.certainty > Certainty.NOTHING and mixed.is_scalar(value.example)
            kinds = frozenset({type(value.example)}) if is_plain and tx.has_full_graphs else value.kinds
            return Form(value.example, value.certainty, value.is_external, kinds, value.may_be_none)
        if operations.is_plain(value, bool, int, float, complex, *(str, type(None)) * tx.has_full_graphs):
            kinds = frozenset({type(value.value)} if tx.has_full_graphs else ())
            return Form(value.value, Certainty.SHAPE, False, kinds, value.value is None)
        return None

    def join(self, other: Form) -> Form:
        """The most precise form that is true of both values."""
        mine, theirs = (describe_example(form.example, form.certainty) for form in (self, other))
        shared = Certainty.SHAPE if mine.shape == theirs.shape else Certainty.TYPE
        if mine.type is not theirs.type or mine.dtype != theirs.dtype or len(mine.shape) != len(theirs.shape):
            shared = Certainty.NOTHING
        ranks = [
            (info.is_array, info.dtype is not None, info.type is not type(None)) for info in (mine, theirs)
        ]
        return Form(
            (other if ranks[1] > ranks[0] else self).example,
            min(self.certainty, other.certainty, shared),
            self.is_external or other.is_external,
            self.kinds | other.kinds if self.kinds and other.kinds else frozenset(),
            self.may_be_none or other.may_be_none,
        )

    def is_like(self, other: Form) -> bool:
        return type(self.example) is type(other.example) and self[1:] == other[1:]

    def track(self, tx: Tx, node: Node) -> VariableTracker:
        tracker = graph_value(
            tx, node, self.example, self.certainty, self.kinds, is_external=self.is_external
        )
        tracker.may_be_none = self.may_be_none
        return tx.constant(None) if self.kinds == {type(None)} else tracker


def operand_of(value: VariableTracker | None) -> Any:
    return value and (value.maybe_node() or value.realize().value)


def items_of(value: VariableTracker | None) -> list[VariableTracker] | None:
    """None unless it is a plain tuple."""
    is_tuple = value is not None and isinstance(value, TupleTracker) and value.is_exact
    return value.contents() if is_tuple else None  # type: ignore[union-attr]
