"""What a thread is waiting for. Its call into C says what it means to do, and the kernel what it is doing."""

from __future__ import annotations

import math
from dataclasses import replace

from frametools.frames.values import Value, attempt
from frametools.report.findings.calls import CCall, call_in_progress
from frametools.report.findings.event_loops import is_in_callback
from frametools.report.findings.resources import Channels, DatabaseLock, Gil, SharedLock
from frametools.report.findings.scene import Scene
from frametools.report.findings.system_calls import PARKED, RUNNING, UNKNOWN, SystemCalls, for_gil
from frametools.report.findings.wait import EVENTS, SHARED_LOCK, SOCKET, Wait
from frametools.report.findings.waits.outer import (
    NAME_SERVER,
    buffer_of,
    descriptor_of,
    file_of,
    of_outer_call,
)
from frametools.report.findings.waits.standard import LOCKS, awaits_news, for_lock
from frametools.report.findings.waits.table import refined
from frametools.report.listing import StackView

_TAKES_A_LOCK = ("acquire", "acquire_lock", "__enter__", "_acquire_restore")
_BUFFERS = ("_io.BufferedReader", "_io.BufferedWriter", "_io.BufferedRandom")
_TIMEOUT_OPTIONS = ("SO_RCVTIMEO", "SO_SNDTIMEO")
_ON_BEHALF = "A manager doesn't know which client has a lock, which stays locked if that client dies."
_STANDARD_STREAMS: dict[int | None, str] = {0: "stdin", 1: "stdout", 2: "stderr"}
_LOOKS = 3  # A thread that polls, or waits for the GIL, wakes for a moment now and then.


def of_thread(scene: Scene, stack: StackView, kernel: SystemCalls | None) -> Wait | None:
    wait = _blocked_in(scene, stack, kernel)
    if wait and wait.what == EVENTS and stack.id in scene.loop_threads and not is_in_callback(scene, stack):
        return replace(wait, is_loop=True)
    return wait


def _blocked_in(scene: Scene, stack: StackView, kernel: SystemCalls | None) -> Wait | None:
    innermost, actual = stack.frames[-1], _actual(scene, stack, kernel)
    if isinstance(actual.resource, Gil):
        return actual
    call = attempt(call_in_progress, innermost)
    modules = stack.thread.modules if stack.thread else None
    file = (attempt(file_of, call, innermost, modules) or call.owner) if call else None
    meant = attempt(_meant, scene, stack, call, file) if call else None
    is_blocked = actual is not RUNNING and actual is not UNKNOWN
    if is_blocked and not innermost.is_unmoved():
        return None
    if actual is RUNNING and meant and (wait := _for_gil_on_waking(scene, stack, meant)):
        return wait
    if meant and (actual is UNKNOWN or _is_borne_out(meant, actual)):
        return meant if meant.lock else refined(scene, stack, meant)
    if not is_blocked:
        # A signal wakes a stuck thread for a moment, and a signal may be what asked for this report.
        scene.has_caught_one_awake |= bool(meant and meant.resource)
        return None
    if actual.trouble:
        return actual
    if file and actual.what == PARKED and (wait := attempt(_for_stream, scene, stack, file)):
        return wait
    return refined(scene, stack, _with_details(scene, stack, actual, meant, call))


def _actual(scene: Scene, stack: StackView, kernel: SystemCalls | None) -> Wait:
    if kernel is None or stack.thread is None or stack.thread.is_interrupted:
        return UNKNOWN
    looks = (kernel.wait_of(stack.thread) for _ in range(_LOOKS))
    found = next((each for each in looks if each is not RUNNING), RUNNING)
    # A report from inside has the GIL itself, so a thread that wants it is only about to run.
    return RUNNING if isinstance(found.resource, Gil) and stack.thread.holds_gil is None else found


def _for_gil_on_waking(scene: Scene, stack: StackView, meant: Wait) -> Wait | None:
    """One that wants the GIL wakes every few milliseconds, and on a busy machine then queues for a core.

    A call that only sleeps has nothing else to do once it is awake. A lock itself tells more than that.
    """
    if (thread := stack.thread) is None or thread.holds_gil is not False:
        return None
    only_sleeps = meant.is_sleep or (meant.is_internal and not meant.lock)
    others = (each.thread for each in scene.threads if each.thread) if only_sleeps else ()
    is_taken = any(each.holds_gil and each.interpreter == thread.interpreter for each in others)
    return for_gil(thread) if is_taken else None


def _is_borne_out(meant: Wait, actual: Wait) -> bool:
    """A wait for a lock is told from the lock itself, so it holds also for a waking or stopped thread."""
    if isinstance(meant.resource, SharedLock):
        return actual is RUNNING or actual.what == PARKED
    if meant.is_internal:
        return actual is RUNNING or actual.what == PARKED or actual.trouble is not None
    return meant.is_sleep and actual.is_sleep


def _with_details(
    scene: Scene, stack: StackView, actual: Wait, meant: Wait | None, call: CCall | None
) -> Wait:
    """The kernel's wait, with what only the call can tell."""
    if actual.is_sleep and call and call.owner.is_a("sqlite3.Connection", "sqlite3.Cursor"):
        return Wait(
            "a locked database", is_timed=True, is_polling=True, is_internal=False, resource=DatabaseLock()
        )
    if meant and meant.what == NAME_SERVER:
        return replace(actual, what=NAME_SERVER, is_in_c=False)
    given, seen = meant.resource if meant and meant.what == SOCKET else None, actual.resource
    if isinstance(given, Channels) and isinstance(seen, Channels):
        if given.timeout == math.inf and _sets_timeouts_in_the_kernel(scene, stack):
            return replace(actual, resource=seen._replace(may_time_out=True))
        # The kernel has only what is left of the timeout.
        return replace(actual, resource=seen._replace(timeout=given.timeout))
    return actual


def _sets_timeouts_in_the_kernel(scene: Scene, stack: StackView) -> bool:
    """Nothing shows a socket's options from outside, so the source is the only evidence."""
    filenames = {each.routine.filename for each in scene.own_frames(stack)}
    return any(scene.sources.mentions(each, option) for each in filenames for option in _TIMEOUT_OPTIONS)


def _for_stream(scene: Scene, stack: StackView, file: Value) -> Wait | None:
    """A buffered file has a lock, which a thread keeps for as long as its read or write is blocked."""
    buffer = buffer_of(file)
    if not buffer.is_a(*_BUFFERS) or (owner := buffer.internals()["owner"]) in (0, stack.id):
        return None
    name = _STANDARD_STREAMS.get(attempt(descriptor_of, buffer)) or scene.names.of(file, stack)
    return Wait(f"the lock of {name}", [frozenset({owner})], lock=buffer.address)


def _meant(scene: Scene, stack: StackView, call: CCall, file: Value) -> Wait | None:
    owner = call.owner
    if owner.is_a(*LOCKS) and call.name in _TAKES_A_LOCK:
        return _acquiring(scene, stack, call)
    if owner.is_a("_multiprocessing.SemLock") and call.name in _TAKES_A_LOCK:
        is_timed, lock = _is_timed(call, "block"), SharedLock(owner.internals()["address"])
        wait = Wait(SHARED_LOCK, (), bool(is_timed), is_internal=False, subject=owner.address, resource=lock)
        return None if is_timed is None else wait
    if owner.is_a("_queue.SimpleQueue") and call.name == "get":
        is_timed = _is_timed(call, "block")
        return (
            None
            if is_timed is None
            else Wait("an item from a SimpleQueue", (), is_timed, subject=owner.address)
        )
    if owner.is_a("_thread._ThreadHandle") and call.name == "join":
        timeout = call.argument(0, "timeout")
        return Wait("a thread to end", is_timed=timeout is not None and timeout.plain() >= 0)
    if owner.is_a("module") and (owner.as_a(str, "__name__"), call.name) == ("_thread", "_shutdown"):
        return Wait("the other threads to end")
    return of_outer_call(call, file)


def _acquiring(scene: Scene, stack: StackView, call: CCall) -> Wait | None:
    if (is_timed := _is_timed(call, "blocking")) is None:
        return None
    if awaits_news(stack) and call.name not in ("_acquire_restore", "__enter__"):
        return Wait("a notification", is_timed=is_timed)
    wait = for_lock(scene, stack, call.owner)
    if wait and stack.frames[-1].runs("multiprocessing.managers", "Server.serve_client"):
        wait = replace(wait, what="a manager's lock, on behalf of a client", remedy=_ON_BEHALF)
    return replace(wait, is_timed=is_timed) if wait else None


def _is_timed(call: CCall, blocking: str) -> bool | None:
    """For a call like `acquire(blocking, timeout)`. None if it doesn't wait at all."""
    if call.name == "_acquire_restore":  # Its argument is the state of the lock.
        return False
    blocks, timeout = call.argument(0, blocking), call.argument(1, "timeout")
    if blocks and not blocks.plain():
        return None
    return timeout is not None and timeout.plain() >= 0
