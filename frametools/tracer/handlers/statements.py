"""The operations behind jumps, loops, exceptions and `with`."""

from __future__ import annotations

import sys
from typing import Any

from frametools.tracer.interpreter import Tracer, handles
from frametools.tracer.regions import branches, loops, scopes
from frametools.tracer.state.counting import deferred_table
from frametools.tracer.state.frame import Outcome, TracedFrame, after_loop
from frametools.trackers import (
    ClassTracker,
    ExceptionTracker,
    ListTracker,
    ObservedException,
    RangeTracker,
    TupleTracker,
)
from frametools.trackers.core import BreakKind, Tracker, operations, unsupported
from frametools.trackers.core.models import models
from frametools.trackers.values.counted import DeferredIterator
from frametools.trackers.values.iterators import RangeIteratorTracker
from frametools.trackers.values.objects import bind

handles("jump")(lambda tx, frame, _: frame.jump())


@handles("get_iter")
def _get_iter(tx: Tracer, frame: TracedFrame, _: None) -> None:
    iterable = frame.pop()
    if isinstance(iterable, DeferredIterator) and not iterable.is_realized():
        return frame.push(iterable)
    if (frame.code, frame.offset) in tx.plan.forced and (table := deferred_table(tx, iterable)) is not None:
        return frame.push(table)
    is_list = type(iterable.value) is list or (iterable.is_realized() and isinstance(iterable, ListTracker))
    later = None
    if is_list:
        later = tx.sequences.defer(iter, [iterable], {}, lambda *_: operations.get_iter(tx, iterable))
    frame.push(later or operations.get_iter(tx, iterable))


@handles("jump_if", "jump_or_pop")
def _conditional_jump(tx: Tracer, frame: TracedFrame, jumps_when: bool) -> Outcome | None:
    instruction = frame.instruction
    value, keeps_value = frame.pop(), instruction.ops[-1].name == "jump_or_pop"

    def go(truth: bool) -> None:
        if truth is jumps_when:
            if keeps_value:
                frame.push(value)
            frame.jump()

    return branches.branch_on(tx, frame, operations.truth(tx, value), go, instruction.successors)


@handles("for_iter")
def _for_iter(tx: Tracer, frame: TracedFrame, arg: tuple[int, int]) -> Outcome | None:
    instruction, iterator = frame.instruction, frame.peek(arg[0])
    if (traced := loops.for_region(tx, frame, iterator)) is not None:
        assert instruction.target is not None
        states = traced.states
        spent = RangeIteratorTracker(RangeTracker(range(0)))  # From here the iterator is only popped.
        for number, state in enumerate(states):
            states[number] = state._replace(
                stack=[spent if each is iterator else each for each in state.stack]
            )
        states[0] = states[0]._replace(
            offset=instruction.target, stack=after_loop(tx, states[0].stack, arg[1])
        )
        return loops.go_on_after(tx, frame, traced)
    if not operations.has_special(tx, iterator, "__next__"):
        raise iterator.no_model("__next__")
    if (item := iterator.next_or_none(tx)) is not None:
        frame.push(item)
    else:
        frame.stack = after_loop(tx, frame.stack, arg[1])
        frame.jump()
    return None


# Exceptions


def _is_exception_class(tx: Tracer, value: Tracker) -> bool:
    return isinstance(value, ClassTracker) and value.is_subclass(tx, tx.class_of(BaseException))


def as_exception(tx: Tracer, value: Tracker, complaint: str, *args: Tracker) -> Tracker:
    """Instantiates a class, as `raise` does."""
    value = value.realize()
    made = value.call_function(tx, args, {}).realize() if _is_exception_class(tx, value) else value
    if isinstance(made, ExceptionTracker):
        return made
    if made is value and not issubclass(value.python_type(), BaseException):
        raise tx.error(TypeError, complaint)
    raise unsupported(BreakKind.UNSUPPORTED_OPERATION, f"raising an existing {made.python_type_name()}")


def reraised(error: Tracker) -> ObservedException:
    raised = ObservedException(error)
    raised.is_chained = True
    return raised


@handles("raise")
def _raise(tx: Tracer, frame: TracedFrame, count: int) -> None:
    if count == 0:
        if (error := tx.calls.handled_exception()) is not None:
            raise reraised(error)
        tx.ambient_exception()
        raise tx.error(RuntimeError, "No active exception to reraise")
    given, *causes = frame.pop_many(count)
    if not causes:
        scopes.raise_in_graph(tx, given, [])
    error = as_exception(tx, given, "exceptions must derive from BaseException")
    assert isinstance(error, ExceptionTracker)
    for cause in causes:
        if not cause.is_constant_none():
            cause = as_exception(tx, cause, "exception causes must derive from BaseException")
        error.set_builtin_field(tx, vars(BaseException)["__cause__"], cause)
    raise ObservedException(error)


@handles("reraise")
def _reraise(tx: Tracer, frame: TracedFrame, _: None) -> None:
    # `except*` leaves its handler before it raises what is left, so this may be a real exception.
    raise reraised(as_exception(tx, frame.pop(), ""))


@handles("enter_handler")
def _enter_handler(tx: Tracer, frame: TracedFrame, _: None) -> None:
    error = frame.pop()
    frame.push(tx.calls.handled[-1] or tx.constant(None), error)
    frame.handling[len(frame.stack) - 2] = frame.stack[-2], error
    tx.calls.handled[-1] = error


@handles("leave_handler")
def _leave_handler(tx: Tracer, frame: TracedFrame, _: None) -> None:
    previous = frame.pop()
    tx.calls.handled[-1] = None if previous.is_constant_none() else previous


@handles("match_exception")
def _match_exception(tx: Tracer, frame: TracedFrame, _: None) -> None:
    wanted = frame.pop().realize()
    classes = [
        each.realize() for each in (wanted.contents() if isinstance(wanted, TupleTracker) else [wanted])
    ]
    if not all(_is_exception_class(tx, each) for each in classes):
        raise tx.error(TypeError, "catching classes that do not inherit from BaseException is not allowed")
    actual = tx.class_of(frame.peek().python_type())
    frame.push(tx.constant(any(each in actual.mro(tx) for each in classes)))


def _exception_triple(tx: Any, error: Tracker | None) -> list[Tracker]:
    if not isinstance(error, ExceptionTracker):
        return [tx.ambient_exception()] * 3
    return [error.class_tracker(tx), error, error.link("__traceback__") or tx.constant(None)]


def _current(tx: Any) -> list[Tracker]:
    return _exception_triple(tx, tx.calls.handled_exception() if isinstance(tx, Tracer) else None)


models(sys.exc_info)(lambda tx: tx.wrap(tuple(_current(tx))))
models(sys.exception)(lambda tx: _current(tx)[1])


# with


def _enter(manager: Any) -> None:
    with manager:
        pass


@handles("load_special")
def _load_special(tx: Tracer, frame: TracedFrame, name: str) -> None:
    manager = frame.pop()
    if manager.is_realized() and hasattr(manager, "special_method"):
        return frame.push(manager.special_method(name))
    cls = tx.class_of(manager.python_type())
    if cls.lookup(tx, "__enter__") is None or cls.lookup(tx, "__exit__") is None:
        tx.native(_enter, [manager])  # raises before it calls anything, with CPython's own message
    method = cls.lookup(tx, name)
    assert method is not None
    frame.push(bind(tx, method, manager, cls))


@handles("enter_with")
def _enter_with(tx: Tracer, frame: TracedFrame, _: bool) -> None:
    manager = frame.peek()
    _load_special(tx, frame, "__enter__")
    enter = frame.pop()
    frame.push(manager)
    _load_special(tx, frame, "__exit__")
    frame.push(enter.call_function(tx, [], {}))


@handles("exit_with")
def _exit_with(tx: Tracer, frame: TracedFrame, width: int) -> None:
    """The stack is: the exit method, the offset, the previous exception, the exception."""
    frame.push(frame.peek(3 + width).call_function(tx, _exception_triple(tx, frame.peek()), {}))
