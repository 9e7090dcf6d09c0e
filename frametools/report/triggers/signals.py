"""Hears signals while the main thread is stuck.

A Python signal handler runs only in the main thread, which may be in C for good. So a stub in front of
CPython's own C handler counts each signal and wakes a thread of ours. That takes no descriptor, which a
daemon would close, and whose number it would then get for a file.
"""

from __future__ import annotations

import functools
import signal
from collections.abc import Callable

from frametools.native.layouts import FREE_THREADED
from frametools.native.system.handlers import SignalCounts
from frametools.native.system.unpatched import system, thread
from frametools.report.triggers.background import PATIENCE, BackgroundThread, wait_for_c_calls
from frametools.report.triggers.wakeup import WakeupSocket

PING, _WAKE = 100, 101  # These are no signal's number.
_LONGEST_SLEEP = 86400.0


class Bell:
    """The signals that a stub has counted, and which of them have been heard."""

    def __init__(self) -> None:
        self.counts = _counts_of(system.getpid())
        self.take()

    def attach(self, number: int, is_fatal: bool) -> None:
        self.counts.attach(number, is_fatal)

    def unheard(self) -> dict[int, int]:
        """How many have come in all, for each signal of which some have not been heard."""
        arrived, heard = self.counts.arrived[:], self.counts.heard[:]
        return {number: count for number, count in enumerate(arrived) if number and count != heard[number]}

    def wait(self, seconds: float = _LONGEST_SLEEP) -> set[int] | None:
        """Sleeps unless there is something to take, and says what there is. None means never again."""
        total = self.counts.arrived[0]
        if not self.unheard():
            self.counts.wait(total, seconds)
        return set(self.unheard())

    def wake(self) -> None:
        self.counts.add(_WAKE)

    def take(self) -> list[int]:
        unheard = self.unheard()
        for number, count in unheard.items():
            self.counts.heard[number] = count
        return list(unheard)

    def close(self) -> None:
        """A stub that is still in place counts on, which does no harm."""


@functools.lru_cache(maxsize=1)
def _counts_of(pid: int) -> SignalCounts:
    return SignalCounts()


class Relay:
    """Gives each signal's number to `hear`, in a thread of its own. Only the main thread may make one."""

    def __init__(self, hear: Callable[[int], None]) -> None:
        self._hear = hear
        self._thread: BackgroundThread | None = None
        self._is_listening = False
        self._lock = thread.RLock()  # A handler may interrupt the main thread while that has it.
        self._followed: set[int] = set()
        self._awaited_by_handler: set[int] = set()
        try:
            self.source: Bell | WakeupSocket = Bell()
        except OSError:
            self.source = WakeupSocket()

    def follow(self, number: int, is_wanted: bool) -> None:
        """Call this whenever the signal has been given a handler."""
        self._catch_up()
        self._followed = self._followed | {number} if is_wanted else self._followed - {number}
        if is_wanted:
            self.source.attach(number, is_fatal=number == signal.SIGTERM)

    def start(self) -> None:
        if self._thread is None:
            self._is_listening = True
            self._thread = BackgroundThread(self._listen)

    def pause(self) -> None:
        """Ends the thread. Signals that arrive before the next `start` are heard then."""
        listener, self._thread = self._thread, None
        if listener is not None:
            self._is_listening = False
            self.source.wake()
            listener.join()

    def hear_from_handler(self, number: int) -> None:
        """Returns once the signal has been heard, even if it has reached Python's handler by another way."""
        self._catch_up()
        if number not in self._awaited_by_handler:
            self._hear(number)
        self._awaited_by_handler.discard(number)

    def _catch_up(self) -> None:
        if self._lock.acquire(timeout=PATIENCE):
            try:
                for number in self._followed.intersection(self.source.take()):
                    self._awaited_by_handler.add(number)
                    self._hear(number)
                if not self._is_listening:  # What was to wake the thread for its end has just been taken.
                    self.source.wake()
            finally:
                self._lock.release()

    def _listen(self) -> None:
        # Waiting and taking are separate, so that signals stay unheard while this thread can't get the GIL.
        # That is how the watcher process knows.
        while self._is_listening and (waiting := self.source.wait()) is not None:
            if FREE_THREADED and waiting & self._followed:
                wait_for_c_calls()
            self._catch_up()
