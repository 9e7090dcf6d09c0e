"""What happens around a compiled function: interrupts, patched builtins, dropped generators."""

import contextlib
import functools
import gc
import itertools
import os
import signal
import sys
import threading
import traceback
import weakref
from unittest import mock

import numpy as np
import pytest

import frametools
from tests.differential import compare
from tests.processes import output_of


def interrupt_at_random():
    """Prints how often the lock stayed held. The loop never ends, so the interrupt finds the block open."""

    def job(lock, arm):
        with lock:
            arm()
            while True:
                for _ in range(3):
                    os.getpid()

    compiled, held = frametools.compile(job), 0
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for trial in range(200):
        lock, delay = threading.Lock(), 0.0002 + trial * 3e-6 if trial else 1
        with contextlib.suppress(KeyboardInterrupt):
            compiled(lock, functools.partial(signal.setitimer, signal.ITIMER_REAL, delay))
        held += lock.locked()
    print(held)


def interrupt_after_a_block():
    """The jump back must not find the handler of a block that is over."""

    def job(items, lock):
        for item in items:
            if item:
                with lock:
                    signal.setitimer(signal.ITIMER_REAL, 0.2 * bool(locals()))

    signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        frametools.compile(job)(itertools.chain([1], itertools.repeat(0)), threading.Lock())
    except KeyboardInterrupt:
        print(0)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
@pytest.mark.parametrize("program", ["interrupt_at_random", "interrupt_after_a_block"])
@pytest.mark.slow
def test_an_interrupt_reaches_the_open_blocks_and_no_others(program):
    assert output_of("-c", f"from {__name__} import {program}; {program}()") == "0\n"


@pytest.mark.parametrize(
    "f", [lambda: sys._getframe(1), lambda depth=1: sys._getframe(depth), lambda: sys._getframe().f_back]
)
def test_a_function_that_looks_at_its_caller_finds_it(f):
    assert frametools.compile(f)() is sys._getframe()


def test_a_function_that_looks_at_its_own_frame_is_still_captured():
    compare(lambda x: (x + 1, sys._getframe().f_lineno), lambda: (np.ones(1),), graphs=1, breaks=1)


def lower_the_recursion_limit():
    """Prints the headrooms at which the function gave a wrong result or failed to restore the limit."""

    def f(x, limit):
        before = sys.getrecursionlimit()
        try:
            sys.setrecursionlimit(limit)
            return [x + 1, os.getpid() > 0]
        finally:
            sys.setrecursionlimit(before)

    depth = len(traceback.extract_stack())
    for headroom in range(12, 60):
        if frametools.compile(f)(1, depth + headroom) != [2, True] or sys.getrecursionlimit() != 1000:
            print(headroom)


@pytest.mark.slow
def test_a_function_may_lower_the_recursion_limit():
    assert output_of("-c", f"from {__name__} import lower_the_recursion_limit as run; run()") == ""


def test_a_caller_may_replace_a_builtin():
    compiled = frametools.compile(lambda x: (len(x), int))
    assert compiled("ab") == (2, int)
    with mock.patch("builtins.int", "patched"), mock.patch("builtins.len", lambda x: -1):
        result = compiled("ab")
    assert result == (-1, "patched") and compiled("ab") == (2, int)


def test_a_suspended_generator_is_closed_when_numpy_raises():
    def numbers(log):
        try:
            yield from (0, 1)
        finally:
            log.append("closed")

    def f(x, index, log):
        for _ in numbers(log):
            x[index]

    compare(f, *(lambda i=i: (np.ones(2), np.array([i]), []) for i in (0, 9)))


def test_a_generator_that_delegates_to_a_hostile_iterator_is_left_to_python():
    class Hostile:
        __iter__ = lambda self: self
        __next__ = lambda self: 1

    def delegating():
        yield from Hostile()

    def f():
        Hostile.__getattr__ = lambda self, name: 1 / 0
        generator = delegating()
        next(generator)
        try:
            generator.throw(KeyError)
        finally:
            del Hostile.__getattr__  # or closing the generator would fail too

    compare(f, graphs=0, breaks=3)


def test_the_items_of_a_dropped_list_die_with_it():
    class Noisy:
        pass

    def f(log):
        Noisy.__del__ = lambda self: log.append("died")
        several = [Noisy(), Noisy()]
        del several
        return len(log)

    compare(f, lambda: ([],), graphs=0, breaks=2)


def test_an_exception_passes_through_a_generator_based_context_manager():
    @contextlib.contextmanager
    def swallowing(log):
        try:
            yield
        except KeyError as error:
            log.append(error.args)

    def f(log):
        with swallowing(log):
            raise KeyError(1)

    compare(f, lambda: ([],), fullgraph=True)


def test_an_f_string_does_not_call_the_operators_of_a_part():
    class Text(str):
        __add__ = __radd__ = lambda self, other: "added"

    class Formatted:
        def __format__(self, spec):
            return Text("text")

    compare(lambda value, n: f"{value}{n}", *(lambda n=n: (Formatted(), n) for n in range(3)))


@pytest.mark.parametrize("fullgraph", [False, True])
def test_a_refusal_keeps_no_argument_alive(fullgraph):
    def f(x, log):
        for i in range(20):
            log.append(x + i)
        os.getpid()

    x = np.ones(2)
    watch = weakref.ref(x)
    gc.disable()
    try:
        with contextlib.suppress(frametools.GraphBreak):
            frametools.compile(f, fullgraph=fullgraph)(x, [])
        del x
        assert watch() is None
    finally:
        gc.enable()


def _zipped(x):
    return [a + b for a, b in zip([x, x], [x, x], strict=False)]


def _caught(x):
    try:
        os.stat("")
    except OSError as error:
        x = x + error.errno
    return x * 2


@pytest.mark.parametrize("function", [_zipped, _caught])
def test_an_exception_that_was_handled_keeps_no_callers_value_alive(function):
    """A traceback leads to every caller's frame. `zip` ends with an exception too."""

    def caller(value):
        compiled(np.ones(2))
        return weakref.ref(value)

    compiled = frametools.compile(function)
    gc.disable()
    try:
        assert [caller(np.ones(2))() for _ in range(2)] == [None, None]
    finally:
        gc.enable()
