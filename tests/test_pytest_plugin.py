"""Real pytest runs, with the plugin loaded as its entry point loads it."""

import os
import tomllib

import pytest

from tests.processes import ROOT, python

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs SIGALRM")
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


def run_pytest(folder, source, *options):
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
    done = run_pytest(tmp_path, STUCK_IN_C.format(library), "--frametools-timeout=0.2", *with_xdist(xdist))
    assert done.returncode == 1
    if library == "PyDLL":
        assert "line 6 in test_c" in done.stderr
    else:
        assert "marker = 'mark'" in done.stderr and "FAILED test_it.py::test_c" in done.stderr
    assert not xdist or "1 failed, 1 passed" in done.stdout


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
def test_a_bad_timeout(tmp_path, value):
    done = run_pytest(tmp_path, "", f"--frametools-timeout={value}")
    assert done.returncode == 4 and f"expected a number of seconds, not '{value}'" in done.stderr
