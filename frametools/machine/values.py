"""Numbers and objects while code is being written: registers, and what is known about them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from frametools.machine.ir.builder import Builder
from frametools.machine.ir.model import BOOL, F64, I64, TRUE, Type, Value, constant

Parts = tuple[Value, ...]  # One register for a number, or two for a complex one.
LARGEST_SIZE = 1 << 48  # No axis or list is longer, so that arithmetic on sizes needs few tests for overflow.


class Unsupported(Exception):
    """An operation has no lowering, so it is left to Python. `explain` shows the message as the reason."""


class Representation(NamedTuple):
    """How machine code holds the numbers of one type."""

    tag: int  # What names the type at run time: its index in KINDS.
    family: str  # "b", "i", "u", "f" or "c", for boolean, signed, unsigned, float or complex. None has "".
    types: tuple[Type, ...]  # of its parts


PYTHON_NUMBERS = (bool, int, float, complex)
KINDS: list[type] = []  # The types that a Scalar may have. The array rules add NumPy's.
REPRESENTATIONS: dict[type, Representation] = {}


def add_kind(kind: type, family: str, types: tuple[Type, ...]) -> None:
    REPRESENTATIONS[kind] = Representation(len(KINDS), family, types)
    KINDS.append(kind)


add_kind(bool, "b", (BOOL,))
add_kind(int, "i", (I64,))  # Checks see that it needs no more than 64 bits.
add_kind(float, "f", (F64,))
add_kind(complex, "c", (F64, F64))
add_kind(type(None), "", ())


@dataclass(frozen=True, eq=False)
class Scalar:
    kind: type  # One of KINDS.
    parts: Parts

    @property
    def tag(self) -> int:
        return REPRESENTATIONS[self.kind].tag

    @property
    def family(self) -> str:
        return REPRESENTATIONS[self.kind].family

    @property
    def is_none(self) -> bool:
        return self.kind is type(None)

    @property
    def value(self) -> Value:
        return self.parts[0]


@dataclass(frozen=True, eq=False)
class Mixed:
    """A number whose type is known only at run time, such as a `total = 0` that a float may be added to."""

    tag: Value
    members: tuple[Scalar, ...]


class Reference:
    """A value that needs a Python object to stay alive."""

    owner: Value  # That object's index in the call's list of objects.
    bit: Value  # Its bit in the mask of objects that are still needed. Inputs need none, and have zero.


@dataclass(frozen=True, eq=False)
class Boxed(Reference):
    """An object that machine code only passes on."""

    owner: Value
    bit: Value


@dataclass(frozen=True, eq=False)
class Handle(Boxed):
    """An object whose insides machine code uses: a random generator, or a list that is only read."""

    kind: str  # The name of the generator's class, or of the type of the list's items.
    address: Value


Number = Scalar | Mixed
Held = Scalar | Mixed | Reference  # What can outlive a statement.


def as_number(value: Any) -> Number:
    """A constant becomes a Scalar too."""
    if isinstance(value, Number) and members_of(value):
        return value
    kind = type(value)
    if kind not in KINDS or value is None:
        shown = getattr(kind, "stands_for", kind)  # The user knows an array as an ndarray.
        raise Unsupported(f"an operand of type {shown.__name__}")
    if kind is int and not -(2**63) <= value < 2**63:
        raise Unsupported("an integer of more than 64 bits")
    return Scalar(kind, tuple(map(constant, (value.real, value.imag), REPRESENTATIONS[kind].types)))


def as_held(value: Any) -> Held:
    if isinstance(value, Held):
        return value
    return Scalar(type(None), ()) if value is None else as_number(value)


def members_of(number: Number) -> tuple[Scalar, ...]:
    """None is left out. It is only ever passed on or tested for."""
    members = number.members if isinstance(number, Mixed) else (number,)
    return tuple(member for member in members if not member.is_none)


def cases(b: Builder, number: Number) -> list[tuple[Value, Scalar]]:
    """Each type that the number may have, with the condition under which it has it."""
    if isinstance(number, Scalar):
        return [(TRUE, number)]
    return [(b.eq(number.tag, member.tag), member) for member in number.members]
