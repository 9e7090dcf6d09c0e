"""One assumption about one source."""

from __future__ import annotations

import enum
import itertools
import math
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from frametools.guards.sources import Source
from frametools.guards.values import Pin, brief, is_empty_slot, same_keys, same_value
from frametools.guards.writer import Writer


class GuardKind(enum.Enum):
    """The value is how a guard prints; the comment says what its `expected` holds."""

    TYPE = "type({0}) is {1}"  # a Pin
    IDENTITY = "{0} is {1}"  # a Pin
    VALUE = "{0} == {1}"  # a literal
    METADATA = "{0} equals {1}"  # an array's dtype, shape or strides, which are safe to compare with ==
    LENGTH = "len({0}) == {1}"
    KEYS = "keys of {0} are {1}"  # a tuple of literals, with ANY_KEY for each other key
    HAS_KEY = "{1} in {0}"  # a literal or a Pin
    LACKS_KEY = "{1} not in {0}"
    EXISTS = "{0} is set"  # nothing
    EMPTY_SLOT = "not hasattr({0}, {1})"  # a name in `__slots__`
    SAME = "{0} is the same object as {1}"  # a tuple of one source
    DISTINCT = "{0}, {1} are different objects"  # a tuple of sources


_RELATIONS = (GuardKind.SAME, GuardKind.DISTINCT)


@dataclass(frozen=True, slots=True)
class Guard:
    source: Source
    kind: GuardKind
    expected: Any
    via: type | None = None  # the builtin whose storage is read, for an instance of a subclass

    @property
    def sources(self) -> tuple[Source, ...]:
        return (self.source, *self.expected) if self.kind in _RELATIONS else (self.source,)

    def __str__(self) -> str:
        if self.kind is GuardKind.METADATA:
            return f"{self.source} == {self.expected}"
        expected = ", ".join(map(str, self.expected)) if self.kind in _RELATIONS else brief(self.expected)
        return str(self.kind.value).format(self.source, expected)

    def condition(self, out: Writer, value: str, *others: str) -> str:
        """Code that is true if the guard holds, given the variables that hold its sources."""
        if self.kind is GuardKind.SAME:
            return f"{value} is {others[0]}"
        if self.kind is GuardKind.DISTINCT:
            return _all_different([value, *others])
        return _CONDITIONS[self.kind](self, out, value)


def _all_different(values: list[str]) -> str:
    if len(values) <= 8:
        return " and ".join(f"{a} is not {b}" for a, b in itertools.combinations(values, 2))
    return f"len(set(map(id, ({', '.join(values)})))) == {len(values)}"


def _identity(guard: Guard, out: Writer, value: str) -> str:
    pin: Pin = guard.expected
    if pin.is_weak:  # a dead reference gives None
        return f"{value} is {out.constant(pin)} is not None"
    return f"{value} is {out.named(pin.held)}"


def _value(guard: Guard, out: Writer, value: str) -> str:
    expected, kind = guard.expected, type(guard.expected)
    if kind in (bool, types.NoneType):
        return f"{value} is {expected}"
    name = out.named(expected, "expected")
    # `==` can't tell 0.0 from -0.0, and fails for a NaN.
    if kind in (int, str, bytes) or (kind is float and expected != 0 and not math.isnan(expected)):
        return f"{value} is {name} or (type({value}) is {kind.__name__} and {value} == {name})"
    return f"{value} is {name} or {out.constant(same_value)}({value}, {name})"


def _metadata(guard: Guard, out: Writer, value: str) -> str:
    name = out.named(guard.expected, "expected")
    equal = f"{value} == {name}"
    if type(guard.expected) is tuple:
        return equal
    return f"{value} is {name} or ({equal} and {value}.metadata is {name}.metadata)"  # which == ignores


def _length(guard: Guard, out: Writer, value: str) -> str:
    measure = "len" if guard.via is None else f"{out.constant(guard.via)}.__len__"
    return f"{measure}({value}) == {guard.expected}"


def _keys(guard: Guard, out: Writer, value: str) -> str:
    keys = value if guard.via is None else f"{out.constant(guard.via)}.__iter__({value})"
    return f"{out.constant(same_keys)}({keys}, {out.constant(guard.expected, 'keys')})"


def _has_key(guard: Guard, out: Writer, value: str) -> str:
    key = out.constant(guard.expected)
    if guard.via is None:
        return f"{key} in {value}"
    return f"{out.constant(guard.via)}.__contains__({value}, {key})"


_CONDITIONS: dict[GuardKind, Callable[[Guard, Writer, str], str]] = {
    GuardKind.TYPE: lambda guard, out, value: f"type({value}) is {out.constant(guard.expected)}",
    GuardKind.IDENTITY: _identity,
    GuardKind.VALUE: _value,
    GuardKind.METADATA: _metadata,
    GuardKind.LENGTH: _length,
    GuardKind.KEYS: _keys,
    GuardKind.EXISTS: lambda guard, out, value: "True",  # fetching the source is the test
    GuardKind.EMPTY_SLOT: lambda guard, out, value: (
        f"{out.constant(is_empty_slot)}({value}, {out.constant(guard.expected)})"
    ),
    GuardKind.HAS_KEY: _has_key,
    GuardKind.LACKS_KEY: lambda guard, out, value: f"not {_has_key(guard, out, value)}",
}
