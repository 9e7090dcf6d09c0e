"""Small linear systems, through the loops of LAPACK calls that `np.linalg` itself uses."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg

from frametools.machine.rules.arrays.base.table import Laziness, rule
from frametools.machine.rules.arrays.base.values import Array
from frametools.machine.rules.arrays.base.writer import ArrayWriter
from frametools.machine.rules.arrays.loops.inner_loops import inner_loop
from frametools.machine.rules.arrays.reducing.products import check_finite, matrices
from frametools.machine.values import Unsupported

_LARGEST = 64  # rows or columns. Beside more work than that, a call-out costs nothing.
_WORK = 5000


@rule(Laziness.CONSUMER, np.linalg.inv)
def _invert(w: ArrayWriter, a: Any) -> Array:
    return _run(w, _umath_linalg.inv, matrices(w, a))


@rule(Laziness.CONSUMER, np.linalg.solve)
def _solve(w: ArrayWriter, a: Any, b: Any) -> Array:
    operands = matrices(w, a, b)
    return _run(w, _umath_linalg.solve if len(operands[1].shape) > 1 else _umath_linalg.solve1, operands)


def _run(w: ArrayWriter, ufunc: Any, operands: list[Array]) -> Array:
    """The result has the shape of the last operand."""
    b, square, last = w.b, operands[0], operands[-1]
    if square.dtype.char not in "dD" or len(square.shape) != 2:
        raise Unsupported("a system that NumPy converts or refuses")
    if w.expected_size > _LARGEST**2:
        raise Unsupported("a large system is all LAPACK's work")
    w.prefer(b.all(b.eq(size, last.shape[0]) for size in square.shape), "the shapes differ")
    w.prefer(b.all(b.between(1, size, _LARGEST) for size in last.shape), "an empty or a large system")
    result = w.allocate(last.dtype, last.shape, is_result=True)
    arrays = [*operands, result]
    sizes = [1, *(last.shape if len(operands) > 1 else last.shape[:1])]
    steps = [*[0] * len(arrays), *(stride for each in arrays for stride in each.strides)]
    w.charge(b.add(b.mul(b.product(square.shape), _LARGEST), _WORK))
    inner_loop(w, ufunc, (last.dtype,) * len(arrays)).call(w, [each.data for each in arrays], sizes, steps)
    check_finite(w, result)  # The loop answers a singular matrix with NaNs, and NumPy then raises.
    return result
