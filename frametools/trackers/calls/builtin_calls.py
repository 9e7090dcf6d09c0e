"""Models of builtin functions."""

from __future__ import annotations

import functools
import itertools
import operator
from typing import Any

from frametools.graph import Certainty, Node
from frametools.graph.operators import MATH
from frametools.trackers.core import Args, BreakKind, Kwargs, Tracker, Tx, operations, unsupported
from frametools.trackers.core.base import drain
from frametools.trackers.core.models import add_model, models
from frametools.trackers.core.operators import BINARY, COMPARISONS, INPLACE, UNARY
from frametools.trackers.core.settings import require_no_audit_hooks
from frametools.trackers.values.addresses import AddressTracker
from frametools.trackers.values.containers import Feed
from frametools.trackers.values.graph_values import GraphValueTracker
from frametools.trackers.values.instances import check_codecs
from frametools.trackers.values.iterators import (
    ITERTOOLS,
    DynamicRangeTracker,
    RangeIteratorTracker,
    RangeTracker,
    SliceTracker,
)
from frametools.trackers.values.sequences import ListTracker, TupleTracker
from frametools.trackers.values.sets import SetTracker

# Pure functions, which run for real on shadows.


def _pure(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    for arg in args:
        is_listed = isinstance(arg, ListTracker | TupleTracker) and arg.data is not None and real in MATH
        operands = arg.contents() if is_listed else [arg]  # type: ignore[attr-defined]
        for operand in operands:
            if (result := operand.intercept(tx, real, args, kwargs)) is not None:
                return result
    return tx.native(real, args, kwargs)


def _convert(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    check_codecs(args[1:], kwargs)
    result = _pure(tx, real, args, kwargs)
    if real is bytes and not tx.bridge.is_faithful:
        raise unsupported(BreakKind.UNSUPPORTED_CALL, "bytes() of a value that may be a buffer")
    return result


def _sorted(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    """The order of a set, which may not be known, makes no difference if its items have a total order."""
    given = args[0].realize() if len(args) == 1 and "key" not in kwargs else None
    if isinstance(given, SetTracker) and given.is_exact:
        items = given.contents()
        if any(all(operations.is_plain(item, kind) for item in items) for kind in (int, str)):
            args = [tx.wrap(items)]
    return _pure(tx, real, args, kwargs)


add_model(_sorted, sorted)
add_model(_convert, str, bytes)
add_model(_pure, ascii, bin, chr, format, hex, oct, ord, pow, round, bool, int, float, complex)
add_model(_pure, map, filter, *ITERTOOLS, functools.reduce, str.maketrans, bytes.maketrans)
add_model(
    _pure, operator.attrgetter, operator.itemgetter, operator.concat, operator.countOf, operator.indexOf
)
add_model(_pure, operator.length_hint, functools.cmp_to_key)
add_model(_pure, *MATH)


def _call(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    return args[0].call_function(tx, args[1:], kwargs) if args else tx.native(real, args)


# Operators as functions.
for _symbol, _op in (BINARY | INPLACE | COMPARISONS).items():
    models(_op.function)(lambda tx, a, b, *, symbol=_symbol: operations.binary_op(tx, symbol, a, b))
for _symbol in ("-", "+", "~", "abs", "index", "len", "repr"):
    models(UNARY[_symbol].function)(lambda tx, a, *, symbol=_symbol: operations.unary_op(tx, symbol, a))
models(operator.abs)(lambda tx, a: operations.unary_op(tx, "abs", a))
models(operator.inv)(lambda tx, a: operations.unary_op(tx, "~", a))
models(operator.not_)(lambda tx, a: operations.unary_op(tx, "not", a))
add_model(_call, operator.call)
models(operator.truth)(operations.truth)
models(operator.contains)(operations.contains)
models(operator.getitem)(operations.get_item)
models(operator.is_)(lambda tx, a, b: tx.constant(operations.is_identical(tx, a, b)))
models(operator.is_not)(lambda tx, a, b: tx.constant(not operations.is_identical(tx, a, b)))
models(callable)(lambda tx, a: tx.constant(tx.class_of(a.python_type()).lookup(tx, "__call__") is not None))


@models(operator.setitem)
def _setitem(tx: Tx, container: Tracker, key: Tracker, value: Tracker | None) -> Tracker:
    operations.set_item(tx, container, key, value)
    return tx.constant(None)


models(operator.delitem)(lambda tx, container, key: _setitem(tx, container, key, None))


# Attributes.


def _name(tx: Tx, name: Tracker) -> str:
    if name.python_type() is not str:
        if not issubclass(name.python_type(), str):
            tx.native(getattr, [tx.constant(None), name])  # raises CPython's own error
        raise unsupported(BreakKind.UNSUPPORTED_CALL, "an attribute name of a subclass of str")
    return str(name.shadow(tx))


@models(getattr)
def _getattr(tx: Tx, value: Tracker, name: Tracker, default: Tracker | None = None) -> Tracker:
    if default is None:
        return value.var_getattr(tx, _name(tx, name))
    return operations.optional_attribute(tx, value, _name(tx, name)) or default


@models(setattr)
def _setattr(tx: Tx, value: Tracker, name: Tracker, new: Tracker | None) -> Tracker:
    value.var_setattr(tx, _name(tx, name), new)
    return tx.constant(None)


models(delattr)(lambda tx, value, name: _setattr(tx, value, name, None))
models(hasattr)(lambda tx, value, name: value.call_obj_hasattr(tx, _name(tx, name)))


@models(vars)
def _vars(tx: Tx, value: Tracker | None = None) -> Tracker:
    if value is None:
        raise unsupported(BreakKind.UNSUPPORTED_CALL, "vars()")
    if (namespace := operations.optional_attribute(tx, value, "__dict__")) is None:
        raise tx.error(TypeError, "vars() argument must have __dict__ attribute")
    return namespace


@models(hash)
def _hash(tx: Tx, value: Tracker) -> Tracker:
    result, is_fake = value.hash_impl(tx)
    if is_fake:
        raise unsupported(BreakKind.ADDRESS_DEPENDENT, f"hash() of a {value.python_type_name()}")
    return tx.constant(result)


@models(id)
def _id(tx: Tx, value: Tracker) -> Tracker:
    require_no_audit_hooks(tx, "id()")
    return AddressTracker(value)


# Iteration.


@models(iter)
def _iter(tx: Tx, value: Tracker, sentinel: Tracker | None = None) -> Tracker:
    return operations.get_iter(tx, value) if sentinel is None else tx.native(iter, [value, sentinel])


@models(next)
def _next(tx: Tx, iterator: Tracker, default: Tracker | None = None) -> Tracker:
    if not operations.has_special(tx, iterator, "__next__"):
        raise tx.error(TypeError, f"'{iterator.type_name(tx)}' object is not an iterator")
    return iterator.next_variable(tx) if default is None else iterator.next_or_none(tx) or default


def _pair_up(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    """`zip` and `enumerate` never look at the items, so they are fed trackers and nothing is guarded."""
    return tx.sequences.defer(real, args, kwargs, _make_pairs) or _make_pairs(tx, real, args, kwargs)


def _make_pairs(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    count = len(args) if real is zip else 1
    feeds = [Feed(tx, operations.get_iter(tx, arg)) for arg in args[:count]]
    keywords = {name: value.shadow(tx) for name, value in kwargs.items()}
    return tx.wrap(tx.bridge.run(real, *feeds, *(arg.shadow(tx) for arg in args[count:]), **keywords))


add_model(_pair_up, zip, enumerate)


@models(reversed)
def _reversed(tx: Tx, value: Tracker) -> Tracker:
    if isinstance(value, RangeTracker):
        return RangeIteratorTracker(RangeTracker(value.value[::-1]))
    deferred = tx.sequences.defer(reversed, [value], {}, _make_reversed)
    return deferred or _make_reversed(tx, reversed, [value], {})


def _make_reversed(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    (value,) = args
    method = tx.class_of(value.python_type()).lookup(tx, "__reversed__")
    if method is not None and not method.is_constant_none():
        return value.call_special(tx, "__reversed__", [], {})
    if isinstance(value, TupleTracker) and value.is_exact:
        return tx.wrap(reversed(value.load(tx)))
    return tx.native(reversed, [value])


def _search(tx: Tx, items: Tracker, *, real: Any) -> Tracker:
    if not items.is_proxy() and (folded := items.intercept(tx, real, [items], {})) is not None:
        return folded
    return tx.constant(real(operations.is_true(tx, x) for x in operations.iterate(tx, items)))


models(any)(lambda tx, items: _search(tx, items, real=any))
models(all)(lambda tx, items: _search(tx, items, real=all))


def _reduction(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    """`sum`, `min` and `max`. Over numbers that the graph computes, the whole call becomes a node."""
    is_over_iterable = len(args) == 1 or (real is sum and len(args) == 2)
    if kwargs or not is_over_iterable or args[0].is_proxy() or not operations.is_iterable(tx, args[0]):
        return _pure(tx, real, args, kwargs)
    if (folded := args[0].intercept(tx, real, args, kwargs)) is not None:
        return folded
    iterator, start = operations.get_iter(tx, args[0]), args[1:]
    items: list[Tracker] = []

    def at_once(numbers: list[Tracker]) -> Tracker:
        whole = [tx.wrap(numbers), *start]
        for each in (*numbers, *start):
            if (result := each.intercept(tx, real, whole, {})) is not None:
                return result
        return tx.native(real, whole)

    latest = start[0] if start else None
    while latest is None or _is_number(latest):
        if (latest := iterator.next_or_none(tx)) is None:
            return at_once(items)
        items.append(latest)
    # This item isn't a number. Its methods and the iterator may see each other's effects, so from here on
    # they must be called in turn, as the real builtin calls them.
    if real is sum and latest.is_array():
        add = functools.partial(operations.binary_op, tx, "+")
        total = add(at_once(items[:-1]), items[-1]) if items else start[0]
        return functools.reduce(add, drain(tx, iterator), total)
    rest = Feed(tx, iterator, lambda each: each.shadow(tx))
    chained = itertools.chain([each.shadow(tx) for each in items], rest)
    return tx.wrap(tx.bridge.run(real, chained, *(each.shadow(tx) for each in start)))


def _is_number(value: Tracker) -> bool:
    if isinstance(value, GraphValueTracker):
        return not value.is_array() or value.certainty is Certainty.NOTHING
    return operations.is_plain(value, int, float, bool)


add_model(_reduction, sum, min, max)


@models(range)
def _range(tx: Tx, first: Tracker, stop: Tracker | None = None, step: Tracker | None = None) -> Tracker:
    given = [bound for bound in (first, stop, step) if bound is not None]
    if not any(bound.is_proxy() for bound in given):
        return tx.native(range, given)
    bounds = [tx.constant(0), first] if stop is None else given[:2]
    bounds = [operations.unary_op(tx, "index", bound) for bound in (*bounds, step or tx.constant(1))]
    if bounds[2].is_proxy():
        tx.graph.record(Node("call", range, (0, 0, bounds[2].as_proxy())))  # a step of zero must raise here
    else:
        tx.native(range, [tx.constant(0), tx.constant(0), bounds[2]])
    return DynamicRangeTracker(bounds)


@models(slice)
def _slice(tx: Tx, first: Tracker, stop: Tracker | None = None, step: Tracker | None = None) -> Tracker:
    none = tx.constant(None)
    return SliceTracker([none, first, none] if stop is None else [first, stop, step or none])
