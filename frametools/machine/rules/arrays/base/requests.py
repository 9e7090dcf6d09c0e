"""What machine code asks of Python for arrays: memory, and threads."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from frametools.guards.interrupts import reraise_interrupt
from frametools.machine.rules.arrays.base.values import Dtype, Order
from frametools.machine.rules.arrays.base.witnesses import Event
from frametools.machine.runtime.layout import EXACT, HAS_WITNESS, LARGEST_SMALL
from frametools.machine.runtime.memory import CallMemory, PoolIsFull
from frametools.machine.workers.threads import get_threads, share
from frametools.native.system.foreign import array_data

ALIGNMENT = 64  # bytes: a cache line, and enough for any vector
_SMALLEST_BUFFER = 256
_LONG_PIECE = 1024  # passes
_PIECES_A_THREAD = 4
_MOST_WORK_A_PIECE = 1 << 27  # Between pieces, Ctrl-C is noticed.


@dataclass(eq=False)
class Allocation:
    """Adds an array to the pool, and answers with its index. If it can't, NumPy will have to say why."""

    dtype: Dtype
    order: Order
    at: int  # The call's memory has the key there, and then the sizes.
    NO_MEMORY = -3

    def __call__(self, memory: CallMemory) -> int:
        key, *shape = memory.words[self.at : self.at + 1 + len(self.order)]
        try:
            return memory.add_buffer(self, key, functools.partial(self._allocate, key, shape))
        except (MemoryError, ValueError, PoolIsFull):
            reraise_interrupt()
            return self.NO_MEMORY

    def _allocate(self, key: int, shape: list[int]) -> tuple[Any, int, int]:
        if not key & EXACT:
            size = self.dtype.itemsize * math.prod(shape)
            # The next request may be a little larger.
            room = 1 << size.bit_length() if size < LARGEST_SMALL else size + size // 8
            buffer = np.empty(max(_SMALLEST_BUFFER, room), np.uint8)
        elif self._model is None:
            buffer = np.empty(shape, self.dtype)
        else:
            buffer = np.empty_like(self._model, shape=shape)
        return buffer, array_data(buffer), buffer.nbytes

    @functools.cached_property
    def _model(self) -> Any:
        """`empty_like` is the one way to get an array that owns its memory, with its axes in any order."""
        if list(self.order) == sorted(self.order):
            return None
        return np.empty((2,) * len(self.order), self.dtype).transpose(np.argsort(self.order).tolist())


@dataclass(eq=False)
class SharedLoop:
    """Runs a loop on several threads. Answers 1 if a check failed on any of them."""

    name: str  # of the function that runs a part of the loop
    at: int  # The call's memory has the number of passes there, and then the amount of work.
    events: list[Event]
    function: Callable[..., int] = field(init=False)  # These two are set once the code is compiled.
    scratch_bytes: int = field(init=False)

    def __call__(self, memory: CallMemory) -> int:
        count, work = memory.words[self.at : self.at + 2]
        threads = get_threads()
        pieces = max(threads * _PIECES_A_THREAD, work // _MOST_WORK_A_PIECE)
        step = (count + pieces - 1) // pieces
        if step > _LONG_PIECE:
            step = aligned(step)  # so that two threads don't write to one cache line
        copies, statuses = [], []

        def run(starts: Iterator[int]) -> None:
            words = memory.words[:]
            copies.append(words)
            scratch, scratch_address = new_scratch(self.scratch_bytes)
            for start in starts:
                statuses.append(
                    self.function(words.buffer_info()[0], scratch_address, start, min(start + step, count))
                )
            del scratch  # It had to live until here.

        share(run, range(0, count, step), min(threads, count))
        for words in copies:
            if words[HAS_WITNESS]:
                memory.words[HAS_WITNESS] = 1
                for event in self.events:
                    event.copy(words, memory.words)
        return any(statuses)


def aligned(number: int) -> int:
    """Rounded up to a multiple of ALIGNMENT."""
    return number + -number % ALIGNMENT


def new_scratch(size: int) -> tuple[Any, int]:
    """The memory, and its first aligned address."""
    scratch = np.empty(size + ALIGNMENT, np.uint8)
    return scratch, aligned(array_data(scratch))
