"""Ctrl-C at any moment of tracing, or of a fused graph, leaves the process as it was."""

import builtins
import gc
import random
import signal
import sys
import threading
import time
import warnings

import numpy as np
import pytest

import frametools
from frametools import payoff
from frametools.trackers.core import metaclass, mutation
from tests.processes import output_of


def process_state():
    ours = mutation.now.scope, set(metaclass._active.calls)
    settings = (
        np.geterr(),
        list(warnings.filters),
        sys.getrecursionlimit(),
        gc.isenabled(),
        threading.enumerate(),
    )
    return ours, settings, dict(vars(builtins))


def work(x, names):
    y = np.exp(x) * np.sin(x) + np.cos(x)
    for i in range(12):
        for _ in range(12):
            y[i] += 1
    return -abs(y) + 1, sorted(names, key=str.upper)


def interrupt_often(backend, trials):
    """Prints how many trials changed something, and whether enough of them were interrupted."""
    payoff.SMALLEST_FUSED, payoff.LEAST_FUSED_WORK = 64, 1
    args, rng, changed, interrupted = (np.ones(100), ["b", "A"]), random.Random(0), 0, 0
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    # An interrupt inside a weak reference's callback can only be printed. Anything else is a fault.
    sys.unraisablehook = lambda event: event.exc_type is KeyboardInterrupt or print(event.exc_value)
    times = []
    for _ in range(3):
        start = time.perf_counter()
        frametools.compile(work, backend)(*args)
        times.append(time.perf_counter() - start)
    before = process_state()
    for _ in range(trials):
        compiled = frametools.compile(work, backend)
        try:
            signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-6, min(times)))
            compiled(*args)
            signal.setitimer(signal.ITIMER_REAL, 0)
        except KeyboardInterrupt:
            interrupted += 1
        locks = compiled.cache_clear.__self__._locks.values()
        changed += process_state() != before or any(lock._is_owned() for lock in locks)
    print(changed, interrupted > trials // 4, compiled(*args)[0].tobytes() == work(*args)[0].tobytes())


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
@pytest.mark.parametrize(
    ("backend", "trials"),
    [
        ("eager", 150),
        ("fused", 150),
        pytest.param("fused", 1500, marks=[pytest.mark.slow, pytest.mark.portable]),
    ],
)
def test_an_interrupt_changes_no_setting(backend, trials):
    program = f"from {__name__} import interrupt_often; interrupt_often({backend!r}, {trials})"
    assert output_of("-c", program) == "0 True True\n"
