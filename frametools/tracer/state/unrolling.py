"""Watches the loops that are traced pass by pass, and says when one has gone on for too long."""

from __future__ import annotations

from frametools import payoff
from frametools.bytecode.control import is_handling
from frametools.errors import GraphBreak
from frametools.tracer.planning.breaks import LongLoop
from frametools.tracer.planning.plans import LoopKey, Plan, Request, ShortLoops
from frametools.tracer.planning.reasons import Abandon, CantUnroll
from frametools.tracer.state.builder import GraphBuilder
from frametools.tracer.state.calls import CallStack
from frametools.tracer.state.cuts import Cuts
from frametools.tracer.state.frame import LoopVisit, TracedFrame
from frametools.trackers.core import BreakKind
from frametools.trackers.core.mutation import TOP_SCOPE, now

_PASSES_OF_A_LONG_LOOP = 2  # A loop that is known to be long gets these, as each is a try at a region.


class Unrolling:
    def __init__(
        self, request: Request, plan: Plan, graph: GraphBuilder, calls: CallStack, cuts: Cuts
    ) -> None:
        self.refusals: dict[LoopKey, GraphBreak | None] = dict(plan.unrolled)  # the loops to unroll, and why
        self._request, self._plan, self._graph, self._calls, self._cuts = request, plan, graph, calls, cuts

    @property
    def is_preferred(self) -> bool:
        """Whether a loop is unrolled here unless it is too long for that."""
        return self._plan.short_loops is ShortLoops.UNROLLED and now.scope == TOP_SCOPE

    def may_be_region(self, key: LoopKey) -> bool:
        return self._plan.uses_regions and key not in self.refusals

    def insist_on_region(self, key: LoopKey) -> None:
        """Starts again to make a region of a loop that is being unrolled, unless that has been tried."""
        plan = self._plan
        if plan.uses_regions and key not in plan.forced and plan.unrolled.get(key) is None:
            raise Abandon(CantUnroll(key))

    def begins_while_region(self, frame: TracedFrame, came_from: int) -> bool:
        """Is called at each loop's header, and counts the passes that are unrolled."""
        header, array_nodes = frame.instruction.offset, self._graph.tally.array_nodes
        key, is_from_inside = (frame.code, header), came_from in frame.loop_bodies[header]
        if header not in frame.loops or not is_from_inside:
            frame.loops[header] = LoopVisit(
                self._cuts.latest,
                array_nodes,
                self._graph.tally.long_nodes,
                is_resumed=is_from_inside,
                refusal=self.refusals.get(key),
            )
            return key in self._plan.forced and self.may_be_region(key) and frame.is_while(header)
        visit = frame.loops[header]
        visit.passes += 1
        if visit.is_peeled:
            visit.is_peeled, visit.refusal = False, None
            self.refusals.pop(key, None)
            return True
        work = array_nodes - visit.array_nodes
        is_busy = work > 0 or now.scope != TOP_SCOPE
        if frame.is_while(header) and visit.passes > (payoff.SHORT_LOOP if is_busy else payoff.MOST_PASSES):
            self.insist_on_region(key)
        if work > payoff.MOST_UNROLLED_WORK and visit.refusal is None and not self.is_preferred:
            self.insist_on_region(key)
        most_passes = (
            _PASSES_OF_A_LONG_LOOP if visit.is_long or self._is_in_vain(visit) else payoff.MOST_PASSES
        )
        if visit.passes > most_passes and not self._request.whole:
            raise self._long_loop(frame, header)
        return False

    def _is_in_vain(self, visit: LoopVisit) -> bool:
        """A loop that can't be a region beside other threads gains nothing unrolled, if its work is small."""
        is_shared = visit.refusal is not None and visit.refusal.kind is BreakKind.SHARED_STATE
        return is_shared and self._graph.tally.long_nodes == visit.long_nodes

    def blame_a_loop(self) -> LongLoop | None:
        """Is called when the budget is spent. Gives the outermost frame's loop that is repeating, if any."""
        frames = self._calls.frames
        for frame in frames:
            for header in _repeating(frame):
                if frame.loops[header].refusal is None:
                    self.insist_on_region((frame.code, header))
        headers = _repeating(frames[0]) if frames else []
        return self._long_loop(frames[0], headers[0]) if headers else None

    def _long_loop(self, frame: TracedFrame, header: int) -> LongLoop:
        visit = frame.loops[header]
        can_stop = frame is self._calls.frames[0] and not is_handling(frame.code, header)
        has_array_work = self._graph.tally.array_nodes > visit.array_nodes and not self._is_in_vain(visit)
        return LongLoop(header, visit.cut if can_stop else None, has_array_work, visit.refusal)


def _repeating(frame: TracedFrame) -> list[int]:
    """The headers of the loops around its instruction that are past their first pass."""
    here = frame.instruction.offset
    return [
        header for header, visit in frame.loops.items() if visit.passes and here in frame.loop_bodies[header]
    ]
