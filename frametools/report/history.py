"""What only a series of reports can tell: rates, time left, and an event loop that has stopped turning."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable

from frametools.report.model import Finding, LoopRecord, Report, Stack
from frametools.report.wording import duration

_READINGS = 30  # A rate is the average over at most so many readings, so that it follows a change of pace.


class _Course:
    """The readings of one run of one loop."""

    def __init__(self) -> None:
        self._readings: deque[tuple[float, int]] = deque(maxlen=_READINGS)
        self._moved_at = self._longest_gap = 0.0
        self._state: object = None

    def add(self, loop: LoopRecord, done: int, variables: dict[str, str], now: float) -> None:
        # The position of a source behind the iterator can stand still for many passes of the loop. Then the
        # frame's variables show that those go on.
        state = done, None if loop.is_exact else variables
        if state != self._state:
            self._longest_gap = max(self._longest_gap, now - self._moved_at) if self._readings else 0.0
            self._state, self._moved_at = state, now
        if self._readings and done < self._readings[-1][1]:  # The loop has started again.
            self._readings.clear()
        self._readings.append((now, done))
        # A slow loop is often seen twice at one item. It has stalled once that lasts unusually long.
        if now - self._moved_at > 2 * self._longest_gap:
            loop.rate, loop.seconds_stalled = 0.0, now - self._moved_at
            return
        then, done_then = self._readings[0]
        if now <= then or done == done_then:
            return
        loop.rate = (done - done_then) / (now - then)
        if loop.remaining is not None and loop.remaining < 1e300:  # A larger one would overflow a float.
            loop.seconds_left = loop.remaining / loop.rate


class History:
    """Remembers the reports on one process."""

    def __init__(self) -> None:
        self._courses: dict[Hashable, _Course] = {}
        self._turns: dict[Hashable, float] = {}

    def compare(self, report: Report) -> Report:
        """Fills in what follows from the earlier reports, and returns the same report."""
        courses, turns = dict[Hashable, _Course](), dict[Hashable, float]()
        for stack in report.stacks:
            # A loop is the same run of that loop only while the loops around it are still at the same item.
            around: Hashable = stack.id
            for frame, loop in ((each, loop) for each in stack.frames for loop in each.loops):
                key = around, loop.location, loop.iterator, loop.unit, loop.position is None
                done = loop.position
                if done is None and loop.remaining is not None:
                    done = -loop.remaining  # Only its changes matter.
                if done is not None:
                    courses[key] = self._courses.get(key) or _Course()
                    courses[key].add(loop, done, frame.variables, report.clock)
                around = hash((key, done))
            if stack.turn:
                turns[stack.turn] = self._turns.get(stack.turn, report.clock)
                if turns[stack.turn] < report.clock:
                    _add_blocked_loop(report, stack, stack.turn[0], report.clock - turns[stack.turn])
        self._courses, self._turns = courses, turns
        return report


def _add_blocked_loop(report: Report, thread: Stack, culprit: int, seconds: float) -> None:
    if any(thread.id in each.stacks and each.kind != "blocked" for each in report.findings):
        return
    task = next((each for each in report.stacks if each.id == culprit and each is not thread), None)
    who = f"task {task.name}" if task else "a callback"
    message = f"Event loop blocked: {who} has kept thread {thread.name} to itself for {duration(seconds)}."
    report.findings.append(Finding("event-loop-blocked", message, list(dict.fromkeys([culprit, thread.id]))))
