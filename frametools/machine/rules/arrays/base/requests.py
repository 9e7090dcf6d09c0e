"""What machine code asks of Python for arrays: memory."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from frametools.guards.interrupts import reraise_interrupt
from frametools.machine.rules.arrays.base.values import Dtype, Order
from frametools.machine.runtime.layout import EXACT, LARGEST_SMALL, WITHHELD
from frametools.machine.runtime.memory import CallMemory, PoolIsFull
from frametools.machine.runtime.sharing import CACHE_LINE
from frametools.native.system.foreign import array_data

_SMALLEST_BUFFER = 256
_MOST_SPARES = 8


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
            allocate = functools.partial(self._allocate, key, shape)
            # Each request gives away the arrays that wait to be stored. Without spares, every pass would ask.
            spares, memory.words[WITHHELD] = memory.words[WITHHELD], 0
            if key & EXACT and self.dtype.itemsize * math.prod(shape) < LARGEST_SMALL:
                for _ in range(min(spares, _MOST_SPARES)):
                    memory.add_buffer(None, key, allocate)
            return memory.add_buffer(self, key, allocate)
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


def aligned(number: int) -> int:
    """Rounded up to a multiple of CACHE_LINE."""
    return number + -number % CACHE_LINE


def new_scratch(size: int) -> tuple[Any, int]:
    """The memory, and its first aligned address."""
    scratch = np.empty(size + CACHE_LINE, np.uint8)
    return scratch, aligned(array_data(scratch))
