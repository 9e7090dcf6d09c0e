"""Finds the numbers that can go straight into the variable that a loop carries them in.

Without this, `total += x` in a branch would be copied three times on its way to the next pass.
"""

from __future__ import annotations

from frametools.graph.nodes import Compound, Node, Region, nodes_in
from frametools.graph.operators import INPLACE


def variable_heirs(graph: Region) -> dict[Node, Node]:
    """Maps such a node to the input of the loop's body whose variable it takes over."""
    heirs: dict[Node, Node] = {}
    for loop in (node for node in graph.walk() if node.op == "loop"):
        (body,) = loop.regions
        for place, (parameter, output) in enumerate(zip(body.inputs[1:], body.outputs, strict=True)):
            # An exit that gives no value keeps what the variable held when the pass began.
            if not any(node.op == "exit" and node.args[place] is ... for node in _own_nodes(body)):
                _pass_on(body, output, parameter, heirs)
    return heirs


def _own_nodes(region: Region) -> list[Node]:
    """Those of inner loops are left out."""
    inner = [each for node in region.nodes if node.op != "loop" for each in node.regions]
    return [*region.nodes, *(node for each in inner for node in _own_nodes(each))]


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
            heirs[value], place = parameter, node.results.index(value)
            for arm in (arm for arm in node.regions if not arm.is_cut_short):
                _pass_on(arm, arm.outputs[place], parameter, heirs)
            return
        if parameter in node.operands or any(parameter in each.uses() for each in node.regions):
            return
