"""What an array rule can ask for besides what any rule can: arrays, scratch memory, warnings and threads."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from frametools import payoff
from frametools.graph import Node
from frametools.machine.ir.model import (
    I64,
    Block,
    IRFunction,
    Label,
    Register,
    Value,
    constant,
    free_registers,
    known,
    walk,
)
from frametools.machine.rules.arrays.base.requests import Allocation, aligned
from frametools.machine.rules.arrays.base.values import Array, Dtype, Order, Shape, c_order, dense_strides
from frametools.machine.rules.arrays.base.witnesses import EVENT_WORDS, Event
from frametools.machine.runtime import layout
from frametools.machine.runtime.helpers import helper
from frametools.machine.runtime.sharing import CACHE_LINE, share_address
from frametools.machine.writer import CodeWriter

_KEY_FACTOR = 0x9E3779B97F4A7C15  # It mixes a shape into a hash: 2**64 divided by the golden ratio.


class ArrayWriter(CodeWriter):
    node: Node  # the one that is being lowered, from whose line warnings come

    def __init__(self, is_strict: bool, is_temporary: Callable[[Any], bool], follows_blas: bool) -> None:
        super().__init__()
        self.is_strict = is_strict  # Each warning is noticed, so nothing may be written after one.
        # It tells whether a node gives a new array that only one operation gets to see.
        self.is_temporary = is_temporary
        # BLAS's threads spin for a while after a product, so ours would find no core.
        self.follows_blas = follows_blas
        self.modes: dict[str, str] = {}  # the errors that the program's own `np.errstate` ignores here
        self.is_in_loop = False  # one of the program's, that is
        self.scratch_bytes = 0
        self.outlined: list[IRFunction] = []  # the loops that threads may share
        self.events: list[Event] = []
        self.ufuncs: set[Any] = set()  # those whose loops are called
        self._views = itertools.count(1)
        self._is_silent = False

    def begin_statement(self, fallback: Label | None = None) -> None:
        super().begin_statement(fallback)
        self.is_escaping = False  # The program may get to see the array that it gives.
        self.expected_size = 0  # that of its largest array while it was traced
        self.spare: list[Array] = []  # temporaries that it is the last to use
        self._scratch_used = 0

    def begin_writing(self) -> None:
        if self.is_strict:
            self.settle()
        super().begin_writing()

    # Warnings

    def settle(self) -> None:
        """Looks at the results that are being watched. Do this before leaving a checkpoint behind."""
        self.b.inspect()
        if self.is_strict and self.events and not self._has_written:
            self.b.return_if(self.b.op("ne", self.take(I64, layout.HAS_WITNESS), 0), self._exit())

    def event(
        self, function: Callable[..., Any], arguments: Callable[..., Sequence[Any]], stored: Sequence[Dtype]
    ) -> Event:
        is_ignored = (
            self._is_silent or "all" in self.modes or {"divide", "over", "invalid"} <= self.modes.keys()
        )
        return Event(self.node, function, arguments, tuple(stored), not is_ignored, self.modes)

    @contextlib.contextmanager
    def silence(self) -> Iterator[None]:
        """For operations that keep no witness, as a check on their result leaves warnings to NumPy."""
        self._is_silent = True
        try:
            yield
        finally:
            self._is_silent = False

    def witness_of(self, event: Event) -> Value:
        """The word at which the event's witnesses start, or zero in a case that isn't active."""
        if not event.at and event.is_wanted:
            event.at = self.reserve(EVENT_WORDS)
            self.events.append(event)
        return self.b.select(self.active, event.at, 0)

    def witness_if(self, condition: Value, event: Event, first: Value, second: Value) -> None:
        """Keeps two integers as the witness."""
        b = self.b
        with b.when(condition, is_rare=True):
            bits = [value if value.type is I64 else b.op("zext", value, to=I64) for value in (first, second)]
            b.perform(helper("record"), b.memory, self.witness_of(event), *bits)

    # Memory

    def allocate(
        self, dtype: Dtype, shape: Shape, order: Order = (), *, is_result: bool = False, is_last: bool = False
    ) -> Array:
        """In C order, unless another is given.

        Only allocations and call-outs free memory, so a statement's last array is in no mask.
        """
        assert not self._has_written, "Python would run in the middle of a store"
        b, order = self.b, order or c_order(shape)
        size: Value = constant(dtype.itemsize)
        key: Value = constant(hash((dtype.num, order)))
        for length in shape:
            self.require(b.not_(b.op("smul_overflows", size, length)))
            size, key = b.mul(size, length), b.add(b.mul(key, _KEY_FACTOR), length)
        key = b.op("or", b.add(key, key), layout.EXACT)  # the hash, with that as its lowest bit
        if not (is_result and self.is_escaping):
            if self.is_in_loop and known(size) is None:
                key = b.select(b.lt(size, layout.LARGEST_KEPT), layout.MEDIUM, key)
            key = b.select(b.lt(size, layout.LARGEST_SMALL), layout.SMALL, key)
        found = b.call(helper("find_buffer"), b.memory, self.needed(), size, key)
        variable = b.variable(I64, found)
        with b.when(b.lt(found, 0), is_rare=True):
            at = self.reserve(1 + len(shape))
            for offset, word in enumerate((key, *shape)):
                self.put(word, at + offset)
            if self.is_in_loop and known(key) is None:  # It may be asked for on every pass.
                self.owe(payoff.ALLOCATING)
            answer = self.request(Allocation(dtype, order, at))
            b.set(variable, answer)
            self.leave_if(b.lt(answer, 0))
            self.heed_changes()
        index = b.get(variable, (0, layout.POOL_SIZE - 1))
        data = b.load(I64, b.memory, b.add(b.mul(index, layout.POOL_WORDS), layout.POOL))
        strides = dense_strides(b, dtype, shape, order)
        array = Array(dtype, data, shape, strides, order, index, b.op("shl", 1, index), root=object())
        if not is_last:
            self._temporaries.append(array)
        return array

    def new_view_number(self) -> int:
        """For the high bits of an owner. Python then gets one object each time that it is given this view."""
        return next(self._views) * (layout.INDEX_BITS + 1)

    def scratch(self, size: int) -> Value:
        """Memory for this statement. It ends in a gap, as NumPy takes arrays that touch to overlap."""
        offset = self._scratch_used
        self._scratch_used += aligned(size + CACHE_LINE)
        self.scratch_bytes = max(self.scratch_bytes, self._scratch_used)
        return self.b.produce("scratch", I64, detail=offset)

    # Threads

    @contextlib.contextmanager
    def shared(self, count: Value, work: Value) -> Iterator[tuple[Value, Value]]:
        """Gives the bounds of a loop of independent passes. Threads share it if there is enough work."""
        b = self.b
        low, high = (b.register(I64, (0, count.bounds[1])) for _ in range(2))
        body: Block = []
        self._is_outlined = True
        try:
            with b.inside(body):
                yield low, high
        finally:
            self._is_outlined = False
        may_fail = any(each.name == "return_if" for each in walk(body))
        parameters = [b.memory, b.scratch_base, low, high]
        name = f"part{len(self.outlined)}"
        self.outlined.append(IRFunction(name, parameters, self._captures(body, parameters) + body))
        threads = b.select(b.le(payoff.WORK_FOR_THREADS, work), self.take(I64, layout.MOST_THREADS), 1)
        status = b.call(
            share_address(), b.memory, b.scratch_base, b.address_of(name), count, threads, self._scratch_used
        )
        if may_fail:
            self.prefer(b.eq(status, 0))

    def _captures(self, body: Block, parameters: list[Register]) -> Block:
        """Passes the registers that a loop uses to its own function. Returns the code that receives them."""
        prologue: Block = []
        for register in free_registers(body, parameters):
            at = self.reserve(1)
            self.put(register, at)
            with self.b.inside(prologue):
                self.take(register.type, at)
            prologue[-1].result = register
        return prologue
