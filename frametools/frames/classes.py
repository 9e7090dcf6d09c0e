"""Looks at a class without running the code of the class or its metaclass.

Even `cls.__name__` or `hash(cls)` may reach a metaclass, so these go straight to the descriptors of `type`.
"""

from __future__ import annotations

TYPE_CHECKING = False  # importing typing would slow the first read of a frame
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import MappingProxyType
    from typing import Any

type_name: Callable[[type], str] = vars(type)["__name__"].__get__
type_dict: Callable[[type], MappingProxyType[str, Any]] = vars(type)["__dict__"].__get__
type_mro: Callable[[type], tuple[type, ...]] = vars(type)["__mro__"].__get__
type_flags: Callable[[type], int] = vars(type)["__flags__"].__get__
type_size: Callable[[type], int] = vars(type)["__basicsize__"].__get__
_type_module: Callable[[type], object] = vars(type)["__module__"].__get__
_IMMUTABLE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE, which no class statement can set.
PATTERN_FLAGS = {"sequence": 1 << 5, "mapping": 1 << 6}  # These say which patterns an instance can match.
MATCHES_SELF = 1 << 22  # As for `int(x)` in a pattern, which binds the subject itself.


def is_fixed_type(cls: type) -> bool:
    """Whether the class is written in C and can never change."""
    return bool(type_flags(cls) & _IMMUTABLE)


def type_module(cls: type) -> str:
    """The name of the class's module, or "" if it has none."""
    try:
        return exact_str(_type_module(cls))
    except AttributeError:
        return ""


def is_a(value: object, base: type) -> bool:
    """Like `isinstance`, which would call a `__class__` property."""
    return type.__subclasscheck__(base, type(value))


def exact_str(text: Any) -> str:
    """A `str`, and no subclass, with the same characters. It is empty for what is no string."""
    return str.__str__(text) if is_a(text, str) else ""


def class_name(instance: object) -> str:
    return str.__str__(type_name(type(instance)))


def special_method(instance: object, name: str) -> object:
    """What the interpreter would find for a special method, unbound, or None."""
    for base in type_mro(type(instance)):
        if name in (namespace := type_dict(base)):
            return namespace[name]
    return None
