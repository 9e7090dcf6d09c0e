"""The encoding of an array: its dtype and layout are known, and its address and the other sizes are words."""

from __future__ import annotations

import enum
import functools
import types
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from frametools.machine.ir.builder import Builder
from frametools.machine.ir.model import I64, Type, Value, constant, known
from frametools.machine.rules.arrays.base.values import CODES, Array, Dtype, Order, c_order, dense_strides
from frametools.machine.runtime.encodings import BOXED, Encoding, HandleEncoding, NumberEncoding, Words
from frametools.machine.runtime.layout import INDEX_BITS, POOL_SIZE
from frametools.machine.runtime.memory import CallMemory
from frametools.machine.values import LARGEST_SIZE, Handle, Held, Number
from frametools.native.system.foreign import array_data


class Packing(enum.IntEnum):
    DENSE = 0  # The strides follow from the shape.
    ROWS = 1  # The innermost axis has no gaps.
    ANY = 2


@dataclass(frozen=True)
class ArrayEncoding(Encoding):
    """Its words are the owner, the bit, the address, and the sizes and strides that aren't known."""

    code: str
    sizes: tuple[int | None, ...]
    order: Order
    packing: Packing
    backwards: frozenset[int]
    is_writeable: bool

    @functools.cached_property
    def dtype(self) -> Dtype:
        return np.dtype(self.code)

    @functools.cached_property
    def _free_sizes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.sizes) if size is None]

    @functools.cached_property
    def _free_strides(self) -> Order:
        if self.packing is Packing.DENSE:
            return ()
        return self.order[:-1] if self.packing is Packing.ROWS else self.order

    @functools.cached_property
    def types(self) -> tuple[Type, ...]:
        return (I64,) * (3 + len(self._free_sizes) + len(self._free_strides))

    def flatten(self, b: Builder, array: Array) -> list[Value | None]:
        sizes = [array.shape[axis] for axis in self._free_sizes]
        strides = [array.strides[axis] for axis in self._free_strides]
        return [array.owner, array.bit, array.data, *sizes, *strides]

    def build(self, b: Builder, words: Sequence[Value]) -> Array:
        rest = iter(words[3:])
        shape = tuple(b.assume(next(rest), 0, LARGEST_SIZE) if n is None else constant(n) for n in self.sizes)
        strides = list(dense_strides(b, self.dtype, shape, self.order))
        for axis in self._free_strides:
            strides[axis] = next(rest)
        owner, bit, data = words[:3]
        return Array(
            self.dtype, data, shape, tuple(strides), self.order, owner, bit, self.backwards, self.is_writeable
        )

    def _dense(self, shape: Sequence[int]) -> list[int]:
        strides, stride = [0] * len(shape), self.dtype.itemsize
        for axis in reversed(self.order):
            strides[axis] = stride
            stride *= shape[axis]
        return strides

    def fits(self, value: Any) -> bool:
        if type(value) is not np.ndarray or (value.dtype is not self.dtype and code_of(value) != self.code):
            return False
        shape, strides, flags = value.shape, value.strides, value.flags
        if shape != self.sizes and (
            len(shape) != len(self.sizes)
            or any(
                n != size if size is not None else n > LARGEST_SIZE
                for n, size in zip(shape, self.sizes, strict=True)
            )
        ):
            return False
        if not flags.aligned or is_writeable(flags) != self.is_writeable:
            return False
        if self.packing is Packing.DENSE or 0 in shape:
            return list(strides) == self._dense(shape) or 0 in shape
        reach = self.dtype.itemsize
        if self.packing is Packing.ROWS and strides[self.order[-1]] != reach:
            return False
        for axis in reversed(self.order):
            if shape[axis] > 1:
                step = -strides[axis] if axis in self.backwards else strides[axis]
                if step < reach or step % self.dtype.itemsize:
                    return False
                reach += step * (shape[axis] - 1)
        return True

    def pack(self, memory: CallMemory, value: Any, index: int) -> Words:
        # A signal handler may reshape it in place, and it must still be known for the same object.
        _, shape, strides = memory.layouts[index] = self.code, value.shape, value.strides
        words = [index, 1 << index if index < POOL_SIZE else 0, array_data(value)]
        words += map(shape.__getitem__, self._free_sizes)
        words += map(strides.__getitem__, self._free_strides)
        return words

    def unpack(self, memory: CallMemory, words: Words) -> Any:
        if not words[2]:  # The variable hasn't been assigned.
            return None
        index, rest = words[0] & INDEX_BITS, iter(words[3:])
        shape = tuple([next(rest) if size is None else size for size in self.sizes])
        owner, strides = memory.objects[index], self._dense(shape)
        for axis in self._free_strides:
            strides[axis] = next(rest)
        if words[0] == index:
            layout = memory.layouts.get(index) or (owner.dtype.char, owner.shape, owner.strides)
            if layout[:2] == (self.code, shape) and (list(layout[2]) == strides or 0 in shape):
                return owner
        recipe = words[2], self.dtype, shape, tuple(strides)
        made_of, view = memory.views.get(words[0], (None, None))
        if made_of != recipe:
            view = _view(memory, index, *recipe)
            memory.views[words[0]] = recipe, view
            if not self.is_writeable:
                view.flags.writeable = False
        return view

    def join(self, other: Encoding) -> Encoding:
        if isinstance(other, ArrayEncoding) and len(self.sizes) == len(other.sizes):
            sizes = tuple(a if a == b else None for a, b in zip(self.sizes, other.sizes, strict=True))
            packing = max(self.packing, other.packing)
            joined = replace(self, sizes=sizes, packing=packing)
            if joined == replace(other, sizes=sizes, packing=packing):
                return joined
        return super().join(other)


def _view(
    memory: CallMemory,
    index: int,
    address: int,
    dtype: Dtype,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
) -> Any:
    if index not in memory.spans:
        memory.spans[index] = _span_of(memory.objects[index])
    span, start = memory.spans[index]
    return np.ndarray(shape, dtype, span, 0 if 0 in shape else address - start, strides)


def _span_of(owner: Any) -> tuple[Any, int]:
    """A contiguous array that spans the owner's elements, and its address.

    NumPy makes views only of those.
    """
    for candidate in (owner, owner.base):
        if type(candidate) is np.ndarray and (candidate.flags.writeable or not owner.flags.writeable):
            if not candidate.flags.forc:
                candidate = candidate.transpose(np.argsort(candidate.strides)[::-1])
            if candidate.flags.forc:
                return candidate, array_data(candidate)
    low, high = np.lib.array_utils.byte_bounds(owner)
    interface = {
        "version": 3,
        "shape": (high - low,),
        "typestr": "|u1",
        "data": (low, not owner.flags.writeable),
    }
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=owner)), low


_WARNS_ON_WRITE = 1 << 31  # NumPy's flag on the results of `np.broadcast_arrays`


def is_writeable(flags: Any) -> bool:
    return not flags.num & _WARNS_ON_WRITE and flags.writeable


def code_of(array: Any) -> str | None:
    dtype = array.dtype
    return dtype.char if dtype.char in CODES and dtype.isnative and not dtype.metadata else None


def encoding_of(b: Builder, value: Held) -> Encoding:
    if isinstance(value, Number):
        return NumberEncoding.of(value)
    if not isinstance(value, Array):
        return HandleEncoding(value.kind, is_private=True) if isinstance(value, Handle) else BOXED
    packing = Packing.ANY
    if known(value.strides[value.order[-1]]) == value.dtype.itemsize:
        is_dense = value.strides == dense_strides(b, value.dtype, value.shape, value.order)
        packing = Packing.DENSE if is_dense else Packing.ROWS
    sizes = tuple(map(known, value.shape))
    return ArrayEncoding(value.dtype.char, sizes, value.order, packing, value.backwards, value.is_writeable)


def array_encoding(
    code: str, sizes: tuple[int | None, ...], shape: Sequence[int], strides: Sequence[int]
) -> ArrayEncoding:
    """The encoding that the strides suggest. An axis of one element goes where a dense array has it."""
    order = c_order(shape)
    backwards = frozenset(axis for axis, stride in enumerate(strides) if stride < 0)
    encoding = ArrayEncoding(code, sizes, order, Packing.DENSE, frozenset(), True)
    if 0 in shape or list(strides) == encoding._dense(shape):
        return encoding
    encoding = replace(
        encoding, order=tuple(sorted(order, key=lambda axis: (-abs(strides[axis]), shape[axis] == 1)))
    )
    if list(strides) == encoding._dense(shape):
        return encoding
    has_rows = strides[encoding.order[-1]] == encoding.dtype.itemsize
    return replace(encoding, packing=Packing.ROWS if has_rows else Packing.ANY, backwards=backwards)
