"""A copy that calls itself directly gives what the function does, whatever the form of its calls."""

import pytest

from frametools.bytecode.recursion import calling_itself, copy_calling_itself

CALLS = [
    "f(n - 1) + f(n - 2, 5)",
    "f(f(n - 2) % 2, k + 1)",
    "f(n - 1 if n % 2 else n - 2)",
    "f(n - 1, k or 7)",
    "f(n - 1, k=2) + f(n=n - 2) + f()",
    "f(*[n - 1]) + f(n - 2, **{'k': 1})",
    "f(len([each for each in range(n - 1)]))",
    "f(n - 1, [1 // each for each in (n - 3,)][0])",
    "f(n - 1, 2, 3)",
    "f(n - 1) + f.helper(*[n])",
]


def outcome(function):
    try:
        return function(6)
    except (TypeError, ZeroDivisionError) as error:
        return repr(error)


@pytest.mark.parametrize("calls", CALLS)
def test_each_form_of_call(calls):
    scope = {}
    exec(f"def f(n=0, k=0):\n    if n < 2:\n        return n + k\n    return {calls}", scope)
    function = scope["f"]
    function.helper = abs
    assert calling_itself(function.__code__) is not None
    copy = copy_calling_itself(function, function.__code__)
    # The later calls run specialised instructions.
    assert [outcome(copy) for _ in range(30)] == [outcome(function)] * 30
