"""Dropping a reference. If it is the last, any Python code may run, and the run is then marked as stale.

Most objects die quietly, but only a look at all that they hold could tell that beforehand. So a dying
container is *emptied* here, in the order that CPython would drop its parts. That stops at the first part
whose death might run Python code, and CPython does the rest. Nobody can see the half-empty containers by
then, as it takes each from the collector before it goes on to their parts.
"""

from __future__ import annotations

from frametools.machine.ir.builder import Builder, Operand
from frametools.machine.ir.model import I32, I64, TRUE, Value
from frametools.machine.rules.objects import runs
from frametools.machine.rules.objects.references import (
    PLAIN_TYPES,
    first_entry,
    has_only_strings,
    is_among,
    is_unshared,
    length_of,
    list_items,
    recount,
    type_of,
    value_place,
    values_of,
)
from frametools.machine.rules.objects.routines import Subroutine, gives_up, saving_registers
from frametools.machine.rules.objects.runs import RunWord
from frametools.native.layouts import FREE_THREADED, objects
from frametools.native.system.foreign import c_function

_DEEPEST = 40  # containers inside containers. CPython has its own way with long chains.
_COMMONEST = (int, float, str)


def release(b: Builder, run: Value, target: Operand) -> None:
    if FREE_THREADED:
        _release_beside_threads(b, run, target)
        return
    with b.when(b.eq(recount(b, target, -1), 0), is_rare=True):
        _free(b, run, target)


@Subroutine
def release_if_any(b: Builder, run: Value, target: Value) -> None:
    with b.when(b.ne(target, 0)):
        release(b, run, target)


@saving_registers
def _free(b: Builder, run: Value, target: Value) -> None:
    with b.leavable() as is_quiet:
        b.break_if(is_among(b, type_of(b, target), _COMMONEST), is_quiet)
        b.break_if(b.ne(_empty(b, target, _DEEPEST), 0), is_quiet)
        with runs.python_may_run(b, run):
            b.perform(c_function("_Py_Dealloc"), target)
        b.return_if(TRUE, 0)
    b.perform(c_function("_Py_Dealloc"), target)


@Subroutine
def _release_beside_threads(b: Builder, run: Value, target: Value) -> None:
    """The thread that made an object counts its own references apart, and needs no atomic instruction.

    Another thread may be reading a container even as its last reference goes, so none is emptied.
    """
    count = b.read(target, objects.LOCAL_COUNT, "count", I32)
    b.return_if(b.eq(count, -1), 0)  # It is immortal.
    is_ours = b.eq(b.read(target, objects.OWNER, "owner"), runs.get(b, run, RunWord.OWNER))
    with b.when(b.op("and", is_ours, b.lt(1, count))):
        b.write(target, objects.LOCAL_COUNT, "count", b.sub(count, 1))
        b.return_if(TRUE, 0)
    with b.when(b.not_(is_among(b, type_of(b, target), PLAIN_TYPES))):
        runs.put(b, run, RunWord.IS_STALE, 1)
    b.perform(c_function("Py_DecRef"), target)


@Subroutine
def _drop_parts(b: Builder, first: Value, count: Value, step: Value, depth: Value) -> int:
    """For words that each own a reference or are NULL, and are `step` bytes apart."""
    with b.count(0, count) as number:
        place = b.add(first, b.mul(number, step))
        with b.when(b.ne(part := b.read(place, 0, "item"), 0)):
            with b.when(is_unshared(b, part)), b.when(b.not_(is_among(b, type_of(b, part), _COMMONEST))):
                gives_up(b)(b.ne(_empty(b, part, depth), 0))
            b.write(place, 0, "item", 0)
            with b.when(b.eq(recount(b, part, -1), 0)):
                b.perform(c_function("_Py_Dealloc"), part)
    return 1


@Subroutine
def _empty(b: Builder, target: Value, depth: Value) -> Operand:
    """For an object that is about to die. Unless this gives up, it will do so quietly."""
    kind, need = type_of(b, target), gives_up(b)
    need(b.ne(depth, 0))

    def drop(first: Value, count: Value, step: int = 8) -> None:
        need(b.ne(_drop_parts(b, first, count, step, b.sub(depth, 1)), 0))

    def drop_items(items: Value) -> None:
        drop(b.add(items, b.mul(b.sub(length_of(b, target), 1), 8)), length_of(b, target), -8)

    with b.when(b.eq(kind, id(list))):
        drop_items(list_items(b, target))
        b.write(target, objects.LENGTH, "length", 0)
        b.return_if(TRUE, 1)
    with b.when(b.eq(kind, id(dict))):
        keys = b.read(target, objects.DICT_KEYS, "keys")
        need(b.op("and", has_only_strings(b, keys), b.eq(b.read(target, objects.DICT_VALUES, "keys"), 0)))
        need(b.eq(b.op("and", b.read(target, objects.DICT_TAG, "tag"), objects.DICT_WATCHERS), 0))
        drop(first_entry(b, keys), b.mul(b.read(keys, objects.KEYS_ENTRIES, "keys"), 2))
        b.return_if(TRUE, 1)
    with b.when(b.ne(kind, id(tuple))):
        b.return_if(b.not_(_is_of_python(b, kind)), b.op("zext", is_among(b, kind, PLAIN_TYPES), to=I64))
        base = _empty_instance(b, target, b.sub(depth, 1))
        b.return_if(b.ne(base, id(tuple)), base)
    drop_items(b.add(target, objects.TUPLE_ITEMS))
    return 1


def _is_of_python(b: Builder, kind: Value) -> Value:
    """Whether its instances die as those of a class statement do."""
    return b.eq(b.read(kind, objects.TYPE_DEALLOCATE, "slot"), objects.DEALLOCATES_INSTANCES)


@Subroutine
def _empty_instance(b: Builder, target: Value, depth: Value) -> Value:
    """It drops its class's slots, then those of each base, and then its other attributes.

    Gives the builtin base, which has to be `object` or `tuple`.
    """
    kind, need = type_of(b, target), gives_up(b)
    base = b.variable(I64, kind)
    with b.leavable(repeats=True) as climbing:
        b.break_if(b.not_(_is_of_python(b, b.get(base))), climbing)
        # The members of a class that C code has made needn't be objects.
        need(
            b.op(
                "or",
                b.eq(length_of(b, b.get(base)), 0),
                b.ne(b.read(b.get(base), objects.TYPE_SLOT_NAMES, "slot"), 0),
            )
        )
        b.set(base, b.read(b.get(base), objects.TYPE_BASE, "slot"))
    builtin = b.get(base)
    need(is_among(b, builtin, (object, tuple)))
    need(b.all(b.eq(b.read(kind, at, "slot"), 0) for at in (objects.TYPE_FINALIZE, objects.TYPE_DELETE)))
    with b.when(b.ne(weak := b.read(kind, objects.TYPE_WEAK_LIST, "slot"), 0)):
        need(b.eq(b.read(b.add(target, weak), 0, "item"), 0))
    has_attributes = b.ne(b.read(kind, objects.TYPE_DICT_OFFSET, "slot"), 0)
    with b.when(b.eq(builtin, id(tuple))):
        b.return_if(TRUE, b.select(has_attributes, 0, builtin))
    b.set(base, kind)
    with b.leavable(repeats=True) as climbing:
        b.break_if(b.eq(b.get(base), builtin), climbing)
        count = length_of(b, b.get(base))
        b.set(base, b.read(b.get(base), objects.TYPE_BASE, "slot"))
        with b.when(b.ne(count, 0)):
            first = b.add(target, b.read(b.get(base), objects.TYPE_SIZE, "slot"))
            need(b.ne(_drop_parts(b, first, count, 8, depth), 0))
    with b.when(has_attributes):
        need(b.ne(b.op("and", b.read(kind, objects.TYPE_FLAGS, "slot"), objects.HAS_VALUES), 0))
        inline = (
            b.read(kind, objects.TYPE_SIZE, "slot") if objects.VALUES_FOLLOW_SLOTS else object.__basicsize__
        )
        has_values, values = values_of(b, target, inline, to_write=True)
        need(has_values)
        count = b.read(b.read(kind, objects.TYPE_SHARED_KEYS, "slot"), objects.KEYS_ENTRIES, "keys")
        need(b.ne(_drop_parts(b, value_place(b, values, 0), count, 8, depth), 0))
    return builtin
