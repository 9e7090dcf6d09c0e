"""Lowers a code object: decodes its instructions, and says what each does in the one set of operations."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import CodeType
from typing import TypeVar

from frametools.bytecode.cache import per_code
from frametools.bytecode.code import NOWHERE, Code, Handler, Position, handlers_of, record_of
from frametools.bytecode.dialect import Dialect, require_supported
from frametools.bytecode.operations import ENDS_FLOW, CallShape, Op
from frametools.bytecode.rules import RULES
from frametools.errors import UnsupportedInterpreterError
from frametools.location import SourceLocation

T = TypeVar("T")

_PREFIXES = frozenset({"KW_NAMES", "PRECALL"})
_JUMPS = frozenset({"jump", "jump_if", "jump_or_pop", "for_iter", "send"})
# From 3.12 to 3.14 the compiler forgets the handler of some parts of a test. One is the jump back of a
# `while`, at which a signal handler's exception would pass the `try` around the loop.
_PARTS_OF_A_TEST = ("TO_BOOL", "POP_JUMP_IF", "NOT_TAKEN")


@dataclass(frozen=True, slots=True)
class Instruction:
    """One CPython instruction, with its prefixes and inline caches, from `offset` up to `end`."""

    offset: int
    end: int
    ops: tuple[Op, ...]
    target: int | None
    handler: Handler | None
    position: Position
    raw: tuple[tuple[str, int], ...]  # the opcode names and arguments, prefixes first
    skippable: bool  # CPython jumps past this one when a loop ends, so nothing may be put in its place.

    @property
    def opcode(self) -> str:
        return self.raw[-1][0]

    @property
    def lines(self) -> range:
        first, last, _, _ = self.position
        return range(first or 0, (last or first or 0) + 1)

    @property
    def falls_through(self) -> bool:
        return not self.ops or self.ops[-1].name not in ENDS_FLOW

    @property
    def successors(self) -> list[int]:
        """Where control goes next, exceptions aside."""
        following = [self.end] if self.falls_through else []
        return following if self.target is None else [*following, self.target]

    @property
    def handlers(self) -> list[int]:
        """Where an exception goes, if anywhere."""
        return [self.handler.target] if self.handler else []


@dataclass(frozen=True, slots=True)
class Lowered:
    instructions: dict[int, Instruction]  # by offset, in order
    slot_names: tuple[str, ...]
    filename: str
    first_line: int
    stack_size: int
    dialect: Dialect

    def at(self, offset: int) -> Instruction:
        """The instruction that covers `offset`, which may be a frame's `f_lasti`."""
        while offset > 0 and offset not in self.instructions:
            offset -= 2
        return self.instructions[max(offset, 0)]

    def propagate(
        self,
        start: int,
        first: T,
        edges: Callable[[Instruction, T], Iterable[tuple[int, T]]],
        merge: Callable[[T, T], T],
    ) -> dict[int, T]:
        """What is known before each instruction that `start` can reach, if `first` is known there.

        `edges` gives each offset that an instruction leads to, with what is known on the way. Where ways
        meet, `merge` joins what was known with what has arrived, until nothing changes.
        """
        facts, pending = {start: first}, [start]
        while pending:
            instruction = self.instructions[pending.pop()]
            for offset, arrived in edges(instruction, facts[instruction.offset]):
                known = facts.get(offset)
                merged = arrived if known is None or known == arrived else merge(known, arrived)
                if merged != known:
                    facts[offset] = merged
                    pending.append(offset)
        return facts

    def reachable(self, offset: int, onward: Callable[[Instruction], list[int]]) -> dict[int, Instruction]:
        """The instruction at the offset, and all that `onward` leads to. Damaged code may have none."""

        def edges(instruction: Instruction, _: bool) -> list[tuple[int, bool]]:
            return [(each, True) for each in onward(instruction) if each in self.instructions]

        if not self.instructions or offset >= next(reversed(self.instructions.values())).end:
            return {}
        return {at: self.instructions[at] for at in self.propagate(self.at(offset).offset, True, edges, max)}

    def location(self, instruction: Instruction) -> SourceLocation:
        line, end_line, column, end_column = instruction.position
        if not line:
            return SourceLocation(self.filename, self.first_line)
        return SourceLocation(self.filename, line, end_line, column, end_column)


@per_code
def lower(code: CodeType) -> Lowered:
    require_supported()
    return lower_record(record_of(code))


def lower_record(code: Code) -> Lowered:
    positions, handlers = code.positions, handlers_of(code)
    instructions: dict[int, Instruction] = {}
    previous, handler = "", None
    for offset, at, end, raw in _decode(code.bytecode, opcode_names(code.dialect)):
        name, arg = raw[-1]
        if name not in RULES:
            raise UnsupportedInterpreterError(
                f"{code.filename}:{code.first_line} uses the unknown opcode {name}"
            )
        ops = tuple(RULES[name](code, arg))
        if raw[0][0] == "KW_NAMES":
            ops = (Op("call", CallShape(arg, code.constants[raw[0][1]])),)
        target = None
        if ops and ops[-1].name in _JUMPS:
            target = end - 2 * arg if "BACKWARD" in name else end + 2 * arg
        position = positions[at // 2] if at // 2 < len(positions) else NOWHERE
        skippable = name == "END_FOR" or (previous == "END_FOR" and code.dialect.version >= (3, 13))
        ends_a_test = previous.startswith(_PARTS_OF_A_TEST) and name.startswith(
            (*_PARTS_OF_A_TEST, "JUMP_BACKWARD")
        )
        handler = handlers.get(at, handler if ends_a_test else None)
        instructions[offset] = Instruction(offset, end, ops, target, handler, position, raw, skippable)
        previous = name
    return Lowered(
        instructions, code.slot_names, code.filename, code.first_line, code.stack_size, code.dialect
    )


@functools.cache
def opcode_names(dialect: Dialect) -> list[str]:
    """The name of each opcode, by its number."""
    names = {number: name for name, number in dialect.opcodes.numbers.items()}
    return [names.get(number, f"<{number}>") for number in range(256)]


def _decode(data: bytes, names: list[str]) -> Iterator[tuple[int, int, int, tuple[tuple[str, int], ...]]]:
    """Yields each instruction's start, the offset of its own opcode, its end, and its raw parts."""
    start = cursor = extension = 0
    raw: list[tuple[str, int]] = []
    while cursor < len(data):
        at, name, arg = cursor, names[data[cursor]], data[cursor + 1] | extension
        cursor += 2
        if name == "EXTENDED_ARG":
            extension = arg << 8
            continue
        extension = 0
        while cursor < len(data) and data[cursor] == 0:  # These are inline caches.
            cursor += 2
        raw.append((name, arg))
        if name not in _PREFIXES:
            yield start, at, cursor, tuple(raw)
            start, raw = cursor, []
