"""What a report says. It holds only text and numbers, so it keeps none of the program's values alive."""

from __future__ import annotations

import os
import sys
import time
from dataclasses import dataclass, field
from typing import Literal

from frametools.location import SourceLocation


@dataclass(slots=True)
class Context:
    manager: str
    is_async: bool
    location: SourceLocation

    def keyword(self) -> str:
        return "async with" if self.is_async else "with"


@dataclass(slots=True)
class Loop:
    position: int | None
    total: int | None
    remaining: int | None
    location: SourceLocation

    def progress(self) -> str:
        if self.position is None:
            return (
                "position unknown" if self.remaining is None else f"{counted(self.remaining, 'item')} to go"
            )
        return f"item {self.position:,}" + ("" if self.total is None else f" of {self.total:,}")

    def fraction(self) -> float | None:
        return min(self.position / self.total, 1) if self.position is not None and self.total else None


@dataclass(slots=True)
class Frame:
    function: str
    location: SourceLocation
    library: bool
    readable: bool
    variables: dict[str, str]
    omitted_variables: int
    contexts: list[Context]
    loops: list[Loop]
    omitted_before: int


@dataclass(slots=True)
class Stack:
    kind: Literal["thread", "task"]
    name: str
    id: int
    frames: list[Frame]
    awaiting: str | None = None


@dataclass(slots=True)
class Failure:
    """One exception of a chain. `link` says how it follows from the one before."""

    type: str
    message: str
    notes: list[str]
    frames: list[Frame]
    location: SourceLocation | None  # of a syntax error
    link: Literal["cause", "context"] | None
    omitted_before: int
    members: list[list[Failure]]  # of a group, each a chain
    omitted_members: int


@dataclass(slots=True)
class Report:
    kind: Literal["dump", "crash"]
    stacks: list[Stack] = field(default_factory=list)
    exceptions: list[Failure] = field(default_factory=list)  # oldest first
    thread: str | None = None  # that crashed, unless it is the main one
    time: str = field(default_factory=lambda: time.strftime("%Y-%m-%dT%H:%M:%S%z"))
    pid: int = field(default_factory=os.getpid)
    python: str = sys.version.split()[0]

    def title(self) -> str:
        if self.kind == "crash":
            return "Crash" if self.thread is None else f"Crash in thread {self.thread}"
        tasks = sum(stack.kind == "task" for stack in self.stacks)
        threads = counted(len(self.stacks) - tasks, "thread")
        return f"{threads} and {counted(tasks, 'task')}" if tasks else threads

    def origin(self) -> str:
        return f"process {self.pid}, Python {self.python}, {self.time}"


LINKS = {
    "cause": "The above exception was the direct cause of the following exception:",
    "context": "During handling of the above exception, another exception occurred:",
}
UNREADABLE = "no values: on a free-threaded build, only its own thread can read this frame"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def omitted(count: int, noun: str) -> str:
    return f"... {counted(count, noun)} left out"


def first_line(location: SourceLocation) -> str:
    lines = SourceLocation(location.filename, location.lineno).excerpt()
    return "".join(lines[0]) if lines else ""


def heading(location: SourceLocation, keyword: str) -> str:
    """How a `with` or `for` statement is referred to; by its keyword if the source is not to be had."""
    return f"line {location.lineno}: {first_line(location) or keyword + ' ...:'}"
