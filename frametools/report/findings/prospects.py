"""Which stacks of a family can never go on, and whom each of those is waiting for.

Some waits name who can end them: a lock has a holder. Others can be ended by any thread of the process, as an
event can. Both kinds count in proving that a stack is *hopeless*. But only the first kind says who is to
blame, so only that makes the cycle of a deadlock.
"""

from __future__ import annotations

import functools
from collections.abc import Container, Sequence

from frametools.report.findings import graph
from frametools.report.findings.family import Family
from frametools.report.findings.following import follow
from frametools.report.findings.resources import SharedLock
from frametools.report.findings.wait import Wait

_NOBODY = [frozenset[int]()]


def hopeless(family: Family, movers: Container[int] = (), is_supposing: bool = False) -> graph.Needs:
    """`movers` have run since they were read. To suppose is to assume the worst of unfollowed waits."""
    needs: dict[int, Sequence[graph.Group]] = {}
    for stack, wait in family.waits.items():
        if wait.is_timed or stack in movers:
            continue
        if wait.needs:
            needs[stack] = wait.needs
        elif is_supposing and _is_unfollowed(family, stack):
            needs[stack] = _NOBODY
        elif family.stacks[stack].thread and (anyone := _anyone_for(family, stack, wait)):
            needs[stack] = [anyone]
    # A task can't go on, nor even time out, unless its loop does. Most tasks need nothing else and are needed
    # by nobody, so they needn't be in the search.
    loops = {thread: tasks for thread, tasks in family.tasks_of_loops().items() if thread in needs}
    needed = set[int]().union(*{group for groups in needs.values() for group in groups}) if loops else set()
    for thread, tasks in loops.items():
        loop, shared = frozenset({thread}), dict[Sequence[graph.Group], Sequence[graph.Group]]()
        for task in (each for each in tasks if each in needs or each in needed):
            groups = (*needs.get(task, ()), loop)
            needs[task] = shared.setdefault(groups, groups)
    stuck = graph.stuck(needs)
    for thread in loops.keys() & stuck.keys():
        only_loop = [frozenset({thread})]
        for task in loops[thread]:
            stuck.setdefault(task, only_loop)
    return stuck


def _is_unfollowed(family: Family, stack: int) -> bool:
    wait = family.waits.get(stack)
    if wait is None or wait.resource is None or wait.needs or stack in family.followed:
        return False
    return family.member_of(stack).view is not None


def _anyone_for(family: Family, stack: int, wait: Wait) -> graph.Group | None:
    """Without the kernel we can't see the threads of C libraries, which may set an event from a callback."""
    member = family.member_of(stack)
    if not wait.is_internal or not (member.kernel or wait.lock):
        return None
    if member.scene and wait.subject in member.ways_out.woken_by_signals:
        return None
    return family.anyone_in((member.pid,), stack)


def settle(family: Family) -> graph.Needs:
    """The hopeless stacks, once all has been followed that might help them and all ways out are marked."""
    while True:
        stuck = hopeless(family, is_supposing=True)
        if all(_is_routine(family, each) or family.is_an_ancestors(each) for each in stuck):
            stuck = {}
        if not (pending := [each for each in stuck if _is_unfollowed(family, each)]):
            break
        follow(family, pending)
    waits = ((each, family.waits[each]) for each in family.followed)
    stranded = [each for each, wait in waits if wait.trouble and isinstance(wait.resource, SharedLock)]
    for base in set(map(family.base_of, [*stuck, *stranded])):
        if family.members[base].scene:
            family.mark_ways_out(base, functools.partial(hopeless, family))
    return hopeless(family) if stuck else {}


def _is_routine(family: Family, stack: int) -> bool:
    wait = family.waits.get(stack)
    return wait is not None and (wait.is_routine or (wait.is_in_c and family.is_parked_in_c(stack)))


def blame(family: Family, stuck: graph.Needs) -> dict[int, list[graph.Group]]:
    """For each hopeless stack that isn't only waiting for work, the groups that keep it waiting.

    A group is left without those that want the same as the waiter, which are in line with it.
    """
    waits, loops = family.waits, family.tasks_of_loops()
    culprits = {each for each in stuck if not _is_routine(family, each)}
    cleared: dict[tuple[graph.Group, object], graph.Group] = {}
    found: dict[int, list[graph.Group]] = {}
    for stack in (each for each in stuck if each in culprits):
        wait, loop = waits.get(stack), family.loop_thread(stack)
        key, found[stack] = wait.key if wait else None, []
        for group in stuck[stack]:
            if group != {loop} and not (wait and group in wait.needs):
                continue
            if (group, key) not in cleared:
                # A loop would read a pipe if a task asked it to, so one that awaits a process is to blame.
                tasks = (task for each in group - {loop} for task in loops.get(each, ()) if task in waits)
                able = group.union(each for each in tasks if waits[each].resource is not None)
                rivals = {each for each in able if key and each in waits and waits[each].key == key}
                cleared[group, key] = (able & culprits) - rivals
            if cleared[group, key]:
                found[stack].append(cleared[group, key])
    return found
