"""Products, reductions and sorts that a graph does more than once, outside any chain."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from frametools import payoff
from frametools.arrays.canonical import REDUCTIONS
from frametools.arrays.error_state import call_with_errstate
from frametools.backends.fused.blockwise import is_array, is_certain, is_numeric, shape_of
from frametools.backends.fused.kernels import FAILURES, fingerprint, traps
from frametools.graph import Graph, Node
from frametools.graph.to_function import to_function
from frametools.guards.interrupts import reraise_interrupt

# On arrays that aren't empty, each makes a new result and warns only as `np.errstate` says.
_METHODS = {*REDUCTIONS, "argmax", "argmin", "cumsum", "cumprod", "argsort", "dot"}
_FUNCTIONS = {getattr(np, name) for name in _METHODS} | {np.sort, np.matmul, np.linalg.norm, operator.matmul}


def find_repeats(nodes: Iterable[Node], taken: set[Node]) -> list[list[Node]]:
    """Groups of nodes that give equal results, as nothing is written between them."""
    groups: dict[object, list[Node]] = {}
    writes = 0
    for node in nodes:
        if node.writes or any(inner.writes for region in node.regions for inner in region.walk()):
            writes += 1
        elif node not in taken and _is_costly(node):
            groups.setdefault((writes, fingerprint(node, {node})), []).append(node)
    return [group for group in groups.values() if len(group) > 1]


def _is_costly(node: Node) -> bool:
    known = _METHODS if node.op == "method" else _FUNCTIONS
    if node.target not in known or len(node.args) > 2 or not node.kwargs.keys() <= {"axis", "keepdims"}:
        return False
    arrays = node.operands
    if not arrays or not all(is_array(each) and is_certain(each) and is_numeric(each) for each in arrays):
        return False
    sizes = [math.prod(shape_of(array)) for array in arrays]
    return min(sizes) > 0 and max(sizes) >= payoff.SMALLEST_REPEAT


class Repeated:
    """Takes the first node's `inputs`, and gives a result for each node, or none if a warning is due."""

    def __init__(self, group: list[Node]) -> None:
        first = group[0]
        self.inputs = list(dict.fromkeys(first.operands))
        self._compute = to_function(Graph("repeated", first.origin, self.inputs, [first], [first]))
        self._spares = len(group) - 1

    def __call__(self, *inputs: Any) -> list[Any]:
        try:
            (result,) = call_with_errstate(traps(np.geterr()), self._compute, *inputs)
            return [result, *(result.copy(order="K") for _ in range(self._spares))]
        except FAILURES:
            reraise_interrupt()
            return []


def take(results: list[Any]) -> list[Any] | None:
    return [results.pop()] if results else None
