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

_PTRACE_DETACH, _PTRACE_SEIZE, _PTRACE_INTERRUPT = 17, 0x4206, 0x4207
_PR_SET_PTRACER = 0x59616D61
_VECTOR = struct.Struct("PN")  # This is a `struct iovec`.


@functools.cache
def _libc() -> ctypes.PyDLL:
    return ctypes.PyDLL(None, use_errno=True)


def restore_default_action(signal_number: int) -> None:
    """Like `signal.signal(number, SIG_DFL)`, which only the main thread may call."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
    prototype(("PyOS_setsig", ctypes.pythonapi))(signal_number, None)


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
    if _libc().process_vm_readv(os.getpid(), local, one, remote, one, zero) != size:
        raise OSError(errno.EFAULT, os.strerror(errno.EFAULT))
    return buffer.raw


def stop_thread(thread: int) -> None:
    """Asks another process's thread to stand still, without a signal.

    It does so until `release_thread`, or until the calling thread ends, however that comes about.
    """
    _ptrace(_PTRACE_SEIZE, thread)
    _ptrace(_PTRACE_INTERRUPT, thread)


def release_thread(thread: int, signal: int) -> None:
    """`signal` is one that the thread was about to take when it stopped, or zero."""
    _ptrace(_PTRACE_DETACH, thread, signal)


def _ptrace(request: int, thread: int, data: int = 0) -> None:
    if _libc().ptrace(request, thread, None, ctypes.c_void_p(data)) < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
