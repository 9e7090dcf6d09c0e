"""Holds a process still for a moment, and keeps a copy of the memory that is read meanwhile."""

from __future__ import annotations

import contextlib
import gc
import os
import threading
import time
from collections.abc import Iterator

from frametools.errors import UnreadableProcessError
from frametools.frames.values import Unreadable
from frametools.native.system.calls import release_thread, stop_thread
from frametools.outside.images import PAGE
from frametools.outside.images.process import ProcessImage, is_running

_LONGEST_PAUSE = 0.03  # Seconds. Stopping and releasing add to it, and the whole should stay under 50 ms.
_LONGEST_RUN = 256 * PAGE
_ALL_CHILDREN = 0x40000000  # This is `__WALL`, which makes `waitpid` see threads too.


class Pages:
    """A process's memory as it was during a pause, as far as there was time to copy it.

    Nothing says in advance which pages a report needs. So a rehearsal on the running process comes first, and
    notes the pages that it touches. The pause begins by copying those, and any other page that is read before
    the pause ends is copied too. After that, such a page has to be read from the running process.
    """

    def __init__(self, image: ProcessImage) -> None:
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
        # A collection in this process would keep the GIL from the thread that has to end the pause.
        collecting = gc.isenabled()
        gc.disable()
        holder = self._holder = _Holder(self._image)
        try:
            holder.begin()
            for run in runs:
                if time.monotonic() > holder.deadline - _LONGEST_PAUSE / 3:
                    break
                with contextlib.suppress(Unreadable):
                    self._save(run)
            yield
        finally:
            holder.end()
            if collecting:
                gc.enable()

    def read(self, address: int, size: int) -> bytes:
        skip = address % PAGE
        if skip + size <= PAGE and (page := self._saved.get(address - skip)):
            return page[skip : skip + size]
        pages = range(address - skip, address + size, PAGE)
        if not all(page in self._saved for page in pages) and (size > _LONGEST_RUN or not self._save(pages)):
            self.misses, self.is_whole = self.misses + 1, False
            return self._image.read(address, size)
        return b"".join([self._saved[page] for page in pages])[skip : skip + size]

    def _save(self, pages: range) -> bool:
        if self._holder is None or not self._holder.is_holding():
            return False
        data = self._image.read(pages.start, len(pages) * PAGE)
        if not self._holder.is_holding():
            return False
        for page in pages:
            self._saved[page] = data[page - pages.start : page - pages.start + PAGE]
        return True


class _Holder(threading.Thread):
    """Only the thread that stopped another can release it, so the one that watches the clock does both."""

    def __init__(self, image: ProcessImage) -> None:
        super().__init__(name="frametools pause", daemon=True)
        self.deadline = 0.0
        self._image = image
        self._stopped, self._over = threading.Event(), threading.Event()
        self._signals: dict[int, int] = {}  # By stopped thread: the signal that it was about to take, or 0.
        self._problem: str | None = None

    def begin(self) -> None:
        if self._image.pid == os.getpid():
            raise UnreadableProcessError("a process can't pause itself")
        self.start()
        self._stopped.wait()
        if self._problem:
            raise UnreadableProcessError(f"can't pause process {self._image.pid}: {self._problem}")

    def is_holding(self) -> bool:
        if time.monotonic() > self.deadline:
            self.end()
        return not self._over.is_set()

    def end(self) -> None:
        self._over.set()
        self.join()

    def run(self) -> None:
        self.deadline = time.monotonic() + _LONGEST_PAUSE
        try:
            if self._stop_all():
                self._stopped.set()
                self._over.wait(self.deadline - time.monotonic())
        except OSError as error:
            self._problem = f"{error.strerror}; a debugger may be attached to it"
        finally:
            self._over.set()
            for thread, signal in self._signals.items():
                with contextlib.suppress(OSError):  # It has been killed.
                    release_thread(thread, signal)
            self._stopped.set()

    def _stop_all(self) -> bool:
        """False if a thread didn't stop in time, as one that waits for a disk won't."""
        asked: set[int] = set()
        while pending := set(self._image.thread_ids()) - asked:  # Until they all stop, they can start more.
            asked |= pending
            pending = set(filter(self._ask, pending))
            while pending := {thread for thread in pending if not self._has_stopped(thread)}:
                if time.monotonic() > self.deadline:
                    return False
                time.sleep(0.0001)
        return True

    def _ask(self, thread: int) -> bool:
        try:
            stop_thread(thread)
        except OSError:
            if is_running(thread):
                raise
            return False
        return True

    def _has_stopped(self, thread: int) -> bool:
        """Or has ended. `WNOWAIT` leaves the exit status for the target's parent, which may be us."""
        options = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT | _ALL_CHILDREN
        try:
            seen = os.waitid(os.P_PID, thread, options)
        except ChildProcessError:
            return True
        if seen is not None and seen.si_code == os.CLD_TRAPPED:
            # Above the low byte is the kind of stop. With none, the thread stopped to take a signal.
            self._signals[thread] = 0 if seen.si_status >> 8 else seen.si_status
        return seen is not None


def _runs(pages: list[int]) -> list[range]:
    """Joins neighbouring pages, to read them in one call."""
    runs: list[range] = []
    for page in pages:
        if runs and page == runs[-1].stop and len(runs[-1]) * PAGE < _LONGEST_RUN:
            runs[-1] = range(runs[-1].start, page + PAGE, PAGE)
        else:
            runs.append(range(page, page + PAGE, PAGE))
    return runs
