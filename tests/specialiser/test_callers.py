"""What looks up the stack finds the user's file, function and line, also in a callee that was inlined."""

import logging
import traceback
import warnings

import pytest

import frametools
from tests.specialiser.checking import fast_functions, specialised

PACKAGE = frametools.__path__[0]  # Its own frames show in tracebacks.
LOGGER = logging.getLogger(__name__)


def log_in_callee(i):
    LOGGER.warning("callee %d", i)
    LOGGER.warning("with its stack", stack_info=True)


def logs(n):
    for i in range(n):
        LOGGER.warning("loop %d", i)
        log_in_callee(i)


def test_logging(caplog):
    def records_of(function):
        caplog.clear()
        function(2)
        return [
            (
                each.pathname,
                each.funcName,
                each.lineno,
                each.message,
                (each.stack_info or "").split("\n")[-4:],
            )
            for each in caplog.records
        ]

    with specialised(logs, 2) as (compiled, seen):
        assert records_of(compiled) == records_of(logs)
    assert len(caplog.records) == 6
    assert "left" not in seen and fast_functions(compiled) == {"logs", "log_in_callee"}


def deprecated(level):
    warnings.warn("deprecated", stacklevel=level)


def warn_in_callee():
    deprecated(2)
    deprecated(3)


def warns(n):
    for _ in range(n):
        deprecated(1)
        deprecated(2)
        warn_in_callee()


def test_warnings():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")

        def places_of(function):
            caught.clear()
            function(2)
            return [(each.filename, each.lineno) for each in caught]

        with specialised(warns, 2) as (compiled, seen):
            assert places_of(compiled) == places_of(warns)
    assert len(caught) == 8
    assert "left" not in seen and "warn_in_callee" in fast_functions(compiled)


class Ratio:
    def __init__(self, text):
        self.text = text

    @property
    def value(self):
        return 12 // int(self.text)


def value_at(texts, i):
    ratio = Ratio(texts[i])
    return ratio.value


def values(texts):
    for i in range(3):
        yield value_at(texts, i)


def total_of(texts):
    total = 0
    for value in values(texts):
        total += 100 // value
    return total


def traceback_of(function, texts):
    with pytest.raises((ArithmeticError, IndexError, ValueError)) as raised:
        function(texts)
    entries = [each for each in traceback.extract_tb(raised.tb) if not each.filename.startswith(PACKAGE)]
    return repr(raised.value), [(e.filename, e.name, e.lineno, e.colno, e.end_colno) for e in entries]


def test_tracebacks():
    with specialised(total_of, ["1", "2", "3"]) as (compiled, seen):
        for texts in (["1", "2", "0"], ["1", "2", "x"], ["1", "2"], ["1", "2", "13"]):
            seen.clear()
            assert traceback_of(compiled, texts) == traceback_of(total_of, texts)
            assert "compiled" in seen
    assert fast_functions(compiled) >= {"total_of", "values", "value_at", "value"}
