"""Adds the waits up to findings.

A finding is never a guess. Stacks are read one after another while the program runs on, so a wait counts only
if its stack has not run since before the first was read. All such waits were then under way at one moment,
which makes a cycle of them a deadlock. Waiting for a lock is otherwise normal, so that counts only once it
has lasted a while.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import replace

from frametools.frames.values import Unreadable
from frametools.report.findings import graph
from frametools.report.findings.event_loops import is_in_callback
from frametools.report.findings.messages import Messages
from frametools.report.findings.patience import Patience, Vigil
from frametools.report.findings.scene import Scene
from frametools.report.findings.wait import Wait
from frametools.report.findings.waits import waits_in
from frametools.report.findings.ways_out import WaysOut
from frametools.report.listing import StackView
from frametools.report.model import Finding

_SHORT_SLEEP = 1.0  # A task that sleeps for fewer seconds than this is taken to be making progress.


class Diagnosis:
    """Making one reads the waits. `findings` then checks that they have lasted."""

    def __init__(self, scene: Scene, idents: set[int], threads_listed_at: float) -> None:
        """`idents` has those of all threads, even the ones that the report leaves out."""
        self._scene, self._idents = scene, idents
        self._patience = Patience(scene, threads_listed_at)
        self._roots: dict[int, int] = {}
        self.waits = {stack.id: self._with_owner_checked(wait) for stack, wait in waits_in(scene) if wait}
        self._ways_out = WaysOut(scene, self.waits)
        self._ways_out.endings.mark_timeouts()
        self._stuck = self._find_stuck()
        may_be_abandoned = self._do_all_threads_wait() and any(each.lock for each in self.waits.values())
        if self._stuck or (may_be_abandoned and self._ways_out.signal_handlers):
            self._ways_out.mark(self._find_stuck)
            self._stuck = self._find_stuck()
        self._in_callback = [thread.id for thread in scene.threads if is_in_callback(scene, thread)]
        self.messages = Messages(scene, self.waits)

    @property
    def is_in_doubt(self) -> bool:
        """Whether a finding was dropped because a thread ran, so that another look may find it."""
        return self._patience.has_a_thread_run

    def findings(self) -> list[Finding]:
        deadlocks = list(self._deadlocks(self._stuck))
        deadlocked = {stack for finding in deadlocks for stack in finding.stacks}
        return [*deadlocks, *self._lasting_waits(self._stuck), *self._blocked_loops(deadlocked)]

    def _find_stuck(self) -> graph.Needs:
        needs = {stack: wait.needs for stack, wait in self.waits.items() if wait.needs and not wait.is_timed}
        # A task can't go on, nor even time out, unless its loop does.
        if loops := {each: frozenset({each}) for each in self._scene.loop_threads if each in needs}:
            for task in self._scene.stacks.values():
                if loop := loops.get(self._scene.thread_of(task.loop) or 0):
                    needs[task.id] = [*needs.get(task.id, ()), loop]
        return graph.stuck(needs)

    def _with_owner_checked(self, wait: Wait) -> Wait:
        """An RLock's owner may be none of the stacks: a thread that has exited, or one that we can't see."""
        if wait.lock is None or not wait.needs or wait.needs[0] <= self._scene.stacks.keys():
            return wait
        has_exited = wait.needs[0].isdisjoint(self._idents) and not self._scene.program.notes()
        return replace(wait, needs=[frozenset()] if has_exited else [])

    def _deadlocks(self, stuck: graph.Needs) -> Iterator[Finding]:
        if not stuck:
            return
        loops = {each: self._scene.thread_of(self._scene.stacks[each].loop) or 0 for each in stuck}
        waits_for_loop = {each for each, needs in stuck.items() if needs == [frozenset({loops[each]})]}
        order = {stack: rank for rank, stack in enumerate(self._scene.stacks)}.__getitem__
        cycles = [sorted(cycle, key=order) for cycle in graph.cycles(stuck)]
        cycles.sort(key=lambda cycle: order(cycle[0]))
        proven, vigils = [], {}
        for number, cycle in enumerate(cycles):
            members = [each for each in cycle if each not in waits_for_loop]
            if any(self._scene.stacks[each].kind != "thread" for each in members):
                vigils[number] = Vigil(members)
            elif self._patience.stand_still(members):
                proven.append(number)
        crowds = graph.behind(stuck, cycles)
        for number in sorted(proven + self._patience.lasting(vigils)):
            yield self.messages.deadlock(cycles[number], sorted(crowds[number], key=order), waits_for_loop)

    def _lasting_waits(self, stuck: graph.Needs) -> Iterator[Finding]:
        """Findings on the locks that no deadlock explains."""
        queues: dict[int, list[int]] = {}  # By a lock's address, those who wait for it.
        for stack, wait in self.waits.items():
            if wait.lock is not None:
                queues.setdefault(wait.lock, []).append(stack)
        holders: dict[int, int | None] = {}
        proven, vigils = set(), {}
        for lock, waiters in queues.items():
            wait = self.waits[waiters[0]]
            holder, *others = wait.needs[0] if wait.needs and wait.needs[0] else [None]
            # A semaphore that several stacks hold is only doing its job of limiting them.
            if others or holder in stuck:
                continue
            holders[lock] = holder
            if not self._is_held_up_by_us(waiters[0]):
                vigils[lock] = self._patience.on_lock(waiters, wait)
            elif holder is None or not self._is_about_to_run(self._scene.stacks[self._root(holder)]):
                proven.add(lock)
        proven.update(self._patience.lasting(vigils))
        blocked: dict[int, list[int]] = {}  # By the holder at the end of a chain, those who wait behind it.
        for lock in [each for each in holders if each in proven]:
            waiters, holder = queues[lock], holders[lock]
            if holder is None:
                yield self._without_holder(waiters, has_exited=bool(self.waits[waiters[0]].needs))
            else:
                root = self._root(holder)
                blocked.setdefault(root, []).extend(each for each in waiters if each != root)
        for root, waiters in blocked.items():
            if waiters:
                yield self.messages.blocked(self._scene.stacks[root], waiters)

    def _without_holder(self, waiters: list[int], has_exited: bool) -> Finding:
        untimed = [each for each in waiters if not self.waits[each].is_timed]
        if untimed and (has_exited or self._is_everyone_waiting):
            return self.messages.abandoned(untimed)
        return self.messages.unknown_holder(waiters)

    def _root(self, holder: int) -> int:
        """Where a chain of holders ends, each of whom waits for the next one's lock."""
        chain: dict[int, None] = {}
        while holder not in self._roots and holder not in chain and (wait := self.waits.get(holder)):
            if wait.is_timed or wait.lock is None or len(wait.needs) != 1 or len(wait.needs[0]) != 1:
                break
            chain[holder] = None
            (holder,) = wait.needs[0]
        root = self._roots.get(holder, holder)
        self._roots |= dict.fromkeys(chain, root)
        return root

    @functools.cached_property
    def _is_everyone_waiting(self) -> bool:
        return self._do_all_threads_wait() and self._patience.stand_still(
            each.id for each in self._scene.threads
        )

    def _do_all_threads_wait(self) -> bool:
        """Whether every thread waits, without a timeout, for something that only another of them could do."""
        waits = (self.waits.get(thread.id) for thread in self._scene.threads)
        return all(wait and wait.is_internal and not wait.is_timed for wait in waits)

    def _blocked_loops(self, deadlocked: set[int]) -> Iterator[Finding]:
        waiting = [each for each in self._in_callback if each in self.waits and each not in deadlocked]
        for thread in self._patience.lasting({each: Vigil([each]) for each in waiting}):
            task = self._scene.running_tasks.get(thread)
            yield self.messages.event_loop_blocked(self._scene.stacks[thread], task)

    def _is_held_up_by_us(self, stack: int) -> bool:
        """Whether it is a task of the loop that is making the report. Waiting would then prove nothing."""
        return self._scene.is_reporting(self._scene.stacks[stack])

    def _is_about_to_run(self, holder: StackView) -> bool:
        """Whether the holder is a task that only waits for its turn, or for a short sleep to end."""
        if holder.kind == "thread":
            return False
        with contextlib.suppress(Unreadable, TypeError):
            for frame in reversed(holder.frames) if holder.id in self.waits else ():
                if frame.routine.name == "sleep":  # asyncio's has a delay, and trio's and gevent's seconds.
                    return bool((frame.variable("delay") or frame.needed("seconds")).plain() < _SHORT_SLEEP)
        return holder.id not in self.waits
