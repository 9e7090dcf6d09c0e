"""The `tx` that runs Python code: the instruction loop, inlining, exceptions, and recording the graph."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any, TypeVar

from typing_extensions import override

from frametools.bytecode.control import intercepts, is_handling
from frametools.bytecode.reentry import argument_count, binder
from frametools.errors import GraphBreak
from frametools.graph import Graph, Node, ValueInfo
from frametools.graph.enclosing import Modes
from frametools.guards import Source
from frametools.tracer.planning.breaks import LongLoop, Restart, UnsafeWrite
from frametools.tracer.planning.plans import LoopKey, Plan
from frametools.tracer.state.budget import (
    DEEPEST_INLINING,
    MOST_NODES,
    MOST_PASSES,
    MOST_STEPS,
    MOST_STEPS_WHOLE,
    MOST_UNROLLED_WORK,
    SHORT_LOOP,
)
from frametools.tracer.state.effect_nodes import EffectRecorder
from frametools.tracer.state.frame import Frame, LoopVisit, Outcome
from frametools.tracer.state.sharing import Hazards
from frametools.trackers import (
    CellTracker,
    ExceptionTracker,
    ObservedException,
    VariableTracker,
)
from frametools.trackers.core.base import Args, FunctionLike, Kwargs
from frametools.trackers.core.break_kinds import BreakKind
from frametools.trackers.core.failures import unsupported
from frametools.trackers.core.mutation import TOP_SCOPE, now
from frametools.trackers.values.exceptions import TracebackTracker

Handler = Callable[["Tracer", Frame, Any], Outcome | None]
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


class Tracer(EffectRecorder):
    def __init__(self, plan: Plan, graph: Graph) -> None:
        super().__init__(plan, graph)
        self.graph = graph
        self.errstates: list[Modes] = []  # those of the open `with np.errstate` blocks
        self.modes: dict[Node, Modes] = {}  # of the nodes that were recorded inside one
        self.input_values: dict[Node, object] = {}
        self.frames: list[Frame] = []
        self.hazards = self.side_effects.listener = Hazards(self.frames, ends_segment=plan.is_threaded)
        # The exception that is being handled, if any. Each running generator adds an entry of its own.
        self.handled: list[VariableTracker | None] = [None]
        self.generators: list[Any] = []
        self.no_region: dict[LoopKey, GraphBreak | None] = dict(plan.unrolled)  # loops to unroll, and why
        self.has_regions = False
        self.step = -1  # counts the places in the outermost frame where a segment could end
        self.ends_soon = False  # the segment must end at the next step, so that an object dies on time
        self.array_nodes = 0
        self.writes_inputs = False
        self.owes_on_error = False  # if a node raises, a handler or an effect must still run
        self.break_stack: list[CodeType] = []  # the inlined calls that were open at the break
        self._steps_left = MOST_STEPS_WHOLE if plan.whole else MOST_STEPS
        self._nodes_left = MOST_NODES

    # Running

    def run(self, frame: Frame, error: ObservedException | None = None) -> Outcome | None:
        """Enters a frame, throwing `error` into it. None means that the segment ends at `frame.offset`."""
        if len(self.frames) > DEEPEST_INLINING:
            raise self._over_budget(f"calls nested more than {DEEPEST_INLINING} deep")
        self.hazards.may_switch_threads()
        self.frames.append(frame)
        try:
            if error is not None:
                self._unwind(frame, error)
            return self.advance(frame)
        except GraphBreak as failure:
            if failure.location is None:
                failure.location = frame.location
                self.break_stack = [each.code for each in self.frames]
            raise
        finally:
            self.frames.pop()

    def advance(self, frame: Frame, may_stop: bool = True) -> Outcome | None:
        """Runs the innermost frame until it leaves, or comes to a stop.

        Without `may_stop`, the first instruction is run whatever it is: it begins the pass of a `while`
        region.
        """
        instructions, is_outermost = frame.lowered.instructions, frame is self.frames[0]
        while not may_stop or frame.stop is None or not frame.stop(frame.offset):
            came_from, instruction = frame.instruction.offset, instructions[frame.offset]
            frame.instruction = instruction
            if is_outermost and now.scope == TOP_SCOPE and self._ends_here(frame):
                return None
            if (
                may_stop
                and instruction.offset in frame.loop_bodies
                and self._begins_while_region(frame, came_from)
            ):
                if (outcome := HANDLERS["while"](self, frame, None)) is not None:
                    return outcome
                if (frame.code, instruction.offset) not in self.no_region:
                    continue
            may_stop = True
            self.spend()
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

    def _ends_here(self, frame: Frame) -> bool:
        if frame.instruction.skippable or is_handling(frame.code, frame.offset):
            return False
        self.step = now.step = self.step + 1
        self.hazards.step_at(frame.offset)
        is_boundary = self.step > 0 and (self.ends_soon or frame.offset in self.plan.lessons.boundaries)
        return is_boundary or self.step == self.plan.stop

    def _begins_while_region(self, frame: Frame, came_from: int) -> bool:
        """Is called at each loop's header, and counts the passes that are unrolled."""
        header = frame.instruction.offset
        key = frame.code, header
        if header not in frame.loops or came_from not in frame.loop_bodies[header]:
            frame.loops[header] = LoopVisit(self.step, self.array_nodes, refusal=self.no_region.get(key))
            frame.loops[header].is_resumed = came_from in frame.loop_bodies[header]
            is_wanted = key in self.plan.forced and key not in self.no_region and self.plan.uses_regions
            return is_wanted and frame.is_while(header)
        visit = frame.loops[header]
        visit.passes += 1
        if visit.is_peeled:
            visit.is_peeled, visit.refusal = False, None
            self.no_region.pop(key, None)
            return True
        is_busy = self.array_nodes > visit.array_nodes or now.scope != TOP_SCOPE
        if frame.is_while(header) and visit.passes > (SHORT_LOOP if is_busy else MOST_PASSES):
            self.plan.insist_on_region(key)
        if self.array_nodes - visit.array_nodes > MOST_UNROLLED_WORK and visit.refusal is None:
            self.plan.insist_on_region(key)
        if not self.plan.whole and visit.passes > (2 if visit.is_long else MOST_PASSES):
            raise self._long_loop(frame, header)
        return False

    def _long_loop(self, frame: Frame, header: int) -> LongLoop:
        visit = frame.loops[header]
        can_stop = frame is self.frames[0] and not is_handling(frame.code, header)
        return LongLoop(
            header, visit.step if can_stop else None, self.array_nodes > visit.array_nodes, visit.refusal
        )

    @override
    def spend(self, steps: int = 1) -> None:
        self._steps_left -= steps
        self.plan.lessons.steps += steps
        if self._steps_left < 0:
            raise self._over_budget("too many steps")

    def _over_budget(self, what: str) -> GraphBreak:
        """The break for a spent budget. It names the outermost repeating loop, or else the inlined call."""
        for frame in self.frames:
            for header, visit in frame.loops.items():
                if (
                    visit.passes
                    and visit.refusal is None
                    and frame.instruction.offset in frame.loop_bodies[header]
                ):
                    self.plan.insist_on_region((frame.code, header))
        root = self.frames[0] if self.frames else None
        for header, visit in root.loops.items() if root else ():
            if root and visit.passes and root.instruction.offset in root.loop_bodies[header]:
                return self._long_loop(root, header)
        if not self.plan.whole:
            self.plan.lessons.too_big.update(frame.code for frame in self.frames[1:2])
        return unsupported(BreakKind.OVER_BUDGET, what)

    # Calls

    @override
    def inline(
        self, function: FunctionLike, args: Args, kwargs: Kwargs, namespace: VariableTracker | None = None
    ) -> VariableTracker:
        code = function.code(self)
        cells = function.field(self, "__closure__").unpack_var_sequence(self) if code.co_freevars else []
        if code in WRAPPER_CODES:
            cell = cells[code.co_freevars.index("function")].realize()
            assert isinstance(cell, CellTracker) and (original := cell.get(self)) is not None
            return original.call_function(self, args, kwargs)
        if code.co_flags & _ASYNC:
            raise unsupported(BreakKind.UNSUPPORTED_CALL, f"the coroutine function {code.co_qualname}")
        if code in self.plan.lessons.too_big and self.plan.stop is None:
            raise unsupported(BreakKind.OVER_BUDGET, f"{code.co_qualname}()")
        if namespace is None and not code.co_flags & inspect.CO_OPTIMIZED:
            raise unsupported(BreakKind.UNSUPPORTED_CALL, "a function made from a module's or class's code")
        frame = Frame(
            code, [], function.field(self, "__globals__"), function.field(self, "__builtins__"), namespace
        )
        arguments = self._bind(function, code, args, kwargs)
        for name, argument in zip(code.co_varnames, arguments, strict=False):
            argument.set_name_hint(name)
        frame.slots = [
            *arguments,
            *[None] * (len(frame.lowered.slot_names) - len(arguments) - len(cells)),
            *cells,
        ]
        outcome = self.run(frame)
        assert outcome is not None
        return outcome.value

    def _bind(
        self, function: FunctionLike, code: CodeType, args: Args, kwargs: Kwargs
    ) -> list[VariableTracker]:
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

    def handled_exception(self) -> VariableTracker | None:
        return next((error for error in reversed(self.handled) if error is not None), None)

    def chain(self, raised: ObservedException, context: VariableTracker | None) -> None:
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

    def _unwind(self, frame: Frame, raised: ObservedException) -> None:
        error = raised.tracker
        assert isinstance(error, ExceptionTracker)
        if not raised.is_chained:
            error.has_ambient_context = True
            self.chain(raised, self.handled_exception())
        if error.link("__traceback__") is None:
            error.fields["__traceback__"] = TracebackTracker()
        handler = frame.instruction.handler
        if handler is None:
            raise raised
        del frame.stack[handler.depth :]
        frame.push(*[self.constant(0)] * handler.lasti, error)
        frame.offset = handler.target

    # The graph

    @property
    @override
    def place_in_program(self) -> object:
        return tuple((frame.code, frame.instruction.offset) for frame in self.frames)

    @override
    def is_dynamic(self, source: Source) -> bool:
        return source in self.plan.lessons.dynamic

    @override
    def add_input(self, source: Source, value: object, info: ValueInfo) -> Node:
        node = super().add_input(source, value, info)
        node.target = source
        self.graph.inputs.append(node)
        self.input_values[node] = value
        return node

    @override
    def record(self, node: Node, external: bool = False) -> None:
        self._nodes_left -= 1
        if self._nodes_left < 0:
            raise self._over_budget(f"more than {MOST_NODES:,} nodes")
        self.writes_inputs |= external
        self.owes_on_error |= not node.quiet and self._is_exposed()
        if self.writes_inputs and self.owes_on_error:
            if self.side_effects.is_pending and self.has_full_graphs and not self.plan.has_effect_nodes:
                self.plan.has_effect_nodes = True
                raise Restart
            raise UnsafeWrite
        if self.frames:  # Else it only measures an array, for an iterator that is being rebuilt.
            node.location, node.origin = self.frames[-1].location, self.frames[-1].origin
        is_draw = bool(node.writes) and not node.is_effect  # or a write to an array
        self.array_nodes += is_draw or any(
            each.info is None or each.info.dtype is not None for each in node.operands
        )
        if self.errstates and node.op != "raise":
            self.modes[node] = self.errstates[-1]
        self.block.nodes.append(node)
        if not node.quiet and any(each.info is not None and each.info.is_array for each in node.operands):
            self.hazards.may_switch_threads()

    def _is_exposed(self) -> bool:
        """Whether an error here would have to reach a handler, or come after a write that is deferred."""
        return self.side_effects.is_pending or self.may_catch()

    def may_catch(self) -> bool:
        """Whether any code of the function's would run if an exception were raised here."""
        if self.bridge.calls_running or self.handled_exception() is not None:
            return True
        if any(generator.runs_code_when_dropped for generator in self.generators):
            return True
        return any(
            intercepts(
                frame.lowered, frame.instruction.handler, functools.partial(_only_leaves_errstate, frame)
            )
            for frame in self.frames
        )

    @override
    def enter_errstate(self, manager: Any, settings: dict[str, str] | None) -> None:
        if settings is None:
            self.errstates.pop()
        else:
            outer = dict(self.errstates[-1].settings) if self.errstates and "all" not in settings else {}
            self.errstates.append(Modes(manager, tuple((outer | settings).items())))

    @override
    def owns_inputs(self, demand: bool = False) -> bool:
        if demand and not self.plan.copies_inputs:
            self.plan.copies_inputs = True
            raise Restart
        return self.plan.copies_inputs


def _only_leaves_errstate(frame: Frame, places: list[int]) -> bool:
    """The graph's own `with` does that."""
    held = [frame.stack[place] for place in places if 0 <= place < len(frame.stack)]
    method = next((each for each in held if each is not None), None)
    return method is not None and method.is_realized() and getattr(method, "leaves_errstate", False)
