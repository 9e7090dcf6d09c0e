"""What each thread, task and greenlet is waiting for.

A thread's wait starts as the C call that it is in. The libraries' frames around that call then say what the
call is for: a lock inside `Condition.wait`, inside `Queue.get`, is a wait for an item.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import partial

from frametools.frames.values import Unreadable, attempt
from frametools.report.findings.scene import Scene
from frametools.report.findings.system_calls import SystemCalls
from frametools.report.findings.wait import Wait
from frametools.report.findings.waits import chores, streams  # noqa: F401 (They fill the table of rules.)
from frametools.report.findings.waits.greenlets import of_greenlet
from frametools.report.findings.waits.polls import polled_for
from frametools.report.findings.waits.pools import at_pools
from frametools.report.findings.waits.tasks import of_asyncio_task
from frametools.report.findings.waits.threads import of_thread
from frametools.report.findings.waits.trio import of_trio_task
from frametools.report.listing import StackView


def waits_in(scene: Scene, kernel: SystemCalls | None) -> Iterator[tuple[StackView, Wait | None]]:
    waits = {stack.id: wait for stack, wait in _each_by_itself(scene, kernel) if wait}
    for stack in [scene.stacks[each] for each, wait in waits.items() if wait.is_sleep]:
        if polling := attempt(polled_for, scene, stack):
            waits[stack.id] = polling
    with contextlib.suppress(Unreadable, TypeError):
        waits |= at_pools(scene, waits)
    return ((scene.stacks[stack], wait) for stack, wait in waits.items())


def _each_by_itself(scene: Scene, kernel: SystemCalls | None) -> Iterator[tuple[StackView, Wait | None]]:
    def of_task(task: StackView) -> Wait | None:
        with contextlib.suppress(TypeError):  # A call's argument may be of any type.
            return of_asyncio_task(scene, task) if task.waiter else of_trio_task(scene, task)
        return None

    greenlets = (each for each in scene.distinct_stacks if each.kind == "greenlet" and each.loop)
    for read, stacks in (partial(of_thread, kernel=kernel), scene.threads), (of_greenlet, greenlets):
        for stack in stacks:
            with contextlib.suppress(Unreadable, TypeError):
                yield stack, stack.frames[-1].confirmed(partial(read, scene, stack))
    yield from scene.program.each_confirmed(
        of_task, [each for each in scene.stacks.values() if each.is_pending]
    )
