"""What it costs `frametools dump` to follow a wait into other processes, and on a crowded machine."""

import contextlib
import os
import resource
import signal
import time

from bench_outside import OURS, best, started
from timing import show

FULL_PIPE = """
import os, subprocess, sys
kept = [os.open(os.devnull, os.O_RDONLY) for _ in range(int(sys.argv[1]))]
child = subprocess.Popen(["head", "-c", "1000000", "/dev/zero"], stdout=subprocess.PIPE)
print(flush=True)
child.wait()
"""
# With 64 jobs every worker is busy. With one, the others are in line for the queue's lock.
POOL = """
import multiprocessing, sys, time
pool = multiprocessing.get_context("fork").Pool(64)
result = pool.map_async(time.sleep, [600] * int(sys.argv[1]), chunksize=1)
print(flush=True)
result.get()
"""


@contextlib.contextmanager
def sleepers(count):
    pids = [os.posix_spawnp("sleep", ["sleep", "600"], {}) for _ in range(count)]
    time.sleep(1)
    try:
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def dump_of_a_deadlock(descriptors=0, later_processes=0):
    with started(FULL_PIPE, descriptors) as process, sleepers(later_processes):
        return best([[*OURS, process.pid]], rounds=7)[0]


def crowded():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    usual = dump_of_a_deadlock()
    with sleepers(5000):
        among_earlier = dump_of_a_deadlock()
    for label, seconds in [
        ("among 5,000 earlier processes", among_earlier),
        ("among 5,000 later processes", dump_of_a_deadlock(later_processes=5000)),
        ("with 10,000 descriptors", dump_of_a_deadlock(descriptors=10_000)),
    ]:
        show(f"dump of a full pipe: {label} / without", seconds / usual, f"({seconds:.2f} s, {usual:.2f} s)")


def pools():
    for jobs in (64, 1):
        with started(POOL, jobs) as process:
            time.sleep(1)
            alone, everyone = best([[*OURS, process.pid], [*OURS, process.pid, "--children"]], rounds=3)
        label = f"a parent and 64 workers, {jobs} busy: --children / plain"
        show(label, everyone / alone, f"({everyone:.2f} s, {alone:.2f} s)")


def main():
    crowded()
    pools()


if __name__ == "__main__":
    main()
