"""A *stub* is a function that runs one instruction of some code, on operands that it is given.

It has that code's name, file, globals and position. So CPython itself does the work, with its own errors, and
whatever looks at its caller finds the user's line. No handler runs on entering one, and its frame keeps none
of the operands, in case a traceback keeps the frame.
"""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from types import CodeType
from typing import NamedTuple

from frametools.bytecode.dialect import HOST
from frametools.bytecode.excerpting import ExcerptAssembler
from frametools.bytecode.flow import Content, stack_shapes
from frametools.bytecode.lowering import Instruction
from frametools.bytecode.operations import Op, stack_effect
from frametools.bytecode.transfers import EMPTY, WITHOUT_A_PAUSE

_OF_A_PLAIN_FUNCTION = inspect.CO_OPTIMIZED | inspect.CO_NEWLOCALS
_LOOKED_AT = {"import_from": 1, "match_kind": 1, "match_keys": 2, "match_exception": 2}
# These need the real frame, or can't be seen from outside it.
_NEED_THEIR_FRAME = frozenset(
    [
        "load_fast",
        "store_fast",
        "delete_fast",
        "save_fast",
        "make_cell",
        "load_cell",
        "store_cell",
        "delete_cell",
        "return",
        "jump",
        "return_generator",
        "yield",
        "send",
        "cleanup_throw",
        "reraise",
        "enter_handler",
        "leave_handler",
        "wrap_stop_iteration",
        "exit_with",
        "load_namespace_or_cell",
    ]
)
_LAST_VARIABLE = ".stub"
_TESTS = ("jump_if", "jump_or_pop")


class Reach(NamedTuple):
    """How many entries of the stack an instruction needs, and how many of those it replaces."""

    needed: int
    replaced: int


def has_a_stub(instruction: Instruction) -> bool:
    return not any(op.name in _NEED_THEIR_FRAME for op in instruction.ops)


def is_a_stub(code: CodeType) -> bool:
    return code.co_varnames[-1:] == (_LAST_VARIABLE,)


def reach_of(instruction: Instruction) -> Reach:
    height = needed = replaced = 0
    for op in instruction.ops:
        taken, left = stack_effect(op)
        replaced = max(replaced, (op.arg if op.name == "swap" else taken) - height)
        needed = max(needed, replaced, _depth_looked_at(op, taken) - height)
        height += left - taken
    return Reach(needed, replaced)


def _depth_looked_at(op: Op, taken: int) -> int:
    match op.name:
        case "copy":
            return int(op.arg)
        case "for_iter":
            return int(op.arg[0])
        case "extend":
            return taken + int(op.arg[1])
        case "merge_dict":
            return 1 + int(op.arg)
        case "merge_keywords":  # Its error names the callee.
            return 1 + int(op.arg) + (2 if HOST.null_below_callee else 3)
    return _LOOKED_AT.get(op.name, 0)


def stub(code: CodeType, instruction: Instruction, are_given: Sequence[bool]) -> CodeType:
    """It takes the entries that the instruction needs, but for those that are NULL.

    It returns the one value that the instruction leaves, or else a tuple of them. For a test it returns
    whether the operand is false, and for a loop the next item or `EMPTY`.
    """
    out = _begin(code, instruction, are_given)
    last = instruction.ops[-1].name
    if last in _TESTS:
        if HOST.converts_before_tests:
            out.emit("TO_BOOL")
        out.emit("UNARY_NOT")
    elif last == "for_iter":
        _write_next(out, instruction)
    else:
        out.copy(_unguarded(instruction), None, may_be_handed_over=True)
        if instruction.falls_through:
            below = len(stack_shapes(code)[instruction.offset]) - len(are_given)
            kept = len(are_given) - reach_of(instruction).replaced
            _gather(out, stack_shapes(code)[instruction.end][below:], kept)
    return _finish(out, code, sum(are_given))


def relay(code: CodeType, instruction: Instruction, count: int) -> CodeType:
    """It stands for a caller's frame at that instruction, and calls what follows so many arguments."""
    out = _begin(code, instruction, [])
    _move_to_stack(out, count)
    out.add_null()
    for slot in range(count):
        _move_to_stack(out, slot)
    out.call(count)
    return _finish(out, code, count + 1)


def _unguarded(instruction: Instruction) -> Instruction:
    # A stub has no `self` for `super` to find, so it passes on the class and the object from the stack.
    raw = tuple((name, arg | 2 if name == "LOAD_SUPER_ATTR" else arg) for name, arg in instruction.raw)
    return Instruction(0, 0, instruction.ops, None, None, instruction.position, raw, False)


def _begin(code: CodeType, instruction: Instruction, are_given: Sequence[bool]) -> ExcerptAssembler:
    out = ExcerptAssembler(code, None)
    if instruction.position[0]:
        out.position = instruction.position
    out.emit("RESUME", WITHOUT_A_PAUSE)
    for index, is_given in enumerate(are_given):
        if is_given:
            _move_to_stack(out, sum(are_given[:index]))
        else:
            out.emit("PUSH_NULL")
    return out


def _move_to_stack(out: ExcerptAssembler, slot: int) -> None:
    out.emit("LOAD_FAST", slot)
    out.emit("DELETE_FAST", slot)


def _write_next(out: ExcerptAssembler, instruction: Instruction) -> None:
    width, _ = instruction.ops[-1].arg
    out.emit("FOR_ITER", jump="exhausted")
    _gather(out, [Content.VALUE] * (width + 1), kept=width)
    out.emit("RETURN_VALUE")
    out.label("exhausted")
    for name in HOST.ends_of_a_loop:
        out.emit(name)
    out.load(EMPTY)


def _gather(out: ExcerptAssembler, stack: Sequence[Content], kept: int) -> None:
    """Leaves only the result on the stack. Entries go through variables, as only a store can take a NULL."""
    results = [slot for slot, held in enumerate(stack) if slot >= kept and held is not Content.NULL]
    if len(results) != len(stack):
        for slot in reversed(range(len(stack))):
            out.emit("STORE_FAST", slot)
        for slot in results:
            out.emit("LOAD_FAST", slot)
        out.varnames = tuple(f".{slot}" for slot in range(len(stack)))
    if len(results) != 1:
        out.emit("BUILD_TUPLE", len(results))


def _finish(out: ExcerptAssembler, code: CodeType, count: int) -> CodeType:
    out.emit("RETURN_VALUE")
    slots = max(count, len(out.varnames) if out.varnames[0] == ".0" else 0)
    return out.finish(
        co_argcount=count,
        co_posonlyargcount=0,
        co_kwonlyargcount=0,
        co_flags=_OF_A_PLAIN_FUNCTION,
        co_varnames=tuple(f".{slot}" for slot in range(slots)) + (_LAST_VARIABLE,),
        co_nlocals=slots + 1,
        co_cellvars=(),
        co_freevars=(),
        co_stacksize=max(code.co_stacksize, count) + 4,
    )
