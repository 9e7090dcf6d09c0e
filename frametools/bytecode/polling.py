"""The methods that a `while` loop calls on each round, such as `poll` in `while child.poll() is None:`."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from frametools.bytecode.expressions import Expression, mentions, stored_name, values_on_top
from frametools.bytecode.lowering import Lowered
from frametools.bytecode.repeating import cycle_through


class Poll(NamedTuple):
    owner: Expression | None
    method: str
    arguments: tuple[Expression | None, ...]
    lines: range
    ends_the_loop: bool  # The loop goes on only if the call raises.


def polls_around(lowered: Lowered, offset: int, for_headers: Container[int]) -> list[Poll]:
    """Those whose owner is the same on every round."""
    cycle, found = cycle_through(lowered, offset, for_headers), []
    names = {stored_name(lowered, op) for each in cycle for op in lowered.instructions[each].ops}
    for instruction, op, top in values_on_top(lowered) if cycle else ():
        if top is None or op.name != "call" or top.kind != "call" or instruction.offset not in cycle:
            continue
        callee = top.value
        if (
            callee
            and callee.kind == "attribute"
            and not any(mentions(callee, each) for each in names if each)
        ):
            # Neither the call's success nor a way round the call may lead back to the offset.
            starts = [instruction.offset, *lowered.at(offset).successors]
            ends = not any(_leads_to(lowered, start, offset) for start in starts)
            found.append(Poll(callee.args[0], callee.value, top.args, instruction.lines, ends))
    return found


def _leads_to(lowered: Lowered, start: int, goal: int) -> bool:
    """Without an exception."""
    return lowered.at(goal).offset in lowered.reachable(start, lambda each: each.successors)
