"""The items of lists, tuples, strings, bytes and arrays."""

from __future__ import annotations

import array
import operator
from typing import Any

from frametools.machine.ir.model import F32, F64, I64, INTEGERS, Value, constant, known
from frametools.machine.rules.numbers.conversions import as_double
from frametools.machine.rules.objects import places, sequences
from frametools.machine.rules.objects.references import length_of, list_items, tuple_item
from frametools.machine.values import Scalar, Unsupported
from frametools.native.layouts import FREE_THREADED, objects
from frametools.native.layouts.memory import word_at
from frametools.native.system.foreign import c_function
from frametools.specialiser import holding
from frametools.specialiser.items import (
    UNKNOWN,
    Character,
    Hold,
    Item,
    Ref,
    VirtualBody,
    constant_of,
    integer,
    is_one_of,
)
from frametools.specialiser.narrowing import choose, index_of, kind_of, seen, view
from frametools.specialiser.operations import access, arrays
from frametools.specialiser.writer import PathWriter

# Without a GIL, another thread may move the memory of the last two at any moment.
SEQUENCES: tuple[type, ...] = (list, tuple, str, bytes, *(() if FREE_THREADED else (bytearray, array.array)))
_DESCRIPTORS = {
    code: word_at(id(each) + objects.ARRAY_DESCRIPTOR)
    for code in "bBhHiIlLqQfd"
    for each in [array.array(code)]
}
_SLICERS: dict[type, str] = {list: "PyList_GetSlice", tuple: "PyTuple_GetSlice", str: "PyUnicode_Substring"}

LIST_REVERSED: type = type(reversed([]))

ItemLayout = tuple[type, Any]  # one of SEQUENCES or NumPy's array, and an array's type code or dtype


def layout_of(w: PathWriter, sequence: Ref, kind: type) -> ItemLayout:
    if arrays.is_an_array(kind):
        return kind, arrays.dtype_of(w, sequence)
    if kind is not array.array:
        return kind, "B"
    codes = [code for code, at in _DESCRIPTORS.items() if (kind, at) in seen(w, sequence)]
    found = w.b.read(sequence.address, objects.ARRAY_DESCRIPTOR, "descriptor")
    return kind, choose(w, ("code", sequence.address), codes, lambda code: w.b.eq(found, _DESCRIPTORS[code]))


def layout_of_value(value: Any) -> ItemLayout | None:
    kind = type(value)
    if arrays.is_an_array(kind):
        return (kind, value.dtype) if value.ndim == 1 else None
    code = value.typecode if kind is array.array else "B"
    return (kind, code) if is_one_of(kind, SEQUENCES) and code in _DESCRIPTORS else None


def _element(w: PathWriter, layout: ItemLayout, address: Value, position: Value) -> tuple[Value, Any]:
    """The address of a number in a buffer, and its type."""
    b, (kind, code) = w.b, layout
    size = array.array(code).itemsize
    if kind is bytes:
        first = b.add(address, objects.BYTES_DATA)
    else:
        first = b.read(address, objects.BYTEARRAY_DATA if kind is bytearray else objects.ARRAY_ITEMS, "items")
    return b.add(first, b.mul(position, size)), {"f": F32, "d": F64}.get(code) or INTEGERS[size]


def item_at(w: PathWriter, layout: ItemLayout, address: Value, position: Value) -> Item:
    """The position is known to be inside."""
    b, (kind, code) = w.b, layout
    if kind is list and FREE_THREADED:
        return access.load(w, places.list_place, address, position)
    if kind is list:
        return Ref(b.read(b.add(list_items(b, address), b.mul(position, 8)), 0, "item"), Hold.HEAP)
    if kind is tuple:
        return Ref(tuple_item(b, address, position), Hold.HEAP)
    if arrays.is_an_array(kind):
        return arrays.element_at(w, address, position, code)
    if kind is str:
        return Character(sequences.character_at(b, address, position))
    at, element = _element(w, layout, address, position)
    value: Value = b.read(at, 0, "data", element)
    if element.is_float:
        return Scalar(float, (value if element is F64 else b.op("fpext", value, to=F64),))
    if element is not I64:
        return integer(b.op("sext" if code.islower() else "zext", value, to=I64))
    if code.isupper():
        w.require(b.le(0, value))
    return integer(value)


def _position(w: PathWriter, sequence: Ref, key: Item) -> Value:
    """It has yet to be checked. An index that has never been negative fails that check if it is."""
    b, index = w.b, index_of(w, key)
    if w.frame.profile.is_never_negative(w.frame.offset) and not w.is_unreliable:
        return index
    return b.select(b.lt(index, 0), b.add(index, length_of(b, sequence.address)), index)


def get_item(w: PathWriter, sequence: Ref, kind: type, key: Item) -> Item:
    layout, whole, index = layout_of(w, sequence, kind), constant_of(sequence), constant_of(key)
    if (
        kind in (tuple, str, bytes)
        and whole is not UNKNOWN
        and type(index) is int
        and -len(whole) <= index < len(whole)
    ):
        return w.constant(whole[index])
    position = _position(w, sequence, key)
    if kind is list:
        return access.load(w, places.list_place, sequence.address, position)
    w.require(w.b.op("ult", position, length_of(w.b, sequence.address)))
    return item_at(w, layout, sequence.address, position)


def _bounds(w: PathWriter, sequence: Ref, body: VirtualBody) -> tuple[Value, Value, Any]:
    """Where a slice starts and stops. Its step is last, and those two are of use only if that is 1 or -1."""
    b = w.b
    start, stop, by = (None if kind_of(w, each) is type(None) else index_of(w, each) for each in body.fields)
    step, length = 1 if by is None else known(by), length_of(b, sequence.address)
    least, greatest = (constant(-1), b.sub(length, 1)) if step == -1 else (constant(0), length)

    def clamped(index: Value | None, default: Value) -> Value:
        if index is None:
            return default
        return b.op(
            "smin", b.op("smax", b.select(b.lt(index, 0), b.add(index, length), index), least), greatest
        )

    first, last = (greatest, least) if step == -1 else (least, greatest)
    return clamped(start, first), clamped(stop, last), step


def get_slice(w: PathWriter, sequence: Ref, kind: type, key: Item, body: VirtualBody) -> Item:
    b, (low, high, step) = w.b, _bounds(w, sequence, body)
    is_reversed = step == -1 and kind is list
    if not (step == 1 or (is_reversed and not FREE_THREADED)):
        return holding.quietly(w, operator.getitem, sequence, key, kind=kind)
    if is_reversed:
        low, high = b.add(high, 1), b.add(low, 1)
    slicer = c_function(_SLICERS.get(kind, "PySequence_GetSlice"))
    made = sequences.call_or_give_up(b, slicer, sequence.address, low, high)
    w.require_done(b.ne(made, 0))
    if is_reversed:
        b.perform(c_function("PyList_Reverse"), made)
    b.set(w.fuel, b.sub(b.get(w.fuel), b.op("smax", b.op("ashr", b.sub(high, low), 3), 0)))
    return holding.temporary(w, made, kind)


def unpack_with_a_star(w: PathWriter, items: Ref, before: int, after: int) -> list[Item]:
    """For a list. It needs the GIL."""
    b = w.b
    end = b.sub(length_of(b, items.address), after)
    w.require(b.le(before, end))
    rest = sequences.call_or_give_up(b, c_function(_SLICERS[list]), items.address, before, end)
    w.require_done(b.ne(rest, 0))
    first = [item_at(w, (list, "B"), items.address, constant(index)) for index in range(before)]
    last = [item_at(w, (list, "B"), items.address, b.add(end, index)) for index in range(after)]
    return [*first, holding.temporary(w, rest, list), *last]


def set_slice(w: PathWriter, items: Ref, body: VirtualBody, source: Item) -> None:
    """For a list. The items that it replaces may have finalizers."""
    b, (low, high, step) = w.b, _bounds(w, items, body)
    if FREE_THREADED or step != 1 or kind_of(w, source) not in (list, tuple, LIST_REVERSED):
        raise Unsupported("it stores to a slice with a step, or from something that may run Python code")
    address = holding.boxed(w, source).address
    holding.secure(w)
    # It can only fail for want of memory, and may have used up an iterator by then.
    w.raise_if(b.eq(sequences.replace_slice(b, w.run, items.address, low, high, address), 0))
    w.note_danger()
    b.set(w.fuel, b.sub(b.get(w.fuel), b.op("ashr", length_of(b, items.address), 3)))
    holding.give(w, 3)


def set_slice_of_buffer(w: PathWriter, buffer: Ref, body: VirtualBody, source: Any) -> None:
    """For a `bytearray` or an `array.array`."""
    low, high, step = _bounds(w, buffer, body)
    if step != 1 or kind_of(w, source) not in (bytes, bytearray, array.array):
        raise Unsupported("it stores to a slice with a step, or from something that may run Python code")
    w.require_done(
        w.b.ne(sequences.replace_slice_of_buffer(w.b, buffer.address, low, high, source.address), 0)
    )
    w.begin_writing()
    holding.count_long_work(w)
    holding.give(w, 3)


def set_item(w: PathWriter, sequence: Ref, kind: type, key: Item, item: Item) -> None:
    b = w.b
    if kind is list:
        return access.store(w, item, 3, places.list_place, sequence.address, _position(w, sequence, key))
    if kind not in (bytearray, array.array):
        raise Unsupported(f"a {kind.__name__} can't be changed")
    layout, number, position = layout_of(w, sequence, kind), view(w, item), _position(w, sequence, key)
    w.require(b.op("ult", position, length_of(b, sequence.address)))
    at, element = _element(w, layout, sequence.address, position)
    if not isinstance(number, Scalar) or number.kind not in (
        int,
        bool,
        *([float] if element.is_float else []),
    ):
        raise Unsupported("the item is no number that the array takes")
    if element.is_float:
        value = as_double(w, number)
        if element is F32:
            value = b.op("fptrunc", value, to=F32)
            w.require(b.is_finite(value))
    else:
        value, (low, high) = index_of(w, number), element.limits
        w.require(
            b.between(low, value, high)
            if layout[1].islower()
            else b.between(0, value, min(high - low, I64.limits[1]))
        )
        value = value if element is I64 else b.op("trunc", value, to=element)
    w.begin_writing()
    b.write(at, 0, "data", value)
    holding.give(w, 3)
