"""C frames, of a process and of cores. gdb is the oracle, and probe.c has the places to be found at."""

import contextlib
import json
import platform
import random
import re
import resource
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from unittest import mock

import pytest

import frametools
from frametools.native.system.demangling import demangled
from frametools.outside.c_stacks.binaries import LoadedBinaries
from frametools.outside.c_stacks.dwarf import RIP, RSP
from frametools.outside.c_stacks.unwinding import unwind
from frametools.outside.images.process import ProcessImage
from frametools.report import targets
from frametools.report.cores import report_on_core
from tests.processes import output_of
from tests.targets import dumped, frame_of, is_asleep, report_on, running_small, script, stacks_of, until

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("cc"), reason="this needs x86-64 and a C compiler"
)
HAS_DEMANGLER = demangled("_Z1fv") == "f()"
MUTEX = ["take_mutex", "pthread_mutex_lock"]
BLOCKED = """
    import probe
    def inner():
        probe.run("wait_for_mutex")
    def middle():
        sorted([1], key=lambda item: inner())
    def outer():
        probe.call_back(middle)
    def act(name):
        probe.run(name)
    start(outer, name="nested")
    for name in ["fixed_frame", "varying_frame", "handle_signal", "go_deep", "mangled"]:
        start(act, name, name=name)
    probe.start("wait_for_mutex"), probe.start("wait_for_mutex")
    print(flush=True)
    time.sleep(600)
"""


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    """A folder from which the extension can be imported."""
    folder = tmp_path_factory.mktemp("probe")
    options = ["-O1", "-fomit-frame-pointer", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}"]
    subprocess.run(
        ["cc", *options, Path(__file__).with_name("probe.c"), "-o", folder / "probe.so"], check=True
    )
    return folder


@contextlib.contextmanager
def settled(folder, source):
    with running_small(sys.executable, script(folder, source)) as process:
        until(lambda: is_asleep(process.pid))
        yield process.pid


@pytest.fixture(scope="module")
def blocked(probe):
    with settled(probe, BLOCKED) as pid:
        yield pid


@pytest.fixture(scope="module")
def stacks(blocked):
    return stacks_of(report_on(blocked, native=True))


def c_frames(stack):
    return [*stack["c_frames"], *(each for frame in stack["frames"] for each in frame["c_frames"])]


def names(frames):
    """Those that no C library or interpreter would have differently."""
    ours = [each for each in frames if "probe" in each["binary"] or "mutex_lock" in (each["function"] or "")]
    return [each["function"] and re.sub("^_+|^lll_mutex.*", "", each["function"]) for each in ours]


def paused(pid, is_ready=lambda pid: True):
    """On a busy machine, the time for a pause may run out before every thread has stopped."""

    def read():
        report = report_on(pid, native=True, pause=True)
        return not any(each["c_frames_missing"] for each in report["stacks"]) and report

    return until(lambda: is_ready(pid) and read())


@pytest.mark.skipif(not shutil.which("gdb"), reason="gdb is not installed")
def test_every_frame_is_the_one_that_gdb_finds(blocked):
    commands = ["set backtrace past-main", "thread apply all frame apply all -q info frame"]
    options = ["-nx", "-batch", "-p", str(blocked), *(f"-ex={each}" for each in commands)]
    text = subprocess.run(["gdb", *options], capture_output=True, text=True, timeout=120).stdout
    # A binary is loaded at the start of a page, so an offset ends as its address does.
    theirs = [
        [
            re.search(r" rip = 0x\w*(\w{3})", frame)[1]
            for frame in thread.split("Stack level ")[1:]
            if not re.search("inlined into|tail call frame", frame)  # It infers these from debugging data.
        ]
        for thread in text.split("\nThread ")[1:]
    ]

    def endings(stacks):
        return sorted([f"{each['offset'] % 4096:03x}" for each in c_frames(stack)[::-1]] for stack in stacks)

    assert len(theirs) == 9 and endings(paused(blocked, is_asleep)["stacks"]) == sorted(theirs)
    until(lambda: is_asleep(blocked))
    whole = [each for each in report_on(blocked, native=True)["stacks"] if not each["c_frames_missing"]]
    assert len(whole) >= 7 and all(each in theirs for each in endings(whole))


def test_c_frames_come_after_the_python_frame_that_called_them(stacks):
    nested = stacks["nested"]
    assert names(frame_of(nested, "outer")["c_frames"]) == ["probe_call_back"]
    assert names(nested["frames"][-1]["c_frames"]) == ["probe_run", "wait_for_mutex", *MUTEX]
    assert frame_of(nested, "middle")["c_frames"] and not frame_of(nested, "<lambda>")["c_frames"]
    assert nested["c_frames"] and all(each["plumbing"] for each in nested["c_frames"])


def test_a_signal_handler_is_followed_back(stacks):
    frames = c_frames(stacks["handle_signal"])
    assert names(frames) == ["probe_run", "handle_signal", "handler", *MUTEX]
    assert "<signal handler called>" in [each["function"] for each in frames]


def test_a_frame_pointer_is_worked_out_or_else_the_stack_is_cut_off(stacks):
    fixed, varying = stacks["fixed_frame"], stacks["varying_frame"]
    assert names(c_frames(fixed)) == ["probe_run", "fixed_frame"] and not fixed["c_frames_missing"]
    assert [each["function"] for each in c_frames(varying)] == ["varying_frame"]
    assert "cut off" in varying["c_frames_missing"]


def test_the_frame_of_a_call_that_has_returned_is_not_shown(probe):
    with settled(probe, 'import probe; print(flush=True); probe.run("push_arguments")') as pid:
        (stack,) = report_on(pid, native=True)["stacks"]
    shown = names(c_frames(stack))
    assert shown == (
        ["pushing_frame"] if stack["c_frames_missing"] else ["probe_run", "push_arguments", "pushing_frame"]
    )


@pytest.mark.skipif(not HAS_DEMANGLER, reason="the system has no C++ runtime")
def test_names_are_demangled(stacks):
    assert names(c_frames(stacks["mangled"]))[2:4] == [
        "shop::Till<int>::open(char const*)",
        "shop::till::{{closure}}",
    ]
    doubling = "_Z1f1AIiE" + "".join(f"S_IS{n}_S{n}_E" for n in "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ")
    for symbol in ["_Z", "_Znonsense", "_Z1f" + "P" * 100_000 + "i", doubling]:
        assert demangled(symbol) == symbol


def test_text_and_html(blocked):
    text = output_of("-m", "frametools", "dump", blocked, "--native")
    assert re.search(r"in outer\n(    .*\n)+  C  probe_call_back \(probe.so\)\n  File .* in middle\n", text)
    assert "\n2 threads: c-worker, c-worker\n  C  worker (probe.so)\n" in text
    assert re.search(r"\n  \.\.\. 6\d C frames left out\n", text) and "C stack is cut off" in text
    assert "C  _start" not in text and "_PyEval_" not in text
    unfolded = dumped(blocked, native=True, unfold=True)
    assert "_PyEval_EvalFrameDefault" in unfolded and unfolded.count("C  recurse") == 101
    page = dumped(blocked, "html", native=True)
    assert "C  probe_call_back (probe.so)" in page and "&lt;signal handler called&gt;" in page
    assert "c-worker" not in dumped(blocked)
    with pytest.raises(ValueError, match="native goes with pid"):
        frametools.dump(native=True)


def test_a_thread_that_is_blocked_in_c_gets_a_few_frames_unasked(blocked):
    def flagging(*arguments):
        report = original(*arguments)
        for stack in report.stacks:
            stack.is_blocked_in_c = stack.name in ("nested", "go_deep")
        return report

    original = targets.report_on
    with mock.patch.object(targets, "report_on", flagging):
        stacks = stacks_of(report_on(blocked))
    assert names(c_frames(stacks["nested"])) == ["probe_run", "wait_for_mutex", *MUTEX]
    assert len(stacks["go_deep"]["frames"][-1]["c_frames"]) == 6
    assert not c_frames(stacks["mangled"]) and "c-worker" not in stacks


def test_a_running_thread_in_a_deleted_binary(probe, tmp_path):
    shutil.copy(probe / "probe.so", tmp_path)
    source = """
        import os, probe
        os.remove(probe.__file__)
        open(probe.__file__ + " (deleted)", "w").write("This is some other file.")
        print(flush=True)
        probe.run("spin")
    """
    with running_small(sys.executable, script(tmp_path, source)) as process:
        # A name that is not exported went with the file.
        until(lambda: names(c_frames(paused(process.pid)["stacks"][0])) == [None, "spin"])
        (stack,) = report_on(process.pid, native=True)["stacks"]
    assert not c_frames(stack) and "--pause" in stack["c_frames_missing"]


def test_a_return_address_that_was_overwritten_is_not_shown(probe):
    with settled(probe, "import probe\nprint(flush=True)\nprobe.run('smash')") as pid:
        (stack,) = report_on(pid, native=True)["stacks"]
    assert names(c_frames(stack)) == ["smash", *MUTEX] and "cut off" in stack["c_frames_missing"]


def test_damage_to_stacks_and_tables_ends_quietly(blocked):
    class Damaged(ProcessImage):
        def read(self, address, size):
            data = bytearray(super().read(address, size))
            if data and chance.random() < rate:
                data[chance.randrange(min(size, 64))] = chance.randrange(256)
            return bytes(data)

    chance, rate, ends = random.Random(0), 0, set()
    with Damaged(blocked) as image:
        starts = [image.blocked_at(each) for each in image.thread_names()]
        for sp, pc in starts * 12:
            rate = 0
            binaries, rate = LoadedBinaries(image), chance.choice([0.005, 0.05, 0.3])
            frames, is_whole = unwind(binaries, {RSP: sp, RIP: pc}, image.read)
            ends.add(is_whole)
            if frames[0].binary:
                frames[0].binary.name_at(pc)
    assert False in ends


def core_of_crash(probe, folder, setup, call):
    is_unlimited = resource.getrlimit(resource.RLIMIT_CORE)[1] == resource.RLIM_INFINITY
    if not is_unlimited or not Path("/proc/sys/kernel/core_pattern").read_text().startswith("core"):
        pytest.skip("this machine writes no cores to the working directory")
    source = f"""
        import faulthandler, os, probe, resource
        resource.setrlimit(resource.RLIMIT_CORE, [resource.RLIM_INFINITY] * 2)
        {setup}
        def has_joined():
            with open(f"/proc/self/task/{{os.getpid()}}/syscall") as file:
                number, *arguments = file.read().split()
            return number == "202" and arguments[3] == "0x0"  # A wait for the GIL has a timeout.
        def parse():
            while not has_joined():  # faulthandler may crash on the frames of a thread that runs.
                time.sleep(0.001)
            {call}
        print(flush=True)
        start(parse, name="parser").join()
    """
    path = script(probe, source, "crash.py")
    with running_small(sys.executable, path, cwd=folder, stderr=subprocess.DEVNULL) as process:
        process.wait(60)
    (core,) = folder.glob("core*")
    return core


@pytest.mark.parametrize(
    "setup, call, address, innermost",
    [
        ("", "probe.run('store')", 0x1234, "store"),
        ("faulthandler.enable()", "probe.run('store')", 0x1234, "store"),
        ("faulthandler.enable()", "probe.run('send_signal')", None, "send_signal"),
        ("", "probe.start('store'), time.sleep(600)", 0x1234, "store"),
    ],
    ids=["fault", "raised again", "sent", "no Python"],
)
def test_a_core_opens_with_the_fault(probe, tmp_path, setup, call, address, innermost):
    core = core_of_crash(probe, tmp_path, setup, call)
    report = report_on_core(str(core), None, mask=True)
    faulted, *others = report.stacks
    at = f" at address {address:#x}" if address else ""
    assert (faulted.fault.signal, faulted.fault.address, faulted.c_frames_missing) == (
        "SIGSEGV",
        address,
        None,
    )
    assert not any(frame.c_frames for stack in others for frame in stack.frames)
    if "start" in call:
        assert report.notes[0].startswith(
            f"The process died of SIGSEGV{at}, in thread {faulted.id}, which was"
        )
        assert report.notes[1] == "It was in store (probe.so), under worker (probe.so)."
        whole = json.loads(output_of("-m", "frametools", "dump", "--core", core, "--native", "--format=json"))
        assert len(whole["stacks"]) == 3 and all(map(c_frames, whole["stacks"]))
        assert whole["stacks"][0]["fault"] == {"signal": "SIGSEGV", "address": address}
    else:
        assert report.notes[0] == f"The process died of SIGSEGV{at}, in thread parser."
        assert (
            f"{innermost} (probe.so), under probe_run (probe.so), under parse (crash.py:" in report.notes[1]
        )
        assert report.notes[1].startswith("It was in store") == bool(address)
    core.unlink()


@pytest.mark.parametrize(
    "action, at, handler",
    [
        ("crash_in_handler", " at address 0x1238", "faulty_handler"),
        ("go_wild_in_handler", "", "wild_handler"),
    ],
)
def test_a_handler_that_crashed_does_not_hide_the_first_fault(probe, tmp_path, action, at, handler):
    core = core_of_crash(probe, tmp_path, "", f"probe.run({action!r})")
    death, place, earlier = report_on_core(str(core), None, mask=True).notes[:3]
    core.unlink()
    assert death == f"The process died of SIGSEGV{at}, in thread parser."
    assert place == f"It was in {handler} (probe.so)."
    assert earlier.startswith(
        "It was handling an earlier fault at address 0x1234, in store (probe.so), under"
    )
    assert "under parse (crash.py:" in earlier
