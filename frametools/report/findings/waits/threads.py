"""What a thread is waiting for, going by the call into C that it is in."""

from __future__ import annotations

from dataclasses import replace

from frametools.report.findings.calls import CCall, call_in_progress
from frametools.report.findings.scene import Scene
from frametools.report.findings.wait import SLEEP, Wait
from frametools.report.findings.waits.standard import LOCKS, for_lock
from frametools.report.findings.waits.table import refined
from frametools.report.listing import StackView

_TAKES_A_LOCK = ("acquire", "acquire_lock", "__enter__", "_acquire_restore")
# A thread sleeps in these frames on a private lock, which whoever has news for it will release.
_SIGNALLED = {"Condition.wait", "Thread._wait_for_tstate_lock", "_shutdown", "_ModuleLock.acquire"}

_SOCKET, _EVENTS, _CHILD = "a socket", "I/O events", "a child process"
_READ, _WRITE, _SHARED_LOCK = "input", "a write to finish", "a lock that is shared between processes"
_FILE_CALLS = {
    **dict.fromkeys(["read", "read1", "readline", "readlines", "readinto", "readall", "__next__"], _READ),
    **dict.fromkeys(["write", "writelines", "flush"], _WRITE),
}
# The C calls that wait for something outside the program, by their module or class.
_OUTER_CALLS = {
    "time": {"sleep": SLEEP},
    "builtins": {"input": _READ, "print": _WRITE},
    "select": {"select": _EVENTS},
    "_signal": dict.fromkeys(["pause", "sigwait", "sigwaitinfo", "sigtimedwait"], "a signal"),
    "fcntl": dict.fromkeys(["flock", "lockf"], "a file lock"),
    "posix": {
        "read": _READ,
        "write": _WRITE,
        **dict.fromkeys(["wait", "waitpid", "waitid", "wait4", "system"], _CHILD),
    },
    "_socket": dict.fromkeys(["getaddrinfo", "gethostbyname"], "a name server"),
    **{f"select.{kind}": {"poll": _EVENTS} for kind in ("poll", "epoll")},
    "_socket.socket": dict.fromkeys(
        ["_accept", "connect", "recv", "recv_into", "recvfrom", "recvmsg", "send", "sendall"], _SOCKET
    ),
    "_ssl._SSLSocket": dict.fromkeys(["read", "write", "do_handshake"], _SOCKET),
    "_multiprocessing.SemLock": dict.fromkeys(["acquire", "__enter__"], _SHARED_LOCK),
    **dict.fromkeys(
        ["_io.FileIO", "_io.BufferedReader", "_io.BufferedWriter", "_io.TextIOWrapper"], _FILE_CALLS
    ),
}


def of_thread(scene: Scene, stack: StackView) -> Wait | None:
    innermost = stack.frames[-1]
    if (call := call_in_progress(innermost)) is None:
        return None
    if not (call.owner.is_a(*LOCKS) and call.name in _TAKES_A_LOCK):
        wait = _other_call(call)
        return refined(scene, stack, wait) if wait else None
    if (is_timed := _is_timed(call, "blocking")) is None:
        return None
    is_signal = innermost.routine.name in _SIGNALLED and scene.program.is_standard(innermost.routine.filename)
    if is_signal and call.name not in ("_acquire_restore", "__enter__"):
        return refined(scene, stack, Wait("a notification", is_timed=is_timed))
    wait = for_lock(scene, stack, call.owner)
    return replace(wait, is_timed=is_timed) if wait else None


def _is_timed(call: CCall, blocking: str) -> bool | None:
    """For a call like `acquire(blocking, timeout)`. None if it doesn't wait at all."""
    if call.name == "_acquire_restore":  # Its argument is the state of the lock.
        return False
    blocks, timeout = call.argument(0, blocking), call.argument(1, "timeout")
    if blocks and not blocks.plain():
        return None
    return timeout is not None and timeout.plain() >= 0


def _other_call(call: CCall) -> Wait | None:
    owner = call.owner
    if owner.is_a("_queue.SimpleQueue") and call.name == "get":
        is_timed = _is_timed(call, "block")
        return None if is_timed is None else Wait("an item from a SimpleQueue", is_timed=is_timed)
    if owner.is_a("_thread._ThreadHandle") and call.name == "join":
        timeout = call.argument(0, "timeout")
        return Wait("a thread to end", is_timed=timeout is not None and timeout.plain() >= 0)
    module = owner.as_a(str, "__name__") if owner.is_a("module") else None
    if (module, call.name) == ("_thread", "_shutdown"):
        return Wait("the other threads to end")
    calls = _OUTER_CALLS.get(module) if module else owner.cls.choose(_OUTER_CALLS)
    never_blocks = owner.is_a("_socket.socket") and owner.internals()["timeout"] == 0
    what = calls.get(call.name) if calls and not never_blocks else None
    return Wait(what, is_timed=what == SLEEP, is_internal=False) if what else None
