"""The frames that stand between a compiled function's caller and its code.

The name of this file does work, so don't change it. When `warnings` and `logging` count frames for a
`stacklevel`, they pass over each frame whose file name has both "importlib" and "_bootstrap" in it. CPython
has no other way to hide a frame from them. Wrapping `warnings.warn` would miss every warning that comes from
C, from a library, or from a part of the function that runs as plain Python.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from typing_extensions import override

from frametools import payoff
from frametools.bytecode.control import loop_bodies
from frametools.bytecode.recursion import calling_itself, copy_calling_itself
from frametools.bytecode.reentry import argument_count, binder, rebinds_an_argument
from frametools.bytecode.transfers import MAKE_TRANSFER, Transfer, uninterrupted
from frametools.dispatch.callees import recurses_through_its_wrapper
from frametools.dispatch.entries import Entry, Excerpt, Junction, Raising, Segments, State, in_place_of
from frametools.dispatch.pacing import Race
from frametools.guards.interrupts import is_interrupt
from frametools.guards.watching import clock
from frametools.guards.writer import GENUINE_BUILTINS
from frametools.tracer.interpreter import WRAPPER_CODES

# The functions below have to run whatever builtins the program has patched.
globals()["__builtins__"] = GENUINE_BUILTINS

MISS = Transfer()  # what a segment returns when a guard fails
_UNCOUNTED = itertools.count()
_NO_RACE = Race()
_NOTICED = payoff.ENTERING_MACHINE_CODE  # The pace hears only of plain calls that take longer.


def make_caller(function: FunctionType, owner: Any, is_outermost: bool = True) -> Callable[..., Any]:
    """The compiled function. `owner` is its `CompiledCode`. Only the outermost is counted and timed."""
    code, entry, cache, cells = owner.code, owner.first, owner.cache, function.__closure__
    hits, misses = (cache.hit_counter, cache.miss_counter) if is_outermost else (_UNCOUNTED, _UNCOUNTED)
    pace: Any = cache.backend.pace if is_outermost else None
    race = _NO_RACE if pace is None or cache.fullgraph else pace  # With `fullgraph`, guards see every call.
    plain, plain_calls, countdown = PlainCall(function, code, entry), cache.plain_counter, owner.countdown

    def compiled(*args: Any, **kwargs: Any) -> Any:
        if function.__code__ is not code:  # as after a reloader has given it new code
            return owner.caller_for_new_code(function, is_outermost)(*args, **kwargs)
        if runs_plain := race.runs_plain:
            number, started = next(plain_calls), clock()
            if plain.is_as_it_stands:
                result = (plain.copy() if plain.is_recursive else function)(*args, **kwargs)
                if clock() - started > _NOTICED:
                    pace.after_plain_call(started, number)
                return result
        elif entry.is_closed and not entry.segments:
            next(misses)
            return plain.copy()(*args, **kwargs)
        elif pace is not None:
            started = clock()
        if kwargs or len(args) != plain.arity:
            bind, defaults, keyword_defaults, name = plain.binding
            if (
                function.__defaults__ is not defaults
                or function.__kwdefaults__ is not keyword_defaults
                or function.__qualname__ is not name
            ):
                bind = plain.bind_anew()
            args = bind(*args, **kwargs) if kwargs else bind(*args)
        if cells:
            args += cells
        result = MISS
        try:
            if runs_plain:
                if (run := plain.run) is None:
                    run, started = plain.prepare(args), clock()
                # Only the excerpt is to hold the arguments, so they are handed over in a box.
                countdown.started, box = started, [args]
                del args, kwargs
                result = run(box.pop())
            else:
                for segment in (tried := entry.segments):
                    if (result := segment(args)) is not MISS:
                        next(hits)
                        break
                else:
                    next(misses)
                    result = miss(entry, args, tried)
                del args, kwargs
            goes_on = type(result) is Transfer
        except BaseException as error:
            if result is MISS:
                raise
            goes_on, result = True, MAKE_TRANSFER[_INTERRUPTED, (result, plain.excerpt, error)]
        if goes_on:
            result = drive(result, plain.excerpt)
        if runs_plain:
            if clock() - started > _NOTICED:
                pace.after_plain_call(started, number)
        elif pace is not None:
            pace.after_compiled_call(started)
        return result

    return compiled


WRAPPER_CODES.update(each for each in make_caller.__code__.co_consts if isinstance(each, CodeType))


class PlainCall:
    """The ways to call one function's real bytecode."""

    def __init__(self, function: FunctionType, code: CodeType, entry: Entry) -> None:
        self._function, self._code, self._entry = function, code, entry
        # A call with this many arguments, all by position, needs no binding. -1 means that every call does.
        self.arity = code.co_argcount if code.co_argcount == argument_count(code) else -1
        self.is_recursive = code.co_name in (*code.co_names, *code.co_freevars) and bool(calling_itself(code))
        # Otherwise an excerpt runs it: to count its loops' passes, or so that an argument can die on time.
        self.is_as_it_stands = self.is_recursive or not (loop_bodies(code) or rebinds_an_argument(code))
        self.excerpt: Excerpt | None = None
        self.run: Callable[[State], Any] | None = None
        # The binder, and what it took from the function. Those are slow to read from the binder itself.
        self.binding: tuple[Any, ...] = (None,) * 4
        self._copy: FunctionType | None = None

    def prepare(self, state: State) -> Callable[[State], Any]:
        self.excerpt = self._entry.counting()
        self.run = self.excerpt.prepare(state)
        return self.run

    def bind_anew(self) -> FunctionType:
        bind = binder_for(self._function)
        self.binding = bind, bind.__defaults__, bind.__kwdefaults__, bind.__qualname__
        return bind

    def copy(self) -> FunctionType:
        """The function itself, or a copy that is spared the way through its wrapper when it recurses."""
        function, copy = self._function, self._copy
        if not self.is_recursive or not recurses_through_its_wrapper(function, self._code):
            return function
        if (
            copy is None
            or copy.__defaults__ is not function.__defaults__
            or copy.__kwdefaults__ is not function.__kwdefaults__
        ):
            copy = self._copy = copy_calling_itself(function, self._code)
        return copy


def binder_for(function: FunctionType) -> FunctionType:
    """It gives the state that a call starts with, or raises the TypeError that the function would."""
    bind = FunctionType(binder(function.__code__), function.__globals__, None, function.__defaults__)
    bind.__kwdefaults__, bind.__qualname__ = function.__kwdefaults__, function.__qualname__
    return bind


def miss(entry: Entry, state: State, tried: Segments) -> Transfer:
    """No segment in `tried` fits. Leads back to the entry with one that may, or else to the real bytecode."""
    try:
        if entry.segments_after(tried, state) is not None:
            return Transfer((entry, state))
        if not entry.is_closed:
            return Transfer((entry.counting(), state))
    except RecursionError as error:
        # There is no room to trace here, but there may be enough for the real code.
        if entry.fullgraph or is_interrupt(error):
            raise
    return Transfer((entry.rest, state))


@uninterrupted
def drive(transfer: Any, excerpt: Any = None) -> Any:
    """Runs the rest of a call. No variable here holds a state while real code runs, so objects die on time.

    A transfer leads to an `Entry`, a `Junction`, an `Excerpt`, or a numbered exit of the last excerpt.
    Whenever a signal handler may run, either `transfer` has the state or the excerpt has.
    """
    running = None
    try:
        while True:
            if type(transfer) is not Transfer:
                return transfer
            where = transfer[0]
            if type(where) is int:
                where = excerpt.entry_after(transfer)
            if where.is_junction:
                transfer[:] = where.onward(transfer[1])
                where = transfer[0]
            if where.is_excerpt:
                function = where.function or where.prepare(transfer[1])
                excerpt, running = where, transfer
                # `-transfer` takes the state out of it. After a call of `pop`, a handler could run.
                transfer = function(-transfer)
                running[:] = ()  # A caller's frame has it too, and it may lead to an exception.
            elif not where.is_junction:
                tried = where.segments
                for segment in tried:
                    if (result := segment(transfer[1])) is not MISS:
                        break
                else:
                    result = miss(where, transfer[1], tried)
                transfer[:], transfer, result = (), result, None
    except BaseException as error:
        if transfer is running:  # The function's own blocks have seen it.
            raise
        transfer = MAKE_TRANSFER[_INTERRUPTED, (transfer, excerpt, error)]
    return drive(transfer)


class _Interrupted(Junction):
    """Something has raised between two parts of a call. If a signal handler did, the state is intact."""

    @override
    def onward(self, state: Any) -> Transfer:
        transfer, excerpt, error = state
        if type(transfer) is Transfer and len(transfer) == 2 and is_interrupt(error):
            where = excerpt.entry_after(transfer) if type(transfer[0]) is int else transfer[0]
            # The frames that it came through have the state, whose generators must close as it unwinds.
            thrown: Transfer = where.throwing(transfer[1], error.with_traceback(None))
            return thrown
        return Transfer((Raising, error))

    @override
    def throwing(self, state: Any, error: BaseException) -> Transfer:
        return Transfer((self, (*state[:2], in_place_of(state[2], error))))


_INTERRUPTED = _Interrupted()
