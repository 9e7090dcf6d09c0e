"""A handler's exception is raised in a long loop, and no effect is lost or repeated."""

import contextlib
import functools
import types

import numpy as np

import frametools
from frametools import backends
from tests.dispatch.beside_others import harness
from tests.dispatch.beside_others.harness import ENDLESS, check, compiled, raising, signalled


@check
def an_interrupt_loses_and_repeats_no_item():
    @compiled
    def trajectory(arrays, pairs, rng):
        x = np.zeros(3)
        for step in range(ENDLESS):
            x = x + 1
            arrays.append(x)
            pairs.append((step, rng.random()))

    for trial in range(12):
        arrays, pairs, rng = [], [], np.random.default_rng(0)
        with (
            contextlib.suppress(KeyboardInterrupt),
            signalled(raising(KeyboardInterrupt), every=0.0005 + trial / 7000),
        ):
            trajectory(arrays, pairs, rng)
        *draws, following, one_later = np.random.default_rng(0).random(len(pairs) + 2).tolist()
        assert [x[0] for x in arrays] == list(range(1, len(arrays) + 1)) and len(arrays) - len(pairs) in (
            0,
            1,
        )
        assert pairs == list(enumerate(draws)) and rng.random() in (following, one_later)


@check
def except_returns_the_work_so_far():
    @compiled
    def train(w):
        step = 0
        try:
            for step in range(ENDLESS):
                w = w + 1
        except (KeyboardInterrupt, TimeoutError):
            pass
        return step, w[0]

    for kind in KeyboardInterrupt, TimeoutError:
        with signalled(raising(kind)):
            step, weight = train(np.zeros(4))
        assert step > 0 and weight - step in (0, 1)


@check
def a_loop_in_a_block_may_write_to_objects():
    @compiled
    def run(job, w, losses):
        try:
            while not job.is_cancelled:
                w += 1
                losses.append(w[0])
                job.step += 1
        except KeyboardInterrupt:
            return job.step

    job, w, losses = types.SimpleNamespace(is_cancelled=False, step=0), np.zeros(3), []
    with signalled(raising(KeyboardInterrupt)):
        step = run(job, w, losses)
    assert 0 < step == job.step <= len(losses) <= w[0] <= step + 1
    assert losses == list(range(1, len(losses) + 1))


@check
def an_interrupt_ends_the_errstate_around_a_loop():
    @compiled
    def run(w):
        with np.errstate(all="ignore"):
            for _ in range(ENDLESS):
                w += 1

    before = np.geterr()
    for _ in range(20):
        with contextlib.suppress(KeyboardInterrupt), signalled(raising(KeyboardInterrupt), after=2):
            run(np.zeros(3))
        assert np.geterr() == before


@check
def each_block_runs_in_callers_too():
    def inner(w, log):
        steps = 0
        try:
            while w[0] >= 0:
                w += 1
                steps += 1
        finally:
            log.append(("inner", steps))

    class Noting:
        def __enter__(self):
            pass

        def __exit__(self, kind, *_):
            log.append(kind)

    @compiled
    def outer(w, log):
        with Noting():
            inner(w, log)

    w, log = np.zeros(4), []
    with contextlib.suppress(TimeoutError), signalled(raising(TimeoutError)):
        outer(w, log)
    assert log in ([("inner", w[0] - late), TimeoutError] for late in (0, 1)) and w[0] > 0, (log, w)


class Simulation:
    def __init__(self):
        self.is_running = True

    @property
    def length(self):
        steps = 0
        while self.is_running:
            steps += 1
        return steps

    def __getitem__(self, w):
        for _ in range(ENDLESS):
            w += 1


@check
def a_loop_in_a_special_method_is_stopped_too():
    @compiled
    def measure(simulation):
        return simulation.length

    @compiled
    def advance(simulation, w):
        w[1] += 1
        return simulation[w]

    with signalled(functools.partial(setattr, simulation := Simulation(), "is_running", False)):
        measure(simulation)
    with contextlib.suppress(TimeoutError), signalled(raising(TimeoutError)):
        advance(simulation, w := np.zeros(4))
    assert w[1] - 1 == w[0] > 0


@check
def a_back_end_that_wraps_llvm_can_be_interrupted():
    def count(w):
        for _ in range(ENDLESS):
            w += 1

    if harness.backend == "llvm":
        wrapped = frametools.compile(count, backend=lambda graph, examples: backends.llvm(graph, examples))
        with contextlib.suppress(TimeoutError), signalled(raising(TimeoutError)):
            wrapped(w := np.zeros(4))
        assert 0 < w[0] < ENDLESS


@check
def a_handler_sees_one_moment_and_nothing_follows_it():
    class Model:
        __slots__ = ("previous", "step", "w")

    @compiled
    def train(model, totals):
        for _ in range(ENDLESS):
            model.previous = model.w * 1
            model.w += 1
            model.step += 1
            totals["steps"] += 1

    def look():
        return model.previous[0], model.w[0], model.step, totals["steps"]

    def checkpoint():
        seen.append(look())
        raise SystemExit

    for trial in range(8):
        model, totals, seen = Model(), {"steps": 0}, []
        model.previous, model.w, model.step = np.zeros(50), np.zeros(50), 0
        with contextlib.suppress(SystemExit), signalled(checkpoint, after=3 + trial):
            train(model, totals)
        n = seen[0][-1]
        moments = [(n - 1, n, n, n), (n, n, n, n), (n, n + 1, n, n), (n, n + 1, n + 1, n)]
        assert seen == [look()] and seen[0] in moments and n > 0
