"""Lists a program's threads, tasks and greenlets, with their names and frames."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

from frametools.frames.values import Unreadable, Value, attempt
from frametools.frames.views import Frame, Program, Thread
from frametools.report.model import StackKind
from frametools.report.notebooks import runs_a_cell
from frametools.report.wording import label

T = TypeVar("T")

_MOST = 2**20
_ATTEMPTS = 10
# These are told by their paths' ends, because another process may have frametools installed elsewhere.
_REPORTER = os.path.join("", "frametools", "report", "")
_RUNNER = os.path.join(os.sep, "frametools", "script.py")


@dataclass(slots=True, eq=False, repr=False)
class StackView:
    kind: StackKind
    name: str
    id: int
    frames: list[Frame]
    thread: Thread | None = None
    value: Value | None = None  # The task, the greenlet or the `threading.Thread`.
    loop: Value | None = None  # What runs it: asyncio's event loop, trio's runner or gevent's hub.
    waiter: Value | None = None  # The future that an asyncio task awaits.
    is_pending: bool = False  # A task has yet to be woken.
    is_cancelled: bool = False
    is_running: bool = False  # It is a task or a greenlet whose frames are also a thread's.
    is_busy: bool = False  # It is a task that wakes too often for its wait or its inner frames to be read.
    steps: int | None = None  # How often a trio task has given way to the others.

    def position(self) -> tuple[tuple[int, int], ...]:
        """It is equal for the stacks that are at the same instructions."""
        return tuple([(frame.routine.address, frame.offset) for frame in self.frames])

    def has_run(self) -> bool:
        """Whether it has run since it was listed."""
        if self.thread:
            return self.thread.has_run()
        if self.is_busy:
            return True
        if self.value is None:
            return False
        try:
            if self.kind == "greenlet":
                return not all(frame.is_unmoved() for frame in self.frames)
            if self.steps is not None:
                return _progress_of(self.value) != (self.steps, self.is_pending)
            waiter, is_pending = _awaited_by(self.value)
            is_same = (waiter and waiter.address, is_pending) == (
                self.waiter and self.waiter.address,
                self.is_pending,
            )
            return not is_same or not all(frame.is_unmoved() for frame in self.frames[-1:])
        except Unreadable:
            return True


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


def is_reporter(filename: str) -> bool:
    return _REPORTER in filename


def programs_part(frames: list[Frame]) -> list[Frame]:
    """Leaves out the making of reports, and so the whole of a monitor's thread."""
    for depth, frame in enumerate(frames):
        if is_reporter(frame.routine.filename):
            return frames[:depth]
    return frames


def cut_short(thread: Thread, frames: list[Frame]) -> None:
    """Gives the thread the program's part of those frames."""
    thread.frames = programs_part(frames)
    thread.is_interrupted |= len(thread.frames) < len(frames)


def list_stacks(program: Program, threads: list[Thread]) -> Iterator[StackView]:
    """Each task is read only when it is asked for, so that little time passes before its values are."""
    known = _known_threads(program, threads)
    views = _threads(threads, known)
    yield from views
    tasks = program.each_confirmed(partial(_asyncio_task, program), program.asyncio_tasks())
    yield from (view for _, view in tasks if view)
    for frame in (frame for view in views for frame in view.frames if frame.routine.name == "run"):
        yield from _trio_tasks(program, frame)
    yield from _greenlets(program, views, known)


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
        for thread in persistently(partial(listed, modules)):
            if found := attempt(program.confirmed, partial(read, thread)):
                known.setdefault(*found)
    return known


def _threads(threads: list[Thread], known: dict[int, _Known]) -> list[StackView]:
    views: dict[int, StackView] = {}
    for thread in threads:
        cut_short(thread, thread.frames)
        if not (frames := thread.frames):
            continue
        if (outer := views.get(thread.ident)) and outer.thread:  # It has called into another interpreter.
            frames = outer.frames + frames
            thread = replace(thread, holds_gil=thread.holds_gil or outer.thread.holds_gil)
        entry = _entry_for(thread, known)
        # A process that never imports `threading` has a main thread all the same.
        unknown = "MainThread" if thread.is_main and not known else "unnamed"
        name, value = (entry.name, entry.value) if entry else (unknown, None)
        name += f" (in interpreter {thread.interpreter})" if thread.interpreter else ""
        views[thread.ident] = StackView("thread", name, thread.ident, frames, thread, value)
    ranks = {each.value.address: rank for rank, each in enumerate(known.values())}
    return sorted(views.values(), key=lambda view: ranks[view.value.address] if view.value else len(ranks))


def _entry_for(thread: Thread, known: dict[int, _Known]) -> _Known | None:
    """A new thread often gets the ident of one that has just ended, so the kernel's id has to agree too.

    The main thread is let off, because a fork can leave either record of that id out of date.
    """
    entry = known.get(thread.ident)
    if entry and (thread.is_main or thread.native_id in (None, entry.native_id)):
        return entry
    if thread.native_id is None:
        return None
    return next((each for each in known.values() if each.native_id == thread.native_id), None)


def _asyncio_task(program: Program, task: Value) -> StackView | None:
    """What changes as a task wakes is confirmed by itself, so that a busy task is listed without it."""
    if task.as_a(str, "_state") != "PENDING":
        return None
    coroutine = task.at("_coro")
    name, frames = label(task.as_a(str, "_name")), programs_part(program.awaits(coroutine))
    wait = _wait_of(program, frames, partial(_awaited_by, task))
    if wait is None and program.is_still:
        raise Unreadable("the task is damaged")
    waiter, is_pending = wait or (None, False)
    if waiter is None and any(map(runs_a_cell, frames)):  # The cell is shown as its thread's.
        return None
    view = StackView("task", name, task.address, frames, None, task, task.at("_loop"), waiter, is_pending)
    view.is_busy, view.is_cancelled = wait is None, _is_true(task.get("_num_cancels_requested"))
    view.is_running = waiter is None and _is_running(program, coroutine)
    return view


def _wait_of(program: Program, frames: list[Frame], read: Callable[[], T]) -> T | None:
    """None unless all the task's frames are known, as one that is missing may have a timeout on the wait."""
    return None if frames and frames[-1].has_unread_callees else attempt(program.confirmed, read)


def _is_running(program: Program, coroutine: Value) -> bool:
    return bool(attempt(program.confirmed, lambda: _is_true(coroutine.get("cr_running"))))


def _is_true(flag: Value | None) -> bool:
    return flag is not None and bool(flag.plain())


def _awaited_by(task: Value) -> tuple[Value | None, bool]:
    """The future that the task awaits, if any, and whether it is pending."""
    waiter = task.get("_fut_waiter")
    state = waiter.get("_state") if waiter else None
    return waiter, state is not None and state.plain() == "PENDING"


def _trio_tasks(program: Program, frame: Frame) -> Iterator[StackView]:
    """`frame` may be that of `trio.run`."""

    def read(task: Value) -> StackView:
        name, coroutine = label(task.as_a(str, "name")), task.at("coro")
        view = StackView("task", name, task.address, programs_part(program.awaits(coroutine)), value=task)
        view.is_running = _is_running(program, coroutine)
        if progress := _wait_of(program, view.frames, partial(_progress_of, task)):
            view.loop, (view.steps, view.is_pending) = task.get("_runner"), progress
        elif not program.is_still:
            # A release of trio that doesn't count a task's steps says nothing of how busy it is.
            view.is_busy = not attempt(program.confirmed, lambda: task.get("_schedule_points") is None)
        return view

    def listed() -> list[Value]:
        return frame.needed("runner").at("tasks").items(_MOST) if frame.module() == "trio._core._run" else []

    return filter(None, (attempt(program.confirmed, partial(read, task)) for task in persistently(listed)))


def _progress_of(task: Value) -> tuple[int, bool]:
    """A trio task has a function that would abort its wait for as long as it waits."""
    return task.as_a(int, "_schedule_points"), task.get("_abort_func") is not None


def persistently(listed: Callable[[], list[Value]]) -> list[Value]:
    """A container that another thread is changing may be unreadable for a moment."""
    for _ in range(_ATTEMPTS):
        if (found := attempt(listed)) is not None:
            return found
    return []


def _greenlets(program: Program, threads: list[StackView], known: dict[int, _Known]) -> Iterator[StackView]:
    """Those that are suspended, and any that is running in place of a hub of gevent's."""

    def view(greenlet: Value, frames: list[Frame]) -> StackView:
        name = _greenlet_name(program, greenlet, known)
        return StackView("greenlet", name, greenlet.address, frames, value=greenlet)

    views: list[StackView] = []
    for greenlet, frames in program.greenlets():
        if frames := programs_part(frames):
            views.append(view(greenlet, frames))
            yield views[-1]
    hubs = hubs_among(views)
    for hub in hubs if len(views) > len(hubs) else ():
        ident, running = attempt(hub.as_a, int, "thread_ident"), attempt(program.running_greenlet, hub)
        thread = next((each for each in threads if each.id == ident), None)
        if thread and running and all(each.id != running.address for each in views):
            yield replace(view(running, thread.frames), loop=hub, is_running=True)


def hubs_among(stacks: list[StackView]) -> list[Value]:
    """gevent's event loops. Each is a greenlet too, and while it runs, its frames are its thread's."""
    outermost = (frame for stack in stacks for frame in stack.frames[:1])
    found = (attempt(frame.needed, "self") for frame in outermost if frame.routine.name == "Hub.run")
    return [*{each.address: each for each in found if each and each.is_a("gevent.Hub")}.values()]


def _greenlet_name(program: Program, greenlet: Value, known: dict[int, _Known]) -> str:
    thread = known.get(greenlet.address)
    if thread and not thread.value.is_a("threading._MainThread", "threading._DummyThread"):
        return thread.name
    name = attempt(program.confirmed, lambda: given.as_a(str) if (given := greenlet.stored("name")) else None)
    return label(name or f"{greenlet.cls.name}-{greenlet.address:x}")
