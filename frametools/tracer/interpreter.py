"""The `tx` that runs Python code: the instruction loop, inlining and exceptions."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any, TypeVar

from typing_extensions import override

from frametools.bytecode.reentry import argument_count, binder
from frametools.errors import GraphBreak
from frametools.graph import Graph
from frametools.guards import Source
from frametools.tracer.planning.plans import Lessons, Plan, Request
from frametools.tracer.state.budget import Budget
from frametools.tracer.state.builder import GraphBuilder
from frametools.tracer.state.calls import CallStack
from frametools.tracer.state.cuts import Cuts
from frametools.tracer.state.frame import Outcome, TracedFrame
from frametools.tracer.state.lifetimes import Lifetimes
from frametools.tracer.state.places import Places
from frametools.tracer.state.safepoints import Safepoints
from frametools.tracer.state.sequences import Sequences
from frametools.tracer.state.sharing import Hazards
from frametools.tracer.state.unrolling import Unrolling
from frametools.trackers import CellTracker, Context, ExceptionTracker, ObservedException
from frametools.trackers.core import Args, BreakKind, Kwargs, Tracker, unsupported
from frametools.trackers.core.base import FunctionLike
from frametools.trackers.core.mutation import TOP_SCOPE, now
from frametools.trackers.values.exceptions import TracebackTracker

Handler = Callable[["Tracer", TracedFrame, Any], Outcome | None]
H = TypeVar("H", bound=Handler)
HANDLERS: dict[str, Handler] = {}
WRAPPER_CODES: set[CodeType] = set()  # the code of compiled functions; their cell `function` is the original
_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE


def handles(*names: str) -> Callable[[H], H]:
    """Registers what a lowered operation does. Returning an `Outcome` leaves the frame."""

    def register(handler: H) -> H:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


class Tracer(Context):
    """One attempt at a segment. Each of its parts has one job, and a file in `state/`."""

    budget: Budget
    graph: GraphBuilder
    places: Places
    sequences: Sequences

    def __init__(self, request: Request, plan: Plan, lessons: Lessons, root: Graph) -> None:
        super().__init__(strict=request.whole)
        self.request, self.plan, self._too_big = request, plan, lessons.too_big
        self.budget = Budget(lessons, request, self._over_budget)
        self.calls = calls = CallStack(self.bridge)
        self.cuts = Cuts(plan)
        self.hazards = self.side_effects.listener = Hazards(self, calls, self.cuts, request)
        self.safepoints = Safepoints(
            self, request, plan, calls, self.hazards, lambda node: self.graph.add_for_the_watch(node)
        )
        self.graph = GraphBuilder(
            root, plan, request.level, self.budget, calls, self.side_effects, self.hazards, self.safepoints
        )
        self.places = Places(self, self.graph, plan, self.hazards, self.safepoints)
        self.sequences = Sequences(self, self.graph, self.places, calls, plan, self.safepoints)
        self.unrolling = Unrolling(request, plan, self.graph, calls, self.cuts)
        self._lifetimes = Lifetimes(self, self.hazards, request.whole)
        self.cuts.before_cut = self._lifetimes.check

    @override
    def close(self) -> None:
        for part in (
            self.graph,
            self.sequences,
            self.calls,
            self.safepoints,
        ):  # A tracker or a traceback may lead to one.
            vars(part).clear()
        vars(self._lifetimes).clear()
        super().close()

    @override
    def note_replaced(self, old: object, source: Source | None) -> None:
        self._lifetimes.note_replaced(old, None if source is None else self._by_source.get(source))

    # Running

    def run(self, frame: TracedFrame, error: ObservedException | None = None) -> Outcome | None:
        """Enters a frame, throwing `error` into it. None means that the segment ends at `frame.offset`."""
        frames = self.calls.frames
        self.budget.check_depth(len(frames))
        self.hazards.may_switch_threads()
        frames.append(frame)
        try:
            if error is not None:
                self._unwind(frame, error)
            return self.advance(frame)
        except GraphBreak as failure:
            if failure.location is None:
                failure.location, self.calls.depth_at_break = frame.location, len(frames)
            raise
        finally:
            frames.pop()

    def advance(self, frame: TracedFrame, may_stop: bool = True) -> Outcome | None:
        """Runs the innermost frame until it leaves, or comes to a stop.

        Without `may_stop`, the first instruction is run whatever it is: it begins the pass of a `while`
        region.
        """
        instructions, is_outermost = frame.lowered.instructions, frame is self.calls.frames[0]
        while not may_stop or frame.stop is None or not frame.stop(frame.offset):
            came_from, instruction = frame.instruction.offset, instructions[frame.offset]
            frame.instruction, frame.callee = instruction, None
            if is_outermost:
                self.cuts.traced.add(frame.offset)
            is_end = is_outermost and now.scope == TOP_SCOPE and self.cuts.ends_here(frame)
            if may_stop:
                self.safepoints.before_instruction()
            if is_end:
                return None
            is_header = may_stop and instruction.offset in frame.loop_bodies
            if is_header and self.unrolling.begins_while_region(frame, came_from):
                if (outcome := HANDLERS["while"](self, frame, None)) is not None:
                    return outcome
                if (frame.code, instruction.offset) not in self.unrolling.refusals:
                    continue  # It has become a region, and the frame is past it.
            may_stop = True
            self.budget.spend()
            frame.offset = instruction.end
            try:
                for name, arg in instruction.ops:
                    if (outcome := HANDLERS[name](self, frame, arg)) is not None:
                        return outcome
                continue
            except ObservedException as caught:
                raised = caught
            self._unwind(frame, raised)
        return None

    def _over_budget(self, what: str) -> GraphBreak:
        """The break for a spent budget. It names the outermost repeating loop, or else the inlined call."""
        if (loop := self.unrolling.blame_a_loop()) is not None:
            return loop
        if len(self.calls.frames) > 1 and not self.request.whole:
            self._too_big.add(self.calls.frames[1].code)
        return unsupported(BreakKind.OVER_BUDGET, what)

    # Calls

    @override
    def inline(
        self, function: FunctionLike, args: Args, kwargs: Kwargs, namespace: Tracker | None = None
    ) -> Tracker:
        code = function.code(self)
        cells = function.field(self, "__closure__").unpack_var_sequence(self) if code.co_freevars else []
        if code in WRAPPER_CODES:
            cell = cells[code.co_freevars.index("function")].realize()
            assert isinstance(cell, CellTracker) and (original := cell.get(self)) is not None
            self.calls.originals[function] = original
            return original.call_function(self, args, kwargs)
        if code.co_flags & _ASYNC:
            raise unsupported(BreakKind.UNSUPPORTED_CALL, f"the coroutine function {code.co_qualname}")
        if code in self._too_big and self.plan.stop is None:
            raise unsupported(BreakKind.OVER_BUDGET, f"{code.co_qualname}()")
        if namespace is None and not code.co_flags & inspect.CO_OPTIMIZED:
            raise unsupported(BreakKind.UNSUPPORTED_CALL, "a function made from a module's or class's code")
        frame = TracedFrame(
            code, [], function.field(self, "__globals__"), function.field(self, "__builtins__"), namespace
        )
        arguments = self._bind(function, code, args, kwargs)
        for name, argument in zip(code.co_varnames, arguments, strict=False):
            argument.set_name_hint(name)
        unbound = [None] * (len(frame.lowered.slot_names) - len(arguments) - len(cells))
        frame.slots = [*arguments, *unbound, *cells]
        frame.function, frame.receiver = function, arguments[0] if arguments else None
        outcome = self.run(frame)
        assert outcome is not None
        return outcome.value

    def _bind(self, function: FunctionLike, code: CodeType, args: Args, kwargs: Kwargs) -> list[Tracker]:
        if not kwargs and len(args) == code.co_argcount == argument_count(code):
            return list(args)
        bind = FunctionType(binder(code), {})
        with contextlib.suppress(TypeError):  # the defaults are guarded only if they are needed
            return [self.wrap(value) for value in bind(*args, **kwargs)]
        defaults, keyword_defaults = (
            function.field(self, name) for name in ("__defaults__", "__kwdefaults__")
        )
        if not defaults.is_constant_none():
            bind.__defaults__ = tuple(defaults.unpack_var_sequence(self))
        if code.co_kwonlyargcount and not keyword_defaults.is_constant_none():
            bind.__kwdefaults__ = {key.shadow(self): value for key, value in keyword_defaults.contents()}  # type: ignore[attr-defined]
        with contextlib.suppress(TypeError):
            return [self.wrap(value) for value in bind(*args, **kwargs)]
        bind.__qualname__ = function.field(self, "__qualname__").shadow(self)
        return [self.wrap(self.bridge.run(bind, *args, **kwargs))]  # raises, with CPython's own message

    # Exceptions

    def chain(self, raised: ObservedException, context: Tracker | None) -> None:
        """Sets `__context__` as a `raise` does, cutting any cycle that this would close."""
        error, raised.is_chained = raised.tracker, True
        assert isinstance(error, ExceptionTracker)
        self.side_effects.mutation(error)
        if context is None or context is error:
            return
        link: Any = context
        seen = set()
        while isinstance(link, ExceptionTracker) and link not in seen:
            seen.add(link)
            if link.link("__context__") is error:
                link.fields["__context__"] = self.constant(None)
            link = link.link("__context__")
        error.fields["__context__"] = context
        error.has_ambient_context = False

    def _unwind(self, frame: TracedFrame, raised: ObservedException) -> None:
        error = raised.tracker
        assert isinstance(error, ExceptionTracker)
        if not raised.is_chained:
            error.has_ambient_context = True
            self.chain(raised, self.calls.handled_exception())
        if error.link("__traceback__") is None:
            error.fields["__traceback__"] = TracebackTracker()
        handler = frame.instruction.handler
        if handler is None:
            raise raised
        del frame.stack[handler.depth :]
        if handler.lasti:
            frame.push(self.constant(0))  # the offset that raised, which only a real frame has a use for
        frame.push(error)
        frame.offset = handler.target
