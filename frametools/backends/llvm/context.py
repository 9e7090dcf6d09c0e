"""What a lowering rule can ask for: guards, memory, warnings and threads.

There are two kinds of guard. If `require` fails, machine code leaves, and Python goes on from the last
checkpoint. It suits what nearly always ends in an error. If `prefer` fails, only this statement is called in
NumPy. Both must come before the statement writes to anything that the program can see.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from frametools.backends.llvm.ir.builder import Builder
from frametools.backends.llvm.ir.model import (
    BOOL,
    FALSE,
    I8,
    I64,
    TRUE,
    ZERO,
    Block,
    Function,
    Label,
    Register,
    Type,
    Value,
    constant,
    free_registers,
    known,
    walk,
)
from frametools.backends.llvm.runtime import frame as layout
from frametools.backends.llvm.runtime.effects import Effects
from frametools.backends.llvm.runtime.forms import Form
from frametools.backends.llvm.runtime.helpers import helper
from frametools.backends.llvm.runtime.requests import Allocation, Request, SharedLoop
from frametools.backends.llvm.runtime.resuming import Point, Position, Slot
from frametools.backends.llvm.runtime.witnesses import EVENT_WORDS, Event
from frametools.backends.llvm.values import (
    Array,
    Boxed,
    Dtype,
    Held,
    Order,
    Shape,
    Unsupported,
    dense_strides,
)
from frametools.graph import Node

# Work is counted in units of about a tenth of a nanosecond.
WORK_BETWEEN_POLLS = 1 << 20
WORK_FOR_THREADS = 5_000_000  # Starting and joining a thread takes about a fifth of this.
# A request in a loop may be rare or not, so its nanoseconds are counted at run time.
_COST_OF_AN_ALLOCATION, _MOST_DEBT = 2500, 300_000
_KEY_FACTOR = 0x9E3779B97F4A7C15

Live = dict[Node, tuple[Held, Form]]


class NeedsFallback(Exception):
    """The statement has a soft guard, so it must be lowered again with a call-out beside it."""


@dataclass(eq=False)
class Checkpoint:
    """A place to go on from in Python.

    Between it and a guard, nothing has changed that the program can see.
    """

    position: Position
    live: Live
    number: int = 0  # It gets one when a guard first needs it.


@dataclass(eq=False)
class Module:
    """What is gathered besides the main function's instructions."""

    words: int = layout.FIRST_FREE_WORD
    scratch_bytes: int = 0
    functions: list[Function] = field(default_factory=list)
    points: list[Point] = field(default_factory=list)
    requests: list[Request] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    effects: Effects = field(default_factory=Effects)
    ufuncs: set[Any] = field(default_factory=set)  # those whose loops are called

    def reserve(self, words: int) -> int:
        self.words += words
        return self.words - words


class Context:
    node: Node  # the one that is being lowered
    checkpoint: Checkpoint

    def __init__(self, is_strict: bool, is_temporary: Callable[[Any], bool]) -> None:
        # It tells whether a node gives a new array that only one operation gets to see.
        self.is_temporary = is_temporary
        self.modes: dict[str, str] = {}  # the errors that the graph's own `np.errstate` ignores here
        # In a loop, these are the nodes that were computed before the outermost one began.
        self.before_loops: set[Node] = set()
        self.unshared_items: set[Node] = set()  # the appends of an array that may as well be a copy
        self.follows_blas = False  # Its threads spin for a while after a product, so ours would find no core.
        self.depth = 0  # how many of the program's loops are open
        self.b = Builder()
        self.module = Module()
        self.is_strict = is_strict  # A warning would raise, so nothing may be written after one.
        self.live: Live = {}  # the values that later statements use
        self.active: Value = TRUE  # While one case of a mixed number is lowered, whether it is the real one.
        self._slots: dict[tuple[Node, Form], Slot] = {}
        self._views = itertools.count(1)
        self._fuel = self.b.variable(I64, WORK_BETWEEN_POLLS)
        # This counts at run time how far requests in loops have cost more than compiling has saved.
        self._debt = self.b.variable(I64, 0)
        self.debts = 0  # how many places add to it
        self._is_outlined = self._is_silent = False
        self.begin_statement()

    def begin_statement(self, fallback: Label | None = None) -> None:
        self.fallback = fallback
        # Without arrays its guards are all hard, as a call-out would take longer to compile than it saves.
        self.has_arrays = False
        self.is_escaping = False  # The program may get to see the array that it gives.
        self.expected_size = 0  # that of its largest array while it was traced
        self.spare: list[Array] = []  # temporaries that it is the last to use
        self._temporaries: list[Array] = []
        self._has_written = False
        self._scratch_used = 0

    # Values in the frame

    def slot(self, node: Node, form: Form) -> Slot:
        if (node, form) not in self._slots:
            self._slots[node, form] = Slot(form, self.module.reserve(len(form.types)))
        return self._slots[node, form]

    def put(self, value: Value, at: int) -> None:
        self.b.store(self.b.op("zext", value, to=I8) if value.type is BOOL else value, self.b.frame, at)

    def take(self, kind: Type, at: int) -> Value:
        if kind is BOOL:
            return self.b.op("ne", self.b.load(I8, self.b.frame, at), 0)
        return self.b.load(kind, self.b.frame, at)

    def fetch(self, node: Node, form: Form) -> Held:
        """The value that Python has put in the node's slot."""
        slot = self.slot(node, form)
        self.b.is_new((node, slot))
        return form.build(self.b, [self.take(kind, at) for at, kind in enumerate(form.types, slot.at)])

    def spill(self, live: Live) -> dict[Node, Slot]:
        """Sees to it that each value is in its slot."""
        slots = {node: self.slot(node, form) for node, (_, form) in live.items()}
        for node, slot in slots.items():
            if self.b.is_new((node, slot)):
                self.put_value(live[node][0], slot)
        return slots

    def put_value(self, value: Held, slot: Slot) -> None:
        for at, word in enumerate(slot.form.flatten(self.b, value), slot.at):  # type: ignore[arg-type]
            if word is not None:
                self.put(word, at)

    # Guards

    def _failure(self, condition: Value) -> Value:
        failure = self.b.op("and", self.active, self.b.not_(condition))
        assert failure == FALSE or not self._has_written, "a guard comes after a write"
        return failure if failure == FALSE or self.b.is_new((failure, self.fallback)) else FALSE

    def require(self, condition: Value) -> None:
        if self._is_outlined:
            return self.prefer(condition)
        if (failure := self._failure(condition)) == TRUE:
            raise Unsupported("its operands are outside what machine code handles")
        if failure != FALSE:
            self.b.return_if(failure, self._exit())

    def leave(self) -> None:
        self.b.return_if(TRUE, self._exit())

    def _exit(self) -> int:
        checkpoint = self.checkpoint
        slots = self.spill(checkpoint.live)
        if not checkpoint.number:
            self.module.points.append(Point(checkpoint.position, slots))
            checkpoint.number = len(self.module.points)
        return checkpoint.number

    def prefer(
        self, condition: Value, reason: str = "its operands are outside what machine code handles"
    ) -> None:
        if not self.has_arrays:
            return self.require(condition)
        if (failure := self._failure(condition)) == TRUE:
            raise Unsupported(reason)
        if failure == FALSE:
            return
        if self.fallback is None:
            raise NeedsFallback
        if self._is_outlined:
            self.b.return_if(failure, 1)
        else:
            self.b.break_if(failure, self.fallback, is_rare=True)

    def settle(self) -> None:
        """Looks at the results that are being watched.

        It must be done before the checkpoint is left behind.
        """
        self.b.inspect()
        if self.is_strict and self.module.events and not self._has_written:
            self.b.return_if(self.b.op("ne", self.take(I64, layout.HAS_WITNESS), 0), self._exit())

    def begin_writing(self) -> None:
        if self.is_strict:
            self.settle()
        self._has_written = True

    # Warnings

    def event(
        self, function: Callable[..., Any], arguments: Callable[..., Sequence[Any]], stored: Sequence[Dtype]
    ) -> Event:
        is_ignored = (
            self._is_silent or "all" in self.modes or {"divide", "over", "invalid"} <= self.modes.keys()
        )
        return Event(self.node, function, arguments, tuple(stored), not is_ignored, self.modes)

    @contextlib.contextmanager
    def silence(self) -> Iterator[None]:
        """For operations that keep no witness, as a guard on their result leaves warnings to NumPy."""
        self._is_silent = True
        try:
            yield
        finally:
            self._is_silent = False

    def witness_of(self, event: Event) -> Value:
        """The frame's word at which the event's witnesses start, or zero in a case that isn't active."""
        if not event.at and event.is_wanted:
            event.at = self.module.reserve(EVENT_WORDS)
            self.module.events.append(event)
        return self.b.select(self.active, event.at, 0)

    # Memory

    def needed(self) -> Value:
        """The mask of the objects that must be kept."""
        values = [value for live in (self.live, self.checkpoint.live) for value, _ in live.values()]
        bits = {
            value.bit: None for value in (*values, *self._temporaries) if isinstance(value, Array | Boxed)
        }
        mask: Value = ZERO
        for bit in bits:
            mask = self.b.op("or", mask, bit)
        return mask

    def request(self, request: Request) -> Value:
        self.module.requests.append(request)
        return self.b.call(helper("request"), self.b.frame, len(self.module.requests) - 1, self.needed())

    def carry_out_effects(self) -> None:
        self.b.return_if(self.b.op("ne", self.request(self.module.effects), 0), layout.RAISED)

    def allocate(
        self, dtype: Dtype, shape: Shape, order: Order, is_result: bool = False, is_last: bool = False
    ) -> Array:
        """Only allocations and call-outs free memory, so a statement's last array is in no mask."""
        b = self.b
        size: Value = constant(dtype.itemsize)
        key: Value = constant(hash((dtype.num, order)))
        for length in shape:
            self.require(b.not_(b.op("smul_overflows", size, length)))
            size, key = b.mul(size, length), b.add(b.mul(key, _KEY_FACTOR), length)
        key = b.op("or", b.add(key, key), layout.EXACT)
        if not (is_result and self.is_escaping):
            if self.before_loops and known(size) is None:
                key = b.select(b.lt(size, layout.LARGEST_KEPT), layout.MEDIUM, key)
            key = b.select(b.lt(size, layout.LARGEST_SMALL), layout.SMALL, key)
        found = b.call(helper("find_buffer"), b.frame, self.needed(), size, key)
        variable = b.variable(I64, found)
        with b.when(b.lt(found, 0), is_rare=True):
            at = self.module.reserve(1 + len(shape))
            for offset, word in enumerate((key, *shape)):
                self.put(word, at + offset)
            if self.before_loops and known(key) is None:  # It may be asked for on every pass.
                self.owe(_COST_OF_AN_ALLOCATION)
            b.set(variable, answer := self.request(Allocation(dtype, order, at)))
            b.return_if(b.eq(answer, layout.RAISED), layout.RAISED)
            self.require(b.le(0, answer))
        place = b.get(variable, (0, layout.POOL_PLACES - 1))
        data = b.load(I64, b.frame, b.add(b.mul(place, layout.POOL_WORDS), layout.POOL))
        strides = dense_strides(b, dtype, shape, order)
        array = Array(dtype, data, shape, strides, order, place, b.op("shl", 1, place), root=object())
        self._temporaries += [array] * (not is_last)
        return array

    def new_view_number(self) -> int:
        """For the high bits of an owner. Python then gets one object each time that it is given this view."""
        return next(self._views) * (layout.PLACE_BITS + 1)

    def scratch(self, size: int) -> Value:
        """Memory for this statement.

        There is a gap after it, as NumPy takes arrays that touch for overlapping.
        """
        offset, self._scratch_used = self._scratch_used, self._scratch_used + (size + 127 & -64)
        self.module.scratch_bytes = max(self.module.scratch_bytes, self._scratch_used)
        return self.b.produce("scratch", I64, detail=offset)

    # Time

    def owe(self, nanoseconds: int) -> None:
        self.debts += 1
        self.b.set(self._debt, self.b.add(self.b.get(self._debt), nanoseconds))

    def repay(self, nanoseconds: int) -> None:
        """Leaves the rest to Python if the debt has grown too large."""
        b = self.b
        b.set(self._debt, debt := b.op("smax", b.sub(b.get(self._debt), min(nanoseconds, 1 << 60)), 0))
        self.require(b.lt(debt, _MOST_DEBT))

    def charge(self, work: Value) -> None:
        """Counts work that is about to be done, so that the GIL is released and Ctrl-C is noticed."""
        b = self.b
        b.set(self._fuel, left := b.sub(b.get(self._fuel), work))
        with b.when(b.lt(left, 0), is_rare=True):
            b.set(self._fuel, WORK_BETWEEN_POLLS)
            b.return_if(b.op("ne", b.call(helper("poll"), b.frame), 0), layout.RAISED)

    @contextlib.contextmanager
    def shared(self, count: Value, work: Value) -> Iterator[tuple[Value, Value]]:
        """Gives the bounds of a loop of independent passes. Threads share it if there is enough work."""
        b, module = self.b, self.module
        low, high = (b.register(I64, (0, count.bounds[1])) for _ in range(2))
        body: Block = []
        self._is_outlined = True
        try:
            with b.inside(body):
                yield low, high
        finally:
            self._is_outlined = False
        may_fail = any(each.name == "return_if" for each in walk(body))
        parameters = [b.frame, b.scratch_base, low, high]
        name = f"part{len(module.functions)}"
        module.functions.append(Function(name, parameters, self._captures(body, parameters) + body))
        status = b.variable(I64)
        is_large = b.op("and", b.le(WORK_FOR_THREADS, work), b.lt(1, count))
        with b.when(is_large):
            at = module.reserve(2)
            self.put(count, at)
            self.put(work, at + 1)
            b.set(status, answer := self.request(SharedLoop(name, at, module.events)))
            b.return_if(b.eq(answer, layout.RAISED), layout.RAISED)
        with b.when(b.not_(is_large)):
            b.set(status, b.produce("invoke", I64, b.frame, b.scratch_base, ZERO, count, detail=name))
        if may_fail:
            self.prefer(b.eq(b.get(status), 0))

    def _captures(self, body: Block, parameters: list[Register]) -> Block:
        """Passes the registers that a loop uses to its own function.

        Returns the instructions that receive them.
        """
        prologue: Block = []
        for register in free_registers(body, parameters):
            self.put(register, at := self.module.reserve(1))
            with self.b.inside(prologue):
                self.take(register.type, at)
            prologue[-1].result = register
        return prologue
