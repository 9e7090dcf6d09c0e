"""Follows the waits for another thread that only the kernel sees: the GIL, and mutexes and joins in C."""

from __future__ import annotations

from dataclasses import replace

from frametools.report.findings.following.table import Waiter, follows
from frametools.report.findings.resources import CMutex, CThread, Gil
from frametools.report.findings.wait import Wait


@follows(Gil)
def _gil(waiter: Waiter, gil: Gil) -> Wait:
    family = waiter.family
    threads = ((each, each.thread) for each in family.member_of(waiter.stack).threads if each.thread)
    for stack, thread in threads:
        holder = family.base_of(waiter.stack) + stack.id
        if thread.holds_gil and thread.interpreter == gil.interpreter and holder != waiter.stack:
            return replace(waiter.wait, what=f"the GIL, held by {stack.name}", needs=[frozenset({holder})])
    return waiter.wait


@follows(CMutex)
def _mutex(waiter: Waiter, mutex: CMutex) -> Wait:
    base = waiter.family.base_of(waiter.stack)
    wait = replace(waiter.wait, lock=base + mutex.address)
    if owner := waiter.family.member_of(waiter.stack).thread_known_as(mutex.owner):
        return replace(wait, needs=[frozenset({base + owner.id})])
    # The owner is written just after the mutex is taken, so for a moment there is none.
    has_exited = mutex.owner > 0 and mutex.owner not in waiter.view.threads
    return replace(wait, needs=[frozenset()]) if has_exited else wait


@follows(CThread)
def _join(waiter: Waiter, joined: CThread) -> Wait:
    if (thread := waiter.family.member_of(waiter.stack).thread_known_as(joined.thread)) is None:
        return waiter.wait
    needs = [frozenset({waiter.family.base_of(waiter.stack) + thread.id})]
    return replace(waiter.wait, what=f"thread {thread.name} to end", needs=needs, is_in_c=False)
