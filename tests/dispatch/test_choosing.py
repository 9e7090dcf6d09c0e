import pytest

import frametools
from frametools import backends
from frametools.dispatch.choosing import resolve
from tests.processes import output_of


def test_names_and_callables():
    assert resolve("eager") is backends.eager
    assert resolve("fused") is backends.fused
    assert resolve("llvm") is backends.llvm
    assert resolve(print) is print


def test_a_bad_back_end_is_named():
    complaint = "unknown backend 'numba': choose from 'auto', 'eager', 'fused', 'llvm'$"
    with pytest.raises(ValueError, match=complaint):
        frametools.compile(lambda: 1, backend="numba")
    with pytest.raises(TypeError, match="a name or a callable.*not int"):
        resolve(3)


def test_without_llvmlite_the_error_says_what_to_install_and_auto_works():
    program = """
import sys, frametools
sys.modules["llvmlite"] = None
print(frametools.compile(lambda n: sum(range(n)))(5))
try:
    frametools.compile(lambda: 1, backend="llvm")
except ImportError as error:
    print(error)
"""
    assert (
        output_of("-c", program)
        == "10\nbackend='llvm' needs llvmlite and NumPy: pip install 'frametools[llvm]'\n"
    )
