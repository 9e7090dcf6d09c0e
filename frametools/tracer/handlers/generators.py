"""Generators that are made while tracing. Each keeps a frame of trackers."""

from __future__ import annotations

import types
from collections.abc import Iterable
from typing import Any

from typing_extensions import override

from frametools.bytecode.control import intercepts
from frametools.bytecode.dialect import CLOSE_GIVES_THE_RESULT, THROW_TAKES_EXC_INFO
from frametools.frames.classes import is_fixed_type
from frametools.guards import Source
from frametools.tracer.handlers.statements import as_exception, reraised
from frametools.tracer.interpreter import Tracer, handles
from frametools.tracer.planning.plans import Fold
from frametools.tracer.planning.reasons import Abandon, NeedsFold
from frametools.tracer.regions.folds import fold
from frametools.tracer.state.frame import Outcome, TracedFrame
from frametools.trackers import (
    ClassTracker,
    ExceptionTracker,
    ObjectTracker,
    ObservedException,
    OpaqueTracker,
    ValueMutationNew,
)
from frametools.trackers.core import Args, Kwargs, Tracker, Tx, operations
from frametools.trackers.core.failures import Unbuildable


class GeneratorTracker(ObjectTracker):
    """It can't be rebuilt, so a segment that it would outlive ends before it is made."""

    _cpython_type = types.GeneratorType
    _nonvar_fields = ObjectTracker._nonvar_fields | {"frame"}

    def __init__(self, tx: Tracer, frame: TracedFrame) -> None:
        super().__init__(types.GeneratorType, mutation_type=ValueMutationNew())
        self.frame = frame
        self.is_started = self.is_running = self.is_finished = False
        self.is_searched = False  # `any` or `all` has read it, and only the graph knows how far
        self.handling: Tracker | None = None
        self._tx = tx
        tx.calls.generators.append(self)

    @classmethod
    @override
    def from_value(cls, tx: Tx, value: Any, source: Source) -> Any:
        return OpaqueTracker.from_value(tx, value, source)

    @override
    def parts(self) -> Iterable[Any]:
        return self.frame.slots, self.frame.stack

    @property
    def runs_code_when_dropped(self) -> bool:
        """Dropping a suspended generator closes it, and whatever it delegates to."""
        if not self.is_started or self.is_finished:
            return False
        delegate = self._delegate()
        if delegate is not None and not isinstance(delegate, GeneratorTracker):
            kind = delegate.python_type()  # even looking for `close` may run the program's code
            if not is_fixed_type(kind) or hasattr(kind, "close"):
                return True
        return intercepts(self.frame.lowered, self.frame.instruction.handler)

    def check_abandoned(self) -> None:
        """Breaks if dropping it would run the program's code, because the trace can't tell when that is."""
        if self.runs_code_when_dropped:
            raise Unbuildable(self, "an unfinished generator inside `try` or `with`")

    def resume(self, sent: Tracker, error: ObservedException | None = None) -> Outcome:
        tx = self._tx
        self._check_idle()
        if self.is_finished:
            if error is not None:
                raise error
            return Outcome(tx.constant(None))
        if not self.is_started and not sent.is_constant_none():
            raise tx.error(TypeError, "can't send non-None value to a just-started generator")
        if error is not None and not self.is_started and error.matches(StopIteration):
            raise self.no_model("throw(StopIteration)")  # what this does depends on the version
        tx.side_effects.mutation(self)
        self.frame.push(sent)
        self.frame.is_delegating = False
        self.is_started = self.is_running = self.is_finished = True
        tx.calls.handled.append(self.handling)
        try:
            if error is not None:
                tx.chain(error, self.handling)
            outcome = tx.run(self.frame, error)
        except ObservedException as raised:
            if not raised.matches(StopIteration):
                raise
            raise reraised(_wrapped_stop(tx, raised.tracker)) from None
        finally:
            self.is_running = False
            self.handling = tx.calls.handled.pop()
        assert outcome is not None
        self.is_finished = not outcome.is_suspended
        return outcome

    def _check_known(self) -> None:
        if self.is_searched:
            raise Abandon(NeedsFold(self.frame.code, Fold.UNROLLED))

    def _check_idle(self) -> None:
        self._check_known()
        if self.is_running:
            raise self._tx.error(ValueError, "generator already executing")

    def _delegate(self) -> Tracker | None:
        if not self.frame.is_delegating or self.is_finished:
            return None
        return next(entry for entry in reversed(self.frame.stack) if entry is not None).realize()

    def throw(self, error: Tracker) -> Outcome:
        """`generator.throw`. If it is in a `yield from`, that iterator gets the exception first."""
        tx, frame, none = self._tx, self.frame, self._tx.constant(None)
        self._check_idle()
        raised, delegate = reraised(error), self._delegate()
        is_closing = raised.matches(GeneratorExit)
        if delegate is not None:
            tx.side_effects.mutation(self)
            method = operations.optional_attribute(tx, delegate, "close" if is_closing else "throw")
            self.is_running = True
            try:
                if method is not None and not is_closing:
                    return Outcome(method.call_function(tx, [error], {}), is_suspended=True)
                if method is not None:
                    method.call_function(tx, [], {})
            except ObservedException as from_delegate:
                raised = from_delegate
            finally:
                self.is_running = False
            if raised.matches(StopIteration) and raised.tracker is not error and not is_closing:
                # This goes back to the send that comes before the yield.
                frame.instruction = frame.lowered.at(frame.instruction.offset - 2)
                _finish_send(frame, frame.instruction.ops[-1].arg)
                return self.resume(raised.tracker.var_getattr(tx, "value"))
        return self.resume(none, raised)

    def close(self) -> Tracker:
        tx = self._tx
        self._check_idle()
        if not self.is_started or self.is_finished:
            tx.side_effects.mutation(self)
            self.is_finished = True
            return tx.constant(None)
        try:
            outcome = self.throw(tx.wrap(GeneratorExit()))
        except ObservedException as raised:
            if not raised.matches(GeneratorExit):
                raise
            return tx.constant(None)
        if outcome.is_suspended:
            raise tx.error(RuntimeError, "generator ignored GeneratorExit")
        return outcome.value if CLOSE_GIVES_THE_RESULT else tx.constant(None)

    @override
    def intercept(self, tx: Tx, function: Any, args: Args, kwargs: Kwargs) -> Tracker | None:
        is_fresh = not self.is_started and not self.is_finished and self.frame.code.co_name == "<genexpr>"
        if (
            function not in (sum, min, max, any, all)
            or kwargs
            or not is_fresh
            or args[0].unwrap() is not self
        ):
            return None
        if len(args) > (2 if function is sum else 1):  # `sum` may be given a start.
            return None
        result = fold(self._tx, self.frame, lambda: self.resume(tx.constant(None)), function, args[1:])
        self.is_searched = result is not None and function in (any, all)
        return result

    @override
    def next_or_none(self, tx: Tx) -> Tracker | None:
        outcome = self.resume(tx.constant(None))
        return outcome.value if outcome.is_suspended else None

    @override
    def call_builtin_method(self, tx: Tx, owner: type, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        match name, list(args), bool(kwargs):
            case "__iter__", [], False:
                return self
            case "close", [], False:
                return self.close()
            case "__next__", [], False:
                outcome = self.resume(tx.constant(None))
            case "send", [sent], False:
                outcome = self.resume(sent)
            case "throw", [error], False if isinstance(error, ExceptionTracker | ClassTracker):
                outcome = self.throw(self._thrown(error.realize()))
            case "throw", [cls, error, traceback], False if self._is_exc_info(cls, error, traceback):
                outcome = self.throw(error.realize())
            case _:
                return super().call_builtin_method(tx, owner, name, args, kwargs)
        if outcome.is_suspended:
            return outcome.value
        if outcome.value.is_constant_none():
            raise tx.error(StopIteration)
        raise tx.error(StopIteration, outcome.value.shadow(tx))

    def _is_exc_info(self, cls: Tracker, error: Tracker, traceback: Tracker) -> bool:
        """Whether it is `throw(*sys.exc_info())`, which `contextlib` uses until 3.12 deprecates it."""
        if (
            not THROW_TAKES_EXC_INFO
            or not isinstance(error, ExceptionTracker)
            or self._delegate() is not None
        ):
            return False
        return error.class_tracker(self._tx) is cls.realize() and error.link("__traceback__") is traceback

    def _thrown(self, error: Tracker) -> Tracker:
        if isinstance(error, ClassTracker):
            is_exception = error.is_subclass(self._tx, self._tx.class_of(BaseException))
            if not is_exception or (not error.is_fixed and self._delegate() is not None):
                raise self.no_model("throw() of this class")
            if self._delegate() is not None and not isinstance(self._delegate(), GeneratorTracker):
                raise self.no_model("throw() of a class, to another iterator")
        return as_exception(self._tx, error, "")

    @override
    def builtin_field(self, tx: Tx, descriptor: Any) -> Tracker:
        self._check_known()
        match descriptor.__name__:
            case "gi_running":
                return tx.constant(self.is_running)
            case "gi_suspended":
                return tx.constant(self.is_started and not self.is_finished)
            case "gi_yieldfrom" if not self.is_running:
                return self._delegate() or tx.constant(None)
        return super().builtin_field(tx, descriptor)


def _wrapped_stop(tx: Tracer, stop: Tracker) -> Tracker:
    error = tx.wrap(RuntimeError("generator raised StopIteration"))
    assert isinstance(error, ExceptionTracker)
    error.fields.update(__cause__=stop, __context__=stop, __suppress_context__=tx.constant(True))
    return error


handles("return_generator")(lambda tx, frame, _: Outcome(GeneratorTracker(tx, frame)))
handles("get_delegate")(lambda tx, frame, _: frame.push(operations.get_iter(tx, frame.pop())))


@handles("yield")
def _yield(tx: Tracer, frame: TracedFrame, _: None) -> Outcome | None:
    item = frame.pop()
    if frame.on_yield is None:
        return Outcome(item, is_suspended=True)
    frame.push(tx.constant(None))
    return frame.on_yield(item)


@handles("wrap_stop_iteration")
def _wrap_stop_iteration(tx: Tracer, frame: TracedFrame, _: None) -> None:
    if issubclass(frame.peek().python_type(), StopIteration):
        frame.push(_wrapped_stop(tx, frame.pop()))


@handles("send")
def _send(tx: Tracer, frame: TracedFrame, arg: tuple[int, int]) -> None:
    sent, receiver = frame.pop(), frame.peek(arg[0]).realize()
    if isinstance(receiver, GeneratorTracker):
        outcome = receiver.resume(sent)
    else:
        try:
            is_next = sent.is_constant_none()
            item = (
                receiver.next_variable(tx) if is_next else operations.call_method(tx, receiver, "send", sent)
            )
            outcome = Outcome(item, is_suspended=True)
        except ObservedException as raised:
            if not raised.matches(StopIteration):
                raise
            outcome = Outcome(raised.tracker.var_getattr(tx, "value"))
    if not outcome.is_suspended:
        _finish_send(frame, arg)
    frame.is_delegating = outcome.is_suspended
    frame.push(outcome.value)


def _finish_send(frame: TracedFrame, arg: tuple[int, int]) -> None:
    frame.pop_many(-arg[1])
    frame.jump()


@handles("cleanup_throw")
def _cleanup_throw(tx: Tracer, frame: TracedFrame, _: None) -> None:
    error = frame.pop_many(2)[1]
    if not issubclass(error.python_type(), StopIteration):
        raise reraised(error)
    frame.push(error.var_getattr(tx, "value"))
