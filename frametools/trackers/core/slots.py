"""The type slots of a tracker, with their defaults, and the way from a dunder to its slot."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic

from frametools.errors import GraphBreak
from frametools.frames.classes import is_fixed_type
from frametools.guards.values import message_name
from frametools.trackers.core.break_kinds import BreakKind
from frametools.trackers.core.failures import unsupported
from frametools.trackers.core.operators import (
    BINARY,
    INPLACE,
    ROUTES,
    UNARY,
    Operator,
    is_sequence_method,
    owner_of,
)
from frametools.trackers.core.protocol import AnyTx, Tracker


class Slots(Generic[Tracker, AnyTx]):
    """A slot returns `NotImplemented` only where the real one would. If it has no model, it breaks.

    The number slots (`nb_add_impl`, `nb_negative_impl` and the rest) are added from the operator table.
    """

    if TYPE_CHECKING:

        def python_type(self) -> type: ...
        def python_type_name(self) -> str: ...
        def sq_length(self, tx: AnyTx) -> Tracker: ...

    def no_model(self, what: str) -> GraphBreak:
        return unsupported(BreakKind.UNSUPPORTED_OPERATION, f"{self.python_type_name()}.{what}")

    def type_name(self, tx: AnyTx) -> str:
        """The type's name in CPython's error messages. Guarded, since a class can be renamed."""
        cls = self.python_type()
        return message_name(cls) if is_fixed_type(cls) else tx.class_of(cls).name(tx)

    def special_owner(self, tx: AnyTx, dunder: str) -> type | None:
        """The class that gives the real value its `dunder`, if any does."""
        try:
            return owner_of(self.python_type(), dunder)
        except NotImplementedError:
            raise self.no_model(dunder) from None

    def has_number_slot(self, tx: AnyTx, dunder: str) -> bool:
        owner = self.special_owner(tx, dunder)
        return owner is not None and not is_sequence_method(owner, dunder)

    def slot(self, name: str) -> Callable[..., Tracker]:
        """The method that the operator table names."""
        method: Callable[..., Tracker] = getattr(self, name)
        return method

    def default_slot(self, tx: AnyTx, dunder: str, *args: Tracker) -> Tracker:
        """Every slot that a subclass doesn't override calls this, with the name of its dunder."""
        raise self.no_model(dunder)

    def call_method(
        self, tx: AnyTx, name: str, args: Sequence[Tracker], kwargs: Mapping[str, Tracker]
    ) -> Tracker:
        route = ROUTES.get(name)
        if route is None:
            raise self.no_model(f"{name}()")
        owner = self.special_owner(tx, name)
        if owner is None:
            raise tx.error(AttributeError, f"'{self.type_name(tx)}' object has no attribute '{name}'")
        if kwargs:
            raise tx.error(TypeError, f"wrapper {name}() takes no keyword arguments")
        if name == "__get__" and len(args) == 1:
            args = [*args, tx.constant(None)]
        if name in ("__pow__", "__rpow__", "__ipow__") and len(args) == 2:
            raise self.no_model(f"{name} with a modulus")
        if len(args) != route.arity:
            plural = "" if route.arity == 1 else "s"
            raise tx.error(TypeError, f"expected {route.arity} argument{plural}, got {len(args)}")
        if is_sequence_method(owner, name):
            return self.slot(route.sequence_slot)(tx, *args)
        result: Tracker | None = getattr(self, route.slot)(tx, *args, *route.extra)
        if result is None and name == "__bool__":
            raise self.no_model(name)
        return tx.constant(None) if result is None else result

    def bool_impl(self, tx: AnyTx) -> Tracker | None:
        """Returns None if there is no `__bool__`. Then the length decides, or else the value is true."""
        return None

    def mp_length(self, tx: AnyTx) -> Tracker:
        return self.sq_length(tx)

    def mp_subscript_impl(self, tx: AnyTx, key: Tracker) -> Tracker:
        return self.default_slot(tx, "__getitem__", key)

    def mp_ass_subscript_impl(self, tx: AnyTx, key: Tracker, value: Tracker | None) -> Tracker:
        """Sets an item, or deletes it if `value` is None."""
        if value is None:
            return self.default_slot(tx, "__delitem__", key)
        return self.default_slot(tx, "__setitem__", key, value)

    def sq_item_impl(self, tx: AnyTx, index: Tracker) -> Tracker:
        return self.default_slot(tx, "__getitem__", index)

    def sq_ass_item_impl(self, tx: AnyTx, index: Tracker, value: Tracker | None) -> Tracker:
        return Slots.mp_ass_subscript_impl(self, tx, index, value)

    def sq_contains(self, tx: AnyTx, item: Tracker) -> Tracker:
        return self.default_slot(tx, "__contains__", item)

    def sq_concat_impl(self, tx: AnyTx, other: Tracker) -> Tracker:
        return self.default_slot(tx, "__add__", other)

    def sq_inplace_concat_impl(self, tx: AnyTx, other: Tracker) -> Tracker:
        return self.default_slot(tx, "__iadd__", other)

    def sq_repeat_impl(self, tx: AnyTx, count: Tracker) -> Tracker:
        return self.default_slot(tx, "__mul__", count)

    def sq_inplace_repeat_impl(self, tx: AnyTx, count: Tracker) -> Tracker:
        return self.default_slot(tx, "__imul__", count)

    def tp_iter_impl(self, tx: AnyTx) -> Tracker:
        return self.default_slot(tx, "__iter__")

    def tp_iternext_impl(self, tx: AnyTx) -> Tracker:
        return self.default_slot(tx, "__next__")

    def tp_iteritem_impl(self, tx: AnyTx, index: Tracker) -> tuple[Tracker, Tracker]:
        """The item at `index`, and the next index. StopIteration past the end."""
        raise self.no_model("__iter__")

    def tp_descr_get_impl(self, tx: AnyTx, obj: Tracker, owner: Tracker) -> Tracker:
        return self.default_slot(tx, "__get__", obj, owner)

    def richcompare_impl(self, tx: AnyTx, other: Tracker, op: str) -> Tracker:
        """`op` is a dunder, such as "__lt__"."""
        return self.default_slot(tx, op, other)


def _binary_slot(op: Operator) -> Callable[..., Any]:
    def slot(self: Slots[Tracker, AnyTx], tx: AnyTx, other: Tracker, reverse: bool = False) -> Tracker:
        dunder = op.reflected if reverse and op.reflected else op.dunder
        if not self.has_number_slot(tx, dunder):
            declined: Tracker = tx.constant(NotImplemented)
            return declined
        return self.default_slot(tx, dunder, other)

    return slot


def _unary_slot(op: Operator) -> Callable[..., Any]:
    def slot(self: Slots[Tracker, AnyTx], tx: AnyTx) -> Tracker:
        if self.special_owner(tx, op.dunder) is None:
            blank = type(self.type_name(tx), (), {})()  # an empty class gets CPython's own error message
            tx.bridge.run(op.function, blank)
        return self.default_slot(tx, op.dunder)

    return slot


for _op in (*BINARY.values(), *INPLACE.values()):
    setattr(Slots, _op.slot, _binary_slot(_op))
for _op in UNARY.values():
    setattr(Slots, _op.slot, _unary_slot(_op))
