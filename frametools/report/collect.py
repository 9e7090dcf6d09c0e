"""Collects a report on every thread and asyncio task."""

from __future__ import annotations

import dataclasses
import gc
import os
import sys
import threading
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from frametools.bytecode.blocks import blocks_of
from frametools.frames.snapshots import Context, Snapshot
from frametools.frames.walking import walk, walk_threads
from frametools.report.model import Report, Stack
from frametools.report.stacks import label, summarise
from frametools.report.values.describing import describe
from frametools.report.values.passive import attribute, is_a, plain

_THIS_PART = os.path.join(os.path.dirname(__file__), "")


def collect(mask: bool) -> Report:
    names = {thread.ident or 0: plain(attribute(thread, "_name")) for thread in threading.enumerate()}
    threads = walk_threads()
    report, loops = Report("dump"), []
    for ident in dict.fromkeys([*names, *threads]):  # the main thread, then the others in order of starting
        snapshots = _programs_part(threads.get(ident, []))
        if not snapshots:
            continue
        report.stacks.append(
            Stack("thread", label(names.get(ident) or "unnamed"), ident, summarise(snapshots, mask))
        )
        loops += [each.locals.get("self") for each in snapshots if each.code.co_name == "run_forever"]
    tasks = [_task(task, mask) for task in _tasks(loops)]
    report.stacks += sorted(tasks, key=lambda stack: (len(stack.name), stack.name))  # Task-2 before Task-10
    return report


def _programs_part(snapshots: list[Snapshot]) -> list[Snapshot]:
    """Leaves out the making of reports, and so the whole of a monitor's thread."""
    kept = takewhile(lambda each: not each.code.co_filename.startswith(_THIS_PART), snapshots)
    return [each if each.readable else _with_contexts_from_code(each) for each in kept]


def _with_contexts_from_code(snapshot: Snapshot) -> Snapshot:
    """A busy frame's managers can't be read, but its code says which `with` statements it is inside."""
    blocks = blocks_of(snapshot.code)
    points = [point for point in map(blocks.at, blocks.live) if point.location == snapshot.location]
    # Several instructions share a location, so claim only what holds for them all.
    candidates = [
        [Context(None, block.is_async, block.location) for block in point.withs] for point in points
    ]
    certain = [each for each in candidates[0] if all(each in other for other in candidates)] if points else []
    return dataclasses.replace(snapshot, contexts=tuple(certain))


def _task(task: Any, mask: bool) -> Stack:
    waiter = attribute(task, "_fut_waiter")
    awaiting = None if waiter is None else describe(waiter, mask=mask)
    return Stack(
        "task", label(plain(task.get_name())), id(task), summarise(_programs_part(walk(task)), mask), awaiting
    )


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


def _subclasses(cls: Any) -> Iterator[type]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
