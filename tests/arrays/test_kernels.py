import functools

import pytest

import frametools
from benchmarks.kernels import KERNELS
from tests.arrays.audit import Audit
from tests.differential import compare, observe

pytestmark = pytest.mark.portable


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_is_bit_identical_and_whole(name):
    kernel = KERNELS[name]
    calls = [
        functools.partial(kernel.inputs, size, seed) for size, seed in [(20, 0), (20, 1), (5, 2), (23, 3)]
    ]
    compare(kernel.function, *calls, breaks=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", KERNELS)
def test_the_claims_in_a_kernels_graph_hold(name):
    kernel = KERNELS[name]
    compiled = frametools.compile(kernel.function, backend=(audit := Audit()))
    for seed, size in enumerate([12, 12, 14, 4]):
        assert observe(compiled, kernel.inputs(size, seed)) == observe(
            kernel.function, kernel.inputs(size, seed)
        )
    assert audit.seen
