"""Division and powers of integers of any width. Python's rules and NumPy's both use them."""

from __future__ import annotations

from collections.abc import Callable

from frametools.machine.ir.builder import Builder
from frametools.machine.ir.model import Value, constant, known


def floor_divmod(b: Builder, dividend: Value, divisor: Value) -> tuple[Value, Value]:
    """Of signed integers, rounding down as Python does. The processor must be able to divide them."""
    number = known(divisor)
    if number is not None and number > 0 and number.bit_count() == 1:
        return b.op("ashr", dividend, number.bit_length() - 1), b.op("and", dividend, number - 1)
    quotient, remainder = b.op("sdiv", dividend, divisor), b.op("srem", dividend, divisor)
    if dividend.bounds[0] >= 0 and divisor.bounds[0] >= 0:
        return quotient, remainder
    is_off = b.op("and", b.op("ne", remainder, 0), b.lt(b.op("xor", remainder, divisor), 0))
    remainder = b.select(is_off, b.add(remainder, divisor), remainder)
    if divisor.bounds[0] > 0:
        remainder = b.assume(remainder, 0, divisor.bounds[1] - 1)
    return b.select(is_off, b.sub(quotient, 1), quotient), remainder


def safe_divisor(b: Builder, dividend: Value, divisor: Value, is_signed: bool) -> tuple[Value, Value]:
    """Whether the division is defined, and a divisor with which the processor won't trap even if it isn't."""
    is_defined = b.op("ne", divisor, 0)
    if is_signed:
        overflows = b.op("and", b.eq(dividend, dividend.type.limits[0]), b.eq(divisor, -1))
        is_defined = b.op("and", is_defined, b.not_(overflows))
    return is_defined, b.select(is_defined, divisor, 1)


def integer_power(base: Value, exponent: int, multiply: Callable[[Value, Value], Value]) -> Value:
    result = base if exponent else constant(1, base.type)
    for digit in f"{exponent:b}"[1:]:  # The base stands for the first binary digit.
        result = multiply(result, result)
        if digit == "1":
            result = multiply(result, base)
    return result
