"""`sum`, `min`, `max`, `any` and `all` of a generator expression whose loop has to be a region.

A region can't yield. So the generator runs to its end in one go, and each `yield` adds its item to a cell,
which the loop then carries like any other.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from frametools.errors import GraphBreak
from frametools.graph import Branch, Certainty, Graph, Node
from frametools.tracer.interpreter import Tracer
from frametools.tracer.planning.plans import Fold
from frametools.tracer.planning.reasons import Abandon, NeedsFold
from frametools.tracer.regions.branches import branch_on, trace_branch
from frametools.tracer.regions.scopes import refuse
from frametools.tracer.state.forms import Form, argument_for
from frametools.tracer.state.frame import Outcome, TracedFrame, after_loop
from frametools.trackers import CellTracker, ObservedException
from frametools.trackers.core import Args, Codegen, Tracker, operations

Run = Callable[[], object]  # runs the generator to its end


def fold(tx: Tracer, frame: TracedFrame, run: Run, function: Any, start: Args) -> Tracker | None:
    """None if the generator is to be unrolled.

    If one way of folding fails, tracing starts again with the next.
    """
    frame.may_fold = tx.plan.uses_regions
    way = tx.plan.folds.get(frame.code, Fold.RUNNING if function in (any, all) else Fold.UNROLLED)
    if way is Fold.UNROLLED or not frame.may_fold:
        return None
    try:
        if function in (any, all):
            return _search(tx, frame, run, decider=function is any)
        if way is Fold.COLLECTED:
            return _collected(tx, frame, run, function, start)
        return _total(tx, frame, run, start) if function is sum else _extreme(tx, frame, run, function)
    except (GraphBreak, ObservedException):
        following = Fold.UNROLLED if function in (any, all) else Fold(way + 1)
        raise Abandon(NeedsFold(frame.code, following)) from None


def _number(item: Tracker) -> Form:
    form = Form.of(item)
    if form is None or not form.kinds or not form.kinds.isdisjoint({str, type(None)}):
        raise refuse("an item is no number")
    return form


def _total(tx: Tracer, frame: TracedFrame, run: Run, start: Args) -> Tracker:
    total, caller = CellTracker.new(start[0] if start else tx.constant(0)), tx.calls.frames[-1]

    def add(item: Tracker) -> None:
        # From 3.12 `sum` adds Python's own floats with extra precision, which only the real one can match.
        kinds = _number(item).kinds | {kind for each in start for kind in _number(each).kinds}
        if not kinds.isdisjoint({float, complex}):
            raise refuse("it adds Python's own floats")
        result = operations.binary_op(tx, "+", _held(tx, total), item)
        total.set(tx, result)
        if node := result.maybe_node():
            node.location = caller.location

    frame.on_yield = add
    _finish_with(tx, frame, sum, _rest_of_total, lambda: [_held(tx, total)])
    run()
    return _held(tx, total)


def _extreme(tx: Tracer, frame: TracedFrame, run: Run, function: Any) -> Tracker:
    none = tx.constant(None)
    best = CellTracker.new(none)

    def weigh(item: Tracker) -> Outcome | None:
        _number(item)
        so_far = _held(tx, best)

        def take() -> None:
            best.set(tx, item)

        def compare() -> None:
            best.set(tx, operations.apply(tx, function, _not_none(tx, so_far), item))

        if (is_first := so_far.is_none_in_graph(tx, none)) is not None:
            return trace_branch(tx, frame, is_first, (take, compare), [frame.offset], set())
        if so_far.is_constant_none():
            take()
        else:
            compare()
        return None

    frame.on_yield = weigh
    _finish_with(tx, frame, function, _rest_of_extreme, lambda: [_held(tx, best)])
    run()
    result = _held(tx, best)
    if (is_empty := result.is_none_in_graph(tx, none)) is not None:
        tx.graph.record(Node("call", function, ((),)))  # It raises the real one's error.
        failing = Graph(nodes=[tx.graph.body.nodes.pop()])
        tx.graph.record(Branch("branch", args=(is_empty.as_proxy(),), then=failing))
    result = _not_none(tx, result)
    _number(result)
    return result


def _search(tx: Tracer, frame: TracedFrame, run: Run, decider: bool) -> Tracker:
    """An item whose truth is `decider` ends the outermost loop, as if that had run out."""
    answer = CellTracker.new(tx.constant(not decider))
    outermost = frame.lowered.instructions[min(frame.loop_bodies)]
    (width, change), end = outermost.ops[-1].arg, outermost.target
    assert end is not None

    def go(truth: bool) -> None:
        if truth is decider:
            answer.set(tx, tx.constant(decider))
            frame.offset, frame.stack = end, after_loop(tx, frame.stack[:width], change)

    frame.on_yield = lambda item: branch_on(tx, frame, operations.truth(tx, item), go, [frame.offset, end])
    _finish_with(tx, frame, any if decider else all, _rest_of_search, lambda: [_held(tx, answer)])
    run()
    return _held(tx, answer)


def _not_none(tx: Tracer, value: Tracker) -> Tracker:
    """The same value, for code that is reached only if it is a number."""
    form = Form.of(value)
    if form is None or not form.may_be_none or not value.is_proxy():
        return value
    # A node has one type, so the narrower one takes a new node. The `max` of one item is that very item.
    node = Node("call", max, ((value.as_proxy(),),), quiet=True)
    tx.graph.record(node)
    return form._replace(kinds=form.kinds - {type(None)}, may_be_none=False).track(tx, node)


def _collected(tx: Tracer, frame: TracedFrame, run: Run, function: Any, start: Args) -> Tracker:
    items, forms = tx.wrap([]), [_number(each) for each in start]

    def keep(item: Tracker) -> None:
        forms.append(_number(item))
        operations.call_method(tx, items, "append", item)

    frame.on_yield = keep
    _finish_with(tx, frame, function, _rest_of_collected, lambda: [items, *start])
    run()
    if tx.sequences.whole(items) is None:
        return tx.constant(function).call_function(tx, [items, *start], {})
    kinds = frozenset(kind for form in forms for kind in form.kinds)
    node = Node("call", function, tuple(argument_for(tx, each) for each in (items, *start)))
    tx.graph.record(node)
    form = Form(
        forms[-1].example, Certainty.NOTHING, False, _of_sums(kinds) if function is sum else kinds, False
    )
    return form.track(tx, node)


def _of_sums(kinds: frozenset[type]) -> frozenset[type]:
    """A sum has the type of its start, which may be 0, or of that plus some of the items."""
    kinds |= {int}
    while not (found := {type(a(1) + b(1)) for a in kinds for b in kinds}) <= kinds:
        kinds |= found
    return kinds


def _finish_with(
    tx: Tracer, frame: TracedFrame, function: Any, rest_of: Callable[..., Any], so_far: Callable[[], Args]
) -> None:
    """Says how a call that leaves the graph goes on: the real function takes the items that are left."""

    def write(codegen: Codegen, items: str) -> str:
        arguments = f"{codegen.constant(function)}, {items}, {codegen.expressions(so_far())}"
        return f"{codegen.constant(rest_of)}({arguments})"

    callee = tx.calls.frames[-1].callee
    frame.fold = write if callee is not None and callee.value is function else None


def _rest_of_total(function: Any, items: Iterator[Any], total: Any) -> Run:
    return functools.partial(function, items, total)


def _rest_of_extreme(function: Any, items: Iterator[Any], best: Any) -> Run:
    return functools.partial(function, items if best is None else itertools.chain([best], items))


def _rest_of_search(function: Any, items: Iterator[Any], answer: bool) -> Run:
    """Once the answer is known there are no more items, but the generator may have an exception to raise."""
    return functools.partial(function, itertools.chain(items, [answer]))


def _rest_of_collected(function: Any, items: Iterator[Any], earlier: list[Any], *start: Any) -> Run:
    """It is given the earlier items too, as `sum` keeps more than a total of floats."""
    return functools.partial(function, itertools.chain(earlier, items), *start)


def _held(tx: Tracer, cell: CellTracker) -> Tracker:
    value = cell.get(tx)
    assert value is not None
    return value
