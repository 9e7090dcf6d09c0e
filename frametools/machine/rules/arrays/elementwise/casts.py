"""Conversions between dtypes. Where C leaves the result open, as for a float out of range, NumPy does it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from frametools.machine.ir.builder import Builder
from frametools.machine.ir.model import F32, F64, Value, constant, known
from frametools.machine.rules.arrays.base.values import INDEX, Dtype, Lazy, Operand, dtype_of, machine_types
from frametools.machine.rules.arrays.base.writer import ArrayWriter
from frametools.machine.rules.numbers.conversions import (
    EXACT_INTEGERS,
    fits_integer,
    from_integer,
    is_nonzero,
)
from frametools.machine.values import Parts, Scalar, Unsupported

DOUBLE = np.dtype(np.float64)
_LARGEST_SINGLE = float(np.finfo(np.float32).max)


class Cast(NamedTuple):
    convert: Callable[[Parts], Parts]
    may_leave: bool


def caster(w: ArrayWriter, source: Dtype, target: Dtype, warns: bool = True) -> Cast:
    """Without `warns`, an overflow fails a check, as NumPy would name another operation than the cast."""
    b, kind = w.b, machine_types(target)[0]
    if target.kind == "b":
        return Cast(lambda parts: (is_nonzero(b, parts),), False)
    if source.kind == "c" and target.kind != "c":
        raise Unsupported("a cast that drops an imaginary part")
    event = w.event(np.ndarray.astype, lambda a: (a, np.float32), [DOUBLE])

    def convert_part(value: Value) -> Value:
        if value.type is kind:
            return value
        if not value.type.is_float:
            return from_integer(b, value, source.kind == "i", kind)
        if not kind.is_float:
            w.prefer(fits_integer(b, value, np.iinfo(target).min, np.iinfo(target).max))
            return b.op("fptosi" if target.kind == "i" else "fptoui", value, to=kind)
        if known(value) is not None and not _LARGEST_SINGLE < abs(known(value)) < np.inf:
            return constant(float(np.float32(known(value))), kind)
        if kind is F64:
            return b.op("fpext", value, to=F64)
        result = b.op("fptrunc", value, to=F32)
        if warns:
            b.watch(w.witness_of(event), result, [value], passes_on=1)
        else:
            w.prefer(b.op("or", b.is_finite(result), b.not_(b.is_finite(value))))
        return result

    def convert(parts: Parts) -> Parts:
        converted = tuple(map(convert_part, parts[:1] if source.kind == "b" else parts))
        return (*converted, constant(0, kind)) if target.kind == "c" and source.kind != "c" else converted

    is_narrowed = machine_types(source)[0] is F64 and kind is F32
    return Cast(convert, (source.kind == "f" and not kind.is_float) or (is_narrowed and not warns))


def in_range(b: Builder, value: Value, target: Dtype) -> Value:
    """For a signed integer of 64 bits."""
    limits = np.iinfo(target)
    return b.between(limits.min, value, min(limits.max, np.iinfo(INDEX).max))


def convert(w: ArrayWriter, scalar: Scalar, target: Dtype, warns: bool = False) -> Scalar:
    """As a ufunc converts an operand. A Python integer has to fit."""
    if scalar.kind is int and target.kind in "iu":
        w.prefer(in_range(w.b, scalar.value, target), "an integer that the dtype can't hold")
    if scalar.kind is int and target.char in "fF":  # NumPy may go by way of a double, and so round twice.
        w.prefer(w.b.between(-EXACT_INTEGERS, scalar.value, EXACT_INTEGERS))
    return Scalar(target.type, caster(w, dtype_of(scalar), target, warns).convert(scalar.parts))


def cast(w: ArrayWriter, operand: Operand, target: Dtype, warns: bool = True) -> Operand:
    if isinstance(operand, Scalar):
        return convert(w, operand, target)
    if operand.dtype.char == target.char:
        return operand
    how = caster(w, operand.dtype, target, warns)
    return Lazy(target, operand.shape, operand.order, (operand,), how.convert, may_leave=how.may_leave)
