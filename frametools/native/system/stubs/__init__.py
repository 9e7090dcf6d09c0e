"""A few instructions of machine code, for the places where no Python can run and no C function fits.

Each stub is followed by its *words*, which are the values and addresses that it works with. None uses the
stack or `errno`. They exist for Linux on the processors that have a listing here.

- `BELL(pid, counts, handler, elsewhere)` is a signal handler. In the process `pid`, it counts the signal,
  wakes whoever waits, and goes on to `handler`. In a forked copy, it goes to `elsewhere`.
- `GUARD(number, first, second, third, expected, handler, ending, argument)` is a signal handler. It makes a
  system call, and goes on to `handler` if that gives what is expected. If not, it gives the signal its
  default action back, and calls `ending(argument)`.
- `DEPUTY()` is a thread's function. It makes the system calls that it is asked for.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import struct
import sys
from typing import Any

from frametools.native.system.stubs import aarch64, x86_64
from frametools.native.system.unpatched import system

_WORDS_AT = 256
_LISTINGS = {"x86_64": x86_64, "aarch64": aarch64}
_FUTEX_WAIT, _FUTEX_WAKE_OP, _ADD = 0, 5, 1 << 28
_EVERYONE = 2**31 - 1


@functools.cache
def _listing() -> Any:
    if sys.platform != "linux" or sys.maxsize < 2**32 or os.uname().machine not in _LISTINGS:
        raise OSError(0, "frametools has no machine code for this system")
    return _LISTINGS[os.uname().machine]


@functools.cache
def _function(name: str, keeps_gil: bool) -> Any:
    function = (ctypes.PyDLL if keeps_gil else ctypes.CDLL)(None, use_errno=True)[name]
    function.restype = ctypes.c_long if name in ("syscall", "mmap", "strdup") else ctypes.c_int
    return function


def c_call(name: str, *arguments: Any, keeps_gil: bool = True) -> int:
    """Calls a function of the C library, with each integer as a whole word. A result of -1 is an OSError."""
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = _function(name, keeps_gil)(*words)
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def address_of(name: str) -> int:
    return ctypes.cast(_function(name, True), ctypes.c_void_p).value or 0


def number_of(call: str) -> int:
    number: int = _listing().CALLS[call]
    return number


def lasting_page(is_shared: bool = False) -> int:
    """The address of a page that is never freed, since a signal may lead there while Python shuts down."""
    _listing()
    flags = mmap.MAP_ANON | (mmap.MAP_SHARED if is_shared else mmap.MAP_PRIVATE)
    return c_call("mmap", 0, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0)


@functools.cache
def stub(name: str, *words: int) -> int:
    """The address of a stub with those words. OSError if the system has no stubs, or forbids them."""
    lines = getattr(_listing(), name).strip().splitlines()
    code = bytes.fromhex("".join(line.split()[0] for line in lines))
    code = code.ljust(_WORDS_AT, b"\0") + struct.pack(f"{len(words)}q", *words)
    page, runnable = lasting_page(), mmap.PROT_READ | mmap.PROT_EXEC
    ctypes.memmove(page, code, len(code))
    try:
        c_call("mprotect", page, mmap.PAGESIZE, runnable)
    except PermissionError:  # systemd's MemoryDenyWriteExecute allows code only from a file.
        file = c_call("memfd_create", b"frametools", 1)
        try:
            system.write(file, code)
            page = c_call("mmap", 0, mmap.PAGESIZE, runnable, mmap.MAP_PRIVATE, file, 0)
        finally:
            system.close(file)
    return page


def wait_on(address: int, value: int, seconds: float, keeps_gil: bool = False) -> None:
    """Sleeps while the 32 bits at the address have that value. It may also return for no reason."""
    try:
        futex = number_of("futex")
        c_call("syscall", futex, address, _FUTEX_WAIT, value, timespec(seconds), keeps_gil=keeps_gil)
    except OSError as error:
        if error.errno is None:  # A signal's handler raised it.
            raise


def count_up(address: int, amount: int = 1) -> None:
    """Adds at most 2,047 to the 32 bits at the address in one step, and wakes all who wait on them."""
    operation = _ADD | amount << 12
    c_call("syscall", number_of("futex"), address, _FUTEX_WAKE_OP, _EVERYONE, 0, address, operation)


def timespec(seconds: float) -> bytes:
    return struct.pack("qq", *divmod(int(seconds * 1e9), 10**9))
