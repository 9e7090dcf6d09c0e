"""What earlier traces, and earlier attempts at one trace, have shown."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from types import CodeType

from frametools.errors import GraphBreak
from frametools.guards import Source
from frametools.tracer.planning.breaks import Restart

LoopKey = tuple[CodeType, int]  # the offset is that of its header


class Fold(enum.IntEnum):
    """The ways to trace `sum` or the like of a generator expression, from the best. See folds.py."""

    RUNNING = 0
    COLLECTED = 1
    UNROLLED = 2


@dataclass
class Lessons:
    """What earlier traces of one function have shown."""

    dynamic: set[Source] = field(default_factory=set)  # scalars and shapes that keep changing
    boundaries: set[int] = field(default_factory=set)  # loop headers at which segments end
    too_big: set[CodeType] = field(default_factory=set)  # functions that went over the budget when inlined
    steps: int = 0  # the work of all its traces so far


@dataclass
class Plan:
    """How to make one attempt at a segment. Tracing is repeatable, so going back means starting again."""

    lessons: Lessons
    whole: bool  # a break is an error, as with `fullgraph`
    is_threaded: bool = False  # other threads are alive, so the segment ends at a hazard; see sharing.py
    has_full_graphs: bool = False  # the back end takes the nodes of level 2
    stop: int | None = None  # the step before which the segment ends
    copies_inputs: bool = False  # the trace writes to an input array, so it works on copies
    uses_regions: bool = True
    compiles_callee: bool = False  # the break at `stop` lies inside an inlined call
    has_effect_nodes: bool = False  # writes to objects go into the graph outside regions too
    forced: set[LoopKey] = field(default_factory=set)  # loops that can't be unrolled
    # Each loop that is unrolled comes with the reason, unless that is by choice.
    unrolled: dict[LoopKey, GraphBreak | None] = field(default_factory=dict)
    forks: set[LoopKey] = field(default_factory=set)  # loops after which the segment ends, in several ways
    folds: dict[CodeType, Fold] = field(default_factory=dict)  # generator expressions that need a region
    follows_lists: bool = False  # loops carry the length and the last item of each list that they append to

    def insist_on_region(self, key: LoopKey) -> None:
        """Starts again to make a region of a loop that is being unrolled, unless that has been tried."""
        if (
            self.has_full_graphs
            and self.uses_regions
            and key not in self.forced
            and not self.unrolled.get(key)
        ):
            self.forced.add(key)
            self.unrolled.pop(key, None)
            raise Restart
