"""Each lowering of an array operation, for each dtype and layout."""

import itertools

import numpy as np
import pytest

from tests.backends.llvm.harness import CODES, Compiled, check, copies, edges, from_source, ordinary, works

pytestmark = pytest.mark.portable

OPERATORS = "+ - * / // % ** << >> & | ^ < <= == != > >=".split()
UFUNCS = (
    "maximum minimum fmax copysign hypot arctan2 logaddexp logical_and logical_or logical_xor fmod".split()
)
ON_TWO = [f"a {symbol} b" for symbol in OPERATORS] + [f"np.{name}(a, b)" for name in UFUNCS]
ON_TWO += ["np.where(a, a, b)", "np.clip(a, b, b + 1)", "a.astype(b.dtype)"]
ON_ONE = ["-a", "+a", "~a", "abs(a)", "a.conj()", "a.real + 1", "a.imag + 1", "a.copy()"]
ON_ONE += [
    f"np.{name}(a)" for name in "square sqrt reciprocal sign floor ceil trunc rint fabs logical_not".split()
]
ON_ONE += [
    f"np.{name}(a)" for name in "isnan isinf isfinite signbit exp log sin tanh arccos log1p cbrt".split()
]
ON_ONE += [f"a ** {exponent}" for exponent in (-1, 0, 0.5, 1, 2, 2.0, 3, -1.5, True)]
ON_ONE += [
    f"a {symbol} {number}" for symbol in ("+", "<", "//") for number in (3, -3, 300, 0.1, 1e300, 2**53 + 1)
]
ON_ONE += ["a * 1j", "0.1 == a", "2 ** a", "np.where(a, a, 300)", "np.where(a, 0.1, a)", "np.maximum(a, 0)"]
ON_ONE += [
    f"np.clip(a, {bounds})" for bounds in ("0, 1", "-0.0, 0.0", "0.0, -0.0", "None, 2", "3, 1", "-5, 500")
]
STORES = ["a[:] = b", "a[1] = b[2]", "a[a != b] = b[3]", "np.add(a, b, out=a)"]
STORES += [f"a {symbol}= b" for symbol in "+ * / // ** &".split()]
REDUCTIONS = "sum prod mean var std max min any all argmax argmin".split()
LAYOUTS = {
    "C": lambda a: a.copy(),
    "F": np.asfortranarray,
    "permuted": lambda a: np.ascontiguousarray(np.moveaxis(a, 0, -1)).transpose(np.roll(range(a.ndim), 1)),
    "padded": lambda a: np.pad(a, 1)[(slice(1, -1),) * a.ndim],
    "strided": lambda a: np.repeat(a, 2, -1)[..., ::2],
    "backwards": lambda a: np.flip(np.flip(a).copy()),
    "broadcast": lambda a: np.broadcast_to(a[:1], a.shape),
}


def together(parameters, expressions, *args):
    """One function with a line for each that NumPy accepts, as compiling is what takes time."""
    valid = [each for each in expressions if works(from_source(parameters, each), *args)]
    assert valid, "NumPy accepts none of them"
    return from_source(parameters, "return (", *(f"{each}," for each in valid), ")")


def all_pairs(first, second):
    return [each.ravel() for each in np.meshgrid(edges(first), edges(second))]


@pytest.mark.slow
def test_each_pair_of_dtypes(some):
    for first, second in some(itertools.product(CODES, repeat=2), 3):
        a, b = all_pairs(first, second)
        plain = ordinary(first, a.shape), ordinary(second, a.shape, 1)
        # With these values, no integer division or power is called out.
        tame = (
            a,
            np.where(b.real > 0, b, 1).astype(second),
        )
        assert check(together("a, b", ON_TWO, a, b), plain, (a, b), tame, is_native=False).has_machine_code


@pytest.mark.slow
def test_each_dtype(some):
    for code in some(CODES, 2):
        a = np.tile(edges(code), 7)
        compiled = check(together("a", ON_ONE, a), (ordinary(code, a.shape),), (a,), is_native=False)
        assert compiled.has_machine_code


def test_stores_between_each_pair_of_dtypes(some):
    compiled = []
    for line, first, second in some(itertools.product(STORES, CODES, CODES), 30):
        a, b = all_pairs(first, second)
        if "**" in line and b.dtype.kind == "i" and np.result_type(a, b) != a.dtype:
            b = np.maximum(b, 0)  # As it raises, NumPy would copy an uninitialised buffer to `a`.
        plain = ordinary(first, a.shape), ordinary(second, a.shape, 1)
        compiled.append(check(from_source("a, b", line), plain, (a, b), is_native=False))
    assert sum(each.has_machine_code for each in compiled) >= 5  # NumPy refuses many of the casts.


@pytest.mark.parametrize("code", "Bifd")
def test_the_usual_operations_are_machine_code(code):
    a, b = ordinary(code, 100), ordinary(code, 100, 1)
    wanted = [
        each
        for each in ON_TWO
        if "clip" not in each
        and (
            code != "B"
            or each[3:] not in ("hypot(a, b)", "copysign(a, b)", "arctan2(a, b)", "logaddexp(a, b)")
        )
    ]
    check(together("a, b", wanted, a, b), (a, b))


SHAPES = [(0,), (1,), (7,), (300,), (20_001,), (0, 3), (3, 0), (1, 1), (1, 40), (40, 1), (3, 200), (200, 3)]
SHAPES += [(2, 9000), (9000, 2), (130, 150), (5, 1, 30), (9, 10, 11), (20, 30, 1), (3, 4, 5, 9)]


def rough(code, shape):
    """Of many sizes, so that a sum in another order has other bits."""
    scales = 10.0 ** np.random.default_rng(1).integers(-3, 3, shape)
    return (
        (ordinary("D" if code in "FD" else "d", shape) * scales - scales * 2)
        .astype(code if code in "fdFD" else int)
        .astype(code)
    )


def test_reductions_follow_numpys_order(some):
    for shape, layout, code in some(itertools.product(SHAPES, LAYOUTS, "?bLfdD"), 4):
        axes = [None, *range(len(shape)), *itertools.combinations(range(len(shape)), 2)]
        calls = [f"{name}({axis})" for name in ("sum", "max") for axis in axes]
        calls += [f"{name}({axis})" for name, axis in zip(REDUCTIONS, itertools.cycle(axes[::-1]))]
        expressions = [f"a.{call}" for call in calls] + [
            f"(a * a).sum({axis}, keepdims=True)" for axis in axes
        ]
        a = rough(code, shape)
        Compiled(together("a", expressions, a)).agrees(lambda: [LAYOUTS[layout](a)])


@pytest.mark.slow
@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions_on_edge_values(name, some):
    for code in some(CODES, 1):
        a = np.random.default_rng(0).choice(edges(code), (60, 9))
        zeros = np.random.default_rng(0).choice([0.0, -0.0], (60, 9)).astype(code)
        function = together("a", [f"a.{name}({axis})" for axis in (None, 0, 1)] + [f"a[:, :2].{name}(1)"], a)
        check(function, (a,), (zeros,), (a[:, 0].repeat(9).reshape(60, 9),), is_native=False)


def test_reductions_are_machine_code():
    a = ordinary("d", (20, 30))
    check(together("a", [f"np.{name}(a, {axis})" for name in REDUCTIONS for axis in (0, 1)], a), (a,))
    check(
        from_source("a", "return (a > 2).sum(), np.count_nonzero(a > 2), np.add.reduce(a), a.std(ddof=1)"),
        (a,),
    )


PRODUCTS = [
    "a @ b",
    "np.dot(a, b)",
    "a.dot(b)",
    "(a + a) @ b",
    "np.outer(a, b)",
    "np.linalg.norm(a)",
    "a @ a.T",
]
PRODUCTS += ["np.dot(a.T, a)", "np.subtract.outer(b, b)"]


@pytest.mark.slow
def test_products(some):
    shapes = [((k,), (k,)) for k in (0, 1, 3, 100)]
    for m, k, n in (3, 3, 3), (1, 20, 5), (5, 20, 1), (7, 1, 7), (4, 0, 4), (40, 50, 30):
        shapes += [((m, k), (k, n)), ((m, k), (k,)), ((k,), (k, n))]
    layouts = itertools.product(("C", "F", "padded", "strided", "backwards"), repeat=2)
    for (first, second), (left, right), code in some(itertools.product(shapes, layouts, "fdDi"), 12):
        a, b = rough(code, first), rough(code, second)
        Compiled(together("a, b", PRODUCTS, a, b)).agrees(lambda: [LAYOUTS[left](a), LAYOUTS[right](b)])
    a = ordinary("d", (3, 3))
    check(together("a, b", PRODUCTS, a, a[0]), (a, a[0]))


SYSTEMS = ["np.linalg.inv(a)", "np.linalg.solve(a, b)", "np.linalg.solve(a, b[:, 0])"]


def test_small_systems(some):
    for size, layout, code in some(itertools.product([1, 2, 5, 64, 65], LAYOUTS, "ldfD"), 4):
        a, b = LAYOUTS[layout](rough(code, (size, size))), LAYOUTS[layout](rough(code, (size, 3)))
        is_native = code in "dD" and 1 < size < 65 and layout != "broadcast"
        check(from_source("a, b", f"return {', '.join(SYSTEMS)}"), lambda: [a, b], is_native=is_native)


@pytest.mark.parametrize("system", SYSTEMS)
def test_systems_that_go_wrong(system):
    a, b = rough("d", (3, 3)), rough("d", (3, 2))
    wrong = [(a * 0, b), (a * np.nan, b), (a * 1e-320, b), (a[:2], b), (a, b[:2]), (a[:0, :0], b[:0])]
    check(from_source("a, b", f"return {system}"), (a, b), *wrong, is_native=False)


MIXING = [
    "a + b",
    "a * 2 + b",
    "b - a * 2",
    "np.exp(a) * b",
    "np.where(a > 2, a, b)",
    "a + b[0]",
    "a[..., :1] * b",
]
MIXING += [
    "a.astype(np.float32)",
    "np.copy(a)",
    "np.zeros_like(a)",
    "a.T + 1",
    "np.roll(a, -2, 0)",
    "a[a > b]",
]
MIXING += [
    "np.concatenate([a, b * 2])",
    "a.ravel()",
    "a.flatten()",
    "a.reshape(-1, 1)",
    "a ** b",
    "a * (b + 1)",
]


@pytest.mark.slow
def test_results_have_numpys_layout(some):
    shapes = [(0, 2), (1,), (37,), (1, 5), (6, 7), (3, 1, 4), (3, 4, 5), (150, 250)]
    for shape, left, right, code in some(itertools.product(shapes, LAYOUTS, LAYOUTS, "dD"), 5):
        a, b = ordinary(code, shape), ordinary(code, shape, 1)
        Compiled(together("a, b", MIXING, a, b)).agrees(lambda: [LAYOUTS[left](a), LAYOUTS[right](b)])


NATIVE = [
    "return a[1], a[-1, 2], a[::-2, 1:], a[None, ..., 1], a[n:-n], a[:, n::n], a[9:2], a.T, np.flip(a, 1)",
    "return a.reshape(2, -1), a.ravel(), a.swapaxes(0, 1), np.expand_dims(a, 1), a.transpose(1, 0)",
    "return a[k], a[k, k], a[k - 1, 1:], a[n, k], a[k[:, None], k], a[0][k] * 2",
    "return a[a > 3], a[a[:, 0] > 3]",
    "a[k] = a[0] + 1; a[k, k] = 0; a[n, k] += 1",
    "a[a > 3] = 0; a[a[:, 0] > 2] = n; m = a < 2; a[m] = a[m] * 2; a[m] -= 1",
    "a[1:] = a[:-1]; a[:, :-1] += a[:, 1:]; a[::-1] = a * 2; a[0] = a[0, ::-1] + 1; a -= a[0]; a[0].fill(n)",
    "return np.zeros((n, 2)), np.ones(n, int), np.full((2, n), 0.5), np.full_like(a, n)",
    "for i in range(len(a)):\n        for j in range(i, len(a), i + n): a[j, i] = 0",
    "return np.asarray(a), np.asarray(a, float), np.asarray(k, float), np.asarray([n, a[0, 0]])",
    "return np.cross(a[0, :3], a[3:0:-1, 1]), np.cross(a[1, :3].astype('f'), a[2, :3].astype('f'))",
    "return np.eye(n), np.arange(n), np.hstack([a, a * 2]), np.hstack((k, a[0]))",
    "return np.cumsum(a[0] * 2), k.cumsum(), (k > 0).cumsum()",
    "return np.diff(a), np.diff(k), np.diff(a + 1, axis=0)",
    "return np.searchsorted(a[0].cumsum(), n * 3.5), k[:2].searchsorted(n, 'right')",
    "return sum(a[0]), max(a[:, 1]), min(k), (1, 2.5, n)[k[1] - n]",
    "return np.array([a[0, 0], n, 0.5]), np.array([[n, 1], [2, 3]]), np.array(a), np.empty((n, 0))",
    "return np.roll(a, n, 1), np.roll(k, -7), np.concatenate((a, a + 1), axis=1)",
]


@pytest.mark.slow
@pytest.mark.parametrize("line", NATIVE)
def test_indexing_and_creation_are_machine_code(line):
    """The second call makes the sizes and `n` dynamic, and the third needs no new code."""
    calls = [
        (ordinary("d", (size, size + 2)), np.array([0, 3, -1, 3]), n) for size, n in ((6, 2), (8, 3), (10, 1))
    ]
    compiled = check(from_source("a, k, n", line), *calls)
    assert [runner.coverage.compilations for runner in compiled.runners] == [1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("code", "bfD")
def test_masks_with_runs(code):
    mask = np.repeat(np.random.default_rng(0).random(60) < 0.5, np.arange(60))
    function = from_source("a, m", "picked = a[m]; a[m] = picked[::-1]; return picked")
    check(function, (ordinary(code, len(mask)), mask), (ordinary(code, 48), np.ones(48, bool)))


def test_scans_on_edge_values(some):
    lines = ["np.cumsum(a)", "np.diff(a)", "sum(a)", "max(a)", "min(a)"]
    lines += [f"[np.searchsorted(a, each, {side!r}) for each in b]" for side in ("left", "right")]
    for code, line in some(itertools.product(CODES, lines), 10):
        compiled, values = Compiled(from_source("a, b", f"return {line}")), edges(code)
        for array in values, np.sort(values), values[:1], ordinary(code, 9):
            compiled.agrees(copies(array, values))


APPENDS = {
    "out.append(y.copy()); y += 1": True,
    "y = y * 0.5 + i; out.append(y)": True,
    "y = y + 1; out.append(y); y += 1": False,
    "y = y + 1; out.append(y); other.append(y)": False,
    "out.append(y)": False,
    "y = y + 1; out.append(y[::-1])": False,
}


@pytest.mark.slow
@pytest.mark.parametrize("line", APPENDS)
def test_an_appended_array_is_copied_only_where_that_cannot_show(line):
    function = from_source("y, out, other", f"for i in range({1400 if APPENDS[line] else 20}): {line}")
    for code in "db":
        check(function, lambda: [ordinary(code, 3) % 1, [], []], is_native=APPENDS[line] and code == "d")
    check(
        from_source("y, out, other", f"for i in range(20): {line}", "return y"),
        lambda: [np.ones(3), [], []],
        is_native=False,
    )


def test_arguments_that_overlap(some):
    lines = [
        "a[:] = b",
        "a += b",
        "a[:] = b * 2 + a",
        "np.exp(b, out=a)",
        "a[b > 2] = 7",
        "a[:] = b[k]",
        "a[k] = b",
    ]
    views = ["x[:8]", "x[1:9]", "x[4:12]", "x[:16:2]", "x[7::-1]", "x[15::-2]", "x[8:16]"]
    k = np.array([7, 0, 0, 1, 2, 5, 5, 3])
    compiled = []
    for line, first, second in some(itertools.product(lines, views, views), 25):
        if "exp" in line and "x[8:16]" in (first, second) and np.lib.NumpyVersion(np.__version__) < "2.0.2":
            continue  # Those releases round differently where two arrays touch, which the manual allows.
        make = from_source("x", f"return {first}, {second}, x")
        function = from_source("a, b, x, k", line)
        compiled.append(check(function, lambda: (*make(ordinary("d", 16)), k), is_native=False))
    assert sum(each.has_machine_code for each in compiled) > len(compiled) / 2


@pytest.mark.parametrize("change", [lambda a: a.astype("e"), lambda a: a.astype(">f8"), lambda a: a[0, ...]])
def test_other_arrays_are_left_to_numpy(change):
    compiled = Compiled(from_source("a, b", "return a + a, b + b"))
    compiled.agrees(copies(change(ordinary("d", 5)), ordinary("d", 5)))
    assert len(compiled.reasons) == 1
