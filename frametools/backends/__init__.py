"""Back ends: what turns a graph into something to call."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any

from frametools.graph import Certainty, Graph
from frametools.graph.to_function import to_function
from frametools.guards.shelter import sheltered

Compiled = Callable[..., tuple[Any, ...]]  # from the graph's inputs to its outputs
Backend = Callable[[Graph, Sequence[Any]], Compiled]
_LARGE = 4096  # elements

# The first import of a sub-package binds its name here. That must happen before the functions of the same
# names are defined below, or it would replace them. The sub-packages' own `__init__` are empty, so NumPy
# isn't loaded.
importlib.import_module("frametools.backends.fused")
importlib.import_module("frametools.backends.llvm")


def prepare_memory(graph: Graph) -> None:
    """A graph frees large arrays in another order than the program did, which must not cost page faults."""
    infos = [node.info for node in graph.walk() if node.info is not None and node.info.is_array]
    if any(info.certainty < Certainty.SHAPE or math.prod(info.shape) >= _LARGE for info in infos):
        from frametools.native.system.foreign import settle_allocator

        settle_allocator()


def eager(graph: Graph, example_inputs: Sequence[Any]) -> Compiled:
    """The graph as plain Python."""
    prepare_memory(graph)
    return to_function(graph)


def fused(graph: Graph, example_inputs: Sequence[Any]) -> Compiled:
    """Elementwise chains in cache-sized blocks, on threads. The results are those of `eager`, bit for bit."""
    if not any(node.info is not None and node.info.is_array for node in graph.walk()):
        return to_function(graph)
    from frametools.backends.fused.fusion import fuse

    prepare_memory(graph)
    return to_function(fuse(graph))


@sheltered
def llvm(graph: Graph, example_inputs: Sequence[Any]) -> Compiled:
    """Machine code with NumPy's exact results. It is compiled when it is first called."""
    from frametools.backends.llvm.runner import Runner

    return Runner(graph)


for _each in eager, fused, llvm:
    vars(_each)["graph_level"] = 2
