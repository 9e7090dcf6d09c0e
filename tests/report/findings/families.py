"""Starts a family of processes for each line of its input, which has a plan in JSON, and prints their pids.

Each process takes what the plan gives it, meets the others, and then waits for one thing.
"""

import contextlib
import fcntl
import json
import mmap
import multiprocessing
import os
import select
import signal
import socket
import sys
import threading
import time

TAKE = {
    "flock": lambda name: fcntl.flock(os.open(name, os.O_CREAT | os.O_RDWR), fcntl.LOCK_EX),
    "lockf": lambda name: fcntl.lockf(os.open(name, os.O_CREAT | os.O_RDWR), fcntl.LOCK_EX),
}
WAITS = {
    "sleep": lambda _: time.sleep(600),
    "exit": lambda child: os.waitpid(pids[child], 0),
    "read": lambda pipe: os.read(ends[pipe][0], 1),
    "readline": lambda pipe: open(ends[pipe][0]).readline(),
    "select": lambda pipe: select.select([ends[pipe][0]], [], []),
    "timed select": lambda pipe: select.select([ends[pipe][0]], [], [], 600),
    "write": lambda pipe: os.write(ends[pipe][1], bytes(2**23)),
    "shared": lambda name: shared[name].acquire(),
    "timed shared": lambda name: shared[name].acquire(timeout=600),
    **TAKE,
}


def meet(me, stage):
    stages[me] = stage
    while min(stages) < stage:
        time.sleep(0.002)


def live(me):
    pids[me] = os.getpid()
    for child, parent in enumerate(plan["parents"]):
        if parent == me and not os.fork():
            live(child)
    for name, pipe in plan["pipes"].items():
        for end, holders in zip(ends[name], (pipe["readers"], pipe["writers"])):
            if me not in holders:
                os.close(end)
    with contextlib.ExitStack() as held:
        for name, (kind, owner) in plan["locks"].items():
            if owner == me:
                held.enter_context(shared[name]) if kind == "shared" else TAKE[kind](name)
        if me in plan["with_idle_thread"]:
            threading.Thread(target=threading.Event().wait).start()
        meet(me, 1)
        stages[me], (kind, subject) = 2, plan["waits"][me]
        try:
            WAITS[kind](subject)
        except OSError:  # The kernel refuses a `lockf` that would close a cycle of them.
            stages[me] = 3
        time.sleep(600)


def make(pipe):
    return [each.detach() for each in socket.socketpair()] if pipe["is_socket"] else os.pipe()


signal.signal(signal.SIGCHLD, signal.SIG_IGN)
print("ready", flush=True)
for line in sys.stdin:
    plan = json.loads(line)
    count = len(plan["parents"])
    stages, pids = memoryview(mmap.mmap(-1, count)), memoryview(mmap.mmap(-1, 4 * count)).cast("i")
    if not os.fork():
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        ends = {name: make(pipe) for name, pipe in plan["pipes"].items()}
        shared = {name: multiprocessing.get_context("fork").Lock() for name in plan["locks"]}
        live(0)
    while min(stages) < 2:
        time.sleep(0.002)
    print(json.dumps([*pids]), flush=True)
    sys.stdin.readline()
    print(json.dumps([each == 3 for each in stages]), flush=True)
