"""Keeps an eye on a segment's guards while its graph runs.

Guards are checked once, but a graph may run for hours, and a signal handler or another thread may change what
they stand for. So such a graph is given a `Watch`. It tells the watch of each *safepoint* that it passes: a
moment at which real bytecode could take over. And it *polls* now and then, which checks the guards again. If
one has failed, `Leave` ends the graph, and the call goes on from the last safepoint.
"""

from __future__ import annotations

import operator
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from frametools.guards.guard import Guard
from frametools.guards.guard_set import Fetcher
from frametools.guards.interrupts import reraise_interrupt
from frametools.guards.sources import Source
from frametools.guards.values import same_value
from frametools.guards.writer import GENUINE_BUILTINS, Writer, define

# The functions below have to run whatever builtins the program has patched.
globals()["__builtins__"] = GENUINE_BUILTINS

clock = time.perf_counter_ns
POLL_INTERVAL = 1_000_000  # nanoseconds
# If the guards are slow to check, polls come so rarely that they take this part of the time.
_POLLS_SHARE = 20


class Leave(BaseException):
    """Ends a graph, so that real bytecode goes on from its last safepoint."""


class Datum(NamedTuple):
    """A value that is read as `getter(owner, key)`, which runs only C code. The graph may store to it."""

    source: Source
    getter: Callable[[Any, Any], Any]
    key: Any
    setter: Callable[[Any, Any, Any], None] | None


@dataclass(eq=False)
class Watchlist:
    """What is the same for each call of a segment. A call's `known` has the value of each of `sources`."""

    sources: list[Source]
    data: list[Datum]  # Those that the graph stores to come first.

    def __post_init__(self) -> None:
        self.index = {source: number for number, source in enumerate(self.sources)}
        self.getters = [each.getter for each in self.data]
        self.setters = [each.setter for each in self.data]
        self.keys = [each.key for each in self.data]
        self.owners = [self.index[each.source.parents[0]] for each in self.data]
        self.values = [self.index[each.source] for each in self.data]

    def compile_check(self, guards: list[Guard], settled: set[Source], compared: list[Source]) -> None:
        """`settled` sources aren't read again. `compared` ones are, and must be what they were."""
        out = Writer()
        before = {source: out.names.fresh(f"{source} before") for source in self.sources}
        fetcher = Fetcher(out, {source: before[source] for source in settled})
        now = {source: fetcher.reserve(source) for source in compared}
        lines = [f"{''.join(f'{name}, ' for name in before.values())}= known"]
        lines += fetcher.check(guards, "return False")
        for source, name in now.items():
            is_same = f"{name} is {before[source]} or {out.constant(same_value)}({name}, {before[source]})"
            lines.append(f"if not ({is_same}): return False")
        name = out.names.fresh("still holds")
        self.holds = out.compile(name, define(name, ["known"], [*lines, "return True"]))


class Watch:
    """That of one call.

    `point` is the last safepoint: a tuple of its description and its values, or else a function that gives
    one. None stands for the segment's start.
    """

    def __init__(self, watchlist: Watchlist, known: tuple[Any, ...]) -> None:
        self.watchlist, self.known = watchlist, known
        self.point: Any = None
        self.due = clock() + POLL_INTERVAL
        self.is_past_its_point = False  # The call has since done what can't be done again.
        self.after_poll: Callable[[Watch], None] | None = None  # It may leave the graph.
        # What reads the settings that the back end relies on, and what it gave at the start.
        self.settings: tuple[Callable[[], object], object] | None = None
        self.owners = list(map(known.__getitem__, watchlist.owners))
        self.held = list(map(known.__getitem__, watchlist.values))  # what the graph takes each datum to be

    @property
    def header(self) -> object:
        """The last safepoint's description if it begins a pass of a loop, or else None."""
        return self.point[0] if type(self.point) is tuple and self.point[0].is_header else None

    def poll(self) -> None:
        started = clock()
        if not self.watchlist.holds(self.known) or self._has_changed():
            raise Leave
        if self.settings is not None and self.settings[0]() != self.settings[1]:
            raise Leave
        self.due = started + max(POLL_INTERVAL, _POLLS_SHARE * (clock() - started))
        if self.after_poll is not None:
            self.after_poll(self)

    def forget(self) -> None:
        """A traceback may keep the watch long after the call has left, and must not keep its objects."""
        self.point, self.known, self.owners, self.held = None, (), [], []

    def end_soon(self) -> None:
        self.after_poll, self.due = _leave_at_a_header, 0

    def _has_changed(self) -> bool:
        """C code reads all the data in one step, and no other thread runs between that and the return."""
        found = map(operator.call, self.watchlist.getters, self.owners, self.watchlist.keys)
        try:
            return False in map(operator.is_, found, self.held)
        except (LookupError, AttributeError, ValueError):  # One has been deleted.
            reraise_interrupt()
            return True

    def store(self, number: int, value: Any) -> None:
        """The value may stem from what the datum was, so this must not overwrite another's update."""
        setter, owner, key = self.watchlist.setters[number], self.owners[number], self.watchlist.keys[number]
        assert setter is not None
        if self._has_changed():
            raise Leave
        self.held[number] = value
        setter(owner, key, value)


def _leave_at_a_header(watch: Watch) -> None:
    if watch.header is not None:
        raise Leave
