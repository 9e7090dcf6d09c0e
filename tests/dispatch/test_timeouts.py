"""An ordinary exception from a signal handler is not the traced code's error, and not a bug of ours."""

import contextlib
import ctypes
import faulthandler
import functools
import itertools
import mmap
import signal
import sys
import threading
import types
import warnings

import numpy as np
import pytest

import frametools
from frametools.backends import eager
from frametools.guards.shelter import sheltered
from frametools.tracer import interpreter
from tests.processes import output_of

pytestmark = pytest.mark.skipif(not hasattr(signal, "SIGUSR1"), reason="needs a spare signal")


def time_out(signum, frame):
    raise TimeoutError


def forgetting_its_arguments(signum, frame):
    del signum, frame
    raise TimeoutError


def only_once(*args):
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    raise TimeoutError


class Timer:
    def expire(self, why, signum, frame):
        raise TimeoutError(why)


@pytest.fixture(autouse=True)
def restore_the_handler():
    previous = signal.signal(signal.SIGUSR1, time_out)
    yield
    signal.signal(signal.SIGUSR1, previous)


def call_with_a_signal(moment, function, *args, expected=TimeoutError):
    """Sends the signal as the `moment`th C function returns. Says if it was sent, and if it came out.

    A real timer would leave to chance which moments are tried.
    """
    returns, previous, sent = itertools.count(), sys.getprofile(), []

    def profile(frame, event, arg):
        if event == "c_return" and frame.f_code is not here and next(returns) == moment:
            sent.append(True)
            signal.raise_signal(signal.SIGUSR1)

    here = sys._getframe().f_code
    sys.setprofile(profile)
    try:
        function(*args)
    except expected:
        return bool(sent), True
    finally:
        sys.setprofile(previous)
    return bool(sent), False


def work(x, names, log):
    try:
        log.append(sorted(names, key=str.upper))
        return np.sum(np.sin(x)), "-".join(names)
    except ValueError:
        return None


def arguments():
    return np.ones(3), ["b", "A"], []


@pytest.mark.parametrize("stride", [401, pytest.param(37, marks=[pytest.mark.slow, pytest.mark.portable])])
def test_at_any_moment_of_tracing(stride, monkeypatch):
    monkeypatch.delenv("FRAMETOOLS_STRICT", raising=False)
    monkeypatch.setattr(sys, "unraisablehook", (unraisable := []).append)
    expected = frametools.compile(work)(*arguments())
    for moment in itertools.count(0, stride):
        compiled = frametools.compile(work)
        with warnings.catch_warnings(action="error"):
            was_sent, came_out = call_with_a_signal(moment, compiled, *arguments())
        assert came_out == was_sent or unraisable.pop().exc_type is TimeoutError
        assert compiled(*arguments()) == expected and compiled.cache_info()[2:] == (1, 0)
        if not was_sent:
            break
    assert moment > 3 * stride


def batches(job):
    try:
        for job.made in range(1, 40):
            yield job.made
    finally:
        job.is_closed = True


def train(job, w):
    try:
        for _ in batches(job):
            w += 1
    except TimeoutError:
        return job.is_closed
    return job.is_closed


@pytest.mark.slow
@pytest.mark.parametrize("stride", [3989, pytest.param(997, marks=pytest.mark.portable)])
def test_a_generator_is_closed_before_the_except_block_runs(stride):
    outcomes = set()
    for moment in itertools.count(0, stride):
        compiled = frametools.compile(train, backend="eager")
        job, results = types.SimpleNamespace(made=0, is_closed=False), []
        was_sent, _ = call_with_a_signal(moment, lambda: results.append(compiled(job, np.zeros(3))))
        if not was_sent:
            break
        outcomes.update(results if job.made else ())
    assert outcomes == {True}


class Cancelled(Exception):
    pass


@pytest.mark.parametrize("kind", [TimeoutError, Cancelled])
@pytest.mark.parametrize(
    ("table", "key", "backend", "x"),
    [(interpreter.HANDLERS, "binary", "auto", 1), (vars(mmap), "mmap", "fused", np.ones(3))],
)
def test_an_exception_that_a_thread_sends_is_no_bug_of_ours(kind, table, key, backend, x, monkeypatch):
    def send(*args, **kwargs):
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(threading.get_ident()), ctypes.py_object(kind)
        )
        while True:
            pass

    monkeypatch.delenv("FRAMETOOLS_STRICT")
    monkeypatch.setitem(table, key, send)
    with pytest.raises(kind):
        frametools.compile(lambda x: x + 1, backend)(x)


def test_at_any_moment_of_a_cached_call():
    compiled = frametools.compile(work)
    compiled(*arguments())
    outcomes = [call_with_a_signal(moment, compiled, *arguments()) for moment in range(50)]
    assert set(outcomes) == {(True, True), (False, False)} and compiled.cache_info().misses == 1


def signalling(graph, examples):
    run = eager(graph, examples)
    return lambda *inputs: (graph.nodes and signal.raise_signal(signal.SIGUSR1)) or run(*inputs)


@pytest.mark.parametrize(
    "handler", [time_out, forgetting_its_arguments, only_once, functools.partial(Timer().expire, "late")]
)
def test_in_a_graph_it_reaches_the_open_blocks(handler):
    def limited(x, log):
        try:
            signal.signal(signal.SIGUSR1, handler)
            return np.sin(x)
        except TimeoutError:
            return "too slow"
        finally:
            log.append("disarmed")

    log = []
    assert str(frametools.compile(limited, signalling)(np.ones(1), log)) == "too slow" and log == ["disarmed"]


def scale(x, by=2):
    return x * by


class Slotted:
    __slots__ = ("unset",)


def probing(x, slotted, pair):
    return [scale(x=n) for n in (x, x)], hasattr(slotted, "unset"), pair[0] + 0.0, sorted({"a": 1})


@pytest.mark.parametrize(
    "cls", [TypeError, AttributeError, KeyError, StopIteration, NotImplementedError, RecursionError]
)
@pytest.mark.parametrize(("is_cached", "stride"), [(False, 397), (True, 1)])
def test_no_class_of_exception_is_taken_for_an_answer(cls, is_cached, stride):
    def handler(signum, frame):
        raise cls("from the handler")

    signal.signal(signal.SIGUSR1, handler)
    compiled, args = frametools.compile(probing), (1, Slotted(), (0.0,))
    for moment in itertools.count(0, stride):
        compiled.cache_clear()
        if is_cached:
            compiled(*args)
        was_sent, came_out = call_with_a_signal(moment, compiled, *args, expected=cls)
        assert came_out == was_sent and signal.getsignal(signal.SIGUSR1) is handler
        assert compiled(*args) == probing(*args) and compiled.cache_info()[2:] == (1, 0)
        if not was_sent:
            break
    assert moment > 3 * stride


def test_work_that_catches_everything_loses_nothing():
    @sheltered
    def careless():
        try:
            signal.raise_signal(signal.SIGUSR1)
        except BaseException:
            return "caught"

    with pytest.raises(TimeoutError) as caught:
        careless()
    assert caught.value.__context__ is None


def test_a_handler_gets_and_sets_the_programs_own_handlers():
    seen = []

    def first(signum, frame):
        seen.extend([signal.getsignal(signum), signal.signal(signum, time_out)])

    @sheltered
    def twice():
        signal.raise_signal(signal.SIGUSR1)
        with contextlib.suppress(TimeoutError):
            signal.raise_signal(signal.SIGUSR1)
        seen.append("went on")

    signal.signal(signal.SIGUSR1, first)
    with pytest.raises(TimeoutError):
        twice()
    assert seen == [first, first] and signal.getsignal(signal.SIGUSR1) is time_out


def test_tracing_leaves_a_handler_of_c_code_in_place(tmp_path):
    with open(tmp_path / "stack", "w") as file:
        faulthandler.register(signal.SIGUSR1, file)
        try:
            frametools.compile(scale)(1)
            signal.raise_signal(signal.SIGUSR1)
        finally:
            faulthandler.unregister(signal.SIGUSR1)
    assert "most recent call first" in (tmp_path / "stack").read_text()


IN_EACH_IMPORT = """
import os, signal, sys, numpy as np, frametools
def total(a):
    s = 0.0
    for x in a:
        s += x
    return s
def time_out(signum, frame):
    sent.append(signum)
    raise TimeoutError
def profile(frame, event, arg):
    if event == "c_return" and arg is os.stat and "importlib" in frame.f_code.co_filename:
        sys.setprofile(None)
        signal.raise_signal(signal.SIGUSR1)
signal.signal(signal.SIGUSR1, time_out)
compiled, sent, caught = frametools.compile(total, "llvm"), [], 0
while caught == len(sent):
    try:
        sys.setprofile(profile)
        result = compiled(np.ones(50))
        break
    except TimeoutError:
        caught += 1
print(result, caught == len(sent) > 1)
"""


@pytest.mark.slow
def test_our_lazy_imports_lose_nothing():
    pytest.importorskip("llvmlite")
    assert output_of("-c", IN_EACH_IMPORT) == "50.0 True\n"
