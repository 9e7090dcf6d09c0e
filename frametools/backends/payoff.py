"""Decides for `auto` whether a graph is worth compiling to machine code, and when."""

from __future__ import annotations

import collections
import math
import time
from collections.abc import Callable, Iterable
from typing import Any

from frametools.graph import Certainty, Graph, Loop, Node
from frametools.graph.to_function import to_function

Compiled = Callable[..., tuple[Any, ...]]

# Times in seconds, as plain Python would take them.
_A_NUMBER, _AN_ARRAY, _AN_ELEMENT = 5e-8, 5e-7, 1e-9
_TOO_SHORT = 3e-5  # Calling machine code takes about this long.
_LONG = 2e-3  # Such a graph is compiled at once.
_PATIENCE = 0.2  # Any other is compiled when it has run for this long, which is about what compiling takes.
_TRIAL = 7  # calls whose times are compared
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
    """Runs the graph in Python and times it, until its calls have taken long enough to make up for compiling.

    Then machine code is on trial for a few calls. If it is no faster, the next trial comes much later.
    """

    def __init__(self, graph: Graph, compile_graph: Callable[[], Compiled]) -> None:
        self._plain, self._compile = to_function(graph), compile_graph
        self._compiled: Compiled | None = None
        self._has_won = False
        self._spent, self._patience = 0.0, _PATIENCE
        self._plain_times: collections.deque[float] = collections.deque(maxlen=_TRIAL)
        self._trial_times: list[float] = []

    @property
    def coverage(self) -> Any:
        return getattr(self._compiled, "coverage", None)

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        compiled = self._compiled if self._spent > self._patience else None
        if compiled is not None and self._has_won:
            return compiled(*inputs)
        started = time.perf_counter()
        outputs = (compiled or self._plain)(*inputs)
        took = time.perf_counter() - started
        if compiled is not None:
            self._judge(took)
        elif took > _TOO_SHORT:
            self._plain_times.append(took)
            if self._spent + took > self._patience:
                self._compiled = self._compiled or self._compile()
            self._spent += took
        return outputs

    def _judge(self, took: float) -> None:
        self._trial_times = times = [*self._trial_times, took]
        if len(times) >= _TRIAL:
            self._has_won, self._trial_times = _median(times) < _median(self._plain_times.copy()), []
            self._patience *= 1 if self._has_won else 10


def _median(times: Iterable[float]) -> float:
    ordered = sorted(times)
    return ordered[len(ordered) // 2]
