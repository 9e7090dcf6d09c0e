"""An object whose death the program can notice dies on time, and an array has no extra references."""

import types
import weakref

import numpy as np
import pytest

import frametools
from tests.differential import compare

LOG = []


class Resource:
    value = 1

    def __init__(self, name="dead"):
        self.name = name

    def __del__(self):
        LOG.append(self.name)


class Slotted:
    __slots__ = ("held",)


def watched():
    array = np.ones(2)
    weakref.finalize(array, LOG.append, "dead")
    return array


def attribute(box):
    box.value = box.held is not None
    box.held = None
    LOG.append("after")


def slot(box):
    was_set = box.slotted.held is not None
    box.slotted.held = None
    LOG.append(was_set)


def item(box):
    if box.table["key"] is not None:
        del box.table["key"]
    LOG.append("after")


def kept_by_a_variable(box):
    old = box.held
    box.held = None
    LOG.append("still alive")
    old = None
    LOG.append("after")


def kept_until_the_return(box):
    kept = [box.held]
    box.held = None
    LOG.append("still alive")


def moved_and_dropped(box):
    box.other, box.held = box.held, None
    LOG.append("still alive")
    box.other = None
    LOG.append("after")


def in_a_callee(box):
    attribute(box)
    LOG.append("back")


def part_of_a_dropped_object(box):
    table = box.__dict__.pop("table")
    part = table["key"]
    del table
    LOG.append("still alive")
    del part
    LOG.append("after")


def in_a_cell(box):
    held = box.__dict__.pop("held")

    def drop():
        nonlocal held
        held = None
        LOG.append("after")

    drop()


def consume(thing):
    del thing
    LOG.append("after")


def as_an_argument(box):
    consume(box.__dict__.pop("held"))


def temporary(box):
    LOG.append(Resource().value)


def at_the_return(box):
    first, second = Resource("first"), Resource("second")
    LOG.append("last line")


def log_of(function, make):
    box = types.SimpleNamespace(held=make(), table={"key": make()}, slotted=Slotted())
    box.slotted.held = make()
    LOG.clear()
    function(box)
    return list(LOG)


@pytest.mark.parametrize("make", [Resource, watched, lambda: [[Resource()]]])
@pytest.mark.parametrize(
    "function",
    [
        *(attribute, slot, item, kept_by_a_variable, in_a_callee, part_of_a_dropped_object, in_a_cell),
        *(kept_until_the_return, moved_and_dropped, as_an_argument, temporary, at_the_return),
    ],
)
def test_it_dies_on_time(function, make):
    compiled, expected = frametools.compile(function), log_of(function, make)
    assert len(expected) > 1 and log_of(compiled, make) == log_of(compiled, make) == expected


@pytest.mark.parametrize(("harmless", "make"), [(int, Resource), (lambda: np.ones(2), watched)])
@pytest.mark.parametrize("function", [attribute, kept_by_a_variable])
def test_also_after_a_trace_in_which_no_death_could_be_noticed(function, harmless, make):
    compiled = frametools.compile(function)
    assert log_of(compiled, harmless) == log_of(function, harmless)
    assert log_of(compiled, make) == log_of(function, make) and compiled.cache_info().breaks == 0


def grown(n):
    array = np.arange(3.0)
    array.resize(n)
    return array * 2


def grown_in_a_loop(n):
    array = np.arange(3.0)
    for extra in range(3):
        array.resize(len(array) + (n if extra else 1))
        array[-1] = extra
    return array


def grown_through_the_class(n):
    array = np.arange(3.0)
    np.ndarray.resize(array, n)
    return array


def grown_beside_a_view(n):
    array = np.arange(3.0)
    view = array[1:]
    array.resize(n)
    return view


@pytest.mark.parametrize(
    "function", [grown, grown_in_a_loop, grown_through_the_class, grown_beside_a_view, lambda n: grown(n) + 1]
)
def test_resizing_a_local_array(function):
    compare(function, lambda: (5,), breaks=range(1, 3))
