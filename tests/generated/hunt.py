"""Looks for programs that differ when compiled, or that `snapshot` misreads.

python -m tests.generated.hunt --start 0 --count 1000    run those seeds
python -m tests.generated.hunt --show 17                 print a program
python -m tests.generated.hunt --shrink 17               print the smallest form of a failing one

Seeds from 1000000 up give larger programs, with more calls.
"""

import argparse
import collections
import faulthandler
import gc
import json
import os
import signal
import subprocess
import sys

import numpy as np

import frametools
from tests.generated.probing import check_snapshots
from tests.generated.programs import build, generate, is_modest, size_of
from tests.generated.running import Difference, compare, run_plain
from tests.generated.shrinking import shrink
from tests.processes import ROOT, environment

_BATCH = 1000
_MOST_SECONDS = 20  # of CPU time for one program; then the timer's signal ends the process
_SHARES = {
    "whole": "captured whole",
    "graph": "with at least one graph",
    "nodes": "with a graph that has nodes",
    "arrays": "with arrays in a graph, so run under each back end",
    "loop": "with a loop region",
    "branch": "with a branch region",
    "level 2": "with a branch or an effect outside any loop, which only level 2 has",
    "fused": "ran a fused kernel",
    "left": "left a graph at a forced safepoint",
    "came back": "came back to a segment in the middle of a loop",
}


def check(source, code, expected=None):
    seen = compare(code, expected)
    check_snapshots(source)
    return seen


def _limit_time(seconds):
    if hasattr(signal, "setitimer"):
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)


def work(seeds):
    """Prints a line for each seed, so that the first one missing is the one that crashed."""
    faulthandler.enable()
    gc.set_threshold(20_000)
    for seed in seeds:
        _limit_time(_MOST_SECONDS)
        try:
            line = {"seen": sorted(check(*generate(seed)))}
        except Difference as difference:
            line = {"failure": difference.kind}
        print(json.dumps(line), flush=True)


def _worker(seeds):
    return [
        sys.executable,
        "-m",
        __spec__.name,
        "--worker",
        f"--start={seeds.start}",
        f"--count={len(seeds)}",
    ]


def outcomes(seeds, worker=_worker):
    """Each seed with its worker's line."""
    while seeds:
        batch, done = seeds[:_BATCH], 0
        options = {"cwd": ROOT, "env": environment(FRAMETOOLS_STRICT="1"), "stdout": subprocess.PIPE}
        with subprocess.Popen(worker(batch), **options) as process:
            for done, line in enumerate(process.stdout, 1):
                yield batch[done - 1], json.loads(line)
        if done < len(batch):
            yield batch[done], {"failure": f"crash or hang: exit status {process.returncode}"}
            done += 1
        elif process.returncode:
            raise RuntimeError(f"the worker for {batch} exited with status {process.returncode}")
        seeds = seeds[done:]


def hunt(seeds):
    counts, failures = collections.Counter(), 0
    for seed, outcome in outcomes(seeds):
        counts.update(outcome.get("seen", ()))
        if "failure" in outcome:
            failures += 1
            print(f"seed {seed}: {outcome['failure']}", flush=True)
    print(f"{len(seeds)} programs, {failures} failed")
    for word, meaning in _SHARES.items():
        print(f"{counts[word]:7} {counts[word] / len(seeds):6.1%} {meaning}")
    return failures


def failure_of(source, size):
    """The kind of failure and its details, from a fork, as a shrunk program may crash or never end."""
    try:
        code = build(source)
    except SyntaxError:
        return "", ""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            _limit_time(0.3)
            if not is_modest(code, size):
                os._exit(0)
            expected = run_plain(code)
            os.write(writer, b"\n")  # from here on, a crash or hang is ours
            _limit_time(_MOST_SECONDS)
            check(source, code, expected)
        except Difference as difference:
            os.write(writer, str(difference).encode())
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, encoding="utf-8") as pipe:
        text = pipe.read()
    status = os.waitpid(child, 0)[1]
    return (f"crash or hang: wait status {status}", "") if text and status else text[1:].partition("\n")[::2]


def print_shrunk(seed):
    os.environ["FRAMETOOLS_STRICT"] = "1"
    frametools.compile(lambda array: array + 1)(np.ones(1))  # so that no fork has to import the tracer
    source, size = generate(seed)[0], size_of(seed)
    if not (kind := failure_of(source, size)[0]):
        return print(f"seed {seed} does not fail")
    source = shrink(source, lambda smaller: failure_of(smaller, size)[0] == kind)
    print(source, *failure_of(source, size), sep="\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="how many seeds")
    parser.add_argument("--show", type=int, metavar="SEED")
    parser.add_argument("--shrink", type=int, metavar="SEED")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.count < 1:
        parser.error("--count must be at least 1")
    seeds = range(options.start, options.start + options.count)
    if options.show is not None:
        print(generate(options.show)[0])
    elif options.shrink is not None:
        print_shrunk(options.shrink)
    elif options.worker:
        work(seeds)
    elif hunt(seeds):
        sys.exit(1)


if __name__ == "__main__":
    main()
