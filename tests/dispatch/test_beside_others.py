import signal

import pytest

from tests.dispatch.beside_others.__main__ import harness
from tests.processes import output_of


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
@pytest.mark.parametrize(
    "backend", ["auto", "eager", pytest.param("fused", marks=pytest.mark.portable), "llvm"]
)
def test_a_compiled_loop_does_what_the_plain_one_could_have_done(backend):
    passed = output_of("-m", "tests.dispatch.beside_others", backend, timeout=600).split()
    assert passed and passed == list(harness.CHECKS)
