"""What a code object may still do, from some instruction on."""

from __future__ import annotations

from typing import NamedTuple

from frametools.bytecode.expressions import Expression, is_path, stored_name, values_on_top
from frametools.bytecode.lowering import Lowered


class Ahead(NamedTuple):
    paths: list[Expression]  # The variables and attributes that it may name.
    attributes: list[Expression]  # Those that it may look up, on a path or on anything else.
    rebound: set[str]
    may_return: bool
    may_raise: bool  # By a `raise` statement of its own.
    has_branches: bool

    @property
    def must_raise(self) -> bool:
        return self.may_raise and not self.has_branches and not self.may_return


def ahead_of(lowered: Lowered, offset: int, with_handlers: bool) -> Ahead:
    """The handlers are the `except` and `finally` blocks that only an exception leads to."""
    reached = lowered.reachable(
        offset, lambda each: each.successors + (each.handlers if with_handlers else [])
    )
    steps = [(op, top) for instruction, op, top in values_on_top(lowered) if instruction.offset in reached]
    names = {op.name for op, _ in steps}
    return Ahead(
        paths=list(dict.fromkeys(top for op, top in steps if top and is_path(top) and _is_a_load(op.name))),
        attributes=[top for op, top in steps if top and op.name == "load_attr"],
        rebound={name for op, _ in steps if (name := stored_name(lowered, op))},
        may_return="return" in names,
        may_raise=any(op.name == "raise" and op.arg for op, _ in steps),
        has_branches="jump_if" in names,
    )


def _is_a_load(operation: str) -> bool:
    return operation.startswith("load_") or operation == "binary"
