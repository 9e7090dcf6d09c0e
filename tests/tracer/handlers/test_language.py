"""Each case is captured whole, and does what it does in plain Python."""

import pytest

from tests.differential import compare
from tests.tracer.handlers import language_cases


@pytest.mark.parametrize(("function", "calls"), language_cases.CASES)
def test_is_captured_whole(function, calls):
    def reset():
        language_cases.TALLY = 0

    compare(function, *calls, reset=reset)
    compare(function, *calls, reset=reset, fullgraph=True)
