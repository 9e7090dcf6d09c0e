"""What lets one version decode another's bytecode, against the running interpreter's own account."""

import linecache

from frametools.bytecode.dialect import VERSION
from frametools.bytecode.lowering import lower
from frametools.bytecode.opcodes import host_opcodes, stored_opcodes
from frametools.bytecode.spelling import is_spelled_by


def test_the_stored_opcodes_are_this_interpreters():
    assert stored_opcodes(VERSION) == host_opcodes()


def test_code_that_pytest_has_rewritten_matches_its_source():
    for function in (
        test_the_stored_opcodes_are_this_interpreters,
        test_code_that_pytest_has_rewritten_matches_its_source,
    ):
        assert any(name.startswith("@") for name in function.__code__.co_varnames)
        assert is_spelled_by(lower(function.__code__), linecache.getlines(__file__))
