"""A *shape* is what is known of an item wherever it has come from. The rest of the item is a few words.

Paths that meet agree on shapes, and pass the words. So do a call and its callee, and Python and machine code.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from frametools.machine.rules.objects.references import PLAIN_TYPES
from frametools.machine.runtime.encodings import NumberEncoding
from frametools.machine.values import KINDS, Mixed, Scalar
from frametools.native.layouts import objects
from frametools.specialiser.items import (
    NONE,
    UNKNOWN,
    Hold,
    Item,
    Lender,
    Maybe,
    Ref,
    Remains,
    Virtual,
    VirtualKind,
    Wide,
    constant_of,
    is_one_of,
)
from frametools.specialiser.profiles import MANY, Sighting, Size
from frametools.specialiser.state import PathState

_MOST_KINDS = 3  # of number that one variable holds without an object


class WordShape(enum.Enum):
    WIDE = enum.auto()
    CHARACTER = enum.auto()


@dataclass(frozen=True)
class FixedShape:
    """A constant."""

    key: object
    item: Item = field(compare=False)


class RefShape(NamedTuple):
    kind: type | None
    hold: Hold | Lender
    number: NumberEncoding | None = None  # Its word follows the address.


@dataclass(frozen=True)
class MaybeShape:
    inner: Any


@dataclass(frozen=True)
class RemainsShape:
    kind: type[Remains]
    fields: tuple[Any, ...]


@dataclass(frozen=True)
class BodyShape:
    kind: VirtualKind
    detail: Any
    fields: tuple[Any, ...]
    origins: frozenset[object] = field(compare=False, default=frozenset())


@dataclass(frozen=True)
class AliasShape:
    """The same virtual object as at an earlier position."""

    position: tuple[int, ...]


Shape = Any  # one of those above, a `NumberEncoding`, or None for no item
ANY_OBJECT = RefShape(None, Hold.OWNED)
INTEGER = NumberEncoding((int,))


def fixed(item: Item) -> FixedShape:
    value = constant_of(item)
    return FixedShape(id(value) if isinstance(item, Ref) else (type(value), repr(value)), item)


_FIXED_NONE = fixed(NONE)


def is_stable(kind: type) -> bool:
    """Whether neither the class can change, nor the class of one of its instances."""
    return bool(kind.__flags__ & objects.IS_IMMUTABLE) and not issubclass(kind, type | type(objects))


def is_plain(kind: type | None) -> bool:
    return is_one_of(kind, PLAIN_TYPES)


def is_a_number(kind: type) -> bool:
    return is_one_of(kind, KINDS)


def stable_kind(state: PathState, ref: Ref) -> type | None:
    if ref.number is not None:
        return ref.number.kind
    if ref.constant is UNKNOWN:
        return state.kinds.get(ref.address)
    return type(ref.constant) if is_stable(type(ref.constant)) else None


def shapes_of(state: PathState, items: Iterable[Any]) -> tuple[Shape, ...]:
    positions: dict[Virtual, tuple[int, ...]] = {}

    def shape_of(item: Any, position: tuple[int, ...]) -> Shape:
        if item is None:
            return None
        if isinstance(item, Ref) and (item.constant is UNKNOWN or item.hold is not Hold.KEPT):
            return RefShape(stable_kind(state, item), item.hold, shape_of(item.number, position))
        if constant_of(item) is not UNKNOWN:
            return fixed(item)
        if isinstance(item, Maybe):
            return MaybeShape(shape_of(item.item, position))
        if isinstance(item, Remains):
            fields = each_of(item.items, position)
            return RemainsShape(
                type(item),
                tuple(RefShape(None, each.hold) if type(each) is RefShape else each for each in fields),
            )
        if not isinstance(item, Virtual):
            return _unfixed(item)
        if item in positions:
            return AliasShape(positions[item])
        positions[item], body = position, state.heap[item]
        return BodyShape(body.kind, body.detail, each_of(body.fields, position), body.origins)

    def each_of(items: Iterable[Any], position: tuple[int, ...]) -> tuple[Shape, ...]:
        return tuple([shape_of(item, (*position, index)) for index, item in enumerate(items)])

    return each_of(items, ())


def _unfixed(item: Item) -> Shape:
    if isinstance(item, Scalar | Mixed):
        return NumberEncoding.of(item)
    if isinstance(item, Ref):
        return RefShape(type(item.constant) if is_stable(type(item.constant)) else None, Hold.KEPT)
    return WordShape.WIDE if isinstance(item, Wide) else WordShape.CHARACTER


def loosened(shape: Shape) -> Shape:
    """For an item that is going to change. It is no constant, and a number lets go of its object."""
    if isinstance(shape, RefShape):
        return shape.number or shape
    return _unfixed(shape.item) if isinstance(shape, FixedShape) else shape


def as_object(shape: Shape) -> RefShape:
    """What it becomes once it is made."""
    if isinstance(shape, RefShape):
        return RefShape(shape.kind, shape.hold)
    if isinstance(shape, FixedShape):
        kind = type(constant_of(shape.item))
        return RefShape(kind if is_stable(kind) else None, Hold.KEPT)
    if isinstance(shape, NumberEncoding):
        is_constant = all(kind in (bool, type(None)) for kind in shape.kinds)
        return RefShape(
            shape.kinds[0] if len(shape.kinds) == 1 else None, Hold.KEPT if is_constant else Hold.OWNED
        )
    if isinstance(shape, BodyShape) and shape.kind is VirtualKind.TUPLE:
        return RefShape(tuple, Hold.OWNED)
    return RefShape({WordShape.WIDE: int, WordShape.CHARACTER: str}.get(shape), Hold.OWNED)


def _outline(shape: BodyShape) -> object:
    return shape.kind, shape.detail, len(shape.fields)


def join(one: Shape, other: Shape) -> Shape:
    """The shape of an item that may have either."""
    if isinstance(one, BodyShape) and isinstance(other, BodyShape) and _outline(one) == _outline(other):
        return BodyShape(one.kind, one.detail, joined(one.fields, other.fields), one.origins | other.origins)
    if one == other:
        return one
    if isinstance(one, RemainsShape) or isinstance(other, RemainsShape):
        pairs = itertools.zip_longest(
            *(getattr(each, "fields", ()) for each in (one, other)), fillvalue=_FIXED_NONE
        )
        return RemainsShape((one or other).kind, tuple(join(*pair) for pair in pairs))
    if one is None or other is None or isinstance(one, MaybeShape) or isinstance(other, MaybeShape):
        bound = [
            each.inner if isinstance(each, MaybeShape) else each for each in (one, other) if each is not None
        ]
        inner = loosened(join(bound[0], bound[-1]))
        return MaybeShape(as_object(inner) if isinstance(inner, BodyShape | AliasShape) else inner)
    if (
        isinstance(one, RefShape)
        and isinstance(other, RefShape)
        and one.number
        and one.number == other.number
    ):
        return join(as_object(one), as_object(other))._replace(number=one.number)
    pair = loosened(one), loosened(other)
    if all(isinstance(each, NumberEncoding) for each in pair):
        if len((both := pair[0].join(pair[1])).kinds) <= _MOST_KINDS:
            return both
    elif {*pair} == {WordShape.CHARACTER} or {*pair} <= {INTEGER, WordShape.WIDE}:
        return WordShape.WIDE if WordShape.WIDE in pair else WordShape.CHARACTER
    first, second = as_object(one), as_object(other)
    holds = {first.hold, second.hold} - {Hold.KEPT} or {Hold.KEPT}
    return RefShape(
        first.kind if first.kind is second.kind else None, holds.pop() if len(holds) == 1 else Hold.OWNED
    )


def joined(one: Sequence[Shape], other: Sequence[Shape]) -> tuple[Shape, ...]:
    return tuple(itertools.starmap(join, zip(one, other, strict=True)))


def shape_for(sightings: Iterable[Sighting]) -> Shape:
    """How a variable that has held such values is best kept, or None if there were none."""
    shape = None
    for kind, detail in sightings:
        if detail is Size.WIDE:
            each: Shape = WordShape.WIDE
        elif is_a_number(kind) and detail is None:
            each = NumberEncoding((kind,))
        else:
            each = RefShape(kind if (kind, detail) != MANY and is_stable(kind) else None, Hold.OWNED)
        shape = each if shape is None else join(shape, each)
    return shape._replace(hold=Hold.OWNED) if isinstance(shape, RefShape) else shape
