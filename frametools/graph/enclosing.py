"""Puts the nodes that ran inside `with np.errstate(...)` into regions, once the graph is complete.

While it is traced, such a block is no region: it runs once, and may do all that the code around it may. Which
of its values are used after it is known only at the end.
"""

from __future__ import annotations

import collections
import itertools
from typing import Any, NamedTuple

from frametools.graph.graph import Errstate, Graph
from frametools.graph.nodes import Compound, Node, Region, map_nodes


class Modes(NamedTuple):
    manager: Any  # np.errstate
    settings: tuple[tuple[str, str], ...]  # its keywords, merged over all the blocks that are open


def enclose(graph: Region, modes: dict[Node, Modes]) -> None:
    """`modes` has the nodes that may warn. A loop or branch isn't enclosed itself, but its nodes are."""
    uses = collections.Counter(graph.uses())
    renamed: dict[Node, Node] = {}

    def rename(value: Any) -> Any:
        return map_nodes(lambda node: renamed.get(node, node), value)

    def visit(region: Region) -> None:
        nodes: list[Node] = []
        for found, group in itertools.groupby(region.nodes, modes.get):
            members = []
            for node in group:
                node.args, node.kwargs, node.writes = rename((node.args, node.kwargs, node.writes))
                members.append(node)
                for inner in node.regions:
                    visit(inner)
            nodes += members if found is None else [wrapped(members, found)]
        region.nodes, region.outputs = nodes, rename(region.outputs)

    def wrapped(members: list[Node], found: Modes) -> Compound:
        body = Graph(nodes=members)
        inside = collections.Counter(body.uses())
        body.outputs = [node for node in members if uses[node] > inside[node]]
        results = [
            Node("result", info=node.info, name=node.name, strides=node.strides) for node in body.outputs
        ]
        renamed.update(zip(body.outputs, results, strict=True))
        first = members[0]
        return Errstate(
            "errstate",
            found.manager,
            (),
            dict(found.settings),
            location=first.location,
            origin=first.origin,
            body=body,
            results=results,
        )

    visit(graph)
