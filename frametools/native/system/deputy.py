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
from collections.abc import Iterator, Sequence
from typing import Any, Self

from frametools.native.system import DEPUTY_NAME
from frametools.native.system.stubs import c_call, count_up, number_of, stub, timespec, wait_on
from frametools.native.system.threads import signals_blocked, wait_until_gone
from frametools.native.system.unpatched import monotonic, system, thread

_ALL_CHILDREN = 0x40000000  # This is `__WALL`, which makes a wait see threads and deputies too.
_PROCESS = 0x100 | 0x400 | 0x200000  # These are CLONE_VM, _FILES and _CHILD_CLEARTID.
_THREAD = _PROCESS | 0x800 | 0x10000  # These are CLONE_SIGHAND and _THREAD.
_CLONE_FILES, _CLONE_PARENT_SETTID, _CLOSE_RANGE_UNSHARE = 0x400, 0x100000, 2
_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15
_PTRACE_GETREGS, _PTRACE_SEIZE, _PTRACE_INTERRUPT = 12, 0x4206, 0x4207
_REGISTERS_SIZE = 216
_AT_ONCE = 256
_SIGINFO_WORDS = 16
_NEVER = 1e9  # seconds


class _Desk(ctypes.Structure):
    """What the stub works on. It makes the next call whenever more have been asked for than answered."""

    _fields_ = (
        ("asked", ctypes.c_uint32),
        ("answered", ctypes.c_uint32),  # The kernel sets this to zero when the deputy has ended.
        ("deadline", ctypes.c_int64 * 2),
        # Each has a number, which its result replaces, and arguments.
        ("calls", ctypes.c_int64 * 8 * _AT_ONCE),
        # The kernel fills this in, so that nothing can come between the start and that.
        ("id", ctypes.c_int),
        ("stack", ctypes.c_char * 1024),
    )


class Deputy:
    """OSError if the system allows none. It ends by itself at the deadline, a time of `monotonic`."""

    def __init__(self, flags: int, deadline: float) -> None:
        self._desk = desk = _Desk(asked=1, answered=1)
        self._address, self._buffers = ctypes.addressof(desk), list[Any]()
        ctypes.memmove(desk.deadline, timespec(deadline), ctypes.sizeof(desk.deadline))
        code, stack = stub("DEPUTY"), (self._address + ctypes.sizeof(desk)) // 16 * 16
        self._maker = thread.get_ident()
        # Whatever interrupts us, the memory that the deputy uses stays until it is known to have ended.
        _at_work.add(self)
        try:
            with signals_blocked():
                its_id, its_end = self._address + _Desk.id.offset, self._address + _Desk.answered.offset
                c_call("clone", code, stack, flags | _CLONE_PARENT_SETTID, self._address, its_id, 0, its_end)
        except BaseException:
            self.end()
            raise

    @property
    def thread(self) -> int:
        """The kernel's id for it."""
        return int(self._desk.id)

    def call(self, name: str, *arguments: int | bytes | ctypes.Array[Any], keeps_gil: bool = True) -> int:
        """A call that may block has to give up the GIL."""
        self._buffers = list(arguments)
        words = [each if isinstance(each, int) else _address_of(each) for each in arguments]
        (result,) = self._calls([(number_of(name), *words)], keeps_gil)
        if result < 0:
            raise OSError(-result, os.strerror(-result))
        return result

    def end(self) -> None:
        """If this is interrupted, it can be called again."""
        if self in _at_work and self._desk.id:
            if self._wait(keeps_gil=False):
                self._ask([(number_of("exit"), 0)])
                self._wait(keeps_gil=True)
            self._see_off()
        _at_work.discard(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.end()

    def _see_off(self) -> None:
        wait_until_gone(self._desk.id, monotonic())

    def _calls(self, calls: Sequence[tuple[int, ...]], keeps_gil: bool = True) -> Iterator[int]:
        """Each result, or its negated `errno`. ChildProcessError if the deputy has ended."""
        for start in range(0, len(calls), _AT_ONCE):
            places = self._ask(calls[start : start + _AT_ONCE])
            if not self._wait(keeps_gil):
                raise ChildProcessError(0, "its time ran out")
            yield from [place[0] for place in places]

    def _ask(self, calls: Sequence[tuple[int, ...]]) -> list[Any]:
        places = [self._desk.calls[(self._desk.asked + n) % _AT_ONCE] for n in range(len(calls))]
        for place, call in zip(places, calls, strict=True):
            place[: len(call)] = call
        count_up(self._address, len(calls))
        return places

    def _wait(self, keeps_gil: bool) -> bool:
        """For the last answer. False if the deputy has ended."""
        while (answered := self._desk.answered) not in (0, self._desk.asked):
            wait_on(self._address + 4, answered, 1.0, keeps_gil)
        return bool(answered)


class FileDeputy(Deputy):
    """Has the standard streams as they are now, and no other descriptor of the program's."""

    def __init__(self) -> None:
        super().__init__(_THREAD, monotonic() + _NEVER)
        with contextlib.suppress(OSError):
            self.call("prctl", _PR_SET_NAME, DEPUTY_NAME.encode())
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

    def stop(self, threads: Sequence[int]) -> dict[int, OSError]:
        """Asks another process's threads to stand still until the deputy ends. It returns the refusals.

        No signal is sent. A thread that stops on the way to take one takes it afterwards.
        """
        ptrace, requests = number_of("ptrace"), (_PTRACE_SEIZE, _PTRACE_INTERRUPT)
        results = list(self._calls([(ptrace, each, task, 0, 0) for task in threads for each in requests]))
        seized = zip(threads, results[::2], strict=True)
        return {task: OSError(-result, os.strerror(-result)) for task, result in seized if result}

    def still_running(self, threads: Sequence[int]) -> list[int]:
        """Those that have not stopped or ended. `WNOWAIT` leaves a signal, or an exit status, where it is."""
        waitid, options = (
            number_of("waitid"),
            os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT | _ALL_CHILDREN,
        )
        # Each has a `siginfo_t`, which stays zero if there is nothing to tell.
        self._buffers = seen = [(ctypes.c_int64 * _SIGINFO_WORDS)() for _ in threads]
        pairs = list(zip(threads, seen, strict=True))
        results = self._calls(
            [(waitid, os.P_PID, each, ctypes.addressof(at), options, 0) for each, at in pairs]
        )
        return [each for result, (each, at) in zip(results, pairs, strict=True) if not result and not at[0]]

    def registers(self, threads: Sequence[int]) -> list[bytes]:
        """Each stopped thread's `user_regs_struct`. It is empty if that fails, as it does off x86-64."""
        self._buffers = saved = [ctypes.create_string_buffer(_REGISTERS_SIZE) for _ in threads]
        ptrace, pairs = number_of("ptrace"), zip(threads, saved, strict=True)
        results = self._calls(
            [(ptrace, _PTRACE_GETREGS, each, 0, ctypes.addressof(at)) for each, at in pairs]
        )
        return [b"" if result else at.raw for result, at in zip(results, saved, strict=True)]

    def _see_off(self) -> None:
        with contextlib.suppress(ChildProcessError):
            system.waitpid(self._desk.id, _ALL_CHILDREN)


def end_process_deputies() -> None:
    """Ends those that this thread has made, also if an interrupt came before it could keep hold of one."""
    for each in list(_at_work):
        if isinstance(each, ProcessDeputy) and each._maker == thread.get_ident():
            each.end()


def _address_of(buffer: Any) -> int:
    return ctypes.cast(buffer, ctypes.c_void_p).value or 0


_at_work: set[Deputy] = set()
