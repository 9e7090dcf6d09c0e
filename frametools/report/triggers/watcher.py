"""A second process, which reports while a call in the program holds the GIL. Linux only.

No thread of the program can run then, so ours leave the relay's socket unread. The watcher shares that
socket. When bytes lie in it for a second, it does what they ask by reading the program from outside. It
leaves them there, as the program's event loop may want them too. Under `--every` it puts a byte there itself
at each interval.

The program must not notice it. It is nobody's child that the program could wait for, has a session of its
own, keeps none of the program's pipes open, and ends when the program does.
"""

from __future__ import annotations

import contextlib
import math
import mmap
import os
import select
import signal
import socket
import stat
from collections.abc import Iterator
from time import monotonic
from typing import Any

from frametools.native.system.calls import allow_reading_by
from frametools.report.targets import Target
from frametools.report.triggers.destination import Settings, complain
from frametools.report.triggers.signals import PING, Descriptor, Relay, identity

_STALL = 1.0  # seconds after which unread bytes mean that the GIL is held
_BEFORE_KILLING = 2.0  # seconds after its report on SIGTERM, in which the call may still return
_GLANCE = 0.05
_LONGEST_SLEEP = 86400.0


class Watcher:
    """The program's handle on the watcher. Make it while the process has one thread."""

    def __init__(self, relay: Relay, settings: Settings) -> None:
        # Byte 0 says whether SIGTERM would kill the program. The last four bring back the watcher's pid.
        self._shared = mmap.mmap(-1, 8)
        program = os.getpid()
        lifeline, held = os.pipe()  # never written: it reads as ended once the program exits or execs
        self._held = Descriptor(held)
        try:
            if (child := os.fork()) == 0:
                try:
                    os.setsid()
                    if (watcher := os.fork()) == 0:
                        _WatcherProcess(program, lifeline, relay, self._shared, settings).run()
                    else:
                        self._shared[4:] = watcher.to_bytes(4)
                finally:
                    os._exit(0)
            os.waitpid(child, 0)
        # No more processes are allowed, or SIGCHLD is ignored and nothing is left to wait for.
        except OSError:
            pass
        os.close(lifeline)
        allow_reading_by(int.from_bytes(self._shared[4:]))

    def allow_killing(self, allowed: bool) -> None:
        self._shared[0] = allowed

    def dismiss(self) -> None:
        self._held.close()


class _WatcherProcess:
    """The watcher's side."""

    def __init__(
        self, program: int, lifeline: int, relay: Relay, shared: mmap.mmap, settings: Settings
    ) -> None:
        self._program, self._lifeline, self._shared = program, lifeline, shared
        self._sender, self._receiver = relay.sender.number, socket.socket(fileno=relay.receiver.number)
        self._destination, every, self._on_signal, self._mask = settings
        self._period = max(every or math.inf, _GLANCE)
        self._due = math.inf
        self._target: Target | None = None
        self._has_complained = False
        # The watcher has the program's command line, so `pkill` sends it what is meant for the program.
        for ignored in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
            signal.signal(ignored, signal.SIG_IGN)
        self._stderr_pipe = identity(2) if identity(2) and stat.S_ISFIFO(os.fstat(2).st_mode) else None
        kept = {lifeline, self._sender, relay.receiver.number}
        self._null = os.open(os.devnull, os.O_RDWR)
        for number in set(map(int, os.listdir("/proc/self/fd"))) - kept - {self._null}:
            if number != 2 or self._stderr_pipe:
                os.dup2(self._null, number)

    def run(self) -> None:
        self._due = monotonic() + self._period
        while True:
            self._wait(min(max(self._due - monotonic(), 0), _LONGEST_SLEEP), self._receiver)
            if monotonic() >= self._due and not self._unread():
                os.write(self._sender, bytes([PING]))
                self._due = monotonic() + self._period
            self._follow_stall()

    def _follow_stall(self) -> None:
        """Returns as soon as the program reads the socket."""
        start, unread, answered, kill_at = monotonic(), b"", 0, math.inf
        while (latest := self._unread()) and latest.startswith(unread) and not self._is_suspended():
            unread = latest
            if monotonic() >= kill_at and self._shared[0]:
                # Only the program could make SIGTERM fatal again, and it can't run. It must end all the same.
                os.kill(self._program, signal.SIGKILL)
            if monotonic() >= start + _STALL:
                new, answered = unread[answered:], len(unread)
                must_end = signal.SIGTERM in new and self._shared[0]
                is_requested = self._on_signal and signal.SIGUSR1 in new
                if must_end or is_requested or PING in new or monotonic() >= self._due:
                    self._report()
                    self._due = monotonic() + self._period
                if must_end:
                    kill_at = min(kill_at, monotonic() + _BEFORE_KILLING)
            self._wait(_GLANCE)

    def _unread(self) -> bytes:
        try:
            return self._receiver.recv(4096, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except BlockingIOError:
            return b""

    def _wait(self, seconds: float, *sockets: socket.socket) -> None:
        """Ends the watcher if the program has ended."""
        watched: list[Any] = [self._lifeline, *sockets]
        if self._lifeline in select.select(watched, [], [], seconds)[0]:
            raise SystemExit

    def _is_suspended(self) -> bool:
        """A program that Ctrl-Z or a debugger has stopped reads nothing either."""
        with open(f"/proc/{self._program}/stat", "rb") as file:
            if file.read().rpartition(b")")[2].split()[0] not in (b"T", b"t"):
                return False
        self._wait(_STALL)
        return True

    def _report(self) -> None:
        with self._programs_stderr():
            try:
                self._target = self._target or Target(self._program, mask=self._mask)
                for report in self._target.reports():
                    self._destination.write(report)
            except Exception as error:
                if not self._has_complained:  # a refusal would be the same at every interval
                    complain(error)
                self._has_complained = True

    @contextlib.contextmanager
    def _programs_stderr(self) -> Iterator[None]:
        """If stderr is a pipe, it is opened only for the moment, so that its reader can see it close."""
        if self._stderr_pipe:
            with contextlib.suppress(OSError):
                opened = os.open(f"/proc/{self._program}/fd/2", os.O_WRONLY | os.O_NONBLOCK)
                if identity(opened) == self._stderr_pipe:
                    os.set_blocking(opened, True)
                    os.dup2(opened, 2)
                os.close(opened)
        try:
            yield
        finally:
            if self._stderr_pipe:
                os.dup2(self._null, 2)
