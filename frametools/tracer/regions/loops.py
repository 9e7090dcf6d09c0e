"""Decides which loops become regions, and goes on after one from whichever way it has ended."""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Callable
from typing import Any

from frametools import payoff
from frametools.errors import GraphBreak
from frametools.tracer.interpreter import Tracer, handles
from frametools.tracer.planning.breaks import detached
from frametools.tracer.planning.plans import LoopKey
from frametools.tracer.planning.reasons import Abandon, ExitsDontMeet, KeepChanging, MustUnroll
from frametools.tracer.regions.branches import trace_branch
from frametools.tracer.regions.carrying import LoopTracer, TracedLoop, Unroll
from frametools.tracer.regions.scopes import CutShort, adopt, refuse
from frametools.tracer.state.frame import Outcome, TracedFrame, TracedState
from frametools.trackers import RangeTracker
from frametools.trackers.core import BreakKind, Codegen, Tracker, operations, unsupported
from frametools.trackers.core.effects import Place
from frametools.trackers.core.failures import in_users_words
from frametools.trackers.core.mutation import TOP_SCOPE, now
from frametools.trackers.values.containers import ContainerTracker
from frametools.trackers.values.counted import DeferredIterator, forwards_over
from frametools.trackers.values.iterators import RangeIteratorTracker

# These breaks don't depend on which pass serves as the example, so trying another pass wouldn't help.
_NOT_THE_EXAMPLES = frozenset(
    {
        BreakKind.SIDE_EFFECT_IN_A_REGION,
        BreakKind.DATA_DEPENDENT,
        BreakKind.UNSUPPORTED_CALL,
        BreakKind.LONG_LOOP,
        BreakKind.OVER_BUDGET,
    }
)
_EARLY_PASS = 4


class Forked(Exception):
    """The segment ends just after a loop, in the state whose number the graph gives as `way_out`."""

    def __init__(self, way_out: Tracker, states: list[TracedState]) -> None:
        self.way_out, self.states = way_out, states


def for_region(tx: Tracer, frame: TracedFrame, iterator: Tracker) -> TracedLoop | None:
    """Is called at a `for` loop's header. Traces the remaining passes as one `Loop`, unless it returns None.

    It does that if the loop is short, or if its body does what a region can't. The caller then unrolls a
    pass.
    """
    header = frame.instruction.offset
    visit, key = frame.loops.get(header), (frame.code, header)
    if visit is None or visit.passes > 1:
        return None
    visit.refusal = tx.unrolling.refusals.get(key)
    is_allowed, is_forced = tx.unrolling.may_be_region(key), key in tx.plan.forced
    positions, item_at, rest_from = _positions(tx, iterator, is_allowed)
    if positions is None:
        origin = getattr(iterator.realize(), "origin", None)
        size = origin.base.__len__(origin.data) if isinstance(origin, ContainerTracker) else 0
        visit.is_long = size > payoff.MOST_PASSES
        over = f"it goes over {in_users_words(origin or iterator.realize())}"
        visit.refusal = visit.refusal or unsupported(BreakKind.LONG_LOOP, over)
        return None
    known: range | None = positions.rest.value if isinstance(positions.rest, RangeTracker) else None
    most_unrolled = payoff.MOST_PASSES if tx.unrolling.is_preferred else payoff.SHORT_LOOP
    if known is not None and not _is_longer(known, 0 if is_forced else most_unrolled - visit.passes):
        return None
    visit.is_long = known is not None and _is_longer(known, payoff.MOST_PASSES)
    bounds = positions.rest.bounds(tx)

    def begin(counter: Tracker) -> None:
        def rest(codegen: Codegen, is_taken: bool) -> str:
            position = codegen.expression(counter)
            return rest_from(
                codegen, f"({position} + {codegen.expression(bounds[2])})" if is_taken else position
            )

        tx.safepoints.rests[iterator] = functools.partial(rest, is_taken=False)
        tx.safepoints.at_header()
        tx.safepoints.rests[iterator] = functools.partial(rest, is_taken=True)
        frame.push(item_at(counter))

    def trace(from_middle: bool) -> TracedLoop:
        tx.side_effects.mutation(positions)
        start, stop, step = (getattr(bound.realize(), "example", bound.value) for bound in bounds)
        passes = range(start, stop, step or 1)[: sys.maxsize]  # The graph raises for a step of zero.
        example = _middle_pass(frame, passes) if from_middle else passes.start
        is_deferred = isinstance(iterator, DeferredIterator) and not iterator.is_realized()
        may_peel = known is not None and not visit.passes and not is_deferred
        array_nodes = tx.graph.tally.array_nodes
        tracer = LoopTracer(tx, frame, bounds, begin, known, may_peel)
        rests = tx.safepoints.rests  # After Ctrl-C, `tx` may be empty by the time of the `finally`.
        rest, positions.rest = positions.rest, None  # If the body takes an item itself, that is a break.
        try:
            _take(iterator, True)
            traced = tracer.trace(example, len(passes))
            is_short = known is not None and not visit.is_long and not is_forced
            if is_short and tx.graph.tally.array_nodes == array_nodes and now.scope == TOP_SCOPE:
                raise Unroll(is_final=True)  # it works only on numbers, which stay constants if unrolled
        except (Unroll, GraphBreak):
            positions.rest = rest
            _take(iterator, False)
            raise
        finally:
            rests.pop(iterator, None)
        positions.rest = None if tracer.exits else RangeTracker(range(0))
        depends_on_data = any(getattr(bound.realize(), "basis", {}) is None for bound in bounds)
        traced.loop.passes = None if depends_on_data else len(passes)
        _make_dynamic(tx, tracer)
        return traced

    # The middle pass is the better example: the first one's inner loops and slices are often empty.
    is_last = visit.passes > 0 or known is None
    if is_allowed and (traced := _try(tx, key, trace, (True, False), is_last)):
        return traced
    visit.refusal = tx.unrolling.refusals.get(key)
    if known is None:
        try:
            passes = tx.bridge.run(range, *(bound.shadow(tx) for bound in bounds))
        except GraphBreak as unknown_length:
            raise detached(visit.refusal or unknown_length) from None
        visit.is_long = _is_longer(passes, payoff.MOST_PASSES)
    return None


def _is_longer(passes: range, count: int) -> bool:
    return bool(passes[count:])  # `len` would overflow for a huge range.


def _middle_pass(frame: TracedFrame, passes: range) -> int:
    """A loop that can end early may never get far, and its later passes may be far too costly to try out."""
    if not passes:
        return passes.start
    header, instructions = frame.instruction.offset, frame.lowered.instructions
    body, middle = frame.loop_bodies[header], (len(passes) - 1) // 2
    may_end_early = not all(body.issuperset(instructions[each].successors) for each in body - {header})
    return passes[min(middle, _EARLY_PASS) if may_end_early else middle]


def _positions(
    tx: Tracer, iterator: Tracker, may_count: bool
) -> tuple[Any, Any, Callable[[Codegen, str], str]]:
    """An iterator over a range, and two functions of one of its numbers, as in `Counted`."""
    if isinstance(iterator, DeferredIterator) and may_count and (counted := iterator.count()) is not None:
        return RangeIteratorTracker.up_to(tx, counted.length), counted.item_at, counted.rest_from
    iterator = iterator.realize()
    if (
        array := getattr(iterator, "array", None)
    ) is not None:  # Its iterator counts, and looks each item up.
        return iterator.positions, functools.partial(iterator.item_at, tx), forwards_over(array)  # type: ignore[attr-defined]
    if not isinstance(iterator, RangeIteratorTracker):
        return None, None, forwards_over(iterator)
    later = iterator.rest.bounds(tx)[1:]
    return iterator, lambda at: at, lambda codegen, at: f"iter(range({at}, {codegen.expressions(later)}))"


def _take(iterator: Tracker, is_taken: bool) -> None:
    if isinstance(iterator, DeferredIterator) and not iterator.is_realized():
        iterator.take(is_taken)


def _try(
    tx: Tracer, key: LoopKey, trace: Callable[[bool], TracedLoop], examples: tuple[bool, ...], is_last: bool
) -> TracedLoop | None:
    """If it fails, it undoes what it did, and notes whether the loop's next pass is worth another try."""
    refusals, tally = dict(tx.unrolling.refusals), copy.copy(tx.graph.tally)
    lists_changed = len(tx.sequences.changed_scopes)
    for from_middle in examples:
        try:
            return trace(from_middle)
        except Unroll as choice:
            refusal, is_final = None, choice.is_final
        except GraphBreak as failure:
            refusal, is_final = detached(failure), is_last or failure.kind != BreakKind.NOT_A_REGION
            refusal.location = refusal.location or tx.calls.frames[-1].location
        tx.unrolling.refusals, tx.graph.tally = dict(refusals), copy.copy(tally)
        if refusal is None or refusal.kind in _NOT_THE_EXAMPLES:
            break
    if is_final:
        tx.unrolling.refusals[key] = refusal
        # A list that has gone into the graph can't come back.
        if len(tx.sequences.changed_scopes) > lists_changed:
            raise Abandon(MustUnroll(key, refusal))
    return None


def _make_dynamic(tx: Tracer, tracer: LoopTracer) -> None:
    """A number in an attribute that the loop changes will differ on the next call, so it isn't guarded."""
    starts = [start for key, start in tracer.starts.items() if isinstance(key, Place) and start is not None]
    sources = {start.source for start in starts if start.source and operations.is_plain(start, int, float)}
    if not sources <= tx.plan.dynamic:
        raise Abandon(KeepChanging(frozenset(sources)))


@handles("while")
def _while_region(tx: Tracer, frame: TracedFrame, _: None) -> Outcome | None:
    """Is called at the header of a `while` that can't be unrolled.

    If it fails too, the frame stays as it is.
    """
    key = frame.code, frame.offset

    def begin(counter: Tracker) -> Outcome | None:
        tx.safepoints.at_header()
        return tx.advance(frame, may_stop=False)

    tracer = LoopTracer(tx, frame, None, begin)

    def trace(_: bool) -> TracedLoop:
        traced = tracer.trace(0, payoff.MOST_PASSES)
        _make_dynamic(tx, tracer)
        return traced

    if (traced := _try(tx, key, trace, (True,), is_last=True)) is None:
        visit = frame.loops[frame.offset]
        visit.refusal, visit.is_peeled = tx.unrolling.refusals[key], tracer.lacks_a_pass and not visit.passes
        return None
    return go_on_after(tx, frame, traced)


def go_on_after(tx: Tracer, frame: TracedFrame, traced: TracedLoop) -> Outcome | None:
    loop, states, way_out = traced
    header, key = frame.instruction.offset, (frame.code, frame.instruction.offset)
    loop.location, loop.origin = frame.location, frame.origin
    if not states and not tx.request.watches_loops:
        raise Abandon(MustUnroll(key, refuse("nothing in it ends it")))
    tx.graph.add(loop)
    tx.graph.has_regions = True
    if not states:  # Only an exception or a changed guard ends it, so the graph is never past it.
        raise CutShort
    # One loop may be met several times, as in a pass that is unrolled and then in a region.
    is_outermost = now.scope == TOP_SCOPE and len(tx.calls.frames) == 1
    is_in_a_block = tx.calls.may_catch() or any(state.errstates for state in states)
    may_fork = is_outermost and not is_in_a_block and not tx.request.whole
    if way_out is not None and may_fork and key in tx.plan.forks:
        raise Forked(way_out, states)
    headers = {each for each, body in frame.loop_bodies.items() if header in body and each != header}

    def choose(number: int) -> Outcome | None:
        if way_out is None or number == len(states) - 1:
            enter(number)
            return None
        is_this = operations.binary_op(tx, "==", way_out, tx.constant(number))
        ways = functools.partial(enter, number), functools.partial(choose, number + 1)
        return trace_branch(tx, frame, is_this, ways, [state.offset for state in states[number:]], headers)

    def enter(number: int) -> None:
        adopt(tx, frame, states[number])
        tx.graph.errstates[:] = states[number].errstates

    try:
        return choose(0)
    except GraphBreak as failure:
        if may_fork:
            raise Abandon(ExitsDontMeet(key)) from None
        raise Abandon(MustUnroll(key, detached(failure))) from None
