import ast
import operator

import numpy as np
import pytest

import frametools
from frametools.graph import Graph, Node
from tests.differential import Picture


def run(graph, *inputs):
    namespace = {}
    exec(source := graph.to_python(), namespace)
    return namespace[ast.parse(source).body[-1].name](*inputs)


def layer(x, w):
    hidden = np.maximum(x @ w, 0)
    hidden[:, 0] *= 2
    return hidden[hidden > 1].sum()


def test_the_listing_has_a_line_for_each_node_with_its_type_and_place():
    line = layer.__code__.co_firstlineno
    rows = [
        row.split()
        for row in str(frametools.trace(layer, np.ones((2, 3)), np.ones((3, 4))).graph).split("\n")
    ]
    assert " ".join(rows[0]) == "graph layer(x: float64[2, 3], w: float64[3, 4]):"
    assert " ".join(rows[1]) == f"t = x @ w # float64[2, 4] test_printing.py:{line + 1}"
    assert rows[-3][-2:] == ["float64[?]", f"test_printing.py:{line + 3}"]


def test_the_source_reads_like_the_program():
    graph = frametools.trace(layer, np.ones((2, 3)), np.ones((3, 4))).graph
    assert graph.to_python().splitlines() == [
        "import numpy as np",
        "",
        "",
        "def layer(x, w):",
        "    hidden = np.maximum(x @ w, 0)",
        "    hidden[:, 0] *= 2",
        "    return (hidden[hidden > 1].sum(),)",
    ]
    assert run(graph, np.ones((2, 3)), np.ones((3, 4))) == (30,)


def test_regions_print_and_run():
    def clipped_sum(a):
        low = high = a[0] * 0
        for i in range(len(a)):
            if a[i] > 0:
                low, high = high, low + a[i]
            else:
                a[i] = 0
        return low, high

    a = np.sin(np.arange(500))
    graph = frametools.trace(clipped_sum, a).graph
    for text in (str(graph), graph.to_python()):
        assert "    for " in text and "        if " in text and "        else:" in text
    assert run(graph, a.copy()) == clipped_sum(a)


@pytest.mark.parametrize(
    "constant",
    [
        *(-1, -0.0, float("nan"), -float("inf"), complex(-0.0, float("inf")), 1 << 300, b"\xff", ..., None),
        *("');\nimport os #" * 20, range(3), slice(1, None), [1, (2,)], np.float32(0.1), np.int8, float),
        *(np.dtype(">i2"), np.dtype([("x", "f4", 2)]), np.dtype([("a", "i1"), ("b", "f8")], align=True)),
        np.longdouble(1) / 3,
    ],
    ids=lambda constant: type(constant).__name__,
)
def test_a_constant_is_written_exactly(constant):
    node = Node("call", operator.getitem, ((constant,), 0))
    [found] = run(Graph(nodes=[node], outputs=[node]))
    assert Picture().of(found) == Picture().of(constant)


def test_a_negative_base_keeps_its_brackets():
    x = Node("input", name="x")
    power = Node("call", operator.pow, (-2, x))
    assert run(Graph(inputs=[x], nodes=[power], outputs=[power]), 2) == (4,)


def test_names_are_only_hints():
    inputs = [Node("input", name=name) for name in ("np", "abs", "class", "a); print(1", "é", "np")]
    total = Node("call", np.sum, ([Node("call", abs, (inputs[1],)), *inputs],))
    graph = Graph("<lambda>", inputs=inputs, nodes=[total.args[0][0], total], outputs=[total])
    assert run(graph, *range(6)) == (16,)


def test_a_constant_with_no_spelling_is_named_in_a_comment():
    node = Node("call", lambda: 1)
    assert Graph(nodes=[node], outputs=[node]).to_python().startswith("# Supply ")
