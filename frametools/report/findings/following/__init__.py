"""Follows a wait for a resource to the stacks that can end it, in whichever process they are."""

from __future__ import annotations

from collections.abc import Iterable

from frametools.report.findings.family import Family
from frametools.report.findings.following import children, file_locks, jobs, shared_locks, threads  # noqa: F401 (They fill the table.)
from frametools.report.findings.following.channels import described
from frametools.report.findings.following.signals import with_signals
from frametools.report.findings.following.table import Waiter, followed
from frametools.report.findings.resources import Channels


def follow(family: Family, stacks: Iterable[int]) -> None:
    """Follows the waits of those stacks, and then those of the stacks that they need."""
    pending, seen = list(stacks), set[frozenset[int]]()
    for stack in pending:
        wait, view = family.waits.get(stack), family.member_of(stack).view
        if wait and wait.resource is not None and view and stack not in family.followed:
            family.followed.add(stack)
            wait = followed(Waiter(family, stack, wait, view))
            family.waits[stack] = with_signals(Waiter(family, stack, wait, view))
        for group in [each for each in family.ahead_of(stack) if each not in seen]:
            seen.add(group)
            pending += [
                each for each in group if _is_worth_following(family, each) and family.is_near(each, group)
            ]


def _is_worth_following(family: Family, stack: int) -> bool:
    """A routine wait for a pipe would lead to every worker of a pool, which is seldom of any interest."""
    wait = family.waits.get(stack)
    return wait is not None and not (wait.is_routine and isinstance(wait.resource, Channels))


def follow_from_first(family: Family) -> None:
    own = [stack for stack, wait in family.first.waits.items() if wait.resource]
    for stack in own:
        if (wait := family.waits[stack]).is_loop:
            family.waits[stack] = described(family, stack, wait)
    # A C library's own threads say nothing of the program unless a Python thread waits for them.
    follow(family, [each for each in own if family.stacks[each].frames and _is_worth_following(family, each)])
