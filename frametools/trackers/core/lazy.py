"""A tracker that guards nothing until it is used."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from frametools.guards import GuardKind, Source
from frametools.guards.values import Pin, is_atom
from frametools.location import SourceLocation
from frametools.trackers.core.base import Tracker, Tx
from frametools.trackers.core.codegen import Codegen


class LazyTracker(Tracker):
    """Stands for an existing value that the trace hasn't used yet.

    The first use *realises* it: the tracker for the value's type is made, and its guards are added. Whatever
    isn't defined here is passed on to that tracker.
    """

    _is_lazy = True
    _no_implicit_realize = True
    source: Source

    def __init__(self, tx: Tx, value: object, source: Source) -> None:
        self.value = value
        self.source = source
        self.source_location = None
        self._tx = tx
        self._realized: Tracker | None = None

    def __repr__(self) -> str:
        return super().__repr__() if self._realized is None else repr(self._realized)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_realized":
            raise AttributeError(name)
        return getattr(self.realize(), name)

    def realize(self) -> Tracker:
        if self._realized is None:
            self._realized = self._tx.realize(self.value, self.source)
            if self.source_location is not None:
                self._realized.set_source_location(self.source_location)
        return self._realized

    def unwrap(self) -> Tracker:
        return self if self._realized is None else self._realized

    def is_realized(self) -> bool:
        return self._realized is not None

    def parts(self) -> Iterable[Any]:
        return ()

    def python_type(self) -> type:
        """Asking for the type alone leaves a scalar's value unguarded."""
        if self._realized is not None:
            return self._realized.python_type()
        self._tx.guard(self.source, GuardKind.TYPE, Pin(type(self.value)))
        return type(self.value)

    def is_constant_none(self) -> bool:
        return self.python_type() is type(None)

    def call_tree_map_branch(self, tx: Tx, *args: Any) -> Tracker | None:
        if is_atom(self.value):
            self.python_type()
            return None
        return self.realize().call_tree_map_branch(tx, *args)

    def reconstruct_pycode(self, codegen: Codegen) -> str:
        return codegen.expression(self)

    def debug_repr(self) -> str:
        return str(self.source) if self._realized is None else self._realized.debug_repr()

    def set_source_location(self, source_location: SourceLocation) -> None:
        self.source_location = source_location
        if self._realized is not None:
            self._realized.set_source_location(source_location)

    def set_name_hint(self, name: str) -> None:
        """Does nothing, because generated code names such a value after its source."""


def _forwarder(name: str) -> Callable[..., Any]:
    def forward(self: LazyTracker, *args: Any, **kwargs: Any) -> Any:
        return getattr(self.realize(), name)(*args, **kwargs)

    forward.__name__ = name
    return forward


_INHERITED = {"build", "visit", "from_value", "from_shadow", "python_type_name"}
_INHERITED |= {"call_tree_map", "call_tree_map_with_path", "make_guard", "release"}
for _name in dir(Tracker):
    _is_method = not _name.startswith("_") and callable(getattr(Tracker, _name))
    if _is_method and _name not in _INHERITED and _name not in vars(LazyTracker):
        setattr(LazyTracker, _name, _forwarder(_name))
