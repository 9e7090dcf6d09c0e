"""Traces one segment, in as many attempts as that takes.

The first attempt goes as far as it can. If it meets a break, the next attempt stops just before that. If the
state there holds something that generated code can't build, such as a live generator, a further attempt
stops before that was made. Tracing changes nothing, so an attempt needs no undoing.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from frametools import arrays
from frametools.bytecode.control import loop_bodies, stored_slots
from frametools.bytecode.flow import Content, stack_shapes
from frametools.bytecode.lowering import lower
from frametools.bytecode.reentry import EVERYWHERE
from frametools.errors import GraphBreak
from frametools.graph import Branch, Graph, Origin
from frametools.guards import LocalSource
from frametools.guards.shelter import sheltered, unwind_if_interrupted
from frametools.tracer.handlers import expressions, generators, introspection, patterns, statements, variables  # noqa: F401  (they fill HANDLERS)
from frametools.tracer.interpreter import Tracer
from frametools.tracer.planning.breaks import LongLoop, NeedsFrame, UnsafeWrite, detached
from frametools.tracer.planning.plans import (
    NO_BREAK,
    NOWHERE,
    Ending,
    Lessons,
    Plan,
    Request,
    ShortLoops,
)
from frametools.tracer.planning.reasons import (
    Abandon,
    BrokeBesideARegion,
    CantEnd,
    LongArrayLoop,
    MustEnd,
    NeedsAConstant,
    Reason,
    next_plan,
)
from frametools.tracer.regions.loops import Forked
from frametools.tracer.regions.scopes import CutShort
from frametools.tracer.segment import Capture, Start, finish
from frametools.tracer.state.adopting import adopted
from frametools.tracer.state.frame import Outcome, TracedFrame
from frametools.trackers import ObservedException
from frametools.trackers.core import BreakKind, unsupported
from frametools.trackers.core.failures import Unbuildable
from frametools.trackers.core.mutation import TOP_SCOPE, now

_FROM_DATA = (BreakKind.DATA_DEPENDENT, BreakKind.ARRAY_OPERATION_RAISES)  # A constant might avoid these.
_MOST_ATTEMPTS = 500  # `next_plan` says why they end. This bounds the time that they take.


@sheltered
def capture(start: Start, state: tuple[Any, ...], request: Request, lessons: Lessons) -> Capture:
    """Traces from `start`. If the request is for the whole, a break is raised and doesn't end the segment."""
    plan = Plan(lessons.dynamic, lessons.boundaries)
    if request.is_mid_loop:
        plan = _mid_loop(plan, start)
    outer = now.scope, now.cut  # a finalizer may call a compiled function in the middle of a trace
    try:
        for _ in range(_MOST_ATTEMPTS):
            arrays.activate()
            unwind_if_interrupted()
            now.scope, now.cut = TOP_SCOPE, 0
            root = Graph(start.code.co_name, Origin(start.code.co_filename, start.scopes[0]))
            tx = Tracer(request, plan, lessons, root)
            try:
                result = _Attempt(tx, start, state).make()
            finally:
                tx.close()
            if isinstance(result, Capture):
                return result
            plan = next_plan(plan, result)
            lessons.dynamic |= plan.dynamic
            lessons.boundaries |= plan.boundaries
        raise RuntimeError("tracing found no cut to end at")
    finally:
        now.scope, now.cut = outer


def _mid_loop(plan: Plan, start: Start) -> Plan:
    """The loops that are running have proved long, and the next entry will find other values in them."""
    loops = {header: body for header, body in loop_bodies(start.code).items() if start.offset in body}
    lowered = lower(start.code)
    stored = stored_slots(lowered, frozenset().union(*loops.values()))
    changing = {LocalSource(lowered.slot_names[slot]) for slot in stored}
    return replace(
        plan, dynamic=plan.dynamic | changing, forced=frozenset((start.code, header) for header in loops)
    )


class _Attempt:
    def __init__(self, tx: Tracer, start: Start, state: tuple[Any, ...]) -> None:
        self.tx, self.start = tx, start
        *values, global_scope, builtin_scope = (
            tx.build(value, source) for source, value in start.roots(state).items()
        )
        given = iter(values)
        slots, stack = (
            [next(given) if held is Content.VALUE else None for held in part] for part in start.shape
        )
        if tx.request.is_mid_loop:
            stack = [None if held is None else adopted(tx, held) for held in stack]
        self.frame = TracedFrame(start.code, slots, global_scope, builtin_scope)
        self.frame.stack, self.frame.offset = stack, start.offset
        self.frame.instruction = self.frame.lowered.instructions[start.offset]
        self.has_ended = False  # The bytecode has run, and what is left is to write the segment.

    def make(self) -> Capture | Reason:
        try:
            return self.tx.bridge.warnings.call(self._trace)
        except Abandon as abandoned:
            return abandoned.reason
        except (GraphBreak, ObservedException, NotImplementedError, RecursionError) as failure:
            return self._reason_for(failure)

    def _trace(self) -> Capture:
        tx = self.tx
        end: Outcome | Forked | None
        try:
            end = tx.run(self.frame)
        except Forked as forked:
            end = forked.with_traceback(None)
        except CutShort:  # by a loop that nothing in the graph ends
            end = Outcome(tx.constant(None))
        ending = tx.plan.ending if tx.cuts.is_at_stop and not isinstance(end, Forked) else NO_BREAK
        cause = ending.cause if end is None and ending.real == NOWHERE else None
        is_broken = cause is not None and cause.kind != BreakKind.SHARED_STATE
        tx.hazards.finish(self.frame, not isinstance(end, Outcome), is_broken)
        tx.safepoints.poll_after_work()
        self.has_ended = True
        for generator in tx.calls.generators:
            generator.check_abandoned()
        return finish(tx, self.start, self.frame, end, ending)

    def _reason_for(self, failure: Exception) -> Reason:
        """A reason holds neither the failure nor a tracker, which would keep the program's objects alive."""
        tx, cut = self.tx, self.tx.cuts.latest
        # Only a real frame can give an uncaught exception a true traceback.
        if isinstance(failure, ObservedException) and not self.has_ended:
            return MustEnd(cut, Ending(raises=str(failure), guards=tuple(tx.guards)))
        cause = _as_break(failure, self.frame)
        if self._depends_on_short_loops(cause):
            return NeedsAConstant(cause.location)
        if tx.request.whole:
            if tx.graph.has_regions and tx.plan.uses_regions:
                return BrokeBesideARegion()
            raise detached(cause) from None  # a copy that no variable holds forms no cycle
        if cause.kind == BreakKind.OVER_BUDGET and cut == 0 and (self.has_ended or tx.plan.stop == 0):
            raise RecursionError("the stack is too near its limit to trace even an empty segment")
        if self.has_ended:
            if cut == 0:
                raise RuntimeError(f"the state that a segment starts with can't be rebuilt: {cause}")
            return CantEnd(cut, cause, failure.cut if isinstance(failure, Unbuildable) else None)
        if isinstance(failure, LongLoop) and failure.cut is not None:
            if failure.has_array_work:
                return LongArrayLoop(failure.cut, cause, failure.header)
            return MustEnd(failure.cut, Ending(cause, self.frame.loop_bodies[failure.header]))
        is_call = all(op.name != "store_attr" for op in self.frame.instruction.ops)
        if cause.kind == BreakKind.ARRAY_CHANGES_SHAPE and is_call and tx.calls.depth_at_break == 1:
            return self._whole_call_for_real(cause)
        return MustEnd(cut, self._ending_at_break(failure, cause))

    def _whole_call_for_real(self, cause: GraphBreak) -> MustEnd:
        """`ndarray.resize` counts the references to its array. From 3.14 the stack only borrows a variable's,
        but owns whatever a state has put on it. So the call runs for real from its first operand on.
        """
        instructions, cuts = self.frame.lowered.instructions, self.tx.cuts.offsets
        depths = {offset: len(stack) for offset, stack in stack_shapes(self.frame.code).items()}
        broken = self.frame.instruction
        floor = min(depths[broken.offset], depths[broken.end]) - 1  # the stack's depth below the call
        first = max((cut for cut, offset in enumerate(cuts) if depths[offset] <= floor), default=0)
        real, offset = {*cuts[first:]}, broken.offset
        while depths.get(offset, floor) > floor:
            real.add(offset)
            offset = instructions[offset].end
        return MustEnd(first, Ending(cause, frozenset(real)))

    def _depends_on_short_loops(self, cause: GraphBreak) -> bool:
        """Whether unrolling them may mend this break, or has been tried for it in vain."""
        plan, graph = self.tx.plan, self.tx.graph
        if plan.short_loops is ShortLoops.UNROLLED:
            return cause.location == plan.wanted_at
        is_untried = plan.short_loops is ShortLoops.REGIONS and cause.kind in _FROM_DATA
        return is_untried and graph.has_loops and not graph.accepts(Branch("branch"))

    def _ending_at_break(self, failure: Exception, cause: GraphBreak) -> Ending:
        depth = self.tx.calls.depth_at_break
        if cause.kind == BreakKind.BUILTINS_CHANGED:
            return Ending(cause, EVERYWHERE)
        if isinstance(failure, NeedsFrame):  # The frame that it wants is its own, or its caller's.
            return Ending(cause, EVERYWHERE if depth <= 2 else NOWHERE)
        if isinstance(failure, UnsafeWrite) and self.tx.cuts.latest > 0:
            return Ending(cause, None)  # the next segment starts with nothing pending
        if self._steps_resumed_iterator():
            return Ending()
        return Ending(cause, is_in_callee=depth > 1)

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


def _as_break(failure: Exception, frame: TracedFrame) -> GraphBreak:
    if not isinstance(failure, GraphBreak):
        is_deep = isinstance(failure, RecursionError)
        failure = unsupported(
            BreakKind.OVER_BUDGET if is_deep else BreakKind.UNSUPPORTED_OPERATION, str(failure)
        )
    failure.location = failure.location or frame.location
    return detached(failure)
