"""Machine code doesn't keep the program's data alive."""

import gc
import weakref

import pytest

import frametools
from tests.specialiser.checking import general_forms, specialised
from tests.specialiser.forcing import forced

SOURCE = """
import weakref

class Data:
    def get(self):
        return 1

def closure_over(data):
    return lambda: data.get()

class Holder:
    items, one, count = [Data()], Data(), 0

def helper(items=[Data()]):
    return items[0].get()

method, closure, look_up = Data().get, closure_over(Data()), {0: Data()}.get
data = [Holder.items[0], Holder.one, helper.__defaults__[0][0], method.__self__]
data += [closure.__closure__[0].cell_contents, look_up(0)]
references = [weakref.ref(each) for each in data]
del data

def loop(n):
    total, holder = 0, Holder()
    for _ in range(n):
        total += Holder.items[0].get() + holder.one.get() + helper() + method() + closure() + look_up(0).get()
    return total

def count(n):
    for _ in range(n):
        Holder.count += Holder.one.get()
    return Holder.count
"""


@pytest.fixture
def module():
    exec(SOURCE, namespace := {"__name__": "lifetimes"})
    return namespace


def test_what_a_name_no_longer_refers_to_dies(module):
    with specialised(module["loop"], 3) as (loop, _):
        assert loop(3) == 18
        assert general_forms(loop) == []
        exec("Holder.items = Holder.one = helper.__defaults__ = method = closure = look_up = None", module)
        gc.collect()  # Without a GIL, only the collector frees a closure.
        assert [each() for each in module["references"]] == [None] * 6


def test_a_class_variable_can_change_and_become_a_descriptor(module):
    with specialised(module["count"], 3, compilations=3) as (count, _):
        assert [count(3) for _ in range(4)] == [6, 9, 12, 15]
        module["Holder"].one = staticmethod(type("Other", (), {"get": lambda self: 10})())
        assert count(3) == 45


def spread(values, table):
    def note(key, value):
        table[key] = value

    kept = []
    for value in values:
        for _ in range(2):
            kept.append(value)
        note(value, (value, 0))
    return kept


@pytest.mark.parametrize("kind", [int, float])
def test_a_number_that_is_passed_on_is_not_made_again(kind):
    values, table = [kind(1000 + n) for n in range(3)], {}
    with specialised(spread, values, {}) as (compiled, _):
        assert [*map(id, compiled(values, table))] == [id(each) for each in values for _ in range(2)]
        assert [(id(key), id(pair[0])) for key, pair in table.items()] == [(id(each),) * 2 for each in values]


class Node:
    pass


def outlives_its_last_use(count):
    unused = Node()
    box, table = [unused], {}
    for n in range(count):
        table[n & 7] = n
    return weakref.ref(box.pop())() is not None


def test_entering_a_loop_keeps_a_dead_variable_that_is_shared():
    with forced(after_crossings=3, level=0) as seen:
        assert frametools.compile(outlives_its_last_use)(5000)
        assert "came back" in seen


def sum_of_pairs(values):
    table = {}
    for key, value in zip(*[iter(values)] * 2, strict=False):
        table[key] = table.get(key, 0) + value
    return table


def test_a_loop_over_a_shared_iterator_is_entered():
    values = [*range(200)] * 50
    with forced(after_crossings=3, level=0) as seen:
        assert frametools.compile(sum_of_pairs)(values) == sum_of_pairs(values)
        assert "came back" in seen


def drops_after_saving_an_error(count):
    node, errors, table = Node(), [], {}
    reference = weakref.ref(node)
    try:
        int("x")
    except ValueError as error:
        errors.append(error)
    for n in range(count):
        table[n & 7] = n
    node = None
    return reference() is None


def test_a_saved_traceback_keeps_no_stale_variable():
    with forced(after_crossings=3, level=0) as seen:
        assert frametools.compile(drops_after_saving_an_error)(5000)
        assert "came back" in seen
