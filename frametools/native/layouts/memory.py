"""The process's memory, as arrays. Importing this raises UnsupportedInterpreterError without a layout."""

from __future__ import annotations

from frametools.native.layouts import WORD, Layout, load_ffi, unsupported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LAYOUT = Layout(load_ffi())

try:
    import ctypes as ctypes
except ImportError:
    raise unsupported("it was built without ctypes") from None

_SPAN = 2**62
_everything = memoryview((ctypes.c_char * _SPAN).from_address(0)).cast("B")

# Indexing one of these is not a call, so the interpreter doesn't switch threads or handle signals there.
octets = _everything.cast("b")  # by address
ints = _everything.cast("i")  # by address // 4
words = _everything.cast("q")  # by address // WORD
objects: Any = (ctypes.py_object * (_SPAN // WORD)).from_address(0)  # a new reference; ValueError for NULL

# Given the address of a pointer, these make an array that reads that pointer again each time it is indexed.
objects_through = ctypes.POINTER(ctypes.py_object).from_address
words_through = ctypes.POINTER(ctypes.c_size_t).from_address
thread_state = ctypes.PYFUNCTYPE(ctypes.c_size_t)(
    ("PyThreadState_Get", ctypes.pythonapi)
)  # gives its address


def word_at(address: int) -> int:
    return words[address // WORD]
