"""All of `machine/` but the array rules works with no NumPy, no graph and no back end."""

import ast
import math
import random

import pytest

from tests.processes import output_of

pytest.importorskip("llvmlite")


def run(case):
    return output_of("-m", "tests.machine.without_numpy", case)


def test_every_module_loads():
    names = {"workers.threads", "llvm.jit", "runtime.executable", "writer", "rules.numbers.maths"}
    assert {f"frametools.machine.{name}" for name in names} <= set(run("imports").split())


def test_arithmetic_keeps_types_and_leaves_where_python_must_go_on():
    results = [24, 28.0, 1, ("start", {"x": 7, "n": 0}), ("start", {"x": 2**40, "n": 2})]
    assert run("arithmetic").strip() == repr(results)


def test_a_loop_that_polls():
    assert int(run("loop")) == sum(map(math.isqrt, range(1_100_000)))


def test_python_serves_a_request():
    assert int(run("request")) == 42


def test_draws_are_those_of_the_random_module():
    generator = random.Random(3)
    assert ast.literal_eval(run("draws")) == [generator.randint(1, 1000) for _ in range(5)]
