"""Control flow that the tracer asks about: loops, joins, live variables and handlers."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from types import CodeType
from typing import NamedTuple

from frametools.bytecode.cache import per_code
from frametools.bytecode.code import Handler
from frametools.bytecode.flow import Content, stack_shapes
from frametools.bytecode.lowering import Instruction, Lowered, lower

# A handler made only of these tidies the frame and passes the exception on.
_TIDYING = frozenset({"swap", "pop", "copy", "store_fast", "leave_handler", "wrap_stop_iteration"})
_SEES_EVERY_LOCAL = frozenset({"locals", "vars", "dir", "eval", "exec", "_getframe", "currentframe"})


def sees_every_local(code: CodeType) -> bool:
    return not _SEES_EVERY_LOCAL.isdisjoint(code.co_names)


@per_code
def loop_bodies(code: CodeType) -> dict[int, frozenset[int]]:
    """For each loop's header, the offsets from which control can come back to it, and the header."""
    instructions = lower(code).instructions
    predecessors: dict[int, list[int]] = {}
    for instruction in instructions.values():
        for offset in _every_successor(instruction):
            predecessors.setdefault(offset, []).append(instruction.offset)
    bodies: dict[int, frozenset[int]] = {}
    for instruction in instructions.values():
        header = instruction.target
        if header is None or header > instruction.offset or instruction.offset not in stack_shapes(code):
            continue
        body, pending = {header}, [instruction.offset]
        while pending:
            if (offset := pending.pop()) not in body:
                body.add(offset)
                pending += predecessors.get(offset, ())
        # The compiler puts handlers last, so they jump backwards too. Such a jump is no loop: the search
        # from it reaches the function's start without passing the jump's target.
        if 0 not in body:
            bodies[header] = bodies.get(header, frozenset()) | body
    return bodies


@per_code
def live_slots(code: CodeType) -> dict[int, int]:
    """For each offset, a bit for each slot whose present value may still be read."""
    instructions = lower(code).instructions
    live = dict.fromkeys(instructions, 0)
    always = 1 if code.co_argcount and "__class__" in code.co_freevars else 0  # `super()` reads the first.
    changed = True
    while changed:
        changed = False
        for instruction in reversed(instructions.values()):
            bits = always
            for offset in instruction.successors:
                bits |= live.get(offset, 0)
            for op in reversed(instruction.ops):
                if op.name == "store_fast":
                    bits &= ~(1 << op.arg)
                elif op.name in ("load_fast", "delete_fast", "save_fast") or op.name.endswith("_cell"):
                    bits |= 1 << op.arg
            if instruction.handler is not None:
                bits |= live[instruction.handler.target]
            if bits != live[instruction.offset]:
                live[instruction.offset], changed = bits, True
    return live


def stored_slots(lowered: Lowered, offsets: frozenset[int]) -> list[int]:
    ops = (op for offset in offsets for op in lowered.instructions[offset].ops)
    return sorted({op.arg for op in ops if op.name in ("store_fast", "delete_fast")})


def join_after(
    lowered: Lowered, fork: int, ways: Iterable[int], within: Container[int] | None = None
) -> int | None:
    """Where the ways on from `fork` meet, or None if not before a return or the next pass of a loop.

    A way that raises, or that leaves `within`, is not waited for.
    """
    pending = {offset for offset in ways if within is None or offset in within}
    while len(pending) > 1 and min(pending) > fork:
        instruction = lowered.instructions[min(pending)]
        pending.remove(instruction.offset)
        if instruction.ops and instruction.ops[-1].name == "return":
            return None
        # A jump back to a loop that began after the fork leads nowhere new.
        ahead = (each for each in instruction.successors if not fork < each <= instruction.offset)
        pending.update(offset for offset in ahead if within is None or offset in within)
    return min(pending) if len(pending) == 1 and min(pending) > fork else None


def is_handling(code: CodeType, offset: int) -> bool:
    """Whether the frame is inside an `except` or `finally` block that an exception led to."""
    return Content.HANDLING in stack_shapes(code)[offset]


def intercepts(
    lowered: Lowered, handler: Handler | None, is_silent: Callable[[list[int]], bool] = lambda indices: False
) -> bool:
    """Whether an exception sent to `handler` runs any of the program's own code in this frame.

    For a `with` block, `is_silent` is given the indices in the stack at which its `__exit__` may be.
    """
    while handler is not None:
        instruction = lowered.instructions[handler.target]
        if _leaves_with_block(lowered, handler) and is_silent([handler.depth - 1, handler.depth - 2]):
            handler = instruction.handler
            continue
        while all(op.name in _TIDYING for op in instruction.ops):
            instruction = lowered.instructions[instruction.end]
        if instruction.ops[-1].name not in ("reraise", "cleanup_throw"):
            return True
        handler = instruction.handler
    return False


class WithCleanup(NamedTuple):
    start: int  # the offset of an instruction on its line, before the block
    after: int  # where the code goes on if `__exit__` swallows an exception
    depth: int  # of the stack there
    outer: Handler | None


def with_block(lowered: Lowered, handler: Handler) -> WithCleanup | None:
    """The block whose handler that is, if it is a plain `with`."""
    if not _leaves_with_block(lowered, handler):
        return None
    instruction = lowered.instructions[handler.target]
    while instruction.target is None:
        instruction = lowered.instructions[instruction.end]
    if instruction.ops[-1].name != "jump_if":
        return None
    depth, instruction = handler.depth - lowered.dialect.exit_width, lowered.instructions[instruction.target]
    height = handler.depth + 3  # The handler has the offset, the outer exception and its own.
    while height > depth:
        height -= sum(op.name in ("pop", "leave_handler") for op in instruction.ops)
        instruction = lowered.instructions[instruction.end]
    first = next(each for each in lowered.instructions.values() if each.handler == handler)
    start = lowered.at(first.offset - 2)
    return WithCleanup(start.offset, instruction.offset, depth, start.handler)


def is_an_except(lowered: Lowered, handler: Handler) -> bool:
    """Whether it is a bare `except`, or one whose first clause names its classes by globals."""
    instruction = lowered.instructions[handler.target]
    if [op.name for op in instruction.ops] != ["enter_handler"]:
        return False
    names: list[str] = []
    while not names or names[-1] in ("load_global", "load_attr", "build"):
        instruction = lowered.instructions[instruction.end]
        names += [op.name for op in instruction.ops]
    is_bare = names == ["pop"] and instruction.handler is not None
    return names[-1] == "match_exception" or is_bare


def _leaves_with_block(lowered: Lowered, handler: Handler) -> bool:
    first = lowered.instructions[handler.target]
    if not (handler.lasti and first.ops and first.ops[0].name == "enter_handler"):
        return False
    return any(op.name == "exit_with" for op in lowered.instructions[first.end].ops)


def _every_successor(instruction: Instruction) -> list[int]:
    handler = instruction.handler
    return instruction.successors + ([] if handler is None else [handler.target])
