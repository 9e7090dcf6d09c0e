"""`run` leaves the program's files and signals as they would be under `python`, and still reports."""

import json
import signal
import socket
import subprocess
import sys

import pytest

from tests.commands.test_run import DEADLOCK_IN_C, frames_at, started
from tests.commands.test_run_surroundings import TAKES_EVERY_NUMBER, run
from tests.outside.test_roots import needs_namespaces
from tests.processes import environment, python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs the stubs, and /proc")

DISPOSITIONS = """
    import asyncio, os, signal, subprocess, sys
    from signal import getsignal
    def show(*values):
        print(*(getattr(each, "__name__", each) for each in values), flush=True)
    def mine(number, frame):
        show("mine", number)
    def children():
        subprocess.run(["grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"])
        os.system("grep ^SigIgn /proc/self/status")
    async def loop(number):
        asyncio.get_running_loop().add_signal_handler(number, (heard := asyncio.Event()).set)
        os.kill(os.getpid(), number)
        show(await heard.wait(), asyncio.get_running_loop().remove_signal_handler(number), getsignal(number))
    show(*map(getsignal, sorted(signal.valid_signals())), signal.set_wakeup_fd(-1), signal.set_wakeup_fd)
    show(sorted(os.listdir("/proc/self/fd")))
    children()
    if os.fork() == 0:
        show(getsignal(signal.SIGTERM), getsignal(signal.SIGUSR1), signal.set_wakeup_fd(-1))
        os._exit(0)
    os.wait()
    for number in (signal.SIGTERM, signal.SIGUSR1):
        show(first := signal.signal(number, mine), getsignal(number))
        signal.raise_signal(number)
        show(signal.signal(number, signal.SIG_IGN), getsignal(number))
        signal.raise_signal(number)
        children()
        show(signal.signal(number, first), getsignal(number))
        asyncio.run(loop(number))
        children()
"""


@pytest.mark.parametrize("at_first", [signal.SIG_DFL, signal.SIG_IGN])
def test_the_program_and_its_children_see_what_they_would_under_python(tmp_path, at_first):
    def start():
        signal.signal(signal.SIGTERM, at_first), signal.signal(signal.SIGUSR1, at_first)

    (tmp_path / "program.py").write_text("if True:" + DISPOSITIONS)
    plain = python("program.py", cwd=tmp_path, preexec_fn=start)
    ours = python("-m", "frametools", "run", "--format=json", "program.py", cwd=tmp_path, preexec_fn=start)
    assert plain.returncode == 0 and (ours.returncode, ours.stdout) == (0, plain.stdout)
    assert {json.loads(line)["kind"] for line in ours.stderr.splitlines()} == {"dump"}


def test_sigusr1_that_was_ignored_at_the_start_is_reported_after_a_child_too(tmp_path):
    (tmp_path / "program.py").write_text(
        "import os, signal; os.system(':'); signal.raise_signal(signal.SIGUSR1)"
    )
    ignore = lambda: signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    done = python("-m", "frametools", "run", "program.py", cwd=tmp_path, preexec_fn=ignore)
    assert done.returncode == 0 and done.stderr.count("=== 1 thread") == 1


@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1"])
def test_a_handler_that_is_set_only_over_the_default_saves_and_dies_of_its_signal(tmp_path, name):
    source = f"""
        import signal
        def save(number, frame):
            print("saved", flush=True)
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        if signal.getsignal(signal.{name}) is signal.SIG_DFL:
            signal.signal(signal.{name}, save)
        signal.raise_signal(signal.{name})
    """
    done = run(tmp_path, source)
    assert (done.returncode, done.stdout) == (-signal.Signals[name], "saved\n")
    assert name == "SIGUSR1" or not done.stderr


def test_process_1_survives_sigterm_as_under_python(tmp_path):
    enter = needs_namespaces("unshare", "--map-root-user", "--pid", "--fork", "--kill-child")
    (tmp_path / "program.py").write_text("import signal; signal.raise_signal(signal.SIGTERM); print('on')")
    command = [*enter, sys.executable, "-m", "frametools", "run", "program.py"]
    done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, timeout=60)
    assert (done.returncode, done.stdout) == (0, b"on\n") and b"=== 1 thread" in done.stderr


def test_a_child_that_c_code_forks_takes_its_own_sigterm(tmp_path):
    source = """
        import ctypes, os, signal
        libc = ctypes.PyDLL(None)
        if (child := libc.fork()) == 0:
            libc.pause(), libc._exit(0)
        os.kill(child, signal.SIGTERM)
        print(os.wait()[1])
    """
    done = run(tmp_path, source)
    assert (done.returncode, done.stdout, done.stderr) == (0, f"{signal.SIGTERM:d}\n", "")


def test_reports_come_after_the_program_has_taken_every_descriptor_and_put_the_defaults_back(tmp_path):
    restores = """\
import signal
for number in (signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, signal.signal(number, print))
"""
    with started(tmp_path, TAKES_EVERY_NUMBER + restores + DEADLOCK_IN_C) as process:
        frames_at(process, "libc.pthread_mutex_lock(mutex)", by_signal=True)
        process.terminate()
        assert b'"mutex"' in process.stderr.read() and process.wait() == -signal.SIGTERM
    assert (tmp_path / "data").read_text() == ""


def test_the_watcher_ends_when_the_program_becomes_another(tmp_path):
    """Only the watcher has that socket as its stderr then."""

    (tmp_path / "program.py").write_text("import os; os.close(2); os.execvp('sleep', ['sleep', '600'])")
    ours, theirs = socket.socketpair()
    command = [sys.executable, "-m", "frametools", "run", "program.py"]
    with ours, theirs, subprocess.Popen(command, cwd=tmp_path, env=environment(), stderr=theirs) as process:
        theirs.close(), ours.settimeout(60)
        try:
            assert ours.recv(100) == b"" and process.poll() is None
        finally:
            process.kill()


def test_a_daemon_gets_no_byte_in_its_files(tmp_path):
    source = f"""
        import os, signal, time
        def detach():
            if child := os.fork():
                os._exit(os.waitpid(child, 0)[1] != 0)
        detach(), os.setsid(), detach()
        exec({TAKES_EVERY_NUMBER!r})
        signal.signal(signal.SIGHUP, lambda *_: None)
        signal.raise_signal(signal.SIGHUP), signal.raise_signal(signal.SIGUSR1)
        while f'"pid": {{os.getpid()}}' not in open("out.json").read():
            time.sleep(0.01)
        print(all(map(os.fstat, range(3, 23))))
    """
    done = run(tmp_path, source, "--output", "out.json")
    assert (done.returncode, done.stdout, done.stderr) == (0, "True\n", "")
    assert (tmp_path / "data").read_text() == ""


@pytest.mark.parametrize("options", [["--output", "out"], []])
def test_a_report_opens_no_descriptor_among_the_programs(tmp_path, options):
    """With no descriptor left for the program, a report that needed one of them would fail."""
    source = """
        import os, resource, signal
        resource.setrlimit(resource.RLIMIT_NOFILE, (20, 20))
        try:
            while True:
                os.dup(1)
        except OSError:
            signal.raise_signal(signal.SIGTERM)  # The source is read too.
    """
    done = run(tmp_path, source, *options)
    text = (tmp_path / "out").read_text() if options else done.stderr
    assert done.returncode == -signal.SIGTERM and "signal.raise_signal(signal.SIGTERM)" in text


@pytest.mark.parametrize(
    ("then", "expected"),
    [
        ("", ""),
        ("os.dup2(os.open('data', os.O_WRONLY), 2)", "Fatal Python error"),
        ("faulthandler.enable(file)", "Fatal Python error"),
    ],
)
def test_a_fatal_signal_writes_to_a_file_with_the_number_of_stderr_only_if_asked(tmp_path, then, expected):
    source = f"""
        import ctypes, faulthandler, os
        os.close(2)
        file = open("data", "w")
        {then}
        ctypes.string_at(0)
    """
    assert run(tmp_path, source).returncode == -signal.SIGSEGV
    assert (tmp_path / "data").read_text().partition(":")[0] == expected


def test_an_output_that_names_a_descriptor_is_not_followed_to_another_file(tmp_path):
    source = """
        import os, signal
        os.close(1)
        file = open("data", "w")
        signal.raise_signal(signal.SIGTERM)
    """
    assert run(tmp_path, source, "--output", "/dev/stdout").returncode == -signal.SIGTERM
    assert (tmp_path / "data").read_text() == ""


def test_a_crash_leaves_in_such_a_file_only_what_python_does(tmp_path):
    run(tmp_path, "import os; os.close(2); file = open('data', 'w'); 1 / 0")
    ours = (tmp_path / "data").read_text()
    python("program.py", cwd=tmp_path)
    assert ours == (tmp_path / "data").read_text()


@pytest.mark.slow
def test_the_functions_that_start_programs_can_be_pickled(tmp_path):
    (path := tmp_path / "a.py").write_text(
        "import os, pickle\nassert pickle.loads(pickle.dumps(os.system)) is os.system"
    )
    command = ["sh", "-c", "trap '' USR1; exec \"$@\"", "sh", sys.executable, "-m", "frametools", "run", path]
    assert subprocess.run(command, env=environment(), timeout=60).returncode == 0
