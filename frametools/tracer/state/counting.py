"""Finds an iterator's items by their positions, so that a loop over it can be a region."""

from __future__ import annotations

import functools
from typing import Any

from frametools import payoff
from frametools.graph import Certainty
from frametools.trackers import ListTracker, RangeTracker, TupleTracker
from frametools.trackers.core import Args, BreakKind, Codegen, Kwargs, Tracker, Tx, operations, unsupported
from frametools.trackers.core.failures import in_users_words
from frametools.trackers.core.models import Model
from frametools.trackers.values.counted import Counted, DeferredIterator, backwards, forwards_over
from frametools.trackers.values.graph_values import GraphValueTracker
from frametools.trackers.values.iterators import DynamicRangeTracker

_OPTIONS = {zip: ("strict", bool), enumerate: ("start", int)}  # the one that each takes, and its type


def has_positions(value: Tracker) -> bool:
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
        or not all(map(has_positions, iterables))
        or not all(operations.is_plain(each, option_type) for each in options)
    ):
        return None
    inner = [each for each in iterables if isinstance(each, DeferredIterator)]
    if len(set(inner)) < len(inner) or (inner and function is reversed):
        return None
    others = [each.realize() for each in iterables if each not in inner]
    lists = [each for each in others if isinstance(each, ListTracker)]
    lists += [read for each in inner for read in each.lists]
    count = functools.partial(
        _count, tx, function, iterables, options[0].realize() if options else tx.constant(0)
    )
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
        return Counted(tx.constant(len(items.contents())), item_at, forwards_over(items))

    lists = [items] if items.is_mutable() else []
    return DeferredIterator(tx, lambda: operations.get_iter(tx, items), count, lists)


def counted_of(tx: Tx, value: Tracker) -> Counted | None:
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
            forwards_over(value),
        )
    items = value
    if isinstance(value, ListTracker):
        if (whole := tx.sequences.whole(value, by_item=True)) is None:
            return None
        value.is_iterated, items = True, whole
    item_at = functools.partial(operations.get_item, tx, items)
    return Counted(operations.unary_op(tx, "len", items), item_at, forwards_over(value))


def _count(tx: Tx, function: Any, iterables: Args, option: Tracker) -> Counted | None:
    parts = [part for each in iterables if (part := counted_of(tx, each)) is not None]
    if len(parts) < len(iterables):
        return None
    if function is enumerate:
        return enumerated(tx, parts[0], option)
    if function is reversed:
        return reversed_from(tx, parts[0], iterables[0], parts[0].length)
    return zipped(tx, parts, is_strict=bool(option.value)) if function is zip else parts[0]


def enumerated(tx: Tx, part: Counted, start: Tracker) -> Counted:
    def item_at(at: Tracker) -> Tracker:
        number = at if start.is_constant_match(0) else operations.binary_op(tx, "+", at, start)
        return tx.wrap((number, part.item_at(at)))

    def rest_from(codegen: Codegen, position: str) -> str:
        return f"enumerate({part.rest_from(codegen, position)}, {codegen.expression(start)} + {position})"

    return Counted(part.length, item_at, rest_from)


def reversed_from(tx: Tx, part: Counted, sequence: Tracker, length: Tracker) -> Counted:
    """The first `length` items of the sequence, from the last of them."""
    last = operations.binary_op(tx, "-", length, tx.constant(1))

    def rest_from(codegen: Codegen, position: str) -> str:
        index = f"{codegen.expression(last)} - {position}"
        return f"{codegen.constant(backwards)}({codegen.expression(sequence)}, {index})"

    return Counted(length, lambda at: part.item_at(operations.binary_op(tx, "-", last, at)), rest_from)


def zipped(tx: Tx, parts: list[Counted], is_strict: bool) -> Counted | None:
    first, *others = (part.length for part in parts)
    if is_strict and not all(
        operations.is_true(tx, operations.binary_op(tx, "==", first, each)) for each in others
    ):
        return None

    def rest_from(codegen: Codegen, position: str) -> str:
        return f"zip({', '.join(part.rest_from(codegen, position) for part in parts)}, strict={is_strict})"

    shortest = operations.apply(tx, min, first, *others) if others else first
    return Counted(shortest, lambda at: tx.wrap(tuple(part.item_at(at) for part in parts)), rest_from)
