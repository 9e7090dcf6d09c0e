"""Traces one segment.

The first attempt goes as far as it can. If it meets a break, the next attempt stops just before that. If the
state there holds something that generated code can't build, such as a live generator, a further attempt
stops before that was made. Tracing changes nothing, so an attempt needs no undoing.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

from frametools import arrays
from frametools.bytecode.flow import Held, Shape
from frametools.bytecode.lowering import lower
from frametools.errors import GraphBreak
from frametools.graph import Graph, Node, Origin
from frametools.graph.enclosing import enclose
from frametools.guards import Guard, GuardSet, LocalSource, Source
from frametools.guards.guard_set import Fetcher
from frametools.guards.sources import BUILTINS, GLOBALS
from frametools.guards.writer import Writer
from frametools.location import SourceLocation
from frametools.tracer.handlers import expressions, generators, introspection, patterns, statements, variables  # noqa: F401  (they fill HANDLERS)
from frametools.tracer.interpreter import Tracer
from frametools.tracer.planning.breaks import LongLoop, NeedsFrame, Restart, UnsafeWrite, detached
from frametools.tracer.planning.plans import Lessons, Plan
from frametools.tracer.regions.loops import Forked
from frametools.tracer.regions.scopes import adopt
from frametools.tracer.state.budget import MOST_ATTEMPTS, STEPS_TO_START
from frametools.tracer.state.frame import Frame, Outcome, State
from frametools.tracer.state.sharing import HazardMet
from frametools.trackers import Codegen, ObservedException
from frametools.trackers.core.break_kinds import BreakKind
from frametools.trackers.core.failures import Unbuildable, unsupported
from frametools.trackers.core.mutation import TOP_SCOPE, now


@dataclass(frozen=True)
class Start:
    """Where a segment begins."""

    code: CodeType
    scopes: tuple[dict[str, Any], dict[str, Any]]  # globals and builtins
    offset: int
    shape: Shape

    def sources(self) -> list[Source]:
        """A source for each value of the state, in the state's order."""
        names = list(lower(self.code).slot_names)
        names = [name if name not in names[:i] else f"{name} (free)" for i, name in enumerate(names)]
        sources, held = [*map(LocalSource, names), *self.stack_sources()], self.shape.slots + self.shape.stack
        return [source for source, kind in zip(sources, held, strict=True) if kind is Held.VALUE]

    def stack_sources(self) -> list[Source]:
        return [LocalSource(f"<stack {depth}>") for depth in range(len(self.shape.stack))]

    def roots(self, state: tuple[Any, ...]) -> dict[Source, Any]:
        return dict(zip([*self.sources(), GLOBALS, BUILTINS], (*state, *self.scopes), strict=True))


@dataclass
class Ending:
    """Why a segment ends before the function does, and what happens there."""

    cause: GraphBreak | None = None  # None if the segment ends without a break
    # The next instruction runs as real bytecode, and so do those at these offsets. None means that nothing
    # does, and that the next segment follows at once.
    native: range | frozenset[int] | None = frozenset()
    callee: int | None = None  # the index in the next state of a callable to compile on its own
    raises: str = ""  # the exception that the function is known to end with
    guards: list[Guard] = field(default_factory=list)  # the guards under which it raises that


class Fork(NamedTuple):
    """One more way in which a segment may end. It is taken if the variable `code` holds `number`."""

    code: str
    number: int
    body: list[str]
    results: list[str]
    next: tuple[int, Shape]


@dataclass
class Capture:
    """A traced segment. It holds no tracker, and only `examples` holds values of the program's."""

    start: Start
    graph: Graph
    examples: list[Any]
    guards: GuardSet
    effects: list[str]
    fetcher: Fetcher
    parameters: list[str]
    inputs: list[str]  # the variables that hold the graph's inputs
    outputs: list[str]
    body: list[str]  # effects, and the statements that build the results
    results: list[str]  # the return value, or the next state
    next: tuple[int, Shape] | None  # the offset and shape at which the call goes on; None if it returns
    location: SourceLocation  # where it ends
    ending: Ending
    must_rerun_on_error: bool
    hazard: SourceLocation | None  # the first place that other threads could see go wrong; see sharing.py
    forks: list[Fork]


def capture(
    start: Start,
    state: tuple[Any, ...],
    lessons: Lessons,
    whole: bool,
    is_threaded: bool = False,
    has_full_graphs: bool = True,
) -> Capture:
    """Traces from `start`. With `whole`, a break is raised instead of ending the segment."""
    plan, ending = Plan(lessons, whole, is_threaded, has_full_graphs), Ending(native=None)
    outer = now.scope, now.step  # a finalizer may call a compiled function in the middle of a trace
    try:
        for _ in range(MOST_ATTEMPTS):  # each attempt ends earlier than the last, or has learnt something
            arrays.activate()
            now.scope, now.step = TOP_SCOPE, 0
            attempt = _Attempt(start, state, plan)
            try:
                return attempt.tx.bridge.warnings.call(attempt.run, ending)
            except HazardMet:
                ending = attempt.end_at_hazard()
            except Restart:
                pass
            except (GraphBreak, ObservedException, NotImplementedError, RecursionError) as failure:
                ending = attempt.retreat(failure, ending)
            finally:
                attempt.tx.close()
        raise RuntimeError("tracing found no place to end")
    finally:
        now.scope, now.step = outer


class _Attempt:
    def __init__(self, start: Start, state: tuple[Any, ...], plan: Plan) -> None:
        self.start, self.plan = start, plan
        code = start.code
        self.tx = tx = Tracer(plan, Graph(code.co_name, Origin(code.co_filename, start.scopes[0])))
        *values, global_scope, builtin_scope = (
            tx.build(v, source) for source, v in start.roots(state).items()
        )
        given = iter(values)
        slots, stack = (
            [next(given) if held is Held.VALUE else None for held in part] for part in start.shape
        )
        self.frame = Frame(code, slots, global_scope, builtin_scope)
        self.frame.stack, self.frame.offset = stack, start.offset
        self.frame.instruction = self.frame.lowered.instructions[start.offset]
        self.has_ended = False
        plan.lessons.steps += STEPS_TO_START

    def run(self, ending: Ending) -> Capture:
        tx = self.tx
        outcome = forked = None
        try:
            outcome = tx.run(self.frame)
        except Forked as fork:
            forked = fork.with_traceback(None)
        if forked or tx.step != self.plan.stop:
            ending = Ending(native=None)
        cause = ending.cause if outcome is None and ending.native == frozenset() else None
        tx.hazards.finish(self.frame if cause and cause.kind != BreakKind.SHARED_STATE else None)
        self.has_ended = True
        for generator in tx.generators:
            generator.check_abandoned()
        return self._write(outcome, ending, forked)

    def _write(self, outcome: Outcome | None, ending: Ending, forked: Forked | None) -> Capture:
        tx, frame, out = self.tx, self.frame, Writer()
        parameters = {source: out.names.fresh(str(source)) for source in self.start.sources()}
        scopes = zip((GLOBALS, BUILTINS), self.start.scopes, ("module", "builtins"), strict=True)
        fetcher = Fetcher(
            out, parameters | {source: out.named(scope, name) for source, scope, name in scopes}
        )
        effects = [str(effect) for effect in tx.side_effects.effects]
        outputs: dict[Node, str] = {}
        forks = []

        def write_ending() -> tuple[Codegen, list[str]]:
            codegen = Codegen(tx, out, fetcher.reserve)
            codegen.outputs = outputs
            tx.side_effects.emit(codegen)
            live = [outcome.value] if outcome else [value for value in (*frame.slots, *frame.stack) if value]
            results = [codegen.expression(value) for value in live]
            codegen.flush()
            return codegen, results

        for number, state in enumerate(forked.states if forked else ()):
            self._move_to(state)
            if forked and number < len(forked.states) - 1:
                codegen, results = write_ending()
                forks.append(
                    Fork(codegen.expression(forked.code), number, codegen.lines, results, self._place())
                )
        codegen, results = write_ending()
        graph = tx.graph
        graph.outputs = list(outputs)
        graph.prune()
        if tx.modes:
            enclose(graph, tx.modes)
        examples = [tx.input_values[node] for node in graph.inputs]
        if tx.writes_inputs:  # a back end may try the graph out
            examples = [value.copy("K") if node.info and node.info.is_array else value  # type: ignore[attr-defined]
                        for node, value in zip(graph.inputs, examples, strict=True)]  # fmt: skip
        for guard in ending.guards:
            tx.guards.add(guard)
        if ending.callee is not None:
            ending.callee = self._callee_place()
        return Capture(
            start=self.start,
            graph=graph,
            examples=examples,
            guards=tx.guards,
            effects=effects,
            fetcher=fetcher,
            parameters=list(parameters.values()),
            inputs=[fetcher.reserve(node.target) for node in graph.inputs],
            outputs=list(codegen.outputs.values()),
            body=codegen.lines,
            results=results,
            next=None if outcome else self._place(),
            location=frame.location,
            ending=ending,
            must_rerun_on_error=tx.owes_on_error,
            hazard=tx.hazards.first and tx.hazards.first.location,
            forks=forks,
        )

    def _place(self) -> tuple[int, Shape]:
        frame = self.frame
        parts = (
            tuple(Held.VALUE if value else Held.NULL for value in part) for part in (frame.slots, frame.stack)
        )
        return frame.offset, Shape(*parts)

    def _move_to(self, state: State) -> None:
        """Goes on from there to the first instruction that a segment can start at."""
        tx, frame = self.tx, self.frame
        adopt(tx, frame, state)
        frame.stop = lambda offset: not frame.lowered.instructions[offset].skippable
        tx.run(frame)

    def _callee_place(self) -> int | None:
        """The index in the next state of the callable that the next instruction calls."""
        frame = self.frame
        op = frame.instruction.ops[0]
        if op.name not in ("call", "call_unpacked") or not self.plan.compiles_callee:
            return None
        entries = op.arg if op.name == "call_unpacked" else 2 + op.arg.argc + (op.arg.names is None)
        return sum(1 for value in (*frame.slots, *frame.stack[:-entries]) if value)

    def end_at_hazard(self) -> Ending:
        """Changes the plan so that the next attempt ends at the hazard that this one met."""
        hazard = self.tx.hazards.first
        assert hazard is not None
        self.plan.stop, self.plan.compiles_callee = hazard.step, hazard.is_in_callee
        cause = unsupported(BreakKind.SHARED_STATE, "other threads are alive", hazard.location)
        return Ending(cause, hazard.real, callee=0 if hazard.is_in_callee else None)

    def retreat(self, failure: Exception, ending: Ending) -> Ending:
        """Changes the plan so that the next attempt ends earlier, and says how that one ends."""
        tx, plan, step = self.tx, self.plan, max(self.tx.step, 0)
        # Only a real frame can give an uncaught exception a true traceback.
        if isinstance(failure, ObservedException) and not self.has_ended:
            plan.stop = step
            return Ending(raises=str(failure), guards=list(tx.guards))
        cause = _as_break(failure, self.frame)
        if plan.whole:
            if not (tx.has_regions and plan.uses_regions):
                raise detached(cause) from None  # a copy that no variable holds forms no cycle
            plan.uses_regions = False  # with its loops unrolled, the values that it needs may be known
            return ending
        if cause.kind == BreakKind.OVER_BUDGET and step == 0 and (self.has_ended or plan.stop == 0):
            raise RecursionError("the stack is too near its limit to trace even an empty segment")
        if self.has_ended:
            if step == 0:
                raise RuntimeError(f"the state that a segment starts with can't be rebuilt: {cause}")
            plan.stop = min(failure.step, step - 1) if isinstance(failure, Unbuildable) else step // 2
            plan.compiles_callee = False
            return Ending(ending.cause or cause)
        plan.stop = step
        if isinstance(failure, LongLoop) and failure.step is not None:
            plan.stop = failure.step
            if not failure.has_array_work:
                return Ending(cause, self.frame.loop_bodies[failure.header])
            if failure.header not in plan.lessons.boundaries:
                plan.lessons.boundaries.add(failure.header)
                plan.stop = None if failure.step == 0 else failure.step
            return Ending(cause, None if failure.step else frozenset())
        if cause.kind == BreakKind.BUILTINS_CHANGED:
            return Ending(cause, range(len(self.start.code.co_code)))
        if isinstance(failure, NeedsFrame):
            return Ending(
                cause, range(len(self.start.code.co_code)) if len(tx.break_stack) <= 2 else frozenset()
            )
        if isinstance(failure, UnsafeWrite) and step > 0:
            return Ending(cause, None)  # the next segment starts with nothing pending
        if self._steps_resumed_iterator():
            return Ending()
        plan.compiles_callee = len(tx.break_stack) > 1
        return Ending(cause, callee=0)

    def _steps_resumed_iterator(self) -> bool:
        """Whether the trace stopped at a `for` whose iterator an earlier segment had to make real.

        Its next item has to be taken for real, but that isn't reported as one more break.
        """
        op = self.frame.instruction.ops[-1] if self.frame.instruction.ops else None
        if op is None or op.name != "for_iter" or len(self.frame.stack) < op.arg[0]:
            return False
        source = self.frame.peek(op.arg[0]).source
        # 3.11 makes a function of a comprehension, and passes it the iterator as `.0`.
        return source == LocalSource(".0") or source in self.start.stack_sources()


def _as_break(failure: Exception, frame: Frame) -> GraphBreak:
    if not isinstance(failure, GraphBreak):
        is_deep = isinstance(failure, RecursionError)
        failure = unsupported(
            BreakKind.OVER_BUDGET if is_deep else BreakKind.UNSUPPORTED_OPERATION, str(failure)
        )
    failure.location = failure.location or frame.location
    return detached(failure)
