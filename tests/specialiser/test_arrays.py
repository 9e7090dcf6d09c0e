"""A loop with both Python's containers and NumPy's arrays gets fast forms for both."""

import collections

import numpy as np
import pytest

import frametools
from tests.processes import HAS_GIL
from tests.specialiser.checking import general_forms, specialised


def distances(neighbours, weights, found, queue):
    order = []
    queue.append(0)
    while queue:
        node = queue.popleft()
        order.append(found[node])
        for other in neighbours[node]:
            if found[other] < 0:
                found[other] = found[node] + weights[node, other % 2]
                queue.append(other)
    return order


def graph(n=20):
    neighbours = [[(i + 1) % n, i * 7 % n] for i in range(n)]
    found = np.array([0.0] + [-1.0] * (n - 1))
    return neighbours, np.arange(2.0 * n).reshape(n, 2), found, collections.deque()


def histogram(values, counts, names):
    table = {}
    for i in range(len(values)):
        counts[values[i] % 3] += 1
        table[names[i % 2]] = table.get(names[i % 2], 0) + int(values[i])
    return table


def samples(dtype=np.int32):
    return np.arange(40, dtype=dtype)[::-2], np.zeros(3, np.uint8), ["even", "odd"]


def iterated(values, out):
    for x in values:
        if x > 2:
            out.append(x * values.shape[0])
    return out


def outcome(function, args):
    try:
        return repr((function(*args), args))
    except (IndexError, ValueError) as error:
        return repr((error, args))


@pytest.mark.parametrize(
    ("function", "make"), [(distances, graph), (histogram, samples), (iterated, lambda: (np.arange(9.0), []))]
)
def test_elements_and_containers_are_both_fast(function, make):
    with specialised(function, *make()) as (compiled, seen):
        assert outcome(compiled, make()) == outcome(function, make())
    assert "left" not in seen
    if HAS_GIL:  # Without it, another thread could reshape the array.
        assert general_forms(compiled) == []


def read_only():
    values, counts, names = samples()
    counts.flags.writeable = False
    return values, counts, names


def test_other_arrays_than_were_observed():
    makers = [
        lambda: samples(np.int8),
        lambda: samples(">i4"),
        lambda: samples(float),
        lambda: (samples()[0], np.zeros(2, np.uint8), "ab"),
        lambda: (samples()[0], np.zeros((3, 2), np.uint8), "ab"),
        read_only,
    ]
    with specialised(histogram, *samples()) as (compiled, _):
        for make in makers:
            assert outcome(compiled, make()) == outcome(histogram, make())


@pytest.mark.slow
def test_a_mixed_loop_comes_to_the_specialiser_unforced():
    neighbours, weights, start, queue = graph(20_000)
    expected, compiled = distances(neighbours, weights, start.copy(), queue), frametools.compile(distances)
    handover = compiled.cache_clear.__self__.handover
    for _ in range(300):
        assert compiled(neighbours, weights, start.copy(), queue) == expected
        if handover.specialising and handover.specialising.spells.programs:
            break
    assert handover.specialising.spells.programs
    for _ in range(3):
        assert compiled(neighbours, weights, start.copy(), queue) == expected
    if HAS_GIL:
        assert handover.is_in_force and general_forms(compiled) == []
    else:  # The elements are general, so the code loses and is given up.
        assert not handover.is_in_force and "has no fast form" in handover.refusal
