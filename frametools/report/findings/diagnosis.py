"""Adds the waits up to findings.

A finding is never a guess. Stacks are read one after another while the program runs on, so a wait counts only
if its stack has not run since before the first was read. All such waits were then under way at one moment,
which makes a cycle of them a deadlock. Waiting for a lock is otherwise normal, so that counts only once it
has lasted a while.
"""

from __future__ import annotations

import _queue
import contextlib
import functools
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from frametools.frames.values import Unreadable, attempt
from frametools.frames.views import Frame
from frametools.report.findings import graph
from frametools.report.findings.holders import managers_in
from frametools.report.findings.messages import Messages
from frametools.report.findings.scene import Scene, Wait
from frametools.report.findings.waits import wait_of
from frametools.report.listing import StackView
from frametools.report.model import Finding

_PATIENCE = 0.1  # In seconds.
_LOOKS = 16
_SHORT_SLEEP = 1.0
_TIMEOUTS = {
    "asyncio.Timeout": "_when",
    "async_timeout.Timeout": "_deadline",
    "anyio.CancelScope": "_timeout_handle",
}


class Diagnosis:
    """Making one reads the waits. `findings` then checks that they have lasted."""

    def __init__(self, scene: Scene, idents: set[int]) -> None:
        """`idents` are those of all threads, even the ones that the report leaves out."""
        self._scene, self._idents, self._began = scene, idents, time.monotonic()
        self._roots: dict[int, int] = {}
        self.waits: dict[int, Wait] = {}
        self.is_in_doubt = (
            False  # A finding was dropped because a stack ran, so a second look may be worth it.
        )
        for stack in scene.stacks.values():
            with contextlib.suppress(Unreadable, TypeError):  # An argument may be of any type.
                self.waits |= (
                    {stack.id: self._with_owner_checked(wait)} if (wait := wait_of(scene, stack)) else {}
                )
        self._mark_timeouts()
        self.messages = Messages(scene, self.waits)
        self._loops = {
            stack.id: thread.id for stack in scene.stacks.values() if (thread := self._loop_thread(stack))
        }
        self._in_callback = [thread for thread in scene.threads if self._is_in_callback(thread)]

    def findings(self) -> list[Finding]:
        needs = {stack: [] if wait.is_timed else wait.needs for stack, wait in self.waits.items()}
        for task, thread in self._loops.items():  # A task can't go on, nor time out, unless its loop does.
            needs[task] = [*needs.get(task, ()), frozenset({thread})]
        stuck = graph.stuck(needs)
        only_loop = {task for task, thread in self._loops.items() if stuck.get(task) == [frozenset({thread})]}
        order = {stack: place for place, stack in enumerate(self._scene.stacks)}
        cycles = sorted(
            (sorted(each, key=order.__getitem__) for each in graph.cycles(stuck)),
            key=lambda each: order[each[0]],
        )
        found = [
            self.messages.deadlock(cycle, sorted(crowd, key=order.__getitem__), only_loop)
            for cycle, crowd in zip(cycles, graph.behind(stuck, cycles), strict=True)
            if self._is_a_deadlock([each for each in cycle if each not in only_loop])
        ]
        return [
            *found,
            *self._lasting_waits(stuck),
            *self._blocked_loops({each for f in found for each in f.stacks}),
        ]

    def _is_a_deadlock(self, cycle: list[int]) -> bool:
        return self._keep_still(cycle) if self._has_tasks(cycle) else self._stand_still(cycle)

    def _with_owner_checked(self, wait: Wait) -> Wait:
        """An RLock remembers a thread that has exited.

        A hidden thread, or a greenlet's id, is merely unknown.
        """
        if wait.lock is None or not wait.needs or next(iter(wait.needs[0])) in self._scene.stacks:
            return wait
        has_exited = wait.needs[0].isdisjoint(self._idents) and not self._scene.program.notes()
        return replace(wait, needs=[frozenset()] if has_exited else [])

    def _mark_timeouts(self) -> None:
        """A timeout around an `await` cancels the tasks that are being awaited too."""
        stacks = self._scene.stacks
        timed = [
            each
            for each, wait in self.waits.items()
            if wait.needs and (wait.is_timed or self._has_timeout(stacks[each]))
        ]
        for each in timed:
            wait = self.waits[each] = replace(self.waits[each], is_timed=True)
            cancels = (
                stacks[each].kind == "task"
                and wait.lock is None
                and stacks[each].frames[-1:]
                and stacks[each].frames[-1].routine.name != "_wait"
            )
            for inner in (
                inner for group in wait.needs for inner in group if cancels and inner in self.waits
            ):
                if stacks[inner].kind == "task" and not self.waits[inner].is_timed:
                    self.waits[inner] = replace(self.waits[inner], is_timed=True)
                    timed.append(inner)

    def _has_timeout(self, stack: StackView) -> bool:
        frames = stack.frames if stack.kind == "task" else []
        managers = (
            manager
            for frame in frames
            if frame.withs()
            for manager in managers_in(self._scene.program, frame)
        )
        try:
            return any((field := each.cls.choose(_TIMEOUTS)) and each.get(field) for each in managers)
        except Unreadable:
            return True

    def _loop_thread(self, stack: StackView) -> StackView | None:
        with contextlib.suppress(Unreadable):
            return self._scene.loop_thread(stack) if stack.kind == "task" else None
        return None

    def _is_in_callback(self, thread: StackView) -> bool:
        frames = [
            frame
            for frame in thread.frames
            if frame.routine.name in ("Handle._run", "BaseEventLoop._run_once")
        ]
        is_standard = frames and self._scene.program.is_standard(frames[-1].routine.filename)
        return bool(
            is_standard
            and frames[-1].routine.name == "Handle._run"
            or not frames
            and thread.id in self._scene.running_tasks
        )

    def _lasting_waits(self, stuck: graph.Needs) -> Iterator[Finding]:
        """Findings on the locks that no deadlock explains."""
        queues: dict[int, list[int]] = {}
        for stack, wait in self.waits.items():
            if wait.lock is not None:
                queues.setdefault(wait.lock, []).append(stack)
        blocked: dict[int, list[int]] = {}
        for waiters in queues.values():
            needs = self.waits[waiters[0]].needs
            holder = next(iter(needs[0])) if needs and len(needs[0]) == 1 else None
            if (
                holder is None
                and needs
                and needs[0]
                or holder in stuck
                or not self._have_lasted(waiters, holder)
            ):
                continue
            untimed = [each for each in waiters if not self.waits[each].is_timed]
            if holder is not None:
                root = self._root(holder)
                blocked.setdefault(root, []).extend(each for each in waiters if each != root)
            elif untimed and (needs or self._is_everyone_waiting):
                yield self.messages.abandoned(untimed)
            else:
                yield self.messages.unknown_holder(waiters)
        for root, waiters in blocked.items():
            yield from [self.messages.blocked(self._scene.stacks[root], waiters)] if waiters else []

    def _root(self, holder: int) -> int:
        """Where a chain of holders ends, each of whom waits for the next one's lock."""
        chain: dict[int, None] = {}
        while holder not in self._roots and holder not in chain and (wait := self.waits.get(holder)):
            if wait.is_timed or wait.lock is None or [*map(len, wait.needs)] != [1]:
                break
            chain[holder] = None
            (holder,) = wait.needs[0]
        root = self._roots.get(holder, holder)
        self._roots |= dict.fromkeys(chain, root)
        return root

    @functools.cached_property
    def _is_everyone_waiting(self) -> bool:
        """Whether every thread waits, without a timeout, for something that only another of them could do."""
        waits = [self.waits.get(thread.id) for thread in self._scene.threads]
        is_so = all(wait and wait.is_internal and not wait.is_timed for wait in waits)
        return is_so and self._stand_still(thread.id for thread in self._scene.threads)

    def _blocked_loops(self, deadlocked: set[int]) -> Iterator[Finding]:
        for thread in self._in_callback:
            if (
                thread.id in self.waits
                and thread.id not in deadlocked
                and self._have_lasted([thread.id], None)
            ):
                yield self.messages.event_loop_blocked(thread, self._scene.running_tasks.get(thread.id))

    def _have_lasted(self, waiters: list[int], holder: int | None) -> bool:
        """A release would have woken one of a lock's waiters, so none of them may have run."""
        thread = self._scene.stacks.get(self._loops.get(waiters[0], 0))
        if thread and thread.thread and thread.thread.is_reporting:
            # The report itself holds this loop up, so waiting would prove nothing.
            return holder is None or not self._is_about_to_run(self._scene.stacks[self._root(holder)])
        claims = [claim.frame for claim in self.waits[waiters[0]].claims if claim.stack.kind == "task"]
        return self._keep_still(waiters, claims)

    def _keep_still(self, stacks: Sequence[int], frames: Sequence[Frame] = ()) -> bool:
        """Whether the stacks stand still, and the frames stay where they are, until the patience has run out.

        A thread that has run can't hide it. But a task that has may be back at the same `await`, with a new
        future at the same address. So they are looked at several times, at uneven intervals.
        """
        for look in range(_LOOKS if self._scene.program.can_move else 0):
            if not (self._stand_still(stacks[:_LOOKS]) and all(attempt(each.is_unmoved) for each in frames)):
                return False
            rest = self._began + _PATIENCE * ((look + 1) / _LOOKS) ** 1.5 - time.monotonic()
            # gevent's `time.sleep` would run the program's greenlets.
            with contextlib.suppress(_queue.Empty):
                _queue.SimpleQueue().get(timeout=max(rest, 0))
        return self._stand_still(stacks)

    def _has_tasks(self, stacks: Iterable[int]) -> bool:
        return any(self._scene.stacks[each].kind == "task" for each in stacks)

    def _is_about_to_run(self, holder: StackView) -> bool:
        if holder.kind != "task":
            return False
        with contextlib.suppress(Unreadable, TypeError):
            if holder.id in self.waits and holder.frames[-1].routine.name == "sleep":
                return bool(holder.frames[-1].needed("delay").plain() < _SHORT_SLEEP)
        return holder.id not in self.waits

    def _stand_still(self, stacks: Iterable[int]) -> bool:
        has_run = any(self._scene.stacks[each].has_run() for each in stacks)
        self.is_in_doubt |= has_run
        return not has_run
