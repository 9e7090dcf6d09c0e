"""The attributes that an instance keeps in its values or its dict. native/layouts/ says where they lie."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from frametools.machine.ir.builder import Builder, Operand
from frametools.machine.ir.model import I8, I64, Value
from frametools.machine.rules.objects.places import NOWHERE, Finder
from frametools.machine.rules.objects.routines import Need, gives_up, saving_registers
from frametools.machine.rules.objects.tables import (
    first_entry,
    has_only_strings,
    name_place,
    notice_change,
    prepare_to_replace,
)
from frametools.native.layouts import FREE_THREADED, objects


def values_of(b: Builder, instance: Value, offset: Operand, to_write: bool) -> tuple[Value, Value]:
    """Whether it keeps its attributes as values, and their address. `offset` is that of inline ones."""
    if objects.HAS_INLINE_VALUES:
        values = b.add(instance, offset)
        are_valid = b.ne(b.read(values, objects.VALUES_VALID, "values", I8), 0)
        # A dict may share them. It has to hear of a change, and without a GIL it is its lock that guards
        # them.
        if to_write or FREE_THREADED:
            return b.op("and", are_valid, b.eq(_dict_word(b, instance), 0)), values
        return are_valid, values
    if objects.VALUES_POINTER is not None:
        values = b.read(instance, objects.VALUES_POINTER, "values")
        return b.ne(values, 0), values
    word = _dict_word(b, instance)
    return b.ne(b.op("and", word, 1), 0), b.add(word, 1)


def _dict_word(b: Builder, instance: Value) -> Value:
    return b.read(instance, objects.MANAGED_DICT, "values")


def value_place(b: Builder, values: Value, index: Operand) -> Value:
    return b.add(values, b.add(b.mul(index, 8), objects.VALUES_ITEMS))


def _write_order(b: Builder, values: Value, used: Operand, indices: Sequence[Operand]) -> None:
    """The values remember in which order they were first set, for the dict that may be made of them."""
    if objects.HAS_INLINE_VALUES:
        room = b.op("zext", b.read(values, objects.VALUES_ROOM, "order", I8), to=I64)
        first, step = b.add(value_place(b, values, room), used), 1
    else:
        first, step = b.sub(b.add(values, objects.VALUES_USED - 1), used), -1
    for number, index in enumerate(indices):
        b.write(first, step * number, "order", b.op("trunc", index, to=I8))
    b.write(values, objects.VALUES_USED, "order", b.op("trunc", b.add(used, len(indices)), to=I8))


@saving_registers
def note_order(b: Builder, values: Value, index: Value) -> None:
    _write_order(b, values, b.op("zext", b.read(values, objects.VALUES_USED, "order", I8), to=I64), [index])


def fill_order(b: Builder, instance: Value, offset: int, indices: Sequence[int]) -> Value:
    """For a new instance that is about to get those values. Gives their address."""
    _, values = values_of(b, instance, offset, to_write=False)
    _write_order(b, values, 0, indices)
    return values


@saving_registers
def place_in_dict(b: Builder, table: Value, hint: Value, run: Value) -> Operand:
    """For the word that holds an instance's dict, if it has one. `run` is NULL unless it is to be written.

    A *hint* is two words: the attribute's name, and the number of the entry where that was last found.
    """
    b.return_if(b.eq(table, 0), b.select(b.eq(run, 0), NOWHERE, 0))
    if FREE_THREADED:  # The dict has a lock of its own.
        return 0
    keys, number = b.read(table, objects.DICT_KEYS, "keys"), b.read(hint, 8, "hint")
    is_usual = b.op("and", has_only_strings(b, keys), b.eq(b.read(table, objects.DICT_VALUES, "keys"), 0))
    with b.leavable() as done:
        with b.when(b.op("and", is_usual, b.op("ult", number, b.read(keys, objects.KEYS_ENTRIES, "keys")))):
            entry = b.add(first_entry(b, keys), b.mul(number, 16))
            found = b.variable(I64, b.add(entry, 8))
            b.break_if(b.eq(b.read(entry, 0, "item"), b.read(hint, 0, "hint")), done)
        b.set(found, _place_by_name(b, table, hint))
    b.return_if(b.eq(run, 0), b.get(found))
    return _place_to_write(b, table, b.get(found), run)


@saving_registers
def _place_by_name(b: Builder, table: Value, hint: Value) -> Value:
    """If the place is no entry's, the hint gets a number that will be found wrong."""
    place = name_place(b, table, b.read(hint, 0, "hint"))
    first = first_entry(b, b.read(table, objects.DICT_KEYS, "keys"))
    b.write(hint, 8, "hint", b.op("lshr", b.sub(place, first), 4))
    return place


@saving_registers
def _place_to_write(b: Builder, table: Value, place: Value, run: Value) -> Value:
    gives_up(b)(b.op("and", b.ne(place, 0), b.ne(place, NOWHERE)))
    prepare_to_replace(b, gives_up(b), table, may_hold_others=True)
    notice_change(b, run, table)
    return place


@functools.cache
def attribute_place(to_write: bool) -> Finder:
    """Its words are the offset of inline values, the index of the name among the shared keys, and a hint.

    To write, the run follows them. With an index of -1 the class has no such key, so only a dict could have
    the name.
    """

    def find(
        b: Builder, need: Need, instance: Value, offset: Value, index: Value, hint: Value, run: Operand = 0
    ) -> Value:
        has_values, values = values_of(b, instance, offset, to_write)
        if to_write:
            need(b.op("or", b.le(0, index), b.not_(has_values)))
        place = b.variable(I64, b.select(b.lt(index, 0), NOWHERE, value_place(b, values, index)))
        with b.when(b.not_(has_values), is_rare=True):
            b.set(place, place_in_dict(b, _dict_word(b, instance), hint, run))
            need(b.ne(b.get(place), 0))
        if to_write:  # The caller is about to fill the place.
            with b.when(b.eq(b.read(b.get(place), 0, "item"), 0), is_rare=True):
                note_order(b, values, index)
        return b.get(place)

    find.__name__ = "attribute_to_write" if to_write else "attribute_to_read"
    return find


def dict_attribute_place(b: Builder, need: Need, instance: Value, offset: Value, hint: Value) -> Value:
    """For an instance that has no values, and has its dict at that offset."""
    place = place_in_dict(b, b.read(b.add(instance, offset), 0, "values"), hint, 0)
    need(b.ne(place, 0))
    return place
