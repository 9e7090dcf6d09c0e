"""Ends waits ahead of time, on paper, and follows a cancellation or an exception from task to task."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import starmap
from math import inf

from frametools.bytecode.ahead import swallows
from frametools.frames.values import Unreadable, Value, attempt
from frametools.frames.views import Frame
from frametools.report.findings.holders import managers_in
from frametools.report.findings.scene import Scene
from frametools.report.findings.wait import Wait
from frametools.report.listing import StackView

_MOST = 2**20
_MOST_CALLBACKS = 64
_MOST_SCOPES = 1000
_CATCHERS = ("TimeoutError", "OSError", "Exception", "BaseException")
# The managers that cancel their block, each with the attribute that is set until the time is up.
_TIMEOUTS = {
    "asyncio.Timeout": "_timeout_handler",
    "async_timeout.Timeout": "_timeout_handler",
    "anyio.CancelScope": "_timeout_handle",
    "gevent.Timeout": "seconds",
}


class Endings:
    """Marks waits as timed, in the table that it is given. `who` will end each, or else a timeout."""

    def __init__(self, scene: Scene, waits: dict[int, Wait]) -> None:
        self._scene, self._waits = scene, waits
        self.callbacks: list[tuple[Value, str]] = []  # Those that a task's end leads to, with whose.
        self.cancelled: set[int] = set()
        self._failed: set[int] = set()
        self._swallows: dict[tuple[int, int, float], bool] = {}

    def mark_timeouts(self) -> None:
        """This alone is cheap enough for a program in which nothing is stuck."""
        stacks = (
            self._scene.stacks[each] for each, wait in self._waits.items() if wait.needs or wait.resource
        )
        self.cancel([each.id for each in stacks if self.has_timeout(each)], "")

    def time_out(self, stack: StackView, who: str) -> None:
        """Does all that the stack's timeout will, if it has one."""
        if self.has_timeout(stack):
            self.cancel([stack.id], "")
            if not any(starmap(self._catches, self._outside_timeouts(stack))):
                self.fail(stack, who)

    @functools.cached_property
    def tasks(self) -> frozenset[int]:
        return frozenset(each.id for each in self._scene.stacks.values() if each.kind == "task")

    @functools.cached_property
    def waiters(self) -> dict[int, list[int]]:
        """By the address of a lock, a future, an event or a queue, the stacks that wait for it.

        A greenlet is also under its own address, and a trio task under those of its cancel scopes.
        """
        waiters: dict[int, list[int]] = {}
        for stack, wait in self._waits.items():
            ends = attempt(_ended_through, self._scene.stacks[stack]) or []
            for address in filter(None, (wait.lock, wait.subject, *(each.address for each in ends))):
                waiters.setdefault(address, []).append(stack)
        return waiters

    def end(self, stacks: Iterable[int], who: str) -> None:
        for stack in stacks:
            if (wait := self._waits.get(stack)) and not wait.is_timed:
                self._waits[stack] = replace(wait, is_timed=True, ended_by=who)

    def cancel(self, stacks: Iterable[int], who: str) -> None:
        """A cancellation is passed on to the tasks that are awaited, and to those in a stack's groups."""
        pending = list(stacks)
        while pending:
            if (stack := self._scene.stacks.get(pending.pop())) is None or stack.id in self.cancelled:
                continue
            self.cancelled.add(stack.id)
            self.end([stack.id], who)
            if (wait := self._waits.get(stack.id)) and wait.lock is None and not wait.shields:
                pending += [each for group in wait.needs for each in group if each in self.tasks]
            with contextlib.suppress(Unreadable):
                pending += [task for each in self._managers(stack) for task in _members(each)]

    def finish(self, stack: StackView, who: str) -> None:
        if stack.loop and stack.value and stack.value.is_a("_asyncio.Task", "asyncio.Task"):
            self.callbacks += ((each, who) for each in attempt(_callbacks, stack.value) or ())

    def fail(self, stack: StackView, who: str) -> None:
        """Follows a task's exception to all whom it will reach."""
        pending = [stack.value] if stack.kind == "task" and stack.value else []
        if stack.value and (scope := attempt(stack.value.get, "_parent_nursery", "cancel_scope")):  # trio's
            self.cancel(self.waiters.get(scope.address, ()), who)
        while pending:
            if (future := pending.pop()).address in self._failed:
                continue
            self._failed.add(future.address)
            for waiter in map(self._scene.stacks.__getitem__, self.waiters.get(future.address, ())):
                self.end([waiter.id], who)
                is_caught = any(self._catches(each, inf) for each in waiter.frames)
                if waiter.loop and waiter.value and not is_caught:
                    pending.append(waiter.value)
            for callback in attempt(_callbacks, future) or ():
                with contextlib.suppress(Unreadable):
                    pending += self._passed_on_by(callback, future, who)

    def _catches(self, frame: Frame, depth: float) -> bool:
        """A `try` counts only if it was entered with the value stack at most so deep."""
        routine = frame.routine
        if self._scene.program.is_standard(routine.filename):
            return False
        if (key := (routine.address, frame.offset, depth)) not in self._swallows:
            self._swallows[key] = swallows(routine.blocks.lowered, frame.offset, _CATCHERS, depth)
        around = (attempt(frame.manager, each) for each in frame.withs() if each.entries.start <= depth)
        return self._swallows[key] or any(each and attempt(_suppresses, each) for each in around)

    def _outside_timeouts(self, stack: StackView) -> Iterator[tuple[Frame, float]]:
        """Inside its block, a timeout is a cancellation, which an ordinary `except` lets through."""
        for frame in stack.frames:
            if attempt(self._timeouts_in, frame):
                direct = (each for each in frame.withs() if _is_a_timeout(attempt(frame.manager, each)))
                yield frame, next(direct, frame.withs()[0]).entries.start
                return
            yield frame, inf

    def _passed_on_by(self, callback: Value, future: Value, who: str) -> list[Value]:
        """The futures that fail when the callback hears of a failure."""
        if callback.cls.key == "method" and (group := callback.at("__self__")).is_a("asyncio.TaskGroup"):
            self.cancel([*_members(group), group.at("_parent_task").address], who)
            return [group.at("_parent_task")]
        if callback.is_a("function") and callback.as_a(str, "__qualname__") == "_run_until_complete_cb":
            # The main task's failure ends the loop, and `asyncio.run` then cancels all the others.
            loop, stacks = future.at("_loop").address, self._scene.stacks.values()
            self.cancel([each.id for each in stacks if each.loop and each.loop.address == loop], who)
            return []
        # This is how the callbacks of `gather` and `shield` know the future that stands for theirs.
        if callback.is_a("function") and (outer := callback.free_variable("outer")):
            keeps_exceptions = callback.free_variable("return_exceptions")
            return [] if keeps_exceptions and keeps_exceptions.plain() else [outer]
        self.callbacks.append((callback, who))
        return []

    def has_timeout(self, stack: StackView) -> bool:
        if stack.kind == "thread" or stack.steps is not None:  # A trio task's wait knows its own deadline.
            return False
        wait = self._waits.get(stack.id)
        if wait and wait.is_timed and wait.needs and not (wait.shields or wait.ended_by):
            return True  # In 3.11, `wait_for` has no manager.
        try:
            is_gevents = stack.kind == "greenlet" and stack.loop is not None
            return any(map(self._timeouts_in, stack.frames)) or (is_gevents and stack.id in self._interrupted)
        except Unreadable:
            return True

    @functools.cached_property
    def _interrupted(self) -> set[int]:
        """The greenlets for which a `gevent.Timeout` is running. It need not be in a block or a variable."""
        module = self._scene.program.module_tables()[0].lookup("gevent.timeout")
        timeouts = self._scene.program.instances(module.at("Timeout")) if module else ()
        return {each.address for timeout in timeouts for each in attempt(_thrown_at, timeout) or ()}

    def _timeouts_in(self, frame: Frame) -> list[Value]:
        return [*filter(_is_a_timeout, managers_in(self._scene.program, frame))] if frame.withs() else []

    def _managers(self, stack: StackView) -> Iterator[Value]:
        for frame in stack.frames:
            if frame.withs():
                yield from managers_in(self._scene.program, frame)


def scopes_around(task: Value) -> Iterator[Value]:
    """The cancel scopes that can end the task's wait, its parents' included."""
    status: Value | None = task.at("_cancel_status")
    for _ in range(_MOST_SCOPES):
        if status is None:
            return
        yield (scope := status.at("_scope"))
        status = None if scope.as_a(bool, "_shield") else status.get("_parent")


def _ended_through(stack: StackView) -> list[Value]:
    if stack.value and stack.steps is not None:
        return [*scopes_around(stack.value)]
    return [*filter(None, [stack.value if stack.kind == "greenlet" else stack.waiter])]


def _suppresses(manager: Value) -> bool:
    classes = manager.at("_exceptions").items(_MOST_CALLBACKS) if manager.is_a("contextlib.suppress") else []
    return any(each.is_a("type") and each.as_class().name in _CATCHERS for each in classes)


def _is_a_timeout(manager: Value | None) -> bool:
    handle = manager.cls.choose(_TIMEOUTS) if manager else None
    return bool(manager and handle and manager.get(handle))


def _thrown_at(timeout: Value) -> list[Value]:
    """A timer has a tuple of arguments only while it runs, and the first of them is the greenlet."""
    timer = timeout.at("timer")
    parts = timer.held() if timer.cls.is_fixed else [each for _, each in timer.fields(_MOST_CALLBACKS)]
    return [first for part in parts if part.is_a("tuple") for first in part.items(1)]


def _members(manager: Value) -> list[int]:
    """The tasks that a `TaskGroup` would cancel. It does that only once."""
    if not manager.is_a("asyncio.TaskGroup") or manager.as_a(bool, "_aborting"):
        return []
    return [task.address for task in manager.at("_tasks").surviving_items(_MOST)]


def _callbacks(future: Value) -> list[Value]:
    """The C class keeps its first callback by itself. The rest are each in a pair with a context."""
    is_in_c = "_asyncio.Future" in future.cls.fixed_keys
    state = future.internals() if is_in_c else {"callbacks": future.get("_callbacks")}
    pairs = state["callbacks"].items(_MOST_CALLBACKS) if state["callbacks"] else []
    return [*filter(None, [state.get("callback")]), *(pair.items(1)[0] for pair in pairs)]
