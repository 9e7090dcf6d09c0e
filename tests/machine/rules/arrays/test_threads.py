"""Arrays that another thread changes meanwhile, and loops that several threads share."""

import numpy as np
import pytest

from frametools import payoff
from frametools.machine.workers import threads
from tests.backends.llvm.harness import check, from_source
from tests.processes import output_of

# NumPy itself checks indices first and uses them later, and so may crash. Here it is never asked.
MEDDLING = """
import os, threading, numpy as np, frametools
from frametools.backends.llvm.runtime.call_outs import CallOut
from frametools.backends.llvm.runtime.resuming import ResumePoint
from tests.backends.llvm.harness import Compiled, fenced, from_source

LINES = [
    "return a[i] * 2", "a[i] = b", "return a.reshape(-1, 4)[i >> 2, i & 3]", "return a[m]", "a[m] = 1.0",
    "a[m] = b[: np.count_nonzero(m)]", "return a[i[:40].argmax()] + a[i[:400].searchsorted(7)]",
    "for k in range(len(i)): a[i[k]] += b[i[k]]", "return a[i // (i + 1)]",
]
SIZE = 1 << 17
a, b, i = fenced(np.ones(SIZE), True), fenced(np.ones(SIZE), False), np.arange(SIZE)
m = np.ones(SIZE, bool)
functions = [Compiled(from_source("a, b, i, m", line)) for line in LINES]
for each in functions:
    each.compiled(a, b, i, m)

def refuse(*args):
    refusals.append(args[0])
    raise SystemExit

def meddle():
    good, wild = i.copy(), np.array([SIZE, -SIZE - 1, 1 << 40, -1])
    while True:
        for value in wild:
            i[-9:], m[:] = value, value < 0
            i[:] = good

refusals, CallOut.__call__, ResumePoint.resume = [], refuse, refuse
threading.Thread(target=meddle, daemon=True).start()
for each in functions:
    for _ in range(100):
        try:
            each.compiled(a, b, i, m)
        except SystemExit:
            pass
print(all(each.has_machine_code for each in functions), bool(refusals), flush=True)
os._exit(0)
"""


@pytest.mark.slow
def test_indices_and_masks_that_keep_changing_lead_nowhere_out_of_bounds():
    assert output_of("-c", "import sys; sys.setswitchinterval(1e-4)" + MEDDLING) == "True True\n"


@pytest.mark.parametrize("count", [2, 7])
@pytest.mark.parametrize("position", [0, 2500, -1])
def test_any_thread_may_meet_a_warning_or_fail_a_check(monkeypatch, count, position):
    monkeypatch.setattr(payoff, "WORK_FOR_THREADS", 100)
    monkeypatch.setattr(threads, "_chosen", count)
    a, i = np.ones(5000), np.arange(5000)
    a[position], a[1::7], i[position] = 0, -1, 5000
    compiled = check(from_source("a", "return 1 / a + np.log(a) * np.sqrt(a)"), (a,))
    assert len(compiled.runners[0].variants[0].functions) > 1
    assert check(from_source("a, i", "return a[i]"), (a, i % 5000), (a, i), is_native=False).has_machine_code
