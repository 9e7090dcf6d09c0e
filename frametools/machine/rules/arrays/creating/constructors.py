"""New arrays."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from frametools.machine.ir.model import ONE, ZERO, Value, constant
from frametools.machine.rules.arrays.base.table import (
    Laziness,
    array_of,
    as_dtype,
    one_axis,
    rule,
)
from frametools.machine.rules.arrays.base.values import (
    INDEX,
    Addresses,
    Array,
    Dtype,
    Lazy,
    Operand,
    Order,
    Shape,
    c_order,
    dtype_of,
    is_row_major,
)
from frametools.machine.rules.arrays.base.writer import ArrayWriter
from frametools.machine.rules.arrays.elementwise.casts import cast
from frametools.machine.rules.arrays.elementwise.stores import assigned
from frametools.machine.rules.arrays.elementwise.ufuncs import agreed, converted, copied
from frametools.machine.rules.arrays.loops.nests import fill, materialised, store
from frametools.machine.rules.numbers.conversions import as_index
from frametools.machine.values import LARGEST_SIZE, Scalar, Unsupported, as_number, members_of

_LARGEST_ZEROED = 1 << 20  # bytes. For more, NumPy gets pages of zeros from the system without touching them.
_MOST_ITEMS = 64
_MOST_JOINED = 8  # arrays
_LARGEST_ITEM = 16  # bytes


def shape_of(w: ArrayWriter, shape: Any) -> Shape:
    sizes = [as_index(w, each) for each in (shape if type(shape) in (tuple, list) else [shape])]
    if not sizes:
        raise Unsupported("an array with no axes")
    w.prefer(w.b.all(w.b.between(0, size, LARGEST_SIZE) for size in sizes))
    result = tuple(w.b.assume(size, 0, LARGEST_SIZE) for size in sizes)
    total: Value = constant(_LARGEST_ITEM)
    for size in result:  # Nothing may be allocated for a lazy array, and yet NumPy would refuse such a shape.
        w.prefer(w.b.not_(w.b.op("smul_overflows", total, size)))
        total = w.b.mul(total, w.b.op("smax", size, 1))
    return result


def _filled(w: ArrayWriter, shape: Shape, dtype: Dtype, value: Any, order: Order = ()) -> Array | Lazy:
    order = order or c_order(shape)
    if value is None:
        return w.allocate(dtype, shape, order, is_result=True)
    return Lazy(dtype, shape, order, (assigned(w, as_number(value), dtype),), lambda parts: parts)


@rule(Laziness.OTHER, np.empty, np.ndarray)
def _empty(w: ArrayWriter, shape: Any, dtype: Any = None) -> Array | Lazy:
    return _filled(w, shape_of(w, shape), as_dtype(dtype), None)


@rule(Laziness.OTHER, np.zeros)
def _zeros(w: ArrayWriter, shape: Any, dtype: Any = None) -> Array | Lazy:
    sizes, dtype = shape_of(w, shape), as_dtype(dtype)
    is_small = w.b.le(w.b.product(sizes), _LARGEST_ZEROED // dtype.itemsize)
    w.prefer(is_small, "NumPy gets this many zeros without writing them")
    return _filled(w, sizes, dtype, 0)


@rule(Laziness.LAZY, np.ones)
def _ones(w: ArrayWriter, shape: Any, dtype: Any = None) -> Array | Lazy:
    return _filled(w, shape_of(w, shape), as_dtype(dtype), 1)


@rule(Laziness.OTHER, np.full)
def _full(w: ArrayWriter, shape: Any, fill_value: Any, dtype: Any = None) -> Array | Lazy:
    number = as_number(fill_value)
    dtype = agreed(lambda kind: [np.dtype(kind)], [number])[0] if dtype is None else as_dtype(dtype)
    return _filled(w, shape_of(w, shape), dtype, number)


def _like(value: Any) -> Callable[..., Array | Lazy]:
    def lower(w: ArrayWriter, a: Any, /, dtype: Any = None) -> Array | Lazy:
        model = array_of(a)
        return _filled(w, model.shape, model.dtype if dtype is None else as_dtype(dtype), value, model.order)

    return lower


for _function, _value in (np.empty_like, None), (np.zeros_like, 0), (np.ones_like, 1):
    rule(Laziness.OTHER, _function)(_like(_value))


@rule(Laziness.OTHER, np.full_like)
def _full_like(w: ArrayWriter, a: Any, fill_value: Any, dtype: Any = None) -> Array | Lazy:
    return _like(as_number(fill_value))(w, a, dtype)


def _positions(shape: Shape, start: Value, steps: Shape) -> Lazy:
    """The integers `start + index @ steps`. They are the addresses of an array that doesn't exist."""
    return copied(Addresses(INDEX, start, shape, steps, c_order(shape), ZERO, ZERO, root=object()))


@rule(Laziness.LAZY, np.arange)
def _arange(w: ArrayWriter, start: Any, stop: Any = None, /) -> Lazy:
    b, bounds = w.b, [0, start] if stop is None else [start, stop]
    if any(dtype_of(member) != INDEX for bound in bounds for member in members_of(as_number(bound))):
        raise Unsupported("a range of anything but integers")
    low, high = (as_index(w, bound) for bound in bounds)
    w.prefer(b.all(b.between(-LARGEST_SIZE // 2, bound, LARGEST_SIZE // 2) for bound in (low, high)))
    return _positions((b.assume(b.op("smax", b.sub(high, low), 0), 0, LARGEST_SIZE),), low, (ONE,))


@rule(Laziness.LAZY, np.eye, np.identity)
def _identity(w: ArrayWriter, n: Any, /, *, dtype: Any = None) -> Operand:
    offsets = _positions(shape_of(w, (n, n)), ZERO, (ONE, constant(-1)))
    is_diagonal = replace(copied(offsets), dtype=np.dtype(bool), compute=lambda parts: (w.b.eq(parts[0], 0),))
    return cast(w, is_diagonal, as_dtype(dtype))


def _items(nested: Any) -> tuple[tuple[int, ...], list[Any]]:
    """The shape of nested lists, and their numbers."""
    if type(nested) not in (tuple, list):
        return (), [as_number(nested)]
    parts = list(map(_items, nested))
    if len({shape for shape, _ in parts}) != 1:
        raise Unsupported("lists that are empty or ragged")
    return (len(parts), *parts[0][0]), [item for _, items in parts for item in items]


@rule(Laziness.OTHER, np.array)
def _array(w: ArrayWriter, source: Any, /, dtype: Any = None) -> Array | Lazy:
    if isinstance(source, Array):
        return copied(source if dtype is None else cast(w, source, as_dtype(dtype)))
    shape, items = _items(source)
    if not shape or len(items) > _MOST_ITEMS:
        raise Unsupported("an array with no axes, or with many items")
    if dtype is None:  # The items that always have one dtype must decide it alone.
        choices = [{dtype_of(member) for member in members_of(item)} for item in items]
        certain = [each for choice in choices if len(choice) == 1 for each in choice]
        dtype = np.result_type(*set().union(*choices))
        if not certain or np.result_type(*certain) != dtype:
            raise Unsupported("its dtype is known only at run time")
    dtype = as_dtype(dtype)
    scalars = [assigned(w, item, dtype) for item in items]
    result = w.allocate(dtype, tuple(map(constant, shape)), is_result=True)
    for index, scalar in enumerate(scalars):
        assert isinstance(scalar, Scalar)
        store(w.b, scalar.parts, result.data, constant(index), constant(dtype.itemsize))
    return result


@rule(Laziness.OTHER, np.asarray)
def _as_array(w: ArrayWriter, source: Any, /, dtype: Any = None) -> Array | Lazy:
    if isinstance(source, Array) and (dtype is None or as_dtype(dtype) is source.dtype):
        return source
    return _array(w, source, dtype)


def _section(w: ArrayWriter, array: Array, axis: int, start: Value, size: Value) -> Array:
    shape = (*array.shape[:axis], size, *array.shape[axis + 1 :])
    return replace(array, data=w.b.add(array.data, w.b.mul(start, array.strides[axis])), shape=shape)


@rule(Laziness.CONSUMER, np.roll)
def _roll(w: ArrayWriter, a: Any, shift: Any, axis: Any = None) -> Array:
    b, source = w.b, materialised(w, array_of(a))
    if axis is None and len(source.shape) > 1:
        raise Unsupported("a roll along several axes")
    along = one_axis(axis or 0, len(source.shape), "a roll along several axes")
    size, offset = source.shape[along], as_index(w, shift)
    moved = b.op("srem", offset, b.op("smax", size, 1))
    moved = b.assume(b.select(b.lt(moved, 0), b.add(moved, size), moved), 0, LARGEST_SIZE)
    rest, result = b.sub(size, moved), w.allocate(source.dtype, source.shape, source.order, is_result=True)
    for target_start, source_start, length in (moved, ZERO, rest), (ZERO, rest, moved):
        target = _section(w, result, along, target_start, length)
        fill(w, target, _section(w, source, along, source_start, length))
    return result


@rule(Laziness.CONSUMER, np.concatenate)
def _concatenate(w: ArrayWriter, arrays: Any, /, axis: Any = 0) -> Array:
    reason = "such a concatenation has no lowering"
    if type(arrays) not in (tuple, list) or not 0 < len(arrays) <= _MOST_JOINED:
        raise Unsupported(reason)
    b, parts = w.b, list(map(array_of, arrays))
    if not all(is_row_major(part) and len(part.shape) == len(parts[0].shape) for part in parts):
        raise Unsupported("arrays that aren't in C order")
    along = one_axis(axis, len(parts[0].shape), reason)
    (dtype,) = agreed(lambda *each: [np.result_type(*each)], parts)
    shape, starts = list(parts[0].shape), [ZERO]
    for part in parts:
        w.prefer(
            b.all(b.eq(*pair) for at, pair in enumerate(zip(shape, part.shape, strict=True)) if at != along)
        )
        starts.append(b.add(starts[-1], part.shape[along]))
    shape[along] = starts[-1]
    result = w.allocate(dtype, tuple(shape), is_result=True)
    for part, start in zip(parts, starts, strict=False):
        fill(w, _section(w, result, along, start, part.shape[along]), converted(w, part, dtype))
    return result


@rule(Laziness.CONSUMER, np.hstack)
def _side_by_side(w: ArrayWriter, tup: Any) -> Array:
    is_flat = type(tup) in (tuple, list) and len(tup) > 0 and len(array_of(tup[0]).shape) <= 1
    return _concatenate(w, tup, 0 if is_flat else 1)
