"""A frame that holds trackers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType
from typing import Any, NamedTuple

from frametools.bytecode.control import live_slots, loop_bodies, sees_every_local
from frametools.bytecode.lowering import Instruction, lower
from frametools.errors import GraphBreak
from frametools.graph import Node, Origin
from frametools.graph.enclosing import Modes
from frametools.location import SourceLocation
from frametools.trackers import DictTracker
from frametools.trackers.core import BreakKind, Codegen, Tracker, Tx, unsupported
from frametools.trackers.core.effects import Place


class Outcome(NamedTuple):
    """How a frame stopped running: by a return or a yield, and with which value."""

    value: Tracker
    is_suspended: bool = False


class TracedState(NamedTuple):
    """A frame at one moment of a trace, with the places that an open region has changed."""

    offset: int
    slots: list[Tracker | None]
    stack: list[Tracker | None]
    places: dict[Place, Tracker]
    errstates: tuple[Modes, ...]


class OpenLoop(NamedTuple):
    """A loop that is being traced as a region."""

    body: frozenset[int]
    places: list[Place]  # those that it carries
    exits: list[tuple[Node, TracedState]]


@dataclass
class LoopVisit:
    """One run of a loop that is being unrolled."""

    cut: int  # the latest when the loop began
    array_nodes: int  # how many array operations had been recorded when the loop began
    long_nodes: int  # and how many loops and operations on large arrays
    passes: int = 0
    is_resumed: bool = False  # the segment began inside it
    is_peeled: bool = False  # A `while` is tried as a region again, once a pass has bound its variables.
    is_long: bool = False
    refusal: GraphBreak | None = None  # the break that kept it from being a region


class Leftover(NamedTuple):
    """A variable that is unbound as a loop begins, but that each pass leaves bound for the next."""

    value: Node  # an input of the loop's body
    counter: Tracker
    first: Tracker  # the counter of the first pass


class TracedFrame:
    """In `slots`, None is an unbound variable. On the stack, it is CPython's NULL."""

    def __init__(
        self,
        code: CodeType,
        slots: list[Tracker | None],
        global_scope: Tracker,
        builtin_scope: Tracker,
        namespace: Tracker | None = None,
    ) -> None:
        self.code = code
        self.lowered = lower(code)
        self.slots = slots
        self.stack: list[Tracker | None] = []
        self.global_scope = global_scope
        self.builtin_scope = builtin_scope
        self.namespace = namespace  # of a class body
        self.offset = 0  # of the next instruction
        self.instruction = self.lowered.instructions[0]  # the one that is running
        # The instruction before it, if CPython looks for signals after that. After a loop, it is the header.
        self.checked_at: Instruction | None = self.instruction
        self.loop_bodies = loop_bodies(code)
        self.loops: dict[int, LoopVisit] = {}
        # It is true for the offsets at which the present region ends.
        self.stop: Callable[[int], bool] | None = None
        self.open_loop: OpenLoop | None = None  # the innermost
        self.may_fold = False  # it is a generator expression that `sum` or the like is reading
        self.on_yield: Callable[[Tracker], Outcome | None] | None = None  # takes each item of a fold
        self.fold: Callable[[Codegen, str], str] | None = None  # writes what finishes that for a generator
        self.function: object = None  # which it is a call of
        self.receiver: Any = None  # that call's first argument
        self.callee: Tracker | None = None  # what its present instruction calls
        self.leftovers: dict[int, list[Leftover]] = {}  # by slot, from the innermost loop
        # For each entry of the stack that an `except` block has pushed, what that is and what it handles.
        self.handling: dict[int, tuple[Tracker | None, Tracker | None]] = {}
        self.is_delegating = False  # it is suspended in a `yield from`
        self.locals_dict: DictTracker | None = None  # up to 3.12, `locals()` gives this dict each time

    @property
    def location(self) -> SourceLocation:
        return self.lowered.location(self.instruction)

    @property
    def origin(self) -> Origin:
        if self.global_scope.source is None:  # NumPy's warnings need a real module to be reported in
            raise unsupported(
                BreakKind.UNSUPPORTED_OPERATION, "array work in code that `exec` or `eval` gave new globals"
            )
        return Origin(self.code.co_filename, self.global_scope.value)

    @property
    def globals(self) -> DictTracker:
        return _plain_dict(self.global_scope)

    @property
    def builtins(self) -> DictTracker:
        return _plain_dict(self.builtin_scope)

    def progress(self) -> dict[str, Any]:
        """A copy of the attributes that running its instructions in a region changes."""
        return {
            "slots": list(self.slots),
            "stack": list(self.stack),
            "offset": self.offset,
            "instruction": self.instruction,
            "checked_at": self.checked_at,
            "loops": dict(self.loops),
            "stop": self.stop,
            "open_loop": self.open_loop,
            "leftovers": self.leftovers,
        }

    def is_live(self, offset: int, slot: int) -> bool:
        """Whether the value that the slot holds at that offset may still be read."""
        return sees_every_local(self.code) or bool(live_slots(self.code)[offset] & (1 << slot))

    def is_while(self, header: int) -> bool:
        return all(op.name != "for_iter" for op in self.lowered.instructions[header].ops)

    def push(self, *values: Tracker | None) -> None:
        self.stack += values

    def pop(self) -> Tracker:
        value = self.stack.pop()
        assert value is not None
        return value

    def peek(self, depth: int = 1) -> Tracker:
        value = self.stack[-depth]
        assert value is not None
        return value

    def pop_many(self, count: int) -> list[Tracker]:
        """Takes `count` entries, bottom first, leaving out NULLs."""
        start = len(self.stack) - count
        values = [value for value in self.stack[start:] if value is not None]
        del self.stack[start:]
        return values

    def jump(self) -> None:
        assert self.instruction.target is not None
        self.offset = self.instruction.target


def after_loop(tx: Tx, stack: list[Tracker | None], change: int) -> list[Tracker | None]:
    """The stack once a `for` loop's iterator has run out, which changes its height by `change`."""
    if change < 0:
        return stack[:change]
    return [*stack, *(tx.constant(None) for _ in range(change))]


def _plain_dict(scope: Tracker) -> DictTracker:
    found = scope.realize()
    if not isinstance(found, DictTracker) or found.python_type() is not dict:
        raise unsupported(BreakKind.UNSUPPORTED_OPERATION, "globals or builtins that aren't a plain dict")
    return found
