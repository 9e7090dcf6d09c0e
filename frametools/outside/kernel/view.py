"""The kernel's view of one process and its threads. What doesn't change quickly is read only once."""

from __future__ import annotations

import enum
import functools
import os
from collections.abc import Hashable
from typing import NamedTuple

from frametools.outside.kernel import files
from frametools.outside.kernel.processes import MappedSpan, children_of, regions, status
from frametools.outside.kernel.roots import resolve

# The calls that can block, by processor. AArch64 has Linux's generic numbers.
_CALLS = {
    "x86_64": """0 read 1 write 7 poll 17 read 18 write 19 read 20 write 23 select 34 pause 35 sleep
        42 connect 43 accept 44 send 45 receive 46 send 47 receive 61 wait4 72 fcntl 73 flock 74 write
        75 write 128 pause 130 pause 202 futex 219 restart 230 sleep 232 epoll 247 waitid 257 openat
        270 pselect 271 ppoll 281 epoll 288 accept 441 epoll2""",
    "aarch64": """22 epoll 25 fcntl 32 flock 56 openat 63 read 64 write 65 read 66 write 67 read 68 write
        72 pselect 73 ppoll 82 write 83 write 95 waitid 98 futex 101 sleep 115 sleep 128 restart 133 pause
        137 pause 202 accept 203 connect 206 send 207 receive 211 send 212 receive 242 accept 260 wait4
        441 epoll2""",
}
# A call that goes on after a stop has lost its number, but not its arguments. Where it sleeps tells which.
_RESTARTED = {"poll": "poll", "nanosleep": "sleep", "futex": "futex"}
_FORKED_WITHOUT_EXEC = 0x40
SIGALRM, SIGCHLD, _SIGXCPU, SIGIO = 14, 17, 24, 29
# These count the fields of /proc/PID/stat from the one after the name.
_STATE, _PARENT, _FLAGS, _STARTED, _EXIT_STATUS = 0, 1, 6, 19, 49
# By the controller that /proc/PID/cgroup names: a file of that group, and what it says once it is frozen.
_FREEZERS = [
    ("freezer", "/sys/fs/cgroup/freezer{}/freezer.state", "FROZEN"),
    ("", "/sys/fs/cgroup{}/cgroup.events", "frozen 1"),
    ("", "/sys/fs/cgroup/unified{}/cgroup.events", "frozen 1"),
]


class ThreadState(enum.Enum):
    GONE = enum.auto()
    UNTOLD = enum.auto()  # It is asleep, and we may not ask in what, or this kernel has no file for that.
    RUNNING = enum.auto()
    ASLEEP = enum.auto()
    UNINTERRUPTIBLE = enum.auto()
    STOPPED = enum.auto()
    TRACED = enum.auto()
    FROZEN = enum.auto()


_STATES = {
    "R": ThreadState.RUNNING,
    "S": ThreadState.ASLEEP,
    "D": ThreadState.UNINTERRUPTIBLE,
    "T": ThreadState.STOPPED,
    "t": ThreadState.TRACED,
}


class SystemCall(NamedTuple):
    """What a thread is doing. The name is empty unless it is in one of the calls that are listed above."""

    state: ThreadState
    name: str = ""
    arguments: tuple[int, ...] = ()
    stack: int = 0  # The stack pointer. It is zero if the kernel doesn't tell.


@functools.cache
def _call_names() -> dict[int, str]:
    words = _CALLS.get(os.uname().machine, "").split()
    return dict(zip(map(int, words[::2]), words[1::2], strict=True))


def _stat(folder: str) -> list[str]:
    return files.read(f"{folder}/stat").rpartition(")")[2].split()


def start_of(pid: int) -> int:
    """In ticks since the machine started, or zero if it has gone. This may be asked of thousands."""
    fields = files.contents(f"/proc/{pid}/stat").rpartition(b")")[2].split(None, _STARTED + 1)
    return int(fields[_STARTED]) if fields else 0


def activity_in(lines: dict[str, str]) -> Hashable | None:
    """From a thread's status, something that stays equal for as long as it doesn't run. None if it runs."""
    switches = lines.get("voluntary_ctxt_switches"), lines.get("nonvoluntary_ctxt_switches")
    return None if lines.get("State", "R")[0] == "R" or None in switches else switches


class KernelView:
    """Every id that goes in or out is as we see it, unless it is called an inner one.

    A process in a container knows itself, its threads and its children by inner ids.
    """

    def __init__(self, pid: int) -> None:
        self.pid, self.folder = pid, f"/proc/{pid}"

    @functools.cached_property
    def _fields(self) -> list[str]:
        return _stat(self.folder)

    def _number(self, field: int) -> int:
        return int(self._fields[field]) if field < len(self._fields) else 0

    @property
    def parent(self) -> int:
        return self._number(_PARENT)

    @property
    def is_fork(self) -> bool:
        """Whether it still runs the copy of its parent that it began as."""
        return bool(self._number(_FLAGS) & _FORKED_WITHOUT_EXEC)

    @property
    def exit_code(self) -> int | None:
        """For a process that has ended and has not been waited for. It is negative for a signal."""
        if self._fields[:1] != ["Z"] or self.threads:
            return None
        return os.waitstatus_to_exitcode(self._number(_EXIT_STATUS))

    @functools.cached_property
    def command(self) -> list[str]:
        words = files.read(f"{self.folder}/cmdline").rstrip("\0")
        return words.split("\0") if words else files.read(f"{self.folder}/comm").split("\n")[:1]

    def environment(self) -> bytes:
        return files.contents(f"{self.folder}/environ")

    @functools.cached_property
    def children(self) -> list[int]:
        return children_of(self.pid)

    def child(self, inner: int) -> int | None:
        """The process below this one that it knows by that id."""
        depth = len(self._ids(self.pid)) - 1
        below = list(self.children)
        for pid in below if depth > 0 else ():
            if self._ids(pid)[depth : depth + 1] == [str(inner)]:
                return pid
            below += children_of(pid)
        return None if depth > 0 else inner

    @staticmethod
    def _ids(pid: int) -> list[str]:
        return status(f"/proc/{pid}/status").get("NSpid", "").split()

    @functools.cached_property
    def threads(self) -> dict[int, int]:
        """Those that are alive, by their inner ids."""
        found = ((each, self.status_of(each)) for each in files.numbers_in(f"{self.folder}/task"))
        return {
            int(lines.get("NSpid", str(each)).split()[-1]): each
            for each, lines in found
            if lines.get("State", "Z")[0] not in "ZX"
        }

    def status_of(self, thread: int) -> dict[str, str]:
        return status(f"{self.folder}/task/{thread}/status")

    def activity(self, thread: int) -> Hashable | None:
        return activity_in(self.status_of(thread))

    def place_of(self, thread: int) -> str:
        """The kernel's function that the thread sleeps in, if it tells."""
        return files.read(f"{self.folder}/task/{thread}/wchan")

    def call_of(self, thread: int) -> SystemCall:
        """What the thread is doing right now."""
        folder = f"{self.folder}/task/{thread}"
        words = files.read(f"{folder}/syscall").split()
        state = _STATES.get("".join(_stat(folder)[:1]), ThreadState.GONE)
        if words == ["running"]:
            return SystemCall(ThreadState.RUNNING)
        if self._is_frozen:
            return SystemCall(ThreadState.FROZEN)
        if len(words) < 3:
            return SystemCall(ThreadState.UNTOLD if state is ThreadState.ASLEEP else state)
        *arguments, stack, _ = (int(each, 16) for each in words[1:])
        # A 32-bit program numbers its calls differently.
        name = _call_names().get(int(words[0]), "") if stack >= 2**32 else ""
        if name == "restart":
            place = self.place_of(thread)
            name = next((call for part, call in _RESTARTED.items() if part in place), "")
        return SystemCall(state, name, tuple(arguments), stack)

    @functools.cached_property
    def _is_frozen(self) -> bool:
        lines = (line.split(":", 2) for line in files.read(f"{self.folder}/cgroup").splitlines())
        groups = {line[1]: line[-1] for line in lines if len(line) == 3}
        return any(
            sign in files.read(path.format(groups[name])) for name, path, sign in _FREEZERS if name in groups
        )

    @functools.cached_property
    def caught_signals(self) -> set[int]:
        """Of the classic ones. The C library catches some of the others for itself."""
        mask = int(status(f"{self.folder}/status").get("SigCgt", "0"), 16)
        return {number for number in range(1, 32) if mask >> (number - 1) & 1}

    @functools.cached_property
    def may_have_timers(self) -> bool:
        """The kernel lists POSIX timers, and keeps alarms to itself.

        A program that catches SIGXCPU too, as `sort` does, only wants to clean up on any fatal signal.
        """
        return self.caught_signals & {SIGALRM, _SIGXCPU} == {SIGALRM} or bool(
            files.read(f"{self.folder}/timers")
        )

    @functools.cached_property
    def regions(self) -> list[MappedSpan]:
        return regions(self.folder)

    def shared_at(self, address: int) -> tuple[str, int, int] | None:
        """The device, inode and offset behind an address of shared memory, alike in each process."""
        for each in self.regions:
            if address in each.span and each.access.endswith("s"):
                return *each.file, each.offset + address - each.span.start
        return None

    def maps_file(self, device: str, inode: int) -> bool:
        return f" {device} {inode} " in files.read(f"{self.folder}/maps")

    @functools.cached_property
    def descriptors(self) -> dict[str, list[int]] | None:
        """By what they lead to, such as "pipe:[123]". None if they are hidden from us."""
        found: dict[str, list[int]] = {}
        try:
            for name, target in files.links_in(f"{self.folder}/fd"):
                found.setdefault(target, []).append(int(name))
        except PermissionError:
            return None
        except OSError:  # It has ended, unless /proc hides it.
            pass
        return found

    def target_of(self, descriptor: int) -> str:
        return files.link(f"{self.folder}/fd/{descriptor}")

    def details_of(self, descriptor: int) -> str:
        return files.read(f"{self.folder}/fdinfo/{descriptor}")

    def flags_of(self, descriptor: int) -> int | None:
        """As for `os.open`. None if it has been closed."""
        flags = status(f"{self.folder}/fdinfo/{descriptor}").get("flags")
        return int(flags, 8) if flags else None

    def file_behind(self, descriptor: int) -> os.stat_result | None:
        try:
            return os.stat(f"{self.folder}/fd/{descriptor}")
        except OSError:
            return None

    def file_at(self, path: str) -> tuple[str, os.stat_result | None]:
        """What the process means by a path: its full name and its status, or else the path and None."""
        try:
            reached = resolve(path, f"{self.folder}/root", f"{self.folder}/cwd")
            return os.path.realpath(reached), os.stat(reached)
        except (OSError, ValueError):
            return path, None

    def watched_by(self, epoll: int) -> list[tuple[int, int]]:
        """The descriptors in an epoll, each with its events."""
        lines = (line.split() for line in self.details_of(epoll).splitlines() if line.startswith("tfd:"))
        return [(int(words[1]), int(words[3], 16)) for words in lines]
