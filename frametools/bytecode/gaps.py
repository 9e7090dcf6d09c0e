"""The stretches of a function in which an interrupt must not be raised, as plain CPython never would.

It runs signal handlers only around calls and at jumps backwards. Programs rely on that in two places: from a
change just before a `try` to the block's first call or loop, and from the end of a block through its
`finally` or `__exit__`.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator
from types import CodeType

from frametools.bytecode.cache import per_code
from frametools.bytecode.code import Handler, Position
from frametools.bytecode.flow import Content, stack_shapes
from frametools.bytecode.lowering import Instruction, Lowered, lower

_ENDS = frozenset({"return", "raise", "reraise", "yield"})
_CALLS = frozenset({"call", "call_unpacked"})
_MAY_WAIT = _CALLS | {"for_iter", "enter_with", "import_name", "other"}


def gap_at(code: CodeType, start: int) -> frozenset[int]:
    """The offsets that have to run first, for an interrupt that comes at `start`. Mostly there are none."""
    if start == 0:  # A function begins by looking for signals.
        return frozenset()
    lowered, cleanup = lower(code), _cleanup(code)
    pending, is_gap = [(start, lowered.instructions[start].handler)], start in _heads(code)
    span: set[int] = set()
    while pending:
        offset, block = pending.pop()
        instruction = lowered.instructions[offset]
        names = {op.name for op in instruction.ops}
        if offset in span or names & _ENDS or _jumps_back(instruction):
            continue
        if offset in cleanup and (instruction.handler == block or start in cleanup):
            is_gap = True
        elif names and instruction.handler != block:
            # In a block that it enters, it goes on to the first call or loop.
            if block in _around(lowered, instruction.handler):
                is_gap = True
                pending.append((offset, instruction.handler))
            continue
        elif names & _MAY_WAIT:
            continue
        span.add(offset)
        pending += [(following, block) for following in instruction.successors]
    return frozenset(span if is_gap else ())


def is_a_call(instruction: Instruction) -> bool:
    return any(op.name in _CALLS for op in instruction.ops)


def may_leave_unchecked(code: CodeType, start: int, block: Handler | None) -> bool:
    """Whether there is a way out of the block or the function with no call or jump backwards on it."""
    instructions, pending, seen = lower(code).instructions, [start], set()
    while pending:
        instruction = instructions[pending.pop()]
        if instruction.ops and (instruction.handler != block or not instruction.successors):
            return True
        if instruction.offset not in seen and not is_a_call(instruction) and not _jumps_back(instruction):
            seen.add(instruction.offset)
            pending += instruction.successors
    return False


def _jumps_back(instruction: Instruction) -> bool:
    return instruction.target is not None and instruction.target <= instruction.offset


def end_of_block(code: CodeType, handler: Handler, before: int) -> Instruction | None:
    """The last instruction in the block, up to that offset, that has only the handler's part of the stack."""
    shapes = stack_shapes(code)
    inside = [
        each
        for each in lower(code).instructions.values()
        if each.offset < before and each.handler == handler and not each.skippable and each.offset in shapes
    ]
    return next((each for each in reversed(inside) if len(shapes[each.offset]) == handler.depth), None)


def _around(lowered: Lowered, handler: Handler | None) -> Iterator[Handler | None]:
    """Those that an exception would go to next, and None for the last."""
    while handler is not None:
        handler = lowered.instructions[handler.target].handler
        yield handler


@per_code
def _heads(code: CodeType) -> frozenset[int]:
    """What each block begins with, before its first call or loop."""
    lowered = lower(code)
    working = [each for each in lowered.instructions.values() if each.ops]
    headers = {each.target for each in working if _jumps_back(each)}
    pending = [
        (each.offset, each.handler)
        for before, each in itertools.pairwise([lowered.instructions[0], *working])
        if before.handler in _around(lowered, each.handler)
    ]
    heads: set[int] = set()
    while pending:
        offset, block = pending.pop()
        instruction = lowered.instructions[offset]
        if offset in heads or offset in headers or (instruction.ops and instruction.handler != block):
            continue
        if not any(op.name in _MAY_WAIT for op in instruction.ops):
            heads.add(offset)
            pending += [(following, block) for following in instruction.successors]
    return frozenset(heads)


@per_code
def _cleanup(code: CodeType) -> frozenset[int]:
    """The bodies of `finally` and the calls of `__exit__` that run if nothing is raised.

    The compiler writes each again for an exception, with the same positions in the source.
    """
    shapes = stack_shapes(code)
    instructions = [each for each in lower(code).instructions.values() if each.offset in shapes]
    handling = {each.offset: shapes[each.offset].count(Content.HANDLING) for each in instructions}
    deepest: dict[Position, int] = collections.defaultdict(int)
    for each in instructions:
        if (
            each.position[0]
            and each.ops
            and each.ops[0].name not in ("enter_handler", "leave_handler", "reraise")
        ):
            deepest[each.position] = max(deepest[each.position], handling[each.offset])
    of_withs = {each.position for each in instructions if any(op.name == "exit_with" for op in each.ops)}
    exits = {
        each.offset
        for before, each in itertools.pairwise(instructions)
        if before.position == each.position
        and [op.name for op in (*before.ops, *each.ops)] == ["const", "call"]
    }
    return frozenset(
        each.offset
        for each in instructions
        if handling[each.offset] < deepest[each.position]
        and (each.position not in of_withs or each.offset in exits)
    )
