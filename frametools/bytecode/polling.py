"""The methods that a `while` loop calls on each round, such as `poll` in `while child.poll() is None:`."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from frametools.bytecode.expressions import Expression, mentions, stored_name, values_on_top
from frametools.bytecode.lowering import Instruction, Lowered
from frametools.bytecode.repeating import cycle_through, delegation_at

_MAY_RAISE = ("call", "call_unpacked", "send", "raise", "reraise")


class Poll(NamedTuple):
    owner: Expression | None
    method: str
    arguments: tuple[Expression | None, ...]
    lines: range
    ends_the_loop: bool  # The loop comes round again only if this very call raises.


def polls_around(lowered: Lowered, offset: int, for_headers: Container[int]) -> list[Poll]:
    """Those whose owner is the same on every round. The loop is sleeping at `offset`."""
    if not (cycle := cycle_through(lowered, offset, for_headers)):
        return []
    sleep, found = lowered.at(delegation_at(lowered, offset).stop), []
    names = {stored_name(lowered, op) for each in cycle for op in lowered.instructions[each].ops}
    calls = [
        (instruction, top)
        for instruction, op, top in values_on_top(lowered)
        if top and top.value and op.name == "call" and top.kind == "call" and instruction.offset in cycle
    ]
    for instruction, call in calls:
        callee = call.value
        if callee.kind == "attribute" and not any(mentions(callee, each) for each in names if each):
            harmless = {each.offset for each, other in calls if _gets_the_file(each, other, call, lowered)}
            ends = _only_its_failure_leads_to(sleep, instruction, lowered, harmless)
            found.append(Poll(callee.args[0], callee.value, call.args, instruction.lines, ends))
    return found


def _gets_the_file(instruction: Instruction, call: Expression, user: Expression, lowered: Lowered) -> bool:
    """Whether the call is the `fileno` or the `open` that gives the other call an argument."""
    after = lowered.at(instruction.end).ops
    name = stored_name(lowered, after[0]) if after and call.value.value == "open" else None
    return call in user.args or bool(name and any(mentions(each, name) for each in user.args))


def _only_its_failure_leads_to(
    sleep: Instruction, call: Instruction, lowered: Lowered, harmless: set[int]
) -> bool:
    def round_the_call(each: Instruction) -> list[int]:
        if each is call:
            return []
        may_raise = each.offset not in harmless and any(op.name in _MAY_RAISE for op in each.ops)
        return each.successors + (each.handlers if may_raise else [])

    after_success = lowered.reachable(call.offset, lambda each: each.successors)
    return sleep.offset not in after_success | lowered.reachable(sleep.end, round_the_call)
