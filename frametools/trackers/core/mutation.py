"""Whether a value may change, and in which scope.

A scope is the function as a whole (`TOP_SCOPE`) or one region of it. A region is traced once but may run any
number of times, so it may change only the values that were made inside it.
"""

from __future__ import annotations

import contextlib
import enum
import itertools
import threading
from collections.abc import Iterator
from typing import Any

TOP_SCOPE = 1
_region_ids = itertools.count(TOP_SCOPE + 1)


class _Now(threading.local):
    """Where this thread's trace is at present."""

    scope = TOP_SCOPE
    cut = 0  # how far a tracer has come, so that it can go back to where a value was made


now = _Now()


class SourceType(enum.Enum):
    Existing = 0
    New = 1


class AttrMutationKind(enum.Enum):
    """How a write to an attribute is replayed."""

    GENERIC_SETATTR = 0
    INSTANCE_DICT = 1


class MutationType:
    def __init__(self, typ: SourceType) -> None:
        if not isinstance(typ, SourceType):
            raise TypeError(f"expected a SourceType, not {typ!r}")
        self.typ = typ
        self.scope = 0 if typ is SourceType.Existing else now.scope
        self.cut = now.cut
        self.last_change = 0  # what `SideEffects.changes` was just after this value last changed


class ValueMutationNew(MutationType):
    def __init__(self) -> None:
        super().__init__(SourceType.New)


class ValueMutationExisting(MutationType):
    def __init__(self, is_modified: bool = False) -> None:
        super().__init__(SourceType.Existing)
        self.is_modified = is_modified


class AttributeMutation(MutationType):
    """The attributes may change."""


class AttributeMutationExisting(AttributeMutation):
    def __init__(self) -> None:
        super().__init__(SourceType.Existing)


class AttributeMutationNew(AttributeMutation):
    def __init__(self, cls_source: Any = None) -> None:
        super().__init__(SourceType.New)
        self.cls_source = cls_source


def is_side_effect_safe(m: MutationType) -> bool:
    """The top scope may change anything; a region, only what was made inside it."""
    return now.scope in (TOP_SCOPE, m.scope)


@contextlib.contextmanager
def region_scope() -> Iterator[int]:
    """Enters a region: code that is traced once, and may run any number of times."""
    outer, inner = now.scope, next(_region_ids)
    try:
        now.scope = inner
        yield inner
    finally:
        if now.scope == inner:  # after Ctrl-C, this generator may be closed long after its trace has ended
            now.scope = outer
