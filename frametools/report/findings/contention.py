"""The findings on locks that no deadlock explains."""

from __future__ import annotations

import contextlib
from collections.abc import Container, Iterable, Iterator

from frametools.frames.values import Unreadable
from frametools.report.findings.family import Family
from frametools.report.findings.messages import Messages
from frametools.report.findings.patience import Patience
from frametools.report.model import Finding

_SHORT_SLEEP = 1.0  # A task that sleeps for fewer seconds than this is taken to be making progress.


class Contention:
    def __init__(self, family: Family, patience: Patience, messages: Messages) -> None:
        self._family, self._waits, self._patience, self._messages = family, family.waits, patience, messages
        self._roots: dict[int, int] = {}

    def findings(
        self, waiting: Iterable[int], stuck: Container[int], deadlocked: Container[int]
    ) -> Iterator[Finding]:
        queues: dict[int, list[int]] = {}  # By a lock's address, those who wait for it.
        for stack in waiting:
            if (wait := self._waits[stack]).lock is not None and not wait.trouble:
                queues.setdefault(wait.lock, []).append(stack)
        holders: dict[int, int | None] = {}
        proven, vigils = set(), {}
        for lock, waiters in queues.items():
            wait, scene = self._waits[waiters[0]], self._family.member_of(waiters[0]).scene
            holder, *others = wait.needs[0] if wait.needs and wait.needs[0] else [None]
            # A semaphore that several stacks hold is only doing its job of limiting them.
            if others or holder in deadlocked or self._is_abandoned(holder):
                continue
            holders[lock] = holder
            # Waiting proves nothing of a task whose loop is making the report.
            if scene and scene.is_reporting(self._family.stacks[waiters[0]]):
                proven |= {lock} if holder is None or not self._is_about_to_run(self._root(holder)) else set()
            elif waiters[0] in stuck and self._patience.stand_still(waiters):
                proven.add(lock)
            else:
                vigils[lock] = self._patience.on_lock(waiters, wait)
        proven.update(
            each for each in self._patience.lasting(vigils) if self._waits[queues[each][0]].still_holds()
        )
        blocked: dict[int, list[int]] = {}  # By the holder at the end of a chain, those who wait behind it.
        for lock in [each for each in holders if each in proven]:
            waiters, holder = queues[lock], holders[lock]
            if holder is None:
                hopeless = [each for each in waiters if each in stuck and self._is_lost(each)]
                yield (
                    self._messages.abandoned(hopeless) if hopeless else self._messages.unknown_holder(waiters)
                )
            else:
                root = self._root(holder)
                blocked.setdefault(root, []).extend(each for each in waiters if each != root)
        yield from (self._messages.blocked(root, waiters) for root, waiters in blocked.items() if waiters)

    def _is_abandoned(self, holder: int | None) -> bool:
        """Whether it waits for a lock whose owner has exited, which is a finding of its own."""
        wait = self._waits.get(holder) if holder else None
        return bool(wait and not wait.is_timed and wait.lock and frozenset() in wait.needs)

    def _is_lost(self, waiter: int) -> bool:
        """A task is also hopeless if only its loop is blocked, which says nothing of its lock."""
        loop = self._waits.get(self._family.loop_thread(waiter) or 0)
        return not self._waits[waiter].is_timed and (loop is None or loop.is_loop)

    def _root(self, holder: int) -> int:
        """Where a chain of holders ends, each of whom waits for the next one's lock."""
        chain: dict[int, None] = {}
        while holder not in self._roots and holder not in chain and (wait := self._waits.get(holder)):
            if wait.is_timed or wait.lock is None or len(wait.needs) != 1 or len(wait.needs[0]) != 1:
                break
            chain[holder] = None
            (holder,) = wait.needs[0]
        root = self._roots.get(holder, holder)
        self._roots |= dict.fromkeys(chain, root)
        return root

    def _is_about_to_run(self, holder: int) -> bool:
        """Whether the holder is a task that only waits for its turn, or for a short sleep to end."""
        if (task := self._family.stacks[holder]).kind == "thread":
            return False
        with contextlib.suppress(Unreadable, TypeError):
            for frame in reversed(task.frames) if holder in self._waits else ():
                if frame.routine.name == "sleep":  # asyncio's has a delay, and trio's and gevent's seconds.
                    return bool((frame.variable("delay") or frame.needed("seconds")).plain() < _SHORT_SLEEP)
        return holder not in self._waits
