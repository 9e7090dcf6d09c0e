"""Each operation on each pair of types of number, on the values at their edges."""

import cmath
import itertools
import math
import operator
import random
import warnings

import numpy as np
import pytest

from frametools.backends import llvm
from frametools.graph import Graph, Node
from frametools.graph.to_function import to_function
from tests.backends.llvm.harness import CODES, check, detours, edges

pytestmark = pytest.mark.portable

VALUES = {np.dtype(code).type: list(edges(code)) for code in CODES}
VALUES |= {kind: edges(code).tolist() for kind, code in zip((bool, int, float, complex), "?ldD", strict=True)}
REAL = [kind for kind in VALUES if not issubclass(kind, complex | np.complexfloating)]
OPERATORS = "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor lt le eq ne gt ge".split()
BINARY = [*(getattr(operator, name) for name in OPERATORS), min, max, divmod, complex]
BINARY += [
    math.pow,
    math.atan2,
    math.fmod,
    math.copysign,
    np.maximum,
    np.power,
    np.hypot,
    np.add,
    np.floor_divide,
]
UNARY = [
    operator.neg,
    operator.pos,
    operator.invert,
    operator.not_,
    operator.index,
    abs,
    bool,
    int,
    float,
    round,
]
UNARY += [getattr(math, name) for name in "sqrt exp log log1p sin tan acos tanh erf cbrt floor ceil".split()]
UNARY += [
    cmath.exp,
    math.isnan,
    math.isinf,
    math.fabs,
    math.radians,
    math.degrees,
    np.sqrt,
    np.exp,
    np.log,
    np.sign,
    np.abs,
]
UNARY += [np.dtype(code).type for code in CODES]


def outcome(function, args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        try:
            result = repr(function(*args))
        except Exception as error:
            result = repr(error)
    return result, {str(each.message) for each in caught}


def compare(function, kinds):
    """Returns whether machine code did any of the work."""
    inputs = [Node("input") for _ in kinds]
    nodes = [Node("call", function, tuple(inputs))]
    nodes += [
        Node("call", operator.getitem, (nodes[0], n), quiet=True) for n in range(2 * (function is divmod))
    ]
    graph = Graph(inputs=inputs, nodes=nodes, outputs=nodes[1:] or nodes)
    plain, runner, is_native = to_function(graph), llvm(graph, ()), False
    for args in itertools.product(*(VALUES[kind] for kind in kinds)):
        if (
            function in (operator.pow, operator.lshift)
            and kinds[0] in (int, bool)
            and kinds[1] is int
            and args[1] > 100
        ):
            continue  # The result wouldn't fit in memory.
        with detours() as seen:
            assert outcome(runner, args) == outcome(plain, args), (function, args)
        if runner.coverage.called_out:
            return False
        is_native |= not seen.exits
    return is_native


@pytest.mark.slow
@pytest.mark.parametrize("function", BINARY, ids=lambda function: function.__name__)
def test_two_numbers(function, some):
    for kinds in some(itertools.product(VALUES, repeat=2), 2):
        compare(function, kinds)
    is_bitwise = function.__name__ in ("lshift", "rshift", "and_", "or_", "xor")
    assert compare(function, (int, np.int64) if is_bitwise else (int, float))


@pytest.mark.slow
@pytest.mark.parametrize("function", UNARY, ids=lambda function: function.__name__)
def test_one_number(function, some):
    for kind in some(VALUES, 2):
        compare(function, [kind])
    assert compare(function, [int])


@pytest.mark.parametrize("exponent", [2, 3, 4, 7, 12])
def test_small_powers_have_the_bits_of_pow(exponent):
    def powers(x):
        y = np.empty_like(x)
        for i in range(len(x)):
            y[i] = x[i] ** exponent
        return y

    rng = np.random.default_rng(exponent)
    check(powers, (rng.standard_normal(60_000) * 10.0 ** rng.integers(-6, 6, 60_000),))


def test_a_variable_has_the_type_that_python_gives_it():
    def total(x, start):
        result = start
        for i in range(len(x)):
            if x[i] > 0:
                result = min(result + x[i], 9.5)
        return result

    rng = random.Random(0)
    for start, code in itertools.product((0, 0.0), "fdh"):
        arrays = ([-1] * 20, [-1] * 19 + [2], [3] * 20, [rng.uniform(-2, 2) for _ in range(20)])
        check(total, *((np.array(each).astype(code), start) for each in arrays))
