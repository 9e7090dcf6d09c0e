"""What NumPy code can't be captured, and what to do about it."""

from __future__ import annotations

from typing import ClassVar

from frametools.errors import GraphBreak
from frametools.trackers.core.base import VariableTracker
from frametools.trackers.core.failures import MOVE_OUT
from frametools.trackers.core.protocol import Args, Kwargs, Tx
from frametools.trackers.values.instances import OpaqueTracker

# kind: explanation, hint
_ADVICE = {
    "random numbers": (
        "Drawing them changes the generator, so it can't be tried out while tracing.",
        "Draw them outside the compiled function, and pass them in as an array.",
    ),
    "input or output": (
        "It reads or writes something outside the program.",
        "Load and save arrays outside the compiled function.",
    ),
    "callback": (
        "NumPy would call Python code that the tracer can't see.",
        "Write it with whole-array operations, or as a plain loop.",
    ),
    "NumPy settings": (
        "It changes how later operations behave, so it has to run between them.",
        "Put it around the call of the compiled function: captured code honours it.",
    ),
    "unsupported dtype": (
        "Only arrays of numbers, booleans and records of them are captured.",
        "Convert it with astype before the call.",
    ),
    "array subclass": (
        "A subclass of ndarray may run code of its own in any operation.",
        "Pass np.asarray(x), if the subclass adds nothing that this function needs.",
    ),
    "array changes shape": (
        "It changes the shape or type of an array that other code may hold.",
        "Make a new array, with reshape, view or np.resize.",
    ),
    "array operation raises": (
        "It fails on these values, so it runs for real, to raise as it always does.",
        "If the error is expected, test for its cause first.",
    ),
    "unsupported argument": (
        "NumPy calls are captured with arrays, numbers, strings, dtypes, and lists and tuples of them.",
        MOVE_OUT,
    ),
}

# Functions that are known to have no model, by their path from `numpy`.
REFUSED = {
    "input or output": "load loadtxt genfromtxt fromfile memmap save savetxt savez savez_compressed",
    "callback": "apply_along_axis apply_over_axes frompyfunc piecewise vectorize",
    "NumPy settings": "errstate seterr seterrcall setbufsize printoptions set_printoptions",
}
REFUSED_METHODS = {"tofile": "input or output", "dump": "input or output", "resize": "array changes shape"}


def refusal(kind: str, context: str) -> GraphBreak:
    explanation, hint = _ADVICE[kind]
    return GraphBreak(kind, context, explanation, [hint])


class RefusedTracker(OpaqueTracker):
    """It can be passed, stored and returned. Any other use breaks, with advice."""

    refusal_kind: ClassVar[str]

    def var_getattr(self, tx: Tx, name: str) -> VariableTracker:
        raise refusal(self.refusal_kind, f"{self.source}.{name}")

    def call_special(self, tx: Tx, name: str, args: Args, kwargs: Kwargs) -> VariableTracker:
        raise refusal(self.refusal_kind, f"{self.source}.{name}()")
