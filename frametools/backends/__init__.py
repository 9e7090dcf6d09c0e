"""Back ends: what turns a graph into something to call."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any

from frametools.backends.coverage import Coverage, Sponsor
from frametools.bugs import BugReporter
from frametools.forking import import_whole
from frametools.graph import Graph
from frametools.graph.to_function import to_function
from frametools.guards.shelter import sheltered
from frametools.native.system.room import TOO_LITTLE_ROOM, has_room

Compiled = Callable[..., tuple[Any, ...]]  # from the graph's inputs to its outputs
Backend = Callable[[Graph, Sequence[Any]], Compiled]
_ROOM_TO_IMPORT = 1 << 25  # bytes, several times what a back end's own modules take

# The first import of a sub-package binds its name here. That must happen before the functions of the same
# names are defined below, or it would replace them. The sub-packages' own `__init__` are empty, so NumPy
# isn't loaded.
importlib.import_module("frametools.backends.fused")
importlib.import_module("frametools.backends.llvm")


def eager(graph: Graph, example_inputs: Sequence[Any]) -> Compiled:
    """The graph as plain Python."""
    return to_function(graph)


def fused(graph: Graph, example_inputs: Sequence[Any]) -> Compiled:
    """Elementwise chains in cache-sized blocks, on threads. The results are those of `eager`, bit for bit."""
    has_arrays = any(node.info is not None and node.info.is_array for node in graph.walk())
    if not has_arrays or not has_room(_ROOM_TO_IMPORT):
        return to_function(graph)
    return to_function(import_whole("frametools.backends.fused.fusion").fuse(graph))


@sheltered
def llvm(
    graph: Graph,
    example_inputs: Sequence[Any],
    nogil: bool = False,
    sponsor: Sponsor | None = None,
    bugs: BugReporter | None = None,
) -> Compiled:
    """Machine code with NumPy's exact results. It is compiled when it is first called."""
    if not has_room(_ROOM_TO_IMPORT):
        plain = to_function(graph)
        vars(plain)["coverage"] = Coverage.of_nothing(graph, TOO_LITTLE_ROOM)
        return plain
    module = import_whole("frametools.backends.llvm.runner")
    runner: Compiled = module.Runner(graph, nogil, sponsor, bugs or BugReporter())
    return runner


for _each in eager, fused, llvm:
    vars(_each)["graph_level"] = 2
