"""Keeps compiled code right beside other threads and signal handlers.

A segment reads all that it needs at its start, runs its graph, and writes at its end. That is right if the
program itself goes in that order, and if another thread could have run between its reads and its writes
anyway. Anything else is a *hazard*:

1. An update. `jobs.popleft()` and `counts[key] += 1` read a place and then write it, with no point between
   at which Python would switch threads. The instructions from the read to the write must run for real.
2. A read or an operation that follows a write, as in `waiting[me] = True; if not waiting[other]: ...`. The
   segment would swap the two, so it must end after the write.
3. A break in the middle of an assignment, as in `totals[key] += Decimal(1)`. The whole assignment must run
   for real, for the reason given under 1.
4. A write inside `try` or `with`, or just before. The handler must find it done or not, as the variables say,
   so it runs for real.
5. A point that needs a safepoint and can't have one. safepoints.py says which those are.
6. A read after an operation that may warn, if the program hears of warnings by a hook or a list.

A lock of our own would not do, because the other threads may be running plain Python. Nor would asking
whether there are any, because C code may start one at any time.

So each segment is first traced whole, which is what `cache_info` and `explain` tell of, and notes whether it
met a hazard. If it did, it hands each call to a second cache, whose segments are *pieces*: they end at each
hazard. Locks need nothing more: acquiring or releasing one is a break.
"""

from __future__ import annotations

import types
from typing import NamedTuple

from frametools.bytecode.control import intercepts
from frametools.bytecode.gaps import gap_at, is_a_call
from frametools.frames.classes import is_fixed_type
from frametools.guards.values import MISSING, find_in_class
from frametools.location import SourceLocation
from frametools.tracer.planning.plans import NOWHERE, Ending, Request
from frametools.tracer.planning.reasons import Abandon, MustEnd
from frametools.tracer.state.calls import CallStack
from frametools.tracer.state.cuts import Cuts
from frametools.tracer.state.frame import TracedFrame
from frametools.trackers.core import BreakKind, Tx, unsupported
from frametools.trackers.core.effects import WHOLE
from frametools.trackers.core.mutation import TOP_SCOPE, now
from frametools.trackers.core.settings import may_change_by_a_warning
from frametools.trackers.core.tracker_like import TrackerLike

_STORES = frozenset({"store_item", "store_attr", "store_global", "store_cell"})


class Hazard(NamedTuple):
    """Where a segment has to end if it is a piece."""

    cut: int
    real: frozenset[int] | None  # the offsets that then run for real; None if a segment follows at once
    is_in_callee: bool
    location: SourceLocation


class Hazards:
    """Hears of each read and write of an existing object during one trace, and keeps the first hazard."""

    def __init__(self, tx: Tx, calls: CallStack, cuts: Cuts, request: Request) -> None:
        self.first: Hazard | None = None
        self.data_reads = 0  # how many there have been
        self.starts_in_a_block = self.may_have_warned = False
        self._tx = tx
        self._calls, self._frames, self._cuts, self._request = calls, calls.frames, cuts, request
        # For each object and key, the cut of its first read since threads could last have been switched.
        self._reads: dict[TrackerLike, dict[object, int]] = {}
        self._last_write: int | None = None

    def read(self, owner: TrackerLike, key: object, found: TrackerLike | None) -> None:
        if not self._frames:
            return
        reads_data = key is WHOLE or (found is not None and is_data(found.value))
        is_in_a_loop = any(frame.open_loop for frame in self._frames)
        if reads_data or (is_in_a_loop and self._may_signal(owner, found)):
            self.data_reads += 1
            self.read_in_a_loop()
        # If there is a hook, machine code warns on the spot, and then looks at the data.
        if reads_data and self.may_have_warned and may_change_by_a_warning(self._tx, owner, not is_in_a_loop):
            self.here(can_start_anew=True)
        if self.first is None:
            self._reads.setdefault(owner, {}).setdefault(key, self._cuts.latest)
            if reads_data:
                self._end_after_write()

    def read_in_a_loop(self) -> None:
        if not self._request.watches_loops and any(frame.open_loop for frame in self._frames):
            self.here()

    def read_classes(self, frame: TracedFrame) -> None:
        """Nearly all that is done with an object reads its class, which someone may replace."""
        for operand in frame.stack[-2:]:  # No instruction pushes more variables than two.
            if operand is not None and operand.source is not None and not is_fixed_type(type(operand.value)):
                self.read_in_a_loop()

    def _may_signal(self, owner: TrackerLike, found: TrackerLike | None) -> bool:
        """Whether a loop may be waiting for what is no data: a key or attribute to appear, or other code."""
        if type(owner.value) is types.CellType or any(
            owner is frame.global_scope.unwrap() for frame in self._frames
        ):
            kind = type(None if found is None else found.value)
            # A user's back end keeps the loops that call helpers.
            return self._request.has_safepoints and (kind is types.FunctionType or not is_fixed_type(kind))
        is_a_modules = type(owner.value) is dict and "__name__" in owner.value
        return not is_a_modules and not getattr(owner, "is_of_a_class", False)

    def operation(self) -> None:
        """The graph is to do something that may raise, or take long."""
        self._end_after_write()
        self._end_segment()

    def _end_after_write(self) -> None:
        if self._last_write is None:
            return
        if self._last_write < self._cuts.latest:
            self._note(self._last_write + 1, None)
        else:  # one instruction, such as a call, does both
            self._note(self._cuts.latest, NOWHERE)

    def here(self, can_start_anew: bool = False) -> None:
        """The present instruction can't be in this piece. With `can_start_anew`, it may begin the next."""
        if now.scope != TOP_SCOPE and self._request.in_pieces:
            raise unsupported(BreakKind.SHARED_STATE, "threads and signal handlers would see it go wrong")
        is_split = can_start_anew and self._cuts.latest > 0 and len(self._frames) == 1
        self._note(self._cuts.latest, None if is_split else NOWHERE)
        self._end_segment()

    def write(self, owner: TrackerLike, key: object) -> None:
        if not self._frames:
            return
        if now.scope != TOP_SCOPE:  # The graph makes this write itself. For an attribute, it needs its watch.
            if key is not WHOLE and not self._request.watches_loops:
                self.here()
            return
        self._last_write = self._cuts.latest
        reads = self._reads.get(owner, {})
        cuts = [*reads.values()] if key is WHOLE else [reads[each] for each in (key, WHOLE) if each in reads]
        if cuts:
            # The update may be only a part of an assignment, as in `a[i], a[j] = a[j], a[i]`.
            start = min(*cuts, self._first_read_on_line(self._frames[0]))
            self._note(start, frozenset([*self._cuts.offsets[start:], *_rest_of_assignment(self._frames[0])]))
            self._end_segment()
        if (is_in_a_block := bool(self._calls.catching())) or self.starts_in_a_block:
            self.here(can_start_anew=not is_in_a_block)

    def may_switch_threads(self) -> None:
        """Python code is being called, or NumPy is working on an array and may let go of the GIL."""
        self._reads.clear()
        self._end_segment()

    def finish(self, frame: TracedFrame, goes_on: bool, is_broken: bool) -> None:
        """The trace is over. `frame` is the outermost. It `is_broken` if its next instruction is a break."""
        at = frame.instruction
        if (
            goes_on
            and self._last_write is not None
            and (intercepts(frame.lowered, at.handler) or gap_at(frame.code, at.offset))
        ):
            self._note(self._last_write, NOWHERE, frame)
        if is_broken and (rest := _rest_of_assignment(frame)):
            start = self._first_read_on_line(frame)
            real = frozenset([*self._cuts.offsets[start:], *rest])
            if len(real) > 1:
                self._note(start, real, frame)
        self._end_segment()

    def note_real_instruction(self, cut: int) -> Hazard:
        """The instruction at this cut may let an object die, so a piece leaves it to real bytecode."""
        if self.first is None or cut < self.first.cut:
            self.first = Hazard(cut, frozenset(), True, self._frames[0].location)
        self._end_segment()
        return self.first

    def _first_read_on_line(self, frame: TracedFrame) -> int:
        """The cut of the first read on the outermost frame's present line, or else the present cut."""
        instructions, line = frame.lowered.instructions, frame.instruction.position[0]
        cuts = [cut for reads in self._reads.values() for cut in reads.values()]
        on_line = [cut for cut in cuts if instructions[self._cuts.offsets[cut]].position[0] == line]
        return min(on_line, default=self._cuts.latest)

    def _note(self, cut: int, real: frozenset[int] | None, frame: TracedFrame | None = None) -> None:
        if self.first is None or cut < self.first.cut:
            is_in_callee = real is not None and cut == self._cuts.latest and len(self._frames) > 1
            self.first = Hazard(cut, real, is_in_callee, (frame or self._frames[-1]).location)

    def _end_segment(self) -> None:
        """A read after a write waits for this, since an update that began earlier may yet turn up."""
        if self._request.in_pieces and (hazard := self.first) is not None:
            cause = unsupported(BreakKind.SHARED_STATE, "the order of its reads and writes", hazard.location)
            raise Abandon(MustEnd(hazard.cut, Ending(cause, hazard.real, hazard.is_in_callee)))


def is_data(value: object) -> bool:
    """Functions, classes, modules and descriptors are the program's code, which seldom changes."""
    is_code = callable(value) or issubclass(type(value), types.ModuleType)
    return not is_code and find_in_class(type(value), "__get__") is MISSING


def _rest_of_assignment(frame: TracedFrame) -> list[int]:
    """The offsets from the frame's instruction to the last store on its line before any call or jump."""
    instruction, offsets, length = frame.instruction, [], 0
    while instruction.position[0] == frame.instruction.position[0]:
        offsets.append(instruction.offset)
        names = {op.name for op in instruction.ops}
        if names & _STORES:
            length = len(offsets)
        if is_a_call(instruction) or instruction.successors != [instruction.end]:
            break
        instruction = frame.lowered.instructions[instruction.end]
    return offsets[:length]
