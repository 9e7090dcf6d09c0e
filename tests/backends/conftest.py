import pytest

from frametools.backends import threads
from frametools.backends.fused import kernels, plans, repeats


@pytest.fixture
def blocked(monkeypatch):
    """The plans that ran to their end, on two threads, so that falling back can't pass for fusion."""
    finished = []
    run = plans.Plan.run

    def spy(plan, *args):
        run(plan, *args)
        finished.append(plan)

    monkeypatch.setattr(plans.Plan, "run", spy)
    monkeypatch.setattr(threads, "_chosen", 2)
    return finished


@pytest.fixture
def tiny(monkeypatch, blocked):
    """The same, with small arrays treated as large ones are."""
    monkeypatch.setattr(kernels, "SMALLEST", 64)
    monkeypatch.setattr(kernels, "LEAST_WORK", 1)
    monkeypatch.setattr(repeats, "SMALLEST", 8)
    monkeypatch.setattr(plans, "BLOCK", 1600)
    return blocked
