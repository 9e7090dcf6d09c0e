"""Finds the numbers that can go straight into the variable that a loop carries them in.

Without this, `total += x` in a branch would be copied three times on its way to the next pass.
"""

from __future__ import annotations

from frametools.graph.nodes import Compound, Node, Region, nodes_in, outside_loops, uses_of
from frametools.graph.operators import INPLACE


def variable_heirs(graph: Region) -> dict[Node, Node]:
    """Maps such a node to the input of the loop's body whose variable it takes over."""
    heirs: dict[Node, Node] = {}
    for loop in (node for node in graph.walk() if node.op == "loop"):
        (body,) = loop.regions
        for index, (parameter, output) in enumerate(zip(body.inputs[1:], body.outputs, strict=True)):
            # An exit that gives no value keeps what the variable held when the pass began.
            if not any(node.op == "exit" and node.args[index] is ... for node in outside_loops(body.nodes)):
                _pass_on(body, output, parameter, heirs)
    return heirs


def _pass_on(region: Region, value: object, parameter: Node, heirs: dict[Node, Node]) -> None:
    if not isinstance(value, Node) or value in heirs or value.info is None or value.info.is_array:
        return
    if parameter in nodes_in(region.outputs):
        return
    for node in reversed(region.nodes):
        if node is value:
            # `a += b` is written as `v = a` and then `v += b`, which would spoil a `b` that reads `v`.
            if node.target not in INPLACE or node.args[0] is parameter:
                heirs[value] = parameter
            return
        if isinstance(node, Compound) and node.op == "branch" and value in node.results:
            heirs[value], index = parameter, node.results.index(value)
            for arm in (arm for arm in node.regions if not arm.is_cut_short):
                _pass_on(arm, arm.outputs[index], parameter, heirs)
            return
        if parameter in uses_of(node):
            return
