"""The shapes of the parameters and the result of a function that is a unit of its own."""

from __future__ import annotations

from collections.abc import Sequence

from frametools.bytecode.reentry import argument_count
from frametools.machine.rules.objects import calling
from frametools.machine.runtime.encodings import NumberEncoding
from frametools.specialiser import conforming, shapes
from frametools.specialiser.items import (
    Hold,
    Ref,
    VirtualKind,
)
from frametools.specialiser.profiles import Profile
from frametools.specialiser.shapes import BodyShape, FixedShape, RefShape, Shape, WordShape
from frametools.specialiser.writer import PathWriter


def parameter_slots(profile: Profile) -> list[int]:
    return [*range(argument_count(profile.code)), *([profile.size] if profile.code.co_freevars else [])]


def as_parameters(profile: Profile, given: Sequence[Shape]) -> tuple[Shape, ...]:
    """The callee borrows its arguments, but for those that it may drop before it returns."""
    found = []
    for slot, shape in zip(parameter_slots(profile), given, strict=True):
        is_owned = slot < profile.size and slot not in profile.lasting_slots
        is_a_known_object = isinstance(shape, FixedShape) and isinstance(shape.item, Ref) and not is_owned
        stays = isinstance(shape, RefShape) or (is_a_known_object and callable(shape.item.constant))
        shape = shape if stays else _in_words(shape)
        found.append(
            shape._replace(hold=Hold.OWNED if is_owned else Hold.KEPT)
            if isinstance(shape, RefShape)
            else shape
        )
    if sum(len(conforming.types_of(shape)) for shape in found) > calling.MOST_PARAMETERS:
        fewer = [*map(shapes.loosened, found)]
        return as_parameters(profile, fewer if fewer != found else [shapes.ANY_OBJECT] * len(found))
    return tuple(found)


def _in_words(shape: Shape) -> Shape:
    """One that a call can pass in registers."""
    shape = shapes.loosened(shape)
    if isinstance(shape, BodyShape) and shape.kind is VirtualKind.TUPLE:
        fields = tuple(map(shapes.loosened, shape.fields))
        if all(isinstance(each, NumberEncoding) for each in fields):
            return BodyShape(shape.kind, None, fields)
    return (
        shapes.as_object(shape)
        if shape is WordShape.WIDE or isinstance(shape, BodyShape | shapes.AliasShape)
        else shape
    )


def result_shape(w: PathWriter, profile: Profile) -> Shape:
    results = w.compilation.results
    if profile not in results:
        shape = None
        for offset in profile.reached:
            ops = profile.instructions[offset].ops
            if ops and ops[-1].name == "return":
                each = (
                    shapes.fixed(w.constant(ops[0].arg))
                    if len(ops) > 1
                    else shapes.shape_for(profile.seen(offset))
                )
                shape = shapes.join(shape or each, each) if each else shape
        results[profile] = as_result(shape or shapes.ANY_OBJECT)
    w.attempt.results.setdefault(profile, results[profile])
    return results[profile]


def as_result(shape: Shape) -> Shape:
    shape = _in_words(shapes.as_object(shape) if isinstance(shape, BodyShape) else shape)
    return shape._replace(hold=Hold.OWNED) if isinstance(shape, RefShape) else shape
