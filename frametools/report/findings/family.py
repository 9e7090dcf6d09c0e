"""One table of the stacks and waits of several processes.

A forked child has its parent's addresses and thread idents. So each process gets a *base*, which is added to
its ids. That of the first is zero, and its hundred thousand tasks need no new ids.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Hashable, Iterable
from dataclasses import replace
from itertools import chain
from typing import Any

from frametools.report.findings import graph
from frametools.report.findings.commands import command_of
from frametools.report.findings.members import FamilyMember, Neighbourhood
from frametools.report.findings.wait import Wait
from frametools.report.values.masking import mask_forms
from frametools.report.values.secrets import Secrets
from frametools.report.wording import some_of

_ID_BITS = 64
_MOST_NAMED = 3


class Family:
    def __init__(self, first: FamilyMember, neighbourhood: Neighbourhood, secrets: Secrets | None) -> None:
        self.first, self.neighbourhood, self.relatives = first, neighbourhood, neighbourhood.relatives
        self.stacks, self.waits = dict(first.stacks), dict(first.waits)
        self.members = {0: first}  # By their bases.
        self.followed: set[int] = set()  # The stacks whose resources have been.
        self._secrets = secrets
        self.commands: dict[int, str] = {}
        self.lock_holders: dict[Hashable, Any] = {}  # For the shared locks that many processes may want.
        self.lock_names: dict[Hashable, str] = {}  # Each process may call one of those by another name.
        self._groups: dict[tuple[tuple[int, ...], int], graph.Group | None] = {}

    @staticmethod
    def base_of(stack: int) -> int:
        return stack >> _ID_BITS << _ID_BITS

    def member_of(self, stack: int) -> FamilyMember:
        return self.members[self.base_of(stack)]

    def admit(self, pid: int) -> int | None:
        """The process's base. It is read, if it hasn't been."""
        base = 0 if pid == self.first.pid else pid << _ID_BITS
        if base not in self.members and (member := self.neighbourhood.member(pid)):
            self.members[base] = member
            self.stacks |= {base + own: replace(stack, id=base + own) for own, stack in member.stacks.items()}
            self.waits |= {base + own: _moved(wait, base) for own, wait in member.waits.items()}
            if self._secrets is not None:  # A thread may be named after the URL that it fetches.
                for stack in member.stacks.values():
                    mask_forms(stack.name, self._secrets.learn_text)
        return base if base in self.members else None

    def anyone_in(self, pids: tuple[int, ...], waiter: int) -> graph.Group | None:
        """The threads of those processes that may act for the waiter. None unless all are known."""
        if (key := (pids, self.base_of(waiter))) not in self._groups:
            bases = [base for base in map(self.admit, pids) if base is not None]
            members = [(base, self.members[base]) for base in bases]
            is_known = len(bases) == len(pids) and all(each.has_all_threads for _, each in members)
            threads = (base + own for base, each in members for own in each.actors(base != key[1]))
            self._groups[key] = frozenset(threads) if is_known else None
        return self._groups[key]

    def loop_thread(self, stack: int) -> int | None:
        """The thread that runs a task's event loop."""
        scene, loop = self.member_of(stack).scene, self.stacks[stack].loop
        thread = scene.thread_of(loop) if scene and loop else None
        return self.base_of(stack) + thread if thread else None

    def tasks_of_loops(self) -> dict[int, list[int]]:
        """By the thread that runs an event loop, the loop's tasks."""
        return {
            base + thread: [base + each for each in tasks] if base else tasks
            for base, member in self.members.items()
            for thread, tasks in member.tasks_of_loops.items()
        }

    def is_main(self, stack: int) -> bool:
        return any(self.base_of(stack) + each.id == stack for each in self.member_of(stack).threads[:1])

    def is_parked_in_c(self, stack: int) -> bool:
        return stack - self.base_of(stack) in self.member_of(stack).parked_in_c

    def ahead_of(self, stack: int) -> list[graph.Group]:
        """Those whom the stack's wait leads to."""
        wait = self.waits.get(stack)
        return [*(wait.leads or wait.needs)] if wait else []

    def is_near(self, stack: int, group: graph.Group) -> bool:
        """Whether what one of a group waits for in turn is of interest."""
        return len(group) == 1 or not self.is_an_ancestors(stack)

    def is_an_ancestors(self, stack: int) -> bool:
        """The program that started ours, such as a supervisor or a test runner, has many other affairs."""
        return bool(self.base_of(stack)) and self.member_of(stack).pid in self._ancestors

    @functools.cached_property
    def _ancestors(self) -> list[int]:
        return self.relatives.ancestors(self.relatives.view(self.first.pid))

    def reached(self, stuck: Container[int]) -> list[int]:
        """The first member's stacks, and those that their waits lead to."""
        found, seen = dict.fromkeys(self.first.stacks), set[graph.Group]()
        pending = list(found) if len(self.members) > 1 else []
        for stack in pending:
            is_routine = stack in self.waits and self.waits[stack].is_routine
            for group in [] if is_routine else [each for each in self.ahead_of(stack) if each not in seen]:
                seen.add(group)
                new = [each for each in sorted(group) if each not in found and each in self.stacks]
                found |= dict.fromkeys(new)
                pending += [each for each in new if stack in stuck or self.is_near(each, group)]
        return list(found)

    def mark_ways_out(self, base: int, stuck: Callable[[], graph.Needs]) -> None:
        """Marks the waits as timed that something in that member is going to end."""
        member = self.members[base]

        def own_stuck() -> set[int]:
            ended = {
                base + own: wait.ended_by for own, wait in member.ways_out.waits.items() if wait.is_timed
            }
            for pid, who in member.ways_out.killed.items():
                if child := member.view.child(pid) if member.view else None:
                    ended |= dict.fromkeys(self._waiting_for_others(child), who)
            for stack, who in ended.items():
                if not (known := self.waits[stack]).is_timed:
                    self.waits[stack] = replace(known, is_timed=True, ended_by=who)
            return {each - base for each in stuck()}

        member.ways_out.mark(own_stuck)
        own_stuck()

    def _waiting_for_others(self, pid: int) -> list[int]:
        """Those of its stacks that wait for another process. A deadlock inside it is worth telling anyway."""
        if (member := self.members.get(base := pid << _ID_BITS)) is None:
            return []
        needs = {base + own: self.waits[base + own].needs for own in member.waits}
        return [stack for stack, groups in needs.items() if {*map(self.base_of, chain(*groups))} - {base}]

    def command(self, pid: int) -> str:
        if pid not in self.commands:
            self.commands[pid] = command_of(self.relatives.view(pid), self._secrets)
        return self.commands[pid]

    def title(self, pid: int) -> str:
        return f"process {pid} ({self.command(pid)})"

    def titles(self, pids: Iterable[int], waiter: int) -> list[str]:
        """Those of a few processes, as the waiter's own report would name them. The rest are counted."""
        own, pids = self.member_of(waiter).pid, [*pids]
        others = [each for each in pids if each != own]
        found = ["this process" if own == self.first.pid else "its own process"] if own in pids else []
        if len(others) < _MOST_NAMED:
            return found + [*map(self.title, others)]
        return [*found, f"processes {some_of([*map(str, others)])}"]


def _moved(wait: Wait, base: int) -> Wait:
    trouble = wait.trouble
    return replace(
        wait,
        needs=[frozenset(base + each for each in group) for group in wait.needs],
        lock=None if wait.lock is None else base + wait.lock,
        claims=[each._replace(stack=replace(each.stack, id=base + each.stack.id)) for each in wait.claims],
        trouble=trouble and trouble._replace(witnesses=tuple(base + each for each in trouble.witnesses)),
    )
