"""Goes on in Python from a point at which machine code has left.

That is how errors are raised: NumPy runs the statement whose check failed, and raises in its own words. If it
doesn't, as when an integer outgrows 64 bits, then the rest of the graph runs in Python too.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from frametools.backends.llvm.grouping import Statement, free_nodes, may_exit
from frametools.graph import Branch, Graph, Loop, Node
from frametools.graph.copying import Copier
from frametools.graph.to_function import to_function
from frametools.machine.runtime.encodings import Slot
from frametools.machine.runtime.memory import CallMemory


class Position(NamedTuple):
    """The point before a statement of a region, which lies in the statement at the `outer` position."""

    region: Graph
    statements: list[Statement]
    number: int
    outer: Position | None

    @property
    def following(self) -> Position:
        return self._replace(number=self.number + 1)


@dataclass(eq=False)
class ResumePoint:
    position: Position
    slots: dict[Node, Slot]

    def resume(self, memory: CallMemory, given: dict[Node, Any]) -> Callable[[], tuple[Any, ...]]:
        """What to call for the graph's outputs. `given` has the values that have no slot."""
        inputs, function = self._rest
        values = [given[node] if node in given else self.slots[node].read(memory) for node in inputs]
        return functools.partial(function, *values)

    @functools.cached_property
    def _rest(self) -> tuple[list[Node], Callable[..., tuple[Any, ...]]]:
        position = self.position
        nodes = _remaining(position)
        while position.outer is not None:
            compound, rest = position.outer.statements[position.outer.number].root, position.region
            rest = Graph(nodes=nodes, outputs=rest.outputs)
            position = position.outer
            nodes = [*_REENTRIES[compound.op](compound, rest), *_remaining(position.following)]
        graph = position.region
        inputs = free_nodes(nodes, graph.outputs)
        return inputs, to_function(Graph(graph.name, graph.origin, inputs, nodes, graph.outputs))


def _remaining(position: Position) -> list[Node]:
    left = {node for statement in position.statements[position.number :] for node in statement.nodes}
    return [node for node in position.region.nodes if node in left]


def _reenter_branch(branch: Branch, rest: Graph) -> list[Node]:
    unreached = Graph(outputs=[None] * len(branch.results))
    return [dataclasses.replace(branch, args=(True,), then=rest, otherwise=unreached)]


def _reenter_loop(loop: Loop, rest: Graph) -> list[Node]:
    """The same loop from the present pass on. Its first pass is only the `rest` of the present one."""
    whole, present = Copier().graph(loop.body), loop.body.inputs[0]
    if not any(map(may_exit, loop.body.nodes)):  # Then the rest can stand before the loop, which is faster.
        following = Node("call", operator.add, (present, loop.args[2]))
        later_passes = dataclasses.replace(loop, args=(following, *loop.args[1:3], *rest.outputs), body=whole)
        return [*rest.nodes, following, later_passes]
    is_first = Node("call", operator.eq, (whole.inputs[0], present))
    results = [Node("result") for _ in whole.outputs]
    later = Graph(nodes=whole.nodes, outputs=whole.outputs)
    choice = Branch("branch", args=(is_first,), then=rest, otherwise=later, results=results)
    body = Graph(inputs=whole.inputs, nodes=[is_first, choice], outputs=list(results))
    starts = [None] * len(loop.results)  # The first pass reads none of them.
    return [dataclasses.replace(loop, args=(present, *loop.args[1:3], *starts), body=body)]


_REENTRIES: dict[str, Callable[[Any, Graph], list[Node]]] = {
    "branch": _reenter_branch,
    "loop": _reenter_loop,
    "errstate": lambda node, rest: [dataclasses.replace(node, body=rest)],
}
