"""Numbers whose type may be known only at run time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from frametools.backends.llvm.context import Context
from frametools.backends.llvm.ir.builder import Builder
from frametools.backends.llvm.ir.model import BOOL, I64, Value
from frametools.backends.llvm.runtime.forms import NumberForm, form_of, join
from frametools.backends.llvm.values import (
    Mixed,
    Number,
    Parts,
    Scalar,
    Unsupported,
    as_held,
    as_number,
    cases,
)

_MOST_CASES = 16


def choose(b: Builder, condition: Value, chosen: Number, other: Number) -> Number:
    form = join(form_of(b, chosen), form_of(b, other))
    assert isinstance(form, NumberForm)
    pairs = zip(form.flatten(b, chosen), form.flatten(b, other), strict=True)
    words = [
        b.select(condition, first, second) if first and second else first or second for first, second in pairs
    ]
    return form.build(b, [word for word in words if word])


def by_cases(cx: Context, lower: Callable[..., Number], operands: Sequence[Any]) -> Number:
    """Lowers an operation on scalars once for each combination of types that the operands may have.

    There is no branch. Every case is computed, guards and warnings count only in the real one, and the
    builder merges what they share. So a `float` that may be an `np.float64` costs next to nothing.
    """
    b, outer = cx.b, cx.active
    choices = [cases(b, as_number(operand)) for operand in operands]
    cx.require(b.not_(b.any(is_real for choice in choices for is_real, scalar in choice if not scalar.parts)))
    choices = [[case for case in choice if case[1].parts] for choice in choices]
    if math.prod(map(len, choices)) > _MOST_CASES:
        raise Unsupported("its operands may have too many types")
    result = None
    try:
        for combination in itertools.product(*choices):
            is_real = b.all(condition for condition, _ in combination)
            cx.active = b.op("and", outer, is_real)
            value = lower(*(scalar for _, scalar in combination))
            result = value if result is None else choose(b, is_real, value, result)
    finally:
        cx.active = outer
    assert result is not None
    return result


def to_scalar(cx: Context, lower: Callable[[Scalar], Scalar], operand: Any) -> Scalar:
    """For a conversion that gives one type in every case."""
    result = by_cases(cx, lower, [operand])
    if isinstance(result, Mixed):
        raise Unsupported("the type of its result is known only at run time")
    return result


def is_nonzero(b: Builder, parts: Parts) -> Value:
    return b.any(
        part if part.type is BOOL else b.op("une" if part.type.is_float else "ne", part, 0) for part in parts
    )


def truth_of(cx: Context, operand: Any) -> Value:
    number = as_held(operand)
    if not isinstance(number, Number):
        raise Unsupported("the truth of something that is no number")
    return cx.b.any(
        cx.b.op("and", is_real, is_nonzero(cx.b, each.parts)) for is_real, each in cases(cx.b, number)
    )


def widened(cx: Context, scalar: Scalar) -> Value:
    """An integer or a truth value of any type, in 64 signed bits."""
    if scalar.value.type is not I64:
        return cx.b.op("sext" if scalar.dtype.kind == "i" else "zext", scalar.value, to=I64)
    if scalar.dtype.kind == "u":
        cx.require(cx.b.le(0, scalar.value))
    return scalar.value


def as_index(cx: Context, operand: Any) -> Value:
    def lower(scalar: Scalar) -> Scalar:
        if scalar.kind is not int and not issubclass(scalar.kind, np.integer):
            raise Unsupported(f"a {scalar.kind.__name__} where an integer is usual")
        return Scalar(int, (widened(cx, scalar),))

    return to_scalar(cx, lower, operand).value
