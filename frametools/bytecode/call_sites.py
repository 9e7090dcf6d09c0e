"""Where a code object makes calls, and how each call's operands lie on the stack."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any, NamedTuple

from frametools.bytecode.cache import per_code
from frametools.bytecode.dialect import HOST
from frametools.bytecode.flow import Content, stack_shapes
from frametools.bytecode.lowering import lower
from frametools.bytecode.operations import Op, stack_effect
from frametools.location import SourceLocation


class Operands(NamedTuple):
    callee: Any
    receiver: tuple[Any, ...]  # Holds self, if the interpreter passed that beside the function.
    args: Any  # a tuple, or whatever follows a lone `*`
    kwargs: dict[str, Any]


@dataclass(frozen=True, slots=True)
class CallSite:
    op: Op
    depth: int  # of the stack just before the call
    may_be_method: bool
    location: SourceLocation

    def operands(self, stack: Sequence[Any], null: object) -> Operands:
        """Takes the call apart, given the whole stack and what stands in it for an empty entry."""
        first, second, *rest = stack[self.depth - stack_effect(self.op)[0] : self.depth]
        callee, leading = (second, ()) if first is null else (first, () if second is null else (second,))
        if self.op.name == "call_unpacked":
            return Operands(
                callee, leading, rest[0], {} if rest[-1] is null or len(rest) == 1 else dict(rest[1])
            )
        names = rest.pop() if self.op.arg.names is None else self.op.arg.names
        split = len(rest) - len(names)
        kwargs = dict(zip(names, rest[split:], strict=True))
        if self.may_be_method:
            return Operands(callee, leading, tuple(rest[:split]), kwargs)
        return Operands(callee, (), (*leading, *rest[:split]), kwargs)


@per_code
def call_sites(code: CodeType) -> dict[int, CallSite]:
    """Each reachable call, by the offset at which its instruction begins."""
    lowered = lower(code)
    sites = {}
    for offset, stack in stack_shapes(code).items():
        instruction = lowered.instructions[offset]
        if instruction.ops and (op := instruction.ops[0]).name in ("call", "call_unpacked"):
            # In lowered code a method has NULL beside it. A value there is a decorator's argument.
            partner = stack[len(stack) - stack_effect(op)[0] + (not HOST.null_below_callee)]
            sites[offset] = CallSite(
                op, len(stack), partner is not Content.VALUE, lowered.location(instruction)
            )
    return sites
