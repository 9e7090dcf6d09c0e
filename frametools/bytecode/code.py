"""A code object as a plain record, and decoders for its packed tables. Any version's code fits in one."""

from __future__ import annotations

import opcode
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple

from frametools.bytecode.dialect import HOST, Dialect

Position = tuple[int | None, int | None, int | None, int | None]  # line, end line, column, end column
NOWHERE: Position = (None, None, None, None)


class Code(NamedTuple):
    dialect: Dialect
    bytecode: bytes  # As the compiler wrote it: nothing is specialised, and the inline caches are zero.
    constants: Sequence[Any]
    names: tuple[str, ...]
    slot_names: tuple[str, ...]
    exception_table: bytes
    positions: Sequence[Position]  # There is one for each two bytes of the bytecode.
    filename: str
    first_line: int
    stack_size: int


class Handler(NamedTuple):
    """Where an error goes: the stack is cut to `depth`, and gets the offset (if `lasti`) and the error."""

    target: int
    depth: int
    lasti: bool

    @property
    def pushed(self) -> int:
        return 2 if self.lasti else 1


def record_of(code: CodeType) -> Code:
    return Code(
        HOST,
        code.co_code,
        code.co_consts,
        code.co_names,
        slot_names(code),
        code.co_exceptiontable,
        list(code.co_positions()),
        code.co_filename,
        code.co_firstlineno,
        code.co_stacksize,
    )


def slot_names(code: CodeType) -> tuple[str, ...]:
    """The names of the frame's slots. An argument that is also a cell has one slot."""
    names = code.co_varnames
    return (*names, *(name for name in code.co_cellvars if name not in names), *code.co_freevars)


def is_a_raise(code: CodeType, offset: int) -> bool:
    return offset >= 0 and code.co_code[offset] == opcode.opmap["RAISE_VARARGS"]


def nested_code(code: CodeType) -> list[CodeType]:
    """The code of the functions, lambdas, comprehensions and classes that `code` defines."""
    return [each for each in code.co_consts if type(each) is CodeType]


def inner_function(source: Any, filename: str) -> CodeType:
    """Compiles the text or tree of one function, and gives the code of the closure that it defines."""
    (outer,) = nested_code(compile(source, filename, "exec", dont_inherit=True))
    return nested_code(outer)[0]


def handlers_of(code: Code) -> dict[int, Handler]:
    """The handler of each offset that has one."""
    numbers, number = [], 0
    for byte in code.exception_table:  # Six bits to a byte, high bits first. Bit 6 says that more follow.
        number = (number << 6 | byte & 63) & 0xFFFFFFFF
        if not byte & 64:
            numbers.append(number)
            number = 0
    handlers, covered = dict[int, Handler](), 0
    for at in range(0, len(numbers) - 3, 4):
        start, length, target, flags = numbers[at : at + 4]
        # Entries are in order and never overlap. Holding a damaged table to that keeps the work linear.
        offsets = range(max(2 * start, covered), min(2 * (start + length), len(code.bytecode)), 2)
        handlers |= dict.fromkeys(offsets, Handler(2 * target, flags >> 1, bool(flags & 1)))
        covered = max(covered, offsets.stop)
    return handlers


def decode_positions(table: bytes, line: int) -> list[Position]:
    """What `co_positions` gives, from a `co_linetable` and the first line. The format dates from 3.11."""
    positions: list[Position] = []
    stream = iter(table)
    for head in stream:
        form, position = head >> 3 & 15, NOWHERE
        if form < 10:  # The same line, with both columns packed into one byte.
            packed = next(stream, 0)
            column = form << 3 | packed >> 4
            position = line, line, column, column + (packed & 15)
        elif form < 13:  # Up to two lines on, with a byte for each column.
            line += form - 10
            position = line, line, next(stream, 0), next(stream, 0)
        elif form < 15:
            step = _next_number(stream)
            line += -(step >> 1) if step & 1 else step >> 1
            position = line, line, None, None
            if form == 14:  # Columns are stored plus one here, so that zero can mean that there is none.
                lines, start, end = (_next_number(stream) for _ in range(3))
                position = line, line + lines, start - 1 if start else None, end - 1 if end else None
        positions += [position] * ((head & 7) + 1)
    return positions


def _next_number(stream: Iterator[int]) -> int:
    """Six bits to a byte, low bits first."""
    number = 0
    for shift, byte in zip(range(0, 36, 6), stream, strict=False):
        number |= (byte & 63) << shift
        if not byte & 64:
            break
    return number
