"""What is known of a value that differs between a loop's passes, or between a branch's arms."""

from __future__ import annotations

from typing import Any, NamedTuple

from frametools.graph import Certainty, Node, ValueInfo
from frametools.trackers import TupleTracker
from frametools.trackers.core import Tracker, Tx, operations
from frametools.trackers.values import mixed
from frametools.trackers.values.graph_values import (
    Arguments,
    GraphValueTracker,
    describe_example,
    graph_value,
)


class Form(NamedTuple):
    example: Any
    certainty: Certainty
    is_external: bool
    kinds: frozenset[type]  # the types that it may have, if it is sure to be a scalar
    may_be_none: bool

    @staticmethod
    def of(value: Tracker | None) -> Form | None:
        """None if a graph can't hold the value."""
        if value is None:
            return None
        value = value.realize()
        if isinstance(value, GraphValueTracker):
            is_plain = value.certainty > Certainty.NOTHING and mixed.is_scalar(value.example)
            kinds = frozenset({type(value.example)}) if is_plain else value.kinds
            return Form(value.example, value.certainty, value.is_external, kinds, value.may_be_none)
        if operations.is_plain(value, bool, int, float, complex, str, type(None)):
            return Form(
                value.value, Certainty.SHAPE, False, frozenset({type(value.value)}), value.value is None
            )
        return None

    def join(self, other: Form) -> Form:
        """The most precise form that is true of both values."""
        mine, theirs = (describe_example(form.example, form.certainty) for form in (self, other))
        shared = Certainty.SHAPE if mine.shape == theirs.shape else Certainty.TYPE
        if mine.type is not theirs.type or mine.dtype != theirs.dtype or len(mine.shape) != len(theirs.shape):
            shared = Certainty.NOTHING
        return Form(
            other.example if _richness(theirs) > _richness(mine) else self.example,
            min(self.certainty, other.certainty, shared),
            self.is_external or other.is_external,
            self.kinds | other.kinds if self.kinds and other.kinds else frozenset(),
            self.may_be_none or other.may_be_none,
        )

    def is_like(self, other: Form) -> bool:
        """Whether they differ only in the values of their examples."""
        is_same_type = type(self.example) is type(other.example)
        return is_same_type and self._replace(example=None) == other._replace(example=None)

    def track(self, tx: Tx, node: Node) -> Tracker:
        tracker = graph_value(
            tx, node, self.example, self.certainty, self.kinds, is_external=self.is_external
        )
        tracker.may_be_none = self.may_be_none
        return tx.constant(None) if self.kinds == {type(None)} else tracker


def _richness(info: ValueInfo) -> tuple[bool, ...]:
    """An array makes a better example than a NumPy scalar, which beats a Python number, which beats None."""
    return info.is_array, info.dtype is not None, info.type is not type(None)


def operand_of(value: Tracker | None) -> Any:
    """The node or the constant, of a value that has a form."""
    if value is None:
        return None
    return value.maybe_node() or value.realize().value


def is_operand(value: Tracker) -> bool:
    """Whether it has a form, or is a tuple of such values."""
    items = items_of(value.realize()) if value.is_realized() or type(value.value) is tuple else None
    if items is None:
        return Form.of(value) is not None
    return all(map(is_operand, items))


def argument_for(tx: Tx, value: Tracker) -> Any:
    """What stands for it among the arguments of a node."""
    return Arguments(tx, [value], {}).args[0]


def items_of(value: Tracker | None) -> list[Tracker] | None:
    """None unless it is a plain tuple."""
    if value is not None and isinstance(value, TupleTracker) and value.is_exact:
        items: list[Tracker] = value.contents()
        return items
    return None
