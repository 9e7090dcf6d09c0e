"""Where a socket leads. The kernel is asked about it, and nothing is sent to its peer."""

from __future__ import annotations

import contextlib
import functools
import os
import struct
from _socket import AF_INET, AF_INET6, inet_ntop
from collections.abc import Iterator
from typing import NamedTuple

from frametools.outside.kernel import files

_CONNECTING, _LISTENING = 2, 10
_HEADER = struct.Struct("=IHHII")  # A netlink message's size, type and flags, and two numbers that we ignore.
_UNIX_REQUEST, _UNIX_ANSWER = struct.Struct("=BxxxIIIq"), struct.Struct("=xxBxI8x")
_AF_UNIX, _BY_FAMILY, _REQUEST, _DUMP, _ALL_STATES = 1, 20, 1, 0x300, 2**32 - 1
_NAME, _PEER, _UNACCEPTED = 0, 2, 3  # These are the attributes of an answer.
_SHOWN = 1 << _NAME | 1 << _PEER | 1 << _UNACCEPTED
_LARGEST_ANSWER = 2**16


class Socket(NamedTuple):
    address: str  # The peer's or, if it has none, its own. It is empty for a socket pair.
    peer: int = 0  # The inode of the other end, if that is on this machine.
    is_listening: bool = False
    is_connecting: bool = False
    is_unaccepted: bool = False  # The peer is then the listener, in whose queue the connection is.
    is_in_transit: bool = False  # Its peer has yet to be handed something that was sent, or the other way.


class _Connection(NamedTuple):
    """A line of /proc/net/tcp or one of its kind."""

    own: str
    remote: str
    state: int
    unsent: int
    inode: int


class Sockets:
    """Those of the network namespace that the process with that folder in /proc is in."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def find(self, inode: int) -> Socket | None:
        if row := self._tcp[0].get(inode):
            return self._connection(row)
        if unix := _unix_socket(inode):
            return unix
        if row := self._udp.get(inode):
            is_connected = not row.remote.endswith(":0000")
            return Socket(_spelled(row.remote) if is_connected else f"anyone, at {_spelled(row.own)}")
        return None

    def _connection(self, row: _Connection) -> Socket:
        if row.state == _LISTENING:
            return Socket(_spelled(row.own), is_listening=True)
        _, by_ends, listeners = self._tcp
        found = Socket(_spelled(row.remote), is_connecting=row.state == _CONNECTING)
        if (other := by_ends.get((row.remote, row.own))) is None:
            return found
        found = found._replace(peer=other.inode, is_in_transit=bool(row.unsent or other.unsent))
        waiting = listeners.get(row.remote.partition(":")[2], [])
        if other.inode or len(waiting) != 1:
            return found
        return found._replace(peer=waiting[0], is_unaccepted=True)

    @functools.cached_property
    def _tcp(self) -> tuple[dict[int, _Connection], dict[tuple[str, str], _Connection], dict[str, list[int]]]:
        """The rows by inode and by their two ends, and by port the inodes that listen."""
        rows, listeners = [*self._rows("tcp")], dict[str, list[int]]()
        for row in rows:
            if row.state == _LISTENING:
                listeners.setdefault(row.own.partition(":")[2], []).append(row.inode)
        return {row.inode: row for row in rows}, {(row.own, row.remote): row for row in rows}, listeners

    @functools.cached_property
    def _udp(self) -> dict[int, _Connection]:
        return {row.inode: row for row in self._rows("udp")}

    def _rows(self, protocol: str) -> Iterator[_Connection]:
        for version in ("", "6"):
            # An IPv6 socket may have an IPv4 peer, whose own row has the address without this prefix.
            table = files.read(f"{self._folder}/net/{protocol}{version}").replace(
                " " + "0" * 16 + "FFFF0000", " "
            )
            for words in map(str.split, table.splitlines()[1:]):
                yield _Connection(words[1], words[2], int(words[3], 16), int(words[4][:8], 16), int(words[9]))


def _spelled(end: str) -> str:
    """The kernel prints an address as 32-bit words in the processor's order."""
    digits, _, port = end.partition(":")
    packed = b"".join(struct.pack("=I", int(digits[at : at + 8], 16)) for at in range(0, len(digits), 8))
    host = inet_ntop(AF_INET, packed) if len(packed) == 4 else f"[{inet_ntop(AF_INET6, packed)}]"
    return f"{host}:{int(port, 16)}"


def _unix_socket(inode: int) -> Socket | None:
    """/proc doesn't have a Unix socket's peer. `sock_diag` does, for those in our own network namespace."""
    for _, state, own in _ask(inode):
        if state == _LISTENING:
            return Socket(_name(own), is_listening=True)
        if peer := sum(_inodes(own, _PEER)):
            return Socket(next((_name(each) for _, _, each in _ask(peer)), "") or _name(own), peer)
        for listener, _, attributes in _ask(None):
            if inode in _inodes(attributes, _UNACCEPTED):
                return Socket(_name(attributes), listener, is_unaccepted=True)
        return Socket(_name(own))
    return None


def _name(attributes: dict[int, bytes]) -> str:
    name = attributes.get(_NAME, b"")
    return os.fsdecode(b"@" + name[1:] if name.startswith(b"\0") else name.rstrip(b"\0"))


def _inodes(attributes: dict[int, bytes], kind: int) -> list[int]:
    return [each for (each,) in struct.iter_unpack("=I", attributes.get(kind, b""))]


def _ask(inode: int | None) -> list[tuple[int, int, dict[int, bytes]]]:
    """The inode, state and attributes of that Unix socket or, for None, of each that listens."""
    body = _UNIX_REQUEST.pack(_AF_UNIX, _ALL_STATES if inode else 1 << _LISTENING, inode or 0, _SHOWN, -1)
    flags = _REQUEST if inode else _REQUEST | _DUMP
    found: list[tuple[int, int, dict[int, bytes]]] = []
    with contextlib.suppress(OSError), files.diagnostics() as descriptor:
        files.opener().write(
            descriptor, _HEADER.pack(_HEADER.size + len(body), _BY_FAMILY, flags, 0, 0) + body
        )
        while not (inode and found):
            for kind, message in _records(files.opener().read(descriptor, _LARGEST_ANSWER), _HEADER):
                if kind != _BY_FAMILY:  # It is an error, or the end of the list.
                    return found
                state, number = _UNIX_ANSWER.unpack_from(message)
                found.append(
                    (number, state, dict(_records(message[_UNIX_ANSWER.size :], struct.Struct("=HH"))))
                )
    return found


def _records(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    """Messages and attributes alike begin with their size and type, and are padded to 4 bytes."""
    at = 0
    while at < len(data):
        size, kind, *_ = header.unpack_from(data, at)
        yield kind, data[at + header.size : at + size]
        at += (size + 3) // 4 * 4
