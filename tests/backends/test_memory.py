"""A graph frees its arrays in another order than the program did, which must not cost page faults."""

import platform

import pytest

from tests.processes import output_of

PROGRAM = """
import resource, sys, numpy as np, frametools
def unrolled(x):
    for size in 1, 2, 4, 8:
        doubled = np.repeat(x[::2], 2) * size
        shifted = np.roll(doubled, 1) + x
        x = np.sort(shifted - doubled)
    return x
def long(x):
    for _ in range(40):
        doubled = x * 2
        shifted = doubled + x
        x = np.sort(shifted - doubled)
    return x
x = np.ones(200_000)
for function in unrolled, long:
    function = frametools.compile(function, backend=sys.argv[1])
    function(x), function(x)
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    function(x)
    print(resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before)
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc's allocator")
@pytest.mark.parametrize("backend", ["eager", "fused", "auto"])
def test_no_array_is_faulted_in_again(backend):
    pages_of_one_array = 200_000 * 8 // 4096
    assert max(map(int, output_of("-c", PROGRAM, backend).split())) < pages_of_one_array
