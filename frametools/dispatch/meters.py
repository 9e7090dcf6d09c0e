"""Keeps code with breaks from being slower than plain Python.

Each crossing from one segment to the next costs a few microseconds. That is nothing beside a large array
operation, and many times the cost of a line of scalar code. So each loop that holds a break has a meter, and
so has the function as a whole. Once the crossings have run far ahead of the work in their graphs, it is plain
Python.
"""

from __future__ import annotations

COST_OF_A_CROSSING = 3e-5  # seconds of work that make up for one. It is ten times what one takes.
_PATIENCE = 200 * COST_OF_A_CROSSING


class Meter:
    def __init__(self) -> None:
        self.is_spent = False
        self._debt = 0.0

    def charge(self, seconds: float) -> bool:
        """A negative amount is work that has paid. None is saved up, so a change in the data soon shows."""
        self._debt = debt = self._debt + seconds
        if debt < 0:
            self._debt = 0.0
        self.is_spent = self.is_spent or debt > _PATIENCE
        return self.is_spent
