"""Whole programs: the benchmarks, those on which other compilers go wrong, and generated ones."""

import functools
import json

import numpy as np
import pytest

from benchmarks.kernels import KERNELS
from benchmarks.programs import PROGRAMS
from frametools.guards.watching import Watch
from tests.backends.llvm.harness import Compiled, check, from_source
from tests.generated import interrupting, numerical
from tests.processes import output_of

# What NumPy still does for each program. In all the others, every operation is machine code.
CALLED_OUT = {
    "durbin": "dot flip getitem",
    "radial_histogram": "getitem histogram maximum truediv",
    "k_means": "loop",
    "stockham_fft": "exp getitem mul repeat reshape transpose truediv",
    "spectral_diffusion": "loop rfftfreq",
    "attention": "einsum matmul tril truediv",
    "mandelbrot": "linspace",
    "integrate": "array list",
    "ising": "default_rng",
    "unsharp": "pad",
    "epidemic": "list",
    "barrier_option": "list mean",
    "integrate_and_fire": "len",
    "volatility_smile": "array list",
    "logistic_regression": "list",
    "reservoir": "array list",
    "implicit_diffusion": "loop",
}


def called_out(compiled):
    nodes = [
        each.node for runner in compiled.runners if runner.coverage for each in runner.coverage.called_out
    ]
    return {node.op if node.regions else getattr(node.target, "__name__", node.target) for node in nodes}


@pytest.mark.portable
@pytest.mark.slow
def test_kernels(some):
    for name in some(KERNELS, 15):
        kernel, compiled = KERNELS[name], Compiled(KERNELS[name].function)
        compiled.agrees(functools.partial(kernel.inputs, 20, 0))
        assert called_out(compiled) == set(CALLED_OUT.get(name, "").split()), name
        compiled.agrees(functools.partial(kernel.inputs, 23, 1))
        assert compiled.compiled.cache_info().breaks == 0, name


@pytest.mark.slow
def test_programs(some):
    for name in some(PROGRAMS, 8):
        program, compiled = PROGRAMS[name], Compiled(PROGRAMS[name].function)
        compiled.agrees(program.inputs)
        assert (compiled.compiled.cache_info().breaks == 0) == program.is_captured, name
        assert not program.is_captured or called_out(compiled) == set(CALLED_OUT.get(name, "").split()), name


BYTES = np.full(5000, 200, np.uint8), np.full(5000, 100, np.uint8)
TENTHS = np.full(4_000_000, 0.1, np.float32)
BOUNDS = np.linspace(0, 9, 4).reshape(1, 4), np.arange(3.0).reshape(3, 1)
TRAPS = {
    "return (a + b) // 2, (a + b) / 2": BYTES,
    "return (a + b) * 3": (np.arange(5000) % 2 == 0, np.arange(5000) % 3 == 0),
    "return a.mean(), b.sum(), b.std()": (TENTHS, TENTHS + 1000),
    "return a == b": (TENTHS[:100], 0.1),
    "for i in range(len(a)): a[i] = a[i] + b": (np.full(50, 2**63 + 1, np.uint64), 1),
    "for _ in range(b): a[1:] = a[:-1] + 1.0": (np.arange(5000.0) ** 2, 20),
}
# These end in an error, or need NumPy's help.
DETOURS = {
    "for i in range(len(a)): a[i] = int(b[i])": (BYTES[0], np.linspace(0, 300, 5000)),
    "return np.clip(a, b, b + 3), a * 2": BOUNDS,
    "return np.histogram(a + 1, b)": (np.full(30, 2.5), 4),
    "for i in range(20): a[:3] += b[: 3 + i // 19]": (np.zeros(5), np.ones(5)),
    "for i in range(len(a)): b = b * 7 + i; a[i] = b % 1000": (np.zeros(60), 1),
    "return np.pad(a * 2, b) + 1": (np.ones(9), 2),
    "return np.outer(a, b) + 1": (np.full(9, 1e300), np.full(9, 1e300)),
}


@pytest.mark.parametrize("line", TRAPS | DETOURS)
def test_cases_on_which_array_compilers_differ_from_numpy(line):
    compiled = check(from_source("a, b", line), (TRAPS | DETOURS)[line], is_native=line in TRAPS)
    assert compiled.runners[0].coverage.compiled


@pytest.mark.portable
@pytest.mark.slow
def test_a_batch_of_generated_programs_agrees_and_is_really_compiled(some):
    start = some(range(0, 20_000, 80), 1)[0]
    failures, counts = numerical.hunt(range(start, start + 80))
    assert not failures
    assert counts["with a loop or a branch in machine code"] > 20 and counts["with an exit"] > 2


@pytest.mark.slow
def test_a_batch_with_forced_safepoints_does_what_plain_python_could(some):
    start = some(range(0, 600, 20), 1)[0]
    failures, counts = numerical.hunt(range(start, start + 20), interrupting)
    assert not failures
    assert all(counts[f"llvm: {word}"] for word in ("left", "came back", "changed", "stopped")), counts


@pytest.mark.portable
@pytest.mark.slow
def test_the_oracle_for_safepoints_notices_a_change_that_is_missed(monkeypatch):
    monkeypatch.setattr(Watch, "poll", lambda watch: None)
    with pytest.raises(AssertionError, match="eager differs with action"):
        for seed in range(20):
            interrupting.Trial(seed).check("eager")


@pytest.mark.portable
@pytest.mark.slow
def test_generated_programs_with_rare_forms():
    """Nested loops that share their variable, a `break` inside an errstate, and warnings from `np.outer`."""
    seeds = [3218, 3930, 4130, 4465, 5411, 6339]
    lines = output_of("-c", f"from tests.generated.numerical import work; work({seeds})").splitlines()
    assert [list(json.loads(line)) for line in lines] == [["seen"]] * len(seeds), lines
