import asyncio
import contextlib
import gc
import io
import json
import re
import sys
import threading
import time

import pytest

from frametools import dump
from frametools.report import format_exception
from frametools.report.model import CFrameRecord, Finding, LoopRecord, ProcessRecord, UnseenError
from frametools.report.wording import progress
from frametools.report.writers.as_json import members
from tests.processes import ROOT, output_of
from tests.targets import running, script, stacks_of


def stacks():
    file = io.StringIO()
    dump(file, "json")
    return {stack["name"]: stack for stack in json.loads(file.getvalue())["stacks"]}


def frame_of(stack, function):
    (frame,) = [frame for frame in stack["frames"] if frame["function"].endswith(function)]
    return frame


def report_midway(**options):
    file, lock = io.StringIO(), threading.Lock()
    with lock:
        for n in range(10_000):
            if n == 4119:
                dump(file, **options)
    return file.getvalue()


def test_text_shows_the_line_blocks_loops_and_variables():
    text = report_midway().partition("in report_midway\n")[2]
    first = report_midway.__code__.co_firstlineno
    source, held, loop, *rest = text.splitlines()
    assert source == "    dump(file, **options)"
    assert held.startswith(f"      inside line {first + 2}: with lock:  <locked _thread.lock")
    bar = "item 4,120 of 10,000 [########............] 41%"
    assert loop == f"      inside line {first + 3}: for n in range(10_000):  {bar}"
    assert "      n = 4119" in rest
    assert "frametools/report" not in text.split("\n\n")[0]


def test_html_has_a_bar():
    assert '<progress value="0.4119"></progress>item 4,120 of 10,000' in report_midway(format="html")


def test_loops_of_unknown_length():
    file = io.StringIO()
    for _ in iter([0, 1].pop, 0):
        dump(file)
    assert "for _ in iter([0, 1].pop, 0):  position unknown\n" in file.getvalue()


def test_a_loop_that_knows_only_what_is_left():
    assert progress(LoopRecord(None, None, 1200, None)) == "1,200 items to go"
    assert progress(LoopRecord(7, None, None, None)) == "item 7"


def test_the_default_is_the_current_stderr(capsys):
    dump()
    out, err = capsys.readouterr()
    assert out == "" and "Thread MainThread" in err


def test_a_narrow_encoding_loses_nothing():
    file, word = io.TextIOWrapper(io.BytesIO(), "ascii"), chr(233)
    dump(file)
    assert rb"word = '\xe9'" in file.buffer.getvalue()


@pytest.mark.parametrize(
    ("terminal", "variables", "coloured"),
    [
        (True, {}, True),
        (True, {"NO_COLOR": ""}, True),
        (True, {"NO_COLOR": "1"}, False),
        (True, {"TERM": "dumb"}, False),
        (False, {}, False),
        (False, {"FORCE_COLOR": "1"}, True),
    ],
)
def test_colour(monkeypatch, terminal, variables, coloured):
    for name, value in {"NO_COLOR": "", "FORCE_COLOR": "", "TERM": "xterm", **variables}.items():
        monkeypatch.setenv(name, value)
    file = io.StringIO()
    file.isatty = lambda: terminal
    dump(file)
    assert ("\x1b[" in file.getvalue()) == coloured


def test_another_thread():
    ready, gate = threading.Event(), threading.Lock()

    def work(job):
        with contextlib.nullcontext("held"):
            ready.set()
            gate.acquire()

    with gate:
        thread = threading.Thread(target=work, args=[7], name="worker\x1b")
        thread.start()
        ready.wait()
        found = stacks()
    thread.join()
    assert next(iter(found)) == "MainThread"
    assert found[r"worker\x1b"]["id"] == thread.ident
    frame = frame_of(found[r"worker\x1b"], "work")
    assert frame["readable"] and frame["variables"]["job"] == "7"
    assert [c["manager"] for c in frame["contexts"]] == ["nullcontext(enter_result='held')"]


async def hold(lock, event):
    async with lock:
        await event.wait()


def test_tasks_and_what_they_await():
    async def main():
        lock, event = asyncio.Lock(), asyncio.Event()
        holder = asyncio.create_task(hold(lock, event), name="holder")
        queued = asyncio.create_task(hold(lock, event), name="queued")

        async def join():
            await asyncio.gather(holder, queued)

        joiner = asyncio.create_task(join(), name="joiner")
        await asyncio.sleep(0)
        found = stacks()
        event.set()
        await joiner
        return found

    found = asyncio.run(main())
    assert [frame["function"] for frame in found["holder"]["frames"]] == ["hold", "Event.wait"]
    assert [c["is_async"] for c in frame_of(found["holder"], "hold")["contexts"]] == [True]
    assert frame_of(found["queued"], "hold")["contexts"] == []
    assert found["holder"]["awaiting"] == "<Future pending>"
    assert "[<Task 'holder' pending>, <Task 'queued' pending>]" in found["joiner"]["awaiting"]
    assert "holder" not in stacks()
    (running,) = [stack for stack in found.values() if stack["kind"] == "task" and not stack["awaiting"]]
    assert running["frames"][-1]["function"] == "stacks"


@pytest.mark.parametrize("where", ["stopped", "in a thread", "frozen"])
def test_tasks_of_other_loops(where):
    loop, event, found = asyncio.new_event_loop(), asyncio.Event(), {}
    task = loop.create_task(hold(asyncio.Lock(), event), name="elsewhere")
    loop.run_until_complete(asyncio.sleep(0))
    if where == "stopped":
        found = stacks()
    elif where == "frozen":
        gc.freeze()
        loop.call_soon(lambda: found.update(stacks()))
        loop.run_until_complete(asyncio.sleep(0))
    else:
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        while not loop.is_running():
            time.sleep(0.001)
        found = stacks()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
    event.set()
    loop.run_until_complete(task)
    loop.close()
    assert found["elsewhere"]["frames"][0]["function"] == "hold"


@pytest.mark.slow
def test_dumping_while_threads_and_tasks_come_and_go():
    async def churn():
        while not done:
            await asyncio.gather(*(asyncio.sleep(0) for _ in range(20)), asyncio.to_thread(list, range(9)))

    done, interval = False, sys.getswitchinterval()
    thread = threading.Thread(target=asyncio.run, args=[churn()], name="churn")
    sys.setswitchinterval(1e-5)
    thread.start()
    try:
        assert all("churn" in stacks() for _ in range(15))
    finally:
        done = True
        thread.join()
        sys.setswitchinterval(interval)


def test_the_json_shape_is_the_documented_one():
    manual = (ROOT / "docs" / "diagnosing" / "report-json.md").read_text("utf-8")
    rows = [line.split("|")[1:3] for line in manual.splitlines() if line.startswith("| ")][1:]
    documented, name = {}, None
    for first, keys in rows:
        name = first.strip() or name
        documented.setdefault(name, set()).update(re.findall(r"`(\w+)`", keys))

    report = json.loads(report_midway(format="json"))
    frame = frame_of(report["stacks"][0], "report_midway")
    actual = {
        "report": report,
        "stack": report["stacks"][0],
        "finding": members(Finding("blocked", "", [])),
        "process": members(ProcessRecord(1, "", [])),
        "unseen error": members(UnseenError("", "", "")),
        "frame": frame,
        "C frame": members(CFrameRecord(None, "", 0)),
        "context": frame["contexts"][0],
        "loop": frame["loops"][0],
        "location": frame["location"],
        "exception": json.loads(format_exception(KeyError(), "json"))["exceptions"][0],
    }
    assert {name: set(record) for name, record in actual.items()} == documented
    assert report["version"] == 1


def test_bad_arguments():
    with pytest.raises(TypeError, match="open text file, not str"):
        dump("report.txt")
    with pytest.raises(ValueError, match="format must be"):
        dump(format="yaml")


RELEASED = """
import asyncio, gc, io, sys, threading, time, weakref, frametools.report
class Value: pass
def made():
    references.append(weakref.ref(value := Value()))
    return value
def wait(value):
    with threading.Lock():
        for _ in [made()]:
            started.release()
            gate.wait()
async def sleep(value):
    await asyncio.sleep(0)
async def block(value):
    other = asyncio.create_task(sleep(made()))
    await asyncio.sleep(0)
    wait(made())
    await other
async def report_from_task(value):
    frametools.dump(io.StringIO())
def report(value):
    frametools.dump(io.StringIO())
    asyncio.run(report_from_task(made()))
    try:
        value.missing
    except AttributeError as error:
        frametools.report.format_exception(error)
references, started, gate = [], threading.Semaphore(0), threading.Event()
frametools.dump(io.StringIO())  # A first import leaves cycles of its own.
gc.disable()
works = [lambda: wait(made()), lambda: asyncio.run(block(made()))]
threads = [threading.Thread(target=work) for work in works]
for thread in threads:
    thread.start(), started.acquire()
report(made())
gate.set()
for thread in threads:
    thread.join()
print([each() is None for each in references])
"""


def test_a_report_keeps_no_value_until_the_next_collection():
    """Else a file would close late, and a `BytesIO` that is collected with a view of it would complain."""
    assert output_of("-c", RELEASED) == f"{[True] * 8}\n"


@pytest.mark.slow
@pytest.mark.parametrize("fork", ["fork()", "start(fork, name='forker').join()"])
def test_a_forked_child_knows_its_main_threads_name(tmp_path, fork):
    source = f"""
import os, frametools
def fork():
    if os.fork() == 0:
        start(time.sleep, 600, name="helper")
        print(threading.current_thread().name, end=" ")
        frametools.dump(sys.stdout, "json")
    time.sleep(600)
{fork}
"""
    with running(sys.executable, "-Wignore", script(tmp_path, source)) as process:
        name, report = process.first_line.split(" ", 1)
    assert list(stacks_of(json.loads(report))) == [name, "helper"]
