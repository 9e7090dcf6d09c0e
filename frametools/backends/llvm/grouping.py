"""Groups a region's nodes into statements, which are lowered or called out as a whole.

A statement is one node, with the views and elementwise operations that only it uses. Those are deferred until
it runs, so that they share its loop and need no memory. Nothing is deferred past a write.
"""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from frametools.graph import Graph, Node, nodes_in
from frametools.graph.nodes import Compound, outside_loops, uses_of

_MOST_NODES = 120  # in one statement, so that no loop's body is long enough to make LLVM slow
# A signal waits for the end of a statement, and functions such as `sin` gain little by sharing a loop.
_MOST_SLOW_NODES = 5
MayDefer = Callable[[Node, Node], bool]  # Is given a node and one of its users.


@dataclass(eq=False)
class Statement:
    root: Node
    nodes: list[Node]  # in the graph's order
    reads: list[Node] = field(default_factory=list)  # the earlier nodes that it uses
    results: list[Node] = field(default_factory=list)  # its nodes that later statements use
    dying: list[Node] = field(default_factory=list)  # the region's nodes that no later statement uses
    slow_nodes: int = 0  # how many it has

    @property
    def is_pure(self) -> bool:
        return is_pure(self.root)


def is_pure(node: Node) -> bool:
    is_plain = not (node.writes or node.is_effect or node.op in ("exit", "raise"))
    return is_plain and all(is_pure(inner) for region in node.regions for inner in region.nodes)


def may_exit(node: Node) -> bool:
    """Whether it may leave a loop that it is in."""
    return any(each.op == "exit" for each in outside_loops([node]))


def results_of(node: Node) -> list[Node]:
    return node.results if isinstance(node, Compound) else [node]


def defined_by(nodes: list[Node]) -> Iterator[Node]:
    for node in nodes:
        yield from results_of(node)
        for region in node.regions:
            yield from region.inputs
            yield from defined_by(region.nodes)


def free_nodes(nodes: list[Node], outputs: object = ()) -> list[Node]:
    """The nodes that these use and don't define."""
    defined = set(defined_by(nodes))
    used = [each for node in nodes for each in uses_of(node)] + nodes_in(outputs)
    return [node for node in dict.fromkeys(used) if node not in defined]


def statements_of(
    region: Graph, may_defer: MayDefer, is_slow: Callable[[Node], bool], kept: list[Node]
) -> list[Statement]:
    """The inputs that are `kept` live to the region's end, as its outputs do."""
    outputs = {*nodes_in(region.outputs), *kept}
    users = collections.defaultdict(list)
    for node in region.nodes:
        for used in uses_of(node):
            users[used].append(node)
    home: dict[Node, Statement] = {}
    statements: list[Statement] = []
    open_: set[Statement] = set()  # those that no write lies before
    for node in reversed(region.nodes):
        homes = {home[user] for user in users[node]}
        statement = homes.pop() if len(homes) == 1 and homes <= open_ else None
        if (
            statement is None
            or node in outputs
            or len(statement.nodes) >= _MOST_NODES
            or (statement.slow_nodes >= _MOST_SLOW_NODES and is_slow(node))
            or node.writes
            or not all(
                user.op in ("call", "method", "attribute") and not user.is_effect and may_defer(node, user)
                for user in users[node]
            )
        ):
            statement = Statement(node, [])
            statements.append(statement)
            if node.regions or not is_pure(node):
                open_.clear()
            open_.add(statement)
        statement.nodes.append(node)
        statement.slow_nodes += is_slow(node)
        home[node] = statement
    for statement in statements:
        statement.nodes.reverse()
    statements = _with_parts(statements[::-1])
    _find_lifetimes(region, statements, outputs)
    return statements


def _with_parts(statements: list[Statement]) -> list[Statement]:
    """Joins the items of a tuple to the statement that gives it, so that the tuple itself is never held."""
    joined: list[Statement] = []
    for statement in statements:
        node = statement.root
        whole = node.args[0] if node.target is operator.getitem and node.quiet else None
        if joined and isinstance(whole, Node) and whole.info is None and whole in joined[-1].nodes:
            joined[-1].nodes += statement.nodes
        else:
            joined.append(statement)
    return joined


def _find_lifetimes(region: Graph, statements: list[Statement], outputs: set[Node]) -> None:
    own = {*region.inputs, *(result for node in region.nodes for result in results_of(node))}
    needed = set(outputs)
    for statement in reversed(statements):
        statement.reads = free_nodes(statement.nodes)
        statement.results = [each for node in statement.nodes for each in results_of(node) if each in needed]
        statement.dying = [node for node in statement.reads if node in own and node not in needed]
        needed.update(statement.reads)
