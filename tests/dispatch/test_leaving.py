"""With safepoints forced, a call can leave its graph at any of them, and come back."""

import contextlib
import contextvars
import functools
import itertools
import sys
import types
from unittest import mock

import numpy as np
import pytest

import frametools
from frametools.bytecode.flow import stack_shapes
from tests.backends.llvm.harness import Compiled
from tests.differential import observe
from tests.dispatch import leaving_cases
from tests.dispatch.leaving_cases import CASES
from tests.forcing import at_each_instruction, forced

BACK_ENDS = ["eager", "llvm"]


def arguments():
    return [np.arange(12.0), []]


def time_out():
    raise TimeoutError


def outcome_of(function, around=contextlib.nullcontext):
    """The line that an interrupt comes from is left out."""

    def call(*args):
        try:
            with around():
                return function(*args)
        except Exception as error:
            return type(error), type(error.__context__)

    # Plain Python doesn't leave an `errstate` if the interrupt comes just as it is entered.
    return contextvars.copy_context().run(observe, call, arguments(), "default")


@functools.cache
def plain_outcomes(function):
    """For an interrupt at each instruction."""
    outcomes = []
    for moment in itertools.count():
        numbers = itertools.count()

        def interrupt(moment=moment, numbers=numbers):
            if next(numbers) == moment:
                time_out()

        # Some instructions can never really be interrupted, and leave the current exception set or raise as a
        # generator closes. In a generator of our own, and with no hook, neither reaches the test.
        tracing = functools.partial(at_each_instruction, leaving_cases.__file__, interrupt)
        with mock.patch.object(sys, "unraisablehook", lambda event: None):
            outcomes += (outcome_of(function, tracing) for _ in range(1))
        if next(numbers) <= moment:
            return outcomes


def has_run_as_machine_code(compiled):
    cache = compiled.cache_clear.__self__
    return any(each.coverage and each.coverage.compiled for each in cache.segments + cache.pieces().segments)


@pytest.mark.parametrize("backend", BACK_ENDS)
@pytest.mark.parametrize("name", CASES)
def test_real_bytecode_goes_on_from_any_safepoint(name, backend):
    function, innermost, comes_back = CASES[name]
    compiled, happened = frametools.compile(function, backend=backend), set()
    for options in [{"every": 1}, *({"first": first} for first in (2, 5, 11, 14)), {"every": 3}]:
        with forced(**options) as seen:
            assert outcome_of(compiled) == outcome_of(function), options
        happened |= seen
    assert {f"left {innermost}", "left <listcomp>"} & happened and ("came back" in happened or not comes_back)
    assert compiled.cache_info().breaks == 0 and (backend != "llvm" or has_run_as_machine_code(compiled))


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACK_ENDS)
@pytest.mark.parametrize("name", CASES)
def test_an_exception_at_a_safepoint_is_one_that_plain_python_could_have_had(name, backend):
    function = CASES[name][0]
    compiled, allowed, places = frametools.compile(function, backend=backend), plain_outcomes(function), []
    for first in itertools.count(1):
        with forced(time_out, first=first) as seen:
            outcome = outcome_of(compiled)
        if "acted" not in seen:
            break
        assert outcome in allowed, first
        places.append(allowed.index(outcome))
    assert len(places) >= 10 and places == sorted(places)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_each_safepoint_has_the_stacks_that_its_code_expects(name):
    """Some are hard to leave at, even by force."""
    compiled = Compiled(CASES[name][0])
    outcome_of(compiled.compiled)
    nodes = [node for runner in compiled.runners for node in runner.graph.walk() if node.op == "safepoint"]
    frames = [at for node in nodes for at in node.target.frames]
    assert {len(at.shape.stack) - len(stack_shapes(at.code)[at.offset]) for at in frames} == {0}


LIMIT = 10**6


def until_told(box, table, items, x):
    for step in range(10**9):
        x[0] += 1
        box.count += 1
        if box.stop or step >= table["bound"] or step >= LIMIT or len(items) > 3 or helper():
            return step


def helper():
    return False


CHANGES = {
    "an attribute": lambda box, table, items: setattr(box, "stop", True),
    "a key": lambda box, table, items: table.update(bound=0),
    "a global": lambda box, table, items: globals().update(LIMIT=0),
    "a length": lambda box, table, items: items.extend([0] * 9),
    "a function": lambda box, table, items: globals().update(helper=lambda: True),
}


@pytest.mark.parametrize("backend", BACK_ENDS)
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_seen_and_no_store_is_undone(change, backend, monkeypatch):
    for name in "LIMIT", "helper":
        monkeypatch.setitem(globals(), name, globals()[name])
    box, table, items, x, seen = (
        types.SimpleNamespace(stop=False, count=0),
        {"bound": 10**6},
        [],
        np.zeros(1),
        [],
    )

    def handler():
        seen.append((box.count, x[0]))
        box.count += 1000
        CHANGES[change](box, table, items)

    with forced(handler, first=20):
        step = frametools.compile(until_told, backend=backend)(box, table, items, x)
    ((count, passes),) = seen
    assert count == passes == step > 10 and (box.count, x[0]) == (count + 1001, passes + 1)


@pytest.mark.parametrize("backend", BACK_ENDS)
@pytest.mark.parametrize("change", [list.clear, lambda items: items.extend([7] * 5), list.reverse])
def test_a_list_is_read_as_it_is_now(change, backend):
    def total(items, x):
        for item in items:
            x[0] += 1
            x[1] += item

    items, x = [float(n) for n in range(50)], np.zeros(2)
    expected = items[:]
    passes = []

    def handler():
        passes.append(int(x[0]))
        change(items)

    with forced(handler, first=20):
        frametools.compile(total, backend=backend)(items, x)
    taken = expected[: passes[0]] + items[passes[0] :]
    assert passes[0] > 10 and x.tolist() == [len(taken), sum(taken)]


def test_machine_code_does_not_use_the_memory_of_an_array_that_was_resized():
    def fill(x):
        for i in range(1000):
            x[i % len(x)] += 1

    x = np.zeros(1 << 20)
    with forced(lambda: x.resize(3, refcheck=False), first=500):
        frametools.compile(fill, backend="llvm")(x)
    assert x.sum() in (503, 504)


@pytest.mark.parametrize("backend", BACK_ENDS)
def test_an_iterator_that_something_else_holds_is_left_to_real_bytecode(backend):
    def first_part(x):
        numbers = iter(range(500))
        for number in enumerate(numbers):
            x[0] += 1
            if x[0] == 300:
                break
        return number, next(numbers)

    def handed_over(x, pairs):
        for number in pairs:
            x[0] += 1
            if x[0] == 300:
                break
        return number

    with forced(every=5):
        assert frametools.compile(first_part, backend=backend)(np.zeros(1)) == first_part(np.zeros(1))
        numbers, compiled = iter(range(500)), frametools.compile(handed_over, backend=backend)
        assert (compiled(np.zeros(1), enumerate(numbers)), next(numbers)) == ((299, 299), 300)
