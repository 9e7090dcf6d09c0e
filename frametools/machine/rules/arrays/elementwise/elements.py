"""The ufuncs that are computed inline, on one element. They are those whose results IEEE 754 or C fixes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from frametools.machine.ir.builder import Builder
from frametools.machine.ir.model import FALSE, INTEGERS, TRUE, Value, constant, known
from frametools.machine.rules.arrays.base import probes
from frametools.machine.rules.arrays.base.values import Dtype
from frametools.machine.rules.arrays.base.witnesses import Event
from frametools.machine.rules.arrays.base.writer import ArrayWriter
from frametools.machine.rules.arrays.elementwise.casts import DOUBLE
from frametools.machine.rules.numbers.conversions import is_nonzero
from frametools.machine.rules.numbers.integers import floor_divmod, integer_power, safe_divisor
from frametools.machine.values import Parts


@dataclass
class Element:
    """One use of an operation."""

    w: ArrayWriter
    dtype: Dtype  # of its operands
    event: Event | None  # None for a comparison, which never warns

    @property
    def b(self) -> Builder:
        return self.w.b

    def rounded(self, name: str, *operands: Value) -> Value:
        """An operation that may overflow or be invalid. A quotient may be finite though its divisor isn't."""
        result = self.b.op(name, *operands)
        assert self.event is not None
        self.b.watch(self.w.witness_of(self.event), result, list(operands), 1 if name == "fdiv" else 2)
        return result


def float_event(
    w: ArrayWriter, function: Callable[..., Any], dtype: Dtype, arrange: Callable[..., Any]
) -> Event:
    """`arrange` makes the function's arguments of two arrays of one element."""
    return w.event(function, lambda *pair: arrange(*(each.astype(dtype) for each in pair)), [DOUBLE] * 2)


def _divmod(e: Element, x: Value, y: Value) -> tuple[Value, Value]:
    is_defined, y = safe_divisor(e.b, x, y, e.dtype.kind == "i")
    e.w.prefer(is_defined, "a division by zero")
    return floor_divmod(e.b, x, y) if e.dtype.kind == "i" else (e.b.op("udiv", x, y), e.b.op("urem", x, y))


def _power(e: Element, base: Value, exponent: Value) -> Value:
    b = e.b
    if e.dtype.kind == "i":
        e.w.prefer(b.le(0, exponent), "a negative exponent")
    if known(exponent) is not None:
        return integer_power(base, known(exponent) % (1 << exponent.type.bits), b.mul)
    result, factor, rest = (b.variable(base.type, start) for start in (1, base, exponent))
    with b.leavable(repeats=True) as loop:
        digits = b.get(rest)
        b.break_if(b.eq(digits, 0), loop)
        square, product = b.get(factor), b.get(result)
        b.set(result, b.select(b.eq(b.op("and", digits, 1), 0), product, b.mul(product, square)))
        b.set(factor, b.mul(square, square))
        b.set(rest, b.op("lshr", digits, 1))
    return b.get(result)


def _shift(e: Element, name: str, x: Value, y: Value) -> Value:
    bits = x.type.bits
    shifted = e.b.op(name, x, e.b.op("umin", y, bits - 1))
    return shifted if name == "ashr" else e.b.select(e.b.op("ult", y, bits), shifted, 0)


def _extreme(e: Element, ufunc: Any, x: Value, y: Value) -> Value:
    test = "olt" if probes.second_wins_a_tie(ufunc, e.dtype) else "ole"
    is_beyond = e.b.op(test, y, x) if ufunc is np.maximum else e.b.op(test, x, y)
    return e.b.select(e.b.op("or", is_beyond, e.b.is_nan(x)), x, y)


def _float_sign(e: Element, x: Value) -> Value:
    b, one = e.b, constant(1, x.type)
    return b.select(b.op("oeq", x, 0), 0, b.select(b.is_nan(x), x, b.op("copysign", one, x)))


def _is_infinite(e: Element, x: Value) -> Value:
    return e.b.op("oeq", e.b.op("fabs", x), np.inf)


def _plain(name: str) -> Callable[..., Value]:
    return lambda e, *operands: e.b.op(name, *operands)


def _rounded(name: str) -> Callable[..., Value]:
    return lambda e, *operands: e.rounded(name, *operands)


def _swapped(name: str) -> Callable[..., Value]:
    return lambda e, x, y: e.b.op(name, y, x)


def _logical(name: str) -> Callable[..., Value]:
    return lambda e, x, y: e.b.op(name, is_nonzero(e.b, (x,)), is_nonzero(e.b, (y,)))


def _same(e: Element, x: Value) -> Value:
    return x


# By the ufunc's name, and then by the kinds of dtype.
_REAL: dict[str, dict[str, Callable[..., Value]]] = {
    "add": {"iu": _plain("add"), "b": _plain("or"), "f": _rounded("fadd")},
    "subtract": {"iu": _plain("sub"), "f": _rounded("fsub")},
    "multiply": {"iu": _plain("mul"), "b": _plain("and"), "f": _rounded("fmul")},
    "divide": {"f": _rounded("fdiv")},
    "floor_divide": {"iu": lambda e, x, y: _divmod(e, x, y)[0]},
    "remainder": {"iu": lambda e, x, y: _divmod(e, x, y)[1]},
    "power": {"iu": _power},
    "square": {"iu": lambda e, x: e.b.mul(x, x), "f": lambda e, x: e.rounded("fmul", x, x)},
    "sqrt": {"f": _rounded("sqrt")},
    "reciprocal": {"f": lambda e, x: e.rounded("fdiv", constant(1, x.type), x)},
    "negative": {"iu": lambda e, x: e.b.sub(0, x), "f": _plain("fneg")},
    "positive": {"iuf": _same},
    "conjugate": {"iuf": _same},
    "absolute": {"bu": _same, "i": lambda e, x: e.b.op("smax", x, e.b.sub(0, x)), "f": _plain("fabs")},
    "fabs": {"f": _plain("fabs")},
    "copysign": {"f": _plain("copysign")},
    "sign": {
        "i": lambda e, x: e.b.op("smax", e.b.op("smin", x, 1), -1),
        "u": lambda e, x: e.b.op("umin", x, 1),
        "f": _float_sign,
    },
    "floor": {"iu": _same, "f": _plain("floor")},
    "ceil": {"iu": _same, "f": _plain("ceil")},
    "trunc": {"iu": _same, "f": _plain("ftrunc")},
    "rint": {"f": _plain("rint")},
    "maximum": {
        "b": _plain("or"),
        "i": _plain("smax"),
        "u": _plain("umax"),
        "f": lambda e, x, y: _extreme(e, np.maximum, x, y),
    },
    "minimum": {
        "b": _plain("and"),
        "i": _plain("smin"),
        "u": _plain("umin"),
        "f": lambda e, x, y: _extreme(e, np.minimum, x, y),
    },
    "equal": {"biu": _plain("eq"), "f": _plain("oeq")},
    "not_equal": {"biu": _plain("ne"), "f": _plain("une")},
    "less": {"i": _plain("slt"), "bu": _plain("ult"), "f": _plain("olt")},
    "less_equal": {"i": _plain("sle"), "bu": _plain("ule"), "f": _plain("ole")},
    "greater": {"i": _swapped("slt"), "bu": _swapped("ult"), "f": _swapped("olt")},
    "greater_equal": {"i": _swapped("sle"), "bu": _swapped("ule"), "f": _swapped("ole")},
    "bitwise_and": {"biu": _plain("and")},
    "bitwise_or": {"biu": _plain("or")},
    "bitwise_xor": {"biu": _plain("xor")},
    "invert": {"biu": lambda e, x: e.b.op("xor", x, -1)},
    "left_shift": {"iu": lambda e, x, y: _shift(e, "shl", x, y)},
    "right_shift": {
        "i": lambda e, x, y: _shift(e, "ashr", x, y),
        "u": lambda e, x, y: _shift(e, "lshr", x, y),
    },
    "logical_and": {"biuf": _logical("and")},
    "logical_or": {"biuf": _logical("or")},
    "logical_xor": {"biuf": _logical("xor")},
    "logical_not": {"biuf": lambda e, x: e.b.not_(is_nonzero(e.b, (x,)))},
    "isnan": {"biu": lambda e, x: FALSE, "f": lambda e, x: e.b.is_nan(x)},
    "isinf": {"biu": lambda e, x: FALSE, "f": _is_infinite},
    "isfinite": {"biu": lambda e, x: TRUE, "f": lambda e, x: e.b.is_finite(x)},
    "signbit": {"f": lambda e, x: e.b.lt(e.b.op("bitcast", x, to=INTEGERS[x.type.bits // 8]), 0)},
}
_COMPLEX: dict[str, Callable[..., Parts]] = {
    "add": lambda e, x, y: tuple(e.rounded("fadd", *pair) for pair in zip(x, y, strict=True)),
    "subtract": lambda e, x, y: tuple(e.rounded("fsub", *pair) for pair in zip(x, y, strict=True)),
    "negative": lambda e, x: tuple(e.b.op("fneg", part) for part in x),
    "positive": lambda e, x: x,
    "conjugate": lambda e, x: (x[0], e.b.op("fneg", x[1])),
    "equal": lambda e, x, y: (e.b.all(e.b.op("oeq", *pair) for pair in zip(x, y, strict=True)),),
    "not_equal": lambda e, x, y: (e.b.any(e.b.op("une", *pair) for pair in zip(x, y, strict=True)),),
}
HAS_CHECKS = frozenset({np.floor_divide, np.remainder, np.power})


def inline(e: Element, ufunc: Any, dtypes: tuple[Dtype, ...]) -> Callable[..., Parts] | None:
    """A function from one element of each operand to one of the result, if the ufunc's loop has one here."""
    name, kind = ufunc.__name__, dtypes[0].kind
    if getattr(np, name, None) is not ufunc or any(dtype != dtypes[0] for dtype in dtypes[:-1]):
        return None
    if kind == "c":
        return (lambda *operands: _COMPLEX[name](e, *operands)) if name in _COMPLEX else None
    may_tie = kind == "f" and ufunc in (np.maximum, np.minimum)
    if may_tie and probes.second_wins_a_tie(ufunc, dtypes[0]) is None:
        return None
    for kinds, compute in _REAL.get(name, {}).items():
        if kind in kinds:
            return lambda *operands: (compute(e, *(parts[0] for parts in operands)),)
    return None
