"""How `auto` keeps a compiled function from being slower: it measures, and spends only what it can afford."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator

from frametools import payoff
from frametools.guards.watching import clock
from frametools.guards.writer import GENUINE_BUILTINS

# The functions below have to run whatever builtins the program has patched.
globals()["__builtins__"] = GENUINE_BUILTINS


class Account:
    """One function's time, in nanoseconds. Threads may lose an update here, which only delays a decision."""

    def __init__(self) -> None:
        self.allowance: float = payoff.FIRST_ALLOWANCE  # for tracing and compiling
        self.saving_for: float | None = None  # the allowance that a trace or a compilation is waiting for
        self.ran = 0  # in calls and loops that were long enough to gain
        # In the present call, machine code has done at least so much of plain Python's work.
        self.covered = 0
        self.has_spent = False  # in the present call
        self._until = 0  # Time up to here has been counted.

    def note_running(self, started: int, now: int) -> None:
        if now - started > payoff.ENTERING_MACHINE_CODE:
            time = max(now - max(started, self._until), 0)
            self.ran, self._until = self.ran + time, now
            self.allowance += payoff.SHARE_OF_ITS_TIME * time

    def ask_for(self, cost: float) -> bool:
        """Says whether there is so much. If not, it saves for that."""
        self.saving_for = cost if cost > self.allowance else None
        return self.saving_for is None

    def spend(self, time: float) -> None:
        self.allowance -= time
        self.has_spent, self._until = True, clock()


class Race:
    """Keeps to the faster of two ways of doing the same work, and lets the other have a turn now and then.

    Calls may differ in size, so it goes by the mean time of each *batch* of them.
    """

    def __init__(self) -> None:
        self.runs_plain = False
        self.means: dict[bool, tuple[float, ...]] = {True: (), False: ()}  # the latest, by `runs_plain`
        self._calls = self._time = self._covered = 0  # of the present batch
        self._turn = 0  # how long it has been

    def record(self, time: int, calls: int = 1, covered: int = 0) -> None:
        calls, time, covered = self._calls + calls, self._time + time, self._covered + covered
        # The driver's own work on a compiled call isn't timed, and tiny calls would take long to add up.
        length = time if self.runs_plain else max(time, calls * payoff.ENTERING_MACHINE_CODE)
        if length < payoff.A_BATCH:
            self._calls, self._time, self._covered = calls, time, covered
            return
        self._calls = self._time = self._covered = 0
        # A long call that has gained needn't be timed the plain way, which may take a hundred times as long.
        margin = payoff.SURE_GAIN if time < calls * payoff.BEFORE_CHANGING_OVER else 1
        if covered > margin * time:
            self._turn = 0
            return
        self._note_mean(max(time / calls, 1))
        self._turn += length
        if self._is_turn_over():
            self.change_sides()

    def change_sides(self) -> None:
        self.runs_plain = not self.runs_plain
        self._calls = self._time = self._covered = self._turn = 0

    def _note_mean(self, mean: float) -> None:
        """A plain batch counts only between compiled ones that are alike, as its work may have been other."""
        mine = self.means[self.runs_plain]
        is_alike = 1 / payoff.OTHER_WORK <= mean / mine[-1] <= payoff.OTHER_WORK if mine else self.runs_plain
        if not is_alike:
            self.means = {True: (), False: ()}
        self.means[self.runs_plain] = (*self.means[self.runs_plain], mean)[-payoff.BATCHES_COMPARED :]

    def _is_turn_over(self) -> bool:
        mine, other = self.means[self.runs_plain], self.means[not self.runs_plain]
        is_short = min(mine, default=0) < payoff.ENTERING_MACHINE_CODE
        if self.runs_plain and is_short:
            return False
        if not other:
            return self.runs_plain or len(mine) == payoff.BATCHES_COMPARED
        # Short calls lose much on the wrong side, so they don't wait for as long.
        trial = payoff.A_BATCH if is_short else max(*other, payoff.A_BATCH)
        return min(other) < min(mine, default=0) or self._turn > payoff.BETWEEN_TRIALS * trial


class Pace(Race):
    """Whether a function's calls go to its segments or to its real bytecode. The driver times them."""

    def __init__(self) -> None:
        # It hears of a call that was long, and had no machine code.
        self.after_call_in_vain: Callable[[int], None] = lambda time: None
        self.start_afresh()

    def start_afresh(self) -> None:
        super().__init__()
        self.account = Account()
        self.is_explaining = False  # Then there is all the time in the world.
        self._last_number = 0

    def after_compiled_call(self, started: int) -> None:
        account, now = self.account, clock()
        account.note_running(started, now)
        account.allowance += max(account.covered - (now - started), 0)
        if not account.has_spent and not self.runs_plain:
            self.record(now - started, covered=account.covered)
            if not account.covered and now - started > payoff.ENTERING_MACHINE_CODE:
                self.after_call_in_vain(now - started)
        account.covered, account.has_spent = 0, False

    def after_plain_call(self, started: int, number: int) -> None:
        """It isn't told of short calls, as that would show in their time. `number` counts them too."""
        account, now = self.account, clock()
        account.note_running(started, now)
        if self.runs_plain and account.saving_for is not None and account.allowance >= account.saving_for:
            account.saving_for, self.means = None, {True: (), False: ()}
            self.change_sides()
        elif self.runs_plain and not account.has_spent:
            self.record(
                now - started, calls=min(max(number - self._last_number, 1), payoff.MOST_CALLS_UNSEEN)
            )
        account.covered, account.has_spent, self._last_number = 0, False, number

    @property
    def shuts_gates(self) -> bool:
        """Whether a call that is in real bytecode should stay there, however long its loop runs."""
        account = self.account
        if account.saving_for is not None:  # A trace of the way in would use up what has been saved.
            return account.allowance < account.saving_for + payoff.NOT_FOR_TRACING
        return self.runs_plain and min(self.means[False], default=0) > payoff.BEFORE_CHANGING_OVER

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
