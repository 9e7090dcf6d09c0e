"""Branches on values that only the graph will know."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from frametools.bytecode.control import join_after
from frametools.errors import GraphBreak
from frametools.graph import Branch, Node
from frametools.tracer.interpreter import Tracer
from frametools.tracer.planning.breaks import UncapturedBranch, detached
from frametools.tracer.regions.scopes import CutShort, End, adopt, refuse, region, run_to_end
from frametools.tracer.state.forms import Form, items_of, operand_of
from frametools.tracer.state.frame import Outcome, TracedFrame, TracedState
from frametools.trackers.core import Tracker
from frametools.trackers.core.mutation import TOP_SCOPE, now
from frametools.trackers.values.containers import is_same
from frametools.trackers.values.graph_values import GraphValueTracker

Way = Callable[[], Outcome | None]  # Sets the frame off along one arm.


def branch_on(
    tx: Tracer,
    frame: TracedFrame,
    condition: Tracker,
    go: Callable[[bool], None],
    starts: Sequence[int],
) -> Outcome | None:
    """Calls `go` with the condition's truth, or traces both ways if only the graph will know that."""
    is_allowed = now.scope != TOP_SCOPE or tx.plan.uses_regions
    is_open = is_allowed and isinstance(condition, GraphValueTracker) and condition.basis is None
    headers = {header for header, body in frame.loop_bodies.items() if frame.instruction.offset in body}
    if condition.is_proxy():
        for header in sorted(headers, reverse=True):
            body = frame.loop_bodies[header]
            is_unrolled = frame.open_loop is None or body < frame.open_loop.body
            may_leave = not body.issuperset(starts)
            if is_unrolled and may_leave and (is_open or frame.is_while(header)):
                tx.unrolling.insist_on_region((frame.code, header))
    if not is_open:
        go(bool(condition.shadow(tx)))
        return None
    ways = functools.partial(go, True), functools.partial(go, False)
    try:
        return trace_branch(tx, frame, condition, ways, starts, headers)
    except GraphBreak as failure:
        cause = _refusal_of_a_loop(frame, headers) or detached(failure)
        raise (UncapturedBranch(cause) if now.scope == TOP_SCOPE else detached(cause)) from None
    except CutShort:
        if now.scope != TOP_SCOPE:
            raise
        raise UncapturedBranch(refuse("both of its arms raise")) from None


def _refusal_of_a_loop(frame: TracedFrame, headers: set[int]) -> GraphBreak | None:
    """A branch in a loop that is being unrolled often fails only because that loop is no region."""
    visits = [frame.loops.get(header) for header in sorted(headers, reverse=True)]
    if refusal := next((visit.refusal for visit in visits if visit and visit.refusal), None):
        return refusal
    if now.scope == TOP_SCOPE and any(visit is None or visit.is_resumed for visit in visits):
        return refuse("its loop has another break", "Remove the loop's other break.")
    return None


def trace_branch(
    tx: Tracer,
    frame: TracedFrame,
    condition: Tracker,
    ways: tuple[Way, Way],
    starts: Sequence[int],
    headers: set[int],
) -> Outcome | None:
    """Traces both arms up to where they meet: further on, at one of the `headers`, or at the frame's return.

    `starts` are the offsets at which the arms begin.
    """
    within, outer = None if frame.open_loop is None else frame.open_loop.body, frame.stop
    join = join_after(frame.lowered, frame.instruction.offset, starts, within)

    def stop(offset: int) -> bool:
        return offset == join or offset in headers or (outer is not None and outer(offset))

    branch = Branch("branch", args=(condition.as_proxy(),), location=frame.location, origin=frame.origin)
    exits = frame.open_loop.exits if frame.open_loop else []
    ends, counts = [], [len(exits)]
    for way, arm in zip(ways, branch.regions, strict=True):
        with region(tx, frame, arm, stop):
            ends.append(run_to_end(tx, frame, way))
        counts.append(len(exits))
    tx.graph.has_regions = True
    first, second = ends
    if first is not None and second is not None:
        return _join(tx, frame, branch, first, second)
    tx.graph.add(branch)
    if first is None and second is None:
        raise CutShort
    # Only one arm goes on. It is traced again after the branch, so that its values need not be passed out.
    going_on = 1 if first is None else 0
    branch.regions[going_on].nodes.clear()
    del exits[counts[going_on] : counts[going_on + 1]]
    return ways[going_on]()


def _join(tx: Tracer, frame: TracedFrame, branch: Branch, first: End, second: End) -> Outcome | None:
    mine, theirs = first.state, second.state
    merge = functools.partial(_merge, tx, branch)
    places = {
        place: merge(
            mine.places.get(place) or place.peek(), theirs.places.get(place) or place.peek(), repr(place.key)
        )
        for place in mine.places | theirs.places
    }
    if first.returned is not None and second.returned is not None:
        returned = merge(first.returned, second.returned, "the result")
        tx.graph.add(branch)
        for place, value in places.items():
            tx.places.set(place, value)
        return Outcome(returned)
    do_meet = mine.offset == theirs.offset and mine.errstates == theirs.errstates
    if first.returned or second.returned or not do_meet:
        raise refuse("its arms end in different places")
    names = frame.lowered.slot_names
    slots = [
        merge(a, b, names[slot]) if a is b or frame.is_live(mine.offset, slot) else None
        for slot, (a, b) in enumerate(zip(mine.slots, theirs.slots, strict=True))
    ]
    stack = [merge(a, b, "an expression") for a, b in zip(mine.stack, theirs.stack, strict=True)]
    tx.graph.add(branch)
    adopt(tx, frame, TracedState(mine.offset, slots, stack, places, mine.errstates))
    tx.graph.errstates[:] = mine.errstates
    return None


def _merge(tx: Tracer, branch: Branch, first: Any, second: Any, name: str) -> Any:
    """Of two trackers, either of which may be None for a variable that is unbound."""
    if first is second or (first is not None and second is not None and is_same(first, second)):
        return first
    items, others = items_of(first), items_of(second)
    if items is not None and others is not None and len(items) == len(others):
        return tx.wrap(tuple(_merge(tx, branch, a, b, name) for a, b in zip(items, others, strict=True)))
    form, other = Form.of(first), Form.of(second)
    if first is None or second is None:
        raise refuse(f"{name} is set in only one arm of a branch", f"Give {name} a value before the `if`.")
    if form is None or other is None:
        hint = "Use the object inside each arm, so that only arrays and numbers come out of the branch."
        raise refuse(f"the arms of a branch give {name} different objects", hint)
    branch.then.outputs.append(operand_of(first))
    branch.otherwise.outputs.append(operand_of(second))
    branch.results.append(Node("result"))
    return form.join(other).track(tx, branch.results[-1])
