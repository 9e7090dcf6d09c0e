import gc
import weakref

import numpy as np
import pytest

import frametools
from frametools.dispatch.choosing import choose
from tests.processes import output_of


def test_scalar_code_loads_no_numpy():
    program = """
import sys, frametools
@frametools.compile(backend="fused")
def total(n):
    s = 0
    for i in range(n):
        s += i
    return s
print(total(1000), "numpy" in sys.modules, "llvmlite" in sys.modules)
"""
    assert output_of("-c", program).split() == ["499500", "False", "False"]


@pytest.mark.parametrize("name", ["eager", "fused", "llvm"])
def test_the_graph_is_unchanged_and_no_array_is_kept(name, tiny):
    def f(x):
        x[1:]
        for _ in range(100):
            x = x * 0.5 + 1
        return x

    x = np.ones(1000)
    graph = frametools.trace(f, x).graph
    before = str(graph)
    compiled = choose(name, False).compile_graph(graph, [x])
    (result,) = compiled(x)
    assert np.array_equal(result, f(x)) and str(graph) == before
    references = weakref.ref(x), weakref.ref(result)
    del x, result
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_the_fused_package_does_not_hide_the_function():
    program = """
import frametools.backends.fused.fusion
from frametools.backends import fused
from frametools.dispatch.choosing import choose
print(fused is choose("fused", False).compile_graph)
"""
    assert output_of("-c", program).strip() == "True"
