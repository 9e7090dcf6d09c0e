"""Collects a report on every thread, task and greenlet of a program, whichever process that is."""

from __future__ import annotations

import time
from collections.abc import Hashable
from functools import partial
from itertools import pairwise

from frametools.frames.values import attempt
from frametools.frames.views import Frame, Program
from frametools.report.findings.diagnosis import Diagnosis
from frametools.report.findings.scene import Scene
from frametools.report.listing import StackView, list_stacks
from frametools.report.model import Report, Stack
from frametools.report.stacks import Summariser
from frametools.report.values.describing import UNREADABLE

_KINDS = ("thread", "task", "greenlet")


def report_on(program: Program, mask: bool) -> Report:
    survey = program.steadily(lambda: _Survey(program, mask))
    findings = survey.diagnosis.findings()
    if survey.diagnosis.is_in_doubt and program.can_move:
        # A signal can wake a stuck thread for a moment, and a signal may be what asked for this report.
        survey = program.steadily(lambda: _Survey(program, mask))
        findings = survey.diagnosis.findings()
    survey.report.findings = findings
    return survey.summariser.finish(survey.report)


class _Survey:
    """One reading of the whole program."""

    def __init__(self, program: Program, mask: bool) -> None:
        self.summariser = Summariser(program, mask)
        self.report = Report("dump", pid=program.pid, python=program.python)
        threads, listed_at = program.threads(), time.monotonic()
        pairs = [(view, self._stack(view)) for view in list_stacks(program, threads)]
        pairs.sort(key=lambda pair: _rank(pair[0]))
        scene = Scene(program, [view for view, _ in pairs], self.summariser.sources)
        self.diagnosis = Diagnosis(scene, {thread.ident for thread in threads}, listed_at)
        for view, stack in pairs:
            if wait := self.diagnosis.waits.get(view.id):
                stack.waiting_for, stack.is_idle = self.diagnosis.messages.waiting_for(wait), wait.is_idle
            if view.thread and (turn := _turn(view)):
                task = scene.running_tasks.get(view.id)
                stack.turn = task.id if task else view.id, turn
        self.report.stacks, self.report.notes = [stack for _, stack in pairs], program.notes()

    def _stack(self, view: StackView) -> Stack:
        stack = Stack(view.kind, view.name, view.id, self.summariser.frames(view.frames))
        if view.thread:
            stack.holds_gil, stack.moved = view.thread.holds_gil, view.thread.has_moved()
            stack.native_id = view.thread.native_id
        elif view.waiter:
            stack.awaiting, stack.moved = self._awaiting(view), view.has_run()
        return stack

    def _awaiting(self, task: StackView) -> str | None:
        def read() -> str | None:
            waiter = task.value.get("_fut_waiter") if task.value else None
            is_same = waiter and task.waiter and waiter.address == task.waiter.address
            return self.summariser.describe(waiter) if waiter and is_same else UNREADABLE

        return attempt(self.summariser.program.confirmed, read) or UNREADABLE


def _rank(view: StackView) -> tuple[int, int, str, int]:
    """Threads keep their order. The rest go by name, with Task-2 before Task-10."""
    return (0, 0, "", 0) if view.thread else (_KINDS.index(view.kind), len(view.name), view.name, view.id)


def _turn(thread: StackView) -> Hashable:
    """What tells this turn of an event loop from every other, if the thread is in one of its callbacks."""

    def read(frame: Frame) -> Hashable:
        return frame.needed("end_time").plain(), frame.needed("handle").address

    for frame, inner in reversed([*pairwise(thread.frames)]):
        if (frame.routine.name, inner.routine.name) == ("BaseEventLoop._run_once", "Handle._run"):
            return attempt(frame.confirmed, partial(read, frame))
    return None
