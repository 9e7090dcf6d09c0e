"""What any rule can ask for: checks, values in the call's memory, requests to Python, and polls.

There are two kinds of check. If `require` fails, machine code leaves, and Python goes on from the last
checkpoint. That hard check suits what nearly always ends in an error. If the soft `prefer` fails, only this
statement is left to Python. Both must come before the statement writes to anything that the program can see.

A checkpoint may be anywhere. A *safepoint* is a moment of the program itself, from which real bytecode can go
on. The code leaves for the last one if a request raises, or if something that it relies on has changed
meanwhile.

The front end decides what names a value and what a position is. The writer only hands them back, in `exits`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from frametools import payoff
from frametools.machine.ir.builder import Builder
from frametools.machine.ir.model import BOOL, FALSE, I8, I64, TRUE, ZERO, IRFunction, Label, Type, Value
from frametools.machine.runtime import layout
from frametools.machine.runtime.encodings import Encoding, Slot
from frametools.machine.runtime.executable import Request
from frametools.machine.runtime.helpers import helper
from frametools.machine.values import Held, Reference, Unsupported
from frametools.native.system.foreign import c_function

# Work is counted in units of about a tenth of a nanosecond.
WORK_BETWEEN_POLLS = 1 << 18  # It only looks at the clock then. A larger operation runs without the GIL.
_MOST_REPAID = 1 << 60  # so that the subtraction can't overflow

_OUTSIDE = "its operands are outside what machine code handles"

Live = dict[Any, tuple[Held, Encoding]]  # by the front end's names for the values


class NeedsFallback(Exception):
    """The statement has a soft check, so it must be lowered again with a call-out beside it."""


class LastSafepoint(NamedTuple):
    name: Any  # None for the start of the code, and where it is unknown which was the last
    live: Live
    is_current: bool  # Nothing has been written since, so the call may go back to it.


START, UNKNOWN = LastSafepoint(None, {}, True), LastSafepoint(None, {}, False)


@dataclass(eq=False)
class Checkpoint:
    """A point to go on from in Python. Between it and a check, the program can see no change."""

    position: Any
    live: Live  # with the safepoint's
    safepoint: LastSafepoint = START
    number: int = 0  # It gets one when a check first needs it.


class CheckpointExit(NamedTuple):
    """What Python needs to go on from a checkpoint, or from its safepoint."""

    position: Any
    slots: dict[Any, Slot]
    safepoint: Any
    may_go_back: bool


class CodeWriter:
    checkpoint: Checkpoint

    def __init__(self) -> None:
        self.b = Builder()
        self.words = layout.FIRST_FREE_WORD  # how many a call's memory needs
        self.exits: list[CheckpointExit] = []  # The code returns the number of one, counted from one.
        self.requests: list[Request] = []
        self.live: Live = {}  # the values that later statements use
        self.active: Value = TRUE  # While one case of a mixed number is lowered, whether it is the real one.
        self.constants: list[object] = []  # the objects whose addresses the code has
        self.needs_gil = False  # It works on Python objects, and not only in requests.
        # Python may have run since the code last asked whether it changed anything.
        self.is_unchecked = False
        self.debts = 0  # how many calls of `owe` there have been
        self._slots: dict[tuple[Any, Encoding], Slot] = {}
        self._fuel = self.b.variable(I64, WORK_BETWEEN_POLLS)
        self._covered = self.b.variable(I64, 0)
        # This counts at run time how far requests in loops have cost more than compiling has saved.
        self._debt = self.b.variable(I64, 0)
        # The code is going into a function of its own, which can only tell its caller that a check failed.
        self._is_outlined = False
        self.begin_statement()

    def begin_statement(self, fallback: Label | None = None) -> None:
        self.fallback = fallback  # the block that a soft check leaves
        self.has_soft_checks = False  # Without them, `prefer` is `require`.
        self._temporaries: list[Reference] = []
        self._has_written = False
        self.may_have_let_go = False  # of the GIL

    def begin_writing(self) -> None:
        """No check may follow in this statement."""
        self._has_written = True

    def function(self, name: str) -> IRFunction:
        """What has been written."""
        return IRFunction(name, [self.b.memory, self.b.scratch_base], self.b.block)

    # Values in the call's memory

    def reserve(self, words: int) -> int:
        """Returns the first of them."""
        self.words += words
        return self.words - words

    def slot(self, name: Any, encoding: Encoding) -> Slot:
        if (name, encoding) not in self._slots:
            self._slots[name, encoding] = Slot(encoding, self.reserve(len(encoding.types)))
        return self._slots[name, encoding]

    def put(self, value: Value, at: int) -> None:
        self.b.store(self.b.op("zext", value, to=I8) if value.type is BOOL else value, self.b.memory, at)

    def take(self, kind: Type, at: int) -> Value:
        if kind is BOOL:
            return self.b.op("ne", self.b.load(I8, self.b.memory, at), 0)
        return self.b.load(kind, self.b.memory, at)

    def fetch(self, name: Any, encoding: Encoding) -> Held:
        """The value that Python has put in the slot."""
        slot = self.slot(name, encoding)
        self.b.is_new((name, slot))  # Now `spill` knows that it is there.
        return encoding.build(
            self.b, [self.take(kind, at) for at, kind in enumerate(encoding.types, slot.at)]
        )

    def spill(self, live: Live) -> dict[Any, Slot]:
        """Sees to it that each value is in its slot."""
        slots = {name: self.slot(name, encoding) for name, (_, encoding) in live.items()}
        for name, slot in slots.items():
            if self.b.is_new((name, slot)):
                self.put_value(live[name][0], slot)
        return slots

    def put_value(self, value: Held, slot: Slot) -> None:
        for at, word in enumerate(slot.encoding.flatten(self.b, value), slot.at):
            if word is not None:
                self.put(word, at)

    # Checks

    def _failure(self, condition: Value) -> Value:
        failure = self.b.op("and", self.active, self.b.not_(condition))
        assert failure == FALSE or not self._has_written, "a check comes after a write"
        is_repeated = failure != FALSE and not self.b.is_new((failure, self.fallback))
        return FALSE if is_repeated else failure

    def require(self, condition: Value) -> None:
        if self._is_outlined:
            return self.prefer(condition)
        if (failure := self._failure(condition)) == TRUE:
            raise Unsupported(_OUTSIDE)
        if failure != FALSE:
            self.b.return_if(failure, self._exit())

    def leave(self) -> None:
        self.b.return_if(TRUE, self._exit())

    def leave_if(self, condition: Value) -> None:
        """For a failure that has set a Python exception, or has told Python where to go on."""
        with self.b.when(condition, is_rare=True):
            self.leave()

    def _exit(self) -> int:
        checkpoint = self.checkpoint
        slots = self.spill(checkpoint.live)
        if not checkpoint.number:
            name, _, is_current = checkpoint.safepoint
            self.exits.append(CheckpointExit(checkpoint.position, slots, name, is_current))
            checkpoint.number = len(self.exits)
        return checkpoint.number

    def prefer(self, condition: Value, reason: str = _OUTSIDE) -> None:
        if not self.has_soft_checks:
            return self.require(condition)
        if (failure := self._failure(condition)) == TRUE:
            raise Unsupported(reason)
        if failure == FALSE:
            return
        if self.fallback is None:
            raise NeedsFallback
        if self._is_outlined:
            self.b.return_if(failure, 1)
        else:
            self.b.break_if(failure, self.fallback, is_rare=True)

    # Requests

    def needed(self) -> Value:
        """The mask of the objects that must be kept."""
        values = [value for live in (self.live, self.checkpoint.live) for value, _ in live.values()]
        bits = [value.bit for value in (*values, *self._temporaries) if isinstance(value, Reference)]
        mask: Value = ZERO
        for bit in dict.fromkeys(bits):
            mask = self.b.op("or", mask, bit)
        return mask

    def request(self, request: Request) -> Value:
        """Has Python serve it, and gives its answer."""
        self.requests.append(request)
        return self.b.call(helper("request"), self.b.memory, len(self.requests) - 1, self.needed())

    def heed_changes(self) -> None:
        """Goes after anything that may have let Python run. After a write, it has to wait for a safepoint."""
        self.is_unchecked = not self.checkpoint.safepoint.is_current
        if not self.is_unchecked:
            self.leave_if(self.b.op("ne", self.take(I64, layout.HAS_CHANGED), 0))

    def object_at(self, owner: Value) -> Value:
        """The address of the object that a reference needs."""
        index = self.b.op("and", owner, layout.INDEX_BITS)
        return self.b.call(c_function("PyList_GetItem"), self.take(I64, layout.OBJECTS), index)

    def address_of(self, constant: object) -> int:
        self.constants.append(constant)
        return id(constant)

    # Time

    def owe(self, nanoseconds: int) -> None:
        """A request in a loop may be rare or not, so its cost is counted at run time."""
        self.debts += 1
        self.b.set(self._debt, self.b.add(self.b.get(self._debt), nanoseconds))

    def repay(self, nanoseconds: int) -> None:
        """Leaves the rest to Python if the debt has grown too large."""
        b = self.b
        debt = b.op("smax", b.sub(b.get(self._debt), min(nanoseconds, _MOST_REPAID)), 0)
        b.set(self._debt, debt)
        self.require(b.lt(debt, payoff.MOST_DEBT_OF_CALL_OUTS))

    def cover(self, nanoseconds: Value | int) -> None:
        """Counts what plain Python would take for the work, at least."""
        self.b.set(self._covered, self.b.add(self.b.get(self._covered), nanoseconds))

    def tell_covered(self) -> None:
        self.put(self.b.get(self._covered), layout.COVERED)

    def count_work(self, work: Value | int) -> None:
        self.b.set(self._fuel, self.b.sub(self.b.get(self._fuel), work))

    def charge(self, work: Value) -> None:
        """Counts an operation that is about to begin. If it is large, other threads run until the poll."""
        b = self.b
        self.count_work(work)
        is_large = b.lt(WORK_BETWEEN_POLLS, work)
        if is_large != FALSE and not self._is_outlined:
            self.may_have_let_go = True
            with b.when(is_large, is_rare=True):
                self.leave_if(b.op("ne", b.call(helper("let_go"), b.memory), 0))

    def make_poll_due(self) -> None:
        self.b.set(self._fuel, -2 * WORK_BETWEEN_POLLS - 1)

    def poll_now(self) -> None:
        self.make_poll_due()
        self.b.store(0, self.b.memory, layout.NEXT_POLL)
        self.poll()

    def poll(self, is_patient: bool = False) -> None:
        """Lets signal handlers and other threads run, once enough work has been counted, or twice that."""
        b, was_unchecked = self.b, self.is_unchecked
        with b.when(b.lt(b.get(self._fuel), -WORK_BETWEEN_POLLS if is_patient else 0), is_rare=True):
            b.set(self._fuel, WORK_BETWEEN_POLLS)
            self.tell_covered()
            self.leave_if(b.op("ne", b.call(helper("poll"), b.memory), 0))
            self.heed_changes()
        self.is_unchecked |= was_unchecked
