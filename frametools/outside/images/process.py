"""A running process, read through /proc. Nothing here writes to it or stops it."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import sys
from collections.abc import Hashable, Iterator

from frametools.errors import UnreadableProcessError
from frametools.frames.values import Unreadable
from frametools.frames.views import OpenFile
from frametools.outside.images import Image, Mapping
from frametools.outside.images.permission import why_forbidden, why_hidden
from frametools.outside.kernel import files
from frametools.outside.kernel.processes import MappedSpan, is_hidden, is_running, regions, status
from frametools.outside.kernel.roots import resolve
from frametools.outside.kernel.view import activity_in

_PAGES_AT_ONCE = 4096
# In /proc/PID/pagemap, the last byte of a page's entry has bits for "in memory" and "swapped out".
_PAGES_IN_USE = re.compile(rb"[\x40-\xff]+")


class Forbidden(UnreadableProcessError):
    """The kernel won't let us read the process."""


def require_linux() -> None:
    if sys.platform != "linux":
        raise UnreadableProcessError(f"reading another process needs Linux, and this is {sys.platform}")


class ProcessImage(Image, contextlib.AbstractContextManager["ProcessImage"]):
    """The open file keeps to this one process, even if the process ends and its pid is given to another."""

    def __init__(self, pid: int) -> None:
        require_linux()
        self.pid, self.title = pid, f"process {pid}"
        self._folder, self._opener = f"/proc/{pid}", files.opener()
        if is_hidden(pid):
            raise Forbidden(why_hidden(pid))
        if not status(f"{self._folder}/status"):
            raise UnreadableProcessError(f"there is no process {pid}")
        # The first thread of a process may have ended, in which case only the others lead to its memory.
        if (alive := next(filter(is_running, [pid, *self.thread_ids()]), None)) is None:
            raise UnreadableProcessError(f"process {pid} is a zombie: it has ended, and its memory is gone")
        self._files = self._folder if alive == pid else f"{self._folder}/task/{alive}"
        self._outer_ids: dict[int, int] = {}
        try:
            self._memory = self._opener.open(f"{self._files}/mem", os.O_RDONLY)
        except PermissionError:
            raise Forbidden(why_forbidden(pid, status(f"{self._folder}/status"))) from None
        except OSError as error:
            raise UnreadableProcessError(f"process {pid} has no memory to read: {error.strerror}") from None

    def __exit__(self, *exception: object) -> None:
        self._opener.close(self._memory)

    def read(self, address: int, size: int) -> bytes:
        try:
            if len(data := self._opener.pread(self._memory, size, address)) == size:
                return bytes(data)
        except (OSError, OverflowError):
            pass
        raise Unreadable(f"nothing is at {address:#x}")

    def has_ended(self) -> bool:
        """Whether the memory is gone, which is also so once the process has replaced itself by `exec`."""
        try:
            return not self._opener.pread(self._memory, 1, 0)
        except OSError:  # Address zero is never mapped, so this is what a living process gives.
            return False

    def binaries(self) -> list[Mapping]:
        found = [
            Mapping(span.start, path) for span, _, offset, _, path in self.regions() if not offset and path
        ]
        executable = files.link(f"{self._files}/exe")
        return sorted(found, key=lambda each: each.path != executable)

    def heap(self) -> Iterator[range]:
        """Allocators reserve far more than they use, and reading an untouched page would make it exist."""
        try:
            with files.opened(f"{self._files}/pagemap") as pagemap:
                for span, access, _, _, path in self.regions():
                    if access == "rw-p" and not path.startswith(("/", "[stack")):
                        yield from _in_use(pagemap, span)
        except OSError:
            raise Unreadable("the target's pages can't be listed") from None

    def reach(self, filename: str) -> str:
        return resolve(filename, f"{self._files}/root", f"{self._files}/cwd")

    def reach_binary(self, binary: Mapping) -> str:
        """The link to the executable leads to the file that is running, even if that has been deleted."""
        executable = f"{self._files}/exe"
        return executable if binary.path == files.link(executable) else self.reach(binary.path)

    def open_file(self, descriptor: int) -> OpenFile:
        try:
            found = os.stat(f"{self._files}/fd/{descriptor}")
            position = int(status(f"{self._files}/fdinfo/{descriptor}")["pos"])
        except (OSError, KeyError):
            raise Unreadable("the file has been closed") from None
        if not stat.S_ISREG(found.st_mode):
            raise Unreadable("only a regular file has a position")
        return OpenFile(position, found.st_size)

    def first_environment(self) -> bytes:
        return files.contents(f"{self._files}/environ")

    def thread_ids(self) -> list[int]:
        return files.numbers_in(f"{self._folder}/task")

    def thread_names(self) -> dict[int, str]:
        ids = sorted(self.thread_ids(), key=lambda each: each != self.pid)
        found = {outer: status(f"{self._folder}/task/{outer}/status") for outer in ids}
        return {
            self._inner_id(outer, lines): lines["Name"]
            for outer, lines in found.items()
            if lines.get("State", "Z")[0] not in "ZX"
        }

    def outer_id(self, thread: int) -> int:
        """Our number for a thread that `thread_names` has listed."""
        return self._outer_ids.get(thread, thread)

    def blocked_at(self, thread: int) -> tuple[int, int] | None:
        words = files.read(f"{self._folder}/task/{self.outer_id(thread)}/syscall").split()
        return (int(words[-2], 16), int(words[-1], 16)) if len(words) > 2 else None

    def activity(self, thread: int | None = None) -> Hashable | None:
        if thread in self._outer_ids:
            return self._activity(self._outer_ids[thread])
        each = {outer: self._activity(outer) for outer in self.thread_ids()}
        if thread in self._outer_ids:
            return each.get(self._outer_ids[thread])
        # Some releases leave a forked child with its parent's thread id. The whole process then stands in.
        return None if None in each.values() else tuple(each.items())

    def _activity(self, thread: int) -> Hashable | None:
        found = status(f"{self._folder}/task/{thread}/status")
        self._inner_id(thread, found)
        return activity_in(found)

    def _inner_id(self, thread: int, lines: dict[str, str]) -> int:
        """In a pid namespace, the target knows its threads by other numbers than we do. This notes both."""
        inner = int(lines.get("NSpid", str(thread)).split()[-1])
        self._outer_ids[inner] = thread
        return inner

    def regions(self) -> list[MappedSpan]:
        return regions(self._files)


def _in_use(pagemap: int, span: range) -> Iterator[range]:
    page = os.sysconf("SC_PAGE_SIZE")
    for start in span[:: _PAGES_AT_ONCE * page]:
        count = min(_PAGES_AT_ONCE, (span.stop - start) // page)
        for run in _PAGES_IN_USE.finditer(files.opener().pread(pagemap, 8 * count, start // page * 8)[7::8]):
            yield range(start + run.start() * page, start + run.end() * page)
