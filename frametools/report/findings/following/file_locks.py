"""Follows a wait for a lock on a file to the processes that have it."""

from __future__ import annotations

import functools
import os
from dataclasses import replace

from frametools.outside.kernel.locks import GrantedLock, granted_locks, locks_in
from frametools.outside.kernel.processes import is_running
from frametools.report.findings.following.table import Waiter, follows
from frametools.report.findings.resources import DatabaseLock, FileLock
from frametools.report.findings.wait import Trouble, Wait
from frametools.report.wording import joined, label

_FIRST_PROCESS = 1
# SQLite locks these bytes of a database, and those of the `-shm` file beside one in WAL mode. A writer takes
# the first byte of a database when it only waits for the readers to finish.
_IN_DATABASE, _IN_SHARED_MEMORY = range(2**30, 2**30 + 512), range(120, 129)
_COMMIT = "Commit or roll back the other connection's transaction, and close its cursors."


@follows(FileLock)
def _file_lock(waiter: Waiter, wanted: FileLock) -> Wait:
    view, wait = waiter.view, waiter.wait
    path, file = _file(waiter, wanted.file)
    rivals = [
        lock
        for lock in _locks_on(waiter, file)
        if (lock.kind == "FLOCK") == wanted.is_flock
        and (lock.is_exclusive or wanted.is_exclusive)
        and (lock.kind, lock.pid) != ("POSIX", view.pid)
        and (wanted.span is None or _overlap(lock.span, wanted.span))
    ]
    holders = {lock: pids for lock in rivals if file and (pids := _holders(waiter, lock, path, file))}
    everyone = tuple(dict.fromkeys(pid for pids in holders.values() for pid in pids))
    if not everyone:
        return replace(wait, what=f"a lock on {label(path)}, whose holder is unknown") if path else wait
    # All of the rivals have to go. If the bytes aren't known, some may be none, so any one has to do.
    is_exact = wanted.is_flock or wanted.span is not None
    needs = [
        each for pids in (holders.values() if is_exact else [everyone]) for each in waiter.anyone_in(pids)
    ]
    return replace(
        wait,
        what=f"a lock on {label(path)}, held by {joined(waiter.titles(everyone))}",
        needs=needs,
        key=(path, wanted[1:]),
        trouble=Trouble("blocked", ""),
        still_holds=functools.partial(_are_granted, set(holders)),
    )


@follows(DatabaseLock)
def _database(waiter: Waiter, _: DatabaseLock) -> Wait:
    """Any of the process's databases in which another connection is writing may be the one."""
    view, phrases, everyone = waiter.view, [], dict[int, None]()
    descriptors = view.descriptors or {}
    for path, file in (_file(waiter, each[0]) for target, each in descriptors.items() if target[:1] == "/"):
        used = _IN_SHARED_MEMORY if path.endswith("-shm") else _IN_DATABASE
        locks = [lock for lock in _locks_on(waiter, file) if lock.kind == "POSIX" and lock.span.start in used]
        locks = [lock for lock in locks if file and _holders(waiter, lock, path, file)]
        writers = [lock for lock in locks if lock.is_exclusive]
        awaits_readers = any(
            (lock.pid, lock.span.start) == (view.pid, _IN_DATABASE.start) for lock in writers
        )
        pids = {lock.pid for lock in (locks if awaits_readers else writers)} - {view.pid}
        if writers and (pids or len(descriptors.get(path.removesuffix("-shm"), ())) > 1):
            who = joined(waiter.titles(tuple(sorted(pids)))) or "another connection of the same process"
            phrases.append(f"the database {label(path.removesuffix('-shm'))}, locked by {who}")
            everyone |= dict.fromkeys(sorted(pids))
    if not phrases:
        return waiter.wait
    leads = waiter.anyone_in(tuple(everyone)) if everyone else []
    return replace(waiter.wait, what=", or ".join(phrases), leads=leads, remedy=_COMMIT)


def _file(waiter: Waiter, file: int | str) -> tuple[str, os.stat_result | None]:
    view = waiter.view
    return (view.target_of(file), view.file_behind(file)) if isinstance(file, int) else view.file_at(file)


def _locks_on(waiter: Waiter, file: os.stat_result | None) -> list[GrantedLock]:
    """Some may be on a file of another device that has the same inode."""
    return [lock for lock in waiter.family.neighbourhood.locks if file and lock.inode == file.st_ino]


def _holders(waiter: Waiter, lock: GrantedLock, path: str, file: os.stat_result) -> tuple[int, ...]:
    """/proc/locks has the process that took a lock, which may have passed it on to its children and ended."""
    relatives = waiter.family.relatives

    def has_it(pid: int) -> bool:
        view = relatives.view(pid)
        return any(lock in locks_in(view.details_of(each)) for each in (view.descriptors or {}).get(path, ()))

    is_alive = lock.pid > 0 and is_running(lock.pid)
    top = lock.pid if is_alive else _FIRST_PROCESS
    candidates = (lock.pid,) if lock.kind == "POSIX" else relatives.with_open(path, top).pids
    # A holder that is hidden, or in another container, shows us no such path.
    return tuple(filter(has_it, candidates)) or (
        (lock.pid,) if is_alive and lock.device == file.st_dev else ()
    )


def _overlap(first: range, second: range) -> bool:
    return first.start < second.stop and second.start < first.stop


def _are_granted(locks: set[GrantedLock]) -> bool:
    return locks <= set(granted_locks())
