"""A warning names the line that it names in plain Python, however the compiled function ends up running."""

import functools
import logging
import os
import pickle
import sys
import types
import warnings

import numpy as np
import pytest

import frametools
from frametools.payoff import MOST_RETRACES
from tests.differential import compare


def places(function, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function(*args)
    return [(each.filename, each.lineno) for each in caught]


def deprecated(items):
    doubled = [item * 2 for item in items]
    warnings.warn("old", DeprecationWarning, stacklevel=2)
    return doubled


def test_a_function_that_is_handed_over():
    pytest.importorskip("llvmlite")
    compiled = frametools.compile(deprecated)
    for size in 0, 1000, 1000:
        assert places(compiled, [1] * size) == places(deprecated, []) != []
    assert compiled.cache_clear.__self__.handover.is_in_force


def test_past_the_budget():
    compiled = frametools.compile(deprecated, "fused")
    for size in range(2 * MOST_RETRACES):
        assert places(compiled, [np.ones(1)] * size) == places(deprecated, []) != []
    assert compiled.cache_info().breaks == 2  # the warning, and the limit


def in_a_handler():
    try:
        int("")
    except ValueError:
        warnings.warn("old", stacklevel=2)


def far_up():
    warnings.warn("old", stacklevel=4)


def skipping():
    warnings.warn("old", skip_file_prefixes=(os.path.dirname(np.__file__),))


class Callable:
    def __call__(self):
        warnings.warn("old", stacklevel=2)


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (in_a_handler, ()),
        (lambda: (lambda: far_up())(), ()),
        (lambda: functools.partial(warnings.warn, "old", stacklevel=2)(), ()),
        (np.log, (0.0,)),
        (Callable(), ()),
        pytest.param(
            skipping, (), marks=pytest.mark.skipif(sys.version_info < (3, 12), reason="new in 3.12")
        ),
    ],
)
def test_the_callers_line(function, args):
    compiled = frametools.compile(function)
    assert places(compiled, *args) == places(compiled, *args) == places(function, *args) != []


def test_a_function_of_numpys():
    assert places(frametools.compile(np.tri), 2.5) == places(np.tri, 2.5)


def test_a_warning_from_inside_a_graph():
    def backend(graph, examples):
        return lambda x: (warnings.warn("old", stacklevel=2) or x,)

    compiled = frametools.compile(lambda x: +x, backend)
    assert places(compiled, np.ones(1)) == places(deprecated, [])


def test_logging_counts_frames_alike(caplog):
    def f():
        logging.getLogger("app").warning("old", stacklevel=2)

    for version in (f, frametools.compile(f)):
        version()
    plain, ours = ((record.pathname, record.lineno) for record in caplog.records)
    assert ours == plain


@frametools.compile
@functools.cache
def cached(value):
    return value


def test_a_callable_that_simply_runs_still_binds_pickles_and_inlines():
    holder = type("Holder", (), {"method": cached})()
    assert holder.method() is holder and pickle.loads(pickle.dumps(cached)) is cached
    sine = frametools.compile(np.sin)
    compare(lambda x: sine(x) + 1, lambda: (np.ones(2),), graphs=1, fullgraph=True)


def divides_and_looks(x, seen):
    y = 1 / x
    return len(seen), y


def divides_in_a_loop(x, seen):
    for index in range(len(x)):
        seen.index = index
        x[index] = 1 / x[index]


@pytest.mark.parametrize("backend", ["auto", "eager", "llvm"])
@pytest.mark.parametrize("way", ["list", "showwarning", "errstate"])
def test_a_function_sees_what_its_warning_has_changed(backend, way):
    compiled = frametools.compile(divides_and_looks, backend=backend)
    assert compiled(np.ones(3), [])[0] == 0
    with warnings.catch_warnings(record=True) as log, np.errstate():
        warnings.simplefilter("always")
        seen = log if way == "list" else []
        if way == "showwarning":
            warnings.showwarning = lambda *args: seen.append(args)
        if way == "errstate":
            np.seterr(divide="call"), np.seterrcall(lambda *args: seen.append(args))
        assert compiled(np.zeros(3), seen)[0] == 1


def test_a_hook_finds_machine_code_at_the_pass_that_warns():
    compiled, seen = frametools.compile(divides_in_a_loop, backend="llvm"), types.SimpleNamespace(index=0)
    passes = []
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = lambda *args: passes.append(seen.index)
        compiled(np.arange(3000.0) % 1000 - 7, seen)
    assert passes == [7, 1007, 2007] and compiled.cache_clear.__self__.segments[0].coverage.compiled


def divides_and_overflows(x):
    total = 0.0
    for index in range(len(x)):
        total += min(1 / x[index], 5.0)
        x[index : index + 2] = np.minimum(np.exp(x[index : index + 2]), 900)
    return total


@pytest.mark.parametrize("backend", ["auto", "eager", "llvm"])
def test_a_filter_that_shows_repeats_gets_each_warning_in_its_order(backend):
    compiled = frametools.compile(divides_and_overflows, backend=backend)
    x = np.where(np.arange(3000) % 500 == 0, 800.0, -800.0)
    expected = places(divides_and_overflows, x.copy())
    assert places(compiled, x.copy()) == expected and len(expected) > len(set(expected)) == 2
    assert backend != "llvm" or compiled.cache_clear.__self__.segments[0].coverage.compiled
