"""A form is what is known of a value when it is compiled. The rest of the value is a few words.

Those words are how a value crosses from Python to machine code and back, and from one pass of a loop to the
next. `flatten` and `build` convert them in machine code, and `pack` and `unpack` do in Python.
"""

from __future__ import annotations

import array
import enum
import functools
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from frametools.backends.llvm.ir.builder import Builder
from frametools.backends.llvm.ir.model import BOOL, F32, F64, I8, I16, I32, I64, Type, Value, constant, known
from frametools.backends.llvm.runtime.frame import PLACE_BITS, POOL_PLACES, Frame
from frametools.backends.llvm.values import (
    CODES,
    KINDS,
    Array,
    Boxed,
    Dtype,
    Handle,
    Held,
    Mixed,
    Number,
    Order,
    Scalar,
    Unsupported,
    dense_strides,
    machine_types,
    members_of,
)
from frametools.backends.threads import other_threads_are_alive
from frametools.graph import Certainty, Node
from frametools.native.foreign import array_data, bit_generator_of, legacy_generator_of, twister_of

_FORMATS = {BOOL: "?7x", I8: "b7x", I16: "h6x", I32: "i4x", I64: "q", F32: "f4x", F64: "d"}
LARGEST_SIZE = 1 << 48  # No axis is longer, so that arithmetic on sizes needs few tests for overflow.
Words = Sequence[Any]


class _Packed:
    @property
    def types(self) -> tuple[Type, ...]:
        raise NotImplementedError

    @functools.cached_property
    def layout(self) -> struct.Struct:
        return struct.Struct("=" + "".join(_FORMATS[kind] for kind in self.types))


@dataclass(frozen=True)
class NumberForm(_Packed):
    """Types that have the same machine type, such as `float` and `np.float64`, share their words."""

    kinds: tuple[type, ...]

    @functools.cached_property
    def _starts(self) -> dict[type, tuple[int, tuple[Type, ...]]]:
        starts: dict[tuple[Type, ...], int] = {}
        found = {}
        for kind in self.kinds:
            types = () if kind is type(None) else machine_types(Scalar(kind, ()).dtype)
            found[kind] = starts.setdefault(types, (len(self.kinds) > 1) + sum(map(len, starts))), types
        return found

    @functools.cached_property
    def types(self) -> tuple[Type, ...]:
        groups = dict.fromkeys(types for _, types in self._starts.values())
        return (I64,) * (len(self.kinds) > 1) + tuple(kind for types in groups for kind in types)

    def flatten(self, b: Builder, number: Number) -> list[Value | None]:
        """None stands for a word that the number doesn't use."""
        words: list[Value | None] = [None] * len(self.types)
        if len(self.kinds) > 1:
            words[0] = number.tag if isinstance(number, Mixed) else constant(KINDS.index(number.kind))
        for member in members_of(number):
            start = self._starts[member.kind][0]
            words[start : start + len(member.parts)] = member.parts
        return words

    def build(self, b: Builder, words: Sequence[Value]) -> Number:
        members = [
            Scalar(kind, tuple(words[at : at + len(types)])) for kind, (at, types) in self._starts.items()
        ]
        return Mixed(words[0], tuple(members)) if members[1:] else members[0]

    def fits(self, value: Any) -> bool:
        return type(value) in self._starts and (type(value) is not int or -(2**63) <= value < 2**63)

    def pack(self, frame: Frame, value: Any, place: int) -> Words:
        words: list[Any] = [KINDS.index(type(value))] * (len(self.kinds) > 1)
        start, types = self._starts[type(value)]
        words += [0] * (len(self.types) - len(words))
        if isinstance(value, np.unsignedinteger):
            value = constant(int(value), types[0]).value
        words[start : start + len(types)] = (value.real, value.imag) if types[1:] else (value,) * len(types)
        return words

    def unpack(self, frame: Frame, words: Words) -> Any:
        kind = KINDS[words[0]] if len(self.kinds) > 1 else self.kinds[0]
        start, types = self._starts.get(kind, (0, ()))  # A variable that hasn't been assigned is all zeros.
        if len(types) != 1:
            return kind(complex(*words[start : start + 2])) if types else None
        return kind(
            words[start] % (1 << types[0].bits) if issubclass(kind, np.unsignedinteger) else words[start]
        )


@dataclass(frozen=True)
class BoxedForm(_Packed):
    types: ClassVar[tuple[Type, ...]] = (I64, I64)

    def flatten(self, b: Builder, boxed: Boxed | Array) -> list[Value | None]:
        return [boxed.owner, boxed.bit]

    def build(self, b: Builder, words: Sequence[Value]) -> Boxed:
        return Boxed(*words)

    def fits(self, value: Any) -> bool:
        return True

    def pack(self, frame: Frame, value: Any, place: int) -> Words:
        return place, 1 << place if place < POOL_PLACES else 0

    def unpack(self, frame: Frame, words: Words) -> Any:
        return frame.objects[words[0]]


@dataclass(frozen=True)
class HandleForm(BoxedForm):
    """Machine code takes no lock on a generator. So it uses one only if no other thread can have it."""

    kind: str
    is_private: bool
    types = (I64,) * 4

    def flatten(self, b: Builder, handle: Any) -> list[Value | None]:
        return [handle.owner, handle.bit, handle.address, handle.length]

    def build(self, b: Builder, words: Sequence[Value]) -> Handle:
        return Handle(words[0], words[1], self.kind, words[2], b.assume(words[3], 0, LARGEST_SIZE))

    def fits(self, value: Any) -> bool:
        if self.kind in _TYPE_CODES:
            return type(value) is list  # Guards have checked its items.
        is_free = self.is_private or not other_threads_are_alive()
        return is_free and type(value).__name__ == self.kind and _STATES[self.kind](value) is not None

    def pack(self, frame: Frame, value: Any, place: int) -> Words:
        if self.kind not in _TYPE_CODES:
            return *super().pack(frame, value, place), _STATES[self.kind](value), 0
        frame.copies.append(copy := array.array(_TYPE_CODES[self.kind], value))
        return *super().pack(frame, value, place), *copy.buffer_info()


_TYPE_CODES = {"int": "q", "float": "d"}
_STATES: dict[str, Callable[[Any], int | None]] = {
    "Generator": bit_generator_of,
    "RandomState": legacy_generator_of,
    "Random": twister_of,
}


def _generator_form(node: Node) -> Form:
    """The tracer gives a graph no other objects whose classes have these names."""
    name = node.info.type.__name__ if node.info and node.info.certainty else ""
    return HandleForm(name, is_private=node.op == "call") if name in _STATES else BOXED


class Packing(enum.IntEnum):
    DENSE = 0  # The strides follow from the shape.
    ROWS = 1  # The innermost axis has no gaps.
    ANY = 2


@dataclass(frozen=True)
class ArrayForm(_Packed):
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
        return ((), self.order[:-1], self.order)[self.packing]

    @functools.cached_property
    def types(self) -> tuple[Type, ...]:
        return (I64,) * (3 + len(self._free_sizes) + len(self._free_strides))

    def flatten(self, b: Builder, array: Array) -> list[Value | None]:
        sizes = [array.shape[axis] for axis in self._free_sizes]
        return [
            array.owner,
            array.bit,
            array.data,
            *sizes,
            *(array.strides[axis] for axis in self._free_strides),
        ]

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
        if type(value) is not np.ndarray or (value.dtype is not self.dtype and _code_of(value) != self.code):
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
        if not flags.aligned or _is_writeable(flags) != self.is_writeable:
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

    def pack(self, frame: Frame, value: Any, place: int) -> Words:
        words = [place, 1 << place if place < POOL_PLACES else 0, array_data(value)]
        words += map(value.shape.__getitem__, self._free_sizes)
        words += map(value.strides.__getitem__, self._free_strides)
        return words

    def unpack(self, frame: Frame, words: Words) -> Any:
        if not words[2]:  # The variable hasn't been assigned.
            return None
        place, rest = words[0] & PLACE_BITS, iter(words[3:])
        shape = tuple([next(rest) if size is None else size for size in self.sizes])
        owner, strides = frame.objects[place], self._dense(shape)
        for axis in self._free_strides:
            strides[axis] = next(rest)
        is_same = words[0] == place and owner.shape == shape and owner.dtype.char == self.code
        if is_same and (list(owner.strides) == strides or 0 in shape):
            return owner
        recipe = words[2], self.dtype, shape, tuple(strides)
        made_of, view = frame.views.get(words[0], (None, None))
        if made_of != recipe:
            frame.views[words[0]] = recipe, (view := frame.view(place, *recipe))
            if not self.is_writeable:
                view.flags.writeable = False
        return view


Form = NumberForm | ArrayForm | BoxedForm
BOXED = BoxedForm()
_WARNS_ON_WRITE = 1 << 31  # NumPy's flag on the results of `np.broadcast_arrays`


def _is_writeable(flags: Any) -> bool:
    return not flags.num & _WARNS_ON_WRITE and flags.writeable


def _code_of(array: Any) -> str | None:
    dtype = array.dtype
    return dtype.char if dtype.char in CODES and dtype.isnative and not dtype.metadata else None


def form_of(b: Builder, value: Held) -> Form:
    if isinstance(value, Scalar):
        return NumberForm((value.kind,))
    if isinstance(value, Mixed):
        return NumberForm(tuple(member.kind for member in value.members))
    if isinstance(value, Boxed):
        return HandleForm(value.kind, is_private=True) if isinstance(value, Handle) else BOXED
    packing = Packing.ANY
    if known(value.strides[value.order[-1]]) == value.dtype.itemsize:
        is_dense = value.strides == dense_strides(b, value.dtype, value.shape, value.order)
        packing = Packing.DENSE if is_dense else Packing.ROWS
    sizes = tuple(map(known, value.shape))
    return ArrayForm(value.dtype.char, sizes, value.order, packing, value.backwards, value.is_writeable)


def _array_form(
    code: str, sizes: tuple[int | None, ...], shape: Sequence[int], strides: Sequence[int]
) -> ArrayForm:
    """The form that the strides suggest.

    An axis of one element takes the place that a dense array gives it.
    """
    order = tuple(range(len(shape)))
    backwards = frozenset(axis for axis, stride in enumerate(strides) if stride < 0)
    form = ArrayForm(code, sizes, order, Packing.DENSE, frozenset(), True)
    if 0 in shape or list(strides) == form._dense(shape):
        return form
    form = replace(form, order=tuple(sorted(order, key=lambda axis: (-abs(strides[axis]), shape[axis] == 1))))
    if list(strides) == form._dense(shape):
        return form
    has_rows = strides[form.order[-1]] == form.dtype.itemsize
    return replace(form, packing=Packing.ROWS if has_rows else Packing.ANY, backwards=backwards)


def _sizes(shape: tuple[int, ...], is_fixed: bool) -> tuple[int | None, ...]:
    """A column or a row is usually there to be broadcast, and for that its short axis has to be known."""
    return tuple(size if is_fixed or (size == 1 and len(shape) > 1) else None for size in shape)


def form_for(node: Node, value: Any) -> Form:
    """The form of a value that the node has really given. Sizes are part of it only where guards fix them."""
    form = _generator_form(node)
    if type(value) is list and value and node.op == "input" and node.info and node.info.certainty:
        form = HandleForm(type(value[0]).__name__, is_private=True)
    elif type(value) in KINDS:
        form = NumberForm((type(value),))
    elif type(value) is np.ndarray and value.ndim and (code := _code_of(value)):
        is_fixed = node.info is not None and node.info.certainty is Certainty.SHAPE
        form = _array_form(code, _sizes(value.shape, is_fixed), value.shape, value.strides)
        form = replace(form, is_writeable=_is_writeable(value.flags))
    return form if form.fits(value) else BOXED


def expected_form(node: Node) -> Form:
    """The form of what the node gave while it was traced. It is a guess, and is checked at run time."""
    info = node.info
    if info is not None and info.type in KINDS:
        return NumberForm((info.type,))
    if info is None or not info.is_array or not info.shape or _code_of(info) is None or node.strides is None:
        return _generator_form(node)
    sizes = _sizes(info.shape, info.certainty is Certainty.SHAPE)
    form = _array_form(info.dtype.char, sizes, info.shape, node.strides)
    steps = [abs(stride) for stride, size in zip(node.strides, info.shape, strict=True) if size > 1]
    return BOXED if 0 not in info.shape and (0 in steps or len(set(steps)) < len(steps)) else form


def join(first: Form, second: Form) -> Form:
    """The form of a value that may have either."""
    if isinstance(first, NumberForm) and isinstance(second, NumberForm):
        return NumberForm(tuple(sorted({*first.kinds, *second.kinds}, key=KINDS.index)))
    if (
        isinstance(first, ArrayForm)
        and isinstance(second, ArrayForm)
        and len(first.sizes) == len(second.sizes)
    ):
        sizes = tuple(a if a == b else None for a, b in zip(first.sizes, second.sizes, strict=True))
        packing = max(first.packing, second.packing)
        first, second = (replace(form, sizes=sizes, packing=packing) for form in (first, second))
    if first != second:
        raise Unsupported("a variable's type or layout changes")
    return first
