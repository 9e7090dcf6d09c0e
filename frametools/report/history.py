"""What only a series of reports can tell: rates, time left, and an event loop that has stopped turning."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable

from frametools.report.model import Finding, LoopRecord, Report, Stack
from frametools.report.wording import duration

_READINGS = 30  # A rate is the average over at most so many readings, so that it follows a change of pace.


# A loop that may be run again and again can be seen at any item. It is taken to be in one long run once it
# has been seen further on so many times in a row or, if it was never seen to go back, by so many items.
_RISES, _STRIDE = 3, 10


class _Course:
    """The readings of one loop."""

    def __init__(self) -> None:
        self._readings: deque[tuple[float, float]] = deque(maxlen=_READINGS)
        self.moved_at = self._longest_gap = self._pass_began_at = 0.0
        self._item: int | None = None
        self._rises, self._has_restarted = 0, False
        self._signs: object = None

    def add(self, loop: LoopRecord, item: int, signs: object, has_run: bool, now: float) -> None:
        """Fills in the loop's pace. `signs` change when a pass goes on."""
        is_new = self._item is None
        if self._item is not None and item < self._item:
            self._readings.clear()
            self._rises, self._has_restarted = 0, True
        elif self._item is not None and item > self._item:
            self._rises += 1
        if item != self._item:
            self._pass_began_at = now
        is_one_run = not loop.may_restart or self._rises >= _RISES
        if item != self._item or (has_run and (signs != self._signs or not is_one_run)):
            self._longest_gap = 0.0 if is_new else max(self._longest_gap, now - self.moved_at)
            self.moved_at = now
        # Once the inner loop has ended, its share of the pass is still done.
        done = max(item + loop.share, self._readings[-1][1]) if self._readings else item + loop.share
        self._readings.append((now, done))
        self._item, self._signs = item, signs
        then, done_then = self._readings[0]
        # A slow loop is often seen twice at one item. It has stalled once that lasts unusually long.
        if now - self.moved_at > 2 * self._longest_gap:
            loop.rate, loop.seconds_stalled = 0.0, now - self.moved_at
            return
        is_striding = done - done_then >= _STRIDE and not self._has_restarted
        if now > then and done > done_then and (is_one_run or is_striding):
            loop.rate = (done - done_then) / (now - then)
            loop.seconds_left = _time_left(loop, loop.rate, done - item, now - self._pass_began_at)


def _time_left(loop: LoopRecord, rate: float, share: float, spent: float) -> float | None:
    """The pass that has begun counts too. An inner loop says how far it is, or else the time `spent`."""
    if loop.remaining is None or loop.remaining > 1e300:  # A larger one would overflow a float.
        return None
    of_this_pass = (1 - share) / rate if share else 1 / rate - spent
    if of_this_pass <= 0 and not loop.remaining:  # The last pass is overdue.
        return None
    return loop.remaining / rate + max(of_this_pass, 0)


class History:
    """Remembers the reports on one process."""

    def __init__(self) -> None:
        self._courses: dict[Hashable, _Course] = {}
        self._activities: dict[int, tuple[Hashable, Hashable]] = {}
        self._turns: dict[Hashable, float] = {}

    def compare(self, report: Report) -> Report:
        """Fills in what follows from the earlier reports, and returns the same report."""
        courses, turns = dict[Hashable, _Course](), dict[Hashable, float]()
        read = {stack.id: stack for stack in report.stacks if stack.has_values}
        activities = {each: (stack.activity, _work_behind(stack, read)) for each, stack in read.items()}
        for stack in report.stacks:
            if stack.has_values:
                activity, work = activities[stack.id]
                has_run = activity is None or (activity, work) != self._activities.get(stack.id)
                courses |= self._follow_loops(stack, has_run, work, report.clock)
            if stack.turn:
                turns[stack.turn] = self._turns.get(stack.turn, report.clock)
                if turns[stack.turn] < report.clock:
                    _add_blocked_loop(report, stack, stack.turn[0], report.clock - turns[stack.turn])
        self._courses, self._turns, self._activities = courses, turns, activities
        return report

    def _follow_loops(
        self, stack: Stack, has_run: bool, work: Hashable, now: float
    ) -> dict[Hashable, _Course]:
        # A loop is the same run of that loop only while the loops around it are still at the same item.
        # A new thread or task may well have the id of one that has ended.
        around: Hashable = stack.id, stack.native_id, stack.name
        measured: list[tuple[Hashable, LoopRecord, int, int]] = []
        for depth, frame in enumerate(stack.frames):
            for loop in frame.loops:
                key: Hashable = around, loop.location, loop.iterator, loop.unit, loop.position is None
                if (item := _item_of(loop)) is not None:
                    measured.append((key, loop, item, depth))
                around = hash((key, item))
        courses: dict[Hashable, _Course] = {}
        inner: list[object] = [work]
        longest = 0.0
        for key, loop, item, depth in reversed(measured):
            # A pass goes on while the loops inside it do, or the variables of the program's own code change.
            frames = [
                each for each in stack.frames[depth:] if not each.library or each is stack.frames[depth]
            ]
            signs = [*inner, *(each.variables for each in frames)]
            course = courses[key] = self._courses.get(key) or _Course()
            course.add(loop, item, signs, has_run, now)
            inner.append(course.moved_at)
            if loop.seconds_left is not None:  # A loop ends no sooner than those inside it.
                loop.seconds_left = longest = max(loop.seconds_left, longest)
        return courses


def _work_behind(stack: Stack, stacks: dict[int, Stack]) -> Hashable:
    """Something that changes when a task or thread that a loop of this stack waits for gets on."""
    found = dict.fromkeys(stack.helpers if any(frame.loops for frame in stack.frames) else ())
    helpers = [stacks[each] for each in found if each in stacks]
    for helper in helpers:
        helpers += [stacks[each] for each in helper.helpers if each in stacks and each not in found]
        found |= dict.fromkeys(helper.helpers)
    loops = (loop for helper in helpers for frame in helper.frames for loop in frame.loops)
    return hash((*found, *map(_item_of, loops)))


def _item_of(loop: LoopRecord) -> int | None:
    """A number that goes up by one with each pass. None if there is none, or a float can't hold it."""
    item = -loop.remaining if loop.position is None and loop.remaining is not None else loop.position
    return item if item is not None and abs(item) < 2**52 else None


def _add_blocked_loop(report: Report, thread: Stack, culprit: int, seconds: float) -> None:
    if any(thread.id in each.stacks and each.kind != "blocked" for each in report.findings):
        return
    task = next((each for each in report.stacks if each.id == culprit and each is not thread), None)
    who = f"{task.kind} {task.name}" if task else "a callback"
    message = f"Event loop blocked: {who} has kept thread {thread.name} to itself for {duration(seconds)}."
    report.findings.append(Finding("event-loop-blocked", message, list(dict.fromkeys([culprit, thread.id]))))
