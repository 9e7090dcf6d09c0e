"""What has been seen of one function: which instructions ran, and what was on the stack before each."""

from __future__ import annotations

import array
import enum
import functools
import sys
import types
from collections.abc import Iterable
from typing import Any, NamedTuple

from frametools import payoff
from frametools.bytecode.code import Handler, slot_names
from frametools.bytecode.control import (
    intercepts,
    is_an_except,
    live_slots,
    loop_bodies,
    stored_slots,
    with_block,
)
from frametools.bytecode.flow import flow_order, stack_shapes
from frametools.bytecode.lowering import Instruction, lower
from frametools.bytecode.operations import Op
from frametools.bytecode.reentry import argument_count, is_resumable
from frametools.bytecode.stubs import reach_of
from frametools.specialiser.recording import (
    BIG_MARK,
    CACHED,
    NEGATIVE_MARK,
    WAYS,
    WIDE_MARK,
    MarkTag,
    RecordWord,
)

_STAND_INS = f"{__package__}.finishing_importlib_bootstrap"
_CHANGES = ("store_fast", "delete_fast", "save_fast", "make_cell")
_MOST_ENTRIES = 12  # of the stack that are noted for one instruction


class Size(enum.Enum):
    """Of an integer that doesn't fit a word."""

    WIDE = enum.auto()
    BIG = enum.auto()


class Sighting(NamedTuple):
    """`detail` is a `Size`, a function's code, a class itself, or the address that a `MarkTag` describes."""

    kind: type
    detail: Any = None


MANY = Sighting(object)  # There were more than could be noted.
_KINDS: dict[int, type] = {
    MarkTag.FUNCTION: types.FunctionType,
    MarkTag.METHOD: types.MethodType,
    MarkTag.CACHED: CACHED,
    MarkTag.BUILTIN: types.BuiltinFunctionType,
    MarkTag.ARRAY: array.array,
}


class Profile:
    """`kept` has the objects that marks stand for.

    Without it, nothing is observed and all is taken to run.
    """

    def __init__(
        self, code: types.CodeType, scopes: tuple[dict[str, Any], ...], kept: list[Any] | None
    ) -> None:
        self.code, (self.globals, self.builtins), self._kept = code, scopes, kept
        self.is_prelude = kept is None
        self.is_generator = is_resumable(code)
        self.lowered = lower(code)
        self.instructions, self.stacks = self.lowered.instructions, stack_shapes(code)
        self.size = len(slot_names(code))
        self.first_free = self.size - len(code.co_freevars)
        self._records, self._starts = array.array("q"), dict[int, int]()
        self._by_address: dict[int, Any] = {}
        for offset, stack in self.stacks.items():
            # The top entry is always noted, as that tells what the instruction before has given.
            count = min(max(reach_of(self.instructions[offset]).needed, 1), len(stack), _MOST_ENTRIES)
            if not self.instructions[offset].skippable:
                self._starts[offset] = len(self._records)
                self._records.extend([0, 0, len(stack) - count, count, *[0] * (count * WAYS)])

    @functools.cached_property
    def ranks(self) -> dict[int, int]:
        return flow_order(self.code)

    @functools.cached_property
    def loops(self) -> dict[int, frozenset[int]]:
        return loop_bodies(self.code)

    @functools.cached_property
    def live(self) -> dict[int, int]:
        """A cell always counts as live, as a real frame must have one in its slot."""
        cells = sum(1 << slot for slot in range(self.size) if self.is_cell(slot))
        return {offset: bits | cells for offset, bits in live_slots(self.code).items()}

    def dead_slots(self, offset: int) -> set[int]:
        return {slot for slot in range(self.first_free) if not self.live[offset] >> slot & 1}

    @functools.cached_property
    def beginning(self) -> int:
        """The first offset at which real bytecode can take over."""
        makers = (each for each in self.instructions.values() if Op("return_generator") in each.ops)
        return next(makers).end if self.is_generator else 0

    @functools.cached_property
    def calls_itself(self) -> bool:
        """A guess by its name. It spares the caller a copy of the first level."""
        return (
            self.code.co_name in (*self.code.co_names, *self.code.co_freevars)
            and self.code.co_name != "__init__"
        )

    @functools.cached_property
    def lasting_slots(self) -> set[int]:
        """The parameters that keep their arguments until the call ends."""
        changed = {op.arg for each in self.instructions.values() for op in each.ops if op.name in _CHANGES}
        return {*range(argument_count(self.code))} - changed

    def carried_slots(self, offset: int) -> list[int]:
        """Those that the innermost loop around that offset changes for its next pass, if it is short."""
        return self._carried.get(offset, [])

    @functools.cached_property
    def _carried(self) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        for header, body in sorted(self.loops.items(), key=lambda loop: -len(loop[1])):
            slots = [slot for slot in stored_slots(self.lowered, body) if self.live[header] >> slot & 1]
            found |= dict.fromkeys(body, slots if len(body) <= payoff.SHORT_LOOP_BODY else [])
        return found

    def is_cell(self, slot: int) -> bool:
        return slot < self.first_free and self.lowered.slot_names[slot] in self.code.co_cellvars

    def is_saved(self, slot: int) -> bool:
        """Whether a comprehension uses it, and puts back what it found."""
        return any(Op("save_fast", slot) in each.ops for each in self.instructions.values())

    def intercepts(self, handler: Handler) -> bool:
        return intercepts(self.lowered, handler)

    def has_caught(self, handler: Handler | None) -> bool:
        """Whether an exception has come there, and on through any `with` blocks to an `except`."""
        if handler is None or not self.is_reached(handler.target):
            return False
        if (block := with_block(self.lowered, handler)) is not None:
            return self.has_caught(block.outer)
        return not handler.lasti and is_an_except(self.lowered, handler)

    def table_for(self, code: types.CodeType, origins: dict[int, int] | None) -> array.array[int]:
        """For the code itself, or for an excerpt that has those copies of its instructions."""
        table = array.array("q", [len(slot_names(code)), *[0] * (len(code.co_code) // 2)])
        first = self._records.buffer_info()[0]
        for at, offset in (origins or {offset: offset for offset in self._starts}).items():
            if offset in self._starts:
                table[1 + at // 2] = first + 8 * self._starts[offset]
        return table

    def ask_for(self, samples: int) -> None:
        for start in self._starts.values():
            self._records[start + RecordWord.WANTED] = max(self._records[start + RecordWord.WANTED], samples)

    def hits(self, offset: int) -> int:
        return self._records[self._starts[offset] + RecordWord.HITS] if offset in self._starts else 0

    @property
    def reached(self) -> list[int]:
        return [offset for offset in self._starts if self.hits(offset) or self.is_prelude]

    def is_reached(self, offset: int) -> bool:
        """CPython doesn't tell of some instructions that do nothing, so the next one answers for them."""
        instruction = self.instructions[offset]
        while not self.hits(instruction.offset) and _is_silent(instruction):
            instruction = self.instructions[instruction.successors[0]]
        return self.is_prelude or self.hits(instruction.offset) > 0

    def _marks(self, offset: int, depth: int) -> list[int]:
        if offset not in self._starts:
            return []
        start = self._starts[offset]
        count = self._records[start + RecordWord.COUNT]
        first = start + RecordWord.MARKS + (count - depth) * WAYS
        return [mark for mark in self._records[first : first + WAYS] if mark] if depth <= count else []

    def seen(self, offset: int, depth: int = 1) -> tuple[Sighting, ...]:
        """What has been at that depth of the stack, where the top is 1."""
        if len(marks := self._marks(offset, depth)) == WAYS:
            return (MANY,)
        if NEGATIVE_MARK in marks:
            marks = [*dict.fromkeys(id(int) if mark == NEGATIVE_MARK else mark for mark in marks)]
        # The operands of an instruction that finishes a call are ours, and say nothing of the program.
        return tuple([each for each in map(self._sighting, marks) if each.kind.__module__ != _STAND_INS])

    def has_seen_module(self, name: str) -> bool:
        """Whether any code that is observed with this has met a type or a dtype of that module."""
        kinds = (each if isinstance(each, type) else type(each) for each in list(self._kept or ()))
        return any(str(kind.__module__).partition(".")[0] == name for kind in kinds)

    def classes_met(self) -> list[type]:
        """Those that any code which is observed with this has met, or has met an instance of."""
        return [*{id(each): each for each in list(self._kept or ()) if isinstance(each, type)}.values()]

    def has_been_negative(self, offset: int, depth: int) -> bool:
        return NEGATIVE_MARK in self._marks(offset, depth)

    def is_never_negative(self, offset: int) -> bool:
        """Of the top of the stack."""
        return self._marks(offset, 1) == [id(int)]

    def fingerprint(self, offsets: Iterable[int] | None = None) -> object:
        """It changes when something new is seen at those instructions, or by default at any."""
        starts = (
            self._starts[at] for at in (self._starts if offsets is None else offsets) if at in self._starts
        )
        records, first = self._records, RecordWord.MARKS
        return [
            (
                records[start] > 0,
                records[start + first : start + first + WAYS * records[start + RecordWord.COUNT]],
            )
            for start in starts
        ]

    def results(self, instruction: Instruction) -> tuple[Sighting, ...]:
        return self.seen(instruction.end) if instruction.falls_through else ()

    def _sighting(self, mark: int) -> Sighting:
        if mark == id(int):
            return Sighting(int)
        if mark in (WIDE_MARK, BIG_MARK):
            return Sighting(int, Size.WIDE if mark == WIDE_MARK else Size.BIG)
        tag, address = mark & 7, mark & -8
        if tag >= MarkTag.BUILTIN:
            return Sighting(_KINDS[tag], address)
        if address not in self._by_address:
            self._by_address = {id(each): each for each in list(self._kept or ())}
        found = self._by_address[address]
        if tag == MarkTag.DTYPE:
            return Sighting(sys.modules["numpy"].ndarray, found)
        return Sighting(found) if tag == MarkTag.TYPE else Sighting(_KINDS.get(tag, type(found)), found)


def _is_silent(instruction: Instruction) -> bool:
    is_prologue = any(op.name in ("make_cell", "return_generator") for op in instruction.ops)
    return not instruction.ops or instruction.skippable or is_prologue or instruction.ops[0].name == "pop"
