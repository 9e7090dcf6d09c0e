"""Dicts and sets. Keys are looked up here, in the order that CPython tries them, and added through its API.

A key needn't be an object: comparing.py has the *patterns* that describe one by its parts. If a search was
quiet, then so is the API's search for the same key straight afterwards.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from frametools.machine.ir.builder import Builder
from frametools.machine.ir.model import I8, I32, I64, TRUE, Value
from frametools.machine.rules.objects import runs
from frametools.machine.rules.objects.comparing import EQUAL, key_hash, key_order, parts_in
from frametools.machine.rules.objects.places import NOWHERE, WAS_EMPTY, Finder
from frametools.machine.rules.objects.references import acquire, has_type
from frametools.machine.rules.objects.routines import Need, Subroutine, api, gives_up, locking
from frametools.machine.rules.objects.runs import RunWord
from frametools.native.layouts import objects
from frametools.native.system.foreign import c_function

ABSENT = 1  # A search of a set gives this, or the key that the set has.
_NO_ENTRY = -1  # An index of -2 marks an entry that has been deleted.
_NEIGHBOURS = 9  # that a set tries before it jumps


def has_only_strings(b: Builder, keys: Value) -> Value:
    """Of a dict's keys. Then an entry is a key and its value. Otherwise the hash comes first."""
    return b.ne(_byte(b, keys, objects.KEYS_KIND), 0)


def _byte(b: Builder, keys: Value, offset: int) -> Value:
    return b.op("zext", b.read(keys, offset, "keys", I8), to=I64)


def first_entry(b: Builder, keys: Value) -> Value:
    return b.add(b.add(keys, objects.KEYS_INDICES), b.op("shl", 1, _byte(b, keys, objects.KEYS_INDEX_SIZE)))


def _probe(b: Builder, keys: Value, hashed: Value, try_entry: Callable[[Value], None]) -> None:
    """Goes on after the last entry that the key could have."""
    size = _byte(b, keys, objects.KEYS_SIZE)
    mask, width = b.sub(b.op("shl", 1, size), 1), b.sub(_byte(b, keys, objects.KEYS_INDEX_SIZE), size)
    unused = b.sub(64, b.op("shl", 8, width))  # bits of a word that has an index at its low end
    slot, rest = b.variable(I64, b.op("and", hashed, mask)), b.variable(I64, hashed)
    with b.leavable(repeats=True) as search:
        at = b.add(keys, b.op("shl", b.get(slot), width))
        index = b.op("ashr", b.op("shl", b.read(at, objects.KEYS_INDICES, "keys"), unused), unused)
        b.break_if(b.eq(index, _NO_ENTRY), search)
        with b.when(b.le(0, index)):
            try_entry(index)
        b.set(rest, b.op("lshr", b.get(rest), 5))
        b.set(slot, b.op("and", b.add(b.add(b.mul(b.get(slot), 5), b.get(rest)), 1), mask))


def _is_match(b: Builder, pattern: str, held: Value, parts: tuple[Value, ...]) -> Value:
    found = key_order(b, pattern, held, parts)
    b.return_if(b.eq(found, 0), 0)
    return b.eq(found, EQUAL)


@Subroutine
def string_entry(b: Builder, keys: Value, name: Value) -> int:
    """One more than the index of an exact string among keys that are all such, or else _NO_ENTRY."""
    hashed, first = b.variable(I64, b.read(name, objects.STR_HASH, "hash")), first_entry(b, keys)
    with b.when(b.eq(b.get(hashed), -1), is_rare=True):
        b.set(hashed, api(b, "PyObject_Hash", name))

    def try_entry(index: Value) -> None:
        held = b.read(b.add(first, b.mul(index, 16)), 0, "item")
        b.return_if(b.eq(held, name), b.add(index, 1))
        with b.when(b.eq(b.read(held, objects.STR_HASH, "hash"), b.get(hashed))):
            b.return_if(b.eq(api(b, "PyUnicode_Compare", held, name, gives=I32), 0), b.add(index, 1))

    _probe(b, keys, b.get(hashed), try_entry)
    return _NO_ENTRY


@functools.cache
def dict_search(pattern: str) -> Subroutine:
    """It takes a dict and the key's parts, and gives the place of the value."""

    def search(b: Builder, table: Value, *parts: Value) -> int:
        keys = b.read(table, objects.DICT_KEYS, "keys")
        first = first_entry(b, keys)
        with b.when(has_only_strings(b, keys)):
            if pattern == "o":
                with b.when(has_type(b, parts[0], str)):
                    b.return_if(TRUE, _string_place(b, table, keys, parts[0]))
            key_hash(b, pattern, parts)
            b.return_if(TRUE, NOWHERE)
        hashed = key_hash(b, pattern, parts)

        def try_entry(index: Value) -> None:
            entry = b.add(first, b.mul(index, 24))
            with b.when(b.eq(b.read(entry, 0, "keys"), hashed)):
                b.return_if(_is_match(b, pattern, b.read(entry, 8, "item"), parts), b.add(entry, 16))

        _probe(b, keys, hashed, try_entry)
        return NOWHERE

    return Subroutine(search, f"dict_search_{pattern}", 1 + parts_in(pattern))


@Subroutine
def name_place(b: Builder, table: Value, name: Value) -> Value:
    """For an interned string. It spares most programs `dict_search`, as few namespaces have other keys."""
    keys = b.read(table, objects.DICT_KEYS, "keys")
    with b.when(b.not_(has_only_strings(b, keys)), is_rare=True):
        with b.count(0, b.read(keys, objects.KEYS_ENTRIES, "keys")) as index:
            entry = b.add(first_entry(b, keys), b.mul(index, 24))
            held, is_alike = (
                b.read(entry, 8, "item"),
                b.eq(b.read(entry, 0, "keys"), b.read(name, objects.STR_HASH, "hash")),
            )
            b.return_if(b.op("and", is_alike, b.ne(held, 0)), b.select(b.eq(held, name), b.add(entry, 16), 0))
        b.return_if(TRUE, NOWHERE)
    return _string_place(b, table, keys, name)


def _string_place(b: Builder, table: Value, keys: Value, name: Value) -> Value:
    """A dict that shares its keys with a class has its values apart, and may lack some."""
    found = string_entry(b, keys, name)
    b.return_if(b.le(found, 0), b.select(b.eq(found, 0), 0, NOWHERE))
    values, index = b.read(table, objects.DICT_VALUES, "keys"), b.sub(found, 1)
    b.return_if(b.eq(values, 0), b.add(b.add(first_entry(b, keys), b.mul(index, 16)), 8))
    place = b.add(b.add(values, objects.VALUES_ITEMS), b.mul(index, 8))
    return b.select(b.eq(b.read(place, 0, "item"), 0), NOWHERE, place)


@functools.cache
def dict_place(pattern: str) -> Finder:
    def find(b: Builder, need: Need, table: Value, *parts: Value) -> Value:
        place = dict_search(pattern)(b, table, *parts)
        need(b.ne(place, 0))
        return place

    find.__name__ = f"dict_place_{pattern}"
    return find


def prepare_to_replace(b: Builder, need: Need, table: Value, may_hold_others: bool) -> None:
    """Does what the API would for a new value of an old key, unless someone watches the dict."""
    tag = b.read(table, objects.DICT_TAG, "tag")
    need(b.eq(b.op("and", tag, objects.DICT_WATCHERS), 0))
    if objects.DICT_HAS_VERSION:
        b.write(table, objects.DICT_TAG, "tag", b.add(tag, 1 << 32))
    if objects.MAY_UNTRACK_DICTS and may_hold_others:
        _track(b, table)


@Subroutine
def _track(b: Builder, table: Value) -> None:
    with b.when(b.eq(api(b, "PyObject_GC_IsTracked", table, gives=I32), 0)):
        b.perform(c_function("PyObject_GC_Track"), table)


@Subroutine
def notice_change(b: Builder, run: Value, table: Value) -> None:
    """A dict that is being changed may be the globals that some fact is about, or share a class's keys."""
    with b.when(b.ne(b.read(table, objects.DICT_VALUES, "keys"), 0)):
        runs.put(b, run, RunWord.IS_STALE, 1)
    with runs.each_namespace(b, run) as namespace, b.when(b.eq(namespace, table)):
        runs.put(b, run, RunWord.IS_STALE, 1)


def _succeeded(b: Builder, status: Value) -> None:
    with b.when(b.lt(status, 0), is_rare=True):
        b.perform(c_function("PyErr_Clear"))
        b.return_if(TRUE, 0)


def _unwatched(b: Builder, table: Value) -> None:
    """A watcher's callback may run Python code."""
    gives_up(b)(b.eq(b.op("and", b.read(table, objects.DICT_TAG, "tag"), objects.DICT_WATCHERS), 0))


@Subroutine
def dict_insert(b: Builder, table: Value, key: Value, value: Value) -> int:
    """For a key that a search has just found to be missing."""
    _unwatched(b, table)
    _succeeded(b, api(b, "PyDict_SetItem", table, key, value, gives=I32))
    return WAS_EMPTY


@locking
def dict_store(b: Builder, table: Value, key: Value, value: Value) -> Value:
    """Gives the reference that the dict had, or WAS_EMPTY."""
    _unwatched(b, table)
    old = b.read(dict_place("o")(b, gives_up(b), table, key), 0, "item")
    with b.when(b.eq(old, 0)):
        b.return_if(TRUE, dict_insert(b, table, key, value))
    acquire(b, old)
    api(b, "PyDict_SetItem", table, key, value, gives=I32)  # It needs no memory, so it can't fail.
    return old


@locking
def dict_take(b: Builder, table: Value, run: Value, key: Value) -> Value:
    """Gives the reference that the dict had to the value, or WAS_EMPTY. Its own key may die."""
    _unwatched(b, table)
    old = b.read(dict_place("o")(b, gives_up(b), table, key), 0, "item")
    b.return_if(b.eq(old, 0), WAS_EMPTY)
    acquire(b, old)
    with runs.python_may_run(b, run):
        api(b, "PyDict_DelItem", table, key, gives=I32)
    return old


@functools.cache
def set_search(pattern: str) -> Subroutine:
    """It takes a set or a frozenset, and the key's parts."""

    def search(b: Builder, table: Value, *parts: Value) -> None:
        hashed, mask = key_hash(b, pattern, parts), b.read(table, objects.SET_MASK, "keys")
        first = b.read(table, objects.SET_TABLE, "keys")
        slot, rest = b.variable(I64, b.op("and", hashed, mask)), b.variable(I64, hashed)
        with b.leavable(repeats=True):
            start = b.get(slot)
            count = b.select(b.le(b.add(start, _NEIGHBOURS), mask), _NEIGHBOURS + 1, 1)
            with b.count(start, b.add(start, count)) as index:
                entry = b.add(first, b.mul(index, 16))
                held = b.read(entry, 0, "item")
                b.return_if(b.eq(held, 0), ABSENT)
                with b.when(b.eq(b.read(entry, 8, "keys"), hashed)):  # A deleted entry's is -1.
                    b.return_if(_is_match(b, pattern, held, parts), held)
            b.set(rest, b.op("lshr", b.get(rest), 5))
            b.set(slot, b.op("and", b.add(b.add(b.mul(start, 5), b.get(rest)), 1), mask))

    return locking(search, f"set_search_{pattern}", 1 + parts_in(pattern))


@Subroutine
def set_insert(b: Builder, table: Value, key: Value) -> int:
    """For a key that a search has just found to be absent."""
    _succeeded(b, api(b, "PySet_Add", table, key, gives=I32))
    return 1


@locking
def set_add(b: Builder, table: Value, key: Value) -> Value:
    found = set_search("o")(b, table, key)
    b.return_if(b.ne(found, ABSENT), found)
    return set_insert(b, table, key)


@locking
def set_take(b: Builder, table: Value, key: Value) -> Value:
    """Gives the reference that the set had, or ABSENT."""
    found = set_search("o")(b, table, key)
    b.return_if(b.le(found, ABSENT), found)
    acquire(b, found)
    api(b, "PySet_Discard", table, key, gives=I32)
    return found
