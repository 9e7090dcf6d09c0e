import operator

import numpy as np
import pytest

from frametools.graph import Branch, Certainty, Graph, Loop, Node, ValueInfo, map_nodes, nodes_in


@pytest.mark.parametrize(
    ("info", "text"),
    [
        (ValueInfo(np.ndarray, np.dtype("f4"), (2, 3)), "float32[2, 3]"),
        (ValueInfo(np.ndarray, np.dtype("f4"), (2, 3), Certainty.TYPE), "float32[?, ?]"),
        (ValueInfo(np.ndarray, np.dtype("f4"), (2, 3), Certainty.NOTHING), "?"),
        (ValueInfo(int), "int"),
    ],
)
def test_a_value_prints_only_what_is_certain(info, text):
    assert str(info) == text


def test_nodes_are_found_and_replaced_at_any_depth():
    a, b, c = (Node("input", name=name) for name in "abc")
    nested = ([a, (slice(b, None),)], {"key": c}, 1)
    assert nodes_in(nested) == [a, b, c]
    assert map_nodes(lambda node: node.name, nested) == (["a", (slice("b", None),)], {"key": "c"}, 1)


def test_pruning_drops_only_what_is_quiet_and_unused():
    a, b, unused = (Node("input", name=name) for name in ("a", "b", "unused"))
    dead = Node("call", operator.neg, (unused,), quiet=True)
    needed = Node("call", operator.neg, (b,), quiet=True)
    loud, dead_inside = Node("call", operator.neg, (needed,)), Node("call", abs, (dead,), quiet=True)
    branch = Branch("branch", args=(a,), then=Graph(nodes=[loud, dead_inside]))
    loop = Loop("loop", args=(0, 3, 1), body=Graph(inputs=[Node("input")], nodes=[branch]))
    graph = Graph(inputs=[a, b, unused], nodes=[dead, needed, loop])
    graph.prune()
    assert list(graph.walk()) == [needed, loop, branch, loud]
    assert graph.inputs == [a, b]
