import os
import platform
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import frametools
from frametools.machine.workers.cores import cgroup_quota
from frametools.machine.workers.threads import get_threads, set_threads, share
from tests.processes import output_of

PRELUDE = """
import os, signal, threading, time, warnings
import numpy as np, frametools
from frametools.machine.workers.threads import set_threads
set_threads(3)
def plain(x, out):
    out[:] = np.sin(x) * np.exp(x) + 1
fused = frametools.compile(plain, backend="fused")
x, expected = np.linspace(0, 1, 1_000_000), np.empty(1_000_000)
plain(x, expected)
def works():
    fused(x, out := np.empty_like(x))
    return np.array_equal(out, expected)
assert works()
"""


@pytest.fixture(autouse=True)
def default_setting(monkeypatch):
    monkeypatch.delenv("FRAMETOOLS_THREADS", raising=False)
    monkeypatch.delenv("PYTHON_CPU_COUNT", raising=False)
    previous = set_threads(None)
    yield
    set_threads(previous)


def test_the_setting_wins_over_the_environment(monkeypatch):
    monkeypatch.setenv("FRAMETOOLS_THREADS", "5")
    assert get_threads() == 5
    assert set_threads(np.int64(3)) is None and get_threads() == 3
    assert set_threads(None) == 3 and get_threads() == 5


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no affinity here")
def test_the_default_is_the_usable_cores(monkeypatch):
    cores = os.sched_getaffinity(0)
    monkeypatch.setattr("frametools.machine.workers.cores.cgroup_quota", lambda: 1)
    assert get_threads() == 1
    monkeypatch.setattr("frametools.machine.workers.cores.cgroup_quota", lambda: None)
    assert get_threads() == len(cores)
    os.sched_setaffinity(0, {min(cores)})
    try:
        assert get_threads() == 1
    finally:
        os.sched_setaffinity(0, cores)


def test_pythons_own_cpu_count_is_honoured():
    program = "import frametools; print(frametools.get_threads())"
    assert output_of("-c", program, env={"PYTHON_CPU_COUNT": "1"}) == "1\n"
    assert output_of("-X", "cpu_count=7", "-c", program, env={"PYTHON_CPU_COUNT": "1"}) == "7\n"


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "100000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/a/b", {"a/b/cpu.max": "400000 100000", "a/cpu.max": "150000 100000"}, 2),
        ("0::/on/the/host", {"cpu.max": "10000 100000"}, 1),
        (
            "4:cpu,cpuacct:/a",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            3,
        ),
        ("5:cpuset:/\n4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
        ("", {}, None),
    ],
)
def test_a_cgroups_quota(tmp_path, groups, files, expected):
    files = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text and text + "\n")
    assert cgroup_quota(str(tmp_path)) == expected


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


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
def test_a_fork_right_after_a_call_does_not_warn():
    program = """
from frametools.machine.workers.threads import share
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for _ in range(60):
        share(list, range(100), 3)
        if (child := os.fork()) == 0:
            os._exit(0)
        os.waitpid(child, 0)
print(len(caught))
"""
    assert output_of("-c", PRELUDE + program, env={"OPENBLAS_NUM_THREADS": "1"}) == "0\n"


def test_no_thread_outlives_a_call():
    assert output_of("-c", PRELUDE + "print(threading.enumerate() == [threading.main_thread()])") == "True\n"


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="the modes' numbers vary"
)
@pytest.mark.parametrize("backend", ["fused", "llvm"])
@pytest.mark.portable
def test_a_rounding_mode_that_is_set_later_is_honoured(backend):
    program = """
import ctypes, sys
def f(x):
    return np.sqrt(x / 3 + 0.1) * x / 7 + x / 11
compiled, x = frametools.compile(f, backend=sys.argv[1]), np.linspace(0, 1, 2_000_000)
nearest = compiled(x).tobytes()
for mode in (0x400, 0x800, 0xC00):
    ctypes.CDLL("libm.so.6").fesetround(mode)
    print(nearest != f(x).tobytes() == compiled(x).tobytes())
"""
    assert output_of("-c", PRELUDE + program, backend).split() == ["True"] * 3


@pytest.mark.slow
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


def test_machine_code_leaves_no_thread_for_a_fork_to_warn_of():
    pytest.importorskip("llvmlite")
    program = """
compiled = frametools.compile(plain, backend="llvm")
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for _ in range(20):
        compiled(x, out := np.empty_like(x))
        if (child := os.fork()) == 0:
            os._exit(0)
        os.waitpid(child, 0)
print(len(caught), np.array_equal(out, expected))
"""
    assert output_of("-c", PRELUDE + program, env={"OPENBLAS_NUM_THREADS": "1"}) == "0 True\n"
