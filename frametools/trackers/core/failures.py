"""The ways in which an operation on trackers can fail, and the advice that goes with a break."""

from __future__ import annotations

from typing import TYPE_CHECKING

from frametools.errors import GraphBreak

if TYPE_CHECKING:
    from frametools.trackers.core.base import VariableTracker

MOVE_OUT = "Move this out of the compiled function, or accept the break: the result is the same."

# kind: explanation, hint
_ADVICE = {
    "unsupported call": (
        "It isn't Python code and isn't known to be pure, so it has to run for real.",
        MOVE_OUT,
    ),
    "unsupported operation": (
        "There is no model of this operation on this type.",
        "Move it out of the compiled function, or subclass VariableTracker to model the type.",
    ),
    "unsupported syntax": ("The tracer has no model of this construct.", MOVE_OUT),
    "needs an interpreter": (
        "Running Python code takes the tracer.",
        "Use frametools.trace or frametools.compile.",
    ),
    "data-dependent value": (
        "Python needs this value now, but it is only known when the graph runs.",
        "Use np.where or another array operation instead of a branch, or pass the value as an argument.",
    ),
    "not a constant": (
        "The value must be known while tracing.",
        "Pass a number, a string or a tuple of them.",
    ),
    "address-dependent value": (
        "It depends on where an object lies in memory, which differs from call to call.",
        "Compare with `is`, or sort the items, or give the class its own __repr__ or __hash__.",
    ),
    "can't be rebuilt": (
        "This value was made while tracing and is still needed afterwards, but can't be built from source.",
        "Finish with it inside the function, for instance by turning a generator into a list.",
    ),
    "side effect in a region": (
        "A loop that is traced once can't change a Python object from outside it.",
        "Keep running values in local variables or arrays, and store them after the loop.",
    ),
    "over budget": (
        "Tracing it would take too long or too much memory.",
        "Do this work with arrays, or outside the compiled function.",
    ),
    "warning": ("It warns, and the warning must appear on every call.", "Fix the cause of the warning."),
    "builtins changed": (
        "The tracer relies on the builtins too, so the rest of the function runs as plain Python.",
        "Give the name a value in the module that uses it instead.",
    ),
    "finalizer": (
        "Code that runs when an object dies has to see the real object.",
        "Create the object outside the compiled function.",
    ),
}


def unsupported(kind: str, context: str) -> GraphBreak:
    explanation, hint = _ADVICE[kind]
    return GraphBreak(kind, context, explanation, [hint])


class Unbuildable(GraphBreak):
    """A value can't be reconstructed. A tracer should stop before `step`, where the value was made."""

    def __init__(self, tracker: VariableTracker, what: str = "") -> None:
        explanation, hint = _ADVICE["can't be rebuilt"]
        super().__init__("can't be rebuilt", what or tracker.python_type_name(), explanation, [hint])
        self.step = tracker.mutation_type.step if tracker.mutation_type is not None else 0


class ObservedException(Exception):
    """The traced program raises `tracker`, an instance of `type`, and may catch it."""

    def __init__(self, tracker: VariableTracker) -> None:
        super().__init__()
        self.tracker = tracker
        self.type = tracker.python_type()
        self.is_chained = False  # its `__context__` has been settled
        tracker.note_raised(self)

    def matches(self, builtin: type[BaseException]) -> bool:
        return type.__subclasscheck__(builtin, self.type)

    def __str__(self) -> str:
        return self.tracker.debug_repr()


class AsPythonConstantNotImplementedError(NotImplementedError):
    def __init__(self, vt: VariableTracker, msg: str | None = None) -> None:
        super().__init__(f"{vt!r} is not a constant" if msg is None else msg)
        self.vt = vt
