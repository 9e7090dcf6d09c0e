"""An ordinary exception from a signal handler is not the traced code's error, and not a bug of ours."""

import functools
import itertools
import signal
import sys
import warnings

import numpy as np
import pytest

import frametools
from frametools.backends import eager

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


def call_with_a_signal(moment, function, *args):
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
    except TimeoutError:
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


@pytest.mark.parametrize("stride", [401, pytest.param(37, marks=pytest.mark.slow)])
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
    assert moment > 2 * stride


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
