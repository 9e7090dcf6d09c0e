"""The breaks that tell the tracer how to go on, and not just where it had to stop."""

from __future__ import annotations

from frametools.errors import GraphBreak
from frametools.tracer.budgets import MOST_PASSES
from frametools.trackers.core.break_kinds import BreakKind
from frametools.trackers.core.failures import AdvisedBreak


class Restart(BaseException):
    """The plan has changed, so tracing starts again."""


def detached(failure: GraphBreak) -> GraphBreak:
    """A copy that can be kept, as it has no traceback to lead to frames and trackers."""
    return GraphBreak(failure.kind, failure.context, failure.explanation, failure.hints, failure.location)


class NeedsFrame(AdvisedBreak):
    """The program looks at its own frame, which must then stay one real frame."""

    def __init__(self, context: str) -> None:
        super().__init__(BreakKind.FRAME_ACCESS, context)


class LongLoop(AdvisedBreak):
    def __init__(self, header: int, step: int | None, has_array_work: bool, why: GraphBreak | None) -> None:
        super().__init__(BreakKind.LONG_LOOP, f"more than {MOST_PASSES} passes, or over the budget")
        if why is not None:
            self.explanation += f" It isn't a region because of: {why.kind}, {why.context}."
            self.hints = why.hints + self.hints
        self.header = header
        self.step = step  # the step at which the loop began, or None if no segment can end there
        self.has_array_work = has_array_work


class UnsafeWrite(AdvisedBreak):
    """One graph would both write to the caller's array and need a rerun if a node raised.

    When a node raises while a handler is open or a write is deferred, the segment runs again as real
    bytecode. That would repeat the write to the array.
    """

    def __init__(self) -> None:
        super().__init__(BreakKind.WRITE_WITH_WORK_PENDING, "an array of the caller's is changed")
