"""Subscripts, `in`, displays and unpacking."""

from __future__ import annotations

import array
import collections
import operator
import types
from typing import Any

from frametools.machine.ir.model import Value, constant
from frametools.machine.rules.objects import calling, places, sequences, tables
from frametools.machine.rules.objects.references import length_of
from frametools.machine.values import Mixed, Scalar, Unsupported
from frametools.native.layouts import FREE_THREADED
from frametools.specialiser import general, holding
from frametools.specialiser.assumptions import ABSENT
from frametools.specialiser.items import (
    NONE,
    UNKNOWN,
    Character,
    Item,
    Ref,
    VirtualBody,
    VirtualKind,
    boolean,
    constant_of,
    integer,
)
from frametools.specialiser.narrowing import index_of, kind_of, known_kind, seen, settled, view
from frametools.specialiser.operations import access, arrays
from frametools.specialiser.operations.frames import call_function
from frametools.specialiser.operations.sequences import (
    SEQUENCES,
    get_item,
    get_slice,
    item_at,
    layout_of,
    set_item,
    set_slice,
    set_slice_of_buffer,
    unpack_with_a_star,
)
from frametools.specialiser.operations.table import operation
from frametools.specialiser.profiles import Sighting
from frametools.specialiser.shapes import is_plain
from frametools.specialiser.state import CallEnding
from frametools.specialiser.writer import PathWriter

_LONGEST_KEY = 6  # items of a tuple that is looked up without being made
_SEARCHED_QUIETLY: set[tuple[type, type]] = {
    (str, str),
    (range, int),
    (array.array, int),
    (array.array, float),
}
_SEARCHED_QUIETLY |= {(kind, part) for kind in (bytes, bytearray) for part in (int, bytes, bytearray)}
_SEARCHES: dict[type, Any] = dict.fromkeys([set, frozenset], tables.set_search) | dict.fromkeys(
    [list, tuple], sequences.item_search
)
_SEARCHES |= {} if FREE_THREADED else {collections.deque: sequences.deque_search}
_FEW = 24  # constants that `in` tests one by one


def key_parts(w: PathWriter, key: Item) -> tuple[str, list[Value]]:
    """The pattern and the words that a search needs."""
    body = holding.body_of(w, key, VirtualKind.TUPLE)
    is_split = body is not None and 0 < len(body.fields) <= _LONGEST_KEY
    pattern, words = "t" if is_split else "", []
    for part in body.fields if body is not None and is_split else [key]:
        is_sure = isinstance(part, Ref) and part.number is not None and part.number.kind is int
        part = (
            view(w, part) if is_sure or (seen(w, part) == (Sighting(int),) and not w.is_unreliable) else part
        )
        is_integer = isinstance(part, Scalar) and part.kind is int
        if isinstance(part, Ref) and not _is_a_quick_key(w, part):
            holding.count_long_work(w)
        pattern += "i" if is_integer else "o"
        words.append(
            part.value if isinstance(part, Scalar) and is_integer else holding.boxed(w, part).address
        )
    return pattern, words


def _is_a_quick_key(w: PathWriter, key: Ref) -> bool:
    """Hashing or comparing a tuple may take any time."""
    kind = known_kind(w, key)
    kinds = [each.kind for each in seen(w, key)] if kind is None else [kind]
    return bool(kinds) and all(map(is_plain, kinds))


def look_up(w: PathWriter, table: Ref, key: Item) -> tuple[Value, Value]:
    """As for `access.look`."""
    pattern, words = key_parts(w, key)
    return access.look(w, tables.dict_place(pattern), table.address, *words)


def inherits(w: PathWriter, kind: type, base: type, name: str) -> bool:
    """Whether the class does that as the builtin one does."""
    return issubclass(kind, base) and w.lookup(kind, name) is getattr(base, name)


def python_method(w: PathWriter, kind: type, name: str) -> Item:
    if type(found := w.lookup(kind, name)) is not types.FunctionType:
        raise Unsupported(f"{name} of {kind.__name__} has no fast form")
    return w.constant(found)


def as_sequence(w: PathWriter, kind: type, name: str) -> type | None:
    """A subclass, such as a named tuple, counts as its base if it leaves that method alone."""
    if kind in SEQUENCES:
        return kind
    return next((base for base in (tuple, list) if inherits(w, kind, base, name)), None)


def subscript(w: PathWriter) -> None:
    container, key = w.operands(2)
    kind, body = kind_of(w, container), holding.body_of(w, container, VirtualKind.TUPLE)
    if (
        body is not None
        and type(index := constant_of(key)) is int
        and -len(body.fields) <= index < len(body.fields)
    ):
        result = holding.lent(body.fields[index])
    elif (base := as_sequence(w, kind, "__getitem__")) is not None:
        if (bounds := _slice_of(w, key)) is not None:
            result = get_slice(w, holding.boxed(w, container), base, key, bounds)
        else:
            index_of(w, key)
            result = get_item(w, holding.boxed(w, container), base, key)
    elif inherits(w, kind, dict, "__getitem__"):
        result = _value_in(w, container, kind, key)
    elif kind in (collections.deque, range):
        result = holding.quietly(w, operator.getitem, container, integer(index_of(w, key)), is_brief=True)
    elif arrays.is_an_array(kind):
        result = arrays.get_element(w, container, key)
    else:
        return call_function(w, python_method(w, kind, "__getitem__"), [container, key], 2)
    holding.give(w, 2, result)


def _slice_of(w: PathWriter, key: Item) -> VirtualBody | None:
    """From 3.14 a slice of constants is a constant itself."""
    if type(known := constant_of(key)) is slice:
        return VirtualBody(VirtualKind.SLICE, tuple(map(w.constant, (known.start, known.stop, known.step))))
    return holding.body_of(w, key, VirtualKind.SLICE)


def _value_in(w: PathWriter, table: Ref, kind: type, key: Item) -> Item:
    missing = w.lookup(kind, "__missing__")
    is_zero = missing is collections.Counter.__missing__
    is_empty, address = look_up(w, table, key)
    if is_zero:
        w.fork(is_empty, lambda: holding.give(w, 2, integer(0)))
    elif missing is ABSENT:
        w.require_done(w.b.not_(is_empty))
    else:
        w.prefer(w.b.not_(is_empty))
    return access.found(w, address)


@operation("store_item")
def _store_item(w: PathWriter, _: None) -> None:
    item, container, key = w.operands(3)
    kind = kind_of(w, container)
    if kind in SEQUENCES or inherits(w, kind, list, "__setitem__"):
        if kind is list and (bounds := _slice_of(w, key)) is not None:
            return set_slice(w, container, bounds, item)
        if kind in (bytearray, array.array) and (bounds := _slice_of(w, key)) is not None:
            return set_slice_of_buffer(w, container, bounds, item)
        set_item(w, holding.boxed(w, container), kind if kind in SEQUENCES else list, key, item)
    elif inherits(w, kind, dict, "__setitem__"):
        store_in_dict(w, container, key, item, 3)
    elif kind is collections.deque:
        general.call_directly(w, operator.setitem, [container, integer(index_of(w, key)), item], 3)
        holding.give(w, 1)
    elif arrays.is_an_array(kind):
        arrays.set_element(w, container, key, item)
    else:
        call_function(
            w, python_method(w, kind, "__setitem__"), [container, key, item], 3, ending=CallEnding.DROP
        )


def store_in_dict(w: PathWriter, table: Ref, key: Item, item: Item, operands: int) -> None:
    b = w.b

    def through_the_api(routine: Any) -> None:
        old = routine(b, table.address, holding.boxed(w, key).address, holding.boxed(w, item).address)
        w.require_done(b.ne(old, 0))
        tables.notice_change(b, w.run, table.address)  # Any new key may move the other values.
        access.drop_old(w, old, operands)

    pattern, words = key_parts(w, key)
    if FREE_THREADED:
        return through_the_api(tables.dict_store)
    place = access.place_of(w, tables.dict_place(pattern), table.address, *words)
    w.fork(b.eq(place, places.NOWHERE), lambda: through_the_api(tables.dict_insert))
    stored = access.storable(w, item)
    tables.prepare_to_replace(b, w.require, table.address, may_hold_others=isinstance(stored, Ref))
    if pattern == "o":
        tables.notice_change(b, w.run, table.address)
    access.store_at(w, stored, operands, place, may_be_empty=False)


def take_from_dict(w: PathWriter, table: Ref, key: Item, may_be_absent: bool = False) -> Value:
    """Gives the reference that it had to the value, or WAS_EMPTY."""
    address = holding.boxed(w, key).address
    holding.secure(w)
    old = tables.dict_take(w.b, table.address, w.run, address)
    w.require_done(w.b.lt(0 if may_be_absent else places.WAS_EMPTY, old))
    w.begin_writing()
    w.note_danger()
    return old


@operation("delete_item")
def _delete_item(w: PathWriter, _: None) -> None:
    container, key = w.operands(2)
    kind = kind_of(w, container)
    if inherits(w, kind, dict, "__delitem__"):
        holding.temporary(w, take_from_dict(w, container, key))
    elif kind is list:
        holding.quietly(w, list.pop, container, integer(index_of(w, key)))
        forget_places(w)
    else:
        method = python_method(w, kind, "__delitem__")
        return call_function(w, method, [container, key], 2, ending=CallEnding.DROP)
    holding.give(w, 2)


def contains(w: PathWriter) -> None:
    b, (key, container) = w.b, w.operands(2)
    kind, known = kind_of(w, container), constant_of(container)
    if kind in (tuple, frozenset) and seen(w, key) == (Sighting(int),):
        key = holding.lent(settled(w, key))
    if (found := _among_characters(w, key, known) or _among_integers(w, key, container)) is not None:
        pass
    elif inherits(w, kind, dict, "__contains__"):
        is_empty, address = look_up(w, container, key)
        access.ignore(w, is_empty, address)
        found = b.not_(is_empty)
    elif kind in _SEARCHES:
        pattern, words = key_parts(w, key)
        answer = _SEARCHES[kind](pattern)(b, holding.boxed(w, container).address, *words)
        w.require(b.ne(answer, 0))
        w.state.known["place", getattr(container, "address", None), pattern, *words] = answer
        if kind not in (set, frozenset):
            b.set(w.fuel, b.sub(b.get(w.fuel), length_of(b, holding.boxed(w, container).address)))
        found = b.ne(answer, tables.ABSENT) if kind in (set, frozenset) else b.lt(0, answer)
    elif (kind, kind_of(w, key)) in _SEARCHED_QUIETLY:
        found = b.eq(holding.quietly(w, operator.contains, container, key).address, id(True))
    else:
        method = python_method(w, kind, "__contains__")
        return call_function(w, method, [container, key], 2, ending=CallEnding.CONTAINS)
    holding.give(w, 2, boolean(found))


def _among_characters(w: PathWriter, key: Item, known: Any) -> Value | None:
    if type(known) not in (str, tuple, frozenset) or len(known) > _FEW:
        return None
    if isinstance(key, Character) and all(type(each) is str for each in known):
        return w.b.any(w.b.eq(key.code, ord(each)) for each in known if len(each) == 1)
    return None


def _among_integers(w: PathWriter, key: Item, container: Item) -> Value | None:
    """For a short tuple that is virtual or constant, or a constant set."""
    body, known = holding.body_of(w, container, VirtualKind.TUPLE), constant_of(container)
    is_few = type(known) in (tuple, frozenset) and len(known) <= _FEW
    if body is None and not is_few:
        return None
    items = key, *(map(w.constant, known) if body is None else body.fields)
    numbers: list[Any] = [getattr(each, "number", None) or each for each in items]
    if not all(isinstance(each, Scalar) and each.kind is int for each in numbers):
        return None
    return w.b.any(w.b.eq(numbers[0].value, each.value) for each in numbers[1:])


def _as_field(w: PathWriter, item: Any) -> Any:
    """An integer gets its value, so that a call can pass the tuple in words. It keeps its object too."""
    if isinstance(item, Scalar | Mixed):
        return settled(w, item)
    found = settled(w, item) if seen(w, item) == (Sighting(int),) else item
    return found if isinstance(found, Ref) else item


@operation("build")
def _build(w: PathWriter, arg: tuple[type, int]) -> None:
    kind, count = arg
    if kind is tuple or kind is slice:
        operands = [_as_field(w, each) for each in w.operands(count)]
        holding.take(w, count)
        fields = operands + [NONE] * (3 - count if kind is slice else 0)
        w.frame.stack.append(
            holding.virtual(w, VirtualKind.TUPLE if kind is tuple else VirtualKind.SLICE, fields)
        )
    elif kind is list:
        made = calling.make_list(w.b, w.run, holding.hand_over(w, w.operands(count)), count)
        w.require_made(made)
        holding.give(w, count, holding.temporary(w, made, list))
    elif kind is str:
        parts = holding.virtual(w, VirtualKind.TUPLE, map(holding.lent, w.operands(count)))
        holding.give(w, count, holding.quietly(w, str.join, w.constant(""), parts, kind=str))
    else:
        _build_table(w, kind, w.operands(count), count)


@operation("build_keyed_dict")
def _build_keyed_dict(w: PathWriter, count: int) -> None:
    *values, keys = w.operands(count + 1)
    pairs = zip(map(w.constant, constant_of(keys)), values, strict=True)
    _build_table(w, dict, [item for pair in pairs for item in pair], count + 1)


def _build_table(w: PathWriter, kind: type, items: list[Item], operands: int) -> None:
    """For a set, or a dict whose keys and values alternate."""
    if kind not in (dict, set) or not all(
        _is_a_plain_key(w, each) for each in items[:: 2 if kind is dict else 1]
    ):
        raise Unsupported("making it may run Python code")
    made = calling.make_table(w.b, w.run, holding.hand_over(w, items), int(kind is dict))
    w.require_made(made)
    holding.give(w, operands, holding.temporary(w, made, kind))


def _is_a_plain_key(w: PathWriter, key: Item) -> bool:
    if (body := holding.body_of(w, key, VirtualKind.TUPLE)) is not None:
        return all(_is_a_plain_key(w, each) for each in body.fields)
    return is_plain(kind := kind_of(w, key)) and kind is not bytes  # Comparing `bytes` may warn.


def append(w: PathWriter, items: Ref, item: Item) -> None:
    w.require_made(sequences.list_append(w.b, items.address, holding.boxed(w, item).address))
    w.begin_writing()
    forget_places(w)


def add_to_set(w: PathWriter, table: Ref, item: Item) -> None:
    """A search that `in` has just made needn't be made again."""
    b, (pattern, words) = w.b, key_parts(w, item)
    key = holding.boxed(w, item).address
    if FREE_THREADED:
        w.require_done(b.ne(tables.set_add(b, table.address, key), 0))
    else:
        found = w.state.known.get(("place", table.address, pattern, *words)) or tables.set_search(pattern)(
            b, table.address, *words
        )
        w.require(b.ne(found, 0))
        with b.when(b.eq(found, tables.ABSENT)):
            w.require_made(tables.set_insert(b, table.address, key))
    w.begin_writing()
    forget_places(w)


def forget_places(w: PathWriter) -> None:
    """A container has changed its size, and so may have moved its items."""
    w.state.known = {key: value for key, value in w.state.known.items() if key[0] != "place"}  # type: ignore[index]


@operation("extend")
def _extend(w: PathWriter, arg: tuple[str, int]) -> None:
    method, depth = arg
    if method == "__setitem__":
        return store_in_dict(w, w.frame.stack[-depth - 2], *w.operands(2), 2)  # type: ignore[call-arg]
    container, item = w.frame.stack[-depth - 1], w.frame.stack[-1]
    if method == "append":
        append(w, container, item)
    elif method == "add":
        add_to_set(w, container, item)
    elif method == "extend" and kind_of(w, item) in (list, tuple):
        holding.quietly(w, list.extend, container, item)
    else:
        raise Unsupported("it unpacks something that may run Python code")
    holding.give(w, 1)


@operation("unpack")
def _unpack(w: PathWriter, arg: tuple[int, int | None]) -> None:
    count, after = arg
    sequence = w.frame.stack[-1]
    kind, body = kind_of(w, sequence), holding.body_of(w, sequence, VirtualKind.TUPLE)
    base = as_sequence(w, kind, "__iter__")
    if after is not None and kind is list and not FREE_THREADED:
        return holding.give(w, 1, *reversed(unpack_with_a_star(w, sequence, count, after)))
    if after is not None or base is None or (body is not None and len(body.fields) != count):
        raise Unsupported("it has a star, or unpacks something that may run Python code")
    if body is not None:
        items = [*map(holding.lent, body.fields)]
    elif kind is tuple and constant_of(sequence) is not UNKNOWN and len(sequence.constant) == count:
        items = [*map(w.constant, sequence.constant)]
    else:
        layout = layout_of(w, made := holding.boxed(w, sequence), base)
        w.require(w.b.eq(length_of(w.b, made.address), count))
        items = [item_at(w, layout, made.address, constant(index)) for index in range(count)]
    holding.give(w, 1, *reversed(items))
