"""A program's report on itself is the oracle for the report from outside. So are py-spy and pystack."""

import json
import re
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.processes import HAS_GIL, ROOT, output_of
from tests.targets import PYTHONS, dumped, is_asleep, report_on, running, running_small, stacks_of, until

PARKED = ROOT / "tests" / "outside" / "parked.py"


def comparable(report):
    """Without the main thread, which has moved on since its report, and what only the outside knows."""
    stacks = [stack for stack in report["stacks"] if stack["name"] != "MainThread"]
    return {stack["name"]: stack | {"holds_gil": None} for stack in stacks}


def assert_equal(inside, outside):
    assert (outside["python"], outside["pid"], outside["notes"]) == (inside["python"], inside["pid"], [])
    assert list(comparable(outside)) == list(comparable(inside))
    for name, stack in comparable(inside).items():
        for ours, theirs in zip(comparable(outside)[name]["frames"], stack["frames"], strict=True):
            assert list(ours["variables"].items()) == list(theirs["variables"].items()), name
            assert ours == theirs, name
        assert comparable(outside)[name] == stack
    assert outside["findings"] == inside["findings"]


@pytest.fixture(scope="module")
def parked():
    with running_small(sys.executable, PARKED) as process:
        until(lambda: is_asleep(process.pid))
        yield process


def test_the_oracle_has_something_to_say(parked):
    inside = json.loads(parked.first_line)
    frames = [frame for stack in inside["stacks"] for frame in stack["frames"]]
    assert sum(len(frame["variables"]) for frame in frames if frame["function"] == "holds") > 150
    assert {stack["kind"] for stack in inside["stacks"]} == {"thread", "task", "greenlet"}
    assert all(frame["readable"] and not frame["source_changed"] for frame in frames)
    assert "<unreadable>" not in parked.first_line and "<unknown>" not in parked.first_line
    (loops,) = [frame["loops"] for frame in frames if frame["function"] == "loops"]
    assert [(loop["position"], loop["total"]) for loop in loops if loop["unit"] == "items"] == [
        *((1, 33), (1, 2), (1, 10), (1, 3), (1, 3), (1, 2**70), (1, 2))
    ]


@pytest.mark.parametrize("pause", [False, True])
def test_the_outside_equals_the_inside(parked, pause):
    assert_equal(json.loads(parked.first_line), report_on(parked.pid, pause=pause))


@pytest.mark.slow
@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.portable
def test_every_interpreter_with_its_bytecode_instrumented(python):
    with running(python, PARKED, "--traced") as process:
        until(lambda: is_asleep(process.pid))
        assert_equal(json.loads(process.first_line), report_on(process.pid))


def has_a_jit():
    if hasattr(sys, "_jit"):
        return sys._jit.is_available()
    return bool(
        re.search(r"--enable-experimental-jit(?!=no|=interp)", sysconfig.get_config_var("CONFIG_ARGS"))
    )


@pytest.mark.slow
@pytest.mark.skipif(not has_a_jit(), reason="this build has no JIT")
def test_under_the_jit():
    with running(sys.executable, PARKED, "--jit", env={"PYTHON_JIT": "1"}) as process:
        assert process.stdout.readline() == "True\n", "the JIT hasn't compiled the loop that a thread is in"
        until(lambda: is_asleep(process.pid))
        assert_equal(json.loads(process.first_line), report_on(process.pid))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("gcore"), reason="needs gdb")
def test_a_core_file(parked, tmp_path):
    subprocess.run(["gcore", "-o", tmp_path / "core", str(parked.pid)], check=True, capture_output=True)
    core = tmp_path / f"core.{parked.pid}"
    outside = json.loads(output_of("-m", "frametools", "dump", "--core", core, "--format", "json"))
    core.unlink()
    inside = json.loads(parked.first_line)
    for stack in inside["stacks"]:  # A core doesn't say how large an open file is.
        for loop in (loop for frame in stack["frames"] for loop in frame["loops"] if loop["unit"] == "bytes"):
            loop.update(total=None, remaining=None)
    assert_equal(inside, outside)


def test_secrets_can_be_shown(parked):
    assert "hunter2!" not in dumped(parked.pid, "json")
    assert "hunter2!" in dumped(parked.pid, "json", mask=False)


def our_stacks(pid):
    """Those that are shown whole."""
    threads = [stack for stack in stacks_of(report_on(pid)).values() if stack["kind"] == "thread"]
    return [
        [(frame["function"].rpartition(".")[2], frame["location"]["lineno"]) for frame in stack["frames"]]
        for stack in threads
        if not any(frame["omitted_before"] for frame in stack["frames"])
    ]


def peer(name, *arguments):
    program = shutil.which(name, path=sysconfig.get_path("scripts"))
    if program is None:
        pytest.skip(f"{name} doesn't support this interpreter")
    return subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, check=True).stdout


@pytest.mark.slow
def test_stacks_agree_with_py_spy(parked):
    threads = json.loads(peer("py-spy", "dump", "--json", "--pid", parked.pid))
    theirs = [
        [(frame["name"].rpartition(".")[2], frame["line"]) for frame in each["frames"] if frame["line"]][::-1]
        for each in threads
    ]
    ours = our_stacks(parked.pid)
    # py-spy's lines are wrong there, as it doesn't know that each thread has its own bytecode.
    if not HAS_GIL:
        ours, theirs = ([[name for name, _ in stack] for stack in each] for each in (ours, theirs))
    assert len(ours) > 10 and [stack for stack in ours if stack not in theirs] == []


@pytest.mark.slow
def test_stacks_agree_with_pystack(parked):
    threads = peer("pystack", "remote", "--no-color", parked.pid).split("Traceback for thread")
    theirs = [
        [(name, int(line)) for line, name in re.findall(r", line (\d+), in (\S+)", each)] for each in threads
    ]
    ours = our_stacks(parked.pid)
    assert len(ours) > 10 and [stack for stack in ours if stack not in theirs] == []
