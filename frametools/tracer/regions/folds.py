"""`sum`, `min`, `max`, `any` and `all` of a generator expression whose loop has to be a region.

A region can't yield. So the generator runs to its end in one go, and each `yield` adds its item to a cell,
which the loop then carries like any other.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from frametools.errors import GraphBreak
from frametools.graph import Branch, Certainty, Graph, Node
from frametools.tracer.interpreter import Tracer
from frametools.tracer.planning.breaks import Restart
from frametools.tracer.planning.plans import Fold
from frametools.tracer.regions.branches import branch_on, trace_branch
from frametools.tracer.regions.scopes import refuse
from frametools.tracer.state.forms import Form
from frametools.tracer.state.frame import Frame, Outcome, after_loop
from frametools.trackers import CellTracker, ObservedException, VariableTracker, operations
from frametools.trackers.core.base import Args

Run = Callable[[], object]  # runs the generator to its end


def fold(tx: Tracer, frame: Frame, run: Run, function: Any, start: Args) -> VariableTracker | None:
    """None if the generator is to be unrolled.

    If one way of folding fails, tracing starts again with the next.
    """
    frame.may_fold = tx.has_full_graphs and tx.plan.uses_regions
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
        tx.plan.folds[frame.code] = Fold.UNROLLED if function in (any, all) else Fold(way + 1)
        raise Restart from None


def _number(tx: Tracer, item: VariableTracker) -> Form:
    form = Form.of(tx, item)
    if form is None or not form.kinds or not form.kinds.isdisjoint({str, type(None)}):
        raise refuse("an item is no number")
    return form


def _total(tx: Tracer, frame: Frame, run: Run, start: Args) -> VariableTracker:
    total, caller = CellTracker.new(start[0] if start else tx.constant(0)), tx.frames[-1]

    def add(item: VariableTracker) -> None:
        # From 3.12 `sum` adds Python's own floats with extra precision, which only the real one can match.
        kinds = _number(tx, item).kinds | {kind for each in start for kind in _number(tx, each).kinds}
        if not kinds.isdisjoint({float, complex}):
            raise refuse("it adds Python's own floats")
        total.set(tx, result := operations.binary_op(tx, "+", _held(tx, total), item))
        if node := result.maybe_node():
            node.location = caller.location

    frame.on_yield = add
    run()
    return _held(tx, total)


def _extreme(tx: Tracer, frame: Frame, run: Run, function: Any) -> VariableTracker:
    best = CellTracker.new(none := tx.constant(None))

    def weigh(item: VariableTracker) -> Outcome | None:
        _number(tx, item)
        so_far = _held(tx, best)
        ways = (
            functools.partial(best.set, tx, item),
            lambda: best.set(tx, operations.apply(tx, function, _not_none(tx, so_far), item)),
        )
        if (is_first := so_far.is_none_in_graph(tx, none)) is None:
            return ways[not so_far.is_constant_none()]()
        return trace_branch(tx, frame, is_first, ways, [frame.offset], set())

    frame.on_yield = weigh
    run()
    result = _held(tx, best)
    if (is_empty := result.is_none_in_graph(tx, none)) is not None:
        tx.record(Node("call", function, ((),)))  # It raises the real one's error.
        failing = Graph(nodes=[tx.block.nodes.pop()])
        tx.record(Branch("branch", args=(is_empty.as_proxy(),), then=failing))
    _number(tx, result := _not_none(tx, result))
    return result


def _search(tx: Tracer, frame: Frame, run: Run, decider: bool) -> VariableTracker:
    """An item whose truth is `decider` ends the outermost loop, as if that had run out."""
    answer, outermost = (
        CellTracker.new(tx.constant(not decider)),
        frame.lowered.instructions[min(frame.loop_bodies)],
    )
    (width, change), end = outermost.ops[-1].arg, outermost.target
    assert end is not None

    def go(truth: bool) -> None:
        if truth is decider:
            answer.set(tx, tx.constant(decider))
            frame.offset, frame.stack = end, after_loop(tx, frame.stack[:width], change)

    frame.on_yield = lambda item: branch_on(tx, frame, operations.truth(tx, item), go, [frame.offset, end])
    run()
    return _held(tx, answer)


def _not_none(tx: Tracer, value: VariableTracker) -> VariableTracker:
    """The same value, for a place that is reached only if it is a number."""
    form = Form.of(tx, value)
    if form is None or not form.may_be_none or not value.is_proxy():
        return value
    tx.record(node := Node("call", max, ((value.as_proxy(),),), quiet=True))
    return form._replace(kinds=form.kinds - {type(None)}, may_be_none=False).track(tx, node)


def _collected(tx: Tracer, frame: Frame, run: Run, function: Any, start: Args) -> VariableTracker:
    items, forms = tx.wrap([]), [_number(tx, each) for each in start]

    def keep(item: VariableTracker) -> None:
        forms.append(_number(tx, item))
        operations.call_method(tx, items, "append", item)

    frame.on_yield = keep
    run()
    if tx.list_in_graph(items) is None:
        return tx.constant(function).call_function(tx, [items, *start], {})
    # A sum has the type of its start, or of that plus some of the items.
    samples = {kind: kind(1) for form in forms for kind in form.kinds} | ({int: 1} if function is sum else {})
    for _ in range(len(samples) if function is sum else 0):
        samples |= {type(a + b): type(a + b)(1) for a in samples.values() for b in samples.values()}
    tx.record(node := Node("call", function, tuple(map(tx.operand, (items, *start)))))
    return Form(forms[-1].example, Certainty.NOTHING, False, frozenset(samples), False).track(tx, node)


def _held(tx: Tracer, cell: CellTracker) -> VariableTracker:
    value = cell.get(tx)
    assert value is not None
    return value
