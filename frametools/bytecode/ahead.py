"""What a code object may still do, from some instruction on."""

from __future__ import annotations

import math
from collections.abc import Container
from itertools import pairwise
from typing import NamedTuple

from frametools.bytecode.expressions import Expression, is_path, stored_name, values_on_top
from frametools.bytecode.lowering import Instruction, Lowered
from frametools.bytecode.repeating import cycle_through, delegation_at

_TESTS = ("convert", "unary", "jump_if")
_ADDING = ("append", "appendleft", "add", "extend", "insert", "update")
CATCH_ALL = ("Exception", "BaseException")


class Ahead(NamedTuple):
    calls: list[range]  # The lines of each.
    call_expressions: list[Expression]  # Those of the calls that are understood.
    attributes: list[tuple[Expression, range]]  # Those that it may look up, each with its lines.
    rebound: set[str]
    origins: dict[str, list[range]]  # By a variable's name, the lines that compute or add to it anywhere.
    results: list[range]  # The lines that compute what it returns or yields.
    may_raise: bool  # By a `raise` statement of its own that it doesn't catch.

    @property
    def may_return(self) -> bool:
        """Or yield, after which its caller goes on too."""
        return bool(self.results)


def ahead_of(
    lowered: Lowered, offset: int, with_handlers: bool, within: Container[int] | None = None
) -> Ahead:
    """The handlers are the `except` and `finally` blocks that only an exception leads to."""

    def onward(instruction: Instruction) -> list[int]:
        following = instruction.successors + (instruction.handlers if with_handlers else [])
        return [each for each in following if within is None or each in within]

    reached = lowered.reachable(offset, onward)
    steps = [(op, top, each.lines) for each, op, top in values_on_top(lowered) if each.offset in reached]
    return Ahead(
        calls=list(dict.fromkeys(lines for op, _, lines in steps if op.name.startswith("call"))),
        call_expressions=[top for op, top, _ in steps if top and op.name == "call" and top.kind == "call"],
        attributes=[(top, lines) for op, top, lines in steps if top and op.name == "load_attr"],
        rebound={name for op, _, _ in steps if (name := stored_name(lowered, op))},
        origins=_origins(lowered),
        results=[
            each.lines for each in reached.values() if _has(each, "return") or _is_a_yield(each, lowered)
        ],
        may_raise=any(_is_a_failure(each, lowered) for each in reached.values()),
    )


class FlagLoop(NamedTuple):
    """A `while` loop that goes on until it is told to stop, as `while not stop.is_set():` does."""

    offsets: frozenset[int]
    flags: list[Expression]


def flag_loop_around(lowered: Lowered, offset: int, for_headers: Container[int]) -> FlagLoop | None:
    """None if the instruction is in no `while` loop, or in one that may end by itself."""
    cycle, flags = cycle_through(lowered, offset, for_headers), []
    ops = [op for each in cycle for op in lowered.instructions[each].ops]
    assigned = {op.arg if op.name == "store_attr" else stored_name(lowered, op) for op in ops} - {None}
    tested, is_of_an_exception = None, False
    for instruction, op, top in values_on_top(lowered):
        if op.name not in _TESTS:
            tested, is_of_an_exception = top, op.name in ("match_exception", "exit_with")
        leaves = instruction.offset in cycle and not cycle.issuperset(instruction.successors)
        if leaves and op.name == "jump_if" and not is_of_an_exception:
            if tested and tested.kind == "call" and tested.value and tested.value.value == "is_set":
                tested = tested.value.args[0]
            if not (tested and is_path(tested)) or tested.value in assigned:
                return None
            flags.append(tested)
    yields = any(_is_a_yield(lowered.instructions[each], lowered) for each in cycle)
    return FlagLoop(cycle, flags) if cycle and not yields else None


def _is_a_yield(instruction: Instruction, lowered: Lowered) -> bool:
    """An `await` has a `yield` inside it, which doesn't count."""
    return _has(instruction, "yield") and not delegation_at(lowered, instruction.offset)


def _is_a_failure(instruction: Instruction, lowered: Lowered) -> bool:
    """Whether it is a `raise` that may leave the code. An `assert` is not meant to fail."""
    if not any(op.name == "raise" and op.arg for op in instruction.ops):
        return False
    statement = (each for each in lowered.instructions.values() if each.lines.start in instruction.lines)
    ops = [op for each in statement for op in each.ops]
    classes = [*CATCH_ALL, *(op.arg for op in ops if op.name.startswith("load"))]
    is_assert = any(op.name == "const" and op.arg is AssertionError for op in ops)
    return not (is_assert or swallows(lowered, instruction.offset, classes, math.inf))


def is_cleaning_up(lowered: Lowered, offset: int) -> bool:
    """Whether only an exception leads to the instruction, other than the one that ends an `async for`."""

    def onward(instruction: Instruction) -> list[int]:
        handlers = (lowered.instructions.get(each) for each in instruction.handlers)
        return instruction.successors + [
            each.offset for each in handlers if each and each.opcode == "END_ASYNC_FOR"
        ]

    reached = lowered.reachable(0, onward)
    return bool(reached) and lowered.at(offset).offset not in reached


def swallows(lowered: Lowered, offset: int, classes: Container[str], most_depth: float) -> bool:
    """Whether an `except` clause around the instruction names one of the classes, and raises nothing.

    A clause counts only if its `try` was entered with at most so many entries on the stack.
    """
    instructions = lowered.instructions
    handler = next((each.handler for each in lowered.reachable(offset, lambda _: []).values()), None)
    for _ in instructions:  # Damaged code might lead round in a circle.
        if handler is None or (first := instructions.get(handler.target)) is None:
            break
        is_a_try = handler.depth <= most_depth and any(op.name == "enter_handler" for op in first.ops)
        if is_a_try and (body := _clause_for(lowered, first.end, classes)) is not None:
            reached = lowered.reachable(
                body, lambda each: [] if _has(each, "leave_handler") else each.successors
            )
            return not any(_has(each, "raise") for each in reached.values())
        handler = first.handler
    return False


def _clause_for(lowered: Lowered, offset: int, classes: Container[str]) -> int | None:
    """Where the body of the first fitting clause begins. `offset` is where the first clause does."""
    names: list[object] = []
    while (instruction := lowered.instructions.get(offset)) is not None:
        offset = instruction.end
        if _has(instruction, "pop") and not names:  # It is a bare `except`.
            return offset
        if _has(instruction, "match_exception") and (jump := lowered.instructions.get(offset)):
            if any(name in classes for name in names):
                return jump.end
            names, offset = [], max(jump.target or 0, jump.end)
        elif all(op.name.startswith(("load", "build")) for op in instruction.ops):
            names += [op.arg for op in instruction.ops]
        else:
            break
    return None


def _has(instruction: Instruction, operation: str) -> bool:
    return any(op.name == operation for op in instruction.ops)


def _origins(lowered: Lowered) -> dict[str, list[range]]:
    origins: dict[str, list[range]] = {}
    source = range(0)
    for before, instruction in pairwise(lowered.instructions.values()):
        if not any(op.name.startswith(("store", "unpack")) for op in before.ops):
            # In 3.11 the lines of a loop's header are those of the whole loop.
            source = before.lines[:1] if _has(before, "for_iter") else before.lines
        for name in filter(None, (stored_name(lowered, op) for op in instruction.ops)):
            origins.setdefault(name, []).append(source)
    for instruction, op, top in values_on_top(lowered):
        owner = top.args[0] if top and op.name == "load_attr" and top.value in _ADDING else None
        if owner and is_path(owner) and not owner.args and owner.value in origins:
            origins[owner.value].append(instruction.lines)
    return origins
