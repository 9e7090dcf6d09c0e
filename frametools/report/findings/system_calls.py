"""The wait that a thread's system call amounts to. Only the kernel can say whether a thread is blocked."""

from __future__ import annotations

import functools
import math
import os
import select
import stat
import struct
from collections.abc import Callable, Iterable
from dataclasses import replace

from frametools.frames.values import Unreadable, attempt
from frametools.frames.views import Thread
from frametools.outside.images import Image
from frametools.outside.kernel.locks import span_of
from frametools.outside.kernel.view import KernelView, SystemCall, ThreadState
from frametools.outside.symbols import extent_of
from frametools.report.findings.resources import Channels, Children, CMutex, CThread, FileLock, Gil
from frametools.report.findings.wait import (
    CHILD,
    EVENTS,
    FILE_LOCK,
    READ,
    SLEEP,
    SOCKET,
    WRITE,
    Trouble,
    Wait,
)
from frametools.report.wording import label

RUNNING, UNKNOWN = (
    Wait("its turn to run"),
    Wait("something that the kernel doesn't tell us", is_internal=False),
)
PARKED = "a lock or a condition in C code"

_MOST_DESCRIPTORS = 2**16
LOCK_EX, _F_WRLCK, _LOCKING_COMMANDS = 2, 1, (7, 38)  # The commands are F_SETLKW and F_OFD_SETLKW.
_FUTEX_WAIT, _FUTEX_COMMAND, _FUTEX_PRIVATE, _CONTENDED = 0, 0x7F, 0x80, 2
_OWNER_IN_MUTEX = 8
_WORDS_TO_THE_CALLER = 3  # The function in which a mutex sleeps pushes at most two words.
_STOPS = {
    ThreadState.STOPPED: ("stopped", "`kill -CONT` lets it go on."),
    ThreadState.TRACED: ("stopped by a debugger", "It goes on when the debugger continues or detaches."),
    ThreadState.FROZEN: ("frozen", "Thaw its control group, as `docker unpause` does."),
}


class SystemCalls:
    """Reads those of one process. Their arguments may point into its memory."""

    def __init__(self, view: KernelView, image: Image | None) -> None:
        self.view, self._image = view, image
        self.is_untold = False  # The kernel has kept a sleeping thread's call from us.

    def wait_of(self, thread: Thread) -> Wait:
        """It is `RUNNING` or `UNKNOWN` if the kernel says that, or nothing."""
        if (outer := self.outer_id(thread)) is None:
            return UNKNOWN
        call = self.view.call_of(outer)
        if call.state in _STOPS:
            state, remedy = _STOPS[call.state]
            what = f"the process, which is {state}, to be resumed"
            return Wait(what, is_internal=False, trouble=Trouble("stopped", state), remedy=remedy)
        if call.state is ThreadState.UNINTERRUPTIBLE:
            return self._uninterruptible(call, outer)
        if call.state is not ThreadState.ASLEEP:
            self.is_untold |= call.state is ThreadState.UNTOLD
            return RUNNING if call.state is ThreadState.RUNNING else UNKNOWN
        if call.name == "futex" and call.arguments[0] in thread.gil:
            return for_gil(thread)
        found = attempt(_MEANINGS[call.name], self, call) if call.name in _MEANINGS else None
        return found or Wait("a system call to return", is_internal=False, is_in_c=True)

    def outer_id(self, thread: Thread) -> int | None:
        """Some releases leave the thread of a forked child with its parent's id."""
        return self.view.threads.get(thread.native_id or 0, self.view.pid if thread.is_main else None)

    def unpack(self, layout: str, address: int) -> tuple[int, ...]:
        if self._image is None:
            raise Unreadable("the process's memory is closed to us")
        return struct.unpack(layout, self._image.read(address, struct.calcsize(layout)))

    def seconds_at(self, address: int, parts: float = 1e9) -> float:
        """A `timespec`, or with a million parts to the second, a `timeval`. NULL means for ever."""
        whole, part = self.unpack("qq", address) if address else (math.inf, 0)
        return whole + part / parts

    def is_in_a_mutex(self, call: SystemCall) -> bool:
        """Whether `pthread_mutex_lock` has called the function that sleeps. Then the futex is a mutex."""
        words = self.unpack(f"{_WORDS_TO_THE_CALLER}Q", call.stack)
        return any(word in code for code in self._mutex_code for word in words)

    @functools.cached_property
    def _mutex_code(self) -> list[range]:
        """Before glibc 2.34 it is in a library of its own."""
        image, names = self._image, ("libc.so.6", "libc-2.", "libpthread")
        binaries = (
            [each for each in image.binaries() if os.path.basename(each.path).startswith(names)]
            if image
            else []
        )
        return [extent_of(image, each, "pthread_mutex_lock") for each in binaries if image]

    def _uninterruptible(self, call: SystemCall, outer: int) -> Wait:
        path = self.view.target_of(call.arguments[0]) if call.name in ("read", "write") else ""
        if path.startswith("/"):
            return Wait(f"the disk, to {call.name} {label(path)}", is_internal=False)
        place = self.view.place_of(outer).strip("0")
        what = "the disk, a device or the kernel" + (f" (in {label(place)})" if place else "")
        return Wait(what, is_internal=False)


def on_channels(what: str, channels: Channels) -> Wait:
    is_timed = channels.timeout not in (None, math.inf)
    if not (channels.to_read or channels.to_write):  # That is how some programs sleep.
        return Wait(SLEEP if is_timed else "a signal", is_timed=is_timed, is_internal=False)
    return Wait(what, is_timed=is_timed, is_internal=False, resource=channels)


def polling(watched: Iterable[tuple[int, int]], timeout: float) -> Wait:
    """Each descriptor comes with its events, which `poll` and `epoll` number alike."""
    watched = [each for each in watched if each[0] >= 0]
    to_read = tuple(each for each, events in watched if events & select.POLLIN or not events & select.POLLOUT)
    to_write = tuple(each for each, events in watched if events & select.POLLOUT)
    return on_channels(EVENTS, Channels(to_read, to_write, timeout))


def for_gil(thread: Thread) -> Wait:
    return Wait("the GIL", resource=Gil(thread.interpreter))


def for_child(pid: int) -> Wait:
    """`waitpid` takes a number that is no pid to mean a group of children, or all."""
    return Wait(CHILD, is_internal=False, resource=Children(pid if pid > 0 else None))


def for_flock(descriptor: int, operation: int) -> Wait:
    return Wait(FILE_LOCK, is_internal=False, resource=FileLock(descriptor, True, bool(operation & LOCK_EX)))


def _int(argument: int) -> int:
    """A register has an `int` in its lower half, and anything in the other."""
    return (argument + 2**31) % 2**32 - 2**31


def _milliseconds(argument: int) -> float:
    return math.inf if _int(argument) < 0 else _int(argument) / 1000


def _poll(calls: SystemCalls, call: SystemCall) -> Wait:
    address, count, timeout = call.arguments[:3]
    if _int(count) not in range(_MOST_DESCRIPTORS):
        return Wait(EVENTS, is_internal=False)
    fields = calls.unpack("=" + "ih2x" * _int(count), address) if _int(count) else ()
    seconds = _milliseconds(timeout) if call.name == "poll" else calls.seconds_at(timeout)
    return polling(zip(fields[::2], fields[1::2], strict=True), seconds)


def _epoll(calls: SystemCalls, call: SystemCall) -> Wait:
    epoll, _, _, timeout = call.arguments[:4]
    seconds = _milliseconds(timeout) if call.name == "epoll" else calls.seconds_at(timeout)
    # Another thread may yet add to an epoll that is empty, and then it is no sleep.
    watched = calls.view.watched_by(_int(epoll))
    return polling(watched, seconds) if watched else Wait(EVENTS, is_internal=False)


def _select(calls: SystemCalls, call: SystemCall) -> Wait:
    count, to_read, to_write, _, timeout = call.arguments[:5]
    size = min(_int(count) + 7, _MOST_DESCRIPTORS) // 8

    def members(address: int) -> tuple[int, ...]:
        octets = calls.unpack(f"{size}B", address) if address and size > 0 else ()
        return tuple(n for n in range(len(octets) * 8) if octets[n // 8] >> n % 8 & 1)

    seconds = calls.seconds_at(timeout, 1e6 if call.name == "select" else 1e9)
    return on_channels(EVENTS, Channels(members(to_read), members(to_write), seconds))


def _fcntl(calls: SystemCalls, call: SystemCall) -> Wait | None:
    descriptor, command, address = call.arguments[:3]
    if _int(command) not in _LOCKING_COMMANDS:
        return None
    kind, whence, start, length = calls.unpack("hhqq", address)
    lock = FileLock(_int(descriptor), False, kind == _F_WRLCK, span_of(whence, start, length))
    return Wait(FILE_LOCK, is_internal=False, resource=lock)


def _futex(calls: SystemCalls, call: SystemCall) -> Wait:
    address, operation, expected, timeout = call.arguments[:4]
    is_private = bool(operation & _FUTEX_PRIVATE)
    parked = Wait(PARKED, is_timed=bool(timeout), is_internal=is_private, is_in_c=True)
    is_contended = (operation & _FUTEX_COMMAND, _int(expected)) == (_FUTEX_WAIT, _CONTENDED)
    if is_private and is_contended and attempt(calls.is_in_a_mutex, call):
        owner = CMutex(address, calls.unpack("i", address + _OWNER_IN_MUTEX)[0])
        return replace(parked, what=f"the C mutex at {address:#x}", is_in_c=False, resource=owner)
    # The kernel clears a thread's id when the thread ends, and `pthread_join` waits for that word to change.
    if not is_private and _int(expected) in calls.view.threads and not calls.view.shared_at(address):
        return replace(parked, resource=CThread(_int(expected)))
    return parked


def _reading(what: str) -> Callable[[SystemCalls, SystemCall], Wait]:
    return lambda calls, call: on_channels(what, Channels(to_read=(_int(call.arguments[0]),)))


def _writing(what: str) -> Callable[[SystemCalls, SystemCall], Wait]:
    return lambda calls, call: on_channels(what, Channels(to_write=(_int(call.arguments[0]),)))


def _open(calls: SystemCalls, call: SystemCall) -> Wait:
    """A named pipe opens once it has both ends. A lease or a file system may also hold `open` up."""
    path = b""
    while len(path) < 256 and (octet := calls.unpack("B", call.arguments[1] + len(path))[0]):
        path += bytes([octet])
    name = os.fsdecode(path)
    _, file = calls.view.file_at(name)
    if file and stat.S_ISFIFO(file.st_mode):
        return Wait(f"another process to open {label(name)}", is_internal=False)
    return Wait(f"{label(name)} to be opened", is_internal=False)


_MEANINGS: dict[str, Callable[[SystemCalls, SystemCall], Wait | None]] = {
    "read": _reading(READ),
    "write": _writing(WRITE),
    **dict.fromkeys(["receive", "accept"], _reading(SOCKET)),
    **dict.fromkeys(["send", "connect"], _writing(SOCKET)),
    **dict.fromkeys(["poll", "ppoll"], _poll),
    **dict.fromkeys(["epoll", "epoll2"], _epoll),
    **dict.fromkeys(["select", "pselect"], _select),
    "wait4": lambda calls, call: for_child(_int(call.arguments[0])),
    "waitid": lambda calls, call: for_child(_int(call.arguments[1]) if call.arguments[0] == os.P_PID else 0),
    "flock": lambda calls, call: for_flock(_int(call.arguments[0]), call.arguments[1]),
    "fcntl": _fcntl,
    "futex": _futex,
    "openat": _open,
    "sleep": lambda calls, call: Wait(SLEEP, is_timed=True, is_internal=False, is_in_c=True),
    "pause": lambda calls, call: Wait("a signal", is_internal=False),
}
