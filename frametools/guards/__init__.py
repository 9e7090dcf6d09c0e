"""Sources say where a value came from; guards say what was assumed about it."""

from frametools.guards.guard import Guard, GuardKind
from frametools.guards.guard_set import Failure, GuardSet
from frametools.guards.sources import (
    AttrSource,
    BuiltinSource,
    CellSource,
    DerivedSource,
    GlobalSource,
    ItemSource,
    LocalSource,
    NamespaceSource,
    PinnedSource,
    SlotSource,
    Source,
    TypeSource,
)

__all__ = [
    "AttrSource",
    "BuiltinSource",
    "CellSource",
    "DerivedSource",
    "Failure",
    "GlobalSource",
    "Guard",
    "GuardKind",
    "GuardSet",
    "ItemSource",
    "LocalSource",
    "NamespaceSource",
    "PinnedSource",
    "SlotSource",
    "Source",
    "TypeSource",
]
