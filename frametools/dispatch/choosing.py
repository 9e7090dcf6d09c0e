"""From the `backend` argument to a back end."""

from __future__ import annotations

from frametools.backends import Backend, eager, fused, llvm
from frametools.dispatch.auto import auto, has_llvm
from frametools.machine.workers.threads import get_threads

_BY_NAME: dict[str, Backend] = {"auto": auto, "eager": eager, "fused": fused, "llvm": llvm}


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
    if backend == "llvm" and not has_llvm():
        raise ImportError(
            "backend='llvm' needs llvmlite and NumPy: pip install 'frametools[llvm]'", name="llvmlite"
        )
    if backend != "eager":
        get_threads()  # a bad setting should raise here, not half way through a graph
    return _BY_NAME[backend]


def graph_level(backend: Backend) -> int:
    """Which kinds of node it takes. docs/speeding-up/backends.md lists those of each level."""
    level: int = getattr(backend, "graph_level", 1)
    return level
