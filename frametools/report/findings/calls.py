"""The call into C that a thread's innermost frame is making, read from the frame's value stack."""

from __future__ import annotations

from typing import NamedTuple

from frametools.frames.values import Value
from frametools.frames.views import Frame

_MOST_ARGUMENTS = 16


class Call(NamedTuple):
    owner: Value  # The object whose method it is, or the module whose function it is.
    name: str
    args: list[Value]
    kwargs: dict[str, Value]

    def argument(self, index: int, name: str) -> Value | None:
        """None if it was left out, or is Python's None."""
        found = self.args[index] if index < len(self.args) else self.kwargs.get(name)
        return found and found.get()


def call_in_progress(frame: Frame) -> Call | None:
    blocks = frame.routine.blocks
    if frame.offset not in blocks.live or not (ops := blocks.lowered.at(frame.offset).ops):
        return None
    op, first = ops[0], blocks.live[frame.offset]

    def operands(count: int) -> list[Value]:
        """Without the NULL that stands beside a function."""
        entries = map(frame.entry, range(first, first + min(count, _MOST_ARGUMENTS)))
        return [each for each in entries if isinstance(each, Value)]

    if op.name == "enter_with" and (found := operands(1)):
        # 3.11 has already put the bound `__exit__` in the manager's place.
        manager = found[0].get("__self__") if found[0].is_a("builtin_function_or_method") else found[0]
        return manager and Call(manager, "__enter__", [], {})
    if (
        op.name == "call"
        and op.arg.argc < _MOST_ARGUMENTS - 3
        and (found := operands(2 + op.arg.argc + (op.arg.names is None)))
    ):
        names = (
            op.arg.names
            if op.arg.names is not None
            else [n.as_a(str) for n in found.pop().items(_MOST_ARGUMENTS)]
        )
        split = len(found) - len(names)
        return _bind(found[:split], dict(zip(names, found[split:], strict=False)))
    if op.name == "call_unpacked" and len(found := operands(op.arg)) > 1 and found[1].is_a("tuple"):
        named = {key.as_a(str): each for table in found[2:] for key, each in table.entries(_MOST_ARGUMENTS)}
        return _bind([found[0], *found[1].items(_MOST_ARGUMENTS)], named)
    return None


def _bind(parts: list[Value], kwargs: dict[str, Value]) -> Call | None:
    if parts and parts[0].cls.key == "method":
        parts = [parts[0].at("__func__"), parts[0].at("__self__"), *parts[1:]]
    if parts and parts[0].is_a("builtin_function_or_method") and (owner := parts[0].get("__self__")):
        return Call(owner, parts[0].as_a(str, "__name__"), parts[1:], kwargs)
    if len(parts) > 1 and parts[0].cls.key == "method_descriptor":
        return Call(parts[1], parts[0].as_a(str, "__name__"), parts[2:], kwargs)
    return None
