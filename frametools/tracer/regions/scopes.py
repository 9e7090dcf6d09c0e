"""What loops and branches share: code that is traced once, and may run any number of times.

A region can change nothing outside itself but the frame and some *places* (attributes, cells and keys). Those
are put back when it has been traced, and the caller then gives them the values that the graph will have
computed.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from frametools.bytecode.control import live_slots
from frametools.errors import GraphBreak
from frametools.graph import Graph, Node
from frametools.tracer.interpreter import Tracer
from frametools.tracer.planning.breaks import Restart
from frametools.tracer.planning.plans import Fold
from frametools.tracer.state.effect_nodes import OpenRegion
from frametools.tracer.state.frame import Frame, Outcome, State
from frametools.trackers import ClassTracker, ObservedException, VariableTracker
from frametools.trackers.core.base import Args
from frametools.trackers.core.break_kinds import BreakKind
from frametools.trackers.core.failures import unsupported
from frametools.trackers.core.mutation import TOP_SCOPE, now, region_scope
from frametools.trackers.values.graph_values import Arguments

_SEES_EVERY_LOCAL = frozenset({"locals", "vars", "dir", "eval", "exec", "_getframe", "currentframe"})


class CutShort(Exception):
    """Every way through the present region has ended in an exit or a raise."""


class End(NamedTuple):
    """How a way through a region ends: with the frame's return, or else in a state."""

    returned: VariableTracker | None
    state: State


def refuse(context: str, hint: str = "") -> GraphBreak:
    return unsupported(BreakKind.NOT_A_REGION, context, hint=hint)


def live_at(frame: Frame, offset: int) -> int:
    """A bit for each slot whose value may still be read."""
    return live_slots(frame.code)[offset] if _SEES_EVERY_LOCAL.isdisjoint(frame.code.co_names) else -1


def adopt(tx: Tracer, frame: Frame, state: State) -> None:
    frame.offset, frame.slots, frame.stack = state.offset, list(state.slots), list(state.stack)
    for place, value in state.places.items():
        tx.set_place(place, value)


@contextlib.contextmanager
def region(tx: Tracer, frame: Frame, block: Graph, stop: Callable[[int], bool]) -> Iterator[OpenRegion]:
    """Traces into `block` until `stop`. However that ends, the frame and the places are then put back."""
    saved = (
        list(frame.slots),
        list(frame.stack),
        frame.offset,
        frame.instruction,
        frame.stop,
        dict(frame.loops),
    )
    # After Ctrl-C the `finally` may run when `tx` has been emptied, so it uses only these variables.
    handled, generators, regions, errstates = tx.handled, tx.generators, tx.regions, tx.errstates
    handled_before, errstates_before = list(handled), list(errstates)
    generators_before, regions_before, open_loop = len(generators), len(regions), frame.open_loop
    frame.stop = stop
    try:
        with region_scope() as scope:
            regions.append(opened := OpenRegion(scope, block))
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
        frame.slots, frame.stack, frame.offset, frame.instruction, frame.stop, frame.loops = saved
        handled[:], errstates[:], frame.open_loop = handled_before, errstates_before, open_loop
        del generators[generators_before:], regions[regions_before:]


def _put_back(opened: OpenRegion) -> None:
    for place, held in opened.changed.items():
        place.poke(held)


def run_to_end(tx: Tracer, frame: Frame, begin: Callable[[], Outcome | None]) -> End | None:
    """Traces one way through the present region.

    None if that raises, or leaves the loop that is being traced.
    """
    try:
        outcome = begin() or tx.advance(frame)
    except CutShort:
        return None
    if outcome is not None and outcome.is_suspended:
        if frame.may_fold and frame.code not in tx.plan.folds:
            tx.plan.folds[frame.code] = Fold.RUNNING
            raise Restart
        raise refuse(
            "it yields",
            "Use a list comprehension, or pass a generator expression straight to sum, min, max, any or all.",
        )
    if outcome is None and frame.open_loop is not None and frame.offset not in frame.open_loop.body:
        _drop_middle_operand(frame)
    places = {place: place.peek() for place in tx.regions[-1].changed}
    state = State(frame.offset, list(frame.slots), list(frame.stack), places, tuple(tx.errstates))
    loop = frame.open_loop
    if outcome is None and loop is not None and frame.offset not in loop.body:
        tx.block.nodes.append(node := Node("exit", location=frame.location, origin=frame.origin))
        loop.exits.append((node, state._replace(places={place: place.peek() for place in loop.places})))
        return None
    return End(outcome and outcome.value, state)


def _drop_middle_operand(frame: Frame) -> None:
    """A test such as `0 < p < 1` that fails half way leaves the loop with `p` still on the stack."""
    instruction, top = frame.lowered.instructions[frame.offset], frame.stack[-1] if frame.stack else None
    if (
        top is not None
        and top.is_realized()
        and top.is_proxy()
        and [op.name for op in instruction.ops] == ["pop"]
    ):
        frame.pop()
        frame.offset = instruction.end


def raise_in_graph(tx: Tracer, exception: VariableTracker, args: Args) -> None:
    """Is called for `raise exception(*args)`. It returns only if the statement has to be traced as usual."""
    if now.scope == TOP_SCOPE or not tx.has_full_graphs or tx.may_catch():
        return
    cls = exception.realize()
    if isinstance(cls, ClassTracker) and issubclass(cls.real, BaseException) and (cls.is_fixed or cls.source):
        given = Arguments(tx, args, {})
        is_stop = issubclass(cls.real, StopIteration)  # A generator or a loop that it passes would act on it.
        if not is_stop and given.is_complete and list not in map(type, given.args):
            tx.record(Node("raise", cls.real, given.args))
            raise CutShort
