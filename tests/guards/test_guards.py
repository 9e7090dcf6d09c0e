"""Sources, and the guards on them."""

import weakref

import pytest

from frametools.guards import (
    AttrSource,
    BuiltinSource,
    CellSource,
    GlobalSource,
    Guard,
    GuardKind,
    GuardSet,
    ItemSource,
    LocalSource,
    TypeSource,
)
from frametools.guards.values import Pin
from frametools.trackers import Context
from tests.trackers.samples import Plain, Slotted

A, B = LocalSource("a"), LocalSource("b")
NAN = float("nan")


def holding(a=None, b=None):
    yield


def holds(guard, *values):
    """The fast and the slow way must agree."""
    guards = GuardSet()
    guards.add(guard)
    assert guards.check(holding(*values)) == (not guards.failures(holding(*values)))
    return guards.check(holding(*values))


def test_sources_print_as_expressions_and_compare_by_value():
    def make():
        size = AttrSource(ItemSource(AttrSource(A, "layers"), 0), "size")
        return [
            size,
            ItemSource(GlobalSource("table"), "k"),
            TypeSource(A),
            CellSource(A),
            BuiltinSource("len"),
        ]

    assert list(map(str, make())) == ["a.layers[0].size", "table['k']", "type(a)", "a", "len"]
    assert len({*make(), *make()}) == 5
    assert GlobalSource("a") != A
    assert str(make()[0].rebased(A, B)) == "b.layers[0].size"


def test_value_guards_are_exact():
    values = [
        0,
        0.0,
        -0.0,
        False,
        1,
        1.0,
        True,
        NAN,
        None,
        "",
        b"",
        (0,),
        (0.0,),
        0j,
        -0j,
        range(0),
        range(1, 1),
    ]
    for expected in values:
        assert [each for each in values if holds(Guard(A, GuardKind.VALUE, expected), each)] == [expected]
    assert holds(Guard(A, GuardKind.VALUE, NAN), float("nan"))


@pytest.mark.parametrize(
    ("kind", "expected", "good", "bad"),
    [
        (GuardKind.TYPE, Pin(int), [1], [True]),
        (GuardKind.IDENTITY, Pin(Plain), [Plain], [Slotted]),
        (GuardKind.LENGTH, 1, [[0]], [5]),
        (GuardKind.KEYS, (1, 2), [{1: 0, 2: 0}], [{2: 0, 1: 0}]),
        (GuardKind.HAS_KEY, "'k\n", [{"'k\n": 0}], [{}]),
        (GuardKind.LACKS_KEY, "k", [{}], [{"k": 0}]),
        (GuardKind.EMPTY_SLOT, "x", [object.__new__(Slotted)], [Slotted(1)]),
        (GuardKind.SAME, (B,), [[]] * 2, [[], []]),
        (GuardKind.DISTINCT, (B,), [[], []], [[]] * 2),
    ],
)
def test_each_kind(kind, expected, good, bad):
    assert holds(Guard(A, kind, expected), *good)
    assert not holds(Guard(A, kind, expected), *bad)


def test_a_source_that_is_gone_fails_without_raising():
    for source in (
        LocalSource("unbound"),
        GlobalSource("unbound"),
        ItemSource(A, 3),
        AttrSource(A, "no such"),
    ):
        assert not holds(Guard(source, GuardKind.EXISTS, None), [])


def test_identity_is_held_weakly_and_not_fooled_by_a_reused_id():
    value = Plain()
    guard, reference = Guard(A, GuardKind.IDENTITY, Pin(value)), weakref.ref(value)
    assert holds(guard, value)
    del value
    assert reference() is None
    assert not any(holds(guard, other) for other in (Plain(), None))


def test_a_function_is_guarded_by_its_code_and_defaults():
    def make(default):
        return lambda x=default: x

    tx = Context()
    function = tx.build(make(1), A)
    function.code(tx)
    assert function.var_getattr(tx, "__defaults__").as_python_constant() == (1,)
    assert [tx.guards.check(holding(f)) for f in (make(1), make(2), lambda x=1: x)] == [True, False, False]
    assert list(map(str, tx.guards.failures(holding(make(2))))) == ["a.__defaults__[0]: 1 -> 2"]
