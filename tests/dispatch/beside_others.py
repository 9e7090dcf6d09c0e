"""Long loops beside real signals and threads: python -m tests.dispatch.beside_others BACKEND

Each check waits until it finds the loop inside its graph, which under `auto` and `llvm` means in machine
code. So none depends on how fast the machine is, and none passes by running as plain Python. Some never end
if they fail.
"""

import collections
import contextlib
import ctypes
import faulthandler
import functools
import itertools
import operator
import random
import signal
import sys
import threading
import time
import traceback
import types

import numpy as np

import frametools
from frametools import backends
from frametools.machine.runtime.executable import Executable
from frametools.tracer.interpreter import WRAPPER_CODES
from tests.processes import HAS_GIL

ENDLESS = 10**12
CHECKS = {}
SIGHTINGS = []  # whether the main thread was in a graph, for each time that another asked
backend = "auto"
LIMIT = ENDLESS


def check(function):
    CHECKS[function.__name__] = function
    return function


def compiled(function, **options):
    return frametools.compile(function, backend=backend, **options)


def is_in_a_graph(frame):
    """`eager` and `fused` may leave a loop to real bytecode, so any of its frames will do for them."""
    codes = [each.f_code for each, _ in traceback.walk_stack(frame)]
    if backend in ("auto", "llvm"):
        return Executable.run.__code__ in codes
    inside = list(itertools.takewhile(lambda code: code not in WRAPPER_CODES, codes))
    names = {code.co_name for code in inside if code.co_filename == __file__}
    return len(inside) < len(codes) and bool(names) and "handler" not in names


@contextlib.contextmanager
def signalled(action, after=3, every=0.002):
    """Has a signal handler call `action`, once it has found the graph running so many times."""
    found = itertools.count(1)

    def handler(number, frame):
        if is_in_a_graph(frame) and next(found) == after:
            action()

    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, every, every)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def wait_for_a_graph():
    """On 3.14t, walking the stack of a thread that is running can crash. So the main one is asked to look."""
    SIGHTINGS.clear()
    while True not in SIGHTINGS:
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        time.sleep(0.002)


@contextlib.contextmanager
def from_a_thread(action):
    def handler(number, frame):
        SIGHTINGS.append(is_in_a_graph(frame))

    def wait_and_act():
        wait_for_a_graph()
        time.sleep(0.01)
        action()

    signal.signal(signal.SIGUSR1, handler)
    (thread := threading.Thread(target=wait_and_act)).start()
    yield
    thread.join()


def raising(kind):
    def action():
        raise kind

    return action


def on_threads(function, calls):
    threads = [threading.Thread(target=function, args=args) for args in calls]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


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

    if backend == "llvm":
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
    passes = 100_000 if backend in ("auto", "llvm") else 1000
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
                    function(job, np.zeros(3), passes)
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


def take_a_step(w):
    w += 1
    return w[0] < 0


@check
def what_is_no_data_ends_a_loop_too():
    class Running: ...

    class Stopped: ...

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
def another_thread_sees_stores_in_their_order():
    @compiled
    def count(job, w):
        while job.is_running:
            job.steps += 1
            w[0] += 1

    def look():
        gaps.extend(w.item(0) - job.steps for _ in range(20_000))
        job.is_running = False

    job, w, gaps = types.SimpleNamespace(steps=0, is_running=True), np.zeros(1, int), []
    with from_a_thread(look):
        count(job, w)
    assert max(gaps) <= 0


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
def threads_lose_no_update():
    if not HAS_GIL:
        return  # Plain Python loses them too.

    @compiled
    def tally(counts, data, stats):
        for k in data:
            counts[k] += 1
            stats.seen += 1

    size = 1_500_000 if backend in ("auto", "llvm") else 40_000
    data, counts = np.random.default_rng(0).integers(0, 4, size), np.zeros(4, int)
    tally(np.zeros(4, int), data, stats := types.SimpleNamespace(seen=0))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    on_threads(tally, [(counts, data, stats)] * 4)
    sys.setswitchinterval(interval)
    assert (counts.sum(), stats.seen) == (4 * size, 5 * size)


@check
def a_thread_from_c_shares_the_generators():
    @compiled
    def walk(n):
        total = 0.0
        for _ in range(n):
            total += np.random.random() + random.random()
        return total

    @ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
    def draw(_):
        while not done:
            drawn["numpy"].append(len(np.random.random(10_000)))
            drawn["python"].append(int(random.random() < 1))

    size = 200_000 if backend in ("auto", "llvm") else 2_000
    walk(size), walk(size + 1)
    done, drawn, libc, thread = [], collections.defaultdict(list), ctypes.CDLL(None), ctypes.c_ulong()
    np.random.seed(0), random.seed(0)
    libc.pthread_create(ctypes.byref(thread), None, draw, None)
    while len(drawn["python"]) < 40:
        walk(size), drawn["numpy"].append(size), drawn["python"].append(size)
    done.append(True), libc.pthread_join(thread, None)
    twin, python_twin = np.random.RandomState(0), random.Random(0)
    for count in drawn["numpy"]:
        twin.random_sample(count)
    for count in drawn["python"]:
        python_twin.getrandbits(64 * count)
    assert (np.random.random(), random.random()) == (twin.random(), python_twin.random())


@check
def a_write_is_seen_while_the_next_operation_runs():
    @compiled
    def warns(job, x):
        job.state = "running"
        return x / 0

    job, seen = types.SimpleNamespace(state="queued"), []
    with np.errstate(divide="call", call=lambda *_: seen.append(job.state)):
        warns(job, np.ones(3))
    assert seen == ["running"]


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
        found = []
        for delay in 0, 0, *np.geomspace(1e-5, 2e-3, 100):
            job = types.SimpleNamespace(is_busy=False, depth=0)
            with contextlib.suppress(TimeoutError):
                try:
                    signal.setitimer(signal.ITIMER_REAL, delay)
                    function(job, x)
                finally:
                    signal.setitimer(signal.ITIMER_REAL, 0)
            assert not job.is_busy and job.depth == 0, (function, job)
        assert found


def holds_the_gil(function, x):
    """Whether the loop stands still while this thread sleeps with the GIL."""
    (thread := threading.Thread(target=function, args=(x,))).start()
    while not x[1]:
        time.sleep(0.001)
    read, sleep, moved = (
        functools.partial(x.item, 1),
        functools.partial(ctypes.PyDLL(None).usleep, 2000),
        False,
    )
    for _ in range(20):
        time.sleep(0.001)
        before, _, after = map(operator.call, [read, sleep, read])  # No thread switch can come between these.
        moved |= before != after
    x[0] = 1
    thread.join()
    return not moved


@check
def only_nogil_lets_a_scalar_loop_run_beside_python():
    def spin(x):
        for _ in range(ENDLESS):
            x[1] += 1
            x[2 + x[1] % 2] += 1
            if x[0]:
                break

    if HAS_GIL and backend in ("auto", "llvm"):
        assert holds_the_gil(compiled(spin), np.zeros(4, int))
        assert any(not holds_the_gil(compiled(spin, nogil=True), np.zeros(4, int)) for _ in range(50))


if __name__ == "__main__":
    backend = sys.argv[1]
    for name, function in CHECKS.items():
        faulthandler.dump_traceback_later(100, exit=True)
        function()
        print(name, flush=True)
