"""Machine code among the rest of a program: signals, threads, forks, and memory."""

import gc
import subprocess
import sys
import threading
import warnings
import weakref
from unittest import mock

import numpy as np
import pytest

import frametools
from frametools.backends.llvm.grouping import statements_of
from frametools.backends.llvm.lowering.nodes import is_slow, may_defer
from frametools.machine.runtime.memory import CallMemory
from tests.backends.llvm.harness import Compiled, check, copies, from_source, ordinary


def run(source):
    header = "import os, signal, sys, threading, time, numpy as np, frametools\n"
    done = subprocess.run(
        [sys.executable, "-c", header + source], capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


ENDLESS = {
    "while": "while x[0] > 0: x[1] += 1",
    "for": "for i in range(int(x[0]) << 60): x[1] += 1",
    "arrays": "while x[0] > 0: x[1:] += 1",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ENDLESS)
def test_ctrl_c_stops_an_endless_loop_that_lets_other_threads_run(name):
    """The other thread sends the signal only once it has seen the loop advance, so it has had its turn."""
    assert run(f"""
@frametools.compile(backend="llvm", fullgraph=True)
def spin(x):
    {ENDLESS[name]}

def interrupt():
    while x[1] < 1e6:
        time.sleep(0.001)
    os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
x = np.ones(40)
threading.Thread(target=interrupt).start()
try:
    spin(x)
except KeyboardInterrupt:
    (segment,) = spin.cache_clear.__self__.segments
    print(len(segment.coverage.called_out))
""") == ["0"]


def test_state_is_written_back_when_a_signal_handler_raises():
    assert run("""
class Counter:
    passes = 0

@frametools.compile(backend="llvm", fullgraph=True)
def spin(counter, x):
    while x[0] > 0:
        counter.passes += 1
        x[1] += 1

def ring(*_):
    if x[1] > 1:
        signal.setitimer(signal.ITIMER_REAL, 0)
        raise TimeoutError

counter, x = Counter(), np.array([1, 0])
counter.passes = 0
signal.signal(signal.SIGALRM, ring)
signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
try:
    spin(counter, x)
except TimeoutError:
    print(counter.passes == x[1] > 1)
""") == ["True"]


def smooth(x, passes):
    for _ in range(passes):
        x = np.sqrt(x[::-1] * x + 1)
    return x


def test_threads_call_at_once():
    compiled, inputs = Compiled(smooth), [ordinary("d", 5000, n) for n in range(4)]
    results = {}

    def work(n):
        results[n] = {compiled.compiled(inputs[n], 50).tobytes() for _ in range(20)}

    threads = [threading.Thread(target=work, args=[n]) for n in range(4)]
    for step in threading.Thread.start, threading.Thread.join:
        list(map(step, threads))
    assert results == {n: {smooth(x, 50).tobytes()} for n, x in enumerate(inputs)}
    assert compiled.has_machine_code


def test_a_forked_child_runs_old_code_and_compiles_new():
    assert run("""
import warnings
warnings.simplefilter("error", DeprecationWarning)
old, new = (frametools.compile(f, backend="llvm") for f in (lambda x: x * x + 1, lambda x: x - 2))
frametools.set_threads(2)
x = np.arange(3e6)
old(x)
if (child := os.fork()) == 0:
    os._exit(int((old(x) != x * x + 1).any() or (new(x) != x - 2).any()))
print(os.waitpid(child, 0)[1], threading.active_count())
""") == ["0", "1"]


def test_one_compilation_serves_all_sizes():
    compiled = check(
        smooth, *((ordinary("d", size), size % 23 + 9) for size in (30, 40, 50, 7, 1000, 100_000))
    )
    assert [runner.coverage.compilations for runner in compiled.runners] == [1, 1]


def test_cache_clear_frees_the_code():
    compiled = check(smooth, (ordinary("d", 30), 20))
    code = weakref.ref(compiled.runners.pop().variants[0]._code._token)
    compiled.compiled.cache_clear()
    gc.collect()
    assert code() is None


def test_code_in_a_cycle_outlives_the_finalizers_that_call_it():
    source = """
import gc
class Owner:
    def __del__(self):
        print(self.total(np.ones(400)))
def make(k):
    owner = Owner()
    @frametools.compile(backend="llvm")
    def total(a):
        s = 0.0
        for i in range(len(a)):
            s += a[i] * k
        return s
    total(np.ones(400))
    owner.total, owner.cycle = total, owner
for k in range(12):
    make(k)
    gc.collect()
"""
    assert run(source) == [str(400.0 * k) for k in range(12)]


@pytest.mark.parametrize(
    ("lengths", "result", "exits"),
    [((2, 30), "t, w", 0), ((4100, 6000), "t", 0), ((2, 1000), "t, w", 1)],
)
def test_a_loop_does_not_ask_python_for_memory_on_each_pass(lengths, result, exits):
    lines = "t = 0.0", "for n in lengths: w = a[:n] * 2.0; t += w[0] + w[-1]", f"return {result}"
    args = ordinary("d", 6000), np.random.default_rng(0).integers(*lengths, 3000)
    with mock.patch.object(
        CallMemory, "add_buffer", autospec=True, side_effect=CallMemory.add_buffer
    ) as requests:
        assert Compiled(from_source("a, lengths", *lines)).agrees(copies(*args)).exits == exits
    assert 0 < requests.call_count < 500


def test_a_call_keeps_no_array_alive():
    compiled, x = frametools.compile(smooth, backend="llvm"), ordinary("d", 300)
    compiled(x, 20)
    references = weakref.ref(compiled(x, 20)), weakref.ref(x)
    del x
    assert [each() is None for each in references] == [True, True] and compiled.cache_info().graphs == 1


@pytest.mark.parametrize("how", ["filter", "errstate"])
@pytest.mark.parametrize(
    "line", ["a[i] = 1 / b[i]", "a[i:] = 1 / b[i] + a[i:]", "a += np.log(b[: i + 1]).sum()"]
)
def test_a_warning_that_raises_comes_after_exactly_the_earlier_writes(how, line):
    function = from_source("a, b", f"for i in range(len(a)): {line}")
    compiled, seen = Compiled(function), []
    for version in function, compiled.compiled:
        a, b = copies(np.ones(30), np.arange(20.0, -10, -1))()
        with warnings.catch_warnings(), np.errstate(divide="raise" if how == "errstate" else "warn"):
            warnings.simplefilter("error")
            with pytest.raises((RuntimeWarning, FloatingPointError)) as raised:
                version(a, b)
        seen.append((raised.type, str(raised.value), a.tobytes()))
    assert seen[0] == seen[1] and compiled.reasons == [] and compiled.has_machine_code


def test_auto_leaves_tiny_arrays_alone():
    assert run("""
add = frametools.compile(lambda x, y: x * 2.0 + y)
for size in (8, 9, 10):
    for _ in range(2000):
        add(np.ones(size), np.ones(size))
print("llvmlite" in sys.modules)
""") == ["False"]


def test_a_signal_need_not_wait_for_a_long_chain_of_slow_functions():
    """The code polls after each large statement."""
    compiled = check(from_source("x", *["x = np.sin(x) + 1"] * 20, "return x"), (ordinary("d", 100),))
    statements = statements_of(compiled.runners[0].graph, may_defer, is_slow, kept=[])
    assert [each.slow_nodes for each in statements] == [5] * 4
