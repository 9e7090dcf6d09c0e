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

from frametools.bytecode.reentry import Transfer, argument_count, binder
from frametools.dispatch.callees import as_plain_python
from frametools.dispatch.entries import Entry, Segments, State
from frametools.guards.interrupts import is_interrupt
from frametools.guards.shelter import came_through_a_relay
from frametools.guards.writer import GENUINE_BUILTINS
from frametools.tracer.interpreter import WRAPPER_CODES

# The functions below have to run whatever builtins the program has patched.
globals()["__builtins__"] = GENUINE_BUILTINS

MISS = Transfer()  # what a segment returns when a guard fails
_FOREVER = itertools.repeat(None)
_UNCOUNTED = itertools.count()


def make_caller(function: FunctionType, owner: Any, counts: bool = True) -> Callable[..., Any]:
    """The compiled function. `owner` is its `CompiledCode`; `counts` says whether calls are counted."""
    code, entry, cache, cells = owner.code, owner.first, owner.cache, function.__closure__
    # A call with this many arguments, all by position, needs no binding. -1 means that every call does.
    arity = code.co_argcount if code.co_argcount == argument_count(code) else -1
    hits, misses = (cache.hit_counter, cache.miss_counter) if counts else (_UNCOUNTED, _UNCOUNTED)

    def compiled(*args: Any, **kwargs: Any) -> Any:
        if function.__code__ is not code:  # as after a reloader has given it new code
            return owner.caller_for_new_code(function, counts)(*args, **kwargs)
        tried = entry.segments
        if not tried and entry.is_closed:
            next(misses)
            return as_plain_python(function, code)(*args, **kwargs)
        if kwargs or len(args) != arity:
            args = bind_arguments(function, args, kwargs)
        if cells:
            args += cells
        for segment in tried:
            result = segment(*args)
            if type(result) is not Transfer:
                next(hits)
                return result
            if result is not MISS:
                next(hits)
                break
        else:
            next(misses)
            result = miss(entry, args, tried)
        del args, kwargs
        return drive(result)

    return compiled


WRAPPER_CODES.update(each for each in make_caller.__code__.co_consts if isinstance(each, CodeType))


def bind_arguments(function: FunctionType, args: State, kwargs: dict[str, Any]) -> State:
    """The state that a call starts with, or the TypeError that the function would raise."""
    bind = FunctionType(binder(function.__code__), function.__globals__, None, function.__defaults__)
    bind.__kwdefaults__, bind.__qualname__ = function.__kwdefaults__, function.__qualname__
    state: State = bind(*args, **kwargs)
    return state


def miss(entry: Entry, state: State, tried: Segments) -> Any:
    """No segment in `tried` fits. Traces and runs one that does, or hands over to the real bytecode."""
    while True:
        try:
            segments = entry.segments_after(tried, state)
        except RecursionError as error:
            # There is no room to trace here, but there may be enough for the real code.
            if entry.fullgraph or came_through_a_relay(error):
                raise
            segments = None
        if segments is None:
            return Transfer((entry.rest, state))
        for segment in segments:
            if segment not in tried and (result := segment(*state)) is not MISS:
                return result
        tried = segments


def drive(transfer: Any) -> Any:
    """Runs the rest of a call. No variable here holds a state while real code runs, so objects die on time.

    A transfer leads to an `Entry`, to an `Excerpt`, or to a numbered exit of the last excerpt.
    """
    excerpt: Any = None
    try:
        for _ in _FOREVER:  # some versions leave the jump back of a `while` outside the `try`
            if type(transfer) is not Transfer:
                return transfer
            where = transfer[0]
            if type(where) is int:
                where = excerpt.entry_after(transfer)
            elif where.is_excerpt:
                excerpt = where
                # `-transfer` takes the state out of it. After a call of `pop`, a signal handler could run and
                # raise while neither the transfer nor the excerpt had the state.
                transfer = (where.function or where.prepare(transfer[1]))(-transfer)
                continue
            tried = where.segments
            for segment in tried:
                if (result := segment(*transfer[1])) is not MISS:
                    break
            else:
                result = miss(where, transfer[1], tried)
            transfer, result = result, None
    except BaseException as error:
        # The function's open `with` and `try` blocks must see an interrupt. If the state has left the
        # transfer, an excerpt was running, and they have seen it already.
        if type(transfer) is not Transfer or len(transfer) < 2 or not is_interrupt(error):
            raise
        where = excerpt.entry_after(transfer) if type(transfer[0]) is int else transfer[0]
        real = where if where.is_excerpt else where.rest
        if (transfer := real.throwing(transfer[1], error)) is None:
            raise
    return drive(transfer)
