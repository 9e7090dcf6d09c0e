"""Programs that the tests start and then report on. No test reads a process that it didn't start."""

import contextlib
import io
import json
import os
import select
import signal
import subprocess
import sys
import textwrap
import time

import frametools
from tests.processes import environment

# CI lists every supported interpreter here, so that each reads each.
PYTHONS = os.environ.get("FRAMETOOLS_TEST_PYTHONS", "").split() or [sys.executable]

# `ready()` waits for the other threads to settle, writes the program's report on itself, and parks.
PRELUDE = """\
import sys, threading, time
def start(function, *args, name=None):
    thread = threading.Thread(target=function, args=args, name=name, daemon=True)
    thread.start()
    return thread
def ready(settle=True):
    from tests.targets import announce
    announce(settle)
    time.sleep(600)
"""


def is_asleep(pid, but=()):
    """Whether no thread of the process runs for a moment."""

    def states():
        found = []
        for thread in set(os.listdir(f"/proc/{pid}/task")) - set(map(str, but)):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{thread}/status") as file:
                found.append([line for line in file if line.startswith(("State", "vol", "nonvol"))])
        return found

    before = states()
    time.sleep(0.02)
    return before == states() and not any("R (" in lines[0] for lines in before)


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return found


def announce(settle):
    import threading

    if settle:
        until(lambda: is_asleep("self", but=[threading.get_native_id()]))
    frametools.dump(sys.stdout, "json")


@contextlib.contextmanager
def running(*command, env=None, patience=60, **options):
    """The process, once it has printed a line, which is its `first_line`.

    A program that has raised may linger, for a thread that never ends. So it has only `patience` seconds.
    """
    with subprocess.Popen(
        [*map(str, command)],
        stdout=subprocess.PIPE,
        env=environment(**env or {}),
        encoding="utf-8",
        process_group=0,  # With a session of its own, Linux would give a busy program half of all the cores.
        **options,
    ) as process:
        try:
            assert select.select([process.stdout], [], [], patience)[0], "the program printed nothing"
            process.first_line = process.stdout.readline()
            assert process.first_line, "the program ended"
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def running_small(*command, env=None, **options):
    """For a core file, which has all the memory that threads and allocators have reserved."""
    lean = {"MALLOC_ARENA_MAX": "1", "MIMALLOC_ARENA_RESERVE": "0", **(env or {})}
    return running("sh", "-c", 'ulimit -s 1024; exec "$@"', "sh", *command, env=lean, **options)


def script(folder, source, name="program.py", prelude=PRELUDE):
    path = folder / name
    path.write_text(prelude + textwrap.dedent(source), encoding="utf-8")
    return path


def dumped(pid, format="text", **options):
    file = io.StringIO()
    frametools.dump(file, format, pid=pid, **options)
    return file.getvalue()


def report_on(pid, **options):
    return json.loads(dumped(pid, "json", **options))


def both_reports(folder, source, settle=True, text=True):
    """The program's report on itself, ours on it, and ours as text. The program has to call `ready()`.

    The text takes a second reading of the process, which `text=False` saves.
    """
    with running(sys.executable, script(folder, source)) as process:
        if settle:
            until(lambda: is_asleep(process.pid))
        return json.loads(process.first_line), report_on(process.pid), dumped(process.pid) if text else None


def stacks_of(report):
    return {stack["name"]: stack for stack in report["stacks"]}


def frame_of(stack, function):
    (frame,) = [frame for frame in stack["frames"] if frame["function"].endswith(function)]
    return frame


def frames_named(report, function):
    frames = [frame for stack in report["stacks"] for frame in stack["frames"]]
    return [frame for frame in frames if frame["function"].endswith(function)]
