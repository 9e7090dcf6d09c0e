"""The specialiser needs no NumPy."""

import pytest

from tests.processes import output_of

PROGRAM = """
import sys
sys.modules["numpy"] = None  # Importing it now raises.

import frametools

def paths(n):
    grid = [[1] * n for _ in range(n)]
    for y in range(1, n):
        for x in range(1, n):
            grid[y][x] = (grid[y - 1][x] + grid[y][x - 1]) % 1000003
    return grid[-1][-1]

compiled, expected = frametools.compile(paths), paths(300)
handover = compiled.cache_clear.__self__.handover
for _ in range(500):
    assert compiled(300) == expected
    if handover.specialising and handover.specialising.spells.programs:
        break
(program,) = handover.specialising.spells.programs.values()
print(compiled(300) == expected, bool(program.fast), program.general)
"""


@pytest.mark.slow
def test_a_hot_loop_is_compiled_unforced():
    assert output_of("-c", PROGRAM) == "True True {}\n"
