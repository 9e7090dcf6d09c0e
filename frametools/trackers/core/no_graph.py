"""The parts of a `tx` that has no interpreter behind it, and so neither a budget nor a graph."""

from __future__ import annotations

from typing import Any

from frametools.graph import Node, ValueInfo
from frametools.guards import Source
from frametools.trackers.core.break_kinds import BreakKind
from frametools.trackers.core.failures import unsupported


class NoBudget:
    def spend(self, steps: int = 1) -> None:
        pass

    def foresee(self, seconds: float) -> None:
        pass


class NoGraph:
    """It refuses what only a graph could do, and leaves every object to the log of side effects."""

    copies_inputs = False

    def is_dynamic(self, source: Source) -> bool:
        return False

    def add_input(self, source: Source, value: object, info: ValueInfo) -> Node:
        return Node("input", name=str(source), info=info)

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise unsupported(BreakKind.NEEDS_AN_INTERPRETER, "an operation that goes into a graph")

    def _decline(self, *args: Any, **kwargs: Any) -> Any:
        return None

    input_for = record = require_copies = enter_errstate = leave_errstate = _refuse
    store = append = pick = whole = defer = _decline
