"""Every reason for which capture can stop, and the advice that a user gets for it."""

from __future__ import annotations

import enum
from typing import NamedTuple

from typing_extensions import override


class BreakKind(enum.StrEnum):
    """The `kind` of a `GraphBreak`. Each compares equal to its string, and prints as that string."""

    # Python
    UNSUPPORTED_CALL = "unsupported call"
    UNSUPPORTED_OPERATION = "unsupported operation"
    UNSUPPORTED_SYNTAX = "unsupported syntax"
    NEEDS_AN_INTERPRETER = "needs an interpreter"
    DATA_DEPENDENT = "data-dependent value"
    ADDRESS_DEPENDENT = "address-dependent value"
    NOT_A_CONSTANT = "not a constant"
    CANT_BE_REBUILT = "can't be rebuilt"
    WARNING = "warning"
    BUILTINS_CHANGED = "builtins changed"
    FINALIZER = "finalizer"
    FRAME_ACCESS = "frame access"
    SHARED_STATE = "shared state"
    # Loops and budgets
    SIDE_EFFECT_IN_A_REGION = "side effect in a region"
    NOT_A_REGION = "not a region"
    LONG_LOOP = "long loop"
    OVER_BUDGET = "over budget"
    RETRACE_LIMIT = "retrace limit"
    # What `trace` and `fullgraph` refuse
    NOT_A_PLAIN_FUNCTION = "not a plain function"
    UNCAUGHT_EXCEPTION = "uncaught exception"
    # NumPy
    RANDOM_NUMBERS = "random numbers"
    INPUT_OR_OUTPUT = "input or output"
    CALLBACK = "callback"
    NUMPY_SETTINGS = "NumPy settings"
    UNSUPPORTED_DTYPE = "unsupported dtype"
    UNSUPPORTED_ARGUMENT = "unsupported argument"
    ARRAY_SUBCLASS = "array subclass"
    ARRAY_CHANGES_SHAPE = "array changes shape"
    ARRAY_OPERATION_RAISES = "array operation raises"
    WRITE_WITH_WORK_PENDING = "write with work pending"

    __repr__ = str.__repr__  # so that a list of kinds prints as a list of strings

    @override
    def __reduce_ex__(self, protocol: object) -> tuple[type[str], tuple[str]]:
        """It pickles as its string, so that a process without frametools can read it."""
        return str, (self.value,)


class Advice(NamedTuple):
    explanation: str
    hint: str


_MOVE_OUT = "Move this out of the compiled function, or accept the break: the result is the same."
_LEAVE_TO_AUTO = "Leave it to the default back end, which with llvmlite compiles hot code that has no graph."

ADVICE = {
    BreakKind.UNSUPPORTED_CALL: Advice(
        "It isn't Python code and isn't known to be pure, so it has to run for real.", _MOVE_OUT
    ),
    BreakKind.UNSUPPORTED_OPERATION: Advice(
        "There is no model of this operation on this type.",
        "Move it out of the compiled function, or subclass VariableTracker to model the type.",
    ),
    BreakKind.UNSUPPORTED_SYNTAX: Advice("The tracer has no model of this construct.", _MOVE_OUT),
    BreakKind.NEEDS_AN_INTERPRETER: Advice(
        "Running Python code takes the tracer.", "Use frametools.trace or frametools.compile."
    ),
    BreakKind.DATA_DEPENDENT: Advice(
        "Python needs this value now, but it is only known when the graph runs.",
        "Pass it in as an argument, or accept the break: the result is the same.",
    ),
    BreakKind.ADDRESS_DEPENDENT: Advice(
        "It depends on where an object lies in memory, which differs from call to call.",
        "Compare with `is`, or sort the items, or give the class its own __repr__ or __hash__.",
    ),
    BreakKind.NOT_A_CONSTANT: Advice(
        "The value must be known while tracing.", "Pass a number, a string or a tuple of them."
    ),
    BreakKind.CANT_BE_REBUILT: Advice(
        "This value was made while tracing and is still needed afterwards, but can't be built from source.",
        "Finish with it inside the function, for instance by turning a generator into a list.",
    ),
    BreakKind.WARNING: Advice(
        "It warns, and the warning must appear on every call.", "Fix the cause of the warning."
    ),
    BreakKind.BUILTINS_CHANGED: Advice(
        "The tracer relies on the builtins too, so the rest of the function runs as plain Python.",
        "Give the name a value in the module that uses it instead.",
    ),
    BreakKind.FINALIZER: Advice(
        "Code that runs when an object dies has to see the real object.",
        "Create the object outside the compiled function.",
    ),
    BreakKind.FRAME_ACCESS: Advice(
        "It needs a real frame, so the rest of the function runs as plain Python.",
        "Pass the values that it needs as arguments.",
    ),
    BreakKind.SHARED_STATE: Advice(
        "Another thread may use the same object, so its reads and writes have to happen in their place.",
        _MOVE_OUT,
    ),
    BreakKind.SIDE_EFFECT_IN_A_REGION: Advice(
        "A captured loop can write to arrays, attributes and constant keys, and append numbers and arrays.",
        "Collect the numbers in the loop, and build any other objects after the loop.",
    ),
    BreakKind.NOT_A_REGION: Advice(
        "A loop or a branch on data is traced once, so it has to have the same form on every way through.",
        "Let each variable that changes in it keep one type, or accept the break: the result is the same.",
    ),
    BreakKind.LONG_LOOP: Advice(
        "Only a loop over a range, an array or a list of numbers is captured without unrolling it.",
        _LEAVE_TO_AUTO,
    ),
    BreakKind.OVER_BUDGET: Advice(
        "Tracing it would take too long or too much memory.",
        _LEAVE_TO_AUTO,
    ),
    BreakKind.RETRACE_LIMIT: Advice(
        "Calls that fit none of its traces run as plain Python.",
        "Keep the types and structure of its inputs the same from call to call.",
    ),
    BreakKind.NOT_A_PLAIN_FUNCTION: Advice(
        "Generators, coroutines and C code simply run.", "Trace a plain function that calls it."
    ),
    BreakKind.UNCAUGHT_EXCEPTION: Advice("The call would raise.", "Trace a call that returns."),
    BreakKind.RANDOM_NUMBERS: Advice(
        "Only the usual draws of numbers and arrays are captured, and this has to run for real.",
        "Draw numbers, or indices into an array, with a method such as `integers` or `permutation`.",
    ),
    BreakKind.INPUT_OR_OUTPUT: Advice(
        "It reads or writes something outside the program.",
        "Load and save arrays outside the compiled function.",
    ),
    BreakKind.CALLBACK: Advice(
        "NumPy would call Python code that the tracer can't see.",
        "Write it with whole-array operations, or as a plain loop.",
    ),
    BreakKind.NUMPY_SETTINGS: Advice(
        "Of NumPy's settings, only `with np.errstate(...)` with constant modes is captured.",
        "Put it around the call of the compiled function: captured code honours it.",
    ),
    BreakKind.UNSUPPORTED_DTYPE: Advice(
        "Only arrays of numbers, booleans and records of them are captured.",
        "Convert it with astype before the call.",
    ),
    BreakKind.UNSUPPORTED_ARGUMENT: Advice(
        "NumPy calls are captured with arrays, numbers, strings, dtypes, and lists and tuples of them.",
        _MOVE_OUT,
    ),
    BreakKind.ARRAY_SUBCLASS: Advice(
        "A subclass of ndarray may run code of its own in any operation.",
        "Pass np.asarray(x), if the subclass adds nothing that this function needs.",
    ),
    BreakKind.ARRAY_CHANGES_SHAPE: Advice(
        "It changes the shape or type of an array that other code may hold.",
        "Make a new array, with reshape, view or np.resize.",
    ),
    BreakKind.ARRAY_OPERATION_RAISES: Advice(
        "It fails on these values, so it runs for real, to raise as it always does.",
        "If the error is expected, test for its cause first.",
    ),
    BreakKind.WRITE_WITH_WORK_PENDING: Advice(
        "An earlier change to a Python object waits for the graph's end, and would come after this one.",
        "Change lists and dicts after the last array operation.",
    ),
}
