"""Adds the waits up to findings.

A finding is never a guess. Stacks are read one after another while the program runs on, so a wait counts only
if its stack has not run since before the first was read. All such waits were then under way at one moment,
which makes a cycle of them a deadlock. Waiting for a lock is otherwise normal, so that counts only once it
has lasted a while.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from frametools.report.findings import graph, prospects
from frametools.report.findings.contention import Contention
from frametools.report.findings.event_loops import is_in_callback
from frametools.report.findings.family import Family
from frametools.report.findings.following import follow_from_first
from frametools.report.findings.messages import Messages
from frametools.report.findings.patience import Patience, Vigil
from frametools.report.findings.scene import Scene
from frametools.report.model import Finding

_ORDER = ("deadlock", "abandoned", "stopped", "blocked", "event-loop-blocked")


class Diagnosis:
    """Making one follows the waits. `findings` then checks that they have lasted."""

    def __init__(self, family: Family, scene: Scene) -> None:
        """The scene is that of the family's first member."""
        self._family, self._scene, self._waits = family, scene, family.waits
        self._patience, self.messages = Patience(family), Messages(family)
        follow_from_first(family)
        self._stuck = prospects.settle(family)
        self._in_callback = [thread.id for thread in scene.threads if is_in_callback(scene, thread)]

    @property
    def is_in_doubt(self) -> bool:
        """Whether a finding may have been missed because a thread ran, so that another look may find it."""
        return self._patience.has_a_thread_run or self._scene.has_caught_one_awake

    def findings(self) -> list[Finding]:
        family, stuck = self._family, self._stuck
        threads = (each for each in stuck if family.stacks[each].thread)
        if movers := {each for each in threads if not self._patience.stand_still([each])}:
            stuck = prospects.hopeless(family, movers)
        reached = family.reached(stuck)
        blamed = prospects.blame(family, {each: stuck[each] for each in reached if each in stuck})
        found = list(self._deadlocks(blamed))
        explained = {each for finding in found for each in finding.mentioned}
        waiting = [each for each in reached if each in self._waits and each not in explained]
        found += self._troubles(waiting, blamed)
        found += Contention(family, self._patience, self.messages).findings(waiting, stuck, explained)
        if not any(each.kind in ("deadlock", "abandoned") for each in found):
            found += self._dead_ends(blamed, waiting)
        found += self._blocked_loops(
            {each for finding in found if finding.kind == "deadlock" for each in finding.stacks}
        )
        return sorted(found, key=lambda each: _ORDER.index(each.kind))

    def _deadlocks(self, blamed: graph.Needs) -> Iterator[Finding]:
        family = self._family
        if not (blamed := {each: groups for each, groups in blamed.items() if groups}):
            return
        waits_for_loop = {each for each in blamed if blamed[each] == [frozenset({family.loop_thread(each)})]}
        order = {stack: rank for rank, stack in enumerate(family.stacks)}.__getitem__
        cycles = [sorted(cycle, key=order) for cycle in graph.cycles(blamed)]
        cycles.sort(key=lambda cycle: order(cycle[0]))
        proven, vigils = [], {}
        for number, cycle in enumerate(cycles):
            members = [each for each in cycle if each not in waits_for_loop]
            if all(family.stacks[each].thread for each in members):
                proven.append(number)
            else:
                vigils[number] = Vigil(members)
        crowds = graph.behind(blamed, cycles)
        for number in sorted(proven + self._patience.lasting(vigils)):
            yield self.messages.deadlock(cycles[number], sorted(crowds[number], key=order), waits_for_loop)

    def _troubles(self, waiters: list[int], blamed: graph.Needs) -> Iterator[Finding]:
        """The waits that are findings by themselves. A blocked one may turn out to be a dead end."""
        alike: dict[Hashable, list[int]] = {}
        for stack in waiters:
            wait, process = self._waits[stack], self._family.base_of(stack)
            if (trouble := wait.trouble) is None or (trouble.kind == "abandoned" and wait.ended_by):
                continue
            if not (trouble.kind == "blocked" and blamed.get(stack) == []):
                subject = process if trouble.kind == "stopped" else wait.key or (process, wait.what)
                alike.setdefault((trouble[:2], subject), []).append(stack)
        vigils = {}
        for key, stacks in alike.items():
            troubles = (self._waits[each].trouble for each in stacks)
            witnesses = dict.fromkeys(each for trouble in troubles if trouble for each in trouble.witnesses)
            vigils[key] = Vigil([*stacks, *witnesses])
        for stacks in map(alike.__getitem__, self._patience.lasting(vigils)):
            if self._waits[stacks[0]].still_holds():
                yield self.messages.trouble(stacks)

    def _dead_ends(self, blamed: graph.Needs, waiting: list[int]) -> Iterator[Finding]:
        """The hopeless waits for which no other is to blame, as for an event that nobody is left to set."""
        family = self._family
        ends = [each for each in waiting if blamed.get(each) == [] and self._waits[each].lock is None]
        if not ends or any(self._may_be_woken(each) for each in ends):
            return
        if self._patience.stand_still(ends):
            (crowd,) = graph.behind({each: groups for each, groups in blamed.items() if groups}, [ends])
            yield self.messages.dead_end(ends, sorted(crowd, key=family.base_of))

    def _may_be_woken(self, stack: int) -> bool:
        """A daemon may rightly do nothing until a signal comes, and a loop may hear of a child by one."""
        member, wait = self._family.member_of(stack), self._waits[stack]
        if member.scene is None:
            return False
        awaited = self._family.stacks[stack].waiter
        wanted = wait.subject, awaited.address if awaited else None, stack - self._family.base_of(stack)
        has_other_hope = wait.is_timed or (
            wait.resource is not None and not self._family.stacks[stack].thread
        )
        return has_other_hope or member.ways_out.may_be_signalled(wanted)

    def _blocked_loops(self, deadlocked: set[int]) -> Iterator[Finding]:
        waiting = [each for each in self._in_callback if each in self._waits and each not in deadlocked]
        waiting = [each for each in waiting if self._waits[each].is_a_blocking_call]
        for thread in self._patience.lasting({each: Vigil([each]) for each in waiting}):
            yield self.messages.event_loop_blocked(thread, self._scene.running_tasks.get(thread))
