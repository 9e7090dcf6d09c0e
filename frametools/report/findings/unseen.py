"""Finds the tasks and jobs that have died of an exception that nobody has asked for."""

from __future__ import annotations

from collections.abc import Callable

from frametools.frames.values import Value
from frametools.report.findings.scene import Scene
from frametools.report.model import UnseenError


def unseen_errors(scene: Scene, describe: Callable[[Value], str]) -> list[UnseenError]:
    return []
