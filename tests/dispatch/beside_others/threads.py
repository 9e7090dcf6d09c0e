"""Other threads see a loop's writes in their order, lose no update, and get their turn."""

import collections
import ctypes
import functools
import operator
import random
import sys
import threading
import time
import types

import numpy as np

from tests.dispatch.beside_others.harness import (
    ENDLESS,
    check,
    compiled,
    from_a_thread,
    runs_machine_code,
)
from tests.processes import HAS_GIL


def on_threads(function, calls):
    threads = [threading.Thread(target=function, args=args) for args in calls]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


@check
def another_thread_sees_stores_in_their_order():
    @compiled
    def count(job, w):
        while job.is_running:
            job.steps += 1
            w[0] += 1

    def look():
        gaps.extend(w.item(0) - job.steps for _ in range(20_000))
        job.is_running = False

    job, w, gaps = types.SimpleNamespace(steps=0, is_running=True), np.zeros(1, int), []
    with from_a_thread(look):
        count(job, w)
    assert max(gaps) <= 0


@check
def threads_lose_no_update():
    if not HAS_GIL:
        return  # Plain Python loses them too.

    @compiled
    def tally(counts, data, stats):
        for k in data:
            counts[k] += 1
            stats.seen += 1

    size = 1_500_000 if runs_machine_code() else 40_000
    data, counts = np.random.default_rng(0).integers(0, 4, size), np.zeros(4, int)
    tally(np.zeros(4, int), data, stats := types.SimpleNamespace(seen=0))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    on_threads(tally, [(counts, data, stats)] * 4)
    sys.setswitchinterval(interval)
    assert (counts.sum(), stats.seen) == (4 * size, 5 * size)


@check
def a_thread_from_c_shares_the_generators():
    @compiled
    def walk(n):
        total = 0.0
        for _ in range(n):
            total += np.random.random() + random.random()
        return total

    @ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
    def draw(_):
        while not done:
            drawn["numpy"].append(len(np.random.random(10_000)))
            drawn["python"].append(int(random.random() < 1))

    size = 200_000 if runs_machine_code() else 2_000
    walk(size), walk(size + 1)
    done, drawn, libc, thread = [], collections.defaultdict(list), ctypes.CDLL(None), ctypes.c_ulong()
    np.random.seed(0), random.seed(0)
    libc.pthread_create(ctypes.byref(thread), None, draw, None)
    while len(drawn["python"]) < 40:
        walk(size), drawn["numpy"].append(size), drawn["python"].append(size)
    done.append(True), libc.pthread_join(thread, None)
    twin, python_twin = np.random.RandomState(0), random.Random(0)
    for count in drawn["numpy"]:
        twin.random_sample(count)
    for count in drawn["python"]:
        python_twin.getrandbits(64 * count)
    assert (np.random.random(), random.random()) == (twin.random(), python_twin.random())


@check
def a_write_is_seen_while_the_next_operation_runs():
    @compiled
    def warns(job, x):
        job.state = "running"
        return x / 0

    job, seen = types.SimpleNamespace(state="queued"), []
    with np.errstate(divide="call", call=lambda *_: seen.append(job.state)):
        warns(job, np.ones(3))
    assert seen == ["running"]


def holds_the_gil(function, x):
    """Whether the loop stands still while this thread sleeps with the GIL."""
    (thread := threading.Thread(target=function, args=(x,))).start()
    while not x[1]:
        time.sleep(0.001)
    read, sleep, moved = (
        functools.partial(x.item, 1),
        functools.partial(ctypes.PyDLL(None).usleep, 2000),
        False,
    )
    for _ in range(20):
        time.sleep(0.001)
        before, _, after = map(operator.call, [read, sleep, read])  # No thread switch can come between these.
        moved |= before != after
    x[0] = 1
    thread.join()
    return not moved


@check
def only_nogil_lets_a_scalar_loop_run_beside_python():
    def spin(x):
        for _ in range(ENDLESS):
            x[1] += 1
            x[2 + x[1] % 2] += 1
            if x[0]:
                break

    if HAS_GIL and runs_machine_code():
        assert holds_the_gil(compiled(spin), np.zeros(4, int))
        assert any(not holds_the_gil(compiled(spin, nogil=True), np.zeros(4, int)) for _ in range(50))
