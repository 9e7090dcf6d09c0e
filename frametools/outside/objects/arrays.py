"""Decodes NumPy's arrays, scalars and dtypes, and `array.array`, without importing NumPy."""

from __future__ import annotations

import datetime
import math
import struct
from typing import Any

from frametools.frames.values import Unreadable, Value
from frametools.outside.reader import Reader

_MOST_DIMENSIONS = 64
_LONGEST_ITEM = 4096
_KINDS = {"i": "int", "u": "uint", "f": "float", "c": "complex", "U": "str", "S": "bytes", "V": "void"}
_CODES = {
    "bool": "?",
    **{f"int{8 << n}": code for n, code in enumerate("bhiq")},
    **{f"uint{8 << n}": code for n, code in enumerate("BHIQ")},
    "float16": "e",
    "float32": "f",
    "float64": "d",
    "complex64": "2f",
    "complex128": "2d",
    "longlong": "q",
    "ulonglong": "Q",
}
# NumPy's units of time, by its own numbers. It no longer uses 3, which was for business days.
_UNITS = {0: "Y", 1: "M", 2: "W", **dict(enumerate(["D", "h", "m", "s", "ms", "us", "ns", "ps", "fs"], 4))}
_TIME_UNIT_IN_METADATA = 32
_METADATA_IN_DTYPE = 96


class Pointer(int):
    """The address of an object, where a plain number could stand too."""


def shape_of(array: Value, reader: Reader, field: str = "shape") -> tuple[int, ...]:
    state = array.internals()
    if not 0 <= state["dimensions"] <= _MOST_DIMENSIONS:
        raise Unreadable("the array is damaged")
    reader.get(array.address, "ndarray__start", "dimensions")  # This makes the result depend on it.
    return reader.array("q", reader.get(array.address, "ndarray__start", field), state["dimensions"])


def dtype_name(dtype: Value, reader: Reader) -> str:
    state = reader.record(dtype.address, "dtype__start")
    kind, bits = chr(state["kind"]), 8 * state["size"]
    if kind in "Mm":
        header = reader.structs.sizes["PyObject"]
        metadata = reader.word(dtype.address + header + _METADATA_IN_DTYPE)
        unit, count = reader.array("i", metadata + _TIME_UNIT_IN_METADATA, 2)
        if unit in _UNITS:
            name = "datetime64" if kind == "M" else "timedelta64"
            return f"{name}[{count if count != 1 else ''}{_UNITS[unit]}]"
    elif kind in "bO":
        return "bool" if kind == "b" else "object"
    elif dtype.cls.module == "numpy.dtypes" and bits >= 0:
        return f"{_KINDS.get(kind, dtype.cls.name)}{bits or ''}"
    raise Unreadable("the dtype is not one of NumPy's own")


def array_items(array: Value, reader: Reader, limit: int, start: int) -> list[Any]:
    """As `ndarray.item` gives them."""
    shape, strides = shape_of(array, reader), shape_of(array, reader, "strides")
    dtype, data = array.inner("dtype"), reader.get(array.address, "ndarray__start", "data")
    name, state = dtype.text(), reader.record(dtype.address, "dtype__start")
    items = []
    count = math.prod(shape) if all(size > 0 for size in shape) else 0
    for flat in range(start, min(start + limit, count)):
        address = data
        for size, stride in zip(shape[::-1], strides[::-1], strict=True):
            flat, index = divmod(flat, size)
            address += index * stride
        if state["size"] > _LONGEST_ITEM:
            raise Unreadable("the items are too large to copy")
        raw = reader.octets(address, state["size"])
        items.append(_decode(raw, name, ">" if state["order"] == ord(">") else "<"))
    return items


def _decode(raw: bytes, name: str, order: str = "<") -> Any:
    try:
        if name == "object":
            return Pointer(struct.unpack("Q", raw)[0])
        if name.startswith("str"):
            return raw.decode("utf-32-be" if order == ">" else "utf-32-le", "surrogatepass").rstrip("\0")
        if name.startswith("bytes"):
            return raw.rstrip(b"\0")
        parts = struct.unpack(order + _CODES[name], raw)
    except (KeyError, ValueError, struct.error):
        raise Unreadable(f"items of {name} can't be decoded") from None
    return complex(*parts) if len(parts) == 2 else parts[0]


def scalar_number(scalar: Value, reader: Reader) -> Any:
    name = scalar.cls.base.removeprefix("numpy.")
    size = struct.calcsize(_CODES.get(name, "x"))
    return _decode(reader.octets(scalar.address + reader.structs.sizes["PyObject"], size), name)


def moment_text(moment: Value, reader: Reader) -> str:
    """A `datetime64`, for the units from days to nanoseconds."""
    ticks, unit, count = reader.take(struct.Struct("qii"), moment.address + reader.structs.sizes["PyObject"])
    if ticks == -(2**63):
        return "NaT"
    name = _UNITS.get(unit, "")
    digits = {"ms": 3, "us": 6, "ns": 9}.get(name, 0)
    seconds_in, characters = {"D": (86400, 10), "h": (3600, 13), "m": (60, 16)}.get(name, (1, 19))
    seconds, fraction = divmod(ticks * count * seconds_in, 10**digits)
    is_in_range = -6e10 < seconds < 2.5e11  # A `datetime` holds the years from 1 to 9999.
    if name not in ("D", "h", "m", "s", "ms", "us", "ns") or not is_in_range:
        raise Unreadable("the moment is out of range")
    text = (datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=seconds)).isoformat()[:characters]
    return f"{text}.{fraction:0{digits}}" if digits else text


def type_code(array: Value, reader: Reader) -> str:
    """The type code of an `array.array`, which is the first thing in its descriptor."""
    descriptor = reader.get(array.address, "array", "descriptor")
    return reader.octets(descriptor, 1).decode("latin-1")


def plain_array_items(array: Value, reader: Reader, limit: int, start: int) -> list[Any]:
    code = type_code(array, reader)
    if code not in "bBhHiIlLqQfdeuw":
        raise Unreadable(f"items of type {code!r} can't be decoded")
    native = {"l": "q", "L": "Q", "u": "I", "w": "I"}.get(code, code)
    size, count = struct.calcsize(native), max(min(array.length() - start, limit), 0)
    raw = reader.octets(reader.get(array.address, "array", "items") + start * size, count * size)
    if code in "uw":  # The extra character keeps NULs at the end from being stripped.
        return list(_decode(raw + b"x\0\0\0", "str")[:-1])
    return list(struct.unpack(f"{count}{native}", raw))
