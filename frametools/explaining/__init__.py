"""`explain`: what `compile` made of a function, as text, JSON and HTML."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from frametools.dispatch import api
from frametools.dispatch.pacing import explaining
from frametools.errors import GraphBreak
from frametools.explaining import as_html, as_json, as_text
from frametools.explaining.model import Function, Retrace
from frametools.graph import Graph
from frametools.guards import GuardSet
from frametools.report.writers.terminal import Paint, uncoloured

R = TypeVar("R")

FORMATS: dict[str, Callable[[list[Function], Paint, bool], str]] = {
    "text": as_text.render,
    "json": lambda functions, paint, mask: as_json.render(functions, mask),
    "html": lambda functions, paint, mask: as_html.render(functions, mask),
}


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Generic[R]):
    """The result of one call, and what had been captured of the function by the end of it."""

    result: R
    _function: Function

    @property
    def graphs(self) -> list[Graph]:
        return [segment.graph for segment in self._function.with_graphs]

    @property
    def guards(self) -> list[GuardSet]:
        """One set for each of `graphs`."""
        return [segment.guards for segment in self._function.with_graphs]

    @property
    def breaks(self) -> list[GraphBreak]:
        return list(self._function.breaks)

    @property
    def retraces(self) -> list[Retrace]:
        return self._function.retraces

    def to_text(self, *, mask: bool = True) -> str:
        """What `str` gives. In each form, secrets are hidden unless `mask` is false."""
        return as_text.render([self._function], uncoloured, mask).rstrip("\n")

    def to_json(self, *, mask: bool = True) -> str:
        return as_json.render([self._function], mask)

    def to_html(self, *, mask: bool = True) -> str:
        """A page that needs no other file."""
        return as_html.render([self._function], mask)

    def _repr_html_(self) -> str:
        return as_html.render_fragment([self._function])

    def __repr__(self) -> str:
        return self.to_text()


def explain(fn: Callable[..., R], /, *args: Any, **kwargs: Any) -> Explanation[R]:
    """Calls `fn` once, compiled, and reports its graphs, guards, breaks and retraces.

    For plain Python that has become machine code, it reports what has no fast form instead.

    A function that is compiled already keeps its back end and cache, so its earlier calls are reported too.
    """
    if not callable(fn):
        raise TypeError(f"explain() needs a function and then its arguments, not {type(fn).__name__}")
    function = getattr(fn, "__func__", fn)
    compiled: Any = fn if api.original(function) is not function else api.compile(fn)
    cache = compiled.cache_clear.__self__
    with explaining(cache.backend.pace):
        result = compiled(*args, **kwargs)
    return Explanation(result, Function.of(cache))
