"""Reads classes and attributes without running any of the user's code.

`isinstance` may call a `__class__` property, `getattr` anything at all, and even `cls.__name__` or
`hash(cls)` may reach a metaclass. So every read here goes straight to a descriptor written in C.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any

_TYPE = vars(type)
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE, which no class statement can set


def is_a(value: object, base: type) -> bool:
    return type.__subclasscheck__(base, type(value))


def mro(cls: type) -> tuple[type, ...]:
    return _TYPE["__mro__"].__get__(cls) or ()


def namespace(cls: type) -> Mapping[str, Any]:
    members: Mapping[str, Any] = _TYPE["__dict__"].__get__(cls)
    return members


def class_name(cls: type) -> str:
    return plain(_TYPE["__name__"].__get__(cls))


def full_name(cls: type) -> str:
    """`module.name`, leaving out `builtins` and `__main__` as a traceback does."""
    try:
        module = plain(_TYPE["__module__"].__get__(cls))
    except AttributeError:
        module = ""
    return class_name(cls) if module in ("", "builtins", "__main__") else f"{module}.{class_name(cls)}"


def is_native(cls: type) -> bool:
    """Whether the class is written in C and cannot be patched."""
    return bool(_TYPE["__flags__"].__get__(cls) & _IMMUTABLE_TYPE)


def native_base(value: object) -> Any:
    return next((cls for cls in mro(type(value)) if is_native(cls)), object)


def plain(text: Any) -> str:
    """An exact `str` with the same characters; empty for what is no string."""
    return str.__str__(text) if is_a(text, str) else ""


def attribute(value: object, name: str) -> Any:
    """What a slot, a C getter or the instance dict stores under `name`, or else None."""
    members = [namespace(cls)[name] for cls in mro(type(value)) if name in namespace(cls)]
    try:
        if not members:  # so this can only look in the instance dict, which some C types don't expose
            return object.__getattribute__(value, name)
        for member in members:
            if type(member) is MemberDescriptorType or type(member) is GetSetDescriptorType:
                return member.__get__(value)
    except (AttributeError, TypeError):
        return None
    return None if name == "__dict__" else dict.get(_instance_dict(value), name)


def fields(value: object, limit: int) -> Iterator[tuple[object, object]]:
    """The filled `__slots__` of an instance, then the first `limit` entries of its `__dict__`."""
    for cls in reversed(mro(type(value))):
        if "__slots__" in namespace(cls):
            for name, descriptor in list(namespace(cls).items()):
                if type(descriptor) is MemberDescriptorType:
                    try:
                        yield name, descriptor.__get__(value)
                    except (AttributeError, TypeError):
                        continue
    yield from list(islice(dict.items(_instance_dict(value)), limit))


def _instance_dict(value: object) -> dict[object, object]:
    found: dict[object, object] = attribute(value, "__dict__")
    return found if is_a(found, dict) else {}
