"""Python's own arithmetic. Where it would raise, or need more than 64 bits, a check hands over to Python."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from frametools.machine.ir.builder import Builder
from frametools.machine.ir.model import F64, I64, TRUE, Value, constant, known
from frametools.machine.rules.numbers import probes
from frametools.machine.rules.numbers.conversions import as_double, widened
from frametools.machine.rules.numbers.integers import floor_divmod, integer_power, safe_divisor
from frametools.machine.values import Parts, Scalar, Unsupported
from frametools.machine.writer import CodeWriter
from frametools.native.system.foreign import c_function

_LARGEST_INLINE_EXPONENT = 16
_MODERATE = 1e40
# An error that still rounds away when it is this much larger is below 0.471 ulp.
_MARGIN = 1.0625
# The instruction for integers and that for floats. For `>` and `>=`, the operands are swapped.
COMPARISONS: dict[Any, tuple[str, str]] = {operator.eq: ("eq", "oeq"), operator.ne: ("ne", "une")}
COMPARISONS |= dict.fromkeys([operator.lt, operator.gt], ("slt", "olt"))
COMPARISONS |= dict.fromkeys([operator.le, operator.ge], ("sle", "ole"))
_BITWISE = {operator.and_: "and", operator.or_: "or", operator.xor: "xor"}


def libm(b: Builder, name: str, *operands: Value) -> Value:
    kind = operands[0].type
    address = c_function(name if kind is F64 else f"{name}f")
    return b.once((address, operands), lambda: b.call(address, *operands, gives=kind))


def power(b: Builder, base: Value, exponent: Value) -> Value:
    """The C library's `pow`, which isn't quite `x * x` even for a square.

    For a small whole exponent, the power is first computed with twice the precision. Unless that lies almost
    half way between two doubles, a `pow` that is nearly exact has to give the nearer one, and so need not be
    called.
    """
    count = known(exponent)
    if (
        base.type is not F64
        or count not in range(2, _LARGEST_INLINE_EXPONENT + 1)
        or not probes.has_nearly_exact_pow()
    ):
        return libm(b, "pow", base, exponent)
    return b.once(("pow", base, exponent), lambda: _whole_power(b, base, int(count)))


def _whole_power(b: Builder, base: Value, count: int) -> Value:
    errors: dict[Value, Value] = {}  # what each product lacks

    def multiply(x: Value, y: Value) -> Value:
        product = b.op("fmul", x, y)
        error = b.op("fma", x, y, b.op("fneg", product))
        for mine, other in (x, y), (y, x):
            if mine in errors:
                error = b.op("fma", errors[mine], other, error)
        errors[product] = error
        return product

    rough = integer_power(base, count, multiply)
    nearest, error = rough, errors[rough]
    if count > 2:
        nearest = b.op("fadd", rough, error)
        error = b.op("fsub", error, b.op("fsub", nearest, rough))
    size, is_settled = b.op("fabs", nearest), b.op("oeq", b.op("fma", error, _MARGIN, nearest), nearest)
    result = b.variable(F64, nearest)
    is_sure = b.all([is_settled, b.op("olt", 1 / _MODERATE, size), b.op("olt", size, _MODERATE)])
    with b.when(b.not_(is_sure), is_rare=True):
        b.set(result, libm(b, "pow", base, constant(count, F64)))
    return b.get(result)


# Integers


def _checked(w: CodeWriter, name: str, x: Value, y: Value) -> Value:
    w.require(w.b.not_(w.b.op(f"s{name}_overflows", x, y)))
    return w.b.op(name, x, y)


def _integer_divmod(w: CodeWriter, x: Value, y: Value) -> tuple[Value, Value]:
    is_defined, y = safe_divisor(w.b, x, y, is_signed=True)
    w.require(is_defined)
    return floor_divmod(w.b, x, y)


def _integer_power(w: CodeWriter, x: Value, y: Value) -> Value:
    b = w.b
    w.require(b.le(0, y))
    if known(y) is not None:
        return integer_power(x, known(y), functools.partial(_checked, w, "mul"))
    w.require(b.lt(y, 64))
    result = b.variable(I64, 1)
    with b.count(0, b.select(w.active, y, 0)):
        b.set(result, _checked(w, "mul", b.get(result), x))
    return b.get(result)


def _left_shift(w: CodeWriter, x: Value, y: Value) -> Value:
    b = w.b
    count = b.op("and", y, 63)
    result = b.op("shl", x, count)
    w.require(b.op("and", b.eq(count, y), b.eq(b.op("ashr", result, count), x)))
    return result


def _right_shift(w: CodeWriter, x: Value, y: Value) -> Value:
    w.require(w.b.le(0, y))
    return w.b.op("ashr", x, w.b.op("umin", y, 63))


_INTEGER: dict[Any, Callable[..., Value]] = {
    operator.add: lambda w, x, y: _checked(w, "add", x, y),
    operator.sub: lambda w, x, y: _checked(w, "sub", x, y),
    operator.mul: lambda w, x, y: _checked(w, "mul", x, y),
    operator.floordiv: lambda w, x, y: _integer_divmod(w, x, y)[0],
    operator.mod: lambda w, x, y: _integer_divmod(w, x, y)[1],
    operator.pow: _integer_power,
    operator.lshift: _left_shift,
    operator.rshift: _right_shift,
    operator.neg: lambda w, x: _checked(w, "sub", constant(0), x),
    operator.pos: lambda w, x: x,
    operator.invert: lambda w, x: w.b.op("xor", x, -1),
    abs: lambda w, x: w.b.op("smax", x, _checked(w, "sub", constant(0), x)),
}


# Floats


def _divide(w: CodeWriter, x: Value, y: Value) -> Value:
    w.require(w.b.op("une", y, 0) if known(y) in (None, 0) else TRUE)
    return w.b.op("fdiv", x, y)


def _float_divmod(w: CodeWriter, x: Value, y: Value) -> tuple[Value, Value]:
    """The remainder takes the divisor's sign, and the quotient is the whole number that goes with it."""
    b = w.b
    remainder = libm(b, "fmod", x, y)
    quotient = _divide(w, b.op("fsub", x, remainder), y)
    is_exact = b.op("oeq", remainder, 0)
    is_off = b.op("and", b.not_(is_exact), b.op("xor", b.op("olt", y, 0), b.op("olt", remainder, 0)))
    remainder = b.select(
        is_exact, b.op("copysign", 0, y), b.select(is_off, b.op("fadd", remainder, y), remainder)
    )
    quotient = b.select(is_off, b.op("fsub", quotient, 1), quotient)
    floor = b.op("floor", quotient)
    floor = b.select(b.op("olt", 0.5, b.op("fsub", quotient, floor)), b.op("fadd", floor, 1), floor)
    return b.select(b.op("oeq", quotient, 0), b.op("copysign", 0, b.op("fdiv", x, y)), floor), remainder


def _float_power(w: CodeWriter, x: Value, y: Value) -> Value:
    """Each error, and each complex result, shows as a NaN or an infinity from a finite base."""
    result = power(w.b, x, y)
    w.require(w.b.op("or", w.b.is_finite(result), w.b.not_(w.b.is_finite(x))))
    return result


_FLOAT: dict[Any, Callable[..., Value]] = {
    operator.add: lambda w, x, y: w.b.op("fadd", x, y),
    operator.sub: lambda w, x, y: w.b.op("fsub", x, y),
    operator.mul: lambda w, x, y: w.b.op("fmul", x, y),
    operator.truediv: _divide,
    operator.floordiv: lambda w, x, y: _float_divmod(w, x, y)[0],
    operator.mod: lambda w, x, y: _float_divmod(w, x, y)[1],
    operator.pow: _float_power,
    operator.neg: lambda w, x: w.b.op("fneg", x),
    operator.pos: lambda w, x: x,
    abs: lambda w, x: w.b.op("fabs", x),
}


# Complex numbers. A real operand has one part.


def complex_product(b: Builder, x: Parts, y: Parts) -> Parts:
    if len(x) != len(y):
        return tuple(b.op("fmul", p, q) for p in x for q in y)
    products = [b.op("fmul", p, q) for p in x for q in y]
    return b.op("fsub", products[0], products[3]), b.op("fadd", products[1], products[2])


def _complex_quotient(b: Builder, x: Parts, y: Parts) -> Parts:
    """Smith's method, which scales by the divisor's larger part. A zero divisor gives no finite result."""
    if len(y) == 1:
        return tuple(b.op("fdiv", part, y[0]) for part in x)
    is_flat = b.op("ole", b.op("fabs", y[1]), b.op("fabs", y[0]))
    larger, smaller = b.select(is_flat, *y), b.select(is_flat, *y[::-1])
    ratio = b.op("fdiv", smaller, larger)
    scaled = [b.op("fmul", part, ratio) for part in x]
    if len(x) == 1:
        flat, steep = (x[0], b.op("fneg", scaled[0])), (scaled[0], b.op("fneg", x[0]))
    else:
        flat = b.op("fadd", x[0], scaled[1]), b.op("fsub", x[1], scaled[0])
        steep = b.op("fadd", scaled[0], x[1]), b.op("fsub", scaled[1], x[0])
    divisor = b.op("fadd", larger, b.op("fmul", smaller, ratio))
    return tuple(b.op("fdiv", b.select(is_flat, *pair), divisor) for pair in zip(flat, steep, strict=True))


def _complex_sum(b: Builder, name: str, x: Parts, y: Parts) -> Parts:
    if len(x) == len(y):
        return tuple(b.op(name, *pair) for pair in zip(x, y, strict=True))
    real_part = b.op(name, x[0], y[0])
    if len(x) == 2:
        return real_part, x[1]
    return real_part, y[1] if name == "fadd" else b.op("fneg", y[1])


def _on_complex(w: CodeWriter, function: Any, scalars: tuple[Scalar, ...]) -> Scalar:
    b = w.b
    is_test = function in (operator.eq, operator.ne)
    padding = [constant(0, F64)] if is_test or probes.promotes_reals_to_complex() else []
    x, *others = (
        each.parts if each.kind is complex else (as_double(w, each, is_exact=True), *padding)
        for each in scalars
    )
    if is_test:
        is_equal = b.all(b.op("oeq", *pair) for pair in zip(x, *others, strict=True))
        return Scalar(bool, (is_equal if function is operator.eq else b.not_(is_equal),))
    if function is operator.pow and scalars[1].kind is int and known(scalars[1].value) == 2:
        # Python multiplies the square by one, which may change the sign of a zero.
        one = constant(1, F64), constant(0, F64)
        parts = complex_product(b, one, complex_product(b, x, x))
    elif function is operator.mul:
        parts = complex_product(b, x, *others)
    elif function is operator.truediv:
        parts = _complex_quotient(b, x, *others)
    elif function in (operator.add, operator.sub):
        return Scalar(complex, _complex_sum(b, f"f{function.__name__}", x, *others))
    elif function is operator.neg:
        return Scalar(complex, tuple(b.op("fneg", part) for part in x))
    elif function is abs:
        parts = (libm(b, "hypot", *x),)
    else:
        raise Unsupported(f"{function.__name__} of complex numbers has no lowering")
    if not probes.multiplies_plainly(complex):
        raise Unsupported("this build of Python fuses the products of complex numbers")
    w.require(b.all(map(b.is_finite, parts)))
    return Scalar(float if function is abs else complex, parts)


def compare(b: Builder, function: Any, x: Value, y: Value) -> Value:
    """For two integers or two floats."""
    if function in (operator.gt, operator.ge):
        x, y = y, x
    on_integers, on_floats = COMPARISONS[function]
    return b.op(on_floats if x.type.is_float else on_integers, x, y)


def operate(w: CodeWriter, function: Any, *scalars: Scalar) -> Scalar:
    kinds = {each.kind for each in scalars}
    if complex in kinds:
        return _on_complex(w, function, scalars)
    if function in COMPARISONS:
        pair = (as_double(w, each, is_exact=True) if float in kinds else widened(w, each) for each in scalars)
        return Scalar(bool, (compare(w.b, function, *pair),))
    has_negative_exponent = (
        function is operator.pow and scalars[1].kind is int and scalars[1].value.bounds[1] < 0
    )
    if float in kinds or function is operator.truediv or has_negative_exponent:
        if function not in _FLOAT:
            raise Unsupported(f"{function.__name__} of a float")
        doubles = [as_double(w, each, is_exact=float not in kinds) for each in scalars]
        return Scalar(float, (_FLOAT[function](w, *doubles),))
    if function in _BITWISE:
        operands = [each.value if kinds == {bool} else widened(w, each) for each in scalars]
        return Scalar(bool if kinds == {bool} else int, (w.b.op(_BITWISE[function], *operands),))
    if function is operator.invert and bool in kinds:
        raise Unsupported("Python warns of ~ on a bool")
    return Scalar(int, (_INTEGER[function](w, *(widened(w, each) for each in scalars)),))
