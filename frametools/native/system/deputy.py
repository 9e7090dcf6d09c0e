"""Makes system calls whose side effects the program must not meet, in a task of the kernel's own.

A *deputy* shares this process's memory, takes no signals and runs no Python. So no finalizer of the program's
can ever run in it. There are two kinds:

- A thread that has a table of descriptors to itself. The program can't close what it opens, and it can't
  touch a file that the program has meanwhile opened under the same number.
- A process. What it learns of other processes isn't told to the program's `wait` calls. Nor is its own end,
  because it is made without an exit signal.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
from typing import Any, Self

from frametools.native.system.stubs import c_call, count_up, number_of, stub, timespec, wait_on
from frametools.native.system.threads import signals_blocked, wait_until_gone
from frametools.native.system.unpatched import monotonic, system

_ALL_CHILDREN = 0x40000000  # This is `__WALL`, which makes a wait see threads and deputies too.
_PROCESS = 0x100 | 0x400 | 0x200000  # These are CLONE_VM, _FILES and _CHILD_CLEARTID.
_THREAD = _PROCESS | 0x800 | 0x10000  # These are CLONE_SIGHAND and _THREAD.
_CLONE_FILES, _CLOSE_RANGE_UNSHARE, _PR_SET_PDEATHSIG = 0x400, 2, 1
_PTRACE_SEIZE, _PTRACE_INTERRUPT = 0x4206, 0x4207
_NEVER = 1e9  # seconds


class _Desk(ctypes.Structure):
    """What the stub works on. It makes the call whenever more have been asked for than answered."""

    _fields_ = (
        ("asked", ctypes.c_uint32),
        ("answered", ctypes.c_uint32),  # The kernel sets this to zero when the deputy has ended.
        ("deadline", ctypes.c_int64 * 2),
        ("result", ctypes.c_int64),
        ("call", ctypes.c_int64 * 6),
        ("stack", ctypes.c_char * 1024),
    )


class Deputy:
    """OSError if the system allows none. It ends by itself at the deadline, a time of `monotonic`."""

    def __init__(self, flags: int, deadline: float) -> None:
        self._desk = desk = _Desk(asked=1, answered=1)
        self._address, self._buffers = ctypes.addressof(desk), list[Any]()
        ctypes.memmove(desk.deadline, timespec(deadline), ctypes.sizeof(desk.deadline))
        code, stack = stub("DEPUTY"), (self._address + ctypes.sizeof(desk)) // 16 * 16
        # Whatever interrupts us, the memory that the deputy uses stays until it is known to have ended.
        _at_work.add(self)
        try:
            with signals_blocked():
                self._id = c_call("clone", code, stack, flags, self._address, 0, 0, self._address + 4)
        except OSError as error:
            if error.errno is not None:
                _at_work.discard(self)
            raise

    def call(self, name: str, *arguments: int | bytes | ctypes.Array[Any], keeps_gil: bool = True) -> int:
        """A call that may block has to give up the GIL. ChildProcessError if the deputy has ended."""
        self._ask(name, *arguments)
        if not self._wait(keeps_gil):
            raise ChildProcessError(0, "its time ran out")
        if (result := int(self._desk.result)) < 0:
            raise OSError(-result, os.strerror(-result))
        return result

    def end(self) -> None:
        if self in _at_work:
            if self._wait(keeps_gil=False):
                self._ask("exit", 0)
                self._wait(keeps_gil=True)
            self._see_off()
            _at_work.discard(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.end()

    def _see_off(self) -> None:
        wait_until_gone(self._id, monotonic())

    def _ask(self, name: str, *arguments: Any) -> None:
        self._buffers = list(arguments)
        words = [each if isinstance(each, int) else _address_of(each) for each in arguments]
        self._desk.call = (number_of(name), *words)
        count_up(self._address)

    def _wait(self, keeps_gil: bool) -> bool:
        """For the last answer. False if the deputy has ended."""
        while (answered := self._desk.answered) not in (0, self._desk.asked):
            wait_on(self._address + 4, answered, 1.0, keeps_gil)
        return bool(answered)


class FileDeputy(Deputy):
    """Has the standard streams as they are now, and no other descriptor of the program's."""

    def __init__(self) -> None:
        super().__init__(_THREAD, monotonic() + _NEVER)
        try:
            self.call("close_range", 3, 2**32 - 1, _CLOSE_RANGE_UNSHARE)
        except OSError:  # Linux is older than 5.9. If a sandbox refuses this too, the table stays shared.
            with contextlib.suppress(OSError):
                self.call("unshare", _CLONE_FILES)


class ProcessDeputy(Deputy):
    """Also ends if the thread that made it does, however that comes about."""

    def __init__(self, deadline: float) -> None:
        super().__init__(_PROCESS, deadline)
        with contextlib.suppress(ChildProcessError):
            self.call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL)

    def stop(self, thread: int) -> None:
        """Asks another process's thread to stand still until the deputy ends, without a signal.

        If it stops on the way to take a signal, it takes that afterwards.
        """
        self.call("ptrace", _PTRACE_SEIZE, thread, 0, 0)
        self.call("ptrace", _PTRACE_INTERRUPT, thread, 0, 0)

    def has_stopped(self, thread: int) -> bool:
        """Or has ended. `WNOWAIT` leaves a signal for the thread, and an exit status for its parent."""
        options = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT | _ALL_CHILDREN
        seen = (ctypes.c_int * 32)()  # It is a `siginfo_t`, which stays zero if there is nothing to tell.
        try:
            self.call("waitid", os.P_PID, thread, seen, options, 0)
        except ChildProcessError:
            return True
        return bool(seen[0])

    def _see_off(self) -> None:
        with contextlib.suppress(ChildProcessError):
            system.waitpid(self._id, _ALL_CHILDREN)


def _address_of(buffer: Any) -> int:
    return ctypes.cast(buffer, ctypes.c_void_p).value or 0


_at_work: set[Deputy] = set()
