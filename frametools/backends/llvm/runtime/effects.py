"""Writes to Python objects inside compiled loops. Machine code notes them in the frame, and Python makes
them.

That happens when the outermost loop ends, before a call-out that might see them, and on any other way out.
"""

from __future__ import annotations

import array
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from frametools.backends.llvm.runtime.forms import NumberForm
from frametools.backends.llvm.runtime.frame import HAS_EFFECTS, PINNED, Frame
from frametools.backends.llvm.runtime.resuming import Slot
from frametools.backends.llvm.values import KINDS, PYTHON_NUMBERS, Dtype, Scalar
from frametools.graph import Node

LOG_LENGTH = 1024  # items
LOG_BYTES = 1 << 15  # for copies of arrays
NUMBER_WORDS = 3  # its tag, and its bytes


@dataclass(eq=False)
class LastStore:
    """Of all stores to one attribute, cell or key, only the last matters."""

    node: Node  # any one of them
    # Its words are which of the `slots` has the value, counted from one, the owner, and the value's bit.
    at: int
    slots: list[Slot] = field(default_factory=list)

    def apply(self, frame: Frame) -> None:
        words = frame.words
        if number := words[self.at]:
            slot = self.slots[number - 1]
            if not isinstance(slot.form, NumberForm):
                frame.withhold(words[slot.at])
            self.node.target(frame.objects[words[self.at + 1]], self.node.args[1], slot.read(frame))
            words[self.at] = words[self.at + 2] = 0


@dataclass(eq=False)
class AppendLog:
    """Numbers, or tuples of numbers, that wait to be appended to one list."""

    arity: int | None  # None if the items are no tuples
    at: int  # Its words are the count, the owner, and then the items.

    @property
    def item_words(self) -> int:
        return NUMBER_WORDS * (self.arity or 1)

    def apply(self, frame: Frame) -> None:
        words = frame.words
        if count := words[self.at]:
            columns = [self._column(words, count, NUMBER_WORDS * place) for place in range(self.arity or 1)]
            frame.objects[words[self.at + 1]].extend(zip(*columns, strict=True) if self.arity else columns[0])
            words[self.at] = 0

    def _column(self, words: array.array[int], count: int, offset: int) -> Any:
        def numbers(dtype: Any, word: int) -> Any:
            return np.ndarray(count, dtype, words, 8 * (self.at + 2 + offset + word), (8 * self.item_words,))

        def objects(tag: int, chosen: Any) -> list[Any]:
            kind = KINDS[tag]
            if kind is type(None):
                return [None] * len(tags[chosen])
            values = numbers(Scalar(kind, ()).dtype, 1)[chosen]
            return values.tolist() if kind in PYTHON_NUMBERS else list(values)

        tags = numbers(np.int64, 0)
        first, *others = present = np.flatnonzero(np.bincount(tags)).tolist()
        if not others:
            return objects(first, ...)
        queues = {tag: iter(objects(tag, tags == tag)) for tag in present}
        return map(next, map(queues.__getitem__, tags.tolist()))


@dataclass
class ArrayLog:
    """The contents of small arrays that wait to be appended to one list."""

    dtype: Dtype
    shape: tuple[int, ...]
    at: int  # Its words are the count, the owner, and then the items.

    def apply(self, frame: Frame) -> None:
        words = frame.words
        if count := words[self.at]:
            rows = np.ndarray((count, *self.shape), self.dtype, words, 8 * (self.at + 2))
            frame.objects[words[self.at + 1]].extend(map(np.ndarray.copy, rows))
            words[self.at] = 0


@dataclass(eq=False)
class Effects:
    """It is also the request to carry them out."""

    stores: dict[tuple[Node, Any], LastStore] = field(default_factory=dict)
    logs: dict[Node, AppendLog | ArrayLog] = field(default_factory=dict)

    def __call__(self, frame: Frame) -> int:
        if frame.words[HAS_EFFECTS]:
            for waiting in (*self.stores.values(), *self.logs.values()):
                waiting.apply(frame)
            frame.words[HAS_EFFECTS] = frame.words[PINNED] = 0
        return 0
