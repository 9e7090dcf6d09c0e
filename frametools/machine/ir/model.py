"""What the loop IR is made of.

Each register is assigned once, and can be used until its block ends. A value that must outlive its block, or
go round a loop, is kept in a variable. An address is a 64-bit integer.

A front end whose control flow isn't nested writes *sections* instead: each begins with a `label` and ends
with a `jump`. A register can then be used wherever every path has assigned it.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any


class Type(enum.StrEnum):
    """The values are LLVM's names."""

    BOOL = "i1"
    I8 = "i8"
    I16 = "i16"
    I32 = "i32"
    I64 = "i64"
    F32 = "float"
    F64 = "double"
    I256 = (
        "i256"  # It holds the product of two unsigned words and a sign. LLVM aborts on some narrower types.
    )

    @property
    def bits(self) -> int:
        return _BITS[self]

    @property
    def is_float(self) -> bool:
        return self is Type.F32 or self is Type.F64

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest integer, read as signed. A truth value is 0 or 1."""
        return _LIMITS[self]


BOOL, I8, I16, I32, I64, F32, F64, I256 = Type
_BITS = dict(zip(Type, (1, 8, 16, 32, 64, 32, 64, 256), strict=True))
_LIMITS = {kind: (-(1 << bits - 1), (1 << bits - 1) - 1) for kind, bits in _BITS.items()} | {BOOL: (0, 1)}
NOTE_LENGTH = 4  # A note is the word of a witness, a result, and its first and last operands.
INTEGERS = {1: I8, 2: I16, 4: I32, 8: I64}  # by their size in bytes


@dataclass(frozen=True, slots=True)
class Constant:
    type: Type
    value: Any = field(compare=False)
    text: str  # Constants are compared by this, so that -0.0 differs from 0.0 and a NaN equals itself.

    @property
    def bounds(self) -> tuple[int, int]:
        return self.value, self.value

    def __str__(self) -> str:
        return self.text


def constant(value: float, kind: Type = I64) -> Constant:
    """An integer that doesn't fit wraps round."""
    if kind.is_float:
        value = float(value)  # A 32-bit constant has been rounded by the caller.
        return Constant(kind, value, repr(value))
    return _integer(int(value), kind)


@functools.lru_cache(maxsize=256)  # A few small ones are most of all operands.
def _integer(value: int, kind: Type) -> Constant:
    low, high = kind.limits
    value = (value - low) % (high - low + 1) + low
    return Constant(kind, value, repr(value))


ZERO: Value = constant(0)
ONE: Value = constant(1)
FALSE: Value = constant(0, BOOL)
TRUE: Value = constant(1, BOOL)


@dataclass(eq=False, slots=True)
class Register:
    type: Type
    number: int
    bounds: tuple[int, int]  # An integer is known to lie between these, inclusive.

    def __str__(self) -> str:
        return f"%{self.number}"


@dataclass(eq=False, slots=True)
class Variable:
    type: Type
    number: int

    def __str__(self) -> str:
        return f"v{self.number}"


@dataclass(eq=False, slots=True)
class Label:
    """Names a `block` or a `loop`, so that `break_if` can say which one it leaves."""

    number: int

    def __str__(self) -> str:
        return f"L{self.number}"


@dataclass(eq=False, slots=True)
class JumpTarget:
    """The start of a section. Each jump to it gives a value for each of its parameters."""

    number: int
    parameters: list[Register] = field(default_factory=list)


Value = Constant | Register
Block = list["IRInstruction"]


@dataclass(eq=False, slots=True)
class IRInstruction:
    """One of the pure operations in operations.py, or one of these.

    load base, index, scale           reads at `base + index * scale`
    store base, index, scale, value   writes there, unless a fifth argument is false
    read base <offset, field>         reads a field of a struct. Fields of different names never overlap.
    write base, value <offset, field> writes one
    reserve words                     gives memory on the stack, which lasts until the function returns
    stack_pointer                     gives an address near the end of the stack
    fetch_and_add address, amount     adds to a word atomically, and gives what it held before
    scratch <offset>                  an address in memory that is private to the thread
    get <variable>                    reads a variable
    set value <variable>              writes it
    accumulate value <variable>       adds an integer to it
    call address, arguments...        calls a C function
    invoke arguments... <name>        calls another function of the module
    address_of <name>                 gives the address of one
    if condition <is_rare>            runs its first block, or else its second
    for low, high <lanes>             its result counts from `low` to before `high`, `lanes` passes at once
    block <label>, loop <label>       runs its block once, or again and again
    break_if condition <label>        goes on after that block or loop
    label <target>                    begins a section
    jump values... <target>           ends one
    jump_if condition <target, is_rare>  goes to a section that has no parameters
    return_if condition, value        ends the function
    inspect suspects <count>, notes   if one of `count` floats isn't finite, checks each note
    """

    name: str
    result: Register | None = None
    args: tuple[Value, ...] = ()
    detail: Any = None
    blocks: tuple[Block, ...] = ()


@dataclass(eq=False)
class IRFunction:
    """It returns an integer, which is zero if the body runs to its end.

    The first parameter is the address of the call's memory, and the second that of any scratch memory.
    """

    name: str
    parameters: list[Register]
    body: Block


def words_in(kind: Type) -> int:
    return max(kind.bits // 64, 1)


def walk(block: Block) -> Iterator[IRInstruction]:
    for instruction in block:
        yield instruction
        for inner in instruction.blocks:
            yield from walk(inner)


def known(value: Value) -> Any:
    """The number, if the value is a constant, and otherwise None."""
    return value.value if isinstance(value, Constant) else None


def free_registers(block: Block, parameters: list[Register]) -> list[Register]:
    """Those that the block uses and doesn't define."""
    defined = {*parameters, *(each.result for each in walk(block))}
    used = {arg: None for each in walk(block) for arg in each.args}
    return [each for each in used if isinstance(each, Register) and each not in defined]
