"""Groups a region's nodes into statements, which are lowered or called out as a whole.

A statement is one node, with the views and elementwise operations that only it uses. Those are deferred until
it runs, so that they share its loop and need no memory. Nothing is deferred past a write.
"""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from frametools.graph import Graph, Loop, Node, nodes_in
from frametools.graph.nodes import Compound

_MOST_NODES = 120  # in one statement, so that no loop's body is long enough to make LLVM slow
MayDefer = Callable[[Node, Node], bool]  # Is given a node and one of its users.


@dataclass(eq=False)
class Statement:
    root: Node
    nodes: list[Node]  # in the graph's order
    reads: list[Node] = field(default_factory=list)  # the earlier nodes that it uses
    results: list[Node] = field(default_factory=list)  # its nodes that later statements use
    dying: list[Node] = field(default_factory=list)  # the region's nodes that no later statement uses

    @property
    def is_pure(self) -> bool:
        return is_pure(self.root)


def is_pure(node: Node) -> bool:
    is_plain = not (node.writes or node.is_effect or node.op in ("exit", "raise"))
    return is_plain and all(is_pure(inner) for region in node.regions for inner in region.nodes)


def may_exit(node: Node) -> bool:
    """Whether it may leave a loop that it is in."""
    inner = (each for region in node.regions for each in region.nodes)
    return node.op == "exit" or (node.op != "loop" and any(map(may_exit, inner)))


def uses_of(node: Node) -> list[Node]:
    return node.operands + [used for region in node.regions for used in region.uses()]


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


def statements_of(region: Graph, may_defer: MayDefer, kept: list[Node]) -> list[Statement]:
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
            or node.writes
            or not all(
                user.op in ("call", "method", "attribute") and not user.is_effect and may_defer(node, user)
                for user in users[node]
            )
        ):
            statements.append(statement := Statement(node, []))
            open_ = {statement} if node.regions or not is_pure(node) else open_
            open_.add(statement)
        statement.nodes.append(node)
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


def escaping(graph: Graph, may_take_over: MayDefer) -> set[Node]:
    """The nodes whose memory the program may get to see. It has to be that of an array of the right shape."""
    given_away = [node.args for node in graph.walk() if node.is_effect or node.op == "exit"]
    return _sharing_memory(_feeds(graph, may_take_over), [graph.outputs, given_away])


def unshared_items(graph: Graph, may_take_over: MayDefer) -> set[Node]:
    """The appends of an array that is new on each pass, and that nothing else writes to or gives away."""
    feeds, effects = _feeds(graph, may_take_over), [node for node in graph.walk() if node.is_effect]
    written = _sharing_memory(feeds, [node.writes for node in graph.walk() if not node.is_effect])
    exits, found = [node.args for node in graph.walk() if node.op == "exit"], set()
    for body in (node.body for node in graph.walk() if isinstance(node, Loop)):
        once = list(_once_a_pass(body))
        for append in (node for node in once if node.is_effect and node.op == "method"):
            item = append.args[1]
            if (
                not isinstance(item, Node)
                or item not in once
                or item.aliases
                or not written.isdisjoint(append.args)
            ):
                continue
            others = [node.args for node in effects if node is not append]
            if item not in _sharing_memory(feeds, [graph.outputs, exits, others]):
                found.add(append)
    return found


def _once_a_pass(region: Graph) -> Iterator[Node]:
    for node in region.nodes:
        yield node
        for inner in () if isinstance(node, Loop) else node.regions:
            yield from _once_a_pass(inner)  # type: ignore[arg-type]


def _feeds(graph: Graph, may_take_over: MayDefer) -> dict[Node, list[Node]]:
    """For each node, those whose memory it may have."""
    feeds: dict[Node, list[Node]] = collections.defaultdict(list)
    for node in graph.walk():
        feeds[node] += [each for each in node.operands if node.aliases or may_take_over(each, node)]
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
