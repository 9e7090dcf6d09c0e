"""Whether a source file still spells the code that was compiled from it.

Compiling the file again would be exact, but only for the version that is running, and only if no import hook
has rewritten the code, as pytest does. So this checks that names, constants and operators stand where the
code says.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence

from frametools.bytecode.expressions import variable_name
from frametools.bytecode.lowering import Instruction, Lowered
from frametools.bytecode.operations import Op

_WORD = re.compile(rb"[\w\x80-\xff]")
_PLAIN_NUMBER = re.compile(rb"0|[1-9][\d_]{0,30}|\d{1,20}\.\d{1,20}")
_OPERATORS = frozenset(
    ["+", "-", "*", "/", "//", "%", "**", "@", "&", "|", "^", "<<", ">>", "<", "<=", ">", ">=", "==", "!="]
)
_LONGEST_F_STRING = 1000  # In lines.


def is_spelled_by(lowered: Lowered, lines: Sequence[str]) -> bool:
    instructions = [each for each in lowered.instructions.values() if each.ops and None not in each.position]
    doubtful = _lines_of_f_strings(lowered, instructions)
    is_made_up = _made_up(lowered, instructions, lines)
    for instruction in instructions:
        first, last, start, end = (number or 0 for number in instruction.position)
        if min(first, last) < 1 or first in doubtful or last in doubtful:
            continue
        if max(first, last) > len(lines):
            return False
        line = lines[last - 1].rstrip("\n").encode(errors="replace")
        is_checked = first == last and start < end and not is_made_up(instruction, line.lstrip())
        if end > len(line) or (is_checked and not _stands_at(lowered, instruction.ops[0], line, start, end)):
            return False
    return True


def _made_up(
    lowered: Lowered, instructions: list[Instruction], lines: Sequence[str]
) -> Callable[[Instruction, bytes], bool]:
    """Makes a test for instructions that the compiler or a tool added, at the position of something else."""
    named = {(each.position, name) for each in instructions if (name := _name(lowered, each.ops[0]))}
    names_at = Counter(position for position, _ in named)
    is_from_pytest = any(name.startswith("@") for _, name in named)
    # The variable of an `except ... as` is cleared and then deleted, wherever the block is left.
    deleted = {_name(lowered, each.ops[0]) for each in instructions if each.ops[0].name.startswith("delete")}
    # From 3.14, the code of a lazy annotation begins by comparing its argument with a number.
    is_annotation = lowered.slot_names[:1] in ((".format",), ("format",))

    # A pattern compares values and lengths without an operator in the source.
    last = max((each.position[1] or 0 for each in instructions), default=0)
    has_match = any(line.lstrip().startswith("case") for line in lines[max(lowered.first_line - 1, 0) : last])

    def test(instruction: Instruction, statement: bytes) -> bool:
        op = instruction.ops[0]
        return (
            names_at[instruction.position] > 1
            or (op.name.startswith(("store", "delete")) and _name(lowered, op) in deleted)
            or (op.name == "binary" and (is_annotation or (op.arg in ("==", ">=") and has_match)))
            or (is_from_pytest and statement.startswith(b"assert"))
            or op.name == "save_fast"
        )

    return test


def _lines_of_f_strings(lowered: Lowered, instructions: list[Instruction]) -> set[int]:
    """3.11 only guesses at positions inside an f-string."""
    if lowered.dialect.version > (3, 11):
        return set()
    formats = (each for each in instructions if any(op.name == "format" for op in each.ops))
    spans = {range(each.position[0] or 0, (each.position[1] or 0) + 1) for each in formats}
    return {line for span in spans for line in span[:_LONGEST_F_STRING]}


def _name(lowered: Lowered, op: Op) -> str | None:
    return str(op.arg) if op.name in ("load_attr", "store_attr") else variable_name(lowered, op)


def _stands_at(lowered: Lowered, op: Op, line: bytes, start: int, end: int) -> bool:
    """A span that is not as wide as the name or the string is that of some larger expression."""
    span, ends_a_word = line[start:end], not _WORD.match(line, end)
    if name := _name(lowered, op):
        # The compiler mangles and makes up names with two underscores, and normalises those outside ASCII.
        is_literal = "__" not in name and name.isascii() and name.isidentifier()
        is_checked = is_literal and (op.name.endswith("_attr") or len(span) == len(name))
        return not is_checked or (span.endswith(name.encode()) and ends_a_word)
    if op.name == "const" and type(op.arg) is str:
        text = op.arg.encode(errors="replace")
        is_checked = len(span) == len(text) + 2 and span[0] in b"'\"" and not {*b"*%{\\"} & {*span}
        return not is_checked or span == span[:1] + text + span[:1]
    if op.name == "const" and type(op.arg) in (int, float) and _PLAIN_NUMBER.fullmatch(span):
        digits = span.replace(b"_", b"")
        return op.arg == (float(digits) if b"." in span else int(digits)) and ends_a_word
    return op.name != "binary" or op.arg not in _OPERATORS or op.arg.encode() in span
