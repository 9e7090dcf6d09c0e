"""Regions: a loop over a range that is traced once, and the branches inside it.

A region can change nothing outside itself but the frame's slots, so an attempt that fails is simply undone.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from frametools.bytecode.control import join_after, live_slots, stored_slots
from frametools.errors import GraphBreak
from frametools.graph import Branch, Certainty, Graph, Loop, Node
from frametools.tracer.breaks import detached
from frametools.tracer.budgets import MOST_PASSES, SHORT_LOOP
from frametools.tracer.frame import Frame, Outcome
from frametools.tracer.interpreter import Tracer
from frametools.trackers import ObservedException, RangeTracker, TupleTracker, VariableTracker, operations
from frametools.trackers.core.break_kinds import BreakKind
from frametools.trackers.core.failures import unsupported
from frametools.trackers.core.mutation import TOP_SCOPE, now, region_scope
from frametools.trackers.values.containers import ContainerTracker, is_same
from frametools.trackers.values.graph_values import GraphValueTracker, describe_example, graph_value
from frametools.trackers.values.iterators import RangeIteratorTracker

_SEES_EVERY_LOCAL = frozenset({"locals", "vars", "dir", "eval", "exec", "_getframe", "currentframe"})
ItemAt = Callable[[Tracer, VariableTracker], VariableTracker]


class _Form(NamedTuple):
    """What is known of a value that differs between a loop's passes, or between a branch's two arms."""

    example: Any
    certainty: Certainty
    is_external: bool

    @staticmethod
    def of(value: VariableTracker | None) -> _Form | None:
        if value is None:
            return None
        value = value.realize()
        if isinstance(value, GraphValueTracker):
            return _Form(value.example, value.certainty, value.is_external)
        if operations.is_plain(value, bool, int, float, complex):
            return _Form(value.value, Certainty.SHAPE, False)
        return None

    def join(self, other: _Form) -> _Form:
        """The most precise form that is true of both values."""
        mine, theirs = (describe_example(form.example, form.certainty) for form in (self, other))
        shared = Certainty.SHAPE if mine.shape == theirs.shape else Certainty.TYPE
        if mine.type is not theirs.type or mine.dtype != theirs.dtype or len(mine.shape) != len(theirs.shape):
            shared = Certainty.NOTHING
        is_richer = (theirs.is_array, theirs.dtype is not None) > (mine.is_array, mine.dtype is not None)
        certainty = min(self.certainty, other.certainty, shared)
        return _Form((other if is_richer else self).example, certainty, self.is_external or other.is_external)

    def is_like(self, other: _Form) -> bool:
        return type(self.example) is type(other.example) and self[1:] == other[1:]

    def track(self, tx: Tracer, node: Node) -> VariableTracker:
        return graph_value(tx, node, self.example, self.certainty, is_external=self.is_external)


def _refuse(context: str) -> GraphBreak:
    return unsupported(BreakKind.NOT_A_REGION, context)


def _operand(value: VariableTracker | None) -> Any:
    return value and (value.maybe_node() or value.realize().value)


def _items(value: VariableTracker | None) -> list[VariableTracker] | None:
    is_tuple = value is not None and isinstance(value, TupleTracker) and value.is_exact
    return value.contents() if is_tuple else None  # type: ignore[union-attr]


def _live(frame: Frame, offset: int) -> int:
    return live_slots(frame.code)[offset] if _SEES_EVERY_LOCAL.isdisjoint(frame.code.co_names) else -1


@contextlib.contextmanager
def _region(tx: Tracer, frame: Frame, block: Graph, stop: Callable[[int], bool]) -> Iterator[None]:
    """Traces into `block` until `stop`. However that ends, the frame is then put back as it was."""
    saved = (
        list(frame.slots),
        list(frame.stack),
        frame.offset,
        frame.instruction,
        frame.stop,
        dict(frame.loops),
    )
    # After Ctrl-C the `finally` may run when `tx` has been emptied, so it uses only these variables.
    handled, generators = tx.handled, tx.generators
    handled_before, generators_before = list(handled), len(generators)
    frame.stop = stop
    try:
        with tx.recording_into(block), region_scope():
            yield
            for generator in generators[generators_before:]:
                generator.check_abandoned()
    except ObservedException as raised:
        raise _refuse(f"it may raise {raised.type.__name__}") from None
    finally:
        frame.slots, frame.stack, frame.offset, frame.instruction, frame.stop, frame.loops = saved
        handled[:] = handled_before
        del generators[generators_before:]


def try_region(tx: Tracer, frame: Frame, iterator: VariableTracker) -> bool:
    """Is called at a `for` loop's header. Traces the remaining passes as one `Loop`, and says if it did.

    It doesn't if the loop is short, or if its body does what a region can't. The caller then unrolls a pass.
    """
    header, iterator = frame.instruction.offset, iterator.realize()
    visit, key = frame.loops.get(header), (frame.code, header)
    if visit is None or visit.passes > 1:
        return False
    # An array's iterator counts positions, and looks each one up.
    item_at = getattr(iterator, "item_at", None)
    iterator = getattr(iterator, "positions", iterator)
    if not isinstance(iterator, RangeIteratorTracker):
        origin = getattr(iterator, "origin", None)
        visit.is_long = (
            isinstance(origin, ContainerTracker) and origin.base.__len__(origin.data) > MOST_PASSES
        )
        return False
    known: range | None = iterator.rest.value if isinstance(iterator.rest, RangeTracker) else None
    if known is not None and not known[SHORT_LOOP - visit.passes :]:
        return False
    visit.is_long = known is not None and bool(known[MOST_PASSES:])
    if key not in tx.no_region and tx.plan.uses_regions:
        before = dict(tx.no_region), tx.writes_inputs, tx.owes_on_error, tx.array_nodes
        # The middle pass is the better example: the first one's inner loops and slices are often empty.
        for from_middle in (True, False):
            try:
                tracer = _LoopTracer(
                    tx, frame, iterator, known, may_peel=known is not None and not visit.passes
                )
                return tracer.trace(from_middle, item_at)
            except _Unroll as choice:
                refusal, is_final = None, choice.is_final
            except GraphBreak as failure:
                refusal, is_final = (
                    detached(failure),
                    visit.passes > 0 or known is None or failure.kind != BreakKind.NOT_A_REGION,
                )
            tx.no_region, tx.writes_inputs, tx.owes_on_error, tx.array_nodes = dict(before[0]), *before[1:]
            if refusal is None or refusal.kind in _NOT_THE_EXAMPLES:
                break
        if is_final:
            tx.no_region[key] = refusal
    visit.refusal = tx.no_region.get(key)
    if known is None:
        bounds = [bound.shadow(tx) for bound in iterator.rest.bounds(tx)]
        visit.is_long = bool(range(*bounds)[MOST_PASSES:])
    return False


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


class _Unroll(Exception):
    """A region is possible, but unrolling gives more exact types. `is_final` unrolls all passes, not one."""

    def __init__(self, is_final: bool) -> None:
        self.is_final = is_final


class _LoopTracer:
    """Traces a loop's body once, for all of its passes.

    It first assumes that each variable which is carried from pass to pass keeps its type and shape. If one
    doesn't, it traces the body again with more general types, until they stop changing.
    """

    def __init__(
        self, tx: Tracer, frame: Frame, iterator: RangeIteratorTracker, known: range | None, may_peel: bool
    ) -> None:
        self.tx, self.frame, self.iterator, self.known, self.may_peel = tx, frame, iterator, known, may_peel
        self.header = frame.instruction.offset
        self.bounds = iterator.rest.bounds(tx)
        stored, live = stored_slots(frame.lowered, frame.loop_bodies[self.header]), _live(frame, self.header)
        self.carried = [slot for slot in stored if live >> slot & 1]
        self.dead = [slot for slot in stored if not live >> slot & 1]
        self.forms: dict[tuple[int, ...], _Form] = {}  # by slot, then by place in nested tuples

    def trace(self, from_middle: bool, item_at: ItemAt | None) -> bool:
        tx, frame = self.tx, self.frame
        tx.side_effects.mutation(self.iterator)
        passes = range(*(getattr(bound.realize(), "example", bound.value) for bound in self.bounds))
        middle = (
            passes.start + (passes[-1] - passes.start) // passes.step // 2 * passes.step
            if passes
            else passes.start
        )
        array_nodes = tx.array_nodes
        while (loop := self._attempt(middle if from_middle else passes.start, item_at)) is None:
            pass
        is_short = self.known is not None and not self.known[MOST_PASSES:]
        if is_short and tx.array_nodes == array_nodes and now.scope == TOP_SCOPE:
            raise _Unroll(is_final=True)  # it works only on numbers, which stay constants if unrolled
        node, slots = loop
        node.location, node.origin = frame.location, frame.origin
        tx.block.nodes.append(node)
        tx.has_regions = True
        for slot, value in slots.items():
            frame.slots[slot] = value
        self.iterator.rest = RangeTracker(range(0))
        return True

    def _attempt(
        self, example: int, item_at: ItemAt | None
    ) -> tuple[Loop, dict[int, VariableTracker | None]] | None:
        tx, frame, body = self.tx, self.frame, self.frame.loop_bodies[self.header]
        loop = Loop("loop", args=tuple(map(_operand, self.bounds)))
        self.loop, self.is_settled = loop, True
        self.parameters: dict[tuple[int, ...], VariableTracker] = {}
        starts = {slot: frame.slots[slot] for slot in self.carried}
        with _region(tx, frame, loop.body, lambda offset: offset == self.header or offset not in body):
            loop.body.inputs.append(Node("input"))
            self.counter = graph_value(tx, loop.body.inputs[0], example, Certainty.SHAPE)
            for slot in self.dead:
                frame.slots[slot] = None
            for slot, start in starts.items():
                frame.slots[slot] = start and self._enter((slot,), start)
            frame.push(self.counter if item_at is None else item_at(tx, self.counter))
            if tx.advance(frame) is not None or frame.offset != self.header:
                raise _refuse("it may end early")
            ends = {slot: frame.slots[slot] for slot in self.carried}
        slots = {slot: self._leave((slot,), starts[slot], ends[slot]) for slot in self.carried}
        return (loop, slots | dict.fromkeys(self.dead)) if self.is_settled else None

    def _enter(self, place: tuple[int, ...], start: VariableTracker) -> VariableTracker:
        if (items := _items(start)) is not None:
            return self.tx.wrap(tuple(self._enter((*place, i), item) for i, item in enumerate(items)))
        if (form := _Form.of(start)) is None:
            return start
        name = self.frame.lowered.slot_names[place[0]]
        self.parameters[place] = self.forms.setdefault(place, form).track(self.tx, Node("input", name=name))
        return self.parameters[place]

    def _leave(
        self, place: tuple[int, ...], start: VariableTracker | None, end: VariableTracker | None
    ) -> VariableTracker | None:
        """Connects a value at the end of a pass to the next pass, and returns what it is after the loop."""
        name = self.frame.lowered.slot_names[place[0]]
        is_passed_in = place in self.parameters or _items(start) is not None
        if start is not None and end is not None and not is_passed_in and is_same(start, end):
            return start
        if start is None and end is None:
            return None
        if start is None and end is self.counter and self.known:
            return self.tx.constant(self.known[-1])
        if (items := _items(end)) is not None:
            before = [None] * len(items) if start is None else _items(start)
            if before is not None and len(before) == len(items):
                pairs = enumerate(zip(before, items, strict=True))
                return self.tx.wrap(tuple(self._leave((*place, i), *pair) for i, pair in pairs))
        form = _Form.of(end)
        if form is None or (start is not None and place not in self.parameters):
            raise _refuse(f"{name} changes in a way that a graph can't carry")
        if start is None:
            self._require_a_pass(name)
        else:
            guess = self.forms[place]
            form = self.forms[place] = guess.join(form)
            if (
                self.may_peel
                and form.certainty is Certainty.NOTHING
                and guess.certainty is not Certainty.NOTHING
            ):
                raise _Unroll(is_final=False)  # as `total = 0` becomes a NumPy scalar after one pass
            self.is_settled &= form.is_like(guess)
        parameter = self.parameters[place].as_proxy() if start else Node("input", name=name)
        result = Node("result", name=name)
        self.loop.args += (_operand(start),)
        self.loop.body.inputs.append(parameter)
        self.loop.body.outputs.append(_operand(end))
        self.loop.results.append(result)
        after = form.track(self.tx, result)
        parameter.info = result.info
        return start if start and end is self.parameters[place] else after

    def _require_a_pass(self, name: str) -> None:
        """Guards that the loop runs at least once, because only its body gives `name` a value."""
        start, stop, step = self.bounds
        symbol = (
            "<"
            if operations.is_true(self.tx, operations.binary_op(self.tx, ">", step, self.tx.constant(0)))
            else ">"
        )
        if not operations.is_true(self.tx, operations.binary_op(self.tx, symbol, start, stop)):
            raise _refuse(f"{name} may be unbound after it")


# Branches


def needs_branch(condition: VariableTracker) -> bool:
    return now.scope != TOP_SCOPE and isinstance(condition, GraphValueTracker) and condition.basis is None


def trace_branch(
    tx: Tracer, frame: Frame, condition: VariableTracker, go: Callable[[bool], None]
) -> Outcome | None:
    """Traces both arms up to where they meet: further on, at a loop's next pass, or at the frame's return."""
    here, join, outer = frame.instruction.offset, join_after(frame.lowered, frame.instruction), frame.stop
    headers = {header for header, body in frame.loop_bodies.items() if here in body}

    def stop(offset: int) -> bool:
        return offset == join or offset in headers or (outer is not None and outer(offset))

    branch = Branch("branch", args=(condition.as_proxy(),), location=frame.location, origin=frame.origin)
    ends = []
    for truth, arm in ((True, branch.then), (False, branch.otherwise)):
        with _region(tx, frame, arm, stop):
            go(truth)
            outcome = tx.advance(frame)
            if outcome is not None and outcome.is_suspended:
                raise _refuse("it may yield")
            values = [outcome.value] if outcome else [*frame.slots, *frame.stack]
            ends.append((None if outcome else frame.offset, values))
    (offset, first), (other_offset, second) = ends
    if offset != other_offset:
        raise _refuse("it may end early")
    live = -1 if offset is None else _live(frame, offset) | -1 << len(frame.slots)
    merged = [
        _merge(tx, branch, a, b) if live >> index & 1 or a is b else None
        for index, (a, b) in enumerate(zip(first, second, strict=True))
    ]
    tx.block.nodes.append(branch)
    if offset is None:
        assert merged[0] is not None
        return Outcome(merged[0])
    frame.slots, frame.stack, frame.offset = merged[: len(frame.slots)], merged[len(frame.slots) :], offset
    return None


def _merge(
    tx: Tracer, branch: Branch, first: VariableTracker | None, second: VariableTracker | None
) -> VariableTracker | None:
    if first is second or (first is not None and second is not None and is_same(first, second)):
        return first
    items, others = _items(first), _items(second)
    if items is not None and others is not None and len(items) == len(others):
        return tx.wrap(tuple(_merge(tx, branch, a, b) for a, b in zip(items, others, strict=True)))
    form, other = _Form.of(first), _Form.of(second)
    if form is None or other is None:
        raise _refuse("a branch leaves values that a graph can't choose between")
    branch.then.outputs.append(_operand(first))
    branch.otherwise.outputs.append(_operand(second))
    branch.results.append(Node("result"))
    return form.join(other).track(tx, branch.results[-1])
