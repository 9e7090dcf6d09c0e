"""The memory of one call: words that machine code and Python both read, and the objects that they refer to.

Machine code owns no reference. It names an object by its index in a list, and says which ones
it still needs whenever it asks Python for something. The list starts with the pool: buffers and objects made
during the call. A dead buffer is handed out again without asking Python. The inputs come after the pool.
"""

from __future__ import annotations

import array
from collections.abc import Callable
from typing import Any

from frametools.machine.runtime.layout import (
    INDEX_BITS,
    LARGEST_KEPT,
    NEEDED,
    NOT_STARTED,
    POOL,
    POOL_SIZE,
    POOL_USED,
    POOL_WORDS,
    STATUS,
)


class PoolIsFull(Exception):
    pass


class CallMemory:
    __slots__ = (
        "_loose",
        "_occupied",
        "_sites",
        "layouts",
        "leaving",
        "locks",
        "objects",
        "spans",
        "views",
        "words",
    )

    def __init__(self, size: int, inputs: tuple[Any, ...]) -> None:
        self.words = array.array("q", bytes(8 * size))
        self.words[STATUS] = NOT_STARTED
        self.objects: list[Any] = [None] * POOL_SIZE + list(inputs)
        self.views: dict[int, tuple[object, Any]] = {}  # by owner word: how the last was made, and itself
        self.leaving: Any = None
        self.locks: dict[int, Any] = {}  # of the generators that machine code draws from, by their ids
        self._occupied = 0
        self._loose = 0  # the entries whose buffers are worth keeping when they are dead
        self._sites: dict[object, tuple[int, int]] = {}  # the entries and the bytes that each has asked for
        self.spans: dict[int, tuple[Any, int]] = {}  # by index: what views are made of, and its address
        self.layouts: dict[int, tuple[Any, ...]] = {}  # by index: how an array lay when Python handed it over

    def release(self, keeps_a_buffer: bool = True) -> None:
        """Frees what machine code no longer needs, but for the buffer that lies highest in memory.

        A heap whose top is free goes back to the system, and has to be faulted in again for the next array.
        """
        dead = self._occupied & ~self.words[NEEDED] & ~self._loose
        if dead and keeps_a_buffer:
            dead &= ~self._highest_buffer(dead)
        while dead:
            index = dead.bit_length() - 1
            self._drop(index)
            dead ^= 1 << index

    def _highest_buffer(self, entries: int) -> int:
        """Its bit, or zero if none of the entries is a buffer that could be used again."""
        highest = bit = 0
        while entries:
            index = entries.bit_length() - 1
            at = POOL + POOL_WORDS * index
            if self.words[at + 1] > 0 and self.words[at] > highest:
                highest, bit = self.words[at], 1 << index
            entries ^= 1 << index
        return bit

    def _drop(self, index: int) -> None:
        self.objects[index] = None
        self.layouts.pop(index, None)
        if self.spans.pop(index, None):
            self.views = {owner: view for owner, view in self.views.items() if owner & INDEX_BITS != index}
        self._occupied &= ~(1 << index)
        self.withhold(index)

    def withhold(self, owner: int) -> None:
        """Keeps a buffer from being used again, because Python may hold on to it."""
        if (index := owner & INDEX_BITS) < POOL_SIZE:
            self._loose &= ~(1 << index)
            self.words[POOL + POOL_WORDS * index + 1] = -1  # a capacity that no request fits

    def hold(self, value: object) -> int:
        """Returns the index that it is kept at."""
        # A dead buffer may be of use again, so its entry is taken only once the pool is half full.
        taken = self._occupied if self._occupied.bit_count() < POOL_SIZE // 2 else self.words[NEEDED]
        index = (~taken & (taken + 1)).bit_length() - 1  # of the lowest bit that is clear
        if index >= POOL_SIZE:
            raise PoolIsFull
        self._drop(index)
        self.objects[index] = value
        self._occupied |= 1 << index
        self.words[NEEDED] |= 1 << index
        return index

    def add_buffer(self, site: object, key: int, allocate: Callable[[], tuple[object, int, int]]) -> int:
        """Returns its index. `allocate` gives the object that owns the buffer, its address and its size."""
        # If the sizes change from pass to pass, most of one site's buffers will never fit again.
        entries, total = self._sites.get(site, (0, 0))
        if total > LARGEST_KEPT:
            self._loose, entries, total = self._loose & ~entries, 0, 0
        self.release(keeps_a_buffer=False)
        owner, address, size = allocate()
        index, words = self.hold(owner), self.words
        self._sites[site] = entries | 1 << index, total + size
        at = POOL + POOL_WORDS * index
        words[at], words[at + 1], words[at + 2] = address, size, key
        words[POOL_USED] = max(words[POOL_USED], index + 1)
        if size <= LARGEST_KEPT:
            self._loose |= 1 << index
        return index
