"""Dropping a reference. If it is the last, any Python code may run, and the run is then marked as stale.

A short tuple or list mostly dies quietly, but only a look at all that it holds could tell that beforehand. So
it is *emptied* here, in the order that CPython would drop its items. That stops at the first whose death
might run Python code, and CPython does the rest. Nobody can see the half-empty ones by then, as it takes each
from the collector before it goes on to the items.
"""

from __future__ import annotations

from frametools.machine.ir.builder import Builder, Operand
from frametools.machine.ir.model import I32, I64, TRUE, Value
from frametools.machine.rules.objects import runs
from frametools.machine.rules.objects.references import (
    PLAIN_TYPES,
    is_among,
    is_unshared,
    items_of,
    length_of,
    type_of,
    when_last,
)
from frametools.machine.rules.objects.routines import Subroutine, gives_up, saving_registers
from frametools.machine.rules.objects.runs import PlanWord, RunWord
from frametools.native.layouts import FREE_THREADED, objects
from frametools.native.system.foreign import c_function

_DEEPEST = 3  # tuples inside tuples
DYING_QUIETLY = (int, float, str)  # These are the commonest types whose death runs no Python code.


def release(b: Builder, run: Value, target: Operand) -> None:
    if FREE_THREADED:
        _release_beside_threads(b, run, target)
        return
    with when_last(b, target):
        _free(b, run, target)


@Subroutine
def release_if_any(b: Builder, run: Value, target: Value) -> None:
    with b.when(b.ne(target, 0)):
        release(b, run, target)


@saving_registers
def _free(b: Builder, run: Value, target: Value) -> None:
    with b.leavable() as is_quiet:
        b.break_if(is_among(b, type_of(b, target), DYING_QUIETLY), is_quiet)
        b.break_if(
            b.ne(_empty(b, target, _DEEPEST, runs.planned(b, run, PlanWord.MOST_EMPTIED)), 0), is_quiet
        )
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
def _empty(b: Builder, target: Value, depth: Value, most: Value) -> int:
    """For an object that is about to die. Unless this gives up, it will do so quietly."""
    kind, need = type_of(b, target), gives_up(b)
    b.return_if(
        b.not_(is_among(b, kind, (tuple, list))), b.op("zext", is_among(b, kind, PLAIN_TYPES), to=I64)
    )
    items, count = items_of(b, target), length_of(b, target)
    need(b.op("and", b.ne(depth, 0), b.le(count, most)))
    with b.count(0, count) as done:
        place = b.add(items, b.mul(b.sub(b.sub(count, 1), done), 8))
        item = b.read(place, 0, "item")
        with b.when(is_unshared(b, item)), b.when(b.not_(is_among(b, type_of(b, item), DYING_QUIETLY))):
            need(b.ne(_empty(b, item, b.sub(depth, 1), most), 0))
        b.write(place, 0, "item", 0)
        with when_last(b, item):
            b.perform(c_function("_Py_Dealloc"), item)
    return 1
