"""`math` and `cmath`. Those of their functions that Python passes on to the C library are called there."""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable
from typing import Any

from frametools.machine.ir.builder import Builder
from frametools.machine.ir.model import BOOL, F64, Value, constant
from frametools.machine.rules.numbers.arithmetic import libm, power
from frametools.machine.rules.numbers.conversions import as_double
from frametools.machine.rules.numbers.mixed import by_cases
from frametools.machine.rules.numbers.operators import rounding
from frametools.machine.rules.numbers.table import number_rule
from frametools.machine.values import Number, Scalar, Unsupported
from frametools.machine.writer import CodeWriter

_IN_THE_LIBRARY = (
    "exp exp2 log log2 log10 log1p expm1 erf erfc cbrt "
    "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
)
_LARGEST_EXPONENT = 708.0  # A little above this, `cmath.exp` takes another way, so as not to overflow.
# These never raise.
_TOTAL: dict[Any, Callable[..., Value]] = {
    math.fabs: lambda b, x: b.op("fabs", x),
    math.copysign: lambda b, x, y: b.op("copysign", x, y),
    math.isnan: Builder.is_nan,
    math.isfinite: Builder.is_finite,
    math.isinf: lambda b, x: b.op("oeq", b.op("fabs", x), math.inf),
    math.radians: lambda b, x: b.op("fmul", x, math.pi / 180),
    math.degrees: lambda b, x: b.op("fmul", x, 180 / math.pi),
}
# These raise where C gives a NaN or an infinity, or in some of those cases.
_PARTIAL: dict[Any, Callable[..., Value]] = {
    math.sqrt: lambda b, x: b.op("sqrt", x),
    math.pow: power,
    math.atan2: lambda b, x, y: libm(b, "atan2", x, y),
    math.fmod: lambda b, x, y: libm(b, "fmod", x, y),
}


def _from_library(name: str) -> Callable[[Builder, Value], Value]:
    return lambda b, x: libm(b, name, x)


_PARTIAL |= {getattr(math, name): _from_library(name) for name in _IN_THE_LIBRARY.split()}


def _on_doubles(compute: Callable[..., Value], may_raise: bool) -> Callable[..., Number]:
    def lower(w: CodeWriter, *operands: Any) -> Number:
        if len(operands) != compute.__code__.co_argcount - 1:
            raise Unsupported("a logarithm with a base")

        def each_case(*scalars: Scalar) -> Scalar:
            b, values = w.b, [as_double(w, each) for each in scalars]
            result = compute(b, *values)
            if may_raise:
                w.require(b.op("or", b.is_finite(result), b.op("uno", values[0], values[-1])))
            return Scalar(bool if result.type is BOOL else float, (result,))

        return by_cases(w, each_case, operands)

    return lower


for _function, _compute in (_TOTAL | _PARTIAL).items():
    number_rule(_function)(_on_doubles(_compute, _function in _PARTIAL))
number_rule(math.floor)(rounding("floor"))
number_rule(math.ceil)(rounding("ceil"))


@number_rule(cmath.exp)
def _complex_exp(w: CodeWriter, operand: Any, /) -> Number:
    def each_case(z: Scalar) -> Scalar:
        b = w.b
        real, angle = z.parts if z.kind is complex else (as_double(w, z), constant(0, F64))
        w.require(b.all([b.op("ole", b.op("fabs", real), _LARGEST_EXPONENT), b.is_finite(angle)]))
        size = libm(b, "exp", real)
        return Scalar(complex, tuple(b.op("fmul", size, libm(b, name, angle)) for name in ("cos", "sin")))

    return by_cases(w, each_case, [operand])
