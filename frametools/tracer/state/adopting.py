"""Lets a segment that starts in the middle of a loop count through the real iterator that it finds.

The iterator is only read, and is dropped with the state. That is right if nothing else holds it.
"""

from __future__ import annotations

import functools
import operator
import sys
from typing import Any

from frametools.guards import DerivedSource, GuardKind, Source
from frametools.guards.values import Pin
from frametools.tracer.state import counting
from frametools.trackers.core import Tracker, Tx, operations
from frametools.trackers.values.counted import Counted, DeferredIterator
from frametools.trackers.values.graph_values import DynamicScalarTracker
from frametools.trackers.values.iterators import DynamicRangeTracker


class _OnlyIndexed:
    def __getitem__(self, index: int) -> None: ...


_OF_A_RANGE = type(iter(range(0)))
_FORWARDS: tuple[type, ...] = (type(iter([])), type(iter(_OnlyIndexed())))  # An array has the second.
_BACKWARDS: tuple[type, ...] = (type(reversed([])), reversed)
_KINDS = frozenset({_OF_A_RANGE, *_FORWARDS, *_BACKWARDS, enumerate, zip})


def parts_of(iterator: Any) -> tuple[Any, ...]:
    """A range's bounds; a sequence and an index; an iterator and a count; or `strict` and iterators."""
    _, args, *state = iterator.__reduce__()
    if type(iterator) is _OF_A_RANGE:
        rest = args[0][state[0] or 0 :]
        return rest.start, rest.stop, rest.step
    return (bool(state), *args) if type(iterator) is zip else (*args, *state)


def _holders(values: tuple[Any, ...]) -> list[int]:
    return list(map(sys.getrefcount, values))


_ONLY_THE_TUPLE = _holders((object(),))[0]


def are_unshared(values: tuple[Any, ...], first: int, others: int = 0) -> bool:
    """Whether each iterator among them, from the `first`, is held only by the tuple and so many `others`."""
    for value, count in list(zip(values, _holders(values), strict=True))[first:]:
        if type(value) in _KINDS and count > _ONLY_THE_TUPLE + others:
            return False
        if type(value) in (enumerate, zip) and not are_unshared(parts_of(value), 0, others=1):
            return False
    return True


def adopted(tx: Tx, given: Tracker) -> Tracker:
    """`given` is a value on the stack. Nothing is guarded unless a loop counts through it."""
    if type(given.value) not in _KINDS or given.source is None:
        return given
    count = functools.partial(_count, tx, given.value, given.source)
    return DeferredIterator(tx, given.realize, count, [], real=given)


def _count(tx: Tx, iterator: Any, source: Source) -> Counted | None:
    kind = type(iterator)
    if kind not in _KINDS:
        return None
    values, whole = parts_of(iterator), DerivedSource("the parts of {}", parts_of, (source,))
    sources = [DerivedSource("{}[{}]", operator.getitem, (whole, Pin(index))) for index in range(len(values))]
    tx.guard(source, GuardKind.TYPE, Pin(kind))
    tx.guard(whole, GuardKind.LENGTH, len(values))

    def number(index: int) -> Tracker:
        tx.guard(sources[index], GuardKind.TYPE, Pin(int))
        return DynamicScalarTracker.from_value(tx, values[index], sources[index])

    if kind is _OF_A_RANGE:
        step = tx.build(values[2], sources[2], realize=True)
        return counting.counted_of(tx, DynamicRangeTracker([number(0), number(1), step]))
    if kind is zip:
        is_strict = tx.build(values[0], sources[0]).as_python_constant()
        parts = [part for pair in zip(values[1:], sources[1:], strict=True) if (part := _count(tx, *pair))]
        return counting.zipped(tx, parts, is_strict) if len(parts) == len(values) - 1 else None
    if kind is enumerate:
        part = _count(tx, values[0], sources[0])
        return None if part is None else counting.enumerated(tx, part, number(1))
    sequence = tx.build(values[0], sources[0])
    if len(values) < 2 or not counting.has_positions(sequence):  # One that has run out has no index.
        return None
    if (part := counting.counted_of(tx, sequence)) is None:
        return None
    apply, index = functools.partial(operations.binary_op, tx), number(1)
    if kind in _BACKWARDS:
        is_inside = operations.is_true(tx, apply("<", index, part.length))
        return (
            counting.reversed_from(tx, part, sequence, apply("+", index, tx.constant(1)))
            if is_inside
            else None
        )
    return Counted(
        operations.apply(tx, max, apply("-", part.length, index), tx.constant(0)),
        lambda at: part.item_at(apply("+", at, index)),
        lambda codegen, position: part.rest_from(codegen, f"({position} + {codegen.expression(index)})"),
    )
