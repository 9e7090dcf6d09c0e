"""From an object of any type to the type that was seen, and from a number's object to its value.

If several types were seen, each gets a path of its own, on which the operation starts again.
"""

from __future__ import annotations

import types
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from frametools.machine.ir.model import I8, I64, I256, Value
from frametools.machine.rules.numbers.conversions import widened
from frametools.machine.rules.objects import numbers
from frametools.machine.rules.objects.calling import words_of
from frametools.machine.rules.objects.references import has_type, length_of
from frametools.machine.rules.objects.sequences import character_at
from frametools.machine.runtime.encodings import NumberEncoding
from frametools.machine.values import REPRESENTATIONS, Mixed, Scalar, Unsupported
from frametools.native.layouts import objects
from frametools.specialiser.holding import boxed
from frametools.specialiser.items import (
    UNKNOWN,
    Character,
    Item,
    Ref,
    UnnamedType,
    Virtual,
    VirtualKind,
    Wide,
    boolean,
    constant_of,
    integer,
)
from frametools.specialiser.profiles import MANY, Sighting, Size
from frametools.specialiser.shapes import RefShape, WordShape, is_a_number, is_stable, shape_for, stable_kind
from frametools.specialiser.writer import PathWriter

T = TypeVar("T")
_VIRTUAL_TYPES: dict[VirtualKind, type] = {
    VirtualKind.TUPLE: tuple,
    VirtualKind.SLICE: slice,
    VirtualKind.RANGE: range,
    VirtualKind.CELL: types.CellType,
    VirtualKind.FUNCTION: types.FunctionType,
    VirtualKind.GENERATOR: types.GeneratorType,
}


def seen(w: PathWriter, item: Item) -> tuple[Sighting, ...]:
    return w.sightings.get(item.address if isinstance(item, Ref) else getattr(item, "tag", None), ())


def choose(w: PathWriter, key: object, options: Sequence[T], test: Callable[[T], Value]) -> T:
    """One of the options, on a path where its test has passed."""
    index = w.state.choices.get(key, 0)
    if index >= len(options):
        raise Unsupported("nothing is known of an operand")

    def try_the_next() -> None:
        w.state.choices[key] = index + 1
        w.frame.step -= 1

    # Only an operation can start again, and the ending of a call can't.
    if index + 1 < len(options) and w.frame.step > 0:
        w.fork(w.b.not_(test(options[index])), try_the_next)
    else:
        w.require(test(options[index]))
    return options[index]


def known_kind(w: PathWriter, item: Item) -> type | None:
    if isinstance(item, Ref):
        return stable_kind(w.state, item) or w.state.known.get(("class", item.address))
    if isinstance(item, Virtual):
        body = w.state.heap.get(item)
        if body is None:
            return known_kind(w, w.state.made[item])
        return (
            body.detail[0]
            if body.kind is VirtualKind.INSTANCE
            else _VIRTUAL_TYPES.get(body.kind, UnnamedType)
        )
    if isinstance(item, Mixed):
        return w.state.kinds.get(item.tag)
    return item.kind if isinstance(item, Scalar) else int if isinstance(item, Wide) else str


def kind_of(w: PathWriter, item: Item) -> type:
    """Its exact type, which is safe to compare and to hash."""
    return comparable(_narrowed(w, item))


def comparable(kind: type) -> type:
    meta: Any = type(kind)
    if meta.__eq__ is not type.__eq__ or meta.__hash__ is not type.__hash__:
        raise Unsupported("its metaclass compares classes in its own way")
    return kind


def _narrowed(w: PathWriter, item: Item) -> type:
    if (kind := known_kind(w, item)) is not None:
        return kind
    if MANY in (sightings := seen(w, item)):
        raise Unsupported("its operands have too many types")
    kinds = [*{id(each.kind): each.kind for each in sightings}.values()]
    if isinstance(item, Mixed):
        members = [member.kind for member in item.members]
        kinds = [each for each in members if each in kinds] or members
        kind = choose(w, item.tag, kinds, lambda each: w.b.eq(item.tag, REPRESENTATIONS[each].tag))
        w.state.kinds[item.tag] = kind
        return kind
    assert isinstance(item, Ref)
    kinds = kinds if item.constant is UNKNOWN else [type(item.constant)]
    kind = choose(w, item.address, kinds, lambda each: _is_of(w, item, each))
    note_kind(w, item, kind)
    return kind


def _is_of(w: PathWriter, ref: Ref, kind: type) -> Value:
    if kind is type(None):
        return w.b.eq(ref.address, id(None))
    w.assumptions.keep(kind)
    return has_type(w.b, ref.address, kind)


def note_kind(w: PathWriter, ref: Ref, kind: type) -> None:
    if is_stable(kind):
        w.state.kinds[ref.address] = kind
    else:
        w.state.known["class", ref.address] = kind


def as_constant(w: PathWriter, item: Any) -> Any:
    """The class that the item is."""
    if (known := constant_of(item)) is not UNKNOWN:
        return known
    if not isinstance(item, Ref):
        raise Unsupported("it is given no class")
    classes = [each.detail for each in seen(w, item) if isinstance(each.detail, type)]
    return choose(w, ("is", item.address), classes, lambda cls: w.b.eq(item.address, w.assumptions.keep(cls)))


def size_of(sightings: Sequence[Sighting]) -> Size | None:
    sizes = [each.detail for each in sightings if each.kind is int]
    return Size.BIG if Size.BIG in sizes else Size.WIDE if Size.WIDE in sizes else None


def view(w: PathWriter, item: Item) -> Item:
    """A number's value, or else the item as it is. Either way its type is known from then on."""
    kind = kind_of(w, item)
    if isinstance(item, Mixed):
        return next(member for member in item.members if member.kind is kind)
    if not isinstance(item, Ref) or not is_a_number(kind):
        return item
    if item.constant is not UNKNOWN and kind is int:
        return item
    if item.address not in w.state.views:
        w.state.views[item.address] = item.number or _unboxed(w, item, kind)
    found = w.state.views[item.address]
    if isinstance(found, Scalar) and kind in (int, float):
        w.state.boxes[found.value] = item.address
    return item if isinstance(found, Ref) else found


def _unboxed(w: PathWriter, ref: Ref, kind: type) -> Item:
    b = w.b
    if kind is bool:
        return boolean(b.eq(ref.address, id(True)))
    if kind is not int:  # NumPy's scalars have their parts where a float has its value.
        offsets = [
            objects.REAL + index * part.bits // 8 for index, part in enumerate(REPRESENTATIONS[kind].types)
        ]
        parts = [
            b.read(ref.address, offset, "number", part)
            if part.bits > 1
            else b.ne(b.read(ref.address, offset, "number", I8), 0)
            for offset, part in zip(offsets, REPRESENTATIONS[kind].types, strict=True)
        ]
        return Scalar(kind, tuple(parts))
    size = size_of(seen(w, ref))
    if size is Size.BIG:
        return ref
    if size is Size.WIDE:
        w.require(b.ne(numbers.read_wide(b, ref.address, words_of(b, w.run)), 0))
        return Wide(b.read(words_of(b, w.run), 0, "WORDS", I256))
    return integer(numbers.int_value(b, ref.address, w.require, ref.address in w.negatives))


def index_of(w: PathWriter, item: Item) -> Value:
    found = view(w, item)
    if isinstance(found, Wide):
        w.require(numbers.fits_a_word(w.b, found.value))
        return w.b.op("trunc", found.value, to=I64)
    if not isinstance(found, Scalar) or (found.family not in ("i", "u") and found.kind is not bool):
        raise Unsupported(f"an index of type {kind_of(w, item).__name__}")
    return widened(w, found)


def character_of(w: PathWriter, item: Item) -> Value:
    """For a string, which has to be of length one."""
    if isinstance(item, Character):
        return item.code
    assert isinstance(item, Ref)
    w.require(w.b.eq(length_of(w.b, item.address), 1))
    return character_at(w.b, item.address, 0)


def settled(w: PathWriter, item: Any, is_passed_on: bool = True) -> Any:
    """The item as a variable had best hold it: a number's value, or an object whose type has been checked.

    A number that `is_passed_on` keeps the object that it has. No variable holds a NaN's value, as a
    container knows one NaN from another by its object.
    """
    if isinstance(item, Ref) and item.number is not None:
        return item if is_passed_on else view(w, item)
    found = _checked(w, item)
    if is_passed_on and isinstance(item, Ref) and isinstance(found, Scalar) and found.kind in (int, float):
        return Ref(item.address, item.hold, number=found)
    return found


def _checked(w: PathWriter, item: Any) -> Any:
    if isinstance(item, Ref) and item.constant is UNKNOWN and not w.is_unreliable:
        shape = shape_for(seen(w, item))
        if shape is WordShape.WIDE or isinstance(shape, NumberEncoding):
            item = view(w, item)
        elif isinstance(shape, RefShape) and shape.kind is not None:
            kind_of(w, item)
    elif isinstance(item, Mixed) and len(seen(w, item)) == 1 and not w.is_unreliable:
        item = view(w, item)
    numbers = item.members if isinstance(item, Mixed) else [item] if isinstance(item, Scalar) else []
    for number in (each for each in numbers if each.family in ("f", "c")):
        if w.is_unreliable:
            return boxed(w, item)
        parts = [part for part in number.parts if part.type.is_float and not hasattr(part, "value")]
        if parts:
            w.require(w.b.not_(w.b.op("uno", parts[0], parts[-1])))
    return item
