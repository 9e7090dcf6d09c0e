"""The tracer's budgets, and the breaks that say more than where they happened."""

from __future__ import annotations

from frametools.errors import GraphBreak

MOST_STEPS = 20_000  # instructions and iterator steps in one segment
MOST_STEPS_WHOLE = 80_000  # the same, where a break would be an error
MOST_STEPS_IN_ALL = 100_000  # over all of a function's traces, after which what is new runs as plain Python
STEPS_TO_START = 50  # what setting up and compiling a trace counts for
MOST_NODES = 10_000
DEEPEST_INLINING = 40
SHORT_LOOP = 8  # passes that are unrolled without trying a region
MOST_PASSES = 256  # passes that are unrolled when a region is impossible
MOST_ATTEMPTS = 500  # at one segment
MOST_RETRACES = 8  # segments that start at one place


class Restart(BaseException):
    """The plan has changed, so tracing starts again."""


def detached(failure: GraphBreak) -> GraphBreak:
    """A copy that can be kept, as it has no traceback to lead to frames and trackers."""
    return GraphBreak(failure.kind, failure.context, failure.explanation, failure.hints, failure.location)


class NeedsFrame(GraphBreak):
    """The program looks at its own frame, which must then stay one real frame."""

    def __init__(self, context: str) -> None:
        super().__init__(
            "frame access",
            context,
            "It needs a real frame, so the rest of the function runs as plain Python.",
            ["Pass the values that it needs as arguments."],
        )


class LongLoop(GraphBreak):
    def __init__(self, header: int, step: int | None, has_array_work: bool, why: GraphBreak | None) -> None:
        cause = "" if why is None else f" It isn't a region because of: {why.kind}, {why.context}."
        super().__init__(
            "long loop",
            f"more than {MOST_PASSES} passes, or over the budget",
            f"Only a `for` over a range is captured without unrolling it.{cause}",
            [*(why.hints if why else ()), "Loop over a range, and keep what changes in local variables."],
        )
        self.header = header
        self.step = step  # where the outermost frame entered it; None in an inlined frame
        self.has_array_work = has_array_work


class UnsafeWrite(GraphBreak):
    """A graph that has written can't be run again, so nothing may be owed if one of its nodes raises."""

    def __init__(self) -> None:
        super().__init__(
            "write with work pending",
            "an array of the caller's is changed",
            "If NumPy raised here, a handler would have to run or an earlier Python effect be applied.",
            ["Change arrays outside `try` and `with`, and Python objects after the last array operation."],
        )
