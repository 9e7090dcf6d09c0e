"""Turns bytecode as it lies in a running interpreter back into what the compiler wrote.

The interpreter rewrites bytecode in place: to specialise it, for `sys.monitoring`, and for the JIT.
"""

from __future__ import annotations

from typing import Protocol

from frametools.bytecode.code import Code
from frametools.bytecode.dialect import Dialect
from frametools.bytecode.lowering import opcode_names

_LARGEST_ARGUMENT = 2**20


class Originals(Protocol):
    """Where the interpreter keeps the opcodes that it has replaced altogether.

    A unit is two bytes of code.
    """

    def before_jit(self, executor: int) -> tuple[int, int]:
        """The opcode and its argument."""

    def before_line_event(self, unit: int) -> int: ...

    def before_instruction_event(self, unit: int) -> int: ...


def restore(raw: bytes, dialect: Dialect, originals: Originals) -> bytes:
    """Damaged code raises LookupError or ValueError."""
    opcodes, names = dialect.opcodes, opcode_names(dialect)
    plain, extension = bytearray(), 0
    while (at := len(plain)) < len(raw):
        name, arg = names[raw[at]], raw[at + 1]
        if name == "ENTER_EXECUTOR":
            opcode, arg = originals.before_jit(arg)
            name = names[opcode]
        if name == "INSTRUMENTED_LINE":
            name = names[originals.before_line_event(at // 2)]
        if name == "INSTRUMENTED_INSTRUCTION":
            name = names[originals.before_instruction_event(at // 2)]
        name = opcodes.plain_forms.get(name, name)
        if (extension := (extension | arg) << 8 if name == "EXTENDED_ARG" else 0) > _LARGEST_ARGUMENT:
            raise ValueError("an argument is larger than any real one")  # Lowering would make room for it.
        plain += bytes([opcodes.numbers[name], arg]) + bytes(2 * opcodes.caches.get(name, 0))
    return bytes(plain)


def lines_only(code: Code) -> Code:
    """Code with the same positions, that does nothing. It stands in for bytecode that can't be understood."""
    returns = bytes([code.dialect.opcodes.numbers["RETURN_VALUE"], 0]) * len(code.positions)
    return code._replace(bytecode=returns, exception_table=b"")
