"""Python's arithmetic for numba, which raises where machine arithmetic would give a wrong number."""

# mypy: disable-error-code="untyped-decorator, no-untyped-call, attr-defined, call-arg, var-annotated"

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numba
from numba import types
from numba.extending import intrinsic

_TOO_LARGE = "a Python integer needs more than 64 bits, which backend='numba' does not have"
_LIMIT = 2.0**63

# Unlike the graph's own function, these divide by zero as Python does.
_jit: Callable[[Any], Any] = numba.njit(error_model="python")


@_jit
def expect_shape(array: Any, shape: tuple[int, ...]) -> None:
    """Guards have seen to this. It tells the optimiser, which can then drop many a bounds check."""
    if array.shape != shape:
        raise ValueError("an array does not have the shape that the graph was traced for")


@_jit
def vector_product(left: Any, right: Any) -> Any:
    if len(left) != len(right):
        raise ValueError("the vectors of a product differ in length")
    total = 0.0
    for index in range(len(left)):
        total += left[index] * right[index]
    return total


def _overflow_checked(instruction: str) -> Any:
    @intrinsic
    def with_flag(typing_context: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pair = getattr(builder, instruction)(*args)
            return context.make_tuple(
                builder, signature.return_type, [builder.extract_value(pair, n) for n in (0, 1)]
            )

        return types.Tuple((types.int64, types.boolean))(types.int64, types.int64), generate

    def checked(left: int, right: int) -> Any:
        result, has_overflowed = with_flag(left, right)
        if has_overflowed:
            raise OverflowError(_TOO_LARGE)
        return result

    return _jit(checked)


_add = _overflow_checked("sadd_with_overflow")
_subtract = _overflow_checked("ssub_with_overflow")
_multiply = _overflow_checked("smul_with_overflow")


def _power(base: int, exponent: int) -> int:
    if exponent < 0:
        raise OverflowError("backend='numba' can't raise a Python integer to a negative power")
    result = 1
    while exponent:
        if exponent & 1:
            result = _multiply(result, base)
        exponent >>= 1
        if exponent:
            base = _multiply(base, base)
    return result


def _shift_left(value: int, count: int) -> int:
    if count < 0:
        raise ValueError("negative shift count")
    if value == 0:
        return 0
    if count > 63 or (value << count) >> count != value:
        raise OverflowError(_TOO_LARGE)
    return value << count


def _shift_right(value: int, count: int) -> int:
    if count < 0:
        raise ValueError("negative shift count")
    return value >> min(count, 63)


def _float_power(base: float, exponent: float) -> Any:
    result = float(base) ** exponent
    if not math.isfinite(result) and math.isfinite(base) and math.isfinite(exponent):
        if base == 0:
            raise ZeroDivisionError("zero to a negative power")
        if math.isnan(result):
            raise ValueError("backend='numba' can't raise a negative Python float to a fractional power")
        raise OverflowError("math range error")
    return result


def _to_integer(function: Any) -> Any:
    def checked(value: float) -> Any:
        if not -_LIMIT <= value < _LIMIT:
            if math.isnan(value):
                raise ValueError("cannot convert float NaN to integer")
            raise OverflowError(_TOO_LARGE)
        return function(value)

    return checked


def _within_domain(function: Any) -> Any:
    overflows = function in (math.exp, math.expm1, math.sinh, math.cosh)

    def checked(value: float) -> Any:
        result = function(float(value))
        if math.isnan(result) and not math.isnan(value):
            raise ValueError("math domain error")
        if math.isinf(result) and math.isfinite(value):
            if overflows:
                raise OverflowError("math range error")
            raise ValueError("math domain error")
        return result

    return checked


def _square_root(value: float) -> float:
    if value < 0:
        raise ValueError("math domain error")
    return math.sqrt(float(value))


def _math_power(base: float, exponent: float) -> float:
    result = math.pow(float(base), float(exponent))
    if not math.isfinite(result) and math.isfinite(base) and math.isfinite(exponent):
        if base == 0 or math.isnan(result):
            raise ValueError("math domain error")
        raise OverflowError("math range error")
    return result


_DIVISIONS = {
    operator.truediv: lambda left, right: left / right,
    operator.floordiv: lambda left, right: left // right,
    operator.mod: lambda left, right: left % right,
    divmod: lambda left, right: divmod(left, right),
}
_ON_INTEGERS: dict[Any, Any] = _DIVISIONS | {
    operator.add: _add,
    operator.sub: _subtract,
    operator.mul: _multiply,
    operator.pow: _power,
    pow: _power,
    operator.lshift: _shift_left,
    operator.rshift: _shift_right,
}
_ON_FLOATS: dict[Any, Any] = _DIVISIONS | {
    operator.pow: _float_power,
    pow: _float_power,
    math.pow: _math_power,
}
_PARTIAL = "exp expm1 log log2 log10 log1p sin cos tan asin acos sinh cosh acosh atanh"
_UNARY = {getattr(math, name): _within_domain(getattr(math, name)) for name in _PARTIAL.split()}
_UNARY[math.sqrt] = _square_root
_ROUNDINGS = {function: _to_integer(function) for function in (int, round, math.floor, math.ceil, math.trunc)}


def checked_version(function: Any, kinds: list[type]) -> Any:
    """What to call instead of a function, on scalars of these types. It may be the function itself."""
    if len(kinds) == 1:
        is_float = issubclass(kinds[0], float) or kinds[0].__name__ == "float32"
        found = _UNARY.get(function) or (_ROUNDINGS.get(function) if is_float else None)
    elif len(kinds) == 2 and set(kinds) <= {int, bool} and function is not math.pow:
        found = _ON_INTEGERS.get(function)
    elif len(kinds) == 2 and (set(kinds) <= {int, bool, float} or function is math.pow):
        found = _ON_FLOATS.get(function)
    else:
        found = None
    return function if found is None else _compiled(found)


@functools.cache
def _compiled(function: Any) -> Any:
    return function if hasattr(function, "py_func") else _jit(function)
