"""The fused back end against plain NumPy: bits, layout, aliasing, warnings and exceptions."""

import random
import warnings

import numpy as np
import pytest

import frametools
from benchmarks.kernels import KERNELS
from frametools.backends.fused import blockwise, repeats
from frametools.backends.fused.fusion import fuse
from tests.differential import compare, observe

pytestmark = pytest.mark.portable


def floats(*shape, seed=0):
    return np.random.default_rng(seed).random(shape) + 0.5


def same(function, *calls, **options):
    return compare(function, *calls, backend="fused", **options)


def chain(x, y):
    return np.sin(x) * y + x / 2


LAYOUTS = {
    "flat": lambda: (floats(5000), floats(5000, seed=1)),
    "strided": lambda: (floats(10000)[::2], floats(15000)[::3]),
    "reversed": lambda: (floats(5000), floats(5000)[::-1]),
    "rows": lambda: (floats(70, 50), floats(50)),
    "columns": lambda: (floats(70, 50), floats(70, 1)),
    "long rows": lambda: (floats(3, 2, 900), floats(2, 1)),
    "fortran": lambda: (floats(70, 50).T, floats(70, 50, seed=1).T),
    "fortran and a row": lambda: (floats(70, 50).T[1:], floats(70)),
    "mixed dtypes": lambda: (floats(5000).astype("f4"), np.arange(5000, dtype="i2")),
    "scalar": lambda: (floats(5000).astype("f4"), np.float64(3)),
}
UNSAFE = {
    "mixed orders": lambda: (floats(70, 70), floats(70, 70).T),
    "reversed into sin": lambda: (floats(5000)[::-1], floats(5000)),
    "no stride": lambda: (np.broadcast_to(floats(50), (70, 50)), floats(70, 50)),
    "complex": lambda: (floats(5000) * 1j, floats(5000) + 1j),
    "half": lambda: (floats(5000).astype("f2"), floats(5000).astype("f2")),
    "empty": lambda: (floats(0, 5000), floats(5000)),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts_that_are_fused(name, tiny):
    same(chain, LAYOUTS[name])
    assert len(tiny) == 2


@pytest.mark.parametrize("name", UNSAFE)
def test_layouts_that_are_left_to_numpy(name, tiny):
    same(chain, UNSAFE[name])
    assert not tiny


def softmax(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layer_norm(x):
    return (x - np.mean(x, axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5)


def lengths(x):
    return np.sqrt((x * x).sum(1)) + x[:, 0]


def outer(x):
    d = x[:, 0, None] - x[None, :, 1]
    return np.exp(-(d**2)) * np.cos(x[:, 2])


def select(x):
    return np.where(x > 1, x**0.5, -1), np.where(x > 1, 1, 2), np.where(x > 9, x, 0)


def in_place(x):
    t = x * 2
    u = t + 1
    t += u
    t **= 2
    return t, u, t


def integers(x):
    n = (x * 300).astype(np.int64)
    return np.clip(n, 200, 400) * 3 + (n >> 2) % 7


@pytest.mark.parametrize("function", [softmax, layer_norm, lengths, outer, select, in_place, integers])
def test_one_kernel_does_it_all(function, tiny):
    same(function, lambda: (floats(90, 40),))
    assert len(tiny) == 2


@pytest.mark.parametrize("function", [softmax, layer_norm, select, in_place, integers])
def test_at_full_size(function, blocked):
    same(function, lambda: (floats(1100, 1000),))
    assert blocked


@pytest.mark.slow
@pytest.mark.parametrize("code", "?bBhiIlLfd")
def test_every_ufunc(code, tiny):
    rng = np.random.default_rng(1)
    with np.errstate(all="ignore"):
        special = [0.0, -0.0, 1, -1, 2, 0.5, np.inf, -np.inf, np.nan, 1e-310, 1e300]
        x, y = np.where(
            rng.random((2, 4010)) < 0.3, rng.choice(special, (2, 4010)), rng.normal(0, 9, (2, 4010))
        )
        x, y = x.astype(code), y.astype(code)
        for ufunc in blockwise._KINDS:

            def f(*args):
                return ufunc(*args)

            # The view ends before its array does. Before 2.0.2, NumPy takes another loop, with other bits,
            # if a stride past an operand's last element happens to reach the result's memory.
            same(f, lambda: (x[:4001:2], y[:2001])[: ufunc.nin], graphs=(0, 1), breaks=(0, 1))
    assert len(tiny) > 60


@pytest.mark.parametrize("exponent", [2, 2.0, 0.5, -1, 0, 1, 3, np.float32(0.5), -0.5])
@pytest.mark.parametrize("code", "lfd")
def test_powers(exponent, code, tiny):
    with np.errstate(all="ignore"):
        x = np.resize([-np.inf, -0.0, 0.1, 3.3, -2, 7], 2001).astype(code)
        same(lambda x: (x * 1) ** exponent, lambda: (x,), breaks=1 if (code, exponent) == ("l", -1) else 0)
    assert tiny or (code, exponent) == ("l", -1)


def random_program(rng):
    forms = [
        *("{} + {}", "{} - {}", "{} * {}", "{} / {}", "{} * 3", "2.5 - {}", "-{}", "abs({})", "{} ** 2"),
        *("np.maximum({}, {})", "np.exp({})", "np.tanh({})", "np.sqrt({})", "np.arctan2({}, {})", "{} > {}"),
        *("np.where({} > 1, {}, {})", "{}.clip(0, 2)", "{}.astype('f4')", "{}.sum(axis=-1, keepdims=True)"),
        *("{}.mean(-1, keepdims=True)", "{}[..., :1]", "{}.max()", "({} + {}) * ({} - 1)"),
    ]
    names, lines = ["a", "b", "c"], []
    for number in range(rng.randint(2, 7)):
        value = rng.choice(forms).format(*rng.choices(names[-4:], k=3))
        if number and rng.random() < 0.25:
            lines.append(rng.choice(names) + rng.choice([" += ", " *= ", "[...] = "]) + value)
        else:
            lines.append(f"v{number} = {value}")
            names.append(f"v{number}")
    lines.append(f"return {names[-1]}, {rng.choice(names)}")
    return "def f(a, b, c):\n" + "".join(f"    {line}\n" for line in lines)


def random_arrays(seed, scale):
    rng = random.Random(seed)
    shape = rng.choice([(900,), (30, 31), (2, 450), (300, 3), (5, 6, 30), (30, 1, 30)])
    shape, order = (*shape[:-1], shape[-1] * scale), rng.choice("CCCF")
    arrays = []
    for number in range(3):
        own = (
            shape
            if rng.random() < 0.7
            else tuple(rng.choice([1, n]) for n in shape[rng.randrange(len(shape)) :])
        )
        step = rng.choice([1, 1, 1, 1, 2, -1])
        data = floats(*own[:-1], own[-1] * abs(step), seed=number) * 2
        data = data.astype(rng.choice("ddddfl"), order=order if rng.random() < 0.9 else "F")
        arrays.append(arrays[0] if number and rng.random() < 0.1 else data[..., ::step])
    return arrays


def check_random_program(seed, scale=1):
    source, namespace = random_program(random.Random(seed)), {"np": np}
    exec(source, namespace)
    eager, fused = (frametools.compile(namespace["f"], backend=name) for name in ("eager", "fused"))
    assert observe(fused, random_arrays(seed, scale)) == observe(eager, random_arrays(seed, scale)), source


@pytest.mark.slow
def test_random_programs(tiny):
    for seed in range(300):
        check_random_program(seed)
    assert len(tiny) > 150


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.slow
def test_loop_kernels(name, tiny):
    kernel = KERNELS[name]
    same(kernel.function, lambda: kernel.inputs(12), breaks=0)


# Stores


def stencil(a, b):
    b[1:-1, 1:-1] = 0.25 * (a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:])


def test_a_stencil_may_overlap_on_any_call(tiny):
    def overlapping():
        memory = floats(61, 40)
        return memory[1:], memory[:-1]

    same(stencil, lambda: (floats(60, 40), floats(60, 40)), overlapping, lambda: [floats(60, 40)] * 2)
    assert len(tiny) == 6


def test_stencils_in_a_loop_region(tiny):
    def relax(a, b, steps):
        for _ in range(steps):
            stencil(a, b)
            stencil(b, a)

    same(relax, lambda: (floats(60, 40), floats(60, 40), 100))
    assert len(tiny) == 400


def test_shapes_that_change_in_a_loop(tiny):
    def triangle(a):
        for i in range(1, len(a)):
            a[i, :i] = a[i - 1, :i] * 0.5 + a[i, 0]

    same(triangle, lambda: (floats(150, 150),))
    assert len(tiny) > 200


def test_a_destination_that_cannot_be_written(tiny):
    def frozen():
        return floats(60, 40), np.broadcast_to(floats(60, 40), (60, 40))

    same(stencil, frozen, lambda: (floats(60, 40), floats(61, 40)), breaks=1)


# Warnings and errors


def spoiled(position=-1):
    x = floats(5000)
    x[position], x[2500] = 0, -1
    return x, np.full(5000, 7.0)


def noisy(x, out):
    unused = 1 / x
    first = np.log(x) + 1
    out[:] = np.log(x) * first
    return first


@pytest.mark.parametrize("position", [0, 2400, -1])
@pytest.mark.parametrize("mode", ["warn", "raise", "ignore"])
def test_errors_are_numpys_own(mode, position, tiny):
    with np.errstate(all=mode):
        same(noisy, lambda: (floats(5000), floats(5000)), lambda: spoiled(position))
    assert len(tiny) == (4 if mode == "ignore" else 2)


def scaled_log(x, out):
    out[:] = np.log(x) * 2


@pytest.mark.parametrize("how", ["filter", "errstate", "callback"])
def test_an_error_leaves_the_destination_untouched(how, tiny):
    def callback(*details):
        raise KeyError(details)

    compiled = frametools.compile(scaled_log, backend="fused")
    compiled(floats(5000), floats(5000))
    x, out = spoiled()
    modes = {"filter": {}, "errstate": {"all": "raise"}, "callback": {"all": "call", "call": callback}}
    with warnings.catch_warnings(), np.errstate(**modes[how]):
        warnings.simplefilter("error" if how == "filter" else "default")
        with pytest.raises((RuntimeWarning, FloatingPointError, KeyError)):
            compiled(x, out)
    assert (out == 7).all() and len(tiny) == 1


def test_a_warning_comes_before_a_later_exception(tiny):
    def f(x, picks):
        i = picks[0]
        return np.log(x) * x[i] + 1

    same(f, lambda: (floats(5000), np.array([1])), lambda: (spoiled()[0], np.array([9999])))
    assert len(tiny) == 2


def test_data_that_keep_warning_are_seldom_tried(tiny, monkeypatch):
    from frametools.backends.fused import kernels

    attempts, traps = [], kernels.traps
    monkeypatch.setattr(kernels, "traps", lambda modes: attempts.append(1) or traps(modes))
    compiled = frametools.compile(scaled_log, backend="fused")
    with pytest.warns(RuntimeWarning) as caught:
        for _ in range(100):
            compiled(*spoiled())
    assert len(caught) == 200 and 1 < len(attempts) < 10


# Repeated and dead work


def calls_of(plan):
    return [getattr(run, "__name__", None) for run, *_ in plan._code]


def test_repeated_work_is_done_once_and_gives_separate_arrays(tiny):
    def f(x):
        return np.exp(x[1:]) * 0.0, np.exp(x[1:]) * -0.0, np.exp(x[1:]) * 0.0

    same(f, lambda: (floats(5000),))
    assert calls_of(tiny[0]) == ["exp", "multiply", "copy", "multiply"]


def test_dead_work_is_dropped_unless_it_could_warn(tiny):
    def f(x):
        y = x * 2
        mask = (y > 1) & (y < 2)
        unused = np.exp(y)
        return y + 1

    same(f, lambda: (floats(5000),))
    with np.errstate(all="ignore"):
        same(f, lambda: (floats(5000),))
    assert calls_of(tiny[0]) == ["multiply", "exp", "add"] and calls_of(tiny[-1]) == ["multiply", "add"]


def test_repeated_products_and_reductions(tiny, monkeypatch):
    def f(a):
        p, q, total = a @ a.T, a @ a.T, a.sum() + a.sum()
        a[0] = 0
        return p, q, total, a.sum()

    shared, call = [], repeats.Repeated.__call__
    monkeypatch.setattr(repeats.Repeated, "__call__", lambda *args: shared.append(call(*args)) or shared[-1])
    same(f, lambda: (floats(20, 20),), lambda: (floats(20, 20) * 1e307,))
    assert len(shared) == 8


# Temporaries and small arrays


def test_numpy_still_reuses_temporaries_around_a_chain(tiny):
    """If it does, the sum has the temporary's layout."""

    def before(f, c):
        return np.cumsum(f, axis=0) + c * 2

    def across(f, c):
        return np.cumsum(f, axis=0) + np.cumsum(c * 2 + 1, axis=0)

    def after(f, c):
        return (f * 2 + 1) + np.cumsum(c, axis=0)

    for function in (before, across, after):
        same(function, lambda: (floats(200, 200).T, floats(200, 200)))
    assert tiny


def test_arrays_that_must_be_small_get_the_eager_code():
    def f(a):
        for i in range(1, len(a)):
            a[i, :i] = a[i - 1, :i] * 0.5 + 1
        return a * 2 + 1

    graph = frametools.trace(f, floats(200, 200)).graph
    assert fuse(graph).to_python() == graph.to_python()


def test_dynamic_shapes_are_tested_on_each_call(blocked):
    compiled = same(chain, *(lambda n=n: (floats(n), floats(n)) for n in range(10, 20)))
    misses = compiled.cache_info().misses
    assert not blocked
    x = floats(1_000_000)
    assert observe(compiled, (x, x)) == observe(chain, (x, x))
    assert len(blocked) == 1 and compiled.cache_info().misses == misses


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8, np.int64])
@pytest.mark.parametrize("number", [2**53 + 2**29 + 1, 2**63 + 2**39 + 1, 2**70, -1, 300, 0.1, True])
def test_where_converts_a_scalar_as_numpy_does(tiny, dtype, number):
    def f(x, mask):
        return np.where(mask, x + x, number), np.where(mask, number, x * x)

    mask = np.random.default_rng(0).random(2000) > 0.5
    compare(
        f,
        lambda: (np.arange(2000).astype(dtype), mask),
        backend="fused",
        breaks=0 if 0 <= number <= 255 else (0, 1),
    )
    assert tiny or number > 255 or number < 0
