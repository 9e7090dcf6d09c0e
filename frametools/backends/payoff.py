"""Decides for `auto` whether a graph is worth compiling to machine code, and when."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any

from frametools.graph import Certainty, Graph, Loop, Node
from frametools.graph.to_function import to_function

Compiled = Callable[..., tuple[Any, ...]]

# Times in seconds, as plain Python would take them.
_A_NUMBER, _AN_ARRAY, _AN_ELEMENT = 5e-8, 5e-7, 1e-9
_TOO_SHORT = 2e-5  # Calling machine code takes about half of this.
_LONG = 2e-3  # Such a graph is compiled at once.
_PATIENCE = 0.2  # Any other is compiled when it has run for this long, which is about what compiling takes.
_USUAL_PASSES = 10_000  # of a loop whose length nothing hints at


def choose(graph: Graph, compile_graph: Callable[[], Compiled]) -> Compiled:
    seconds = estimate(graph)
    if seconds >= _LONG:
        return compile_graph()
    if seconds < _TOO_SHORT and not any(map(_may_grow, graph.walk())):
        return to_function(graph)
    return WhenItPays(graph, compile_graph)


def _may_grow(node: Node) -> bool:
    """Whether it may take longer on a call that passes the same guards."""
    if isinstance(node, Loop):
        return any(type(bound) is not int for bound in node.args[:3])
    infos = [each.info for each in (node, *node.operands) if each.info is not None]
    return any(info.is_array and info.certainty < Certainty.SHAPE for info in infos)


def estimate(graph: Graph) -> float:
    """The seconds that the graph would take in Python, at the sizes that it was traced with."""
    seconds = 0.0
    for node in graph.nodes:
        if isinstance(node, Loop):
            seconds += (_USUAL_PASSES if node.passes is None else node.passes) * (
                _A_NUMBER + estimate(node.body)
            )
        elif node.regions:
            seconds += max(map(estimate, node.regions))  # type: ignore[arg-type]
        else:
            touched = [node] if node.aliases or node.writes and not node.info else [node, *node.operands]
            sizes = [math.prod(each.info.shape) for each in touched if each.info and each.info.is_array]
            is_element = (
                node.info is not None
                and not node.info.is_array
                and getattr(node.target, "__name__", "") == "getitem"
            )
            seconds += (
                _AN_ARRAY + _AN_ELEMENT * max(sizes) * (not node.aliases)
                if sizes and not is_element
                else _A_NUMBER
            )
    return seconds


class WhenItPays:
    """Runs the graph in Python and times it, until its calls have taken long enough to make up for compiling."""

    def __init__(self, graph: Graph, compile_graph: Callable[[], Compiled]) -> None:
        self._plain, self._compile = to_function(graph), compile_graph
        self._compiled: Compiled | None = None
        self._spent = 0.0

    @property
    def coverage(self) -> Any:
        return getattr(self._compiled, "coverage", None)

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        if self._compiled is not None:
            return self._compiled(*inputs)
        started = time.perf_counter()
        outputs = self._plain(*inputs)
        if (took := time.perf_counter() - started) > _TOO_SHORT:
            self._spent += took
            if self._spent > _PATIENCE:
                self._compiled = self._compile()
        return outputs
