"""Compiled code beside other threads: what is atomic in plain Python stays so."""

import array
import collections
import contextlib
import decimal
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import frametools
from frametools.backends import eager
from tests.differential import compare
from tests.processes import HAS_GIL

X = np.linspace(0, 1, 20_000)  # large enough for NumPy to let go of the GIL


def on_four_threads(*calls, times=100):
    barrier, interval = threading.Barrier(4), sys.getswitchinterval()

    def work(number):
        barrier.wait(60)
        for _ in range(times):
            calls[number % len(calls)]()

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("fullgraph", [False, True])
@pytest.mark.parametrize("beside_plain", [False, True])
def test_each_job_is_taken_once(fullgraph, beside_plain):
    def work(jobs, done, x):
        job = jobs.popleft()
        done.append((job, np.sin(x).sum()))

    compiled = frametools.compile(work, fullgraph=fullgraph)
    compiled(collections.deque([0]), [], X)
    jobs, done = collections.deque(range(400)), []
    versions = [compiled, work] if beside_plain else [compiled]
    on_four_threads(*(lambda version=version: version(jobs, done, X) for version in versions))
    assert sorted(job for job, _ in done) == list(range(400))
    assert compiled.cache_info().graphs


@pytest.mark.parametrize("lock", [threading.Lock(), threading.Semaphore(), contextlib.nullcontext()])
def test_no_count_is_lost(lock):
    is_locked = not isinstance(lock, contextlib.nullcontext)
    if not (is_locked or HAS_GIL):
        pytest.skip("without the GIL, `+=` isn't atomic in plain Python")

    def count(st, x):
        st["n"] += 1
        return np.sin(x).sum()

    def count_under_a_lock(st, x):
        with lock:
            before = st["n"]
            total = np.sin(x).sum()
            st["n"] = before + 1
        return total

    compiled, st = frametools.compile(count_under_a_lock if is_locked else count), {"n": 0}
    on_four_threads(lambda: compiled(st, X))
    assert st == {"n": 400} and compiled.cache_info().graphs


class Slotted:
    __slots__ = ("n",)


def shared_state():
    slotted, cell = Slotted(), types.CellType(0)
    slotted.n = 0
    return types.SimpleNamespace(
        n=0,
        table={"n": 0, "money": decimal.Decimal(0), "total": np.float64(0)},
        counts=collections.defaultdict(int),
        items=[0],
        stack=[1, 2, 3],
        queue=collections.deque([1, 2, 3]),
        seen=set(),
        slotted=slotted,
        cell=cell,
        raw=array.array("i", [0]),
        cent=decimal.Decimal("0.01"),
    )


UPDATES = [
    "s.n += 1; got = None",
    "s.table['n'] += 1; got = None",
    "got = s.table['n']; s.table['n'] = got + 1",
    "s.table['money'] += s.cent; got = None",
    "s.table['total'] += total; got = None",
    "s.counts['a'] += 1; got = None",
    "s.items[0] += 1; got = None",
    "s.slotted.n += 1; got = None",
    "s.cell.cell_contents += 1; got = None",
    "s.raw[0] += 1; got = None",
    "got = s.stack.pop()",
    "got = s.stack.pop(0)",
    "got = s.queue.popleft() if s.queue else None",
    "s.stack.insert(0, me); got = None",
    "s.queue.rotate(); got = None",
    "got = s.table.setdefault('owner', me)",
    "got = s.table.pop('n', None)",
    "got = s.table.popitem()",
    "got = 1 in s.seen; s.seen.add(1)",
    "s.items.append(me); got = len(s.items)",
    "s.table[me] = True; got = s.table.get(1 - me, False)",  # the core of Dekker's lock
    "got = bump(s)",
]


def bump(s):
    s.n += 1
    return 1


@pytest.mark.parametrize("update", UPDATES)
@pytest.mark.parametrize("is_first", [True, False])
def test_another_call_in_the_middle_of_the_graph(update, is_first):
    """The back end lets a rival call run at the worst moment. One of the two must seem to come first."""
    lines = [update, "total = np.sin(x).sum()"]
    source = "def f(s, x, me, total):\n    {}\n    {}\n    return got".format(
        *lines[:: 1 if is_first else -1]
    )
    exec(source, namespace := {"np": np, "bump": bump})
    f, rivals = namespace["f"], []

    def interrupting(graph, examples):
        run, has_arrays = eager(graph, examples), any(node.target is np.sin for node in graph.nodes)

        def interrupted(*inputs):
            while has_arrays and rivals:
                rivals.pop()()
            return run(*inputs)

        return interrupted

    def outcome(s, got):
        parts = {**vars(s), "slotted": s.slotted.n, "cell": s.cell.cell_contents}
        return parts, got

    def call(version, s, got, me):
        got[me] = version(s, X, me, np.float64(1))

    allowed = []
    for order in ((0, 1), (1, 0)):
        s, got = shared_state(), {}
        for me in order:
            call(f, s, got, me)
        allowed.append(outcome(s, got))
    compiled = frametools.compile(f, backend=interrupting)
    for _ in range(2):
        s, got = shared_state(), {}
        rivals.append(lambda: call(f, s, got, 1))
        call(compiled, s, got, 0)
        assert not rivals, "the array work was not captured"
        assert outcome(s, got) in allowed


@pytest.mark.skipif(not HAS_GIL, reason="without the GIL, a swap isn't atomic in plain Python")
def test_a_swap_loses_no_item():
    def swap(items, i, j, x):
        items[i], items[j] = items[j], items[i]
        return np.sin(x).sum()

    def swap_attributes(s, x):
        s.a, s.b = s.b + 1, s.a
        return np.sin(x).sum()

    swap, swap_attributes = frametools.compile(swap), frametools.compile(swap_attributes)
    items, s = [object() for _ in range(3)], types.SimpleNamespace(a=0, b=0)
    before = set(items)
    on_four_threads(lambda: swap(items, 0, 1, X), lambda: swap(items, 1, 2, X))
    on_four_threads(lambda: swap_attributes(s, X))
    assert set(items) == before and (s.a, s.b) == (200, 200)
    assert swap.cache_info().graphs and swap_attributes.cache_info().graphs


@pytest.mark.parametrize("kind", [list, collections.deque, dict])
def test_a_container_is_read_in_one_step(kind):
    """A trace function changes every item before each line of the segment, as another thread might."""
    shared = {"a": object(), "b": object()} if kind is dict else kind([object(), object()])
    compiled, changes = frametools.compile(lambda items: items.copy(), fullgraph=True), []

    def meddle(frame, event, arg):
        changes.append(new := object())
        for key in "ab" if kind is dict else (0, 1):
            shared[key] = new
        return meddle

    compiled(shared)
    previous = sys.gettrace()
    sys.settrace(meddle)
    try:
        copy = compiled(shared)
    finally:
        sys.settrace(previous)
    first, second = copy.values() if kind is dict else copy
    assert first is second and len(changes) > 5 and compiled.cache_info().hits == 1


def test_a_split_is_no_break():
    def step(x, st, log):
        st["t"] += 1
        log.append(st["t"])
        for i in range(100):
            x = x * st["rate"] + i
        return x

    compare(step, lambda: (np.ones(3), {"t": 0, "rate": 0.5}, []), graphs=1, fullgraph=True)
    explanation = frametools.explain(step, np.ones(3), {"t": 0, "rate": 0.5}, [])
    line = step.__code__.co_firstlineno + 1
    assert f"split at line {line} for threads and signal handlers" in str(explanation)
