"""A batch of the generated programs over Python's own objects. Each interpreter has seeds of its own."""

import sys

import pytest

from tests.generated import mixed, numerical
from tests.generated.objects.hunt import hunt
from tests.processes import HAS_GIL

COUNT = 32
FIRST = 1000 * sys.version_info.minor + (0 if HAS_GIL else 500)


@pytest.mark.slow
def test_generated_programs_do_as_plain_python_does():
    failures, totals = hunt(range(FIRST, FIRST + COUNT))
    assert failures == {}
    assert totals["compiled"] >= COUNT * 3 // 4
    assert totals["left"] and totals["came back"] and totals["raised"]


@pytest.mark.slow
@pytest.mark.portable
def test_numerical_programs_do_as_plain_python_does():
    failures, totals = numerical.hunt(range(FIRST, FIRST + COUNT), mixed)
    assert failures == []
    assert totals["compiled"] == COUNT
