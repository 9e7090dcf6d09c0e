"""Estimates what a graph would take in plain Python, at the sizes that it was traced with, and to compile."""

from __future__ import annotations

import math
import operator
import sys

from frametools import payoff
from frametools.graph import Graph, Loop, Node

_ON_A_SMALL_ARRAY = 2 * payoff.ON_AN_ARRAY  # Its elements take no longer than the call.


def estimate(graph: Graph) -> int:
    """In nanoseconds."""
    return sum(map(_estimate_node, graph.nodes))


def _estimate_node(node: Node) -> int:
    if isinstance(node, Loop):
        passes = 1 if node.passes is None else node.passes  # Only running it will tell.
        return passes * (payoff.ON_A_NUMBER + estimate(node.body))
    if node.is_for_the_watch:
        return 0
    if node.regions:
        return max(map(estimate, node.regions))  # type: ignore[arg-type]
    is_store = node.writes and node.info is None
    touched = [node] if node.aliases or is_store else [node, *node.operands]
    sizes = [math.prod(each.info.shape) for each in touched if each.info and each.info.is_array]
    reads_an_element = node.target is operator.getitem and node.info is not None and not node.info.is_array
    if not sizes or reads_an_element:
        return payoff.ON_A_NUMBER
    if node.aliases:  # A view costs the same at any size.
        return payoff.ON_AN_ARRAY
    return payoff.ON_AN_ARRAY + payoff.ON_AN_ELEMENT * max(sizes)


def is_sure_to_run(graph: Graph) -> bool:
    """Whether its loops make all the passes that `estimate` counts, on numbers or small arrays."""
    nodes = [node for node in graph.walk() if not node.regions]
    return all(node.op != "exit" and _estimate_node(node) <= _ON_A_SMALL_ARRAY for node in nodes)


def time_to_compile(graph: Graph) -> int:
    nodes = [node for node in graph.walk() if not node.is_for_the_watch]
    times = [_estimate_node(node) for node in nodes if not node.regions]
    arrays = [
        payoff.COMPILING_A_SMALL_ARRAY if time <= _ON_A_SMALL_ARRAY else payoff.COMPILING_A_LARGE_ARRAY
        for time in times
        if time >= payoff.ON_AN_ARRAY
    ]
    return payoff.COMPILING_A_GRAPH + len(nodes) * payoff.COMPILING_A_NODE + sum(arrays)


def time_to_load() -> int:
    return 0 if "llvmlite.binding" in sys.modules else payoff.LOADING_LLVM
