"""Signal handlers in machine code. Unlike Python's, they run at once, whatever the main thread is doing.

Making any of them is an OSError on a system that has no stubs.
"""

from __future__ import annotations

import ctypes
import functools
import os
import signal
import struct
import time
from collections.abc import Callable

from frametools.native.system.stubs import (
    address_of,
    c_call,
    count_up,
    lasting_page,
    number_of,
    stub,
    timespec,
    wait_on,
)
from frametools.native.system.unpatched import system

Ending = tuple[str, int]  # The name of a C function that ends the process, and its argument.

_SIGACTION_WORDS = 64  # This is more than a `struct sigaction` has. The first word is the handler.
_SLOTS = 128
_SHARED_BETWEEN_PROCESSES = _ROBUST = 1
_counted: list[int] = []  # CPython's handler, and then the stubs that lead to it.


def require_stubs() -> None:
    ending_with(("raise", signal.SIGTERM))


def c_handler(number: int) -> int:
    """The address of the function that the system calls for the signal."""
    action = (ctypes.c_long * _SIGACTION_WORDS)()
    c_call("sigaction", number, None, action)
    return int(action[0])


def set_c_handler(number: int, address: int) -> None:
    """The signal's flags stay, and so does all that Python's `signal` module knows."""
    action = (ctypes.c_long * _SIGACTION_WORDS)()
    c_call("sigaction", number, None, action)
    action[0] = address
    c_call("sigaction", number, action, None)


def keep_action(number: int) -> Callable[[], object]:
    """Makes a function that puts back all that the system now does on the signal."""
    action = (ctypes.c_long * _SIGACTION_WORDS)()
    c_call("sigaction", number, None, action)
    return functools.partial(c_call, "sigaction", number, action, None)


def _guard(call: str, arguments: tuple[int, int, int], expected: int, handler: int, ending: Ending) -> int:
    return stub("GUARD", number_of(call), *arguments, expected, handler, address_of(ending[0]), ending[1])


def if_descriptor(descriptor: int, command: int, expected: int, handler: int, otherwise: Ending) -> int:
    """A handler that leads to `handler` only if `fcntl(descriptor, command)` gives what is expected."""
    return _guard("fcntl", (descriptor, command, 0), expected, handler, otherwise)


@functools.cache
def after_writing(descriptor: int, text: bytes, handler: int, otherwise: Ending) -> int:
    return _guard("write", (descriptor, c_call("strdup", text), len(text)), len(text), handler, otherwise)


def ending_with(ending: Ending) -> int:
    return if_descriptor(-1, 0, 0, 0, ending)


class SignalCounts:
    """Counts signals as they arrive, in memory that a forked process can see too. It needs no descriptor.

    Each signal has the slot of its number. Slot 0 has the total, and is what a thread sleeps on.
    """

    def __init__(self) -> None:
        require_stubs()
        self._pid, self._page = system.getpid(), lasting_page(is_shared=True)
        self.arrived = (ctypes.c_uint32 * _SLOTS).from_address(self._page)
        self.heard = (ctypes.c_uint32 * _SLOTS).from_address(self._page + 4 * _SLOTS)

    def attach(self, number: int, is_fatal: bool) -> None:
        """Goes in front of CPython's handler, which must be the signal's when this is first called.

        If `is_fatal`, a child that C code forks dies of the signal, as there is no Python to handle it there.
        """
        if (current := c_handler(number)) > signal.SIG_IGN and not _counted:
            _counted.append(current)
        if current in _counted:  # A handler of some C library's may need arguments that a stub loses.
            elsewhere = ending_with(("raise", number)) if is_fatal else _counted[0]
            counting = stub("BELL", self._pid, self._page, _counted[0], elsewhere)
            _counted.extend({counting}.difference(_counted))
            set_c_handler(number, counting)

    def add(self, slot: int) -> None:
        count_up(self._page + 4 * slot)
        count_up(self._page)

    def wait(self, total: int, seconds: float) -> None:
        wait_on(self._page, total, seconds)


class Lifeline:
    """Tells a forked process when its maker's thread has ended, also by `exec`. It needs no descriptor.

    It is a robust mutex, which the kernel releases for a thread that has gone.
    """

    def __init__(self) -> None:
        self._mutex, attributes = lasting_page(is_shared=True), ctypes.create_string_buffer(64)
        c_call("pthread_mutexattr_init", attributes)
        c_call("pthread_mutexattr_setpshared", attributes, _SHARED_BETWEEN_PROCESSES)
        c_call("pthread_mutexattr_setrobust", attributes, _ROBUST)
        if number := c_call("pthread_mutex_init", self._mutex, attributes):
            raise OSError(number, os.strerror(number))
        c_call("pthread_mutex_lock", self._mutex)

    def cut(self) -> None:
        """This does nothing in any other thread, or in a forked child."""
        c_call("pthread_mutex_unlock", self._mutex)

    def wait_until_cut(self) -> None:
        c_call("pthread_mutex_lock", self._mutex, keeps_gil=False)


class KernelTimer:
    """Sends this process a signal. Nothing in Python can cancel it, and a forked child doesn't inherit it."""

    def __init__(self, number: int) -> None:
        event, made = struct.pack("qii48x", 0, number, 0), ctypes.c_int()  # It is a `struct sigevent`.
        c_call("syscall", number_of("timer_create"), time.CLOCK_MONOTONIC, event, ctypes.byref(made))
        self._id = made.value

    def start(self, seconds: float) -> None:
        c_call("syscall", number_of("timer_settime"), self._id, 0, timespec(0) + timespec(seconds), None)

    def delete(self) -> None:
        c_call("syscall", number_of("timer_delete"), self._id)
