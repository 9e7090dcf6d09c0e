"""Programs without NumPy: `frametools.compile` and PyPy, beside plain CPython.

Names pick some of them.
"""

# PyPy runs this file too, so it keeps to Python 3.9, and imports frametools only where it is used.

import argparse
import array
import gc
import json
import shutil
import subprocess
import sys
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor, as_completed
from statistics import geometric_mean, median

from plain_python import CASES, CLASS_HEAVY
from timing import show

ROUNDS = 5


def time_once(function, case):
    """Some programs work in place, so each call needs arguments of its own."""
    args = case()[1]
    gc.collect()  # or this call would pay for the last one's garbage
    started = time.perf_counter()
    function(*args)
    return time.perf_counter() - started


def warm_up(function, case, seconds):
    """The time of each call. The first is left out of `seconds`, since compiling may take them all."""
    times = [time_once(function, case)]
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        times.append(time_once(function, case))
    return times


def contents(value, seen):
    """A form of the value that `==` compares by types, order, fields and sharing of mutable objects."""
    kind = type(value)
    if value is None or isinstance(value, (int, str, bytes)):
        return kind, value
    if isinstance(value, (float, complex)):
        return kind, repr(value)
    if isinstance(value, tuple):
        return kind, [contents(item, seen) for item in value]
    if id(value) in seen:
        return seen[id(value)]
    seen[id(value)] = len(seen)
    if isinstance(value, dict):
        parts = value.items()
    elif isinstance(value, (list, set, deque, bytearray, array.array)):
        parts = value
    elif hasattr(kind, "__slots__"):
        parts = [getattr(value, name) for name in kind.__slots__]
    else:
        parts = vars(value).items()
    return kind, [contents(part, seen) for part in parts]


def outcome(function, case):
    """The result, and what the call left in its arguments."""
    args = case()[1]
    return contents((function(*args), args), {})


def peak_memory(function, case):
    import tracemalloc  # PyPy has none

    args = case()[1]
    gc.collect()
    tracemalloc.start()
    function(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def measure_cpython(case, options):
    import frametools

    plain = case()[0]
    expected = outcome(plain, case)
    compiled = frametools.compile(plain)
    warming = warm_up(compiled, case, options.warm)
    rounds = [(time_once(plain, case), time_once(compiled, case)) for _ in range(ROUNDS)]
    if outcome(compiled, case) != expected:
        sys.exit("the compiled result or arguments differ from plain Python's")
    figures = {"plain": min(each[0] for each in rounds), "compiled": min(each[1] for each in rounds)}
    figures["compiling"] = sum(max(0, took - figures["plain"]) for took in warming)
    if options.memory:
        figures["peaks"] = [peak_memory(compiled, case), peak_memory(plain, case)]
    return figures


def measure_pypy(case, options):
    function = case()[0]
    warm_up(function, case, options.warm)
    return {"pypy": min(time_once(function, case) for _ in range(ROUNDS))}


MEASURES = {"cpython": measure_cpython, "pypy": measure_pypy}


def measure(name, interpreters, options):
    """A program's figures, from a process for each interpreter, or the error that ended one."""
    figures = {}
    for kind, executable in interpreters.items():
        command = [executable, __file__, name, "--child", kind, "--warm", str(options.warm)]
        child = subprocess.run(command + ["--memory"] * options.memory, capture_output=True, text=True)
        if child.returncode:
            return {"error": f"{kind} ended with status {child.returncode}\n{child.stderr}".rstrip()}
        figures |= json.loads(child.stdout.splitlines()[-1])
    return figures


def row(name, figures):
    if "error" in figures:
        return f"{name:26}FAILED: {figures['error']}"
    plain = figures["plain"]
    speeds = "".join(
        f"{plain / figures[each]:9.2f}x" if each in figures else f"{'-':>10}" for each in ("compiled", "pypy")
    )
    line = f"{name:26}{plain * 1e3:9.1f}{speeds}{figures['compiling']:10.2f} s"
    if "peaks" in figures:
        ours, theirs = figures["peaks"]
        line += f"  {ours / max(theirs, 1):.2f}x ({ours / 1e3:,.1f} / {theirs / 1e3:,.1f} kB)"
    return line


def summarise(results, has_pypy):
    print()
    peers = ["compiled", "pypy"] if has_pypy else ["compiled"]
    for each in peers:
        speeds = {name: figures["plain"] / figures[each] for name, figures in results.items()}
        show(f"plain / {each}, geometric mean of {len(speeds)}", geometric_mean(speeds.values()))
        if heavy := [speeds[name] for name in CLASS_HEAVY if name in speeds]:
            show(f"plain / {each}, geometric mean of the {len(heavy)} class-heavy", geometric_mean(heavy))
        show(f"plain / {each}, the worst: {min(speeds, key=speeds.get)}", min(speeds.values()))
    for module in dict.fromkeys(CASES[name].__module__ for name in results):
        rows = [figures for name, figures in results.items() if CASES[name].__module__ == module]
        means = [geometric_mean(row["plain"] / row[each] for row in rows) for each in peers]
        print(f"{module.rpartition('.')[2]:26}{len(rows):9}" + "".join(f"{mean:9.2f}x" for mean in means))
    delays = {name: figures["compiling"] for name, figures in results.items()}
    slowest = max(delays, key=delays.get)
    print(f"compiling: median {median(delays.values()):.2f} s, worst {delays[slowest]:.2f} s ({slowest})")


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--warm", type=float, default=1.5, help="seconds of calls before the timed ones")
    parser.add_argument("--memory", action="store_true", help="also tracemalloc's peak, compiled / plain")
    parser.add_argument("--no-pypy", action="store_true", help="leave PyPy out")
    parser.add_argument("--jobs", type=int, default=1, help="programs at once; more is noisier")
    parser.add_argument("--child", choices=MEASURES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in CASES]:
        parser.error(f"no program named {', '.join(unknown)}; choose from {', '.join(CASES)}")
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    return options


def main():
    options = parse_options()
    if options.child:
        print(json.dumps(MEASURES[options.child](CASES[options.names[0]], options)))
        return
    interpreters = {"cpython": sys.executable}
    if not options.no_pypy:
        if pypy := shutil.which("pypy3"):
            interpreters["pypy"] = pypy
        else:
            print("PyPy is skipped: there is no pypy3 on the PATH.")
    heading = f"{'':26}{'plain ms':>9}{'compiled':>10}{'pypy':>10}{'compiling':>12}"
    print(heading + "  peak memory, compiled / plain" * options.memory, flush=True)
    results, failed = {}, []
    pool = ThreadPoolExecutor(options.jobs)
    try:
        names = {pool.submit(measure, name, interpreters, options): name for name in options.names or CASES}
        for done in as_completed(names):
            name, figures = names[done], done.result()
            print(row(name, figures), flush=True)
            if "error" in figures:
                failed.append(name)
            else:
                results[name] = figures
    finally:
        pool.shutdown(cancel_futures=True)
    if results:
        summarise(results, "pypy" in interpreters)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
