"""Collects a report on every thread, task and greenlet of a program, whichever process that is."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Hashable
from functools import partial
from itertools import groupby

from frametools.bytecode.ahead import is_cleaning_up, swallows
from frametools.frames.values import attempt
from frametools.frames.views import Program
from frametools.native.system import unpatched
from frametools.report.findings.calls import function_called_by
from frametools.report.findings.diagnosis import Diagnosis
from frametools.report.findings.event_loops import turn_of
from frametools.report.findings.family import Family
from frametools.report.findings.members import FamilyMember, Neighbourhood
from frametools.report.findings.scene import Scene
from frametools.report.findings.unseen import failed_jobs, unseen_errors
from frametools.report.findings.wait import Wait
from frametools.report.listing import StackView, list_stacks
from frametools.report.model import Finding, FrameRecord, ProcessRecord, Report, Stack
from frametools.report.requests import request_in
from frametools.report.sources import Sources
from frametools.report.stacks import Summariser
from frametools.report.values.describing import UNREADABLE
from frametools.report.writers.grouping import alike

_KINDS = ("thread", "task", "greenlet")
_MOST_PROCESSES = 8  # The stacks of so many other processes are shown.
_SAMPLE = 32  # In a brief report, values are read for so many of the stacks that are at one place.


def report_on(
    program: Program, mask: bool, is_brief: bool = False, neighbourhood: Neighbourhood | None = None
) -> Report:
    """A brief report is for the writers that show alike stacks only once.

    Reports on related processes can share a neighbourhood, so that each process is read once for all.
    """
    with contextlib.ExitStack() as closer:

        def look(shared: Neighbourhood | None) -> _Survey:
            around = shared or closer.enter_context(Neighbourhood(program.pid))
            return _Survey(program, mask, is_brief, around)

        survey = program.steadily(partial(look, neighbourhood))
        findings = survey.diagnosis.findings()
        if survey.diagnosis.is_in_doubt and program.can_move:
            # A signal can wake a stuck thread for a moment, and a signal may be what asked for this report.
            survey = program.steadily(partial(look, None))
            findings = survey.diagnosis.findings()
        survey.add_findings(findings)
        survey.sample_each_group()
        return survey.summariser.finish(survey.report)


class _Survey:
    """One reading of the whole program."""

    def __init__(self, program: Program, mask: bool, is_brief: bool, neighbourhood: Neighbourhood) -> None:
        self.summariser = Summariser(program, mask, is_brief)
        self.report = Report("dump", pid=program.pid, python=program.python)
        self._samples: dict[Hashable, list[Stack]] | None = {} if is_brief else None
        threads, listed_at = program.threads(), unpatched.monotonic()
        pairs: list[tuple[StackView, Stack]] = []
        for are_threads, views in groupby(list_stacks(program, threads), lambda view: bool(view.thread)):
            if are_threads:
                pairs += self._threads([*views])
            else:
                pairs += ((each, self._stack(each)) for each in views)
        pairs.sort(key=lambda pair: _rank(pair[0]))
        self._scene = scene = Scene(program, [view for view, _ in pairs], self.summariser.sources)
        member = FamilyMember(program.pid, neighbourhood.system_calls(program), scene, threads, listed_at)
        self._family = Family(member, neighbourhood, self.summariser.secrets)
        self.diagnosis = Diagnosis(self._family, scene)
        for view, stack in pairs:
            self._add_wait(stack, view)
            if stack.has_values:
                stack.activity = _activity(scene, view, self._family.waits.get(view.id))
            if view.thread and (turn := turn_of(view)):
                task = scene.running_tasks.get(view.id)
                stack.turn = task.id if task else view.id, turn
        self.report.stacks = [stack for _, stack in pairs]
        self.report.notes = [*program.notes(), *member.notes()]
        self.report.unseen_errors = unseen_errors(scene, self.summariser.describe)

    def add_findings(self, findings: list[Finding]) -> None:
        self.report.findings, family, messages = findings, self._family, self.diagnosis.messages
        said = {each for finding in findings for each in finding.mentioned}
        if any(each.kind == "abandoned" for each in findings):
            self.report.unseen_errors += failed_jobs(self._scene, self.summariser.describe)
        trails: dict[Hashable, list[str]] = {}
        for stack in self.report.stacks:
            wait = family.waits.get(stack.id)
            if wait and not wait.is_routine and (wait.resource or wait.is_in_c):
                if (groups := tuple(family.ahead_of(stack.id))) not in trails:
                    trails[groups] = messages.briefly(messages.trail([stack.id], said), wait.what)
                stack.trail = trails[groups]
        others: dict[int, list[int]] = {}
        for key in (each for finding in findings for each in finding.other_stacks):
            others.setdefault(key.pid, []).append(key.id)
        self.report.processes = [
            self._other_process(pid, ids if number < _MOST_PROCESSES else [])
            for number, (pid, ids) in enumerate(others.items())
        ]

    def _other_process(self, pid: int, ids: list[int]) -> ProcessRecord:
        record, base = ProcessRecord(pid, self._family.command(pid), []), self._family.admit(pid) or 0
        if (scene := self._family.members[base].scene) and ids:
            summariser = self.summariser.for_other(scene.program)
            for view in [self._family.stacks[base + each] for each in dict.fromkeys(ids)][:_SAMPLE]:
                stack = Stack(
                    view.kind, view.name, view.id - base, summariser.frames(view.frames), process=pid
                )
                self._add_wait(stack, view)
                stack.helpers = ()
                record.stacks.append(stack)
        return record

    def _add_wait(self, stack: Stack, view: StackView) -> None:
        if (wait := self._family.waits.get(view.id)) is None:
            stack.calling = function_called_by(view.frames) if view.thread else None
            return
        stack.waiting_for = self.diagnosis.messages.waiting_for(wait)
        stack.is_idle, stack.is_loop, stack.is_blocked_in_c = wait.is_idle, wait.is_loop, wait.is_in_c
        is_main = view.thread is not None and view.thread.is_main
        stack.is_quiet = not is_main and (wait.is_sleep or (wait.is_internal and not wait.needs))
        if wait.needs and wait.lock is None and wait.resource is None:
            stack.helpers = [each for group in wait.needs for each in group]

    def sample_each_group(self) -> None:
        """A finding or a wait may set apart some stacks that were left without values."""
        if all(stack.has_values for stack in self.report.stacks):
            return
        for stacks in alike(self.report):
            if not any(stack.has_values for stack in stacks):
                for stack in stacks[:_SAMPLE]:
                    self._read_values(stack, self._scene.stacks[stack.id])

    def _threads(self, views: list[StackView]) -> list[tuple[StackView, Stack]]:
        """Those that are asleep are read together, which is far quicker beside one that runs."""
        summariser, crowds = self.summariser, dict[Hashable, list[StackView]]()
        for view in views:
            if view.thread and view.thread.activity is not None:
                crowds.setdefault(view.position(), []).append(view)
        asleep = [
            view for crowd in crowds.values() for view in crowd[: None if self._samples is None else _SAMPLE]
        ]
        read = summariser.program.read_together(lambda view: summariser.frames(view.frames), asleep)
        frames = {asleep[index].id: each for index, each in read.items()}
        return [(view, self._stack(view, frames.get(view.id))) for view in views]

    def _stack(self, view: StackView, frames: list[FrameRecord] | None = None) -> Stack:
        sample = [] if self._samples is None else self._samples.setdefault(view.position(), [])
        stack = Stack(view.kind, view.name, view.id, sample[0].frames if sample else [], has_values=False)
        stack.cancelled, stack.is_running = view.is_cancelled, view.is_running
        if view.thread:
            stack.holds_gil, stack.native_id = view.thread.holds_gil, view.thread.native_id
        if len(sample) < _SAMPLE:
            self._read_values(stack, view, frames)
            sample.append(stack)
        return stack

    def _read_values(self, stack: Stack, view: StackView, frames: list[FrameRecord] | None = None) -> None:
        stack.frames, stack.has_values = frames or self.summariser.frames(view.frames), True
        stack.request = request_in(view.frames)
        if view.is_cancelled:
            stack.swallows_cancellation = bool(attempt(_swallows_cancellation, view, self.summariser.sources))
        if view.thread:
            stack.moved = view.thread.has_moved()
        elif view.waiter:
            stack.awaiting, stack.moved = self._awaiting(view), view.has_run()
        else:
            stack.moved = view.is_busy

    def _awaiting(self, task: StackView) -> str | None:
        def read() -> str | None:
            waiter = task.value.get("_fut_waiter") if task.value else None
            is_same = waiter and task.waiter and waiter.address == task.waiter.address
            return self.summariser.describe(waiter) if waiter and is_same else UNREADABLE

        return attempt(self.summariser.program.confirmed, read) or UNREADABLE


def _swallows_cancellation(task: StackView, sources: Sources) -> bool:
    """Libraries catch it to raise it later, as a `TaskGroup` does once its tasks have ended.

    And code that is cleaning up may well catch the cancellation of a task that it has cancelled itself.
    """
    for frame in task.frames:
        lowered = frame.routine.blocks.lowered
        if is_cleaning_up(lowered, frame.offset):
            break
        is_own = not sources.is_library(frame.routine.filename)
        if is_own and swallows(lowered, frame.offset, ("CancelledError", "BaseException"), math.inf):
            return True
    return False


def _rank(view: StackView) -> tuple[int, int, str, int]:
    """Threads keep their order. The rest go by name, with Task-2 before Task-10."""
    return (0, 0, "", 0) if view.thread else (_KINDS.index(view.kind), len(view.name), view.name, view.id)


def _activity(scene: Scene, stack: StackView, wait: Wait | None) -> Hashable:
    """A task runs only when its thread does. One that sleeps hasn't run for as long as its timer stays."""
    if stack.loop and wait and wait.is_sleep:
        frame = stack.frames[-1]
        return attempt(frame.confirmed, lambda: frame.needed("h").as_a(float, "_when"))
    runner = scene.stacks[scene.thread_of(stack.loop) or stack.id].thread
    return runner.activity if runner else None
