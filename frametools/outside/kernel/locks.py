"""Who has a lock on a file."""

from __future__ import annotations

import os
import sys
from typing import NamedTuple

from frametools.outside.kernel import files


class GrantedLock(NamedTuple):
    kind: str  # "FLOCK", "POSIX" or "OFDLCK". The last two can conflict with each other.
    is_exclusive: bool
    pid: int  # Only a POSIX lock is a process's. The others belong to an open file, which is inherited.
    device: int  # On Btrfs and overlays, it is not the one that `stat` gives.
    inode: int
    span: range


def locks_in(text: str) -> list[GrantedLock]:
    """The text is that of /proc/locks, or has a descriptor's details."""
    found = []
    for words in (line.removeprefix("lock:").split()[1:] for line in text.splitlines()):
        if len(words) == 7 and words[0] in ("FLOCK", "POSIX", "OFDLCK"):  # A waiter's line has an arrow too.
            kind, _, mode, pid, file, first, last = words
            span = range(int(first), sys.maxsize if last == "EOF" else int(last) + 1)
            major, minor, inode = file.split(":")
            device = os.makedev(int(major, 16), int(minor, 16))
            found.append(GrantedLock(kind, mode == "WRITE", int(pid), device, int(inode), span))
    return found


def granted_locks() -> list[GrantedLock]:
    return locks_in(files.read("/proc/locks"))


def span_of(whence: int, start: int, length: int) -> range | None:
    """The bytes that `fcntl` is asked to lock. None if they are counted from a position, or backwards."""
    if whence != os.SEEK_SET or length < 0:
        return None
    return range(start, start + length if length else sys.maxsize)
