"""Products of vectors and matrices. They call `matmul`'s loop, so BLAS gets what NumPy would give it."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from frametools.machine.ir.model import ONE, ZERO, constant
from frametools.machine.rules.arrays.base.table import Laziness, array_of, rule
from frametools.machine.rules.arrays.base.values import Array, Lazy, dtype_of, is_dense
from frametools.machine.rules.arrays.base.writer import ArrayWriter
from frametools.machine.rules.arrays.elementwise.ufuncs import apply, copied
from frametools.machine.rules.arrays.indexing.views import flattened
from frametools.machine.rules.arrays.loops.inner_loops import inner_loop
from frametools.machine.rules.arrays.loops.nests import Cursor, for_each, load, materialised, store
from frametools.machine.values import Number, Scalar, Unsupported


def _is_matrix(array: Array) -> bool:
    return len(array.shape) > 1


def matrices(w: ArrayWriter, *operands: Any) -> list[Array]:
    arrays = list(map(array_of, operands))
    if any(len(array.shape) > 2 or array.dtype.char != arrays[0].dtype.char for array in arrays):
        raise Unsupported("a product of stacks of matrices, or of different dtypes")
    return [materialised(w, array) for array in arrays]


@rule(Laziness.CONSUMER, operator.matmul, np.matmul)
def _matmul(w: ArrayWriter, x1: Any, x2: Any, /) -> Array | Scalar:
    b, (first, second) = w.b, matrices(w, x1, x2)
    dtype, shape = first.dtype, first.shape[:-1] + second.shape[1:]
    w.prefer(b.eq(first.shape[-1], second.shape[0]), "the shapes differ")
    # NumPy chooses between BLAS and its own loop by the strides, and an axis of one element may have any.
    matrix_sizes = [size for each in (first, second) if _is_matrix(each) for size in each.shape]
    w.prefer(b.all(b.op("ne", size, 1) for size in matrix_sizes if size != ONE))
    left = first if _is_matrix(first) else first.select_axes([None, 0])
    right = second if _is_matrix(second) else second.select_axes([0, None])
    result = w.allocate(dtype, shape, is_result=True) if shape else None
    strides = iter(result.strides if result else ())
    result_strides = [next(strides) if _is_matrix(each) else ZERO for each in (first, second)]
    data, sizes = result.data if result else w.scratch(dtype.itemsize), [*left.shape, right.shape[1]]
    w.charge(b.product(sizes))
    steps = [0, 0, 0, *left.strides, *right.strides, *result_strides]
    inner_loop(w, np.matmul, (dtype,) * 3).call(w, [left.data, right.data, data], [1, *sizes], steps)
    if result is None:
        scalar = Scalar(dtype.type, load(b, dtype, data))
        check_finite(w, scalar)
        return scalar
    check_finite(w, result)
    return result


def check_finite(w: ArrayWriter, result: Array | Scalar) -> None:
    """Otherwise NumPy may have something to warn of."""

    def visit(at: Cursor) -> None:
        w.prefer(w.b.all(map(w.b.is_finite, at.get(result))))

    if dtype_of(result).kind not in "fc":
        return
    if isinstance(result, Scalar):
        w.prefer(w.b.all(map(w.b.is_finite, result.parts)))
    else:
        result = result.as_reals(w.b) or result
        for_each(w, result.shape, result.order, [result], visit, is_shareable=False)


@rule(Laziness.CONSUMER, "dot")
def _dot(w: ArrayWriter, a: Any, b: Any) -> Array | Scalar:
    """It equals `matmul`, except that it copies what BLAS can't take, and treats one element as a scalar."""
    arrays = matrices(w, a, b)
    if arrays[0].dtype.kind not in "fc":
        return _matmul(w, *arrays)
    if any(_is_matrix(each) and (ONE in each.shape or not is_dense(w.b, each)) for each in arrays):
        raise Unsupported("NumPy copies such a matrix, or takes it for a vector")
    arrays = [materialised(w, copied(each)) if each.backwards else each for each in arrays]
    w.prefer(w.b.op("ne", arrays[1].shape[0], 1), "a product of single elements")
    return _matmul(w, *arrays)


@rule(Laziness.CONSUMER, np.linalg.norm)
def _norm(w: ArrayWriter, x: Any) -> Lazy | Number:
    (array,) = matrices(w, x)
    if array.dtype.kind != "f" or array.backwards:
        raise Unsupported("this norm has no lowering")
    if not is_dense(w.b, array):
        array = materialised(w, copied(array))
    vector = flattened(w, array.select_axes(array.order))
    return apply(w, np.sqrt, [_dot(w, vector, vector)])


@rule(Laziness.OTHER, np.cross)
def _cross(w: ArrayWriter, a: Any, b: Any) -> Array:
    builder, vectors = w.b, matrices(w, a, b)
    dtype = vectors[0].dtype
    if dtype.kind != "f" or any(_is_matrix(each) for each in vectors):
        raise Unsupported("only the cross product of two real vectors has a lowering")
    w.prefer(builder.all(builder.eq(each.shape[0], 3) for each in vectors), "the vectors aren't of three")
    x, y = (
        [load(builder, dtype, each.data, constant(n), each.strides[0])[0] for n in range(3)]
        for each in vectors
    )
    result = w.allocate(dtype, (constant(3),), is_result=True)
    for index, (i, j) in enumerate([(1, 2), (2, 0), (0, 1)]):
        part = builder.op("fsub", builder.op("fmul", x[i], y[j]), builder.op("fmul", x[j], y[i]))
        w.prefer(builder.is_finite(part))  # Otherwise NumPy may have something to warn of.
        store(builder, (part,), result.data, constant(index), constant(dtype.itemsize))
    return result


@rule(Laziness.LAZY, np.outer)
def _outer(w: ArrayWriter, a: Any, b: Any) -> Lazy | Number:
    first, second = (flattened(w, materialised(w, array_of(each))) for each in (a, b))
    if first.backwards or second.backwards:  # NumPy copies them first.
        first, second = (materialised(w, copied(each)) for each in (first, second))
    return apply(w, np.multiply, [first.select_axes([0, None]), second], np.outer)


@rule(Laziness.LAZY, "outer")
def _outer_by(w: ArrayWriter, ufunc: Any, a: Any, b: Any, /) -> Lazy | Number:
    first, second = (materialised(w, array_of(each)) for each in (a, b))
    if _is_matrix(first) or _is_matrix(second):
        raise Unsupported("an outer product of matrices")
    return apply(w, ufunc, [first.select_axes([0, None]), second])
