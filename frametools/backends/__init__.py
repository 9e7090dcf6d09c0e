"""Back ends: what turns a graph into something to call."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

from frametools.backends.threads import get_threads
from frametools.graph import Graph
from frametools.graph.to_function import to_function

Compiled = Callable[..., tuple[Any, ...]]  # from the graph's inputs to its outputs
Backend = Callable[[Graph, Sequence[Any]], Compiled]

# The first import of a sub-package binds its name here. That must happen before `fused` is defined below,
# or it would replace the function. The sub-package's own `__init__` is empty, so NumPy isn't loaded.
importlib.import_module("frametools.backends.fused")


def eager(graph: Graph, example_inputs: Sequence[Any]) -> Compiled:
    """The graph as plain Python."""
    return to_function(graph)


def fused(graph: Graph, example_inputs: Sequence[Any]) -> Compiled:
    """Elementwise chains in cache-sized blocks, on threads. The results are those of `eager`, bit for bit."""
    if not any(node.info is not None and node.info.is_array for node in graph.walk()):
        return to_function(graph)
    from frametools.backends.fused.fusion import fuse

    return to_function(fuse(graph))


def numba(graph: Graph, example_inputs: Sequence[Any]) -> Compiled:
    """Machine code from numba, or `eager` and a warning if numba refuses the graph."""
    from frametools.backends.to_numba import Jitted

    return Jitted(graph)


_BY_NAME: dict[str, Backend] = {"eager": eager, "fused": fused, "numba": numba}


def resolve(backend: str | Backend) -> Backend:
    """The back end of that name, or the callable itself."""
    if callable(backend):
        return backend
    if not isinstance(backend, str):
        raise TypeError(
            f"backend must be a name or a callable (graph, example_inputs), not {type(backend).__name__}"
        )
    if backend not in _BY_NAME:
        raise ValueError(f"unknown backend {backend!r}: choose from {', '.join(map(repr, _BY_NAME))}")
    if backend == "numba" and importlib.util.find_spec("numba") is None:
        raise ImportError("backend='numba' needs numba: pip install 'frametools[numba]'", name="numba")
    if backend == "fused":
        get_threads()  # a bad setting should raise here, not half way through a graph
    return _BY_NAME[backend]
