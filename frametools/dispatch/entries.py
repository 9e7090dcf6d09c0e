"""Where a call can go on: at an entry, which keeps segments, or in an excerpt of the real bytecode."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Container
from types import CodeType, FunctionType
from typing import Any

from typing_extensions import override

from frametools.bytecode.control import intercepts
from frametools.bytecode.excerpting import Countdown, Opening
from frametools.bytecode.flow import Content, FrameShape
from frametools.bytecode.gaps import gap_at
from frametools.bytecode.lowering import lower
from frametools.bytecode.reentry import EVERYWHERE, cells_in, excerpt
from frametools.bytecode.transfers import EMPTY, Transfer, uninterrupted
from frametools.dispatch import patched_builtins
from frametools.guards import GuardSet
from frametools.guards.interrupts import is_interrupt
from frametools.guards.shelter import sheltered
from frametools.guards.watching import clock
from frametools.guards.writer import GENUINE_BUILTINS
from frametools.location import SourceLocation
from frametools.tracer.segment import Start

# The functions below have to run whatever builtins the program has patched.
globals()["__builtins__"] = GENUINE_BUILTINS

State = tuple[Any, ...]
Segments = tuple[Callable[..., Any], ...]
EntryAt = Callable[[int, FrameShape], "Entry | Junction"]  # gives what is at an offset, for a shape
_sheltered_excerpt = sheltered(excerpt)


class Junction:
    """Decides where a call goes on, once it gets here. It is asked again if a handler interrupts it."""

    is_excerpt, is_junction = False, True

    def onward(self, state: Any) -> Transfer:
        raise NotImplementedError

    def throwing(self, state: Any, error: BaseException) -> Transfer:
        """A transfer that raises `error` in the real bytecode, as soon as plain Python would."""
        raise NotImplementedError


class Entry:
    """The segments that start at one offset with one shape, newest first.

    `segments_after(tried, state)` gives them with one more for a state that fits none of those tried, or None
    if the real bytecode should run instead. `counting()` gives real bytecode that may come back to a segment.
    """

    is_excerpt = is_junction = False

    def __init__(
        self,
        rest: Excerpt,
        counting: Callable[[], Excerpt],
        extend: Callable[[Entry, Segments, State], Segments | None],
        fullgraph: bool,
        is_mid_loop: bool,
    ) -> None:
        self.start, self.rest, self.counting, self.throwing = rest.start, rest, counting, rest.throwing
        self.fullgraph, self.is_mid_loop = fullgraph, is_mid_loop
        self.segments_after = functools.partial(extend, self)
        self.segments: Segments = ()
        self.guards: list[GuardSet] = []  # of the segments, oldest first
        self.is_closed = False  # Nothing more is traced here.
        self.is_handed_over = False  # Its first segment is the specialiser's.
        self.races = 0  # traces in a row that another thread may have spoilt
        self.time_to_trace = 0.0  # It has been found to take at least so many nanoseconds.

    @property
    def location(self) -> SourceLocation:
        lowered = lower(self.start.code)
        return lowered.location(lowered.instructions[self.start.offset])


class Undecided(Junction):
    """Leads to whichever entry a function gives at the time."""

    def __init__(self, choose: Callable[[], Entry]) -> None:
        self._choose = choose

    @override
    def onward(self, state: State) -> Transfer:
        return Transfer((self._choose(), state))

    @override
    def throwing(self, state: State, error: BaseException) -> Transfer:
        return self._choose().throwing(state, error)


class Excerpt:
    """The real bytecode from `start` until it leaves `span`. It is built when it is first needed."""

    is_excerpt, is_junction = True, False

    def __init__(
        self,
        start: Start,
        entry_at: EntryAt,
        span: Container[int] = EVERYWHERE,
        opening: Opening = Opening.GO_ON,
        countdown: Countdown | None = None,
        adapter: object = None,
    ) -> None:
        self.start, self._entry_at, self._opening, self._countdown = start, entry_at, opening, countdown
        self._build = functools.partial(
            excerpt, start.code, start.offset, start.shape, span, opening, countdown, adapter
        )
        self._build_sheltered = functools.partial(_sheltered_excerpt, *self._build.args)
        self.code: CodeType | None = None
        self.origins: dict[int, int] = {}
        self.function: Callable[[State], Any] | None = None  # kept only if it needs no closure
        self._exits: list[Entry | Junction | tuple[int, FrameShape]] = []

    def prepare(self, state: State) -> Callable[[State], Any]:
        if self.code is None:
            try:
                code, exits, self.origins = patched_builtins.call_with_genuine(self._build_sheltered)
            except RecursionError as error:
                if is_interrupt(error):
                    raise
                # The function may have lowered the recursion limit, so this takes as few frames as it can.
                code, exits, self.origins = patched_builtins.call_with_genuine(self._build)
            self._exits = patched_builtins.call_with_genuine(lambda: [self._leading_to(way) for way in exits])
            self.code = code
            if self._countdown is not None:  # The time that building took is no part of any loop's.
                self._countdown.started = clock()
        cells = cells_in(state, self.start.code, self.start.shape)
        function = FunctionType(self.code, self.start.scopes[0], None, None, cells)
        if not self.start.code.co_freevars:
            self.function = function
        return function

    def _leading_to(self, way_out: tuple[int, FrameShape]) -> Entry | Junction | tuple[int, FrameShape]:
        """Where a variable may or may not be bound, only the state can tell which entry follows."""
        offset, shape = way_out
        return way_out if Content.EITHER in shape.slots else self._entry_at(offset, shape)

    def ready_for(self, state: State) -> Transfer:
        """A transfer to this excerpt that the driver can follow without a call, and so without a signal."""
        function, ready = self.function or self.prepare(state), copy.copy(self)
        ready.function = function
        return Transfer((ready, state))

    def entry_after(self, transfer: Transfer) -> Entry | Junction:
        """What an exit of this excerpt leads to. Unbound variables are taken out of the state."""
        taken = self._exits[transfer[0]]
        if isinstance(taken, Entry | Junction):
            return taken
        shape, state = without_unbound(taken[1], transfer[1])
        entry = self._entry_at(taken[0], shape)
        transfer[:] = entry, state
        return entry

    def throwing(self, state: State, error: BaseException) -> Transfer:
        """As for a `Junction`."""
        if self._opening in (Opening.THROW, Opening.PASS_ON):
            return Transfer((self, (*state[:-1], in_place_of(state[-1], error))))
        return Transfer((Pending(self.start, error), state))


class Pending(Junction):
    """An interrupt that has come between two parts of a call. It waits if that is in a gap."""

    def __init__(self, start: Start, error: BaseException) -> None:
        self._start, self._error = start, error

    @override
    def onward(self, state: State) -> Transfer:
        start, lowered = self._start, lower(self._start.code)
        if gap := gap_at(start.code, start.offset):
            through = Excerpt(start, self._moved, gap)
            self._run, through.function = through.prepare(state), self._run_gap
            return Transfer((through, state))
        if intercepts(lowered, lowered.instructions[start.offset].handler):
            return Excerpt(start, _no_exit, opening=Opening.THROW).ready_for((*state, self._error))
        return Transfer((Raising, self._error))

    @override
    def throwing(self, state: State, error: BaseException) -> Transfer:
        return Transfer((Pending(self._start, in_place_of(self._error, error)), state))

    @uninterrupted
    def _run_gap(self, state: State) -> Any:
        """The interrupt isn't lost if the code there raises, and so ends the function."""
        try:
            if type(transfer := self._run(state)) is Transfer:
                return transfer
        except BaseException as error:
            in_place_of(error, self._error)
        raise self._error

    def _moved(self, offset: int, shape: FrameShape) -> Pending:
        return Pending(dataclasses.replace(self._start, offset=offset, shape=shape), self._error)


def _no_exit(offset: int, shape: FrameShape) -> Junction:
    """For an excerpt that runs to its function's end, and must not keep an exception alive."""
    raise AssertionError("it has no way out")


class Raising:
    """It stands where an excerpt would, and its state is an exception that the function won't catch."""

    is_excerpt, is_junction = True, False

    @staticmethod
    @uninterrupted
    def function(error: BaseException) -> None:
        try:
            raise error
        finally:
            del error  # or it would be a cycle through the traceback

    @staticmethod
    def throwing(state: BaseException, error: BaseException) -> Transfer:
        return Transfer((Raising, in_place_of(state, error)))


def without_unbound(shape: FrameShape, state: State) -> tuple[FrameShape, State]:
    """Settles the slots that may or may not be bound."""
    values = iter(state)
    slots = [
        Content.NULL if held is Content.NULL or next(values) is EMPTY else Content.VALUE
        for held in shape.slots
    ]
    return FrameShape(tuple(slots), shape.stack), tuple(value for value in state if value is not EMPTY)


def in_place_of(first: BaseException | None, second: BaseException) -> BaseException:
    """A signal handler has raised the second while the first was on its way to the program."""
    if first is not second and second.__context__ is None:
        second.__context__ = first
    return second
