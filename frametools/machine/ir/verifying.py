"""Checks the loop IR before it is compiled, so that a fault in a lowering is an exception and not a crash."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from frametools.machine.ir import operations
from frametools.machine.ir.model import (
    BOOL,
    I64,
    NOTE_LENGTH,
    Block,
    IRFunction,
    IRInstruction,
    Label,
    Register,
    Type,
)


class InvalidIR(Exception):
    pass


Types = list[Type]
_ADDRESS = [I64, I64, I64]
# Each rule is given the types of the arguments, the type of the result, and the instruction.
_RULES: dict[str, Callable[[Types, Type | None, IRInstruction], bool]] = {
    "leading_zeros": lambda args, result, _: args == [result],
    "select": lambda args, result, _: args == [BOOL, result, result],
    "load": lambda args, result, _: args == _ADDRESS and result not in (None, BOOL),
    "store": lambda args, result, _: (
        args[:3] == _ADDRESS and args[3] is not BOOL and args[4:] in ([], [BOOL])
    ),
    "read": lambda args, result, _: args == [I64] and result not in (None, BOOL),
    "write": lambda args, result, _: args[0] is I64 and args[1] is not BOOL,
    "reserve": lambda args, result, _: args == [I64] and result is I64,
    "stack_pointer": lambda args, result, _: not args and result is I64,
    "fetch_and_add": lambda args, result, _: args == [I64, I64] and result is I64,
    "address_of": lambda args, result, _: not args and result is I64,
    "scratch": lambda args, result, _: not args and result is I64,
    "get": lambda args, result, each: not args and result is each.detail.type,
    "set": lambda args, result, each: args == [each.detail.type],
    "accumulate": lambda args, result, each: args == [each.detail.type] and not args[0].is_float,
    "call": lambda args, result, _: args[:1] == [I64],
    "invoke": lambda args, result, _: set(args) == {I64} and result is I64,
    "if": lambda args, result, each: args == [BOOL] and len(each.blocks) == 2,
    "for": lambda args, result, each: args == [I64, I64] and result is I64 and len(each.blocks) == 1,
    "block": lambda args, result, each: not args and len(each.blocks) == 1,
    "loop": lambda args, result, each: not args and len(each.blocks) == 1,
    "break_if": lambda args, result, _: args == [BOOL],
    "return_if": lambda args, result, _: args == [BOOL, I64],
    "inspect": lambda args, result, each: (len(args) - each.detail) % NOTE_LENGTH == 0 and args[0].is_float,
}


def verify(function: IRFunction) -> None:
    """Raises InvalidIR if a type is wrong, or if a register or a label is used outside its block."""
    _verify_block(function.body, set(function.parameters))


def _verify_block(block: Block, visible: set[Register | Label]) -> None:
    defined: list[Register | Label] = []
    for instruction in block:
        name, result = instruction.name, instruction.result
        used = [instruction.detail, *instruction.args] if name == "break_if" else instruction.args
        for each in used:
            if isinstance(each, Register | Label) and each not in visible:
                raise InvalidIR(f"{name} uses {each}, which is not defined there")
        types = [arg.type for arg in instruction.args]
        given = None if result is None else result.type
        if not _RULES.get(name, _is_well_typed)(types, given, instruction):
            raise InvalidIR(f"{name} can't take ({', '.join(types)}) and give {given}")
        if result in visible:
            raise InvalidIR(f"{result} is assigned twice")
        inside: set[Any] = set()  # what only its own blocks can use
        if name in ("for", "block", "loop"):
            inside.add(result if name == "for" else instruction.detail)
        visible |= inside
        for inner in instruction.blocks:
            _verify_block(inner, visible)
        visible -= inside
        if result is not None and name != "for":
            visible.add(result)
            defined.append(result)
    visible.difference_update(defined)


def _is_well_typed(args: Types, result: Type | None, instruction: IRInstruction) -> bool:
    name = instruction.name
    if name not in operations.PURE or result is None or len(set(args)) != 1:
        return False
    if name in operations.CONVERSIONS:
        return len(args) == 1 and result is not args[0]
    wants_floats = name in operations.FLOAT or name in operations.FLOAT_TESTS
    return (
        args[0].is_float == wants_floats
        and len(args) == operations.FLOAT.get(name, 2)
        and result is (BOOL if name in operations.TESTS else args[0])
    )
