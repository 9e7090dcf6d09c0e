"""Guesses which variables hand their value on as it is: to a container, an attribute or another function.

Plain Python then shares one object, where code that kept only a number's value would have to make another.
So such a variable keeps the number's object too. A wrong guess costs some time or memory, and nothing else.
"""

from __future__ import annotations

from types import CodeType

from frametools.bytecode.cache import per_code
from frametools.bytecode.flow import stack_shapes
from frametools.bytecode.lowering import Instruction, lower
from frametools.bytecode.operations import stack_effect
from frametools.bytecode.stubs import reach_of
from frametools.specialiser.items import is_one_of
from frametools.specialiser.profiles import Profile

_KEEPING = frozenset(
    [
        "store_fast",
        "store_cell",
        "store_global",
        "store_attr",
        "build_keyed_dict",
        "extend",
        "return",
        "yield",
    ]
)
_WORKED_OUT = (int, float, bool, str, range)  # A builtin that gives one of these has only read its arguments.
_FURTHEST_USE = 40  # instructions after a load


def is_passed_on(profile: Profile, slot: int) -> bool:
    uses = _uses_of_variables(profile.code).get(slot, ())
    return any(profile.is_reached(each.offset) and _keeps(profile, each, depth) for each, depth in uses)


def _keeps(profile: Profile, instruction: Instruction, depth: int) -> bool:
    """Of its operand at that depth of the stack."""
    name, arg = instruction.ops[0]
    if name == "store_item":  # The value, or a dict's key.
        return depth == 3 or any(issubclass(each.kind, dict) for each in profile.seen(instruction.offset, 2))
    if name == "swap":  # A chain of comparisons goes on with a copy, and an assignment doesn't.
        return not any(op.name == "copy" for op in profile.instructions[instruction.end].ops)
    if name == "call":
        callees = (each for at in (1, 2, 3) for each in profile.seen(instruction.offset, arg.argc + at))
        return any(type(each.detail) is CodeType for each in callees) or not all(
            is_one_of(each.kind, _WORKED_OUT) for each in profile.results(instruction)
        )
    return name in _KEEPING or (name == "build" and arg[0] is not slice)


@per_code
def _uses_of_variables(code: CodeType) -> dict[int, list[tuple[Instruction, int]]]:
    """By slot, each instruction that is the first to use what has been loaded, and the operand's depth."""
    instructions, stacks = lower(code).instructions, stack_shapes(code)
    uses: dict[int, list[tuple[Instruction, int]]] = {}

    def note_use(slot: int, position: int, instruction: Instruction) -> None:
        for _ in range(_FURTHEST_USE):
            if not instruction.successors:
                return
            instruction = instructions[
                instruction.end if instruction.falls_through else instruction.successors[0]
            ]
            depth = len(stacks.get(instruction.offset, ())) - position
            if 0 < depth <= reach_of(instruction).needed:
                return uses.setdefault(slot, []).append((instruction, depth))

    for offset, stack in stacks.items():
        height = len(stack)
        for op in instructions[offset].ops:
            if op.name == "load_fast":
                note_use(op.arg, height, instructions[offset])
            taken, left = stack_effect(op)
            height += left - taken
    return uses
