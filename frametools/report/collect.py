"""Collects a report on every thread, task and greenlet of a program, whichever process that is."""

from __future__ import annotations

from collections.abc import Hashable

from frametools.frames.values import attempt
from frametools.frames.views import Program
from frametools.native.system import unpatched
from frametools.report.findings.diagnosis import Diagnosis
from frametools.report.findings.event_loops import turn_of
from frametools.report.findings.scene import Scene
from frametools.report.findings.unseen import unseen_errors
from frametools.report.findings.wait import Wait
from frametools.report.listing import StackView, list_stacks
from frametools.report.model import Report, Stack
from frametools.report.requests import request_in
from frametools.report.stacks import Summariser
from frametools.report.values.describing import UNREADABLE
from frametools.report.writers.grouping import alike

_KINDS = ("thread", "task", "greenlet")
_SAMPLE = 32  # In a brief report, values are read for so many of the stacks that are at one place.


def report_on(program: Program, mask: bool, is_brief: bool = False) -> Report:
    """A brief report is for the writers that show alike stacks only once."""
    survey = program.steadily(lambda: _Survey(program, mask, is_brief))
    findings = survey.diagnosis.findings()
    if survey.diagnosis.is_in_doubt and program.can_move:
        # A signal can wake a stuck thread for a moment, and a signal may be what asked for this report.
        survey = program.steadily(lambda: _Survey(program, mask, is_brief))
        findings = survey.diagnosis.findings()
    survey.report.findings = findings
    survey.sample_each_group()
    return survey.summariser.finish(survey.report)


class _Survey:
    """One reading of the whole program."""

    def __init__(self, program: Program, mask: bool, is_brief: bool) -> None:
        self.summariser = Summariser(program, mask)
        self.report = Report("dump", pid=program.pid, python=program.python)
        self._samples: dict[Hashable, list[Stack]] | None = {} if is_brief else None
        threads, listed_at = program.threads(), unpatched.monotonic()
        pairs = [(view, self._stack(view)) for view in list_stacks(program, threads)]
        pairs.sort(key=lambda pair: _rank(pair[0]))
        self._scene = scene = Scene(program, [view for view, _ in pairs], self.summariser.sources)
        self.diagnosis = Diagnosis(scene, {thread.ident for thread in threads}, listed_at)
        for view, stack in pairs:
            if wait := self.diagnosis.waits.get(view.id):
                stack.waiting_for, stack.is_idle = self.diagnosis.messages.waiting_for(wait), wait.is_idle
            if stack.has_values:
                stack.activity = _activity(scene, view, wait)
                stack.helpers = (
                    [each for group in wait.needs for each in group] if wait and not wait.lock else ()
                )
            if view.thread and (turn := turn_of(view)):
                task = scene.running_tasks.get(view.id)
                stack.turn = task.id if task else view.id, turn
        self.report.stacks, self.report.notes = [stack for _, stack in pairs], program.notes()
        self.report.unseen_errors = unseen_errors(scene, self.summariser.describe)

    def sample_each_group(self) -> None:
        """A finding or a wait may set apart some stacks that were left without values."""
        if all(stack.has_values for stack in self.report.stacks):
            return
        for stacks in alike(self.report):
            if not any(stack.has_values for stack in stacks):
                for stack in stacks[:_SAMPLE]:
                    self._read_values(stack, self._scene.stacks[stack.id])

    def _stack(self, view: StackView) -> Stack:
        sample = [] if self._samples is None else self._samples.setdefault(view.position(), [])
        stack = Stack(view.kind, view.name, view.id, sample[0].frames if sample else [], has_values=False)
        stack.cancelled = view.is_cancelled
        if view.thread:
            stack.holds_gil, stack.native_id = view.thread.holds_gil, view.thread.native_id
        if len(sample) < _SAMPLE:
            self._read_values(stack, view)
            sample.append(stack)
        return stack

    def _read_values(self, stack: Stack, view: StackView) -> None:
        stack.frames, stack.has_values = self.summariser.frames(view.frames), True
        stack.request = request_in(view.frames)
        if view.thread:
            stack.moved = view.thread.has_moved()
        elif view.waiter:
            stack.awaiting, stack.moved = self._awaiting(view), view.has_run()

    def _awaiting(self, task: StackView) -> str | None:
        def read() -> str | None:
            waiter = task.value.get("_fut_waiter") if task.value else None
            is_same = waiter and task.waiter and waiter.address == task.waiter.address
            return self.summariser.describe(waiter) if waiter and is_same else UNREADABLE

        return attempt(self.summariser.program.confirmed, read) or UNREADABLE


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
