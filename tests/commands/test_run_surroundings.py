"""`run` among signals, descriptors, forks and workers. Where it can be, plain `python` is the oracle."""

import json
import os
import signal
import sys
import textwrap
import time

import pytest

from tests.commands.test_run import DEADLOCK, DEADLOCK_IN_C, frames_at, started
from tests.processes import python

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs the watcher process")

WAIT_FOR_REPORTS = "import time; time.sleep(0.3)\n"
IN_A_LOOP = """\
import asyncio, signal
async def main():
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, print)
{inside}
asyncio.run(main())
{after}"""
STUCK = {
    "on a lock": (DEADLOCK, "lock.acquire()"),
    "in C": (DEADLOCK_IN_C, "libc.pthread_mutex_lock(mutex)"),
    "in C after a loop": (IN_A_LOOP.format(inside="", after=DEADLOCK_IN_C), "libc.pthread_mutex_lock(mutex)"),
    "in C inside a loop": (
        IN_A_LOOP.format(inside=textwrap.indent(DEADLOCK_IN_C, "    "), after=""),
        "libc.pthread_mutex_lock(mutex)",
    ),
    "in a match": (
        "import re\ntext = 'a' * 60 + '!'\nprint(flush=True)\nre.fullmatch('(a+)+', text)",
        "return _compile(pattern, flags).fullmatch(string)",
    ),
}
HOLDS_THE_GIL = """\
import ctypes, signal, sys
def work(text):
    print(flush=True)
    ctypes.PyDLL(None).pthread_mutex_lock(mutex)
mutex = ctypes.create_string_buffer(128)
ctypes.CDLL(None).pthread_mutex_init(mutex, None)
ctypes.CDLL(None).pthread_mutex_lock(mutex)
{}
work("held")
"""
# The C library closes them, so that no function of Python's can tell.
TAKES_EVERY_NUMBER = """\
import ctypes, os
for number in range(3, 100):
    ctypes.CDLL(None).close(number)
for _ in range(20):
    os.open("data", os.O_RDWR | os.O_CREAT)
"""


def run(folder, source, *options, flags=()):
    (folder / "program.py").write_text(textwrap.dedent(source))
    return python(*flags, "-m", "frametools", "run", *options, "program.py", cwd=folder, timeout=60)


AS_UNDER_PYTHON = {
    "sigwait": """
        import os, signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGHUP])
        for number in (signal.SIGTERM, signal.SIGHUP):
            os.kill(os.getpid(), number)
            print(signal.sigwait([number]))
    """,
    "fork": """
        import os, signal
        for _ in range(30):
            if os.fork() == 0:
                os._exit(len(signal.pthread_sigmask(signal.SIG_BLOCK, [])))
            print(os.wait()[1], signal.pthread_sigmask(signal.SIG_BLOCK, []))
    """,
    "a child ended at once": """
        import os, signal, time
        for _ in range(30):
            if (child := os.fork()) == 0:
                time.sleep(30)
            os.kill(child, signal.SIGTERM)
            print(os.wait()[1])
    """,
    "no child to wait for": """
        import os
        try:
            os.wait()
        except ChildProcessError:
            print("none")
    """,
    "its own SIGTERM handler": """
        import signal
        def handler(*arguments):
            print("mine")
            if callable(previous):
                previous(*arguments)
        previous = signal.signal(signal.SIGTERM, handler)
        signal.raise_signal(signal.SIGTERM)
    """,
    "a SIGTERM handler for a moment": """
        import os, signal, time
        heard = []
        for _ in range(20):
            previous = signal.signal(signal.SIGTERM, lambda number, frame: heard.append(number))
            os.kill(os.getpid(), signal.SIGTERM)
            signal.signal(signal.SIGTERM, previous)
            time.sleep(0.01)
        print(heard)
    """,
    "an event loop's signals": """
        import asyncio, os, signal
        async def main():
            stopped = asyncio.Event()
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
            os.kill(os.getpid(), signal.SIGTERM)
            print(await stopped.wait())
        print(signal.set_wakeup_fd(-1))
        asyncio.run(main())
    """,
    "trio": """
        import os, signal, trio
        async def main():
            with trio.open_signal_receiver(signal.SIGTERM) as signals:
                os.kill(os.getpid(), signal.SIGTERM)
                print(await anext(signals))
        trio.run(main)
    """,
    "closing every descriptor": """
        import os, signal
        os.closerange(3, 100)
        files = [open(f"data{n}", "w+") for n in range(8)]
        if os.fork() == 0:
            os._exit(0)
        os.wait()
        print([os.fstat(file.fileno()).st_size for file in files], [file.close() for file in files])
    """,
}


@pytest.mark.slow
@pytest.mark.parametrize("case", AS_UNDER_PYTHON)
def test_the_program_behaves_as_under_python(tmp_path, case):
    ours = run(tmp_path, AS_UNDER_PYTHON[case], "--every", "100", flags=["-W", "error"])
    plain = python("-W", "error", "program.py", cwd=tmp_path)
    assert plain.returncode == 0 and plain.stdout
    assert (ours.returncode, ours.stdout, ours.stderr) == (0, plain.stdout, plain.stderr)


@pytest.mark.slow
def test_a_fork_gives_no_warning(tmp_path):
    """Up to 3.14 the warning can't be an error, so it is counted."""
    source = """
        import os, warnings
        with warnings.catch_warnings(record=True, action="always") as seen:
            for _ in range(50):
                if os.fork() == 0:
                    os._exit(0)
                os.wait()
        print(len(seen))
    """
    assert run(tmp_path, source, "--every", "0.01").stdout == "0\n"


def test_a_crash_goes_to_the_current_stderr_after_stdout(tmp_path):
    done = run(tmp_path, "import sys; n = 0; sys.stderr = open('log', 'w'); 1 / n")
    assert done.stderr == "" and "n = 0" in (tmp_path / "log").read_text()
    done = run(tmp_path, "import os; os.dup2(1, 2); print('first'); 1 / 0")
    assert done.stdout.startswith("first\n=== Crash")


def test_stderr_rewrapped(tmp_path):
    source = "import io, sys; n = 0; sys.stderr = io.TextIOWrapper(sys.stderr.detach())\n"
    done = run(tmp_path, source + WAIT_FOR_REPORTS + "1 / n", "--every", "0.02")
    assert "=== 1 thread" in done.stderr and "n = 0" in done.stderr.partition("=== Crash")[2]


def test_a_file_that_takes_the_place_of_stderr_gets_no_report(tmp_path):
    source = (
        "import os\nos.close(2)\nwith open('data', 'w') as file:\n    file.write(str(file.fileno()))\n    "
    )
    assert run(tmp_path, source + WAIT_FOR_REPORTS, "--every", "0.1").returncode == 0
    assert (tmp_path / "data").read_text() == "2"


@pytest.mark.parametrize("closed", [[0], [2], [0, 2]])
def test_a_standard_stream_that_was_closed_at_the_start_stays_free(tmp_path, closed):
    (tmp_path / "program.py").write_text("file = open('data', 'w'); print(file.fileno())")
    command = ["-m", "frametools", "run", "program.py"]
    done = python(*command, cwd=tmp_path, preexec_fn=lambda: list(map(os.close, closed)))
    assert (done.returncode, done.stdout) == (0, f"{closed[0]}\n")


def test_reports_follow_a_redirection_but_stay_out_of_captured_text(tmp_path):
    source = "import io, os, sys\nos.dup2(1, 2)\nsys.stderr = text = io.StringIO()\n"
    done = run(tmp_path, source + WAIT_FOR_REPORTS + "sys.exit(len(text.getvalue()) > 0)", "--every", "0.02")
    assert done.returncode == 0 and "=== 1 thread" in done.stdout


def test_pipes_that_the_program_closes_are_closed(tmp_path):
    source = "import os, time; print(flush=True); os.close(1); os.close(2); time.sleep(100)"
    with started(tmp_path, source, "--every", "100") as process:
        assert (process.stdout.read(), process.stderr.read(), process.poll()) == (b"", b"", None)


@pytest.mark.slow
@pytest.mark.parametrize("case", STUCK)
def test_sigusr1_reports_and_sigterm_reports_and_ends(tmp_path, case):
    source, line = STUCK[case]
    with started(tmp_path, source) as process:
        frames_at(process, line, by_signal=True)
        time.sleep(0.1)
        process.terminate(), process.terminate()  # as `timeout` does
        reports = [json.loads(text) for text in process.stderr]
        assert process.wait() == -signal.SIGTERM
    assert reports[-1]["stacks"][0]["frames"][-1]["location"]["source"] == line


def test_a_second_sigterm_may_interrupt_the_handler_of_the_first(tmp_path):
    source = """if True:
        import signal
        from frametools.report.triggers import monitoring, supervising
        def start(work, real=supervising.BackgroundThread):
            signal.raise_signal(signal.SIGTERM)
            real(work)
        supervising.BackgroundThread = start
        print(flush=True)
        monitoring._hold_main_thread(signal.SIGTERM, None)
    """
    with started(tmp_path, source) as process:
        assert len(process.stderr.readlines()) == 1 and process.wait() == -signal.SIGTERM


@pytest.mark.parametrize("main_waits", [True, False])
def test_ctrl_c_shows_every_thread(tmp_path, main_waits):
    source = f"""\
import threading, time
def work(lock):
    {"time.sleep(0.1)" if main_waits else "threading.main_thread().join(); time.sleep(0.1)"}
    print(flush=True)
    lock.acquire(), lock.acquire()
worker = threading.Thread(target=work, args=[threading.Lock()], name="stuck", daemon={main_waits})
worker.start()
{"worker.join()" * main_waits}
"""
    with started(tmp_path, source) as process:
        process.send_signal(signal.SIGINT)
        reports = [json.loads(text) for text in process.stderr if text.startswith(b"{")]
        assert process.wait() == (-signal.SIGINT if main_waits else 0)
    assert [report["kind"] for report in reports] == ["crash"] * main_waits + ["dump"]
    assert "stuck" in [stack["name"] for stack in reports[-1]["stacks"]]


def test_an_interrupt_that_arrives_twice_does_not_spoil_the_report(tmp_path):
    source = """
        import signal
        class Echo(Exception):
            def __str__(self):
                signal.raise_signal(signal.SIGINT)
                return "heard twice"
        n = 7
        raise KeyboardInterrupt from Echo()
    """
    done = run(tmp_path, source)
    assert done.returncode == -signal.SIGINT and "Echo: heard twice" in done.stderr and "n = 7" in done.stderr


@pytest.mark.slow
def test_sigterm_when_no_thread_can_be_started(tmp_path):
    source = "import threading, time; threading.stack_size(2**60); print(flush=True); time.sleep(100)"
    with started(tmp_path, source) as process:
        process.terminate()
        assert json.loads(process.stderr.read())["kind"] == "dump" and process.wait() == -signal.SIGTERM


def test_a_segmentation_fault_gives_the_stacks(tmp_path):
    done = run(tmp_path, "import ctypes\ndef peek():\n    ctypes.string_at(0)\npeek()")
    assert done.returncode == -signal.SIGSEGV and "line 3 in peek" in done.stderr


@linux
@pytest.mark.slow
@pytest.mark.parametrize("by_signal", [True, False])
def test_a_call_that_holds_the_gil(tmp_path, by_signal):
    with started(
        tmp_path, HOLDS_THE_GIL.format(TAKES_EVERY_NUMBER), *([] if by_signal else ["--every", "0.1"])
    ) as process:
        for _ in range(2):
            frames = frames_at(process, "ctypes.PyDLL(None).pthread_mutex_lock(mutex)", by_signal)
        assert [frame["function"] for frame in frames] == ["<module>", "work"]
        assert frames[-1]["variables"] == {"text": "'held'"}
        process.terminate()
        assert process.wait() == -signal.SIGKILL
    assert (tmp_path / "data").read_text() == ""


@linux
@pytest.mark.slow
def test_a_program_that_handles_sigterm_is_never_killed(tmp_path):
    with started(tmp_path, HOLDS_THE_GIL.format("signal.signal(signal.SIGTERM, print)")) as process:
        time.sleep(0.1)
        process.terminate()
        time.sleep(4)
        assert process.poll() is None


@pytest.mark.slow
def test_a_program_that_gevent_has_patched(tmp_path):
    pytest.importorskip("gevent")
    source = """\
import warnings; warnings.filterwarnings("ignore", "The global interpreter lock")
from gevent import monkey; monkey.patch_all()
import gevent, os, time
if os.fork() == 0:
    os._exit(0)
os.wait()
def serve(order):
    print(flush=True)
    time.sleep(100)
gevent.spawn(serve, 7).join()
"""
    with started(tmp_path, source) as process:
        process.send_signal(signal.SIGUSR1)
        assert b'"order": "7"' in process.stderr.readline()
        process.terminate()
        assert b'"order": "7"' in process.stderr.read() and process.wait() == -signal.SIGTERM


POOL = """\
import multiprocessing, os, time
def crunch(chunk):
    print(flush=True)
    while not os.path.exists("done"): time.sleep(0.01)
    return chunk
if __name__ == "__main__":
    with multiprocessing.get_context({!r}).Pool(1) as pool:
        print(pool.map(crunch, [7]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize("by_signal", [True, pytest.param(False, marks=pytest.mark.portable)])
def test_workers_are_covered_and_survive_sigusr1(tmp_path, method, by_signal):
    options = ["--output", "out.json", *([] if by_signal else ["--every", "0.1"])]
    with started(tmp_path, POOL.format(method), *options) as process:
        deadline = time.monotonic() + 30
        while '"variables": {"chunk": "7"}' not in (tmp_path / "out.json").read_text():
            assert time.monotonic() < deadline
            if by_signal:
                os.killpg(process.pid, signal.SIGUSR1)
            time.sleep(0.1)
        (tmp_path / "done").touch()
        assert (process.stdout.read(), process.stderr.read(), process.wait()) == (b"[7]\n", b"", 0)
