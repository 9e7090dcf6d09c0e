"""Rewrites a graph so that each chain is tried as a kernel, and keeps its own nodes to fall back on.

    outputs = kernel(x, y) if x.size >= smallest else None
    box = [outputs.pop(0)] if outputs else [x * y + 1]
    z = box.pop()

Arrays pass through lists because NumPy reuses a temporary only if no variable holds it, and that decides
both the speed and the layout of what follows.
"""

from __future__ import annotations

import collections
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from frametools.backends.fused.blockwise import is_array, is_certain, is_view, shape_of
from frametools.backends.fused.chains import Chain, find_chains, largest_shapes
from frametools.backends.fused.kernels import Kernel, smallest_size
from frametools.backends.fused.repeats import Repeated, find_repeats, take
from frametools.graph import Branch, Graph, Node
from frametools.graph.copying import Copier
from frametools.graph.nodes import uses_of
from frametools.graph.operators import BINARY, UNARY

_REUSING = {*BINARY, *UNARY, abs, operator.abs}


def fuse(graph: Graph) -> Graph:
    pruned = Copier().graph(graph)
    inputs = pruned.inputs
    pruned.prune()
    pruned.inputs = inputs
    return _Fuser(pruned).graph(pruned)


class _Fuser(Copier):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._uses = collections.Counter(graph.uses())
        self._operands = _operands_of(graph.walk())
        self._largest = largest_shapes(graph)
        self._operated_on = _operands_of(
            node for node in graph.walk() if node.op == "call" and node.target in _REUSING
        )

    def nodes(self, nodes: Sequence[Node]) -> list[Node]:
        found = find_chains([node for node in nodes if node.op != "poll"])
        chains = {chain.first: chain for chain in found if self._may_gain(chain)}
        nodes = _without_polls_in(chains, nodes)
        chained = {node for chain in chains.values() for node in chain.nodes}
        groups = {node: group for group in find_repeats(nodes, chained) for node in group}
        computed: dict[Node, Node] = {}  # the list of a group's results, by its first node
        block: list[Node] = []
        temporaries: dict[Node, None] = {}  # that wait for their user
        for node in nodes:
            if node in chains:
                self._splice_chain(chains[node], _Boxes(self, block, temporaries))
            elif node in groups:
                boxes, first = _Boxes(self, block, temporaries), groups[node][0]
                if node is first:
                    repeated = Repeated(groups[node])
                    computed[first] = _call(block, repeated, *boxes.peek(block, repeated.inputs))
                self._splice([node], _call(block, take, computed[first]), boxes)
            elif node not in chained:
                block.append(self.node(node))
            for used in uses_of(node):
                temporaries.pop(used, None)
            if self._is_temporary(node):
                temporaries[node] = None
        return block

    def _is_temporary(self, node: Node) -> bool:
        """Whether NumPy may reuse its memory for the result of its one user."""
        is_unheld = self._uses[node] == 1 and not (node.name or node.writes or is_view(node))
        return is_unheld and is_array(node) and node in self._operated_on

    def _may_gain(self, chain: Chain) -> bool:
        arrays = [node for node in (chain.first, *chain.first.operands) if is_array(node)]
        if len(chain.nodes) == 1 and (
            not is_certain(chain.first) or any(map(self._is_temporary, arrays[1:]))
        ):
            return False  # the test of a small array's size would show, and NumPy may need no new array
        bounds = [self._largest.get(array) for array in arrays]
        return any(shape is None or math.prod(shape) >= smallest_size(chain) for shape in bounds)

    def _outputs(self, nodes: list[Node]) -> list[Node]:
        uses = _operands_of(nodes)
        return [node for node in nodes if self._uses[node] > uses[node]]

    def _splice_chain(self, chain: Chain, boxes: _Boxes) -> None:
        block, members = boxes.block, set(chain.nodes)
        inputs = [each for each in _operands_of(chain.nodes) if each not in members]
        kernel = Kernel(chain, inputs, self._outputs(chain.nodes))
        attempt = block if is_certain(chain.first) else []
        tried = _call(attempt, kernel, *boxes.peek(attempt, inputs))
        if attempt is not block:
            # Their sizes multiply to at least the chain's.
            arrays = list(dict.fromkeys(filter(is_array, chain.steps[chain.first].args)))
            gauges = [array for array in arrays if shape_of(array) == shape_of(chain.first)][:1] or arrays
            size = None
            for array in boxes.peek(block, gauges):
                factor = _call(block, "size", array, op="attribute")
                size = factor if size is None else _call(block, operator.mul, size, factor)
            is_large = _call(block, operator.ge, size, smallest_size(chain))
            (tried,) = _branch(block, is_large, Graph(nodes=attempt, outputs=[tried]), Graph(outputs=[None]))
        self._splice(chain.nodes, tried, boxes)

    def _splice(self, nodes: list[Node], tried: Node, boxes: _Boxes) -> None:
        """Runs the nodes unless `tried` is a list of their outputs."""
        block, outputs = boxes.block, self._outputs(nodes)
        operands = _operands_of(nodes)
        fallback = [self._unbox(node, box) for node, box in boxes.of.items() if node in operands]
        fallback += [self.node(node) for node in nodes]
        success: list[Node] = []
        for node, box in boxes.of.items():
            if node in operands:
                _call(success, "clear", box, op="method")
        kept = self._operands  # the others are only returned or carried, so they need no box
        popped = [_call(success, "pop", tried, 0, op="method") for _ in outputs]
        arms = [
            Graph(nodes=arm, outputs=[[v] if n in kept else v for n, v in zip(outputs, values, strict=True)])
            for arm, values in ((success, popped), (fallback, self.value(outputs)))
        ]
        results = dict(zip(outputs, _branch(block, tried, *arms), strict=True))
        self.copies.update(results)
        waiting = {node: box for node, box in boxes.of.items() if node not in operands}
        waiting |= {node: box for node, box in results.items() if node in kept}
        block += [self._unbox(node, box) for node, box in waiting.items()]

    def _unbox(self, node: Node, box: Node) -> Node:
        self.copies[node] = Node("method", "pop", (box,), info=node.info, name=node.name)
        return self.copies[node]


class _Boxes:
    """Puts each temporary in a list of its own, at the end of a block."""

    def __init__(self, copier: Copier, block: list[Node], temporaries: dict[Node, None]) -> None:
        self._copier = copier
        self.block = block
        self.of = {node: _call(block, list, (copier.value(node),)) for node in temporaries}

    def peek(self, block: list[Node], nodes: list[Node]) -> list[Node]:
        return [
            _call(block, operator.getitem, self.of[node], 0) if node in self.of else self._copier.value(node)
            for node in nodes
        ]


def _without_polls_in(chains: dict[Node, Chain], nodes: Sequence[Node]) -> list[Node]:
    """A chain is one operation, and has nowhere to poll."""
    kept, end = [], None
    for node in nodes:
        end = chains[node].nodes[-1] if node in chains else end
        if end is None or node.op != "poll":
            kept.append(node)
        if node is end:
            end = None
    return kept


def _operands_of(nodes: Iterable[Node]) -> collections.Counter[Node]:
    """In order, with how often each is used."""
    return collections.Counter(operand for node in nodes for operand in node.operands)


def _call(block: list[Node], target: Any, *args: Any, op: Any = "call") -> Node:
    block.append(Node(op, target, args))
    return block[-1]


def _branch(block: list[Node], test: Node, then: Graph, otherwise: Graph) -> list[Node]:
    results = [Node("result") for _ in then.outputs]
    block.append(Branch("branch", args=(test,), then=then, otherwise=otherwise, results=results))
    return results
