"""The loop IR as text, for people and for golden tests."""

from __future__ import annotations

from collections.abc import Iterator

from frametools.machine.ir.model import Block, IRFunction, IRInstruction


def to_text(function: IRFunction) -> str:
    header = f"{function.name}({', '.join(map(str, function.parameters))}):"
    return "\n".join([header, *_lines(function.body, "  ")])


def _lines(block: Block, margin: str) -> Iterator[str]:
    for instruction in block:
        yield margin + _line(instruction)
        for number, inner in enumerate(instruction.blocks):
            if number > 0 and inner:
                yield f"{margin}else"
            yield from _lines(inner, margin + "  ")


def _line(instruction: IRInstruction) -> str:
    result, args = instruction.result, instruction.args
    shown = ["<address>", *args[1:]] if instruction.name == "call" else args  # It differs in each process.
    words = [
        f"{result}: {result.type} =" if result else "",
        instruction.name,
        ", ".join(map(str, shown)),
        "" if instruction.detail is None else f"<{instruction.detail}>",
    ]
    return " ".join(filter(None, words))
