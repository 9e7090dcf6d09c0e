"""A wait, and all that is needed to work out who can end one."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass, field

from frametools.bytecode.origins import spell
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


@dataclass(slots=True)
class Wait:
    what: str  # It fits after "waits for".
    # It ends only when, in each of these sets, one of the stacks has acted. An empty list means that anyone,
    # or no one that we know of, may end it. An empty set means that nothing can.
    needs: list[frozenset[int]] = field(default_factory=list)
    is_timed: bool = False
    is_internal: bool = True  # Only Python code in this process can end it.
    is_idle: bool = False  # It is that of a pool's worker for work.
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
                if (
                    task.kind == "task"
                    and task.value
                    and not task.waiter
                    and task.value.as_a(bool, "_coro", "cr_running")
                ):
                    found |= {thread.id: task} if (thread := self.loop_thread(task)) else {}
        return found

    @functools.cached_property
    def holders(self) -> Holders:
        """What a running task holds is counted as its thread's."""
        running = {task.id for task in self.running_tasks.values()}
        return Holders(self.program, (stack for stack in self.stacks.values() if stack.id not in running))

    def loop_thread(self, task: StackView) -> StackView | None:
        """The thread that is running the task's event loop."""
        loop = task.value and task.value.get("_loop")
        ident = loop and loop.stored("_thread_id")
        return self.stacks.get(ident.plain()) if ident else None

    def working_on(self, future: Value) -> list[frozenset[int]]:
        """Who can finish a `concurrent.futures.Future`, as the `needs` of a wait for it."""
        if future.as_a(str, "_state") not in ("PENDING", "RUNNING"):
            return []
        if workers := self._work.get(future.address):
            return [workers]
        # `run_coroutine_threadsafe` chains the future to a task, once the loop has had a turn to start that.
        callbacks = future.at("_done_callbacks").items(8)
        task = next(
            filter(None, (each.free_variable("source") for each in callbacks if each.is_a("function"))), None
        )
        return [frozenset({task.address})] if task and task.address in self.stacks else []

    @functools.cached_property
    def _work(self) -> dict[int, frozenset[int]]:
        """By a future's address: the thread that is running it, or all that may take it from its queue."""
        work: dict[int, frozenset[int]] = {}
        pools: dict[int, tuple[Value, set[int]]] = {}
        for thread, frame in ((each, inner) for each in self.threads for inner in each.frames):
            with contextlib.suppress(Unreadable):
                if frame.routine.name == "_worker" and frame.module() == "concurrent.futures.thread":
                    queue = frame.needed("work_queue")
                    pools.setdefault(queue.address, (queue, set()))[1].add(thread.id)
                elif frame.routine.name == "_WorkItem.run" and frame.module() == "concurrent.futures.thread":
                    work[frame.needed("self").at("future").address] = frozenset({thread.id})
                elif (
                    frame.routine.name == "BaseEventLoop._run_once"
                    and frame.module() == "asyncio.base_events"
                ):
                    work |= dict.fromkeys(_unstarted(frame.needed("self")), frozenset({thread.id}))
        for queue, workers in pools.values():
            with contextlib.suppress(Unreadable):
                futures = filter(None, (item.get("future") for item in queue.items(_MOST_WORK)))
                work = dict.fromkeys((future.address for future in futures), frozenset(workers)) | work
        return work

    def own_frames(self, stack: StackView) -> list[Frame]:
        """The frames outside the standard library, innermost first, or all if there are none."""
        own = [frame for frame in stack.frames if not self.program.is_standard(frame.routine.filename)]
        return (own or stack.frames)[::-1]

    def where(self, stack: StackView) -> str:
        frames = self.own_frames(stack)
        frames = [each for each in frames if not self.sources.is_library(each.routine.filename)] or frames
        return place(frames[0].location) if frames else "?"

    def name_of(self, value: Value, stack: StackView, kind: str) -> str:
        """What the program calls an object that `stack` waits for. No two objects get the same name."""
        if value.address not in self._names:
            found = (
                name
                for frame in self.own_frames(stack)[:_FRAMES_SEARCHED]
                for name in self._spellings(value, frame)
            )
            name = label(next(found, kind))
            self._names[value.address] = (
                f"{name} at {value.address:#x}" if name in self._uses or name == kind else name
            )
            self._uses.add(name)
        return self._names[value.address]

    def _spellings(self, value: Value, frame: Frame) -> Iterator[str]:
        """A global's name comes first, because it means the same in every frame."""
        with contextlib.suppress(Unreadable):
            if namespace := frame.globals():
                if namespace.address not in self._globals:
                    entries = namespace.entries(_MOST_GLOBALS)[::-1]
                    self._globals[namespace.address] = {
                        v.address: k.plain() for k, v in entries if k.cls.key == "str"
                    }
                yield from filter(None, [self._globals[namespace.address].get(value.address)])
        with contextlib.suppress(Unreadable):
            for path in frame.paths_on_line():
                if (found := resolve(path, frame)) and value.address in (
                    found.address,
                    lock_of(found).address,
                ):
                    yield spell(path)


def place(location: SourceLocation) -> str:
    return f"{label(os.path.basename(location.filename))}:{location.lineno}"


def _unstarted(loop: Value) -> Iterator[int]:
    """The futures of the coroutines that other threads have handed to the loop, and that it has yet to start."""
    for handle in loop.at("_ready").items(_MOST_WORK):
        callback = handle.get("_callback")
        if (
            callback
            and callback.is_a("function")
            and callback.as_a(str, "__qualname__").startswith("run_coroutine_threadsafe.")
        ):
            yield from (future.address for future in [callback.free_variable("future")] if future)
