"""Recursion goes as deep as in plain Python, and no deeper."""

import sys
import threading

import pytest

import frametools
from tests.specialiser.checking import fast_functions, result_in_child, specialised
from tests.specialiser.forcing import forced

pytestmark = pytest.mark.slow

DEEP = 500_000
OWN_FRAMES = 10  # Those between the wrapper and the function count against the limit.


def descend(n, reached):
    reached[0] += 1
    return 0 if n == 0 else descend(n - 1, reached) + 1


def ping(n, reached):
    reached[0] += 1
    return 0 if n == 0 else pong(n - 1, reached) + 1


def pong(n, reached):
    reached[0] += 1
    return 0 if n == 0 else ping(n - 1, reached) + 1


def repeatedly(function, n, reached, times=1):
    total = 0
    for _ in range(times):
        total += function(n, reached)
    return total


def depth_of_error(caller, function):
    reached = [0]
    with pytest.raises(RecursionError):
        caller(function, -1, reached)
    return reached[0]


def depths_of_errors():
    found = []
    for function in (descend, ping):
        with specialised(repeatedly, function, 5, [0], 2) as (compiled, _):
            found.append([depth_of_error(each, function) for each in (repeatedly, compiled)])
        assert function.__name__ in fast_functions(compiled)
    return found


def deep_results(depth):
    found = []
    sys.setrecursionlimit(1_000_000)
    with specialised(repeatedly, descend, 5, [0], 2) as (compiled, seen):

        def run():
            seen.clear()
            found.append([compiled(descend, depth, [0]), "compiled" in seen])

        run()
        threading.stack_size(256 * 1024)
        thread = threading.Thread(target=run)
        thread.start()
        thread.join()
    assert "descend" in fast_functions(compiled)
    return found


def decorated_result(depth):
    """The function calls itself through its own wrapper."""
    global descend

    sys.setrecursionlimit(1_000_000)
    with forced(level=0) as seen:
        descend = frametools.compile(descend)
        for _ in range(3):
            descend(50, [0])
        seen.clear()
        try:
            return [descend(depth, [0]), "compiled" in seen]
        except RecursionError:  # Its traceback would take minutes to print.
            return "RecursionError"


def all_results():
    return {"errors": depths_of_errors(), "deep": deep_results(DEEP), "decorated": decorated_result(DEEP)}


@pytest.fixture(scope="module")
def results():
    return result_in_child(all_results)


def test_the_error_comes_at_the_same_depth(results):
    direct, mutual = results["errors"]
    for plain, compiled in (direct, mutual):
        assert plain - OWN_FRAMES <= compiled <= plain


def test_half_a_million_calls_deep_also_on_a_small_stack(results):
    assert results["deep"] == [[DEEP, True]] * 2


def test_a_decorated_function_goes_as_deep(results):
    assert results["decorated"] == [DEEP, True]
