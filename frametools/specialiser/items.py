"""An *item* stands for a value in a variable or on the stack, while code is being written.

A number is a `Scalar` or is `Mixed`, as it is for the other front end. None stands for an unbound variable,
and for a NULL on the stack.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from frametools.machine.ir.model import I64, I256, Value, constant
from frametools.machine.rules.objects.numbers import WIDE_BITS
from frametools.machine.values import PYTHON_NUMBERS, Mixed, Scalar, as_number

UNKNOWN: Any = object()


class Hold(enum.Enum):
    """Why an object can't die while an item refers to it."""

    OWNED = enum.auto()  # The item has a reference of its own.
    KEPT = enum.auto()  # It is a constant of the code, or the caller has a reference.
    HEAP = enum.auto()  # Some object has one, which will do until anything is released or Python runs.


class Lender(NamedTuple):
    """Another reason: this variable has a reference. After paths have met, it may be a constant instead."""

    depth: int  # of its frame
    slot: int


@dataclass(frozen=True, slots=True, eq=False)
class Ref:
    """A real object. An `int` or a `float` may come with its value, which is then no NaN."""

    address: Value
    hold: Hold | Lender
    constant: Any = UNKNOWN
    number: Scalar | None = None

    def held(self, hold: Hold | Lender) -> Ref:
        return Ref(self.address, hold, self.constant, self.number)


@dataclass(frozen=True, slots=True, eq=False)
class Wide:
    """An integer that may need more than a word."""

    value: Value


@dataclass(frozen=True, slots=True, eq=False)
class Character:
    """A string of length one."""

    code: Value


@dataclass(frozen=True, slots=True, eq=False)
class Virtual:
    """An object that hasn't been made, as nothing could see it yet. The path's heap has its `VirtualBody`."""


@dataclass(frozen=True, slots=True, eq=False)
class Maybe:
    """A variable that may be unbound. Its item then stands for some harmless value."""

    is_bound: Value
    item: Item


@dataclass(frozen=True, slots=True, eq=False)
class Remains:
    """A variable that is never read again. It only keeps these objects from dying early."""

    items: tuple[Item, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Handled(Remains):
    """The entry of the stack for an `except` block. Its one item is the exception."""


Item = Scalar | Mixed | Wide | Character | Ref | Virtual | Maybe | Remains
NONE = Scalar(type(None), ())


class VirtualKind(enum.Enum):
    """After each are the fields of its body, and then any detail."""

    TUPLE = enum.auto()  # the items
    SLICE = enum.auto()  # start, stop, step
    RANGE = enum.auto()  # the same
    METHOD = enum.auto()  # function, self
    SUPER = enum.auto()  # class, self
    INSTANCE = enum.auto()  # the attributes; the class, their names, and where each would be
    CELL = enum.auto()  # the contents
    FUNCTION = enum.auto()  # the closure; the profile
    COUNTER = enum.auto()  # A range's iterator: next, stop, step
    CURSOR = enum.auto()  # A sequence's iterator: sequence, index; the sequence's sighting and the step
    ENUMERATE = enum.auto()  # iterator, count
    ZIP = enum.auto()  # the iterators
    GENERATOR = enum.auto()  # the slots and the stack; the profile and the offset, or a `Stage`


COUNTED = (VirtualKind.COUNTER, VirtualKind.CURSOR, VirtualKind.ENUMERATE, VirtualKind.ZIP)  # the iterators


class Stage(enum.Enum):
    """Of a generator that isn't suspended."""

    RUNNING = enum.auto()
    FINISHED = enum.auto()


class VirtualBody(NamedTuple):
    kind: VirtualKind
    fields: tuple[Any, ...]
    detail: Any = None
    origins: frozenset[object] = frozenset()  # the sites that may have made it


def is_one_of(kind: object, kinds: Iterable[type]) -> bool:
    """`in` would ask a metaclass, which is the program's code."""
    return any(kind is each for each in kinds)


def item_of(value: Any) -> Item:
    """For a constant. Whoever compiles has to keep an object alive."""
    kind = type(value)
    if value is None:
        return NONE
    # A NaN is told from another by its identity.
    if is_one_of(kind, PYTHON_NUMBERS) and value == value:
        if kind is not int or I64.limits[0] < value <= I64.limits[1]:
            return as_number(value)
        if value.bit_length() <= WIDE_BITS:
            return Wide(constant(value, I256))
    if kind is str and len(value) == 1:
        return Character(constant(ord(value)))
    return Ref(constant(id(value)), Hold.KEPT, value)


def constant_of(item: Item | None) -> Any:
    """Or UNKNOWN."""
    if isinstance(item, Ref):
        return item.constant
    if isinstance(item, Character) and (code := getattr(item.code, "value", None)) is not None:
        return chr(code)
    if isinstance(item, Wide) and hasattr(item.value, "value"):
        return item.value.value
    if isinstance(item, Scalar) and all(hasattr(part, "value") for part in item.parts):
        return None if item.is_none else item.kind(*(part.value for part in item.parts))  # type: ignore[union-attr]
    return UNKNOWN


def integer(value: Value | int) -> Scalar:
    return Scalar(int, (constant(value) if isinstance(value, int) else value,))


def boolean(value: Value) -> Scalar:
    return Scalar(bool, (value,))


class UnnamedType:
    """Stands for the type of a virtual object, where that depends on details which no rule cares for."""
