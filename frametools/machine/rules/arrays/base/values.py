"""Arrays while code is being written: registers, and what is known about them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from frametools.machine.ir.builder import Builder
from frametools.machine.ir.model import BOOL, F32, F64, INTEGERS, Type, Value, constant, known
from frametools.machine.values import Parts, Reference, Scalar, Unsupported, add_kind

Dtype = np.dtype[Any]
Shape = tuple[Value, ...]
Order = tuple[int, ...]  # The axes, from the one with the largest stride to the one with the smallest.

CODES = "?bBhHiIlLqQfdFD"
INDEX = np.dtype(np.int64)
NUMPY_SCALARS = tuple(np.dtype(code).type for code in CODES)


@dataclass(frozen=True, eq=False)
class Array(Reference):
    """No two of its elements share memory, and its axes longer than one are nested as `order` says."""

    dtype: Dtype
    data: Value
    shape: Shape
    strides: Shape
    order: Order
    owner: Value  # If this is a view of that object, the high bits number the view.
    bit: Value
    backwards: frozenset[int] = frozenset()  # The axes whose strides are negative.
    is_writeable: bool = True
    root: object = None  # Arrays with different roots share no memory. None means that it may share any.
    stands_for: ClassVar[type] = np.ndarray

    def select_axes(self, axes: Sequence[int | None]) -> Array:
        """The same memory with these axes. None adds an axis of one element."""
        new_axis = {axis: index for index, axis in enumerate(axes)}
        return replace(
            self,
            shape=tuple(constant(1) if axis is None else self.shape[axis] for axis in axes),
            strides=tuple(constant(0) if axis is None else self.strides[axis] for axis in axes),
            order=reordered(self.order, axes),
            backwards=frozenset(new_axis[axis] for axis in self.backwards if axis in new_axis),
        )

    def as_reals(self, b: Builder) -> Array | None:
        """A complex array's parts, if they lie side by side. A loop over those can be vectorised."""
        if self.dtype.kind != "c" or not self.shape:
            return None
        inner = self.order[-1]
        if known(self.strides[inner]) != self.dtype.itemsize:
            return None
        dtype, shape, strides = np.dtype(self.dtype.char.lower()), list(self.shape), list(self.strides)
        shape[inner], strides[inner] = b.mul(shape[inner], 2), constant(dtype.itemsize)
        return replace(self, dtype=dtype, shape=tuple(shape), strides=tuple(strides))


@dataclass(frozen=True, eq=False)
class Addresses(Array):
    """An operand whose elements are the addresses of the array's elements."""

    @classmethod
    def of(cls, array: Array) -> Addresses:
        return cls(**vars(replace(array, dtype=INDEX)))


@dataclass(frozen=True, eq=False)
class Lazy:
    """An array that hasn't been computed. Its `order` is the layout that NumPy would have given it.

    Operands that are arrays are broadcast to its shape. Those that are lazy have the same elements as it has.
    """

    dtype: Dtype
    shape: Shape
    order: Order
    operands: tuple[Operand, ...]
    compute: Callable[..., Parts] | None  # From one element of each operand. None if `loop` does the work.
    loop: Any = None  # An InnerLoop.
    may_leave: bool = False  # Computing an element may fail a check.
    also_reads: tuple[Array, ...] = ()
    stands_for: ClassVar[type] = np.ndarray


Operand = Scalar | Array | Lazy


def machine_types(dtype: Dtype) -> tuple[Type, ...]:
    if dtype.char not in CODES or not dtype.isnative or dtype.metadata:
        raise Unsupported(f"the dtype {dtype}")
    if dtype.kind in "iub":
        return (BOOL if dtype.kind == "b" else INTEGERS[dtype.itemsize],)
    part = F32 if dtype.char in "fF" else F64
    return (part, part) if dtype.kind == "c" else (part,)


for _dtype in map(np.dtype, CODES):
    add_kind(_dtype.type, _dtype.kind, machine_types(_dtype))


def dtype_of_kind(kind: type) -> Dtype:
    return INDEX if kind is int else np.dtype(kind)


def dtype_of(operand: Operand) -> Dtype:
    return dtype_of_kind(operand.kind) if isinstance(operand, Scalar) else operand.dtype


def c_order(shape: Sequence[object]) -> Order:
    return tuple(range(len(shape)))


def reordered(order: Order, axes: Sequence[int | None]) -> Order:
    """The order of a selection of the axes. A new axis goes just outside the one that follows it."""
    result = [axes.index(axis) for axis in order if axis in axes]
    for index in reversed(range(len(axes))):
        if axes[index] is None:
            result.insert(result.index(index + 1) if index + 1 < len(axes) else len(result), index)
    return tuple(result)


def long_axes(array: Array | Lazy) -> list[int]:
    """In order, without those that are known to have one element."""
    return [axis for axis in array.order if known(array.shape[axis]) != 1]


def is_row_major(array: Array | Lazy) -> bool:
    return long_axes(array) == sorted(long_axes(array))


def dense_strides(b: Builder, dtype: Dtype, shape: Shape, order: Order) -> Shape:
    strides: dict[int, Value] = {}
    stride: Value = constant(dtype.itemsize)
    for axis in reversed(order):
        strides[axis] = stride
        if axis != order[0]:
            stride = b.mul(stride, shape[axis])
    return tuple(strides[axis] for axis in range(len(shape)))


def are_joined(b: Builder, array: Array, axes: Sequence[int]) -> bool:
    """Whether the axes, outermost first, are known to step through memory as one axis would."""
    return all(
        array.strides[outer] == b.mul(array.strides[inner], array.shape[inner])
        for outer, inner in itertools.pairwise(axes)
    )


def is_dense(b: Builder, array: Array) -> bool:
    axes = long_axes(array)
    return not axes or (known(array.strides[axes[-1]]) == array.dtype.itemsize and are_joined(b, array, axes))


def walk(*operands: Operand) -> Iterator[Operand]:
    """Each part of the expressions once, operands first."""
    seen: set[Operand] = set()

    def visit(operand: Operand) -> Iterator[Operand]:
        if operand not in seen:
            seen.add(operand)
            if isinstance(operand, Lazy):
                for inner in operand.operands:
                    yield from visit(inner)
            yield operand

    for operand in operands:
        yield from visit(operand)


def leaves(*operands: Operand) -> list[Array]:
    return [each for each in walk(*operands) if isinstance(each, Array)]


def gathered(*operands: Operand) -> list[Array]:
    """The arrays that they read by way of indices."""
    return [array for each in walk(*operands) if isinstance(each, Lazy) for array in each.also_reads]


def with_leaves(source: Operand, change: Callable[[Array], Array], shape: Shape, order: Order) -> Operand:
    """The same expression on other arrays, which give it another shape."""
    copies: dict[Operand, Operand] = {}
    for each in walk(source):
        if isinstance(each, Lazy):
            operands = tuple(copies[operand] for operand in each.operands)
            copies[each] = replace(each, shape=shape, order=order, operands=operands)
        else:
            copies[each] = change(each) if isinstance(each, Array) else each
    return copies[source]


def padded(array: Array, ndim: int) -> Array:
    """With axes of one element in front, as broadcasting adds them."""
    missing = ndim - len(array.shape)
    return array.select_axes([*[None] * missing, *range(len(array.shape))]) if missing else array
