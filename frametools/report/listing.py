"""Lists a program's threads, tasks and greenlets, with their names and frames."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from frametools.frames.values import Unreadable, Value, attempt
from frametools.frames.views import Frame, Program, Thread, never
from frametools.report.model import StackKind
from frametools.report.wording import label

_MOST = 2**20
_ATTEMPTS = 10
# These are told by their paths' ends, because another process may have frametools installed elsewhere.
_REPORTER = os.path.join("", "frametools", "report", "")
_RUNNER = os.path.join(os.sep, "frametools", "script.py")


@dataclass(slots=True)
class StackView:
    kind: StackKind
    name: str
    id: int
    frames: list[Frame]
    thread: Thread | None = None
    value: Value | None = None  # The task, the greenlet or the `threading.Thread`.
    waiter: Value | None = None  # The future that an asyncio task is waiting for.
    has_run: Callable[[], bool] = never  # Whether it has run since it was listed.


class _Known(NamedTuple):
    """A thread as the `threading` module knows it."""

    name: str
    native_id: int | None
    value: Value


def runner_frames(filenames: list[str]) -> int:
    """How many frames at the outer end of a stack only serve to run the script under `frametools run`."""
    count = max((n for n, filename in enumerate(filenames, 1) if filename.endswith(_RUNNER)), default=0)
    while 0 < count < len(filenames) and os.path.basename(filenames[count]) in ("<frozen runpy>", "runpy.py"):
        count += 1
    return count


def programs_part(frames: list[Frame]) -> list[Frame]:
    """Leaves out the making of reports, and so the whole of a monitor's thread."""
    return list(takewhile(lambda frame: _REPORTER not in frame.routine.filename, frames))


def list_stacks(program: Program, threads: list[Thread]) -> Iterator[StackView]:
    """Each task is read only when it is asked for, so that little time passes before its values are."""
    known = _known_threads(program, threads)
    views = _threads(threads, known)
    yield from views
    for task in program.asyncio_tasks():
        yield from attempt(program.confirmed, partial(_asyncio_task, program, task)) or ()
    for frame in (frame for view in views for frame in view.frames if frame.routine.name == "run"):
        yield from _trio_tasks(program, frame)
    for greenlet, frames in program.greenlets():
        if frames := programs_part(frames):
            name = _greenlet_name(program, greenlet, known)
            yield StackView("greenlet", name, greenlet.address, frames, value=greenlet)


def _known_threads(program: Program, threads: list[Thread]) -> dict[int, _Known]:
    """By ident, in order of starting. Under gevent, an ident is a greenlet's id."""

    def read(thread: Value) -> tuple[int, _Known]:
        native_id = thread.get("_native_id")
        name = label(thread.as_a(str, "_name"))
        return thread.as_a(int, "_ident"), _Known(name, native_id.as_a(int) if native_id else None, thread)

    def listed(modules: Value) -> list[Value]:
        module = modules.lookup("threading")
        table = module.get("_active") if module else None
        return [thread for _, thread in table.entries(_MOST)] if table else []

    known: dict[int, _Known] = {}
    for modules in {each.interpreter: each.modules for each in threads if each.modules}.values():
        # Threads that come and go keep the table from being confirmed, so each is confirmed by itself.
        for thread in _persistently(partial(listed, modules)):
            if found := attempt(program.confirmed, partial(read, thread)):
                known.setdefault(*found)
    return known


def _threads(threads: list[Thread], known: dict[int, _Known]) -> list[StackView]:
    views: dict[int, StackView] = {}
    for thread in threads:
        if not (frames := programs_part(thread.frames)):
            continue
        if (outer := views.get(thread.ident)) and outer.thread:  # It has called into another interpreter.
            frames = outer.frames + frames
            thread = replace(thread, holds_gil=thread.holds_gil or outer.thread.holds_gil)
        entry = _entry_for(thread, known, is_first=thread is threads[0])
        # A process that never imports `threading` has a main thread all the same.
        unknown = "MainThread" if thread is threads[0] and not known else "unnamed"
        name, value = (entry.name, entry.value) if entry else (unknown, None)
        name += f" (in interpreter {thread.interpreter})" if thread.interpreter else ""
        view = StackView("thread", name, thread.ident, frames, thread, value, has_run=thread.has_run)
        views[thread.ident] = view
    ranks = {each.value.address: rank for rank, each in enumerate(known.values())}
    return sorted(views.values(), key=lambda view: ranks[view.value.address] if view.value else len(ranks))


def _entry_for(thread: Thread, known: dict[int, _Known], is_first: bool) -> _Known | None:
    """A new thread often gets the ident of one that has just ended, so the kernel's id has to agree too.

    The first thread is let off, because a fork can leave either record of that id out of date.
    """
    entry = known.get(thread.ident)
    if entry and (is_first or thread.native_id in (None, entry.native_id)):
        return entry
    if thread.native_id is None:
        return None
    return next((each for each in known.values() if each.native_id == thread.native_id), None)


def _asyncio_task(program: Program, task: Value) -> list[StackView]:
    if task.as_a(str, "_state") != "PENDING":
        return []
    name, coroutine = label(task.as_a(str, "_name")), task.at("_coro")

    def waiting() -> tuple[Value | None, tuple[int, str] | None]:
        if (waiter := task.get("_fut_waiter")) is None:
            return None, None
        state = waiter.get("_state")
        return waiter, (waiter.address, state.as_a(str) if state else "")

    def has_run() -> bool:
        try:
            return waiting()[1] != before or not all(frame.is_unmoved() for frame in frames[-1:])
        except Unreadable:
            return True

    frames = programs_part(program.awaits(coroutine))
    waiter, before = waiting()
    return [StackView("task", name, task.address, frames, None, task, waiter, has_run)]


def _trio_tasks(program: Program, frame: Frame) -> Iterator[StackView]:
    """`frame` may be that of `trio.run`."""

    def read(task: Value) -> StackView:
        name, coroutine = label(task.as_a(str, "name")), task.at("coro")
        return StackView("task", name, task.address, programs_part(program.awaits(coroutine)), value=task)

    def listed() -> list[Value]:
        return frame.needed("runner").at("tasks").items(_MOST) if frame.module() == "trio._core._run" else []

    return filter(None, (attempt(program.confirmed, partial(read, task)) for task in _persistently(listed)))


def _persistently(listed: Callable[[], list[Value]]) -> list[Value]:
    """A container that another thread is changing may be unreadable for a moment."""
    for _ in range(_ATTEMPTS):
        if (found := attempt(listed)) is not None:
            return found
    return []


def _greenlet_name(program: Program, greenlet: Value, known: dict[int, _Known]) -> str:
    thread = known.get(greenlet.address)
    if thread and not thread.value.is_a("threading._MainThread", "threading._DummyThread"):
        return thread.name
    name = attempt(program.confirmed, lambda: given.as_a(str) if (given := greenlet.stored("name")) else None)
    return label(name or f"{greenlet.cls.name}-{greenlet.address:x}")
