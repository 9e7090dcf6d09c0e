"""The default back end, which decides whether a graph is worth compiling to machine code, and when."""

from __future__ import annotations

import collections
import importlib.util
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from frametools import payoff
from frametools.arrays.loaded import has_numpy_2
from frametools.backends import Compiled, fused, llvm
from frametools.dispatch.estimating import estimate
from frametools.graph import Certainty, Graph, Loop, Node
from frametools.graph.to_function import to_function


def auto(graph: Graph, example_inputs: Sequence[Any]) -> Compiled:
    """The best back end that is installed, for work that is likely to repay it."""
    if not has_numpy_2() or not has_llvm():
        return fused(graph, example_inputs)
    expected = estimate(graph)
    if expected >= payoff.COMPILED_AT_ONCE:
        return llvm(graph, ())
    if expected < payoff.ENTERING_MACHINE_CODE and not any(map(_may_grow, graph.walk())):
        return to_function(graph)
    return WhenItPays(graph, lambda: llvm(graph, ()))


vars(auto)["graph_level"] = 2


def has_llvm() -> bool:
    return all(importlib.util.find_spec(name) is not None for name in ("llvmlite", "numpy"))


def _may_grow(node: Node) -> bool:
    """Whether it may take longer on a call that passes the same guards."""
    if isinstance(node, Loop):
        return any(type(bound) is not int for bound in node.args[:3])
    infos = [each.info for each in (node, *node.operands) if each.info is not None]
    return any(info.is_array and info.certainty < Certainty.SHAPE for info in infos)


class WhenItPays:
    """Runs the graph in Python and times it, until its calls have taken long enough to make up for compiling.

    Then machine code is on trial for a few calls. If it is no faster, the next trial comes much later.
    """

    def __init__(self, graph: Graph, compile_graph: Callable[[], Compiled]) -> None:
        self._plain, self._compile = to_function(graph), compile_graph
        self._compiled: Compiled | None = None
        self._has_won = False
        self._spent, self._patience = 0, payoff.COMPILING
        self._plain_times: collections.deque[int] = collections.deque(maxlen=payoff.CALLS_ON_TRIAL)
        self._trial_times: list[int] = []

    @property
    def coverage(self) -> Any:
        return getattr(self._compiled, "coverage", None)

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        compiled = self._compiled if self._spent > self._patience else None
        if compiled is not None and self._has_won:
            return compiled(*inputs)
        started = time.perf_counter_ns()
        outputs = (compiled or self._plain)(*inputs)
        took = time.perf_counter_ns() - started
        if compiled is not None:
            self._judge(took)
        elif took > payoff.ENTERING_MACHINE_CODE:
            self._plain_times.append(took)
            if self._spent + took > self._patience:
                self._compiled = self._compiled or self._compile()
            self._spent += took
        return outputs

    def _judge(self, took: int) -> None:
        self._trial_times = times = [*self._trial_times, took]
        if len(times) >= payoff.CALLS_ON_TRIAL:
            self._has_won, self._trial_times = _median(times) < _median(self._plain_times.copy()), []
            if not self._has_won:
                self._patience *= payoff.WAIT_AFTER_A_LOST_TRIAL


def _median(times: Iterable[int]) -> int:
    ordered = sorted(times)
    return ordered[len(ordered) // 2]
