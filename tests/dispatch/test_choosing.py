import pytest

import frametools
from frametools import backends
from frametools.dispatch.choosing import choose
from tests.processes import output_of


def test_names_and_callables():
    for name in "eager", "fused", "llvm":
        assert choose(name, False).name == choose(getattr(backends, name), False).name == name
    own = choose(print, False)
    assert (own.compile_graph, own.level, own.is_built_in) == (print, 1, False)


def test_a_bad_back_end_is_named():
    complaint = "unknown backend 'numba': choose from 'auto', 'eager', 'fused', 'llvm'$"
    with pytest.raises(ValueError, match=complaint):
        frametools.compile(lambda: 1, backend="numba")
    with pytest.raises(TypeError, match="a name or a callable.*not int"):
        frametools.compile(lambda: 1, backend=3)
    with pytest.raises(TypeError, match="nogil must be True or False, not str"):
        frametools.compile(nogil="no")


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
