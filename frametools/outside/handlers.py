"""Finds the Python functions that a target has set to handle signals.

CPython keeps them in a C array, with a flag and a handler for each signal. Up to 3.11 nothing exported leads
to it, and later its offset isn't published. But it lies in or after `_PyRuntime`, and is easy to recognise.
"""

from __future__ import annotations

import struct

from frametools.frames.values import Value
from frametools.outside.images import PAGE
from frametools.outside.objects.remote import Heap

_ENTRY = struct.Struct("i4xQ")
_SIGNALS = 65  # There is an entry for the number 0 too, which stays empty.
_SIGKILL, _SIGSTOP = 9, 19  # These two can't be handled, so they always have the default.
_MOST_PAGES = 1024


def signal_handlers(heap: Heap, module: Value) -> dict[int, Value]:
    """By signal. `module` is the target's `_signal`."""
    default = module.at("SIG_DFL").address
    data, first = b"", heap.reader.build.runtime // PAGE
    for page in range(first, first + _MOST_PAGES):
        # The table is smaller than a page, so it lies within some two that follow each other.
        data = data[-PAGE:] + heap.reader.image.read(page * PAGE, PAGE)
        if handlers := _table_in(data, default):
            return {number: heap.at(each) for number, each in enumerate(handlers) if each}
    return {}


def _table_in(data: bytes, default: int) -> tuple[int, ...]:
    unhandled, at = _ENTRY.pack(0, default), _SIGKILL * _ENTRY.size - 1
    while (at := data.find(unhandled, at + 1)) >= 0:
        start = at - _SIGKILL * _ENTRY.size
        if len(table := data[start : start + _SIGNALS * _ENTRY.size]) < _SIGNALS * _ENTRY.size:
            break
        flags, handlers = zip(*_ENTRY.iter_unpack(table), strict=True)
        if set(flags) <= {0, 1} and not handlers[0] and all(handlers[1:]) and handlers[_SIGSTOP] == default:
            return handlers
    return ()
