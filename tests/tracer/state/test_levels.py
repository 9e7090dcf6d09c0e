"""A back end is given only the nodes that it asks for, and the others are breaks that say so."""

import random
import types

import numpy as np
import pytest

import frametools
from frametools.backends import eager
from tests.differential import SOME, compare


def of_level_1(graph, examples):
    return eager(graph, examples)


def branches(x):
    if x[0] > 0:
        x = x + 1
    return x


def exits(x):
    for i in range(len(x)):
        if x[i] > 100:
            break
    return i


def check(value):
    if value < 0:
        raise ValueError("negative")


def raises(x):
    for i in range(len(x)):
        check(x[i])


def sets_errstate(x):
    with np.errstate(all="ignore"):
        return 1 / x


def appends(x):
    items = []
    for i in range(len(x)):
        items.append(x[i])
    return items


def draws(x):
    return x + np.random.default_rng(1).random()


def draws_from_the_module(x):
    random.seed(1)
    return x + random.random()


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (branches, "a branch outside a loop"),
        (exits, "an exit from a loop"),
        (raises, "a `raise`"),
        (sets_errstate, "errstate"),
        (appends, "an effect"),
        (draws, "a random generator"),
        (draws_from_the_module, "a random generator"),
    ],
)
def test_a_node_of_level_2_is_a_break(function, words):
    def call():
        return [np.arange(300.0)]

    compare(function, call, breaks=0)
    compiled = compare(function, call, backend=of_level_1, breaks=SOME)
    causes = [each for each in frametools.explain(compiled, *call()).breaks if words in each.context]
    assert causes and "graph_level" in causes[0].hints[0]


def test_a_short_loop_that_would_need_such_a_node_is_unrolled():
    def halve(x):
        passes = 0
        while passes < 20:
            x, passes = x / 2, passes + 1
        return x

    compare(halve, lambda: [np.ones(3)], backend=of_level_1, graphs=1, fullgraph=True)


def test_writes_that_cannot_be_nodes_cost_one_break_between_them():
    def update(box, x):
        box.a, box.b, box.c = 1, 2, 3
        x[0] = x[1] / x[2]

    def call():
        return [types.SimpleNamespace(), np.ones(3)]

    compare(update, call, breaks=0)
    compare(update, call, backend=of_level_1, breaks=1)


def counts_in_a_dict(x):
    seen = {"passes": 0}
    for _ in range(20):
        x = x + 1
        seen["passes"] += 1
    return x / seen["passes"] if seen["passes"] else x


def counts_in_a_cell(x):
    passes = 0

    def count():
        nonlocal passes
        passes += 1

    for _ in range(20):
        x = x + 1
        count()
    return x.repeat(passes).reshape(passes, -1), {passes: 0}


def counts_heavy_work(x):
    passes = 0
    for _ in range(8):
        for _ in range(8):
            x, passes = x * 0.5 + 1, passes + 1
    return x if passes > 3 else -x


def counts_after_a_long_loop(x):
    for _ in range(10_000):
        x = x * 0.5 + 1
    total = 0
    for weight in (1.0,) * 40:
        x, total = x + weight, total + weight
    return counts_in_a_dict(x / total if total else x)


@pytest.mark.parametrize("fullgraph", [False, True])
@pytest.mark.parametrize(
    "function", [counts_in_a_dict, counts_in_a_cell, counts_heavy_work, counts_after_a_long_loop]
)
def test_short_loops_are_unrolled_if_that_saves_a_branch_on_data(function, fullgraph):
    compare(function, lambda: [np.ones(3)], backend=of_level_1, graphs=1, fullgraph=fullgraph)


def test_they_stay_regions_if_it_does_not():
    def run(x):
        for _ in range(20):
            x = x + 1
        return branches(x)

    compiled = compare(run, lambda: [np.ones(3)], backend=of_level_1, breaks=1)
    assert [node.op for node in frametools.explain(compiled, np.ones(3)).graphs[0].nodes] == ["loop"]


def test_it_is_given_no_list_and_makes_no_generator():
    kinds = set()

    def noting(graph, examples):
        kinds.update(node.info.type for node in [*graph.inputs, *graph.walk()] if node.info)
        return eager(graph, examples)

    def run(x, weights):
        return draws(x + np.array(weights))

    compare(run, lambda: [np.ones(40), [1.0] * 40], backend=noting, breaks=SOME)
    assert np.ndarray in kinds and kinds.isdisjoint({list, np.random.Generator})
