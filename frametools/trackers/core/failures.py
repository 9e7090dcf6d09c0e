"""The ways in which an operation on trackers can fail."""

from __future__ import annotations

from typing import Any

from frametools.errors import GraphBreak
from frametools.location import SourceLocation
from frametools.trackers.core.break_kinds import ADVICE, BreakKind
from frametools.trackers.core.tracker_like import TrackerLike


class AdvisedBreak(GraphBreak):
    """The base of breaks that tell the tracer more than their kind does. It fills in the kind's advice."""

    def __init__(self, kind: BreakKind, context: str) -> None:
        super().__init__(kind, context, ADVICE[kind].explanation, [ADVICE[kind].hint])


def unsupported(
    kind: BreakKind, context: str, location: SourceLocation | None = None, *, hint: str = ""
) -> GraphBreak:
    """A break with its kind's advice, ready to raise. `context` names the value or the operation."""
    return GraphBreak(kind, context, ADVICE[kind].explanation, [hint or ADVICE[kind].hint], location)


def in_users_words(tracker: TrackerLike) -> str:
    """Its name in the program, or else its type. A value on the interpreter's stack has no name."""
    is_named = tracker.source is not None and not tracker.source.is_anonymous
    return str(tracker.source) if is_named else tracker.name_hint or f"a {tracker.python_type_name()}"


class Unbuildable(AdvisedBreak):
    """A value can't be reconstructed. A tracer should stop before `cut`, where the value was made."""

    def __init__(self, tracker: TrackerLike, what: str = "") -> None:
        super().__init__(BreakKind.CANT_BE_REBUILT, what or tracker.python_type_name())
        self.cut = tracker.mutation_type.cut if tracker.mutation_type is not None else 0


class ObservedException(Exception):
    """The traced program raises `tracker`, an instance of `type`, and may catch it."""

    def __init__(self, tracker: TrackerLike) -> None:
        super().__init__()
        self.tracker: Any = tracker  # a `VariableTracker`
        self.type = tracker.python_type()
        self.is_chained = False  # its `__context__` has been set, so unwinding must not set it again
        tracker.note_raised(self)

    def matches(self, builtin: type[BaseException]) -> bool:
        return type.__subclasscheck__(builtin, self.type)

    def __str__(self) -> str:
        return str(self.tracker.debug_repr())


class AsPythonConstantNotImplementedError(NotImplementedError):
    def __init__(self, vt: TrackerLike, msg: str | None = None) -> None:
        super().__init__(f"{vt!r} is not a constant" if msg is None else msg)
        self.vt = vt
