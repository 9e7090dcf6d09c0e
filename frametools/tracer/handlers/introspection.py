"""Builtins that see the calling frame: `globals`, `locals`, and `eval` and `exec` of constant text."""

from __future__ import annotations
import __future__

import inspect
import sys
from types import CodeType
from typing import Any

from frametools.bytecode.dialect import LOCALS_IS_ONE_DICT
from frametools.tracer.handlers.variables import cell_at
from frametools.tracer.interpreter import Tracer
from frametools.tracer.planning.breaks import NeedsFrame
from frametools.tracer.state.frame import TracedFrame
from frametools.trackers import DictTracker
from frametools.trackers.core import Args, BreakKind, Kwargs, Tracker, operations, unsupported
from frametools.trackers.core.models import add_model, models
from frametools.trackers.core.settings import require_no_audit_hooks

_FUTURE_FLAGS = __future__.annotations.compiler_flag | __future__.barry_as_FLUFL.compiler_flag


def _frame_of(tx: Any, what: str) -> TracedFrame:
    if not isinstance(tx, Tracer):
        raise unsupported(BreakKind.NEEDS_AN_INTERPRETER, what)
    if not tx.calls.frames:
        raise NeedsFrame(what)
    return tx.calls.frames[-1]


models(globals)(lambda tx: _frame_of(tx, "globals()").globals)


@models(locals)
def _locals(tx: Tracer) -> Tracker:
    frame = _frame_of(tx, "locals()")
    code, names = frame.code, frame.lowered.slot_names
    if frame.namespace is not None and not any(frame.slots[: code.co_nlocals]):
        return frame.namespace
    # After a break the function goes on in a real frame, which wouldn't know this dict. And where a
    # comprehension is inlined, a slot may hold either its variable or the function's.
    may_break = frame is tx.calls.frames[0] and not tx.request.whole
    is_comprehending = any(
        each.ops and each.ops[0].name == "save_fast" for each in frame.lowered.instructions.values()
    )
    if may_break or frame.namespace is not None or is_comprehending:
        raise NeedsFrame("locals()")
    variables = frame.locals_dict or tx.wrap({})
    assert isinstance(variables, DictTracker)
    frame.locals_dict = variables if LOCALS_IS_ONE_DICT else None
    for slot, name in enumerate(names):
        value = (
            cell_at(frame, slot).get(tx)
            if name in (*code.co_cellvars, *code.co_freevars)
            else frame.slots[slot]
        )
        if value is not None or variables.get(tx, name) is not None:
            variables.put(tx, name, value)
    return variables


def _compile(tx: Tracer, frame: TracedFrame, source: Any, filename: str, mode: str) -> CodeType:
    require_no_audit_hooks(tx, "compile()")
    flags = frame.code.co_flags & _FUTURE_FLAGS
    tx.budget.spend(len(source) // 16)
    code: CodeType = tx.bridge.run(compile, source, filename, mode, flags, dont_inherit=True)
    return code


def _compile_text(tx: Tracer, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    if len(args) != 3 or kwargs or not all(operations.is_plain(arg, str, bytes) for arg in args):
        raise unsupported(BreakKind.UNSUPPORTED_CALL, "compile() of anything but constant text")
    return tx.constant(_compile(tx, _frame_of(tx, "compile()"), *(arg.value for arg in args)))


def _evaluate(tx: Tracer, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    what = f"{real.__name__}()"
    frame = _frame_of(tx, what)
    if kwargs or not 1 <= len(args) <= 3:
        raise NeedsFrame(what)
    given = [None if arg.is_constant_none() else arg.realize() for arg in args]
    source, global_scope, local_scope = given + [None] * (3 - len(given))
    if global_scope is None:
        global_scope, local_scope = frame.globals, local_scope or _locals(tx)
    local_scope = local_scope or global_scope
    is_usual = isinstance(global_scope, DictTracker) and global_scope.python_type() is dict
    if source is None or not is_usual or not isinstance(local_scope, DictTracker):
        raise unsupported(BreakKind.UNSUPPORTED_CALL, f"{what} with these arguments")
    assert isinstance(global_scope, DictTracker)
    require_no_audit_hooks(tx, what)
    if (builtin_scope := global_scope.get(tx, "__builtins__")) is None:
        builtin_scope = frame.builtin_scope
        global_scope.put(tx, "__builtins__", builtin_scope)
    if builtin_scope.python_type() is type(sys):
        builtin_scope = builtin_scope.var_getattr(tx, "__dict__")
    code = source.value
    if operations.is_plain(source, str):
        code = _compile(tx, frame, code.lstrip(" \t") if real is eval else code, "<string>", real.__name__)
    if (
        type(code) is not CodeType
        or code.co_flags & (inspect.CO_OPTIMIZED | inspect.CO_COROUTINE)
        or code.co_freevars
    ):
        raise unsupported(
            BreakKind.UNSUPPORTED_CALL, f"{what} of anything but constant text or a module's code"
        )
    inner = TracedFrame(code, [], global_scope, builtin_scope, local_scope)
    inner.slots = [None] * len(inner.lowered.slot_names)
    outcome = tx.run(inner)
    assert outcome is not None
    return outcome.value if real is eval else tx.constant(None)


def _needs_frame(tx: Tracer, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    raise NeedsFrame(f"{real.__name__}()")


add_model(_compile_text, compile)
add_model(_evaluate, eval, exec)
add_model(_needs_frame, breakpoint, sys._getframe, sys.settrace, sys.setprofile)
