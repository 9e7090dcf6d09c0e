"""Estimates what a graph would take in plain Python, at the sizes that it was traced with."""

from __future__ import annotations

import math
import operator

from frametools import payoff
from frametools.graph import Graph, Loop, Node


def estimate(graph: Graph) -> int:
    """In nanoseconds."""
    return sum(map(_estimate_node, graph.nodes))


def _estimate_node(node: Node) -> int:
    if isinstance(node, Loop):
        passes = payoff.USUAL_PASSES if node.passes is None else node.passes
        return passes * (payoff.ON_A_NUMBER + estimate(node.body))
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
