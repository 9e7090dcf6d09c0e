"""A timeout that comes while a loop is compiled is raised in the loop, where plain Python would have been."""

import contextlib
import signal

import numpy as np
import pytest

import frametools
from frametools.backends.llvm.runner import Runner
from frametools.dispatch.auto import WhenItPays

pytestmark = pytest.mark.skipif(not hasattr(signal, "SIGUSR1"), reason="needs a spare signal")

ENDLESS = 10**12


@pytest.fixture(
    params=[("auto", WhenItPays, "_load"), ("auto", Runner, "_compile"), ("llvm", Runner, "_compile")],
    ids=["loading", "auto", "llvm"],
)
def timed_out(request, monkeypatch):
    """Compiles a function, so that its first call times out at one step of that."""
    backend, owner, step = request.param

    def time_out(signum, frame):
        raise TimeoutError

    monkeypatch.setattr(owner, step, lambda *args: signal.raise_signal(signal.SIGUSR1))
    previous = signal.signal(signal.SIGUSR1, time_out)
    yield lambda function: frametools.compile(function, backend)
    signal.signal(signal.SIGUSR1, previous)


def descend(start):
    w, steps = start * 2, 0
    try:
        for _ in range(ENDLESS):
            w -= np.sin(w)
            steps += 1
    except TimeoutError:
        pass
    return w.sum(), steps


def in_a_callee(start):
    return descend(start + 1)[0] - 2 * len(start), 0


def in_a_with(start):
    w = start + start
    with contextlib.suppress(TimeoutError):
        for _ in range(ENDLESS):
            w -= np.sin(w)
    return w.sum(), 0


@pytest.mark.parametrize("function", [descend, in_a_callee, in_a_with])
@pytest.mark.parametrize("size", [3, 1000])
def test_the_block_around_the_loop_gets_it(timed_out, function, size, monkeypatch):
    monkeypatch.setattr("frametools.backends.approaching._LONGEST_APPROACH", ENDLESS)
    assert timed_out(function)(np.ones(size)) == (2 * size, 0)


def test_a_long_way_there_is_given_up(timed_out, monkeypatch):
    monkeypatch.setattr("frametools.backends.approaching._LONGEST_APPROACH", -1)
    with pytest.raises(TimeoutError):
        timed_out(descend)(np.ones(1000))


def after_a_write(w):
    w[0] = 1
    return descend(w)


def after_a_write_in_a_branch(w):
    if w[0] == 0:
        w[0] = 1
    return descend(w)


@pytest.mark.parametrize("function", [after_a_write, after_a_write_in_a_branch])
def test_nothing_is_written_after_the_handler_has_run(timed_out, function):
    with pytest.raises(TimeoutError):
        timed_out(function)(w := np.zeros(3))
    assert not w.any()


def picks_and_counts(w, plan):
    total = w[plan[0]]
    try:
        for _ in range(plan[1]):
            total += np.sin(total)
    finally:
        w[0] += 1


@pytest.mark.parametrize("plan", [[7, ENDLESS], [0, 0]], ids=["an error on the way", "no pass"])
def test_a_call_that_never_gets_there_is_interrupted_at_its_start(plan, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(Runner, "_compile", interrupt)
    compiled = frametools.compile(picks_and_counts, "llvm", fullgraph=True)
    with pytest.raises(KeyboardInterrupt):
        compiled(w := np.zeros(3), np.array([0, ENDLESS]))
    assert w[0] == 1
    with pytest.raises(KeyboardInterrupt):
        compiled(w, np.array(plan))
    assert w[0] == 1 and compiled.cache_info().misses == 1
