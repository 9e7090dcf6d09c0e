"""This process, read as if from outside. That can't crash, so it reaches what is unsafe to read directly."""

from __future__ import annotations

import time
from collections.abc import Hashable

from frametools.frames.values import Unreadable
from frametools.native.system.calls import read_own_memory
from frametools.native.system.unpatched import system
from frametools.outside.images import Image


class OwnImage(Image):
    title = "this process"

    def __init__(self) -> None:
        self.pid = system.getpid()

    def read(self, address: int, size: int) -> bytes:
        try:
            return read_own_memory(address % 2**64, size)
        except OSError:
            raise Unreadable(f"nothing is at {address:#x}") from None

    def activity(self, thread: int | None = None) -> Hashable | None:
        if thread is None:
            return None
        try:
            # This is how Linux numbers a thread's CPU clock. `pthread_getcpuclockid` would do the sum for
            # us, but it crashes if the thread has just ended.
            return time.clock_gettime_ns(~thread << 3 | 6)
        except (OSError, OverflowError):
            return None
