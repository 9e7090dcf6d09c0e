"""Decodes a PyTorch tensor's C++ `TensorImpl`, in this process as in another.

Even here its getters can't be used: `shape` calls any `__torch_function__` of a subclass or a mode. Nothing
promises the layout, so we find our way by the pointer that leads back to the Python object, and accept only
numbers that agree with each other.
"""

from __future__ import annotations

import math
import struct
from typing import NamedTuple

from frametools.frames.values import Unreadable, Value, attempt

TENSORS = ("torch.TensorBase", "torch._TensorBase")

_WORDS_BEFORE = 12  # The pointer back is among the first so many.
# After it come the number of dimensions; five sizes and five strides, or a pointer to more; the offset in the
# storage; the number of elements; the dtype; the device's type and index, and whether it has one; and flags.
_FIELDS = struct.Struct("=Q5q40xqqHbbBH")
_INLINE_DIMENSIONS, _MOST_DIMENSIONS = 5, 64
# These say that the sizes are computed, that they are symbolic, or that the device is computed.
_OVERRIDES = 1 << 11 | 1 << 12 | 1 << 15
_DTYPE_NAMES = """
    uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128 bool qint8 quint8
    qint32 bfloat16 quint4x2 quint2x4 bits1x8 bits2x4 bits4x2 bits8 bits16 float8_e5m2 float8_e4m3fn
    float8_e5m2fnuz float8_e4m3fnuz uint16 uint32 uint64
"""
_DTYPES = _DTYPE_NAMES.split()  # In the order of their numbers.
_DEVICES = {0: "cpu", 1: "cuda", 6: "hip", 9: "xla", 12: "xpu", 13: "mps", 14: "meta", 15: "hpu"}


class TensorFacts(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    device: str


def tensor_facts(tensor: Value) -> TensorFacts:
    if tensor.cls.base not in TENSORS:
        raise Unreadable(f"a {tensor.cls.key} is no tensor")
    count, *sizes, offset, elements, dtype, device, index, has_device, flags = _FIELDS.unpack(
        tensor.memory(_fields_of(tensor), _FIELDS.size)
    )
    if _INLINE_DIMENSIONS < count <= _MOST_DIMENSIONS:
        sizes = [*struct.unpack(f"{count}q", tensor.memory(sizes[0], 8 * count))]
    shape = tuple(sizes[:count])
    is_sound = len(shape) == count and min(offset, *shape, 0) == 0 and math.prod(shape) == elements
    is_known = dtype < len(_DTYPES) and has_device == 1 and device in _DEVICES and index >= -1
    if not (is_sound and is_known) or flags & _OVERRIDES:
        raise Unreadable("it is no plain tensor")
    return TensorFacts(_DTYPES[dtype], shape, _DEVICES[device] + (f":{index}" if index >= 0 else ""))


def _fields_of(tensor: Value) -> int:
    """Older releases put a flag before the pointer to the C++ object, and one in the pointer back."""
    header = tensor.cls.mro[-1].size
    for start in (tensor.address + header, tensor.address + header + 8):
        (impl,) = struct.unpack("Q", tensor.memory(start, 8))
        # The first two words are skipped, since the counts of references in them keep changing.
        for at in range(impl + 16, impl + 8 * _WORDS_BEFORE, 8):
            if (word := attempt(tensor.memory, at, 8)) is None:
                break
            if struct.unpack("Q", word)[0] & ~1 == tensor.address:
                return at + 8
    raise Unreadable("nothing points back at the tensor")
