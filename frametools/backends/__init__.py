"""Back ends: what turns a graph into something to call."""

from __future__ import annotations

import functools
import importlib.util
import math
from collections.abc import Callable, Sequence
from typing import Any

from frametools.arrays.loaded import has_numpy_2
from frametools.backends.payoff import choose
from frametools.backends.threads import get_threads
from frametools.graph import Certainty, Graph
from frametools.graph.to_function import to_function

Compiled = Callable[..., tuple[Any, ...]]  # from the graph's inputs to its outputs
Backend = Callable[[Graph, Sequence[Any]], Compiled]
_LARGE = 4096  # elements

# The first import of a sub-package binds its name here. That must happen before the functions of the same
# names are defined below, or it would replace them. The sub-packages' own `__init__` are empty, so NumPy
# isn't loaded.
importlib.import_module("frametools.backends.fused")
importlib.import_module("frametools.backends.llvm")


def _prepare_memory(graph: Graph) -> None:
    """A graph frees large arrays in another order than the program did, which must not cost page faults."""
    infos = [node.info for node in graph.walk() if node.info is not None and node.info.is_array]
    if any(info.certainty < Certainty.SHAPE or math.prod(info.shape) >= _LARGE for info in infos):
        from frametools.native.foreign import settle_allocator

        settle_allocator()


def eager(graph: Graph, example_inputs: Sequence[Any]) -> Compiled:
    """The graph as plain Python."""
    _prepare_memory(graph)
    return to_function(graph)


def fused(graph: Graph, example_inputs: Sequence[Any]) -> Compiled:
    """Elementwise chains in cache-sized blocks, on threads. The results are those of `eager`, bit for bit."""
    if not any(node.info is not None and node.info.is_array for node in graph.walk()):
        return to_function(graph)
    from frametools.backends.fused.fusion import fuse

    _prepare_memory(graph)
    return to_function(fuse(graph))


def llvm(graph: Graph, example_inputs: Sequence[Any]) -> Compiled:
    """Machine code with NumPy's exact results. It is compiled when it is first called."""
    from frametools.backends.llvm.runner import Runner

    return Runner(graph)


def auto(graph: Graph, example_inputs: Sequence[Any]) -> Compiled:
    """The best back end that is installed, for work that is likely to repay it."""
    if not has_numpy_2() or not has_llvm():
        return fused(graph, example_inputs)
    _prepare_memory(graph)
    return choose(graph, functools.partial(llvm, graph, ()))


numba = llvm
for _each in auto, eager, fused, llvm:
    vars(_each)["graph_level"] = 2
_BY_NAME: dict[str, Backend] = {"auto": auto, "eager": eager, "fused": fused, "llvm": llvm, "numba": llvm}


def graph_level(backend: Backend) -> int:
    """Which kinds of node it takes. docs/backends.md lists those of each level."""
    level: int = getattr(backend, "graph_level", 1)
    return level


def has_llvm() -> bool:
    return all(importlib.util.find_spec(name) is not None for name in ("llvmlite", "numpy"))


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
    if _BY_NAME[backend] is llvm and not has_llvm():
        raise ImportError(
            f"backend={backend!r} needs llvmlite and NumPy: pip install 'frametools[llvm]'", name="llvmlite"
        )
    if backend != "eager":
        get_threads()  # a bad setting should raise here, not half way through a graph
    return _BY_NAME[backend]
