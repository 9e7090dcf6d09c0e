"""`frametools dump` and `frametools watch`, as commands."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from tests.processes import environment, output_of, python
from tests.targets import frame_of, running, script

# It does one item for each line of its input.
PACED = """
def migrate(rows):
    for row in rows:
        print(row, flush=True)
        sys.stdin.readline()
migrate(list(range(100)))
"""
COMMAND = sys.executable, "-m", "frametools"


@pytest.fixture
def paced(tmp_path):
    """It reads a terminal. A pipe would lead each report to pytest, whose large heap is slow to search."""
    keyboard, terminal = pty.openpty()
    with (
        open(keyboard, "w") as typed,
        running(sys.executable, script(tmp_path, PACED), stdin=terminal) as process,
    ):
        os.close(terminal)
        process.typed = typed
        yield process


def advance(process, count):
    for _ in range(count):
        print(file=process.typed, flush=True)
        process.stdout.readline()


def test_one_report_goes_to_stdout(paced):
    done = python("-m", "frametools", "dump", paced.pid)
    assert (done.returncode, done.stderr) == (0, "")
    assert "for row in rows:  item 1 of 100 [" in done.stdout and "row = 0" in done.stdout


@pytest.mark.slow
@pytest.mark.portable
def test_the_output_file_chooses_the_format(paced, tmp_path):
    for name, start in [("a.html", "<!doctype"), ("a.json", '{"version": 1'), ("a.txt", "=== 1 thread")]:
        (tmp_path / name).write_text("earlier")
        assert output_of("-m", "frametools", "dump", paced.pid, "--output", tmp_path / name) == ""
        assert (tmp_path / name).read_text().startswith(start)


def test_the_command_imports_only_what_it_needs(paced):
    program = f"import sys, frametools.commands as c; c.main(['dump', '{paced.pid}']); print(*sys.modules)"
    loaded = set(output_of("-c", program).splitlines()[-1].split())
    assert not loaded & {
        "elftools",
        "_cffi_backend",
        "json",
        "html",
        "frametools.tracer",
        "frametools.native.slots.reader",
    }


@pytest.mark.slow
@pytest.mark.portable
def test_every_gives_rates_and_ends_with_the_process(paced):
    with running(*COMMAND, "dump", paced.pid, "--every", "0.05", "--format", "json") as dump:
        loops = (frame_of(json.loads(line)["stacks"][0], "migrate")["loops"][0] for line in dump.stdout)
        assert frame_of(json.loads(dump.first_line)["stacks"][0], "migrate")["loops"][0]["rate"] is None
        assert next(loop for loop in loops if loop["seconds_stalled"])["rate"] == 0
        advance(paced, 10)
        loop = next(loop for loop in loops if loop["rate"])
        assert loop["remaining"] <= round(loop["seconds_left"] * loop["rate"], 6) <= loop["remaining"] + 1
        paced.kill()
        dump.stdout.read()
        assert dump.wait() == 0


@pytest.mark.parametrize("command", ["dump", "watch"])
@pytest.mark.slow
@pytest.mark.portable
def test_ctrl_c_and_a_closed_pipe_end_it_quietly(paced, command):
    for end in (lambda it: it.send_signal(signal.SIGINT) or it.stdout.read(), lambda it: it.stdout.close()):
        with running(*COMMAND, command, paced.pid, "--every", "0.05", stderr=subprocess.PIPE) as follower:
            end(follower)
            assert (follower.stderr.read(), follower.wait()) == ("", 0)


@pytest.mark.parametrize(
    "command, redirection, cause",
    [("dump", ">/dev/full", "No space left on device"), ("watch", ">&-", "it is closed")],
)
@pytest.mark.slow
@pytest.mark.portable
def test_stdout_that_cannot_be_written_to(paced, command, redirection, cause):
    arguments = ["sh", "-c", f'"$@" {redirection}', "sh", *COMMAND, command, str(paced.pid)]
    done = subprocess.run(arguments, env=environment(), capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (2, f"frametools {command}: can't write to stdout: {cause}\n")


def test_watch_off_a_terminal(paced):
    with running(*COMMAND, "watch", paced.pid, "--every", "0.05") as watch:
        advance(paced, 4)
        lines = []
        while not lines or "/s, " not in lines[-1] or "item 5 " not in lines[-1]:
            lines.append(watch.stdout.readline())
            assert "\x1b" not in lines[-1] and len(lines) < 5000
    assert "in migrate  " in lines[-3] and "for row in rows:" in lines[-2]
    assert "item 5 of 100 [....................] 4%, " in lines[-1] and lines[-1].endswith(" left\n")


@pytest.mark.slow
@pytest.mark.portable
def test_watch_on_a_terminal_redraws_one_screen(paced):
    ours, theirs = pty.openpty()
    env = environment(TERM="xterm")
    with subprocess.Popen(
        [*COMMAND, "watch", str(paced.pid), "--every", "0.05"], stdout=theirs, env=env
    ) as watch:
        shown = b""
        while shown.count(b"\x1b[J") < 2:
            shown += os.read(ours, 4096)
        watch.kill()
    os.close(ours), os.close(theirs)
    assert shown.startswith(b"\x1b[H") and b"item 1 of 100" in shown.split(b"\x1b[H")[2]


def test_a_loop_that_a_busy_task_keeps_from_turning(tmp_path):
    source = """
        import asyncio
        async def crunch():
            print("ready", flush=True)
            while True:
                pass
        asyncio.run(crunch())
    """
    with running(sys.executable, script(tmp_path, source)) as process:
        with running(*COMMAND, "dump", process.pid, "--every", "0.05", "--format", "json") as dump:
            first, second = json.loads(dump.first_line), json.loads(dump.stdout.readline())
    assert first["findings"] == [] and [each["kind"] for each in second["findings"]] == ["event-loop-blocked"]
    assert "task Task-1 has kept thread MainThread" in second["findings"][0]["message"]
