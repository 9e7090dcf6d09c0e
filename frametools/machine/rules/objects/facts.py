"""Checks the *facts* that compiled code relies on, such as which function a global or a method is.

Nothing can change one unless Python runs. So they are checked only when some code is about to rely on one,
and the run is stale. They are the rows of an array, each of which is a `FactRow`.

A check that has passed leaves *witnesses*: some addresses, and the words that were there. The facts hold for
as long as those stay the same, which is several times quicker to see. Only the few rows that have none are
checked each time. Threads without a GIL can't share witnesses, and check every row.
"""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator
from typing import NamedTuple

from frametools.machine.ir.builder import Builder, Operand
from frametools.machine.ir.model import BOOL, I32, I64, TRUE, Value, Variable
from frametools.machine.rules.objects import runs
from frametools.machine.rules.objects.places import WAS_EMPTY, loading
from frametools.machine.rules.objects.references import type_of
from frametools.machine.rules.objects.routines import Subroutine, api, gives_up, saving_registers
from frametools.machine.rules.objects.runs import PlanWord, RunWord, each_namespace
from frametools.machine.rules.objects.tables import dict_place, name_place, string_entry
from frametools.native.layouts import FREE_THREADED, objects
from frametools.native.system.foreign import c_function

ANY_VALUE = 1  # is expected of a variable
OF_THIS_TYPE = 2  # is added to a type's address, for what is expected of a class's variable


class FactKind(enum.IntEnum):
    WORD = 0  # The word at `owner` is `expected`.
    ENTRY = enum.auto()  # The dict has `expected` under `name`. NULL means that it has nothing.
    LOOKUP = enum.auto()  # The class or a base has.
    UNSHARED = enum.auto()  # The keys that some instances share lack the name.
    # The next `expected` bytes of rows hold for as long as the 32 bits at `owner` stay the same, unless zero.
    GROUP = enum.auto()


class FactRow(NamedTuple):
    kind: int
    owner: int
    name: int = 0
    expected: int = 0
    # The last check has found these.
    memo: int = 0  # the version of a dict's keys, or a group's 32 bits
    keys: int = 0
    place: int = 0  # of an entry's value


ROW_BYTES, PLACE = 8 * len(FactRow._fields), 8 * FactRow._fields.index("place")
WITNESS_WORDS = 4  # the most that a row, or a namespace, needs
_MEMO, _KEYS = (8 * FactRow._fields.index(name) for name in ("memo", "keys"))


def _is_expected(b: Builder, found: Value, expected: Value) -> Value:
    return b.op("or", b.eq(found, expected), b.op("and", b.eq(expected, ANY_VALUE), b.ne(found, 0)))


def in_class(b: Builder, cls: Operand, name: Operand) -> Value:
    """What it or a base has, or NULL. The reference is borrowed, but without a GIL it is new."""
    return api(b, "_PyType_LookupRef" if FREE_THREADED else "_PyType_Lookup", cls, name)


def _entry_value(b: Builder, row: Value, table: Value, name: Value) -> Value:
    if FREE_THREADED:
        found = loading(dict_place("o"), 1)(b, table, name)
        gives_up(b)(b.ne(found, 0))
        with b.when(b.ne(found, WAS_EMPTY)):
            b.perform(c_function("Py_DecRef"), found)
        return b.select(b.eq(found, WAS_EMPTY), 0, found)
    # CPython numbers the keys of a dict whose names it has looked up, and takes the number away if they
    # change.
    keys = b.read(table, objects.DICT_KEYS, "keys")
    version = b.op("zext", b.read(keys, objects.KEYS_VERSION, "keys", I32), to=I64)
    is_same = b.all(
        [b.eq(keys, b.read(row, _KEYS, "row")), b.eq(version, b.read(row, _MEMO, "row")), b.ne(version, 0)]
    )
    with b.when(b.not_(b.op("and", is_same, b.eq(b.read(table, objects.DICT_VALUES, "keys"), 0)))):
        gives_up(b)(b.ne(place := name_place(b, table, name), 0))
        b.write(row, PLACE, "row", place)
        b.write(row, _KEYS, "row", keys)
        b.write(row, _MEMO, "row", version)
    return b.read(b.read(row, PLACE, "row"), 0, "item")


@contextlib.contextmanager
def _each_row(b: Builder, first: Value, end: Value) -> Iterator[tuple[Value, Variable]]:
    """A loop over each row's address, and the variable that has that of the next."""
    at = b.variable(I64, first)
    with b.leavable(repeats=True) as loop:
        b.break_if(b.eq(row := b.get(at), end), loop)
        b.set(at, b.add(row, ROW_BYTES))
        yield row, at


@Subroutine
def _rows_hold(b: Builder, first: Value, end: Value) -> int:
    need = gives_up(b)
    with _each_row(b, first, end) as (row, at):
        kind, owner, name, expected = (b.read(row, 8 * index, "row") for index in range(4))
        with b.leavable() as done:
            with b.when(b.eq(kind, FactKind.WORD)):
                need(b.eq(b.read(owner, 0, "item"), expected))
                b.break_if(TRUE, done)
            with b.when(b.eq(kind, FactKind.ENTRY)):
                need(_is_expected(b, _entry_value(b, row, owner, name), expected))
                b.break_if(TRUE, done)
            with b.when(b.eq(kind, FactKind.GROUP)):
                now, rows = b.op("zext", b.read(owner, 0, "slot", I32), to=I64), b.get(at)
                b.set(at, b.add(rows, expected))
                b.break_if(b.op("and", b.eq(now, b.read(row, _MEMO, "row")), b.ne(now, 0)), done)
                need(b.ne(b.invoke("rows_hold", rows, b.get(at)), 0))
                b.write(row, _MEMO, "row", now)
                b.break_if(TRUE, done)
            with b.when(b.eq(kind, FactKind.LOOKUP)):
                found = in_class(b, owner, name)
                is_right = b.variable(BOOL, b.eq(found, expected))
                with b.when(b.ne(found, 0)):
                    is_of_the_type = b.eq(b.add(type_of(b, found), OF_THIS_TYPE), expected)
                    b.set(is_right, b.op("or", b.get(is_right), is_of_the_type))
                    if FREE_THREADED:
                        b.perform(c_function("Py_DecRef"), found)
                need(b.get(is_right))
                b.break_if(TRUE, done)
            need(b.lt(string_entry(b, owner, name), 0))
    return 1


@Subroutine
def _take_witnesses(b: Builder, run: Value) -> None:
    """Fills two arrays of pairs, each of which starts with the address of its end."""
    arrays = {word: runs.planned(b, run, word) for word in (PlanWord.WITNESSES, PlanWord.UNWITNESSED)}
    for each in arrays.values():
        b.write(each, 0, "row", b.add(each, 8))

    def append(word: PlanWord, first: Value, second: Value) -> None:
        end = b.read(arrays[word], 0, "row")
        b.write(end, 0, "row", first)
        b.write(end, 8, "row", second)
        b.write(arrays[word], 0, "row", b.add(end, 16))

    def witness(address: Value) -> None:
        append(PlanWord.WITNESSES, address, b.read(address, 0, "item"))

    # A dict's keys come first, with the word that has their size and version, as its entries are inside them.
    with each_namespace(b, run) as table:
        witness(b.add(table, objects.DICT_KEYS))
        witness(b.add(b.read(table, objects.DICT_KEYS, "keys"), objects.KEYS_VERSION & -8))
    with _each_row(b, *_rows_of(b, run)) as (row, at), b.leavable() as done:
        kind, owner, name, expected = (b.read(row, 8 * index, "row") for index in range(4))
        has_version = b.ne(b.read(row, _MEMO, "row"), 0)
        with b.when(b.eq(kind, FactKind.GROUP)):
            b.set(at, b.add(b.get(at), expected))
        with b.when(
            b.op("or", b.eq(kind, FactKind.WORD), b.op("and", b.eq(kind, FactKind.GROUP), has_version))
        ):
            witness(owner)
            b.break_if(TRUE, done)
        with b.when(b.eq(kind, FactKind.ENTRY)), b.when(b.eq(b.read(owner, objects.DICT_VALUES, "keys"), 0)):
            b.break_if(b.op("and", b.eq(expected, 0), has_version), done)
            place = b.read(row, PLACE, "row")
            # Any other key could die, and leave its address to another name.
            with b.when(b.ne(expected, 0)), b.when(b.eq(b.read(place, -8, "item"), name)):
                with b.when(b.op("or", b.eq(expected, ANY_VALUE), b.not_(has_version))):
                    witness(b.sub(place, 8))
                with b.when(b.ne(expected, ANY_VALUE)):
                    witness(place)
                b.break_if(TRUE, done)
        append(PlanWord.UNWITNESSED, row, b.get(at))


@contextlib.contextmanager
def _each_pair(b: Builder, pairs: Value) -> Iterator[tuple[Value, Value]]:
    at, end = b.variable(I64, b.add(pairs, 8)), b.read(pairs, 0, "row")
    with b.leavable(repeats=True) as loop:
        b.break_if(b.eq(pair := b.get(at), end), loop)
        b.set(at, b.add(pair, 16))
        yield b.read(pair, 0, "row"), b.read(pair, 8, "row")


def _rows_of(b: Builder, run: Value) -> list[Value]:
    return [runs.planned(b, run, word) for word in (PlanWord.FACTS, PlanWord.FACTS_END)]


@saving_registers
def facts_hold(b: Builder, run: Value) -> int:
    with b.leavable() as done:
        if not FREE_THREADED:
            witnesses = runs.planned(b, run, PlanWord.WITNESSES)
            with b.when(b.ne(b.read(witnesses, 0, "row"), 0)), b.leavable() as has_changed:
                with _each_pair(b, witnesses) as (address, word):
                    b.break_if(b.ne(b.read(address, 0, "item"), word), has_changed)
                with _each_pair(b, runs.planned(b, run, PlanWord.UNWITNESSED)) as rows:
                    b.break_if(b.eq(_rows_hold(b, *rows), 0), has_changed)
                b.break_if(TRUE, done)
            b.write(witnesses, 0, "row", 0)
        gives_up(b)(b.ne(_rows_hold(b, *_rows_of(b, run)), 0))
        if not FREE_THREADED:
            _take_witnesses(b, run)
    runs.put(b, run, RunWord.IS_STALE, 0)
    return 1
