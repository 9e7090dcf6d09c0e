"""Has each object whose death the program can notice die on time.

A segment holds the values that it started with, and those that it read, until it ends. So an instruction that
may let go of such an object's last reference runs as real bytecode. That is no break. It is found out at the
next cut, by what the outermost frame no longer holds, or by what a write has replaced.
"""

from __future__ import annotations

import gc
import types
import weakref
from collections.abc import Iterable
from typing import Any

from frametools.guards import DerivedSource, GuardKind
from frametools.guards.values import MISSING, Pin, find_in_class, is_atom, is_one_of
from frametools.tracer.planning.plans import Ending
from frametools.tracer.planning.reasons import Abandon, MustEnd
from frametools.tracer.state.frame import TracedFrame
from frametools.tracer.state.sharing import Hazards
from frametools.trackers import CellTracker
from frametools.trackers.core import Tracker, Tx

_DEEPEST = 4  # references away from an object that is dropped, to look for finalizers
_MOST_PARTS = 200  # that are looked at in all
_LONG_LIVED = (type, types.ModuleType, types.CodeType)
_FUNCTIONS = (types.FunctionType, types.BuiltinFunctionType)
_weak_offset = vars(type)["__weakrefoffset__"].__get__


class Lifetimes:
    def __init__(self, tx: Tx, hazards: Hazards, is_whole: bool) -> None:
        self._tx, self._hazards, self._is_whole = tx, hazards, is_whole
        self._roots: dict[int, Tracker] = {}  # the values that the segment started with and still has, by id
        self._at_risk: set[int] = set()  # the ids of objects that only what the trace did keeps alive
        self._is_resumed = False  # It starts in the middle of the function.
        self._replaced: list[tuple[object, Tracker | None]] = []  # by writes since the last cut

    def note_replaced(self, old: object, tracker: Tracker | None) -> None:
        self._replaced.append((old, tracker))

    def check(self, frame: TracedFrame, cut: int, is_stop: bool) -> None:
        """Is called before each cut is counted, so a break in here belongs to the instruction before it."""
        held = _existing_values(frame)
        if cut == 0:
            self._roots = held
            self._is_resumed = frame.offset > _first_cut(frame)
        dropped = [self._roots.pop(key) for key in list(self._roots) if key not in held]
        replaced, self._replaced = self._replaced, []
        for old, tracker in [*replaced, *((each.value, each) for each in dropped)]:
            if _death_is_seen(old, self._roots):
                self._at_risk.add(id(old))
            elif tracker is not None:
                self._guard_unseen(tracker)
        stored = set()
        if self._at_risk:
            changed = self._tx.side_effects.modified
            stored = _reached_from(part for each in changed for part in each.references())
            if self._at_risk - stored - _reached_from([*frame.slots, *frame.stack]):
                self._run_for_real(cut - 1)
        is_return = any(op.name == "return" for op in frame.instruction.ops) and not is_stop
        if is_return and (self._at_risk - stored or self._has_deaths_in_order()):
            self._run_for_real(cut)

    def _has_deaths_in_order(self) -> bool:
        """A frame that returns drops its variables in their order, and a state in another.

        A call's own arguments are passed over, as its caller nearly always holds them too.
        """
        roots = self._roots
        return self._is_resumed and sum(_death_is_seen(each.value, roots) for each in roots.values()) > 1

    def _run_for_real(self, cut: int) -> None:
        """A segment that has to be traced whole leaves this to its pieces."""
        hazard = self._hazards.note_real_instruction(cut)
        if not self._is_whole:  # An earlier hazard goes first, as it may reach over this instruction.
            raise Abandon(MustEnd(hazard.cut, Ending(None, hazard.real, hazard.is_in_callee)))

    def _guard_unseen(self, tracker: Tracker) -> None:
        """On a later call, another object may be dropped here. Its parts aren't guarded, as that is slow."""
        source, kind = tracker.source, type(tracker.value)
        if source is None or issubclass(kind, _LONG_LIVED + _FUNCTIONS):
            return
        self._tx.guard(source, GuardKind.TYPE, Pin(kind))
        if _weak_offset(kind):
            count = DerivedSource("weakref.getweakrefcount({})", weakref.getweakrefcount, (source,))
            self._tx.guard(count, GuardKind.VALUE, 0)


def _reached_from(trackers: Iterable[Any]) -> set[int]:
    """The ids of the existing objects that these are, or lead to through new ones."""
    pending, seen = [each for each in trackers if each is not None], set()
    while pending:
        if (each := pending.pop()) not in seen:
            seen.add(each)
            if each.source is None:
                pending += each.references()
    return {id(each.value) for each in seen if each.source is not None}


def _first_cut(frame: TracedFrame) -> int:
    return min(offset for offset, each in frame.lowered.instructions.items() if not each.skippable)


def _existing_values(frame: TracedFrame) -> dict[int, Tracker]:
    entries = [*frame.slots, *frame.stack]
    entries += [each.contents for each in frame.slots if type(each) is CellTracker and each.source is None]
    return {id(each.value): each for each in entries if each is not None and each.source is not None}


def _death_is_seen(value: object, held: dict[int, Tracker]) -> bool:
    """Whether it, or a part of it that isn't `held` too, has a finalizer or a weak reference."""
    level: list[Any] = [value]
    for _ in range(_DEEPEST):
        level = [each for each in level if not is_atom(each) and not issubclass(type(each), _LONG_LIVED)]
        for each in level:
            has_finalizer = find_in_class(type(each), "__del__") is not MISSING
            if (has_finalizer or weakref.getweakrefcount(each)) and (each is value or id(each) not in held):
                return True
        level = [part for each in level if id(each) not in held for part in _parts(each)][:_MOST_PARTS]
    return False


def _parts(value: Any) -> list[Any]:
    kind = type(value)
    if issubclass(kind, _FUNCTIONS):  # Its globals live on.
        return list(getattr(value, "__closure__", None) or ())
    if is_one_of(kind, list, tuple):
        return list(value[:_MOST_PARTS])
    is_big = is_one_of(kind, dict, set) and len(value) > _MOST_PARTS
    return [] if is_big else gc.get_referents(value)
