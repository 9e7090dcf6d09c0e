"""Where a target's memory comes from: a running process, this process, or a core file."""

from __future__ import annotations

import abc
import os
import stat
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from frametools.frames.values import Unreadable
from frametools.frames.views import OpenFile
from frametools.outside.kernel import files

PAGE = 4096
_LARGEST_FILE = 2**24
# Where x86-64's `user_regs_struct` has the stack pointer, and the thread pointer, which is Python's ident.
STACK_POINTER, THREAD_POINTER = slice(152, 160), slice(168, 176)


class Mapping(NamedTuple):
    """A stretch of memory that shows a file from the file's first byte on."""

    start: int
    path: str


class Image(abc.ABC):
    pid: int
    title: str  # How a message refers to it, as in "process 12".
    can_move = True
    vdso = 0  # Where the kernel's own library is, if `binaries` leaves it out.
    # In a core, each thread's `user_regs_struct`, by the kernel's id for the thread.
    registers: dict[int, bytes] = {}

    @abc.abstractmethod
    def read(self, address: int, size: int) -> bytes:
        """Exactly that many bytes, or `Unreadable`."""

    def binaries(self) -> list[Mapping]:
        """The executable, and then the other mapped files."""
        return []

    def heap(self) -> Iterator[range]:
        """The addresses at which objects may lie."""
        return iter(())

    def reach(self, filename: str) -> str:
        """The path by which we can open a file that the target knows by that name. It may raise OSError."""
        return filename

    def file_contents(self, filename: str) -> bytes:
        """Empty unless it is a regular file. The target gives the name, which could be that of a device."""
        try:
            path = self.reach(filename)
            found = os.stat(path)
            if not stat.S_ISREG(found.st_mode) or found.st_size > _LARGEST_FILE:
                return b""
            with files.opened(path) as descriptor:
                return bytes(files.opener().read(descriptor, found.st_size))
        except (OSError, ValueError):
            return b""

    def reach_binary(self, binary: Mapping) -> str:
        return self.reach(binary.path)

    def open_file(self, descriptor: int) -> OpenFile:
        raise Unreadable("nothing is known of the target's files")

    def first_environment(self) -> bytes:
        """As `Program.first_environment`."""
        return b""

    def thread_names(self) -> dict[int, str]:
        """Every thread, by the id that the target's kernel gave it. A name that is not known is empty."""
        return dict.fromkeys(self.registers, "")

    def blocked_at(self, thread: int) -> tuple[int, int] | None:
        """The thread's stack pointer and instruction pointer, unless it is running."""
        return None

    def activity(self, thread: int | None = None) -> Hashable | None:
        """Something that stays equal for as long as the thread, or by default every thread, doesn't run.

        It is None if the thread is running now. `thread` is the identifier that the target's kernel gave it.
        """
        return 0
