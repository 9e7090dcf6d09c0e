"""Tells an exception that a signal handler raised from one that the running code raised.

A handler may raise anything, such as a `TimeoutError`, at almost any moment. Code that catches broadly, to
fall back or to note what the traced program raises, must let such an *interrupt* through. Otherwise it would
be lost, or be cached as a fact about the program.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import inspect
import itertools
import sys
import traceback
from types import CodeType, FrameType, FunctionType, MethodType

from frametools.bytecode.code import is_a_raise
from frametools.guards.shelter import came_through_a_relay, unwind_if_interrupted
from frametools.guards.writer import GENUINE_BUILTINS

# Guards call the functions below, so they have to run whatever builtins the program has patched.
globals()["__builtins__"] = GENUINE_BUILTINS

_SIGNALS = tuple(_signal.valid_signals())


def is_interrupt(error: BaseException) -> bool:
    """Whether it is no `Exception`, as Ctrl-C isn't, or comes from a signal handler or another thread."""
    if not isinstance(error, Exception) or came_through_a_relay(error) or _was_sent(error):
        return True
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    calls = [(caller, frame) for caller, frame in itertools.pairwise(frames) if _takes_two(frame.f_code)]
    # Neither sign is enough alone: a handler may delete its arguments, and it may uninstall itself.
    if any(_was_given(frame, caller) for caller, frame in calls):
        return True
    return bool(calls) and not _handler_codes().isdisjoint(frame.f_code for _, frame in calls)


def reraise_interrupt() -> None:
    """Call this first in an `except` block. If the caught exception is an interrupt, it is raised again."""
    unwind_if_interrupted()
    error = sys.exception()
    if error is not None and is_interrupt(error):
        try:
            raise
        finally:
            del error  # or it would be a cycle through the traceback


def _was_sent(error: Exception) -> bool:
    """`PyThreadState_SetAsyncExc` takes only a class, and raises it where there is no `raise` statement.

    C code does that too, but only with some of the standard library's classes.
    """
    kind, link = type(error), error.__traceback__
    is_standard = str(kind.__module__).partition(".")[0] in sys.stdlib_module_names
    if link is None or error.args or (is_standard and kind is not TimeoutError):
        return False
    while link.tb_next is not None:
        link = link.tb_next
    return not is_a_raise(link.tb_frame.f_code, link.tb_lasti)


def _takes_two(code: CodeType) -> bool:
    """A handler is called with two arguments: the signal's number, and the frame that it interrupts."""
    return code.co_argcount >= 2 or bool(code.co_flags & inspect.CO_VARARGS)


def _was_given(frame: FrameType, caller: FrameType) -> bool:
    values = list(frame.f_locals.values())
    packed = [value[-1] for value in values if type(value) is tuple and value]  # as in `*args`
    return any(value is caller for value in (*values, *packed))


def _handler_codes() -> set[CodeType]:
    handlers = (
        each.__func__ if type(each) is MethodType else each for each in map(_signal.getsignal, _SIGNALS)
    )
    return {handler.__code__ for handler in handlers if type(handler) is FunctionType}
