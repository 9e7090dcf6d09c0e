"""The methods of lists, deques, dicts and sets, and `heapq` and `bisect`."""

from __future__ import annotations

import array
import bisect
import collections
import heapq
from typing import Any

from frametools.machine.ir.model import Value
from frametools.machine.rules.objects import places, sequences, tables
from frametools.machine.rules.objects.references import length_of
from frametools.machine.values import Unsupported
from frametools.native.layouts import FREE_THREADED, objects
from frametools.native.layouts.memory import word_at
from frametools.specialiser import holding, prelude
from frametools.specialiser.items import (
    NONE,
    UNKNOWN,
    Item,
    Ref,
    constant_of,
    integer,
)
from frametools.specialiser.narrowing import (
    index_of,
    kind_of,
)
from frametools.specialiser.operations import access, containers
from frametools.specialiser.operations.builtin_helpers import (
    COPIED,
    Rule,
    is_inlined_iterator,
    quiet_methods,
    through_prelude,
)
from frametools.specialiser.operations.table import builtin
from frametools.specialiser.writer import PathWriter

quiet_methods(bytearray, "append")
quiet_methods(array.array, "append tolist")
quiet_methods(collections.deque, "reverse rotate")
quiet_methods(list, "copy")
quiet_methods(dict, "keys values items")

# Lists, deques and heaps


def _taken(w: PathWriter, address: Value) -> Item:
    """For a quiet routine that has changed a container, and given a new reference."""
    w.require_done(w.b.ne(address, 0))
    w.begin_writing()
    containers.forget_places(w)
    return holding.temporary(w, address)


@builtin(list.append)
def _append(w: PathWriter, items: Ref, item: Item, /) -> Item:
    containers.append(w, items, item)
    return NONE


def _changing(w: PathWriter, function: Any, *args: Item) -> Item:
    result = holding.quietly(w, function, *args)
    containers.forget_places(w)
    return result


@builtin(list.pop)
def _pop(w: PathWriter, items: Ref, index: Item = integer(-1), /) -> Item:  # noqa: B008
    if constant_of(index) == -1 and kind_of(w, index) is int:
        return _taken(w, sequences.list_pop(w.b, items.address))
    return _changing(w, list.pop, items, integer(index_of(w, index)))


@builtin(list.insert)
def _insert(w: PathWriter, items: Ref, index: Item, item: Item, /) -> Item:
    return _changing(w, list.insert, items, integer(index_of(w, index)), item)


@builtin(list.reverse)
def _reverse(w: PathWriter, items: Ref, /) -> Item:
    return _changing(w, list.reverse, items)


@builtin(list.extend)
def _extend(w: PathWriter, items: Ref, more: Item, /) -> Item | None:
    if is_inlined_iterator(w, more) and kind_of(w, items) is list:
        through_prelude(w, prelude.extended, items, more)
        return None
    if kind_of(w, more) not in COPIED:
        raise Unsupported("extend may run Python code")
    return _changing(w, list.extend, items, more)


def _search(w: PathWriter, items: Item, item: Item) -> Value:
    """The position of the first that is equal."""
    if kind_of(w, items) not in (list, tuple):
        raise Unsupported("it searches a subclass")
    address, (pattern, words) = holding.boxed(w, items).address, containers.key_parts(w, item)
    found = sequences.item_search(pattern)(w.b, address, *words)
    w.require(w.b.lt(0, found))
    w.b.set(w.fuel, w.b.sub(w.b.get(w.fuel), found))
    return w.b.sub(found, 1)


@builtin(list.index, tuple.index)
def _index(w: PathWriter, items: Item, item: Item, /) -> Item:
    return integer(_search(w, items, item))


@builtin(list.remove)
def _remove(w: PathWriter, items: Ref, item: Item, /) -> Item:
    if FREE_THREADED:
        raise Unsupported("another thread may move the item")
    _changing(w, list.pop, items, integer(_search(w, items, item)))
    return NONE


@builtin(list.count, tuple.count)
def _count(w: PathWriter, items: Item, item: Item, /) -> Item:
    if kind_of(w, items) not in (list, tuple):
        raise Unsupported("it searches a subclass")
    address, (pattern, words) = holding.boxed(w, items).address, containers.key_parts(w, item)
    found = sequences.item_count(pattern)(w.b, address, *words)
    w.require(w.b.ne(found, 0))
    w.b.set(w.fuel, w.b.sub(w.b.get(w.fuel), length_of(w.b, address)))
    return integer(w.b.sub(found, 1))


def _of_a_deque(function: Any, count: int) -> Rule:
    """One with a `maxlen` drops an item to make room, which may run its finalizer."""
    address = word_at(objects.definition_of(function) + objects.DEFINITION_FUNCTION)

    def write(w: PathWriter, items: Ref, /, *args: Item) -> Item:
        if len(args) != count:
            raise Unsupported("it is given the wrong number of arguments")
        if args:
            w.require(w.b.lt(w.b.read(items.address, objects.DEQUE_MOST, "most"), 0))
        argument = holding.boxed(w, args[0]).address if args else 0
        return _taken(w, sequences.call_or_give_up(w.b, address, items.address, argument, 0))

    return write


for _name in "append", "appendleft", "pop", "popleft":
    _function = getattr(collections.deque, _name)
    builtin(_function)(_of_a_deque(_function, 1 if _name.startswith("append") else 0))


def _list_address(w: PathWriter, items: Any) -> Value:
    if kind_of(w, items) is not list:
        raise Unsupported("it is given no list")
    holding.count_long_work(w)  # Comparing its items may take any time.
    address: Value = items.address
    return address


@builtin(heapq.heappush)
def _heappush(w: PathWriter, heap: Item, item: Item, /) -> Item:
    w.require_done(
        w.b.ne(sequences.heap_push(w.b, _list_address(w, heap), holding.boxed(w, item).address), 0)
    )
    w.begin_writing()
    containers.forget_places(w)
    return NONE


@builtin(heapq.heappop)
def _heappop(w: PathWriter, heap: Item, /) -> Item:
    return _taken(w, sequences.heap_pop(w.b, _list_address(w, heap)))


def _replacing(pushes_first: bool) -> Rule:
    def write(w: PathWriter, heap: Item, item: Item, /) -> Item:
        address = _list_address(w, heap)
        return _taken(
            w, sequences.heap_replace(w.b, address, holding.boxed(w, item).address, int(pushes_first))
        )

    return write


builtin(heapq.heapreplace)(_replacing(pushes_first=False))
builtin(heapq.heappushpop)(_replacing(pushes_first=True))


def _bisection(is_right: bool, inserts: bool) -> Rule:
    def write(w: PathWriter, items: Item, item: Item, /) -> Item:
        if inserts and FREE_THREADED:
            raise Unsupported("another thread may move the items")
        found = sequences.bisect(w.b, _list_address(w, items), holding.boxed(w, item).address, int(is_right))
        w.require(w.b.ne(found, 0))
        position = integer(w.b.sub(found, 1))
        return _changing(w, list.insert, items, position, item) if inserts else position

    return write


builtin(bisect.bisect_left)(_bisection(is_right=False, inserts=False))
builtin(bisect.bisect_right)(_bisection(is_right=True, inserts=False))
builtin(bisect.insort_left)(_bisection(is_right=False, inserts=True))
builtin(bisect.insort_right)(_bisection(is_right=True, inserts=True))

# Dicts and sets


@builtin(dict.get)
def _get(w: PathWriter, table: Ref, key: Item, default: Any = NONE, /) -> Item:
    is_empty, address = containers.look_up(w, table, key)
    if constant_of(default) is not UNKNOWN and not FREE_THREADED:
        return access.found(w, w.b.select(is_empty, holding.boxed(w, default).address, address))
    operands = w.taking
    w.fork(is_empty, lambda: holding.give(w, operands, holding.lent(w.state.made.get(default, default))))
    return access.found(w, address)


@builtin(dict.pop)
def _pop_key(w: PathWriter, table: Ref, key: Item, default: Any = None, /) -> Item:
    operands, old = w.taking, containers.take_from_dict(w, table, key, may_be_absent=default is not None)
    if default is not None:
        is_absent = w.b.eq(old, places.WAS_EMPTY)
        w.fork(is_absent, lambda: holding.give(w, operands, holding.lent(w.state.made.get(default, default))))
    return holding.temporary(w, old)


@builtin(dict.setdefault)
def _setdefault(w: PathWriter, table: Ref, key: Item, default: Item, /) -> Item:
    is_empty, address = containers.look_up(w, table, key)
    w.prefer(w.b.not_(is_empty))
    return access.found(w, address)


@builtin(set.add)
def _add(w: PathWriter, table: Ref, item: Item, /) -> Item:
    containers.add_to_set(w, table, item)
    return NONE


def _removing(may_be_absent: bool) -> Rule:
    def write(w: PathWriter, table: Ref, item: Item, /) -> None:
        old = tables.set_take(w.b, table.address, holding.boxed(w, item).address)
        w.require_done(w.b.lt(0 if may_be_absent else tables.ABSENT, old))
        access.drop_old(w, old, w.taking)
        w.frame.stack.append(NONE)

    return write


builtin(set.discard)(_removing(may_be_absent=True))
builtin(set.remove)(_removing(may_be_absent=False))
