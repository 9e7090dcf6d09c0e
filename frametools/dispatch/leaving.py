"""From a graph to real bytecode, in the middle of a loop, and back again.

A call leaves a graph at a safepoint. Each frame that the trace had open there becomes a real one: the
outermost first, and each finishes its call by running the next. So results and exceptions travel as they
always do.

The real bytecode counts its loops' passes, and comes to a `Gate` now and then, which may let it into a
segment.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Container
from typing import Any, Protocol

from typing_extensions import override

from frametools import payoff
from frametools.bytecode.excerpting import Countdown, Opening
from frametools.bytecode.flow import Content
from frametools.bytecode.gaps import gap_at
from frametools.bytecode.reentry import is_resumable
from frametools.bytecode.transfers import Transfer
from frametools.dispatch import patched_builtins
from frametools.dispatch.driver_importlib_bootstrap import drive
from frametools.dispatch.entries import Excerpt, Junction, Pending, State, in_place_of, without_unbound
from frametools.dispatch.pacing import Pace
from frametools.guards.interrupts import is_interrupt
from frametools.guards.watching import Watch, clock
from frametools.tracer.segment import Start
from frametools.tracer.state.adopting import are_unshared
from frametools.tracer.state.resumption import RUNNING, BuiltFrame, Resumption

_FASTEST_GROWTH = 16  # of a countdown
_FAR_TOO_LONG = 40  # times what a countdown is meant to take
_MOST_PATIENCE = 64  # times what a countdown is meant to take


class RealCode(Protocol):
    def __call__(self, start: Start, opening: Opening) -> Excerpt:
        """The real bytecode of any function that the segment has inlined."""


class Leaving(Junction):
    """Where one segment goes when its graph has raised. The state is the watch, and the exception or None."""

    def __init__(self, start: Start, idle: Container[Resumption | None], real: RealCode) -> None:
        self._start, self._idle, self._real = start, idle, real

    @override
    def onward(self, state: tuple[Watch, BaseException | None]) -> Transfer:
        watch, error = state
        point = watch.point() if callable(watch.point) else watch.point
        frames = patched_builtins.call_with_genuine(functools.partial(self._frames_at, watch, point))
        is_idle = not watch.is_past_its_point and (None if point is None else point[0]) in self._idle
        may_wait = error is None or (is_idle and is_interrupt(error))
        return Transfer((_Departure(frames, watch, error, may_wait, self._real), 0))

    @override
    def throwing(self, state: Any, error: BaseException) -> Transfer:
        return Transfer((self, (state[0], in_place_of(state[1], error))))

    def _frames_at(self, watch: Watch, point: tuple[Any, ...] | None) -> list[tuple[Start, BuiltFrame]]:
        if point is None:
            return [(self._start, BuiltFrame(self._start.scopes, watch.known[: self._start.size], None))]
        resumption, *values = point
        sources = [watch.known[watch.watchlist.index[source]] for source in resumption.sources]
        frames = []
        for at, built in zip(resumption.frames, resumption.build(*sources, *values), strict=True):
            shape, state = without_unbound(at.shape, built.state)
            frames.append((Start(at.code, built.scopes, at.offset, shape), built._replace(state=state)))
        return frames


class _Departure(Junction):
    """The frames of one call that is leaving. The state is the number of the next to start."""

    def __init__(
        self,
        frames: list[tuple[Start, BuiltFrame]],
        watch: Watch,
        error: BaseException | None,
        may_wait: bool,
        real: RealCode,
    ) -> None:
        self._frames, self._watch, self._error, self._real = frames, watch, error, real
        # The innermost frame can run on through a gap before an interrupt is raised.
        self._may_wait = may_wait

    @override
    def onward(self, state: int) -> Transfer:
        self._watch.forget()
        start, built = self._frames[state]
        if any(value is RUNNING for value in built.state):
            generator = self._finishing(state + 1)()
            values = tuple(generator if value is RUNNING else value for value in built.state)
            return self._real(start, Opening.GO_ON).ready_for(values)
        if state + 1 < len(self._frames):
            return self._real(start, Opening.FINISH_CALL).ready_for(
                (*built.state, self._finishing(state + 1))
            )
        if self._error is None:
            return self._real(start, Opening.GO_ON).ready_for(built.state)
        if self._may_wait and not is_resumable(start.code) and gap_at(start.code, start.offset):
            return Transfer((Pending(start, self._error), built.state))
        return self._real(start, Opening.THROW).ready_for((*built.state, self._error))

    @override
    def throwing(self, state: int, error: BaseException) -> Transfer:
        self._error = in_place_of(self._error, error)
        return Transfer((self, state))

    def _finishing(self, number: int) -> Callable[[], Any]:
        """What the frame before this one calls."""
        start, built = self._frames[number]
        if is_resumable(start.code):  # Calling it only makes the generator, which needs no driver.
            excerpt, state = self.onward(number)
            run = functools.partial(excerpt.function, state)
        else:
            run = functools.partial(drive, Transfer((self, number)))
        return run if built.finishing is None else built.finishing(run)


class BehindGate(Protocol):
    """An `Entry`, or the specialiser's way in."""

    @property
    def start(self) -> Start: ...
    @property
    def counting(self) -> Callable[[], Excerpt]: ...
    @property
    def throwing(self) -> Callable[[State, BaseException], Transfer]: ...


class Gate(Junction):
    """The header of a loop in real bytecode whose countdown has run out.

    Changing over takes as long as hundreds of passes, so a loop has to have run for many times that. The
    countdown is set so that it does.
    """

    def __init__(
        self, entry: BehindGate, countdown: Countdown, pace: Pace | None, takes_any_state: bool = False
    ) -> None:
        self._entry, self._countdown, self._pace = entry, countdown, pace
        self._takes_any_state = takes_any_state  # even one with an iterator that other code has too
        self._waited = self._since_entering = 0
        self._entered: int | None = None  # when the call did, if it hasn't been back since
        self._patience = 1

    @override
    def onward(self, state: State) -> Transfer:
        countdown, now = self._countdown, clock()
        time, wanted = now - countdown.started, payoff.BEFORE_CHANGING_OVER
        if not wanted <= time < _FAR_TOO_LONG * wanted:
            countdown[0] = int(countdown[0] * min(1.5 * wanted / max(time, 1), _FASTEST_GROWTH)) + 1
        if self._entered is not None:  # If the segment was left at once, the next try waits twice as long.
            was_in_vain = countdown.started - self._entered < wanted
            self._patience = min(2 * self._patience, _MOST_PATIENCE) if was_in_vain else 1
            self._entered, self._since_entering = None, 0
        self._waited += time
        self._since_entering += time
        if self._pace is not None:
            self._pace.account.note_running(countdown.started, now)
        is_due = time >= wanted and self._since_entering >= self._patience * wanted and self._may_pay()
        variables = self._entry.start.shape.slots.count(Content.VALUE)
        if is_due and (self._takes_any_state or are_unshared(state, variables)):
            self._entered = now
            return Transfer((self._entry, state))
        excerpt = self._entry.counting()
        if excerpt.code is None and self._pace is not None:
            self._pace.account.has_spent = True  # Writing it takes milliseconds, which no later call will.
        return Transfer((excerpt, state))

    @override
    def throwing(self, state: State, error: BaseException) -> Transfer:
        return self._entry.throwing(state, error)

    def _may_pay(self) -> bool:
        pace = self._pace
        return pace is None or (self._waited >= payoff.EARNS_A_SECOND_ENTRY and not pace.shuts_gates)
