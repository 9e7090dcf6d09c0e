"""Random numbers from the program's own generator, so that the stream and the final state are the same.

NumPy exports its distributions as C functions.
"""

from __future__ import annotations

import inspect
import sys
from typing import Any

import numpy as np

from frametools.machine.ir.model import F64, I32, I64, TRUE, Value, constant
from frametools.machine.rules.arrays.base.values import Array
from frametools.machine.rules.arrays.base.writer import ArrayWriter
from frametools.machine.rules.arrays.creating.constructors import shape_of
from frametools.machine.rules.arrays.loops.nests import store
from frametools.machine.rules.numbers.arithmetic import libm
from frametools.machine.rules.numbers.draws import (
    PYTHON_DRAWS,
    Draw,
    double_of,
    integer_range,
    positive_double,
    python_float,
)
from frametools.machine.rules.numbers.table import check_arguments
from frametools.machine.values import Handle, Scalar, Unsupported
from frametools.native.system.foreign import exported_function

_NEXT_DOUBLE = 3  # the word of NumPy's `bitgen_t` that has that function. The first has its argument.
_HAS_SPARE, _SPARE = 6, 7  # the words just after it in a `RandomState`, for a normal number that is left over
_MOST_DRAWS = 4096
_LARGEST_MEAN = 1e18  # NumPy refuses a Poisson distribution whose results might not fit 64 bits.


def _distribution(w: ArrayWriter, name: str, *args: Any, gives: Any = F64) -> Value:
    address = exported_function(sys.modules["numpy.random._generator"].__file__ or "", f"random_{name}")
    if address is None:
        raise Unsupported("this build of NumPy doesn't export its distributions")
    w.begin_writing()
    return w.b.call(address, *args, gives=gives)


def _unit(w: ArrayWriter, state: Value) -> Scalar:
    w.begin_writing()
    return python_float(w.b.call(w.b.load(I64, state, _NEXT_DOUBLE), w.b.load(I64, state), gives=F64))


def _uniform(w: ArrayWriter, state: Value, low: Any = 0.0, high: Any = 1.0) -> Scalar:
    start = double_of(w, low)
    width = positive_double(w, python_float(w.b.op("fsub", double_of(w, high), start)))
    return python_float(_distribution(w, "uniform", state, start, width))


def _integers(kind: type, is_masked: bool) -> Draw:
    def draw(w: ArrayWriter, state: Value, low: Any, high: Any = None) -> Scalar:
        (start, count), cell = integer_range(w, low, high), w.scratch(8)
        _distribution(
            w, "bounded_uint64_fill", state, start, w.b.sub(count, 1), 1, int(is_masked), cell, gives=I64
        )
        return Scalar(kind, (w.b.load(I64, cell),))

    return draw


def _poisson(w: ArrayWriter, state: Value, lam: Any = 1.0) -> Scalar:
    mean = positive_double(w, lam)
    w.require(w.b.op("olt", mean, _LARGEST_MEAN))
    return Scalar(int, (_distribution(w, "poisson", state, mean, gives=I64),))


def _shifted(name: str) -> Draw:
    return lambda w, state, loc=0.0, scale=1.0: python_float(
        _distribution(w, name, state, double_of(w, loc), positive_double(w, scale))
    )


def _legacy_normal(w: ArrayWriter, state: Value, loc: Any = 0.0, scale: Any = 1.0) -> Scalar:
    start, width = double_of(w, loc), positive_double(w, scale)
    return python_float(w.b.op("fadd", start, w.b.op("fmul", width, _legacy_gauss(w, state).value)))


def _legacy_gauss(w: ArrayWriter, state: Value) -> Scalar:
    """Marsaglia's polar method. It gives two numbers, and `RandomState` keeps one for the next call."""
    b = w.b
    w.begin_writing()
    result, flag = b.variable(F64, b.load(F64, state, _SPARE)), b.load(I32, state, _HAS_SPARE)
    b.store(constant(0, F64), state, _SPARE)
    b.store(b.op("zext", b.eq(flag, 0), to=I32), state, _HAS_SPARE)
    with b.when(b.eq(flag, 0)), b.leavable(repeats=True) as search:
        x, y = (b.op("fsub", b.op("fmul", _unit(w, state).value, 2), 1) for _ in range(2))
        square = b.op("fadd", b.op("fmul", x, x), b.op("fmul", y, y))
        with b.when(b.op("and", b.op("olt", square, 1), b.op("une", square, 0))):
            factor = b.op("sqrt", b.op("fdiv", b.op("fmul", libm(b, "log", square), -2), square))
            b.store(b.op("fmul", factor, x), state, _SPARE)
            b.set(result, b.op("fmul", factor, y))
            b.break_if(TRUE, search)
    return python_float(b.get(result))


# By the kind of generator, and then by the method.
DRAWS: dict[str, dict[str, Any]] = {
    "Generator": {
        "random": _unit,
        "uniform": _uniform,
        "integers": _integers(np.int64, is_masked=False),
        "standard_normal": lambda w, state: python_float(_distribution(w, "standard_normal", state)),
        "standard_exponential": lambda w, state: python_float(
            _distribution(w, "standard_exponential", state)
        ),
        "exponential": lambda w, state, scale=1.0: python_float(
            _distribution(w, "exponential", state, positive_double(w, scale))
        ),
        "gamma": lambda w, state, shape, scale=1.0: python_float(
            _distribution(w, "gamma", state, positive_double(w, shape), positive_double(w, scale))
        ),
        "beta": lambda w, state, a, b: python_float(
            _distribution(w, "beta", state, positive_double(w, a), positive_double(w, b))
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
    "Random": PYTHON_DRAWS,
}


def lower_draw(
    w: ArrayWriter, handle: Handle, method: Any, args: list[Any], kwargs: dict[str, Any]
) -> Scalar | Array:
    draw: Draw | None = DRAWS.get(handle.kind, {}).get(method)
    if draw is None:
        raise Unsupported(f"{getattr(method, '__name__', method)} has no lowering")
    # A fork would leave the lock of `np.random` held in the child, and threads would only queue for it.
    w.needs_gil |= handle.kind != "Generator"
    signature, size = inspect.signature(draw), kwargs.pop("size", None)
    if method in ("rand", "randn"):
        args, size = [], tuple(args) or None
    elif handle.kind != "Random" and len(args) == len(signature.parameters) - 1:
        size = args.pop()  # one more than the draw takes, after the writer and the state
    check_arguments(draw, method, w, handle, *args, **kwargs)
    if size is None:
        return draw(w, handle.address, *args, **kwargs)
    if method in ("integers", "randint", "poisson"):
        raise Unsupported("NumPy draws arrays of integers in another way")
    # The draw's checks give the same answer on each pass, so they fail before anything has been drawn.
    shape = shape_of(w, size)
    count = w.b.product(shape)
    w.prefer(w.b.between(1, count, _MOST_DRAWS), "NumPy draws this many as fast")
    result = w.allocate(np.dtype(float), shape, is_result=True)
    with w.b.count(0, count) as index:
        store(w.b, draw(w, handle.address, *args, **kwargs).parts, result.data, index, constant(8))
    return result
