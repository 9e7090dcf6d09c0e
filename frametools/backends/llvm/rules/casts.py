"""Conversions between dtypes.

Where C leaves the result open, as for a float out of range, NumPy is called.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from frametools.backends.llvm.context import Context
from frametools.backends.llvm.ir.builder import Builder
from frametools.backends.llvm.ir.model import F32, F64, Type, Value, constant, known
from frametools.backends.llvm.rules.numbers import is_nonzero
from frametools.backends.llvm.values import (
    INDEX,
    Dtype,
    Lazy,
    Operand,
    Parts,
    Scalar,
    Unsupported,
    machine_types,
)

DOUBLE = np.dtype(np.float64)
EXACT_INTEGERS = 1 << 53  # A double holds each integer up to this.
_LARGEST_SINGLE = float(np.finfo(np.float32).max)


class Cast(NamedTuple):
    convert: Callable[[Parts], Parts]
    may_leave: bool


def caster(cx: Context, source: Dtype, target: Dtype, warns: bool = True) -> Cast:
    """Without `warns`, an overflow fails a guard, as NumPy would name another operation than the cast."""
    b, kind = cx.b, machine_types(target)[0]
    if target.kind == "b":
        return Cast(lambda parts: (is_nonzero(b, parts),), False)
    if source.kind == "c" and target.kind != "c":
        raise Unsupported("a cast that drops an imaginary part")
    event = cx.event(np.ndarray.astype, lambda a: (a, np.float32), [DOUBLE])

    def convert_part(value: Value) -> Value:
        if value.type is kind:
            return value
        if not value.type.is_float:
            return _from_integer(b, value, source.kind == "i", kind)
        if not kind.is_float:
            cx.prefer(fits_integer(b, value, target))
            return b.op("fptosi" if target.kind == "i" else "fptoui", value, to=kind)
        if known(value) is not None and not _LARGEST_SINGLE < abs(known(value)) < np.inf:
            return constant(float(np.float32(known(value))), kind)
        if kind is F64:
            return b.op("fpext", value, to=F64)
        result = b.op("fptrunc", value, to=F32)
        if warns:
            b.watch(cx.witness_of(event), result, [value], 1)
        else:
            cx.prefer(b.op("or", b.is_finite(result), b.not_(b.is_finite(value))))
        return result

    def convert(parts: Parts) -> Parts:
        return (*map(convert_part, parts), constant(0, kind))[: len(machine_types(target))]

    is_narrowed = machine_types(source)[0] is F64 and kind is F32
    return Cast(convert, (source.kind == "f" and not kind.is_float) or (is_narrowed and not warns))


def _from_integer(b: Builder, value: Value, is_signed: bool, kind: Type) -> Value:
    if kind.is_float:
        if is_signed and known(value) is not None and abs(known(value)) <= 1 << 24:
            return constant(known(value), kind)
        return b.op("sitofp" if is_signed else "uitofp", value, to=kind)
    return b.op("trunc" if kind.bits < value.type.bits else "sext" if is_signed else "zext", value, to=kind)


def fits_integer(b: Builder, value: Value, target: Dtype) -> Value:
    limits = np.iinfo(target)
    is_above = b.op("ole", limits.min, value) if limits.min else b.op("olt", -1, value)
    return b.op("and", is_above, b.op("olt", value, limits.max + 1))


def in_range(b: Builder, value: Value, target: Dtype) -> Value:
    """For a signed integer of 64 bits."""
    limits = np.iinfo(target)
    return b.between(limits.min, value, min(limits.max, np.iinfo(INDEX).max))


def convert(cx: Context, scalar: Scalar, target: Dtype, warns: bool = False) -> Scalar:
    """As a ufunc converts an operand. A Python integer has to fit."""
    if scalar.kind is int and target.kind in "iu":
        cx.prefer(in_range(cx.b, scalar.value, target), "an integer that the dtype can't hold")
    if scalar.kind is int and target.char in "fF":  # NumPy may go by way of a double, and so round twice.
        cx.prefer(cx.b.between(-EXACT_INTEGERS, scalar.value, EXACT_INTEGERS))
    return Scalar(target.type, caster(cx, scalar.dtype, target, warns).convert(scalar.parts))


def cast(cx: Context, operand: Operand, target: Dtype, warns: bool = True) -> Operand:
    if isinstance(operand, Scalar):
        return convert(cx, operand, target)
    if operand.dtype.char == target.char:
        return operand
    how = caster(cx, operand.dtype, target, warns)
    return Lazy(target, operand.shape, operand.order, (operand,), how.convert, may_leave=how.may_leave)
