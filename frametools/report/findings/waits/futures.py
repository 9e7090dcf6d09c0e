"""Waits for `concurrent.futures`, whether threads or processes do the work."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from frametools.frames.values import Value
from frametools.frames.views import Frame
from frametools.report.findings.executors import is_unfinished
from frametools.report.findings.scene import Scene
from frametools.report.findings.wait import Wait
from frametools.report.findings.waits.table import rewording, rule_for
from frametools.report.listing import StackView
from frametools.report.wording import counted

_MOST = 2**20


@rule_for("concurrent.futures._base", "Future.result", "Future.exception")
def _future(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    return for_future(scene, frame.needed("self"))


def for_future(scene: Scene, future: Value) -> Wait:
    if job := scene.executors.job_of(future):
        return Wait("a future of a process pool", is_internal=False, subject=future.address, resource=job)
    needs = scene.executors.working_on(future)
    if needs and len(needs[0]) == 1:
        worker = scene.stacks[min(needs[0])]
        if worker.kind == "task" or future.as_a(str, "_state") == "RUNNING":
            return Wait(f"a future that {worker.name} is running", needs, subject=future.address)
    if needs:
        return Wait("a future that is still queued", needs, subject=future.address)
    return Wait("a future", is_internal=is_unfinished(future), subject=future.address)


@rule_for("concurrent.futures._base", "wait", "as_completed")
def _futures(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    futures = (frame.variable("not_done") or frame.needed("pending")).items(_MOST)
    futures = [each for each in futures if is_unfinished(each)]
    wait = for_several("future", [scene.executors.working_on(each) for each in futures], frame)
    if wait.needs or (job := next(filter(None, map(scene.executors.job_of, futures)), None)) is None:
        return wait
    job = job._replace(number=None) if futures[1:] else job
    return replace(wait, what=f"{wait.what} of a process pool", resource=job)


@rewording("threading", "Thread.join")
def _shutdown(scene: Scene, stack: StackView, frame: Frame, inner: Wait) -> Wait:
    """A process pool is shut down by joining its own thread, which ends once the last job has."""
    if (job := scene.executors.oldest_job_of(frame.needed("self"))) is None:
        return inner
    return replace(inner, what="a job of a closing process pool", needs=(), is_internal=False, resource=job)


def for_several(noun: str, needs: list[Sequence[frozenset[int]]], frame: Frame) -> Wait:
    """One of them is enough to end the wait, unless the frame's `return_when` asks for all."""
    if (when := frame.variable("return_when")) and when.plain() == "ALL_COMPLETED":
        return Wait(counted(len(needs), noun), all_of(needs), is_internal=all(needs))
    anyone = [frozenset().union(*all_of(needs))] if needs and all(needs) else []
    return Wait(f"one of {counted(len(needs), noun)}", anyone, is_internal=all(needs))


def all_of(needs: Iterable[Sequence[frozenset[int]]]) -> list[frozenset[int]]:
    return list(dict.fromkeys(group for each in needs for group in each))
