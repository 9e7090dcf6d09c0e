"""What lets one version decode another's bytecode, against the running interpreter's own account."""

import linecache

import pytest

from frametools.bytecode.code import decode_positions
from frametools.bytecode.dialect import VERSION
from frametools.bytecode.expressions import Expressions
from frametools.bytecode.lowering import lower
from frametools.bytecode.opcodes import host_opcodes, stored_opcodes
from frametools.bytecode.spelling import is_spelled_by
from tests.bytecode.library import library, nested


def test_the_stored_opcodes_are_this_interpreters():
    assert stored_opcodes(VERSION) == host_opcodes()


@pytest.mark.slow
def test_the_standard_librarys_positions_decode_and_match_its_source():
    count = 0
    for _, module in library():
        lines = linecache.getlines(module.co_filename)
        for code in nested(module) if lines else ():
            count += 1
            assert decode_positions(code.co_linetable, code.co_firstlineno) == list(code.co_positions())
            assert is_spelled_by(lower(code), lines), code
            assert not Expressions(lower(code)).holding(0).taken
    assert count > 500


def test_code_that_pytest_has_rewritten_matches_its_source():
    for function in (
        test_the_stored_opcodes_are_this_interpreters,
        test_the_standard_librarys_positions_decode_and_match_its_source,
    ):
        assert any(name.startswith("@") for name in function.__code__.co_varnames)
        assert is_spelled_by(lower(function.__code__), linecache.getlines(__file__))
