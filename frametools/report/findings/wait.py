"""What a stack waits for, and who can end that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from frametools.report.findings.holders import Claim
from frametools.report.findings.resources import Resource
from frametools.report.model import FindingKind

SLEEP = "a sleep to end"


class Trouble(NamedTuple):
    """Makes a wait a finding by itself, once the waiters and the witnesses have stood still for a while."""

    kind: FindingKind
    why: str  # It fits after "waits for that thing, ".
    witnesses: tuple[int, ...] = ()


@dataclass(slots=True)
class Wait:
    what: str  # It fits after "waits for".
    # The wait ends only when one stack out of each of these sets has acted. With no sets, we don't know who
    # can end it. An empty set means that nobody can.
    needs: Sequence[frozenset[int]] = ()
    is_timed: bool = False  # It will end even if none of those acts.
    ended_by: str = ""  # Who will end it then, unless a timeout does.
    is_internal: bool = True  # Only Python code in this process can end it.
    is_idle: bool = False  # A pool's worker is waiting for work.
    shields: bool = False  # Cancelling the task that waits doesn't cancel those that it waits for.
    lock: int | None = None  # The address of the lock, if it is a wait for one.
    subject: int | None = None  # The same for an event, a queue or a `concurrent.futures.Future`.
    claims: Sequence[Claim] = ()  # The evidence for the lock's holders.
    resource: Resource | None = None  # What it waits for outside the process, which is still to be followed.
    trouble: Trouble | None = None
    remedy: str = ""  # A sentence on the usual cure, for when the wait is part of a finding.

    @property
    def is_sleep(self) -> bool:
        return self.what == SLEEP
