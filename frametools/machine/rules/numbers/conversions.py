"""From a number of any kind to a truth value, an index, an integer or a double."""

from __future__ import annotations

from typing import Any

from frametools.machine.ir.builder import Builder
from frametools.machine.ir.model import BOOL, F64, I64, Type, Value, constant, known
from frametools.machine.rules.numbers.mixed import to_scalar
from frametools.machine.values import Number, Parts, Scalar, Unsupported, as_held, cases
from frametools.machine.writer import CodeWriter

EXACT_INTEGERS = 1 << 53  # A double holds each integer up to this.
_EXACT_IN_SINGLE = 1 << 24  # So does a 32-bit float up to this.


def is_nonzero(b: Builder, parts: Parts) -> Value:
    test = "une" if parts and parts[0].type.is_float else "ne"
    return b.any(part if part.type is BOOL else b.op(test, part, 0) for part in parts)


def truth_of(w: CodeWriter, operand: Any) -> Value:
    number = as_held(operand)
    if not isinstance(number, Number):
        raise Unsupported("the truth of something that is no number")
    return w.b.any(
        w.b.op("and", is_real, is_nonzero(w.b, each.parts)) for is_real, each in cases(w.b, number)
    )


def widened(w: CodeWriter, scalar: Scalar) -> Value:
    """An integer or a truth value of any type, in 64 signed bits."""
    if scalar.value.type is not I64:
        return w.b.op("sext" if scalar.family == "i" else "zext", scalar.value, to=I64)
    if scalar.family == "u":
        w.require(w.b.le(0, scalar.value))
    return scalar.value


def as_index(w: CodeWriter, operand: Any) -> Value:
    def lower(scalar: Scalar) -> Scalar:
        if scalar.family not in ("i", "u"):
            raise Unsupported(f"a {scalar.kind.__name__} where an integer is usual")
        return Scalar(int, (widened(w, scalar),))

    return to_scalar(w, lower, operand).value


def real(scalar: Scalar) -> Scalar:
    if scalar.family == "c":
        raise Unsupported("a complex number where a real one is needed")
    return scalar


def from_integer(b: Builder, value: Value, is_signed: bool, kind: Type) -> Value:
    if kind.is_float:
        if is_signed and known(value) is not None and abs(known(value)) <= _EXACT_IN_SINGLE:
            return constant(known(value), kind)
        return b.op("sitofp" if is_signed else "uitofp", value, to=kind)
    if kind.bits < value.type.bits:
        return b.op("trunc", value, to=kind)
    return b.op("sext" if is_signed else "zext", value, to=kind)


def as_double(w: CodeWriter, scalar: Scalar, is_exact: bool = False) -> Value:
    value = real(scalar).value
    if is_exact and scalar.kind is int:
        w.require(w.b.between(-EXACT_INTEGERS, value, EXACT_INTEGERS))
    if value.type is F64:
        return value
    if not value.type.is_float:
        return from_integer(w.b, value, scalar.family == "i", F64)
    return w.b.op("fpext", value, to=F64) if known(value) is None else constant(known(value), F64)


def fits_integer(b: Builder, value: Value, least: int, greatest: int) -> Value:
    """Whether a float lies between the two once its fraction is dropped."""
    is_above = b.op("ole", least, value) if least else b.op("olt", -1, value)
    return b.op("and", is_above, b.op("olt", value, greatest + 1))


def to_integer(w: CodeWriter, value: Value) -> Scalar:
    w.require(fits_integer(w.b, value, *I64.limits))
    return Scalar(int, (w.b.op("fptosi", value, to=I64),))
