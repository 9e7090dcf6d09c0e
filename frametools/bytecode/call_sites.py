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
    receiver: Sequence[Any]  # Holds self, if the interpreter passed that beside the function.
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
        callee, *leading = (each for each in (first, second) if each is not null)
        if self.op.name == "call_unpacked":
            has_keywords = len(rest) > 1 and rest[1] is not null
            return Operands(callee, leading, rest[0], dict(rest[1]) if has_keywords else {})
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
            lower_entry, upper_entry = stack[-stack_effect(op)[0] :][:2]
            partner = lower_entry if HOST.null_below_callee else upper_entry
            may_be_method = partner is not Content.VALUE
            sites[offset] = CallSite(op, len(stack), may_be_method, lowered.location(instruction))
    return sites
