"""A signal handler finds a store to a large array either done or not begun."""

import signal

import pytest

from tests.processes import output_of

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="no timers here")]

PROGRAM = """
import signal, sys, warnings, numpy as np, frametools
from frametools.backends.fused.schedules import Schedule
warnings.simplefilter("ignore")
def direct(out, x, k):
    out[:] = np.sqrt(x * x + k) * 2.0 + np.exp(x)
def overlapping(out, x, k):
    out[1:] = np.sqrt(out[:-1] * 0.0 + k) * 2.0 + np.exp(x[1:])
def warning(out, x, k):
    out[:] = np.sqrt(x * x + k) * 2.0 + np.exp(-1.0 / x)

def look(*_):
    seen.append(len({out[1], out[len(out) // 3], out[-1]}))
    signal.setitimer(signal.ITIMER_REAL, 0.0003)

schedules, run = [], Schedule.run
Schedule.run = lambda *args, **options: (schedules.append(args), run(*args, **options))
signal.signal(signal.SIGALRM, look)
x = np.ones(1_500_000)
x[len(x) // 2] = 0
for function in direct, overlapping, warning:
    compiled = frametools.compile(function, backend=sys.argv[1])
    for threads in 1, 2:
        frametools.set_threads(threads)
        out, expected, seen = np.zeros_like(x), np.zeros_like(x), []
        compiled(out, x, np.float64(0))
        look()
        for k in np.arange(1.0, 9.0):
            compiled(out, x, k)
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, look)
        function(expected, x, k)
        assert len(seen) > 1 and set(seen) == {1}, (function, threads, seen)
        assert np.array_equal(out, expected)
    coverage = compiled.cache_clear.__self__.segments[-1].coverage
    print(bool(schedules or (coverage.compiled and not coverage.called_out)))
    schedules.clear()
"""


@pytest.mark.parametrize("backend", ["fused", "llvm"])
def test_a_handler_never_sees_a_store_half_done(backend):
    if backend == "llvm":
        pytest.importorskip("llvmlite")
    assert output_of("-c", PROGRAM, backend).split() == ["True"] * 3
