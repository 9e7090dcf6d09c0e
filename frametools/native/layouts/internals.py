"""Reads the private struct of an object in this process, for state that the object has no way to tell."""

from __future__ import annotations

import functools
import gc
from typing import Any

from frametools.errors import UnsupportedInterpreterError
from frametools.native.layouts import NAME
from frametools.native.layouts.structs import Structs, Unreadable

_ATTEMPTS = 3


@functools.cache
def prepare() -> tuple[Structs, memoryview] | None:
    """This interpreter's structs and memory, if it has a layout. Reading another process needs neither."""
    try:
        from frametools.native.layouts.memory import octets
    except UnsupportedInterpreterError:
        return None
    return Structs(NAME), octets


def read_private(instance: object, cls: str, size: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields of the struct that is declared for `cls`, a C class of `instance` whose size is `size`.

    The struct is copied in one step, so with the GIL its numbers are all from one moment. No pointer in it is
    followed, because another thread could free the object first. Instead the collector is asked for all that
    `instance` refers to, and each address is looked up among those.

    The result is two dicts: the numbers, with None for each NULL pointer, and the objects. A field that
    points at an object that the collector didn't name is in neither.
    """
    if (prepared := prepare()) is None:
        raise Unreadable("this interpreter has no layout")
    structs, octets = prepared
    shape = structs.private(cls, size)
    start = id(instance) + shape.start
    memory = octets[start : start + shape.packing.size]
    if not shape.objects:
        return shape.unpack(memory.tobytes()), {}
    for _ in range(_ATTEMPTS):
        held = {id(each): each for each in gc.get_referents(instance)}
        fields = shape.unpack(memory.tobytes())
        pointers = {name: address for name in shape.objects if (address := fields.pop(name))}
        objects = {name: held[address] for name, address in pointers.items() if address in held}
        if len(objects) == len(pointers):
            break
    return fields | {name: None for name in shape.objects if name not in pointers}, objects
