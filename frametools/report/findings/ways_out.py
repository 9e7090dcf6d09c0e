"""Finds what will end a wait although all who hold what it needs are stuck. Such a wait is no deadlock.

It may be a timeout, a timer, a signal's handler, another stack, or the failure of a task beside it.
"""

from __future__ import annotations

import contextlib
import functools
import signal
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import replace
from math import inf

from frametools.bytecode.ahead import swallows
from frametools.frames.values import Unreadable, Value, attempt
from frametools.frames.views import Frame
from frametools.report.findings.holders import managers_in
from frametools.report.findings.intents import Intent, Intents
from frametools.report.findings.scene import Scene, Wait
from frametools.report.listing import StackView, is_reporter, persistently

_MOST = 2**20
_MOST_CALLBACKS = 64
_SIGALRM = 14
_MOST_ROUNDS = 20  # No way out is followed through more stacks than this.
_CATCHERS = ("TimeoutError", "OSError", "Exception", "BaseException")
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
        self._caught: dict[tuple[int, int, float], bool] = {}
        self._done: set[tuple[str, frozenset[int]]] = (
            set()
        )  # The parts of intents that have been carried out.
        self._woken: set[int] = set()  # The events, queues and futures that will be.
        self._finishing: set[int] = set()
        self._waiting: list[tuple[StackView, Intent]] = []  # These may come to act once someone else has.
        self._idle: dict[
            object, list[Intent]
        ] = {}  # By position, the intents of the tasks that act on nothing.

    def mark_timeouts(self) -> None:
        """This alone is cheap enough for a program in which nothing is stuck."""
        stacks = (self._scene.stacks[each] for each, wait in self._waits.items() if wait.needs)
        self._cancel([each.id for each in stacks if self._has_timeout(each)], "")

    def mark_the_rest(self, stuck: Callable[[], Container[int]]) -> None:
        """`stuck` gives those who can't go on as the table now stands. One that is freed may free more."""
        for number, handler in self.signal_handlers:
            self._consider_handler(number, handler)
        pending, loops = list(self._scene.stacks.values()), list(self._scene.loops.values())
        for _ in range(_MOST_ROUNDS):
            still_stuck = stuck()
            free = [each for each in pending if each.id not in still_stuck]
            pending = [each for each in pending if each.id in still_stuck]
            for stack in free:
                self._consider_stack(stack)
            for loop in [each for each in loops if self._scene.thread_of(each) not in still_stuck]:
                loops.remove(loop)
                for handle in persistently(functools.partial(_timers, loop)):
                    self._carry_out(self._intents.of_callback(handle), "a timer", is_due=True)
            waiting, self._waiting = self._waiting, []
            has_gone_on = [self._go_on(*each) for each in waiting]
            if not free and not any(has_gone_on):
                return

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
        self._carry_out(intent, who, is_due=is_alarm)
        if is_alarm and intent.may_raise and not handler.is_a("asyncio.Handle"):
            self._end([each.id for each in self._scene.threads if each.thread and each.thread.is_main], who)

    def _consider_stack(self, stack: StackView) -> None:
        who = f"{stack.kind} {stack.name}"
        if self._has_timeout(stack):
            self._cancel([stack.id], "")
            self._fail(stack, who, self._outside_timeouts(stack))
        idle = self._idle.setdefault(stack.position(), []) if stack.kind == "task" else []
        intent = idle[-1] if len(idle) == _ENOUGH_ALIKE else self._intent_of(stack, stops_at_flags=True)
        if len(idle) < _ENOUGH_ALIKE and not intent.acts_on_anything():
            idle.append(intent)
        self._carry_out(intent, who, is_due=False)
        self._waiting.append((stack, intent))

    def _intent_of(self, stack: StackView, stops_at_flags: bool) -> Intent:
        wait = self._waits.get(stack.id)
        is_quiet = stack.id not in self._cancelled and (wait is None or wait.is_sleep)
        return attempt(self._intents.of_stack, stack.frames, not is_quiet, stops_at_flags) or Intent()

    def _go_on(self, stack: StackView, intent: Intent) -> bool:
        """Carries out all of a stack's intent, and says so, if its wait is going to end by itself.

        Most programs cancel their tasks once they are told to stop, which is no way out of a deadlock.
        """
        if not self._is_due(stack):
            self._waiting.append((stack, intent))
            return False
        who = f"{stack.kind} {stack.name}"
        is_told = intent.flags is not None and not self._woken.isdisjoint(intent.flags)
        if is_told:
            intent = self._intent_of(stack, stops_at_flags=False)
        is_new = self._carry_out(intent, who, is_due=True)
        if intent.flags:
            self._waiting.append((stack, intent))
            return is_new
        if intent.must_raise:
            self._fail(stack, who, ())
        if intent.may_return:
            self._finishing.add(stack.id)
        return True

    def _is_due(self, stack: StackView) -> bool:
        if stack.id in self._scene.loop_threads:  # What follows an event loop is the program's shutdown.
            return False
        if (wait := self._waits.get(stack.id)) is None:
            return not self._scene.is_reporting(stack)
        return wait.is_timed or bool(wait.needs and not any(map(self._finishing.isdisjoint, wait.needs)))

    def _carry_out(self, intent: Intent, who: str, is_due: bool) -> bool:
        """Of code that may never run, only a release counts. The result is whether anything was new."""
        before = len(self._done)
        for locks in intent.released - intent.acquired:
            self._end(self._waiters_for("released", locks), who)
        if is_due:
            for subjects in intent.woken:
                self._end(self._waiters_for("woken", subjects), who)
            for futures in intent.cancelled:
                self._cancel(self._waiters_for("cancelled", futures), who)
            if intent.cancels_all_tasks:
                self._cancel(self._waiters_for("cancelled", self._tasks), who)
        return len(self._done) > before

    def _waiters_for(self, deed: str, addresses: frozenset[int]) -> list[int]:
        """Those whom the deed reaches, unless it has been done before."""
        if (deed, addresses) in self._done:
            return []
        self._done.add((deed, addresses))
        self._woken |= addresses if deed == "woken" else set()
        return [
            *(addresses & self._tasks),
            *(each for one in addresses for each in self._waiters.get(one, ())),
        ]

    @functools.cached_property
    def _tasks(self) -> frozenset[int]:
        return frozenset(each.id for each in self._scene.stacks.values() if each.kind == "task")

    @functools.cached_property
    def _waiters(self) -> dict[int, list[int]]:
        """By the address of a lock, a future, an event or a queue, the stacks that wait for it."""
        waiters: dict[int, list[int]] = {}
        for stack, wait in self._waits.items():
            awaited = self._scene.stacks[stack].waiter
            for address in filter(None, (wait.lock, wait.subject, awaited.address if awaited else None)):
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
                pending += [each for group in wait.needs for each in group if each in self._tasks]
            with contextlib.suppress(Unreadable):
                pending += [task for each in self._managers(stack) for task in _members(each)]

    def _fail(self, stack: StackView, who: str, frames: Iterable[tuple[Frame, float]]) -> None:
        """Follows a task's exception to all whom it will reach, unless one of the frames catches it."""
        pending = (
            [stack.value] if stack.kind == "task" and stack.value and not self._is_caught(frames) else []
        )
        while pending:
            if (future := pending.pop()).address in self._failed:
                continue
            self._failed.add(future.address)
            for waiter in map(self._scene.stacks.__getitem__, self._waiters.get(future.address, ())):
                self._end([waiter.id], who)
                if (
                    waiter.loop
                    and waiter.value
                    and not self._is_caught((each, inf) for each in waiter.frames)
                ):
                    pending.append(waiter.value)
            for callback in attempt(_callbacks, future) or ():
                with contextlib.suppress(Unreadable):
                    pending += self._passed_on_by(callback, future, who)

    def _is_caught(self, frames: Iterable[tuple[Frame, float]]) -> bool:
        """Each frame comes with the depth of its value stack below which a `try` counts."""
        for frame, depth in frames:
            if (key := (frame.routine.address, frame.offset, depth)) not in self._caught:
                is_own = not self._scene.program.is_standard(frame.routine.filename)
                self._caught[key] = is_own and swallows(
                    frame.routine.blocks.lowered, frame.offset, _CATCHERS, depth
                )
            if self._caught[key]:
                return True
        return False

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
            self._cancel([*_members(group), group.at("_parent_task").address], who)
            return [group.at("_parent_task")]
        if callback.is_a("function") and callback.as_a(str, "__qualname__") == "_run_until_complete_cb":
            # The main task's failure ends the loop, and `asyncio.run` then cancels all the others.
            loop = future.at("_loop").address
            self._cancel(
                [each.id for each in self._scene.stacks.values() if each.loop and each.loop.address == loop],
                who,
            )
            return []
        # This is how the callbacks of `gather` and `shield` know the future that stands for theirs.
        if callback.is_a("function") and (outer := callback.free_variable("outer")):
            keeps_exceptions = callback.free_variable("return_exceptions")
            return [] if keeps_exceptions and keeps_exceptions.plain() else [outer]
        self._carry_out(self._intents.of_callback(callback), who, is_due=True)
        return []

    def _has_timeout(self, stack: StackView) -> bool:
        if stack.kind != "task":
            return False
        wait = self._waits.get(stack.id)
        if wait and wait.is_timed and wait.needs and not (wait.shields or wait.ended_by):
            return True  # In 3.11, `wait_for` has no manager.
        try:
            return any(map(self._timeouts_in, stack.frames))
        except Unreadable:
            return True

    def _timeouts_in(self, frame: Frame) -> list[Value]:
        return [*filter(_is_a_timeout, managers_in(self._scene.program, frame))] if frame.withs() else []

    def _managers(self, stack: StackView) -> Iterator[Value]:
        for frame in stack.frames:
            if frame.withs():
                yield from managers_in(self._scene.program, frame)


def _is_a_timeout(manager: Value | None) -> bool:
    handle = manager.cls.choose(_TIMEOUTS) if manager else None
    return bool(manager and handle and manager.get(handle))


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
