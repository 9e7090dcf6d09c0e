"""Views, and questions about a shape. None of them touches an element."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from frametools.machine.ir.builder import Builder
from frametools.machine.ir.model import ONE, ZERO, Value, constant, known
from frametools.machine.rules.arrays.base.table import Laziness, array_of, axes_of, one_axis, rule
from frametools.machine.rules.arrays.base.values import (
    Array,
    Lazy,
    are_joined,
    c_order,
    dense_strides,
    is_dense,
    is_row_major,
    long_axes,
)
from frametools.machine.rules.arrays.base.writer import ArrayWriter
from frametools.machine.rules.arrays.elementwise.ufuncs import copied
from frametools.machine.rules.numbers.conversions import as_index
from frametools.machine.rules.numbers.mixed import by_cases
from frametools.machine.runtime.layout import INDEX_BITS
from frametools.machine.values import LARGEST_SIZE, Number, Scalar, Unsupported


def view_of(w: ArrayWriter, array: Any) -> Array:
    if not isinstance(array, Array):
        raise Unsupported("an operand that is no array")
    return replace(array, owner=w.b.op("or", w.b.op("and", array.owner, INDEX_BITS), w.new_view_number()))


def checked_index(w: ArrayWriter, index: Value, size: Value, is_soft: bool = False) -> Value:
    b = w.b
    is_negative = b.lt(index, 0)
    position = index if known(is_negative) == 0 else b.select(is_negative, b.add(index, size), index)
    (w.prefer if is_soft else w.require)(b.op("ult", position, size))
    return position


def _clamped(b: Builder, bound: Value, size: Value, low: int, high: Value) -> Value:
    is_negative = b.lt(bound, 0)
    if known(is_negative) == 0:
        return b.op("smin", bound, high)
    return b.select(
        is_negative, b.op("smax", b.add(b.assume(bound, -(2**63), -1), size), low), b.op("smin", bound, high)
    )


def _sliced(w: ArrayWriter, part: slice, size: Value) -> tuple[Value, Value, Value]:
    """The first position, the number of positions, and the step."""
    b = w.b
    start, stop, step = (
        None if each is None else as_index(w, each) for each in (part.start, part.stop, part.step)
    )
    step = step or ONE
    is_backwards = step.bounds[1] < 0
    w.require(b.between(-LARGEST_SIZE, step, -1) if is_backwards else b.between(1, step, LARGEST_SIZE))
    if is_backwards:
        last = b.sub(size, 1)
        start = last if start is None else _clamped(b, start, size, -1, last)
        stop = constant(-1) if stop is None else _clamped(b, stop, size, -1, last)
    else:
        start = ZERO if start is None else _clamped(b, start, size, 0, size)
        stop = size if stop is None else _clamped(b, stop, size, 0, size)
    distance = b.op("smax", b.sub(start, stop) if is_backwards else b.sub(stop, start), 0)
    stride = b.assume(b.sub(0, step) if is_backwards else step, 1, LARGEST_SIZE)
    return start, b.assume(b.op("udiv", b.add(distance, b.sub(stride, 1)), stride), 0, size.bounds[1]), step


def indexed(w: ArrayWriter, array: Array, parts: Sequence[Any]) -> Array:
    """Basic indexing. With an integer for each axis, it gives an array with no axes."""
    b, missing = w.b, len(array.shape) - sum(1 for part in parts if part is not None and part is not ...)
    dots = [index for index, part in enumerate(parts) if part is Ellipsis]
    if missing < 0 or len(dots) > 1:
        raise Unsupported("too many indices")
    at = dots[0] if dots else len(parts)
    data, shape, strides, backwards = array.data, list(array.shape), list(array.strides), set(array.backwards)
    kept: list[int | None] = []
    axes = iter(range(len(shape)))
    for part in [*parts[:at], *[slice(None)] * missing, *parts[at + 1 :]]:
        if part is None:
            kept.append(None)
            continue
        axis = next(axes)
        if type(part) is slice:
            start, shape[axis], step = _sliced(w, part, shape[axis])
            kept.append(axis)
            if step.bounds[1] < 0:
                backwards ^= {axis}
        else:
            start, step = checked_index(w, as_index(w, part), shape[axis]), ONE
        data = b.add(data, b.mul(start, strides[axis]))
        strides[axis] = b.mul(strides[axis], step)
    whole = replace(
        array, data=data, shape=tuple(shape), strides=tuple(strides), backwards=frozenset(backwards)
    )
    return view_of(w, whole).select_axes(kept)


@rule(Laziness.VIEW, ".shape", np.shape)
def _shape(w: ArrayWriter, a: Any) -> tuple[Scalar, ...]:
    return tuple(Scalar(int, (size,)) for size in array_of(a).shape)


@rule(Laziness.VIEW, ".size", np.size)
def _size(w: ArrayWriter, a: Any) -> Scalar:
    return Scalar(int, (w.b.product(array_of(a).shape),))


@rule(Laziness.VIEW, len)
def _length(w: ArrayWriter, a: Any, /) -> Scalar:
    return Scalar(int, array_of(a).shape[:1])


@rule(Laziness.VIEW, ".T", np.transpose)
def _transpose(w: ArrayWriter, a: Any, axes: Any = None) -> Array:
    view = view_of(w, a)
    order = range(len(view.shape))[::-1] if axes is None else axes_of(axes, len(view.shape))
    if len(order) != len(view.shape):
        raise Unsupported("such axes")
    return view.select_axes(order)


@rule(Laziness.VIEW, "transpose")
def _transpose_method(w: ArrayWriter, a: Any, /, *axes: Any) -> Array:
    return _transpose(w, a, axes) if len(axes) > 1 else _transpose(w, a, *axes)


@rule(Laziness.VIEW, "swapaxes", np.swapaxes)
def _swap_axes(w: ArrayWriter, a: Any, axis1: Any, axis2: Any) -> Array:
    view = view_of(w, a)
    axes = list(range(len(view.shape)))
    (first,), (second,) = axes_of(axis1, len(axes)), axes_of(axis2, len(axes))
    axes[first], axes[second] = second, first
    return view.select_axes(axes)


@rule(Laziness.VIEW, np.flip)
def _flip(w: ArrayWriter, m: Any, axis: Any = None) -> Array:
    view = view_of(w, m)
    every = range(len(view.shape))
    flipped = every if axis is None else axes_of(axis, len(every))
    return indexed(w, view, [slice(None, None, -1 if each in flipped else 1) for each in every])


@rule(Laziness.VIEW, "reshape")
def _reshape_method(w: ArrayWriter, a: Any, /, *shape: Any) -> Array:
    return _reshape(w, a, shape[0] if len(shape) == 1 else shape)


@rule(Laziness.VIEW, np.reshape)
def _reshape(w: ArrayWriter, a: Any, /, shape: Any) -> Array:
    b, view = w.b, view_of(w, a)
    if not is_row_major(view) or not is_dense(b, view) or shape == ():
        raise Unsupported("NumPy may copy the array")
    sizes = [as_index(w, each) for each in (shape if type(shape) in (tuple, list) else [shape])]
    total, rest = b.product(view.shape), ONE
    free = [axis for axis, size in enumerate(sizes) if known(size) == -1][:1]
    for axis, size in enumerate(sizes):
        if axis not in free:
            w.require(
                b.op("and", b.between(0, size, LARGEST_SIZE), b.not_(b.op("smul_overflows", rest, size)))
            )
            rest = b.mul(rest, size)
    for axis in free:
        w.require(b.lt(0, rest))
        sizes[axis] = b.op("udiv", total, rest)
    w.require(b.eq(b.product(sizes), total))
    new, order = tuple(b.assume(size, 0, LARGEST_SIZE) for size in sizes), c_order(sizes)
    strides = dense_strides(b, view.dtype, new, order)
    return replace(view, shape=new, strides=strides, order=order, backwards=frozenset())


@rule(Laziness.VIEW, "ravel", np.ravel)
def _ravel(w: ArrayWriter, a: Any) -> Array:
    return _reshape(w, a, -1)


def flattened(w: ArrayWriter, array: Array) -> Array:
    """All of its elements in C order, as one axis. The result may be a copy."""
    axes = long_axes(array)
    if not is_row_major(array) or not are_joined(w.b, array, axes):
        raise Unsupported("NumPy copies the array")
    last = axes[-1] if axes else len(array.shape) - 1
    return replace(array.select_axes([last]), shape=(w.b.product(array.shape),))


@rule(Laziness.LAZY, "flatten")
def _flatten(w: ArrayWriter, a: Any, /) -> Lazy:
    return copied(flattened(w, view_of(w, a)))


def _part(w: ArrayWriter, value: Any, number: int) -> Array | Number:
    def of_scalar(scalar: Scalar) -> Scalar:
        if scalar.family not in "fc":
            raise Unsupported("a part of an integer")
        parts = *scalar.parts, constant(0, scalar.value.type)  # A real number's imaginary part is zero.
        return Scalar(type(scalar.kind(1).real), (parts[number],))

    if not isinstance(value, Array):
        return by_cases(w, of_scalar, [value])
    if value.dtype.kind != "c":
        raise Unsupported("a part of a real array")
    dtype = np.dtype(value.dtype.char.lower())
    return replace(view_of(w, value), dtype=dtype, data=w.b.add(value.data, number * dtype.itemsize))


@rule(Laziness.VIEW, ".real", np.real)
def _real(w: ArrayWriter, val: Any) -> Array | Number:
    return _part(w, val, 0)


@rule(Laziness.VIEW, ".imag", np.imag)
def _imaginary(w: ArrayWriter, val: Any) -> Array | Number:
    return _part(w, val, 1)


@rule(Laziness.VIEW, np.expand_dims)
def _expand_dims(w: ArrayWriter, a: Any, axis: Any) -> Array:
    view = view_of(w, a)
    axes: list[int | None] = list(range(len(view.shape)))
    axes.insert(one_axis(axis, len(axes) + 1, "several new axes"), None)
    return view.select_axes(axes)
