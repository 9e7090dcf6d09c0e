"""What a compiled function costs in memory, each measured in a new process."""

import platform

import pytest

from tests.processes import output_of

pytestmark = pytest.mark.portable

KEPT = """
import sys, numpy as np, frametools
def step(x):
    for _ in range(20):
        x = np.sqrt(x * x + 1)
    return x
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096
frametools.compile(step, backend=sys.argv[1])(np.ones(5000))
before = resident()
arrays = [np.ones(1 << 20) for _ in range(12)]
pins = [np.ones(1 << 16) for _ in range(30)]  # If they lie on the heap, they keep it from shrinking.
del arrays
print(resident() - before - sum(pin.nbytes for pin in pins))
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc's allocator")
@pytest.mark.parametrize("backend", ["eager", "fused", "auto", "llvm"])
def test_freed_arrays_go_back_to_the_system(backend):
    assert int(output_of("-c", KEPT, backend)) < 8 << 20


# Without the GIL, CPython gives each new thread 8 bytes for every class and code object in the process. After
# thousands of tests, that alone is more than a back end's buffers.
PEAKS = """
import tracemalloc, numpy as np, frametools
def chain(x, y):
    u, v = x * y + 1, x - y
    return u * v + u / (v * v + 1)
def stencil(a, b):
    b[1:-1, 1:-1] = 0.25 * (a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:])
def smooth(x, passes):
    for _ in range(passes):
        x = np.sqrt(x[::-1] * x + 1)
    return x
def eliminate(x, steps):  # Its temporaries shrink with each pass.
    a = x[: 250**2].reshape(250, 250).copy()
    for k in range(steps):
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :]) / 1e3
def floats(*shape):
    return np.random.default_rng(0).random(shape) + 0.5
frametools.set_threads(2)
plain, arguments = {function}, ({arguments})
for function in frametools.compile(plain, backend="{backend}"), plain:
    function(*arguments)
    tracemalloc.start()
    function(*arguments)
    print(tracemalloc.get_traced_memory()[1] / arguments[0].nbytes)
    tracemalloc.stop()
"""


def peaks(backend, function, arguments):
    """Compiled and plain, as multiples of the first argument's size."""
    source = PEAKS.format(backend=backend, function=function, arguments=arguments)
    return [float(line) for line in output_of("-c", source).split()]


def test_a_fused_chain_needs_little_more_than_its_result():
    compiled, plain = peaks("fused", "chain", "floats(2_000_000), floats(2_000_000)")
    assert compiled < 1.3 < plain / 2


def test_a_fused_stencil_needs_no_whole_array():
    compiled, plain = peaks("fused", "stencil", "floats(1400, 1400), floats(1400, 1400)")
    assert compiled < 1 / 8 < plain


@pytest.mark.parametrize("function", ["smooth", "eliminate"])
def test_machine_code_needs_no_more_than_numpy(function):
    compiled, plain = peaks("llvm", function, "floats(300_000), 20")
    assert compiled <= plain
