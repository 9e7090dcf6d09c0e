import operator
import traceback
import tracemalloc
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import frametools
from frametools.graph import Graph, Node
from frametools.graph.to_function import to_function
from tests.differential import compare
from tests.graph import helpers


@given(st.lists(st.tuples(st.lists(st.integers(0, 30), max_size=3), st.booleans()), max_size=12), st.data())
def test_operations_run_once_each_and_in_order(steps, data):
    log, nodes, expected = [], [], []

    def step(number, *operands):
        log.append((number, operands))
        return number

    for number, (picks, is_named) in enumerate(steps):
        operands = [pick % number for pick in picks] if number else []
        nodes.append(Node("call", step, (number, *(nodes[n] for n in operands)), name="x" * is_named))
        expected.append((number, tuple(operands)))
    outputs = data.draw(st.lists(st.sampled_from(range(len(nodes))), max_size=3)) if nodes else []
    assert to_function(Graph(nodes=nodes, outputs=[nodes[n] for n in outputs]))() == tuple(outputs)
    assert log == expected


def test_a_read_is_not_moved_past_a_write():
    def swap(a, b):
        a[0], a[1] = a[1], a[0]
        b[0] = b[1] = a[0] + 1
        return a.sum() + (a.fill(0) or a.sum()), operator.iadd(b, 1)[0] * b[1]

    compare(swap, lambda: (np.arange(3.0), np.arange(3.0)), graphs=1)


def test_updates_of_items_behave_as_written():
    def update(a, b, i):
        a[i[0]] += b[0]
        a[i] *= 2
        view = b[1:]
        view -= a[:2]
        a[: i[1]] += b[: i[1]] ** 2
        a[0] += a.sum()
        a[1:] -= helpers.logarithm(b[1:] ** 2 + 1)
        a[:2] += [b[0], b[1]]
        a[1] = a[True].sum() + 1
        a[2] = a[2] + a[2]
        a[:1] = a[:1] + 1j.real
        b[:1] += np.negative(b, out=b)[:1]
        return view

    compare(update, lambda: (np.arange(3.0), np.arange(3.0), np.array([1, 2, 1])), graphs=1)


def test_a_long_chain_compiles():
    nodes = [x := Node("input")]
    for _ in range(3000):
        nodes.append(Node("call", operator.add, (nodes[-1], 1)))
    assert to_function(Graph(inputs=[x], nodes=nodes[1:], outputs=nodes[-1:]))(0) == (3000,)


def peak_bytes(function, *args):
    tracemalloc.start()
    try:
        function(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_arrays_are_freed_at_their_last_use():
    def chain(a):
        b = a + 1
        c = b * b
        d = c * c
        e = d * d
        first, second = np.modf(e)
        f = first * second
        g = f * f
        h = g * g
        return h * h

    a, compiled = np.zeros(100_000), frametools.compile(chain)
    compiled(a)
    assert peak_bytes(compiled, a) < 3.5 * a.nbytes < peak_bytes(chain, a)


def test_tracing_holds_no_more_arrays_than_the_program():
    def chain(a):
        for _ in range(3):
            a = np.sin(np.cos(np.sin(np.cos(a + 1))))
        return a

    a = np.zeros(1_000_000)
    frametools.trace(chain, a[:1])
    assert peak_bytes(frametools.trace, chain, a) < 5 * a.nbytes


def divide(a, index):
    b = a + 1
    c = (
        b[index]
        / a
    )  # fmt: skip
    return c + helpers.logarithm(a)


def test_errors_and_warnings_name_the_users_line_in_each_file():
    calls = [lambda a=a, n=n: (np.array([a, 1.0]), np.array([n])) for a, n in [(1, 0), (0, 0), (1, 5)]]
    compare(divide, *calls, graphs=1)
    compare(lambda a, index: helpers.store(a, index), *calls, graphs=1)


def test_a_traceback_marks_the_expression():
    compiled = frametools.compile(divide)
    compiled(np.ones(2), np.array([0]))
    with pytest.raises(IndexError) as caught:
        compiled(np.ones(2), np.array([5]))
    last = traceback.extract_tb(caught.value.__traceback__)[-1]
    assert (last.filename, last.name, last.line) == (__file__, "divide", "b[index]")
    assert last.end_colno - last.colno == len("b[index]")


def test_a_warning_filter_sees_the_module_that_the_operation_came_from():
    compiled = frametools.compile(lambda a: helpers.logarithm(a))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", module=helpers.__name__)
        with pytest.raises(RuntimeWarning):
            compiled(np.zeros(1))
