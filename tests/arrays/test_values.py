"""What arrays guard, when they break, and what stays dynamic."""

import contextlib
import copy
import gc
import warnings
import weakref

import numpy as np
import pytest

import frametools
from frametools.arrays.examples import private_copy
from frametools.arrays.recording import record
from frametools.arrays.rules import QUESTION, QUIET, Rule
from frametools.graph import Certainty, Loop
from frametools.trackers.core.models import add_model
from tests.arrays.audit import Audit
from tests.differential import SOME, compare
from tests.processes import output_of


def ramp(*shape, dtype=float):
    return np.arange(1, np.prod(shape) + 1, dtype=dtype).reshape(shape)


def given(*values):
    return lambda: copy.deepcopy(values)


def read_only():
    array = ramp(3)
    array.flags.writeable = False
    return (array,)


# Guards


def test_an_array_is_guarded_by_type_dtype_shape_and_strides():
    guards = frametools.trace(lambda a: a + 1, ramp(2, 3)).guards
    assert str(guards).splitlines() == [
        "type(a) is ndarray",
        "a.dtype == float64",
        "a.shape == (2, 3)",
        "a.strides == (24, 8)",
    ]


def test_a_numpy_scalar_is_an_input():
    compare(lambda a, s: a * s, *(given(ramp(3), np.float64(s)) for s in range(12)), graphs=1)


def test_a_branch_on_a_numpy_scalar_is_a_guard_until_the_scalar_keeps_changing():
    def scale(a, s):
        return a * s if s > 0 else a

    compare(scale, given(ramp(3), np.float32(2)), graphs=1)
    compare(scale, *(given(ramp(3), np.float32(s)) for s in range(-6, 6)), graphs=2)


def test_shapes_turn_dynamic():
    def average(a):
        rows, columns = a.shape
        return (a / len(a)).reshape(columns, rows) * a.size + np.zeros((columns, 1)) / columns**0.5

    compare(average, *(given(ramp(n, n + 1)) for n in range(1, 14)), graphs=2)


def test_a_branch_on_a_dynamic_shape_is_a_guard():
    compare(lambda a: a + 1 if len(a) > 5 else a - 1, *(given(ramp(n)) for n in range(1, 14)), graphs=3)
    compare(lambda a: a + 1 if (a * 2)[1:].size > 2 else a - 1, *(given(ramp(n)) for n in range(1, 6)))


def test_strides_turn_dynamic():
    calls = [lambda step=step: (ramp(40)[::step][:3],) for step in range(1, 13)]
    compare(lambda a: a.reshape(-1, 1), *calls, graphs=2)
    compare(lambda a: a * a.strides[0], *calls[:4], graphs=4)


def test_dtypes_that_compare_equal_keep_their_scalar_types():
    compare(lambda a: type(a[0]), given(ramp(2, dtype="l")), given(ramp(2, dtype="q")))


def test_arguments_that_overlap():
    def shift(a, b):
        a[1:] += b[:-1]
        return b.sum(), a is b

    compare(shift, given(ramp(4), ramp(4)), lambda: [ramp(4)] * 2, lambda: ((a := ramp(4)), a[::-1]))


def test_constants_of_numpy_are_guarded():
    def apply(a, ufunc, dtype, limits):
        return ufunc(a).astype(dtype) + limits.eps

    choices = [(np.sin, np.dtype("f4"), np.finfo("f4")), (np.cos, np.dtype("f4"), np.finfo("f4"))]
    choices += [(np.cos, np.dtype(">f4"), np.finfo("f4")), (np.cos, np.dtype(">f4"), np.finfo("f2"))]
    sides = apply, frametools.compile(apply, fullgraph=True)
    for choice in choices:
        plain, ours = (side(ramp(3), *choice) for side in sides)
        assert (ours.dtype, ours.tobytes()) == (plain.dtype, plain.tobytes())


def test_record_arrays():
    def move(particles):
        particles["x"] += particles["v"][:, 0]
        return particles[1:]

    compare(move, given(np.ones(3, [("x", "f8"), ("v", "f4", 2)])), graphs=1)


# Writes


def test_tracing_writes_to_no_input():
    def write(a, b):
        np.asarray(a, float).T[0] = 5
        np.add.at(np.split(b, 2)[0], [0], 1)

    a, b = ramp(2, 2), ramp(4)
    frametools.trace(write, a, b)
    assert (a.tolist(), b.tolist()) == ([[1, 2], [3, 4]], [1, 2, 3, 4])


@pytest.mark.parametrize(
    "array",
    [ramp(3, 4).T, ramp(3, 4)[::-1, ::2], ramp(1)[:0], ramp(1).reshape(()), np.broadcast_to(ramp(3), (2, 3))],
)
def test_a_private_copy_has_the_layout_of_its_array(array):
    twin = private_copy(array)
    assert np.array_equal(twin, array) and not np.shares_memory(twin, array)
    assert twin.flags.writeable == array.flags.writeable
    assert twin.strides == array.strides or not array.size


def test_a_write_to_a_read_only_array_raises():
    def clear(a):
        a[0] = 0

    compare(clear, read_only, given(ramp(3)), graphs=0, breaks=1)
    compare(clear, given(ramp(3)), read_only, graphs=1)


def test_a_value_of_unknown_type_may_be_changed_in_place():
    def accumulate(a, n):
        total = 0
        for i in range(n):
            previous = total
            total += a[i]
        return total, previous

    for array in (ramp(40), ramp(40, 2)):
        compare(accumulate, *(given(array, n) for n in (30, 1, 2, 40)))


def test_the_sum_of_no_rows_is_a_number_and_of_some_an_array():
    def total(a):
        result = same = sum(a[a[:, 0] > 0])
        result += 1
        return result, same

    compare(total, given(-ramp(2, 2)), given(ramp(2, 2)), breaks=1)


def test_tracing_keeps_no_input_alive():
    compiled, array = frametools.compile(lambda a: (a[1:].T * 2, a.flat[0])), ramp(3)
    reference = weakref.ref(array)
    gc.disable()
    try:
        compiled(array)
        del array
        assert reference() is None
    finally:
        gc.enable()


# Certainty


@pytest.mark.parametrize(
    ("function", "certainty"),
    [
        (lambda a, n: np.sin(a)[1:, None] @ a[:1, None].T.reshape(1, -1), Certainty.SHAPE),
        (lambda a, n: a[a > 1].sum(), Certainty.SHAPE),
        (lambda a, n: a[n] * a, Certainty.SHAPE),
        (lambda a, n: a[a > 1] * 2, Certainty.TYPE),
        (lambda a, n: a[:n], Certainty.TYPE),
        (lambda a, n: np.zeros(a.argmax()), Certainty.TYPE),
        (lambda a, n: np.unique(a), Certainty.TYPE),
        (lambda a, n: a[a > 1].squeeze(), Certainty.NOTHING),
        (lambda a, n: np.emath.sqrt(a), Certainty.NOTHING),
        (lambda a, n: a.sum(a.argmin()), Certainty.NOTHING),
        (lambda a, n: max(a[0], 0.5), Certainty.NOTHING),
    ],
)
def test_certainty(function, certainty):
    assert frametools.trace(function, ramp(3), np.int64(1)).graph.outputs[0].info.certainty is certainty


def test_the_size_after_a_mask_is_dynamic():
    calls = [given(ramp(4) - n) for n in range(4)]
    compare(lambda a: a.sum() / len(a[a > 0]) + a[a > 1].shape[0], *calls, graphs=1)


def test_the_dtype_of_a_result_that_depends_on_data_is_asked_at_run_time():
    compare(lambda a: np.emath.sqrt(a).dtype, given(ramp(2)), given(-ramp(2)), breaks=1)


# Regions


def test_examples_that_never_meet_at_run_time_cause_no_break():
    def stale(a, n):
        order, matrix, out = np.empty(n, int), np.zeros((2, 2)), np.zeros(n)
        order[:] = 1000
        for i in range(n):
            order[i] = 0
            for j in range(i - n + 2):  # only the last pass has one
                out[i] = a[i - n + 1 : j + 1].max() + a[order[i - 1]] + np.linalg.inv(matrix)[0, 0]
            matrix[i % 2, i % 2] = 1
        return out

    assert any(isinstance(node, Loop) for node in frametools.trace(stale, ramp(3), 500).graph.nodes)
    compare(stale, given(ramp(3), 500), backend=Audit(), graphs=1)


# Breaks


class Subclass(np.ndarray):
    pass


GENERATOR, DOUBLE, DOUBLE_EACH = np.random.default_rng(0), np.frompyfunc(abs, 1, 1), np.vectorize(abs)


def reshape_in_place(a):
    b = a + 1
    b.shape = (3, 1)
    return b * a


def quietly(a):
    with np.errstate(divide="ignore", call=None):
        b = a / 0
    return b, a / 0


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("function", "array", "kind"),
    [
        (lambda a: [a] if a[0] > 0 else -a, ramp(3), "data-dependent value"),
        (lambda a: list(a[a > 1]), ramp(3), "data-dependent value"),
        (lambda a: a + np.random.zipf(2) * 0, ramp(3), "random numbers"),
        (lambda a: a + GENERATOR.zipf(2) * 0, ramp(3), "random numbers"),
        (lambda a: a + np.random.default_rng([1]).random(), ramp(3), "random numbers"),
        (lambda a: a[:2] + np.loadtxt(["1 2"]), ramp(3), "input or output"),
        (lambda a: np.apply_along_axis(sum, 0, a), ramp(3), "callback"),
        (lambda a: DOUBLE(a), ramp(3), "callback"),
        (lambda a: DOUBLE_EACH(a), ramp(3), "callback"),
        (lambda a: a + 1, ramp(3, dtype=object), "unsupported dtype"),
        (lambda a: np.sort(a), np.array(["b", "a"]), "unsupported dtype"),
        (lambda a: a.astype(object), ramp(3), "unsupported dtype"),
        (lambda a: a.sum(), ramp(3).view(Subclass), "array subclass"),
        (lambda a: np.ones(3) + a, ramp(3).view(Subclass), "array subclass"),
        (reshape_in_place, ramp(3), "array changes shape"),
        (lambda a: a.resize(2, refcheck=False), ramp(3).copy(), "array changes shape"),
        (quietly, ramp(3), "NumPy settings"),
        (lambda a: np.linalg.inv(a * 0), ramp(2, 2), "array operation raises"),
        (lambda a: np.isin(a, {1}), ramp(3), "unsupported argument"),
        (lambda a: np.nan_to_num(a, copy=False), ramp(3) * np.inf, "unsupported call"),
        (lambda a: a.any(0, None, np.zeros((), bool)), ramp(3), "unsupported call"),
        (lambda a: [0] * a.argmax(), ramp(3), "unsupported operation"),
        (lambda a: a.dtype is (a + 1).dtype, ramp(3), "unsupported operation"),
        (lambda a: max(a[0], [5]), ramp(3), "data-dependent value"),
        (lambda a: str(a), ramp(3), "unsupported operation"),
    ],
)
def test_a_break_has_a_reason_and_a_hint_and_changes_nothing(function, array, kind):
    with pytest.raises(frametools.GraphBreak) as caught:
        frametools.trace(function, array)
    assert caught.value.kind == kind and caught.value.hints
    compare(function, given(array), graphs=range(3), breaks=SOME)


def test_an_iterator_and_a_method_survive_a_break():
    def rest(a):
        rows, total, flat = iter(a), a.sum, a.flat
        first = next(rows)
        print(end="")
        return first, list(rows), total(), flat[1]

    compare(rest, given(ramp(3, 2)), breaks=4)


def test_an_operand_with_methods_of_its_own_gets_its_turn():
    class Unit:
        __array_ufunc__ = None

        def __rmul__(self, other):
            return "right"

        def __mul__(self, other):
            return other + 1

    compare(lambda a: Unit() * a, given(ramp(3)), graphs=1)
    compare(lambda a: (a * Unit(), a[0] * Unit()), given(ramp(3)), breaks=2)


def test_errors_that_follow_from_shapes_are_the_programs_own():
    def careful(a):
        with contextlib.suppress(AttributeError):
            return a.nothing
        try:
            return a[2]
        except IndexError as error:
            try:
                return a + np.ones(3)
            except ValueError as other:
                return str(error), str(other)

    compare(careful, given(ramp(2)), given(ramp(3)), fullgraph=True)


def test_warnings_appear_once_and_errstate_is_honoured():
    compiled = compare(lambda a: (np.log(a - 1), np.float64(1) / 0, a[:0].mean()), given(ramp(3)), graphs=1)
    compiled.cache_clear()
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        compiled(ramp(3))


def test_a_call_that_warns_is_neither_folded_nor_dropped():
    def old(a):
        warnings.warn("old", DeprecationWarning, stacklevel=2)
        return 1

    add_model(lambda tx, real, *call: record(tx, "call", real, Rule("a", QUESTION | QUIET), *call), old)
    compare(lambda a: old(a) is None, given(ramp(2)), graphs=1)


def test_a_function_given_to_fromfunction_is_inlined():
    compare(lambda n: np.fromfunction(lambda i, j: i * j / n, (n, n), dtype="f4"), given(3), graphs=1)


# Activation


def test_numpy_and_its_lazy_parts_are_imported_only_by_the_program():
    program = """if True:
        import sys, frametools, frametools.arrays
        frametools.compile(lambda x: x + 1)(1)
        print("numpy" in sys.modules)
        import numpy as np
        before = {name for name in sys.modules if name.startswith("numpy")}
        frametools.compile(lambda x: x + 1)(np.ones(2))
        print({name for name in sys.modules if name.startswith("numpy")} - before)
        print(frametools.compile(lambda x: np.fft.fft(x).real, fullgraph=True)(np.ones(2)))
        try:
            frametools.trace(lambda: np.random.zipf(2))
        except frametools.GraphBreak as error:
            print(error.kind)
    """
    assert output_of("-c", program).splitlines() == ["False", "set()", "[2. 0.]", "random numbers"]


def test_numpy_1_stays_opaque():
    program = """if True:
        import numpy, frametools
        numpy.__version__ = "1.26.4"
        double = frametools.compile(lambda x: x * 2)
        print(double(numpy.ones(1)), double.cache_info().breaks)
    """
    assert output_of("-c", program) == "[2.] 1\n"


def test_threads_may_activate_at_once():
    program = """if True:
        import concurrent.futures, numpy as np, frametools.dispatch.api
        def count(_):
            return len(frametools.trace(lambda a: np.sum(a), np.ones(2)).graph.nodes)
        print(set(concurrent.futures.ThreadPoolExecutor(8).map(count, range(8))))
    """
    assert output_of("-c", program) == "{1}\n"
