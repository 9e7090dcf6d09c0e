"""What the stack and the slots hold before each instruction, worked out without running anything."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Iterator
from types import CodeType
from typing import NamedTuple

from frametools.bytecode.cache import per_code
from frametools.bytecode.lowering import Instruction, Lowered, lower
from frametools.bytecode.operations import stack_effect


class Content(enum.Enum):
    """What a slot or stack entry holds."""

    VALUE = enum.auto()
    NULL = enum.auto()
    EITHER = enum.auto()  # It is a value on some paths and NULL on others.
    HANDLING = enum.auto()  # part of the state of an exception that is being handled


class FrameShape(NamedTuple):
    slots: tuple[Content, ...]
    stack: tuple[Content, ...]


def flow(
    lowered: Lowered, start: int, shape: FrameShape, stops: Callable[[Instruction, FrameShape], bool]
) -> dict[int, FrameShape]:
    """The shape at each offset that `start` can reach, exceptions included, without passing a stop."""

    def edges(instruction: Instruction, before: FrameShape) -> Iterable[tuple[int, FrameShape]]:
        return () if stops(instruction, before) else _edges(instruction, before)

    return lowered.propagate(start, shape, edges, _merge)


@per_code
def stack_shapes(code: CodeType) -> dict[int, tuple[Content, ...]]:
    """The stack before each reachable instruction."""
    shapes = lower(code).propagate(0, FrameShape((), ()), _edges, _merge)
    return {offset: shape.stack for offset, shape in shapes.items()}


@per_code
def flow_order(code: CodeType) -> dict[int, int]:
    """A rank for each reachable offset. It comes after all that lead to it, but for a loop's jumps back.

    A loop's body comes before what follows the loop.
    """
    instructions, finished, seen, path = lower(code).instructions, list[int](), {0}, [0]
    while path:
        instruction = instructions[path[-1]]
        ahead = [each for each in (*instruction.successors, *instruction.handlers) if each not in seen]
        if ahead:
            seen.add(max(ahead))
            path.append(max(ahead))
        else:
            finished.append(path.pop())
    return {offset: rank for rank, offset in enumerate(reversed(finished))}


def _edges(instruction: Instruction, before: FrameShape) -> Iterator[tuple[int, FrameShape]]:
    if instruction.falls_through:
        yield instruction.end, _after(instruction, before, jumping=False)
    if instruction.target is not None:
        yield instruction.target, _after(instruction, before, jumping=True)
    if (handler := instruction.handler) is not None and len(before.stack) >= handler.depth:
        pushed = (Content.HANDLING,) * handler.pushed
        yield handler.target, FrameShape(before.slots, before.stack[: handler.depth] + pushed)


def _after(instruction: Instruction, before: FrameShape, jumping: bool) -> FrameShape:
    slots, stack = list(before.slots), list(before.stack)  # There are no slots if only the stack is wanted.

    def exchange(slot: int, new: Content) -> Content:
        if not slots:
            return Content.EITHER
        old, slots[slot] = slots[slot], new
        return old

    for op in instruction.ops:
        match op.name:
            case "null":
                stack.append(Content.NULL)
            case "copy":
                stack.append(stack[-op.arg])
            case "swap":
                stack[-1], stack[-op.arg] = stack[-op.arg], stack[-1]
            case "save_fast":
                stack.append(exchange(op.arg, Content.NULL))
            case "store_fast":
                stored = stack.pop()
                exchange(op.arg, Content.VALUE if stored is Content.HANDLING else stored)
            case "delete_fast" | "make_cell":
                exchange(op.arg, Content.NULL if op.name == "delete_fast" else Content.VALUE)
            case _:
                taken, left = stack_effect(op, jumping)
                result = Content.HANDLING if op.name == "enter_handler" else Content.VALUE
                stack[len(stack) - taken :] = [result] * left
    return FrameShape(tuple(slots), tuple(stack))


def _merge(first: FrameShape, second: FrameShape) -> FrameShape:
    slots = map(_either, zip(first.slots, second.slots, strict=True))
    return FrameShape(tuple(slots), tuple(map(_either, zip(first.stack, second.stack, strict=True))))


def _either(pair: tuple[Content, Content]) -> Content:
    if pair[0] is pair[1]:
        return pair[0]
    return Content.HANDLING if Content.HANDLING in pair else Content.EITHER
