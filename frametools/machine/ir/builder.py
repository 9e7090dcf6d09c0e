"""Writes the loop IR. It folds constants, drops tests that bounds decide, and reuses equal operations."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from frametools.machine.ir import operations
from frametools.machine.ir.model import (
    BOOL,
    FALSE,
    I64,
    NOTE_LENGTH,
    ONE,
    TRUE,
    ZERO,
    Block,
    Constant,
    IRInstruction,
    JumpTarget,
    Label,
    Register,
    Type,
    Value,
    Variable,
    constant,
    known,
)

Operand = Value | int | float  # A number takes the type of the other operands.
_MOST_WATCHED = 8  # Until they are inspected, watched values occupy registers.


class Bookmark(NamedTuple):
    """How much had been written at some moment."""

    instructions: int
    remembered: int


class Builder:
    def __init__(self) -> None:
        self._numbers = itertools.count()
        self.block: Block = []
        self.memory, self.scratch_base = self.register(I64), self.register(I64)
        self._remembered: dict[object, Value] = {}  # in order, so that a block's entries can be dropped
        self._notes: list[Value] = []
        self._suspects: dict[Value, None] = {}

    def register(self, kind: Type, bounds: tuple[int, int] | None = None) -> Register:
        return Register(kind, next(self._numbers), bounds or kind.limits)

    def emit(self, name: str, *args: Value, detail: Any = None, blocks: tuple[Block, ...] = ()) -> None:
        self.block.append(IRInstruction(name, None, args, detail, blocks))

    def produce(
        self, name: str, kind: Type, *args: Value, detail: Any = None, bounds: tuple[int, int] | None = None
    ) -> Register:
        result = self.register(kind, bounds)
        self.block.append(IRInstruction(name, result, args, detail))
        return result

    # Pure operations

    def op(self, name: str, *operands: Operand, to: Type | None = None) -> Value:
        alike = operands[1:] if name == "select" else operands  # A condition has a type of its own.
        shared = _type_of(alike)
        args = operations.in_standard_order(name, tuple([_value(each, shared) for each in operands]))
        kind = to or (BOOL if name in operations.TESTS else shared)
        if (simple := operations.simplified(name, args, kind)) is not None:
            return simple
        low, high = operations.bounds_of(name, args, kind)
        if low == high:
            return constant(low, kind)
        return self.once((name, args, kind), lambda: self.produce(name, kind, *args, bounds=(low, high)))

    def add(self, left: Operand, right: Operand) -> Value:
        return self.op("add", left, right)

    def sub(self, left: Operand, right: Operand) -> Value:
        return self.op("sub", left, right)

    def mul(self, left: Operand, right: Operand) -> Value:
        return self.op("mul", left, right)

    def eq(self, left: Operand, right: Operand) -> Value:
        return self.op("eq", left, right)

    def ne(self, left: Operand, right: Operand) -> Value:
        return self.op("ne", left, right)

    def lt(self, left: Operand, right: Operand) -> Value:
        return self.op("slt", left, right)

    def le(self, left: Operand, right: Operand) -> Value:
        return self.op("sle", left, right)

    def select(self, condition: Value, chosen: Operand, other: Operand) -> Value:
        return self.op("select", condition, chosen, other)

    def not_(self, condition: Value) -> Value:
        return self.op("xor", condition, TRUE)

    def all(self, conditions: Iterable[Value]) -> Value:
        return functools.reduce(functools.partial(self.op, "and"), conditions, TRUE)

    def any(self, conditions: Iterable[Value]) -> Value:
        return functools.reduce(functools.partial(self.op, "or"), conditions, FALSE)

    def product(self, factors: Iterable[Value]) -> Value:
        return functools.reduce(self.mul, factors, ONE)

    def between(self, low: Operand, value: Value, high: Operand) -> Value:
        return self.op("and", self.le(low, value), self.le(value, high))

    def is_finite(self, value: Value) -> Value:
        return self.op("olt", self.op("fabs", value), math.inf)

    def is_nan(self, value: Value) -> Value:
        return self.op("uno", value, value)

    def assume(self, value: Value, low: int, high: int) -> Value:
        """The same number, for use where the caller knows that it lies between the two."""
        bounds = max(low, value.bounds[0]), min(high, value.bounds[1])
        if isinstance(value, Constant) or bounds == value.bounds or bounds[0] > bounds[1]:
            return value
        zero = constant(0, value.type)  # Adding it gives a new register, which can have other bounds.
        return self.once((value, bounds), lambda: self.produce("add", value.type, value, zero, bounds=bounds))

    def is_new(self, fact: object) -> bool:
        """False if `fact` has been given before, at a point that every path to this one passes."""
        is_new = ("fact", fact) not in self._remembered
        self._remembered["fact", fact] = TRUE
        return is_new

    # Memory and variables

    def load(self, kind: Type, base: Value, index: Operand = 0, scale: Operand = 8) -> Register:
        return self.produce("load", kind, base, _value(index, I64), _value(scale, I64))

    def store(
        self, value: Operand, base: Value, index: Operand = 0, scale: Operand = 8, when: Value = TRUE
    ) -> None:
        args = base, _value(index, I64), _value(scale, I64), _value(value, I64)
        if when == TRUE:
            self.emit("store", *args)
        else:
            self.emit("store", *args, when)

    def read(self, base: Operand, offset: int, field: str, kind: Type = I64) -> Register:
        return self.produce("read", kind, _value(base, I64), detail=(offset, field))

    def write(self, base: Operand, offset: int, field: str, value: Operand) -> None:
        self.emit("write", _value(base, I64), _value(value, I64), detail=(offset, field))

    def fetch_and_add(self, address: Value, amount: Operand) -> Register:
        """Adds to a word that other threads may add to as well, and gives what it held before."""
        return self.produce("fetch_and_add", I64, address, _value(amount, I64))

    def variable(self, kind: Type, start: Operand | None = None) -> Variable:
        variable = Variable(kind, next(self._numbers))
        if start is not None:
            self.set(variable, start)
        return variable

    def get(self, variable: Variable, bounds: tuple[int, int] | None = None) -> Register:
        return self.produce("get", variable.type, detail=variable, bounds=bounds)

    def set(self, variable: Variable, value: Operand) -> None:
        self.emit("set", _value(value, variable.type), detail=variable)

    def accumulate(self, variable: Variable, value: Value) -> None:
        """Adds an integer to a variable. Unlike a `get` and a `set`, this lets a loop be vectorised."""
        self.emit("accumulate", value, detail=variable)

    def call(self, address: int | Value, *args: Operand, gives: Type = I64) -> Register:
        return self.produce("call", gives, *(_value(each, I64) for each in (address, *args)))

    def invoke(self, function: str, *args: Operand) -> Register:
        """Calls another function of the module, or one that is linked to it."""
        return self.produce("invoke", I64, *(_value(each, I64) for each in args), detail=function)

    def address_of(self, function: str) -> Register:
        """For another function of the module."""
        return self.produce("address_of", I64, detail=function)

    def once(self, key: object, compute: Callable[[], Value]) -> Value:
        """Computes something that has no effect, unless every path to this point has done so."""
        if key not in self._remembered:
            self._remembered[key] = compute()
        return self._remembered[key]

    def perform(self, address: int | Value, *args: Operand) -> None:
        """Calls a function that gives nothing."""
        self.emit("call", *(_value(each, I64) for each in (address, *args)))

    # Floating-point events

    def watch(self, witness: Value, result: Value, operands: list[Value], passes_on: int) -> None:
        """Has the operands recorded at `witness` if they give a new NaN or infinity.

        That is rare, so only one test is made for several operations. If one of the first `passes_on`
        operands isn't finite then neither is the result, and so testing the result is enough.
        """
        if known(witness) == 0:
            return
        for operand in operands[:passes_on]:
            self._suspects.pop(operand, None)
        self._suspects[result] = None
        self._notes += [witness, result, operands[0], operands[-1]]
        if len(self._notes) >= NOTE_LENGTH * _MOST_WATCHED:
            self.inspect()

    def inspect(self) -> None:
        if self._notes:
            self.emit("inspect", *self._suspects, *self._notes, detail=len(self._suspects))
            self._notes, self._suspects = [], {}

    # Control

    def mark(self) -> Bookmark:
        return Bookmark(len(self.block), len(self._remembered))

    def cut(self, mark: Bookmark) -> None:
        """Takes back what has been written since the mark."""
        del self.block[mark.instructions :]
        while len(self._remembered) > mark.remembered:
            self._remembered.popitem()

    def watched(self) -> tuple[list[Value], dict[Value, None]]:
        return list(self._notes), dict(self._suspects)

    def restore_watched(self, watched: tuple[list[Value], dict[Value, None]]) -> None:
        self._notes, self._suspects = list(watched[0]), dict(watched[1])

    @contextlib.contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        """Writes at the end of another block. What is computed there is not reused outside it."""
        outer, remembered, watched = self.block, len(self._remembered), self.watched()
        self.block, self._notes, self._suspects = block, [], {}
        try:
            yield
            self.inspect()
        finally:
            self.block = outer
            self.cut(Bookmark(len(outer), remembered))
            self.restore_watched(watched)

    @contextlib.contextmanager
    def when(self, condition: Value, is_rare: bool = False) -> Iterator[None]:
        block: Block = []
        with self.inside(block):
            yield
        if condition != FALSE:
            self.emit("if", condition, detail=is_rare, blocks=(block, []))

    @contextlib.contextmanager
    def count(self, low: Operand, high: Operand, lanes: int = 1) -> Iterator[Value]:
        """A loop. With several `lanes`, the caller vouches that no pass reads what another one writes."""
        low, high = _value(low, I64), _value(high, I64)
        least, greatest = low.bounds[0], high.bounds[1] - 1
        counter = self.register(I64, (least, greatest) if least <= greatest else None)
        block: Block = []
        with self.inside(block):
            yield counter
        self.block.append(IRInstruction("for", counter, (low, high), lanes, (block,)))

    @contextlib.contextmanager
    def in_blocks(self, low: Value, high: Value, size: int) -> Iterator[tuple[Value, Value]]:
        """A loop over the start and the length of each block of a range."""
        length = self.op("smax", self.sub(high, low), 0)
        if length.bounds[1] <= size:
            yield low, length
            return
        with self.count(ZERO, self.op("udiv", self.add(length, size - 1), size)) as number:
            done = self.mul(number, size)
            yield self.add(low, done), self.assume(self.op("smin", self.sub(length, done), size), 1, size)

    @contextlib.contextmanager
    def leavable(self, repeats: bool = False) -> Iterator[Label]:
        """A block that `break_if` can leave. If it `repeats`, there is no other way past it."""
        label = Label(next(self._numbers))
        block: Block = []
        with self.inside(block):
            yield label
        self.emit("loop" if repeats else "block", detail=label, blocks=(block,))

    def break_if(self, condition: Value, label: Label, is_rare: bool = False) -> None:
        if not is_rare:
            self.inspect()
        if condition != FALSE:
            self.emit("break_if", condition, detail=label)

    def target(self) -> JumpTarget:
        return JumpTarget(next(self._numbers))

    def write_in(self, section: Block) -> None:
        """Goes on at the end of a section, which other paths than the present one may lead to."""
        self.block, self._remembered = section, {}

    @contextlib.contextmanager
    def aside(self, section: Block) -> Iterator[None]:
        """Writes in another section, and then goes on where it was."""
        outer, remembered = self.block, self._remembered
        self.write_in(section)
        try:
            yield
        finally:
            self.block, self._remembered = outer, remembered

    def jump(self, target: JumpTarget, values: Iterable[Value] = ()) -> None:
        self.emit("jump", *values, detail=target)

    def jump_if(self, condition: Value, target: JumpTarget, is_rare: bool = False) -> None:
        self.emit("jump_if", condition, detail=(target, is_rare))

    def return_if(self, condition: Value, value: Operand) -> None:
        if known(condition) != 0:
            self.emit("return_if", condition, _value(value, I64))


def _type_of(operands: Iterable[Operand]) -> Type:
    for operand in operands:
        if isinstance(operand, Value):
            return operand.type
    return I64


def _value(operand: Operand, kind: Type) -> Value:
    return operand if isinstance(operand, Value) else constant(operand, kind)
