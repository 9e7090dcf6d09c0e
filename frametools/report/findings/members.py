"""The processes that a diagnosis takes in. Each is read once, and only when a wait leads to it."""

from __future__ import annotations

import contextlib
import functools
import os
from dataclasses import replace

from frametools.errors import UnreadableProcessError
from frametools.frames.views import Program, Thread, has_changed
from frametools.native.system import DEPUTY_NAME, unpatched
from frametools.outside.images.process import ProcessImage
from frametools.outside.kernel import files
from frametools.outside.kernel.locks import GrantedLock, granted_locks
from frametools.outside.kernel.relatives import Relatives
from frametools.outside.kernel.sockets import Sockets
from frametools.outside.kernel.view import SIGCHLD, KernelView
from frametools.outside.program import OutsideProgram
from frametools.outside.symbols import find_runtime
from frametools.report.findings.scene import Scene
from frametools.report.findings.system_calls import PARKED, RUNNING, SystemCalls
from frametools.report.findings.wait import Wait
from frametools.report.findings.waits import waits_in
from frametools.report.findings.ways_out import WaysOut
from frametools.report.listing import StackView, list_stacks
from frametools.report.sources import Sources
from frametools.report.wording import label

_MOST_PROCESSES = 512
_SPARE_DESCRIPTORS = 32  # Each process that is read keeps one open, and its files need some for a moment.
_UNTOLD = "The kernel doesn't say what the threads are blocked in, so a wait in C code is unknown."


class FamilyMember:
    """One process, and what its stacks wait for. The ids here are the process's own."""

    def __init__(
        self,
        pid: int,
        kernel: SystemCalls | None,
        scene: Scene | None,
        threads: list[Thread],
        listed_at: float,
    ) -> None:
        """It has no scene unless it can be read as Python. `threads` has even those that a report omits."""
        self.pid, self.kernel, self.scene, self.listed_at = pid, kernel, scene, listed_at
        self.stacks: dict[int, StackView] = dict(scene.stacks) if scene else {}
        self.waits: dict[int, Wait] = {}
        self._threads, self.has_all_threads = threads, not (scene and scene.program.notes())
        if scene:
            idents = {thread.ident for thread in threads}
            waits = waits_in(scene, kernel)
            self.waits = {stack.id: self._with_owner_checked(wait, idents) for stack, wait in waits if wait}
            self.ways_out = WaysOut(scene, self.waits)
            self.ways_out.endings.mark_timeouts()
            self.waits = dict(self.waits)  # That table is for the scene's stacks alone.
        others = self._other_threads()
        self.threads = [*(scene.threads if scene else ()), *others]  # The main one comes first.
        self.threads.sort(key=lambda each: not (each.thread and each.thread.is_main))
        self.has_all_threads &= bool(self.threads)
        # These are the workers of C libraries in a Python process, while they have nothing to do.
        parked = (each.id for each in others if each.id in self.waits and self.waits[each.id].what == PARKED)
        self.parked_in_c = set(parked if scene else ())

    @property
    def view(self) -> KernelView | None:
        return self.kernel.view if self.kernel else None

    @functools.cached_property
    def tasks_of_loops(self) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        for task in self.stacks.values():
            if self.scene and (thread := self.scene.thread_of(task.loop)):
                found.setdefault(thread, []).append(task.id)
        return found

    @functools.cached_property
    def handled_signals(self) -> set[int]:
        """Python catches a few for itself, so only the program's handlers count, and libev's for children."""
        caught = self.view.caught_signals if self.view else set()
        if self.scene is None:
            return caught
        return {number for number, _ in self.ways_out.signal_handlers} | (caught & {SIGCHLD})

    def notes(self) -> list[str]:
        return [_UNTOLD] if self.kernel and self.kernel.is_untold else []

    def thread_known_as(self, inner: int) -> StackView | None:
        """The thread that has that id of the kernel's."""
        kernel = self.kernel
        outer = kernel.view.threads.get(inner) if kernel else None
        found = (
            each for each in self.threads if kernel and each.thread and kernel.outer_id(each.thread) == outer
        )
        return next(found, None) if outer else None

    def actors(self, is_seen_from_outside: bool) -> list[int]:
        """The threads that may do something for a waiter.

        A C library's workers stay parked until Python code calls the library, so they do nothing for another
        process that the Python threads wouldn't.
        """
        threads = (
            each.id for each in self.threads if not (is_seen_from_outside and each.id in self.parked_in_c)
        )
        return [each for each in threads if each not in self.waits or not self.waits[each].is_bystander]

    def _with_owner_checked(self, wait: Wait, idents: set[int]) -> Wait:
        """A lock's owner may be none of the stacks: a thread that has exited, or one that we can't see."""
        if wait.lock is None or not wait.needs or wait.needs[0] <= self.stacks.keys():
            return wait
        has_exited = wait.needs[0].isdisjoint(idents) and self.has_all_threads
        return replace(wait, needs=[frozenset()] if has_exited else [])

    def _other_threads(self) -> list[StackView]:
        """Those that run no Python code. The ones that make reports, and their deputy, are left out."""
        if (kernel := self.kernel) is None:
            return []
        view, found = kernel.view, []
        known = {kernel.outer_id(each) for each in self._threads if each.frames or each.is_interrupted}
        gil = next((each.gil for each in self._threads), range(0))
        for inner, outer in view.threads.items():
            if outer in known or outer == getattr(files.opener(), "thread", None):
                continue
            name = label(view.status_of(outer).get("Name", "unnamed"))
            if name == DEPUTY_NAME:
                continue
            activity = functools.partial(view.activity, outer)
            thread = Thread(outer, [], None, inner, holds_gil=False, gil=gil, activity=activity())
            thread.has_run = functools.partial(has_changed, activity, thread.activity)
            found.append(self.stacks.setdefault(outer, StackView("thread", name, outer, [], thread)))
            if (wait := kernel.wait_of(thread)) is not RUNNING:
                is_timed = not (self.scene or wait.is_timed) and view.may_have_timers
                self.waits[outer] = replace(wait, is_timed=True, ended_by="a timer") if is_timed else wait
        # One of them may have started another just before it blocked.
        self.has_all_threads &= not found or KernelView(self.pid).threads == view.threads
        return found


class Neighbourhood(contextlib.ExitStack):
    """All that has been read of the processes around one. Leaving it closes their memory."""

    def __init__(self, pid: int) -> None:
        super().__init__()
        self.relatives = Relatives(KernelView(pid))
        self._members: dict[int, FamilyMember] = {}
        self._sockets: dict[str, Sockets] = {}

    def system_calls(self, program: Program) -> SystemCalls | None:
        """None for a core, during a pause, and where there is no /proc or it is another container's."""
        if not program.can_move or files.link("/proc/self") != str(unpatched.system.getpid()):
            return None
        return SystemCalls(KernelView(program.pid), self._image(program.pid))

    def member(self, pid: int) -> FamilyMember | None:
        most = min(_MOST_PROCESSES, os.sysconf("SC_OPEN_MAX") - _SPARE_DESCRIPTORS)
        if pid not in self._members and len(self._members) < most:
            self._members[pid] = self._read(pid)
        return self._members.get(pid)

    def sockets(self, view: KernelView) -> Sockets:
        return self._sockets.setdefault(files.link(f"{view.folder}/ns/net"), Sockets(view.folder))

    @functools.cached_property
    def locks(self) -> list[GrantedLock]:
        return granted_locks()

    def _image(self, pid: int) -> ProcessImage | None:
        with contextlib.suppress(UnreadableProcessError):
            return self.enter_context(ProcessImage(pid))
        return None

    def _read(self, pid: int) -> FamilyMember:
        # We are running, and what our other threads wait for is not the target's affair.
        if pid == os.getpid():
            return FamilyMember(pid, None, None, [], unpatched.monotonic())
        image = self._image(pid)

        def read(program: Program) -> FamilyMember:
            threads, listed_at = program.threads(), unpatched.monotonic()
            scene = Scene(program, list(list_stacks(program, threads)), Sources(program))
            return FamilyMember(pid, SystemCalls(KernelView(pid), image), scene, threads, listed_at)

        with contextlib.suppress(UnreadableProcessError):
            if image:
                program = OutsideProgram(image, find_runtime(image, is_thorough=False))
                return program.steadily(functools.partial(read, program))
        return FamilyMember(pid, SystemCalls(KernelView(pid), image), None, [], unpatched.monotonic())
