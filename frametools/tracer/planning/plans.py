"""What an attempt at a segment is given: what is asked for, and what earlier attempts have shown."""

from __future__ import annotations

import enum
import math
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from types import CodeType

from frametools.errors import GraphBreak
from frametools.guards import Guard, Source
from frametools.location import SourceLocation

LoopKey = tuple[CodeType, int]  # the offset is that of its header
NOWHERE: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Request:
    """What is asked of a capture. It is the same for each attempt."""

    whole: bool  # A break is an error, as with `fullgraph`.
    in_pieces: bool = False  # The segment ends at a hazard.
    level: int = 2  # of the nodes that the back end takes
    has_safepoints: bool = False  # The back end takes those too.
    watches_loops: bool = False  # They cost it so little that a loop may rely on them.
    is_mid_loop: bool = False  # It starts at a loop's header, and nothing else holds the stack's iterators.
    deadline: float = math.inf  # by `time.thread_time`, after which the capture is given up
    is_brief: bool = False  # It is given up after a few steps too, as the specialiser can do better.


@dataclass
class Lessons:
    """What earlier traces of one function have shown. Each capture starts from these, and adds to them."""

    dynamic: frozenset[Source] = frozenset()  # scalars and shapes that keep changing
    boundaries: frozenset[int] = frozenset()  # loop headers at which segments end
    too_big: set[CodeType] = field(default_factory=set)  # functions that went over the budget when inlined
    steps: int = 0  # the work of all its traces so far


class Fold(enum.IntEnum):
    """The ways to trace `sum` or the like of a generator expression, from the best."""

    RUNNING = 0
    COLLECTED = 1
    UNROLLED = 2


class Writes(enum.IntEnum):
    """What becomes of a write to an existing object outside any region, in the order of trying."""

    PUT_OFF = 0  # until the graph has run
    AS_NODES = 1
    PUT_OFF_FOR_GOOD = 2


class ShortLoops(enum.IntEnum):
    """What becomes of a loop that could be either a region or unrolled, in the order of trying."""

    REGIONS = 0
    UNROLLED = 1
    REGIONS_FOR_GOOD = 2


@dataclass(frozen=True)
class Ending:
    """Why a segment ends before the function does, and what happens there."""

    cause: GraphBreak | None = None  # None if the segment ends without a break
    # The next instruction runs as real bytecode, and so do those at these offsets. None means that nothing
    # does, and that the next segment follows at once.
    real: Container[int] | None = NOWHERE
    is_in_callee: bool = False  # The cause lies in what the next instruction calls, which is compiled alone.
    raises: str = ""  # the exception that the function is known to end with
    guards: tuple[Guard, ...] = ()  # the guards under which it raises that


NO_BREAK = Ending(real=None)


@dataclass(frozen=True)
class Plan:
    """How to make one attempt. Only `next_plan` makes another from it."""

    dynamic: frozenset[Source] = frozenset()
    boundaries: frozenset[int] = frozenset()
    stop: int | None = None  # the cut at which the segment ends
    ending: Ending = NO_BREAK  # what happens there
    copies_inputs: bool = False  # The trace writes to an input array, so it works on copies.
    uses_regions: bool = True
    short_loops: ShortLoops = ShortLoops.REGIONS
    wanted_at: SourceLocation | None = None  # where the constant is needed for which they are unrolled
    writes: Writes = Writes.PUT_OFF
    follows_lists: bool = False  # Loops carry the length and the last item of each list that they append to.
    follows_handlers: bool = False  # There is a safepoint wherever what a handler would find has changed.
    forced: frozenset[LoopKey] = frozenset()  # loops that can't be unrolled
    # Each loop that is unrolled comes with the reason, unless that is by choice.
    unrolled: Mapping[LoopKey, GraphBreak | None] = field(default_factory=dict)
    forks: frozenset[LoopKey] = frozenset()  # loops after which the segment ends, in several ways
    folds: Mapping[CodeType, Fold] = field(default_factory=dict)  # generator expressions that need a region
