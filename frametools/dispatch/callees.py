"""Which functions are better left as plain Python than compiled."""

from __future__ import annotations

import itertools
import os
from types import CodeType, FunctionType

from frametools.bytecode.lowering import lower
from frametools.bytecode.reentry import is_resumable
from frametools.tracer.interpreter import WRAPPER_CODES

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


def looks_at_its_caller(code: CodeType) -> bool:
    """Whether it uses `f_back`, or `_getframe` with a depth, and so would find a frame of ours."""
    if "f_back" in code.co_names or "_getframe" not in code.co_names:
        return "f_back" in code.co_names
    ops = [
        op for each in lower(code).instructions.values() for op in each.ops if op.name not in ("null", "swap")
    ]
    arguments = [
        after for op, after in itertools.pairwise(ops) if op.name != "const" and op.arg == "_getframe"
    ]
    return any(after.name != "call" and after != ("const", 0) for after in arguments)
