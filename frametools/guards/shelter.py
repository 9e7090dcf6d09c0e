"""Keeps a signal handler's exception from being lost in work of ours, such as tracing or compiling.

That work catches errors in many places, and so do `importlib`, NumPy and any C code that takes a
`StopIteration` for the end of its items. So while it runs, each handler is called through a *relay*. The
handler runs when it would have. What it raises is put aside, the work is unwound by an exception that nothing
catches, and the handler's own is raised once the work has been left.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import functools
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, ParamSpec, TypeVar

from frametools.guards.writer import GENUINE_BUILTINS
from frametools.native.system.interpreter import runs_signal_handlers, swap_handler

# The functions below have to run whatever builtins the program has patched.
globals()["__builtins__"] = GENUINE_BUILTINS

P = ParamSpec("P")
R = TypeVar("R")

_SIGNALS = tuple(_signal.valid_signals())
_get_handler, _set_handler = _signal.getsignal, _signal.signal
_MOST_TRIES = 5  # at putting the handlers back, since one that is back already may raise meanwhile
# Cut short, an import or llvmlite can leave something half made. A finalizer's exception is only printed.
_MUST_FINISH = ("importlib._bootstrap", "_frozen_importlib", "llvmlite", "weakref", "_weakrefset")
_CLEANS_UP = ("__del__", "close")  # A tracer that is half closed would keep the program's objects alive.


class _Unwinding(BaseException):
    """Leaves the sheltered work, after a handler has raised."""


class _State(threading.local):
    raised: list[BaseException] | None = None  # by handlers, during the present work. None outside any.
    may_unwind = False


_state = _State()


class _HandlerRelay:
    def __init__(self, handler: Callable[..., Any]) -> None:
        self.handler = handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        raised, ours = _state.raised, sys.exception()
        if raised is None:
            self.handler(number, frame)
            return
        try:
            exposed(self.handler, number, frame)
        except BaseException as error:
            if error.__context__ is ours:
                error.__context__ = None
            raised.append(error)
            if _state.may_unwind and not _must_finish(frame):
                raise _Unwinding from None


def came_through_a_relay(error: BaseException) -> bool:
    """Whether a handler raised it during sheltered work. This makes no call, as the stack may be full."""
    link = error.__traceback__
    while link is not None and link.tb_frame.f_code is not _HandlerRelay.__call__.__code__:
        link = link.tb_next
    return link is not None


def sheltered(work: Callable[P, R]) -> Callable[P, R]:
    """Decorates a function. If a handler raises during a call, so does the call, and it gives no result."""

    @functools.wraps(work)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if _state.raised is None and runs_signal_handlers():
            return _in_shelter(functools.partial(work, *args, **kwargs))
        result = work(*args, **kwargs)
        unwind_if_interrupted()
        return result

    return call


def exposed(function: Callable[..., R], *args: Any) -> R:
    """Calls code of the program's from sheltered work. A handler's exception is raised in it as usual."""
    raised, may_unwind = _state.raised, _state.may_unwind
    try:
        _state.raised = None
        return function(*args)
    finally:
        _state.raised, _state.may_unwind = raised, may_unwind


def unwind_if_interrupted() -> None:
    """Leaves sheltered work that has gone on although a handler has raised."""
    if _state.raised:
        raise _Unwinding


def _in_shelter(work: Callable[[], R]) -> R:
    raised: list[BaseException] = []
    is_outermost = _signal.getsignal is not _get_as_set  # A handler may call a compiled function.
    try:
        _state.raised, _state.may_unwind = raised, False
        if is_outermost:
            _put_relays_in()
        _state.may_unwind = True
        unwind_if_interrupted()
        result = work()
    except BaseException:
        _state.may_unwind = False
        if not raised:
            raise
    finally:
        _state.may_unwind = False
        try:
            if is_outermost:
                _take_relays_out(raised)
        finally:
            _state.raised = None
            if raised:
                _raise_in_turn(raised)
    return result


def _raise_in_turn(errors: list[BaseException]) -> None:
    """Each becomes the context of the next. The list is emptied, as it would form a cycle with them."""
    try:
        raise errors.pop(0)
    finally:
        if errors:
            _raise_in_turn(errors)


def _must_finish(frame: FrameType | None) -> bool:
    while frame is not None and frame.f_code is not _in_shelter.__code__:
        module = str(frame.f_globals.get("__name__"))
        if frame.f_code.co_name in _CLEANS_UP or module.startswith(_MUST_FINISH):
            return True
        frame = frame.f_back
    return False


def _put_relays_in() -> None:
    """Handlers and other threads still get and set the program's own handlers, through `signal`."""
    _signal.getsignal, _signal.signal = _get_as_set, _set_with_relay
    for number in _SIGNALS:
        handler = _get_handler(number)
        if callable(handler) and type(handler) is not _HandlerRelay:
            swap_handler(number, handler, _HandlerRelay(handler))


def _take_relays_out(raised: list[BaseException]) -> None:
    for _ in range(_MOST_TRIES):
        try:
            for number in _SIGNALS:
                while type(relay := _get_handler(number)) is _HandlerRelay:
                    swap_handler(number, relay, relay.handler)
            _signal.getsignal, _signal.signal = _get_handler, _set_handler
            return
        except BaseException as error:
            raised.append(error)


def _get_as_set(number: int, /) -> Any:
    return _without_relay(_get_handler(number))


def _set_with_relay(number: int, handler: Any, /) -> Any:
    return _without_relay(_set_handler(number, _HandlerRelay(handler) if callable(handler) else handler))


STAND_INS = {_get_as_set: _get_handler, _set_with_relay: _set_handler}  # with what each stands for


def _without_relay(handler: Any) -> Any:
    return handler.handler if type(handler) is _HandlerRelay else handler
