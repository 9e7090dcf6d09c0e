"""The little that exceptions, generated code and the log of effects need to know about a tracker.

`VariableTracker` is built on those three, so they can't name it.
"""

from __future__ import annotations

from typing import Any, Protocol

from frametools.errors import GraphBreak
from frametools.guards import Source
from frametools.trackers.core.mutation import MutationType


class TrackerLike(Protocol):
    """`VariableTracker` implements it, and says what each member is for."""

    value: Any
    mutation_type: MutationType | None
    name_hint: str

    @property
    def source(self) -> Source | None: ...
    def unwrap(self) -> TrackerLike: ...
    def python_type(self) -> type: ...
    def python_type_name(self) -> str: ...
    def is_mutable(self) -> bool: ...
    def debug_repr(self) -> str: ...
    def no_model(self, what: str) -> GraphBreak: ...
    def note_raised(self, raised: Any) -> None: ...
    def reconstruct(self, codegen: Any) -> str: ...
