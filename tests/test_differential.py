"""The comparison with plain Python fails when it should."""

import warnings

import numpy as np
import pytest

from frametools.tracer import interpreter
from tests.differential import compare


def ones():
    return [np.ones(3)]


def test_a_wrong_result_fails():
    with pytest.raises(AssertionError, match="differs"):
        compare(lambda x: x + 1, ones, backend=lambda graph, examples: lambda x: (x + 2,))


def test_plain_python_does_not_pass_for_capture():
    def left_to_python(x):
        return np.apply_along_axis(sum, 0, x)

    compare(left_to_python, ones, graphs=0, breaks=1)
    with pytest.raises(AssertionError, match="graphs=0"):
        compare(left_to_python, ones, breaks=1)
    with pytest.raises(AssertionError, match="breaks=1"):
        compare(left_to_python, ones, graphs=0)


def test_a_trace_that_was_abandoned_does_not_pass_for_capture(monkeypatch):
    monkeypatch.delenv("FRAMETOOLS_STRICT")
    monkeypatch.setitem(interpreter.HANDLERS, "binary", lambda *args: 1 / 0)
    monkeypatch.setattr(warnings, "warn_explicit", lambda *args: None)  # The warning would give it away.
    with pytest.raises(AssertionError, match="graphs=0, breaks=0"):
        compare(lambda x: x + 1, ones)


def test_a_fault_of_the_tracers_is_not_taken_for_the_programs(monkeypatch):
    monkeypatch.setitem(interpreter.HANDLERS, "binary", lambda *args: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        compare(lambda x: x + 1, ones)
