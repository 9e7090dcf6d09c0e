"""What one compiled function has learnt."""

from __future__ import annotations

import itertools
import logging
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from frametools.backends.coverage import Coverage
from frametools.dispatch.auto import is_large
from frametools.dispatch.choosing import Choice
from frametools.dispatch.handing_over import Handover
from frametools.dispatch.pacing import Pace
from frametools.errors import GraphBreak
from frametools.forking import call_holding, import_whole
from frametools.graph import Graph, Node
from frametools.guards import GuardSet
from frametools.guards.shelter import sheltered
from frametools.location import SourceLocation
from frametools.machine.llvm.jit import free_dead_code

log = logging.getLogger("frametools")


@dataclass(frozen=True)
class SegmentRecord:
    """What is kept of one trace, for the log and for `explain`."""

    function: str
    location: SourceLocation  # where it starts
    graph: Graph
    guards: GuardSet
    effects: list[str]
    ends_with: GraphBreak | None
    retraced_because: list[str]
    is_whole: bool
    hazard: SourceLocation | None  # where it is split into pieces
    runner: object = None  # what the back end made of the graph

    @property
    def counts_as_graph(self) -> bool:
        return bool(self.graph.nodes) or self.is_whole

    @property
    def coverage(self) -> Coverage | None:
        """None unless the graph has been compiled to machine code."""
        found = getattr(self.runner, "coverage", None)
        return found if isinstance(found, Coverage) else None


class Cache:
    """All that one compiled function has learnt, about itself and about callees compiled on their own."""

    def __init__(self, name: str, backend: Choice, fullgraph: bool, whole: Cache | None = None) -> None:
        self.name, self.backend, self.fullgraph = name, backend, fullgraph
        # If there is one, this cache serves its calls that meet a hazard or enter a loop half way.
        self.whole = whole
        self.handover: Handover | None = None
        if backend.pace is not None and not fullgraph:
            self.handover = self._new_handover(backend.pace) if whole is None else whole.handover
        self._pieces: Cache | None = None
        # By process, as a forked child lacks the thread that may have held its parent's.
        self._locks: dict[int, threading.RLock] = {}
        self.codes: dict[tuple[int, int], Any] = {}  # each `CompiledCode`, by the ids of code and globals
        # Counting with `next` is atomic, and with `+=` it is not.
        self.hit_counter, self.miss_counter = itertools.count(), itertools.count()
        self.plain_counter = itertools.count()  # of the calls that `auto` gives straight to plain Python
        self._hits_cleared = self._misses_cleared = 0
        self.segments: list[SegmentRecord] = []
        self.breaks: dict[object, GraphBreak] = {}
        self._loops_around: dict[object, int] = {}

    def _new_handover(self, pace: Pace) -> Handover:
        handover = Handover(self.name, pace, self.backend.bugs)
        handover.has_python_work, handover.has_run_graphs = self._has_python_work, self._has_run_graphs
        handover.import_specialising = _import_specialising
        return handover

    def _nodes(self) -> list[Node]:
        return [node for segment in self.segments for node in segment.graph.walk()]

    def _has_python_work(self) -> bool:
        is_whole = bool(self.segments) and not self.breaks and not any(each.hazard for each in self.segments)
        has_loops = any(node.op == "loop" for node in self._nodes())
        return (has_loops or not is_whole) and not any(map(is_large, self._nodes()))

    def _has_run_graphs(self) -> bool:
        works_on_arrays = any(node.info is not None and node.info.is_array for node in self._nodes())
        return works_on_arrays or any(segment.coverage for segment in self.segments)

    @property
    def costliest_breaks(self) -> list[GraphBreak]:
        """The more loops there are around a break, the more often it is met."""
        breaks, loops = self.breaks.copy(), self._loops_around
        return [breaks[key] for key in sorted(breaks, key=lambda key: -loops.get(key, 0))]

    @property
    def hits(self) -> int:
        return _value_of(self.hit_counter) + _value_of(self.plain_counter) - self._hits_cleared

    @property
    def misses(self) -> int:
        return _value_of(self.miss_counter) - self._misses_cleared

    def pieces(self) -> Cache:
        """Its segments stay out of `cache_info` and `fullgraph`, which tell of the whole function."""
        if self._pieces is None and self.whole is None:
            self._pieces = Cache(self.name, self.backend, fullgraph=False, whole=self)
        return self._pieces or self

    def call_locked(self, function: Callable[[], object]) -> None:
        call_holding(self._locks.setdefault(os.getpid(), threading.RLock()), function)

    @sheltered
    def clear(self) -> None:
        self.call_locked(self._forget)
        free_dead_code()

    def _forget(self) -> None:
        self._hits_cleared += self.hits
        self._misses_cleared += self.misses
        self.segments, self.breaks, self._loops_around = [], {}, {}
        for each in list(self.codes.values()):
            each.clear()
        if self.backend.pace is not None:
            self.backend.pace.start_afresh()
        if self.handover is not None:
            self.handover.start_afresh()
        if self._pieces is not None:
            self._pieces.clear()

    def note_break(self, cause: GraphBreak, loops: int = 0) -> None:
        """Keeps each once. One in a callee is met when inlining it, and when it is compiled on its own."""
        key = cause.location, cause.kind
        self._loops_around[key] = max(loops, self._loops_around.get(key, 0))
        if key not in self.breaks:
            self.breaks[key] = cause
            log.debug("%s: break: %s", self.name, cause)


def _import_specialising() -> ModuleType:
    return import_whole("frametools.dispatch.specialising_importlib_bootstrap")


def _value_of(counter: itertools.count[int]) -> int:
    """Its repr is the only way to read a counter without advancing it."""
    return int(repr(counter).removeprefix("count(")[:-1])
