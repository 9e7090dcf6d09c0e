"""Takes a call through real bytecode and the specialiser's machine code.

Real bytecode comes to a *crossing* at the start of each call that is followed, and now and then in each loop.
There it may be observed, be compiled, or enter machine code; `spells.py` decides. The file's name hides these
frames, as the driver's does.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from typing_extensions import override

from frametools import payoff
from frametools.bytecode.control import loop_bodies
from frametools.bytecode.excerpting import Countdown, Opening
from frametools.bytecode.flow import FrameShape
from frametools.bytecode.recursion import calling_itself, copy_calling_itself
from frametools.bytecode.reentry import is_resumable
from frametools.bytecode.transfers import MAKE_TRANSFER, Transfer, by_subscript, uninterrupted
from frametools.dispatch import patched_builtins
from frametools.dispatch.callees import recurses_through_its_wrapper
from frametools.dispatch.driver_importlib_bootstrap import MISS, binder_for, drive
from frametools.dispatch.entries import Excerpt, Junction, Pending, Raising, State, in_place_of
from frametools.dispatch.handing_over import Handover, may_come_to_a_crossing
from frametools.dispatch.leaving import Gate
from frametools.dispatch.spells import Spells, original_of
from frametools.guards.watching import clock
from frametools.guards.writer import GENUINE_BUILTINS
from frametools.native.layouts import objects
from frametools.native.layouts.memory import ints, thread_state
from frametools.specialiser.lessons import Spot
from frametools.specialiser.observing import suits_specialising
from frametools.specialiser.program import Specialised, door
from frametools.specialiser.rebuilding import Rebuilder, RebuiltFrame
from frametools.tracer.segment import Start

# The functions below have to run whatever builtins the program has patched.
globals()["__builtins__"] = GENUINE_BUILTINS

_OWN_FRAMES = 2  # between a caller and a call that is followed. They don't count against the recursion limit.
_FEW_PASSES = 16  # A loop that makes so few between two crossings has its calls followed.
_MOST_SKIPPED = 4096
_TYPE_OF = by_subscript(type)


class Specialising:
    """That of one compiled function, and of all that it calls."""

    def __init__(self, handover: Handover) -> None:
        self.spells, self._handover = Spells(handover), handover
        self.stop_observing = self.spells.observer.stop
        self.adapter = _Adapter(self)
        self._crossings: dict[object, Crossing] = {}
        self._excerpts: dict[object, Excerpt] = {}
        self._countdowns: dict[int, Countdown] = {}
        self._callees: dict[int, _Callee | None] = {}  # by the id of the code

    def segment_at(self, start: Start, is_call: bool) -> Callable[[State], Any]:
        """What stands in the place of the tracer's segments. Only a whole call is known to have been seen."""
        handover, spells, crossing = self._handover, self.spells, self.crossing(start)
        call = _RestOfCall(spells, crossing, start if is_call else None)
        call_that_left = _RestOfCall(spells, _BACK, start)

        @uninterrupted
        def segment(state: State) -> Any:
            if not handover.is_in_force:
                return MISS
            if not is_call or (shortcut := spells.shortcut) is None:
                return MAKE_TRANSFER[call, state]
            program, spot, entering_for = shortcut
            run = _Run(self, program, spot, crossing)
            if (entering := entering_for(state, run)) is None:
                return MAKE_TRANSFER[call, state]
            record = run.door[entering]
            if record[0]:
                return MAKE_TRANSFER[call_that_left, (run, record, True)]
            spells.note_whole_run(run.started, record[1])
            return program.result_from(spot.profile, record[3:])

        return segment

    def crossing(self, start: Start) -> Crossing:
        key = id(start.code), start.offset, start.shape
        return self._crossings.get(key) or self._crossings.setdefault(key, Crossing(self, start))

    def real(self, start: Start, opening: Opening = Opening.GO_ON, follows: bool = True) -> Excerpt:
        """Real bytecode to the end of that function, which is about to run."""
        if patched_builtins.replaced():
            return patched_builtins.call_with_genuine(functools.partial(self.real, start, opening, follows))
        code = start.code
        is_followed = not is_resumable(code) and suits_specialising(code, start.scopes[0])
        # The adapter also takes a function that calls itself past its own wrapper.
        follows = follows and is_followed and (self.spells.may_follow() or bool(calling_itself(code)))
        countdown = self.countdown_of(start) if is_followed and loop_bodies(code) else None
        if (key := (id(code), start.offset, start.shape, opening, follows)) not in self._excerpts:
            gate = functools.partial(self._gate, start)
            made = _ObservedExcerpt(
                start, gate, opening=opening, countdown=countdown, adapter=self.adapter if follows else None
            )
            made.spells = self.spells
            self._excerpts[key] = made
        if countdown is not None:
            countdown.started = clock()
        return self._excerpts[key]

    def countdown_of(self, start: Start) -> Countdown:
        return self._countdowns.get(id(start.code)) or self._countdowns.setdefault(
            id(start.code), Countdown(2)
        )

    def caller_for(self, given: FunctionType) -> Any:
        self.spells.lookups += 1
        function = original_of(given)
        code = function.__code__
        if id(code) not in self._callees and len(self._callees) < payoff.MOST_FOLLOWED:
            is_suited = (
                not patched_builtins.replaced()
                and not is_resumable(code)
                and suits_specialising(code, function.__globals__)
            )
            may_work_long = is_suited and may_come_to_a_crossing(code)
            self._callees[id(code)] = _Callee(self, function) if may_work_long else None
        callee = self._callees.get(id(code))
        if (
            callee is None
            or callee.start.code is not code
            or callee.start.scopes[0] is not function.__globals__
        ):
            return function
        return callee.caller_for(function)

    def _gate(self, start: Start, offset: int, shape: FrameShape) -> Junction:
        return self.crossing(Start(start.code, start.scopes, offset, shape)).gate


class _ObservedExcerpt(Excerpt):
    spells: Spells

    @override
    def prepare(self, state: State) -> Callable[[State], Any]:
        is_new, function = self.code is None, super().prepare(state)
        if is_new and self.code is not None:
            self.spells.include(self.start, self.code, self.origins)
        return function


class _RestOfCall:
    """It stands where an excerpt would, and runs the rest of a call of the compiled function."""

    is_excerpt, is_junction = True, False

    def __init__(self, spells: Spells, first: Junction, start: Start | None) -> None:
        self._spells, self._first, self._start, self.throwing = spells, first, start, first.throwing

    @uninterrupted
    def function(self, state: State) -> Any:
        transfer, spell = MAKE_TRANSFER[self._first, state], 0
        del state
        key = lambda: None  # noqa: E731  It is a new object, made with no call at which a handler could run.
        self._spells.calls[key] = None
        try:
            spell = self._spells.begin_call()
        except BaseException as error:
            transfer = self.throwing(transfer[1], error)
        try:
            return drive(transfer)
        finally:
            del self._spells.calls[key]
            self._spells.end_call(spell, self._start)


class Crossing(Junction):
    def __init__(self, owner: Specialising, start: Start) -> None:
        self._owner, self.start = owner, start
        self._countdown = owner.countdown_of(start)
        self.gate = Gate(self, self._countdown, None, takes_any_state=True)

    def counting(self) -> Excerpt:
        return self._owner.real(self.start, follows=not self.start.offset or self._countdown[0] < _FEW_PASSES)

    @override
    def onward(self, state: State) -> Transfer:
        found = None if patched_builtins.replaced() else self._owner.spells.cross(self.start, state)
        if found is None:
            return Transfer((self.counting(), state))
        program, spot, values = found
        run = _Run(self._owner, program, spot, self)
        entering = self._owner.spells.entering(program, spot, values, run)
        if entering is None:
            return Transfer((self.counting(), state))
        run.state = state
        return Transfer((run, entering))

    @override
    def throwing(self, state: State, error: BaseException) -> Transfer:
        return Transfer((Pending(self.start, error), state))


class _Run:
    """One stay in machine code.

    It stands where an excerpt would, and is called to finish a callee that has left.
    """

    is_excerpt, is_junction = True, False
    state: Any  # until the machine code has it
    covered = 0  # the work that has been told of, as a callee has left

    def __init__(self, owner: Specialising, program: Specialised, spot: Spot, crossing: Crossing) -> None:
        self.owner, self.program, self.spot, self._crossing = owner, program, spot, crossing
        self.door, self.started = door(), clock()

    @uninterrupted
    def function(self, entering: list[Any]) -> Any:
        self.state = None
        return MAKE_TRANSFER[_BACK, (self, self.door[entering], True)]

    def throwing(self, entering: Any, error: BaseException) -> Transfer:
        return self._crossing.throwing(self.state, error)

    @uninterrupted
    def __call__(self, record: list[Any]) -> Any:
        profile = self.program.exits[record[0] - 1].state.frames[0].profile
        spells = self.owner.spells
        try:
            spells.following.depth += 1
            result = drive(MAKE_TRANSFER[_BACK, (self, record, False)])
        finally:
            spells.following.depth -= 1
            self.started = clock()
        # A result that doesn't fit makes the caller leave too, and so the call comes to a crossing.
        return (result,) if spells.wants_to_leave(self.program) else self.program.answer_for(profile, result)


class _Back(Junction):
    """Machine code has returned a record: its exit's number or zero, the work done, an error, and values."""

    @override
    def onward(self, state: tuple[_Run, list[Any], bool]) -> Transfer:
        run, record, is_over = state
        number, covered, error = record[:3]
        program, spells = run.program, run.owner.spells
        point = program.exits[number - 1] if number else None
        spells.note_run(program, point, run.started, covered - run.covered, is_over)
        run.covered = covered
        if is_over:
            spells.note_balance(run.spot, covered)
        if point is None and error is not None:
            transfer = Transfer((Raising, error))
        elif point is None:
            transfer = Transfer((_Returning, program.result_from(run.spot.profile, record[3:])))
        else:
            unfolding = _Unfolding(run.owner)
            rebuilder = Rebuilder(point, record[3:], unfolding.finisher)
            unfolding.frames, unfolding.raised = patched_builtins.call_with_genuine(
                lambda: rebuilder.frames(error)
            )
            transfer = Transfer((unfolding, 0))
        record[:] = ()
        return transfer

    @override
    def throwing(self, state: Any, error: BaseException) -> Transfer:
        """The interrupt waits until the innermost frame is real."""
        return Transfer((_Interrupting(error), state))


class _Interrupting(Junction):
    def __init__(self, error: BaseException) -> None:
        self._error = error

    @override
    def onward(self, state: Any) -> Transfer:
        where, rest = _BACK.onward(state)
        thrown: Transfer = where.throwing(rest, self._error)
        return thrown

    @override
    def throwing(self, state: Any, error: BaseException) -> Transfer:
        return Transfer((_Interrupting(in_place_of(self._error, error)), state))


_BACK = _Back()


class _Returning:
    """It stands where an excerpt would, and its state is the result."""

    is_excerpt, is_junction = True, False
    function = staticmethod(uninterrupted(lambda result: result))

    @staticmethod
    def throwing(state: Any, error: BaseException) -> Transfer:
        return Transfer((Raising, error))


class _Unfolding(Junction):
    """Makes the frames real, from the outermost.

    The state is the depth of the next, which is then forgotten.
    """

    frames: dict[int, RebuiltFrame]
    raised: BaseException | None  # by the last one's instruction

    def __init__(self, owner: Specialising) -> None:
        self._owner = owner
        self._interrupt: BaseException | None = None

    def finisher(self, depth: int) -> Callable[[], Any]:
        return functools.partial(drive, Transfer((self, depth)))

    @override
    def onward(self, state: int) -> Transfer:
        profile, offset, shape, values, has_returned = self.frames[state]
        start, is_last = (
            Start(profile.code, (profile.globals, profile.builtins), offset, shape),
            len(self.frames) == 1,
        )
        raised, interrupt = (self.raised, self._interrupt) if is_last else (None, None)
        if has_returned:
            transfer = Transfer((_Returning, *values) if interrupt is None else (Raising, interrupt))
        elif raised is not None:
            raised = raised if interrupt is None else in_place_of(raised, interrupt)
            transfer = self._owner.real(start, Opening.PASS_ON).ready_for((*values, raised))
        elif interrupt is not None:
            transfer = Transfer((Pending(start, interrupt), values))
        else:
            transfer = self._owner.real(start, Opening.REDO).ready_for(values)
        del self.frames[state]
        if is_last:
            self.raised = self._interrupt = None
        return transfer

    @override
    def throwing(self, state: int, error: BaseException) -> Transfer:
        self._interrupt = in_place_of(self._interrupt, error)
        return Transfer((self, state))


class _Adapter:
    """`adapter[callee]` is what real bytecode calls.

    For a function that is followed, that comes to a crossing.
    """

    def __init__(self, owner: Specialising) -> None:
        # It is a constant of some code, and the collector finds no cycle that goes through one of those.
        self._owner = weakref.ref(owner)

    @uninterrupted
    def __getitem__(self, callee: Any) -> Any:
        """No handler may run before a builtin is called, as that may be the call that releases a lock."""
        function = callee.__func__ if _TYPE_OF[callee] is MethodType else callee
        if _TYPE_OF[function] is not FunctionType:
            return callee
        owner = self._owner()
        caller = function if owner is None else owner.caller_for(function)
        return caller if function is callee else MethodType(caller, callee.__self__)


class _Callee:
    """A function that is followed.

    Following takes microseconds, so short calls are followed ever more rarely. Their time is counted without
    ours, or a call would seem worth following just because it is followed.
    """

    def __init__(self, owner: Specialising, function: FunctionType) -> None:
        self.start = Start.of_call(function)
        self._crossing, self._spells = owner.crossing(self.start), owner.spells
        self._to_skip, self._patience = [0] * payoff.DEEPEST_FOLLOWED, [0] * payoff.DEEPEST_FOLLOWED

    def caller_for(self, function: FunctionType) -> Any:
        spells = self._spells
        depth = spells.following.depth
        if depth >= payoff.DEEPEST_FOLLOWED:
            return _plain(function)
        if self._to_skip[depth]:
            self._to_skip[depth] -= 1
            return _plain(function)

        def follow(*args: Any, **kwargs: Any) -> Any:
            transfer = Transfer(
                (self._crossing, binder_for(function)(*args, **kwargs) + (function.__closure__ or ()))
            )
            del args, kwargs
            left, started = (
                (thread_state() + objects.RECURSION_LEFT) // 4,
                clock() - spells.following.overhead,
            )
            try:
                spells.following.depth = depth + 1
                ints[left] += _OWN_FRAMES
                return drive(transfer)
            finally:
                ints[left] -= _OWN_FRAMES
                spells.following.depth = depth
                is_short = clock() - spells.following.overhead - started < payoff.WORTH_FOLLOWING
                self._to_skip[depth] = self._patience[depth] = (
                    min(2 * self._patience[depth] + 1, _MOST_SKIPPED) if is_short else 0
                )

        return follow


def _plain(function: FunctionType) -> FunctionType:
    """One that recurses through its compiled form is spared the way through that."""
    code = function.__code__
    return copy_calling_itself(function, code) if recurses_through_its_wrapper(function, code) else function
