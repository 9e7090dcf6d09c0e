"""Iterators whose items can be found by their positions, so that a loop over one can be a region."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from typing_extensions import override

from frametools.graph import Certainty
from frametools.trackers.core import operations
from frametools.trackers.core.base import NO_SUCH_SUBOBJ, Args, Kwargs, Tx, VariableTracker
from frametools.trackers.core.break_kinds import BreakKind
from frametools.trackers.core.codegen import Codegen
from frametools.trackers.core.failures import Unbuildable, in_users_words, unsupported
from frametools.trackers.core.lazy import LazyTracker
from frametools.trackers.core.models import Model
from frametools.trackers.core.mutation import ValueMutationNew, now
from frametools.trackers.values.graph_values import GraphValueTracker
from frametools.trackers.values.iterators import DynamicRangeTracker, RangeTracker
from frametools.trackers.values.sequences import ListTracker, TupleTracker

LONG_LIST = 32  # A list of more numbers than this is one value of the graph, and not a value for each item.


class Counted(NamedTuple):
    length: VariableTracker
    item_at: Callable[[VariableTracker], VariableTracker]


class DeferredIterator(LazyTracker):
    """The result of `enumerate`, `zip` or the like. It is made only if it isn't just a region's source.

    Making it would guard the length of a range, and each item of a list.
    """

    def __init__(
        self,
        tx: Tx,
        make: Callable[[], VariableTracker],
        count: Callable[[], Counted | None],
        lists: list[Any],
    ) -> None:
        super().__init__(tx, NO_SUCH_SUBOBJ, None)  # type: ignore[arg-type]
        self.mutation_type = ValueMutationNew()
        self.is_taken = False  # a region, or another such iterator, is what advances it
        self.is_named = False  # a variable holds it, so another iterator can't be its only user
        self.lists = lists  # those that it reads
        self.inner: list[DeferredIterator] = []  # the iterators that it reads
        self._make, self._count, self._made_at = make, count, tx.side_effects.changes

    def _check(self) -> None:
        if self.is_taken or any(each.mutation_type.last_change > self._made_at for each in self.lists):
            raise Unbuildable(self, "an iterator that is used outside its loop")

    def take(self, is_taken: bool = True) -> None:
        self.is_taken = is_taken
        for each in self.inner:
            each.take(is_taken)

    def count(self) -> Counted | None:
        if self._realized is not None or self.is_taken:
            return None
        self._check()
        return self._count()

    @override
    def realize(self) -> VariableTracker:
        if self._realized is None:
            self._check()
            assert self.mutation_type is not None
            if self.mutation_type.scope != now.scope:
                raise unsupported(BreakKind.SIDE_EFFECT_IN_A_REGION, "an iterator from outside the loop")
            # If it can't be rebuilt, the segment ends where the program made it.
            step, now.step = now.step, self.mutation_type.step
            try:
                self._realized = self._make()
            finally:
                now.step = step
        return self._realized

    @override
    def set_name_hint(self, name: str) -> None:
        self.is_named = True

    @override
    def python_type(self) -> type:
        return self.realize().python_type()

    @override
    def python_type_name(self) -> str:
        return "iterator"

    @override
    def debug_repr(self) -> str:
        return "<iterator>"

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        return codegen.expression(self.realize())


def _is_short(value: VariableTracker) -> bool:
    return type(value.value) is range and not value.value[LONG_LIST // 4 :]


def _has_positions(value: VariableTracker) -> bool:
    if isinstance(value, DeferredIterator):
        return not value.is_realized() and not value.is_taken and not value.is_named
    if type(value.value) is list and len(value.value) > LONG_LIST:
        return True
    value = value.realize()
    if isinstance(value, ListTracker):
        return value.in_graph is not None
    if isinstance(value, GraphValueTracker) and value.is_array():
        return value.example.ndim > 0 and value.certainty > Certainty.NOTHING
    return isinstance(value, RangeTracker | DynamicRangeTracker)


def deferred(tx: Tx, function: Any, args: Args, kwargs: Kwargs, make: Model) -> DeferredIterator | None:
    """For a call of `iter`, `enumerate`, `zip` or `reversed` that can't fail."""
    iterables, options = (
        (args, [*kwargs.values()]) if function is zip else (args[:1], [*args[1:], *kwargs.values()])
    )
    takes = {zip: ("strict", bool), enumerate: ("start", int)}.get(function, ("", type(None)))
    if not tx.has_full_graphs or not iterables or options[1:] or set(kwargs) - {takes[0]}:
        return None
    if (
        all(map(_is_short, iterables))
        or not all(map(_has_positions, iterables))
        or not all(operations.is_plain(each, takes[1]) for each in options)
    ):
        return None
    inner = [each for each in iterables if isinstance(each, DeferredIterator)]
    if len(set(inner)) < len(inner) or (inner and function is reversed):
        return None
    lists = [
        each.realize() for each in iterables if each not in inner and isinstance(each.realize(), ListTracker)
    ]
    count = functools.partial(_count, tx, function, iterables, options[0].value if options else 0)
    made = DeferredIterator(
        tx, lambda: make(tx, function, args, kwargs), count, lists + [x for each in inner for x in each.lists]
    )
    made.inner = inner
    return made


def deferred_table(tx: Tx, iterable: VariableTracker) -> DeferredIterator | None:
    """For a loop over a few numbers or tuples of numbers that can't be unrolled, because data may end it."""
    items = iterable.realize()
    if not isinstance(items, ListTracker | TupleTracker) or not items.is_exact:
        return None
    if isinstance(items, ListTracker) and tx.list_in_graph(items):
        return None

    def item_at(position: VariableTracker) -> VariableTracker:
        if (item := tx.pick_in_graph(items, position)) is None:
            raise unsupported(BreakKind.LONG_LOOP, f"it goes over {in_users_words(items)}")
        return item

    def count() -> Counted:
        if isinstance(items, ListTracker):
            items.is_iterated = True
        return Counted(tx.constant(len(items.contents())), item_at)

    return DeferredIterator(tx, lambda: operations.get_iter(tx, items), count, [items] * items.is_mutable())


def counted(tx: Tx, value: VariableTracker) -> Counted | None:
    if isinstance(value, DeferredIterator):
        return value.count()
    value = value.realize()
    apply = functools.partial(operations.binary_op, tx)
    if isinstance(value, RangeTracker | DynamicRangeTracker):
        start, stop, step = value.bounds(tx)
        length = operations.unary_op(tx, "-", apply("//", apply("-", start, stop), step))
        return Counted(
            operations.apply(tx, max, length, tx.constant(0)),
            lambda at: apply("+", start, apply("*", at, step)),
        )
    if isinstance(value, ListTracker):
        if (whole := tx.list_in_graph(value)) is None:
            return None
        value.is_iterated, value = True, whole
    return Counted(operations.unary_op(tx, "len", value), functools.partial(operations.get_item, tx, value))


def _count(tx: Tx, function: Any, iterables: Args, option: int) -> Counted | None:
    parts = [part for each in iterables if (part := counted(tx, each)) is not None]
    if len(parts) < len(iterables):
        return None
    apply, (length, item_at) = functools.partial(operations.binary_op, tx), parts[0]
    if function is enumerate:
        return Counted(
            length, lambda at: tx.wrap((apply("+", at, tx.constant(option)) if option else at, item_at(at)))
        )
    if function is reversed:
        last = apply("-", length, tx.constant(1))
        return Counted(length, lambda at: item_at(apply("-", last, at)))
    if function is zip:
        if option and not all(operations.is_true(tx, apply("==", length, part.length)) for part in parts[1:]):
            return None
        shortest = operations.apply(tx, min, *(part.length for part in parts)) if parts[1:] else length
        return Counted(shortest, lambda at: tx.wrap(tuple(part.item_at(at) for part in parts)))
    return parts[0]
