"""Churns threads, tasks, frames, classes and objects as fast as it can, each variable keeping to its own
form.

Decoys of the same sizes are made in between, so that freed memory is at once reused for a different value.
"""

import asyncio
import gc
import sys
import threading
import time

running = True


class Job:
    def __init__(self, n):
        self.name, self.copies = f"job-{n}", [n, n]


def decoy(n):
    wrong_text, wrong_list, wrong_number = f"bad-{n}", [-n, -n, -n], -n
    wrong_job, wrong_table = Job(-n), {"bad": -n}
    return n


def leaf(n):
    text, number, table = f"job-{n}", n + 1, {"job": n}
    items, job = [n, n, n], Job(n)
    return n


def spin():
    n = 1000
    while running:
        for _ in range(7):
            text, items = f"job-{n}", [n, n, n]
            decoy(leaf(n))
            for _ in [0] * 5:
                number, table = n + 1, {"job": n}
            n += 1


def descend(depth):
    text = f"job-{depth}"
    time.sleep(0.0001)
    return descend(depth - 1) if depth else leaf(1000)


def spawn():
    while running:
        threads = [threading.Thread(target=descend, args=[n], name=f"job-{n}") for n in range(4)]
        for thread in threads:
            thread.start()
        kind = type("Kind", (), {})()
        wrong_kind = type("Bad", (), {})()
        exec(compile("leaf(1000)", "<made>", "exec"))
        gc.collect(0)
        for thread in threads:
            thread.join()


async def serve(n):
    text = f"job-{n}"
    async with asyncio.Lock():
        await asyncio.sleep(0.001)


async def loop():
    while running:
        await asyncio.gather(*(asyncio.create_task(serve(n), name=f"job-{n}") for n in range(5)))


workers = [threading.Thread(target=f, args=a) for f, a in [(spin, ()), (spawn, ()), (asyncio.run, [loop()])]]
for worker in workers:
    worker.start()
print("ready", flush=True)
sys.stdin.read()
running = False
for worker in workers:
    worker.join()
print("unharmed")
