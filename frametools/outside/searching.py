"""Searches a target's heap for the objects that nothing lists."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator

from frametools.frames.values import Unreadable
from frametools.outside.objects.remote import Heap

_SCANNED_AT_ONCE = 2**20


def candidates(heap: Heap, cls: int, most_bytes: float = math.inf) -> Iterator[int]:
    """Each address at which an object would have that class or a subclass. Some are other pointers to it."""
    image, type_at = heap.reader.image, heap.reader.structs.offset("PyObject", "ob_type")
    # A pointer ends in zeros, and so does most of memory. Leaving them off makes the search much quicker.
    patterns = [struct.pack("Q", each).rstrip(b"\0") for each in heap.classes.at(cls).with_subclasses()]
    for span in image.heap():
        for start in span[::_SCANNED_AT_ONCE]:
            try:
                data = image.read(start, min(_SCANNED_AT_ONCE, span.stop - start))
            except Unreadable:  # It has been given back to the system since.
                continue
            for pattern in patterns:
                at = -1
                while (at := data.find(pattern, at + 1)) >= 0:
                    yield start + at - type_at
            if (most_bytes := most_bytes - len(data)) <= 0:
                return
