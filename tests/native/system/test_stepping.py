"""Another thread or a signal handler may start or stop a `Stepping` between any two of its steps."""

import itertools
import sys

import pytest

from frametools.native.system import stepping
from frametools.native.system.foreign import c_function
from frametools.native.system.stepping import Stepping

pytestmark = pytest.mark.skipif(not stepping.HAS_MONITORING, reason="new in 3.12")


def never_called():
    pass


def made():
    """No code that it includes is run, so any address will do for the callback."""
    return Stepping(c_function("Py_IsInitialized"), (), lambda code: None)


def tools():
    return [sys.monitoring.get_tool(tool) for tool in range(6)]


class Meddling:
    """Stands for `sys.monitoring`, and acts just before one of its uses."""

    def __init__(self, moment, action):
        self.left, self.action = moment, action

    def __getattr__(self, name):
        self.left -= 1
        if self.left == -1:
            self.action()
        return getattr(sys.monitoring, name)


@pytest.mark.parametrize("starts_another", [False, True])
def test_it_can_be_stopped_at_any_moment(monkeypatch, starts_another):
    before = tools()
    for moment in itertools.count():
        first, second = made(), made()

        def meddle(first=first, second=second):
            first.stop()
            if starts_another:
                second.start([])

        monkeypatch.setattr(stepping, "_monitoring", meddling := Meddling(moment, meddle))
        if first.start([never_called.__code__]):
            first.stop()
        is_over, meddling.left = meddling.left >= 0, -1
        second.stop()
        assert tools() == before, moment
        if is_over:
            break
    assert moment > 10


def test_starting_one_stops_any_that_was_left_on():
    before, last = tools(), made()
    assert made().start([]) and last.start([]) and tools() != before
    last.stop()
    assert tools() == before
