"""Reports at intervals and on SIGUSR1, from a thread that sleeps in between.

A Python signal handler runs only in the main thread, which may be stuck in C for good. So the reporter
sleeps on the interpreter's wake-up descriptor, to which the C handler writes at once. If an event loop
takes that descriptor over, the Python handler, which also rings, is what remains.
"""

from __future__ import annotations

import _thread
import atexit
import os
import queue
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, Self, TextIO

from frametools.frames.walking import walk
from frametools.native.layout import FREE_THREADED
from frametools.report import inside, output
from frametools.report.model import Report

_REQUEST: int | None = getattr(signal, "SIGUSR1", None)
# Without a GIL only the main thread can read its own frames, and this signal asks it to.
_LOOK: int | None = getattr(signal, "SIGURG", None)
_HANDLED, _STOP = 0, 255  # bytes that are no signal's number
_KNOCKS = 5
_PATIENCE = 0.5  # seconds that the reporter and the main thread wait for each other
_STOP_PATIENCE = 10.0  # and for a report under way, whose file may be blocked
_LONGEST_SLEEP = 86400.0


def monitor(
    every: float | None = None,
    *,
    on_signal: bool = True,
    file: TextIO | None = None,
    format: str = "text",
    mask: bool = True,
    unfold: bool = False,
) -> Monitor:
    """Does a `dump` every so many seconds, and on SIGUSR1 where that exists, while the program carries on."""
    output.check(file, format)
    return Monitor(lambda report: output.write(report, file, format, unfold), every, on_signal, mask)


class Monitor:
    """Reports until `stop()`, the end of its `with` block, or the end of the process."""

    def __init__(
        self, write: Callable[[Report], None], every: float | None, on_signal: bool, mask: bool
    ) -> None:
        if every is not None and not every > 0:
            raise ValueError(f"every must be a positive number of seconds, not {every!r}")
        request = _REQUEST if on_signal else None
        if request is not None and not _in_main_thread():
            raise ValueError("only the main thread can listen for SIGUSR1: pass on_signal=False")
        walk()  # an unsupported interpreter is refused now, rather than at the first report
        self._write, self._every, self._mask, self._request = write, every, mask, request
        self._handlers: dict[int, tuple[object, Any]] = {}  # by signal: ours, and the one before
        self._owns_wakeup = False
        self._questions: list[queue.SimpleQueue[Report | None]] = []
        self._served: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._finished = threading.Event()
        self._bell, self._ear = socket.socketpair()
        self._bell.setblocking(False)
        if request is not None:
            self._handle(request, self._wait_for_report)
            self._owns_wakeup = _swap_wakeup(-1, self._bell.fileno())
        if (
            _LOOK is not None
            and FREE_THREADED
            and _in_main_thread()
            and not callable(signal.getsignal(_LOOK))
        ):
            self._handle(_LOOK, self._answer)
        _active.append(self)
        # Not a `threading.Thread`: a program that counts or joins its threads must not meet this one.
        _thread.start_new_thread(self._serve, ())

    def stop(self) -> None:
        """Lets a report under way finish. Called from the main thread, it puts the signal handlers back."""
        if self in _active:
            if self._ring(_STOP):
                self._finished.wait(_STOP_PATIENCE)
            if _in_main_thread():  # or else the wake-up descriptor must stay open, until exit
                self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    def _handle(self, number: int, handler: Callable[[int, FrameType | None], None]) -> None:
        self._handlers[number] = handler, signal.signal(number, handler)

    def _wait_for_report(self, number: int, frame: FrameType | None) -> None:
        """Holds the main thread for a moment, so that the report shows where the signal found it."""
        self._served = queue.SimpleQueue()  # an answer that came too late must not count
        try:
            if not self._finished.is_set() and self._ring(_HANDLED):
                self._served.get(timeout=_PATIENCE)
        except queue.Empty:
            pass

    def _ring(self, byte: int) -> bool:
        try:
            self._bell.send(bytes([byte]))
        except OSError:  # full of requests already, or closed
            return False
        return True

    def _release(self) -> None:
        _active.remove(self)
        for number, (ours, previous) in self._handlers.items():
            if signal.getsignal(number) is ours:
                signal.signal(number, signal.SIG_DFL if previous is None else previous)
        if self._owns_wakeup:
            _swap_wakeup(self._bell.fileno(), -1)
        for end in (self._bell, self._ear):
            try:
                end.close()
            except OSError:  # the program closed every descriptor
                pass

    def _serve(self) -> None:
        try:
            self._listen()
        except OSError:  # the program closed every descriptor
            pass
        finally:
            self._finished.set()

    def _listen(self) -> None:
        period = self._every or float("inf")
        due = time.monotonic() + period
        answered = False  # a request came by the descriptor, and its Python handler is still to ring
        while True:
            self._ear.settimeout(min(max(due - time.monotonic(), 1e-4), _LONGEST_SLEEP))
            try:
                heard = self._ear.recv(4096) or bytes([_STOP])
            except TimeoutError:
                heard = b""
            wanted = False
            for byte in heard:
                if byte == self._request:
                    wanted = answered = True
                elif byte == _HANDLED:
                    wanted, answered = wanted or not answered, False
            is_due = time.monotonic() >= due and _STOP not in heard
            if wanted or is_due:
                self._report()
            if _HANDLED in heard:
                self._served.put(None)
            if _STOP in heard:
                return
            if is_due:  # counted from the end of the report, so that a slow one cannot starve the program
                due = time.monotonic() + period

    def _report(self) -> None:
        try:
            self._write(self._ask_main_thread() or inside.collect(self._mask))
        except Exception as error:
            print(f"frametools: cannot write a report: {type(error).__name__}: {error}", file=sys.stderr)

    def _ask_main_thread(self) -> Report | None:
        if _LOOK not in self._handlers or signal.getsignal(_LOOK) is not self._handlers[_LOOK][0]:
            return None
        reply: queue.SimpleQueue[Report | None] = queue.SimpleQueue()
        self._questions.append(reply)
        for _ in range(_KNOCKS):  # a signal that comes just before the main thread blocks doesn't wake it
            signal.pthread_kill(threading.main_thread().ident or 0, _LOOK)
            try:
                return reply.get(timeout=_PATIENCE / _KNOCKS)
            except queue.Empty:
                pass
        try:
            self._questions.pop()
        except IndexError:  # the main thread has taken the question, and is at work
            return reply.get()
        return None

    def _answer(self, number: int, frame: FrameType | None) -> None:
        try:
            reply = self._questions.pop()
        except IndexError:
            return
        report = None
        try:
            report = inside.collect(self._mask)
        except Exception:  # never into the program: the reporter tries for itself, and says why it fails
            pass
        finally:
            reply.put(report)


def _in_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _swap_wakeup(expected: int, new: int) -> bool:
    """Sets the wake-up descriptor, unless somebody else has it."""
    actual = signal.set_wakeup_fd(new, warn_on_full_buffer=False)
    if actual not in (expected, -1):
        signal.set_wakeup_fd(actual)
    return actual in (expected, -1)


def _stop_all() -> None:
    for each in _active[::-1]:
        each.stop()


def _release_all() -> None:
    """A forked child has no reporter, and its signals must not wake the parent's."""
    for each in _active[::-1]:
        each._release()


_active: list[Monitor] = []
atexit.register(_stop_all)  # runs after the other threads are joined, which may be the hang to report
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_all)
