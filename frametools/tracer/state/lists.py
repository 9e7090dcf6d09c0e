"""A list as one value of the graph: one that a loop appends to, or a long one of numbers."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from typing_extensions import override

from frametools.graph import Certainty, Node, ValueInfo
from frametools.tracer.state.forms import Form, items_of, operand_of
from frametools.trackers.core import Args, Kwargs, Tracker, Tx
from frametools.trackers.core.operations import is_plain, truth
from frametools.trackers.values.graph_values import GraphValueTracker, graph_value

_USUAL_LENGTH = 16  # of an example, if nothing hints at the list's length
_ITEMS_SAMPLED = 8
_LARGEST_EXAMPLE = 1 << 20  # elements


class GraphListTracker(GraphValueTracker):
    """Its certainty is that of the array that NumPy would make of it."""

    _nonvar_fields = GraphValueTracker._nonvar_fields | {"item", "on_end_read", "on_item_read", "expected"}
    item: Form | None = None  # true of each item
    is_uniform = True  # Else it has items that no form describes.
    length: Tracker | None = None  # None if only the graph knows it
    last: Tracker | None = None  # the same
    may_be_empty = True
    on_end_read: Callable[[], None] | None = None  # hears that its length or last item is wanted
    on_item_read: Callable[[Node, Any], None] | None = None  # is given its node and the index

    @functools.cached_property
    def expected(self) -> dict[object, int]:
        """How many items each `append` may add.

        An example of the true length fits the arrays that it meets.
        """
        return {}

    def note_item(self, form: Form | None) -> bool:
        """Returns whether that made the list more general than it was."""
        before, was_uniform = self.item, self.is_uniform
        if form is None or not was_uniform:
            self.is_uniform, self.item = False, None
            self.node.info = ValueInfo(list, certainty=Certainty.NOTHING)
            return was_uniform
        item = self.item = form if before is None else before.join(form)
        length = sum(self.expected.values())
        is_sensible = 1 < length * getattr(item.example, "size", 1) <= _LARGEST_EXAMPLE
        self.example = [item.example] * (length if is_sensible else _USUAL_LENGTH)
        is_real = item.kinds and all(
            issubclass(kind, float) for kind in item.kinds
        )  # as an empty list's array is
        is_alike = not self.may_be_empty and item.certainty is Certainty.SHAPE and int not in item.kinds
        self.node.info = ValueInfo(
            list, certainty=Certainty.TYPE if is_real or is_alike else Certainty.NOTHING
        )
        return before is None or not before.is_like(item)

    @override
    def intercept(self, tx: Tx, function: Any, args: Args, kwargs: Kwargs) -> Tracker | None:
        is_last = function is operator.getitem and is_plain(args[1], int) and args[1].realize().value == -1
        if (is_last or function in (len, bool)) and self.on_end_read is not None:
            self.on_end_read()
        if is_last and self.last is not None:
            return self.last
        if function in (len, bool) and self.length is not None:
            return self.length if function is len else truth(tx, self.length)
        if function in (len, bool) and len(args) == 1:
            node = Node("call", function, (self.node,), quiet=True)
            tx.graph.record(node)
            measure = graph_value(tx, node, function(self.example), Certainty.SHAPE)
            measure.is_size = function is len
            return measure
        if function is operator.getitem and self.item is not None and _is_integer(args[1]):
            if self.on_item_read is not None:
                self.on_item_read(self.node, operand_of(args[1]))
            node = Node("call", function, (self.node, operand_of(args[1])), aliases=True)
            tx.graph.record(node)
            return self.item.track(tx, node)
        return None


def _is_integer(value: Tracker) -> bool:
    value = value.realize()
    if not isinstance(value, GraphValueTracker):
        return type(value.value) is int
    return not value.is_array() and all(
        hasattr(kind, "__index__") for kind in value.kinds or [value.python_type()]
    )


def pick(tx: Tx, base: type, items: list[Tracker], index: Tracker) -> Tracker | None:
    """`base(items)[index]`, if the items are all numbers, or all tuples of as many numbers."""
    if not items or not _is_integer(index):
        return None
    rows = [items_of(item.realize()) or [] for item in items]
    if all(row and len(row) == len(rows[0]) for row in rows):
        columns = [pick(tx, base, list(column), index) for column in zip(*rows, strict=True)]
        return None if any(column is None for column in columns) else tx.wrap(tuple(columns))
    forms = [form for item in items if (form := Form.of(item)) is not None and form.kinds]
    if len(forms) < len(items):
        return None
    node = Node("call", operator.getitem, (base(map(operand_of, items)), index.as_proxy()))
    tx.graph.record(node)
    return functools.reduce(Form.join, forms).track(tx, node)


def type_of_numbers(items: list[Any]) -> str:
    """The name of the one type that all items have, if NumPy would keep them as they are.

    Otherwise nothing.
    """
    kinds = set(map(type, items))
    if kinds == {int} and min(items) >= -(2**63) and max(items) < 2**63:
        return "int"
    return "float" if kinds == {float} else ""


def type_of_first_numbers(items: list[Any]) -> str:
    return type_of_numbers(items[:_ITEMS_SAMPLED])
