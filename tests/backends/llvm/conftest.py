import os
import random
import sys

import pytest

pytest.importorskip("llvmlite")


@pytest.fixture
def some(request):
    """Picks a few of many cases, other ones on each interpreter. FRAMETOOLS_SOAK=1 runs them all."""

    def pick(cases, count):
        cases = list(cases)
        if os.environ.get("FRAMETOOLS_SOAK") == "1" or len(cases) <= count:
            return cases
        return random.Random(f"{request.node.name} {sys.version_info[:2]} {sys.abiflags}").sample(
            cases, count
        )

    return pick
