"""Loops with exits, branches on data, state and random numbers: each is captured whole, on every back end."""

import contextlib
import gc
import random
import traceback
import types
import weakref

import numpy as np
import pytest

import frametools
from frametools.backends import eager
from tests.differential import SOME, compare, observe
from tests.tracer.regions.control_flow_cases import CASES, Tank, data

# Every back end is given the same graph, so only the first shows how this interpreter's bytecode is captured.
SLOW_AND_PORTABLE = [pytest.mark.slow, pytest.mark.portable]


@pytest.fixture(
    params=[
        "eager",
        pytest.param("fused", marks=SLOW_AND_PORTABLE),
        pytest.param("llvm", marks=SLOW_AND_PORTABLE),
    ]
)
def backend(request):
    if request.param == "llvm":
        pytest.importorskip("llvmlite")
    return request.param


@pytest.mark.parametrize("name", CASES)
def test_it_is_captured_whole(name, backend):
    """The data takes each function through its other ways out, and through no pass at all."""
    calls = [
        lambda seed=seed, size=size: [data(size, seed)] for size, seed in [(40, 0), (40, 4), (90, 2), (0, 0)]
    ]
    compare(CASES[name], *calls, backend=backend)


@pytest.mark.parametrize("name", CASES)
def test_the_graph_does_not_grow_with_the_data(name):
    few, many = (frametools.trace(CASES[name], data(size)).graph for size in (100, 3000))
    assert len(list(few.walk())) == len(list(many.walk())) < 100
    assert len(few.inputs) == len(many.inputs) <= 2


@pytest.mark.parametrize("name", CASES)
def test_the_printed_module_does_what_the_function_does(name):
    namespace = {}
    exec(frametools.trace(CASES[name], data(40)).to_python(), namespace)
    for seed in 0, 4:
        outcomes = []
        for function in CASES[name], namespace[name]:
            seen = observe(function, [data(40, seed)])
            outcomes.append((seen["arguments"], seen["outcome"][1][:2], seen["output"]))
        assert outcomes[0] == outcomes[1]


def test_state_is_written_back_on_every_way_out(backend):
    def run(tank, totals, x, limit):
        for i in range(len(x) + 1):  # The last pass raises.
            totals["passes"] += 1
            tank.pour(x[i])
            x[i] = tank.level
            if tank.spills == limit:
                return "full"
            if tank.spills > 5:
                break

    def call(size, limit):
        return lambda: [Tank(), {"passes": 0}, data(size), limit]

    compare(run, call(60, 2), call(60, 99), call(20, 99), backend=backend)


def test_an_array_in_an_attribute_is_carried(backend):
    def run(body, steps):
        for _ in range(steps):
            body.speed -= body.place * 0.1
            body.place = body.place + body.speed
            body.time += 0.1

    def call(steps):
        return lambda: [types.SimpleNamespace(place=data(5), speed=data(5, 1), time=0), steps]

    compare(run, call(50), call(30), call(0), backend=backend)


def test_a_long_list_of_numbers_is_one_input(backend):
    def weigh(weights, x):
        return sum_of(weights, x), np.array(weights) @ x

    def sum_of(weights, x):
        total = 0.0
        for weight, value in zip(weights, x):
            total += weight * value
        return total

    compare(
        weigh, lambda: [data(500).tolist(), data(500)], lambda: [data(70).tolist(), data(70)], backend=backend
    )
    assert len(frametools.trace(weigh, data(500).tolist(), data(500)).graph.inputs) == 2


DRAWS = [
    "rng.random() + rng.uniform(1, 2) + rng.integers(9) + rng.integers(-5, 2**40)",
    "rng.normal(i, 2) + rng.standard_normal() + rng.exponential(2) + rng.poisson(3) + rng.gamma(2.0)",
    "rng.random(3).sum() + rng.choice(5) + rng.permutation(4)[0] + rng.binomial(5, 0.5)",
    "np.random.rand() + np.random.randn() + np.random.randint(7) + np.random.normal(1, 2, 3)[0]",
    "random.random() + random.uniform(1, 2) + random.randint(1, 6) + random.expovariate(2)",
    "random.gauss(0, 1) + random.randrange(10)",
    "random.choice([1, -1, 0.5]) + random.choice([(1, 2), (3, 4)])[1]",
    "rng.normal(1, 2, 3) @ rng.uniform(size=3)",
    "rng.standard_normal((2, 2))[1, 0] + rng.exponential(2, i + 1)[i]",
    "np.random.randn(2, 3).sum() + np.random.rand(i % 3).sum() + np.random.uniform(0, 500 - i, size=2)[1]",
    "np.random.default_rng(i).random()",
    "rng.random() if rng.random() < 0.5 else rng.normal(0, 20 - i)",  # It raises in the end.
]


@pytest.mark.parametrize("draw", DRAWS)
def test_random_numbers_have_the_same_stream_and_final_state(draw, backend):
    namespace = {"np": np, "random": random}
    exec(f"def walk(rng, out):\n    for i in range(len(out)):\n        out[i] = {draw}", namespace)
    compiled, seen = frametools.compile(namespace["walk"], backend=backend, fullgraph=True), []
    for function in namespace["walk"], compiled, compiled:
        random.seed(1)
        np.random.seed(2)
        rng = np.random.default_rng(3)
        outcome = observe(function, [rng, np.zeros(700)], "default")
        seen.append((outcome, rng.bit_generator.state, random.getstate(), np.random.randn(3).tolist()))
    assert seen[0] == seen[1] == seen[2]


def test_tracing_draws_nothing():
    rng = np.random.default_rng(0)
    before = rng.bit_generator.state, random.getstate()
    frametools.trace(lambda: rng.random(3) + random.random())
    assert (rng.bit_generator.state, random.getstate()) == before


def test_an_example_that_never_ends_does_not_decide_the_trace():
    def spin(x):
        while x[0] > 0:
            x[1] += 1

    assert [node.op for node in frametools.trace(spin, np.ones(2)).graph.nodes][-1] in ("loop", "branch")


@pytest.mark.parametrize("name", CASES)
def test_a_back_end_gets_the_new_kinds_of_node_only_if_it_asks(name):
    def old(graph, example_inputs):
        assert {node.op for node in graph.walk()} <= {"call", "method", "attribute", "loop", "branch"}
        assert not any(node.op == "branch" for node in graph.nodes)
        assert not any(
            node.is_effect or (node.op == "loop" and node.args[1] is None) for node in graph.walk()
        )
        return eager(graph, example_inputs)

    graphs = 0 if name == "searches_of_generator_expressions" else SOME
    compare(CASES[name], lambda: [data(40)], backend=old, graphs=graphs, breaks=range(7))


DRAWN = {"extremes_of_generator_expressions": data(40) + 1}  # On the usual data it raises.


@pytest.mark.slow
@pytest.mark.portable
@pytest.mark.parametrize("name", CASES)
def test_explain_draws_every_step(name):
    explanation = frametools.explain(
        frametools.compile(CASES[name], backend="eager"), DRAWN.get(name, data(40, 4))
    )
    (graph,) = explanation.graphs
    page, kinds = explanation.to_html(), {node.op for node in graph.walk()}
    assert page.count('class="leader"') >= sum(not node.regions for node in graph.walk())
    assert all(f'class="region {kind}"' in page for kind in kinds & {"loop", "errstate"})
    assert ("branch" in kinds) == ('class="region branch"' in page or 'class="region else"' in page)
    assert ('class="exit"' in page) == bool(kinds & {"exit", "raise"})


def test_a_recursive_function_keeps_its_cells_and_defaults():
    def paths_under(decorate):
        calls, weight = 0, 3

        @decorate
        def paths(n, step=1, *, leaf=2):
            nonlocal calls
            calls += 1
            return leaf * weight if n < 2 else paths(n - step) + paths(n - 2)

        return [paths(14), paths(14, 2, leaf=5), paths(15), calls]

    assert paths_under(frametools.compile) == paths_under(lambda function: function)


def test_a_recursive_function_ends_up_calling_itself_directly():
    @frametools.compile(backend="eager")  # Under `auto`, the call at which it does depends on the time.
    def fibonacci(n):
        if n == 0:
            depths.append(sum(frame.name == "compiled" for frame in traceback.extract_stack()))
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    depths = []
    assert [fibonacci(12), fibonacci(12)] == [144, 144]
    assert depths[-1] == 1


@pytest.mark.parametrize("name", CASES)
def test_tracing_keeps_no_argument_alive(name):
    compiled, x = frametools.compile(CASES[name], backend="eager"), data(40, 4)
    gc.disable()
    try:
        with contextlib.suppress(Exception):
            compiled(x)
        reference, x = weakref.ref(x), None
        assert reference() is None and compiled.cache_info().graphs
    finally:
        gc.enable()


def test_a_generator_goes_on_from_where_a_search_stopped(backend):
    def search(x):
        large = (value > 7 for value in x)
        return any(large), sum(large)

    compare(search, lambda: [data(40)], backend=backend, graphs=0, breaks=3)


def test_a_step_that_becomes_zero_raises(backend):
    def stride(x, step):
        for i in range(3, 90, step):
            x[i] += 1

    compare(stride, *(lambda step=step: [data(90), step] for step in (5, 0, 2, 0)), backend=backend)


def test_stop_iteration_in_a_generator_expression_becomes_a_runtime_error():
    def checked(value):
        if value > 8.5:
            raise StopIteration
        return value

    compare(lambda x: sum(checked(value) for value in x), lambda: [data(400)], graphs=0, breaks=2)


def test_short_loops_that_multiply_up_are_not_all_unrolled(backend):
    def contract(a, out):
        for i in range(6):
            for j in range(8):
                for k in range(4):
                    for shift in range(3):
                        if j - shift >= 0:
                            out[i, j] += a[i, j - shift] @ a[k, j].T

    def arguments():
        return [data((6, 8, 3, 3)), np.zeros((6, 8, 3, 3))]

    compare(contract, arguments, backend=backend)
    assert len(list(frametools.trace(contract, *arguments()).graph.walk())) < 300


def test_a_loop_that_ends_early_is_not_tried_out_on_a_late_pass():
    def refine(x):
        for size in range(1, 10**12):
            if np.ones(size) @ x[:size] > 20:
                return size

    compare(refine, lambda: [data(40)])


def test_a_loop_that_ends_a_segment_does_not_when_it_is_inside_a_region(backend):
    def rounds(x):
        count = 0
        while count < 30 and (any(each > 99 for each in x) or count < 11):
            count += 1
            for i in range(len(x)):
                if x[i] > 99:
                    return None
        else:
            x[0] = count
        return x

    compare(rounds, lambda: [data(40)], backend=backend)
