"""A report gives the cause of each kind of hang in its first 15 lines, and none for a healthy program."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import time

import pytest

from frametools.outside.kernel import files
from frametools.outside.kernel.processes import family
from frametools.outside.kernel.view import KernelView
from tests.processes import HAS_GIL, environment, output_of, python
from tests.report.findings import hangs
from tests.targets import dumped, is_asleep, report_on, running, running_small, script, until

KINDS = {"Deadlock": "deadlock", "Abandoned": "abandoned", "Blocked": "blocked", "Stopped": "stopped"}
# These read what differs between interpreters: a struct, a library's frames, or the bytecode of a loop.
VERSIONED = """gil|stream|shared_lock|pool_worker_killed$|executor|task|cancel|tls|sqlite_writer|drain|asyncio
    |rlock|polling_w|tried|unpickles|handler_stops|died|outlives|all_the_others"""
NAMES = [
    pytest.param(name, marks=() if re.search(VERSIONED, name, re.VERBOSE) else pytest.mark.portable)
    for name in hangs.CASES
    if HAS_GIL or "gil" not in name
]


@contextlib.contextmanager
def hanging(name, folder, *arguments, before=()):
    command = [sys.executable, "-W", "ignore", *before, hangs.__file__, name, *arguments]
    with running(*command, cwd=folder, stdin=subprocess.DEVNULL) as process:
        yield process.pid


def kinds_in(text):
    return [KINDS[each] for each in re.findall(rf"(?m)^({'|'.join(KINDS)}):", text)]


def let_it_fall_asleep(pid):
    """This is cheaper than reports that come too early. Some programs never sleep, so it soon gives up."""
    deadline = time.monotonic() + 0.3
    with contextlib.suppress(OSError):  # A child may end meanwhile.
        while time.monotonic() < deadline and not all(is_asleep(each) for each, _ in family(pid)):
            pass


def settled(pid, name):
    """The report, once the program has got to its hang. A healthy one has no finding on the way either."""
    (kinds, patterns), deadline = hangs.CASES[name], time.monotonic() + 30
    if kinds:
        let_it_fall_asleep(pid)
    while True:
        text = dumped(pid)
        top = "\n".join(text.splitlines()[:15])
        assert kinds or not {"deadlock", "abandoned"} & set(kinds_in(text)), text
        if kinds_in(top) == kinds_in(text) == kinds and all(re.search(each, top) for each in patterns):
            return text
        assert time.monotonic() < deadline, text
        time.sleep(0.03)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_the_cause_comes_first(tmp_path, name):
    with hanging(name, tmp_path) as pid:
        assert "hunter2" not in settled(pid, name)


def has_its_findings(findings, name):
    return [each["kind"] for each in findings] == hangs.CASES[name][0]


def last_findings(path, pid):
    """A forked child writes to the same file."""
    reports = map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else [])
    return [None, *(each["findings"] for each in reports if each["pid"] == pid)][-1]


@pytest.mark.slow
@pytest.mark.portable
@pytest.mark.parametrize(
    "name",
    """wait_with_full_pipe daemon_keeps_the_pipe both_send crossed_flocks crossed_shared_locks_after_a_spawn
    pool_worker_killed lock_held_at_fork crossed_mutexes task_done_forgotten""".split(),
)
def test_a_monitor_finds_the_same(tmp_path, name):
    with hanging(name, tmp_path, tmp_path / "reports") as pid:
        settled(pid, name)
        # A monitor that is just starting a thread might be about to do anything.
        expected = until(lambda: has_its_findings(found := report_on(pid)["findings"], name) and found)
        until(lambda: last_findings(tmp_path / "reports", pid) == expected)


@pytest.mark.slow
@pytest.mark.portable
def test_run_and_watch_find_the_same(tmp_path):
    options = ["-m", "frametools", "run", "--every", "0.2", "--output", tmp_path / "reports.json"]
    with hanging("wait_with_full_pipe", tmp_path, before=options) as pid:
        (finding,) = until(lambda: last_findings(tmp_path / "reports.json", pid))
        assert finding["message"].startswith("Deadlock: 2 processes wait for each other.")
        with running(sys.executable, "-m", "frametools", "watch", pid) as watch:
            until(lambda: watch.stdout.readline().startswith("Deadlock: 2 processes"))


@pytest.mark.slow
@pytest.mark.portable
@pytest.mark.parametrize(
    "name", ["wait_with_full_pipe", "write_without_reading", "crossed_flocks", "both_send"]
)
def test_the_pytest_plugin_finds_the_same(tmp_path, name):
    """The thread that hangs is then in a signal's handler, so only its frames say what it waited for."""
    source = f"from tests.report.findings.hangs import {name} as test_hang"
    (tmp_path / "test_it.py").write_text(source)
    command = (
        f"echo; {sys.executable} -m pytest -p frametools.pytest_plugin --frametools-timeout 1 >log; echo"
    )
    with running("sh", "-c", command, cwd=tmp_path, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}) as process:
        process.stdout.readline()
    assert "Deadlock: 2 processes wait for each other." in (tmp_path / "log").read_text()


def test_json_keeps_the_processes_apart(tmp_path):
    with hanging("join_before_drain", tmp_path) as pid:
        text = settled(pid, "join_before_drain")
        (line,) = dumped(pid, "json").splitlines()
        each = [json.loads(line) for line in dumped(pid, "json", children=True).splitlines()]
        paused = report_on(pid, pause=True)
        (_, _), (child, _) = family(pid)
    report = json.loads(line)
    (finding,), (main,), (other,) = report["findings"], report["stacks"], report["processes"]
    assert finding["stacks"] == [main["id"]] and other["pid"] == child
    assert finding["other_stacks"] == [{"pid": child, "id": stack["id"]} for stack in other["stacks"]]
    assert [stack["name"] for stack in other["stacks"]] == ["MainThread", "QueueFeederThread"]
    assert other["stacks"][0]["id"] == main["id"]
    assert f"Thread QueueFeederThread of process {child}, waiting for" in text
    assert [[finding["kind"] for finding in one["findings"]] for one in each] == [["deadlock"]] * 2
    assert (paused["findings"], paused["stacks"][0]["waiting_for"]) == ([finding], main["waiting_for"])


def test_the_other_affairs_of_a_supervisor_are_left_out(tmp_path):
    source = """
        import os, subprocess
        start(subprocess.run, ["sleep", "599"]), start(time.sleep, 600)
        subprocess.run([sys.executable, "-c", "print(flush=True); input()"], stdin=os.pipe()[0])
    """
    with running(sys.executable, script(tmp_path, source)) as supervisor:
        pids = until(lambda: (found := [pid for pid, _ in family(supervisor.pid)])[2:] and found)
        until(lambda: all(map(is_asleep, pids)))
        (worker,) = (each for each in pids if "input()" in KernelView(each).command[-1])
        text = dumped(worker)
    assert f"a pipe that only process {supervisor.pid} " in text and "waits for subprocess" in text
    assert "sleep 599" not in text and not kinds_in(text)


@pytest.mark.slow
@pytest.mark.portable
@pytest.mark.skipif(not shutil.which("gcore"), reason="needs gdb")
def test_a_core_says_less(tmp_path):
    with running_small(sys.executable, "-W", "ignore", hangs.__file__, "wait_with_full_pipe") as process:
        settled(process.pid, "wait_with_full_pipe")
        (_, _), (child, _) = family(process.pid)
        subprocess.run(["gcore", "-o", tmp_path / "core", str(process.pid)], check=True, capture_output=True)
        text = output_of("-m", "frametools", "dump", "--core", core := tmp_path / f"core.{process.pid}")
    core.unlink()
    assert f"MainThread waits for subprocess {child}, in wait_with_full_pipe" in text and not kinds_in(text)


def test_an_idle_worker_leads_nowhere_and_a_stranded_one_is_not_idle(tmp_path):
    with hanging("slow_pool", tmp_path) as pid:
        settled(pid, "slow_pool")
        workers = until(lambda: (found := family(pid)[1:])[2:] and found)
        until(lambda: sum("1 idle or library thread" in dumped(each) for each, _ in workers) == 2)
        assert not any(report_on(each)["findings"] for each, _ in workers)
    with hanging("pool_lock_died_with_worker", tmp_path) as pid:
        settled(pid, "pool_lock_died_with_worker")
        text = dumped(family(pid)[-1][0])
    assert "whose lock no live process holds" in text and "idle" not in text


def test_an_older_process_may_have_been_sent_an_end(tmp_path):
    with hanging("writing_end_sent_to_the_parent", tmp_path) as pid:
        settled(pid, "writing_end_sent_to_the_parent")
        text = dumped(family(pid)[-1][0])
    assert f"a pipe that only this process and process {pid} " in text and not kinds_in(text)


def top_of(folder, source, lines=15):
    with running(sys.executable, script(folder, source)) as process:
        until(lambda: is_asleep(process.pid))
        return "\n".join(dumped(process.pid).splitlines()[:lines])


def test_a_timeout_in_the_kernel_may_end_a_wait(tmp_path):
    source = """
        import socket, struct
        ours, theirs = socket.socketpair()
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("qq", 600, 0))
        print(flush=True), ours.recv(1)
    """
    top = top_of(tmp_path, source, 4)
    assert "data from a socket pair" in top and "no timeout" not in top and not kinds_in(top)


def test_contended_locks_leave_room_for_the_summary(tmp_path):
    source = """
        import socket
        def use(lock):
            with lock:
                time.sleep(600)
        for lock in [threading.Lock() for _ in range(4)]:
            start(use, lock), start(use, lock)
        server = socket.create_server(("127.0.0.1", 0))
        print(flush=True), socket.create_connection(server.getsockname()).recv(1)
    """
    assert "MainThread waits for data from 127.0.0.1" in top_of(tmp_path, source)


def test_a_place_in_a_file_is_preferred_to_one_in_generated_code(tmp_path):
    source = """
        exec("def proxy(): time.sleep(600)")
        def use(): proxy()
        print(flush=True), use()
    """
    assert "MainThread waits for a sleep to end, in use (program.py:" in top_of(tmp_path, source)


@pytest.mark.portable
def test_a_low_limit_on_descriptors_leaves_processes_unread(tmp_path):
    with hanging("wait_with_full_pipe", tmp_path) as pid:
        settled(pid, "wait_with_full_pipe")
        command = [
            "sh",
            "-c",
            'ulimit -n 12; exec "$@"',
            "sh",
            sys.executable,
            "-m",
            "frametools",
            "dump",
            str(pid),
        ]
        text = subprocess.run(command, env=environment(), capture_output=True, text=True, check=True).stdout
    assert re.search(r"MainThread waits for process \d+ \(head .*\n\n", text) and not kinds_in(text)


def test_a_stopped_process_says_so(tmp_path):
    with hanging("no_answer", tmp_path) as pid:
        settled(pid, "no_answer")
        os.kill(pid, 19)
        assert "waiting for the process, which is stopped, to be resumed" in until(
            lambda: kinds_in(text := dumped(pid)) and text
        )
        os.kill(pid, 18)
        settled(pid, "no_answer")  # A call that is restarted has another number.


class OtherKernel:
    """Stands in for `os`. A file whose path matches a pattern has other contents, or raises."""

    def __init__(self, folder, changes):
        self._file, self._changes = folder / "stand-in", changes

    def __getattr__(self, name):
        return getattr(os, name)

    def socket(self, *arguments):
        raise OSError("no sock_diag")

    def open(self, path, flags):
        for pattern, change in self._changes.items():
            if re.fullmatch(pattern, path):
                if isinstance(change, type):
                    raise change
                self._file.write_text(change(path))
                return os.open(self._file, flags)
        return os.open(path, flags)


def report_under(changes, name, folder):
    """`{child}` in a pattern is the pid of the program's last child."""
    with hanging(name, folder) as pid:
        settled(pid, name)
        changes = {key.format(child=family(pid)[-1][0]): each for key, each in changes.items()}
        with files.opened_by(OtherKernel(folder, changes)):
            return dumped(pid)


def in_state_d(path):
    with open(path) as file:
        return file.read().replace(") S ", ") D ")


@pytest.mark.portable
@pytest.mark.parametrize(
    ("changes", "name", "kinds", "words"),
    [
        (
            {".*/syscall": FileNotFoundError},
            "wait_with_full_pipe",
            [],
            "The kernel doesn't say what the threads",
        ),
        ({".*/syscall": FileNotFoundError}, "crossed_flocks", ["deadlock"], "a lock on"),
        ({"/proc/{child}/.*": PermissionError}, "wait_with_full_pipe", [], "which is hidden from us"),
        (
            {"/proc/{child}/(fd|mem|.*/syscall)": PermissionError},
            "slow_child",
            [],
            "(1 process is hidden from us)",
        ),
        pytest.param(
            {".*/syscall": lambda _: "running"},
            "gil_kept_by_a_regex",
            [],
            "MainThread waits for the GIL, held by matcher",
            marks=pytest.mark.skipif(not HAS_GIL, reason="needs the GIL"),
        ),
        ({"/proc/locks": FileNotFoundError}, "flock_held_elsewhere", [], "whose holder is unknown"),
        ({}, "no_answer_on_a_unix_socket", [], "a socket whose peer is unknown"),
        ({".*/net/.*": FileNotFoundError}, "no_answer", [], "a socket whose peer is unknown"),
        ({".*/task/.*/stat": in_state_d}, "named_pipe", [], "waits for the disk, to read /"),
        (
            {".*/cgroup": lambda _: "0::/app", "/sys/fs/cgroup/app/cgroup.events": lambda _: "frozen 1"},
            "named_pipe",
            ["stopped"],
            "is frozen",
        ),
    ],
)
def test_what_is_unknown_is_said_to_be(tmp_path, changes, name, kinds, words):
    text = report_under(changes, name, tmp_path)
    assert kinds_in(text) == kinds and words in "\n".join(text.splitlines()[:15]), text


def test_a_child_that_exits_while_it_is_followed(tmp_path):
    def end_it(path):
        os.kill(int(path.split("/")[2]), 9)
        return ""

    text = report_under({"/proc/{child}/cmdline": end_it}, "slow_producer", tmp_path)
    assert "deadlock" not in kinds_in(text) and "2 threads wait for an item from results" in text


@pytest.mark.slow
@pytest.mark.portable
def test_ids_in_a_pid_namespace(tmp_path):
    unshare = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    if python("-c", f"import subprocess; subprocess.run({[*unshare, 'true']}, check=True)").returncode:
        pytest.skip("this system allows no pid namespace")
    for name in ("wait_with_full_pipe", "pool_worker_killed", "crossed_mutexes"):
        with running(*unshare, sys.executable, "-W", "ignore", hangs.__file__, name) as process:
            settled(process.pid, name)
