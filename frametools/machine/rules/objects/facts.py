"""Checks the *facts* that compiled code relies on, such as which function a global or a method is.

Nothing can change one unless Python runs. So they are checked only when some code is about to rely on one,
and the run is stale. They are the rows of an array, each of which is a `FactRow`.
"""

from __future__ import annotations

import enum
from typing import NamedTuple

from frametools.machine.ir.builder import Builder, Operand
from frametools.machine.ir.model import BOOL, I32, I64, TRUE, Value
from frametools.machine.rules.objects import runs
from frametools.machine.rules.objects.places import WAS_EMPTY, loading
from frametools.machine.rules.objects.references import type_of
from frametools.machine.rules.objects.routines import Subroutine, api, gives_up, saving_registers
from frametools.machine.rules.objects.runs import PlanWord, RunWord
from frametools.machine.rules.objects.tables import dict_place, string_entry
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
        b.write(row, PLACE, "row", dict_place("o")(b, gives_up(b), table, name))
        b.write(row, _KEYS, "row", keys)
        b.write(row, _MEMO, "row", version)
    return b.read(b.read(row, PLACE, "row"), 0, "item")


@Subroutine
def _rows_hold(b: Builder, first: Value, end: Value) -> int:
    need, at = gives_up(b), b.variable(I64, first)
    with b.leavable(repeats=True) as loop:
        row = b.get(at)
        b.break_if(b.eq(row, end), loop)
        kind, owner, name, expected = (b.read(row, 8 * index, "row") for index in range(4))
        b.set(at, b.add(row, ROW_BYTES))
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


@saving_registers
def facts_hold(b: Builder, run: Value) -> int:
    rows = (runs.planned(b, run, word) for word in (PlanWord.FACTS, PlanWord.FACTS_END))
    gives_up(b)(b.ne(_rows_hold(b, *rows), 0))
    runs.put(b, run, RunWord.IS_STALE, 0)
    return 1
