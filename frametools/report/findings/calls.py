"""The call into C that a thread's innermost frame is making, read from the frame's value stack."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from frametools.bytecode.operations import stack_effect
from frametools.frames.values import Unreadable, Value, attempt
from frametools.frames.views import Frame
from frametools.report.wording import label

_MOST_ARGUMENTS = 12


class CCall(NamedTuple):
    owner: Value  # The object whose method it is, or the module whose function it is.
    name: str
    args: list[Value] | None  # None if they can't be told.
    kwargs: dict[str, Value]

    def argument(self, index: int, name: str) -> Value | None:
        """None if it was left out, or is Python's None."""
        if self.args is None:
            raise Unreadable("the call's arguments are not on the stack")
        found = self.args[index] if index < len(self.args) else self.kwargs.get(name)
        return found.get() if found else None


def call_in_progress(frame: Frame) -> CCall | None:
    blocks = frame.routine.blocks
    if frame.offset not in blocks.live or not (ops := blocks.lowered.at(frame.offset).ops):
        return None
    op, first = ops[0], blocks.live[frame.offset]

    def operands(count: int) -> list[Value]:
        """The first entries of the instruction's operands, without any NULL."""
        return [each for each in frame.entries(slice(first, first + count)) if isinstance(each, Value)]

    if op.name == "enter_with" and (found := operands(1)):
        # 3.11 has already put the bound `__exit__` in place of the manager.
        manager = (
            found[0].get("__self__") if found[0].is_a("builtin_function_or_method", "method") else found[0]
        )
        return CCall(manager, "__enter__", [], {}) if manager else None
    if (loop := frame.point.fetching) and isinstance(iterator := frame.entry(loop.entries.start), Value):
        return CCall(iterator, "__next__", [], {})
    if op.name == "call" and op.arg.argc <= _MOST_ARGUMENTS:
        # If the code doesn't give the keywords, a tuple of them comes last.
        names, found = op.arg.names, operands(stack_effect(op)[0])
        if names is None and found:
            names = [each.as_a(str) for each in found.pop().items(_MOST_ARGUMENTS)]
        split = len(found) - len(names or ())
        return _bind(found[:split], dict(zip(names or (), found[split:], strict=False)))
    if op.name == "call_unpacked" and len(found := operands(op.arg)) > 1:
        if not found[1].is_a("tuple"):
            # Up to 3.13, `f(*iterable)` makes a tuple that only the interpreter's C code holds.
            call = _bind(found[:1], {})
            return call._replace(args=None) if call else None
        named = {key.as_a(str): each for table in found[2:] for key, each in table.entries(_MOST_ARGUMENTS)}
        return _bind([found[0], *found[1].items(_MOST_ARGUMENTS)], named)
    return None


def function_called_by(frames: Sequence[Frame]) -> str | None:
    """The name of the C function that the innermost frame is in, such as "re.Pattern.search"."""

    def read() -> str | None:
        if (call := call_in_progress(frames[-1])) is None or not frames[-1].is_unmoved():
            return None
        owner = call.owner.as_a(str, "__name__") if call.owner.is_a("module") else call.owner.cls.full_name()
        return label(f"{owner}.{call.name}".removeprefix("builtins."))

    return attempt(frames[-1].confirmed, read) if frames else None


def _bind(parts: list[Value], kwargs: dict[str, Value]) -> CCall | None:
    """`parts` is the callable and its positional arguments. None unless the callable is written in C."""
    if parts and parts[0].cls.key == "method":
        parts = [parts[0].at("__func__"), parts[0].at("__self__"), *parts[1:]]
    if parts and parts[0].is_a("builtin_function_or_method") and (owner := parts[0].get("__self__")):
        return CCall(owner, parts[0].as_a(str, "__name__"), parts[1:], kwargs)
    if len(parts) > 1 and parts[0].cls.key == "method_descriptor":
        return CCall(parts[1], parts[0].as_a(str, "__name__"), parts[2:], kwargs)
    if parts and parts[0].is_a("cython_function_or_method"):
        name, first = parts[0].as_a(str, "__name__"), parts[1:2]
        for cls in first[0].cls.mro if first else ():
            if (method := cls.member(name)) and method.address == parts[0].address:
                return CCall(parts[1], name, parts[2:], kwargs)
        return CCall(parts[0], name, parts[1:], kwargs)  # Unlike a builtin, it doesn't refer to its module.
    return None
