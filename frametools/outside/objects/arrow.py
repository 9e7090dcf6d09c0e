"""Decodes a pyarrow `ChunkedArray` of strings, which is where pandas keeps labels if pyarrow is installed.

These are C++ objects, and nothing promises their layout. So each number is checked against another that has
to agree with it, and anything unexpected is `Unreadable`.
"""

from __future__ import annotations

import struct
from typing import NamedTuple

from frametools.frames.values import Unreadable, Value
from frametools.outside.reader import Reader

# A `shared_ptr` is two words, of which we want the first. A `vector` is its start, its end and its capacity.
_CHUNKED_ARRAY = struct.Struct("QQ8xQ8xq")  # The chunks' start and end, the type, and the length.
_ARRAY = struct.Struct("8xQ")  # Its data.
_DATA = struct.Struct("Q8xq8xqQQ")  # The type, the length, the offset, and the buffers' start and end.
_BUFFER = struct.Struct("16xQq")  # The bytes, and how many there are.
_TYPE = struct.Struct("40xi")
_OFFSET_CODES = {13: "i", 34: "q"}  # By the number of the type: `string`, and `large_string`.
_MOST_CHUNKS = 4096
_LONGEST_STRING = 2**16


class _Chunk(NamedTuple):
    type: int
    length: int
    offset: int
    buffers: tuple[int, ...]


def length(array: Value, reader: Reader) -> int:
    return sum(chunk.length for chunk in _chunks(array, reader))


def strings(array: Value, reader: Reader, limit: int, start: int) -> list[str]:
    found: list[str] = []
    for chunk in _chunks(array, reader):
        found += [_string(chunk, index, reader) for index in range(start, chunk.length)[: limit - len(found)]]
        start = max(start - chunk.length, 0)
    return found


def _chunks(array: Value, reader: Reader) -> list[_Chunk]:
    # The Python object has a `shared_ptr` to the C++ one, and then the same pointer again, bare.
    words = reader.array("Q", array.address, array.cls.size // 8)[reader.structs.sizes["PyObject"] // 8 :]
    address = next((word for word, again in zip(words, words[2:], strict=False) if word == again != 0), 0)
    first, end, _, total = reader.take(_CHUNKED_ARRAY, address)
    chunks = []
    for pointer in _shared_pointers(first, end, reader):
        kind, count, offset, *buffers = reader.take(_DATA, *reader.take(_ARRAY, pointer))
        chunks.append(_Chunk(kind, count, offset, _shared_pointers(buffers[0], buffers[1], reader)))
    if sum(each.length for each in chunks) != total or any(min(c.length, c.offset) < 0 for c in chunks):
        raise Unreadable("the chunks don't add up")
    return chunks


def _shared_pointers(first: int, end: int, reader: Reader) -> tuple[int, ...]:
    if (end - first) % 16 or end - first > 16 * _MOST_CHUNKS:
        raise Unreadable("it is no vector")
    return reader.array("Q", first, (end - first) // 8)[::2]


def _string(chunk: _Chunk, index: int, reader: Reader) -> str:
    code = _OFFSET_CODES.get(reader.take(_TYPE, chunk.type)[0])
    if code is None or len(chunk.buffers) != 3:
        raise Unreadable("the array is not of strings")
    validity, offsets, text = (reader.take(_BUFFER, each) if each else None for each in chunk.buffers)
    at, width = chunk.offset + index, struct.calcsize(code)
    is_missing = validity and not reader.octets(validity[0] + at // 8, 1)[0] & (1 << at % 8)  # a bit for each
    if is_missing or not offsets or not text or (at + 2) * width > offsets[1]:
        raise Unreadable("the string is missing")
    start, end = reader.array(code, offsets[0] + at * width, 2)
    if not 0 <= start <= end <= min(text[1], start + _LONGEST_STRING):
        raise Unreadable("the string is outside its buffer")
    return reader.octets(text[0] + start, end - start).decode(errors="replace")
