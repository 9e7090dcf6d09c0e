"""Counting references.

Dropping the last one may run any Python code, unless the object is known to be plain.
"""

from __future__ import annotations

from collections.abc import Iterable

from frametools.machine.ir.builder import Builder, Operand
from frametools.machine.ir.model import BOOL, I32, I64, TRUE, Value
from frametools.machine.rules.objects import runs
from frametools.machine.rules.objects.routines import Subroutine, saving_registers
from frametools.machine.rules.objects.runs import RunWord
from frametools.native.layouts import FREE_THREADED, objects
from frametools.native.system.foreign import c_function

# An object of one of these holds no other, and has no finalizer and no weak references.
PLAIN_TYPES = (int, float, str, bytes, complex, bool, type(None), range)
_COUNT = I32 if objects.HAS_IMMORTALS else I64
_FEW_ITEMS = 16  # To look at more would take longer than to check the facts again.
_SEARCHED = (tuple,) if FREE_THREADED else (tuple, list)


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


def _recount(b: Builder, target: Operand, step: int) -> Value:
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
        _recount(b, target, 1)


def release(b: Builder, run: Value, target: Operand) -> None:
    """If Python may have run in it, the run is marked as stale."""
    if FREE_THREADED:
        _release_beside_threads(b, run, target)
        return
    with b.when(b.eq(_recount(b, target, -1), 0), is_rare=True):
        _free(b, run, target)


@Subroutine
def release_if_any(b: Builder, run: Value, target: Value) -> None:
    with b.when(b.ne(target, 0)):
        release(b, run, target)


@Subroutine
def _dies_quietly(b: Builder, target: Value, depth: Value) -> int:
    kind = type_of(b, target)
    b.return_if(is_among(b, kind, PLAIN_TYPES), 1)
    b.return_if(b.op("or", b.not_(is_among(b, kind, _SEARCHED)), b.eq(depth, 0)), 0)
    b.return_if(b.lt(_FEW_ITEMS, length_of(b, target)), 0)
    items = items_of(b, target)
    with b.count(0, length_of(b, target)) as index:
        item = b.read(b.add(items, b.mul(index, 8)), 0, "item")
        with b.when(b.not_(is_among(b, type_of(b, item), (int, float)))):
            b.return_if(b.eq(b.invoke("dies_quietly", item, b.sub(depth, 1)), 0), 0)
    return 1


def _end(b: Builder, run: Value, target: Value, function: str) -> None:
    is_quiet = b.variable(BOOL, is_among(b, type_of(b, target), (int, float, str)))
    with b.when(b.not_(b.get(is_quiet))):
        b.set(is_quiet, b.ne(_dies_quietly(b, target, 2), 0))
    with b.when(b.get(is_quiet)):
        b.perform(c_function(function), target)
        b.return_if(TRUE, 0)
    with runs.python_may_run(b, run):
        b.perform(c_function(function), target)


@saving_registers
def _free(b: Builder, run: Value, target: Value) -> None:
    _end(b, run, target, "_Py_Dealloc")


@Subroutine
def _release_beside_threads(b: Builder, run: Value, target: Value) -> None:
    """The thread that made an object counts its own references apart, and needs no atomic instruction."""
    count = b.read(target, objects.LOCAL_COUNT, "count", I32)
    b.return_if(b.eq(count, -1), 0)  # It is immortal.
    is_ours = b.eq(b.read(target, objects.OWNER, "owner"), runs.get(b, run, RunWord.OWNER))
    with b.when(b.op("and", is_ours, b.lt(1, count))):
        b.write(target, objects.LOCAL_COUNT, "count", b.sub(count, 1))
        b.return_if(TRUE, 0)
    _end(b, run, target, "Py_DecRef")
