"""Counts the *cuts*: the instructions of the outermost frame before which a segment could end."""

from __future__ import annotations

from collections.abc import Callable

from frametools.bytecode.control import is_handling
from frametools.tracer.planning.plans import Plan
from frametools.tracer.state.frame import TracedFrame
from frametools.trackers.core.mutation import now


class Cuts:
    def __init__(self, plan: Plan) -> None:
        self.offsets: list[int] = []  # of the instruction at each cut so far
        self.before_cut: Callable[[TracedFrame, int, bool], None] = lambda frame, cut, is_stop: None
        self.traced: set[int] = set()  # all offsets that the outermost frame has come to, in regions too
        self._plan = plan

    @property
    def latest(self) -> int:
        return max(len(self.offsets) - 1, 0)

    @property
    def is_at_stop(self) -> bool:
        return len(self.offsets) - 1 == self._plan.stop

    def ends_here(self, frame: TracedFrame) -> bool:
        """Is called before each instruction of the outermost frame, outside regions."""
        if frame.instruction.skippable or is_handling(frame.code, frame.offset):
            return False
        cut = len(self.offsets)
        self.before_cut(frame, cut, cut == self._plan.stop)
        now.cut = cut
        self.offsets.append(frame.offset)
        is_boundary = frame.offset in self._plan.boundaries
        return (is_boundary and cut > 0) or cut == self._plan.stop
