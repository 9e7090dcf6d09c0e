"""Waits for a connection from a pool: SQLAlchemy's, urllib3's or httpcore's, which is httpx's.

Each is first read as a wait for the queue or the event inside the pool, and stays that if the pool can't be
read. They are looked at last, because whether a pool is in trouble depends on what all the others wait for.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import NamedTuple

from frametools.frames.values import Value, attempt
from frametools.report.findings.borrowers import Borrowers, Loan, frames_of, greenlet_of, in_use_by
from frametools.report.findings.endings import Endings
from frametools.report.findings.names import outside_the_standard_library
from frametools.report.findings.scene import Scene, file_and_line
from frametools.report.findings.wait import Trouble, Wait
from frametools.report.listing import StackView
from frametools.report.wording import some_of

_NESTED = "Give a connection back before asking for another, or use the one that you have."
_CLOSE_RESPONSES = "Close each streamed response, or read it to its end, as a `with` block does."
_CLOSE_CONNECTIONS = "Close each connection and session, as a `with` block does."


class _PoolKind(NamedTuple):
    package: str
    waits_in: str  # How the name of the function that it calls to wait ends.
    size: Callable[[Value], int | None]
    remedy: str  # For connections that were never given back.


def _size_of_queue(pool: Value) -> int | None:
    """gevent's queue, which may have taken the place of the standard one, keeps its size in C."""
    queue = pool.at("pool")
    return None if queue.is_a("gevent.SimpleQueue", "gevent.Queue") else queue.as_a(int, "maxsize")


_HTTPCORE = _PoolKind(
    "httpcore", ".wait_for_connection", lambda pool: pool.as_a(int, "_max_connections"), _CLOSE_RESPONSES
)
# By the method of a pool's that asks for a connection.
_KINDS = {
    "QueuePool._do_get": _PoolKind(
        "sqlalchemy",
        ".get",
        lambda pool: pool.as_a(int, "_pool", "maxsize") + pool.as_a(int, "_max_overflow"),
        _CLOSE_CONNECTIONS,
    ),
    "HTTPConnectionPool._get_conn": _PoolKind("urllib3", ".get", _size_of_queue, _CLOSE_RESPONSES),
    "ConnectionPool.handle_request": _HTTPCORE,
    "AsyncConnectionPool.handle_async_request": _HTTPCORE,
}


class _Pool(NamedTuple):
    address: int
    size: int | None
    kind: _PoolKind


def at_pools(scene: Scene, waits: dict[int, Wait]) -> dict[int, Wait]:
    """By a stack's id, a better wait for each of those that are for a connection."""
    queues: dict[_Pool, list[StackView]] = {}
    for stack in (
        scene.stacks[each] for each, wait in waits.items() if wait.lock is None and not wait.is_sleep
    ):
        for frame in stack.frames:
            if frame.routine.name in _KINDS or frame.routine.name == "greenlet_spawn":
                if pool := attempt(scene.program.confirmed, partial(_pool_awaited_by, scene, stack)):
                    queues.setdefault(pool, []).append(stack)
                break
    if not queues:
        return {}
    helpers = {each.id for stack in scene.stacks.values() if (each := greenlet_of(scene, stack))}
    waiting = {each.id for waiters in queues.values() for each in waiters}
    stacks = [each for each in scene.distinct_stacks if each.id not in helpers]
    borrowers = Borrowers(scene, sorted(stacks, key=lambda each: each.id in waiting))
    bystanders = {each.id for each in stacks if _may_have_one(scene, each, waits, borrowers)}
    endings, found = Endings(scene, waits), dict[int, Wait]()
    for pool, waiters in queues.items():
        timed = {each.id for each in waiters if waits[each.id].is_timed or endings.has_timeout(each)}
        wait = _for_pool(pool, waiters, timed, borrowers, bystanders)
        found |= {each.id: replace(wait, is_timed=each.id in timed) for each in waiters}
    return found


def _pool_awaited_by(scene: Scene, stack: StackView) -> _Pool | None:
    frames = frames_of(scene, stack)
    for frame, inner in zip_longest(frames, frames[1:]):
        if (kind := _KINDS.get(frame.routine.name)) is None:
            continue
        # gevent's queue has no frames.
        is_waiting = inner.routine.name.endswith(kind.waits_in) if inner else stack.kind == "greenlet"
        if is_waiting and not in_use_by(frame) and frame.module().startswith(kind.package):
            pool = frame.needed("self")
            return _Pool(pool.address, kind.size(pool), kind)
    return None


def _may_have_one(scene: Scene, stack: StackView, waits: Mapping[int, Wait], borrowers: Borrowers) -> bool:
    """Whether the stack may yet give back a connection although it wasn't seen to have one.

    The main thread outlives whatever work it started, so it is let off while it waits for another thread.
    """
    wait = waits.get(stack.id)
    if wait and (wait.is_idle or (wait.needs and wait.lock is None)):
        return False
    is_suspect = any(stack.id in each for each in borrowers.suspects.values())
    if is_suspect or any(each.routine.name == "Timer.run" for each in stack.frames):
        return True
    if stack.thread is None:  # Every server has tasks of its own, which last as long as it does.
        return scene.programs_frame(stack) is not None
    is_parked = wait is not None and wait.is_internal and not wait.is_timed
    is_let_off = (stack.thread.is_main and is_parked) or stack.id in scene.loop_threads
    return not is_let_off and bool(outside_the_standard_library(scene.program, stack))


def _for_pool(
    pool: _Pool, waiters: list[StackView], timed: set[int], borrowers: Borrowers, bystanders: set[int]
) -> Wait:
    moved = {each.id for each in waiters if each.has_run()}  # What they have now, they may have got since.
    found = borrowers.loans.get(pool.address, {}).values()
    loans = [*filter(None, ([loan for loan in ways if loan.stack.id not in moved] for ways in found))]
    holders = frozenset(loan.stack.id for ways in loans for loan in ways)
    name = f"a connection from {pool.kind.package}'s pool"
    if pool.size is None:
        return Wait(f"{name} (held by {_names(loans)})" if loans else name, shields=True)
    waiting, missing = {each.id for each in waiters}, pool.size - len(loans)
    # A connection in a `with` block is surely that stack's. So is one in a variable, unless it has
    # been handed on. To say more than that, there must be nobody else who could have one.
    farthest = max((min(loan.distance for loan in ways) for ways in loans), default=0)
    others = borrowers.suspects.get(pool.address, set()) if farthest == 0 and not missing else bystanders
    is_sure = (farthest < 0 and not missing) or (
        borrowers.is_complete and missing >= 0 and others <= waiting | holders and not moved
    )
    parts = [f"held by {_names(loans)}"] if loans else []
    if missing > 0:
        count = f"{missing:,} " if loans else ""
        parts.append(
            f"{count}held by no running stack"
            if is_sure
            else f"{count}leaked, or kept where no stack shows it"
        )
    what = f"{name} of {pool.size:,} ({'; '.join(parts)})"
    wait = Wait(what, shields=True)
    if not is_sure:
        return wait
    if not holders:
        return replace(
            wait,
            trouble=Trouble("abandoned", "and nothing is left to give one back"),
            remedy=pool.kind.remedy,
        )
    wait.needs = [holders]
    if holders <= waiting:
        wait.remedy = pool.kind.remedy if missing or farthest > 0 else _NESTED
        if not timed.isdisjoint(holders):  # Without a timeout it is a deadlock.
            wait.trouble = Trouble("blocked", "and all who hold one are waiting for another", tuple(holders))
    return wait


def _names(loans: list[list[Loan]]) -> str:
    """Of those who can get at a connection, the nearest have it."""
    places: dict[str, Counter[str]] = {}
    for ways in loans:
        least = min(loan.distance for loan in ways)
        for loan in {each.stack.id: each for each in reversed(ways) if each.distance == least}.values():
            places.setdefault(file_and_line(loan.location), Counter())[loan.stack.name] += 1
    parts = []
    for place, counts in sorted(places.items()):
        names = [name if n == 1 else f"{name} {n:,} times" for name, n in sorted(counts.items())]
        parts.append(f"{some_of(names)} at {place}")
    return some_of(parts)
