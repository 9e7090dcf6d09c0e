"""The system's calls that the standard library doesn't offer, most of them Linux's.

They need no frame layout. They keep the GIL, so another thread can't delay them.
"""

from __future__ import annotations

import ctypes
import errno
import functools
import os
import struct
import sys

from frametools.native.system.unpatched import system

_PR_SET_PTRACER = 0x59616D61
_VECTOR = struct.Struct("PN")  # This is a `struct iovec`.


@functools.cache
def _libc() -> ctypes.PyDLL:
    return ctypes.PyDLL(None, use_errno=True)


def swap_action(signal_number: int, action: int) -> int:
    """Sets what the system does on a signal, from any thread, and returns what it did before.

    An action is SIG_DFL, SIG_IGN or the address of a C function. The `signal` module isn't told.
    """
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
    return prototype(("PyOS_setsig", ctypes.pythonapi))(signal_number, action) or 0


def allow_reading_by(pid: int) -> None:
    """Lets that process read this one's memory, where Linux's Yama module would let only an ancestor.

    Without Yama the call fails, and nothing needs allowing.
    """
    _libc().prctl(_PR_SET_PTRACER, *map(ctypes.c_ulong, (pid, 0, 0, 0)))


def own_runtime() -> tuple[int, int]:
    """The address of this process's `_PyRuntime`, and its version. ValueError if that is not exported."""
    return ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, "_PyRuntime")), sys.hexversion


def read_own_memory(address: int, size: int) -> bytes:
    """The kernel does the copying, so a bad address is an OSError and not a crash."""
    buffer = ctypes.create_string_buffer(size)
    local, remote = _VECTOR.pack(ctypes.addressof(buffer), size), _VECTOR.pack(address, size)
    one, zero = ctypes.c_ulong(1), ctypes.c_ulong(0)
    if _libc().process_vm_readv(system.getpid(), local, one, remote, one, zero) != size:
        raise OSError(errno.EFAULT, os.strerror(errno.EFAULT))
    return buffer.raw
