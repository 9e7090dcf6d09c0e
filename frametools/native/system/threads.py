"""Threads as the system has them: those that /proc lists, and a wait that no signal breaks into."""

from __future__ import annotations

import _thread
import collections
import contextlib
import ctypes
import functools
import itertools
import operator
import os
import signal
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from frametools.native.system.unpatched import monotonic, sleep, system

_THREADS = "/proc/self/task"
_LONGEST_EXIT = 1.0  # seconds


def native_ids() -> set[int]:
    try:
        return set(map(int, os.listdir(_THREADS)))
    except OSError:  # There is no /proc, or the program has used up its file descriptors.
        return set()


def wait_until_gone(native_id: int, ended_at: float) -> None:
    """The system removes a thread a moment after it has ended, and `os.fork` warns if it counts one."""
    while monotonic() < ended_at + _LONGEST_EXIT and system.access(f"{_THREADS}/{native_id}", os.F_OK):
        sleep(1e-5)


@contextlib.contextmanager
def signals_blocked(but: Iterable[int] = ()) -> Iterator[None]:
    """A new thread inherits its mask, so for one started here there is no moment to take a signal in."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    try:
        signal.pthread_sigmask(signal.SIG_SETMASK, set(signal.valid_signals()) - set(but))
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def run_on_a_thread(function: Callable[[], None]) -> None:
    """Waits for the call, and runs no bytecode from its start to its end, and so no signal handler.

    `function` must not raise. RuntimeError if no thread can be had.
    """
    start = _thread.start_new_thread
    if sys.is_finalizing() or type(start) is not types.BuiltinFunctionType:  # gevent's makes a greenlet
        raise RuntimeError("a new thread would never run")
    allocate, acquire, release, free = _lock_functions()
    if not (done := allocate()):
        raise MemoryError
    try:
        acquire(done, 1)
        calls: Any = function, functools.partial(release, done)
        steps: Any = (start, list, (map(operator.call, calls),)), (acquire, done, 1)
        collections.deque(itertools.starmap(operator.call, steps), maxlen=0)  # C code makes both calls.
    finally:
        free(done)


@functools.cache
def _lock_functions() -> tuple[Callable[..., int], ...]:
    """Those of the C API. Waiting for a `threading.Lock` would run the handlers of signals."""
    api, lock = ctypes.pythonapi, ctypes.c_void_p
    return (
        ctypes.PYFUNCTYPE(lock)(("PyThread_allocate_lock", api)),
        ctypes.CFUNCTYPE(ctypes.c_int, lock, ctypes.c_int)(("PyThread_acquire_lock", api)),  # with no GIL
        ctypes.PYFUNCTYPE(None, lock)(("PyThread_release_lock", api)),
        ctypes.PYFUNCTYPE(None, lock)(("PyThread_free_lock", api)),
    )
