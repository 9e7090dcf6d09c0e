"""The public modules and names stay importable from where they were released."""

import pytest

from tests.processes import output_of


@pytest.mark.parametrize("name", ["operations", "builtin_calls", "construction", "library", "subclassing"])
def test_a_public_module_imports_by_its_short_path(name):
    program = f"""
import frametools.trackers.{name} as module
from frametools.trackers import {name}, VariableTracker
from frametools.trackers.{name} import VariableTracker as same
print(module is {name}, same is VariableTracker)
"""
    assert output_of("-c", program).split() == ["True", "True"]
