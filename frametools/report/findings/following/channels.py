"""Follows pipes, sockets and other descriptors to the processes at their other ends."""

from __future__ import annotations

import os
import stat
from dataclasses import replace
from typing import NamedTuple

from frametools.outside.kernel.processes import is_running, status
from frametools.outside.kernel.relatives import Sharers
from frametools.report.findings.family import Family
from frametools.report.findings.following.table import Waiter, follows
from frametools.report.findings.resources import Channels
from frametools.report.findings.wait import EVENTS, READ, SOCKET, WRITE, Trouble, Wait
from frametools.report.wording import counted, joined, label

_MOST_FOLLOWED = 256
_MOST_DESCRIBED = 3
_STANDARD = {0: "its stdin", 1: "its stdout", 2: "its stderr"}
_READ_IT = "Read the pipe while you wait, as communicate() does."
_CLOSE_IT = (
    "Close each copy of a pipe's end that isn't used: a read ends only when all writing ends are closed."
)
_END_IT = "Flush what you write to a child's stdin, and close it when you are done, as communicate() does."
_REDIRECT_IT = "Give a background process an output of its own, such as /dev/null."


class _Channel(NamedTuple):
    what: str
    target: str  # As /proc names it.
    others: Sharers | None = None  # Those at the other end, if they were looked for.
    is_open_to_all: bool = False  # Some that aren't among those could act too.
    remedy: str = ""


def described(family: Family, stack: int, wait: Wait) -> Wait:
    """The wait with its sockets' addresses, which takes no search of other processes."""
    view = family.member_of(stack).view
    if view is None or not isinstance(wait.resource, Channels):
        return wait
    ends = _ends(Waiter(family, stack, wait, view), wait.resource, is_searching=False)
    return replace(wait, what=_worded(wait, ends, wait.resource))


@follows(Channels)
def follow_channels(waiter: Waiter, channels: Channels) -> Wait:
    wait, ends = waiter.wait, _ends(waiter, channels, is_searching=True)
    found = [each.others for each in ends if each.others]
    pids = tuple(sorted({pid for each in found for pid in each.pids}))
    is_closed = bool(ends) and len(found) == len(ends) and all(each.are_all and each.pids for each in found)
    is_closed &= not (channels.may_time_out or any(each.is_open_to_all for each in ends))
    needs = waiter.anyone_in(pids) if pids and (is_closed or not wait.is_routine) else []
    wait = replace(
        wait,
        what=wait.what if wait.is_routine else _worded(wait, ends, channels),
        needs=needs if is_closed else [],
        leads=needs,
        key=(*(each.target for each in ends), bool(channels.to_write)),
        remedy=wait.remedy or next((each.remedy for each in ends if each.remedy), ""),
    )
    if wait.producer and not channels.to_write and set(pids) - {waiter.view.pid}:
        child = waiter.view.child(wait.producer)
        if child is None or not is_running(child):
            trouble = Trouble("blocked", f"although subprocess {wait.producer} has exited")
            return replace(wait, trouble=trouble, remedy=_REDIRECT_IT)
    return wait


def _worded(wait: Wait, ends: list[_Channel], channels: Channels) -> str:
    phrases = list(dict.fromkeys(each.what for each in ends if each.what))
    if not ends:
        phrases = [f"one of {counted(len(channels.to_read) + len(channels.to_write), 'descriptor')}"]
    elif len(phrases) > _MOST_DESCRIBED:
        phrases[_MOST_DESCRIBED - 1 :] = [f"{len(phrases) - _MOST_DESCRIBED + 1:,} more"]
    if not phrases:
        return wait.what
    is_general = wait.what in (READ, WRITE, SOCKET, EVENTS) and not wait.is_loop
    return ("" if is_general else f"{wait.what}: ") + ", or ".join(phrases)


def _ends(waiter: Waiter, channels: Channels, is_searching: bool) -> list[_Channel]:
    wanted = [*((each, False) for each in channels.to_read), *((each, True) for each in channels.to_write)]
    if len(wanted) > _MOST_FOLLOWED:
        return []
    return [_end(waiter, descriptor, is_write, is_searching) for descriptor, is_write in wanted]


def _end(waiter: Waiter, descriptor: int, is_write: bool, is_searching: bool) -> _Channel:
    view = waiter.view
    target = view.target_of(descriptor)
    if target.startswith("socket:["):
        return _socket(waiter, descriptor, target, is_write, is_searching)
    if target == "anon_inode:[pidfd]":
        pid = int(status(f"{view.folder}/fdinfo/{descriptor}").get("Pid", 0))
        return _Channel(f"the end of process {pid}", target, Sharers((pid,), True, 0) if pid > 0 else None)
    file = view.file_behind(descriptor) if target.startswith("/") else None
    if target.startswith("pipe:[") or (file and stat.S_ISFIFO(file.st_mode)):
        return _pipe(waiter, descriptor, target, is_write, is_searching)
    if file is None:  # It has been closed, or is something like an eventfd, by which a loop wakes itself.
        return _Channel("", target)
    name = ("the terminal " if target.startswith(("/dev/pts/", "/dev/tty")) else "") + label(target)
    return _Channel(f"room in {name}" if is_write else f"input from {name}", target)


def _pipe(waiter: Waiter, descriptor: int, target: str, is_write: bool, is_searching: bool) -> _Channel:
    is_named = target.startswith("/")
    pipe = ("the full pipe " if is_write else "the pipe ") + label(target)
    pipe = pipe if is_named else "a full pipe" if is_write else "a pipe"
    pipe = f"{_STANDARD[descriptor]}, {pipe}" if descriptor in _STANDARD else pipe
    what = f"room in {pipe}" if is_write else f"input from {pipe}"
    if not is_searching:
        return _Channel(what, target)
    mode = os.O_RDONLY if is_write else os.O_WRONLY
    others = waiter.family.relatives.at_other_end(waiter.view, descriptor, target, mode)
    if not others.pids:
        return _Channel(f"{what} whose other end was not found{_hidden(others)}", target, others)
    only = "only " if others.are_all and not is_named else ""
    what += f" that {only}{joined(waiter.titles(others.pids))} can {'read' if is_write else 'write to'}"
    is_forgotten = others.pids == (waiter.view.pid,) and not waiter.wait.subject
    is_fed_by_parent = descriptor == 0 and others.pids == (waiter.view.parent,)
    remedy = _READ_IT if is_write else _CLOSE_IT if is_forgotten else _END_IT if is_fed_by_parent else ""
    return _Channel(what + ("" if others.are_all else _hidden(others)), target, others, is_named, remedy)


def _socket(waiter: Waiter, descriptor: int, target: str, is_write: bool, is_searching: bool) -> _Channel:
    family, view = waiter.family, waiter.view
    if (socket := family.neighbourhood.sockets(view).find(int(target[len("socket:[") : -1]))) is None:
        return _Channel("a socket whose peer is unknown", target)
    address = label(socket.address)
    if socket.is_listening or socket.is_connecting:
        return _Channel(f"a connection {'at' if socket.is_listening else 'to'} {address}", target)
    what = f"{'room to send to' if is_write else 'data from'} {address or 'a socket pair'}"
    peer = f"socket:[{socket.peer}]"
    if not is_searching and not address and peer in (view.descriptors or ()):
        return _Channel("", target)  # That is how an event loop lets other threads wake it.
    if not (is_searching and socket.peer):
        return _Channel(what, target)
    others = family.relatives.at_other_end(view, descriptor, peer, None)
    who = joined(waiter.titles(others.pids))
    if socket.is_unaccepted:
        what += f", a connection that has yet to be accepted{who and ' by '}{who}"
    elif who:
        what += f", which is {who}" if address else f" whose other end is in {who}"
    elif not address:
        what += f" whose other end was not found{_hidden(others)}"
    return _Channel(what, target, others, socket.is_in_transit and not is_write)


def _hidden(others: Sharers) -> str:
    count = others.hidden
    return f" ({count:,} {'process is' if count == 1 else 'processes are'} hidden from us)" if count else ""
