"""What `frametools run` costs a program, and how reports grow with their subject."""

import asyncio
import io
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

from timing import best_times, show

from frametools import describe, dump
from frametools.report import format_exception

PROGRAM = """
import timeit

def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)

print(min(timeit.repeat(lambda: sorted(str(fib(n)) for n in range(22)), number=1, repeat=30)))
"""


def overhead():
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "program.py")
        script.write_text(PROGRAM)
        ways = [[], ["-m", "frametools", "run", "--every", "3600"]]
        rounds = [
            [float(subprocess.check_output([sys.executable, *way, script])) for way in ways] for _ in range(5)
        ]
    plain, watched = map(min, zip(*rounds, strict=True))
    show("a program between reports: frametools run / python", watched / plain, "no slower")


async def dump_seconds(count):
    async def wait(number):
        await event.wait()

    event = asyncio.Event()
    tasks = [asyncio.create_task(wait(n)) for n in range(count)]
    await asyncio.sleep(0)
    start = time.perf_counter()
    dump(io.StringIO())
    took = time.perf_counter() - start
    event.set()
    await asyncio.gather(*tasks)
    return took


def linearity():
    rounds = [[asyncio.run(dump_seconds(count)) for count in (1_000, 10_000)] for _ in range(3)]
    few, many = map(min, zip(*rounds, strict=True))
    show("dump, per task: 10,000 tasks / 1,000 tasks", many / few / 10, f"linear ({many:.2f} s for 10,000)")


def big_subjects():
    small, big = list(range(10)), list(range(1_000_000))
    for_small, for_big = best_times(lambda: describe(small), lambda: describe(big))
    show("describe: a million items / ten", for_big / for_small)

    def recurse():
        recurse()

    sys.setrecursionlimit(10_000)
    try:
        recurse()
    except RecursionError as error:
        crash = error
    ours, plain = best_times(
        lambda: format_exception(crash), lambda: traceback.format_exception(crash), rounds=3
    )
    show("10,000 frames: format_exception / traceback's", ours / plain, f"({ours:.2f} s)")


def main():
    overhead()
    linearity()
    big_subjects()


if __name__ == "__main__":
    main()
