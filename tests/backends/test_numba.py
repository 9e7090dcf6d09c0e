import dataclasses
import math
import operator
import warnings

import numpy as np
import pytest

import frametools
from tests.differential import compare

pytest.importorskip("numba")
pytestmark = pytest.mark.filterwarnings("error:numba refused")


def jit(function):
    return frametools.compile(function, backend="numba", fullgraph=True)


@pytest.fixture(autouse=True)
def eager_runs(monkeypatch):
    """The inputs of each run that numba did not see through."""
    from frametools.backends.to_numba import Jitted

    runs, initialise = [], Jitted.__init__

    def spy(self, graph):
        initialise(self, graph)
        eager = self._eager
        self._eager = lambda *inputs: runs.append(inputs) or eager(*inputs)

    monkeypatch.setattr(Jitted, "__init__", spy)
    return runs


@dataclasses.dataclass
class Spring:
    stiffness: float
    options: dict


def force(spring, x):
    return -spring.stiffness * x - spring.options["cubic"] * x**3


def test_a_dataclass_a_dict_and_helpers(eager_runs):
    def simulate(spring, path):
        x, v, crossings = 1.0, 0.0, 0
        for i in range(len(path)):
            v += 0.01 * force(spring, x)
            x = max(x + 0.01 * v, -2.0)
            if x * v > 0:
                crossings += 1
            path[i] = math.sqrt(abs(x))
        return x, crossings, x > 0, path[-1], path

    spring, path = Spring(2.0, {"cubic": 0.1}), np.zeros(1000)
    *expected, expected_path = simulate(spring, np.zeros(1000))
    *results, returned = jit(simulate)(spring, path)
    assert list(map(type, results)) == [float, int, bool, np.float64]
    assert results == pytest.approx(expected) and np.allclose(path, expected_path)
    assert returned is path and not eager_runs


def test_an_index_out_of_range_raises_and_nothing_is_written_twice(eager_runs):
    def count(bins, indices):
        for i in range(len(indices)):
            bins[indices[i]] += 1

    compiled, indices = jit(count), np.zeros(100, int)
    compiled(np.zeros(4), indices)
    bins, indices[50] = np.zeros(4), 4
    with pytest.raises(IndexError):
        compiled(bins, indices)
    assert bins.tolist() == [50, 0, 0, 0] and not eager_runs


def test_a_graph_that_writes_nothing_gives_pythons_own_answer_or_error(eager_runs):
    def product(factors):
        total = 1
        for i in range(len(factors)):
            total = total * int(factors[i]) + 1 // int(factors[i])
        return total

    calls = [lambda n=n: (np.array([2] * 30 + [1] * 9 + [n] * 20),) for n in (1, 10, 0)]
    compare(product, *calls, backend="numba")
    assert len(eager_runs) == 4


def test_python_arithmetic_raises_in_a_graph_that_writes():
    def fill(out, values):
        for i in range(len(values)):
            out[i] = 1 / float(values[i]) + math.log(values[i]) + int(values[i]) ** 2

    compiled, values = jit(fill), np.ones(100)
    compiled(np.zeros(100), values)
    for values[70], error in [(0, ZeroDivisionError), (-1, ValueError), (1e10, OverflowError)]:
        with pytest.raises(error):
            compiled(out := np.zeros(100), values)
        assert out.sum() == 140


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (pow, [(3, 39), (-2, 63), (0, 0), (3, 40), (2, -1)]),
        (pow, [(2.0, 0.5), (0.0, -1.0), (1e300, 2.0)]),
        (operator.lshift, [(1, 62), (1, 63), (-1, 63), (0, 99), (1, -1)]),
        (operator.rshift, [(-5, 1), (5, 64), (-5, 200), (1, -1)]),
        (math.floor, [(-1.5,), (math.nan,), (math.inf,), (1e19,)]),
        (math.exp, [(0.0,), (1000.0,), (math.inf,)]),
        (math.sqrt, [(4.0,), (-1.0,)]),
    ],
)
def test_checked_arithmetic_is_pythons_or_an_overflow(function, arguments):
    from frametools.backends.numba_arithmetic import checked_version

    checked = checked_version(function, list(map(type, arguments[0])))
    for args in arguments:
        try:
            expected = function(*args)
        except Exception as error:
            with pytest.raises(type(error)):
                checked(*args)
            continue
        is_too_wide = type(expected) is int and not -(2**63) <= expected < 2**63
        if is_too_wide or (type(args[0]), type(expected)) == (int, float):
            with pytest.raises(OverflowError):
                checked(*args)
        else:
            assert checked(*args) == expected


def test_numpy_scalars_keep_their_width_and_divide_as_numpy_does(eager_runs):
    def f(small, single):
        total, ratio = small[0], single[0]
        for i in range(len(small)):
            total = (total + small[i] * 3) // 2
            ratio = ratio * 1.1
        return total, ratio, single[1] / single[2], single * 0.1

    with np.errstate(all="ignore"):
        compare(f, lambda: (np.arange(100, dtype="u1"), np.array([1, 1, 0], "f4")), backend="numba")
    assert not eager_runs


@pytest.mark.slow
def test_triangular_loops_sums_and_vector_products(eager_runs):
    def f(a):
        total = 0.0
        for i in range(len(a)):
            for j in range(i):
                total += sum(a[i, k] for k in range(3)) + max([a[i, j], 0.5]) + a[i, :j] @ abs(a[:j, i])
        return total

    a = np.random.default_rng(0).standard_normal((60, 60))
    assert jit(f)(a) == pytest.approx(f(a)) and not eager_runs


def test_errstate_raise_is_honoured():
    compiled = jit(lambda x: 1 / x)
    compiled(np.ones(3))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        compiled(np.zeros(3))


def test_overlapping_updates_and_new_layouts(eager_runs):
    from frametools.backends import numba

    def f(a):
        a[1:] += a[:-1]

    compiled = numba(frametools.trace(f, np.ones(5)).graph, [])
    for a in (np.ones(5), np.ones(10)[::2], np.ones(5)):
        compiled(a)
        assert a.tolist() == [1, 2, 2, 2, 2]
    assert not eager_runs


def test_a_refusal_warns_once_from_the_users_file():
    def f(a):
        a += 1
        return np.einsum("i,i", a, a)

    compiled = jit(f)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [compiled(np.zeros(3)) for _ in range(3)] == [3, 3, 3]
    (warning,) = caught
    assert warning.category is RuntimeWarning and warning.filename == __file__
    assert "numba refused" in str(warning.message) and "einsum" in str(warning.message)
