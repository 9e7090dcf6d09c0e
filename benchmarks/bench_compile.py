"""What `compile` costs: a cache hit, the first call, a break, and tracing a long loop.

TorchDynamo is measured beside it where torch is installed.
"""

import importlib.util
import statistics
import time

import numpy as np
from timing import best_times, show

import frametools

NAMES = [f"p{i}" for i in range(20)]


def axpy(x, y):
    return x * 2.0 + y


def define(source):
    namespace = {}
    exec(source, namespace)
    return namespace["f"]


def with_guarded_values():
    """The same arithmetic, behind a test of 20 attributes."""
    tests = " and ".join(f"cfg.{name}" for name in NAMES)
    config = type("Config", (), {})()
    for number, name in enumerate(NAMES):
        setattr(config, name, number + 0.5)
    return define(f"def f(x, y, cfg):\n    if {tests}:\n        return x * 2.0 + y"), config


def ratio(compiled, plain, *args):
    compiled(*args)
    call = "lambda: f({})".format(", ".join(f"a{i}" for i in range(len(args))))
    calls = [eval(call, {"f": f, **{f"a{i}": arg for i, arg in enumerate(args)}}) for f in (compiled, plain)]
    ours, theirs = best_times(*calls)
    return ours / theirs


def first_call(compile_, *args, source="def f(x, y): return x * 2.0 + y"):
    """The median over fresh functions, after one that pays for the imports."""
    times = []
    for _ in range(8):
        function = define(source)
        start = time.perf_counter()
        compile_(function)(*args)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def cost_of_a_break(x):
    def f(x, step):
        for _ in range(100):
            x = x + 1.0
            step()
        return x

    compiled, opaque = frametools.compile(f), time.process_time
    compiled(x, opaque)
    ours, plain = best_times(lambda: compiled(x, opaque), lambda: f(x, opaque))
    show("a loop with a break in each pass / plain", ours / plain)


def updating_shared_state(x):
    def f(x, state):
        state["calls"] += 1
        return x * 2.0 + x

    compiled, state = frametools.compile(f), {"calls": 0}
    compiled(x, state)
    show("a cache hit that updates a dict / plain", ratio(compiled, f, x, state))


def tracing_a_loop(x):
    def f(x, steps):
        for _ in range(steps):
            x[1:-1] = 0.5 * (x[2:] + x[:-2])

    long, short = best_times(lambda: frametools.trace(f, x, 10_000), lambda: frametools.trace(f, x, 100))
    show("tracing 10,000 steps / 100 steps", long / short, "target 2")


def main():
    x, y = np.arange(8.0), np.arange(8.0)
    guarded, config = with_guarded_values()
    show("cache hit / plain call, 8 elements", ratio(frametools.compile(axpy), axpy, x, y), "target 2")
    show(
        "the same with 20 guarded values",
        ratio(frametools.compile(guarded), guarded, x, y, config),
        "target 2.5",
    )
    updating_shared_state(x)
    cost_of_a_break(x)
    tracing_a_loop(x)
    ours = first_call(frametools.compile, x, y)
    print(f"first call: {ours * 1e3:.2f} ms")
    if importlib.util.find_spec("torch") is None:
        return print("torch isn't installed, so TorchDynamo is left out")
    import torch

    def dynamo(function):
        return torch.compile(function, backend="eager")

    show("TorchDynamo's cache hit / plain call", ratio(dynamo(axpy), axpy, x, y))
    show("TorchDynamo's first call / ours", first_call(dynamo, x, y) / ours, "target 10 or more")


if __name__ == "__main__":
    main()
