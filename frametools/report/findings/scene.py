"""One Python process's stacks, and all that is needed to work out who among them can end a wait."""

from __future__ import annotations

import functools
import os
from typing import Any

from frametools.bytecode.polling import Poll
from frametools.frames.values import Value, attempt
from frametools.frames.views import Frame, Program
from frametools.location import SourceLocation
from frametools.report.findings.executors import Executors
from frametools.report.findings.holders import Holders
from frametools.report.findings.hubs import attach_to_hubs
from frametools.report.findings.names import Namer, outside_the_standard_library
from frametools.report.findings.wait import Wait
from frametools.report.listing import StackView
from frametools.report.sources import Sources
from frametools.report.wording import label


class Scene:
    def __init__(self, program: Program, stacks: list[StackView], sources: Sources) -> None:
        self.program, self.sources, self.names = program, sources, Namer(program, stacks)
        self.stacks = {stack.id: stack for stack in stacks}
        self.threads = [stack for stack in stacks if stack.kind == "thread"]
        self.executors = Executors(self.stacks, self.threads)
        attach_to_hubs(program, stacks)
        self.loops = {stack.loop.address: stack.loop for stack in stacks if stack.loop}
        found: dict[int, int] = {}  # By a loop's address, the thread that has the frame that runs it.
        for thread, frame in ((each, inner) for each in self.threads for inner in each.frames):
            if (loop := attempt(_loop_run_by, frame)) is not None:
                self.loops[loop.address], found[loop.address] = loop, thread.id
        self._threads_of_loops = {
            address: found.get(address) or attempt(self._thread_named_by, loop)
            for address, loop in self.loops.items()
        }
        # By address, for the locks that crowds of tasks may want.
        self.lock_waits: dict[int, Wait | None] = {}
        self.loop_threads = set(filter(None, self._threads_of_loops.values()))
        # By a function's file and name, the rule for a wait in it.
        self.rules: dict[tuple[str, str], Any] = {}
        self.polls: dict[tuple[int, int], list[Poll]] = {}  # By a sleep's code and offset, those of its loop.
        self.has_caught_one_awake = False  # A thread was in a blocking call, and yet not blocked.

    @functools.cached_property
    def running_tasks(self) -> dict[int, StackView]:
        """By a thread's id, the task or the greenlet of gevent's whose frames the thread is running.

        An eager task begins inside the task that makes it. Both are then running, and the inner one counts.
        """
        outermost_first = sorted(self._runners, key=lambda each: -len(self.stacks[each].frames))
        return {self._runners[each]: self.stacks[each] for each in outermost_first}

    @functools.cached_property
    def _runners(self) -> dict[int, int]:
        """By the id of each running task or greenlet, that of its thread."""
        running = (each for each in self.stacks.values() if each.is_running)
        threads = {each.id: self.thread_of(each.loop) or self._thread_running(each) for each in running}
        return {each: thread for each, thread in threads.items() if thread}

    @functools.cached_property
    def distinct_stacks(self) -> list[StackView]:
        """What a running task holds is counted as its thread's, which has the same frames."""
        return [stack for stack in self.stacks.values() if stack.id not in self._runners]

    @functools.cached_property
    def holders(self) -> Holders:
        return Holders(self.program, self.distinct_stacks)

    def thread_of(self, loop: Value | None) -> int | None:
        """The id of the thread that is running the event loop."""
        return self._threads_of_loops[loop.address] if loop else None

    def is_reporting(self, stack: StackView) -> bool:
        """Whether it is the thread that is making the report, or a task of that thread's event loop."""
        thread = self.stacks.get(self.thread_of(stack.loop) or stack.id)
        return bool(thread and thread.thread and thread.thread.is_reporting)

    def _thread_named_by(self, loop: Value) -> int | None:
        ident = loop.stored("_thread_id") or loop.stored("thread_ident")  # asyncio's, or else gevent's.
        thread = self.stacks.get(ident.plain()) if ident else None
        return thread.id if thread else None

    def _thread_running(self, task: StackView) -> int | None:
        """A loop that is written in C, like uvloop, doesn't name its thread. The frames can still tell."""
        own = task.position()
        alike = [each for each in self.threads if own and each.position()[-len(own) :] == own]
        return alike[0].id if len(alike) == 1 else None

    def own_frames(self, stack: StackView) -> list[Frame]:
        """The frames outside the standard library, innermost first, or all if there are none."""
        return outside_the_standard_library(self.program, stack) or stack.frames[::-1]

    def programs_frame(self, stack: StackView) -> Frame | None:
        """The innermost that is no library's. Libraries make code from strings, so a file is preferred."""
        own = [each for each in reversed(stack.frames) if not self.sources.is_library(each.routine.filename)]
        return min(own, key=lambda each: each.routine.filename.startswith("<"), default=None)

    def where(self, stack: StackView) -> str:
        frame = self.programs_frame(stack) or next(iter(self.own_frames(stack)), None)
        return file_and_line(frame.location) if frame else "?"


def file_and_line(location: SourceLocation) -> str:
    return f"{label(os.path.basename(location.filename))}:{location.lineno}"


def _loop_run_by(frame: Frame) -> Value | None:
    if frame.routine.name == "BaseEventLoop.run_forever":
        return frame.needed("self")
    return frame.needed("runner") if frame.runs("trio._core._run", "run") else None
