"""Writes to arrays. As in NumPy, all of the source is read before any of the target is written."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from frametools.machine.ir.builder import Builder
from frametools.machine.ir.model import FALSE, ONE, TRUE, Value
from frametools.machine.rules.arrays.base.values import (
    Addresses,
    Array,
    Dtype,
    Lazy,
    Operand,
    Shape,
    dense_strides,
    dtype_of,
    gathered,
    leaves,
    padded,
)
from frametools.machine.rules.arrays.base.writer import ArrayWriter
from frametools.machine.rules.arrays.elementwise.casts import cast, convert, in_range
from frametools.machine.rules.arrays.elementwise.ufuncs import apply, given, is_stretched, stretched
from frametools.machine.rules.arrays.loops.nests import fill, materialised, may_leave
from frametools.machine.rules.numbers.conversions import widened
from frametools.machine.rules.numbers.mixed import to_scalar
from frametools.machine.values import Number, Scalar, Unsupported


def writeable(target: Any) -> Array:
    if not isinstance(target, Array) or not target.is_writeable:
        raise Unsupported("the target is no array that can be written")
    return target


def assigned(w: ArrayWriter, value: Any, dtype: Dtype) -> Operand:
    """Converts as an assignment does. A number that doesn't fit is left to NumPy, to wrap or to refuse."""

    def lower(scalar: Scalar) -> Scalar:
        if dtype.kind in "iu" and scalar.family in "iu" and not np.can_cast(dtype_of(scalar), dtype):
            w.prefer(in_range(w.b, widened(w, scalar), dtype), "an integer that the dtype can't hold")
        return convert(w, scalar, dtype)

    source = given(value)
    return to_scalar(w, lower, source) if isinstance(source, Number) else cast(w, source, dtype)


def fitted(w: ArrayWriter, source: Operand, shape: Shape) -> Operand:
    """The source, which has to broadcast to the shape."""
    if isinstance(source, Scalar):
        return source
    if len(source.shape) > len(shape):
        extra = len(source.shape) - len(shape)
        w.prefer(w.b.all(w.b.eq(size, 1) for size in source.shape[:extra]), "the shapes differ")
        source = materialised(w, source).select_axes(range(extra, len(source.shape)))
    pairs = zip(source.shape[::-1], shape[::-1], strict=False)
    w.prefer(w.b.all(w.b.eq(size, other) for size, other in pairs if size != ONE), "the shapes differ")
    return stretched(w, source, shape)


def _extent(b: Builder, array: Array) -> tuple[Value, Value]:
    """Its lowest address, and the one after its highest. For an empty array they mean nothing."""
    low, high = array.data, b.add(array.data, array.dtype.itemsize)
    for axis, (size, stride) in enumerate(zip(array.shape, array.strides, strict=True)):
        reach = b.mul(b.sub(size, 1), stride)
        low, high = (b.add(low, reach), high) if axis in array.backwards else (low, b.add(high, reach))
    return low, high


def _is_same(b: Builder, target: Array, array: Array) -> Value:
    """Whether each element is at the same address as the one of the target that it is used for."""
    if array.dtype.itemsize != target.dtype.itemsize or is_stretched(array, target.shape):
        return FALSE
    strides = zip(target.shape, target.strides, padded(array, len(target.shape)).strides, strict=True)
    return b.all(
        [b.eq(target.data, array.data), *(b.eq(mine, its) for size, mine, its in strides if size != ONE)]
    )


def conflicts(b: Builder, target: Array, sources: Sequence[Operand], is_in_step: bool = True) -> Value:
    """Whether writing the target might change an element of a source before it is read."""
    indirect = gathered(*sources)
    result: Value = FALSE
    for array in [each for each in leaves(*sources) if not isinstance(each, Addresses)] + indirect:
        if None not in (array.root, target.root) and array.root != target.root:
            continue
        is_same = _is_same(b, target, array) if is_in_step and array not in indirect else FALSE
        if is_same != TRUE:
            (low, high), (other_low, other_high) = _extent(b, target), _extent(b, array)
            result = b.op(
                "or", result, b.all([b.lt(low, other_high), b.lt(other_low, high), b.not_(is_same)])
            )
    return result


def needs_a_copy(w: ArrayWriter, source: Operand) -> bool:
    """Whether computing the source may end the statement, so that it must come before the first write."""
    return isinstance(source, Lazy) and (w.is_strict or may_leave(source))


def assign(w: ArrayWriter, target: Array, source: Operand) -> None:
    """The source has the target's dtype."""
    b = w.b
    source = fitted(w, source, target.shape)
    if isinstance(source, Array) and _is_same(b, target, source) == TRUE:
        return  # It is the store that ends `a[1:] += b`.
    is_staged = TRUE if needs_a_copy(w, source) else conflicts(b, target, [source])
    if is_staged == FALSE:
        w.begin_writing()
        fill(w, target, source)
        return
    # One loop serves both cases. It writes to the target or to a temporary, whichever these variables say.
    dense = dense_strides(b, target.dtype, target.shape, target.order)
    strides = tuple(b.select(is_staged, *pair) for pair in zip(dense, target.strides, strict=True))
    data = b.variable(target.data.type, target.data)
    with b.when(is_staged):
        b.set(data, w.allocate(target.dtype, target.shape, target.order, is_last=True).data)
    first = replace(target, data=b.get(data), strides=strides)
    if is_staged != TRUE:
        w.begin_writing()
    fill(w, first, source)
    w.begin_writing()
    with b.when(is_staged):
        fill(w, target, replace(first, strides=dense))


def assign_value(w: ArrayWriter, target: Array, value: Any) -> None:
    if isinstance(value, Array) and len(target.shape) == 1 and value.shape:
        # Along one axis NumPy copies in place, forwards or backwards, which is right only for equal strides.
        is_alike = w.b.eq(value.strides[-1], target.strides[0]) if value.dtype == target.dtype else FALSE
        w.prefer(w.b.op("or", is_alike, w.b.not_(conflicts(w.b, target, [value], is_in_step=False))))
    assign(w, target, assigned(w, value, target.dtype))


def write_result(w: ArrayWriter, out: Any, result: Any) -> Array:
    """For `out=`, and for an operator that works in place."""
    target = writeable(out)
    if not isinstance(result, Lazy) or len(result.shape) > len(target.shape):
        raise Unsupported("the shapes differ")
    if not np.can_cast(result.dtype, target.dtype, "same_kind"):
        raise Unsupported("a cast that NumPy refuses")
    if result.loop is not None and target.backwards:
        raise Unsupported("NumPy rounds differently where a stride is negative")
    if result.loop is not None:  # It also has another loop for an output that an operand overlaps.
        direct = [each for each in result.operands if isinstance(each, Array)]
        w.prefer(w.b.not_(conflicts(w.b, target, direct)))
    assign(w, target, cast(w, result, target.dtype, warns=False))
    return target


def call_ufunc(w: ArrayWriter, ufunc: Any, *operands: Any, out: Any = None) -> Any:
    outputs = list(operands[ufunc.nin :])
    if out is not None:
        outputs += out if type(out) is tuple else [out]
    if len(outputs) > 1:
        raise Unsupported(f"{ufunc.__name__} has no lowering")
    result = apply(w, ufunc, operands[: ufunc.nin])
    return write_result(w, outputs[0], result) if outputs else result
