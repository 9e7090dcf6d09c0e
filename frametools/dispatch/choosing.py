"""From the `backend` argument to a back end."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field

from frametools.backends import Backend, eager, fused, llvm
from frametools.bugs import BugReporter
from frametools.dispatch.auto import auto, has_llvm
from frametools.dispatch.pacing import Pace
from frametools.machine.workers.threads import get_threads

_BY_NAME: dict[str, Backend] = {"eager": eager, "fused": fused, "llvm": llvm}
_NAMES = ("auto", *_BY_NAME)


@dataclass(frozen=True)
class Choice:
    """One function's back end."""

    name: str
    compile_graph: Backend
    level: int = 2  # Which kinds of node it takes. docs/speeding-up/backends.md lists those of each level.
    is_built_in: bool = True  # Only then is it given safepoints.
    pace: Pace | None = None  # for `auto`
    bugs: BugReporter = field(default_factory=BugReporter)

    @property
    def watches_loops(self) -> bool:
        """In Python, a safepoint in each pass would make a graph's loop slower than the real bytecode."""
        return self.is_built_in and self.name in ("auto", "llvm")


def choose(backend: str | Backend, nogil: bool) -> Choice:
    name = next((name for name, each in _BY_NAME.items() if each is backend), backend)
    if callable(name):
        label = getattr(name, "__name__", type(name).__name__)
        return Choice(label, name, getattr(name, "graph_level", 1), is_built_in=False)
    if not isinstance(name, str):
        raise TypeError(
            f"backend must be a name or a callable (graph, example_inputs), not {type(name).__name__}"
        )
    if name not in _NAMES:
        raise ValueError(f"unknown backend {name!r}: choose from {', '.join(map(repr, _NAMES))}")
    if name == "llvm" and not has_llvm():
        raise ImportError(
            "backend='llvm' needs llvmlite and NumPy: pip install 'frametools[llvm]'", name="llvmlite"
        )
    if name != "eager":
        get_threads()  # a bad setting should raise here, not half way through a graph
    bugs = BugReporter()
    with_options = functools.partial(llvm, nogil=nogil, bugs=bugs)
    if name == "auto":
        pace = Pace()
        return Choice(name, functools.partial(auto, pace=pace, llvm=with_options), pace=pace, bugs=bugs)
    return Choice(name, with_options if name == "llvm" else _BY_NAME[name], bugs=bugs)
