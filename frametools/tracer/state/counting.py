"""Finds an iterator's items by their positions, so that a loop over it can be a region."""

from __future__ import annotations

import functools
from typing import Any

from frametools import payoff
from frametools.graph import Certainty
from frametools.trackers import ListTracker, RangeTracker, TupleTracker
from frametools.trackers.core import Args, BreakKind, Kwargs, Tracker, Tx, operations, unsupported
from frametools.trackers.core.failures import in_users_words
from frametools.trackers.core.models import Model
from frametools.trackers.values.counted import Counted, DeferredIterator
from frametools.trackers.values.graph_values import GraphValueTracker
from frametools.trackers.values.iterators import DynamicRangeTracker

_OPTIONS = {zip: ("strict", bool), enumerate: ("start", int)}  # the one that each takes, and its type


def _has_positions(value: Tracker) -> bool:
    if isinstance(value, DeferredIterator):
        return not value.is_realized() and not value.is_taken and not value.is_named
    if type(value.value) is list and len(value.value) > payoff.LONG_LIST:
        return True
    value = value.realize()
    if isinstance(value, ListTracker):
        return value.in_graph is not None
    if isinstance(value, GraphValueTracker) and value.is_array():
        return value.example.ndim > 0 and value.certainty > Certainty.NOTHING
    return isinstance(value, RangeTracker | DynamicRangeTracker)


def deferred(tx: Tx, function: Any, args: Args, kwargs: Kwargs, make: Model) -> DeferredIterator | None:
    """For a call of `iter`, `enumerate`, `zip` or `reversed` that can't fail."""
    iterables = args if function is zip else args[:1]
    options = [*args[len(iterables) :], *kwargs.values()]
    keyword, option_type = _OPTIONS.get(function, ("", type(None)))
    if not iterables or len(options) > 1 or set(kwargs) - {keyword}:
        return None
    if (
        all(type(each.value) is range and not each.value[payoff.SHORT_LOOP :] for each in iterables)
        or not all(map(_has_positions, iterables))
        or not all(operations.is_plain(each, option_type) for each in options)
    ):
        return None
    inner = [each for each in iterables if isinstance(each, DeferredIterator)]
    if len(set(inner)) < len(inner) or (inner and function is reversed):
        return None
    others = [each.realize() for each in iterables if each not in inner]
    lists = [each for each in others if isinstance(each, ListTracker)]
    lists += [read for each in inner for read in each.lists]
    count = functools.partial(_count, tx, function, iterables, options[0].value if options else 0)
    made = DeferredIterator(tx, lambda: make(tx, function, args, kwargs), count, lists)
    made.inner = inner
    return made


def deferred_table(tx: Tx, iterable: Tracker) -> DeferredIterator | None:
    """For a loop over a few numbers or tuples of numbers that can't be unrolled, because data may end it."""
    items = iterable.realize()
    if not isinstance(items, ListTracker | TupleTracker) or not items.is_exact:
        return None
    if isinstance(items, ListTracker) and tx.sequences.whole(items):
        return None

    def item_at(position: Tracker) -> Tracker:
        if (item := tx.sequences.pick(items, position)) is None:
            raise unsupported(BreakKind.LONG_LOOP, f"it goes over {in_users_words(items)}")
        return item

    def count() -> Counted:
        if isinstance(items, ListTracker):
            items.is_iterated = True
        return Counted(tx.constant(len(items.contents())), item_at)

    lists = [items] if items.is_mutable() else []
    return DeferredIterator(tx, lambda: operations.get_iter(tx, items), count, lists)


def _counted(tx: Tx, value: Tracker) -> Counted | None:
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
        if (whole := tx.sequences.whole(value)) is None:
            return None
        value.is_iterated, value = True, whole
    return Counted(operations.unary_op(tx, "len", value), functools.partial(operations.get_item, tx, value))


def _count(tx: Tx, function: Any, iterables: Args, option: int) -> Counted | None:
    parts = [part for each in iterables if (part := _counted(tx, each)) is not None]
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
        shortest = operations.apply(tx, min, *(part.length for part in parts)) if len(parts) > 1 else length
        return Counted(shortest, lambda at: tx.wrap(tuple(part.item_at(at) for part in parts)))
    return parts[0]
