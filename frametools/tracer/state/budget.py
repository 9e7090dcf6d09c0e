"""How much work one attempt may do. Past a limit it breaks, and the code runs as plain Python."""

from __future__ import annotations

import time
from collections.abc import Callable

from frametools import payoff
from frametools.errors import GraphBreak
from frametools.tracer.planning.plans import Lessons, Request

MOST_STEPS = 20_000  # instructions and iterator steps in one segment
MOST_STEPS_WHOLE = 80_000  # the same, where a break would be an error
MOST_NODES = 10_000
DEEPEST_INLINING = 40
_STEPS_BETWEEN_LOOKS = 32  # at the clock
_STEPS_TO_START = 50  # what setting up and compiling a trace counts for


class OutOfTime(BaseException):
    """The request's deadline has passed. No handler for the traced code's errors takes this."""


class Budget:
    """`blame` makes the break for a limit that has been passed, and is told which."""

    def __init__(self, lessons: Lessons, request: Request, blame: Callable[[str], GraphBreak]) -> None:
        self._lessons, self._blame = lessons, blame
        self._steps_left = MOST_STEPS_WHOLE if request.whole else MOST_STEPS
        self._deadline, self._next_look = request.deadline, lessons.steps
        self._is_brief, self._nodes_left = request.is_brief, MOST_NODES
        lessons.steps += _STEPS_TO_START

    def spend(self, steps: int = 1) -> None:
        self._steps_left -= steps
        self._lessons.steps += steps
        if self._steps_left < 0:
            raise self._blame("too many steps")
        if self._lessons.steps >= self._next_look:
            self._next_look = self._lessons.steps + _STEPS_BETWEEN_LOOKS
            self.foresee(0)

    def foresee(self, seconds: float) -> None:
        is_long = (
            self._lessons.steps > payoff.STEPS_WITHOUT_ARRAYS or seconds * 1e9 > payoff.LOADING_WITHOUT_ARRAYS
        )
        if (self._is_brief and is_long) or time.thread_time() + seconds > self._deadline:
            raise OutOfTime(seconds)

    def spend_node(self) -> None:
        self._nodes_left -= 1
        if self._nodes_left < 0:
            raise self._blame(f"more than {MOST_NODES:,} nodes")

    def check_depth(self, depth: int) -> None:
        if depth > DEEPEST_INLINING:
            raise self._blame(f"calls nested more than {DEEPEST_INLINING} deep")
