"""Real pytest runs, with the plugin loaded as its entry point loads it."""

import os
import sys
import tomllib

import pytest

from tests.processes import ROOT, python
from tests.report.triggers.test_patched_programs import PATCHES

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs SIGALRM")
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs the stubs")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PLUGIN = PROJECT["entry-points"]["pytest11"]["frametools"]

STUCK = """\
import os, re, threading, time, warnings, pytest

def deadlock(order):
    lock = threading.Lock()
    with lock:
        lock.acquire()

@pytest.fixture
def stuck_before():
    deadlock("before")

@pytest.fixture
def stuck_after():
    yield
    deadlock("after")

def test_lock():
    deadlock("in the test")

def test_setup(stuck_before):
    pass

def test_teardown(stuck_after):
    pass

def test_match():
    text = "a" * 60 + "!"
    re.fullmatch("(a+)+", text)

def test_catches_it():
    try:
        deadlock("caught")
    except BaseException:
        pass

@pytest.mark.xfail
def test_expected_to_fail():
    deadlock("xfail")

@pytest.mark.xfail
def test_fails_as_expected():
    assert False

def test_two_threads():
    def transfer(source, target):
        with source:
            both.wait()
            with target:
                pass
    both, checking, savings = threading.Barrier(2), threading.Lock(), threading.Lock()
    (other := threading.Thread(target=transfer, args=[savings, checking])).start()
    try:
        transfer(checking, savings)
    finally:
        other.join()
        # In 3.12 the system may still count a thread that has been joined, and the next test's fork warns.
        while os.path.exists(f"/proc/self/task/{other.native_id}"):
            time.sleep(0.001)

def test_fine():
    with warnings.catch_warnings(record=True, action="always") as seen:
        if os.fork() == 0:
            os._exit(0)
    os.wait()
    assert not seen or "PYTEST_XDIST_WORKER" in os.environ
"""
STUCK_IN_C = """\
import ctypes
def test_c():
    libc, mutex, marker = ctypes.{}(None), ctypes.create_string_buffer(128), "mark"
    libc.pthread_mutex_init(mutex, None)
    libc.pthread_mutex_lock(mutex)
    libc.pthread_mutex_lock(mutex)
def test_next():
    pass
"""


def run_pytest(folder, source, *options, grace=None):
    """`grace` shortens the seconds that each of the timers leaves to the one before."""
    if grace:
        (folder / "conftest.py").write_text(
            f"from frametools.report.triggers import deadline\ndeadline._GRACE = {grace}"
        )
    (folder / "test_it.py").write_text(source)
    environment = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return python("-m", "pytest", "-p", PLUGIN, *options, cwd=folder, env=environment)


def with_xdist(wanted):
    return ["-p", "xdist.plugin", "-n", "1"] if wanted else []


@pytest.mark.slow
@pytest.mark.parametrize("xdist", [False, pytest.param(True, marks=pytest.mark.portable)])
def test_stuck_tests_are_reported_and_fail(tmp_path, xdist):
    done = run_pytest(tmp_path, STUCK, "--frametools-timeout", "0.5", *with_xdist(xdist))
    assert done.returncode == 1 and "5 failed, 2 passed, 1 xfailed, 2 errors" in done.stdout, done.stdout
    for order in ("in the test", "before", "after", "caught", "xfail"):
        assert f"order = '{order}'" in done.stdout
    assert "text = 'aaa" in done.stdout and "Deadlock: 2 threads wait for each other" in done.stdout
    assert "pluggy" not in done.stdout.partition("rootdir")[2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "xdist"),
    [("CDLL", False), pytest.param("CDLL", True, marks=pytest.mark.portable), ("PyDLL", False)],
)
def test_a_test_stuck_in_c(tmp_path, library, xdist):
    options = "--frametools-timeout=0.2", *with_xdist(xdist)
    done = run_pytest(
        tmp_path, STUCK_IN_C.format(library), *options, grace=0.1 if library == "PyDLL" else 1.5
    )
    assert done.returncode == 1
    if library == "PyDLL":
        assert "line 6 in test_c" in done.stderr
    else:
        assert "marker = 'mark'" in done.stderr and "FAILED test_it.py::test_c" in done.stderr
    assert not xdist or "1 failed, 1 passed" in done.stdout


HANGS_AFTER = """\
import ctypes, faulthandler, os, signal, pytest
def test_hangs(request):
    {}
    libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(128)
    libc.pthread_mutex_lock(mutex)
    libc.pthread_mutex_lock(mutex)
"""


@linux
@pytest.mark.slow
def test_nothing_cancels_the_last_timer(tmp_path):
    upsets = ["faulthandler.dump_traceback_later(600), faulthandler.cancel_dump_traceback_later()"]
    if pytest.version_tuple >= (9,):
        upsets.insert(0, "with request.getfixturevalue('subtests').test(): assert False")
    source = HANGS_AFTER.format("\n    ".join(upsets))
    done = run_pytest(tmp_path, source, "--frametools-timeout=1", "--tb=no", grace=0.05)
    assert done.returncode == 1 and "holds the GIL" in done.stderr and "in test_hangs" in done.stderr


@linux
@pytest.mark.slow
@pytest.mark.parametrize(("library", "grace"), [("PyDLL", 0.1), ("CDLL", 0.5)])
def test_a_test_that_takes_our_descriptor_gets_nothing_in_its_file(tmp_path, library, grace):
    takes = "os.closerange(3, 100), [os.open('data', os.O_WRONLY | os.O_CREAT) for _ in range(30)]"
    source = HANGS_AFTER.format(takes).replace("PyDLL", library)
    done = run_pytest(tmp_path, source, "-s", "--frametools-timeout=0.2", grace=grace)
    assert done.returncode == 1 and (tmp_path / "data").read_text() == ""


CLOCKS = """\
import time, freezegun, pytest, time_machine
from unittest import mock
sleep = time.sleep
CLOCKS = {
    "frozen": lambda: freezegun.freeze_time("2100-01-01"),
    "travelling": lambda: time_machine.travel(4e9, tick=False),
    "mocked": lambda: mock.patch.multiple(time, monotonic=lambda: 1e12, sleep=lambda seconds: None),
}
@pytest.fixture(params=CLOCKS, scope="module")
def clock(request):
    with CLOCKS[request.param]():
        yield
def test_healthy(clock):
    sleep(0.02)
def test_stuck(clock, request):
    if "frozen" in request.node.name:
        sleep(600)
"""


@pytest.mark.portable
@pytest.mark.slow
def test_a_false_clock_neither_fires_nor_stops_the_timeout(tmp_path):
    warm = "import freezegun\nwith freezegun.freeze_time(): pass\n"  # The first time takes long.
    done = run_pytest(tmp_path, warm + CLOCKS, "--frametools-timeout=1")
    assert "1 failed, 5 passed" in done.stdout and "sleep(600)" in done.stdout, done.stdout


GREEN = """\
import time
def test_stuck():
    order = 7 * 6
    time.sleep(600)
def test_next():
    time.sleep(0.001)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("patch", "file"),
    [("gevent", "conftest.py"), pytest.param("eventlet", "test_it.py", marks=pytest.mark.portable)],
)
def test_a_green_test_fails_and_the_run_goes_on(tmp_path, patch, file):
    """`conftest.py` is run before the plugin has imported anything, and a test's module afterwards."""
    (tmp_path / file).write_text(first := PATCHES[patch] + "\n")
    done = run_pytest(tmp_path, first + GREEN, "--frametools-timeout=0.3")
    assert "1 failed, 1 passed" in done.stdout and "order = 42" in done.stdout, done.stdout + done.stderr


@pytest.mark.portable
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pytest.ini", "[pytest]\nframetools_timeout = 0.1"),
        ("pyproject.toml", "[tool.pytest.ini_options]\nframetools_timeout = 0.1"),
    ],
)
def test_the_setting_and_turning_it_off(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    source = "import time\ndef test(): time.sleep(0.3)"
    assert "Timeout: still running after 0.1 s" in run_pytest(tmp_path, source).stdout
    assert run_pytest(tmp_path, source, "--frametools-timeout=0").returncode == 0


def test_unused_it_imports_nothing_and_starts_nothing(tmp_path):
    source = """
import signal, sys
def test():
    assert [name for name in sys.modules if name.startswith("frametools.")] == ["frametools.pytest_plugin"]
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0) and len(sys._current_frames()) == 1
"""
    done = run_pytest(tmp_path, source)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("value", ["5s", "-1"])
@pytest.mark.portable
def test_a_bad_timeout(tmp_path, value):
    done = run_pytest(tmp_path, "", f"--frametools-timeout={value}")
    assert done.returncode == 4 and f"expected a number of seconds, not '{value}'" in done.stderr


SURROUNDED = """\
import os, subprocess, threading, pytest
def timers():
    with open("/proc/self/timers") as file:
        return file.read().count("signal:")
def test_a_false_pid(monkeypatch):
    monkeypatch.setattr(os, "getpid", lambda: 7)
def fork():
    while not stop.is_set():
        subprocess.run(["true"], preexec_fn=int)
stop, forker = threading.Event(), threading.Thread(target=fork)
def test_start():
    forker.start()
@pytest.mark.parametrize("n", range(150))
def test_beside_forks(n):
    pass
def test_only_this_tests_timers_are_left():
    stop.set()
    forker.join()
    assert timers() == 2
"""


@linux
@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/proc/self/timers"), reason="this kernel doesn't list timers")
def test_no_timer_outlives_its_test(tmp_path):
    done = run_pytest(tmp_path, SURROUNDED, "--frametools-timeout=8")
    assert "153 passed" in done.stdout, done.stdout + done.stderr
