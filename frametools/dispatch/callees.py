"""Which functions are better left as plain Python than compiled, and how those are called."""

from __future__ import annotations

import inspect
import itertools
import os
from types import CodeType, FunctionType
from typing import Any

from frametools.bytecode.lowering import lower
from frametools.bytecode.recursion import calling_itself
from frametools.bytecode.reentry import is_resumable
from frametools.guards.interrupts import reraise_interrupt
from frametools.guards.writer import GENUINE_BUILTINS
from frametools.tracer.interpreter import WRAPPER_CODES

# The functions below have to run whatever builtins the program has patched.
globals()["__builtins__"] = GENUINE_BUILTINS

_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_WALKS_THE_STACK = frozenset(
    {"_getframe", "currentframe", "f_back", "extract_stack", "print_stack", "format_stack"}
)


def suits_compiling(function: FunctionType) -> bool:
    """Whether a callee that couldn't be inlined should be compiled on its own.

    Library code would gain nothing, and code that walks the stack would meet our frames.
    """
    code = function.__code__
    is_standard = (
        code.co_filename.startswith((_STANDARD_LIBRARY, "<frozen")) and "-packages" not in code.co_filename
    )
    is_library = is_standard or str(function.__module__).partition(".")[0] == "numpy"
    return not (
        is_library or is_resumable(code) or code in WRAPPER_CODES or _WALKS_THE_STACK & {*code.co_names}
    )


def is_compiled(function: Any) -> bool:
    return type(function) is FunctionType and function.__code__ in WRAPPER_CODES


def recurses_through_its_wrapper(function: FunctionType, code: CodeType) -> bool:
    """Whether it calls itself by a name that its compiled form has taken."""
    name, cells = code.co_name, function.__closure__ or ()
    try:
        is_free = name in code.co_freevars
        named = (
            cells[code.co_freevars.index(name)].cell_contents if is_free else function.__globals__.get(name)
        )
    except ValueError:  # the cell is empty
        reraise_interrupt()
        return False
    return is_compiled(named) and vars(named).get("__wrapped__") is function and bool(calling_itself(code))


def is_traceable(fn: Any) -> bool:
    if type(fn) is not FunctionType or type(fn.__globals__) is not dict:
        return False
    return bool(fn.__code__.co_flags & inspect.CO_OPTIMIZED) and not is_resumable(fn.__code__)


def looks_at_its_caller(code: CodeType) -> bool:
    """Whether it uses `f_back`, or `_getframe` with a depth, and so would find a frame of ours."""
    if "f_back" in code.co_names:
        return True
    if "_getframe" not in code.co_names:
        return False
    ops = [
        op for each in lower(code).instructions.values() for op in each.ops if op.name not in ("null", "swap")
    ]
    arguments = [
        after for op, after in itertools.pairwise(ops) if op.name != "const" and op.arg == "_getframe"
    ]
    return any(after.name != "call" and after != ("const", 0) for after in arguments)
