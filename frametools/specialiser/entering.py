"""From the values of real bytecode to the words of a shape, for a call that enters machine code."""

from __future__ import annotations

import array
import gc
import sys
import types
import weakref
from collections.abc import Container, Sequence
from typing import Any

from frametools.bytecode.flow import Content, FrameShape
from frametools.bytecode.transfers import EMPTY
from frametools.machine.ir.model import I64
from frametools.machine.rules.objects.calling import WordKind
from frametools.machine.rules.objects.numbers import WIDE_BITS
from frametools.machine.runtime.encodings import NumberEncoding
from frametools.specialiser.conforming import kinds_of
from frametools.specialiser.items import Hold, Lender, Ref, Remains, VirtualKind, constant_of, is_one_of
from frametools.specialiser.operations.loops import LARGEST_COUNT
from frametools.specialiser.operations.sequences import ItemLayout, layout_of_value
from frametools.specialiser.profiles import Profile, Sighting, Size
from frametools.specialiser.shapes import (
    ANY_OBJECT,
    INTEGER,
    BodyShape,
    FixedShape,
    MaybeShape,
    RefShape,
    RemainsShape,
    Shape,
    WordShape,
    is_plain,
    join,
    shape_for,
)

_SAMPLES: list[Sequence[object]] = [[], (), "", "é", b"", bytearray(), array.array("b")]
_SAMPLES.append(type("Indexed", (), {"__getitem__": None})())  # NumPy's arrays have its iterator.
_STEPS: dict[type, int] = {type(iter(each)): 1 for each in _SAMPLES}
_STEPS |= {type(reversed([])): -1, reversed: -1}
# These go over a subclass as they do over its base.
_BY_ITERATOR: dict[type, ItemLayout] = {type(iter(cls())): (cls, "B") for cls in (list, tuple)}
_OF_A_RANGE = type(iter(range(0)))
_MOST_LOOKED_AT = 16  # parts of a dead variable's object


class Misfit(Exception):
    pass


def values_of(profile: Profile, shape: FrameShape, state: Sequence[Any]) -> list[Any]:
    """Those of the slots, the closure and the stack, with EMPTY for NULL."""
    given = iter(state)
    values = [EMPTY if held is Content.NULL else next(given) for held in (*shape.slots, *shape.stack)]
    first, end = profile.first_free, profile.size
    return [*values[:first], *[EMPTY] * (end - first), tuple(values[first:end]) or EMPTY, *values[end:]]


def shape_of_value(value: Any) -> Shape:
    kind, size = type(value), None
    if kind is int and not I64.limits[0] < value <= I64.limits[1]:
        size = Size.WIDE if value.bit_length() <= WIDE_BITS else Size.BIG
    shape = shape_for([Sighting(kind, size)])
    return ANY_OBJECT if isinstance(shape, NumberEncoding) and value != value else shape


def _holders(values: Sequence[Any], index: int) -> int:
    return sys.getrefcount(values[index])


_ONLY_THE_LIST = _holders([object()], 0)


def _taken_apart(
    values: Sequence[Any], index: int, others: int
) -> tuple[VirtualKind, Any, Sequence[Any]] | None:
    """The kind, detail and fields of a virtual object for a value that so many others hold."""
    kind = type(values[index])
    if kind is tuple:
        return VirtualKind.TUPLE, None, [*values[index]]
    if _holders(values, index) > _ONLY_THE_LIST + others:
        return None
    if kind is types.CellType:
        return VirtualKind.CELL, None, gc.get_referents(values[index]) or [EMPTY]
    if not is_one_of(kind, (_OF_A_RANGE, enumerate, zip, *_STEPS)):
        return None
    _, args, *state = values[index].__reduce__()
    if kind is _OF_A_RANGE:
        rest = args[0][state[0] or 0 :]
        is_bounded = max(map(abs, (rest.start, rest.stop, rest.step))) <= LARGEST_COUNT
        return (VirtualKind.COUNTER, rest.step, [rest.start, rest.stop]) if is_bounded else None
    if kind is enumerate:
        return (VirtualKind.ENUMERATE, None, args) if abs(args[1]) <= LARGEST_COUNT else None
    if kind is zip:
        return None if state or not args else (VirtualKind.ZIP, None, [*args])
    if not state:  # It has run out.
        return None
    layout = _BY_ITERATOR.get(kind) or layout_of_value(args[0])
    return layout and (VirtualKind.CURSOR, (layout, _STEPS[kind]), [args[0], state[0]])


def _dies_unnoticed(values: Sequence[Any], index: int, depth: int = 3) -> bool:
    """For a value that one other holds. A shared one could yet gain a weak reference or a mortal part."""
    is_shared, value = _holders(values, index) > _ONLY_THE_LIST + 1, values[index]
    kind = type(value)
    if value is EMPTY or is_plain(kind) or issubclass(kind, type):
        return True
    if is_shared:
        return kind is tuple and len(value) <= _MOST_LOOKED_AT and all(is_plain(type(each)) for each in value)
    if (
        not depth
        or hasattr(kind, "__del__")
        or weakref.getweakrefcount(value)
        or not kind.__flags__ & _IS_COLLECTED
    ):
        return False
    parts = gc.get_referents(value)
    return len(parts) <= _MOST_LOOKED_AT and all(
        _dies_unnoticed(parts, at, depth - 1) for at in range(len(parts))
    )


_IS_COLLECTED = 1 << 14


def pack(
    shapes: Sequence[Shape], values: list[Any], lasting: Container[int] = (), dead: Container[int] = ()
) -> list[Any]:
    """Raises Misfit if the values haven't got the shapes. Only the caller's state may hold them besides.

    The `lasting` variables keep their values until the call ends. If one is dead, its value follows the
    words.
    """
    words, kept = list[Any](), list[Any]()
    for index, shape in enumerate(shapes):
        if shape is not None or index not in dead:
            _pack(shape, values, index, words, values)
        elif index in lasting:
            kept.append(values[index])
        elif not _dies_unnoticed(values, index):
            raise Misfit
    return words + kept


def _pack(shape: Shape, values: Sequence[Any], index: int, words: list[Any], variables: list[Any]) -> None:
    if isinstance(shape, BodyShape):
        kind, detail, fields = _taken_apart(values, index, 1) or (None, None, ())
        if kind is VirtualKind.COUNTER and shape.detail is None:
            detail, fields = None, [*fields, detail]
        if (kind, detail, len(fields)) != (shape.kind, shape.detail, len(shape.fields)):
            raise Misfit
        for at, field in enumerate(shape.fields):
            _pack(field, fields, at, words, variables)
        return
    # This counts the value's references, so it comes before a variable holds one more.
    is_missed = isinstance(shape, RemainsShape) and not _dies_unnoticed(values, index)
    value = values[index]
    if isinstance(shape, MaybeShape):
        words.append(int(value is not EMPTY))
        if value is EMPTY:
            words += _blanks(shape.inner)
        else:
            _pack(shape.inner, values, index, words, variables)
    elif shape is None:
        if value is not EMPTY:
            raise Misfit
    elif isinstance(shape, RemainsShape):
        fields = shape.fields
        keeper = next((at for at, each in enumerate(fields) if each == ANY_OBJECT), None)
        if (keeper is None and is_missed) or not all(
            isinstance(each, RefShape | FixedShape) for each in fields
        ):
            raise Misfit
        for at, field in enumerate(fields):
            words += [value] if at == keeper and value is not EMPTY else _blanks(field)
    else:
        words += _leaf_words(shape, value, variables)


def _blanks(shape: Shape) -> list[Any]:
    if isinstance(shape, RefShape):
        return [id(None) if isinstance(shape.hold, Lender) else None]
    return [0.0 if kind == WordKind.FLOAT else 0 for kind in kinds_of(shape)]


def _leaf_words(shape: Shape, value: Any, variables: list[Any]) -> list[Any]:
    kind = type(value)
    if value is EMPTY:
        raise Misfit
    if isinstance(shape, FixedShape):
        known = constant_of(shape.item)
        is_equal = (
            not isinstance(shape.item, Ref)
            and kind is type(known)
            and value == known
            and repr(value) == repr(known)
        )
        if value is known or is_equal:
            return []
    elif isinstance(shape, RefShape) and (shape.kind is None or shape.kind is kind):
        number = [] if shape.number is None else _leaf_words(shape.number, value, variables)
        if not isinstance(shape.hold, Lender):
            return [value, *number]
        if variables[shape.hold.slot] is value:
            return [id(value), *number]
    elif (
        isinstance(shape, NumberEncoding)
        and is_one_of(kind, shape.kinds)
        and shape.fits(value)
        and value == value
    ):
        packed = shape.pack(None, value, 0)  # type: ignore[arg-type]
        return [
            float(word) if each.is_float else int(word)
            for word, each in zip(packed, shape.types, strict=True)
        ]
    elif shape is WordShape.WIDE and shape_of_value(value) in (INTEGER, WordShape.WIDE):
        return [value]
    elif shape is WordShape.CHARACTER and kind is str and len(value) == 1:
        return [ord(value)]
    raise Misfit


def packing_source(shapes: Sequence[Shape], count: int, kept: dict[int, object]) -> str | None:
    """A lambda that does the work of `pack` for a call with so many arguments, if their shapes are simple."""
    tests, words = ["True"], ["handler", "entrance", "lowest()"]
    for index, shape in enumerate(shapes):
        value = f"state[{index}]" if index < count else f"state[{count}:]"
        if isinstance(shape, NumberEncoding) and shape.kinds in ((int,), (float,), (bool,)):
            kind: type | None = shape.kinds[0]
            tests.append(
                f"{I64.limits[0]} < {value} <= {I64.limits[1]}" if kind is int else f"{value} == {value}"
            )
        elif (
            isinstance(shape, RefShape)
            and not shape.number
            and (shape.hold is Hold.KEPT or is_plain(shape.kind))
        ):
            kind = shape.kind
        else:
            return None
        if kind is not None:
            kept[id(kind)] = kind
            tests.insert(1, f"type({value}) is kept[{id(kind)}]")
        words.append(value)
    return f"lambda state, handler: [{', '.join(words)}] if {' and '.join(tests)} else None"


def _adopted(values: Sequence[Any], index: int) -> Shape:
    """The shape for a loop's iterator, as the code that makes one would have it."""
    kind, detail, fields = _taken_apart(values, index, 1) or (None, None, ())
    if kind in (VirtualKind.ENUMERATE, VirtualKind.ZIP):
        inner = [INTEGER if type(fields[at]) is int else _adopted(fields, at) for at in range(len(fields))]
        if all(each == INTEGER or isinstance(each, BodyShape) for each in inner):
            return BodyShape(kind, None, tuple(inner))
    elif kind in (VirtualKind.COUNTER, VirtualKind.CURSOR):
        return BodyShape(kind, detail, tuple(map(shape_of_value, fields)))
    return shape_of_value(values[index])


def widened_for(
    profile: Profile, offset: int, values: list[Any], shapes: Sequence[Shape] | None, escaping: set[object]
) -> tuple[Shape, ...]:
    """Shapes for a loop's header that these values fit too. With none to start from, their own."""
    found, dead = [], profile.dead_slots(offset)
    for index in range(len(values)):
        shape, origins = None if shapes is None else shapes[index], frozenset([(profile, offset, index)])
        try:
            if shapes is not None:
                if shape is not None or index not in dead or not _may_go(profile, values, index):
                    _pack(shape, values, index, [], values)
                found.append(shape)
                continue
        except Misfit:
            pass
        if values[index] is EMPTY:
            own = None
        elif index in dead:
            own = None if _dies_unnoticed(values, index) else RemainsShape(Remains, (ANY_OBJECT,))
        elif index > profile.size and not origins & escaping:
            own = _adopted(values, index)
        else:
            own = shape_of_value(values[index])
        own = _from(own, origins)
        found.append(own if shapes is None else join(shape, own))
    return tuple(found)


def _may_go(profile: Profile, values: list[Any], index: int) -> bool:
    return index in profile.lasting_slots or _dies_unnoticed(values, index)


def _from(shape: Shape, origins: frozenset[object]) -> Shape:
    if not isinstance(shape, BodyShape):
        return shape
    return BodyShape(shape.kind, shape.detail, tuple(_from(each, origins) for each in shape.fields), origins)
