import pytest

from frametools import payoff
from frametools.backends.fused import schedules
from frametools.machine.workers import threads


@pytest.fixture
def blocked(monkeypatch):
    """The schedules that ran to their end, on two threads, so that falling back can't pass for fusion."""
    finished = []
    run = schedules.Schedule.run

    def spy(schedule, *args, **options):
        run(schedule, *args, **options)
        finished.append(schedule)

    monkeypatch.setattr(schedules.Schedule, "run", spy)
    monkeypatch.setattr(threads, "_chosen", 2)
    return finished


@pytest.fixture
def tiny(monkeypatch, blocked):
    """The same, with small arrays treated as large ones are."""
    monkeypatch.setattr(payoff, "SMALLEST_FUSED", 64)
    monkeypatch.setattr(payoff, "LEAST_FUSED_WORK", 1)
    monkeypatch.setattr(payoff, "SMALLEST_REPEAT", 8)
    monkeypatch.setattr(schedules, "BLOCK", 1600)
    return blocked
