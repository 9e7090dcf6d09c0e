"""Corners in which a trace could rely on something that holds only for the values that it saw."""

import collections
import functools
import gc
import itertools
import re
import types
import weakref

import numpy as np
import pytest

import frametools
import frametools.backends
from tests.differential import compare


def giving(*calls):
    return [lambda args=args: args for args in calls]


def ramp(size=3):
    return np.arange(float(size))


# Dynamic scalars


def test_a_dynamic_number_is_written_even_where_it_equals_the_old_item():
    def store(items, n):
        if items[0] + n > 0:
            items[0] = n

    compare(store, *(lambda n=n: ([5], n) for n in (4, 5, 6)))


def test_a_branch_chooses_between_a_constant_and_an_equal_dynamic_number():
    def choose(x, n):
        for i in range(20):
            x[i] = 5 if x[i] > n else n

    compare(choose, *(lambda n=n: (ramp(20), n) for n in (4, 5, 6)))


def test_a_branch_on_a_dynamic_string_leaves_no_node():
    def double(x, mode):
        x += 1
        return x * 2 if mode == "train" else x

    graphs = []
    backend = frametools.backends.eager
    calls = [lambda mode=mode: (ramp(), mode) for mode in ("a", "b", "c")]
    compare(
        double, *calls, graphs=2, backend=lambda graph, inputs: graphs.append(graph) or backend(graph, inputs)
    )
    assert [len(graph.nodes) for graph in graphs] == [1, 1]


def test_identity_of_dynamic_numbers():
    compare(lambda a, b: (a + b, a is b), *giving((1, 2), (3, 4), (5, 5)))


def test_containers_find_a_dynamic_nan_by_identity():
    nan = float("nan")
    compare(lambda a, b: a in [b], *giving((1.0, 2.0), (nan, nan), (nan, float("nan"))))


def test_bytes_that_the_graph_computes():
    compare(lambda x: b"%d" % x[1] + b"x", lambda: (np.arange(3),), breaks=1)


def test_an_attribute_that_a_value_of_uncertain_type_may_lack():
    def size_of_total(x, n):
        total = 0
        for i in range(n):
            total = total + x[i]
        return getattr(total, "size", -1)

    compare(size_of_total, *(lambda n=n: (ramp(40), n) for n in (20, 30, 0)), breaks=1)


# Values that are looked at without being used


def test_a_new_class_takes_its_attribute_from_each_call():
    def make(value):
        class Made:
            attribute = value

        return Made

    compiled = frametools.compile(make, fullgraph=True)
    values = [1, 2, 3, None, "a", []]
    assert [compiled(value).attribute for value in values] == values


def test_a_class_that_turns_abstract():
    class Shape:
        sides = 3

    def abstract(*names):
        return lambda: setattr(Shape, "__abstractmethods__", frozenset(names)) or ()

    compare(lambda: Shape().sides, abstract(), abstract("area"), abstract(), breaks=1)


def test_issubclass_of_a_number_and_then_of_a_class():
    def check(value):
        try:
            return issubclass(value, int)
        except TypeError:
            return "no class"

    compare(check, *giving((1,), (bool,)))


@pytest.mark.parametrize("body", ["cls()", "n + 1 is instance", "x.sum() is instance"])
def test_a_metaclass_is_asked_nothing_more(body):
    asked = []

    class Meta(type):
        __hash__ = type.__hash__

        def __eq__(cls, other):
            asked.append("==")

        def __getattribute__(cls, name):
            asked.append(name)
            return super().__getattribute__(name)

    cls = Meta("Spied", (), {})
    compiled = frametools.compile(eval(f"lambda cls, instance, x, n: {body}"), fullgraph=True)
    for n in range(3):
        compiled(cls, cls(), ramp(), n)
    assert asked == []


# sum takes turns with its iterator


def test_sum_of_a_buffer_that_a_generator_refills():
    def refills(buffer):
        for _ in range(3):
            buffer += 1
            yield buffer

    compare(lambda x: sum(refills(x)), lambda: (ramp(),))
    compare(lambda x: sum(refills(x), x), lambda: (ramp(),))


class Tally:
    def __init__(self, log):
        self.log = log

    def __add__(self, other):
        self.log.append(("added", other))
        return self


@pytest.mark.parametrize("start", [Tally, lambda log: ""])
def test_sum_with_a_start_that_is_no_number(start):
    def total(log):
        try:
            sum((log.append(n) or n for n in (1, 2)), start(log))
        except TypeError:
            log.append("refused")

    compare(total, lambda: ([],))


# NumPy


def test_a_dtype_in_a_container_equals_the_class_that_names_it():
    def kind(x):
        return x.dtype in (int, complex), [x.dtype] == [float], {np.dtype(float): "real"}.get(x.dtype)

    compare(kind, lambda: (ramp(),), lambda: (np.arange(3),), graphs=2)


def test_the_metadata_of_a_dtype_is_guarded():
    labelled = np.dtype(float, metadata={"unit": "m"})
    calls = [lambda dtype=dtype: (np.zeros(3, dtype),) for dtype in (float, labelled, float)]
    compare(lambda x: np.zeros(1, x.dtype).dtype.metadata is None, *calls, breaks=1)


def test_errstate_reaches_scalar_arithmetic_inside_a_builtin():
    compiled = frametools.compile(lambda s: list(itertools.accumulate([s, s])))
    with np.errstate(over="ignore"):
        assert compiled(np.int8(100)) == [100, -56]
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        compiled(np.int8(100))


def test_a_bytearray_that_an_array_shares():
    def write_both(memory, array):
        array[0] = 7
        memory[1] = memory[0] + 1
        return array.sum()

    def shared():
        return (memory := bytearray(3)), np.frombuffer(memory, np.uint8)

    compare(write_both, lambda: (bytearray(3), np.zeros(3, np.uint8)), shared, breaks=2)


def test_an_array_iterator_stays_spent_after_a_region():
    def rest(x):
        items, total = iter(x), 0.0
        for item in items:
            total += item
        return total, items

    assert list(frametools.compile(rest, fullgraph=True)(ramp(30))[1]) == []


def test_a_default_is_not_added_by_an_arm_that_never_runs():
    def count(x):
        counts = collections.defaultdict(int)
        for i in range(20):
            if x[i] > 100:
                "{a}".format_map(counts)
        return dict(counts)

    compare(count, lambda: (ramp(20),), breaks=1)


# Rebuilding


class Numbered:
    number = 0

    def __hash__(self):
        return self.number


@pytest.mark.parametrize("kind", [set, dict])
def test_a_key_is_hashed_after_its_attributes_are_written(kind):
    def register(nodes, seen):
        for number, node in enumerate(nodes, 10):
            node.number = number
            seen.update({node: None})

    nodes, seen = [Numbered(), Numbered()], kind()
    frametools.compile(register)(nodes, seen)
    assert all(node in seen for node in nodes)


def test_a_map_that_is_stored_before_its_list_grows():
    def start(items, holder):
        holder.rest = map(abs, items)
        items += [2, 3]
        next(holder.rest), next(holder.rest)

    frametools.compile(start)([1], holder := types.SimpleNamespace())
    assert list(holder.rest) == [3]


def test_a_bound_method_that_needs_its_defining_class():
    pattern = re.compile("a")
    assert frametools.compile(lambda: pattern.match, fullgraph=True)() == pattern.match


def test_a_partial_keeps_its_own_keywords():
    def make():
        made = functools.partial(dict, a=1)
        return made, made.keywords

    made, keywords = frametools.compile(make, fullgraph=True)()
    assert made.keywords is keywords and made(b=2) == {"a": 1, "b": 2}


def test_an_exception_keeps_the_items_that_it_was_given():
    def make():
        errors = [ValueError()]
        group = ExceptionGroup("some", errors)
        errors.append(KeyError())
        return group

    assert len(frametools.compile(make)().exceptions) == 1


# The ends of lists and deques


@pytest.mark.portable
@pytest.mark.parametrize("kind", [list, collections.deque, functools.partial(collections.deque, maxlen=3)])
@pytest.mark.slow
def test_every_short_run_of_work_at_the_ends(kind):
    steps = ["q.pop()", "q.append(9)", "len(q)", "q[0]", "list(q)", *["q.popleft()"] * (kind is not list)]
    for run in itertools.product(steps, repeat=3):
        function = eval(f"lambda q: [{', '.join(run)}]")
        compare(function, *(lambda size=size: (kind(range(size)),) for size in (3, 2, 1)))


def test_a_queue_is_traced_once_whatever_its_length():
    def turn(queue):
        queue.append(queue.popleft())

    compare(turn, *(lambda size=size: (collections.deque(range(size)),) for size in (1, 5, 30_000)), graphs=1)


def test_a_long_list_whose_items_all_move_is_changed_for_real():
    compare(lambda items: items.insert(0, 1), lambda: (list(range(2_000)),), graphs=0, breaks=1)


# Lifetimes


@pytest.mark.parametrize(
    "body",
    [
        "x[9]",
        "hasattr(x, 'missing')",
        "try: raise ValueError(x)\n    except ValueError: pass",
        "try: sorted([1, 2], key={}.pop)\n    except KeyError: pass",
        "sorted([1, 2], key=print)",
    ],
)
def test_tracing_keeps_no_argument_alive(body):
    exec(f"def function(x):\n    {body}", namespace := {})
    compiled, x = frametools.compile(namespace["function"]), ramp()
    reference = weakref.ref(x)
    gc.disable()
    try:
        try:
            compiled(x)
        except (IndexError, TypeError):
            pass
        del x
        assert reference() is None
    finally:
        gc.enable()
