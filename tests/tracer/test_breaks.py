"""What can't be captured runs for real, in place, and capture goes on after it."""

import ast
import builtins
import collections
import contextlib
import gc
import io
import sys
import threading
import traceback
import warnings
import weakref

import numpy as np
import pytest

import frametools
from tests.differential import compare


def array(*extra):
    return lambda: (np.arange(4.0), *extra)


def test_capture_continues_after_a_break():
    def f(x):
        y = x * 2
        print(y)
        return y + 1

    compare(f, array(), graphs=2, breaks=1)


def test_a_break_in_the_middle_of_an_expression_keeps_the_stack():
    def f(x):
        return [x + 1, np.add(x * 2, print("hi") or 3, dtype=float), *(x - 1 for _ in "a")]

    compare(f, array(), graphs=2, breaks=1)


def test_a_branch_that_is_no_region_compiles_each_side():
    def f(x):
        if (x * 2).sum() > 0:
            return [x + 1]
        return x - 1

    compare(f, array(), lambda: (-np.arange(4.0),), graphs=3, breaks=1)


def _helper(x):
    y = x + 1
    print("helper")
    return y * 2


class _Model:
    def __call__(self, x):
        return _helper(x) + 1

    def method(self, x):
        return self(x) * 3


def test_a_callee_that_breaks_is_compiled_on_its_own():
    compare(lambda x: _helper(x - 1) / 2, array(), graphs=4, breaks=1)
    compare(lambda x, model: model.method(x), array(_Model()), graphs=4, breaks=1)


@pytest.mark.parametrize("loop", ["for", "while", "zip", "dict", "comprehension"])
def test_a_loop_with_a_break_compiles_a_fixed_number_of_segments(loop):
    def over_range(x, n):
        for i in range(n):
            x = x + i
            sys.stdout.flush()
        return x

    def while_loop(x, n):
        while (n := n - 1) > 0:
            x = x * 0.5
            sys.stdout.flush()
        return x

    def over_zip(x, n):
        for i, (a, b) in enumerate(zip(range(n), [0.5 * k for k in range(40)])):
            x = x + a * b
            sys.stdout.flush()
        return x

    def over_dict(x, n):
        for key, value in {f"k{i}": i for i in range(n)}.items():
            x = x + value
            print(key)
        return x

    def comprehension(x, n):
        return [sys.stdout.flush() or x + i for i in range(n)]

    f = {"for": over_range, "while": while_loop, "zip": over_zip, "dict": over_dict}.get(loop, comprehension)
    short, long = (compare(f, array(n), breaks=1).cache_info().graphs for n in (10, 40))
    assert 0 < short == long <= 5


def test_a_break_inside_with_and_try_reaches_their_handlers():
    def f(x, name):
        log = []
        try:
            with contextlib.redirect_stdout(io.StringIO()) as output:
                y = x + 1
                print(int(name))
                y = y * 2
        except ValueError as error:
            log.append(str(error))
            print("handled", sys.exc_info()[0])
        finally:
            log.append(output.getvalue())
        return y - 1, log

    compare(f, array("1"), array("one"), breaks=2)


def test_capture_resumes_after_a_handler_that_ran_for_real():
    def f(x):
        try:
            open("/no/such/file")
        except OSError as error:
            print(error.errno)
        return x * 2

    compare(f, array(), graphs=1, breaks=1)


def test_a_break_inside_a_handler_moves_back_to_the_raise():
    def f(x, key):
        try:
            y = {"a": x + 1}[key]
        except KeyError:
            traceback.print_exc(limit=0, file=sys.stdout)
            y = x
        return y * 2

    compare(f, array("a"), array("b"), breaks=1)


def test_a_generator_that_outlives_a_break_is_real():
    def f(x):
        def scaled():
            try:
                yield from (x * k for k in range(3))
            finally:
                print("closed")

        total = x + 1
        for y in scaled():
            print(y)
            total = total + y
        return total

    compare(f, array(), breaks=1)


def test_an_abandoned_generator_runs_its_finally():
    def f(log):
        def numbers():
            try:
                yield 1
            finally:
                log.append("closed")

        first = next(numbers())
        return first, list(log)

    compare(f, lambda: ([],), graphs=0, breaks=2)  # where it is made, and where it is stepped


def test_cells_and_super_work_in_the_real_bytecode():
    class Base:
        def show(self, x):
            print("base")
            return x

    class Derived(Base):
        def show(self, x):
            scale = 2
            bump = lambda: scale + len([self])
            print(super().show(x) * bump())
            scale = 5
            return [x * bump() for _ in range(2) if not print(__class__.__name__)]

    compare(Derived.show, lambda: (Derived(), np.ones(2)), breaks=3)


def test_code_with_only_cells_can_be_entered():
    def f():
        total = 1
        print((lambda: total)())
        return total

    compare(f, graphs=0, breaks=1)


def test_a_long_function_is_entered_at_large_offsets():
    body = "".join(f"        v{i} = x + {i}\n" for i in range(300))
    namespace = {}
    exec(f"def f(x):\n    for _ in range(2):\n{body}        print(v299)\n    return v0 + v299", namespace)
    compare(namespace["f"], lambda: (1,), graphs=0, breaks=1)


def test_a_callee_sees_the_right_caller():
    def peek():
        frame = sys._getframe(1)
        return frame.f_code.co_name, frame.f_lineno, sorted(frametools.get_locals(frame))

    def f(x):
        y = x + 1
        return peek(), y

    compare(f, array(), breaks=1)


def test_locals_and_eval_see_one_frame():
    def f(x):
        y = x + 1
        names = sorted(locals())
        return names, eval("y * 2")

    compare(f, array(), breaks=1)


def test_a_warning_is_attributed_to_the_caller():
    def deprecated(x):
        warnings.warn("old", DeprecationWarning, stacklevel=2)
        return x + 1

    def f(x):
        warnings.warn("also old", stacklevel=2)
        return deprecated(x)

    compare(f, array(), breaks=2)


def test_objects_die_when_the_plain_function_drops_them():
    class Noisy:
        def __init__(self, log):
            self.log = log

        def __del__(self):
            self.log.append("died")

    def f():
        log = []
        noisy, several = Noisy(log), [Noisy(log), Noisy(log)]
        log.append("before")
        del noisy
        log.append("between")
        several = None
        return [*log, "after"]

    compare(f, graphs=0, breaks=3)


def test_an_argument_is_not_held_across_a_break():
    class Blob:
        pass

    @frametools.compile
    def f(blob):
        watch = weakref.ref(blob)
        del blob
        gc.collect()
        return watch()

    assert [f(Blob()), f(Blob())] == [None, None]


def test_an_interrupt_inside_a_graph_releases_a_lock():
    def interrupting(graph, examples):
        def run(*inputs):
            raise KeyboardInterrupt

        return run

    @frametools.compile(backend=interrupting)
    def f(x, lock):
        with lock:
            return x + 1

    lock = threading.Lock()
    with pytest.raises(KeyboardInterrupt):
        f(np.ones(2), lock)
    assert not lock.locked()


def _take(x, index, log):
    log.append("before")
    try:
        return x[index] + 1
    except IndexError:
        log.append("handled")
        return -x


def _write_then_log(x, index, log):
    x += 1
    log.append("written")
    x[index] = 0
    log.append("done")


def _write_in_try(x, index, log):
    try:
        x *= 2
        x[index] = 0
    except IndexError:
        log.append("handled")


@pytest.mark.parametrize(
    ("f", "graphs", "breaks"), [(_take, 1, 0), (_write_then_log, 1, 0), (_write_in_try, 1, 0)]
)
def test_an_operation_that_raises_on_later_data(f, graphs, breaks):
    calls = [lambda i=i: (np.arange(4.0), np.array([i]), []) for i in (1, 9, 2)]
    compare(f, *calls, graphs=graphs, breaks=breaks)


def test_an_error_in_a_graph_names_the_users_line():
    def f(x, index):
        y = x + 1
        return y[index]

    compare(f, array(np.array([1])), array(np.array([9])), graphs=1)


def test_numpy_warns_once_from_the_users_line_and_honours_errstate():
    def f(x, mode):
        y = 1 / x
        with np.errstate(divide=mode):
            return np.log(x) + y

    compare(f, array("ignore"), array("raise"), array("warn"), breaks=3)


def _spin(flag):
    while not flag:
        pass
    return "done"


@pytest.mark.slow
def test_an_endless_loop_meets_the_budget_and_runs_for_real():
    with pytest.raises(frametools.GraphBreak, match="long loop"):
        frametools.trace(_spin, [])
    flag = []
    threading.Timer(0.3, flag.append, [1]).start()
    assert frametools.compile(_spin)(flag) == "done"


def test_runaway_recursion_raises_as_usual():
    def f(n):
        return f(n + 1)

    with pytest.raises(RecursionError):
        frametools.compile(f)(0)


def test_deep_recursion_still_fits():
    def depth(n):
        return 0 if n == 0 else 1 + depth(n - 1)

    compare(depth, lambda: (700,), graphs=0, breaks=1)


@pytest.mark.parametrize(
    "f", [lambda: len("ab" * 10**7), lambda: len([0] * 10**6), lambda: sum(range(10**6))]
)
def test_a_huge_constant_is_not_kept(f):
    compare(f, graphs=0, breaks=1)
    with pytest.raises(frametools.GraphBreak, match="over budget"):
        frametools.trace(lambda n: [f] * n, 10**7)


def test_a_form_of_a_builtin_with_no_model_is_a_break_and_not_an_error():
    def f():
        try:
            return type(compile("1", "<text>", "eval", ast.PyCF_ONLY_AST))
        except TypeError:
            return None

    compare(f, graphs=0, breaks=1)


def test_a_function_may_replace_a_builtin():
    def f():
        real, builtins.len = len, lambda value: "patched"
        try:
            print(end="")
            return len([])
        finally:
            builtins.len = real

    compare(f, graphs=0, breaks=1)


def test_an_ordered_dict_that_was_damaged_through_dict_is_not_read():
    def f():
        table = collections.OrderedDict(a=1, b=2)
        dict.__delitem__(table, "a")
        return list(dict.keys(table))

    compare(f, graphs=0, breaks=3)


def test_syntax_with_no_model_runs_for_real():
    def f(x):
        try:
            raise ExceptionGroup("both", [KeyError(1), ValueError(2)])
        except* KeyError:
            x = x + 1
        except* ValueError:
            x = x * 2
        return x - 1

    compare(f, array(), graphs=1, breaks=1)
