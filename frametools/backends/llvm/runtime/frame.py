"""The memory of one call: words that machine code and Python both read, and the objects that they refer to.

Machine code never touches a reference count. It names an object by its place in a list, and says which places
it still needs whenever it asks Python for something. The first places are the pool: arrays made during the
call. A dead array's memory is handed out again without asking Python. The inputs come after the pool.
"""

from __future__ import annotations

import array
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from frametools.native.foreign import array_data

# The frame's first words.
HANDLER = 0  # the Python callable that serves requests
THREAD = 1  # the thread's state while the GIL is released, and otherwise zero
SITE = 2  # which request is being made
NEEDED = 3  # the mask of the pool's places that are still needed
ANSWER = 4
HAS_WITNESS = 5  # some operation would have given a floating-point warning
LAST_POLL = 6  # when signals were last looked for, in nanoseconds
CLOCK = 7  # two words, for `clock_gettime` to fill
HAS_EFFECTS = 9  # writes to Python objects are waiting
PINNED = 10  # the mask of the places that those need
POOL_USED = 11
POOL = 12  # for each place: the address, the capacity, and the key that a request must have
POOL_PLACES, POOL_WORDS = 63, 3
PLACE_BITS = (1 << 32) - 1  # of the word that names an array's owner
FIRST_FREE_WORD = POOL + POOL_PLACES * POOL_WORDS

# What compiled code returns, besides zero for the end and a positive number for a checkpoint.
RAISED = -1  # a Python exception is set
LEFT = -2  # a request has set `Frame.leaving`

# A request takes a buffer that has its key and is big enough. An odd key stands for one dtype and shape. The
# others are for temporaries: any small one, and those of medium size whose sizes vary in a loop.
SMALL, EXACT, MEDIUM = 0, 1, 2
LARGEST_SMALL = 1 << 15  # bytes
LARGEST_KEPT = 1 << 19  # A bigger dead array is freed before anything else is allocated.


class PoolIsFull(Exception):
    pass


class Frame:
    __slots__ = (
        "_loose",
        "_memories",
        "_occupied",
        "_sites",
        "copies",
        "leaving",
        "objects",
        "views",
        "words",
    )

    def __init__(self, size: int, inputs: tuple[Any, ...]) -> None:
        self.words = array.array("q", bytes(8 * size))
        self.objects: list[Any] = [None] * POOL_PLACES + list(inputs)
        self.views: dict[int, tuple[object, Any]] = {}  # each owner word's last one, after its recipe
        self.leaving: Any = None
        self.copies: list[array.array[Any]] = []  # of lists of numbers, for machine code to read
        self._occupied = 0
        self._loose = 0  # the places whose arrays are worth keeping when they are dead
        self._sites: dict[object, tuple[int, int]] = {}  # the places and the bytes that each has asked for
        self._memories: dict[int, tuple[Any, int]] = {}

    def release(self) -> None:
        """Frees what machine code no longer needs."""
        dead = self._occupied & ~self.words[NEEDED] & ~self._loose
        while dead:
            place = dead.bit_length() - 1
            self._drop(place)
            dead ^= 1 << place

    def _drop(self, place: int) -> None:
        self.objects[place] = None
        if self._memories.pop(place, None):
            self.views = {owner: view for owner, view in self.views.items() if owner & PLACE_BITS != place}
        self._occupied &= ~(1 << place)
        self.withhold(place)

    def withhold(self, owner: int) -> None:
        """Keeps a buffer from being used again, because Python may hold on to it."""
        if (place := owner & PLACE_BITS) < POOL_PLACES:
            self._loose &= ~(1 << place)
            self.words[POOL + POOL_WORDS * place + 1] = -1

    def hold(self, value: object) -> int:
        """Returns the place that it is kept in."""
        taken = self._occupied if self._occupied.bit_count() < POOL_PLACES // 2 else self.words[NEEDED]
        place = (~taken & (taken + 1)).bit_length() - 1
        if place >= POOL_PLACES:
            raise PoolIsFull
        self._drop(place)
        self.objects[place] = value
        self._occupied |= 1 << place
        self.words[NEEDED] |= 1 << place
        return place

    def add_buffer(self, site: object, key: int, allocate: Callable[[], Any]) -> int:
        # If the sizes change from pass to pass, most of one site's buffers will never fit again.
        places, total = self._sites.get(site, (0, 0))
        if total > LARGEST_KEPT:
            self._loose, places, total = self._loose & ~places, 0, 0
        self.release()
        place, words = self.hold(buffer := allocate()), self.words
        self._sites[site] = places | 1 << place, total + buffer.nbytes
        at = POOL + POOL_WORDS * place
        words[at], words[at + 1], words[at + 2] = array_data(buffer), buffer.nbytes, key
        words[POOL_USED] = max(words[POOL_USED], place + 1)
        if buffer.nbytes <= LARGEST_KEPT:
            self._loose |= 1 << place
        return place

    def view(
        self, place: int, address: int, dtype: Any, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> Any:
        if place not in self._memories:
            self._memories[place] = _memory_of(self.objects[place])
        memory, start = self._memories[place]
        return np.ndarray(shape, dtype, memory, 0 if 0 in shape else address - start, strides)


def _memory_of(owner: Any) -> tuple[Any, int]:
    """A contiguous array that spans the owner's elements, and its address.

    NumPy makes views only of those.
    """
    for candidate in (owner, owner.base):
        if type(candidate) is np.ndarray and candidate.flags.writeable >= owner.flags.writeable:
            if not candidate.flags.forc:
                candidate = candidate.transpose(np.argsort(candidate.strides)[::-1])
            if candidate.flags.forc:
                return candidate, array_data(candidate)
    low, high = np.lib.array_utils.byte_bounds(owner)
    interface = {
        "version": 3,
        "shape": (high - low,),
        "typestr": "|u1",
        "data": (low, not owner.flags.writeable),
    }
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=owner)), low
