"""What a back end made of a graph, for `explain`. It needs neither NumPy nor llvmlite."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from frametools.graph import Graph, Node
from frametools.graph.nodes import Region


class CalledOut(NamedTuple):
    node: Node
    reason: str


@dataclass(frozen=True)
class Coverage:
    compiled: int  # how many operations became machine code
    called_out: list[CalledOut]
    seconds: float  # that compiling took
    compilations: int

    @classmethod
    def of(cls, graph: Graph, reasons: dict[Node, str], seconds: float, compilations: int) -> Coverage:
        nodes = list(_reached(graph, reasons))
        called_out = [CalledOut(node, reasons[node]) for node in nodes if node in reasons]
        return cls(len(nodes) - len(called_out), called_out, seconds, compilations)

    @classmethod
    def of_nothing(cls, graph: Graph, reason: str) -> Coverage:
        return cls.of(graph, dict.fromkeys(graph.nodes, reason), 0.0, 0)


def _reached(graph: Region, reasons: dict[Node, str]) -> Iterator[Node]:
    """A region that is called out counts as one operation."""
    for node in graph.nodes:
        yield node
        if node not in reasons:
            for region in node.regions:
                yield from _reached(region, reasons)
