"""Which processes there are, how they are related, and what is in their memory."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from frametools.outside.kernel import files

_STATUS_LINE = re.compile(
    r"\n(Name|State|Tgid|Pid|PPid|Uid|NSpid|SigCgt|pos|flags|(?:non)?voluntary_ctxt_switches):\t(.*)"
)


class MappedSpan(NamedTuple):
    """A line of /proc/PID/maps."""

    span: range
    access: str  # As in "r-xp".
    offset: int  # Where in the file it begins.
    file: tuple[str, int]  # The device and the inode.
    path: str


def status(path: str) -> dict[str, str]:
    """The lines that we use of a file in /proc, by name. There are none if its process or thread has gone."""
    return dict(_STATUS_LINE.findall("\n" + files.read(path)))


def is_running(pid: int) -> bool:
    """Whether a process or thread exists, and is no zombie."""
    return status(f"/proc/{pid}/status").get("State", "Z")[0] not in "ZX"


def exists(pid: int) -> bool:
    """Whether there is such a process, even if /proc doesn't show it. Signal 0 is only a question."""
    try:
        if pid > 0:  # Any other number means a group of processes.
            os.kill(pid, 0)
    except (OSError, OverflowError) as error:
        return isinstance(error, PermissionError)
    return pid > 0


def is_hidden(pid: int) -> bool:
    return not status(f"/proc/{pid}/status") and exists(pid)


def newest_pid() -> int:
    """The last that was given out, or zero if the kernel doesn't tell."""
    return int((files.read("/proc/loadavg").split() or ["0"])[-1])


def process_of(thread: int) -> int:
    """The pid that goes with a thread's id, such as `top -H` shows. Any other number is returned as it is."""
    return int(status(f"/proc/{thread}/status").get("Tgid", thread))


def parent_of(pid: int) -> int:
    return int(status(f"/proc/{pid}/status").get("PPid", 0))


def children_of(pid: int) -> list[int]:
    """Unlike the listing of /proc, this includes those that `hidepid` hides."""
    if not os.path.exists("/proc/thread-self/children"):  # The kernel was built without these files.
        return [each for each in files.numbers_in("/proc") if parent_of(each) == pid]
    lists = (
        files.read(f"/proc/{pid}/task/{each}/children") for each in files.numbers_in(f"/proc/{pid}/task")
    )
    return sorted(int(child) for each in lists for child in each.split())


def family(pid: int) -> list[tuple[int, int]]:
    """The process and all that are below it, each with its parent. A parent comes before its children."""
    found = [(pid, parent_of(pid))]
    for member, _ in found:
        found += [(child, member) for child in children_of(member) if child != os.getpid()]
    return found


def regions(folder: str) -> list[MappedSpan]:
    """The memory of the process that has that folder in /proc."""
    found = []
    for line in filter(None, files.read(f"{folder}/maps").split("\n")):
        span, access, offset, device, inode, *path = line.split(maxsplit=5)
        start, _, end = span.partition("-")
        addresses = range(int(start, 16), int(end, 16))
        found.append(MappedSpan(addresses, access, int(offset, 16), (device, int(inode)), "".join(path)))
    return found
