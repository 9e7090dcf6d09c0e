"""The rules that say what a wait in a library's function is for."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace

from frametools.frames.values import Unreadable
from frametools.frames.views import Frame
from frametools.report.findings.scene import Scene
from frametools.report.findings.wait import Wait
from frametools.report.listing import StackView

# A rule makes a wait of its own, or gives None.
Rule = Callable[[Scene, StackView, Frame], Wait | None]
# A rewording changes the wait that the inner frames have made. It gives None if that wait is none of the
# library's, and then the frames further out have no say.
Rewording = Callable[[Scene, StackView, Frame, Wait], Wait | None]
# The one table of the waits in libraries, by qualified name and then by module or top-level package.
_RULES: dict[str, dict[str, list[Rewording]]] = {}


def rewording(module: str, *names: str) -> Callable[[Rewording], Rewording]:
    def register(change: Rewording) -> Rewording:
        for name in names:
            _RULES.setdefault(name, {}).setdefault(module, []).append(change)
        return change

    return register


def rule_for(module: str, *names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        def change(scene: Scene, stack: StackView, frame: Frame, inner: Wait) -> Wait:
            if (found := rule(scene, stack, frame)) is None:
                return inner
            if not inner.is_timed and inner.is_internal:
                return found
            resource = found.resource or (None if found.needs else inner.resource)
            is_timed, is_internal = found.is_timed or inner.is_timed, found.is_internal and inner.is_internal
            return replace(found, is_timed=is_timed, is_internal=is_internal, resource=resource)

        rewording(module, *names)(change)
        return rule

    return register


def reworded(phrase: str, remedy: str = "") -> Rewording:
    """Names the wait after the frame's `self`."""

    def change(scene: Scene, stack: StackView, frame: Frame, inner: Wait) -> Wait:
        subject = frame.needed("self")
        what = phrase.format(scene.names.of(subject, stack))
        return replace(inner, what=what, subject=subject.address, remedy=remedy or inner.remedy)

    return change


def called_by(frame: Frame, stack: StackView) -> str:
    """The name of the function that the frame has called, or "" if it is the innermost."""
    inner = stack.frames[stack.frames.index(frame) + 1 :]
    return inner[0].routine.name if inner else ""


def _changes_for(frame: Frame) -> list[Rewording]:
    if (homes := _RULES.get(frame.routine.name)) is None:
        return []
    return homes.get(module := frame.module()) or homes.get(module.partition(".")[0], [])


def refined(scene: Scene, stack: StackView, wait: Wait) -> Wait:
    """The outermost of the libraries' frames around the wait has the last word."""
    for frame in reversed(stack.frames):
        if (key := (frame.routine.filename, frame.routine.name)) not in scene.rules:
            scene.rules[key] = _changes_for(frame) if scene.sources.is_library(key[0]) else None
        if scene.rules[key] is None:
            break
        for change in scene.rules[key]:
            with contextlib.suppress(Unreadable):  # The library's insides aren't as expected.
                if (changed := change(scene, stack, frame, wait)) is None:
                    return wait
                wait = changed
    return wait
