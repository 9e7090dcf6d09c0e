"""The operations behind jumps, loops, exceptions and `with`."""

from __future__ import annotations

import sys
from typing import Any

from frametools.tracer import loops
from frametools.tracer.frame import Frame, Outcome
from frametools.tracer.interpreter import Tracer, handles
from frametools.trackers import (
    ClassTracker,
    ExceptionTracker,
    ObservedException,
    TupleTracker,
    VariableTracker,
    operations,
)
from frametools.trackers.core.break_kinds import BreakKind
from frametools.trackers.core.failures import unsupported
from frametools.trackers.core.models import models
from frametools.trackers.values.objects import bind

handles("jump")(lambda tx, frame, _: frame.jump())
handles("get_iter")(lambda tx, frame, _: frame.push(operations.get_iter(tx, frame.pop())))


@handles("jump_if", "jump_or_pop")
def _conditional_jump(tx: Tracer, frame: Frame, jumps_when: bool) -> Outcome | None:
    value, keeps_value = frame.pop(), frame.instruction.ops[-1].name == "jump_or_pop"

    def go(truth: bool) -> None:
        if truth is jumps_when:
            frame.push(*[value] * keeps_value)
            frame.jump()

    condition = operations.truth(tx, value)
    if loops.needs_branch(condition):
        return loops.trace_branch(tx, frame, condition, go)
    go(bool(condition.shadow(tx)))
    return None


@handles("for_iter")
def _for_iter(tx: Tracer, frame: Frame, arg: tuple[int, int]) -> None:
    width, change_when_done = arg
    iterator = frame.peek(width)
    if not loops.try_region(tx, frame, iterator):
        if not operations.has_special(tx, iterator, "__next__"):
            raise iterator.no_model("__next__")
        if (item := iterator.next_or_none(tx)) is not None:
            return frame.push(item)
    frame.pop_many(max(-change_when_done, 0))
    frame.push(*[tx.constant(None)] * change_when_done)
    frame.jump()


# Exceptions


def _is_exception_class(tx: Tracer, value: VariableTracker) -> bool:
    return isinstance(value, ClassTracker) and value.is_subclass(tx, tx.class_of(BaseException))


def as_exception(
    tx: Tracer, value: VariableTracker, complaint: str, *args: VariableTracker
) -> VariableTracker:
    """Instantiates a class, as `raise` does."""
    value = value.realize()
    made = value.call_function(tx, args, {}).realize() if _is_exception_class(tx, value) else value
    if isinstance(made, ExceptionTracker):
        return made
    if made is value and not issubclass(value.python_type(), BaseException):
        raise tx.error(TypeError, complaint)
    raise unsupported(BreakKind.UNSUPPORTED_OPERATION, f"raising an existing {made.python_type_name()}")


def reraised(error: VariableTracker) -> ObservedException:
    raised = ObservedException(error)
    raised.is_chained = True
    return raised


@handles("raise")
def _raise(tx: Tracer, frame: Frame, count: int) -> None:
    if count == 0:
        if (error := tx.handled_exception()) is not None:
            raise reraised(error)
        tx.ambient_exception()
        raise tx.error(RuntimeError, "No active exception to reraise")
    given, *causes = frame.pop_many(count)
    error = as_exception(tx, given, "exceptions must derive from BaseException")
    assert isinstance(error, ExceptionTracker)
    for cause in causes:
        if not cause.is_constant_none():
            cause = as_exception(tx, cause, "exception causes must derive from BaseException")
        error.set_builtin_field(tx, vars(BaseException)["__cause__"], cause)
    raise ObservedException(error)


@handles("reraise")
def _reraise(tx: Tracer, frame: Frame, _: None) -> None:
    # `except*` leaves its handler before it raises what is left, so this may be a real exception.
    raise reraised(as_exception(tx, frame.pop(), ""))


@handles("enter_handler")
def _enter_handler(tx: Tracer, frame: Frame, _: None) -> None:
    error = frame.pop()
    frame.push(tx.handled[-1] or tx.constant(None), error)
    tx.handled[-1] = error


@handles("leave_handler")
def _leave_handler(tx: Tracer, frame: Frame, _: None) -> None:
    previous = frame.pop()
    tx.handled[-1] = None if previous.is_constant_none() else previous


@handles("match_exception")
def _match_exception(tx: Tracer, frame: Frame, _: None) -> None:
    wanted = frame.pop().realize()
    classes = [
        each.realize() for each in (wanted.contents() if isinstance(wanted, TupleTracker) else [wanted])
    ]
    if not all(_is_exception_class(tx, each) for each in classes):
        raise tx.error(TypeError, "catching classes that do not inherit from BaseException is not allowed")
    actual = tx.class_of(frame.peek().python_type())
    frame.push(tx.constant(any(each in actual.mro(tx) for each in classes)))


def _exception_triple(tx: Any, error: VariableTracker | None) -> list[VariableTracker]:
    if not isinstance(error, ExceptionTracker):
        return [tx.ambient_exception()] * 3
    return [error.class_tracker(tx), error, error.link("__traceback__") or tx.constant(None)]


def _current(tx: Any) -> list[VariableTracker]:
    return _exception_triple(tx, tx.handled_exception() if isinstance(tx, Tracer) else None)


models(sys.exc_info)(lambda tx: tx.wrap(tuple(_current(tx))))
models(sys.exception)(lambda tx: _current(tx)[1])


# with


def _enter(manager: Any) -> None:
    with manager:
        pass


@handles("load_special")
def _load_special(tx: Tracer, frame: Frame, name: str) -> None:
    manager = frame.pop()
    cls = tx.class_of(manager.python_type())
    if cls.lookup(tx, "__enter__") is None or cls.lookup(tx, "__exit__") is None:
        tx.native(_enter, [manager])  # raises before it calls anything, with CPython's own message
    method = cls.lookup(tx, name)
    assert method is not None
    frame.push(bind(tx, method, manager, cls))


@handles("enter_with")
def _enter_with(tx: Tracer, frame: Frame, _: bool) -> None:
    manager = frame.peek()
    _load_special(tx, frame, "__enter__")
    enter = frame.pop()
    frame.push(manager)
    _load_special(tx, frame, "__exit__")
    frame.push(enter.call_function(tx, [], {}))


@handles("exit_with")
def _exit_with(tx: Tracer, frame: Frame, width: int) -> None:
    """The stack is: the exit method, the offset, the previous exception, the exception."""
    frame.push(frame.peek(3 + width).call_function(tx, _exception_triple(tx, frame.peek()), {}))
