import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import frametools
from frametools.backends.threads import get_threads, set_threads, share
from tests.processes import output_of

PRELUDE = """
import os, signal, threading, time, warnings
import numpy as np, frametools
from frametools.backends.threads import set_threads
set_threads(3)
def plain(x, out):
    out[:] = np.sin(x) * np.exp(x) + 1
fused = frametools.compile(plain, backend="fused")
x, expected = np.linspace(0, 1, 1_000_000), np.empty(1_000_000)
plain(x, expected)
def works():
    fused(x, out := np.empty_like(x))
    return np.array_equal(out, expected) and threading.active_count() == 3
assert works()
"""


@pytest.fixture(autouse=True)
def default_setting(monkeypatch):
    monkeypatch.delenv("FRAMETOOLS_THREADS", raising=False)
    previous = set_threads(None)
    yield
    set_threads(previous)


def test_the_setting_wins_over_the_environment(monkeypatch):
    monkeypatch.setenv("FRAMETOOLS_THREADS", "5")
    assert get_threads() == 5
    assert set_threads(np.int64(3)) is None and get_threads() == 3
    assert set_threads(None) == 3 and get_threads() == 5


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no affinity here")
def test_the_default_is_the_usable_cores():
    cores = os.sched_getaffinity(0)
    assert get_threads() == len(cores)
    os.sched_setaffinity(0, {min(cores)})
    try:
        assert get_threads() == 1
    finally:
        os.sched_setaffinity(0, cores)


def test_bad_counts(monkeypatch):
    for count, error in [
        (0, ValueError),
        (-1, ValueError),
        (1.5, TypeError),
        ("2", TypeError),
        (True, TypeError),
    ]:
        with pytest.raises(error, match="thread count"):
            set_threads(count)
    monkeypatch.setenv("FRAMETOOLS_THREADS", "many")
    with pytest.raises(ValueError, match="FRAMETOOLS_THREADS.*'many'"):
        get_threads()


def test_each_thread_takes_part_with_the_callers_errstate():
    barrier, seen, taken = threading.Barrier(3, timeout=20), {}, []

    def work(items):
        barrier.wait()
        seen[threading.get_ident()] = np.geterr()["under"]
        taken.extend(items)

    with np.errstate(under="raise"):
        share(work, range(100), 3)
    assert list(seen.values()) == ["raise"] * 3 and sorted(taken) == list(range(100))


def test_a_workers_error_reaches_the_caller():
    barrier, caller = threading.Barrier(2, timeout=20), threading.current_thread()

    def work(items):
        barrier.wait()
        if threading.current_thread() is not caller:
            raise FloatingPointError

    with pytest.raises(FloatingPointError):
        share(work, range(100), 2)


def test_callers_on_several_threads(tiny):
    def f(x):
        return np.sqrt(x) * 2 + x

    compiled = frametools.compile(f, backend="fused")
    arrays = [np.full(5000, float(n)) for n in range(200)]
    compiled(arrays[0])
    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(y, f(x)) for x, y in zip(arrays, pool.map(compiled, arrays)))
    assert len(tiny) == 201


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
def test_fork():
    program = """
if (child := os.fork()) == 0:
    os._exit(0 if works() else 1)
print(os.waitpid(child, 0)[1], works())
"""
    assert output_of("-c", PRELUDE + program).split() == ["0", "True"]


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="no timers here")
@pytest.mark.parametrize("error", ["KeyboardInterrupt", "TimeoutError"])
def test_an_interrupt_stops_every_thread(error):
    program = f"""
def interrupt(*details):
    raise {error}
signal.signal(signal.SIGALRM, interrupt)
for attempt in range(1, 11):
    out = np.zeros_like(x)
    try:
        signal.setitimer(signal.ITIMER_REAL, attempt / 700)
        while True:
            fused(x, out)
    except {error}:
        out[:] = 0
    time.sleep(0.01)
    assert not out.any()
print(works())
"""
    assert output_of("-c", PRELUDE + program).strip() == "True"


def test_at_exit():
    program = "import atexit; set_threads(4); atexit.register(lambda: print(fused(x, expected)))"
    assert output_of("-c", PRELUDE + program).strip() == "None"
