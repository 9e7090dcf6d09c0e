"""What the rules for builtins share. In each, `w.taking` is the number of the call's operands."""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any

from frametools.machine.values import Unsupported
from frametools.specialiser import holding
from frametools.specialiser.items import (
    COUNTED,
    Item,
    VirtualKind,
)
from frametools.specialiser.narrowing import (
    kind_of,
)
from frametools.specialiser.operations.frames import call_function
from frametools.specialiser.operations.table import builtin
from frametools.specialiser.shapes import is_plain
from frametools.specialiser.writer import PathWriter

Rule = Callable[..., Any]
# Going over one of these runs no Python code.
COPIED = (list, tuple, str, bytes, bytearray, range, set, frozenset, dict, collections.deque)
COPIED += (type({}.keys()), type({}.values()))  # type: ignore[assignment]


def are_plain(w: PathWriter, *items: Item) -> bool:
    return all(is_plain(kind_of(w, item)) for item in items)


def is_inlined_iterator(w: PathWriter, item: Item) -> bool:
    """Whether it is one that the prelude can go over without making it."""
    return holding.body_of(w, item, VirtualKind.GENERATOR, *COUNTED) is not None and holding.may_be_virtual(w)


def through_prelude(w: PathWriter, function: Any, *args: Item) -> None:
    call_function(w, w.constant(function), args, w.taking)


def quiet_method(function: Any, kind: type | None = None) -> Rule:
    def write(w: PathWriter, owner: Item, /, *args: Item) -> Item:
        may_be_the_owner = kind_of(w, owner) is function.__objclass__ or function.__objclass__ is dict
        if not may_be_the_owner or not are_plain(w, *args):
            raise Unsupported(f"{function.__qualname__} may run Python code")
        return holding.quietly(w, function, owner, *args, kind=kind)

    return write


def quiet_methods(cls: type, names: str) -> None:
    for name in names.split():
        builtin(getattr(cls, name))(quiet_method(getattr(cls, name)))
