"""Every operator and dunder, over pairs of values, against plain Python."""

import itertools
import operator

import pytest

from frametools.trackers.core.operators import BINARY, COMPARISONS, INPLACE, ROUTES, UNARY
from tests.trackers.harness import Tally, maker
from tests.trackers.samples import BUILTIN_VALUES, NAMES, USER_VALUES

OPERATORS = [op.function for op in (BINARY | INPLACE | COMPARISONS).values()]
OPERATORS += [operator.getitem, operator.delitem, operator.contains, isinstance]
BUILTINS = [op.function for op in UNARY.values()]
BUILTINS += [
    operator.not_,
    bool,
    list,
    tuple,
    set,
    dict,
    sorted,
    sum,
    min,
    any,
    iter,
    reversed,
    callable,
    type,
]
BUILTIN_PAIRS = list(itertools.product(BUILTIN_VALUES, repeat=2))
USER_PAIRS = [
    pair
    for pair in itertools.product(
        [*USER_VALUES, "3", "'a%s'", "[3, 1]", "(1, [2])", "{3, 1}", "{0: 1}"], repeat=2
    )
    if set(pair) & set(USER_VALUES)
]


def compare(tally, label, action, traced, rows):
    """Single values go both ways; pairs take turns at having sources."""
    for index, row in enumerate(rows, len(label)):
        for sourced in (True, False) if len(row) == 1 else (index % 2 == 0,):
            tally.compare(f"{label}{row} {sourced=}", action, traced, maker(NAMES, *row), sourced)


def compare_calls(functions, rows):
    tally = Tally()
    for function in functions:

        def traced(tx, *args, function=function):
            return tx.build(function).call_function(tx, args, {})

        compare(tally, function.__name__, function, traced, rows)
    return tally


@pytest.mark.portable
@pytest.mark.slow
def test_operators_on_builtin_types():
    compare_calls(OPERATORS, BUILTIN_PAIRS).check(most_breaks=0.05)


@pytest.mark.portable
@pytest.mark.slow
def test_operators_on_other_types():
    compare_calls(OPERATORS, USER_PAIRS[::3]).check(most_breaks=0.15)


@pytest.mark.slow
@pytest.mark.parametrize(("values", "most_breaks"), [(BUILTIN_VALUES, 0.05), (USER_VALUES, 0.15)])
def test_functions_of_one_value(values, most_breaks):
    compare_calls(BUILTINS, [(value,) for value in values]).check(most_breaks)


@pytest.mark.slow
@pytest.mark.portable
def test_dunders_with_any_number_of_arguments():
    tally = Tally()
    for name in ROUTES:

        def action(value, *args, name=name):
            return getattr(value, name)(*args)

        def traced(tx, value, *args, name=name):
            return value.call_method(tx, name, args, {})

        rows = [(value, *rest) for value in BUILTIN_VALUES for rest in ((), ("1",), (value,), ("0", "[]"))]
        compare(tally, name, action, traced, rows)
    tally.check(most_breaks=0.05)
