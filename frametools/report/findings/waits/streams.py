"""Waits for pipes and sockets in the libraries that multiplex them."""

from __future__ import annotations

import math
import select
from dataclasses import replace

from frametools.frames.values import Unreadable, Value
from frametools.frames.views import Frame
from frametools.report.findings.resources import Channels
from frametools.report.findings.scene import Scene
from frametools.report.findings.system_calls import on_channels, polling
from frametools.report.findings.wait import READ, SOCKET, WRITE, Wait
from frametools.report.findings.waits.outer import descriptor_of
from frametools.report.findings.waits.table import Rule, rewording, rule_for
from frametools.report.listing import StackView

_MOST_WATCHED = 2**16
_EVENT_WRITE = 2
_HANDSHAKE = "a TLS handshake"
# Where each kind of transport has its descriptor. That of TLS has another transport inside it.
_IN_TRANSPORT = (("_sock_fd",), ("_fileno",), ("_ssl_protocol", "_transport", "_sock_fd"))
_READERS = {
    ("asyncio.streams", "StreamReader._wait_for_data"): ("self", "_transport"),
    ("anyio._backends._asyncio", "SocketStream.receive"): ("self", "_transport"),
    ("aiohttp.streams", "StreamReader._wait"): ("self", "_protocol", "transport"),
    ("aiohttp.streams", "DataQueue.read"): ("self", "transport"),
    **{
        ("asyncio.selector_events", f"BaseSelectorEventLoop.sock_{name}"): ("sock",)
        for name in ("recv", "recv_into", "recvfrom", "recvfrom_into", "accept")
    },
}
_WRITERS = {
    ("asyncio.streams", "StreamWriter.drain"): ("self", "_transport"),
    ("anyio._backends._asyncio", "SocketStream.send"): ("self", "_transport"),
    ("asyncio.selector_events", "BaseSelectorEventLoop.sock_sendall"): ("sock",),
    ("asyncio.selector_events", "BaseSelectorEventLoop.sock_connect"): ("sock",),
}


def for_descriptor(descriptor: int, is_read: bool, is_socket: bool, timeout: float | None = None) -> Wait:
    channels = Channels((descriptor,), (), timeout) if is_read else Channels((), (descriptor,), timeout)
    return on_channels(SOCKET if is_socket else READ if is_read else WRITE, channels)


def _descriptor(transport: Value) -> int:
    for path in _IN_TRANSPORT:
        if found := transport.get(*path):
            return found.as_a(int)
    return descriptor_of(transport)


def _on_transport(path: tuple[str, ...], is_write: bool) -> Rule:
    def rule(scene: Scene, stack: StackView, frame: Frame) -> Wait:
        try:
            return for_descriptor(_descriptor(frame.needed(path[0]).at(*path[1:])), not is_write, True)
        except Unreadable:  # uvloop's transports don't show theirs.
            return Wait(SOCKET, is_internal=False)

    return rule


for _table in (_READERS, _WRITERS):
    for (_module, _name), _path in _table.items():
        rule_for(_module, _name)(_on_transport(_path, _table is _WRITERS))


@rule_for("asyncio.base_events", "BaseEventLoop._create_connection_transport")
def _connecting(scene: Scene, stack: StackView, frame: Frame) -> Wait | None:
    """Without TLS, it waits only for the loop's next turn."""
    if not frame.variable("sslcontext"):
        return None
    wait = for_descriptor(descriptor_of(frame.needed("sock")), is_read=True, is_socket=True)
    return replace(wait, what=_HANDSHAKE, is_timed=True)


@rewording("ssl", "SSLSocket.do_handshake")
def _handshake(scene: Scene, stack: StackView, frame: Frame, inner: Wait) -> Wait:
    return replace(inner, what=_HANDSHAKE) if isinstance(inner.resource, Channels) else inner


@rewording("selectors", "_PollLikeSelector.select", "EpollSelector.select")
def _selector(scene: Scene, stack: StackView, frame: Frame, inner: Wait) -> Wait:
    """Without the kernel's word, the selector's own table says what it watches."""
    if inner.resource or frame is not stack.frames[-1]:
        return inner
    # A key is a named tuple of a file, its descriptor, its events and some data.
    keys = (key.items(2, 1) for _, key in frame.needed("self").at("_fd_to_key").entries(_MOST_WATCHED))
    watched = [
        (descriptor.as_a(int), select.POLLOUT if events.as_a(int) & _EVENT_WRITE else select.POLLIN)
        for descriptor, events in keys
    ]
    timeout = frame.needed("timeout").get()
    seconds = math.inf if timeout is None or timeout.plain() < 0 else timeout.plain()
    is_in_milliseconds = frame.routine.name.startswith("_PollLike")
    return polling(watched, seconds / 1000 if is_in_milliseconds else seconds) if watched else inner
