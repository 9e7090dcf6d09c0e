"""Copies a graph, for whoever has to rewrite one that others see."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from frametools.graph.graph import Branch, Errstate, Graph, Loop
from frametools.graph.nodes import Node, map_nodes


class Copier:
    """Copies a graph. Subclasses replace nodes on the way, and record each stand-in in `copies`."""

    def __init__(self) -> None:
        self.copies: dict[Node, Node] = {}

    def graph(self, graph: Graph) -> Graph:
        inputs = [self.node(node) for node in graph.inputs]
        nodes = self.nodes(graph.nodes)
        return Graph(graph.name, graph.origin, inputs, nodes, self.value(graph.outputs))

    def nodes(self, nodes: Sequence[Node]) -> list[Node]:
        return [self.node(node) for node in nodes]

    def node(self, node: Node) -> Node:
        copy = dataclasses.replace(
            node, args=self.value(node.args), kwargs=self.value(node.kwargs), writes=self.value(node.writes)
        )
        if isinstance(copy, Loop | Errstate):
            copy.body = self.graph(copy.body)
        if isinstance(copy, Branch):
            copy.then, copy.otherwise = self.graph(copy.then), self.graph(copy.otherwise)
        if isinstance(copy, Loop | Branch | Errstate):
            self.copies.update({result: dataclasses.replace(result) for result in copy.results})
            copy.results = self.value(copy.results)
        self.copies[node] = copy
        return copy

    def value(self, value: Any) -> Any:
        return map_nodes(lambda node: self.copies.get(node, node), value)
