"""Decodes a code object into lowered instructions."""

from __future__ import annotations

import dis
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType
from typing import NamedTuple

from frametools.bytecode.cache import per_code
from frametools.bytecode.dialect import VERSION, require_supported
from frametools.bytecode.operations import ENDS_FLOW, CallShape, Op
from frametools.bytecode.rules import RULES
from frametools.errors import UnsupportedInterpreterError
from frametools.location import SourceLocation

Position = tuple[int | None, int | None, int | None, int | None]

_PREFIXES = frozenset({"KW_NAMES", "PRECALL"})
_JUMPS = frozenset({"jump", "jump_if", "jump_or_pop", "for_iter", "send"})


class Handler(NamedTuple):
    """Where an error goes: the stack is cut to `depth`, and gets the offset (if `lasti`) and the error."""

    target: int
    depth: int
    lasti: bool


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
    skippable: bool  # an exhausted loop leaps over it, so it must stay where it is

    @property
    def falls_through(self) -> bool:
        return not self.ops or self.ops[-1].name not in ENDS_FLOW

    @property
    def successors(self) -> list[int]:
        """Where control goes next, exceptions aside."""
        following = [self.end] if self.falls_through else []
        return following if self.target is None else [*following, self.target]


@dataclass(frozen=True, slots=True)
class Lowered:
    instructions: dict[int, Instruction]  # by offset, in order
    slot_names: tuple[str, ...]
    filename: str
    first_line: int

    def at(self, offset: int) -> Instruction:
        """The instruction that covers `offset`, which may be a frame's `f_lasti`."""
        while offset > 0 and offset not in self.instructions:
            offset -= 2
        return self.instructions[max(offset, 0)]

    def location(self, instruction: Instruction) -> SourceLocation:
        line, end_line, column, end_column = instruction.position
        if not line:
            return SourceLocation(self.filename, self.first_line)
        return SourceLocation(self.filename, line, end_line, column, end_column)


def slot_names(code: CodeType) -> tuple[str, ...]:
    """The names of the frame's slots. An argument that is also a cell has one slot."""
    names = code.co_varnames
    return (*names, *(name for name in code.co_cellvars if name not in names), *code.co_freevars)


@per_code
def lower(code: CodeType) -> Lowered:
    require_supported()
    positions = list(code.co_positions())
    handlers = {
        offset: Handler(entry.target, entry.depth, entry.lasti)
        for entry in dis._parse_exception_table(code)  # type: ignore[attr-defined]
        for offset in range(entry.start, entry.end, 2)
    }
    instructions: dict[int, Instruction] = {}
    previous = ""
    for offset, at, end, raw in _decode(code.co_code):
        name, arg = raw[-1]
        if name not in RULES:
            raise UnsupportedInterpreterError(f"{code.co_qualname} uses the unknown opcode {name}")
        ops = tuple(RULES[name](code, arg))
        if raw[0][0] == "KW_NAMES":
            ops = (Op("call", CallShape(arg, code.co_consts[raw[0][1]])),)
        target = None
        if ops and ops[-1].name in _JUMPS:
            target = end - 2 * arg if "BACKWARD" in name else end + 2 * arg
        position = positions[at // 2] if at // 2 < len(positions) else (None, None, None, None)
        skippable = name == "END_FOR" or (previous == "END_FOR" and VERSION >= (3, 13))
        instructions[offset] = Instruction(
            offset, end, ops, target, handlers.get(at), position, raw, skippable
        )
        previous = name
    return Lowered(instructions, slot_names(code), code.co_filename, code.co_firstlineno)


def _decode(data: bytes) -> Iterator[tuple[int, int, int, tuple[tuple[str, int], ...]]]:
    """Yields each instruction's start, the offset of its own opcode, its end, and its raw parts."""
    start = cursor = extension = 0
    raw: list[tuple[str, int]] = []
    while cursor < len(data):
        at, name, arg = cursor, dis.opname[data[cursor]], data[cursor + 1] | extension
        cursor += 2
        if name == "EXTENDED_ARG":
            extension = arg << 8
            continue
        extension = 0
        while cursor < len(data) and data[cursor] == 0:  # co_code zeroes the inline caches
            cursor += 2
        raw.append((name, arg))
        if name not in _PREFIXES:
            yield start, at, cursor, tuple(raw)
            start, raw = cursor, []
