"""Eight threads share one compiled function."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import frametools
from tests.soak import size

THREADS = 8


def smooth(x):
    for _ in range(12):
        x = x * 0.5 + 1
    return x


def step(x, settings, log):
    y = smooth(x) * settings["scale"]
    log.append(settings["mode"])
    if y.sum() > 30:
        y -= 1
    return y if settings["mode"] == "a" else -y


@pytest.fixture(autouse=True)
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def share(compiled, calls, between=lambda thread, call: None):
    barrier = threading.Barrier(THREADS)

    def work(thread):
        barrier.wait(60)
        for call in range(calls):
            x = np.arange(3 + (thread + call) % 4, dtype=np.float32 if thread % 2 else float)
            settings, log = {"scale": 1.0 + call % 5, "mode": "ab"[call % 2]}, []
            result, expected = compiled(x, settings, log), step(x, settings, [])
            assert (result.dtype, result.tolist()) == (expected.dtype, expected.tolist())
            assert log == [settings["mode"]]
            between(thread, call)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(work, range(THREADS)))


@pytest.mark.parametrize("backend", ["eager", "fused"])
def test_every_call_is_right_and_counted(backend):
    compiled, calls = frametools.compile(step, backend), size(100, 10_000)
    share(compiled, calls)
    info = compiled.cache_info()
    assert info.hits + info.misses == THREADS * calls
    assert info.hits > info.misses and info.graphs > 1


def test_while_the_cache_is_cleared_and_explained():
    compiled = frametools.compile(step)

    def meddle(thread, call):
        if thread == 0 and call % 25 == 0:
            compiled.cache_clear()
        if thread == 1 and call % 25 == 0:
            assert "=== step" in str(frametools.explain(compiled, np.ones(3), {"scale": 1, "mode": "a"}, []))

    share(compiled, size(30, 2_000), meddle)
