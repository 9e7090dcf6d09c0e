"""What a stack waits for, and who can end that."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from frametools.report.findings.holders import Claim
from frametools.report.findings.resources import Gil, Resource
from frametools.report.model import FindingKind

SLEEP = "a sleep to end"
# These are all that can be said of a resource until it has been followed.
READ, WRITE, SOCKET, EVENTS = "input", "a write to finish", "a socket", "I/O events"
CHILD, FILE_LOCK, SHARED_LOCK = "a child process", "a file lock", "a lock that is shared between processes"


class Trouble(NamedTuple):
    """Makes a wait a finding by itself, once the waiters and the witnesses have stood still for a while."""

    kind: FindingKind
    why: str  # It fits after "waits for that thing, ". It is empty if the wait's own words say it.
    witnesses: tuple[int, ...] = ()


def _surely() -> bool:
    return True


@dataclass(slots=True, eq=False, repr=False)
class Wait:
    what: str  # It fits after "waits for".
    # The wait ends only when one stack out of each of these sets has acted. With no sets, we don't know who
    # can end it. An empty set means that nobody can.
    needs: Sequence[frozenset[int]] = ()
    is_timed: bool = False  # It will end even if none of those acts.
    is_polling: bool = False  # It sleeps and tries again, which is timed, but may go on for ever.
    ended_by: str = ""  # Who will end it then, unless a timeout does.
    is_internal: bool = True  # Only a thread of this process can end it.
    is_idle: bool = False  # A pool's worker is waiting for work, or a library's thread for its next chore.
    is_loop: bool = False  # An event loop is waiting for events.
    is_bystander: bool = False  # The thread only serves a library, and ends none of the program's waits.
    is_in_c: bool = False  # The kernel says that it is blocked, and nothing says what for.
    shields: bool = False  # Cancelling the task that waits doesn't cancel those that it waits for.
    lock: int | None = None  # The address of the lock, if it is a wait for one.
    subject: int | None = None  # The same for an event, a queue, a process or a `concurrent.futures.Future`.
    claims: Sequence[Claim] = ()  # The evidence for the lock's holders.
    resource: Resource | None = None
    leads: Sequence[frozenset[int]] = ()  # Those whom it is really for, where `needs` has more or none.
    producer: int | None = None  # The child whose output it is reading.
    key: Hashable = None  # It is equal, in any process, for the waits that want the same of one resource.
    # Whether the holder is still the same. Its release may wake a waiter that we don't know of, and not ours.
    still_holds: Callable[[], bool] = _surely
    trouble: Trouble | None = None
    remedy: str = ""  # A sentence on the usual cure, for when the wait is part of a finding.

    @property
    def is_sleep(self) -> bool:
        return self.what == SLEEP

    @property
    def is_routine(self) -> bool:
        """Whether waiting is the thread's normal state, so that it is never the cause of a hang."""
        return self.is_idle or self.is_loop

    @property
    def is_a_blocking_call(self) -> bool:
        """Whether the thread's own code has chosen to wait."""
        return not isinstance(self.resource, Gil) and not (self.trouble and self.trouble.kind == "stopped")
