"""Under `auto`, a timeout that comes while a loop is compiled finds the `try` or `with` around that loop."""

import contextlib
import gc
import importlib
import signal
import weakref

import numpy as np
import pytest

import frametools
from frametools.dispatch import auto
from frametools.dispatch.api import collecting_caches

pytestmark = pytest.mark.skipif(not hasattr(signal, "SIGUSR1"), reason="needs a spare signal")
pytest.importorskip("llvmlite")

ENDLESS = 10**12


@pytest.fixture(params=["frametools.backends.llvm.runner.Runner", "frametools.backends.llvm.runner.Lowering"])
def timeouts(request, monkeypatch):
    """Each attempt to load the back end, or to compile, times out. The handler first spoils these arrays."""
    spoilt = []

    def time_out(signum, frame):
        for array in spoilt:
            array[:] = np.nan
        raise TimeoutError

    module, _, name = request.param.rpartition(".")
    monkeypatch.setattr(
        importlib.import_module(module), name, lambda *args: signal.raise_signal(signal.SIGUSR1)
    )
    previous = signal.signal(signal.SIGUSR1, time_out)
    yield spoilt
    signal.signal(signal.SIGUSR1, previous)


def count(start, log):
    w = start * 2
    log.append("began")
    try:
        for _ in range(ENDLESS):
            w += 1
    except TimeoutError:
        return w[0]


def without_a_call(start, log):
    w = start * 2
    log.append("began")
    try:
        while True:
            w += 1
    except TimeoutError:
        return w[0]


def add_forever(w):
    for _ in range(ENDLESS):
        w += 1


def around_a_callee(start, log):
    w = start * 2
    log.append("began")
    with contextlib.suppress(TimeoutError):
        add_forever(w)
    return w[0]


def in_a_callee(start, log):
    return count(start, log) if start[0] > 0 else 0


@pytest.mark.parametrize("function", [count, without_a_call, around_a_callee, in_a_callee])
def test_the_block_gets_it_after_a_pass(timeouts, function):
    compiled, log = frametools.compile(function), []
    for _ in range(3):
        timeouts.append(start := np.ones(3))
        assert compiled(start, log) >= 3
    assert log == ["began"] * 3


def halve(w, passes):
    try:
        for _ in range(passes[0]):
            w = w / 2 + 1
    finally:
        passes[1] += 1
    return w


def test_later_calls_start_in_machine_code():
    with collecting_caches() as caches:
        compiled = frametools.compile(halve)
    for _ in range(300):  # On a slow machine, it first has to earn the time to compile.
        assert compiled(np.ones(3), np.array([100_000, 0])).tolist() == [2, 2, 2]
        if coverages := [each.runner.coverage for each in caches[0].segments if each.runner.coverage]:
            break
    assert [each.compilations for each in coverages] == [1]


@pytest.mark.parametrize("passes", [0, 1])
def test_a_loop_that_never_jumps_back_keeps_nothing_alive(passes, monkeypatch):
    monkeypatch.setattr(auto.WhenItPays, "_is_earned", lambda self: True)
    compiled, w, counts = frametools.compile(halve), np.ones(3), np.array([passes, 0])
    compiled(w, np.array([5, 0]))
    with contextlib.ExitStack() as stack:
        gc.disable()
        stack.callback(gc.enable)
        assert compiled(w, counts)[0] == 1 + passes / 2 and counts[1] == 1
        watched = weakref.ref(counts)
        del counts
        assert watched() is None
