"""Reading the fields that many rules need, and counting references. dying.py drops them."""

from __future__ import annotations

from collections.abc import Iterable

from frametools.machine.ir.builder import Builder, Operand
from frametools.machine.ir.model import I8, I32, I64, Value
from frametools.native.layouts import FREE_THREADED, objects
from frametools.native.system.foreign import c_function

# An object of one of these holds no other, and has no finalizer and no weak references.
PLAIN_TYPES = (int, float, str, bytes, complex, bool, type(None), range)
_COUNT = I32 if objects.HAS_IMMORTALS else I64


def type_of(b: Builder, target: Operand) -> Value:
    return b.read(target, objects.TYPE, "type")


def has_type(b: Builder, target: Operand, kind: type) -> Value:
    return b.eq(type_of(b, target), id(kind))


def is_among(b: Builder, kind: Value, kinds: Iterable[type]) -> Value:
    return b.any(b.eq(kind, id(each)) for each in kinds)


def length_of(b: Builder, target: Operand) -> Value:
    """Of a builtin sequence or a dict."""
    return b.assume(b.read(target, objects.LENGTH, "length"), 0, 1 << 48)


def tuple_item(b: Builder, items: Operand, index: Operand) -> Value:
    return b.read(b.add(items, b.mul(index, 8)), objects.TUPLE_ITEMS, "item")


def list_items(b: Builder, items: Operand) -> Value:
    return b.read(items, objects.LIST_ITEMS, "items")


def items_of(b: Builder, sequence: Value) -> Value:
    """For an exact list, or any tuple."""
    items = b.variable(I64, b.add(sequence, objects.TUPLE_ITEMS))
    with b.when(has_type(b, sequence, list)):
        b.set(items, list_items(b, sequence))
    return b.get(items)


def is_ascii(b: Builder, text: Value) -> Value:
    state = b.read(text, objects.STR_STATE, "state", I32)
    return b.eq(b.op("and", state, objects.IS_COMPACT_ASCII), objects.IS_COMPACT_ASCII)


def is_unshared(b: Builder, target: Value) -> Value:
    """Whether it has one reference. This needs the GIL."""
    return b.eq(b.read(target, 0, "count", _COUNT), 1)


def recount(b: Builder, target: Operand, step: int) -> Value:
    count = b.read(target, 0, "count", _COUNT)
    changed = b.add(count, step)
    if objects.HAS_IMMORTALS:
        changed = b.select(b.lt(count, 0), count, changed)
    b.write(target, 0, "count", changed)
    return changed


def acquire(b: Builder, target: Operand) -> None:
    if FREE_THREADED:
        b.perform(c_function("Py_IncRef"), target)
    else:
        recount(b, target, 1)


def has_only_strings(b: Builder, keys: Value) -> Value:
    """Of a dict's keys. Then an entry is a key and its value. Otherwise the hash comes first."""
    return b.ne(keys_byte(b, keys, objects.KEYS_KIND), 0)


def keys_byte(b: Builder, keys: Value, offset: int) -> Value:
    return b.op("zext", b.read(keys, offset, "keys", I8), to=I64)


def first_entry(b: Builder, keys: Value) -> Value:
    return b.add(
        b.add(keys, objects.KEYS_INDICES), b.op("shl", 1, keys_byte(b, keys, objects.KEYS_INDEX_SIZE))
    )


def values_of(b: Builder, instance: Value, offset: Operand, to_write: bool) -> tuple[Value, Value]:
    """Whether it keeps its attributes as values, and their address. `offset` is that of inline ones."""
    if objects.HAS_INLINE_VALUES:
        values = b.add(instance, offset)
        are_valid = b.ne(b.read(values, objects.VALUES_VALID, "values", I8), 0)
        # A dict may share them. It has to hear of a change, and without a GIL it is its lock that guards
        # them.
        if to_write or FREE_THREADED:
            return b.op("and", are_valid, b.eq(dict_word(b, instance), 0)), values
        return are_valid, values
    if objects.VALUES_POINTER is not None:
        values = b.read(instance, objects.VALUES_POINTER, "values")
        return b.ne(values, 0), values
    word = dict_word(b, instance)
    return b.ne(b.op("and", word, 1), 0), b.add(word, 1)


def dict_word(b: Builder, instance: Value) -> Value:
    return b.read(instance, objects.MANAGED_DICT, "values")


def value_place(b: Builder, values: Value, index: Operand) -> Value:
    return b.add(values, b.add(b.mul(index, 8), objects.VALUES_ITEMS))
