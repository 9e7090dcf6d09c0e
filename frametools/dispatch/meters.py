"""Keeps code with breaks from being slower than plain Python.

Each crossing from one segment to the next costs a few microseconds. That is nothing beside a large array
operation, and many times the cost of a line of scalar code. So each loop that holds a break has a meter, and
so has the function as a whole. Once the crossings have run far ahead of the work in their graphs, it is plain
Python.
"""

from __future__ import annotations

from types import CodeType

from frametools import payoff
from frametools.bytecode.control import loop_bodies
from frametools.bytecode.lowering import lower
from frametools.location import SourceLocation


class Meter:
    def __init__(self) -> None:
        self.is_spent = False
        self._debt = 0

    def charge(self, nanoseconds: int) -> bool:
        """A negative amount is work that has paid. None is saved up, so a change in the data soon shows."""
        self._debt = debt = self._debt + nanoseconds
        if debt < 0:
            self._debt = 0
        self.is_spent = self.is_spent or debt > payoff.MOST_DEBT_OF_CROSSINGS
        return self.is_spent


class Meters:
    """Those of one code object."""

    def __init__(self, code: CodeType) -> None:
        self.of_function = Meter()
        self._code = code
        self._of_loops: dict[int, Meter] = {}  # by the offset of the header

    def around(self, offset: int) -> list[tuple[Meter, frozenset[int]]]:
        """The meter and the body of each loop that holds this offset, from the innermost."""
        loops = [(header, body) for header, body in loop_bodies(self._code).items() if offset in body]
        loops.sort(key=lambda loop: len(loop[1]))
        return [(self._of_loops.setdefault(header, Meter()), body) for header, body in loops]

    def spent_loops(self) -> list[SourceLocation]:
        """The loops whose breaks have cost more than their graphs gained."""
        lowered = lower(self._code)
        spent = [header for header, meter in self._of_loops.copy().items() if meter.is_spent]
        return [lowered.location(lowered.instructions[header]) for header in spent]
