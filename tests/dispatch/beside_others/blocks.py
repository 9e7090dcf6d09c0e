"""No `except`, `finally` or `with` is skipped, at whatever moment a signal comes."""

import contextlib
import itertools
import signal
import sys
import threading
import time
import types

import numpy as np

from tests.dispatch.beside_others import harness
from tests.dispatch.beside_others.harness import (
    ENDLESS,
    check,
    compiled,
    is_in_a_graph,
    runs_machine_code,
)


@check
def a_second_signal_loses_no_block():
    @compiled
    def guarded(w, marks):
        try:
            for _ in range(ENDLESS):
                w += 1
        finally:
            marks[0] = w[0]

    def handler(number, frame):
        if fired or is_in_a_graph(frame):
            fired.append(number)
            signal.setitimer(signal.ITIMER_REAL, gap if len(fired) == 1 else 0)
            raise TimeoutError

    signal.signal(signal.SIGALRM, handler)
    for gap in np.geomspace(1e-5, 2e-3, 250):
        w, marks, fired = np.zeros(4), [0], []
        try:
            with contextlib.suppress(TimeoutError):
                signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
                guarded(w, marks)
            for _ in range(0 if len(fired) > 1 else ENDLESS):  # A tick that was already due makes a third.
                time.sleep(0.0001)
        except TimeoutError:
            pass
        assert marks[0] == w[0], gap


def flagged(job, w, passes):
    job.is_busy = True
    try:
        for index in range(passes):
            w[index % 3] += 1
    finally:
        job.is_busy = False


def locked(job, w, passes):
    for _ in range(2):
        with job.lock:
            for index in range(passes):
                w[index % 3] += 1


def caught(job, w, passes):
    job.is_busy = True
    try:
        for index in range(passes):
            w[index % 3] += 1
        job.is_busy = False
    except TimeoutError:
        job.is_busy = False


def nested(job, w, passes):
    with contextlib.suppress(KeyError):
        for index in range(passes):
            w[index % 3] += 1
        job.depth[0] += 1
        try:
            w[0] += np.sin(w).sum()
        finally:
            job.depth[0] -= 1


def done_or_failed(job, w, passes):
    try:
        for index in range(passes):
            w[index % 3] += 1
        job.outcomes[0] += 1
    except TimeoutError:
        job.outcomes[0] += 1


@check
def a_signal_at_any_moment_of_a_short_call_skips_no_block():
    """Most of these come too late for a poll, or while the call is on its way in or out."""

    def handler(number, frame):
        found.append(is_in_a_graph(frame))
        raise TimeoutError

    signal.signal(signal.SIGALRM, handler)
    passes = 100_000 if runs_machine_code() else 1000
    # From 3.14, plain Python looks for signals after `__enter__`, outside the block.
    locking = [locked] if sys.version_info < (3, 14) else []
    for function in map(compiled, [flagged, caught, nested, done_or_failed, *locking]):
        # Every other call has no timer, so that `auto` finds that machine code pays.
        found, delays = (
            [],
            itertools.cycle(each for delay in np.geomspace(2e-6, 1e-3, 50) for each in (0, delay)),
        )
        while len(found) < 400 or sum(found) < 20:
            job = types.SimpleNamespace(
                is_busy=False, lock=threading.Lock(), depth=np.zeros(1), outcomes=np.zeros(1)
            )
            with contextlib.suppress(TimeoutError):
                try:
                    signal.setitimer(signal.ITIMER_REAL, next(delays))
                    # If the calls have been too short to poll, later ones are longer.
                    function(job, np.zeros(3), passes * (1 + len(found) // 400))
                finally:
                    signal.setitimer(signal.ITIMER_REAL, 0)
            assert not job.is_busy and not job.lock.locked(), function
            assert job.depth[0] == 0 and job.outcomes[0] <= 1, function


@check
def a_signal_while_it_is_compiled_skips_no_block():
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for delay in np.geomspace(1e-3, 0.03, 12):
        function, job = compiled(flagged), types.SimpleNamespace(is_busy=False)
        with contextlib.suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, delay)
            function(job, np.zeros(3), ENDLESS)
        assert not job.is_busy, delay


def staged(job, x):
    stage = "before"
    y = x + 1
    try:
        stage = "sorting"
        for _ in range(3):
            y = np.sort(y * 0.5)
    except TimeoutError:
        job.is_busy = stage != "sorting"


def counted_inside(job, x):
    y = x + 1
    try:
        y = y * 3
        job.depth += 1
        np.sort(y)
    finally:
        job.depth -= 1


def marked_before(job, x):
    job.is_busy = True
    y = x + 1
    job.depth += 1
    try:
        np.sort(y)
    finally:
        job.is_busy = False
        job.depth -= 1


@check
def a_timeout_in_a_long_operation_waits_for_the_first_call_of_a_block():
    def handler(number, frame):
        found.append(is_in_a_graph(frame))
        raise TimeoutError

    x = np.random.default_rng(0).random(100_000)
    signal.signal(signal.SIGALRM, handler)
    for function in map(compiled, [staged, counted_inside, marked_before]):
        found, delays = [], itertools.cycle([0, 0, *np.geomspace(1e-5, 2e-3, 100)])
        # `auto` rightly finds that machine code gains nothing on one sort.
        while len(found) < 100 or (sum(found) < 5 and harness.backend != "auto"):
            job = types.SimpleNamespace(is_busy=False, depth=0)
            with contextlib.suppress(TimeoutError):
                try:
                    signal.setitimer(signal.ITIMER_REAL, next(delays))
                    function(job, x)
                finally:
                    signal.setitimer(signal.ITIMER_REAL, 0)
            assert not job.is_busy and job.depth == 0, (function, job)
