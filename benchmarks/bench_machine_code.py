"""The kernels and the programs on each back end, beside plain Python and `numba.njit`.

Names pick some of them.
"""

import argparse
import random
import time
import tracemalloc
import types
import warnings
from statistics import geometric_mean, median

from kernels import KERNELS
from programs import PROGRAMS
from timing import show

import frametools

try:
    import numba
except ImportError:
    numba = None

ROUNDS = 15
SCALAR_LOOPS = [
    "tridiagonal_solve",
    "pair_energy",
    "scalar_filter",
    "scalar_matrix_product",
    "knapsack",
    "common_subsequence",
]


def decorated(function, decorate, helpers_too=False):
    """A copy in a namespace of its own, as if the decorator stood in the source.

    `njit` needs one on each helper.
    """
    namespace = dict(function.__globals__)
    for name, value in namespace.items():
        is_own = type(value) is types.FunctionType and value.__globals__ is function.__globals__
        if is_own and (helpers_too or value is function):
            namespace[name] = decorate(
                types.FunctionType(value.__code__, namespace, name, value.__defaults__)
            )
    return namespace.get(function.__name__) or decorate(function)


def time_once(function, case):
    """The cases work in place, so each run needs arguments of its own."""
    args = case.inputs()
    started = time.perf_counter()
    function(*args)
    return time.perf_counter() - started


def peak_memory(function, case):
    args = case.inputs()
    tracemalloc.start()
    function(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def measure(case, backends, has_peer):
    """Each version's usual time, by its median ratio to plain's, and what its first call took beyond that."""
    versions = {"plain": case.function}
    for name in backends:
        versions[name] = decorated(case.function, frametools.compile(backend=name))
    if has_peer:
        versions["njit"] = decorated(case.function, numba.njit, helpers_too=True)
    firsts = {}
    for name, version in list(versions.items()):
        try:
            firsts[name] = time_once(version, case)
        except Exception:
            if name != "njit":
                raise
            del versions[name]
    # A version pays for what the last one left, such as BLAS's spinning threads, so the order is shuffled.
    shuffle = random.Random(0).sample
    rounds = [
        {name: time_once(versions[name], case) for name in shuffle(list(versions), len(versions))}
        for _ in range(ROUNDS)
    ]
    plain = median(each["plain"] for each in rounds)
    usual = {name: plain * median(each[name] / each["plain"] for each in rounds) for name in versions}
    return versions, usual, {name: firsts[name] - usual[name] for name in versions}


def suite(title, cases, backends, has_peer, with_memory):
    columns = [*backends, "njit"]
    print(f"\n{title:24}{'plain ms':>9}{''.join(f'{name:>10}' for name in columns)}  first call: llvm, njit")
    times, starts, memory = {}, {}, {}
    for name, case in cases.items():
        versions, usual, first = measure(case, backends, has_peer)
        times[name], starts[name] = usual, first
        speeds = "".join(
            f"{usual['plain'] / usual[each]:9.2f}x" if each in usual else f"{'-':>10}" for each in columns
        )
        delays = ", ".join(f"{first[each]:.2f} s" for each in ("llvm", "njit") if each in first)
        if with_memory:
            memory[name] = [peak_memory(versions[each], case) / 1e6 for each in ("plain", "llvm")]
            delays += ";  peak MB: {:.1f} plain, {:.1f} llvm".format(*memory[name])
        print(f"{name:24}{usual['plain'] * 1e3:9.1f}{speeds}  {delays}", flush=True)
    summarise(times, starts, backends)
    if memory:
        excess = max(ours - plain for plain, ours in memory.values())
        print(f"peak memory, llvm - plain, at most {excess:.2f} MB")
    return times


def summarise(times, starts, backends):
    for each in backends:
        speeds = {name: usual["plain"] / usual[each] for name, usual in times.items()}
        show(f"plain / {each}, geometric mean of {len(speeds)}", geometric_mean(speeds.values()))
        show(
            f"plain / {each}, the worst: {min(speeds, key=speeds.get)}", min(speeds.values()), "at least 0.9x"
        )
    if accepted := {name: usual for name, usual in times.items() if "njit" in usual}:
        for each in "llvm", "njit":
            mean = geometric_mean(usual["plain"] / usual[each] for usual in accepted.values())
            show(f"plain / {each}, geometric mean of the {len(accepted)} that njit accepts", mean)
        ratios = {name: usual["llvm"] / usual["njit"] for name, usual in accepted.items()}
        show(f"llvm / njit, time, the worst: {max(ratios, key=ratios.get)}", max(ratios.values()))
    for each in "llvm", "njit":
        if delays := [first[each] for first in starts.values() if each in first]:
            print(f"{each}'s first call less a run: median {median(delays):.2f} s, worst {max(delays):.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--quick", action="store_true", help="only `llvm` and plain Python")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    has_peer = numba is not None and not options.quick
    backends = ["llvm"] if options.quick else ["eager", "fused", "auto", "llvm"]
    for title, table in ("kernels", KERNELS), ("programs", PROGRAMS):
        if cases := {name: case for name, case in table.items() if name in (options.names or table)}:
            times = suite(
                title, cases, backends, has_peer, with_memory=table is KERNELS and not options.quick
            )
            if loops := [
                usual["llvm"] / usual["njit"]
                for name, usual in times.items()
                if name in SCALAR_LOOPS and has_peer
            ]:
                show(
                    "llvm / njit, time, geometric mean of the scalar loops",
                    geometric_mean(loops),
                    "at most 1.5x",
                )


if __name__ == "__main__":
    main()
