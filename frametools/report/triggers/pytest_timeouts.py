"""Reports on a test that runs too long, and fails it. `frametools.pytest_plugin` loads this when asked."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Generator
from itertools import dropwhile
from typing import NoReturn

import pytest

from frametools.errors import UnsupportedInterpreterError
from frametools.frames.targets import require_layout
from frametools.native.system.unpatched import monotonic
from frametools.report import output
from frametools.report.triggers import discreet
from frametools.report.triggers.deadline import Deadline
from frametools.report.triggers.descriptors import Descriptor, identity
from frametools.report.writers.terminal import uncoloured

_LONGEST = 1e8  # seconds; the system's timers refuse much more
_Phase = Generator[None, object, object]


def install(config: pytest.Config, setting: object) -> None:
    try:
        seconds = float(str(setting))
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise pytest.UsageError(f"frametools timeout: expected a number of seconds, not {setting!r}")
    if seconds:
        try:
            require_layout()
        except UnsupportedInterpreterError as error:
            raise pytest.UsageError(str(error)) from None
        discreet.prepare()
        config.pluginmanager.register(_Timeouts(min(seconds, _LONGEST)), "frametools-timeouts")


class _Timeouts:
    """One allowance covers a test's setup and call. Teardown gets another, as it runs after a timeout."""

    def __init__(self, seconds: float) -> None:
        self._seconds = self._left = seconds
        self._test = ""
        self._is_debugging = False
        self._stderr = Descriptor(os.dup(2))  # nothing is being captured while pytest configures itself
        self._deadline = Deadline(self._describe, _interrupt, self._give_up, self._stderr.number)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> _Phase:
        self._left, self._is_debugging = self._seconds, False
        return (yield from self._timed(item))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> _Phase:
        return (yield from self._timed(item))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> _Phase:
        self._left = self._seconds
        return (yield from self._timed(item))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """A test that is marked `xfail` is expected to fail, and not to hang."""
        result = yield
        if self._deadline.report is not None and vars(result).pop("wasxfail", None) is not None:
            result.outcome = "failed"
        return result

    @pytest.hookimpl(trylast=True)
    def pytest_exception_interact(self) -> None:
        """pytest has just cancelled `faulthandler`'s timer, and after a failed subtest the test goes on."""
        self._deadline.set_backups()

    def pytest_enter_pdb(self) -> None:
        self._is_debugging = True
        self._deadline.cancel()

    def pytest_unconfigure(self) -> None:
        self._deadline.end_threads()
        self._stderr.close()

    def _timed(self, item: pytest.Item) -> _Phase:
        if self._is_debugging:
            return (yield)
        self._test, start = item.nodeid, monotonic()
        try:
            self._deadline.start(max(self._left, 0.001))
            return (yield)
        finally:
            self._deadline.cancel()
            self._left -= monotonic() - start
            # The test may have caught the failure, or turned it into another.
            if self._deadline.report is not None:
                _fail(self._deadline.report)

    def _describe(self) -> str:
        report = discreet.collect(mask=True, is_brief=True)
        for stack in report.stacks:
            # What runs a test is of no interest, unless that is where it is stuck.
            from_pytest = dropwhile(lambda frame: "_pytest" not in frame.location.filename, stack.frames)
            stack.frames = list(dropwhile(lambda frame: frame.library, from_pytest)) or stack.frames
        text = output.render([report], "text", False, uncoloured)
        return f"Timeout: still running after {self._seconds:g} s\n\n{text}"

    def _give_up(self, report: str) -> None:
        verdict = f"FAILED {self._test} - it can't be interrupted, so its process ends here"
        # The test may have closed our descriptor, and opened a file under its number.
        for number in (self._stderr.number, 2):
            if identity(number) == self._stderr.identity:
                with open(number, "w", errors="backslashreplace", closefd=False) as file:
                    file.write(f"\n{report}\n{verdict}\n")
                return


def _interrupt(report: str) -> NoReturn:
    """gevent's loop only prints what is raised in it, but it passes `SystemExit` on to the main greenlet."""
    hub = sys.modules.get("gevent.hub")
    if hub is not None and type(hub.getcurrent()).__module__.startswith("gevent."):
        raise SystemExit(report)
    _fail(report)


def _fail(report: str) -> NoReturn:
    raise pytest.fail.Exception(report, pytrace=False) from None
