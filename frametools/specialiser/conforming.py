"""Between items and the words of a shape."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from frametools.machine.ir.model import BOOL, F64, I64, I256, Type, Value, constant
from frametools.machine.rules.objects.calling import WordKind
from frametools.machine.runtime.encodings import NumberEncoding
from frametools.machine.values import Scalar
from frametools.specialiser import holding
from frametools.specialiser.items import (
    NONE,
    Character,
    Hold,
    Maybe,
    Ref,
    Virtual,
    VirtualBody,
    Wide,
    constant_of,
)
from frametools.specialiser.shapes import (
    AliasShape,
    BodyShape,
    FixedShape,
    MaybeShape,
    RefShape,
    RemainsShape,
    Shape,
    WordShape,
)
from frametools.specialiser.state import PathState
from frametools.specialiser.writer import PathWriter


def make_objects(w: PathWriter, items: list[Any], shapes: Sequence[Shape], first: int = 0) -> bool:
    """Makes one wherever a shape has an object and the state's list doesn't, and drops one that a number has.

    Says whether anything has changed.
    """
    has_made = False

    def made(item: Any, shape: Shape) -> Any:
        nonlocal has_made
        if isinstance(shape, MaybeShape):
            return (
                Maybe(item.is_bound, made(item.item, shape.inner))
                if type(item) is Maybe
                else made(item, shape.inner)
            )
        if isinstance(shape, RefShape) and item is not None and type(item) is not Ref:
            has_made = True
            return holding.boxed(w, item)
        if type(item) is Ref and not isinstance(shape, RefShape | FixedShape) and item.number is not None:
            has_made = True
            w.state.temporaries.append(item)
            return item.number
        if isinstance(shape, RemainsShape) and item is not None:
            parts = [made(*pair) for pair in zip(item.items, shape.fields, strict=False)]
            return type(item)(tuple(w.state.made.get(each, each) for each in parts))
        if isinstance(shape, BodyShape):
            for index, inner in enumerate(shape.fields):
                if item in w.state.heap:
                    field = made(w.state.heap[item].fields[index], inner)
                if (body := w.state.heap.get(item)) is not None:
                    w.state.heap[item] = body._replace(
                        fields=(*body.fields[:index], field, *body.fields[index + 1 :])
                    )
        return w.state.made.get(item, item)

    for index, shape in enumerate(shapes, first):
        if (item := made(items[index], shape)) is not items[index] and has_made:
            holding.recall_loans_from(w, items, index)
            items[index] = item
    temporaries, w.state.temporaries = w.state.temporaries, []
    holding.release(w, temporaries)
    w.state.made.clear()
    return has_made


def types_of(shape: Shape) -> list[Type]:
    if isinstance(shape, NumberEncoding):
        return [*shape.types]
    if isinstance(shape, MaybeShape):
        return [BOOL, *types_of(shape.inner)]
    if isinstance(shape, BodyShape | RemainsShape):
        return [kind for field in shape.fields for kind in types_of(field)]
    if isinstance(shape, RefShape):
        return [I64, *types_of(shape.number)]
    if isinstance(shape, WordShape):
        return [I256 if shape is WordShape.WIDE else I64]
    return []


def flatten(w: PathWriter, item: Any, shape: Shape) -> Iterator[Value]:
    """The item has to fit, but for references that it has yet to own."""
    if isinstance(shape, MaybeShape):
        yield item.is_bound if type(item) is Maybe else constant(item is not None, BOOL)
        yield from flatten(w, item.item if type(item) is Maybe else item, shape.inner)
    elif isinstance(shape, RefShape):
        ref = holding.boxed(w, NONE) if item is None else item
        yield (holding.owned(w, ref) if shape.hold is Hold.OWNED else ref).address
        yield from flatten(w, ref.number, shape.number)
    elif isinstance(shape, RemainsShape):
        for index, field in enumerate(shape.fields):
            yield from flatten(w, item.items[index] if item and index < len(item.items) else None, field)
    elif isinstance(shape, BodyShape):
        for pair in zip(w.state.heap[item].fields, shape.fields, strict=True):
            yield from flatten(w, *pair)
    elif item is None:
        yield from (constant(0, kind) for kind in types_of(shape))
    elif isinstance(shape, NumberEncoding):
        for word, kind in zip(shape.flatten(w.b, item), shape.types, strict=True):
            yield constant(0, kind) if word is None else word
    elif shape is WordShape.WIDE:
        yield wide_value(w, item)
    elif shape is WordShape.CHARACTER:
        yield item.code


def wide_value(w: PathWriter, item: Scalar | Wide) -> Value:
    if isinstance(item, Wide):
        return item.value
    return w.b.op("zext" if item.kind is bool else "sext", item.value, to=I256)


def unflatten(w: PathWriter, state: PathState, shapes: Sequence[Shape], words: Iterator[Value]) -> list[Any]:
    """The items, whose virtual objects are added to the state."""
    virtuals: dict[tuple[int, ...], Virtual] = {}

    def item_for(shape: Shape, position: tuple[int, ...]) -> Any:
        if isinstance(shape, RefShape):
            address = next(words)
            if shape.kind is not None:
                state.kinds[address] = shape.kind
            return Ref(address, shape.hold, number=item_for(shape.number, position))
        if isinstance(shape, NumberEncoding):
            return shape.build(w.b, [next(words) for _ in shape.types])
        if isinstance(shape, MaybeShape):
            return Maybe(next(words), item_for(shape.inner, position))
        if isinstance(shape, RemainsShape):
            return shape.kind(each_of(shape.fields, position))
        if isinstance(shape, BodyShape):
            made = virtuals[position] = Virtual()
            state.heap[made] = VirtualBody(
                shape.kind, each_of(shape.fields, position), shape.detail, shape.origins
            )
            return made
        if isinstance(shape, WordShape):
            return Wide(next(words)) if shape is WordShape.WIDE else Character(next(words))
        if isinstance(shape, AliasShape):
            return virtuals[shape.position]
        if isinstance(shape, FixedShape):  # It may come from an earlier compilation.
            w.assumptions.keep(constant_of(shape.item))
            return shape.item
        return None

    def each_of(shapes: Sequence[Shape], position: tuple[int, ...]) -> tuple[Any, ...]:
        return tuple([item_for(shape, (*position, index)) for index, shape in enumerate(shapes)])

    return [*each_of(shapes, ())]


def kind_of_word(kind: Type) -> WordKind:
    return WordKind.FLOAT if kind.is_float else WordKind.WIDE if kind is I256 else WordKind.INT


def kinds_of(shape: Shape) -> list[int]:
    """Those of its words, as Python hands them over. A reference that a variable lends is only an address."""
    if isinstance(shape, RefShape):
        held = {Hold.OWNED: WordKind.OBJECT + 1, Hold.KEPT: WordKind.OBJECT}.get(shape.hold, WordKind.INT)  # type: ignore[arg-type]
        return [held, *kinds_of(shape.number)]
    if isinstance(shape, MaybeShape):
        return [WordKind.INT, *kinds_of(shape.inner)]
    if isinstance(shape, BodyShape | RemainsShape):
        return [kind for field in shape.fields for kind in kinds_of(field)]
    return [*map(kind_of_word, types_of(shape))]


def from_argument(w: PathWriter, word: Value, kind: Type) -> Value:
    if kind.is_float:
        double = w.b.op("bitcast", word, to=F64)
        return double if kind is F64 else w.b.op("fptrunc", double, to=kind)
    return word if kind is word.type else w.b.op("trunc", word, to=kind)
