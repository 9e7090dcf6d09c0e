"""`trace`, which captures one call without making it."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from types import MethodType
from typing import Any

from frametools.bytecode import dialect
from frametools.dispatch.api import original
from frametools.dispatch.callees import is_traceable
from frametools.dispatch.driver_importlib_bootstrap import binder_for
from frametools.graph import Graph
from frametools.graph.printing import SourceEmitter, Speller
from frametools.guards import GuardSet
from frametools.guards.writer import Names, define
from frametools.tracer.capture import capture
from frametools.tracer.planning.plans import Lessons, Request
from frametools.tracer.segment import Capture, Start
from frametools.trackers.core import BreakKind, unsupported


@dataclass(frozen=True)
class Trace:
    """A whole call: while the guards hold, running the graph and then the effects does what the call does."""

    graph: Graph
    guards: GuardSet
    effects: list[str]
    _capture: Capture = field(repr=False)

    def to_python(self) -> str:
        """A module with the graph, and a function of the arguments and cells that runs it and the effects."""
        captured = self._capture
        out = captured.fetcher.out
        captured.fetcher.fetch_reserved()
        names: Names = copy.deepcopy(out.names)
        speller = Speller(names)
        name, graph = names.fresh(self.graph.name), names.fresh("graph")
        source = SourceEmitter(self.graph, copy.deepcopy(names), speller).source(graph)
        body = [
            *captured.fetcher.lines,
            captured.graph_call(graph, captured.inputs),
            *captured.tail.lines,
            f"return {captured.tail.results[0]}",
        ]
        text = "\n".join(body)
        constants = [f"{key} = {speller.spell(value)}" for key, value in out.constants.items() if key in text]
        spacing = ["", ""] if constants else []
        return "\n".join(
            [*speller.header(), *constants, *spacing, source, "", define(name, captured.parameters, body)]
        )


def trace(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Trace:
    """Captures one call without making it. Raises `GraphBreak` if it can't be captured whole."""
    if not callable(fn):
        raise TypeError(f"trace() needs a callable, not {type(fn).__name__}")
    if type(fn) is MethodType:
        return trace(fn.__func__, fn.__self__, *args, **kwargs)
    function = original(fn)
    if not is_traceable(function):
        name = getattr(fn, "__qualname__", type(fn).__name__)
        raise unsupported(BreakKind.NOT_A_PLAIN_FUNCTION, name)
    dialect.require_supported()
    state = binder_for(function)(*args, **kwargs) + (function.__closure__ or ())
    captured = capture(Start.of_call(function), state, Request(whole=True), Lessons())
    if captured.tail.next is not None:
        raise unsupported(BreakKind.UNCAUGHT_EXCEPTION, captured.ending.raises, captured.location)
    captured.examples.clear()
    return Trace(captured.graph, captured.guards, captured.effects, captured)
