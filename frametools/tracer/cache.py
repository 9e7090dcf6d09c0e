"""What one compiled function has learnt."""

from __future__ import annotations

import itertools
import logging
import os
import threading
import weakref
from dataclasses import dataclass
from typing import Any

from frametools.backends import Backend
from frametools.errors import GraphBreak
from frametools.graph import Graph
from frametools.guards import GuardSet
from frametools.location import SourceLocation

log = logging.getLogger("frametools")
_caches: weakref.WeakSet[Cache] = weakref.WeakSet()


@dataclass(frozen=True)
class Segment:
    """What is kept of one trace, for the log and for `explain`."""

    function: str
    location: SourceLocation  # where it starts
    graph: Graph
    guards: GuardSet
    effects: list[str]
    ends_with: GraphBreak | None
    retraced_because: list[str]
    is_whole: bool


class Cache:
    """All that one compiled function has learnt, about itself and about callees compiled on their own."""

    def __init__(self, name: str, backend: Backend, fullgraph: bool) -> None:
        self.name, self.backend, self.fullgraph = name, backend, fullgraph
        self.lock = threading.RLock()
        _caches.add(self)
        self.programs: dict[tuple[int, int], Any] = {}  # by the ids of code and globals
        self.has_warned = False
        self.hit_counter = itertools.count()  # `next` is atomic, and `+=` is not
        self.hits_cleared = self.misses = 0
        self.segments: list[Segment] = []
        self.breaks: dict[object, GraphBreak] = {}

    @property
    def hits(self) -> int:
        return int(repr(self.hit_counter).removeprefix("count(")[:-1]) - self.hits_cleared

    def clear(self) -> None:
        with self.lock:
            self.hits_cleared += self.hits
            self.misses = 0
            self.segments, self.breaks = [], {}
            for program in self.programs.values():
                program.clear()

    def note_break(self, cause: GraphBreak) -> None:
        """A break inside a callee is met twice: inlined, and when the callee is compiled on its own."""
        key = cause.location, cause.kind
        if key not in self.breaks:
            self.breaks[key] = cause
            log.debug("%s: break: %s", self.name, cause)


def _renew_locks() -> None:
    """The thread that held one may not exist in a forked child."""
    for cache in list(_caches):
        cache.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
