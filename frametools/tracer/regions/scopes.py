"""What loops and branches share: code that is traced once, and may run any number of times.

A region can change nothing outside itself but the frame and some *places* (attributes, cells and keys). Those
are put back when it has been traced, and the caller then gives them the values that the graph will have
computed.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import NamedTuple

from frametools.errors import GraphBreak
from frametools.graph import Graph, Node
from frametools.tracer.interpreter import Tracer
from frametools.tracer.planning.plans import Fold
from frametools.tracer.planning.reasons import Abandon, NeedsFold
from frametools.tracer.state.builder import OpenRegion
from frametools.tracer.state.frame import Outcome, TracedFrame, TracedState
from frametools.trackers import ClassTracker, ObservedException
from frametools.trackers.core import Args, BreakKind, Tracker, unsupported
from frametools.trackers.core.mutation import TOP_SCOPE, now, region_scope
from frametools.trackers.values.graph_values import Arguments


class CutShort(Exception):
    """Every way through the present region has ended in an exit or a raise."""


class End(NamedTuple):
    """How a way through a region ends: with the frame's return, or else in a state."""

    returned: Tracker | None
    state: TracedState


def refuse(context: str, hint: str = "") -> GraphBreak:
    return unsupported(BreakKind.NOT_A_REGION, context, hint=hint)


def adopt(tx: Tracer, frame: TracedFrame, state: TracedState) -> None:
    frame.offset, frame.slots, frame.stack = state.offset, list(state.slots), list(state.stack)
    for place, value in state.places.items():
        tx.places.set(place, value)


@contextlib.contextmanager
def region(tx: Tracer, frame: TracedFrame, body: Graph, stop: Callable[[int], bool]) -> Iterator[OpenRegion]:
    """Traces into `body` until `stop`. However that ends, the frame and the places are then put back."""
    frame_before = frame.progress()
    # After Ctrl-C the `finally` may run when `tx` has been emptied, so it uses only these variables.
    handled, generators = tx.calls.handled, tx.calls.generators
    regions, errstates = tx.graph.regions, tx.graph.errstates
    handled_before, errstates_before = list(handled), list(errstates)
    generators_before, regions_before = len(generators), len(regions)
    safepoints, owed_before = tx.safepoints, copy.copy(tx.safepoints.since)
    frame.stop = stop
    try:
        with region_scope() as scope:
            opened = OpenRegion(scope, body)
            regions.append(opened)
            try:
                yield opened
            except (ObservedException, GraphBreak):
                _put_back(opened)
                raise
            _put_back(opened)
            for generator in generators[generators_before:]:
                generator.check_abandoned()
    except ObservedException as raised:
        hint = "Test for the error, and `raise` an exception of a named class outside any `try`."
        raise refuse(f"it may raise {raised.type.__name__}", hint) from None
    finally:
        vars(frame).update(frame_before)
        safepoints.since = owed_before
        handled[:], errstates[:] = handled_before, errstates_before
        del generators[generators_before:], regions[regions_before:]


def _put_back(opened: OpenRegion) -> None:
    for place, held in opened.changed.items():
        place.poke(held)


def run_to_end(tx: Tracer, frame: TracedFrame, begin: Callable[[], Outcome | None]) -> End | None:
    """Traces one way through the present region.

    None if that raises, or leaves the loop that is being traced.
    """
    try:
        outcome = begin() or tx.advance(frame)
    except CutShort:
        return None
    if outcome is not None and outcome.is_suspended:
        if frame.may_fold and frame.code not in tx.plan.folds:
            raise Abandon(NeedsFold(frame.code, Fold.RUNNING))
        raise refuse(
            "it yields",
            "Use a list comprehension, or pass a generator expression straight to sum, min, max, any or all.",
        )
    if outcome is None and frame.open_loop is not None and frame.offset not in frame.open_loop.body:
        _drop_middle_operand(frame)
    places = {place: place.peek() for place in tx.graph.regions[-1].changed}
    state = TracedState(frame.offset, list(frame.slots), list(frame.stack), places, tuple(tx.graph.errstates))
    loop = frame.open_loop
    if outcome is None and loop is not None and frame.offset not in loop.body:
        node = Node("exit", location=frame.location, origin=frame.origin)
        tx.graph.add(node)
        loop.exits.append((node, state._replace(places={place: place.peek() for place in loop.places})))
        return None
    return End(None if outcome is None else outcome.value, state)


def _drop_middle_operand(frame: TracedFrame) -> None:
    """A test such as `0 < p < 1` that fails half way leaves the loop with `p` still on the stack."""
    instruction, top = frame.lowered.instructions[frame.offset], frame.stack[-1] if frame.stack else None
    is_of_the_graph = top is not None and top.is_realized() and top.is_proxy()
    if is_of_the_graph and [op.name for op in instruction.ops] == ["pop"]:
        frame.pop()
        frame.offset = instruction.end


def raise_in_graph(tx: Tracer, exception: Tracker, args: Args) -> None:
    """Is called for `raise exception(*args)`. It returns only if the statement has to be traced as usual."""
    if now.scope == TOP_SCOPE or tx.calls.may_catch():
        return
    cls = exception.realize()
    if isinstance(cls, ClassTracker) and issubclass(cls.real, BaseException) and (cls.is_fixed or cls.source):
        given = Arguments(tx, args, {})
        is_stop = issubclass(cls.real, StopIteration)  # A generator or a loop that it passes would act on it.
        if not is_stop and given.is_complete and list not in map(type, given.args):
            tx.graph.record(Node("raise", cls.real, given.args))
            raise CutShort
