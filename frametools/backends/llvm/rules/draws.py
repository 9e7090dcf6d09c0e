"""Single random numbers, from the program's own generator, so that the stream and the final state are the
same.

NumPy exports its distributions as C functions. Python's Mersenne Twister is advanced in place, by
`next_word`.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from frametools.backends.llvm.context import Context
from frametools.backends.llvm.ir.model import F64, I32, I64, TRUE, Value, constant
from frametools.backends.llvm.rules.creation import shape_of
from frametools.backends.llvm.rules.nests import store
from frametools.backends.llvm.rules.numbers import as_index, to_scalar
from frametools.backends.llvm.rules.operators import real
from frametools.backends.llvm.rules.python_numbers import as_double, libm
from frametools.backends.llvm.runtime.helpers import helper
from frametools.backends.llvm.values import Array, Handle, Scalar, Unsupported, as_number, members_of
from frametools.native.foreign import exported_function

_NEXT_DOUBLE = 3  # the word of NumPy's `bitgen_t` that has that function. The first has its argument.
_MOST_DRAWS = 4096
_LARGEST_BOUND = 1 << 61
Draw = Callable[..., Scalar]


def _double(cx: Context, operand: Any) -> Value:
    return to_scalar(
        cx, lambda scalar: Scalar(float, (as_double(cx, real(scalar), is_exact=True),)), operand
    ).value


def _positive(cx: Context, operand: Any) -> Value:
    """Zero and NaN are allowed for some distributions and not for others, so they are left to NumPy."""
    value = _double(cx, operand)
    cx.require(cx.b.op("and", cx.b.op("olt", 0, value), cx.b.is_finite(value)))
    return value


def _distribution(cx: Context, name: str, *args: Any, gives: Any = F64) -> Value:
    address = exported_function(sys.modules["numpy.random._generator"].__file__ or "", f"random_{name}")
    if address is None:
        raise Unsupported("this build of NumPy doesn't export its distributions")
    cx.begin_writing()
    return cx.b.call(address, *args, gives=gives)


def _float(value: Value) -> Scalar:
    return Scalar(float, (value,))


def _unit(cx: Context, state: Value) -> Scalar:
    cx.begin_writing()
    return _float(cx.b.call(cx.b.load(I64, state, _NEXT_DOUBLE), cx.b.load(I64, state), gives=F64))


def _uniform(cx: Context, state: Value, low: Any = 0.0, high: Any = 1.0) -> Scalar:
    start = _double(cx, low)
    width = _positive(cx, _float(cx.b.op("fsub", _double(cx, high), start)))
    return _float(_distribution(cx, "uniform", state, start, width))


def _bounds(cx: Context, low: Any, high: Any) -> tuple[Value, Value]:
    """The least integer, and how many there are."""
    b = cx.b
    start, stop = (as_index(cx, each) for each in ((0, low) if high is None else (low, high)))
    cx.require(b.all([b.le(-_LARGEST_BOUND, start), b.lt(start, stop), b.le(stop, _LARGEST_BOUND)]))
    return start, b.sub(stop, start)


def _integers(kind: type, is_masked: bool) -> Draw:
    def draw(cx: Context, state: Value, low: Any, high: Any = None) -> Scalar:
        (start, count), cell = _bounds(cx, low, high), cx.scratch(8)
        _distribution(
            cx, "bounded_uint64_fill", state, start, cx.b.sub(count, 1), 1, int(is_masked), cell, gives=I64
        )
        return Scalar(kind, (cx.b.load(I64, cell),))

    return draw


def _poisson(cx: Context, state: Value, lam: Any = 1.0) -> Scalar:
    mean = _positive(cx, lam)
    cx.require(cx.b.op("olt", mean, 1e18))
    return Scalar(int, (_distribution(cx, "poisson", state, mean, gives=I64),))


def _shifted(name: str) -> Draw:
    return lambda cx, state, loc=0.0, scale=1.0: _float(
        _distribution(cx, name, state, _double(cx, loc), _positive(cx, scale))
    )


def _legacy_normal(cx: Context, state: Value, loc: Any = 0.0, scale: Any = 1.0) -> Scalar:
    start, width = _double(cx, loc), _positive(cx, scale)
    return _float(cx.b.op("fadd", start, cx.b.op("fmul", width, _legacy_gauss(cx, state).value)))


def _legacy_gauss(cx: Context, state: Value) -> Scalar:
    """Marsaglia's polar method.

    It gives two numbers, and `RandomState` keeps one just after its `bitgen_t`.
    """
    b, has_spare, spare = cx.b, 6, 7
    cx.begin_writing()
    result, flag = b.variable(F64, b.load(F64, state, spare)), b.load(I32, state, has_spare)
    b.store(constant(0, F64), state, spare)
    b.store(b.op("zext", b.eq(flag, 0), to=I32), state, has_spare)
    with b.when(b.eq(flag, 0)), b.repeat() as search:
        x, y = (b.op("fsub", b.op("fmul", _unit(cx, state).value, 2), 1) for _ in range(2))
        square = b.op("fadd", b.op("fmul", x, x), b.op("fmul", y, y))
        with b.when(b.op("and", b.op("olt", square, 1), b.op("une", square, 0))):
            factor = b.op("sqrt", b.op("fdiv", b.op("fmul", libm(b, "log", square), -2), square))
            b.store(b.op("fmul", factor, x), state, spare)
            b.set(result, b.op("fmul", factor, y))
            b.break_if(TRUE, search)
    return _float(b.get(result))


# Python's own


def _python_unit(cx: Context, state: Value) -> Scalar:
    b = cx.b
    cx.begin_writing()
    high, low = (b.op("lshr", b.call(helper("next_word"), b.frame, state), shift) for shift in (5, 6))
    return _float(b.op("fmul", b.op("sitofp", b.add(b.op("shl", high, 26), low), to=F64), 2.0**-53))


def _plain(cx: Context, *operands: Any) -> list[Value]:
    if any(member.kind not in (int, float) for each in operands for member in members_of(as_number(each))):
        raise Unsupported("NumPy's scalars would give the result their type")
    values = [_double(cx, each) for each in operands]
    cx.require(cx.b.all(cx.b.op("olt", cx.b.op("fabs", value), 2.0**52) for value in values))
    return values


def _python_uniform(cx: Context, state: Value, a: Any, b: Any) -> Scalar:
    low, high = _plain(cx, a, b)
    return _float(
        cx.b.op("fadd", low, cx.b.op("fmul", cx.b.op("fsub", high, low), _python_unit(cx, state).value))
    )


def _python_exponential(cx: Context, state: Value, lambd: Any) -> Scalar:
    b, rate = cx.b, _positive(cx, _float(_plain(cx, lambd)[0]))
    return _float(
        b.op("fdiv", b.op("fneg", libm(b, "log", b.op("fsub", 1, _python_unit(cx, state).value))), rate)
    )


def _python_range(
    cx: Context, state: Value, start: Any, stop: Any = None, /, is_inclusive: bool = False
) -> Scalar:
    """It takes as many bits as the count has, until they make a smaller number."""
    b = cx.b
    low, count = _bounds(cx, start, stop)
    count = b.add(count, int(is_inclusive))
    cx.require(b.lt(count, 1 << 32))
    cx.begin_writing()
    exponent = b.op("lshr", b.op("bitcast", b.op("sitofp", count, to=F64), to=I64), 52)
    result = b.variable(I64)
    with b.repeat() as search:
        b.set(
            result,
            bits := b.op("lshr", b.call(helper("next_word"), b.frame, state), b.sub(32 + 1022, exponent)),
        )
        b.break_if(b.lt(bits, count), search)
    return Scalar(int, (b.add(low, b.get(result)),))


# By the kind of generator, and then by the method.
DRAWS: dict[str, dict[str, Any]] = {
    "Generator": {
        "random": _unit,
        "uniform": _uniform,
        "integers": _integers(np.int64, is_masked=False),
        "standard_normal": lambda cx, state: _float(_distribution(cx, "standard_normal", state)),
        "standard_exponential": lambda cx, state: _float(_distribution(cx, "standard_exponential", state)),
        "exponential": lambda cx, state, scale=1.0: _float(
            _distribution(cx, "exponential", state, _positive(cx, scale))
        ),
        "gamma": lambda cx, state, shape, scale=1.0: _float(
            _distribution(cx, "gamma", state, _positive(cx, shape), _positive(cx, scale))
        ),
        "beta": lambda cx, state, a, b: _float(
            _distribution(cx, "beta", state, _positive(cx, a), _positive(cx, b))
        ),
        "poisson": _poisson,
        **{name: _shifted(name) for name in ("normal", "lognormal", "laplace", "logistic", "gumbel")},
    },
    "RandomState": {
        **dict.fromkeys(("random", "random_sample", "rand"), _unit),
        **dict.fromkeys(("randn", "standard_normal"), _legacy_gauss),
        "normal": _legacy_normal,
        "uniform": _uniform,
        "randint": _integers(int, is_masked=True),
    },
    "Random": {
        "random": _python_unit,
        "uniform": _python_uniform,
        "expovariate": _python_exponential,
        "randrange": lambda cx, state, start, stop=None, /: _python_range(cx, state, start, stop),
        "randint": lambda cx, state, a, b: _python_range(cx, state, a, b, is_inclusive=True),
    },
}


def lower_draw(
    cx: Context, handle: Handle, method: Any, args: list[Any], kwargs: dict[str, Any]
) -> Scalar | Array:
    draw: Draw | None = DRAWS.get(handle.kind, {}).get(method)
    if draw is None:
        raise Unsupported(f"{getattr(method, '__name__', method)} has no lowering")
    signature, size = inspect.signature(draw), kwargs.pop("size", None)
    if method in ("rand", "randn"):
        args, size = [], tuple(args) or None
    elif handle.kind != "Random" and len(args) == len(signature.parameters) - 1:
        size = args.pop()
    try:
        signature.bind(cx, handle, *args, **kwargs)
    except TypeError:
        raise Unsupported(f"{method} has no lowering with these arguments") from None
    if size is None:
        return draw(cx, handle.address, *args, **kwargs)
    if method in ("integers", "randint", "poisson"):
        raise Unsupported("NumPy draws arrays of integers in another way")
    # The draw's guards give the same answer on each pass, so they fail before anything has been drawn.
    shape = shape_of(cx, size)
    count = cx.b.product(shape)
    cx.prefer(cx.b.between(1, count, _MOST_DRAWS), "NumPy draws this many as fast")
    result = cx.allocate(np.dtype(float), shape, tuple(range(len(shape))), is_result=True)
    with cx.b.count(0, count) as index:
        store(cx.b, draw(cx, handle.address, *args, **kwargs).parts, result.data, index, constant(8))
    return result
