"""How `auto` keeps a compiled function from being slower: it measures, and spends only what it can afford."""

from __future__ import annotations

import collections
import contextlib
import math
from collections.abc import Iterator

from frametools import payoff
from frametools.guards.watching import clock
from frametools.guards.writer import GENUINE_BUILTINS

# The functions below have to run whatever builtins the program has patched.
globals()["__builtins__"] = GENUINE_BUILTINS


class Account:
    """One function's time, in nanoseconds. Threads may lose an update here, which only delays a decision."""

    def __init__(self) -> None:
        self.allowance: float = payoff.FIRST_ALLOWANCE  # for tracing and compiling
        self.ran = 0  # in calls and loops that were long enough to gain
        # In the present call, machine code has done at least so much of plain Python's work.
        self.covered = 0
        self.has_spent = self.has_put_off = False  # in the present call
        self.saving_for = -math.inf  # the cost of a compilation that has to wait
        self._until = 0  # Time up to here has been counted.

    def note_running(self, started: int, now: int) -> None:
        if now - started > payoff.ENTERING_MACHINE_CODE:
            time = max(now - max(started, self._until), 0)
            self.ran, self._until = self.ran + time, now
            self.allowance += payoff.SHARE_OF_ITS_TIME * time

    def affords(self, cost: float) -> bool:
        self.has_put_off |= cost > self.allowance
        self.saving_for = cost if cost > self.allowance else -math.inf
        return cost <= self.allowance

    def spend(self, time: float) -> None:
        self.allowance -= time
        self.has_spent, self._until = True, clock()


class Race:
    """Keeps to the faster of two ways of doing the same work, and lets the other try now and then."""

    def __init__(self) -> None:
        self.runs_plain = False
        self.plain_times: collections.deque[int] = collections.deque(maxlen=payoff.TIMES_COMPARED)
        self.compiled_times: collections.deque[int] = collections.deque(maxlen=payoff.TIMES_COMPARED)
        self._calls = self._since_change = 0  # in the present turn

    def record(self, time: int, was_plain: bool) -> None:
        mine, other = self.plain_times.copy(), self.compiled_times.copy()  # Other threads may record too.
        if not was_plain:
            mine, other = other, mine
        # A plain call counts only between compiled ones that are alike, as its work may have been other.
        is_alike = mine[-1] / payoff.OTHER_WORK <= time <= mine[-1] * payoff.OTHER_WORK if mine else was_plain
        if not is_alike:
            mine.clear()
            other.clear()
            self._calls = self._since_change = 0
        mine.append(time)
        self._calls += 1
        self._since_change += max(
            time, payoff.ENTERING_MACHINE_CODE
        )  # or tiny calls would take long to add up
        self.plain_times, self.compiled_times = (mine, other) if was_plain else (other, mine)
        if self._is_the_others_turn(min(mine), min(other, default=None), was_plain):
            self.runs_plain, self._calls, self._since_change = not was_plain, 0, 0

    def _is_the_others_turn(self, mine: int, other: int | None, was_plain: bool) -> bool:
        """The first call of a turn finds the processor's caches cold, so short calls get several."""
        if self._calls < payoff.TIMES_COMPARED and self._since_change < payoff.SHORTEST_TURN:
            return False
        if other is None:
            return was_plain or (
                self._calls >= payoff.TIMES_COMPARED and self._since_change > payoff.WARMING_UP
            )
        trial = min(payoff.TIMES_COMPARED * other, other + payoff.SHORTEST_TURN)
        return other < mine or self._since_change > payoff.BETWEEN_TRIALS * trial


class Pace(Race):
    """Whether a function's calls go to its segments or to its real bytecode. The driver times them."""

    def __init__(self) -> None:
        self.start_afresh()

    def start_afresh(self) -> None:
        super().__init__()
        self.account = Account()
        # A plain call that is quicker than this isn't told of, as that would show in its time.
        self.noticed = 0
        self.is_explaining = False  # Then there is all the time in the world.
        self._last_long_call = self._long_calls_in_a_row = 0
        self._needed_in_a_row = 1

    def after_compiled_call(self, started: int) -> None:
        account, now = self.account, clock()
        time, gain = now - started, account.covered - (now - started)
        account.note_running(started, now)
        is_waiting = account.has_put_off and time > payoff.BEFORE_CHANGING_OVER
        if gain > 0:  # There is no need to time the plain call, which may be a hundred times as long.
            account.allowance += gain
        elif not account.has_spent and not is_waiting:
            self.record(time, was_plain=False)
            self.noticed = 0
        account.covered, account.has_spent, account.has_put_off = 0, False, False

    def after_plain_call(self, started: int, number: int) -> None:
        """`number` counts all calls, so a gap shows that there have been short ones."""
        now, is_first = clock(), not self.noticed
        self.account.note_running(started, now)
        self.account.covered, self.noticed = 0, payoff.ENTERING_MACHINE_CODE
        # Short calls are among the long ones, and may be again.
        if is_first and now - started < self.noticed:
            self._needed_in_a_row *= 2
        self._long_calls_in_a_row = self._long_calls_in_a_row + 1 if number == self._last_long_call + 1 else 1
        self._last_long_call = number
        if is_first or self._long_calls_in_a_row >= self._needed_in_a_row:
            self.record(now - started, was_plain=True)

    @property
    def has_lost_on_long_calls(self) -> bool:
        """Then a plain call has to stay plain to its end."""
        return self.runs_plain and min(self.compiled_times, default=0) > payoff.BEFORE_CHANGING_OVER

    @property
    def time_to_trace(self) -> float:
        return math.inf if self.is_explaining else self.account.allowance - payoff.NOT_FOR_TRACING


@contextlib.contextmanager
def explaining(pace: Pace | None) -> Iterator[None]:
    """Has a call go to the segments, and trace and compile whatever it takes."""
    if pace is None:
        yield
        return
    ran_plain, pace.runs_plain, pace.is_explaining = pace.runs_plain, False, True
    try:
        yield
    finally:
        pace.runs_plain, pace.is_explaining = ran_plain, False
