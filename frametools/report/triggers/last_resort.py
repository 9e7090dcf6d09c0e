"""Lists the stacks and ends the process with status 1, even while a call holds the GIL."""

from __future__ import annotations

import faulthandler
import signal

from frametools.native.system import handlers, threads
from frametools.native.system.unpatched import monotonic, system

_EXIT = "_exit", 1
_HEADING = b"\nTimeout: a call that can't be interrupted holds the GIL, so the process ends here.\n"
_BEFORE_KILLING = 3.0  # seconds


def last_resort(descriptor: int) -> SignalResort | WatchdogResort:
    """The stacks go to the descriptor."""
    try:
        return SignalResort(descriptor)
    except OSError:
        return WatchdogResort(descriptor)


class SignalResort:
    """A timer of the kernel's sends a signal of its own, for which `faulthandler` is registered.

    `faulthandler` has a timer too, but only one, which pytest cancels at each failure and a test may take.
    """

    def __init__(self, descriptor: int) -> None:
        self._exit = handlers.ending_with(_EXIT)
        import fcntl  # Windows lacks it, and doesn't get this far.

        # This marks the open file, so that a stub can tell it from another that has got its number. It has no
        # other effect, as SIGIO is what the file would send anyway.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGIO)
        self._check = descriptor, fcntl.F_GETSIG, signal.SIGIO
        self._descriptor, self._signal, self._handler = descriptor, signal.SIGRTMAX - 5, -1
        self._timers: list[handlers.KernelTimer] = []
        self._pid = system.getpid()
        handlers.KernelTimer(self._signal).delete()  # If the system allows no timer, that shows now.

    def start(self, seconds: float) -> None:
        self.cancel()
        if handlers.c_handler(self._signal) != self._handler:
            self._set_handler()
        self._pid = system.getpid()
        # The second is for a test that has blocked or taken the signal.
        for number, delay in ((self._signal, seconds), (signal.SIGKILL, seconds + _BEFORE_KILLING)):
            self._timers.append(timer := handlers.KernelTimer(number))
            timer.start(delay)

    def cancel(self) -> None:
        timers, self._timers = self._timers, []
        for timer in timers if self._pid == system.getpid() else ():
            timer.delete()

    def _set_handler(self) -> None:
        faulthandler.unregister(self._signal)
        handlers.set_c_handler(self._signal, self._exit)
        faulthandler.register(self._signal, self._descriptor, chain=True)
        listing = handlers.after_writing(self._descriptor, _HEADING, handlers.c_handler(self._signal), _EXIT)
        self._handler = handlers.if_descriptor(*self._check, listing, _EXIT)
        handlers.set_c_handler(self._signal, self._handler)


class WatchdogResort:
    """`faulthandler`'s own timer, for a system that has no stubs."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._thread: int | None = None  # the native id of `faulthandler`'s thread

    def start(self, seconds: float) -> None:
        before = threads.native_ids()
        faulthandler.dump_traceback_later(seconds, file=self._descriptor, exit=True)
        # If the program started a thread just now too, there is no telling which is whose.
        started = threads.native_ids() - before
        self._thread = started.pop() if len(started) == 1 else None

    def cancel(self) -> None:
        faulthandler.cancel_dump_traceback_later()
        thread, self._thread = self._thread, None
        if thread is not None:
            threads.wait_until_gone(thread, monotonic())
