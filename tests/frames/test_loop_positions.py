"""How far a snapshot says that each loop has got."""

import collections
import sys

import pytest

from frametools import snapshot
from tests.frames.helpers import progress


class Hostile(list):
    def __len__(self):
        raise AssertionError

    __getitem__ = __reduce__ = __bool__ = __len__


def loop_over(expression, level="function"):
    """The (position, total) of each pass, and the items."""
    scope = {"snapshot": snapshot, "collections": collections, "Hostile": Hostile}
    lines = ["seen = []", "one, three, numbers = 1, 3, range(4, 10, 2)", f"for item in {expression}:"]
    lines.append(" seen.append((snapshot().loops[0], item))")
    if level == "function":
        lines = ["def f():", *(" " + line for line in lines), " return seen", "seen = f()"]
    exec("\n".join(lines), scope)
    return [(loop.position, loop.total) for loop, _ in scope["seen"]], [loop for loop, _ in scope["seen"]]


THREE_ITEMS = [
    *("[one, 2, 3]", "(1, 2, 3)", "'abc'", "'aé€'", "b'abc'", "bytearray(3)", "range(3)", "range(three)"),
    *("range(1, 4)", "range(one, 4)", "range(9, 0, -3)", "numbers"),
    *("range(one + 1, 5)", "range(three - 1, -1, -1)", "range(-one, 2)", "range(three * 3 // 2, 7)"),
    *("dict(a=1, b=2, c=3)", "dict(a=1, b=2, c=3).values()", "dict(a=1, b=2, c=3).items()"),
    *("collections.Counter('abc').keys()", "collections.deque('abc')"),
]


@pytest.mark.parametrize("wrapper", ["{}", "enumerate({})", "enumerate({}, start=5)", "zip({}, 'abcde')"])
@pytest.mark.parametrize("items", [*THREE_ITEMS, "{1, 2, 3}", "frozenset('abc')", "Hostile('abc')"])
def test_loop_progress(wrapper, items):
    assert loop_over(wrapper.format(items))[0] == [(1, 3), (2, 3), (3, 3)]


@pytest.mark.parametrize("wrapper", ["reversed({})", "enumerate(zip(reversed({}), range(7), strict=False))"])
@pytest.mark.parametrize("items", THREE_ITEMS)
def test_reversed_loop_progress(wrapper, items):
    assert loop_over(wrapper.format(items))[0] == [(1, 3), (2, 3), (3, 3)]


@pytest.mark.parametrize("items", ["range(three)", "range(1, three + 1)", "numbers", "enumerate(range(3))"])
def test_loop_progress_at_module_level(items):
    assert loop_over(items, "module")[0] == [(1, 3), (2, 3), (3, 3)]


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ("(x for x in 'ab')", [(None, None)] * 2),
        ("map(str, 'ab')", [(None, None)] * 2),
        ("collections.OrderedDict(a=1, b=2)", [(None, None)] * 2),
        ("enumerate(map(str, 'ab'), 10)", [(1, None), (2, None)]),
        ("zip(map(str, 'ab'), 'abc')", [(1, None), (2, None)]),
        ("zip(*[iter('abcd')] * 2)", [(None, None)] * 2),
    ],
)
def test_what_cannot_be_known_is_none(items, expected):
    assert loop_over(items)[0] == expected


@pytest.mark.parametrize("items", ["range(abs(one) + 1, 5)", "(lambda n: range(2, n))(5)", "numbers[:]"])
def test_a_range_whose_start_is_lost_still_tells_what_remains(items):
    seen, loops = loop_over(items)
    assert seen == ([(1, 3), (2, 3), (3, 3)] if sys.version_info < (3, 12) else [(None, None)] * 3)
    assert [loop.remaining for loop in loops] == [2, 1, 0]


def test_a_length_is_trusted_only_if_it_cannot_change():
    def backwards(items):
        for _ in reversed(range(len(items))):
            yield

    fixed, changing = backwards("abc"), backwards(items := [1, 2, 3])
    next(fixed), next(changing), items.pop()
    assert progress(snapshot(fixed)) == [(1, 3)]
    assert progress(snapshot(changing)) in ([(1, 3)], [(None, None)])


def test_a_range_is_never_measured_by_a_misleading_name():
    def rebound(start):
        for _ in range(start, 9):
            start += 1
            yield

    def shadowed(range):
        for _ in range(9):
            yield

    def chosen(flag):
        for _ in range(5, 9) if flag else range(9):
            yield

    for generator in (rebound(5), shadowed(lambda stop: range(5, stop)), chosen(True)):
        next(generator)
        assert progress(snapshot(generator))[0] in [(1, 4), (None, None)]


def test_a_long_sum_before_a_loop():
    assert loop_over(f"range({' + '.join(['one'] * 700)} - 697)")[0] == [(1, 3), (2, 3), (3, 3)]


def test_a_huge_range():
    for _ in range(2**70):
        assert progress(snapshot()) == [(1, 2**70)]
        break


def test_containers_that_change_during_the_loop():
    items, table = [1, 2], {1: 1, 2: 2}
    for _ in items:
        items.append(0)
        for _ in table:
            table[3] = 3
            assert progress(snapshot()) == [(1, 3), (None, None)]
            return
