"""What a wait may be for, beyond the Python objects of its own process. `following/` has a rule for each."""

from __future__ import annotations

from typing import NamedTuple


class Channels(NamedTuple):
    """Pipes, sockets and the like, by their descriptors. The wait ends when any one of them is ready."""

    to_read: tuple[int, ...] = ()
    to_write: tuple[int, ...] = ()
    timeout: float | None = None  # In seconds, if it is known. Infinity means that there surely is none.
    may_time_out: bool = False  # The program sets timeouts in the kernel, where they can't be seen.


class Children(NamedTuple):
    """The end of a process, by the id that the waiter knows it by. None stands for any of its children."""

    pid: int | None


class FileLock(NamedTuple):
    file: int | str  # A descriptor, or a path.
    is_flock: bool  # The other kind is that of `fcntl` and `lockf`.
    is_exclusive: bool
    span: range | None = None  # The bytes of that other kind, if they are known.


class DatabaseLock:
    """The lock on one of the process's SQLite files. SQLite sleeps and tries again, so nothing says which."""


class SharedLock(NamedTuple):
    """One of the semaphores that `multiprocessing` is built on."""

    address: int
    is_a_queues: bool = False  # Its holder is only using the queue's pipe, as the waiter is going to.


class PoolJob(NamedTuple):
    number: int | None  # None stands for several.
    workers: tuple[int, ...]  # Their pids.
    # The idents of the pool's own threads, which hand out jobs and take in results.
    handlers: tuple[int, ...]


class CMutex(NamedTuple):
    address: int
    owner: int  # The id by which the process knows that thread.


class CThread(NamedTuple):
    """The end of a thread, as `pthread_join` waits for it."""

    thread: int


class Gil(NamedTuple):
    interpreter: int


Resource = Channels | Children | FileLock | DatabaseLock | SharedLock | PoolJob | CMutex | CThread | Gil
