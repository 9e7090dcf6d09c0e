"""Lists, tuples, strings, and the heaps and sorted lists of `heapq` and `bisect`."""

from __future__ import annotations

import functools

from frametools.machine.ir.builder import Builder, Operand
from frametools.machine.ir.model import BOOL, I8, I32, I64, TRUE, Value
from frametools.machine.rules.objects import runs
from frametools.machine.rules.objects.comparing import (
    APART,
    EQUAL,
    GREATER,
    LESS,
    key_order,
    order,
    parts_in,
    quick_order,
)
from frametools.machine.rules.objects.dying import DYING_QUIETLY, release
from frametools.machine.rules.objects.numbers import TOO_LARGE, give_up_if_null, int_value
from frametools.machine.rules.objects.references import (
    PLAIN_TYPES,
    acquire,
    has_type,
    is_among,
    is_ascii,
    is_unshared,
    items_of,
    length_of,
    list_items,
    tuple_item,
    type_of,
)
from frametools.machine.rules.objects.routines import Subroutine, api, gives_up, locking, reserve
from frametools.native.layouts import FREE_THREADED, objects
from frametools.native.system.foreign import c_function

NOT_FOUND = -1  # The searches give this, or one more than a position.
_ROOMY_ENOUGH = 8  # items. A list that has no more room than this isn't made smaller.


def _item(b: Builder, items: Value, index: Operand) -> Value:
    return b.read(b.add(items, b.mul(index, 8)), 0, "item")


def _set_item(b: Builder, items: Value, index: Operand, value: Value) -> None:
    b.write(b.add(items, b.mul(index, 8)), 0, "item", value)


def character_at(b: Builder, text: Value, position: Operand) -> Value:
    code = b.variable(I64)
    with b.leavable() as done:
        with b.when(b.not_(is_ascii(b, text)), is_rare=True):
            b.set(code, api(b, "PyUnicode_ReadChar", text, position, gives=I32))
            b.break_if(TRUE, done)
        b.set(code, b.op("zext", b.read(b.add(text, position), objects.ASCII_DATA, "text", I8), to=I64))
    return b.get(code, (0, 0x10FFFF))


@Subroutine
def strings_are_equal(b: Builder, left: Value, right: Value) -> Value:
    b.return_if(b.eq(left, right), 1)
    b.return_if(b.ne(length_of(b, left), length_of(b, right)), 0)
    with b.when(b.op("and", is_ascii(b, left), is_ascii(b, right))):  # Each ends with a zero byte.
        b.return_if(b.ne(*(b.read(each, objects.ASCII_DATA, "text", I8) for each in (left, right))), 0)
    return b.op("zext", b.eq(api(b, "PyUnicode_Compare", left, right, gives=I32), 0), to=I64)


@Subroutine
def append_text(b: Builder, left: Value, right: Value) -> Value:
    """It takes over the reference to `left`, which grows in place if that was the last. NULL if it raises."""
    place = reserve(b, 1)
    b.write(place, 0, "item", left)
    b.perform(c_function("PyUnicode_Append"), place, right)
    return b.read(place, 0, "item")


@Subroutine
def call_or_give_up(b: Builder, function: Value, first: Value, second: Value, third: Value) -> Value:
    """For a quiet C function that gives an object."""
    made = b.call(function, first, second, third)
    give_up_if_null(b, made)
    return made


@Subroutine
def next_item(b: Builder, run: Value, iterator: Value, function: Value, gives_pairs: Value) -> Value:
    """For a builtin container's iterator, which may drop that container, or the last pair that it gave."""
    is_quiet = b.variable(BOOL, b.eq(gives_pairs, 0))
    if not FREE_THREADED:
        with b.when(b.ne(gives_pairs, 0)):
            key, value = (tuple_item(b, b.read(iterator, objects.ITERATOR_PAIR, "item"), at) for at in (0, 1))
            is_safe = (
                b.op("or", b.not_(is_unshared(b, each)), is_among(b, type_of(b, each), PLAIN_TYPES))
                for each in (key, value)
            )
            b.set(is_quiet, b.all([*is_safe, b.ne(key, value)]))
    found = b.call(function, iterator)
    with b.when(b.op("or", b.eq(found, 0), b.not_(b.get(is_quiet)))):
        runs.put(b, run, runs.RunWord.IS_STALE, 1)
    return found


@Subroutine
def list_append(b: Builder, items: Value, item: Value) -> int:
    if not FREE_THREADED:
        length = length_of(b, items)
        with b.when(b.lt(length, b.read(items, objects.LIST_ROOM, "items"))):
            acquire(b, item)
            _set_item(b, list_items(b, items), length, item)
            b.write(items, objects.LENGTH, "length", b.add(length, 1))
            b.return_if(TRUE, 1)
    give_up_if_null(b, b.add(api(b, "PyList_Append", items, item, gives=I32), 1))
    return 1


@Subroutine
def replace_slice(b: Builder, run: Value, items: Value, low: Value, high: Value, source: Value) -> Value:
    """Gives zero if it raises. Plain items die quietly, so as many others can just take their places."""
    count, first = b.sub(high, low), b.add(list_items(b, items), b.mul(low, 8))
    with b.leavable() as may_run_python:
        with b.count(0, count) as index:
            b.break_if(b.not_(is_among(b, type_of(b, _item(b, first, index)), DYING_QUIETLY)), may_run_python)
        is_another_list = b.op("and", has_type(b, source, list), b.ne(source, items))
        b.break_if(b.not_(is_another_list), may_run_python)
        with b.when(b.ne(length_of(b, source), count)):
            b.return_if(TRUE, b.add(api(b, "PyList_SetSlice", items, low, high, source, gives=I32), 1))
        with b.count(0, count) as index:
            old, new = _item(b, first, index), _item(b, list_items(b, source), index)
            acquire(b, new)
            _set_item(b, first, index, new)
            release(b, run, old)
        b.return_if(TRUE, 1)
    with runs.python_may_run(b, run):
        status = api(b, "PyList_SetSlice", items, low, high, source, gives=I32)
    return b.add(status, 1)


@Subroutine
def replace_slice_of_buffer(b: Builder, buffer: Value, low: Value, high: Value, source: Value) -> int:
    give_up_if_null(b, b.add(api(b, "PySequence_SetSlice", buffer, low, high, source, gives=I32), 1))
    return 1


def _drop_last(b: Builder, items: Value) -> None:
    """The caller takes over the reference. The API gives memory back once the list is half empty."""
    length, room = b.sub(length_of(b, items), 1), b.read(items, objects.LIST_ROOM, "items")
    with b.leavable() as done:
        with b.when(
            b.op("and", b.lt(length, b.op("ashr", room, 1)), b.lt(_ROOMY_ENOUGH, room)), is_rare=True
        ):
            last = _item(b, list_items(b, items), length)
            acquire(b, last)
            b.break_if(
                b.eq(api(b, "PyList_SetSlice", items, length, b.add(length, 1), 0, gives=I32), 0), done
            )
            b.perform(c_function("PyErr_Clear"))
            b.perform(c_function("Py_DecRef"), last)
        b.write(items, objects.LENGTH, "length", length)


@locking
def list_pop(b: Builder, items: Value) -> Value:
    gives_up(b)(b.ne(length_of(b, items), 0))
    last = _item(b, list_items(b, items), b.sub(length_of(b, items), 1))
    _drop_last(b, items)
    return last


@functools.cache
def item_search(pattern: str) -> Subroutine:
    """It takes a list or a tuple and a key's parts, and finds the first item that is equal."""

    def search(b: Builder, sequence: Value, *parts: Value) -> int:
        items = items_of(b, sequence)
        with b.count(0, length_of(b, sequence)) as index:
            found = key_order(b, pattern, _item(b, items, index), parts)
            b.return_if(b.eq(found, 0), 0)
            b.return_if(b.eq(found, EQUAL), b.add(index, 1))
        return NOT_FOUND

    return locking(search, f"item_search_{pattern}", 1 + parts_in(pattern))


@functools.cache
def deque_search(pattern: str) -> Subroutine:
    """As `item_search`, but it tells only whether there is one. It needs the GIL."""

    def search(b: Builder, queue: Value, *parts: Value) -> Value:
        give_up_if_null(b, iterator := api(b, "PyObject_GetIter", queue))
        found = b.variable(I64, APART)
        with b.leavable() as done, b.count(0, length_of(b, queue)):
            b.set(found, key_order(b, pattern, item := api(b, "PyIter_Next", iterator), parts))
            b.perform(c_function("Py_DecRef"), item)
            b.break_if(b.op("or", b.eq(b.get(found), 0), b.eq(b.get(found), EQUAL)), done)
        b.perform(c_function("Py_DecRef"), iterator)
        return b.select(b.eq(b.get(found), EQUAL), 1, b.select(b.eq(b.get(found), 0), 0, NOT_FOUND))

    return Subroutine(search, f"deque_search_{pattern}", 1 + parts_in(pattern))


@functools.cache
def item_count(pattern: str) -> Subroutine:
    """It takes what `item_search` does, and gives one more than the number of items that are equal."""

    def count(b: Builder, sequence: Value, *parts: Value) -> Value:
        items, total = items_of(b, sequence), b.variable(I64, 1)
        with b.count(0, length_of(b, sequence)) as index:
            found = key_order(b, pattern, _item(b, items, index), parts)
            b.return_if(b.eq(found, 0), 0)
            b.set(total, b.add(b.get(total), b.op("zext", b.eq(found, EQUAL), to=I64)))
        return b.get(total)

    return locking(count, f"item_count_{pattern}", 1 + parts_in(pattern))


@locking
def sum_of_integers(b: Builder, sequence: Value, start: Value) -> Value:
    """For a list or a tuple. It gives TOO_LARGE if there is anything else in it too."""
    items, total = items_of(b, sequence), b.variable(I64, start)
    with b.count(0, length_of(b, sequence)) as index:
        item = _item(b, items, index)
        b.return_if(b.not_(is_among(b, type_of(b, item), (int, bool))), TOO_LARGE)
        value = int_value(b, item)
        b.return_if(
            b.op("or", b.eq(value, TOO_LARGE), b.op("sadd_overflows", b.get(total), value)), TOO_LARGE
        )
        b.set(total, b.add(b.get(total), value))
    return b.get(total)


def _is(b: Builder, wanted: Operand, left: Value, right: Value) -> Value:
    """Whether they are in that order. It gives up if they have none, or are one object that may have none."""
    found = b.variable(I64, quick_order(b, left, right))
    with b.when(b.eq(b.get(found), 0)):
        b.set(found, order(b, left, right))
        gives_up(b)(b.op("and", b.ne(b.get(found), 0), b.ne(b.get(found), APART)))
        with b.when(b.eq(left, right), is_rare=True):
            gives_up(b)(b.any(has_type(b, left, kind) for kind in (int, float, str, tuple)))
    return b.eq(b.get(found), wanted)


@locking
def extreme_item(b: Builder, sequence: Value, wanted: Value) -> Value:
    """A new reference to the first item that no other is LESS than, or GREATER."""
    items = items_of(b, sequence)
    gives_up(b)(b.ne(length_of(b, sequence), 0))
    best = b.variable(I64, _item(b, items, 0))
    with b.count(1, length_of(b, sequence)) as index:
        item = _item(b, items, index)
        b.set(best, b.select(_is(b, wanted, item, b.get(best)), item, b.get(best)))
    acquire(b, b.get(best))
    return b.get(best)


@locking
def bisect(b: Builder, sequence: Value, item: Value, is_right: Value) -> Value:
    items, low, high = items_of(b, sequence), b.variable(I64, 0), b.variable(I64, length_of(b, sequence))
    with b.leavable(repeats=True) as search:
        b.break_if(b.le(b.get(high), b.get(low)), search)
        middle = b.op("lshr", b.add(b.get(low), b.get(high)), 1)
        goes_right = b.op(
            "xor",
            _is(b, b.select(b.eq(is_right, 0), LESS, GREATER), _item(b, items, middle), item),
            b.ne(is_right, 0),
        )
        b.set(low, b.select(goes_right, b.add(middle, 1), b.get(low)))
        b.set(high, b.select(goes_right, b.get(high), middle))
    return b.add(b.get(low), 1)


# A heap's routines make all their comparisons before they move anything, so that they can still give up.


def _parent(b: Builder, position: Value) -> Value:
    return b.op("ashr", b.sub(position, 1), 1)


@locking
def heap_push(b: Builder, heap: Value, item: Value) -> int:
    end = length_of(b, heap)
    goal = b.variable(I64, end)
    with b.leavable(repeats=True) as rising:
        b.break_if(b.eq(b.get(goal), 0), rising)
        above = _parent(b, b.get(goal))
        b.break_if(b.not_(_is(b, LESS, item, _item(b, list_items(b, heap), above))), rising)
        b.set(goal, above)
    gives_up(b)(b.ne(list_append(b, heap, item), 0))
    items, hole = list_items(b, heap), b.variable(I64, end)
    with b.leavable(repeats=True) as moving:
        b.break_if(b.eq(b.get(hole), b.get(goal)), moving)
        above = _parent(b, b.get(hole))
        _set_item(b, items, b.get(hole), _item(b, items, above))
        b.set(hole, above)
    _set_item(b, items, b.get(goal), item)
    return 1


@locking
def heap_pop(b: Builder, heap: Value) -> Value:
    gives_up(b)(b.ne(length_of(b, heap), 0))
    end = b.sub(length_of(b, heap), 1)
    last = _item(b, list_items(b, heap), end)
    goal = _place_from_the_top(b, heap, end, last)
    _drop_last(b, heap)
    b.return_if(b.eq(end, 0), last)
    return _move_up(b, heap, goal, last)


@locking
def heap_replace(b: Builder, heap: Value, item: Value, pushes_first: Value) -> Value:
    """`heapreplace`, or `heappushpop` if it `pushes_first`."""
    end = length_of(b, heap)
    gives_up(b)(b.ne(end, 0))
    with b.when(b.ne(pushes_first, 0)), b.when(b.not_(_is(b, LESS, _item(b, list_items(b, heap), 0), item))):
        acquire(b, item)
        b.return_if(TRUE, item)
    goal = _place_from_the_top(b, heap, end, item)
    acquire(b, item)
    return _move_up(b, heap, goal, item)


def _place_from_the_top(b: Builder, heap: Value, end: Value, item: Value) -> Value:
    """The lesser children would move up all the way to a leaf. The item starts there, and rises past some."""
    items, goal = list_items(b, heap), b.variable(I64, 0)
    with b.leavable(repeats=True) as sinking:
        child = b.add(b.mul(b.get(goal), 2), 1)
        b.break_if(b.le(end, child), sinking)
        b.set(goal, child)
        with b.when(b.lt(b.add(child, 1), end)):
            is_left = _is(b, LESS, _item(b, items, child), _item(b, items, b.add(child, 1)))
            b.set(goal, b.select(is_left, child, b.add(child, 1)))
    with b.leavable(repeats=True) as rising:
        b.break_if(b.eq(b.get(goal), 0), rising)
        b.break_if(b.not_(_is(b, LESS, item, _item(b, items, b.get(goal)))), rising)
        b.set(goal, _parent(b, b.get(goal)))
    return b.get(goal)


def _move_up(b: Builder, heap: Value, place: Value, item: Value) -> Value:
    """The heap takes over a reference to the item, and gives that to its first."""
    items, goal, moved = list_items(b, heap), b.variable(I64, place), b.variable(I64, item)
    with b.leavable(repeats=True) as moving:
        displaced = _item(b, items, b.get(goal))
        _set_item(b, items, b.get(goal), b.get(moved))
        b.set(moved, displaced)
        b.break_if(b.eq(b.get(goal), 0), moving)
        b.set(goal, _parent(b, b.get(goal)))
    return b.get(moved)
