import contextlib
import json
import os
import signal
import subprocess
import sys
import sysconfig
import threading
import time

import pytest

import frametools
from frametools.commands import main
from tests.processes import environment, python

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and terminals")

CRASH = """\
import os
def average(values, api_key):
    return sum(values) / len(values)
os.chdir("/")
average([], "hunter" + "2")
"""
DEADLOCK = """\
import threading
lock = threading.Lock()
with lock:
    for n in range(10):
        if n == 3:
            print(flush=True)
            lock.acquire()
"""
DEADLOCK_IN_C = """\
import ctypes
libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(128)
libc.pthread_mutex_init(mutex, None)
libc.pthread_mutex_lock(mutex)
print(flush=True)
libc.pthread_mutex_lock(mutex)
"""


@pytest.fixture
def run(tmp_path):
    def run(source, *options):
        (tmp_path / "program.py").write_text(source)
        return python("-m", "frametools", "run", *options, "program.py", cwd=tmp_path)

    return run


@contextlib.contextmanager
def started(folder, source, *options):
    """Yields the process once it has printed a line."""
    (folder / "program.py").write_text(source)
    command = [sys.executable, "-m", "frametools", "run", "--format", "json", *options, "program.py"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, env=environment(), start_new_session=True, **pipes) as process:
        watchdog = threading.Timer(60, process.kill)
        watchdog.start()
        try:
            assert process.stdout.readline(), process.stderr.read()
            yield process
        finally:
            watchdog.cancel()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def frames_at(process, source, by_signal):
    """The frames of the first thread that a report shows at that line."""
    while True:
        if by_signal:
            time.sleep(0.05)  # each signal holds the main thread, which must have time to reach the line
            process.send_signal(signal.SIGUSR1)
        for stack in json.loads(process.stderr.readline())["stacks"]:
            if stack["frames"] and stack["frames"][-1]["location"]["source"] == source:
                return stack["frames"]


def test_a_crash_shows_variables_and_only_the_programs_frames(run):
    done = run(CRASH)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.count('  File "') == 2
    assert done.stderr.endswith(
        "values = []\n      api_key = <masked>\nZeroDivisionError: division by zero\n"
    )
    assert "api_key = 'hunter2'" in run(CRASH, "--show-secrets").stderr


def test_unfold(run):
    source = "import json; json.loads('{')"
    assert "idx = 0" not in run(source).stderr
    assert "idx = 0" in run(source, "--unfold").stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "trigger", ["1 / 0", pytest.param("signal.raise_signal(signal.SIGUSR1)", marks=posix)]
)
def test_app_and_unfold_show_installed_code(run, tmp_path, trigger):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/shop.py").write_text(f"import signal\ndef sell(count):\n    {trigger}")
    source = "import sys; sys.path.append('site-packages'); import shop; shop.sell(6 * 7)"
    shown = [
        "count = 42" in run(source, *options).stderr for options in ([], ["--app", "shop"], ["--unfold"])
    ]
    assert shown == [False, True, True]


@posix
def test_every_gives_a_rate_and_the_time_left(tmp_path):
    source = "import time\nprint(flush=True)\nfor n in range(10**6):\n    time.sleep(0.001)"
    with started(tmp_path, source, "--every", "0.05") as process:
        while not (loop := frames_at(process, "time.sleep(0.001)", False)[0]["loops"][0])["rate"]:
            pass
    assert loop["seconds_left"] == pytest.approx((10**6 - loop["position"]) / loop["rate"], rel=0.01)


def test_a_crash_in_a_thread(run):
    done = run("import sys, threading\nthreading.Thread(target=sys.exit).start()\n"
               "threading.Thread(target=lambda n: 1 / n, args=[0], name='w').start()")  # fmt: skip
    assert done.returncode == 0
    assert done.stderr.startswith("=== Crash in thread w") and "n = 0" in done.stderr
    assert "SystemExit" not in done.stderr


@pytest.mark.parametrize(
    ("options", "start"),
    [
        (["--output", "out"], "=== Crash"),
        (["--output=out", "--format", "json"], '{"version": 1'),
        (["--output", "out.html"], "<!doctype html>"),
    ],
)
def test_output_takes_the_report_and_stderr_keeps_the_traceback(run, tmp_path, options, start):
    (tmp_path / "out").write_text("stale")
    done = run(CRASH, *options)
    text = max(tmp_path.glob("out*")).read_text()
    assert text.startswith(start) and "api_key" in text
    assert done.stderr == python("program.py", cwd=tmp_path).stderr


def test_a_report_that_cannot_be_written_leaves_the_traceback(run):
    done = run("import os; os.remove('out'); os.mkdir('out'); 1 / 0", "--output", "out")
    assert done.returncode == 1
    assert "cannot write a report" in done.stderr and done.stderr.endswith("division by zero\n")


@pytest.mark.parametrize(
    ("name", "mark", "many"), [("r.json", '{"version"', True), ("r.html", "<!doctype", False)]
)
def test_a_file_gathers_json_lines_but_holds_one_page(run, tmp_path, name, mark, many):
    source = f"""
import pathlib, time
for n in range(3):
    mark = "seen" + str(n)
    while mark not in pathlib.Path({name!r}).read_text():
        time.sleep(0.02)
"""
    assert run(source, "--every", "0.01", "--output", name).returncode == 0
    count = (tmp_path / name).read_text().count(mark)
    assert count >= 3 if many else count == 1


@posix
@pytest.mark.parametrize("by_signal", [True, False])
def test_a_deadlocked_main_thread(tmp_path, by_signal):
    with started(tmp_path, DEADLOCK, *([] if by_signal else ["--every", "0.05"])) as process:
        for _ in range(2):
            (frame,) = frames_at(process, "lock.acquire()", by_signal)
        assert process.poll() is None
    assert frame["variables"]["n"] == "3"
    assert [context["location"]["source"] for context in frame["contexts"]] == ["with lock:"]
    assert [(loop["position"], loop["total"]) for loop in frame["loops"]] == [(4, 10)]


@posix
@pytest.mark.parametrize("by_signal", [True, False])
def test_a_main_thread_stuck_where_no_python_handler_runs(tmp_path, by_signal):
    with started(tmp_path, DEADLOCK_IN_C, *([] if by_signal else ["--every", "0.05"])) as process:
        for _ in range(2):
            (frame,) = frames_at(process, "libc.pthread_mutex_lock(mutex)", by_signal)
    assert frame["readable"] and "mutex" in frame["variables"]


@posix
def test_a_hang_after_the_script_has_ended(tmp_path):
    source = """\
import threading
def work(lock):
    threading.main_thread().join()
    with lock:
        print(flush=True)
        lock.acquire(True)
threading.Thread(target=work, args=[threading.Lock()]).start()
"""
    with started(tmp_path, source) as process:
        assert frames_at(process, "lock.acquire(True)", True)[-1]["function"] == "work"


@posix
def test_a_signal_on_the_last_line(run):
    done = run("import signal; n = 1; signal.raise_signal(signal.SIGUSR1)")
    assert done.returncode == 0
    assert done.stderr.count("=== 1 thread") == 1 and "      n = 1\n" in done.stderr


@posix
def test_no_signal(run):
    assert (
        run("import signal; signal.raise_signal(signal.SIGUSR1)", "--no-signal").returncode == -signal.SIGUSR1
    )


@posix
@pytest.mark.parametrize(
    ("variables", "start"),
    [
        ({}, b"\x1b[1m=== Crash"),
        ({"PYTHON_COLORS": "0", "FORCE_COLOR": "1"}, b"=== Crash"),
        ({"PYTHON_COLORS": "1", "NO_COLOR": "1"}, b"\x1b[1m=== Crash"),
    ],
)
def test_colour_on_a_real_terminal(tmp_path, variables, start):
    (tmp_path / "program.py").write_text("1 / 0")
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "frametools", "run", "program.py"]
    done = subprocess.run(
        command, cwd=tmp_path, env=environment(TERM="xterm", **variables), stderr=theirs, timeout=60
    )
    assert done.returncode == 1 and os.read(ours, 100).startswith(start)
    os.close(ours), os.close(theirs)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "COMMAND"),
        (["run"], "script -m is required"),
        (["run", "-m"], "expected one argument"),
        (["run", "--every", "0", "a.py"], "positive number of seconds, not '0'"),
        (["run", "--every", "5s", "a.py"], "positive number of seconds, not '5s'"),
        (["run", "--format", "xml", "a.py"], "invalid choice"),
        (["run", "--evry", "a.py"], "unrecognized arguments: --evry"),
        (["run", "--output", "no/where", "a.py"], "can't write to 'no/where'"),
        (["run", "--output", "a.py", "argument"], "would overwrite a Python program"),
        (["run", "--output", "./tool", "tool"], "would overwrite a Python program"),
    ],
)
def test_usage_errors(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tool").write_text("kept")
    with pytest.raises(SystemExit) as exit:
        sys.exit(main(arguments))
    assert exit.value.code == 2 and message in capsys.readouterr().err
    assert (tmp_path / "tool").read_text() == "kept"


def test_version(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"frametools {frametools.__version__}\n"


def test_doctor(capsys):
    assert main(["doctor"]) == 0
    rows = dict(line.split(None, 1) for line in capsys.readouterr().out.splitlines())
    assert rows["interpreter"].startswith("CPython {}.{}.{}".format(*sys.version_info))
    assert rows["layout"] == sysconfig.get_config_var("py_version_short") + "t" * ("t" in sys.abiflags)
    assert rows["self-test"] == "passed"


def without_a_layout(*arguments, **options):
    program = """
import sys
from frametools.native.layouts import NAME
sys.modules["frametools.native.layouts._layout_" + NAME.replace(".", "")] = None
from frametools.commands import main
sys.exit(main())
"""
    return python("-c", program, *arguments, **options)


def test_doctor_without_a_layout():
    done = without_a_layout("doctor")
    assert done.returncode == 1
    assert "layout       none" in done.stdout and "FAILED" in done.stdout and "no layout" in done.stdout


def test_run_without_a_layout():
    done = without_a_layout("run", "-", input="print('started')")
    assert (done.returncode, done.stdout) == (2, "") and "no layout" in done.stderr
    done = without_a_layout("run", "--no-signal", "-", input="1 / 0")
    assert done.returncode == 1 and done.stderr.endswith("ZeroDivisionError: division by zero\n")
