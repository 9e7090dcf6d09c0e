"""What each thread and task is waiting for.

A thread's wait starts as the C call that it is in. The libraries' frames around that call then say what the
call is for: a lock inside `Condition.wait`, inside `Queue.get`, is a wait for an item.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import partial

from frametools.frames.values import Unreadable
from frametools.report.findings.scene import Scene
from frametools.report.findings.system_calls import SystemCalls
from frametools.report.findings.wait import Wait
from frametools.report.findings.waits import chores, processes, streams  # noqa: F401 (They fill the table of rules.)
from frametools.report.findings.waits.tasks import of_asyncio_task
from frametools.report.findings.waits.threads import of_thread
from frametools.report.listing import StackView


def waits_in(scene: Scene, kernel: SystemCalls | None) -> Iterator[tuple[StackView, Wait | None]]:
    def of_task(task: StackView) -> Wait | None:
        with contextlib.suppress(TypeError):  # A call's argument may be of any type.
            return of_asyncio_task(scene, task)
        return None

    for thread in scene.threads:
        with contextlib.suppress(Unreadable, TypeError):
            yield thread, thread.frames[-1].confirmed(partial(of_thread, scene, thread, kernel))
    yield from scene.program.each_confirmed(of_task, [each for each in scene.stacks.values() if each.waiter])
