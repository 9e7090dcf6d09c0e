"""Uses each part of the library, and checks the answers. Run it with a start method to do so in a pool."""

import multiprocessing
import os
import sys

import numpy as np

import frametools


def step(x, log):
    for i in range(20):
        x = x * 0.5 + i
    log.append("looped")
    if x.sum() > 0 and os.getpid():  # The call is a break.
        log.append(pause(x))
    return np.sqrt(x)


def pause(x):
    return format(x[0], ".1f")


@frametools.compile(backend="fused")
def wave(x):
    return np.sin(x) * 2 + x


@frametools.compile
def double(x):
    return x * 2


compiled = frametools.compile(step)


def counting(items):
    for item in items:
        yield item + 1


def exercise(seed):
    state = {"seed": seed}
    assert frametools.get_locals() == {"seed": seed, "state": state}
    generator = counting([5, 6, 7])
    next(generator), next(generator)
    (loop,) = frametools.snapshot(generator).loops
    assert (loop.position, loop.total, frametools.get_local(generator, "item")) == (2, 3, 6)
    assert frametools.walk()[-1].locals["state"] is state

    tracked = frametools.track()
    state["seed"] += 1
    assert f"state['seed']: {seed} -> {seed + 1}" in map(str, tracked.changes())

    with frametools.watch_calls(pause) as calls:
        pause([1.0])
    assert [(call.callee, call.args) for call in calls] == [(format, (1.0, ".1f"))]

    x, log, plain_log = np.arange(4.0) + seed, [], []
    hits = compiled.cache_info().hits
    for _ in range(2):
        assert compiled(x, log).tolist() == step(x, plain_log).tolist() and log == plain_log
    assert compiled.cache_info().hits > hits and compiled.cache_info().graphs >= 2

    assert double(x).tolist() == (x + x).tolist()
    large = np.linspace(0, seed, 600_000)
    assert np.array_equal(wave(large), np.sin(large) * 2 + large)
    return seed


def main(start_method=None, tasks="1"):
    frametools.set_threads(2)
    exercise(1)  # so that a forked worker inherits caches and a thread pool
    if start_method:
        with multiprocessing.get_context(start_method).Pool(2) as pool:
            seeds = list(range(int(tasks)))
            assert pool.map_async(exercise, seeds, chunksize=1).get(100) == seeds
            assert pool.map_async(wave, [0.0, 0.0]).get(100) == [0.0, 0.0]  # it pickles by name
    print("all is well")


if __name__ == "__main__":
    main(*sys.argv[1:])
