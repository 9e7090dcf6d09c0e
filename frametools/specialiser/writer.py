"""What the rule for an operation can ask for: guards, exits, forks, and what was seen.

A rule checks first and changes things last. If a guard fails, the code takes an *exit*, and real bytecode
goes on from the last checkpoint. At a spot where that has happened often, the instruction's general form runs
instead.
"""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from typing_extensions import override

from frametools.bytecode.flow import Content
from frametools.bytecode.lowering import Instruction
from frametools.bytecode.stubs import has_a_stub
from frametools.machine.ir.model import FALSE, I64, TRUE, Block, IRInstruction, JumpTarget, Value
from frametools.machine.rules.objects import runs
from frametools.machine.rules.objects.facts import facts_hold
from frametools.machine.rules.objects.runs import RunWord
from frametools.machine.values import Unsupported
from frametools.machine.writer import CodeWriter
from frametools.native.layouts import objects
from frametools.specialiser.assumptions import Assumptions
from frametools.specialiser.items import Handled, Item, Ref, UnnamedType, item_of
from frametools.specialiser.lessons import CannotSpecialise, Experience, Spot, UnitAttempt
from frametools.specialiser.profiles import Profile, Sighting
from frametools.specialiser.recording import WAYS
from frametools.specialiser.shapes import Shape
from frametools.specialiser.state import NOT_BEGUN, Activation, PathState

_FACTS_HOLD = ("facts hold",)  # a key of `PathState.known`
_OFTEN_RAISING = frozenset({"binary", "store_item", "delete_item", "unpack"})  # as calls of builtins do
_MOST_FORKS = WAYS + 7  # in one instruction: one for each type of an operand, and a few besides


class ExitCause(enum.Enum):
    GUARD = enum.auto()
    UNSEEN = enum.auto()  # The code ahead had never run.
    FACT = enum.auto()
    OTHER = enum.auto()  # Compiling again wouldn't help, as with an exception.


@dataclass(eq=False)
class ExitPoint:
    state: PathState
    spot: Spot
    cause: ExitCause
    target: JumpTarget
    words: dict[Value, int] = field(default_factory=dict)  # those that it hands over, with their kinds


@dataclass(eq=False)
class Compilation:
    """What all the units share."""

    experience: Experience
    assumptions: Assumptions
    stored_globals: set[str]
    exits: list[ExitPoint] = field(default_factory=list)
    units: dict[Profile, str] = field(default_factory=dict)  # the name of each function that is called
    results: dict[Profile, Shape] = field(default_factory=dict)
    words: int = 0  # the most that are handed over at once


class PathWriter(CodeWriter):
    """Writes one function. `go_on` runs the rest of the present instruction, and queues what follows it."""

    state: PathState
    go_on: Callable[[], None]

    def __init__(self, compilation: Compilation, attempt: UnitAttempt) -> None:
        super().__init__()
        self.attempt = attempt
        self.compilation, self.experience = compilation, compilation.experience
        self.assumptions = compilation.assumptions
        self.run, self.depth = self.b.memory, self.b.register(I64)
        self.fuel = self.b.variable(I64)
        self.sections: list[Block] = [self.b.block]
        self.has_ended = False  # The present path leads no further.
        self.is_general = False
        # These are for the present instruction.
        self.sightings: dict[object, tuple[Sighting, ...]] = {}  # by an operand's address or tag
        self.negatives: set[object] = set()  # the operands that have been integers below zero
        self.fallbacks: dict[PathState, JumpTarget] = {}
        self.forks = 0
        self.taking = 0  # how many operands the call of a builtin has
        self._targets: dict[object, JumpTarget] = {}

    def begin_instruction(self) -> None:
        self.sightings, self.negatives, self.fallbacks, self._targets = {}, set(), {}, {}
        self.forks = self.taking = 0
        self.has_ended = self.is_general = False

    @property
    def frame(self) -> Activation:
        return self.state.frames[-1]

    @property
    def instruction(self) -> Instruction:
        return self.frame.instruction

    @property
    def spot(self) -> Spot:
        """What happens in the prelude is put down to the call that led there."""
        frame = next(each for each in reversed(self.state.frames) if not each.profile.is_prelude)
        return Spot(frame.profile, frame.offset)

    @property
    def is_unreliable(self) -> bool:
        return self.spot in self.experience.unreliable

    def operands(self, count: int) -> list[Any]:
        return self.frame.stack[len(self.frame.stack) - count :]

    def constant(self, value: Any) -> Item:
        if isinstance(item := item_of(value), Ref):
            self.assumptions.keep(value)
        return item

    def new_section(self, target: JumpTarget) -> Block:
        self.sections.append([IRInstruction("label", detail=target)])
        return self.sections[-1]

    # What an exit can go back to

    def note_effect(self) -> None:
        """Something has been done that going back would repeat, if only to a count of references."""
        self.state.checkpoint = self.state.start = None

    @override
    def begin_writing(self) -> None:
        self.note_effect()
        self.state.is_intact = False

    def note_danger(self) -> None:
        """Any object may have died, and any Python code may have run."""
        self.note_effect()
        self.state.known.clear()
        self.state.boxes.clear()

    def take_checkpoint(self) -> None:
        """If the state is one that real bytecode can be given."""
        state, frame = self.state, self.frame
        if state.start is not None or not state.is_intact or frame.step > 1:
            return
        if not frame.has_returned and not can_start_at(frame):
            return
        state.start = state.copy()
        state.start.top.step, state.start.checkpoint = NOT_BEGUN, None
        state.checkpoint = state.checkpoint or state.start

    def exit_from(self, state: PathState, cause: ExitCause) -> JumpTarget:
        key = state, cause, self.spot
        if key not in self._targets:
            self._targets[key] = self.b.target()
            self.compilation.exits.append(ExitPoint(state, self.spot, cause, self._targets[key]))
        return self._targets[key]

    def _exit_target(self, cause: ExitCause) -> JumpTarget:
        if self.state.checkpoint is None:
            self.take_checkpoint()
        if self.state.checkpoint is None:
            raise Unsupported("it would have to check something half way")
        return self.exit_from(self.state.checkpoint, cause)

    def _failure_target(self, is_expected: bool = False) -> JumpTarget:
        frame = self.frame
        may_fall_back = not self.is_general and not frame.has_returned and has_a_stub(frame.instruction)
        if (
            may_fall_back
            and not frame.profile.is_prelude
            and (is_expected or self.is_unreliable or self._is_likely_to_be_caught())
        ):
            self.take_checkpoint()
            if (start := self.state.start) is not None and len(start.frames) == len(self.state.frames):
                if start not in self.fallbacks:
                    self.fallbacks[start] = self.b.target()
                return self.fallbacks[start]
        return self._exit_target(ExitCause.GUARD)

    def _is_likely_to_be_caught(self) -> bool:
        """Other guards in a `try` only leave, as a general form could make virtual objects real."""
        may_raise = self.taking > 0 or any(op.name in _OFTEN_RAISING for op in self.instruction.ops)
        return may_raise and catching_frame(self.state) is not None

    # Guards

    @override
    def require(self, condition: Value) -> None:
        failure = self.b.op("and", self.active, self.b.not_(condition))
        if failure == TRUE:
            raise Unsupported("its operands are outside what its fast form handles")
        if failure != FALSE and self.b.is_new(failure):
            self.b.jump_if(failure, self._failure_target(), is_rare=True)

    def require_done(self, condition: Value) -> None:
        """For the answer of a routine that has either done its work, or given up and changed nothing."""
        self.b.jump_if(self.b.not_(condition), self._failure_target(), is_rare=True)

    @override
    def prefer(self, condition: Value, reason: str = "") -> None:
        """For a guard that is known to fail now and then, which the general form follows."""
        self.b.jump_if(self.b.not_(condition), self._failure_target(is_expected=True), is_rare=True)

    @override
    def leave(self) -> None:
        raise Unsupported("it raises")

    def exit_if(self, condition: Value, cause: ExitCause) -> None:
        if condition != FALSE:
            self.b.jump_if(condition, self._exit_target(cause), is_rare=True)

    def exit(self, cause: ExitCause) -> None:
        try:
            self.b.jump(self._exit_target(cause))
        except Unsupported:
            raise CannotSpecialise(f"line {self.instruction.position[0]} can't be left to bytecode") from None
        self.has_ended = True

    def raise_if(self, condition: Value) -> None:
        """For an exception that has been set. The instruction's operands may be gone already."""
        state = self.state.copy()
        state.raises = True
        self.b.jump_if(condition, self.exit_from(state, ExitCause.OTHER), is_rare=True)

    def require_made(self, address: Value) -> None:
        """For an object that there may have been no memory for."""
        self.take_checkpoint()
        if self.state.checkpoint is not None:
            self.exit_if(self.b.eq(address, 0), ExitCause.OTHER)
        else:
            self.raise_if(self.b.eq(address, 0))

    def rely_on_facts(self) -> None:
        if _FACTS_HOLD not in self.state.known:
            with self.b.when(self.b.ne(runs.get(self.b, self.run, RunWord.IS_STALE), 0), is_rare=True):
                self.exit_if(self.b.eq(facts_hold(self.b, self.run), 0), ExitCause.FACT)
            self.state.known[_FACTS_HOLD] = True

    def lookup(self, cls: type, name: str) -> Any:
        if cls is UnnamedType:
            raise Unsupported("it is given an iterator or a method")
        found = self.assumptions.lookup(cls, name)
        if not cls.__flags__ & objects.IS_IMMUTABLE:
            self.rely_on_facts()
        return found

    # Forks

    @contextlib.contextmanager
    def on_path(self, target: JumpTarget, state: PathState) -> Iterator[None]:
        """Writes another path, to the end of the present instruction."""
        outer = self.state, self.has_ended, self.is_general
        self.state, self.has_ended = state, False
        try:
            with self.b.aside(self.new_section(target)):
                yield
                self.go_on()
        finally:
            self.state, self.has_ended, self.is_general = outer

    def fork(self, condition: Value, then: Callable[[], object], is_rare: bool = False) -> None:
        """If the condition holds, `then` finishes the operation. What follows is for when it doesn't."""
        if condition == FALSE:
            return
        self.forks += 1
        if self.forks > _MOST_FORKS:
            raise Unsupported("its operands have too many types")
        target = self.b.target()
        self.b.jump_if(condition, target, is_rare)
        with self.on_path(target, self.state.copy()):
            then()


def can_start_at(frame: Activation) -> bool:
    """An excerpt can't start while a handler is still taking its exception, nor before a generator exists."""
    static = frame.profile.stacks[frame.offset]
    if Content.HANDLING in static:
        pairs = zip(static, frame.stack, strict=False)
        if any(held is Content.HANDLING and not isinstance(item, Handled) for held, item in pairs):
            return False
    return not frame.instruction.skippable and frame.offset >= frame.profile.beginning


def catching_frame(state: PathState) -> Activation | None:
    """The frame whose `except` has been seen to catch what the present instruction raises, if any."""
    for frame in reversed(state.frames):
        if (handler := frame.instruction.handler) is not None and not frame.has_returned:
            if frame.profile.has_caught(handler):
                return frame
            if frame.profile.intercepts(handler):
                return None
        if frame.profile.is_generator:
            return None
    return None
