"""Loops over ranges become regions; other long loops end a segment."""

import dataclasses
import math

import numpy as np
import pytest

import frametools
from frametools.graph import Branch, Loop
from tests.differential import compare


def triangular(a, n):
    total = 0
    for i in range(n):
        for j in range(i):
            total += a[i, j]
        a[i, :i] *= 0.5
    return total, i


def swapping(a, n):
    old, new = a.copy(), np.zeros_like(a)
    for _ in range(n):
        new[1:-1] = (old[2:] + old[:-2]) / 2
        old, new = new, old
    return old


def carried_tuple(a, n):
    state = a[0], (a[1], 0.0)
    for step in range(n - 1, -1, -1):
        x, (v, t) = state
        state = x + v * 0.1, (v - x * step, t + 0.1)
    return state


def changing_shape(a, n):
    rows = a[:1]
    for i in range(n):
        rows = np.concatenate([rows, a[i : i + 1] * 2])
    return rows, len(rows)


def set_in_the_loop(a, n):
    for i in range(n):
        last = a[i] * 2
    else:
        a[0] = -1
    return last


def _clamp(value, limit):
    if value > limit:
        return limit
    return value


def branching(a, n):
    hits = 0
    for i in range(n):
        for j in range(n):
            if i == j:
                continue
            if a[i, j] > 200 or j % 3 == 0:
                hits += 1
            else:
                a[i, j] = _clamp(a[i, j] / (i - j), 5.0)
    return hits


def over_rows(a, n):
    total = a[0] * 0
    for row in a[:n]:
        total = total + row * row
    return total


KERNELS = [over_rows, triangular, swapping, carried_tuple, changing_shape, set_in_the_loop, branching]


def grid(n):
    return lambda: (np.arange(900.0).reshape(30, 30), n)


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_kernel_is_one_graph_whatever_its_trip_count(kernel):
    sizes = [len(list(frametools.trace(kernel, *grid(n)()).graph.walk())) for n in (20, 30)]
    assert sizes[0] == sizes[1] < 100
    compare(kernel, grid(20), grid(30), grid(12), grid(25), graphs=2)


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_loop_may_make_no_pass(kernel):
    compare(kernel, grid(20), grid(30), grid(0), grid(1), breaks=0)


def test_a_branch_in_a_loop_is_a_region():
    kinds = {type(node) for node in frametools.trace(branching, *grid(20)()).graph.walk()}
    assert {Loop, Branch} <= kinds


def test_tracing_does_not_run_the_passes():
    def f(x, n):
        for _ in range(n):
            x = x * 0.5 + 1
        return x

    assert [type(node) for node in frametools.trace(f, np.ones(3), 10**15).graph.nodes] == [Loop]


def test_an_error_in_a_late_pass_leaves_the_earlier_writes():
    def f(a, n):
        for i in range(n):
            a[i] = i

    compare(f, lambda: (np.zeros(30), 30), lambda: (np.zeros(30), 40))


@dataclasses.dataclass
class Spring:
    stiffness: float
    steps: int


def test_a_loop_of_plain_numbers():
    def f(spring):
        x, v = 1.0, 0
        for i in range(spring.steps):
            v -= spring.stiffness * math.sin(x) / (i + 1)
            x += max(v, -0.5)
        return x, v

    compare(f, lambda: (Spring(0.1, 1000),), lambda: (Spring(0.2, 500),), graphs=2)
    assert not frametools.trace(f, Spring(0.1, 100)).graph.nodes  # short enough to fold


def test_a_loop_with_python_effects_is_unrolled_if_it_is_short():
    def f(x, log):
        for i in range(20):
            x = x + i
            log.append(x)
        return x

    compare(f, lambda: (np.ones(2), []), graphs=1)


def _logging_loop(x, n, log):
    for i in range(n):
        x = x + i
        log.append(x)
    return x


def _while_loop(x, n, log):
    while n > 0:
        x, n = x + 1, n - 1
    return x


def _early_exit(x, n, log):
    for i in range(n):
        x = x + 1
        if i == n - 5:
            break
    return x


@pytest.mark.slow
@pytest.mark.parametrize("f", [_logging_loop, _while_loop, _early_exit])
def test_for_a_back_end_of_level_1_a_loop_with_exits_or_effects_compiles_its_body_a_few_times(f):
    def of_level_1(graph, example_inputs):
        assert {node.op for node in graph.walk()} <= {"call", "method", "attribute", "loop", "branch"}
        assert not any(node.is_effect for node in graph.walk())
        return frametools.backends.eager(graph, example_inputs)

    counts = [
        compare(f, lambda: (np.ones(2), n, []), breaks=1, backend=of_level_1).cache_info().graphs
        for n in (400, 900)
    ]
    assert 0 < counts[0] == counts[1] <= 5


def test_a_long_loop_with_no_array_work_runs_for_real_and_capture_goes_on():
    def f(x, words):
        y, lengths = x + 1, {}
        for word in words:
            lengths[word] = len(word)
        return y * len(lengths)

    compare(f, lambda: (np.ones(2), [str(i) for i in range(1000)]), graphs=2, breaks=1)


def test_a_value_from_a_region_can_be_unrolled_into_a_constant_for_fullgraph():
    def f():
        total = 0
        for i in range(300):
            total += i
        return "big" if total > 10 else "small"

    compare(f, fullgraph=True)
