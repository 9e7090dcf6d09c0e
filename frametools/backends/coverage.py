"""What a back end tells of a graph: to `explain`, and to whoever pays for compiling.

It needs neither NumPy nor llvmlite.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from frametools.graph import Graph, Node
from frametools.graph.nodes import Region


class Sponsor(Protocol):
    """Gives time for compiling, and hears what that has gained."""

    def may_compile(self) -> bool: ...

    def spend(self, nanoseconds: int) -> None: ...

    def cover(self, nanoseconds: int) -> None:
        """Machine code has done work that would have taken plain Python at least so long."""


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

    @classmethod
    def joined(cls, parts: list[Coverage]) -> Coverage:
        return cls(
            sum(each.compiled for each in parts),
            [called_out for each in parts for called_out in each.called_out],
            sum(each.seconds for each in parts),
            sum(each.compilations for each in parts),
        )


def _reached(graph: Region, reasons: dict[Node, str]) -> Iterator[Node]:
    """A region that is called out counts as one operation."""
    for node in (each for each in graph.nodes if not each.is_for_the_watch):
        yield node
        if node not in reasons:
            for region in node.regions:
                yield from _reached(region, reasons)
