"""Tells the waits that last from those that are only part of a program's normal work."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from frametools.frames.values import attempt
from frametools.native.system import unpatched
from frametools.report.findings.family import Family
from frametools.report.findings.resources import Gil
from frametools.report.findings.wait import Wait

Key = TypeVar("Key", bound=Hashable)

_PATIENCE = 0.1  # A wait for a lock is a finding once it has lasted this many seconds.
_LOOKS, _FEWEST_LOOKS = 16, 3
_OVERDUE = 1.0


class Vigil(NamedTuple):
    """The stacks that have to stand still for a finding to hold, and what else has to stay true."""

    stacks: Sequence[int]
    tests: Sequence[Callable[[], bool]] = ()


class Patience:
    def __init__(self, family: Family) -> None:
        self._family = family
        self.has_a_thread_run = False

    def stand_still(self, stacks: Iterable[int]) -> bool:
        """Whether none of the stacks has run since it was listed."""
        # Asking once about a loop's thread is quicker than asking about each of thousands of tasks.
        family, is_halted = self._family, functools.cache(self._is_halted)
        awake = (each for each in stacks if not is_halted(family.loop_thread(each)))
        mover = next((family.stacks[each] for each in awake if self.has_run(each)), None)
        self.has_a_thread_run |= mover is not None and mover.kind == "thread"
        return mover is None

    def has_run(self, stack: int) -> bool:
        """A thread that wants the GIL keeps waking, and gets nowhere unless the holder does."""
        wait = self._family.waits.get(stack)
        if wait and isinstance(wait.resource, Gil) and wait.needs:
            (stack,) = wait.needs[0]
        return self._family.stacks[stack].has_run()

    def _is_halted(self, ident: int | None) -> bool:
        """Whether the system vouches that the thread has not run."""
        thread = self._family.stacks[ident].thread if ident else None
        return thread is not None and thread.activity is not None and not thread.has_run()

    def on_lock(self, waiters: list[int], wait: Wait) -> Vigil:
        """A release would wake one of the waiters, move the holder on, and change who is first in line."""
        tests = [claim.frame.is_unmoved for claim in wait.claims if claim.stack.kind != "thread"]
        first = self._family.stacks[waiters[0]]

        def first_in_line() -> list[int]:
            return [each.address for each in first.frames[-1].needed("self").at("_waiters").items(1)]

        if first.kind == "task":
            before = attempt(first_in_line)
            tests.append(lambda: attempt(first_in_line) == before)
        return Vigil(waiters, tests)

    def lasting(self, vigils: Mapping[Key, Vigil]) -> list[Key]:
        """The keys of the vigils that hold until the patience has run out.

        A thread that has run can't hide it, so the time since it was listed counts. But a task that has may
        be back at the same `await`, with a new future at the same address. So tasks are looked at several
        times, at uneven intervals.
        """
        if not vigils:
            return []
        family, stacks = self._family, self._family.stacks
        has_tasks = any(
            each.tests or not all(stacks[n].thread for n in each.stacks) for each in vigils.values()
        )
        listed = (family.member_of(stack).listed_at for each in vigils.values() for stack in each.stacks)
        began = unpatched.monotonic() if has_tasks else max(listed)
        for look in range(_LOOKS if family.first.scene and family.first.scene.program.can_move else 0):
            if not (vigils := {key: each for key, each in vigils.items() if self._holds(each)}):
                break
            # The power makes the intervals uneven, so that no loop of the program's keeps step with them.
            rest = began + _PATIENCE * ((look + 1) / _LOOKS) ** 1.5 - unpatched.monotonic()
            if rest < -_OVERDUE and look >= _FEWEST_LOOKS:  # With thousands of findings, each look is slow.
                break
            unpatched.sleep(max(rest, 0))
        return [key for key, each in vigils.items() if self.stand_still(each.stacks)]

    def _holds(self, vigil: Vigil) -> bool:
        """One look, which takes in only the first few stacks so that it is short."""
        return self.stand_still(vigil.stacks[:_LOOKS]) and all(map(attempt, vigil.tests))
