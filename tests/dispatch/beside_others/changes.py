"""What a handler or another thread changes is seen."""

import contextlib
import functools
import threading
import time
import types

import numpy as np

from tests.dispatch.beside_others.harness import (
    ENDLESS,
    check,
    compiled,
    from_a_thread,
    signalled,
    wait_for_a_graph,
)

LIMIT = ENDLESS


def take_a_step(w):
    w += 1
    return w[0] < 0


@check
def what_is_no_data_ends_a_loop_too():
    @compiled
    def wait(w, job, notes):
        for _ in range(ENDLESS):
            if "stop" in notes or hasattr(job, "stop") or job.state is Stopped:
                break
            w += 1

    @compiled
    def step(w):
        for _ in range(ENDLESS):
            if take_a_step(w):
                break

    for change in (
        lambda: notes.update(stop=1),
        lambda: setattr(job, "stop", 1),
        lambda: setattr(job, "state", Stopped),
    ):
        job, notes = types.SimpleNamespace(state=Running), {}
        with signalled(change):
            wait(np.zeros(3), job, notes)
    before = take_a_step
    with signalled(lambda: globals().update(take_a_step=len)):
        step(np.zeros(3))
    globals().update(take_a_step=before)


class Running:
    __slots__ = ()

    def is_done(self):
        return False


class Stopped(Running):
    __slots__ = ()

    def is_done(self):
        return True


@check
def another_class_ends_a_loop():
    def by_a_method(w, job):
        for _ in range(ENDLESS):
            if job.is_done():
                break
            w += 1

    def by_its_type(w, job):
        for _ in range(ENDLESS):
            if isinstance(job, Stopped):
                break
            w += 1

    for function in map(compiled, [by_a_method, by_its_type]):
        with signalled(functools.partial(setattr, job := Running(), "__class__", Stopped)):
            function(w := np.zeros(3), job)
        assert w[0] > 0


@check
def an_array_that_is_reshaped_in_place_stays_the_same_object():
    @compiled
    def count(w, job):
        while job.is_running:
            w += 1
        return w

    def reshape():
        w.resize(2, 2, refcheck=False)  # The size is the same, so the memory stays.
        job.is_running = False

    w, job = np.zeros(4), types.SimpleNamespace(is_running=True)
    with signalled(reshape):
        assert count(w, job) is w


@check
def a_loop_over_a_list_ends_when_that_is_cleared():
    @compiled
    def total(items, w):
        while w[1] < 1:
            for item in items:
                w[0] += item
            w[1] += len(w) - 2 + (not items)

    with signalled((items := [1.5] * 100_000).clear):
        total(items, w := np.zeros(2))
    assert w[0] > 0 and w[1] == 1


@check
def a_loop_heeds_numpys_settings():
    @compiled
    def divide(w):
        for _ in range(ENDLESS):
            w[0] = 1 / w[1]

    for change, error in (
        (lambda: np.seterr(divide="raise"), FloatingPointError),
        (lambda: w.setflags(write=False), ValueError),
    ):
        w = np.zeros(2)
        with np.errstate(divide="ignore"), contextlib.suppress(error), signalled(change):
            divide(w)


@check
def a_flag_an_event_and_a_bound_end_a_loop():
    @compiled
    def settle(w, job):
        while w[0] > -5 and job.state == "running":
            w -= 1e-12 * np.sin(w)

    @compiled
    def spin(w, job):
        while job.state == "running":
            w += 1

    @compiled
    def until_set(w, cancelled):
        for step in range(ENDLESS):
            if cancelled.is_set():
                return step
            w -= 1e-12 * np.sin(w)

    @compiled
    def count(w):
        steps = 0
        while steps < LIMIT:
            steps += 1
            w[0] += 1
        return steps

    for changed_by in from_a_thread, signalled:
        for function in settle, spin:
            job = types.SimpleNamespace(state="running")
            with changed_by(functools.partial(setattr, job, "state", "cancelled")):
                function(np.ones(100), job)
        with changed_by((cancelled := threading.Event()).set):
            assert until_set(np.ones(100), cancelled) > 0
        with changed_by(lambda: globals().update(LIMIT=0)):
            assert count(w := np.zeros(1)) == w[0] > 0
        globals().update(LIMIT=ENDLESS)


@check
def a_loop_is_compiled_again_after_a_change():
    @compiled
    def descend(w, config):
        while not config.is_done:
            w -= config.rate * np.sin(w)

    config = types.SimpleNamespace(rate=1e-12, is_done=False)

    def change_twice():
        config.rate = 2e-12
        time.sleep(0.05)
        wait_for_a_graph()
        config.is_done = True

    with from_a_thread(change_twice):
        descend(np.ones(10), config)


@check
def a_change_during_a_long_operation_is_seen_after_it():
    @compiled
    def scaled(job, x):
        total = np.sort(x / 0).size
        return total * job.scale

    @compiled
    def scaled_in_a_gap(job, x):
        y = x / 0
        scale = job.scale
        try:
            return y.size * scale
        finally:
            job.is_done = True

    def change(*_):
        job.scale = 3
        time.sleep(0.005)

    for function in scaled, scaled_in_a_gap:
        job = types.SimpleNamespace(scale=2)
        with np.errstate(divide="call", call=change):
            assert function(job, np.ones(10_000)) == 30_000
