"""Hears signals while the main thread is stuck.

A Python signal handler runs only in the main thread, which may be in C for good. But CPython's own C handler
at once writes the signal's number to the *wake-up descriptor*, so a thread that waits on that hears every
signal.

There is only one such descriptor, and event loops want it too. So while we listen, `signal.set_wakeup_fd` is
replaced by a function that only remembers the program's descriptor, and our thread passes each byte on to it.
"""

from __future__ import annotations

import os
import select
import signal
from _socket import MSG_PEEK, socket, socketpair
from _thread import LockType
from collections.abc import Callable

from frametools.native.layouts import FREE_THREADED
from frametools.report.triggers.background import PATIENCE, BackgroundThread, held_lock, wait_for_c_calls

# Bytes that are no signal's number. They are ours, and are not passed on.
PING, _MARK, _STOP = 253, 254, 255

_set_wakeup_fd = signal.set_wakeup_fd
_poll = getattr(select, "poll", None)  # taken now, since gevent replaces it


class Descriptor:
    """A file descriptor of ours, which the program may close, and whose number it may then get for a file."""

    def __init__(self, number: int) -> None:
        self.number = _above_standard_streams(number)
        self._identity = identity(self.number)

    def is_intact(self) -> bool:
        return identity(self.number) == self._identity

    def close(self) -> None:
        if self.is_intact():
            os.close(self.number)


def _above_standard_streams(number: int) -> int:
    """If a program starts with stderr closed, what it writes to descriptor 2 must not come to us."""
    if number > 2:
        return number
    moved = _above_standard_streams(os.dup(number))
    os.close(number)
    return moved


def identity(descriptor: int) -> tuple[int, int] | None:
    """What tells one open file from another, or None if the descriptor is closed."""
    try:
        status = os.fstat(descriptor)
    except OSError:
        return None
    return status.st_dev, status.st_ino


class Relay:
    """Gives each signal's number to `hear`, in a thread of its own. Only the main thread may make one."""

    def __init__(self, hear: Callable[[int], None]) -> None:
        self._hear = hear
        self._thread: BackgroundThread | None = None
        self.sender, self.receiver = (Descriptor(end.detach()) for end in socketpair())
        os.set_blocking(self.sender.number, False)
        os.set_blocking(self.receiver.number, False)
        self._programs_descriptor = _set_wakeup_fd(self.sender.number, warn_on_full_buffer=False)
        self._is_open = True
        self._waiters: list[LockType] = []
        signal.set_wakeup_fd = self._set_programs_descriptor

    def start(self) -> None:
        if self._thread is None:
            self._thread = BackgroundThread(self._listen)

    def pause(self) -> None:
        """Ends the thread. Signals that arrive before the next `start` wait in the socket."""
        thread, self._thread = self._thread, None
        if thread is not None:
            # If the program has closed our descriptors, the thread is about to find that out and end.
            thread.join(PATIENCE if self._send(_STOP) else 1.0)

    def catch_up(self, patience: float) -> bool:
        """Waits until the signals so far have been heard, from the main thread.

        Returns False if they didn't come here. The program may have closed every descriptor, or have
        called the real `set_wakeup_fd`, which it got before we replaced it.
        """
        if not self._is_intact():
            return False
        if (current := _set_wakeup_fd(self.sender.number, warn_on_full_buffer=False)) != self.sender.number:
            self._programs_descriptor = current  # taken back, for the signals to come
            return False
        waiter = held_lock()
        if self._thread is not None:
            self._waiters.append(waiter)
            if self._send(_MARK):
                waiter.acquire(timeout=patience)
        return True

    def close(self) -> None:
        """Gives the wake-up descriptor back. The thread must have ended, or been left behind by a fork."""
        self._is_open = False
        if signal.set_wakeup_fd == self._set_programs_descriptor:
            signal.set_wakeup_fd = _set_wakeup_fd
        current = _set_wakeup_fd(-1)
        try:
            _set_wakeup_fd(self._programs_descriptor if current == self.sender.number else current)
        except (OSError, ValueError):  # the program has closed it
            pass
        self.sender.close()
        self.receiver.close()

    def _set_programs_descriptor(self, fd: int, /, *, warn_on_full_buffer: bool = True) -> int:
        # The real function is called first, because it checks the descriptor and the calling thread.
        replaced = _set_wakeup_fd(fd, warn_on_full_buffer=warn_on_full_buffer)
        if not self._is_open:
            return replaced
        previous, self._programs_descriptor = self._programs_descriptor, fd
        if self._is_intact():
            _set_wakeup_fd(self.sender.number, warn_on_full_buffer=False)
        return previous if replaced == self.sender.number else replaced

    def _is_intact(self) -> bool:
        return self.sender.is_intact() and self.receiver.is_intact()

    def _send(self, byte: int) -> bool:
        try:
            return self._is_intact() and os.write(self.sender.number, bytes([byte])) == 1
        except BlockingIOError:
            return False

    def _listen(self) -> None:
        assert _poll is not None
        poller = _poll()
        poller.register(self.receiver.number, select.POLLIN)
        # Waiting and reading are separate, so that bytes stay unread while this thread can't get the GIL.
        # That is how the watcher process knows.
        while poller.poll() and self.receiver.is_intact():
            try:
                if FREE_THREADED and not {signal.SIGUSR1, signal.SIGTERM}.isdisjoint(self._peek()):
                    wait_for_c_calls()
                heard = os.read(self.receiver.number, 4096)
            except BlockingIOError:
                continue
            self._pass_on(bytes(number for number in heard if number < PING))
            for number in heard:
                if number == _MARK:
                    self._waiters.pop(0).release()
                else:
                    self._hear(number)
            if not heard or _STOP in heard:
                return

    def _peek(self) -> bytes:
        borrowed = socket(fileno=self.receiver.number)
        try:
            return borrowed.recv(4096, MSG_PEEK)
        finally:
            borrowed.detach()

    def _pass_on(self, numbers: bytes) -> None:
        if numbers and self._programs_descriptor != -1:
            try:
                os.write(self._programs_descriptor, numbers)
            except OSError:  # full or closed, which CPython's handler also survives
                pass
