"""Which parts of a code object can run again. Bytecode has no `while` statement, only a way back."""

from __future__ import annotations

from collections.abc import Container

from frametools.bytecode.lowering import Instruction, Lowered


def cycle_through(lowered: Lowered, offset: int, barred: Container[int]) -> frozenset[int]:
    """The offsets on every way from the instruction back to itself that passes no barred one."""
    sources: dict[int, list[int]] = {}

    def onward(instruction: Instruction) -> list[int]:
        following = [
            each for each in _onward(lowered, instruction) + instruction.handlers if each not in barred
        ]
        for each in following:
            sources.setdefault(each, []).append(instruction.offset)
        return following

    # Inside an `await`, the only way on is back to its beginning, which `_onward` leaves out.
    awaiting = delegation_at(lowered, offset)
    start = awaiting.start
    if not lowered.reachable(start, onward) or lowered.at(start).offset not in sources:
        return frozenset()
    cycle = lowered.reachable(start, lambda each: sources.get(each.offset, []))
    return frozenset([*cycle, *(each for each in awaiting if each in lowered.instructions)])


def loops_from(lowered: Lowered, offset: int, finished: Container[int]) -> bool:
    """Whether a loop or a `yield from` is to come. `finished` has the headers of loops with no item left."""

    def onward(instruction: Instruction) -> list[int]:
        return [instruction.target or 0] if instruction.offset in finished else _onward(lowered, instruction)

    return any(
        _is_a_yield_from(each) or any(to <= at and to not in finished for to in onward(each))
        for at, each in lowered.reachable(offset, onward).items()
    )


def delegation_at(lowered: Lowered, offset: int) -> range:
    """The offsets of the `await` or `yield from` that is under way at `offset`, or an empty range there."""
    spans = (
        range(each.offset, each.target or 0) for each in lowered.instructions.values() if _is_a_send(each)
    )
    return next((each for each in spans if offset in each), range(offset, offset))


def ends_with_its_only_loop(lowered: Lowered, header: int) -> bool:
    """Whether the body of the loop with that header has just one loop, a `for`, and no call after it."""
    end = lowered.instructions[header].target or 0
    body = [each for each in lowered.instructions.values() if header < each.offset < end]
    starts = {to for each in body for to in _onward(lowered, each) if header < to <= each.offset}
    if len(starts) != 1 or (inner := lowered.instructions[min(starts)]).opcode != "FOR_ITER":
        return False
    rest = (op for each in body if each.offset >= (inner.target or 0) for op in each.ops)
    return not any(op.name.startswith(("call", "yield")) for op in rest)


def _onward(lowered: Lowered, instruction: Instruction) -> list[int]:
    """Its successors. An `await` is a small loop of its own, whose way back is left out."""
    following = [each for each in instruction.successors if each in lowered.instructions]
    return [
        each for each in following if each > instruction.offset or not _is_a_send(lowered.instructions[each])
    ]


def _is_a_send(instruction: Instruction) -> bool:
    return instruction.opcode == "SEND"


def _is_a_yield_from(instruction: Instruction) -> bool:
    return any(op.name == "get_delegate" for op in instruction.ops)
