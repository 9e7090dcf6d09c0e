"""Machine code leaks nothing and frees nothing twice, also when it raises, and drops references on time."""

import gc
import sys

import pytest

import frametools
from tests.specialiser.checking import result_in_child, specialised
from tests.specialiser.forcing import forced

CALLS = 40


class Box:
    def __init__(self, item):
        self.item = item


class Touchy:
    def __init__(self, raises):
        self.raises = raises

    def __eq__(self, other):
        if self.raises:
            raise ArithmeticError(other)
        return False


def checked(box, limit):
    pair = [box, box.item]
    if limit is None:
        raise LookupError(pair)
    return pair


def work(rows, table, boxes, divisors, limits, touchy):
    """Holds new, borrowed and unmade objects at each point where it may raise."""
    out = []
    for i in range(4):
        fresh, pair = Box([i, table]), (rows, i * 1.5)
        out.append((fresh.item, rows[i], table["k", i], boxes[i].item, 2**70 // divisors[i], 7 % divisors[i]))
        out.append([pair, checked(fresh, limits[i]), fresh in touchy, touchy[i] == pair])
        out[0] = [each for each in rows[i:]]
    return out


def catching(*args):
    caught = []
    for _ in range(2):
        try:
            caught.append(work(args[0], args[1], args[2], args[3], args[4], args[5]))
        except Exception as error:
            caught.append(type(error))
    return caught


def arguments(error=None):
    """With which `work` raises that error in its last pass."""
    rows, table = [[i] for i in range(4)], {("k", i): Box(i) for i in range(4)}
    boxes, divisors, limits = [Box(row) for row in rows], [1000, 2000, 3000, 4000], [0.5] * 4
    touchy = [Touchy(False) for _ in range(4)]
    if error is IndexError:
        rows.pop()
    elif error is KeyError:
        table.popitem()
    elif error is AttributeError:
        del boxes[3].item
    elif error is ZeroDivisionError:
        divisors[3] = 0
    elif error is LookupError:
        limits[3] = None
    elif error is ArithmeticError:
        touchy[3].raises = True
    return rows, table, boxes, divisors, limits, touchy


ERRORS = [None, IndexError, KeyError, AttributeError, ZeroDivisionError, LookupError, ArithmeticError]


def raised_by(function, args):
    try:
        function(*args)
    except Exception as error:
        return type(error).__name__


def census(watched):
    gc.collect()
    return sys.getallocatedblocks(), [sys.getrefcount(each) for each in watched]


def growth(function, args):
    """What it raises, how many blocks each call leaves, and the objects whose counts have changed."""
    watched = [*args, *(each for arg in args for each in arg), *args[1].values(), Box, Touchy, checked]
    for _ in range(10):
        raised = raised_by(function, args)
    blocks, counts = census(watched)
    for _ in range(CALLS):
        raised_by(function, args)
    later_blocks, later_counts = census(watched)
    changed = [repr(each) for each, old, new in zip(watched, counts, later_counts) if old != new]
    return [raised, round((later_blocks - blocks) / CALLS), changed]


def growths(name, forcing):
    found = []
    with specialised(globals()[name], *arguments(), **forcing) as (compiled, seen):
        gc.freeze()
        for error in ERRORS:
            seen.clear()
            found.append([*growth(compiled, arguments(error)), "compiled" in seen])
    return found


def all_growths():
    return [growths("work", {}), growths("work", {"unreliable": True}), growths("catching", {})]


@pytest.mark.slow
def test_counts_and_blocks_stay_as_they_were():
    fast, general, caught = result_in_child(all_growths, PYTHONMALLOC="debug")
    assert fast == general == [[error and error.__name__, 0, [], True] for error in ERRORS]
    assert caught == [[None, 0, [], True]] * len(ERRORS)


LOG = []


class Mortal:
    def __init__(self, name):
        self.name = name

    def __del__(self):
        LOG.append(self.name)


def name_of(mortal):
    return mortal.name


def lifetimes(n, divisor):
    items, table, box = [None], {}, Box(None)
    for i in range(n):
        variable = Mortal("variable")
        LOG.append(i)
        Mortal("temporary")
        LOG.append(name_of(Mortal("argument")).upper())
        items[0] = Mortal("item")
        LOG.append(i)
        table[0] = Mortal("value")
        LOG.append(i)
        box.item = Mortal("attribute")
        LOG.append(i)
        pair = (Mortal("in a tuple"), variable)
        LOG.append((Mortal("operand"), len(pair) // divisor)[1])
        del pair
        for _ in [Mortal("first"), Mortal("second")]:
            LOG.append(i)
            break
    LOG.append("end")


def log_of(function, *args):
    LOG.clear()
    LOG.append(raised_by(function, args))
    return LOG.copy()


@pytest.mark.parametrize("leaving_every", [0, 2])
def test_a_finalizer_runs_on_time(leaving_every):
    with specialised(lifetimes, 3, 1, leaving_every=leaving_every) as (compiled, _):
        assert log_of(compiled, 3, 1) == log_of(lifetimes, 3, 1)
        assert log_of(compiled, 3, 0) == log_of(lifetimes, 3, 0)


def test_neither_observing_nor_compiling_keeps_an_argument():
    def lengths(mortals):
        total = 0
        for mortal in mortals:
            total += len(mortal.name)
        return total

    with forced(after_crossings=2, level=0) as seen:
        compiled = frametools.compile(lengths)
        for _ in range(3):
            LOG.clear()
            assert compiled([Mortal("x") for _ in range(50)]) == 50
            assert LOG == ["x"] * 50
    assert "compiled" in seen
