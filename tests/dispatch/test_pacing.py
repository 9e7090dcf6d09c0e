"""What `auto` decides, by a clock that only the functions under test move."""

import math

import numpy as np
import pytest

import frametools
from frametools import payoff
from frametools.backends.llvm.runner import Variant
from frametools.dispatch import auto, driver_importlib_bootstrap, entries, leaving, linking, pacing, tiers

A_PASS, ENTERING = 2_000, 15_000  # nanoseconds


def smooth(x, steps, time):
    for _ in range(steps):
        x = 0.5 * x + 1
        time[0] += A_PASS
    return x


def settle(x, steps, time):
    while steps > 0:
        x = 0.5 * x + 1
        time[0] += A_PASS
        steps -= 1
    return x


class Bench:
    """By its clock, machine code takes `ratio` times as long for a pass as plain Python."""

    def __init__(self, monkeypatch):
        self.time, self.extra, self.ratio, self.entered = np.zeros(1, int), 0, 0.1, 0
        run = Variant.run

        def timed_run(*args):
            before = int(self.time[0])
            outcome = run(*args)
            self.entered += 1
            self.extra += ENTERING + round((self.ratio - 1) * (int(self.time[0]) - before))
            return outcome

        monkeypatch.setattr(Variant, "run", timed_run)
        monkeypatch.setattr(payoff, "FIRST_ALLOWANCE", math.inf)
        for module in auto, driver_importlib_bootstrap, entries, leaving, linking, pacing, tiers:
            monkeypatch.setattr(module, "clock", self.now)

    def now(self):
        return int(self.time[0]) + self.extra

    def relative_time(self, compiled, steps, calls):
        """Of so many calls, to plain Python's."""
        started, x = self.now(), np.arange(4.0)
        results = {compiled(x, steps, self.time).tobytes() for _ in range(calls)}
        assert results == {smooth(x, steps, [0]).tobytes()}
        return (self.now() - started) / (calls * steps * A_PASS)


@pytest.fixture
def bench(monkeypatch):
    return Bench(monkeypatch)


def test_long_work_that_is_foreseen_is_compiled_at_once(bench):
    assert bench.relative_time(frametools.compile(smooth), 5000, calls=1) < 0.11


@pytest.mark.parametrize("function", [smooth, settle])
def test_short_work_is_compiled_once_it_has_added_up(bench, function):
    compiled = frametools.compile(function)
    assert bench.relative_time(compiled, 100, calls=5) == 1 and not bench.entered
    bench.relative_time(compiled, 100, calls=100)
    assert bench.relative_time(compiled, 100, calls=200) < 0.25


@pytest.mark.parametrize("function", [smooth, settle])
def test_work_that_is_too_short_is_never_compiled(bench, function):
    assert bench.relative_time(frametools.compile(function), 5, calls=2000) == 1 and not bench.entered


def test_a_loop_of_unknown_length_moves_to_machine_code_while_it_runs(bench):
    assert bench.relative_time(frametools.compile(settle), 200_000, calls=1) < 0.2 and bench.entered == 1


@pytest.mark.parametrize("function", [smooth, settle])
@pytest.mark.parametrize("steps", [100, 2000])
def test_machine_code_that_proves_slower_is_dropped(bench, function, steps):
    compiled, bench.ratio = frametools.compile(function), 3
    bench.relative_time(compiled, steps, calls=40)
    assert bench.entered and bench.relative_time(compiled, steps, calls=200) < 1.1
    assert "run as plain Python" in str(frametools.explain(compiled, np.arange(4.0), steps, bench.time))


def test_a_trial_of_plain_python_leaves_out_the_writing_of_its_excerpts(bench, monkeypatch):
    def slow_prepare(excerpt, state, prepare=entries.Excerpt.prepare):
        bench.extra += 20_000_000 if excerpt.code is None else 0
        return prepare(excerpt, state)

    monkeypatch.setattr(entries.Excerpt, "prepare", slow_prepare)
    compiled, bench.ratio = frametools.compile(smooth), 1.5
    bench.relative_time(compiled, 5000, calls=10)
    assert bench.entered and bench.relative_time(compiled, 5000, calls=20) < 1.1


@pytest.mark.parametrize("function", [smooth, settle])
def test_short_calls_after_long_ones_are_plain_and_long_ones_after_those_are_not(bench, function):
    compiled = frametools.compile(function)
    for _ in range(2):
        bench.relative_time(compiled, 20_000, calls=4)
        assert bench.relative_time(compiled, 20_000, calls=2) < 0.15
        bench.relative_time(compiled, 3, calls=2000)
        assert bench.relative_time(compiled, 3, calls=200) == 1


def test_nothing_is_traced_until_the_function_can_afford_it(bench, monkeypatch):
    monkeypatch.setattr(payoff, "FIRST_ALLOWANCE", -20e6)
    monkeypatch.setattr(payoff, "SHARE_OF_ITS_TIME", 1)
    compiled = frametools.compile(smooth)
    assert bench.relative_time(compiled, 1000, calls=9) == 1 and compiled.cache_info().graphs == 0
    monkeypatch.setattr(payoff, "SHARE_OF_ITS_TIME", 1000)
    bench.relative_time(compiled, 1000, calls=50)
    assert bench.relative_time(compiled, 1000, calls=50) < 0.2


def in_a_helper(x, steps, time):
    return settle(x, steps, time)


@pytest.mark.parametrize("function", [smooth, in_a_helper])
@pytest.mark.parametrize(("short_calls", "long_steps"), [(3, 1000), (300, 100_000)])
def test_calls_of_mixed_sizes_gain_on_the_whole(bench, function, short_calls, long_steps):
    compiled = frametools.compile(function)
    bench.relative_time(compiled, 1, calls=300)
    for _ in range(6):
        started = bench.now()
        bench.relative_time(compiled, 1, short_calls)
        bench.relative_time(compiled, long_steps, calls=1)
    assert bench.now() - started < 0.2 * long_steps * A_PASS


def test_short_calls_of_mixed_sizes_stay_plain(bench):
    compiled, bench.ratio = frametools.compile(smooth), 2
    for rounds in 300, 1000:
        started = bench.now()
        for steps in [1, 12, 2, 1] * rounds:
            compiled(np.ones(4), steps, bench.time)
    assert bench.now() - started == 1000 * 16 * A_PASS


@pytest.mark.parametrize(("time", "tries_plain"), [(10_000, True), (10_000_000, False)])
def test_a_small_gain_that_is_only_estimated_is_checked_if_calls_are_short(time, tries_plain):
    race, sides = pacing.Race(), set()
    for _ in range(500):
        race.record(time, covered=2 * time)
        sides.add(race.runs_plain)
    assert (True in sides) == tries_plain
