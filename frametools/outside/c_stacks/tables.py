"""Finds in a binary's `.eh_frame` how to get from an instruction to its function's caller.

The rules count from a frame's *base*, DWARF's CFA, which is the stack pointer as it was before the call.
"""

from __future__ import annotations

import bisect
import struct
from collections.abc import Callable
from typing import Literal, NamedTuple

from frametools.frames.values import Unreadable
from frametools.outside.c_stacks.dwarf import ByteCursor, Read

_SORTED_TABLE = b"\x01\x1b\x03\x3b"  # The version and the three encodings that every linker writes.
_LONGEST_RECORD = 2**18
_MOST_REMEMBERED = 64
_Kind = Literal["at", "is", "register", "undefined"]


class RegisterRule(NamedTuple):
    """How to get the caller's value of a register: from memory at a place, or as that place itself."""

    kind: _Kind
    place: int | bytes = 0  # An offset from the base, an expression, or another register's number.


class UnwindRow(NamedTuple):
    """The rules at one instruction."""

    function: range
    base: tuple[int, int] | bytes  # A register and an offset, or an expression.
    rules: dict[int, RegisterRule]  # A register without one has not been changed.
    is_signal_frame: bool


def row_at(read: Read, header: int, address: int) -> UnwindRow:
    """`header` is where the binary's `.eh_frame_hdr` is."""
    at = _entry_for(read, header, address)
    entry = _record(read, at)
    common = _record(read, at + 4 - entry.fixed(4))  # This is the CIE, which many functions share.
    if common.take(5) not in (b"\0\0\0\0\x01", b"\0\0\0\0\x03"):
        raise Unreadable("the table is of an unknown version")
    letters, code_unit, data_unit = common.string(), common.varying(), common.varying(signed=True)
    common.varying()  # This says which register stands for the return address, which is always the same.
    encoding = _encoding(letters, ByteCursor(common.block())) if letters else 0
    start = entry.pointer(encoding)
    function = range(start, start + entry.pointer(encoding & 0x0F))
    if address not in function:
        raise Unreadable("the instruction has no entry")
    if letters:
        entry.block()
    builder = _RowBuilder(code_unit, data_unit)
    builder.run(common, 0)
    builder.initial = dict(builder.rules)
    builder.run(entry, address - start)
    return UnwindRow(function, builder.expression or builder.base, builder.rules, b"S" in letters)


def _entry_for(read: Read, header: int, address: int) -> int:
    def pair(index: int) -> tuple[int, int]:
        return struct.unpack("ii", read(header + 12 + 8 * index, 8))

    form, count = struct.unpack("4s4xI", read(header, 12))
    if form != _SORTED_TABLE:
        raise Unreadable("the binary has no sorted table")
    index = bisect.bisect_right(range(count), address - header, key=lambda each: pair(each)[0])
    return header + pair(max(index - 1, 0))[1]


def _record(read: Read, address: int) -> ByteCursor:
    if (size := int.from_bytes(read(address, 4), "little")) > _LONGEST_RECORD:
        raise Unreadable("the record is too long")
    return ByteCursor(read(address + 4, size), address + 4)


def _encoding(letters: bytes, data: ByteCursor) -> int:
    """That of a function's address. Each letter has its own data, and those before "R" are skipped."""
    if not letters.startswith(b"z") or letters.strip(b"zPLRS"):
        raise Unreadable("the table has an unknown extension")
    for letter in letters.decode("latin-1"):
        if letter == "R":
            return data.fixed(1)
        if letter == "P":
            data.pointer(data.fixed(1))
        elif letter == "L":
            data.take(1)
    return 0


class _RowBuilder:
    """Runs the instructions that say how the rules change in the course of a function."""

    def __init__(self, code_unit: int, data_unit: int) -> None:
        self.base, self.expression = (-1, 0), b""
        self.rules: dict[int, RegisterRule] = {}
        self.initial: dict[int, RegisterRule] = {}
        self._code_unit, self.unit = code_unit, data_unit
        self._remembered: list[tuple[tuple[int, int], bytes, dict[int, RegisterRule]]] = []
        self._reached = 0

    def run(self, code: ByteCursor, offset: int) -> None:
        while code and self._reached <= offset:
            # The three commonest have their first operand in their own six low bits.
            kind, low = divmod(code.fixed(1), 64)
            if kind == 1:
                self.advance(low)
            elif kind == 2:
                self.put(low, "at", code.varying() * self.unit)
            elif kind == 3:
                self.restore(low)
            elif low in _INSTRUCTIONS:
                _INSTRUCTIONS[low](self, code)
            else:
                raise Unreadable("the table has an unknown instruction")

    def advance(self, units: int) -> None:
        self._reached += units * self._code_unit

    def put(self, register: int, kind: _Kind, place: int | bytes = 0) -> None:
        self.rules[register] = RegisterRule(kind, place)

    def restore(self, register: int) -> None:
        self.rules.pop(register, None)
        if register in self.initial:
            self.rules[register] = self.initial[register]

    def rebase(self, register: int, offset: int, expression: bytes = b"") -> None:
        self.base, self.expression = (register, offset), expression

    def remember(self) -> None:
        if len(self._remembered) == _MOST_REMEMBERED:
            raise Unreadable("the table remembers too much")
        self._remembered.append((self.base, self.expression, dict(self.rules)))

    def recall(self) -> None:
        if not self._remembered:
            raise Unreadable("the table has nothing to recall")
        self.base, self.expression, self.rules = self._remembered.pop()


# Each has its name in the standard, less "DW_CFA_".
_INSTRUCTIONS: dict[int, Callable[[_RowBuilder, ByteCursor], object]] = {
    0x00: lambda row, code: None,  # nop
    0x02: lambda row, code: row.advance(code.fixed(1)),  # advance_loc1
    0x03: lambda row, code: row.advance(code.fixed(2)),  # advance_loc2
    0x04: lambda row, code: row.advance(code.fixed(4)),  # advance_loc4
    0x05: lambda row, code: row.put(code.varying(), "at", code.varying() * row.unit),  # offset_extended
    0x06: lambda row, code: row.restore(code.varying()),  # restore_extended
    0x07: lambda row, code: row.put(code.varying(), "undefined"),  # undefined
    0x08: lambda row, code: row.put(same := code.varying(), "register", same),  # same_value
    0x09: lambda row, code: row.put(code.varying(), "register", code.varying()),  # register
    0x0A: lambda row, code: row.remember(),  # remember_state
    0x0B: lambda row, code: row.recall(),  # restore_state
    0x0C: lambda row, code: row.rebase(code.varying(), code.varying()),  # def_cfa
    0x0D: lambda row, code: row.rebase(code.varying(), row.base[1]),  # def_cfa_register
    0x0E: lambda row, code: row.rebase(row.base[0], code.varying()),  # def_cfa_offset
    0x0F: lambda row, code: row.rebase(*row.base, code.block()),  # def_cfa_expression
    0x10: lambda row, code: row.put(code.varying(), "at", code.block()),  # expression
    # offset_extended_sf
    0x11: lambda row, code: row.put(code.varying(), "at", code.varying(True) * row.unit),
    0x12: lambda row, code: row.rebase(code.varying(), code.varying(True) * row.unit),  # def_cfa_sf
    0x13: lambda row, code: row.rebase(row.base[0], code.varying(True) * row.unit),  # def_cfa_offset_sf
    0x14: lambda row, code: row.put(code.varying(), "is", code.varying() * row.unit),  # val_offset
    0x16: lambda row, code: row.put(code.varying(), "is", code.block()),  # val_expression
    0x2E: lambda row, code: code.varying(),  # GNU_args_size
}
