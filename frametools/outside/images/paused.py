"""Holds a process still for a moment, and keeps a copy of the memory that is read meanwhile."""

from __future__ import annotations

import bisect
import contextlib
from collections.abc import Iterator

from frametools.errors import UnreadableProcessError
from frametools.frames.values import Unreadable
from frametools.native.system.deputy import ProcessDeputy, end_process_deputies
from frametools.native.system.unpatched import monotonic, sleep, system
from frametools.outside.images import PAGE, STACK_POINTER
from frametools.outside.images.process import ProcessImage
from frametools.outside.kernel.processes import is_running

_LONGEST_PAUSE = 0.03  # Seconds. Stopping and releasing add to it, and the whole should stay under 50 ms.
_LONGEST_RUN = 256 * PAGE
_RED_ZONE = 128


class CannotPause(Exception):
    """The process can be read, but there is no harmless way to hold it still."""


class Pages:
    """A process's memory as it was during a pause, as far as there was time to copy it.

    Nothing says in advance which pages a report needs. So a rehearsal on the running process comes first, and
    notes the pages that it touches. The pause begins by copying those, and any other page that is read before
    the pause ends is copied too. After that, such a page has to be read from the running process.
    """

    def __init__(self, image: ProcessImage, has_c_stacks: bool = False) -> None:
        self.registers: dict[int, bytes] = {}  # With `has_c_stacks`, as a core's image has them.
        self._has_c_stacks = has_c_stacks
        self.misses = 0  # How many reads have had to go to the running process.
        self.is_whole = True  # No read ever has, so all that was read is of one moment.
        self._image = image
        self._wanted: set[int] = set()
        self._saved: dict[int, bytes] = {}
        self._holder: _Holder | None = None

    def rehearse(self, address: int, size: int) -> bytes:
        data = self._image.read(address, size)
        if size < _LONGEST_RUN // 4:  # Larger reads are searches of the heap.
            self._wanted.update(range(address - address % PAGE, address + size, PAGE))
        return data

    @contextlib.contextmanager
    def pause(self) -> Iterator[None]:
        runs = _runs(sorted(self._wanted))
        threads = list(self._image.thread_names()) if self._has_c_stacks else []
        ends = [each.span.stop for each in self._image.regions()] if threads else []
        try:
            holder = self._holder = _Holder(self._image)
            holder.begin()
            for run in runs:
                if monotonic() > holder.deadline - _LONGEST_PAUSE / 3:
                    break
                with contextlib.suppress(Unreadable):
                    self._save(run)
            self._save_stacks(holder, threads, ends)
            yield
            end_process_deputies()
        finally:  # An interrupt may have cut that short, and only we can wait for a deputy.
            self._holder = None
            end_process_deputies()

    def read(self, address: int, size: int) -> bytes:
        skip = address % PAGE
        if skip + size <= PAGE and (page := self._saved.get(address - skip)):
            return page[skip : skip + size]
        pages = range(address - skip, address + size, PAGE)
        if not all(page in self._saved for page in pages) and (size > _LONGEST_RUN or not self._save(pages)):
            self.misses, self.is_whole = self.misses + 1, False
            return self._image.read(address, size)
        return b"".join([self._saved[page] for page in pages])[skip : skip + size]

    def copied(self, address: int, size: int) -> bytes:
        """As `read`, but it never turns to the running process."""
        if not all(page in self._saved for page in range(address - address % PAGE, address + size, PAGE)):
            raise Unreadable(f"{address:#x} was not copied during the pause")
        return self.read(address, size)

    def _save_stacks(self, holder: _Holder, threads: list[int], ends: list[int]) -> None:
        """A stack reaches from its pointer to the next of the `ends` of mappings."""
        found = holder.registers([*map(self._image.outer_id, threads)])
        for thread, registers in zip(threads, found, strict=False):
            # A function that calls nothing may keep registers just below the pointer.
            start = (int.from_bytes(registers[STACK_POINTER], "little") - _RED_ZONE) // PAGE * PAGE
            if registers and (index := bisect.bisect_right(ends, start)) < len(ends):
                with contextlib.suppress(Unreadable):
                    if self._save(range(start, min(ends[index], start + _LONGEST_RUN), PAGE)):
                        self.registers[thread] = registers

    def _save(self, pages: range) -> bool:
        if self._holder is None or not self._holder.is_holding():
            return False
        data = self._image.read(pages.start, len(pages) * PAGE)
        if not self._holder.is_holding():
            return False
        for page in pages:
            self._saved[page] = data[page - pages.start : page - pages.start + PAGE]
        return True


class _Holder:
    """Holds threads as a debugger does, through a deputy. They run on when that ends, at the latest on time.

    If this process held them itself, the kernel would tell its `wait` calls and its SIGCHLD handler of each
    stop, and they would take that for the end of a child.
    """

    def __init__(self, image: ProcessImage) -> None:
        if image.pid == system.getpid():
            raise UnreadableProcessError("a process can't pause itself")
        self._image, self.deadline = image, monotonic() + _LONGEST_PAUSE
        self._is_holding = False
        try:
            self._deputy = ProcessDeputy(self.deadline)
        except OSError as error:
            raise CannotPause(f"no helper could be started ({error.strerror})") from None

    def begin(self) -> None:
        try:
            self._is_holding = self._stop_all()
        except ChildProcessError:  # The time has run out.
            pass
        except OSError as error:
            if any(map(_is_traced, self._image.thread_ids())):
                problem = f"{error.strerror}; a debugger may be attached to it"
                raise UnreadableProcessError(f"can't pause process {self._image.pid}: {problem}") from None
            # Under a `ptrace_scope` of 1 we may read our child, but our deputy is not its ancestor.
            raise CannotPause(f"the system refused ({error.strerror})") from None

    def is_holding(self) -> bool:
        return self._is_holding and monotonic() < self.deadline

    def registers(self, threads: list[int]) -> list[bytes]:
        try:
            return self._deputy.registers(threads) if self.is_holding() else []
        except ChildProcessError:  # The time has run out.
            return []

    def _stop_all(self) -> bool:
        """False if a thread didn't stop in time, as one that waits for a disk won't."""
        asked: set[int] = set()
        while pending := set(self._image.thread_ids()) - asked:  # Until they all stop, they can start more.
            asked |= pending
            refusals = self._deputy.stop(list(pending))
            for thread in filter(is_running, refusals):
                raise refusals[thread]
            running = list(pending - refusals.keys())
            while running := self._deputy.still_running(running):
                if monotonic() > self.deadline:
                    return False
                sleep(0.0001)
        return True


def _is_traced(thread: int) -> bool:
    try:
        with open(f"/proc/{thread}/status", "rb") as file:
            return b"\nTracerPid:\t0\n" not in file.read()
    except OSError:
        return False


def _runs(pages: list[int]) -> list[range]:
    """Joins neighbouring pages, to read them in one call."""
    runs: list[range] = []
    for page in pages:
        if runs and page == runs[-1].stop and len(runs[-1]) * PAGE < _LONGEST_RUN:
            runs[-1] = range(runs[-1].start, page + PAGE, PAGE)
        else:
            runs.append(range(page, page + PAGE, PAGE))
    return runs
