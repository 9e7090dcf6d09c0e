"""Finds what will end a wait although all who hold what it needs are stuck. Such a wait is no deadlock.

It may be a timeout, a timer, a signal's handler, another stack, or the failure of a task beside it.
"""

from __future__ import annotations

import contextlib
import functools
import signal
from collections.abc import Callable, Container, Iterable

from frametools.frames.values import Unreadable, Value, attempt
from frametools.outside.kernel.view import SIGALRM, SIGCHLD, SIGIO
from frametools.report.findings.endings import Endings
from frametools.report.findings.intents import Intent, Intents
from frametools.report.findings.scene import Scene
from frametools.report.findings.wait import Wait
from frametools.report.listing import StackView, is_reporter, persistently

_MOST = 2**20
_MOST_SIGNALS = 64
_UNBIDDEN = (SIGALRM, SIGCHLD, SIGIO)
_MOST_ROUNDS = 20  # No way out is followed through more stacks than this.
_ENOUGH_ALIKE = 32  # If so many tasks at one line act on nothing, then nor do the others there.


class WaysOut:
    """Marks such waits as timed, in the table that it is given."""

    def __init__(self, scene: Scene, waits: dict[int, Wait]) -> None:
        self._scene, self.waits = scene, waits
        self._intents = Intents(
            scene.program, lambda: [each.value for each in scene.stacks.values() if each.value]
        )
        self.killed: dict[int, str] = {}  # By the pid that this process knows a child by, who will kill it.
        self.endings = Endings(scene, waits)
        self._done: set[tuple[str, frozenset[int]]] = set()  # The deeds that have been carried out.
        self._woken: set[int] = set()  # The events, queues and futures that will be.
        self.woken_by_signals: set[int] = set()  # Those that would be if a signal came, and tasks too.
        self._finishing: set[int] = set()
        self._waiting: list[tuple[StackView, Intent]] = []  # These may come to act once someone else has.
        # By position, the intents of the tasks that act on nothing.
        self._idle: dict[object, list[Intent]] = {}

    def mark(self, stuck: Callable[[], Container[int]]) -> None:
        """`stuck` gives those who can't go on as the table now stands. One that is freed may free more."""
        for number, handler in self.signal_handlers:
            self._consider_handler(number, handler)
        for call in attempt(_greenlets_to_come, self._scene) or ():
            self._carry_out(self._intents.of_callback(*call), "a timer", is_due=True)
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
                    self._consider_callback(handle, "a timer")
            waiting, self._waiting = self._waiting, []
            has_gone_on = [self._go_on(*each) for each in waiting]
            while self.endings.callbacks:
                self._consider_callback(*self.endings.callbacks.pop())
            if not free and not any(has_gone_on):
                return

    @functools.cached_property
    def signal_handlers(self) -> list[tuple[int, Value]]:
        """Those that the program has written, with their signals."""
        program = self._scene.program
        found = list(program.signal_handlers().items())
        for loop in self._scene.loops.values():
            with contextlib.suppress(Unreadable):
                table = loop.at("_signal_handlers").entries(_MOST_SIGNALS)
                found += [(number.as_a(int), handle) for number, handle in table]

        def is_programs(handler: Value) -> bool:
            function = handler.at("__func__") if handler.cls.key == "method" else handler
            if function.is_a("function"):
                return not is_reporter(program.routine_of(function).filename)
            name = handler.get("__name__") if handler.is_a("builtin_function_or_method") else None
            return not handler.is_a("int", "NoneType") and not (
                name and name.plain() == "default_int_handler"
            )

        return [(number, handler) for number, handler in found if attempt(is_programs, handler)]

    @functools.cached_property
    def may_tell_other_processes(self) -> bool:
        """Whether a signal's handler would set one of `multiprocessing`'s events, or add to a queue."""
        intents = [self._intents.of_callback(handler) for _, handler in self.signal_handlers]
        deeds = (each for intent in intents for each in intent.woken | (intent.released - intent.acquired))
        return not all(map(self._intents.shared.isdisjoint, deeds))

    def may_be_signalled(self, subjects: Iterable[int | None]) -> bool:
        """Whether a handler would wake or cancel one of those, or is for a signal that comes unbidden."""
        is_expecting = any(number in _UNBIDDEN for number, _ in self.signal_handlers)
        return is_expecting or not self.woken_by_signals.isdisjoint(subjects)

    def _consider_handler(self, number: int, handler: Value) -> None:
        """Nearly every server has a handler that cancels its tasks or raises, to be shut down by. That is no
        way out of a deadlock, unless the signal is the alarm, which a program sends to itself.
        """
        intent, is_alarm = self._intents.of_callback(handler), number == SIGALRM
        names = {each.value: each.name for each in signal.Signals}
        who = f"the handler of {names.get(number, f'signal {number}')}"
        self._carry_out(intent, who, is_due=is_alarm)
        self.woken_by_signals.update(*intent.woken, *intent.cancelled)
        if is_alarm and not handler.is_a("asyncio.Handle"):
            # What the handler may do to a pipe or a child is not followed, so it may end any wait for one.
            mains = (each.id for each in self._scene.threads if each.thread and each.thread.is_main)
            waiting = [each for each in mains if each in self.waits]
            self.endings.end([each for each in waiting if intent.may_raise or self.waits[each].resource], who)

    def _consider_callback(self, callback: Value, who: str) -> None:
        self._carry_out(self._intents.of_callback(callback), who, is_due=True)

    def _consider_stack(self, stack: StackView) -> None:
        who = f"{stack.kind} {stack.name}"
        self.endings.time_out(stack, who)
        idle = self._idle.setdefault(stack.position(), []) if stack.kind == "task" else []
        intent = idle[-1] if len(idle) == _ENOUGH_ALIKE else self._intent_of(stack, stops_at_flags=True)
        if len(idle) < _ENOUGH_ALIKE and not intent.acts_on_anything():
            idle.append(intent)
        self._carry_out(intent, who, is_due=False)
        self._waiting.append((stack, intent))

    def _intent_of(self, stack: StackView, stops_at_flags: bool) -> Intent:
        wait = self.waits.get(stack.id)
        is_quiet = stack.id not in self.endings.cancelled and (wait is None or wait.is_sleep)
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
        if intent.may_fail:
            self.endings.fail(stack, who)
        if intent.may_return:
            self._finishing.add(stack.id)
            self.endings.finish(stack, who)
        return True

    def _is_due(self, stack: StackView) -> bool:
        if stack.id in self._scene.loop_threads:  # What follows an event loop is the program's shutdown.
            return False
        if (wait := self.waits.get(stack.id)) is None:
            return not self._scene.is_reporting(stack)
        return wait.is_timed or bool(wait.needs and not any(map(self._finishing.isdisjoint, wait.needs)))

    def _carry_out(self, intent: Intent, who: str, is_due: bool) -> bool:
        """Of code that may never run, only a release counts. The result is whether anything was new."""
        before = len(self._done)
        for locks in intent.released - intent.acquired:
            self.endings.end(self._waiters_for("released", locks), who)
        if is_due:
            for subjects in intent.woken:
                self.endings.end(self._waiters_for("woken", subjects), who)
            for futures in intent.cancelled:
                self.endings.cancel(self._waiters_for("cancelled", futures), who)
                self.killed |= {pid: who for each, pid in self._intents.pids.items() if each in futures}
        return len(self._done) > before

    def _waiters_for(self, deed: str, addresses: frozenset[int]) -> list[int]:
        """Those whom the deed reaches, unless it has been done before."""
        if (deed, addresses) in self._done:
            return []
        self._done.add((deed, addresses))
        self._woken |= addresses if deed == "woken" else set()
        return [
            *(addresses & self.endings.tasks),
            *(each for one in addresses for each in self.endings.waiters.get(one, ())),
        ]


def _greenlets_to_come(scene: Scene) -> list[list[Value]]:
    """The function and arguments of each greenlet that has yet to start, as after `spawn_later`."""
    module = scene.program.module_tables()[0].lookup("gevent.greenlet")
    greenlets = scene.program.instances(module.at("Greenlet")) if module else ()
    return [
        call for each in greenlets if each.address not in scene.stacks and (call := attempt(_call_of, each))
    ]


def _call_of(greenlet: Value) -> list[Value]:
    held = greenlet.held()
    is_scheduled = any(each.is_a("gevent.timer") for each in held)
    return [greenlet.at("_run"), *(each for each in held if each.is_a("tuple"))] if is_scheduled else []


def _timers(loop: Value) -> list[Value]:
    """The calls that an event loop is going to make."""
    if loop.get("_scheduled"):
        return [each for name in ("_scheduled", "_ready") for each in loop.at(name).surviving_items(_MOST)]
    # uvloop keeps its timers in a set that no attribute leads to.
    members = (each for held in loop.held() if held.is_a("set") for each in held.surviving_items(_MOST))
    return [each for each in members if each.is_a("uvloop.TimerHandle")]
