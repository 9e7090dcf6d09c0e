"""Each reason for which an attempt can fail, and the plan that follows from it.

Tracing changes nothing and is repeatable, so going back means starting again with another plan.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from types import CodeType
from typing import assert_never

from frametools.errors import GraphBreak
from frametools.guards import Source
from frametools.location import SourceLocation
from frametools.tracer.planning.plans import NOWHERE, Ending, Fold, LoopKey, Plan, ShortLoops, Writes


class WritesToAnInput:
    """An operation has to be tried out that writes to an array of the caller's."""


class WritesCantWait:
    """The graph writes to an array of the caller's, and may raise while a write to an object is put off."""


class WritesCantBeNodes:
    """The back end takes no node that writes to an object."""


class ReadsAGrowingList:
    """A loop wants the length or the last item of a list that it appends to."""


class MayRaiseToAHandler:
    """An operation may raise, and the handler would find other values than the last safepoint has."""


class BrokeBesideARegion:
    """No break is allowed, and the values that were needed may be known if loops are unrolled."""


@dataclass(frozen=True)
class NeedsAConstant:
    """Python needs a value that a region may have turned into data, and the back end can't branch on data."""

    location: SourceLocation | None


@dataclass(frozen=True)
class KeepChanging:
    """A loop changes these numbers, so they will differ on the next call."""

    sources: frozenset[Source]


@dataclass(frozen=True)
class CantUnroll:
    loop: LoopKey


@dataclass(frozen=True)
class MustUnroll:
    loop: LoopKey
    refusal: GraphBreak | None  # None if unrolling is merely better


@dataclass(frozen=True)
class ExitsDontMeet:
    """The ways out of this loop can't be joined again in one graph."""

    loop: LoopKey


@dataclass(frozen=True)
class NeedsFold:
    """The generator expression has to be traced in this way, as the better ones have failed."""

    code: CodeType
    way: Fold


@dataclass(frozen=True)
class MustEnd:
    """There is a break, a hazard or an uncaught exception after this cut."""

    cut: int
    ending: Ending


@dataclass(frozen=True)
class CantEnd:
    """The state at this cut holds something that generated code can't build."""

    cut: int
    cause: GraphBreak
    made_at: int | None  # the cut after which the program made it, if that is known


@dataclass(frozen=True)
class LongArrayLoop:
    """A loop that began after this cut is too long to unroll, but its body is worth a segment."""

    cut: int
    cause: GraphBreak
    header: int


Reason = (
    WritesToAnInput
    | WritesCantWait
    | WritesCantBeNodes
    | ReadsAGrowingList
    | MayRaiseToAHandler
    | BrokeBesideARegion
    | NeedsAConstant
    | KeepChanging
    | CantUnroll
    | MustUnroll
    | ExitsDontMeet
    | NeedsFold
    | MustEnd
    | CantEnd
    | LongArrayLoop
)


class Abandon(BaseException):
    """Ends an attempt from wherever its reason turns up. No handler for the traced code's errors takes it."""

    def __init__(self, reason: Reason) -> None:
        self.reason = reason


def next_plan(plan: Plan, reason: Reason) -> Plan:
    """The plan for the attempt after one that failed.

    The plans run out, because each is further on than the last in one of two ways:

    - It has learnt something. A switch has moved on, or a source, loop or generator expression has gone from
      one way of tracing to a later one. A loop goes from unrolled by choice, to forced, to forked or unrolled
      for good. No reason leads back, and a reason is given only while the plan lacks what it asks for. The
      code has only so many of those things. Forced loops are forgotten when the switch for short loops moves
      on, but that happens at most twice.
    - It ends earlier, since an attempt fails before the cut at which it was to stop, or else can't end there.
      A hazard may keep the cut and change only the ending, but it does so once.

    Only a plan that has learnt something may end later than the last.
    """
    match reason:
        case WritesToAnInput():
            return replace(plan, copies_inputs=True)
        case WritesCantWait():
            return replace(plan, writes=Writes.AS_NODES)
        case WritesCantBeNodes():
            return replace(plan, writes=Writes.PUT_OFF_FOR_GOOD)
        case ReadsAGrowingList():
            return replace(plan, follows_lists=True)
        case MayRaiseToAHandler():
            return replace(plan, follows_handlers=True)
        case BrokeBesideARegion():
            return replace(plan, uses_regions=False)
        case NeedsAConstant(location):
            short_loops = ShortLoops(plan.short_loops + 1)
            return replace(plan, short_loops=short_loops, wanted_at=location, forced=frozenset())
        case KeepChanging(sources):
            return replace(plan, dynamic=plan.dynamic | sources)
        case CantUnroll(loop):
            others = {key: refusal for key, refusal in plan.unrolled.items() if key != loop}
            return replace(plan, forced=plan.forced | {loop}, unrolled=others)
        case MustUnroll(loop, refusal):
            return replace(plan, unrolled={**plan.unrolled, loop: refusal})
        case ExitsDontMeet(loop):
            return replace(plan, forks=plan.forks | {loop})
        case NeedsFold(code, way):
            return replace(plan, folds={**plan.folds, code: way})
        case MustEnd(cut, ending):
            return replace(plan, stop=cut, ending=ending)
        case CantEnd(cut, cause, made_at):
            earlier = cut // 2 if made_at is None else min(made_at, cut - 1)
            return replace(plan, stop=earlier, ending=Ending(plan.ending.cause or cause))
        case LongArrayLoop(cut, cause, header) if cut > 0:
            return replace(plan, boundaries=plan.boundaries | {header}, stop=cut, ending=Ending(cause, None))
        case LongArrayLoop(_, cause, header):
            # The segment begins with the loop, so it becomes one pass, up to the header. If even that was too
            # much, it is empty.
            stop = 0 if header in plan.boundaries else None
            return replace(
                plan, boundaries=plan.boundaries | {header}, stop=stop, ending=Ending(cause, NOWHERE)
            )
    assert_never(reason)
