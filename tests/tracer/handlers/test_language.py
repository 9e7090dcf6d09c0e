"""Each case is captured whole, and does what it does in plain Python."""

import pytest

from tests.differential import SOME, compare
from tests.tracer.handlers import language_cases


@pytest.mark.parametrize(("function", "calls"), language_cases.CASES)
def test_is_captured_whole(function, calls):
    def reset():
        language_cases.TALLY = 0

    # A call that is sure to raise is left to the real bytecode, which is no break.
    graphs = 0 if function is language_cases.uncaught_exception else SOME
    compare(function, *calls, graphs=graphs, reset=reset)
    compare(function, *calls, graphs=graphs, reset=reset, fullgraph=True)
