"""Each thread's C frames, and where they come among its Python frames."""

from __future__ import annotations

import bisect
import struct
from typing import TYPE_CHECKING, NamedTuple

from frametools.frames.values import attempt
from frametools.outside.c_stacks.binaries import LoadedBinaries
from frametools.outside.c_stacks.dwarf import RIP, RSP, Read, Registers
from frametools.outside.c_stacks.unwinding import CFrame, unwind

if TYPE_CHECKING:
    from frametools.outside.images.paused import Pages
    from frametools.outside.program import OutsideProgram

_ATTEMPTS = 8
# In the order of DWARF's numbers: each register's place in the kernel's `user_regs_struct`.
_PLACES = (10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16)
_SAVED = struct.Struct("20Q")


class CStack(NamedTuple):
    frames: list[CFrame]  # Innermost first.
    callers: list[int]  # For each of them, how many Python frames are outside it.
    is_whole: bool


class CStacks:
    """Of the moment of the `pages`' pause, or else of now. `Unreadable` on an unknown processor."""

    def __init__(self, program: OutsideProgram, pages: Pages | None = None) -> None:
        self._program, self._image, self._pages = program, program.image, pages
        self.binaries = LoadedBinaries(program.image)

    def of(self, thread: int, ident: int | None) -> CStack | None:
        """None if the thread is running, or has left the Python frames that it had when it was last listed.

        `thread` is the kernel's id, and `ident` is Python's, if it has Python frames.
        """
        image, pages = self._image, self._pages
        saved = pages.registers.get(thread) if pages else None
        if pages and saved and (found := attempt(self._unwound, _registers(saved), pages.copied, ident)):
            return found
        if saved := image.registers.get(thread):
            return attempt(self._unwound, _registers(saved), image.read, ident)
        # A thread that waits for the GIL wakes often. The first attempt is slow, as it reads the tables.
        for _ in range(_ATTEMPTS if image.can_move else 0):
            if (before := image.activity(thread)) is not None and (pointers := image.blocked_at(thread)):
                found = attempt(self._unwound, {RSP: pointers[0], RIP: pointers[1]}, image.read, ident)
                if image.activity(thread) == before:
                    return found
        return None

    def _unwound(self, registers: Registers, read: Read, ident: int | None) -> CStack:
        count, entries = (0, {}) if ident is None else self._program.entries_from_c(ident, read)
        frames, is_whole = unwind(self.binaries, registers, read)
        callers, addresses = [], sorted(entries)
        for frame in frames:
            index = bisect.bisect_left(addresses, frame.span.start)
            if index < len(addresses) and addresses[index] in frame.span:  # It is an evaluation loop's frame.
                count = entries[addresses[index]]
            callers.append(count)
        return CStack(frames, callers, is_whole)


def _registers(saved: bytes) -> Registers:
    words = _SAVED.unpack_from(saved.ljust(_SAVED.size, b"\0"))
    return {number: words[place] for number, place in enumerate(_PLACES)}
