"""Waits for the standard library's locks, queues, threads and futures."""

from __future__ import annotations

from dataclasses import replace
from itertools import starmap

from frametools.frames.values import Value
from frametools.frames.views import Frame
from frametools.report.findings.calls import call_in_progress
from frametools.report.findings.holders import lock_of
from frametools.report.findings.scene import Scene
from frametools.report.findings.wait import Wait
from frametools.report.findings.waits.table import Rule, rule_for
from frametools.report.listing import StackView
from frametools.report.wording import label

FINISH_EACH = "Each item needs a call of task_done(), also when it is skipped or its handling raises."
LOCKS = ("_thread.lock", "_thread.RLock")
_SIGNALLED = {
    *(("threading", name) for name in ("Condition.wait", "Thread._wait_for_tstate_lock", "_shutdown")),
    *((module, "_ModuleLock.acquire") for module in ("importlib._bootstrap", "_frozen_importlib")),
    *(("gevent._threading", name) for name in ("_Condition.wait", "acquire_with_timeout")),
    ("trio._core._thread_cache", "WorkerThread._work"),
}


def awaits_news(stack: StackView) -> bool:
    """Whether the lock that it sleeps on is a private one, which whoever has news for it will release."""
    return any(starmap(stack.frames[-1].runs, _SIGNALLED))


def for_lock(scene: Scene, stack: StackView, lock: Value) -> Wait | None:
    """None if the lock is free, or is an RLock that this thread has."""
    state = lock.internals() if lock.cls.base in LOCKS else {"locked": lock.as_a(bool, "_locked")}
    if not (state["count"] if "count" in state else state["locked"] & 1):
        return None
    if state.get("owner") in (stack.id, 0):
        return None
    return _held(scene, stack, lock, state.get("owner"))


def for_owned(scene: Scene, stack: StackView, lock: Value, owner: int | None) -> Wait:
    """For a library's lock. An owner that isn't among the stacks may only be one that we didn't list."""
    return _held(scene, stack, lock, owner if owner in scene.stacks else None)


def _held(scene: Scene, stack: StackView, lock: Value, owner: int | None) -> Wait:
    """If the lock doesn't record its owner, the frames have to tell."""
    wait = Wait(scene.names.of(lock, stack, is_lock=True), lock=lock.address)
    if owner is None:
        claim = scene.holders.holder(lock)
        return replace(wait, needs=[frozenset({claim.stack.id})], claims=[claim]) if claim else wait
    claims = [claim for claim in scene.holders.claims(lock) if claim.stack.id == owner]
    return replace(wait, needs=[frozenset({owner})], claims=claims[:1])


def on(phrase: str, remedy: str = "") -> Rule:
    def rule(scene: Scene, stack: StackView, frame: Frame) -> Wait:
        subject = frame.needed("self")
        return Wait(phrase.format(scene.names.of(subject, stack)), subject=subject.address, remedy=remedy)

    return rule


def shared(rule: Rule) -> Rule:
    """All who wait for one lock have the same wait, so it is worked out once."""

    def once(scene: Scene, stack: StackView, frame: Frame) -> Wait | None:
        if (address := frame.needed("self").address) not in scene.lock_waits:
            scene.lock_waits[address] = rule(scene, stack, frame)
        return scene.lock_waits[address]

    return once


for _module in ("threading", "asyncio.locks"):
    rule_for(_module, "Event.wait")(on("{} to be set"))
    rule_for(_module, "Barrier.wait")(on("the others to reach {}"))
for _module in ("queue", "asyncio.queues"):
    rule_for(_module, "Queue.get")(on("an item from {}"))
    rule_for(_module, "Queue.put")(on("room in {}"))
    rule_for(_module, "Queue.join")(on("the work in {} to be done", FINISH_EACH))


@rule_for("threading", "Condition.wait")
@rule_for("asyncio.locks", "Condition.wait")
def _condition(scene: Scene, stack: StackView, frame: Frame) -> Wait | None:
    """A condition that the standard library uses for its own ends is left to the rule for its caller."""
    if frame is not stack.frames[-1]:  # It has been notified, and waits to get its lock back.
        return None
    callers = [each for each in stack.frames[:-1] if each.routine.name != "Condition.wait_for"]
    if callers and scene.program.is_standard(callers[-1].routine.filename):
        return None
    return Wait(f"a notification of {scene.names.of(frame.needed('self'), stack)}")


@rule_for("asyncio.locks", "Lock.acquire")
@shared
def _asyncio_lock(scene: Scene, stack: StackView, frame: Frame) -> Wait | None:
    return for_lock(scene, stack, lock_of(frame.needed("self")))


@rule_for("threading", "Semaphore.acquire")
@rule_for("asyncio.locks", "Semaphore.acquire")
@shared
def _semaphore(scene: Scene, stack: StackView, frame: Frame) -> Wait | None:
    semaphore = frame.needed("self")
    if semaphore.as_a(int, "_value"):
        return Wait(scene.names.of(semaphore, stack, is_lock=True))
    return for_permit(
        scene, stack, semaphore, semaphore.get("_initial_value") or semaphore.get("_bound_value")
    )


def for_permit(scene: Scene, stack: StackView, semaphore: Value, permits: Value | None) -> Wait:
    """Any one of its holders can end the wait. One without holders is a counter, which anyone may raise.

    Only a bounded semaphore says how many `permits` it has, and so how many holders there have to be.
    """
    wait, claims = Wait(scene.names.of(semaphore, stack, is_lock=True)), scene.holders.claims(semaphore)
    if not claims:
        return wait
    may_have_more = permits.plain() != len(claims) if permits else scene.holders.may_release_for_others
    if may_have_more:
        return wait
    return replace(wait, needs=[scene.holders.ids(semaphore)], lock=semaphore.address, claims=claims)


@rule_for("threading", "Thread.join")
def _join(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    thread = frame.needed("self")
    view = scene.stacks.get(thread.as_a(int, "_ident"))
    # Under gevent a thread is a greenlet, whose address is its ident.
    is_it = view and view.value and (view.kind == "greenlet" or view.value.address == thread.address)
    needs = [frozenset({view.id})] if view and is_it else []
    return Wait(f"thread {label(thread.as_a(str, '_name'))} to end", needs)


@rule_for("threading", "_shutdown")
def _shutdown(scene: Scene, stack: StackView, frame: Frame) -> Wait | None:
    if frame is not stack.frames[-1]:
        return None
    others = [each for each in scene.threads if each is not stack]
    needs = [frozenset({each.id}) for each in others if each.value and not each.value.as_a(bool, "_daemonic")]
    return Wait("the other threads to end", needs)


@rule_for("concurrent.futures.thread", "_worker")
@rule_for("multiprocessing.pool", "worker")
def _work(scene: Scene, stack: StackView, frame: Frame) -> Wait | None:
    """A worker is idle only if it asks its own queue for more. It may also call a job that is in C."""
    queue = frame.variable("work_queue") or frame.needed("inqueue")
    if inner := stack.frames[stack.frames.index(frame) + 1 :]:
        asked = inner[0].variable("self")
    else:
        asked = call.owner if (call := call_in_progress(frame)) else None
    return Wait("work", is_idle=True) if asked and asked.address == queue.address else None


@rule_for("importlib._bootstrap", "_ModuleLock.acquire")
@rule_for("_frozen_importlib", "_ModuleLock.acquire")
def _import(scene: Scene, stack: StackView, frame: Frame) -> Wait:
    lock = frame.needed("self")
    needs = [frozenset({owner.as_a(int)})] if (owner := lock.get("owner")) else []
    return Wait(f"the import of {label(lock.as_a(str, 'name'))}", needs, lock=lock.address if needs else None)
