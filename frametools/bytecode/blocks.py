"""Which stack entries hold `with` exits, loop iterators and awaited objects, and which are operands."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType
from typing import NamedTuple

from frametools.bytecode.cache import per_code
from frametools.bytecode.expressions import Expression, iterable_expression
from frametools.bytecode.lowering import Instruction, Lowered, lower
from frametools.bytecode.operations import Op, stack_effect
from frametools.bytecode.repeating import cycle_through
from frametools.bytecode.uses import Uses
from frametools.location import SourceLocation


class _Mark(NamedTuple):
    """What a stack entry is for.

    The roles "with", "for" and "await" have as `key` the offset of an instruction that identifies the block.
    An inlined comprehension saves the slots that it reuses on the stack. Such an entry has the slot as `key`,
    and the role "plain" or "cell", for what the comprehension keeps in that slot meanwhile.
    """

    role: str
    key: int


_Stack = tuple[_Mark | None, ...]
_SLACK = 16  # The limit is only there to stop damaged code from using up memory, so it needn't be tight.


class WithBlock(NamedTuple):
    entries: slice  # the exit method and, where the version splits methods, its self or NULL
    is_async: bool
    location: SourceLocation


class ForBlock(NamedTuple):
    entries: slice  # the iterator and, where the version has one, an index or NULL
    expression: Expression | None
    location: SourceLocation
    header: int  # The offset of the instruction that fetches each item.


@dataclass(frozen=True, slots=True)
class Point:
    """What is under way at one instruction. Blocks come outermost first."""

    location: SourceLocation
    withs: tuple[WithBlock, ...]
    loops: tuple[ForBlock, ...]
    awaited: int | None  # the entry that an `await` or `yield from` is delegating to
    plain_slots: frozenset[int]  # slots in which an inlined comprehension keeps a value and no cell
    fetching: ForBlock | None = None  # The loop whose next item this instruction asks for.
    delegate: slice | None = None  # The entry `awaited` and, where the version has one, an index or NULL.


class Blocks:
    """The analysis of one code object. Offsets may point into an instruction's prefixes or caches."""

    def __init__(self, lowered: Lowered) -> None:
        self.lowered = lowered
        self._stacks = _mark_stacks(lowered)
        self._points: dict[int, Point] = {}
        self._cycles: dict[tuple[int, tuple[int, ...]], bool] = {}
        self._expressions: dict[int, Expression | None] = {}
        self.live: dict[int, int] = {}  # how many entries lie below the instruction's operands
        # The depths of the handlers that can move a frame back to each instruction. An instruction that can
        # raise without adding to the traceback has no entry. `native/slots/unwinding.py` needs both facts.
        self.cleanups: dict[int, tuple[int, ...]] = {}
        for start, stack in self._stacks.items():
            instruction = lowered.instructions[start]
            offsets = range(start, instruction.end, 2)
            self.live.update(dict.fromkeys(offsets, _below_operands(lowered, instruction, len(stack))))
            if not any(map(_reraises, instruction.ops)):
                self.cleanups.update(dict.fromkeys(offsets, _cleanup_depths(lowered, instruction)))

    def at(self, offset: int) -> Point:
        if offset not in self._points:
            self._points[offset] = self._point(offset)
        return self._points[offset]

    def can_come_back(self, offset: int, barred: tuple[int, ...]) -> bool:
        """Whether control can return to the instruction without passing one of the barred ones."""
        if (offset, barred) not in self._cycles:
            self._cycles[offset, barred] = bool(cycle_through(self.lowered, offset, barred))
        return self._cycles[offset, barred]

    @functools.cached_property
    def yields(self) -> int:
        """How many instructions can yield."""
        return sum(op.name == "yield" for each in self.lowered.instructions.values() for op in each.ops)

    @functools.cached_property
    def uses(self) -> Uses:
        return Uses(self.lowered)

    def _point(self, offset: int) -> Point:
        lowered = self.lowered
        if not lowered.instructions:  # An extension module makes up such code for its tracebacks.
            return Point(SourceLocation(lowered.filename, lowered.first_line), (), (), None, frozenset())
        instruction = lowered.at(min(offset, next(reversed(lowered.instructions))))
        withs, loops, awaited, saved = [], [], None, {}
        for index, mark in enumerate(self._stacks.get(instruction.offset, ())):
            if mark is None:
                continue
            if mark.role in ("plain", "cell"):
                saved[mark.key] = mark.role  # the innermost comprehension wins
            elif index >= self.live[instruction.offset]:
                continue
            elif mark.role == "await":
                awaited = index
            elif mark.role == "with":
                calls_exit = lowered.instructions[mark.key]
                is_async = lowered.instructions[calls_exit.end].opcode == "GET_AWAITABLE"
                entries = slice(index, index + lowered.dialect.exit_width)
                withs.append(WithBlock(entries, is_async, self._locate(calls_exit)))
            else:
                header = lowered.instructions[mark.key]
                entries = slice(index, index + _iterator_width(lowered, header))
                loops.append(ForBlock(entries, self._expression(mark), self._locate(header), mark.key))
        plain = frozenset(slot for slot, role in saved.items() if role == "plain")
        fetching = loops[-1] if loops and loops[-1].header == instruction.offset else None
        delegate = None if awaited is None else slice(awaited, awaited + lowered.dialect.iterator_width)
        location = self._locate(instruction)
        return Point(location, tuple(withs), tuple(loops), awaited, plain, fetching, delegate)

    def _locate(self, instruction: Instruction) -> SourceLocation:
        """An instruction that the compiler made up has no line, and takes that of the one before."""
        while not instruction.position[0] and instruction.offset:
            instruction = self.lowered.at(instruction.offset - 2)
        return self.lowered.location(instruction)

    def _expression(self, loop: _Mark) -> Expression | None:
        if loop.key not in self._expressions:
            body = [self.lowered.instructions[at] for at, stack in self._stacks.items() if loop in stack]
            self._expressions[loop.key] = iterable_expression(self.lowered, loop.key, body)
        return self._expressions[loop.key]


@per_code
def blocks_of(code: CodeType) -> Blocks:
    return Blocks(lower(code))


def _iterator_width(lowered: Lowered, instruction: Instruction) -> int:
    return 1 if instruction.opcode == "GET_ANEXT" else lowered.dialect.iterator_width


def _reraises(op: Op) -> bool:
    ends_async_for = op.name == "other" and op.arg[0] == "END_ASYNC_FOR"
    return op.name in ("reraise", "cleanup_throw") or op == ("raise", 0) or ends_async_for


def _cleanup_depths(lowered: Lowered, instruction: Instruction) -> tuple[int, ...]:
    """Follows an exception outwards, while each handler is given the offset and so can restore it."""
    depths: list[int] = []
    seen: set[int] = set()
    while (handler := instruction.handler) is not None and handler.lasti and handler.target not in seen:
        seen.add(handler.target)
        instruction = lowered.instructions[handler.target]
        if instruction.opcode == "COPY":  # COPY 3, POP_EXCEPT, RERAISE 1
            depths.append(handler.depth)
    return tuple(depths)


def _below_operands(lowered: Lowered, instruction: Instruction, depth: int) -> int:
    if instruction.opcode == "SWAP":  # It calls nothing and frees nothing, so its operands stay valid.
        return depth
    lowest = depth
    for op in instruction.ops:
        taken, left = stack_effect(op)
        touched = op.arg if op.name == "swap" else taken
        if op.name == "cleanup_throw":  # It also lets go of what was being awaited.
            touched += lowered.dialect.iterator_width
        lowest = min(lowest, depth - touched)
        depth += left - taken
    return lowest


def _mark_stacks(lowered: Lowered) -> dict[int, _Stack]:
    """The marks before each reachable instruction. Where paths meet, only the marks that all have stay."""

    def edges(instruction: Instruction, before: _Stack) -> Iterator[tuple[int, _Stack]]:
        for offset, stack in _edges(instruction, before):
            if len(stack) > lowered.stack_size + _SLACK:
                raise ValueError("the bytecode overflows its own stack")
            yield offset, _arrive(lowered, lowered.instructions[offset], stack)

    def shared(known: _Stack, arrived: _Stack) -> _Stack:
        return tuple(a if a == b else None for a, b in zip(known, arrived, strict=True))

    return lowered.propagate(0, (), edges, shared) if lowered.instructions else {}


def _edges(instruction: Instruction, before: _Stack) -> Iterator[tuple[int, _Stack]]:
    if instruction.falls_through:
        yield instruction.end, _after(instruction, before, jumping=False)
    if instruction.target is not None:
        # Only an exhausted loop or a finished await jumps from the instruction that its mark names.
        ended = _Mark("for", instruction.offset), _Mark("await", instruction.offset)
        yield instruction.target, _without(_after(instruction, before, jumping=True), *ended)
    if (handler := instruction.handler) is not None and len(before) >= handler.depth:
        yield handler.target, before[: handler.depth] + (None,) * handler.pushed


def _without(stack: _Stack, *marks: _Mark) -> _Stack:
    return tuple(None if mark in marks else mark for mark in stack)


def _arrive(lowered: Lowered, instruction: Instruction, stack: _Stack) -> _Stack:
    """Marks the entries whose purpose can be told from the instruction that is about to run.

    A `with` block lasts from its first protected instruction until its exit method is called:

        ... exit | body        ->  handler:  PUSH_EXC_INFO, WITH_EXCEPT_START
    """
    marks = list(stack)
    if instruction.opcode in ("FOR_ITER", "GET_ANEXT"):
        marks[-_iterator_width(lowered, instruction)] = _Mark("for", instruction.offset)
    elif instruction.opcode == "SEND":
        marks[-1 - lowered.dialect.iterator_width] = _Mark("await", instruction.offset)
    elif instruction.opcode == "WITH_EXCEPT_START":
        return _without(stack, _Mark("with", instruction.offset))
    if (handler := instruction.handler) is not None and len(marks) >= handler.depth:
        second = lowered.instructions.get(lowered.instructions[handler.target].end)
        if second is not None and second.opcode == "WITH_EXCEPT_START":
            marks[handler.depth - lowered.dialect.exit_width] = _Mark("with", second.offset)
    return tuple(marks)


def _after(instruction: Instruction, before: _Stack, jumping: bool) -> _Stack:
    stack = list(before)
    for op in instruction.ops:
        if op.name == "swap":
            stack[-1], stack[-op.arg] = stack[-op.arg], stack[-1]
        elif op.name == "save_fast":
            stack.append(_Mark("plain", op.arg))
        elif op.name == "make_cell":
            if stack and stack[-1] == ("plain", op.arg):
                stack[-1] = _Mark("cell", op.arg)
        else:
            taken, left = stack_effect(op, jumping)
            stack[len(stack) - taken :] = [None] * left
    return tuple(stack)
