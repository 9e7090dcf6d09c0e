"""`--pause`, and what reading does to a target."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from frametools import UnreadableProcessError
from frametools.frames.values import Unreadable
from frametools.outside.images.paused import Pages
from frametools.outside.images.process import ProcessImage
from frametools.outside.program import OutsideProgram
from frametools.outside.threads import FrameChain
from frametools.report.findings.diagnosis import Diagnosis
from frametools.report.model import Finding
from tests.processes import output_of
from tests.targets import frame_of, is_asleep, report_on, running, script, stacks_of, until

COUNTING = """
def count():
    for number in range(10**15):
        double = 2 * number
        if not number:
            print("ready", flush=True)
count()
"""


def state_of(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return [line.split()[1] for line in lines if line.startswith(("State", "TracerPid", "voluntary"))]


def test_without_a_pause_a_sleeping_target_is_not_even_woken(tmp_path):
    with running(sys.executable, script(tmp_path, "print('ready', flush=True); time.sleep(600)")) as process:
        until(lambda: is_asleep(process.pid))
        before = state_of(process.pid)
        assert not report_on(process.pid)["stacks"][0]["moved"]
        assert state_of(process.pid) == before


def test_a_hot_loop_has_its_position_and_is_marked(tmp_path):
    with running(sys.executable, script(tmp_path, COUNTING)) as process:
        stacks = [
            until(lambda: next((s for s in report_on(process.pid)["stacks"] if s["moved"]), None))
            for _ in "ab"
        ]
    loops = [frame_of(stack, "count")["loops"][0] for stack in stacks]
    assert loops[0]["position"] < loops[1]["position"] and loops[0]["total"] == loops[1]["total"] == 10**15


@pytest.mark.slow
@pytest.mark.parametrize(("library", "seconds"), [("asyncio", 1e-4), ("asyncio", 1e-7), ("trio", 1e-7)])
def test_a_task_that_keeps_waking_has_its_values(tmp_path, library, seconds):
    pytest.importorskip(library)
    source = f"""
        import {library}
        async def beat(peers):
            print("ready", flush=True)
            while True:
                await {library}.sleep({seconds})
        peers = ["north", "south"]
        {"asyncio.run(beat(peers))" if library == "asyncio" else "trio.run(beat, peers)"}
    """
    name = "Task-1" if library == "asyncio" else "__main__.beat"
    with running(sys.executable, script(tmp_path, source)) as process:
        tasks = [stacks_of(report_on(process.pid))[name] for _ in range(5)]
    assert [frame_of(task, "beat")["variables"] for task in tasks] == [{"peers": "['north', 'south']"}] * 5


def test_a_task_whose_inner_frames_were_missed_is_in_no_deadlock(tmp_path, monkeypatch):
    """Its timeout is in one of those."""
    source = """
        import asyncio
        async def patiently(other):
            async with asyncio.timeout(600):
                await other
        async def second(lock):
            print("ready", flush=True)
            async with lock:
                pass
        async def first(lock):
            async with lock:
                await patiently(asyncio.create_task(second(lock)))
        asyncio.run(first(asyncio.Lock()))
    """

    def awaits(program, *args):
        frames = real(program, *args)
        if len(frames) > 1 and frames[0].routine.name == "first":
            raise Unreadable("they keep changing")
        return frames

    real = OutsideProgram._awaits
    with running(sys.executable, script(tmp_path, source)) as process:
        until(lambda: is_asleep(process.pid))
        monkeypatch.setattr(OutsideProgram, "_awaits", awaits)
        monkeypatch.setattr(ProcessImage, "activity", lambda self, thread=None: None)
        report = report_on(process.pid)
    task = stacks_of(report)["Task-1"]
    assert [frame["function"] for frame in task["frames"]] == ["first"]
    assert task["moved"] and task["waiting_for"] is None
    assert {each["kind"] for each in report["findings"]} <= {"blocked"}


@pytest.mark.parametrize(
    "misreadings", [[[], []], [None, []], [None, []] * 15], ids=["empty", "both", "many"]
)
def test_a_busy_thread_is_listed_although_readings_miss_its_frames(tmp_path, monkeypatch, misreadings):
    """Up to 3.12 the way to its frames leads through its C stack, which may hold anything by then."""

    def links(chain):
        found = next(vars(chain).setdefault("misreadings", iter(misreadings)), real(chain))
        if found is None:
            raise Unreadable("nothing is there")
        return found

    real = FrameChain._links
    monkeypatch.setattr(FrameChain, "_links", links)
    monkeypatch.setattr(ProcessImage, "activity", lambda self, thread=None: None)  # It never seems to rest.
    with running(sys.executable, script(tmp_path, COUNTING)) as process:
        assert stacks_of(report_on(process.pid))["MainThread"]["frames"][0]["function"] == "<module>"


@pytest.mark.parametrize("owner", [None, 200], ids=["cut off", "nonsense"])
def test_readings_that_agree_on_a_broken_chain_are_not_believed(tmp_path, monkeypatch, owner):
    """A hot loop leaves the same bytes each time where the chain once led through its C stack."""

    def links(chain):
        *outer, top = found = real(chain)
        if not next(vars(chain).setdefault("misreadings", iter([True] * 6)), False):
            return found
        return [top] if owner is None else [outer[0]._replace(owner=owner), top]

    real = FrameChain._links
    monkeypatch.setattr(FrameChain, "_links", links)
    monkeypatch.setattr(ProcessImage, "activity", lambda self, thread=None: None)
    source = """
        def outer():
            inner()
        def inner():
            print("ready", flush=True)
            time.sleep(600)
        outer()
    """
    with running(sys.executable, script(tmp_path, source)) as process:
        until(lambda: is_asleep(process.pid))
        frames = stacks_of(report_on(process.pid))["MainThread"]["frames"]
    assert [frame["function"] for frame in frames] == ["<module>", "outer", "inner"]


def test_a_finalizer_that_outlasts_the_first_frame_has_its_chain_confirmed(tmp_path, monkeypatch):
    source = """
        import _thread
        class Lingering:
            def __del__(self):
                print("ready", flush=True)
                time.sleep(600)
        def first():
            lingering = Lingering()
        _thread.start_new_thread(first, ())
        time.sleep(600)
    """
    with running(sys.executable, script(tmp_path, source)) as process:
        until(lambda: is_asleep(process.pid))
        monkeypatch.setattr(ProcessImage, "activity", lambda self, thread=None: None)
        stack = stacks_of(report_on(process.pid))["unnamed"]
    assert [frame["function"] for frame in stack["frames"]] == ["Lingering.__del__"] and not stack["moved"]


def test_a_pause_gives_the_values_of_one_moment(tmp_path):
    def paused():
        stack = stacks_of(report_on(process.pid, pause=True))["MainThread"]
        return None if stack["moved"] or len(stack["frames"]) < 2 else frame_of(stack, "count")

    with running(sys.executable, script(tmp_path, COUNTING)) as process:
        until(lambda: report_on(process.pid)["stacks"][0]["moved"])
        frame = until(paused)
        assert state_of(process.pid)[:2] == ["R", "0"]
    number, double = (int(frame["variables"][name]) for name in ("number", "double"))
    assert number - double // 2 in (0, 1) and frame["loops"][0]["position"] - number in (1, 2)


@pytest.mark.parametrize(("seconds", "findings"), [(600, 1), (0, 0)])
def test_only_a_copy_that_is_whole_proves_a_deadlock(tmp_path, monkeypatch, seconds, findings):
    """What a short pause has no time for is read later, and two moments can add up to a false cycle."""
    answers = iter([[], [Finding("deadlock", "Deadlock.", [])]])  # Those of the rehearsal and the pause.
    monkeypatch.setattr(Diagnosis, "findings", lambda self: next(answers))
    monkeypatch.setattr("frametools.outside.images.paused._LONGEST_PAUSE", seconds)
    with running(sys.executable, script(tmp_path, COUNTING)) as process:
        assert len(report_on(process.pid, pause=True)["findings"]) == findings


def test_the_target_runs_on_if_we_are_killed(tmp_path):
    holder = """
        from frametools.outside.images import paused, process
        paused._LONGEST_PAUSE = 600
        with paused.Pages(process.ProcessImage(int(sys.argv[1]))).pause():
            print("paused", flush=True)
            time.sleep(600)
    """
    with running(sys.executable, script(tmp_path, COUNTING)) as process:
        with running(sys.executable, script(tmp_path, holder, "holder.py"), process.pid):
            assert state_of(process.pid)[0] == "t"
            with pytest.raises(UnreadableProcessError, match="a debugger may be attached"):
                report_on(process.pid, pause=True)
        until(lambda: state_of(process.pid)[:2] == ["R", "0"])


def test_a_pause_ends_by_itself(tmp_path):
    with running(sys.executable, script(tmp_path, COUNTING)) as process:
        with ProcessImage(process.pid) as image, Pages(image).pause():
            until(lambda: state_of(process.pid)[:2] == ["R", "0"])


def test_no_signal_is_lost_or_added(tmp_path):
    source = """
        import signal
        signal.signal(signal.SIGUSR2, lambda *_: print("got", flush=True))
        signal.signal(signal.SIGCONT, lambda *_: print("continued", flush=True))
        print("ready", flush=True)
        while True:
            pass
    """
    with running(sys.executable, script(tmp_path, source)) as process, ProcessImage(process.pid) as image:
        for number in range(20):
            if number % 2:
                os.kill(process.pid, signal.SIGUSR2)
            with Pages(image).pause():
                if not number % 2:
                    os.kill(process.pid, signal.SIGUSR2)
            assert process.stdout.readline() == "got\n"


def test_a_stopped_target_stays_stopped_and_our_childs_status_is_left_alone(tmp_path):
    with running(
        sys.executable,
        script(tmp_path, "print('ready', flush=True); input(); sys.exit(7)"),
        stdin=subprocess.PIPE,
    ) as process:
        os.kill(process.pid, signal.SIGSTOP)
        until(lambda: state_of(process.pid)[0] == "T")
        assert report_on(process.pid, pause=True)["stacks"]
        until(lambda: state_of(process.pid)[:2] == ["T", "0"])
        os.kill(process.pid, signal.SIGCONT)
        process.communicate("\n")
        assert process.returncode == 7


WAITERS = {
    "Popen.wait": "child.wait()",
    "os.wait": "os.waitstatus_to_exitcode(os.wait()[1])",
    "WUNTRACED": "os.waitstatus_to_exitcode(os.waitpid(-1, os.WUNTRACED | os.WCONTINUED)[1])",
}


@pytest.mark.parametrize("waiter", WAITERS)
def test_whoever_waits_for_our_own_child_learns_only_of_its_end(waiter):
    source = f"""
import os, signal, subprocess, sys, threading
from frametools.outside.images import paused, process
paused._LONGEST_PAUSE = 60
signals, ends = [], []
signal.signal(signal.SIGCHLD, lambda number, frame: signals.append(number))
child = subprocess.Popen(["sh", "-c", "read line; exit 7"], stdin=subprocess.PIPE)
(waiter := threading.Thread(target=lambda: ends.append({WAITERS[waiter]}))).start()
with process.ProcessImage(child.pid) as image:
    for _ in range(20):
        with paused.Pages(image).pause():
            assert process.status(f"/proc/{{child.pid}}/status")["State"][0] == "t"
print(signals, ends, open(f"/proc/self/task/{{os.getpid()}}/children").read().split() == [str(child.pid)])
child.stdin.close()
waiter.join()
print(ends)
"""
    assert output_of("-c", source) == "[] [] True\n[7]\n"


def test_a_child_that_is_killed_during_the_pause_keeps_its_status(monkeypatch):
    monkeypatch.setattr("frametools.outside.images.paused._LONGEST_PAUSE", 60)
    with running("sh", "-c", "echo ready; exec sleep 600") as process:
        with ProcessImage(process.pid) as image, Pages(image).pause():
            process.kill()
            until(lambda: state_of(process.pid)[0] == "Z")
        assert process.wait(60) == -signal.SIGKILL


# It is interrupted at each line in turn that pausing runs.
INTERRUPTED = """
import itertools, os, subprocess, sys
from frametools.outside.images.paused import Pages
from frametools.outside.images.process import ProcessImage
def children():
    return set(open(f"/proc/self/task/{os.getpid()}/children").read().split())
def trace(frame, event, argument):
    if not frame.f_code.co_filename.endswith(("paused.py", "deputy.py")):
        return None
    if event == "line" and next(lines) == moment:
        raise KeyboardInterrupt
    return trace
with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child, ProcessImage(child.pid) as image:
    for moment in itertools.count():
        lines, pages = itertools.count(), Pages(image)
        try:
            sys.settrace(trace)
            with pages.pause():
                pass
            sys.settrace(None)
            break
        except KeyboardInterrupt:
            pass
        assert children() == {str(child.pid)}, moment
print(moment)
"""


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/proc/thread-self/children"), reason="this kernel doesn't list them")
def test_an_interrupted_pause_leaves_no_process_behind():
    assert int(output_of("-c", INTERRUPTED)) > 30
