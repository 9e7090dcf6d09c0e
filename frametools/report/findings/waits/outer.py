"""The calls into C that wait for something outside the program, and what their arguments say of it.

The kernel knows better. But a core file has no kernel, and a thread that has stopped to make a report, in a
signal's handler, is in no system call of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from frametools.frames.values import Unreadable, Value, attempt
from frametools.frames.views import Frame
from frametools.outside.kernel.locks import span_of
from frametools.report.findings.calls import CCall
from frametools.report.findings.resources import Channels, FileLock
from frametools.report.findings.system_calls import LOCK_EX, for_child, for_flock, on_channels
from frametools.report.findings.wait import CHILD, EVENTS, FILE_LOCK, READ, SLEEP, SOCKET, WRITE, Wait

NAME_SERVER = "a name server"
_MOST_SELECTED = 1024

# Each is given the call and the file that the call works on, if it is a method of one or `print`.
_Detail = Callable[[CCall, Value], Wait]


def descriptor_of(file: Value) -> int:
    if file.is_a("int"):
        return file.as_a(int)
    raw = (buffer := buffer_of(file)).stored("raw") or buffer
    return int(raw.internals()["fd"])


def buffer_of(file: Value) -> Value:
    return file.inner("buffer") if file.is_a("_io.TextIOWrapper") else file


def file_of(call: CCall, frame: Frame, modules: Value | None) -> Value:
    """The file or socket that the call works on. If there is none, it is the call's owner."""
    if call.owner.is_a("_ssl._SSLSocket"):
        return call.owner.get("owner") or frame.needed("self")
    if call.name not in ("print", "input") or not (system := modules.lookup("sys") if modules else None):
        return call.owner
    given = call.kwargs.get("file")
    return (given and given.get()) or system.at("stdout" if call.name == "print" else "stdin")


def _number(call: CCall, index: int) -> int:
    return given.as_a(int) if (given := call.argument(index, "")) else 0


def _first(call: CCall) -> int:
    if (given := call.argument(0, "")) is None:
        raise Unreadable("the call has no argument")
    return descriptor_of(given)


def _transfer(what: str, is_write: bool) -> tuple[str, _Detail]:
    def detail(call: CCall, file: Value) -> Wait:
        ends = (_first(call) if file.is_a("module") else descriptor_of(file),)
        seconds = file.get("timeout") if what == SOCKET else None
        timeout = seconds.as_a(float) if seconds else math.inf if what == SOCKET else None
        return on_channels(what, Channels((), ends, timeout) if is_write else Channels(ends, (), timeout))

    return what, detail


def _select(call: CCall, file: Value) -> Wait:
    lists = (each.items(_MOST_SELECTED) if (each := call.argument(n, "")) else [] for n in (0, 1))
    to_read, to_write = (tuple(map(descriptor_of, each)) for each in lists)
    timeout = call.argument(3, "")
    return on_channels(EVENTS, Channels(to_read, to_write, float(timeout.plain()) if timeout else math.inf))


def _lockf(call: CCall, file: Value) -> Wait:
    span = span_of(_number(call, 4), _number(call, 3), _number(call, 2))
    lock = FileLock(_first(call), False, bool(_number(call, 1) & LOCK_EX), span)
    return Wait(FILE_LOCK, is_internal=False, resource=lock)


_Entry = tuple[str, _Detail | None]
_READ, _WRITE = _transfer(READ, False), _transfer(WRITE, True)
_RECEIVE, _SEND = _transfer(SOCKET, False), _transfer(SOCKET, True)
_FILE_CALLS: dict[str, _Entry] = {
    **dict.fromkeys(["read", "read1", "readline", "readlines", "readinto", "readall", "__next__"], _READ),
    **dict.fromkeys(["write", "writelines", "flush"], _WRITE),
}
# By their module or class.
_CALLS: dict[str, dict[str, _Entry]] = {
    "time": {"sleep": (SLEEP, None)},
    "builtins": {"input": _READ, "print": _WRITE},
    "select": {"select": (EVENTS, _select)},
    "_signal": dict.fromkeys(["pause", "sigwait", "sigwaitinfo", "sigtimedwait"], ("a signal", None)),
    "fcntl": {
        "flock": (FILE_LOCK, lambda call, file: for_flock(_first(call), _number(call, 1))),
        "lockf": (FILE_LOCK, _lockf),
    },
    "posix": {
        "read": _READ,
        "write": _WRITE,
        **dict.fromkeys(
            ["wait", "waitpid", "wait4"], (CHILD, lambda call, file: for_child(_number(call, 0)))
        ),
        **dict.fromkeys(["waitid", "system"], (CHILD, lambda call, file: for_child(0))),
    },
    "_socket": dict.fromkeys(["getaddrinfo", "gethostbyname"], (NAME_SERVER, None)),
    **{f"select.{kind}": {"poll": (EVENTS, None)} for kind in ("poll", "epoll")},
    "_socket.socket": {
        **dict.fromkeys(["_accept", "recv", "recv_into", "recvfrom", "recvmsg"], _RECEIVE),
        **dict.fromkeys(["connect", "send", "sendall"], _SEND),
    },
    "_ssl._SSLSocket": {"read": _RECEIVE, "do_handshake": _RECEIVE, "write": _SEND},
    **dict.fromkeys(
        ["_io.FileIO", "_io.BufferedReader", "_io.BufferedWriter", "_io.TextIOWrapper"], _FILE_CALLS
    ),
}


def of_outer_call(call: CCall, file: Value) -> Wait | None:
    owner = call.owner
    calls = _CALLS.get(owner.as_a(str, "__name__")) if owner.is_a("module") else owner.cls.choose(_CALLS)
    never_blocks = owner.is_a("_socket.socket") and owner.internals()["timeout"] == 0
    if not calls or call.name not in calls or never_blocks:
        return None
    what, detail = calls[call.name]
    found = attempt(detail, call, file) if detail else None
    return found or Wait(what, is_timed=what == SLEEP, is_internal=False)
