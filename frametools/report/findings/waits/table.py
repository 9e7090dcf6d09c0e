"""The rules that say what a wait in a library's function is for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from frametools.frames.views import Frame
from frametools.report.findings.scene import Scene
from frametools.report.findings.wait import Wait
from frametools.report.listing import StackView

Rule = Callable[[Scene, StackView, Frame], Wait | None]
# The one table of the waits in libraries, by qualified name and then by module.
_RULES: dict[str, dict[str, Rule]] = {}


def rule_for(module: str, *names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for name in names:
            _RULES.setdefault(name, {})[module] = rule
        return rule

    return register


def refined(scene: Scene, stack: StackView, wait: Wait) -> Wait:
    """The outermost of the libraries' frames around the wait has the last word."""
    for frame in reversed(stack.frames):
        if not scene.sources.is_library(frame.routine.filename):
            break
        if (key := (frame.routine.filename, frame.routine.name)) not in scene.rules:
            scene.rules[key] = _RULES[key[1]].get(frame.module()) if key[1] in _RULES else None
        if (rule := scene.rules[key]) and (found := rule(scene, stack, frame)):
            if wait.is_timed or not wait.is_internal:
                is_internal = found.is_internal and wait.is_internal
                found = replace(found, is_timed=found.is_timed or wait.is_timed, is_internal=is_internal)
            wait = found
    return wait
