"""Comparing, naming and holding values without running user code.

Guards call these functions, so none runs Python code inside a generator or `map`. A `StopIteration` from a
signal handler would be changed or lost there.
"""

from __future__ import annotations

import operator
import reprlib
import struct
import types
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from frametools.frames.classes import is_fixed_type, type_dict, type_mro, type_name

_SCALARS = (types.NoneType, bool, int, float, complex, str, bytes, range)
_ATOMS = frozenset(map(id, (*_SCALARS, types.EllipsisType, types.NotImplementedType)))
_DEEPEST_LITERAL = 20
_MOST_SHOWN = 8  # items of a container, in a message
_pack = struct.Struct("d").pack


class Sentinel:
    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return self._name


MISSING: Any = Sentinel("<missing>")
ANY_KEY: Any = Sentinel("<object>")


def message_name(cls: type) -> str:
    """What CPython's error messages call the class. For one written in C, that includes its module."""
    return type.__repr__(cls)[len("<class '") : -len("'>")] if is_fixed_type(cls) else type_name(cls)


def is_one_of(cls: type, *classes: type) -> bool:
    """Unlike `in`, never calls a metaclass's `__eq__`."""
    return id(cls) in map(id, classes)


def is_atom(value: object) -> bool:
    """Immutable, with no parts, and of an exact builtin type."""
    return id(type(value)) in _ATOMS


def is_literal(value: Any, depth: int = _DEEPEST_LITERAL) -> bool:
    """An atom, or tuples of them."""
    if type(value) is tuple:
        return depth > 0 and False not in [is_literal(item, depth - 1) for item in value]
    return is_atom(value)


def same_value(value: Any, expected: Any) -> bool:
    """Equality that tells 0.0 from -0.0 and 1 from True, and matches a NaN with one of the same bits."""
    kind = type(expected)
    if value is expected:
        return True
    if type(value) is not kind:
        return False
    if kind is float:
        return _pack(value) == _pack(expected)
    if kind is tuple:
        if len(value) != len(expected):
            return False
        return False not in [same_value(*pair) for pair in zip(value, expected, strict=True)]
    if kind is complex:
        return same_value((value.real, value.imag), (expected.real, expected.imag))
    if kind is range:
        return (value.start, value.stop, value.step) == (expected.start, expected.stop, expected.step)
    return is_atom(expected) and bool(value == expected)


def same_keys(keys: Iterable[object], expected: tuple[object, ...]) -> bool:
    found = tuple(keys)
    if len(found) != len(expected):
        return False
    if all(map(operator.is_, found, expected)):
        return True
    for key, wanted in zip(found, expected, strict=True):
        fits = not is_literal(key) if wanted is ANY_KEY else same_value(key, wanted)
        if not fits:
            return False
    return True


def find_in_class(cls: type, name: str) -> Any:
    for base in type_mro(cls):
        if name in (namespace := type_dict(base)):
            return namespace[name]
    return MISSING


def read_slot(instance: object, name: str) -> object:
    member = find_in_class(type(instance), name)
    if type(member) is not types.MemberDescriptorType:
        raise AttributeError(name)
    return member.__get__(instance)


def is_empty_slot(instance: object, name: str) -> bool:
    member = find_in_class(type(instance), name)
    if type(member) is not types.MemberDescriptorType:
        return True
    try:
        member.__get__(instance)
    except AttributeError as error:
        if error.__traceback__ is not None and error.__traceback__.tb_next is not None:
            raise  # It comes from Python code, which can only be a signal handler.
        return True
    return False


class Pin:
    """Stands for one object, and holds it weakly if it can. Pins are equal when their object is the same."""

    __slots__ = ("_id", "held", "is_weak", "label")

    def __init__(self, value: Any, keep_alive: bool = False) -> None:
        self._id = id(value)
        self.label = brief(value)
        self.held: Any = value
        self.is_weak = False
        if not keep_alive and not (issubclass(type(value), type) and is_fixed_type(self.held)):
            try:
                self.held, self.is_weak = weakref.ref(value), True
            except TypeError:
                pass

    def get(self) -> Any:
        return self.held() if self.is_weak else self.held

    def __hash__(self) -> int:
        return self._id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pin) and self._id == other._id and self.get() is other.get()

    def __repr__(self) -> str:
        return self.label


def abridged(items: Sequence[Any], show: Callable[[Any], str]) -> str:
    shown = ", ".join(map(show, items[:_MOST_SHOWN]))
    return f"{shown}, ..." if len(items) > _MOST_SHOWN else shown


def brief(value: Any) -> str:
    """A short text for messages."""
    kind = type(value)
    if kind is int and value.bit_length() > 1000:
        return f"<int of {value.bit_length()} bits>"
    if kind is tuple:
        shown = abridged(value, lambda item: "(...)" if type(item) is tuple else brief(item))
        return f"({shown},)" if len(value) == 1 else f"({shown})"
    if kind is range:
        bounds = (value.start, value.stop) if value.step == 1 else (value.start, value.stop, value.step)
        return f"range{brief(bounds)}"
    if is_atom(value):
        return reprlib.repr(value[:100] if kind is bytes else value)
    if kind is Pin or kind is Sentinel:
        return repr(value)
    if issubclass(kind, type):
        return str.__str__(type_name(value))
    if kind is types.FunctionType or kind is types.BuiltinFunctionType or message_name(kind) == "numpy.ufunc":
        return str.__str__(value.__name__)
    if kind is types.CodeType:
        return f"<code {value.co_name}, line {value.co_firstlineno}>"
    if kind is types.ModuleType and type(name := vars(value).get("__name__")) is str:
        return name
    return f"<{type_name(kind)} object>"
