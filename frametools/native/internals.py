"""Reads the private struct of an object in this process, for state that the object has no way to tell."""

from __future__ import annotations

import gc
from typing import Any

from frametools.errors import UnsupportedInterpreterError
from frametools.native.layout import NAME
from frametools.native.structs import Structs, Unreadable

try:
    from frametools.native.memory import octets

    _STRUCTS: Structs | None = Structs(NAME)
except UnsupportedInterpreterError:
    _STRUCTS = None

_ATTEMPTS = 3


def read_private(instance: object, cls: str, size: int) -> dict[str, Any]:
    """The fields of the struct that is declared for `cls`, a C class of `instance` whose size is `size`.

    The struct is copied in one step, so with the GIL its numbers are all from one moment. No pointer in it is
    followed, because another thread could free the object first. Instead the collector is asked for all that
    `instance` refers to, and each address is looked up among those. A field that points at some other object
    is left out, and one that is NULL is None.
    """
    if _STRUCTS is None:
        raise Unreadable("this interpreter has no layout")
    shape = _STRUCTS.private(cls, size)
    start = id(instance) + shape.start
    for _ in range(_ATTEMPTS):
        held = {id(each): each for each in gc.get_referents(instance)} if shape.objects else {}
        fields = shape.unpack(octets[start : start + shape.packing.size].tobytes())
        strangers = [name for name in shape.objects if fields[name] and fields[name] not in held]
        if not strangers:
            break
    for name in shape.objects:
        fields[name] = held.get(fields[name])
    return {name: value for name, value in fields.items() if name not in strangers}
