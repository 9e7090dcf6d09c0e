"""Which arrays of a graph may share memory with something that the program gets to see."""

from __future__ import annotations

import collections
from collections.abc import Callable

from frametools.backends.llvm.grouping import results_of
from frametools.graph import Graph, Loop, Node, nodes_in
from frametools.graph.nodes import outside_loops

IsTemporary = Callable[[Node], bool]  # Such an operand's memory may be taken over by its user's result.


def escaping(graph: Graph, is_temporary: IsTemporary) -> set[Node]:
    """The nodes whose memory the program may get to see. It has to be that of an array of the right shape."""
    given_away = [node.args for node in graph.walk() if node.is_effect or node.op == "exit"]
    return _sharing_memory(_feeds(graph, is_temporary), [graph.outputs, given_away])


def unshared_items(graph: Graph, is_temporary: IsTemporary) -> set[Node]:
    """The appends of an array that is new on each pass, and that nothing else writes to or gives away."""
    feeds, effects = _feeds(graph, is_temporary), [node for node in graph.walk() if node.is_effect]
    written = _sharing_memory(feeds, [node.writes for node in graph.walk() if not node.is_effect])
    exits, found = [node.args for node in graph.walk() if node.op == "exit"], set()
    for body in (node.body for node in graph.walk() if isinstance(node, Loop)):
        once = list(outside_loops(body.nodes))
        for append in (node for node in once if node.is_effect and node.op == "method"):
            item = append.args[1]
            is_new = isinstance(item, Node) and item in once and not item.aliases
            if not is_new or not written.isdisjoint(append.args):
                continue
            others = [node.args for node in effects if node is not append]
            if item not in _sharing_memory(feeds, [graph.outputs, exits, others]):
                found.add(append)
    return found


def _feeds(graph: Graph, is_temporary: IsTemporary) -> dict[Node, list[Node]]:
    """For each node, those whose memory it may have."""
    feeds: dict[Node, list[Node]] = collections.defaultdict(list)
    for node in graph.walk():
        feeds[node] += [each for each in node.operands if node.aliases or is_temporary(each)]
        for region in node.regions:
            for result, output in zip(results_of(node), region.outputs, strict=True):
                feeds[result] += nodes_in(output)
        if isinstance(node, Loop):
            for result, parameter, start in zip(
                node.results, node.body.inputs[1:], node.args[3:], strict=True
            ):
                feeds[result] += nodes_in(start)
                feeds[parameter].append(result)
    return feeds


def _sharing_memory(feeds: dict[Node, list[Node]], roots: object) -> set[Node]:
    found: set[Node] = set()
    waiting = nodes_in(roots)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += feeds[node]
    return found
