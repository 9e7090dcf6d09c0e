"""Writes to Python objects inside compiled loops. Machine code notes them, and Python makes them.

That happens when the outermost loop ends, before a call-out that might see them, and on any other way out.
"""

from __future__ import annotations

import array
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from frametools.graph import Node
from frametools.machine.rules.arrays.base.values import Dtype, dtype_of_kind
from frametools.machine.runtime.encodings import NumberEncoding, Slot
from frametools.machine.runtime.layout import HAS_EFFECTS, PINNED
from frametools.machine.runtime.memory import CallMemory
from frametools.machine.values import KINDS, PYTHON_NUMBERS

LOG_LENGTH = 1024  # items
LOG_BYTES = 1 << 15  # for copies of arrays
NUMBER_WORDS = 3  # its tag, and its bytes
# Offsets from the first word of a store or a log. The owner is the index of the object that is written to.
OWNER = 1
BIT = 2  # of a store: the value's bit in the mask of objects that are needed
ITEMS = 2  # of a log


@dataclass(eq=False)
class LastStore:
    """Of all stores to one attribute, cell or key, only the last matters."""

    node: Node  # any one of them
    at: int  # Its first word says which of the `slots` has the value, counted from one.
    slots: list[Slot] = field(default_factory=list)
    WORDS = 3

    def apply(self, memory: CallMemory) -> None:
        words = memory.words
        if number := words[self.at]:
            slot = self.slots[number - 1]
            if not isinstance(slot.encoding, NumberEncoding):
                memory.withhold(words[slot.at])
            self.node.target(memory.objects[words[self.at + OWNER]], self.node.args[1], slot.read(memory))
            words[self.at] = words[self.at + BIT] = 0


@dataclass(eq=False)
class AppendLog:
    """Numbers, or tuples of numbers, that wait to be appended to one list."""

    arity: int | None  # None if the items are no tuples
    at: int  # Its first word is the count.

    @property
    def item_words(self) -> int:
        return NUMBER_WORDS * (self.arity or 1)

    def apply(self, memory: CallMemory) -> None:
        words = memory.words
        if count := words[self.at]:
            columns = [self._column(words, count, NUMBER_WORDS * index) for index in range(self.arity or 1)]
            memory.objects[words[self.at + OWNER]].extend(
                zip(*columns, strict=True) if self.arity else columns[0]
            )
            words[self.at] = 0

    def _column(self, words: array.array[int], count: int, offset: int) -> Any:
        def numbers(dtype: Any, word: int) -> Any:
            return np.ndarray(
                count, dtype, words, 8 * (self.at + ITEMS + offset + word), (8 * self.item_words,)
            )

        def objects(tag: int, chosen: Any) -> list[Any]:
            kind = KINDS[tag]
            if kind is type(None):
                return [None] * len(tags[chosen])
            values = numbers(dtype_of_kind(kind), 1)[chosen]
            return values.tolist() if kind in PYTHON_NUMBERS else list(values)

        tags = numbers(np.int64, 0)
        present = np.flatnonzero(np.bincount(tags)).tolist()
        if len(present) == 1:
            return objects(present[0], ...)
        queues = {tag: iter(objects(tag, tags == tag)) for tag in present}
        # Each item is the next of its tag's queue. With `map`, no bytecode runs for each one.
        return map(next, map(queues.__getitem__, tags.tolist()))


@dataclass
class ArrayLog:
    """The contents of small arrays that wait to be appended to one list."""

    dtype: Dtype
    shape: tuple[int, ...]
    at: int  # Its first word is the count.

    def apply(self, memory: CallMemory) -> None:
        words = memory.words
        if count := words[self.at]:
            rows = np.ndarray((count, *self.shape), self.dtype, words, 8 * (self.at + ITEMS))
            memory.objects[words[self.at + OWNER]].extend(map(np.ndarray.copy, rows))
            words[self.at] = 0


@dataclass(eq=False)
class Effects:
    """It is also the request to carry them out."""

    stores: dict[tuple[Node, Any], LastStore] = field(default_factory=dict)
    logs: dict[Node, AppendLog | ArrayLog] = field(default_factory=dict)

    def __call__(self, memory: CallMemory) -> int:
        if memory.words[HAS_EFFECTS]:
            for waiting in (*self.stores.values(), *self.logs.values()):
                waiting.apply(memory)
            memory.words[HAS_EFFECTS] = memory.words[PINNED] = 0
        return 0
