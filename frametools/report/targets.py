"""Reports on another process, and on those below it."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

from frametools.errors import UnreadableProcessError
from frametools.outside.images.process import Forbidden, ProcessImage
from frametools.outside.kernel.processes import family, is_hidden, is_running, process_of
from frametools.outside.program import OutsideProgram
from frametools.outside.symbols import NotPython, find_runtime
from frametools.report.collect import report_on
from frametools.report.findings.members import Neighbourhood
from frametools.report.history import History
from frametools.report.model import Report, Stack
from frametools.report.wording import joined

if TYPE_CHECKING:
    from frametools.outside.images.paused import Pages


_OF_A_WAIT = ("waiting_for", "trail", "is_idle", "is_loop", "is_quiet", "is_blocked_in_c")


class _Process:
    """One Python process, kept open from one report to the next."""

    def __init__(self, pid: int) -> None:
        with contextlib.ExitStack() as closer:
            self.image = closer.enter_context(ProcessImage(pid))
            self._program = OutsideProgram(self.image, find_runtime(self.image))
            self.close = closer.pop_all().close
        self._history = History()

    def report(self, mask: bool, pause: bool, is_brief: bool, native: bool, around: Neighbourhood) -> Report:
        def read() -> Report:
            return report_on(self._program, mask, is_brief, around)

        if not pause:
            return self._finish(read(), native)
        from frametools.outside.images.paused import CannotPause, Pages  # Only a pause needs ctypes.

        pages = Pages(self.image, native)
        rehearsal = self._program.rehearse(pages, read)
        try:
            report = self._program.paused(pages, read)
        except CannotPause as reason:
            rehearsal.notes.append(f"The process was read without a pause, since {reason}.")
            return self._finish(rehearsal, native)
        _add_what_lasts(report, rehearsal, pages.is_whole)
        return self._finish(report, native, pages)

    def _finish(self, report: Report, native: bool, pages: Pages | None = None) -> Report:
        _add_c_frames(report, self._program, native, pages)
        for other in report.processes:
            if any(each.frames and (native or each.is_blocked_in_c) for each in other.stacks):
                with contextlib.suppress(UnreadableProcessError), ProcessImage(other.pid) as image:
                    program = OutsideProgram(image, find_runtime(image))
                    program.steadily(program.threads)
                    _add_c_frames(Report("dump", stacks=[*other.stacks]), program, native)
        return self._history.compare(report)


def _add_c_frames(report: Report, program: OutsideProgram, native: bool, pages: Pages | None = None) -> None:
    if native or any(each.is_blocked_in_c for each in report.stacks):
        from frametools.report.c_frames import CFrameReader  # Most reports have no C frames.

        reader = CFrameReader(report, program, pages)
        if native:
            reader.add_all()
        reader.add_innermost()


def _add_what_lasts(report: Report, rehearsal: Report, is_of_one_moment: bool) -> None:
    """Only the running process can show that a wait lasts, or what the kernel has a thread blocked in."""
    parked = {each.id: each for each in rehearsal.stacks if not each.moved}
    for stack in report.stacks:
        if (before := parked.get(stack.id)) and _lines(before) == _lines(stack):
            # Here "moved" means that some of a stack was read after the pause, which matters only if it runs.
            stack.moved = False
            for name in _OF_A_WAIT:
                setattr(stack, name, getattr(before, name))
    # One moment does prove a deadlock.
    known = {each for finding in rehearsal.findings if finding.kind == "deadlock" for each in finding.stacks}
    deadlocks = (each for each in report.findings if each.kind == "deadlock" and is_of_one_moment)
    report.findings = [each for each in deadlocks if known.isdisjoint(each.stacks)] + rehearsal.findings
    report.processes = rehearsal.processes


def _lines(stack: Stack) -> list[object]:
    return [(frame.location, frame.variables) for frame in stack.frames]


class Target(contextlib.AbstractContextManager["Target"]):
    """The Python process that a pid stands for, or with `children`, that and all those below it."""

    def __init__(
        self,
        pid: int,
        *,
        children: bool = False,
        pause: bool = False,
        mask: bool = True,
        is_brief: bool = False,
        native: bool = False,
    ) -> None:
        pid = process_of(pid)
        self._pid, self._children, self._pause, self._mask = pid, children, pause, mask
        self._is_brief, self._native = is_brief, native
        self._open: dict[int, _Process] = {}
        self._notes: list[str] = []
        try:
            self._open[pid] = _Process(pid)
        except (NotPython, Forbidden) as refusal:
            # A shell is not Python, and `sudo` can't be read by the user who ran it. What they run may be.
            self._look_below(refusal)

    def __exit__(self, *exception: object) -> None:
        for process in self._open.values():
            process.close()

    def has_ended(self) -> bool:
        return all(process.image.has_ended() for process in self._open.values())

    def reports(self) -> list[Report]:
        """One for each process that is still running."""
        for pid in [pid for pid, process in self._open.items() if process.image.has_ended()]:
            self._open.pop(pid).close()
        parents = dict(family(self._pid)) if self._children else {}
        problems = [f"Left out: {each}." for each in self._attach(parents)]
        found = []
        with Neighbourhood(self._pid) as around:
            for pid, process in self._open.items():
                report = process.report(self._mask, self._pause, self._is_brief, self._native, around)
                if not process.image.has_ended():
                    found.append(dataclasses.replace(report, parent=parents.get(pid)))
        if found:
            found[0].notes += self._notes + problems
        return found

    def _attach(self, pids: dict[int, int]) -> Iterator[UnreadableProcessError]:
        """Opens those that are Python, and yields the refusals of those that may be."""
        for pid in pids:
            try:
                self._open[pid] = self._open.get(pid) or _Process(pid)
            except NotPython:
                continue
            except UnreadableProcessError as refusal:
                if is_running(pid) or is_hidden(pid):
                    yield refusal

    def _look_below(self, refusal: UnreadableProcessError) -> None:
        parents = dict(family(self._pid)[1:])
        problems = list(self._attach(parents))
        if not self._open:
            raise problems[0] if problems and isinstance(refusal, NotPython) else refusal
        if self._children:
            return
        # A program's own workers are not rivals to it.
        covered = set[int]()
        for pid, parent in parents.items():
            if parent in covered or parent in self._open:
                covered.add(pid)
        for pid in covered & self._open.keys():
            self._open.pop(pid).close()
        if len(self._open) > 1:
            self.__exit__()
            pids = joined([*map(str, self._open)])
            raise UnreadableProcessError(
                f"{refusal}, and has the Python processes {pids} below it: choose one, or use --children"
            )
        (only,) = self._open
        self._notes = [f"Process {self._pid} is a wrapper, so this is the Python below it, process {only}."]
