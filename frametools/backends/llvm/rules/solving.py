"""Small linear systems, through the loops of LAPACK calls that `np.linalg` itself uses."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg

from frametools.backends.llvm.context import Context
from frametools.backends.llvm.rules.inner_loops import inner_loop
from frametools.backends.llvm.rules.products import check_finite, matrices
from frametools.backends.llvm.rules.table import Kind, rule
from frametools.backends.llvm.values import Array, Unsupported

_LARGEST = 64  # rows or columns. Beside more work than that, a call-out costs nothing.
_WORK = 5000


@rule(Kind.CONSUMER, np.linalg.inv)
def _invert(cx: Context, a: Any) -> Array:
    return _run(cx, _umath_linalg.inv, matrices(cx, a))


@rule(Kind.CONSUMER, np.linalg.solve)
def _solve(cx: Context, a: Any, b: Any) -> Array:
    operands = matrices(cx, a, b)
    return _run(cx, _umath_linalg.solve if operands[1].shape[1:] else _umath_linalg.solve1, operands)


def _run(cx: Context, ufunc: Any, operands: list[Array]) -> Array:
    """The result has the shape of the last operand."""
    b, square, last = cx.b, operands[0], operands[-1]
    if square.dtype.char not in "dD" or len(square.shape) != 2:
        raise Unsupported("a system that NumPy converts or refuses")
    if cx.expected_size > _LARGEST**2:
        raise Unsupported("a large system is all LAPACK's work")
    cx.prefer(b.all(b.eq(size, last.shape[0]) for size in square.shape), "the shapes differ")
    cx.prefer(b.all(b.between(1, size, _LARGEST) for size in last.shape), "an empty or a large system")
    result = cx.allocate(last.dtype, last.shape, tuple(range(len(last.shape))), is_result=True)
    arrays = [*operands, result]
    sizes = [1, *(last.shape if operands[1:] else last.shape[:1])]
    steps = [*[0] * len(arrays), *(stride for each in arrays for stride in each.strides)]
    cx.charge(b.add(b.mul(b.product(square.shape), _LARGEST), _WORK))
    inner_loop(cx, ufunc, (last.dtype,) * len(arrays)).call(cx, [each.data for each in arrays], sizes, steps)
    check_finite(cx, result)  # The loop answers a singular matrix with NaNs, and NumPy then raises.
    return result
