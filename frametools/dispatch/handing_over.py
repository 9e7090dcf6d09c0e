"""Decides whether a function is the tracer's or the specialiser's.

The tracer has the first try. What it can make no region of goes to the specialiser, at once if no arrays are
in sight, and otherwise once some calls have gained nothing. The specialiser gives back what it can't help.
"""

from __future__ import annotations

import collections
import gc
import itertools
import sys
import types
from collections.abc import Callable
from typing import Any

from frametools import payoff
from frametools.arrays.loaded import has_numpy_2
from frametools.bugs import BugReporter
from frametools.bytecode.code import nested_code
from frametools.bytecode.control import loop_bodies
from frametools.bytecode.gaps import is_a_call
from frametools.bytecode.lowering import lower
from frametools.bytecode.transfers import Transfer
from frametools.dispatch.auto import has_llvmlite
from frametools.dispatch.driver_importlib_bootstrap import MISS
from frametools.dispatch.entries import State
from frametools.dispatch.pacing import Pace
from frametools.forking import import_whole
from frametools.guards.interrupts import reraise_interrupt
from frametools.guards.shelter import sheltered
from frametools.tracer.segment import Capture, Start
from frametools.trackers.core import BreakKind
from frametools.trackers.core.operations import HEAP_TYPE

_TOO_MUCH = (BreakKind.LONG_LOOP, BreakKind.OVER_BUDGET)
_DEEPEST_LOOK, _WIDEST_LOOK = 3, 24  # into a value, for an array
_CALLS_LOOKED_AT = 16
_NO_LLVMLITE = "Machine code needs llvmlite: pip install 'frametools[llvm]'."


class Handover:
    """That of one compiled function. `specialising` does the rest, and is imported only when it is needed."""

    # The function's cache provides these.
    open_first: Callable[[], object]  # It leads the function's calls here.
    import_specialising: Callable[[], types.ModuleType]
    has_python_work: Callable[[], bool]  # Its time may go to its own instructions.
    has_run_graphs: Callable[[], bool]  # that work on arrays, or are machine code

    def __init__(self, name: str, pace: Pace, bugs: BugReporter) -> None:
        self.name, self.pace, self.bugs = name, pace, bugs
        self.specialising: Any = None
        self.start_afresh()

    def start_afresh(self) -> None:
        if self.specialising is not None:
            self.specialising.stop_observing()
        self.specialising, self.is_in_force, self.may_begin = None, False, True
        self.refusal = ""  # why it can't be specialised
        self._has_met_arrays, self._calls_seen = False, 0
        self._time_in_vain = 0
        self._is_open = False
        self.pace.after_call_in_vain = self._after_call_in_vain

    @sheltered
    def begin(self, has_met_arrays: bool = False) -> None:
        """`has_met_arrays` if the tracer has had its try at any that there are."""
        self.may_begin, self._has_met_arrays = False, self._has_met_arrays or has_met_arrays
        self.refusal = _why_impossible()
        if not self.refusal:
            module = self.import_specialising()
            self.specialising = self.specialising or module.Specialising(self)
            self.is_in_force = True
            if not self._is_open:
                self.open_first()

    def give_back(self, reason: str = "") -> None:
        """With a reason, it isn't tried again."""
        self.is_in_force, self.refusal = False, reason

    @sheltered
    def _finds_arrays(self, start: Start, state: State) -> bool:
        return may_use_arrays(start, state)

    def has_come_to_arrays(self, start: Start, state: State) -> bool:
        """For a call that isn't routine.

        The tracer is owed one try at arrays. Looking takes time, so it gets rarer.
        """
        self._calls_seen += 1
        is_due = self._calls_seen <= _CALLS_LOOKED_AT or self._calls_seen.bit_count() == 1
        if self._has_met_arrays or not is_due or not self._finds_arrays(start, state):
            return False
        self._has_met_arrays = True
        return True

    def _after_call_in_vain(self, time: int) -> None:
        if self.is_in_force or self.refusal:
            return
        self._time_in_vain += time
        if self._time_in_vain >= payoff.IN_VAIN_BEFORE_OBSERVING and self.has_python_work():
            self.begin(has_met_arrays=True)

    def segment_at(self, start: Start, is_call: bool) -> Callable[[State], Any]:
        self._is_open |= is_call
        segment: Callable[[State], Any] = (
            self.specialising.segment_at(start, is_call) if self.is_in_force else _miss
        )
        return segment


def _miss(state: State) -> Transfer:
    return MISS


def _why_impossible() -> str:
    if not has_llvmlite():
        return _NO_LLVMLITE
    try:
        checks = import_whole("frametools.native.layouts.object_checks")
        return str(checks.first_problem())
    except Exception as error:
        reraise_interrupt()
        return f"This interpreter's objects can't be read: {error}."


def may_come_to_a_crossing(code: types.CodeType) -> bool:
    """The specialiser takes over only at a loop or a call, so a loop in a property is the tracer's."""
    return bool(loop_bodies(code)) or any(map(is_a_call, lower(code).instructions.values()))


def may_use_arrays(start: Start, state: State) -> bool:
    """A guess, from the values and from the globals that the code names."""
    if not has_numpy_2():
        return False
    numpy, seen = sys.modules["numpy"], set[int]()

    def names_in(code: types.CodeType) -> set[str]:
        return {*code.co_names}.union(*map(names_in, nested_code(code)))

    def leads_to_one(value: Any, depth: int) -> bool:
        kind = type(value)
        if str(kind.__module__).startswith("numpy") or value is numpy:
            return True
        if issubclass(kind, types.ModuleType | types.BuiltinFunctionType):
            return str(getattr(value, "__module__", None) or value.__name__).startswith(("numpy", "scipy"))
        if id(value) in seen or not depth:
            return False
        seen.add(id(value))
        if kind is types.FunctionType:
            parts = [value.__globals__.get(name) for name in names_in(value.__code__)] + [
                *(value.__closure__ or ())
            ]
            return any(leads_to_one(part, depth) for part in parts) if len(seen) < 200 else False
        return any(leads_to_one(part, depth - 1) for part in first_parts(value, _WIDEST_LOOK))

    named = [start.scopes[0].get(name) for name in names_in(start.code)]
    return any(leads_to_one(value, _DEEPEST_LOOK) for value in (*state, *named))


def first_parts(value: Any, most: int) -> list[Any]:
    """Some of what the value holds. It runs no Python code, and takes no longer for a huge container."""
    kind = type(value)
    if kind is list or kind is tuple:
        return [*value[:most]]
    if kind is dict:
        return [*itertools.islice(value.values(), most)]
    is_small = kind is types.CellType or (kind.__flags__ & HEAP_TYPE and not issubclass(kind, _CONTAINERS))
    return gc.get_referents(value)[:most] if is_small else []


_CONTAINERS = (list, tuple, dict, set, frozenset, collections.deque, type)


def is_for_the_specialiser(
    captured: Capture, code: types.CodeType, is_plain_python: bool, steps: int
) -> bool:
    """For a trace that has just ended. `steps` counts those of the function's callees too."""
    nodes, cause = [*captured.graph.walk()], captured.ending.cause
    has_regions = any(node.op == "loop" for node in nodes)
    if is_plain_python:
        is_broken = cause is not None or captured.hazard is not None
        is_too_much = cause is not None and (cause.kind in _TOO_MUCH or steps > payoff.STEPS_WITHOUT_ARRAYS)
        return (
            is_too_much
            or (has_regions and (cause is not None or not has_numpy_2()))
            or (is_broken and bool(loop_bodies(code)))
        )
    makes_arrays = any(node.info is not None and node.info.is_array for node in nodes)
    return cause is not None and cause.kind in _TOO_MUCH and not has_regions and not makes_arrays
