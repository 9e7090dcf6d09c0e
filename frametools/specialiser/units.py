"""Writes one *unit*: the machine code for a function, with all that it inlines.

Paths wait in a queue, in the order of the control flow, so that those which meet do so before any goes on.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable
from typing import Any

from frametools import payoff
from frametools.machine.ir.model import I64, I256, TRUE, IRFunction, JumpTarget, Register, Value, words_in
from frametools.machine.rules.objects import calling, runs
from frametools.machine.rules.objects.calling import WordKind
from frametools.machine.rules.objects.runs import RunWord
from frametools.machine.values import Mixed, Scalar, Unsupported
from frametools.specialiser import (
    conforming,
    control,
    holding,
    merging,
    operations,  # noqa: F401  It fills the table.
    prelude,
)
from frametools.specialiser.general import write_general
from frametools.specialiser.items import UNKNOWN, Character, Hold, Maybe, Ref, Stage, VirtualKind, Wide
from frametools.specialiser.lessons import CannotSpecialise, Escapes, UnitAttempt
from frametools.specialiser.merging import Edge, OpenMerge
from frametools.specialiser.operations.signatures import as_parameters, parameter_slots
from frametools.specialiser.operations.table import OPERATIONS
from frametools.specialiser.profiles import Profile, Sighting
from frametools.specialiser.shapes import ANY_OBJECT, Shape, joined
from frametools.specialiser.state import NOT_BEGUN, Activation, CallEnding, PathState
from frametools.specialiser.writer import Compilation, ExitCause, ExitPoint, PathWriter, can_start_at

# It is given the shapes that the paths to a loop have, or None, and widens them for the call that waits
# there.
Seed = Callable[[tuple[Shape, ...] | None], tuple[Shape, ...]]
_MOST_INSTRUCTIONS = 20_000
_ONLY_MOVE = frozenset({"const", "null", "pop", "copy", "swap", "load_fast", "jump"})
_MAY_DROP = frozenset({"store_fast", "delete_fast", "return"})


class UnitWriter:
    """`seeds` are for the loops at which a call is waiting. With None, no call enters any loop half way."""

    def __init__(
        self, compilation: Compilation, attempt: UnitAttempt, profile: Profile, seeds: dict[int, Seed] | None
    ) -> None:
        self.w, self.profile, self.seeds = PathWriter(compilation, attempt), profile, seeds
        self.w.go_on = self._go_on
        self.loops: dict[int, OpenMerge] = {}  # those that a call can enter, by their offsets
        self._attempt, self._first_exit = attempt, len(compilation.exits)
        self._queue: list[tuple[tuple[int, ...], int, object]] = []
        self._numbers = itertools.count()
        self._waiting: dict[object, list[Edge]] = {}
        self._written: dict[object, OpenMerge | None] = {}
        self._arrivals: list[Edge] = []  # from the present instruction

    def write(self, name: str) -> IRFunction:
        w, b, profile = self.w, self.w.b, self.profile
        unknown = as_parameters(profile, [ANY_OBJECT] * len(parameter_slots(profile)))
        shapes = w.attempt.parameters[profile] = w.experience.parameters.setdefault(profile, unknown)
        types = [kind for shape in shapes for kind in conforming.types_of(shape)]
        entry, *words = (b.register(I64) for _ in range(1 + len(types)))
        b.set(w.fuel, runs.get(b, w.run, RunWord.FUEL))
        opening, start = b.block, b.target()
        b.write_in(w.new_section(start))
        self._start(shapes, [conforming.from_argument(w, *pair) for pair in zip(words, types, strict=True)])
        for offset in self.seeds or ():
            self._wait(self._key_of_a_loop(offset), (profile.ranks[offset],), None)
        while self._queue:
            self._write_next()
        b.write_in(opening)
        self._write_entries(entry)
        b.jump(start)
        _write_exits(w, w.compilation.exits[self._first_exit :])
        return IRFunction(
            name, [w.run, w.depth, entry, *words], [each for section in w.sections for each in section]
        )

    def _start(self, shapes: tuple[Shape, ...], words: list[Value]) -> None:
        w, b, profile = self.w, self.w.b, self.profile
        w.state = PathState([frame := Activation(profile, [None] * (profile.size + 1), [])])
        for slot, item in zip(
            parameter_slots(profile), conforming.unflatten(w, w.state, shapes, iter(words)), strict=True
        ):
            frame.slots[slot] = item
        if not profile.is_reached(0):
            return w.exit(ExitCause.UNSEEN)
        is_deep = b.le(runs.get(b, w.run, RunWord.DEEPEST), w.depth)
        is_low = b.op("ult", b.produce("stack_pointer", I64), runs.get(b, w.run, RunWord.LOWEST))
        w.exit_if(b.op("or", is_deep, is_low), ExitCause.OTHER)
        control.poll(w)
        self._enqueue(Edge(w.state, b.block))

    def _write_entries(self, entry: Register) -> None:
        """A call that enters a loop has its values in the run's words."""
        w, b = self.w, self.w.b
        for offset, loop in self.loops.items():
            b.jump_if(b.eq(entry, offset), target := b.target(), is_rare=True)
            with b.aside(w.new_section(target)):
                words, at = [], 0
                for parameter in loop.target.parameters:
                    is_wide = parameter.type is I256
                    word = runs.get(b, w.run, RunWord.WORDS + at, I256 if is_wide else I64)
                    words.append(conforming.from_argument(w, word, parameter.type))
                    at += words_in(parameter.type)
                w.compilation.words = max(w.compilation.words, at)
                b.jump(loop.target, words)

    # The queue

    def _key_of_a_loop(self, offset: int) -> object:
        return self.profile, ((self.profile, offset, CallEnding.PLAIN),), (), ()

    def _enqueue(self, edge: Edge) -> None:
        """Paths meet only if their generators are suspended at the same places.

        And a short loop is written again for the passes in which a variable has a new instance. It then need
        never make that, as it would have to for a header that also takes real ones.
        """
        state = edge.state
        generators = [body.detail for body in state.heap.values() if body.kind is VirtualKind.GENERATOR]
        frames = tuple([(frame.profile, frame.offset, frame.ending) for frame in state.frames])
        key: object = (
            self.profile,
            frames,
            tuple(sorted(generators, key=repr)) if generators else (),
            self._new_instances(state),
        )
        if not can_start_at(state.top) and state.top.offset >= state.top.profile.beginning:
            key = object()  # It has to keep its checkpoint.
        if key not in self._written:
            self._wait(key, tuple([frame.profile.ranks[frame.offset] for frame in state.frames]), edge)
        elif (merged := self._written[key]) is None:
            self._attempt.headers.setdefault(key, None)
            self._attempt.is_spoilt = True
        elif (shapes := merging.arrive_late(self.w, edge, merged)) != merged.shapes:
            self._attempt.headers[key] = joined(self._attempt.headers.get(key) or shapes, shapes)
            self._attempt.is_spoilt = True

    def _new_instances(self, state: PathState) -> tuple[object, ...]:
        if not state.heap or self._attempt.instructions > payoff.LONGEST_REPEATED:
            return ()
        return tuple(
            (depth, slot, body.detail[0])
            for depth, frame in enumerate(state.frames)
            for slot in frame.profile.carried_slots(frame.offset)
            if (body := state.heap.get(frame.slots[slot])) is not None and body.kind is VirtualKind.INSTANCE
        )

    def _wait(self, key: object, rank: tuple[int, ...], edge: Edge | None) -> None:
        if key not in self._waiting:
            heapq.heappush(self._queue, (rank, next(self._numbers), key))
        self._waiting.setdefault(key, []).extend([] if edge is None else [edge])

    def _write_next(self) -> None:
        w, key = self.w, heapq.heappop(self._queue)[2]
        edges = self._waiting.pop(key)
        try:
            top = edges[0].state.top if edges else None
            if top is None or top.offset in top.profile.loops or key in self._attempt.headers:
                self._written[key] = self._open(key, edges)
            elif len(edges) > 1:
                self._written[key] = None
                merging.merge(w, edges)
            else:
                self._written[key], w.state = None, edges[0].state
                if w.b.block is not edges[0].section:
                    w.b.write_in(edges[0].section)
            self._write_instruction()
            for edge in self._arrivals:
                self._enqueue(edge)
        except Escapes as escape:
            if escape.origins <= w.experience.escaping and not self._attempt.is_spoilt:
                raise CannotSpecialise("an object can be neither made nor left out") from None
            w.experience.escaping |= escape.origins
            self._attempt.is_spoilt = True

    def _may_be_entered(self, key: Any) -> bool:
        offset = key[1][-1][1]
        return self.seeds is not None and key == self._key_of_a_loop(offset) and offset in self.profile.loops

    def _open(self, key: Any, edges: list[Edge]) -> OpenMerge:
        w, profile = self.w, self.profile
        offset = key[1][-1][1]
        guess = self._attempt.headers.get(key) or (
            merging.first_guess(w, edges, self._may_be_entered(key)) if edges else None
        )
        can_be_entered = self._may_be_entered(key)
        if can_be_entered and self.seeds and offset in self.seeds:
            seeded = self.seeds[offset](guess)
            guess = seeded if guess else merging.generalised(profile, offset, 0, [*seeded], 0)
        assert guess is not None
        alone = Activation(
            profile, [None] * (profile.size + 1), [None] * len(profile.stacks.get(offset, ())), offset
        )
        merged = merging.open_merge(w, edges[0].state.frames if edges else [alone], edges, guess)
        if can_be_entered and offset:
            self.loops[offset] = merged
            if holding.handled_exception(w) is not None:  # A call that enters here has yet to tell CPython.
                with w.b.when(
                    w.b.eq(runs.get(w.b, w.run, RunWord.OUTER_EXCEPTION), runs.NOT_HANDLING), is_rare=True
                ):
                    holding.tell_of_handlers(w)
        return merged

    # One instruction

    def _write_instruction(self) -> None:
        w, compilation = self.w, self.w.compilation
        state, instruction, spot = w.state, w.instruction, w.spot
        self._attempt.instructions += 1
        if self._attempt.instructions > _MOST_INSTRUCTIONS:
            raise CannotSpecialise("it is too long")
        w.begin_instruction()
        self._arrivals = []
        state.choices, state.made, state.start, state.is_intact = {}, {}, None, True
        state.work += payoff.COVERS_AN_INSTRUCTION
        if all(op.name in _ONLY_MOVE for op in instruction.ops) and not _may_be_unbound(w.frame, instruction):
            return self._go_on(begin=True)
        w.take_checkpoint()
        self._note_sightings()
        if (
            instruction.ops[-1].name in _MAY_DROP
            and state.checkpoint is not None
            and _has_virtual_instances(state)
        ):
            w.rely_on_facts()  # A class may have gained a `__del__`.
        before, mark = state.copy(), w.b.mark()
        counts = len(w.sections), len(compilation.exits)
        try:
            self._go_on(begin=True)
            self._attempt.fast.add(spot)
        except Unsupported as refusal:
            w.b.cut(mark)
            del w.sections[counts[0] :]
            del compilation.exits[counts[1] :]
            w.begin_instruction()
            w.state, self._arrivals = before, []
            if w.frame.profile.is_prelude:
                raise Escapes(frozenset([spot])) from None
            self._attempt.general.setdefault(spot, str(refusal))
            write_general(w)
            self._go_on()
        for start, target in [*w.fallbacks.items()]:
            with w.on_path(target, start.copy()):
                w.state.checkpoint = start
                write_general(w)

    def _note_sightings(self) -> None:
        frame, tested = self.w.frame, _tested_items(self.w)
        for depth, item in enumerate(reversed(frame.stack[-12:]), 1):
            key = item.address if type(item) is Ref else item.tag if type(item) is Mixed else None
            if key is not None and (sightings := frame.profile.seen(frame.offset, depth) or tested):
                self.w.sightings.setdefault(key, sightings)
                if frame.profile.has_been_negative(frame.offset, depth):
                    self.w.negatives.add(key)

    def _go_on(self, begin: bool = False) -> None:
        w = self.w
        if begin:
            w.frame.step = 0
        while not w.has_ended and (frame := w.frame).step != NOT_BEGUN:
            ops = frame.instruction.ops
            if frame.step == len(ops):
                control.arrive(w, frame.instruction.end)
                continue
            name, arg = ops[frame.step]
            if name not in OPERATIONS:
                raise Unsupported(f"{name.replace('_', ' ')} has no fast form")
            frame.step += 1
            OPERATIONS[name](w, arg)
        if not w.has_ended:
            temporaries, w.state.temporaries = w.state.temporaries, []
            holding.release(w, temporaries)
            self._arrivals.append(Edge(w.state, w.b.block))


def _tested_items(w: PathWriter) -> tuple[Sighting, ...]:
    """The prelude isn't observed, but what `any` or `all` tests has been seen where it was yielded."""
    if not w.frame.stack or w.frame.profile.code not in (prelude.any_of.__code__, prelude.all_of.__code__):
        return ()
    body = holding.body_of(w, w.frame.stack[0], VirtualKind.GENERATOR)
    if body is None or type(body.detail) is Stage:
        return ()
    generator: Profile = body.detail[0]
    return generator.seen(generator.lowered.at(body.detail[1] - 2).offset)


def _has_virtual_instances(state: PathState) -> bool:
    return any(body.kind is VirtualKind.INSTANCE for body in state.heap.values())


def _may_be_unbound(frame: Activation, instruction: Any) -> bool:
    slots = [op.arg for op in instruction.ops if op.name == "load_fast"]
    return any(frame.slots[slot] is None or type(frame.slots[slot]) is Maybe for slot in slots)


# Exits


def _values_in(state: PathState) -> dict[Value, int]:
    """Each word that describes the state, with its `WordKind`. The oldest come first."""
    found: dict[Value, int] = {}
    items = [item for items in state.lists() for item in items]
    items += [field for virtual in state.in_use() for field in state.heap[virtual].fields]
    while items:
        item = items.pop()
        if isinstance(item, Ref):
            if item.hold is Hold.OWNED or item.constant is UNKNOWN:
                found[item.address] = found.get(item.address, WordKind.OBJECT) + (item.hold is Hold.OWNED)
            continue
        values: tuple[Value, ...] = ()
        if isinstance(item, Mixed | Maybe):
            values, inner = (
                ((item.tag,), item.members) if isinstance(item, Mixed) else ((item.is_bound,), [item.item])
            )
            items += inner
        elif isinstance(item, Scalar | Wide | Character):
            values = (
                item.parts
                if isinstance(item, Scalar)
                else (item.value if isinstance(item, Wide) else item.code,)
            )
        else:
            items += getattr(item, "items", ())
        found |= {
            value: conforming.kind_of_word(value.type) for value in values if isinstance(value, Register)
        }
    return dict(sorted(found.items(), key=lambda pair: getattr(pair[0], "number", -1)))


def _write_exits(w: PathWriter, exits: list[ExitPoint]) -> None:
    """Exits whose oldest values are the same share the code that hands those over.

    So it grows as the code does.
    """
    b, first = w.b, len(w.compilation.exits) - len(exits)
    values: dict[PathState, dict[Value, int]] = {}
    ends: dict[tuple[Value, ...], JumpTarget] = {(): b.target()}
    for number, each in enumerate(exits, first + 1):
        if each.state not in values:
            values[each.state] = _values_in(each.state)
        each.words = values[each.state]
        with b.aside(w.new_section(each.target)):
            runs.put(b, w.run, RunWord.EXIT, number)
            b.jump(ends.get(key := tuple(each.words)) or ends.setdefault(key, b.target()))
    # Each sequence also gets a section for the longest beginning that it shares with a neighbour.
    ordered = sorted(ends, key=lambda key: [(getattr(value, "number", -1), str(value)) for value in key])
    for one, other in itertools.pairwise(ordered):
        shared = one[
            : sum(
                1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))
            )
        ]
        ends.setdefault(shared, b.target())
    for key, target in ends.items():
        with b.aside(w.new_section(target)):
            if not key:
                calling.leave(b, w.run)
                b.return_if(TRUE, 0)
                continue
            length = next(length for length in reversed(range(len(key))) if key[:length] in ends)
            holding.put_words(w, key[length:], sum(words_in(value.type) for value in key[:length]))
            b.jump(ends[key[:length]])
