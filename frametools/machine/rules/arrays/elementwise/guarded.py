"""NumPy's scalars and the elements of its arrays, for a front end that keeps no witnesses.

Wherever NumPy might warn, a guard fails, and NumPy itself does that operation.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from typing_extensions import override

from frametools.machine.ir.model import BOOL, I8, I32, NOTE_LENGTH, ONE, Value, walk
from frametools.machine.rules.arrays.base.witnesses import Event
from frametools.machine.rules.arrays.base.writer import ArrayWriter
from frametools.machine.rules.arrays.elementwise.stores import assigned
from frametools.machine.values import REPRESENTATIONS, Scalar, Unsupported
from frametools.machine.writer import CodeWriter
from frametools.native.system import foreign

ARRAY = np.ndarray
_WRITEABLE = 0x400  # among an array's flags
_LEAST_NORMAL = {64: float(np.finfo(np.float64).tiny), 32: float(np.finfo(np.float32).tiny)}
_FAR_FROM_ZERO = 2.0**-40


class _GuardedWriter(ArrayWriter):
    def __init__(self, outer: CodeWriter) -> None:
        super().__init__(is_strict=False, is_temporary=lambda node: False, follows_blas=False)
        self.b, self._outer, self.node = outer.b, outer, None  # type: ignore[assignment]

    @override
    def require(self, condition: Value) -> None:
        self._outer.require(self.b.op("or", self.b.not_(self.active), condition))

    @override
    def prefer(self, condition: Value, reason: str = "") -> None:
        self.require(condition)

    @override
    def witness_of(self, event: Event) -> Value:
        return ONE

    @override
    def witness_if(self, condition: Value, event: Event, first: Value, second: Value) -> None:
        self.require(self.b.not_(condition))

    @override
    def scratch(self, size: int) -> Value:
        raise Unsupported("NumPy's own loop has to do it")

    @override
    def reserve(self, words: int) -> int:
        raise Unsupported("NumPy's own loop has to do it")


def guarded(w: CodeWriter, rule: Callable[..., Any], *args: Any) -> Any:
    b, start = w.b, len(w.b.block)
    try:
        result = rule(_GuardedWriter(w), *args)
    finally:
        notes, _ = b.watched()
        b.restore_watched(([], {}))
    if any(each.name == "inspect" for each in walk(b.block[start:])):
        raise Unsupported("it may warn half way")
    for at in range(0, len(notes), NOTE_LENGTH):
        w.require(_is_silent(w, *notes[at + 1 : at + NOTE_LENGTH]))
    return result


def _is_silent(w: CodeWriter, result: Value, x: Value, y: Value) -> Value:
    """Whether no error can have been flagged, underflow included, which `np.errstate` may ask to hear of."""
    b = w.b
    size, first, second = (b.op("fabs", each) for each in (result, x, y))
    is_normal = b.op("and", b.op("ole", _LEAST_NORMAL[result.type.bits], size), b.is_finite(result))
    have_cancelled = b.op("and", b.op("oeq", first, second), b.op("olt", _FAR_FROM_ZERO, first))
    is_exact_zero = b.op(
        "and", b.op("oeq", size, 0), b.any([b.op("oeq", x, 0), b.op("oeq", y, 0), have_cancelled])
    )
    was_infinite = b.op("and", b.not_(b.is_nan(result)), b.not_(b.op("and", b.is_finite(x), b.is_finite(y))))
    return b.any([is_normal, is_exact_zero, was_infinite])


def scalar_kind(dtype: Any) -> type:
    if dtype.type not in REPRESENTATIONS or not dtype.isnative or dtype.metadata or dtype.kind == "c":
        raise Unsupported(f"the dtype {dtype}")
    kind: type = dtype.type
    return kind


def has_dtype(w: CodeWriter, array: Value, dtype: Any) -> Value:
    return w.b.eq(w.b.read(array, foreign.ARRAY_DTYPE, "array"), id(dtype))


def axes_of(w: CodeWriter, array: Value) -> Value:
    return w.b.read(array, foreign.ARRAY_AXES, "array", I32)


def size_along(w: CodeWriter, array: Value, axis: int) -> Value:
    return w.b.read(w.b.read(array, foreign.ARRAY_SHAPE, "array"), 8 * axis, "array")


def element_address(w: CodeWriter, array: Value, indices: Sequence[Value]) -> Value:
    b = w.b
    w.require(b.eq(axes_of(w, array), len(indices)))
    address, strides = (
        b.read(array, foreign.ARRAY_DATA, "array"),
        b.read(array, foreign.ARRAY_STRIDES, "array"),
    )
    for axis, index in enumerate(indices):
        size = size_along(w, array, axis)
        position = b.select(b.lt(index, 0), b.add(index, size), index)
        w.require(b.op("ult", position, size))
        address = b.add(address, b.mul(position, b.read(strides, 8 * axis, "array")))  # type: ignore[assignment]
    return address


def load_element(w: CodeWriter, address: Value, dtype: Any) -> Scalar:
    kind = scalar_kind(dtype)
    (part,) = REPRESENTATIONS[kind].types
    return Scalar(
        kind,
        (
            w.b.ne(w.b.read(address, 0, "data", I8), 0)
            if part is BOOL
            else w.b.read(address, 0, "data", part),
        ),
    )


def store_element(w: CodeWriter, array: Value, address: Value, dtype: Any, number: Scalar) -> None:
    b = w.b
    scalar_kind(dtype)
    # One that only warns when it is written to has its flag's highest bit set.
    flags = b.read(array, foreign.ARRAY_FLAGS, "array", I32)
    w.require(b.op("and", b.ne(b.op("and", flags, _WRITEABLE), 0), b.le(0, flags)))
    value = guarded(w, assigned, number, dtype).value
    w.begin_writing()
    b.write(address, 0, "data", b.op("zext", value, to=I8) if value.type is BOOL else value)
