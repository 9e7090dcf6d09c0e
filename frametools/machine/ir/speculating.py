"""Runs the cheap arms of a branch whether or not they are taken, which costs less than a wrong prediction.

LLVM does that too, but never to an arm that has a check in it, and nearly all of ours have one.
"""

from __future__ import annotations

from frametools.machine.ir import operations
from frametools.machine.ir.builder import Builder
from frametools.machine.ir.model import FALSE, Block, IRInstruction, Value

_MOST_INSTRUCTIONS = 24  # in one arm
_LOOK_BACK = 60  # instructions
_SLOW_OR_TRAPPING = frozenset({"sdiv", "udiv", "srem", "urem", "fdiv", "sqrt"})
_HARMLESS = (operations.PURE - _SLOW_OR_TRAPPING) | {"get", "set", "inspect", "return_if"}


def may_speculate(b: Builder, arm: Block) -> bool:
    """The caller vouches that the arm only computes numbers, so that any store is of a value to its own slot.

    An address is known to be valid only if it has just been read.
    """
    read = {each.args for each in b.block[-_LOOK_BACK:] if each.name == "load"}
    return len(arm) <= _MOST_INSTRUCTIONS and all(
        each.name in _HARMLESS
        or (each.name == "load" and each.args in read)
        or (each.name == "store" and each.args[0] is b.memory)
        for each in arm
    )


def speculate(b: Builder, is_taken: Value, arm: Block) -> None:
    """Writes the arm in line. Its checks count only if it is taken."""
    for each in arm:
        if each.name == "return_if":
            # Unlike `and`, this ignores a condition that was computed from values outside their bounds.
            b.return_if(b.select(is_taken, each.args[0], FALSE), each.args[1])
        elif each.name == "inspect":
            _inspect_if(b, is_taken, each)
        else:
            b.block.append(each)


def _inspect_if(b: Builder, is_taken: Value, inspection: IRInstruction) -> None:
    count = inspection.detail
    suspects = [b.select(is_taken, each, 0) for each in inspection.args[:count]]
    b.emit("inspect", *suspects, *inspection.args[count:], detail=count)
