"""What a loop that sleeps and tries again is waiting for. The kernel sees only the sleep."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from frametools.bytecode.expressions import Expression, is_path
from frametools.bytecode.polling import Poll, polls_around
from frametools.frames.paths import resolve
from frametools.frames.values import Value
from frametools.frames.views import Frame
from frametools.report.findings.resources import FileLock
from frametools.report.findings.scene import Scene
from frametools.report.findings.wait import FILE_LOCK, Wait
from frametools.report.findings.waits.outer import descriptor_of
from frametools.report.findings.waits.processes import for_pool_result, for_process, for_subprocess
from frametools.report.listing import StackView

# By the method that asks: its class, the attribute that has the answer, and the wait that it stands in for.
_QUESTIONS: dict[str, tuple[str, tuple[str, ...], Callable[[Scene, Value], Wait]]] = {
    "poll": ("subprocess.Popen", ("returncode",), for_subprocess),
    "is_alive": ("multiprocessing.BaseProcess", ("_popen", "returncode"), for_process),
    "ready": ("multiprocessing.ApplyResult", ("_event", "_flag"), for_pool_result),
}
_LOCKING = ("flock", "lockf")


def polled_for(scene: Scene, stack: StackView) -> Wait | None:
    """For a stack that sleeps. None unless its loop asks about just one thing."""
    if (frame := scene.programs_frame(stack)) is None:
        return None
    if (key := (frame.routine.address, frame.offset)) not in scene.polls:
        headers = [each.header for each in frame.loops()]
        polls = polls_around(frame.routine.blocks.lowered, frame.offset, headers)
        scene.polls[key] = [each for each in polls if each.method in (*_QUESTIONS, *_LOCKING)]
    waits = (scene.program.confirmed(partial(_wait_behind, scene, frame, each)) for each in scene.polls[key])
    found = list({wait.resource: wait for wait in waits if wait and wait.resource}.values())
    return replace(found[0], is_timed=True, is_polling=True) if len(found) == 1 else None


def _wait_behind(scene: Scene, frame: Frame, poll: Poll) -> Wait | None:
    if (owner := _value(poll.owner, frame)) is None:
        return None
    if poll.method in _QUESTIONS:
        kind, path, wait_for = _QUESTIONS[poll.method]
        if not owner.is_a(kind):
            return None
        answer = owner.get(*path)
        is_open = answer is None or (answer.is_a("bool") and not answer.as_a(bool))
        return wait_for(scene, owner) if is_open else None
    # A loop that goes on once it has the lock is only doing its job at intervals.
    return _for_lock(frame, poll) if poll.ends_the_loop and owner.is_a("module") else None


def _for_lock(frame: Frame, poll: Poll) -> Wait | None:
    """None unless the call is for the whole file, names the kind of lock, and fails if that is taken."""
    named = {each.value for each in frame.routine.blocks.uses.paths_on(poll.lines)}
    kinds = named & {"LOCK_EX", "LOCK_SH"}
    is_plain = "LOCK_NB" in named and len(kinds) == 1 and len(poll.arguments) == 2
    if not is_plain or (file := _value(poll.arguments[0], frame)) is None:
        return None
    lock = FileLock(descriptor_of(file), poll.method == "flock", is_exclusive="LOCK_EX" in kinds)
    return Wait(FILE_LOCK, is_internal=False, resource=lock)


def _value(path: Expression | None, frame: Frame) -> Value | None:
    """A file stands for its descriptor."""
    callee = path.value if path and path.kind == "call" else None
    if callee and (callee.kind, callee.value) == ("attribute", "fileno"):
        path = callee.args[0]
    return resolve(path, frame) if path and is_path(path) else None
