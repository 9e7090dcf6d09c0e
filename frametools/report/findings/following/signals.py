"""Adds the signals that may end a wait to those who can.

Nearly every server has a handler to be shut down by, and that is no way out of a deadlock. But some programs
do their ordinary work in handlers, and then they are only waiting for a signal.
"""

from __future__ import annotations

from dataclasses import replace

from frametools.outside.kernel.view import SIGCHLD
from frametools.report.findings.following.table import Waiter
from frametools.report.findings.resources import Channels, SharedLock
from frametools.report.findings.wait import Wait


def with_signals(waiter: Waiter) -> Wait:
    """For a wait that has been followed."""
    family, stack, wait, view = waiter
    if not wait.needs or wait.lock or wait.is_internal or wait.is_timed or wait.is_loop:
        return wait
    if not family.stacks[stack].thread:  # A task's loop is what waits for the signals.
        return wait
    needs = wait.needs
    # The end of any child wakes such a process. That is how `make` waits, while it reads a pipe of its own.
    if SIGCHLD in family.member_of(stack).handled_signals:
        children = tuple(each for each in view.children if family.relatives.view(each).threads)
        needs = [group | others for others in waiter.anyone_in(children) for group in needs]
    if _may_be_told_by_a_handler(waiter):
        return replace(wait, needs=[], leads=needs or wait.needs)
    return replace(wait, needs=needs, leads=wait.needs)


def _may_be_told_by_a_handler(waiter: Waiter) -> bool:
    family, stack, wait, _ = waiter
    if wait.subject and not wait.producer and isinstance(wait.resource, Channels | SharedLock):
        bases = {family.base_of(each) for group in wait.needs for each in group}
        members = (family.members[base] for base in bases)
        return any(each.scene and each.ways_out.may_tell_other_processes for each in members)
    # A handler can do little but write to a pipe that its own process reads, and many do just that.
    is_reading = isinstance(wait.resource, Channels) and wait.resource.to_read
    return bool(is_reading and stack in wait.needs[0] and family.member_of(stack).handled_signals)
