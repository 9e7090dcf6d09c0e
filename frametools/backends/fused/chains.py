"""Finds the runs of nodes that could go a block at a time. Traced shapes guide this, but prove nothing."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from frametools.backends.fused.blockwise import (
    BlockOperation,
    StepKind,
    dtype_of,
    is_array,
    is_basic_index,
    is_bookkeeping,
    is_view,
    operation_of,
    shape_of,
)
from frametools.graph import Certainty, Graph, Node


@dataclass
class Chain:
    """Consecutive nodes. The `steps` run in blocks, and a last node may `store` one in a slice.

    The others are views, scalars and smaller arrays. They need no step, so they run first, and whole.
    """

    nodes: list[Node] = field(default_factory=list)
    steps: dict[Node, BlockOperation] = field(default_factory=dict)
    store: Node | None = None

    @property
    def first(self) -> Node:
        """The step whose shape the blocks divide."""
        return self.nodes[0]


def find_chains(nodes: Sequence[Node]) -> Iterator[Chain]:
    start = 0
    while start < len(nodes):
        operation = operation_of(nodes[start])
        if operation is None or operation.in_place:
            start += 1
            continue
        chain = Chain([nodes[start]], {nodes[start]: operation})
        shape = shape_of(operation.args[0] if operation.kind is StepKind.ROWS else chain.first)
        for index in range(start + 1, len(nodes)):
            if chain.store is not None or not _extend(chain, nodes[index], shape):
                break
        while chain.nodes[-1] not in chain.steps and chain.nodes[-1] is not chain.store:
            chain.nodes.pop()
        start += len(chain.nodes)
        yield chain


def _extend(chain: Chain, node: Node, shape: tuple[int, ...]) -> bool:
    inner = [operand for operand in node.operands if operand in chain.steps]
    operation = operation_of(node)
    if operation is None:
        if inner and _is_store(node, inner):
            chain.store = node
        elif inner or not is_bookkeeping(node):
            return False
    elif operation.in_place and node.args[0] not in chain.steps:
        return False
    elif operation.kind is StepKind.ROWS:
        if not inner and shape_of(operation.args[0]) != shape:
            return False
        chain.steps[node] = operation
    elif inner:
        own = shape_of(node)
        if any(len(shape_of(step)) != len(own) for step in inner) or own[0] != shape[0]:
            return False
        if math.prod(own) > math.prod(shape):
            return False
        chain.steps[node] = operation
    elif shape_of(node) == shape:
        chain.steps[node] = operation
    elif not _broadcasts(shape_of(node), shape):
        return False
    chain.nodes.append(node)
    return True


def _is_store(node: Node, inner: list[Node]) -> bool:
    if node.op != "call" or node.target is not operator.setitem:
        return False
    array, index, value = node.args
    return (
        inner == [value] and is_array(array) and is_basic_index(index) and dtype_of(array) == dtype_of(value)
    )


def _broadcasts(small: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    pairs = zip(reversed(small), reversed(shape), strict=False)
    return len(small) <= len(shape) and all(size in (1, full) for size, full in pairs)


def largest_shapes(graph: Graph) -> dict[Node, tuple[int, ...]]:
    """Bounds on the arrays' shapes, where any is known. A slice in a loop is no larger than its array."""
    known: dict[Node, tuple[int, ...]] = {}
    for node in itertools.chain.from_iterable((*each.operands, each) for each in graph.walk()):
        if node in known or node.info is None or not is_array(node):
            continue
        arrays = [operand for operand in node.operands if is_array(operand)]
        if node.info.certainty is Certainty.SHAPE:
            known[node] = node.info.shape
        elif not arrays or not all(array in known for array in arrays):
            continue
        elif is_view(node):
            whole = known[node.args[0]]
            known[node] = whole[::-1] if node.op == "attribute" else _indexed(whole, node.args[1])
        elif (operation := operation_of(node)) is not None and operation.kind is not StepKind.ROWS:
            axes = itertools.zip_longest(*(reversed(known[array]) for array in arrays), fillvalue=1)
            known[node] = tuple(map(max, axes))[::-1]
    return known


def _indexed(shape: tuple[int, ...], index: object) -> tuple[int, ...]:
    parts = index if isinstance(index, tuple) else (index,)
    skipped = len(shape) - sum(part is not None and part is not Ellipsis for part in parts)
    sizes, result = iter(shape), []
    for part in parts:
        if part is None:
            result.append(1)
        elif part is Ellipsis:
            result += itertools.islice(sizes, skipped)
        elif type(part) is slice:
            result.append(next(sizes))
        else:
            next(sizes)  # An integer drops its axis.
    return (*result, *sizes)
