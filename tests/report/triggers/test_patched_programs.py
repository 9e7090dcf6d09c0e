"""Monitors in programs that have replaced the clock, threads or descriptors."""

import sys

import pytest

from tests.processes import output_of, python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs SIGUSR1, fork and the stubs")

PATCHES = {
    "gevent": "from gevent import monkey; monkey.patch_all()",
    "eventlet": "import eventlet; eventlet.monkey_patch()",
    "freezegun": "import freezegun; freezegun.freeze_time('2001-01-01').start()",
    "mock": "time.monotonic = lambda: 0.0; time.sleep = lambda seconds: 1 / 0",
}
# The main thread waits in a real lock, so nothing comes of a report that needs a greenlet to run.
MONITORED = """
import _queue, io, os, signal, subprocess, sys, time, types
timed, asked = _queue.SimpleQueue(), _queue.SimpleQueue()
child = subprocess.Popen([sys.executable, "-Suc", "print(); input()"], stdin=-1, stdout=-1, stderr=-3)
child.stdout.readline()
{before}
import frametools
monitors = [
    frametools.monitor(0.01, on_signal=False, file=types.SimpleNamespace(write=timed.put)),
    frametools.monitor(file=types.SimpleNamespace(write=asked.put)),
]
{after}
if os.fork() == 0:
    os._exit(0)
marker = "seen" + "here"
while marker not in timed.get(timeout=30):
    pass
signal.raise_signal(signal.SIGUSR1)
assert marker in asked.get(timeout=30)
for each in monitors:
    each.stop()
for options in ({{}}, {{"pid": child.pid, "pause": True}}):
    frametools.dump(text := io.StringIO(), **options)
    assert "<module>" in text.getvalue()
print("done")
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("patch", "when"),
    [
        ("gevent", "before"),
        pytest.param("gevent", "after", marks=pytest.mark.portable),
        pytest.param("eventlet", "before", marks=pytest.mark.portable),
        pytest.param("freezegun", "after", marks=pytest.mark.portable),
        ("mock", "before"),
    ],
)
def test_monitor_and_dump(patch, when):
    source = MONITORED.format(**{"before": "", "after": "", when: PATCHES[patch]})
    assert output_of("-W", "ignore", "-c", source, timeout=60) == "done\n"


def test_a_file_that_gets_the_number_of_the_monitors_gets_no_report(tmp_path):
    source = """
import os, signal, frametools
log = open("log", "w")
with frametools.monitor(), frametools.monitor(file=log):
    os.closerange(2, 100)
    files = [open("data", "a") for _ in range(10)]
    signal.raise_signal(signal.SIGUSR1)
os._exit(0)
"""
    output_of("-c", source, cwd=tmp_path)
    assert (tmp_path / "data").read_text() == ""


def test_a_program_that_sets_its_own_handler_is_still_reported_on_once_it_has_compiled():
    source = """
import queue, signal, types, frametools
reports, heard = queue.SimpleQueue(), []
frametools.compile(lambda x: x + 1)(1)
with frametools.monitor(file=types.SimpleNamespace(write=reports.put)):
    frametools.compile(lambda x: x + 2)(1)
    print(repr(signal.signal(signal.SIGUSR1, lambda number, frame: heard.append(number))))
    signal.raise_signal(signal.SIGUSR1)
    print("1 thread" in reports.get(timeout=30), len(heard))
"""
    assert output_of("-c", source) == "<Handlers.SIG_DFL: 0>\nTrue 1\n"


WITHOUT_STUBS = """
import _queue, ctypes, io, os, signal, subprocess, sys, threading, types
os.uname = lambda: types.SimpleNamespace(machine="another")
import frametools
from frametools.report.triggers.deadline import Deadline
reports = _queue.SimpleQueue()
read, write = os.pipe2(os.O_NONBLOCK)
libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(128)
def ask():
    while "pthread_mutex_lock" not in (signal.raise_signal(signal.SIGUSR1) or reports.get()):
        pass
    libc.pthread_mutex_unlock(mutex)
with frametools.monitor(file=types.SimpleNamespace(write=reports.put)):
    assert signal.set_wakeup_fd(write) == -1
    libc.pthread_mutex_lock(mutex)
    threading.Thread(target=ask).start()
    exec(compile("def pthread_mutex_lock(): libc.pthread_mutex_lock(mutex)", "", "exec"))
    pthread_mutex_lock()
assert signal.set_wakeup_fd(-1) == write and os.read(read, 1) == bytes([signal.SIGUSR1])
with subprocess.Popen([sys.executable, "-Sc", "print(flush=True); input()"], stdin=-1, stdout=-1) as child:
    child.stdout.readline()
    frametools.dump(text := io.StringIO(), pid=child.pid, pause=True)
    child.kill()
assert "<module>" in text.getvalue() and "read without a pause" in text.getvalue()
frametools.report.triggers.deadline._GRACE = 0.05
print("done", flush=True)
Deadline(str, print, print, 1).start(0.1)
ctypes.PyDLL(None).pthread_mutex_lock(mutex)
"""


def test_a_system_that_has_no_stubs():
    done = python("-c", WITHOUT_STUBS, timeout=60)
    assert (done.returncode, done.stderr) == (1, "") and done.stdout.startswith("done\n")


def test_a_policy_that_forbids_making_memory_executable():
    source = """
import ctypes, os, signal, sys, frametools
if ctypes.CDLL(None).prctl(65, *map(ctypes.c_ulong, (1, 0, 0, 0))):  # This is PR_SET_MDWE.
    sys.exit(print("unknown"))
before = os.listdir("/proc/self/fd")
with frametools.monitor(file=sys.stdout):
    assert os.listdir("/proc/self/fd") == before
    signal.raise_signal(signal.SIGUSR1)
"""
    if (text := output_of("-c", source)) == "unknown\n":
        pytest.skip("this kernel has no such policy")
    assert text.startswith("=== 1 thread")


def test_a_search_for_greenlets_spoils_no_tuple_that_is_being_made():
    source = """
import queue, sys, types, greenlet, frametools
sys.setswitchinterval(1e-5)
reports = queue.SimpleQueue()
with frametools.monitor(0.001, file=types.SimpleNamespace(write=reports.put)):
    while reports.qsize() < 5:
        tuple(each for each in range(1000))
"""
    output_of("-W", "ignore", "-c", source)


def test_a_monitor_puts_back_a_handler_that_is_written_in_c():
    source = """
import faulthandler, frametools, signal
faulthandler.register(signal.SIGUSR1)
frametools.monitor().stop()
signal.raise_signal(signal.SIGUSR1)
"""
    done = python("-c", source)
    assert done.returncode == 0 and "most recent call first" in done.stderr


def test_a_new_wrapper_around_stderr_is_checked_too(tmp_path):
    source = """
import frametools, io, os, signal, sys
with frametools.monitor():
    sys.stderr = io.TextIOWrapper(sys.stderr.buffer, "utf-8")
    os.close(2)
    data = open("data", "wb")
    assert data.fileno() == 2
    signal.raise_signal(signal.SIGUSR1)
os._exit(0)
"""
    output_of("-c", source, cwd=tmp_path)
    assert (tmp_path / "data").read_bytes() == b""


# The signal comes while a fork waits for the monitor to finish a report.
DURING_A_FORK = """
import _queue, frametools, os, signal, sys, time, types
def fork():
    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)
def handler(*_):
    fork()
    raise KeyboardInterrupt
def is_forking(frame):
    return frame is not None and (frame.f_code.co_name == "_before_fork" or is_forking(frame.f_back))
def write(text):
    if not sent:
        writing.put(None)
        while not any(map(is_forking, sys._current_frames().values())):
            time.sleep(0.001)
        sent.append(os.kill(os.getpid(), signal.SIGINT))
signal.signal(signal.SIGINT, handler)
writing, sent = _queue.SimpleQueue(), []
with frametools.monitor(0.01, file=types.SimpleNamespace(write=write)):
    writing.get()
    try:
        fork()
    except KeyboardInterrupt:
        print("caught", signal.pthread_sigmask(signal.SIG_BLOCK, []))
"""


def test_a_handler_may_fork_and_raise_when_its_signal_comes_during_a_fork():
    assert output_of("-c", DURING_A_FORK, timeout=30) == "caught set()\n"
