"""A second process, which reports while a call in the program holds the GIL. Linux only.

No thread of the program can run then, so the signals that the relay's bell counts go unheard. The watcher
shares those counts. When one has gone unheard for a second, it does what that asks by reading the program
from outside. Under `--every` it rings the bell itself at each interval.

The program must not notice it. It is nobody's child that the program could wait for, has a session of its
own, keeps none of the program's pipes open, needs no descriptor there, and ends when the program does.
"""

from __future__ import annotations

import contextlib
import math
import mmap
import os
import signal
import stat
from collections.abc import Iterator

from frametools.native.system.calls import allow_reading_by
from frametools.native.system.handlers import Lifeline
from frametools.native.system.unpatched import monotonic, sleep, system, thread
from frametools.report.targets import Target
from frametools.report.triggers.descriptors import identity
from frametools.report.triggers.destination import Settings, complain
from frametools.report.triggers.signals import PING, Bell

_STALL = 1.0  # seconds after which an unheard signal means that the GIL is held
_BEFORE_KILLING = 2.0  # seconds after its report on SIGTERM, in which the call may still return
_GLANCE = 0.05
_LONGEST_SLEEP = 86400.0


class Watcher:
    """The program's handle on the watcher. Make it while the process has one thread."""

    def __init__(self, bell: Bell, settings: Settings) -> None:
        program, self._lifeline = os.getpid(), Lifeline()
        watchers_pid = mmap.mmap(-1, 4)
        try:
            if (child := system.fork()) == 0:
                try:
                    os.setsid()
                    if (watcher := system.fork()) == 0:
                        _WatcherProcess(program, self._lifeline, bell, settings).run()
                    else:
                        watchers_pid[:] = watcher.to_bytes(4)
                finally:
                    os._exit(0)
            system.waitpid(child, 0)
        # No more processes are allowed, or SIGCHLD is ignored and nothing is left to wait for.
        except OSError:
            pass
        allow_reading_by(int.from_bytes(watchers_pid[:]))

    def dismiss(self) -> None:
        self._lifeline.cut()


class _WatcherProcess:
    """The watcher's side."""

    def __init__(self, program: int, lifeline: Lifeline, bell: Bell, settings: Settings) -> None:
        self._program, self._lifeline, self._bell = program, lifeline, bell
        self._writing = thread.allocate_lock()
        self._destination, every, _, self._mask = settings
        self._period = max(every or math.inf, _GLANCE)
        self._due = math.inf
        self._target: Target | None = None
        self._has_complained = False
        # The watcher has the program's command line, so `pkill` sends it what is meant for the program.
        for ignored in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
            signal.signal(ignored, signal.SIG_IGN)
        self._stderr_pipe = identity(2) if identity(2) and stat.S_ISFIFO(os.fstat(2).st_mode) else None
        self._null = os.open(os.devnull, os.O_RDWR)
        for number in set(map(int, os.listdir("/proc/self/fd"))) - {self._null}:
            if number != 2 or self._stderr_pipe:
                os.dup2(self._null, number)

    def run(self) -> None:
        thread.start_new_thread(self._end_with_program, ())
        self._due = monotonic() + self._period
        while True:
            self._bell.wait(min(max(self._due - monotonic(), 0), _LONGEST_SLEEP))
            if monotonic() >= self._due and not self._bell.unheard():
                self._bell.counts.add(PING)
                self._due = monotonic() + self._period
            self._follow_stall()

    def _end_with_program(self) -> None:
        self._lifeline.wait_until_cut()
        self._writing.acquire(timeout=_STALL)
        os._exit(0)

    def _follow_stall(self) -> None:
        """Returns as soon as the program hears anything."""
        start, heard, kill_at = monotonic(), self._bell.counts.heard[:], math.inf
        answered: dict[int, int] = {}
        while (unheard := self._bell.unheard()) and heard == self._bell.counts.heard[:]:
            if self._is_suspended():
                return
            if monotonic() >= kill_at:
                # Only the program could make SIGTERM fatal again, and it can't run. It must end all the same.
                os.kill(self._program, signal.SIGKILL)
            if monotonic() >= start + _STALL:
                new, answered = {number for number, _ in unheard.items() - answered.items()}, unheard
                if new & {signal.SIGTERM, signal.SIGUSR1, PING} or monotonic() >= self._due:
                    self._report()
                    self._due = monotonic() + self._period
                if signal.SIGTERM in new:  # It is counted only while the program has no handler for it.
                    kill_at = min(kill_at, monotonic() + _BEFORE_KILLING)
            sleep(_GLANCE)

    def _is_suspended(self) -> bool:
        """A program that Ctrl-Z or a debugger has stopped reads nothing either."""
        with open(f"/proc/{self._program}/stat", "rb") as file:
            if file.read().rpartition(b")")[2].split()[0] not in (b"T", b"t"):
                return False
        sleep(_STALL)
        return True

    def _report(self) -> None:
        with self._programs_stderr():
            try:
                self._target = self._target or Target(
                    self._program, mask=self._mask, is_brief=self._destination.is_brief
                )
                for report in self._target.reports():
                    with self._writing:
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
