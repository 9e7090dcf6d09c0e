"""What a report says. It holds only text and numbers, so it keeps none of the program's values alive.

A field with `repr=False` serves the writers or a later report, and is left out of the JSON. The records
have no `__eq__` and no `__repr__`, because making those would slow the start of every command.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from frametools.location import SourceLocation
from frametools.native.system import unpatched

StackKind = Literal["thread", "task", "greenlet"]
FindingKind = Literal["deadlock", "blocked", "abandoned", "event-loop-blocked", "stopped"]


@dataclass(frozen=True, slots=True)
class Quoted(SourceLocation):
    """A location with the source that goes with it. The file may have changed, or be in another container."""

    lines: dict[int, str] = field(default_factory=dict, repr=False, compare=False)

    def _line(self, number: int) -> str:
        return self.lines.get(number, "")


@dataclass(slots=True, eq=False, repr=False)
class WithRecord:
    manager: str
    is_async: bool
    location: SourceLocation


@dataclass(slots=True, eq=False, repr=False)
class LoopRecord:
    position: int | None
    total: int | None
    remaining: int | None
    location: SourceLocation
    unit: Literal["items", "bytes"] = "items"
    rate: float | None = None  # In units a second.
    seconds_left: float | None = None
    seconds_stalled: float | None = None
    iterator: int = field(default=0, repr=False)  # Its address, which tells one run of a loop from the next.
    is_exact: bool = field(default=True, repr=False)  # False if the numbers are those of a source behind it.
    # It may be run again and again while no position in the stack shows that, as inside a `while` loop.
    may_restart: bool = field(default=False, repr=False)
    share: float = field(default=0.0, repr=False)  # How much of this pass an inner loop shows to be done.

    @property
    def fraction(self) -> float | None:
        """The item that was handed out last has only been begun."""
        if self.position is None or not self.total:
            return None
        return (min(max(self.position, 1), self.total) - 1) / self.total + self.share * (1 / self.total)


@dataclass(slots=True, eq=False, repr=False)
class CFrameRecord:
    function: str | None  # None if the binary has no name for it.
    binary: str
    offset: int  # The instruction's address, as the binary's file counts them.
    plumbing: bool = False  # It only starts a thread or passes a call on.


@dataclass(slots=True, eq=False, repr=False)
class FaultRecord:
    signal: str  # As in "SIGSEGV".
    address: int | None  # None if the signal was sent, or the processor gave no address.


@dataclass(slots=True, eq=False, repr=False)
class FrameRecord:
    function: str
    location: SourceLocation
    library: bool
    readable: bool
    variables: dict[str, str]
    omitted_variables: int
    contexts: list[WithRecord]
    loops: list[LoopRecord]
    omitted_before: int
    expressions: dict[str, str] = field(default_factory=dict)
    source_changed: bool = False
    c_frames: list[CFrameRecord] = field(default_factory=list)  # Those that it has called, outermost first.
    depth: int = field(default=0, repr=False)  # How many frames are outside it, shown or not.


@dataclass(slots=True, eq=False, repr=False)
class Stack:
    kind: StackKind
    name: str
    id: int
    frames: list[FrameRecord]
    awaiting: str | None = None
    holds_gil: bool | None = None
    waiting_for: str | None = None
    moved: bool = False
    calling: str | None = None  # The C function that a running thread is in.
    trail: Sequence[str] = ()  # What those that it waits for in other processes are doing.
    request: str | None = None  # The one that it is serving, as in "GET /orders".
    cancelled: bool = False  # It is a task that has been told to end.
    c_frames: list[CFrameRecord] = field(default_factory=list)  # Those outside its first Python frame.
    c_frames_missing: str | None = None  # Why some or all of them are.
    fault: FaultRecord | None = None  # The signal that this thread took, and that killed the process.
    is_blocked_in_c: bool = field(default=False, repr=False)  # And nothing says what for.
    # If it is false, the frames are those of another stack, which is at the same instructions.
    has_values: bool = field(default=True, repr=False)
    native_id: int | None = field(default=None, repr=False)  # The kernel's id for a thread.
    # It stays equal for as long as the stack doesn't run. None if it is running, or that can't be told.
    activity: Hashable = field(default=None, repr=False)
    helpers: Sequence[int] = field(default=(), repr=False)  # The stacks whose work it waits for.
    is_idle: bool = field(default=False, repr=False)  # It is a pool's worker that has nothing to do.
    is_loop: bool = field(default=False, repr=False)  # Its event loop waits for events.
    # It is not the main thread, and sleeps or waits for word from another thread.
    is_quiet: bool = field(default=False, repr=False)
    is_running: bool = field(default=False, repr=False)  # It is a task or a greenlet, and has its thread.
    swallows_cancellation: bool = field(default=False, repr=False)
    process: int | None = field(default=None, repr=False)  # Its pid, if it is not the report's.
    # For the thread of an event loop that is running a task: the task's id, and what identifies this turn.
    turn: tuple[int, Hashable] | None = field(default=None, repr=False)


@dataclass(slots=True, eq=False, repr=False)
class StackKey:
    pid: int
    id: int


@dataclass(slots=True, eq=False, repr=False)
class Finding:
    kind: FindingKind
    message: str  # A sentence, and then indented lines of evidence.
    stacks: list[int]
    other_stacks: list[StackKey] = field(default_factory=list)  # Those of other processes.
    mentioned: Sequence[int] = field(default=(), repr=False)  # All that the message accounts for.


@dataclass(slots=True, eq=False, repr=False)
class ProcessRecord:
    """Another process that a finding names, with those of its stacks that the finding does."""

    pid: int
    command: str
    stacks: list[Stack]


@dataclass(slots=True, eq=False, repr=False)
class UnseenError:
    """A task or a job that has raised, and whose exception nobody has asked for."""

    name: str  # As in "task consumer".
    exception: str
    where: str  # As in "consume (events.py:12)".


@dataclass(slots=True, eq=False, repr=False)
class ErrorRecord:
    """One exception of a chain. `link` says how it follows from the one before."""

    type: str
    message: str
    notes: list[str]
    frames: list[FrameRecord]
    location: SourceLocation | None  # That of a syntax error.
    link: Literal["cause", "context"] | None
    omitted_before: int
    members: list[list[ErrorRecord]]  # Those of a group, each a chain.
    omitted_members: int


@dataclass(slots=True, eq=False, repr=False)
class Report:
    kind: Literal["dump", "crash"]
    stacks: list[Stack] = field(default_factory=list)
    exceptions: list[ErrorRecord] = field(default_factory=list)  # The oldest comes first.
    thread: str | None = None  # The one that crashed, unless it is the main one.
    time: str = field(default_factory=lambda: time.strftime("%Y-%m-%dT%H:%M:%S%z"))
    pid: int = field(default_factory=os.getpid)
    python: str = sys.version.split()[0]
    parent: int | None = None
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    processes: list[ProcessRecord] = field(default_factory=list)
    unseen_errors: list[UnseenError] = field(default_factory=list)
    clock: float = field(default_factory=unpatched.monotonic, repr=False)

    def failures(self) -> Iterator[ErrorRecord]:
        """Every exception, the members of groups too."""
        pending = list(self.exceptions)
        while pending:
            yield (failure := pending.pop())
            pending += [each for member in failure.members for each in member]

    def all_stacks(self) -> list[Stack]:
        return [*self.stacks, *(stack for process in self.processes for stack in process.stacks)]

    def frames(self) -> Iterator[FrameRecord]:
        yield from (frame for stack in self.all_stacks() if stack.has_values for frame in stack.frames)
        yield from (frame for failure in self.failures() for frame in failure.frames)
