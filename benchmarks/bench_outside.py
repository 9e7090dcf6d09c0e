"""`frametools dump` against py-spy and pystack, whole command against whole command, and how it scales."""

import compileall
import contextlib
import os
import shutil
import signal
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

from timing import show

import frametools

THREADS = """
import sys, threading, time
def work(number, name, items):
    for step in range(100):
        with lock if sys.argv[1] == "blocked" else threading.Lock():
            stop.wait()
lock, stop = threading.Lock(), threading.Event()
for n in range(20):
    threading.Thread(target=work, args=[n, f"worker {n}", [n] * 5], daemon=True).start()
if sys.argv[1] == "heap":
    heap = [(bytes(n % 400), n) for n in range(6_500_000)]
if sys.argv[1] == "greenlets":
    import greenlet
    heap = [(bytes(n % 400), n) for n in range(6_500_000)]
print(flush=True)
while sys.argv[1] == "busy":
    time.sleep(0.001)
stop.wait()
"""
TASKS = """
import asyncio, sys
async def wait(number):
    await stop.wait()
async def contend(number):
    async with guard:
        await stop.wait()
async def receive(inbox):
    async with asyncio.timeout(3600):
        return await inbox.get()
async def serve(number):
    inbox, own = asyncio.Queue(), asyncio.Lock()
    async with own:
        for _ in range(10):
            await receive(inbox)
async def main():
    tasks = [asyncio.create_task(globals()[sys.argv[2]](n)) for n in range(int(sys.argv[1]))]
    await asyncio.sleep(0)
    print(flush=True)
    while sys.argv[3:]:
        await asyncio.sleep(0.01)
    await stop.wait()
stop, guard = asyncio.Event(), asyncio.Lock()
asyncio.run(main())
"""
# For each line of input, it says how many passes it has made in a second of running, and for how long it has
# been held up. That is the time for which, by the kernel's account, it neither ran nor queued for a core.
SPINNER = """
import threading, time
def spin():
    global passes
    while True:
        passes += 1
def account():
    with open(f"/proc/self/task/{spinner.native_id}/schedstat") as file:
        ran, queued = (int(each) / 1e9 for each in file.read().split()[:2])
    return passes, ran, time.perf_counter() - ran - queued
for n in range(20):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
passes, spinner = 0, threading.Thread(target=spin, daemon=True)
spinner.start()
print(flush=True)
while True:
    before = account()
    input()
    done, ran, held = (now - then for now, then in zip(account(), before))
    print(ran and done / ran, held, flush=True)
"""
OURS = [sys.executable, "-m", "frametools", "dump"]
PEERS = {"py-spy": ["dump", "--locals", "--pid"], "pystack": ["remote", "--locals"]}


@contextlib.contextmanager
def started(source, *arguments):
    with tempfile.NamedTemporaryFile("w", suffix=".py") as script:
        print(source, file=script, flush=True)
        command = [sys.executable, script.name, *map(str, arguments)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, text=True, process_group=0, **pipes) as process:
            process.stdout.readline()
            time.sleep(0.2)
            try:
                yield process
            finally:
                os.killpg(process.pid, signal.SIGKILL)


def best(commands, rounds=15):
    """Each command's best time, with the rounds interleaved."""

    def once(command):
        start = time.perf_counter()
        subprocess.run([*map(str, command)], stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - start

    return [min(times) for times in zip(*([*map(once, commands)] for _ in range(rounds)), strict=True)]


def against_peers():
    found = {name: shutil.which(name, path=sysconfig.get_path("scripts")) for name in PEERS}
    peers = {name: [path, *PEERS[name]] for name, path in found.items() if path}
    for kind, label in [
        ("idle", "asleep"),
        ("blocked", "waiting for one lock"),
        ("busy", "beside a busy one"),
    ]:
        with started(THREADS, kind) as process:
            commands = [[*command, process.pid] for command in (OURS, *peers.values())]
            ours, *theirs, bare = best([*commands, [sys.executable, "-c", "pass"]])
        for name, seconds in zip(peers, theirs, strict=True):
            show(f"20 threads {label}: dump / {name}", ours / seconds, f"({ours:.3f} s, {seconds:.3f} s)")
    show("the same / starting Python", ours / bare, f"({bare:.3f} s)")


def growth():
    with started(THREADS, "idle") as small:
        for kind, label in [("heap", "a 2 GB heap"), ("greenlets", "a 2 GB heap with greenlet imported")]:
            with started(THREADS, kind) as large:
                few, many = best([[*OURS, small.pid], [*OURS, large.pid]], rounds=3)
            show(f"dump: {label} / a small one", many / few, f"({many:.2f} s)")


def crowds():
    def cost(count, *kind, options=()):
        """The command's time, and its peak memory in MB."""
        with started(TASKS, count, *kind) as process:
            start, command = time.perf_counter(), [*OURS, str(process.pid), *options]
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as dump:
                _, status, usage = os.wait4(dump.pid, 0)
            assert status == 0
            return time.perf_counter() - start, usage.ru_maxrss / 1024

    for label, *kind in [
        ("on one event", "wait"),
        ("on one lock", "contend"),
        ("each with a lock, a queue and a timeout", "serve"),
        ("on one event, beside a busy one", "wait", "busy"),
        ("each with a lock and so on, beside a busy one", "serve", "busy"),
    ]:
        (few, _), (many, memory) = cost(50_000, *kind), cost(100_000, *kind)
        show(
            f"100,000 tasks / 50,000, {label}", many / few, f"({many:.1f} s in {memory:.0f} MB, {few:.1f} s)"
        )
    (text, _), (whole, memory) = cost(50_000, "wait"), cost(50_000, "wait", options=["--format", "json"])
    show("50,000 tasks on one event: JSON / text", whole / text, f"({whole:.1f} s in {memory:.0f} MB)")


def effect_on_the_target():
    def during(*command):
        """The target's speed and the time that it is held up, while the command runs."""
        for step in (command, None):
            print(file=process.stdin, flush=True)
            figures = process.stdout.readline()
            if step:
                subprocess.run([*map(str, step)], stdout=subprocess.DEVNULL, check=True)
        return [*map(float, figures.split())]

    with started(SPINNER) as process:
        ways = [["sleep", 0.2], [*OURS, process.pid], [*OURS, process.pid, "--pause"]]
        alone, read, paused = zip(*([during(*way) for way in ways] for _ in range(7)), strict=True)
    show("the target's speed while it is read / left alone", max(read)[0] / max(alone)[0])
    for label, runs in [("left alone", alone), ("read", read), ("read with --pause", paused)]:
        gaps = [1000 * gap for _, gap in runs]
        figures = f"{statistics.median(gaps):.0f} ms, at worst {max(gaps):.0f} ms"
        print(f"the target is held up, {label}: {figures}")


def main():
    compileall.compile_dir(Path(frametools.__file__).parent, quiet=1)  # pip does so when it installs.
    against_peers()
    growth()
    crowds()
    effect_on_the_target()


if __name__ == "__main__":
    main()
