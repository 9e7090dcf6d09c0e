"""Whether the system would give more memory. LLVM and a new thread abort the process if it doesn't."""

from __future__ import annotations

import ctypes
import math
import mmap
import os
import sys

if sys.platform != "win32":
    import resource

TOO_LITTLE_ROOM = "the process is too near its limit of memory to compile"
_PIECE = 1 << 26  # bytes. Linux refuses one mapping that is larger than all its memory, even if it is unused.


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
