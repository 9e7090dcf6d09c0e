"""Arms that run whether or not they are taken must leave no trace when they aren't."""

import numpy as np
import pytest

from frametools.machine.ir.model import walk
from tests.backends.llvm.harness import check, edges, fenced, from_source

HUGE = np.array([1e308, -1e308, 1e308, 1.0, np.inf, -np.inf, np.nan] * 60)
# Each has a start, the statement of a pass, and its array.
CHEAP = {
    "an overflow only where it isn't taken": ("0.0", "if abs(a[i]) < 5: t += a[i] * a[i]", HUGE),
    "an overflow where it is": ("0.0", "if a[i] > 0: t += a[i]", HUGE),
    "a type that changes": ("0", "if a[i] > 2: t = t + a[i]", np.arange(40, dtype=np.float32)),
    "a type that never does": ("0", "if a[i] > 99: t = t + a[i]", np.arange(40, dtype=np.float32)),
    "a huge integer only where it isn't taken": ("int(a[3]) * 2**62", "t = t * 3 if t < 0 else t - i", HUGE),
    "both arms": ("int(a[3]) * 27", "t = t // 2 if t % 2 == 0 else 3 * t + 1", HUGE),
}


def loop(start, line):
    return from_source("a", f"t = {start}", "for i in range(len(a)):", f"    {line}", "return t")


def branches(compiled):
    instructions = walk(compiled.runners[0].variants[0].functions[0].body)
    return sum(each.name == "if" and not each.detail for each in instructions)


@pytest.mark.parametrize("name", CHEAP)
def test_a_cheap_arm_needs_no_branch(name):
    start, line, a = CHEAP[name]
    assert branches(check(loop(start, line), (a,))) == 0


def test_a_check_counts_in_the_arm_that_is_taken():
    check(loop("int(a[3])", "t = t * 1000 if a[i] != 1 else t - 1"), (HUGE,), is_native=False)


def test_an_arm_reads_nothing_unless_it_is_taken():
    compiled = check(loop("0.0", "if i < 39: t += a[i + 1]"), lambda: [fenced(np.ones(40), at_the_end=True)])
    assert branches(compiled) == 1


@pytest.mark.parametrize("code", "bil")
@pytest.mark.parametrize("divisor", [1, 2, 64])
def test_division_by_a_power_of_two_rounds_down(code, divisor):
    lines = f"for i in range(len(a)): b[i] = int(a[i]) // {divisor} ^ int(a[i]) % {divisor}"
    a = np.tile(edges(code), 4)
    check(from_source("a, b", lines, f"return a // {divisor}, a % {divisor}"), (a, np.zeros(len(a), int)))
