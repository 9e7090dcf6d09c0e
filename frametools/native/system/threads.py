"""The threads that the system counts for this process, where /proc lists them."""

from __future__ import annotations

import os
from time import monotonic, sleep  # by name, since gevent replaces them

_THREADS = "/proc/self/task"
_LONGEST_EXIT = 1.0  # seconds


def native_ids() -> set[int]:
    try:
        return set(map(int, os.listdir(_THREADS)))
    except OSError:  # There is no /proc, or the program has used up its file descriptors.
        return set()


def wait_until_gone(native_id: int, ended_at: float) -> None:
    """The system removes a thread a moment after it has ended, and `os.fork` warns if it counts one."""
    while monotonic() < ended_at + _LONGEST_EXIT and os.path.exists(f"{_THREADS}/{native_id}"):
        sleep(1e-5)
