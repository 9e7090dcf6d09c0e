"""The memory of a *run*: one stay in machine code, from a call by Python to the return.

It lies on the C stack. The *plan* is an array with what is the same for all the runs of some compiled code.
"""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator

from frametools.machine.ir.builder import Builder, Operand
from frametools.machine.ir.model import I32, I64, Type, Value
from frametools.machine.rules.objects.routines import api
from frametools.native.layouts import COLLECTS_ON_ALLOCATION
from frametools.native.system.foreign import c_function

NOT_HANDLING = 1  # as the OUTER_EXCEPTION


class RunWord(enum.IntEnum):
    PLAN = 0
    HANDLER = enum.auto()  # the Python object that serves the run, and keeps its code alive
    THREAD = enum.auto()  # the thread's state
    OWNER = enum.auto()  # Without a GIL, the objects that this thread has made bear this number.
    FUEL = enum.auto()  # the work that may be done before the next poll
    COVERED = enum.auto()  # the work that was done before the last one, less what stubs have cost
    NEXT_POLL = enum.auto()
    IS_STALE = enum.auto()  # Python may have run since the facts were last checked.
    DEEPEST = enum.auto()  # the depth of calls that the recursion limit allows
    LOWEST = enum.auto()  # the address below which the C stack is too full
    EXIT = enum.auto()  # the number of the one that is being taken, and otherwise zero
    RECORD = enum.auto()  # what the exit has handed over
    OUTER_EXCEPTION = enum.auto()  # the one that was being handled, while compiled code handles another
    COLLECTS = enum.auto()  # The program has the collector turned on.
    WORDS = enum.auto()  # From here on are the values that are being handed over.


class PlanWord(enum.IntEnum):
    SIZE = 0  # of a run's memory, in words
    FUEL = enum.auto()  # for the time between two looks at the clock
    INTERVAL = enum.auto()  # between polls, in nanoseconds
    EXITS = enum.auto()  # an array with the address of each one's kinds of words
    FACTS = enum.auto()
    FACTS_END = enum.auto()
    NAMESPACES = enum.auto()  # an array of the dicts that facts are about, which ends with zero
    WITNESSES = enum.auto()
    UNWITNESSED = enum.auto()
    MOST_EMPTIED = enum.auto()  # To look at more items would take longer than to check the facts again.


def get(b: Builder, run: Value, word: int, kind: Type = I64) -> Value:
    return b.read(run, 8 * word, _name_of(word), kind)


def put(b: Builder, run: Value, word: int, value: Operand) -> None:
    b.write(run, 8 * word, _name_of(word), value)


def _name_of(word: int) -> str:
    return RunWord(min(word, RunWord.WORDS)).name


def planned(b: Builder, run: Value, word: PlanWord) -> Value:
    return b.read(get(b, run, RunWord.PLAN), 8 * word, "plan")


@contextlib.contextmanager
def each_namespace(b: Builder, run: Value) -> Iterator[Value]:
    at = b.variable(I64, planned(b, run, PlanWord.NAMESPACES))
    with b.leavable(repeats=True) as loop:
        b.break_if(b.eq(namespace := b.read(b.get(at), 0, "plan"), 0), loop)
        b.set(at, b.add(b.get(at), 8))
        yield namespace


def hold_collections(b: Builder, run: Value) -> None:
    """In 3.11 any new container may start a collection, and so run finalizers. Polls start them instead."""
    if COLLECTS_ON_ALLOCATION:
        put(b, run, RunWord.COLLECTS, api(b, "PyGC_Disable", gives=I32))


def allow_collections(b: Builder, run: Value) -> None:
    if COLLECTS_ON_ALLOCATION:
        with b.when(b.ne(get(b, run, RunWord.COLLECTS), 0)):
            b.perform(c_function("PyGC_Enable"))


@contextlib.contextmanager
def python_may_run(b: Builder, run: Value) -> Iterator[None]:
    allow_collections(b, run)
    yield
    hold_collections(b, run)
    put(b, run, RunWord.IS_STALE, 1)
