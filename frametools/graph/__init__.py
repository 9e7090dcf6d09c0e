"""Array and scalar work as a graph, and that graph as Python.

`nodes.py` and `graph.py` are the model. `emit.py` makes a syntax tree of it, which `printing.py` shows and
`to_function.py` compiles.
"""

from frametools.graph.graph import Branch, Errstate, Graph, Loop
from frametools.graph.nodes import Certainty, Node, Origin, ValueInfo, map_nodes, nodes_in

__all__ = [
    "Branch",
    "Certainty",
    "Errstate",
    "Graph",
    "Loop",
    "Node",
    "Origin",
    "ValueInfo",
    "map_nodes",
    "nodes_in",
]
