"""Traces a loop's body once, for all of its passes, and connects the values that go in and out.

It first assumes that each value which is carried from pass to pass keeps its type and shape. If one doesn't,
it traces the body again with more general types, until they stop changing.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from frametools.bytecode.control import stored_slots
from frametools.graph import Certainty, Loop, Node
from frametools.tracer.interpreter import Tracer
from frametools.tracer.regions.scopes import refuse, region, run_to_end
from frametools.tracer.state.forms import Form, items_of, operand_of
from frametools.tracer.state.frame import Leftover, OpenLoop, Outcome, TracedFrame, TracedState
from frametools.trackers.core import Tracker, operations
from frametools.trackers.core.effects import Place
from frametools.trackers.core.mutation import now
from frametools.trackers.values.containers import is_same
from frametools.trackers.values.graph_values import graph_value
from frametools.trackers.values.iterators import IteratorTracker, RangeIteratorTracker, RangeTracker

Key = int | Place  # a slot or a place
Path = tuple[Any, ...]  # a key, and then the positions in nested tuples
Values = dict[Key, Tracker | None]


class TracedLoop(NamedTuple):
    loop: Loop
    # Those that it may end in. If it has a last pass, the one after that comes first, at the header's offset.
    states: list[TracedState]
    way_out: Tracker | None  # the number of the state that it does end in, if there are several


class Unroll(Exception):
    """A region is possible, but unrolling gives more exact types. `is_final` unrolls all passes, not one."""

    def __init__(self, is_final: bool) -> None:
        self.is_final = is_final


class LoopTracer:
    """`bounds` are those of a range, or None for a `while`.

    `begin` starts a pass, and is given its counter.
    """

    def __init__(
        self,
        tx: Tracer,
        frame: TracedFrame,
        bounds: list[Tracker] | None,
        begin: Callable[[Tracker], Outcome | None],
        known: range | None = None,
        may_peel: bool = False,
    ) -> None:
        self.tx, self.frame, self.bounds, self.begin = tx, frame, bounds, begin
        self.known, self.may_peel = known, may_peel
        self.header = frame.instruction.offset
        self.body = frame.loop_bodies[self.header]
        self.stored = stored_slots(frame.lowered, self.body)
        self.carried: list[Key] = [slot for slot in self.stored if frame.is_live(self.header, slot)]
        self.forms: dict[Path, Form] = {}
        self.never_left: set[Key] = set()  # the slots in which a pass leaves nothing that a graph can carry
        self.lacks_a_pass = False  # It has failed because a variable is unbound until a pass has run.

    def trace(self, example: int, passes: int) -> TracedLoop:
        """`example` is the counter of the pass to try out, and `passes` is how many there would be."""
        while not self._attempt(example, passes):
            pass
        ways_out = len(self.exits) if self.bounds is None else len(self.exits) + 1
        way_out = self._add_way_out() if ways_out > 1 else None
        return TracedLoop(self.loop, self._connect_exits(way_out), way_out)

    def _held(self, key: Key) -> Tracker | None:
        return self.frame.slots[key] if isinstance(key, int) else key.peek()

    def _name(self, path: Path) -> str:
        return self.frame.lowered.slot_names[path[0]] if isinstance(path[0], int) else str(path[0].key)

    def _attempt(self, example: int, passes: int) -> bool:
        """Returns whether what it assumed was borne out."""
        tx, frame, body = self.tx, self.frame, self.body
        loop = self.loop = Loop(
            "loop", args=(0, None, 1) if self.bounds is None else tuple(map(operand_of, self.bounds))
        )
        self.starts: Values = {key: self._held(key) for key in self.carried}
        self.parameters: dict[Path, Tracker] = {}
        self.inputs: dict[Path, Node] = {}
        self.results: dict[Path, tuple[Node, Form]] = {}
        self.exits: list[tuple[Node, TracedState]] = []
        places = [key for key in self.carried if isinstance(key, Place)]
        lists_changed = len(tx.sequences.changed_scopes)
        with region(
            tx, frame, loop.body, lambda offset: offset == self.header or offset not in body
        ) as opened:
            opened.passes = passes
            frame.open_loop = OpenLoop(body, places, self.exits)
            loop.body.inputs.append(Node("input"))
            self.counter = graph_value(tx, loop.body.inputs[0], example, Certainty.SHAPE)
            self.counter.is_size = self.known is not None and self.known.start >= 0 and self.known.step > 0
            for slot in self.stored:
                frame.slots[slot] = None
            for key, start in self.starts.items():
                entered = None if start is None else self._enter((key,), start)
                if isinstance(key, int):
                    frame.slots[key] = entered
                elif entered is not None:
                    tx.places.set(key, entered)
            self._note_leftovers()
            end = run_to_end(tx, frame, lambda: self.begin(self.counter))
        is_stale = any(scope < opened.scope for scope in tx.sequences.changed_scopes[lists_changed:])
        found = [place for place in opened.changed if place not in places]
        self.carried += found
        if found or is_stale:  # The pass took things for constants that it then changed.
            return False
        if end is None or end.returned is not None or end.state.offset != self.header:
            raise refuse("it may end early" if end else "it never comes to a second pass")
        for held in (end.state.slots[slot] for slot in self.stored):
            if held is not None and held.is_realized() and (node := held.maybe_node()) in loop.body.nodes:
                node.outlives_pass = True
        self.is_settled = True
        ends: Values = dict([*enumerate(end.state.slots), *end.state.places.items()])
        if unfit := {slot for (slot,) in self.leftovers if Form.of(ends[slot]) is None}:
            if any(ends[slot] is not None for slot in unfit):
                tx.hazards.here()
            self.never_left |= unfit
            return False
        self.finals = {key: self._leave((key,), self.starts[key], ends[key]) for key in self.carried}
        return self.is_settled

    def _note_leftovers(self) -> None:
        """The pass never reads what the last one left in such a variable, but a safepoint has to have it."""
        frame = self.frame
        self.leftovers: list[Path] = []
        if self.bounds is None or not self.tx.request.has_safepoints:
            return
        for slot, start in self.starts.items():
            if start is None and isinstance(slot, int) and slot not in self.never_left:
                node = self.inputs[slot,] = Node("input", name=self._name((slot,)))
                older = frame.leftovers.get(slot, [])
                frame.leftovers = {
                    **frame.leftovers,
                    slot: [Leftover(node, self.counter, self.bounds[0]), *older],
                }
                self.leftovers.append((slot,))

    def _enter(self, path: Path, start: Tracker) -> Tracker:
        if (items := items_of(start)) is not None:
            return self.tx.wrap(tuple(self._enter((*path, i), item) for i, item in enumerate(items)))
        if (form := Form.of(start)) is None:
            return start
        form = self.forms.setdefault(path, form)
        self.inputs[path] = Node("input", name=self._name(path), kinds=form.kinds)
        self.parameters[path] = form.track(self.tx, self.inputs[path])
        return self.parameters[path]

    def _leave(self, path: Path, start: Tracker | None, end: Tracker | None) -> Any:
        """Connects a value at the end of a pass to the next pass.

        Returns what it is after the last pass: a tracker, the path of one of the results, or a list of those.
        """
        name = self._name(path)
        is_passed_in = path in self.parameters or items_of(start) is not None
        if start is not None and end is not None and not is_passed_in and is_same(start, end):
            return start
        if start is None and end is None:
            return None
        last = self.known[-1] if start is None and end is self.counter and self.known else None
        if last is not None and path not in self.leftovers:
            return self.tx.constant(last)
        if (items := items_of(end)) is not None:
            before = [None] * len(items) if start is None else items_of(start)
            if before is not None and len(before) == len(items):
                pairs = enumerate(zip(before, items, strict=True))
                return [self._leave((*path, i), *pair) for i, pair in pairs]
        form = Form.of(end)
        if form is None or (start is not None and path not in self.parameters):
            raise refuse(f"{name} changes in a way that a graph can't carry")
        if start is None:
            self._require_a_pass(name)
        else:
            guess = self.forms[path]
            form = self.forms[path] = guess.join(form)
            has_lost_type = form.certainty is Certainty.NOTHING and guess.certainty is not Certainty.NOTHING
            if self.may_peel and has_lost_type and not (form.kinds and self._may_stay(guess, end)):
                raise Unroll(is_final=False)  # as `total = 0` becomes a NumPy scalar after one pass
            self.is_settled &= form.is_like(guess)
        result = Node("result", name=name)
        self._carry(
            self.inputs.get(path) or Node("input", name=name), operand_of(start), operand_of(end), result
        )
        self.results[path] = result, form
        if last is not None:
            return self.tx.constant(last)
        return start if start and end is self.parameters[path] else path

    def _may_stay(self, guess: Form, end: Tracker | None) -> bool:
        """Whether a pass may leave a scalar its type, so that unrolling one pass would gain nothing."""
        form = Form.of(end)
        return bool(self.exits) or (form is not None and bool(guess.kinds & form.kinds))

    def _carry(self, parameter: Node, start: Any, end: Any, result: Node) -> None:
        self.loop.args += (start,)
        self.loop.body.inputs.append(parameter)
        self.loop.body.outputs.append(end)
        self.loop.results.append(result)

    def _add_way_out(self) -> Tracker:
        """Carries the number of the exit, which is 0 until one is taken."""
        parameter, result = Node("input", name="exit"), Node("result", name="exit")
        self._carry(parameter, 0, parameter, result)
        form = Form(0, Certainty.SHAPE, False, frozenset(), False)
        form.track(self.tx, parameter)
        return form.track(self.tx, result)

    def _require_a_pass(self, name: str) -> None:
        """Guards that the loop runs at least once, because only its body gives `name` a value."""
        tx = self.tx
        if self.bounds is not None:
            start, stop, step = self.bounds
            counts_up = operations.is_true(tx, operations.binary_op(tx, ">", step, tx.constant(0)))
            if operations.is_true(tx, operations.binary_op(tx, "<" if counts_up else ">", start, stop)):
                return
        self.lacks_a_pass = True
        raise refuse(f"{name} may be unbound after it", f"Give {name} a value before the loop.")

    # Exits

    def _connect_exits(self, way_out: Tracker | None) -> list[TracedState]:
        frame = self.frame
        ends: list[tuple[TracedState, dict[Key, Any]]] = []  # each with what `_leave` gives for each key
        self._exit_forms: dict[Path, Form] = {}
        if self.bounds is not None:
            after_last_pass = TracedState(
                self.header, frame.slots, frame.stack, {}, tuple(self.tx.graph.errstates)
            )
            ends.append((after_last_pass, self.finals))
            self._exit_forms = {path: form for path, (_, form) in self.results.items()}
        passed: dict[Node, dict[Node, Any]] = {}  # for each exit, what it gives each of the loop's results
        for node, state in self.exits:
            operands = passed[node] = {} if way_out is None else {way_out.as_proxy(): len(ends)}
            live = [slot for slot in self.stored if frame.is_live(state.offset, slot)]
            values: Values = {slot: state.slots[slot] for slot in live}
            values |= state.places.items()
            ends.append(
                (state, {key: self._pass_out((key,), value, operands) for key, value in values.items()})
            )
        trackers = {
            path: self._exit_forms.get(path, form).track(self.tx, node)
            for path, (node, form) in self.results.items()
        }
        for parameter, result in zip(self.loop.body.inputs[1:], self.loop.results, strict=True):
            parameter.info = parameter.info or result.info
        for node, operands in passed.items():
            node.args = tuple(operands.get(result, ...) for result in self.loop.results)
        return [self._state_after(state, finals, trackers) for state, finals in ends]

    def _state_after(
        self, state: TracedState, finals: dict[Key, Any], results: dict[Path, Tracker]
    ) -> TracedState:
        frame, tracked = self.frame, functools.partial(_tracked, self.tx, results)
        stack = [*state.stack[: len(frame.stack)], *map(_only_popped, state.stack[len(frame.stack) :])]
        slots = [
            tracked(finals.get(slot)) if slot in self.stored else held
            for slot, held in enumerate(frame.slots)
        ]
        places = {key: tracked(value) for key, value in finals.items() if isinstance(key, Place)}
        return state._replace(slots=slots, stack=stack, places=places)

    def _pass_out(self, path: Path, value: Tracker | None, operands: dict[Node, Any]) -> Any:
        """Like `_leave`, for a value at an exit."""
        if value is None or value.source is not None or not value.is_realized():
            return value
        if (items := items_of(value)) is not None:
            return [self._pass_out((*path, i), item, operands) for i, item in enumerate(items)]
        form, marker = Form.of(value), value.mutation_type
        if not value.is_proxy():
            is_older = (marker is not None and marker.scope <= now.scope) or value in self.starts.values()
            if form is not None or is_older:
                return value
        if form is None:
            raise refuse(f"{self._name(path)} is an object that is made in the loop and used after it")
        if path not in self.results:
            self.results[path] = Node("result", name=self._name(path)), form
            self._carry(Node("input", name=self._name(path)), ..., ..., self.results[path][0])
        self._exit_forms[path] = self._exit_forms.get(path, form).join(form)
        operands[self.results[path][0]] = value.as_proxy()
        return path


def _tracked(tx: Tracer, results: dict[Path, Tracker], final: Any) -> Any:
    """The tracker for what `_leave` returned."""
    if type(final) is list:
        return tx.wrap(tuple(_tracked(tx, results, item) for item in final))
    return results[final] if type(final) is tuple else final


def _only_popped(held: Tracker | None) -> Tracker | None:
    """An exit leaves the loops inside this one too, and their iterators are still on the stack."""
    if held is None or operations.is_plain(held, int, type(None)) or getattr(held, "leaves_errstate", False):
        return held
    is_iterator = isinstance(held.realize(), RangeIteratorTracker | IteratorTracker)
    if not is_iterator and not hasattr(held, "positions"):  # An array's iterator has those.
        raise refuse("it is left from inside a `with` block or a generator's loop")
    return RangeIteratorTracker(RangeTracker(range(0)))
