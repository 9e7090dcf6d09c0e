"""Objects die in plain Python's order where machine code leaves out a frame, a tuple or a builtin's call."""

import pytest

from tests.specialiser.checking import specialised

LOG = []


class Mortal:
    def __init__(self, name):
        self.name = name

    def __bool__(self):
        return bool(self.name)

    def __del__(self):
        LOG.append(self.name)

    def __call__(self, *args):
        _local = Mortal("local")


class Job:
    def run(self, item):
        self.args = None
        del item
        LOG.append("running")


def closing_over(cell):
    def inner(_):
        _local = Mortal("local")
        return cell.name

    return inner


def holding_locals():
    _first, _second = Mortal("first"), Mortal("second")
    for item in [Mortal(1), Mortal(2)]:
        yield item.name


def a_temporary_called_with_a_star(zero):
    args = (zero,)
    Mortal("callee")(*args)
    Mortal("owner").__call__(*args)


def a_tuple_that_the_callee_drops(zero):
    job = Job()
    job.args = (Mortal("item"),)
    job.run(*job.args)


def a_temporary_closure(zero):
    closing_over(Mortal("cell"))(zero)


def dropped_generators(zero):
    next(each.name for each in [Mortal(1), Mortal(0), Mortal(2)] if not each.name)
    next(holding_locals(), None)


def made(name):
    LOG.append("making")
    return Mortal(name)


def items_that_are_passed_over(zero):
    all(made(name) for name in (1, 2, 0, 3))
    all(each for each in [Mortal(1), Mortal(0), Mortal(2)])
    any(made(name) for name in (0, "", 1))
    min((made(name) for name in (2, 3, 1, 4)), key=lambda each: each.name)


def defaults_of_a_builtin_that_raises(zero):
    try:
        next((1 // zero for _ in "a"), Mortal("default"))
    except ZeroDivisionError:
        LOG.append("handler")
    try:
        min((1 // zero for _ in "a"), default=Mortal("default"))
    except ZeroDivisionError:
        LOG.append("handler")


def twice(case, zero):
    LOG.clear()
    for _ in range(2):
        case(zero)
        LOG.append("returned")
    return [*LOG]


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        a_temporary_called_with_a_star,
        a_tuple_that_the_callee_drops,
        a_temporary_closure,
        dropped_generators,
        items_that_are_passed_over,
        defaults_of_a_builtin_that_raises,
    ],
)
def test_finalizers_run_in_order(case):
    with specialised(twice, case, 1) as (compiled, _):
        assert compiled(case, 0) == twice(case, 0)
