"""track() and changes(), on real frames."""

import collections
import gc
import sys
import weakref

import numpy as np
import pytest

import frametools
from frametools import MISSING, Change, track, tracking
from tests.trackers.expressions import both_ways
from tests.trackers.samples import NAMES, Config, Items, Plain


def holding(a=None, b=None):
    """A frame that stays as it is."""
    yield


def changes_after(values, edit, depth=2):
    arguments = eval(f"[{values}]", dict(NAMES))
    tracked = track(holding(*arguments), depth)
    assert tracked.guards.check(holding(*arguments))
    assert tracked.changes(holding(*arguments)) == []
    action, _ = both_ways(f"{edit}; (a, b)", NAMES)
    frame = holding(*action(*arguments))
    found = tracked.changes(frame)
    assert tracked.guards.check(frame) == (not found)
    return "; ".join(map(str, found))


def test_the_callers_own_frame():
    cfg, gone = Config(0.1), 1
    tracked = track()
    assert list(tracked.variables) == ["cfg", "gone"]
    assert str(tracked.variables["cfg"].var_getattr(tracked.tx, "x").source) == "cfg.x"
    cfg.x, new = 0.2, 5
    del gone
    changes = [change for change in tracked.changes() if not change.path.startswith("@")]  # pytest's own
    assert changes == [Change("gone", 1, MISSING), Change("new", MISSING, new), Change("cfg.x", 0.1, 0.2)]
    assert repr(changes[-1]) == "Change(path='cfg.x', before=0.1, after=0.2)"
    assert frametools.Tracked is type(tracked)


@pytest.mark.parametrize(
    ("values", "edit", "expected"),
    [
        ("1", "a = True", "a: 1 -> True"),
        ("0.0", "a = -0.0", "a: 0.0 -> -0.0"),
        ("float('nan')", "a = float('nan')", ""),
        ("[1, [2]]", "a = [1, [2]]", ""),
        ("[1, [2]]", "a[1][0] = 3", "a[1][0]: 2 -> 3"),
        ("[1]", "a.append(2)", "a[1]: <missing> -> 2"),
        ("deque([1, 2])", "a.pop()", "a[1]: 2 -> <missing>"),
        ("[1]", "a = (1,)", "a: <list object> -> (1,)"),
        ("{'k': 1}", "del a['k']; a[2] = 3", "a['k']: 1 -> <missing>; a[2]: <missing> -> 3"),
        ("{1: 0, 2: 0}", "a[1] = a.pop(1)", "keys of a: (1, 2) -> (2, 1)"),
        ("{int: 1}", "a[int] = 2", "list(a.values())[0]: 1 -> 2"),
        ("{int: 1}", "a[str] = a.pop(int)", "list(a)[0]: int -> str"),
        ("OrderedDict({int: 1})", "a", ""),
        ("defaultdict(list, k=1)", "del a['k']", "a['k']: 1 -> <missing>"),
        ("{1}", "a.add(2)", "a: <set object> -> <set object>"),
        ("bytearray(b'a')", "a.append(1)", "a: <bytearray object> -> <bytearray object>"),
        ("Plain(x=1)", "a.y = 2", "a.y: <missing> -> 2"),
        ("Plain(x=1)", "a = Plain(x=1)", ""),
        ("Slotted(1)", "del a.x; a.y = 2", "a.x: 1 -> <missing>; a.y: <missing> -> 2"),
        ("Slotted(1)", "a.y = 2", "a.y: <missing> -> 2"),
        ("Items([1])", "a.tag = 2", "a.tag: <missing> -> 2"),
        ("Colour.RED", "a", ""),
        ("object()", "a = object()", "a: <object object> -> <object object>"),
        ("Plain.method", "a = Plain.static", "a: method -> static"),
        ("math, int", "a = operator; b = str", "a: math -> operator; b: int -> str"),
        ("*[[1]] * 2", "a[0] = 2", "a[0]: 1 -> 2"),
        ("*[[1]] * 2", "b = [2]", "b[0]: 1 -> 2; b is the same object as a: True -> False"),
        ("[[[1]]]", "a[0][0][0] = 2", ""),
        ("[[[1]]]", "a[0][0].append(2)", "len(a[0][0]): 1 -> 2"),
        ("[0] * 5000", "a[3] = 1; a.append(2)", "a[3]: 0 -> 1; len(a): 5000 -> 5001"),
    ],
)
def test_changes(values, edit, expected):
    assert changes_after(values, edit) == expected


def test_a_set_is_reported_with_its_old_members():
    members = {1}
    tracked = track(holding(members))
    members.add(2)
    assert tracked.changes(holding(members)) == [Change("a", {1}, {1, 2})]


def test_depth_says_how_much_is_realised():
    frame = holding([[1]], 2)
    lazy = track(frame, depth=0)
    assert {tracker.is_realized() for tracker in lazy.variables.values()} == {False}
    assert len(lazy.guards) == 0
    assert lazy.changes(holding("other")) == []
    assert track(frame, depth=1).truncated == {"a[0]": "deeper than 1 level"}
    assert "a[0][0] == 1" in str(track(frame, depth=2).guards)


def test_values_realised_later_are_reported():
    cfg = Plain(lr=0.1, name="x", gone=3)
    tracked = track(holding(cfg), depth=0)
    for name in ("lr", "gone", "shared"):
        tracked.variables["a"].var_getattr(tracked.tx, name).realize()
    vars(cfg).update(lr=0.2, name="unread", shared=1)
    del cfg.gone
    expected = [Change("a.lr", 0.1, 0.2), Change("a.gone", 3, MISSING), Change("a.shared", MISSING, 1)]
    assert tracked.changes(holding(cfg)) == expected


def test_a_variable_that_comes_to_hold_the_result_is_left_out():
    tracked = track(holding(None))
    assert tracked.changes(holding(tracked)) == []


@pytest.mark.slow
def test_cyclic_deep_and_huge_values():
    cycle, deep = [], []
    cycle.append(cycle)
    for _ in range(100_000):
        deep = [Plain(x={int: deep})]
    huge = [list(range(10**6)), dict.fromkeys(range(10**6)), set(range(10**6)), bytearray(10**7)]
    for value, reasons in [
        (cycle, set()),
        (deep, {f"deeper than {tracking.MOST_LEVELS} levels"}),
        (huge, {"more than 1,000 items", "more than 1,048,576 bytes"}),
        ([[index] * 900 for index in range(20)], {"more than 10,000 values in all"}),
    ]:
        tracked = track(holding(value), depth=10**6)
        assert set(tracked.truncated.values()) == reasons
        assert tracked.changes(holding(value)) == []
        assert tracked.guards.check(holding(value))
    while deep:  # not every interpreter frees such a chain without recursion
        deep = deep[0].x.pop(int)


def test_no_user_code_runs():
    calls = []

    def spy(name, base):
        def method(*args):
            calls.append(name)
            return getattr(base, name)(*args)

        return method

    names = ["__getattribute__", "__eq__", "__hash__", "__repr__", "__len__", "__iter__", "__getitem__"]
    names += ["__contains__", "items", "keys"]
    meta = type("Meta", (type,), {name: spy(name, type) for name in [*names[:4], "__instancecheck__"]})
    values = []
    for base in (object, dict, list, tuple, set, frozenset, str, int, bytearray, collections.OrderedDict,
                 collections.deque, collections.defaultdict, Exception, property, type(sys)):  # fmt: skip
        members = {name: spy(name, base) for name in names if hasattr(base, name)}
        members |= {"__class__": property(spy("__class__", base)), "__getattr__": spy("__getattr__", base)}
        for extra in ({}, {"__dict__": property(spy("__dict__", base))}):
            cls = meta("Hostile", (base,), members | extra)
            values += [cls, cls("name") if base is type(sys) else cls()]
    key = values[1]
    values += [{key: 1}, {key}, collections.OrderedDict({key: 1}), object.__sizeof__.__get__(key)]
    values += [slice(key), {float("nan"): 1}, iter(values), Plain(x=key)]
    calls.clear()
    tracked = track(holding(values), depth=3)
    assert tracked.guards.check(holding(values))
    assert not tracked.changes(holding(values))
    for shift in (1, 2, 4):
        other = holding(values[shift:])
        assert not tracked.guards.check(other)
        assert str(tracked.changes(other))
    assert calls == []


def test_comparing_keeps_nothing_alive():
    tracked, value = track(holding()), Items([Plain()])
    reference = weakref.ref(value[0])
    gc.disable()
    try:
        tracked.changes(holding(value))
        del value
        assert reference() is None
    finally:
        gc.enable()


def test_arrays_are_compared_by_their_bytes():
    np = pytest.importorskip("numpy")
    small, large = np.zeros(3), np.zeros(10**6)
    tracked = track(holding([small, np.float32(1)], large))
    assert list(tracked.truncated) == ["b"]
    assert tracked.changes(holding([small.copy(), np.float32(1)], large)) == []
    small[1] = 5
    whole, array, scalar = tracked.changes(holding([small, np.float32(2)], large[1:]))
    assert (whole.path, array.path, scalar.path) == ("b", "a[0]", "a[1]")
    assert (array.before.tolist(), array.after.tolist(), scalar.after) == ([0, 0, 0], [0, 5, 0], 2)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ((3,), TypeError, "expected a frame"),
        ((None, -1), ValueError, "depth"),
        ((None, "2"), TypeError, "depth"),
    ],
)
def test_bad_arguments(arguments, error, words):
    with pytest.raises(error, match=words):
        track(*arguments)


def test_a_random_generator_is_compared_by_identity():
    def run(rng):
        yield
        rng.random()
        yield
        rng = np.random.default_rng(0)
        yield

    generator = run(np.random.default_rng(0))
    next(generator)
    tracked = frametools.track(generator)
    next(generator)
    assert tracked.changes(generator) == []
    next(generator)
    assert [change.path for change in tracked.changes(generator)] == ["rng"]
