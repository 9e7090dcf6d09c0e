"""Collects a report on every thread and asyncio task."""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

from frametools.frames.walking import walk
from frametools.report.model import Report, Stack
from frametools.report.passive import attribute, is_a, plain
from frametools.report.stacks import label, summarise
from frametools.report.values import describe

# The idents of the threads that only write reports.
reporters: set[int] = set()


def collect(here: FrameType | None, mask: bool) -> Report:
    """`here` is where the calling thread is said to be; with None it is left out."""
    names = {thread.ident or 0: plain(attribute(thread, "_name")) for thread in threading.enumerate()}
    tops: dict[int, FrameType | None] = {**sys._current_frames(), threading.get_ident(): here}
    report, loops = Report("dump"), []
    for ident in dict.fromkeys([*names, *tops]):  # the main thread, then the others in order of starting
        top = tops.get(ident)
        if top is None or ident in reporters:
            continue
        snapshots = walk(top)
        report.stacks.append(
            Stack("thread", label(names.get(ident) or "unnamed"), ident, summarise(snapshots, mask))
        )
        loops += [each.locals.get("self") for each in snapshots if each.code.co_name == "run_forever"]
    tasks = [_task(task, mask) for task in _tasks(loops)]
    report.stacks += sorted(tasks, key=lambda stack: (len(stack.name), stack.name))  # Task-2 before Task-10
    return report


def _task(task: Any, mask: bool) -> Stack:
    waiter = attribute(task, "_fut_waiter")
    awaiting = None if waiter is None else describe(waiter, mask=mask)
    return Stack("task", label(plain(task.get_name())), id(task), summarise(walk(task), mask), awaiting)


def _tasks(known_loops: list[object]) -> list[Any]:
    """The unfinished tasks of every event loop, in any thread, running or not."""
    asyncio = sys.modules.get("asyncio")
    if asyncio is None or not hasattr(asyncio, "all_tasks"):  # not used, or still being imported
        return []
    # asyncio keeps no list of its loops, but an instance refers to its class. The collector doesn't
    # search what `gc.freeze` has set aside, hence the loops that were seen in frames.
    base = asyncio.AbstractEventLoop
    candidates = [*known_loops, *gc.get_referrers(*_subclasses(base))]
    loops = {id(each): each for each in candidates if is_a(each, base)}
    return [task for loop in loops.values() for task in asyncio.all_tasks(loop)]


def _subclasses(cls: type) -> Iterator[type]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
