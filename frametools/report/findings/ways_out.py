"""Finds what will end a wait although all who hold what it needs are stuck. Such a wait is no deadlock.

It may be a timeout, a timer, a signal's handler, another stack, or the failure of a task beside it.
"""

from __future__ import annotations

import contextlib
import functools
import signal
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import replace

from frametools.frames.values import Unreadable, Value, attempt
from frametools.report.findings.holders import managers_in
from frametools.report.findings.intents import Intent, Intents
from frametools.report.findings.scene import Scene, Wait
from frametools.report.listing import StackView, is_reporter, persistently

_MOST = 2**20
_MOST_CALLBACKS = 64
_SIGALRM = 14
_ENOUGH_ALIKE = 32  # If so many tasks at one line have no intent, then nor have the others there.
# The managers that cancel their block, each with the attribute that is set until the time is up.
_TIMEOUTS = {
    "asyncio.Timeout": "_timeout_handler",
    "async_timeout.Timeout": "_timeout_handler",
    "anyio.CancelScope": "_timeout_handle",
}


class WaysOut:
    """Marks such waits as timed, in the table that it is given."""

    def __init__(self, scene: Scene, waits: dict[int, Wait]) -> None:
        self._scene, self._waits, self._intents = scene, waits, Intents(scene.program)
        self._cancelled: set[int] = set()
        self._failed: set[int] = set()
        self._idle: Counter[object] = Counter()  # By position, the tasks that had no intent.

    def mark_timeouts(self) -> None:
        """This alone is cheap enough for a program in which nothing is stuck."""
        stacks = (self._scene.stacks[each] for each, wait in self._waits.items() if wait.needs)
        self._cancel([each.id for each in stacks if self._has_timeout(each)], "")

    def mark_the_rest(self, stuck: Callable[[], Container[int]]) -> None:
        """`stuck` gives those who can't go on as the table now stands. One that is freed may free more."""
        for number, handler in self.signal_handlers:
            self._consider_handler(number, handler)
        pending, loops = list(self._scene.stacks.values()), list(self._scene.loops.values())
        while True:
            still_stuck = stuck()
            if not (free := [each for each in pending if each.id not in still_stuck]):
                return
            pending = [each for each in pending if each.id in still_stuck]
            for stack in free:
                self._consider_stack(stack)
            for loop in [each for each in loops if self._scene.thread_of(each) not in still_stuck]:
                loops.remove(loop)
                for handle in persistently(functools.partial(_timers, loop)):
                    self._carry_out(self._intents.of_callback(handle), "a timer", may_cancel=True)

    @functools.cached_property
    def signal_handlers(self) -> list[tuple[int, Value]]:
        """Those that the program has written, with their signals."""
        program = self._scene.program
        found = list(program.signal_handlers().items())
        for loop in self._scene.loops.values():
            with contextlib.suppress(Unreadable):
                table = loop.at("_signal_handlers").entries(_MOST_CALLBACKS)
                found += [(number.as_a(int), handle) for number, handle in table]

        def is_programs(handler: Value) -> bool:
            function = handler.at("__func__") if handler.cls.key == "method" else handler
            if function.is_a("function"):
                return not is_reporter(program.routine_of(function).filename)
            name = handler.get("__name__") if handler.is_a("builtin_function_or_method") else None
            return not handler.is_a("int") and not (name and name.plain() == "default_int_handler")

        return [(number, handler) for number, handler in found if attempt(is_programs, handler)]

    def _consider_handler(self, number: int, handler: Value) -> None:
        """Nearly every server has a handler that cancels its tasks or raises, to be shut down by. That is no
        way out of a deadlock, unless the signal is the alarm, which a program sends to itself.
        """
        intent, is_alarm = self._intents.of_callback(handler), number == _SIGALRM
        names = {each.value: each.name for each in signal.Signals}
        who = f"the handler of {names.get(number, f'signal {number}')}"
        self._carry_out(intent, who, may_cancel=is_alarm)
        if is_alarm and intent.may_raise and not handler.is_a("asyncio.Handle"):
            self._end([each.id for each in self._scene.threads if each.thread and each.thread.is_main], who)

    def _consider_stack(self, stack: StackView) -> None:
        who = f"{stack.kind} {stack.name}"
        if stack.id in self._cancelled or self._has_timeout(stack):
            self._cancel([stack.id], "")
            self._fail(stack, who)
        if stack.kind == "task" and self._idle[position := stack.position()] >= _ENOUGH_ALIKE:
            return
        wait = self._waits.get(stack.id)
        is_quiet = stack.id not in self._cancelled and (wait is None or wait.is_sleep)
        intent = attempt(self._intents.of_stack, stack.frames, not is_quiet) or Intent()
        # Most programs cancel their tasks once they are told to stop, or once their event loop has ended.
        is_due = wait.is_timed if wait else not self._scene.is_reporting(stack)
        self._carry_out(intent, who, may_cancel=is_due and stack.id not in self._scene.loop_threads)
        if intent.must_raise and is_due:
            self._fail(stack, who)
        if stack.kind == "task" and not intent.does_anything():
            self._idle[position] += 1

    def _carry_out(self, intent: Intent, who: str, may_cancel: bool) -> None:
        for lock in intent.released_for_others:
            self._end(self._waiters.get(lock, ()), who)
        if not may_cancel:
            return
        for future in intent.ended:
            self._cancel([future, *self._waiters.get(future, ())], who)
        if intent.ends_all_tasks:
            self._cancel([each.id for each in self._scene.stacks.values() if each.kind == "task"], who)

    @functools.cached_property
    def _waiters(self) -> dict[int, list[int]]:
        """By the address of a lock or a future, the stacks that wait for it."""
        waiters: dict[int, list[int]] = {}
        for stack, wait in self._waits.items():
            awaited = self._scene.stacks[stack].waiter
            for address in filter(None, (wait.lock, wait.future, awaited.address if awaited else None)):
                waiters.setdefault(address, []).append(stack)
        return waiters

    def _end(self, stacks: Iterable[int], who: str) -> None:
        for stack in stacks:
            if (wait := self._waits.get(stack)) and not wait.is_timed:
                self._waits[stack] = replace(wait, is_timed=True, ended_by=who)

    def _cancel(self, stacks: Iterable[int], who: str) -> None:
        """A cancellation is passed on to the tasks that are awaited, and to those in a stack's groups."""
        pending = list(stacks)
        while pending:
            if (stack := self._scene.stacks.get(pending.pop())) is None or stack.id in self._cancelled:
                continue
            self._cancelled.add(stack.id)
            self._end([stack.id], who)
            if (wait := self._waits.get(stack.id)) and wait.lock is None and not wait.shields:
                pending += [each for group in wait.needs for each in group if self._is_task(each)]
            with contextlib.suppress(Unreadable):
                pending += [task for each in self._managers(stack) for task in _members(each)]

    def _fail(self, stack: StackView, who: str) -> None:
        """Follows a task's exception through its callbacks, to all whom it will reach."""
        pending = [stack.value] if stack.kind == "task" and stack.value else []
        while pending:
            if (future := pending.pop()).address in self._failed:
                continue
            self._failed.add(future.address)
            for waiter in self._waiters.get(future.address, ()):
                self._end([waiter], who)
                pending += filter(None, [self._scene.stacks[waiter].value] if self._is_task(waiter) else [])
            for callback in attempt(_callbacks, future) or ():
                with contextlib.suppress(Unreadable):
                    pending += self._passed_on_by(callback, who)

    def _passed_on_by(self, callback: Value, who: str) -> list[Value]:
        """The futures that fail when the callback hears of a failure."""
        if callback.cls.key == "method" and (group := callback.at("__self__")).is_a("asyncio.TaskGroup"):
            self._cancel([*_members(group), group.at("_parent_task").address], who)
            return [group.at("_parent_task")]
        # This is how the callbacks of `gather` and `shield` know the future that stands for theirs.
        if callback.is_a("function") and (outer := callback.free_variable("outer")):
            keeps_exceptions = callback.free_variable("return_exceptions")
            return [] if keeps_exceptions and keeps_exceptions.plain() else [outer]
        self._carry_out(self._intents.of_callback(callback), who, may_cancel=True)
        return []

    def _has_timeout(self, stack: StackView) -> bool:
        if stack.kind != "task":
            return False
        wait = self._waits.get(stack.id)
        if wait and wait.is_timed and wait.needs and not (wait.shields or wait.ended_by):
            return True  # In 3.11, `wait_for` has no manager.
        try:
            managers = self._managers(stack)
            return any(each.get(handle) for each in managers if (handle := each.cls.choose(_TIMEOUTS)))
        except Unreadable:
            return True

    def _managers(self, stack: StackView) -> Iterator[Value]:
        for frame in stack.frames:
            if frame.withs():
                yield from managers_in(self._scene.program, frame)

    def _is_task(self, stack: int) -> bool:
        return stack in self._scene.stacks and self._scene.stacks[stack].kind == "task"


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


def _timers(loop: Value) -> list[Value]:
    """The calls that an event loop is going to make."""
    if loop.get("_scheduled"):
        return [each for name in ("_scheduled", "_ready") for each in loop.at(name).surviving_items(_MOST)]
    # uvloop keeps its timers in a set that no attribute leads to.
    members = (each for held in loop.held() if held.is_a("set") for each in held.surviving_items(_MOST))
    return [each for each in members if each.is_a("uvloop.TimerHandle")]
