"""Follows a wait for a process to end."""

from __future__ import annotations

from dataclasses import replace

from frametools.outside.kernel.processes import is_hidden
from frametools.report.findings.following.table import Waiter, follows
from frametools.report.findings.resources import Children
from frametools.report.findings.wait import Wait
from frametools.report.wording import joined


@follows(Children)
def _children(waiter: Waiter, wanted: Children) -> Wait:
    view, wait = waiter.view, waiter.wait
    pids = tuple(view.children if wanted.pid is None else filter(None, [view.child(wanted.pid)]))
    if len(pids) == 1 and not (child := waiter.family.relatives.view(pids[0])).threads:
        state = "is hidden from us" if is_hidden(child.pid) else "has exited"
        return replace(wait, what=f"process {child.pid}, which {state}")
    if not pids:
        return wait
    who = joined(waiter.titles(pids))
    what = f"{who} to exit" if len(pids) == 1 else f"one of {who} to exit"
    return replace(wait, what=what, needs=waiter.anyone_in(pids))
