"""Where paths meet. They agree on a shape for each item, and the words that differ become parameters.

At most places, all the paths have arrived before any code follows. A loop's header is *open*: its shapes have
to be guessed before the jumps back are seen. If one of those doesn't fit, the guess is widened for the next
attempt.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from frametools.machine.ir.model import Block, JumpTarget, Value
from frametools.specialiser import conforming, holding
from frametools.specialiser.items import Hold, Lender, Ref, Remains, VirtualKind
from frametools.specialiser.profiles import Profile
from frametools.specialiser.shapes import (
    BodyShape,
    MaybeShape,
    RefShape,
    RemainsShape,
    Shape,
    join,
    joined,
    loosened,
    shape_for,
    shapes_of,
)
from frametools.specialiser.state import Activation, PathState
from frametools.specialiser.writer import PathWriter


class Edge(NamedTuple):
    state: PathState
    section: Block


class OpenMerge(NamedTuple):
    target: JumpTarget
    shapes: tuple[Shape, ...]


@contextlib.contextmanager
def _along(w: PathWriter, edge: Edge) -> Iterator[None]:
    w.state = edge.state
    w.begin_instruction()
    w.is_general = edge.state.is_intact = True
    with w.b.aside(edge.section):
        yield


def _items(state: PathState) -> list[Any]:
    return [item for frame in state.frames for item in (*frame.slots, *frame.stack)]


def _tidied_shapes(w: PathWriter, edge: Edge) -> tuple[Shape, ...]:
    with _along(w, edge):
        for frame in edge.state.frames:
            holding.tidy(w, frame)
    return shapes_of(edge.state, _items(edge.state))


def _agree(w: PathWriter, edges: Sequence[Edge], wanted: tuple[Shape, ...] | None) -> tuple[Shape, ...]:
    """Making an object for one place changes the shape of the others that have it, so this may repeat."""
    while True:
        shapes = wanted
        for edge in edges:
            found = _tidied_shapes(w, edge)
            shapes = found if shapes is None else joined(shapes, found)
        assert shapes is not None
        has_made = False
        for edge in edges:
            with _along(w, edge):
                rest = iter(shapes)
                for items in [items for frame in edge.state.frames for items in (frame.slots, frame.stack)]:
                    has_made |= conforming.make_objects(w, items, [*itertools.islice(rest, len(items))])
        if not has_made:
            return shapes


def _words(w: PathWriter, edge: Edge, shapes: Sequence[Shape]) -> list[Value]:
    with _along(w, edge):
        pairs = zip(_items(edge.state), shapes, strict=True)
        return [word for item, shape in pairs for word in conforming.flatten(w, item, shape)]


def _state_after(
    w: PathWriter, frames: Sequence[Activation], shapes: Sequence[Shape], words: Sequence[Value]
) -> PathState:
    state = PathState([frame.copy() for frame in frames])
    items = iter(conforming.unflatten(w, state, shapes, iter(words)))
    for frame in state.frames:
        frame.slots, frame.stack = (
            [*itertools.islice(items, len(each))] for each in (frame.slots, frame.stack)
        )
    return state


def merge(w: PathWriter, edges: Sequence[Edge]) -> None:
    """Goes on in a new section."""
    shapes, target = _agree(w, edges, None), w.b.target()
    columns = [*zip(*(_words(w, edge, shapes) for edge in edges), strict=True)]
    differing = {
        column: w.b.register(column[0].type, _bounds(column)) for column in columns if len({*column}) > 1
    }
    target.parameters = [*differing.values()]
    for number, edge in enumerate(edges):
        with w.b.aside(edge.section):
            w.b.jump(target, [column[number] for column in differing])
    w.b.write_in(w.new_section(target))
    states = [edge.state for edge in edges]
    w.state = state = _state_after(
        w, states[0].frames, shapes, [differing.get(each, each[0]) for each in columns]
    )
    for name in "kinds", "views", "known", "boxes":
        first, *others = (getattr(each, name) for each in states)
        getattr(state, name).update(
            {key: value for key, value in first.items() if all(other.get(key) is value for other in others)}
        )
    for column, parameter in differing.items():
        classes = [each.known.get(("class", word)) for each, word in zip(states, column, strict=True)]
        if classes[0] is not None and all(cls is classes[0] for cls in classes):
            state.known["class", parameter] = classes[0]
    state.work = min(each.work for each in states)
    if all(each.checkpoint is states[0].checkpoint for each in states):
        state.checkpoint = states[0].checkpoint


def _bounds(column: Sequence[Value]) -> tuple[int, int] | None:
    if column[0].type.is_float:
        return None
    return min(each.bounds[0] for each in column), max(each.bounds[1] for each in column)


def first_guess(w: PathWriter, edges: Sequence[Edge], may_be_entered: bool) -> tuple[Shape, ...]:
    """The shapes on entering a loop, widened by what its stores have been seen to store."""
    frames = edges[0].state.frames
    shapes = [*_agree(w, edges, None)]
    first = len(shapes) - len(frames[-1].slots) - len(frames[-1].stack)
    return generalised(frames[-1].profile, frames[-1].offset, len(frames) - 1, shapes, first, may_be_entered)


def generalised(
    profile: Profile, offset: int, depth: int, shapes: list[Shape], first: int, may_be_entered: bool = True
) -> tuple[Shape, ...]:
    """`first` is the index of the innermost frame's first slot."""
    stored: dict[int, list[Any]] = {}
    for at in profile.loops.get(offset, ()):
        ops = profile.instructions[at].ops if profile.hits(at) or profile.is_prelude else ()
        for number, op in enumerate(op for op in ops if op.name in ("store_fast", "store_cell")):
            stored.setdefault(op.arg, []).extend(profile.seen(at, number + 1))
    lenders = {Lender(depth, slot) for slot in stored}
    shapes = [_lasting(shape, lenders, is_changing=False, may_be_entered=may_be_entered) for shape in shapes]
    for slot, sightings in stored.items():
        shape, seen = shapes[first + slot], shape_for(sightings)
        if slot >= profile.first_free or (isinstance(shape, RefShape) and profile.is_cell(slot)):
            continue
        if not profile.live[offset] >> slot & 1:
            is_kept = isinstance(seen, RefShape) and not profile.is_cell(slot)
            shapes[first + slot] = join(shape, _ONE_OBJECT) if is_kept else shape
        elif isinstance(shape, BodyShape) and shape.kind is VirtualKind.CELL:
            shapes[first + slot] = BodyShape(
                shape.kind, None, (_widened(shape.fields[0], seen),), shape.origins
            )
        elif shape is not None or not profile.is_saved(slot):
            shapes[first + slot] = _widened(shape, seen)
    return tuple(shapes)


_NEVER_ADOPTED = [VirtualKind[name] for name in ["INSTANCE", "METHOD", "RANGE", "SLICE", "SUPER", "FUNCTION"]]
_ONE_OBJECT = RemainsShape(Remains, (RefShape(None, Hold.OWNED),))


def _widened(shape: Shape, seen: Shape) -> Shape:
    if isinstance(shape, BodyShape) and (
        shape.kind is VirtualKind.INSTANCE or seen == RefShape(tuple, Hold.OWNED)
    ):
        return _lasting(shape, set(), is_changing=True, may_be_entered=False)
    return loosened(shape) if seen is None else join(shape, seen)


def _lasting(shape: Shape, lenders: set[Lender], is_changing: bool, may_be_entered: bool) -> Shape:
    """What it would become in the loop's first pass. A call that enters the loop has only real instances."""
    if isinstance(shape, RefShape) and not (is_changing and shape.number):
        is_at_risk = shape.hold is Hold.HEAP or shape.hold in lenders
        return shape._replace(hold=Hold.OWNED) if is_at_risk else shape
    if isinstance(shape, MaybeShape):
        return MaybeShape(_lasting(shape.inner, lenders, is_changing, may_be_entered))
    if isinstance(shape, RemainsShape):
        return RemainsShape(
            shape.kind, tuple(_lasting(each, lenders, False, may_be_entered) for each in shape.fields)
        )
    if not isinstance(shape, BodyShape):
        return loosened(shape) if is_changing and not isinstance(getattr(shape, "item", None), Ref) else shape
    if may_be_entered and shape.kind in _NEVER_ADOPTED:
        return RefShape(None, Hold.OWNED)
    changes = is_changing or shape.kind not in (VirtualKind.TUPLE, VirtualKind.RANGE, VirtualKind.METHOD)
    fields = tuple(_lasting(each, lenders, changes, may_be_entered) for each in shape.fields)
    return BodyShape(shape.kind, shape.detail, fields, shape.origins)


def open_merge(
    w: PathWriter, frames: Sequence[Activation], edges: Sequence[Edge], guess: tuple[Shape, ...]
) -> OpenMerge:
    """Goes on in a new section."""
    while (shapes := _agree(w, edges, guess)) != guess:
        guess = tuple(_lasting(shape, set(), False, False) for shape in shapes)
    target = w.b.target()
    target.parameters = [w.b.register(kind) for shape in shapes for kind in conforming.types_of(shape)]
    for edge in edges:
        _jump(w, edge, OpenMerge(target, shapes))
    w.b.write_in(w.new_section(target))
    w.state = _state_after(w, frames, shapes, target.parameters)
    return OpenMerge(target, shapes)


def arrive_late(w: PathWriter, edge: Edge, merged: OpenMerge) -> tuple[Shape, ...]:
    """Gives the shapes that would have done for this edge too."""
    if (shapes := _agree(w, [edge], merged.shapes)) == merged.shapes:
        _jump(w, edge, merged)
    return shapes


def _jump(w: PathWriter, edge: Edge, merged: OpenMerge) -> None:
    words = _words(w, edge, merged.shapes)
    with _along(w, edge):
        w.b.set(w.fuel, w.b.sub(w.b.get(w.fuel), edge.state.work))
        w.b.jump(merged.target, words)
