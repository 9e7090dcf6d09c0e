"""The package's lazy names."""

import ast
from pathlib import Path

import pytest

import frametools


def test_every_name_resolves_and_type_checkers_see_the_same_ones():
    tree = ast.parse(Path(frametools.__file__).read_text(encoding="utf-8"))
    declared = {node.name for node in ast.walk(tree) if isinstance(node, ast.alias)}
    assert declared == {*frametools.__all__, "report", "trackers"}
    assert all(getattr(frametools, name) is not None and name in dir(frametools) for name in declared)


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="has no attribute 'compiel'"):
        frametools.compiel
