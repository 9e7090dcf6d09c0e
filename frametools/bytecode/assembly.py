"""Turns a list of CPython instructions back into a code object."""

from __future__ import annotations

import dis
import functools
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import accumulate, groupby
from types import CodeType
from typing import Any

from frametools.bytecode.code import Position
from frametools.bytecode.dialect import HOST

Catch = tuple[Hashable, int, bool]  # label, depth, lasti

_STARTS_AN_ENTRY = 0x80  # This bit marks an entry's first byte, in both of a code object's tables.
_LONG_FORM, _NO_LOCATION = 14, 15


@dataclass(slots=True)
class _Unit:
    name: str
    arg: int
    jump: Hashable | None
    position: Position
    catch: Catch | None


class Assembler:
    """Collects instructions. Each gets the `position` and `catch` that are set when it is emitted."""

    def __init__(self, template: CodeType) -> None:
        self.position: Position = (template.co_firstlineno, template.co_firstlineno, None, None)
        self.catch: Catch | None = None
        self._template = template
        self._constants = list(template.co_consts)
        self._units: list[_Unit] = []
        self._labels: dict[Hashable, int] = {}

    def emit(self, name: str, arg: int = 0, jump: Hashable | None = None) -> None:
        self._units.append(_Unit(name, 0 if jump is not None else arg, jump, self.position, self.catch))

    def label(self, label: Hashable) -> None:
        self._labels[label] = len(self._units)

    def offsets(self) -> dict[Hashable, int]:
        """Where each label is, once the code is finished."""
        return {label: 2 * self._starts[index] for label, index in self._labels.items()}

    def load(self, constant: object) -> None:
        self._constants.append(constant)
        self.emit("LOAD_CONST", len(self._constants) - 1)

    def call(self, argc: int) -> None:
        if "PRECALL" in dis.opmap:
            self.emit("PRECALL", argc)
        self.emit("CALL", argc)

    def apply(self, function: object) -> None:
        """Replaces the top of the stack by `function(top)`, laid out as a method call with self."""
        self.load(function)
        self.emit("SWAP", 2)
        self.call(0)

    def finish(self, **changes: Any) -> CodeType:
        while True:  # A jump that needs an EXTENDED_ARG moves all later code, so repeat until none moves.
            encoded = [_encoded(unit.name, unit.arg) for unit in self._units]
            starts = [0, *accumulate(len(data) // 2 for data in encoded)]
            if not self._aim_jumps(starts):
                self._starts = starts
                break
        return self._template.replace(
            co_code=b"".join(encoded),
            co_consts=tuple(self._constants),
            co_linetable=self._line_table(starts),
            co_exceptiontable=self._exception_table(starts),
            **changes,
        )

    def _aim_jumps(self, starts: list[int]) -> bool:
        moved = False
        for unit, end in zip(self._units, starts[1:], strict=True):
            if unit.jump is not None:
                distance = starts[self._labels[unit.jump]] - end
                if "BACKWARD" in unit.name:
                    distance = -distance
                if distance < 0:
                    raise ValueError(f"{unit.name} can't reach a label in the other direction")
                moved |= distance != unit.arg
                unit.arg = distance
        return moved

    def _line_table(self, starts: list[int]) -> bytes:
        """Uses two of the entry forms in CPython's locations format: no location, and the long one."""
        table = bytearray()
        current = self._template.co_firstlineno
        for unit, start, end in zip(self._units, starts, starts[1:], strict=False):
            line = unit.position[0]
            form = _NO_LOCATION if line is None else _LONG_FORM
            for chunk in range(start, end, 8):  # An entry has three bits for its length.
                table.append(_STARTS_AN_ENTRY | form << 3 | (min(end - chunk, 8) - 1))
                if line is not None:
                    table += _location(line - current, *unit.position)
                    current = line
        return bytes(table)

    def _exception_table(self, starts: list[int]) -> bytes:
        table = bytearray()
        for catch, run in groupby(range(len(self._units)), lambda index: self._units[index].catch):
            if catch is None:
                continue
            indices = list(run)
            label, depth, lasti = catch
            start, end = starts[indices[0]], starts[indices[-1] + 1]
            head = len(table)
            for number in (start, end - start, starts[self._labels[label]], depth << 1 | lasti):
                table += _varint(_digits(number)[::-1])
            table[head] |= _STARTS_AN_ENTRY
        return bytes(table)


@functools.lru_cache(maxsize=1024)  # Each excerpt of a function has the same few.
def _location(step: int, line: int, end_line: int | None, *columns: int | None) -> bytes:
    """It enters no other Python frame, as the function may have lowered the recursion limit."""
    signed_step = -step << 1 | 1 if step < 0 else step << 1  # The lowest bit is the sign.
    numbers, entry = [signed_step, (end_line or line) - line], bytearray()
    for column in columns:
        numbers.append(0 if column is None else column + 1)
    for number in numbers:
        while number >= 64:
            entry.append(number & 63 | 64)
            number >>= 6
        entry.append(number)
    return bytes(entry)


@functools.lru_cache(maxsize=1024)
def _encoded(name: str, arg: int) -> bytes:
    prefix = [(dis.EXTENDED_ARG, arg >> shift & 255) for shift in (24, 16, 8) if arg >> shift]
    pairs = [*prefix, (dis.opmap[name], arg & 255)]
    return bytes(byte for pair in pairs for byte in pair) + bytes(2 * HOST.opcodes.caches.get(name, 0))


def _digits(number: int) -> list[int]:
    """Base 64, least significant first."""
    return [number >> shift & 63 for shift in range(0, max(number.bit_length(), 1), 6)]


def _varint(digits: list[int]) -> bytes:
    return bytes([*(digit | 64 for digit in digits[:-1]), digits[-1]])
