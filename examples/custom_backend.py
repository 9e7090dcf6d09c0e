"""A back end in 20 lines: it runs a graph node by node, and says which line first makes a NaN."""

import numpy as np

import frametools
from frametools.backends import eager
from frametools.graph import map_nodes


def find_nans(graph, example_inputs):
    if any(node.regions for node in graph.nodes):
        return eager(graph, example_inputs)  # loops run unchecked

    def run(*inputs):
        values = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            args, kwargs = map_nodes(values.get, (node.args, node.kwargs))
            target = node.target if node.op == "call" else getattr(args[0], node.target)
            args = args if node.op == "call" else args[1:]
            value = values[node] = target if node.op == "attribute" else target(*args, **kwargs)
            if isinstance(value, np.ndarray | np.floating) and np.isnan(value).any():
                raise FloatingPointError(f"the first NaN comes from\n{node.location.format()}")
        return tuple(values[node] for node in graph.outputs)

    return run


@frametools.compile(backend=find_nans)
def entropy(counts):
    p = counts / counts.sum()
    return -(p * np.log2(p)).sum()


np.seterr(all="ignore")
print("entropy:", entropy(np.array([2.0, 1.0, 1.0])))
try:
    entropy(np.array([2.0, 2.0, 0.0]))
except FloatingPointError as error:
    print(error, end="")
