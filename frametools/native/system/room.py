"""Whether the system would give more memory. LLVM and a new thread abort the process if it doesn't."""

from __future__ import annotations

import ctypes
import math
import mmap
import os
import sys
import threading

if sys.platform != "win32":
    import resource

TOO_LITTLE_ROOM = "the process is too near its limit of memory to compile"
_PIECE = 1 << 26  # bytes. Linux refuses one mapping that is larger than all its memory, even if it is unused.
_ATTRIBUTES_BYTES = 256  # more than any system's `pthread_attr_t`
_MOST_STACK = 1 << 26  # bytes. A stack that has no limit is said to reach down to the next mapping.
_threads = threading.local()


def is_memory_limited() -> bool:
    if sys.platform == "win32":
        return False
    limits = map(resource.getrlimit, (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return any(soft != resource.RLIM_INFINITY for soft, _ in limits)


def has_room(size: int) -> bool:
    """It maps that many bytes for a moment, and touches none."""
    pieces = []
    try:
        for _ in range(math.ceil(size / _PIECE)):
            pieces.append(mmap.mmap(-1, min(size, _PIECE), access=mmap.ACCESS_COPY))
    except TimeoutError:  # It is an `OSError`, but another thread or a signal handler has raised it.
        raise
    except (OSError, MemoryError):
        return False
    return True


def middle_of_stack() -> int | None:
    """The address half way down this thread's C stack, if the system tells where that is."""
    if not hasattr(_threads, "middle"):
        _threads.middle = _find_middle() if hasattr(ctypes.pythonapi, "pthread_getattr_np") else None
    middle: int | None = _threads.middle
    return middle


def _find_middle() -> int | None:
    libc, attributes = ctypes.pythonapi, ctypes.create_string_buffer(_ATTRIBUTES_BYTES)
    low, size = ctypes.c_size_t(), ctypes.c_size_t()
    if libc["pthread_getattr_np"](ctypes.c_size_t(_thread_id()), attributes):
        return None
    libc["pthread_attr_getstack"](attributes, ctypes.byref(low), ctypes.byref(size))
    libc["pthread_attr_destroy"](attributes)
    return low.value + size.value - min(size.value // 2, _MOST_STACK)


def _thread_id() -> int:
    found: int = ctypes.PYFUNCTYPE(ctypes.c_size_t)(("pthread_self", ctypes.pythonapi))()
    return found


def can_make_code() -> bool:
    """Whether a page that has been written can be made executable. A security policy may forbid that."""
    if os.name != "posix":
        return False
    signature = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    protect = signature(("mprotect", ctypes.pythonapi))
    page = mmap.mmap(-1, mmap.PAGESIZE, access=mmap.ACCESS_COPY)
    page[0] = 1
    address = ctypes.addressof(ctypes.c_char.from_buffer(page))
    return not protect(address, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_EXEC)
