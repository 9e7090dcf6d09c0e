"""A wait, and all that is needed to work out who can end one."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass, field

from frametools.bytecode.expressions import Expression, spell
from frametools.frames.paths import resolve
from frametools.frames.values import Unreadable, Value
from frametools.frames.views import Frame, Program
from frametools.location import SourceLocation
from frametools.report.findings.holders import Claim, Holders, lock_of
from frametools.report.listing import StackView
from frametools.report.sources import Sources
from frametools.report.wording import label

_MOST_GLOBALS = 2000
_MOST_WORK = 2**20
_FRAMES_SEARCHED = 3
_CALLBACKS_SEARCHED = 8


@dataclass(slots=True)
class Wait:
    what: str  # It fits after "waits for".
    # The wait ends only when one stack out of each of these sets has acted. With no sets, we don't know who
    # can end it. An empty set means that nobody can.
    needs: list[frozenset[int]] = field(default_factory=list)
    is_timed: bool = False
    is_internal: bool = True  # Only Python code in this process can end it.
    is_idle: bool = False  # A pool's worker is waiting for work.
    lock: int | None = None  # The address of the lock, if it is a wait for one.
    claims: list[Claim] = field(default_factory=list)  # The evidence for the lock's holders.


class Scene:
    def __init__(self, program: Program, stacks: list[StackView], sources: Sources) -> None:
        self.program, self.sources = program, sources
        self.stacks = {stack.id: stack for stack in stacks}
        self.threads = [stack for stack in stacks if stack.kind == "thread"]
        self._names: dict[int, str] = {}
        self._uses: set[str] = set()
        self._globals: dict[int, dict[int, str]] = {}

    @functools.cached_property
    def running_tasks(self) -> dict[int, StackView]:
        """By a thread's id, the asyncio task whose frames the thread is running."""
        found: dict[int, StackView] = {}
        for task in self.stacks.values():
            with contextlib.suppress(Unreadable):
                if _is_running(task) and (thread := self.loop_thread(task) or self._thread_running(task)):
                    found[thread.id] = task
        return found

    @functools.cached_property
    def holders(self) -> Holders:
        """What a running task holds is counted as its thread's."""
        running = {task.id for task in self.running_tasks.values()}
        return Holders(self.program, [stack for stack in self.stacks.values() if stack.id not in running])

    def loop_thread(self, task: StackView) -> StackView | None:
        """The thread that is running the task's event loop."""
        loop = task.value.get("_loop") if task.value else None
        ident = loop.stored("_thread_id") if loop else None
        return self.stacks.get(ident.plain()) if ident else None

    def _thread_running(self, task: StackView) -> StackView | None:
        """A loop that is written in C, like uvloop, doesn't name its thread. The frames can still tell."""
        own = _positions(task.frames)
        alike = [each for each in self.threads if own and _positions(each.frames[-len(own) :]) == own]
        return alike[0] if len(alike) == 1 else None

    def working_on(self, future: Value) -> list[frozenset[int]]:
        """Who can finish a `concurrent.futures.Future`, as the `needs` of a wait for it."""
        if future.as_a(str, "_state") not in ("PENDING", "RUNNING"):
            return []
        if workers := self._work.get(future.address):
            return [workers]
        # `run_coroutine_threadsafe` chains the future to a task, once the loop has had a turn to start that.
        for callback in future.at("_done_callbacks").items(_CALLBACKS_SEARCHED):
            task = callback.free_variable("source") if callback.is_a("function") else None
            if task and task.address in self.stacks:
                return [frozenset({task.address})]
        return []

    @functools.cached_property
    def _work(self) -> dict[int, frozenset[int]]:
        """By a future's address: the thread that is running it, or all that may take it from its queue."""
        work: dict[int, frozenset[int]] = {}
        pools: dict[int, tuple[Value, set[int]]] = {}
        for thread, frame in ((each, inner) for each in self.threads for inner in each.frames):
            with contextlib.suppress(Unreadable):
                if frame.runs("concurrent.futures.thread", "_worker"):
                    queue = frame.needed("work_queue")
                    pools.setdefault(queue.address, (queue, set()))[1].add(thread.id)
                elif frame.runs("concurrent.futures.thread", "_WorkItem.run"):
                    work[frame.needed("self").at("future").address] = frozenset({thread.id})
                elif frame.runs("asyncio.base_events", "BaseEventLoop._run_once"):
                    work |= dict.fromkeys(_unstarted(frame.needed("self")), frozenset({thread.id}))
        for queue, workers in pools.values():
            with contextlib.suppress(Unreadable):
                anyone = frozenset(workers)
                for item in queue.items(_MOST_WORK):
                    if future := item.get("future"):
                        work.setdefault(future.address, anyone)
        return work

    def own_frames(self, stack: StackView) -> list[Frame]:
        """The frames outside the standard library, innermost first, or all if there are none."""
        own = [frame for frame in stack.frames if not self.program.is_standard(frame.routine.filename)]
        return (own or stack.frames)[::-1]

    def where(self, stack: StackView) -> str:
        frames = self.own_frames(stack)
        frames = [each for each in frames if not self.sources.is_library(each.routine.filename)] or frames
        return file_and_line(frames[0].location) if frames else "?"

    def name_of(self, value: Value, stack: StackView, kind: str) -> str:
        """What the program calls an object that `stack` waits for. No two objects get the same name."""
        if value.address not in self._names:
            name = label(next(self._spellings(value, stack), kind))
            is_ambiguous = name in self._uses or name == kind
            self._names[value.address] = f"{name} at {value.address:#x}" if is_ambiguous else name
            self._uses.add(name)
        return self._names[value.address]

    def _spellings(self, value: Value, stack: StackView) -> Iterator[str]:
        """The best comes first. A global's name is good, because it means the same in every frame."""
        for frame in self.own_frames(stack)[:_FRAMES_SEARCHED]:
            if self.program.is_standard(frame.routine.filename):
                break
            with contextlib.suppress(Unreadable):
                if name := self._global_names(frame).get(value.address):
                    yield name
            with contextlib.suppress(Unreadable):
                yield from map(spell, _paths_to(value, frame))
        # A library's `self.lock` would mean nothing to the reader, but `StreamHandler.lock` does.
        for frame in stack.frames[::-1][:_FRAMES_SEARCHED]:
            with contextlib.suppress(Unreadable):
                for text in map(spell, _paths_to(value, frame)):
                    if text.startswith("self."):
                        yield frame.needed("self").cls.name + text.removeprefix("self")

    def _global_names(self, frame: Frame) -> dict[int, str]:
        """By a value's address, the first global that holds it."""
        if (namespace := frame.globals()) is None:
            return {}
        if namespace.address not in self._globals:
            entries = reversed(namespace.entries(_MOST_GLOBALS))
            names = {value.address: name.plain() for name, value in entries if name.cls.key == "str"}
            self._globals[namespace.address] = names
        return self._globals[namespace.address]


def file_and_line(location: SourceLocation) -> str:
    return f"{label(os.path.basename(location.filename))}:{location.lineno}"


def _paths_to(value: Value, frame: Frame) -> Iterator[Expression]:
    """The expressions on the frame's current line that give the value, or a condition around it."""
    for path in frame.paths_on_line():
        if (found := resolve(path, frame)) and value.address in (found.address, lock_of(found).address):
            yield path


def _is_running(stack: StackView) -> bool:
    task = stack.value if stack.kind == "task" and not stack.waiter else None
    return task is not None and task.as_a(bool, "_coro", "cr_running")


def _positions(frames: list[Frame]) -> list[tuple[int, int]]:
    return [(frame.routine.address, frame.offset) for frame in frames]


def _unstarted(loop: Value) -> Iterator[int]:
    """The futures of the coroutines that other threads have handed to the loop, and that have not started."""
    for handle in loop.at("_ready").items(_MOST_WORK):
        callback = handle.get("_callback")
        if callback is None or not callback.is_a("function"):
            continue
        is_handover = callback.as_a(str, "__qualname__").startswith("run_coroutine_threadsafe.")
        if is_handover and (future := callback.free_variable("future")):
            yield future.address
