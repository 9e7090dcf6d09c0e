"""Iterators. Those over ranges and sequences are only counters, and so are `enumerate` and `zip` of those."""

from __future__ import annotations

import collections
import itertools
from typing import Any

from frametools.machine.ir.model import Value
from frametools.machine.rules.objects import sequences
from frametools.machine.rules.objects.references import length_of
from frametools.machine.rules.objects.routines import api
from frametools.machine.values import Unsupported
from frametools.native.system.foreign import c_function, type_slot
from frametools.specialiser import control, holding
from frametools.specialiser.items import COUNTED, Hold, Item, Ref, Virtual, VirtualKind, integer
from frametools.specialiser.lessons import Escapes
from frametools.specialiser.narrowing import index_of, kind_of
from frametools.specialiser.operations import arrays
from frametools.specialiser.operations.containers import as_sequence, inherits
from frametools.specialiser.operations.generators import resume
from frametools.specialiser.operations.sequences import LIST_REVERSED, SEQUENCES, item_at, layout_of
from frametools.specialiser.operations.table import operation
from frametools.specialiser.writer import PathWriter

LARGEST_COUNT = 1 << 61  # No counter comes near the end of a word.
_TP_ITERNEXT = 63
_SAMPLES: list[Any] = [{}, {}.keys(), {}.values(), {}.items(), set(), frozenset(), collections.deque()]
_SAMPLES += [[], (), "", "é", b"", bytearray(), range(0)]
QUIET_ITERABLES = {type(each) for each in _SAMPLES}
QUIET_ITERATORS: set[type] = {type(iter(each)) for each in _SAMPLES} | {LIST_REVERSED}
# These have made tuples of what they were given, and take only from those.
QUIET_ITERATORS |= {itertools.product, itertools.permutations, itertools.combinations, itertools.repeat}
QUIET_ITERATORS.add(itertools.combinations_with_replacement)
_OF_PAIRS: type = type(iter({}.items()))


def bounded(w: PathWriter, item: Item) -> Item:
    value = index_of(w, item)
    w.require(w.b.between(-LARGEST_COUNT, value, LARGEST_COUNT))
    return integer(value)


def counted_iterator(w: PathWriter, item: Any, step: int = 1) -> Virtual:
    """With a step of -1 it goes backwards. It borrows from the item."""
    b = w.b
    if holding.body_of(w, item, *COUNTED) is not None and step == 1:
        return item  # type: ignore[no-any-return]
    if not holding.may_be_virtual(w):
        raise Unsupported("its iterator is seen by other code")
    if (body := holding.body_of(w, item, VirtualKind.RANGE)) is not None:
        start, stop, by = (each.value for each in body.fields)
        known = getattr(by, "value", None)
        if step == -1:
            if known != 1:
                raise Unsupported("it reverses a range that has a step")
            start, stop, known = b.sub(stop, 1), b.sub(start, 1), -1
        return holding.virtual(
            w, VirtualKind.COUNTER, map(integer, (start, stop, *([by] if known is None else []))), known
        )
    kind = kind_of(w, item)
    if step == 1 and (base := as_sequence(w, kind, "__iter__")) is not None:
        kind = base
    elif kind not in SEQUENCES and not (step == 1 and arrays.is_an_array(kind)):
        raise Unsupported(f"going over this {kind.__name__} has no fast form")
    sequence = holding.boxed(w, item)
    layout = layout_of(w, sequence, kind)
    first = integer(0 if step == 1 else b.sub(length_of(b, sequence.address), 1))
    return holding.virtual(w, VirtualKind.CURSOR, [sequence, first], (layout, step))


@operation("get_iter")
def _get_iter(w: PathWriter, _: None) -> None:
    item = w.frame.stack[-1]
    if holding.body_of(w, item, VirtualKind.GENERATOR, *COUNTED) is not None:
        return
    kind = kind_of(w, item)
    if kind in QUIET_ITERATORS:
        return
    is_counted = kind in SEQUENCES or holding.body_of(w, item, VirtualKind.RANGE) is not None
    is_quiet = kind in QUIET_ITERABLES or inherits(w, kind, dict, "__iter__")
    if not is_quiet or (is_counted and holding.may_be_virtual(w)):
        return holding.give(w, 1, counted_iterator(w, item))
    made = sequences.call_or_give_up(
        w.b, c_function("PyObject_GetIter"), holding.boxed(w, item).address, 0, 0
    )
    w.require_done(w.b.ne(made, 0))
    holding.give(w, 1, holding.temporary(w, made))


def _has_next(w: PathWriter, iterator: Virtual) -> Value:
    b, body = w.b, w.state.heap[iterator]
    if body.kind is VirtualKind.COUNTER:
        at, stop, *step = (each.value for each in body.fields)
        if step:
            return b.select(b.lt(0, step[0]), b.lt(at, stop), b.lt(stop, at))
        return b.lt(at, stop) if body.detail > 0 else b.lt(stop, at)
    if body.kind is VirtualKind.CURSOR:
        (sequence, index), is_an_array = body.fields, arrays.is_an_array(body.detail[0][0])
        length = arrays.length_of_array(w, sequence) if is_an_array else length_of(b, sequence.address)
        return b.op("ult", index.value, length)
    return b.all(_has_next(w, each) for each in body.fields if type(each) is Virtual)


def _next(w: PathWriter, iterator: Virtual, moves: dict[Virtual, tuple[Any, ...]]) -> Item:
    """The iterator isn't moved on yet, as reading an item may have a guard."""
    b, body = w.b, w.state.heap[iterator]
    if body.kind is VirtualKind.COUNTER:
        at, stop, *step = body.fields
        moves[iterator] = integer(b.add(at.value, step[0].value if step else body.detail)), stop, *step
        return integer(b.assume(at.value, -LARGEST_COUNT - 1, LARGEST_COUNT))
    if body.kind is VirtualKind.CURSOR:
        (sequence, index), (layout, step) = body.fields, body.detail
        moves[iterator] = sequence, integer(b.add(index.value, step))
        return item_at(w, layout, sequence.address, index.value)
    items = [_next(w, each, moves) for each in body.fields if type(each) is Virtual]
    if body.kind is VirtualKind.ENUMERATE:
        inner, count = body.fields
        moves[iterator] = inner, integer(b.add(count.value, 1))
        items.insert(0, integer(b.assume(count.value, -LARGEST_COUNT, 2 * LARGEST_COUNT)))
    return holding.virtual(w, VirtualKind.TUPLE, items)


@operation("for_iter")
def _for_iter(w: PathWriter, arg: tuple[int, int]) -> None:
    b, iterator = w.b, w.frame.loop_iterator
    if holding.body_of(w, iterator, VirtualKind.GENERATOR) is not None:
        return resume(w, iterator)
    if holding.body_of(w, iterator, *COUNTED) is not None:
        others = [item for items in w.state.lists() for item in items]
        others.remove(iterator)
        # A comprehension and the prelude have it in a parameter, which they don't use again.
        if (
            w.frame.profile.lowered.slot_names[:1] == (".0",) or w.frame.profile.is_prelude
        ) and iterator in others:
            others.remove(iterator)
        # Real bytecode would find one that has ended to stay so, and a `zip` to have taken one item too many.
        if (
            w.state.reachable([iterator])
            & w.state.reachable(others)
            & {each for each, body in w.state.heap.items() if body.kind in COUNTED}
        ):
            raise Escapes(w.state.heap[iterator].origins)
        control.end_loop_if(w, b.not_(_has_next(w, iterator)))
        moves: dict[Virtual, tuple[Any, ...]] = {}
        item = _next(w, iterator, moves)
        for each, fields in moves.items():
            holding.change(w, each, fields=fields)
        return w.frame.stack.append(item)
    if (kind := kind_of(w, iterator)) not in QUIET_ITERATORS:
        raise Unsupported(f"this {kind.__name__} may run Python code")
    holding.secure(w)
    function = type_slot(kind, _TP_ITERNEXT)
    found = sequences.next_item(b, w.run, iterator.address, function, int(kind is _OF_PAIRS))
    w.begin_writing()
    w.note_danger()

    def end() -> None:
        w.raise_if(b.ne(api(b, "PyErr_Occurred"), 0))
        control.exhaust(w)

    w.fork(b.eq(found, 0), end, is_rare=True)
    w.frame.stack.append(Ref(found, Hold.OWNED))
