"""Hears signals on a system that has no stubs, through the descriptor that CPython writes their numbers to.

There is only one such *wake-up descriptor*, and event loops want it too. So while we listen,
`signal.set_wakeup_fd` is replaced by a function that only remembers the program's descriptor, and each byte
is passed on to it.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import contextlib
import signal
from _socket import MSG_PEEK, socket, socketpair

from frametools.native.system.unpatched import system
from frametools.report.triggers.descriptors import Descriptor


class WakeupSocket:
    def __init__(self) -> None:
        self._sender, self._receiver = (Descriptor(end.detach()) for end in socketpair())
        system.set_blocking(self._sender.number, False)
        self._programs_descriptor, self._is_open = -1, True
        self._take_descriptor()
        self._plain_set, signal.set_wakeup_fd = signal.set_wakeup_fd, self._set_programs_descriptor

    def attach(self, number: int, is_fatal: bool) -> None:
        """CPython writes every signal that has a handler."""

    def wait(self) -> set[int] | None:
        with contextlib.suppress(OSError):
            if self._is_intact():
                return set(self._receive(MSG_PEEK)) or None
        return None

    def wake(self) -> None:
        with contextlib.suppress(OSError):
            if self._is_intact():
                system.write(self._sender.number, b"\0")

    def take(self) -> list[int]:
        from _socket import MSG_DONTWAIT  # Windows lacks it, and never gets here.

        numbers = b""
        with contextlib.suppress(OSError):  # CPython's handler survives a full or closed descriptor too.
            if self._is_intact():
                numbers = self._receive(MSG_DONTWAIT).replace(b"\0", b"")
            if numbers and self._programs_descriptor != -1:
                system.write(self._programs_descriptor, numbers)
        return list(numbers)

    def close(self) -> None:
        self._is_open = False
        if signal.set_wakeup_fd == self._set_programs_descriptor:
            signal.set_wakeup_fd = self._plain_set
        current = _signal.set_wakeup_fd(-1)
        with contextlib.suppress(OSError, ValueError):  # The program has closed it.
            _signal.set_wakeup_fd(self._programs_descriptor if current == self._sender.number else current)
        self._sender.close()
        self._receiver.close()

    def _take_descriptor(self) -> None:
        self._programs_descriptor = _signal.set_wakeup_fd(self._sender.number, warn_on_full_buffer=False)

    def _set_programs_descriptor(self, fd: int, /, *, warn_on_full_buffer: bool = True) -> int:
        # The real function is called first, because it checks the descriptor and the calling thread.
        replaced: int = _signal.set_wakeup_fd(fd, warn_on_full_buffer=warn_on_full_buffer)
        if not self._is_open:
            return replaced
        previous = self._programs_descriptor if replaced == self._sender.number else replaced
        if self._is_intact():
            self._take_descriptor()
        return previous

    def _is_intact(self) -> bool:
        return self._sender.is_intact() and self._receiver.is_intact()

    def _receive(self, flags: int) -> bytes:
        borrowed = socket(fileno=self._receiver.number)
        try:
            borrowed.settimeout(None)  # The program may have set a default.
            return borrowed.recv(4096, flags)
        finally:
            borrowed.detach()
