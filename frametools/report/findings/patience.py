"""Tells the waits that last from those that are only part of a program's normal work."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from frametools.frames.values import attempt
from frametools.native.system import unpatched
from frametools.report.findings.scene import Scene
from frametools.report.findings.wait import Wait

_PATIENCE = 0.1  # A wait for a lock is a finding once it has lasted this many seconds.
_LOOKS, _FEWEST_LOOKS = 16, 3
_OVERDUE = 1.0


class Vigil(NamedTuple):
    """The stacks that have to stand still for a finding to hold, and what else has to stay true."""

    stacks: Sequence[int]
    tests: Sequence[Callable[[], bool]] = ()


class Patience:
    def __init__(self, scene: Scene, threads_listed_at: float) -> None:
        self._scene, self._threads_listed_at = scene, threads_listed_at
        self.has_a_thread_run = False

    def stand_still(self, stacks: Iterable[int]) -> bool:
        """Whether none of the stacks has run since it was listed."""
        # Asking once about a loop's thread is quicker than asking about each of thousands of tasks.
        scene, is_halted = self._scene, functools.cache(self._is_halted)
        views = (
            each
            for each in map(scene.stacks.__getitem__, stacks)
            if not is_halted(scene.thread_of(each.loop))
        )
        mover = next((each for each in views if each.has_run()), None)
        self.has_a_thread_run |= mover is not None and mover.kind == "thread"
        return mover is None

    def _is_halted(self, ident: int | None) -> bool:
        """Whether the system vouches that the thread has not run."""
        thread = self._scene.stacks[ident].thread if ident else None
        return thread is not None and thread.activity is not None and not thread.has_run()

    def on_lock(self, waiters: list[int], wait: Wait) -> Vigil:
        """A release would wake one of the waiters, move the holder on, and change who is first in line."""
        tests = [claim.frame.is_unmoved for claim in wait.claims if claim.stack.kind != "thread"]
        first = self._scene.stacks[waiters[0]]

        def first_in_line() -> list[int]:
            return [each.address for each in first.frames[-1].needed("self").at("_waiters").items(1)]

        if first.kind == "task":
            before = attempt(first_in_line)
            tests.append(lambda: attempt(first_in_line) == before)
        return Vigil(waiters, tests)

    def lasting(self, vigils: Mapping[int, Vigil]) -> list[int]:
        """The keys of the vigils that hold until the patience has run out.

        A thread that has run can't hide it, so the time since it was listed counts. But a task that has may
        be back at the same `await`, with a new future at the same address. So tasks are looked at several
        times, at uneven intervals.
        """
        stacks = self._scene.stacks
        has_tasks = any(
            each.tests or not all(stacks[n].thread for n in each.stacks) for each in vigils.values()
        )
        began = unpatched.monotonic() if has_tasks else self._threads_listed_at
        for look in range(_LOOKS if self._scene.program.can_move else 0):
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
