"""Compiling leaves the process as it found it, and survives forks and a system that refuses it."""

import ctypes
import os
import sys

import pytest

from tests.processes import output_of, python

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's limits")
pytestmark = pytest.mark.slow

PRELUDE = """
import os, sys, numpy as np, frametools
def smooth(x, passes):
    for _ in range(passes):
        x[1:] = np.sqrt(x[:-1] * x[1:] + 1)
    return x
def works(backend="llvm", size=100, passes=20):
    compiled = frametools.compile(smooth, backend=backend)
    assert np.array_equal(compiled(np.ones(size), passes), smooth(np.ones(size), passes))
    return compiled
def explain(compiled):
    print(frametools.explain(compiled, np.ones(100), 20), flush=True)
"""


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="it asks glibc's allocator")
@pytest.mark.portable
def test_compiling_leaks_nothing():
    """llvmlite gives no way to free the 1.4 kB of callbacks that it makes for each pass builder."""
    program = """
import ctypes, gc
from frametools.machine.llvm.jit import MachineCode
class Usage(ctypes.Structure):
    _fields_ = [("words", ctypes.c_size_t * 10)]
usage = ctypes.CDLL(None).mallinfo2
usage.restype = Usage
def in_use_after(count):
    for n in range(count):
        MachineCode("define i64 @f(i64 %x) {\\n %y = mul i64 %x, " + str(n) + "\\n ret i64 %y\\n}", ["f"])
    gc.collect()
    return usage().words[7], len(open("/proc/self/maps").readlines())
(before, mappings), (after, mappings_after) = in_use_after(30), in_use_after(200)
print((after - before) // 200, mappings_after - mappings)
"""
    leaked, mappings = map(int, output_of("-c", program).split())
    assert leaked < 2000 and mappings < 5


FORKS = """
import signal, threading, time, warnings
warnings.simplefilter("ignore")
frametools.set_threads(1)
thread, children = threading.Thread(target=works), []
thread.start()
while thread.is_alive() and len(children) < 40:
    wait, go = os.pipe()
    if (child := os.fork()) == 0:
        os.read(wait, 1)
        signal.alarm(60)
        os._exit(works().cache_info().graphs != 1)
    children.append((child, go))
    time.sleep(0.02)
statuses = set()
for child, go in children:
    os.write(go, b".")
    statuses.add(os.waitpid(child, 0)[1])
print(statuses)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
def test_a_child_that_is_forked_during_the_first_compilation_compiles():
    done = python("-c", PRELUDE + "import frametools.forking" + FORKS)
    assert (done.stdout, done.stderr) == ("{0}\n", "")


LIMITS = """
import resource
frametools.set_threads(2)
works("eager")
for megabytes in map(float, sys.argv[3:]):
    if (child := os.fork()) == 0:
        status = dict(line.split(":", 1) for line in open("/proc/self/status"))
        limit = int(status[sys.argv[2]].split()[0]) * 1024 + int(megabytes * 2**20)
        usual = resource.getrlimit(kind := getattr(resource, sys.argv[1]))
        resource.setrlimit(kind, (limit, usual[1]))
        compiled = works()
        if megabytes > 20:
            works("fused", 300_000, 1)
        resource.setrlimit(kind, (limit + 4 * 2**20, usual[1]))  # This is room for importing `explain`.
        print("limit of memory" in str(frametools.explain(compiled, np.ones(100), 20)), flush=True)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0, megabytes
"""


@on_linux
@pytest.mark.parametrize("limit", [("RLIMIT_AS", "VmSize"), ("RLIMIT_DATA", "VmData")])
@pytest.mark.portable
def test_near_a_limit_of_memory_the_function_runs_as_plain_python(limit):
    printed = output_of("-c", PRELUDE + LIMITS, *limit, 2, 50, 185, 4000, env={"OPENBLAS_NUM_THREADS": "1"})
    assert printed.split() == ["True", "True", "True", "False"]


@on_linux
def test_a_limit_that_is_reached_after_the_first_compilation():
    program = PRELUDE + "frametools.compile(lambda x: x + 1, backend='llvm')(np.ones(9))" + LIMITS
    printed = output_of("-c", program, "RLIMIT_AS", "VmSize", 40, 200, env={"OPENBLAS_NUM_THREADS": "1"})
    assert printed.split() == ["True", "False"]


@on_linux
def test_without_executable_memory_the_function_runs_as_plain_python():
    program = """
import ctypes
PR_SET_MDWE = 65
if ctypes.CDLL(None).prctl(PR_SET_MDWE, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0:
    works("fused", 300_000, 1)
    explain(works())
"""
    if not (printed := output_of("-c", PRELUDE + program)):
        pytest.skip("this kernel can't deny executable memory")
    assert "no executable memory" in printed


@pytest.mark.portable
def test_if_llvmlite_fails_to_load_the_function_runs_as_plain_python(tmp_path):
    (tmp_path / "llvmlite").mkdir()
    (tmp_path / "llvmlite/__init__.py").write_text("raise OSError('wrong ELF class')")
    program = "sys.path.insert(0, sys.argv[1]); works('auto', 100, 5000); explain(works())"
    assert "failed to load: OSError: wrong ELF class" in output_of("-c", PRELUDE + program, tmp_path)


@pytest.mark.portable
def test_llvm_survives_forty_loops_that_each_start_from_the_last_ones_count():
    program = """
from tests.backends.llvm.harness import check, from_source
loops = ["for i in range(len(x)): k += 1"] * 40
check(from_source("x", "k = int(x[0])", *loops, "return k"), [np.zeros(500)])
print("alive")
"""
    assert output_of("-c", PRELUDE + program).split() == ["alive"]
