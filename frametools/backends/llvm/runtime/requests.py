"""What machine code asks of Python. Each request is called with the frame, and returns its answer."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from frametools.arrays.error_state import call_with_errstate
from frametools.backends.llvm.runtime.effects import Effects
from frametools.backends.llvm.runtime.forms import BOXED, NumberForm
from frametools.backends.llvm.runtime.frame import (
    EXACT,
    HAS_EFFECTS,
    HAS_WITNESS,
    LARGEST_SMALL,
    LEFT,
    Frame,
    PoolIsFull,
)
from frametools.backends.llvm.runtime.resuming import Point, Slot
from frametools.backends.llvm.runtime.witnesses import Event
from frametools.backends.llvm.statements import Statement
from frametools.backends.llvm.values import Dtype, Order
from frametools.backends.threads import get_threads, share
from frametools.graph import Graph, Node
from frametools.graph.to_function import to_function
from frametools.guards.interrupts import reraise_interrupt
from frametools.native.foreign import array_data

_SMALLEST_BUFFER = 256
_PIECES_A_THREAD = 4
_MOST_WORK_A_PIECE = 1 << 27  # Between pieces, Ctrl-C is noticed.


@dataclass(eq=False)
class CallOut:
    """Runs a statement in Python."""

    statement: Statement
    graph: Graph  # the whole one
    before: Point
    results: list[Slot]
    on_surprise: Callable[[Node, Any], None]  # is told of a result that hasn't the form that was expected
    modes: dict[str, str]  # of the graph's own `np.errstate` blocks around it
    effects: Effects

    @functools.cached_property
    def _prepared(self) -> tuple[Callable[..., tuple[Any, ...]], list[Slot], list[int]]:
        statement = self.statement
        part = Graph(self.graph.name, self.graph.origin, statement.reads, statement.nodes, statement.results)
        slots = [self.before.slots[node] for node in statement.reads]
        # A result may be a view of an operand, and then Python's reference counts must decide its lifetime.
        may_keep = statement.root.aliases or statement.root.regions or statement.root.is_effect
        owners = [slot.at for slot in slots if may_keep and not isinstance(slot.form, NumberForm)]
        function = to_function(part)
        return (
            functools.partial(call_with_errstate, self.modes, function) if self.modes else function,
            slots,
            owners,
        )

    @functools.cached_property
    def _after(self) -> Point:
        return Point(self.before.position.following, self.before.slots)

    def __call__(self, frame: Frame) -> int:
        function, slots, owners = self._prepared
        if frame.words[HAS_EFFECTS] and (
            self.statement.root.is_effect or any(slot.form == BOXED for slot in slots)
        ):
            self.effects(frame)
        frame.release()
        for at in owners:
            frame.withhold(frame.words[at])
        try:
            values = function(*[slot.read(frame) for slot in slots])
        except Exception:
            reraise_interrupt()
            if not self.statement.is_pure:
                raise
            # An operation that was deferred past this one may have an error of its own, and that comes first.
            frame.leaving = self.before, {}
            return LEFT
        try:
            for node, slot, value in zip(self.statement.results, self.results, values, strict=True):
                if not slot.form.fits(value):
                    self.on_surprise(node, value)
                    break
                slot.write(frame, value, 0 if type(slot.form) is NumberForm else frame.hold(value))
            else:
                return 0
        except PoolIsFull:
            pass
        frame.leaving = self._after, dict(zip(self.statement.results, values, strict=True))
        return LEFT


@dataclass(eq=False)
class Allocation:
    """Adds an array to the pool, and answers with its place. If it can't, NumPy will have to say why."""

    dtype: Dtype
    order: Order
    at: int  # The frame has the key there, and then the sizes.
    NO_MEMORY = -3

    def __call__(self, frame: Frame) -> int:
        key, *shape = frame.words[self.at : self.at + 1 + len(self.order)]
        try:
            return frame.add_buffer(
                self, key, functools.partial(self._exact if key & EXACT else self._loose, shape)
            )
        except (MemoryError, ValueError, PoolIsFull):
            reraise_interrupt()
            return self.NO_MEMORY

    def _loose(self, shape: list[int]) -> Any:
        size = self.dtype.itemsize
        for length in shape:
            size *= length
        room = 1 << size.bit_length() if size < LARGEST_SMALL else size + size // 8  # The next may be larger.
        return np.empty(max(_SMALLEST_BUFFER, room), np.uint8)

    def _exact(self, shape: list[int]) -> Any:
        if self._model is None:
            return np.empty(shape, self.dtype)
        return np.empty_like(self._model, shape=shape)

    @functools.cached_property
    def _model(self) -> Any:
        """`empty_like` is the one way to get an array that owns its memory, with its axes in any order."""
        if list(self.order) == sorted(self.order):
            return None
        return np.empty((2,) * len(self.order), self.dtype).transpose(np.argsort(self.order).tolist())


@dataclass(eq=False)
class SharedLoop:
    """Runs a loop on several threads. Answers 1 if a guard failed on any of them."""

    name: str  # of the function that runs a part of the loop
    at: int  # The frame has the number of passes there, and then the amount of work.
    events: list[Event]
    function: Callable[..., int] = field(init=False)  # These two are set once the code is compiled.
    scratch_bytes: int = field(init=False)

    def __call__(self, frame: Frame) -> int:
        count, work = frame.words[self.at : self.at + 2]
        threads = get_threads()
        step = -(-count // max(threads * _PIECES_A_THREAD, work // _MOST_WORK_A_PIECE))
        step += -step % 64 if step > 1024 else 0  # so that two threads don't write to one cache line
        copies, statuses = [], []

        def run(starts: Iterator[int]) -> None:
            copies.append(words := frame.words[:])
            scratch, scratch_address = new_scratch(self.scratch_bytes)
            for start in starts:
                statuses.append(
                    self.function(words.buffer_info()[0], scratch_address, start, min(start + step, count))
                )
            del scratch

        share(run, range(0, count, step), min(threads, count))
        for words in copies:
            if words[HAS_WITNESS]:
                frame.words[HAS_WITNESS] = 1
                for event in self.events:
                    event.copy(words, frame.words)
        return any(statuses)


Request = CallOut | Allocation | SharedLoop | Effects


def new_scratch(size: int) -> tuple[Any, int]:
    """The memory, and its first address that is aligned for any vector."""
    memory = np.empty(size + 64, np.uint8)
    return memory, array_data(memory) + 63 & -64
