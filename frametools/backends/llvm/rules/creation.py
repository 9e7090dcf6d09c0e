"""New arrays."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from frametools.backends.llvm.context import Context
from frametools.backends.llvm.ir.model import ONE, ZERO, Value, constant
from frametools.backends.llvm.rules.casts import cast
from frametools.backends.llvm.rules.elementwise import agreed, converted, copied
from frametools.backends.llvm.rules.nests import fill, materialised, store
from frametools.backends.llvm.rules.numbers import as_index
from frametools.backends.llvm.rules.stores import assigned
from frametools.backends.llvm.rules.table import Kind, array_of, axes_of, dtype_of, fixed, rule
from frametools.backends.llvm.runtime.forms import LARGEST_SIZE
from frametools.backends.llvm.values import (
    INDEX,
    Array,
    Dtype,
    Lazy,
    Operand,
    Order,
    Places,
    Scalar,
    Shape,
    Unsupported,
    as_number,
    is_row_major,
    members_of,
)

_LARGEST_ZEROED = 1 << 20  # bytes. For more, NumPy gets pages of zeros from the system without touching them.
_MOST_ITEMS = 64


def shape_of(cx: Context, shape: Any) -> Shape:
    sizes = [as_index(cx, each) for each in (shape if type(shape) in (tuple, list) else [shape])]
    if not sizes:
        raise Unsupported("an array with no axes")
    cx.prefer(cx.b.all(cx.b.between(0, size, LARGEST_SIZE) for size in sizes))
    result = tuple(cx.b.assume(size, 0, LARGEST_SIZE) for size in sizes)
    total: Value = constant(16)
    for size in result:  # Nothing may be allocated for a lazy array, and yet NumPy would refuse such a shape.
        cx.prefer(cx.b.not_(cx.b.op("smul_overflows", total, size)))
        total = cx.b.mul(total, cx.b.op("smax", size, 1))
    return result


def _filled(cx: Context, shape: Shape, order: Order | None, dtype: Dtype, value: Any) -> Array | Lazy:
    order = order or tuple(range(len(shape)))
    if value is None:
        return cx.allocate(dtype, shape, order, is_result=True)
    return Lazy(dtype, shape, order, (assigned(cx, as_number(value), dtype),), lambda parts: parts)


@rule(Kind.OTHER, np.empty, np.ndarray)
def _empty(cx: Context, shape: Any, dtype: Any = None) -> Array | Lazy:
    return _filled(cx, shape_of(cx, shape), None, dtype_of(dtype), None)


@rule(Kind.OTHER, np.zeros)
def _zeros(cx: Context, shape: Any, dtype: Any = None) -> Array | Lazy:
    sizes, dtype = shape_of(cx, shape), dtype_of(dtype)
    is_small = cx.b.le(cx.b.product(sizes), _LARGEST_ZEROED // dtype.itemsize)
    cx.prefer(is_small, "NumPy gets this many zeros without writing them")
    return _filled(cx, sizes, None, dtype, 0)


@rule(Kind.LAZY, np.ones)
def _ones(cx: Context, shape: Any, dtype: Any = None) -> Array | Lazy:
    return _filled(cx, shape_of(cx, shape), None, dtype_of(dtype), 1)


@rule(Kind.OTHER, np.full)
def _full(cx: Context, shape: Any, fill_value: Any, dtype: Any = None) -> Array | Lazy:
    number = as_number(fill_value)
    dtype = agreed(lambda kind: [np.dtype(kind)], [number])[0] if dtype is None else dtype_of(dtype)
    return _filled(cx, shape_of(cx, shape), None, dtype, number)


def _like(value: Any) -> Callable[..., Array | Lazy]:
    def lower(cx: Context, a: Any, /, dtype: Any = None) -> Array | Lazy:
        model = array_of(a)
        return _filled(cx, model.shape, model.order, model.dtype if dtype is None else dtype_of(dtype), value)

    return lower


for _function, _value in (np.empty_like, None), (np.zeros_like, 0), (np.ones_like, 1):
    rule(Kind.OTHER, _function)(_like(_value))


@rule(Kind.OTHER, np.full_like)
def _full_like(cx: Context, a: Any, fill_value: Any, dtype: Any = None) -> Array | Lazy:
    return _like(as_number(fill_value))(cx, a, dtype)


def _positions(shape: Shape, start: Value, steps: Shape) -> Lazy:
    """The integers `start + index @ steps`. They are the addresses of an array that doesn't exist."""
    return copied(Places(INDEX, start, shape, steps, tuple(range(len(shape))), ZERO, ZERO, root=object()))


@rule(Kind.LAZY, np.arange)
def _arange(cx: Context, start: Any, stop: Any = None, /) -> Lazy:
    b, bounds = cx.b, [0, start] if stop is None else [start, stop]
    if any(member.dtype != INDEX for bound in bounds for member in members_of(as_number(bound))):
        raise Unsupported("a range of anything but integers")
    low, high = (as_index(cx, bound) for bound in bounds)
    cx.prefer(b.all(b.between(-LARGEST_SIZE // 2, bound, LARGEST_SIZE // 2) for bound in (low, high)))
    return _positions((b.assume(b.op("smax", b.sub(high, low), 0), 0, LARGEST_SIZE),), low, (ONE,))


@rule(Kind.LAZY, np.eye, np.identity)
def _identity(cx: Context, n: Any, /, *, dtype: Any = None) -> Operand:
    offsets = _positions(shape_of(cx, (n, n)), ZERO, (ONE, constant(-1)))
    is_diagonal = replace(
        copied(offsets), dtype=np.dtype(bool), compute=lambda parts: (cx.b.eq(parts[0], 0),)
    )
    return cast(cx, is_diagonal, dtype_of(dtype))


def _items(nested: Any) -> tuple[tuple[int, ...], list[Any]]:
    """The shape of nested lists, and their numbers."""
    if type(nested) not in (tuple, list):
        return (), [as_number(nested)]
    parts = list(map(_items, nested))
    if len({shape for shape, _ in parts}) != 1:
        raise Unsupported("lists that are empty or ragged")
    return (len(parts), *parts[0][0]), [item for _, items in parts for item in items]


@rule(Kind.OTHER, np.array)
def _array(cx: Context, source: Any, /, dtype: Any = None) -> Array | Lazy:
    if isinstance(source, Array):
        return copied(source if dtype is None else cast(cx, source, dtype_of(dtype)))
    shape, items = _items(source)
    if not shape or len(items) > _MOST_ITEMS:
        raise Unsupported("an array with no axes, or with many items")
    if dtype is None:  # The items that always have one dtype must decide it alone.
        choices = [{member.dtype for member in members_of(item)} for item in items]
        certain = [each for choice in choices if len(choice) == 1 for each in choice]
        dtype = np.result_type(*set().union(*choices))
        if not certain or np.result_type(*certain) != dtype:
            raise Unsupported("its dtype is known only at run time")
    dtype = dtype_of(dtype)
    scalars = [assigned(cx, item, dtype) for item in items]
    result = cx.allocate(dtype, tuple(map(constant, shape)), tuple(range(len(shape))), is_result=True)
    for index, scalar in enumerate(scalars):
        assert isinstance(scalar, Scalar)
        store(cx.b, scalar.parts, result.data, constant(index), constant(dtype.itemsize))
    return result


@rule(Kind.OTHER, np.asarray)
def _as_array(cx: Context, source: Any, /, dtype: Any = None) -> Array | Lazy:
    if isinstance(source, Array) and (dtype is None or dtype_of(dtype) is source.dtype):
        return source
    return _array(cx, source, dtype)


def _section(cx: Context, array: Array, axis: int, start: Value, size: Value) -> Array:
    shape = (*array.shape[:axis], size, *array.shape[axis + 1 :])
    return replace(array, data=cx.b.add(array.data, cx.b.mul(start, array.strides[axis])), shape=shape)


@rule(Kind.CONSUMER, np.roll)
def _roll(cx: Context, a: Any, shift: Any, axis: Any = None) -> Array:
    b, source = cx.b, materialised(cx, array_of(a))
    if (axis is None and source.shape[1:]) or type(fixed(axis or 0)) is not int:
        raise Unsupported("a roll along several axes")
    (along,) = axes_of(axis or 0, len(source.shape))
    size, offset = source.shape[along], as_index(cx, shift)
    moved = b.op("srem", offset, b.op("smax", size, 1))
    moved = b.assume(b.select(b.lt(moved, 0), b.add(moved, size), moved), 0, LARGEST_SIZE)
    rest, result = b.sub(size, moved), cx.allocate(source.dtype, source.shape, source.order, is_result=True)
    for target_start, source_start, length in (moved, ZERO, rest), (ZERO, rest, moved):
        fill(
            cx,
            _section(cx, result, along, target_start, length),
            _section(cx, source, along, source_start, length),
        )
    return result


@rule(Kind.CONSUMER, np.concatenate)
def _concatenate(cx: Context, arrays: Any, /, axis: Any = 0) -> Array:
    if (
        type(arrays) not in (tuple, list)
        or not 0 < len(arrays) <= _MOST_ITEMS // 8
        or type(fixed(axis)) is not int
    ):
        raise Unsupported("such a concatenation has no lowering")
    b, parts = cx.b, list(map(array_of, arrays))
    if not all(is_row_major(part) and len(part.shape) == len(parts[0].shape) for part in parts):
        raise Unsupported("arrays that aren't in C order")
    (along,), (dtype,) = (
        axes_of(axis, len(parts[0].shape)),
        agreed(lambda *each: [np.result_type(*each)], parts),
    )
    shape, starts = list(parts[0].shape), [ZERO]
    for part in parts:
        cx.prefer(
            b.all(b.eq(*pair) for at, pair in enumerate(zip(shape, part.shape, strict=True)) if at != along)
        )
        starts.append(b.add(starts[-1], part.shape[along]))
    shape[along] = starts[-1]
    result = cx.allocate(dtype, tuple(shape), tuple(range(len(shape))), is_result=True)
    for part, start in zip(parts, starts, strict=False):
        fill(cx, _section(cx, result, along, start, part.shape[along]), converted(cx, part, dtype))
    return result


@rule(Kind.CONSUMER, np.hstack)
def _side_by_side(cx: Context, tup: Any) -> Array:
    is_flat = type(tup) in (tuple, list) and tup and not array_of(tup[0]).shape[1:]
    return _concatenate(cx, tup, 0 if is_flat else 1)
