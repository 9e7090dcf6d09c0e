"""Waits in `subprocess` and `multiprocessing`."""

from __future__ import annotations

from frametools.frames.views import Frame
from frametools.report.findings.scene import Scene
from frametools.report.findings.wait import Wait
from frametools.report.findings.waits.table import rule_for
from frametools.report.listing import StackView


@rule_for("subprocess", "Popen.wait", "Popen.communicate")
def _subprocess(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    return Wait(f"subprocess {frame.needed('self').as_a(int, 'pid')}", is_internal=False)


@rule_for("multiprocessing.process", "BaseProcess.join")
def _process(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    return Wait(f"subprocess {frame.needed('self').as_a(int, '_popen', 'pid')}", is_internal=False)


@rule_for("multiprocessing.pool", "ApplyResult.wait")
def _pool(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    return Wait("a result from a pool", is_internal=False)
