"""Follows a wait for one of `multiprocessing`'s locks to its holder, in whichever process that is.

The semaphore itself doesn't know. But each process has an object for it, which counts how often that process
has taken it, and notes the thread.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from frametools.frames.values import Unreadable, Value, attempt
from frametools.frames.views import Frame
from frametools.report.findings.following.channels import follow_channels
from frametools.report.findings.following.table import Waiter, follows
from frametools.report.findings.holders import Evidence, managers_in
from frametools.report.findings.members import FamilyMember
from frametools.report.findings.resources import Channels, Gil, SharedLock
from frametools.report.findings.scene import Scene
from frametools.report.findings.wait import SHARED_LOCK, Trouble, Wait

_MOST_LOCKS = 4096
_PARTS = ("_rlock", "_wlock", "_lock", "_sem", "_cond")  # Where queues, conditions and events keep theirs.
_DIED = "A process has ended while it held the lock, which nothing releases then. Don't kill one that may."


class _Copy(NamedTuple):
    """One process's object for the semaphore."""

    base: int
    lock: Value
    times_taken: int
    owner: int
    permits: int


@follows(SharedLock)
def _shared_lock(waiter: Waiter, wanted: SharedLock) -> Wait:
    family, wait = waiter.family, waiter.wait
    scene, base = family.member_of(waiter.stack).scene, family.base_of(waiter.stack)
    if scene is None or (key := waiter.view.shared_at(wanted.address)) is None:
        return wait
    if (own := _copy_in(waiter, base, key)) and wait.what == SHARED_LOCK:
        if key not in family.lock_names:
            name = scene.names.of(own.lock, family.stacks[waiter.stack], is_lock=True)
            is_taken = name in family.lock_names.values()
            family.lock_names[key] = f"{name} #{len(family.lock_names) + 1}" if is_taken else name
        wait = replace(wait, what=family.lock_names[key])
    sharers = family.relatives.with_mapped(key[0], key[1], waiter.view)
    wait, copies = replace(wait, key=key), list[_Copy | None]()
    if own and own.permits == 1:
        if key not in family.lock_holders:
            family.lock_holders[key] = _search(waiter, sharers.pids, key)
        holder, copies = family.lock_holders[key]
        if holder:
            return _held(waiter._replace(wait=wait), wanted, holder)
    is_whole = bool(copies) and sharers.are_all and all(copies)
    if is_whole and not any(each.times_taken for each in copies if each) and _is_a_lock(own):
        return _without_holder(waiter, wait, sharers.pids)
    # Any of them may release it, and so may a new process that is still to open it.
    newcomers = (each for each in family.relatives.below(waiter.view.pid) if _is_python(waiter, each))
    anyone = waiter.anyone_in(tuple(dict.fromkeys([*sharers.pids, *newcomers])))
    return replace(wait, needs=anyone if sharers.are_all else [], leads=anyone)


def _search(
    waiter: Waiter, pids: tuple[int, ...], key: tuple[str, int, int]
) -> tuple[_Copy | None, list[_Copy | None]]:
    """The holder's copy or, if there is none, every process's."""
    family, copies = waiter.family, list[_Copy | None]()
    # Asking the kernel is far quicker than reading a process, and a holder is unlikely to be waiting too.
    for pid in sorted(pids, key=lambda each: family.relatives.view(each).call_of(each).name == "futex"):
        copies.append(copy := _copy_in(waiter, family.admit(pid), key))
        if copy and copy.times_taken > 0 and _is_holding(family.members[copy.base], copy):
            return copy, []
    return None, copies


def _held(waiter: Waiter, wanted: SharedLock, copy: _Copy) -> Wait:
    family, wait, holder = waiter.family, waiter.wait, copy.base + copy.owner
    if not wanted.is_a_queues:
        lock, is_taken = copy.base + copy.lock.address, functools.partial(_is_taken, copy.lock)
        return replace(wait, needs=[frozenset({holder})], lock=lock, still_holds=is_taken)
    # One that only waits for its turn at the pipe wants what the holder wants.
    theirs, view = family.waits.get(holder), family.member_of(holder).view
    if wait.is_routine or not (theirs and view and isinstance(theirs.resource, Channels)):
        return replace(wait, needs=[frozenset({holder})])
    return follow_channels(waiter._replace(view=view), theirs.resource)


def _without_holder(waiter: Waiter, wait: Wait, pids: tuple[int, ...]) -> Wait:
    """A thread that has just got it hasn't counted that yet. It is then awake, or wants the GIL."""
    family, [threads] = waiter.family, waiter.anyone_in(pids) or [frozenset()]
    waits = {each: family.waits.get(each) for each in threads}
    if any(each and isinstance(each.resource, Gil) for each in waits.values()):
        return wait
    rivals = tuple(
        each for each, theirs in waits.items() if theirs and isinstance(theirs.resource, SharedLock)
    )
    why = (
        "which no live process holds"
        if waiter.wait.what == SHARED_LOCK
        else "whose lock no live process holds"
    )
    trouble = Trouble("abandoned", why, rivals)
    what = "its next job" if wait.is_idle else wait.what
    return replace(wait, what=what, is_idle=False, trouble=trouble, remedy=_DIED)


def _is_taken(lock: Value) -> bool:
    return bool(attempt(lambda: lock.at("_semlock").internals()["count"] > 0))


def _is_a_lock(own: _Copy | None) -> bool:
    """A semaphore may have begun at zero, and then it is normal that nobody has taken it."""
    return own is not None and own.lock.is_a("multiprocessing.Lock", "multiprocessing.RLock")


def _is_holding(member: FamilyMember, copy: _Copy) -> bool:
    """Another process may be meant to release a plain lock, so the frames have to show a hold on it."""
    scene, stack = member.scene, member.stacks.get(copy.owner)
    if scene is None or stack is None:
        return False
    claims = (each for each in scene.holders.claims(copy.lock) if each.stack.id == stack.id)
    if copy.lock.is_a("multiprocessing.RLock") or any(
        each.evidence is not Evidence.LONE_CALL for each in claims
    ):
        return True
    standard = (each for each in stack.frames if each.module() == "multiprocessing.queues")
    return any(lock.address == copy.lock.address for frame in standard for lock in _locks_in(scene, frame))


def _copy_in(waiter: Waiter, base: int | None, key: tuple[str, int, int]) -> _Copy | None:
    member = None if base is None else waiter.family.members[base]
    if base is None or member is None or member.scene is None or member.view is None:
        return None
    for lock in _locks_of(member.scene):
        with contextlib.suppress(Unreadable):
            state = lock.at("_semlock").internals()
            if member.view.shared_at(state["address"]) == key:
                return _Copy(base, lock, state["count"], state["owner"], state["permits"])
    return None


def _locks_of(scene: Scene) -> Iterator[Value]:
    """Those that the frames refer to, and then those that were made in the process or before its fork."""
    for frame in (frame for thread in scene.threads for frame in reversed(thread.frames)):
        yield from attempt(list, _locks_in(scene, frame)) or ()
    with contextlib.suppress(Unreadable):
        if module := scene.program.module_tables()[0].lookup("multiprocessing.util"):
            for _, reference in module.at("_afterfork_registry", "data").entries(_MOST_LOCKS):
                if (found := reference.referent()) and found.is_a("multiprocessing.SemLock"):
                    yield found


def _locks_in(scene: Scene, frame: Frame) -> Iterator[Value]:
    variables = map(frame.variable, frame.names() if frame.routine.is_function else ())
    values = [*managers_in(scene.program, frame), *filter(None, variables)]
    for value in values:
        if value.is_a("multiprocessing.SemLock"):
            yield value
        elif any(key.startswith("multiprocessing.") for key in value.cls.keys) and len(values) < _MOST_LOCKS:
            values += filter(None, map(value.get, _PARTS))


def _is_python(waiter: Waiter, pid: int) -> bool:
    base = waiter.family.admit(pid) if waiter.family.relatives.view(pid).threads else None
    return base is not None and (
        waiter.family.members[base].scene is not None or "python" in waiter.family.command(pid)
    )
