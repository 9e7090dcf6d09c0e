"""The breaks that tell the tracer how to go on, and not just where it had to stop."""

from __future__ import annotations

from frametools.errors import GraphBreak
from frametools.trackers.core import BreakKind
from frametools.trackers.core.failures import AdvisedBreak

# What makes a clause of a break's context.
_LEADS = {
    BreakKind.NOT_A_REGION: "",
    BreakKind.LONG_LOOP: "",
    BreakKind.WRITE_WITH_WORK_PENDING: "",
    BreakKind.SHARED_STATE: "",
    BreakKind.DATA_DEPENDENT: "it needs ",
    BreakKind.UNSUPPORTED_CALL: "it calls ",
    BreakKind.RANDOM_NUMBERS: "it uses ",
}


def detached(failure: GraphBreak) -> GraphBreak:
    """A copy that can be kept, as it has no traceback to lead to frames and trackers."""
    return GraphBreak(failure.kind, failure.context, failure.explanation, failure.hints, failure.location)


class NeedsFrame(AdvisedBreak):
    """The program looks at its own frame, which must then stay one real frame."""

    def __init__(self, context: str) -> None:
        super().__init__(BreakKind.FRAME_ACCESS, context)


class _Caused(AdvisedBreak):
    """A loop or a branch that can't be a region. The advice is that for the cause."""

    def __init__(self, kind: BreakKind, context: str, why: GraphBreak | None) -> None:
        if why is not None:
            line = f" (line {why.location.lineno})" if why.location else ""
            lead = _LEADS.get(BreakKind(why.kind), "it has ")
            context = f"{context}, and can't be captured: {lead}{why.context}{line}"
        super().__init__(kind, context)
        if why is not None:
            self.explanation, self.hints = why.explanation, why.hints


class UncapturedBranch(_Caused):
    def __init__(self, why: GraphBreak) -> None:
        super().__init__(BreakKind.DATA_DEPENDENT, "this test depends on data", why)


class LongLoop(_Caused):
    def __init__(self, header: int, cut: int | None, has_array_work: bool, why: GraphBreak | None) -> None:
        super().__init__(BreakKind.LONG_LOOP, "this loop is too long to unroll", why)
        self.header = header
        self.cut = cut  # the cut at which the loop began, or None if no segment can end there
        self.has_array_work = has_array_work


class UnsafeWrite(AdvisedBreak):
    """The graph would write to the caller's array before an earlier write to an object, which is put off."""

    def __init__(self) -> None:
        super().__init__(BreakKind.WRITE_WITH_WORK_PENDING, "an array of the caller's is changed")
