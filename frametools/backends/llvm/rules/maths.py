"""The `math` module. Those of its functions that Python passes on to the C library are called there."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from frametools.backends.llvm.context import Context
from frametools.backends.llvm.ir.builder import Builder
from frametools.backends.llvm.ir.model import BOOL, Value
from frametools.backends.llvm.rules.numbers import by_cases
from frametools.backends.llvm.rules.operators import real, rounding
from frametools.backends.llvm.rules.python_numbers import as_double, libm, power
from frametools.backends.llvm.rules.table import Kind, rule
from frametools.backends.llvm.values import Number, Scalar, Unsupported

_IN_THE_LIBRARY = (
    "exp exp2 log log2 log10 log1p expm1 erf erfc cbrt "
    "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
)
# These never raise.
_TOTAL: dict[Any, Callable[..., Value]] = {
    math.fabs: lambda b, x: b.op("fabs", x),
    math.copysign: lambda b, x, y: b.op("copysign", x, y),
    math.isnan: lambda b, x: b.is_nan(x),
    math.isfinite: lambda b, x: b.is_finite(x),
    math.isinf: lambda b, x: b.op("oeq", b.op("fabs", x), math.inf),
    math.radians: lambda b, x: b.op("fmul", x, math.pi / 180),
    math.degrees: lambda b, x: b.op("fmul", x, 180 / math.pi),
}
# These raise where C gives a NaN or an infinity, or in some of those cases.
_PARTIAL: dict[Any, Callable[..., Value]] = {
    math.sqrt: lambda b, x: b.op("sqrt", x),
    math.pow: lambda b, x, y: power(b, x, y),
    math.atan2: lambda b, x, y: libm(b, "atan2", x, y),
    math.fmod: lambda b, x, y: libm(b, "fmod", x, y),
}


def _from_library(name: str) -> Callable[[Builder, Value], Value]:
    return lambda b, x: libm(b, name, x)


_PARTIAL |= {getattr(math, name): _from_library(name) for name in _IN_THE_LIBRARY.split()}


def _on_doubles(compute: Callable[..., Value], may_raise: bool) -> Callable[..., Number]:
    def lower(cx: Context, *operands: Any) -> Number:
        if len(operands) != compute.__code__.co_argcount - 1:
            raise Unsupported("a logarithm with a base")

        def each_case(*scalars: Scalar) -> Scalar:
            b, values = cx.b, [as_double(cx, real(each)) for each in scalars]
            result = compute(b, *values)
            if may_raise:
                cx.require(b.op("or", b.is_finite(result), b.op("uno", values[0], values[-1])))
            return Scalar(bool if result.type is BOOL else float, (result,))

        return by_cases(cx, each_case, operands)

    return lower


for _function, _compute in (_TOTAL | _PARTIAL).items():
    rule(Kind.OTHER, _function)(_on_doubles(_compute, _function in _PARTIAL))
rule(Kind.OTHER, math.floor)(rounding("floor"))
rule(Kind.OTHER, math.ceil)(rounding("ceil"))
