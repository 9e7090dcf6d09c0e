"""Keeps compiled code right when other threads use the same Python objects.

A segment reads all that it needs at its start, runs its graph, and writes at its end. With one thread nobody
can tell. With more, a segment is still right if the program itself goes in that order, and if another thread
could have run between its reads and its writes anyway. That leaves three *hazards*:

1. An update. `jobs.popleft()` and `counts[key] += 1` read a place and then write it, with no point between
   at which Python would switch threads. The instructions from the read to the write must run for real.
2. A read that follows a write, as in `waiting[me] = True; if not waiting[other]: ...`. The segment would
   swap the two, so it must end after the write.
3. A break in the middle of an assignment, as in `totals[key] += Decimal(1)`. The whole assignment must run
   for real, for the reason given under 1.

A lock of our own would not do, because the other threads may be running plain Python. Nor would checking
the guards again after the graph, because without the GIL a check and a write are two steps.

So each segment is first traced as if there were one thread, and notes whether it met a hazard. If it did,
it asks `other_threads_are_alive` on every call. If they are, it hands the call to a second cache, whose
segments end at each hazard. Locks need nothing more: acquiring or releasing one is a break.
"""

from __future__ import annotations

import types
from typing import NamedTuple

from frametools.guards.values import MISSING, find_in_class
from frametools.location import SourceLocation
from frametools.tracer.planning.plans import Ending
from frametools.tracer.planning.reasons import Abandon, MustEnd
from frametools.tracer.state.cuts import Cuts
from frametools.tracer.state.frame import TracedFrame
from frametools.trackers.core import BreakKind, unsupported
from frametools.trackers.core.effects import WHOLE
from frametools.trackers.core.tracker_like import TrackerLike

_STORES = frozenset({"store_item", "store_attr", "store_global", "store_cell"})
_CALLS = frozenset({"call", "call_unpacked"})


class Hazard(NamedTuple):
    """Where a segment has to end while other threads are alive."""

    cut: int
    real: frozenset[int] | None  # the offsets that then run for real; None if a segment follows at once
    is_in_callee: bool
    location: SourceLocation


class Hazards:
    """Hears of each read and write of an existing object during one trace, and keeps the first hazard."""

    def __init__(self, frames: list[TracedFrame], cuts: Cuts, ends_segment: bool) -> None:
        self.first: Hazard | None = None
        self._frames, self._cuts, self._ends_segment = frames, cuts, ends_segment
        # For each object and key, the cut of its first read since threads could last have been switched.
        self._reads: dict[TrackerLike, dict[object, int]] = {}
        self._last_write: int | None = None

    def read(self, owner: TrackerLike, key: object, found: TrackerLike | None) -> None:
        if not self._frames or self.first is not None:
            return
        self._reads.setdefault(owner, {}).setdefault(key, self._cuts.latest)
        if self._last_write is not None and (key is WHOLE or (found is not None and _is_data(found.value))):
            if self._last_write < self._cuts.latest:
                self._note(self._last_write + 1, None)
            else:  # one instruction, such as a call, does both
                self._note(self._cuts.latest, frozenset())

    def write(self, owner: TrackerLike, key: object) -> None:
        if not self._frames:
            return
        self._last_write = self._cuts.latest
        reads = self._reads.get(owner, {})
        cuts = [*reads.values()] if key is WHOLE else [reads[each] for each in (key, WHOLE) if each in reads]
        if cuts:
            # The update may be only a part of an assignment, as in `a[i], a[j] = a[j], a[i]`.
            start = min(*cuts, self._first_read_on_line(self._frames[0]))
            self._note(start, frozenset([*self._cuts.offsets[start:], *_rest_of_assignment(self._frames[0])]))
            self._end_segment()

    def may_switch_threads(self) -> None:
        """Python code is being called, or NumPy is working on an array and may let go of the GIL."""
        self._reads.clear()
        self._end_segment()

    def finish(self, broken: TracedFrame | None) -> None:
        """The trace is over. `broken` is the outermost frame, if its next instruction is a break."""
        if broken is not None and (rest := _rest_of_assignment(broken)):
            start = self._first_read_on_line(broken)
            real = frozenset([*self._cuts.offsets[start:], *rest])
            if len(real) > 1:
                self._note(start, real, broken)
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
        if self._ends_segment and (hazard := self.first) is not None:
            cause = unsupported(BreakKind.SHARED_STATE, "other threads are alive", hazard.location)
            raise Abandon(MustEnd(hazard.cut, Ending(cause, hazard.real, hazard.is_in_callee)))


def _is_data(value: object) -> bool:
    """Functions, classes, modules and descriptors are the program's code, which threads don't signal with."""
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
        if names & _CALLS or instruction.successors != [instruction.end]:
            break
        instruction = frame.lowered.instructions[instruction.end]
    return offsets[:length]
