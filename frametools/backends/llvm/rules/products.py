"""Products of vectors and matrices.

`matmul`'s own loop is called, so BLAS is given what NumPy would give it.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from frametools.backends.llvm.context import Context
from frametools.backends.llvm.ir.model import ONE, ZERO, constant
from frametools.backends.llvm.rules.elementwise import apply, copied
from frametools.backends.llvm.rules.inner_loops import inner_loop
from frametools.backends.llvm.rules.nests import Cursor, for_each, load, materialised, store
from frametools.backends.llvm.rules.table import Kind, array_of, rule
from frametools.backends.llvm.rules.views import flattened
from frametools.backends.llvm.values import Array, Lazy, Number, Scalar, Unsupported, is_dense


def matrices(cx: Context, *operands: Any) -> list[Array]:
    arrays = list(map(array_of, operands))
    if any(len(array.shape) > 2 or array.dtype.char != arrays[0].dtype.char for array in arrays):
        raise Unsupported("a product of stacks of matrices, or of different dtypes")
    return [materialised(cx, array) for array in arrays]


@rule(Kind.CONSUMER, operator.matmul, np.matmul)
def _matmul(cx: Context, x1: Any, x2: Any, /) -> Array | Scalar:
    b, (first, second) = cx.b, matrices(cx, x1, x2)
    dtype, shape = first.dtype, first.shape[:-1] + second.shape[1:]
    cx.prefer(b.eq(first.shape[-1], second.shape[0]), "the shapes differ")
    # NumPy chooses between BLAS and its own loop by the strides, and an axis of one element may have any.
    cx.prefer(
        b.all(
            b.op("ne", size, 1)
            for each in (first, second)
            if each.shape[1:]
            for size in each.shape
            if size != ONE
        )
    )
    left = first if first.shape[1:] else first.select_axes([None, 0])
    right = second if second.shape[1:] else second.select_axes([0, None])
    result = cx.allocate(dtype, shape, tuple(range(len(shape))), is_result=True) if shape else None
    strides = iter(result.strides if result else ())
    result_strides = [next(strides) if each.shape[1:] else ZERO for each in (first, second)]
    data, sizes = result.data if result else cx.scratch(dtype.itemsize), [*left.shape, right.shape[1]]
    cx.charge(b.product(sizes))
    steps = [0, 0, 0, *left.strides, *right.strides, *result_strides]
    inner_loop(cx, np.matmul, (dtype,) * 3).call(cx, [left.data, right.data, data], [1, *sizes], steps)
    if result is None:
        scalar = Scalar(dtype.type, load(b, dtype, data))
        check_finite(cx, scalar)
        return scalar
    check_finite(cx, result)
    return result


def check_finite(cx: Context, result: Array | Scalar) -> None:
    """Otherwise NumPy may have something to warn of."""

    def visit(at: Cursor) -> None:
        cx.prefer(cx.b.all(map(cx.b.is_finite, at.get(result))))

    if result.dtype.kind not in "fc":
        return
    if isinstance(result, Scalar):
        cx.prefer(cx.b.all(map(cx.b.is_finite, result.parts)))
    else:
        result = result.as_reals(cx.b) or result
        for_each(cx, result.shape, result.order, [result], visit, is_shareable=False)


@rule(Kind.CONSUMER, "dot")
def _dot(cx: Context, a: Any, b: Any) -> Array | Scalar:
    """It equals `matmul`, except that it copies what BLAS can't take, and treats one element as a scalar."""
    arrays = matrices(cx, a, b)
    if arrays[0].dtype.kind not in "fc":
        return _matmul(cx, *arrays)
    if any(each.shape[1:] and (ONE in each.shape or not is_dense(cx.b, each)) for each in arrays):
        raise Unsupported("NumPy copies such a matrix, or takes it for a vector")
    arrays = [materialised(cx, copied(each)) if each.backwards else each for each in arrays]
    cx.prefer(cx.b.op("ne", arrays[1].shape[0], 1), "a product of single elements")
    return _matmul(cx, *arrays)


@rule(Kind.CONSUMER, np.linalg.norm)
def _norm(cx: Context, x: Any) -> Lazy | Number:
    (array,) = matrices(cx, x)
    if array.dtype.kind != "f" or array.backwards:
        raise Unsupported("this norm has no lowering")
    if not is_dense(cx.b, array):
        array = materialised(cx, copied(array))
    vector = flattened(cx, array.select_axes(array.order))
    return apply(cx, np.sqrt, [_dot(cx, vector, vector)])


@rule(Kind.OTHER, np.cross)
def _cross(cx: Context, a: Any, b: Any) -> Array:
    builder, vectors = cx.b, matrices(cx, a, b)
    dtype = vectors[0].dtype
    if dtype.kind != "f" or any(each.shape[1:] for each in vectors):
        raise Unsupported("only the cross product of two real vectors has a lowering")
    cx.prefer(builder.all(builder.eq(each.shape[0], 3) for each in vectors), "the vectors aren't of three")
    x, y = (
        [load(builder, dtype, each.data, constant(n), each.strides[0])[0] for n in range(3)]
        for each in vectors
    )
    result = cx.allocate(dtype, (constant(3),), (0,), is_result=True)
    for place, (i, j) in enumerate([(1, 2), (2, 0), (0, 1)]):
        part = builder.op("fsub", builder.op("fmul", x[i], y[j]), builder.op("fmul", x[j], y[i]))
        cx.prefer(builder.is_finite(part))  # Otherwise NumPy may have something to warn of.
        store(builder, (part,), result.data, constant(place), constant(dtype.itemsize))
    return result


@rule(Kind.LAZY, np.outer)
def _outer(cx: Context, a: Any, b: Any) -> Lazy | Number:
    first, second = (flattened(cx, materialised(cx, array_of(each))) for each in (a, b))
    if first.backwards or second.backwards:  # NumPy copies them first.
        first, second = (materialised(cx, copied(each)) for each in (first, second))
    return apply(cx, np.multiply, [first.select_axes([0, None]), second], np.outer)


@rule(Kind.LAZY, "outer")
def _outer_by(cx: Context, ufunc: Any, a: Any, b: Any, /) -> Lazy | Number:
    first, second = (materialised(cx, array_of(each)) for each in (a, b))
    if first.shape[1:] or second.shape[1:]:
        raise Unsupported("an outer product of matrices")
    return apply(cx, ufunc, [first.select_axes([0, None]), second])
