"""Attribute lookup, assignment and deletion, against plain Python."""

import types

import pytest

from frametools.trackers import AttrMutationKind, Context, GraphBreak, LocalSource, ObservedException
from tests.trackers.expressions import check_all
from tests.trackers.samples import NAMES, Bare, Plain, Slotted


def test_instances():
    programs = """
        a.x
        a.y
        a.nothing
        (hasattr(a, "x"), hasattr(a, "no"), getattr(a, "no", b))
        a.x = b; a.x.append(1); a.x
        a.y = a; a.y.y.x
        a.z = 1; a.z
        del a.x; hasattr(a, "x")
        del a.x; a.x
        del a.x; del a.x
        del a.x; a.y = 1; a.x = 2
        del a.nothing
        a.x += 1
        vars(a)["x"] = 5; a.x
        a.x = 6; list(a.__dict__.items())
        a.__dict__.update(q=1); a.r = 2; a.q
        object.__setattr__(a, "x", 3); object.__getattribute__(a, "x")
        (type(a), a.__class__.__name__, isinstance(a, Plain), a is b)
        c = object.__new__(type(a)); c.x = c; b.append(c); c
    """
    values = ["Plain(x=1)", "Child(x=1)", "Slotted(1)", "Config(1)", "types.SimpleNamespace(x=1)"]
    check_all(NAMES, [f"{value}, []" for value in values], programs, most_breaks=0.02)


def test_descriptors_and_super():
    programs = """
        (a.shared, a.method, a.static, a.factory, Child.method, Child.factory)
        a.method = 1; a.method
        (a.method == a.method, a.method.__self__ is a, a.method.__name__)
        (super(Child, a).shared, super(Child, a).method, super(Child, Child).factory)
        super(Child, a).x
        (b.size([1]), b.kind)
        vars(b)["kind"] = 1; b.kind
        b.kind = 1
        del b.kind
        (Child.__name__, Child.__mro__, Child.__bases__, Child.__module__, issubclass(Child, Plain))
        Child.nothing
        int.x = 1
        c = Bare(); c.x = [c]; (c, c.kind)
        Bare(1)
        (Colour.RED._value_, Colour.RED is Colour.RED, Level.LOW + 1)
        (math.pi, hasattr(math, "no"), math.__name__)
        math.nothing
        c = Items([a]); c.tag = b; c
        c = Number(3); c.tag = b; (c, c + 1)
    """
    check_all(NAMES, ["Child(x=1), Bare()"], programs)


def test_a_write_to_a_class_is_seen_by_its_instances_and_subclasses():
    base = type("Base", (), {"x": 1})
    instance, tx = type("Derived", (base,), {})(), Context()
    tracker = tx.build(instance, LocalSource("instance"))
    assert tracker.var_getattr(tx, "x").as_python_constant() == 1
    tx.build(base, LocalSource("base")).var_setattr(tx, "x", tx.build(2))
    assert (tracker.var_getattr(tx, "x").as_python_constant(), instance.x) == (2, 1)
    assert tx.guards.compile()({"instance": instance, "base": base}, {}, {})
    tx.side_effects.apply()
    assert instance.x == 2


def test_a_write_to_a_module_is_seen_through_its_dict():
    module, tx = types.ModuleType("settings"), Context()
    tracker = tx.build(module, LocalSource("module"))
    tracker.var_setattr(tx, "debug", tx.build(True))
    namespace = tx.build(vars(module), LocalSource("namespace"))
    assert namespace.mp_subscript_impl(tx, tx.build("debug")).is_constant_match(True)
    tx.side_effects.apply()
    assert module.debug is True


def test_getattr_comes_last():
    cls = type("Fallback", (), {"__getattr__": staticmethod(len), "known": 0})
    tx = Context()
    tracker = tx.build(cls(), LocalSource("x"))
    assert [tracker.var_getattr(tx, name).as_python_constant() for name in ("known", "other")] == [0, 5]


def test_python_code_needs_an_interpreter():
    tx = Context()
    with pytest.raises(GraphBreak, match=r"needs an interpreter: Plain\.method") as caught:
        tx.build(Plain(), LocalSource("x")).call_method(tx, "method", [], {})
    assert caught.value.hints
    with pytest.raises(ObservedException, match="not callable|TypeError"):
        tx.build(Bare()).call_function(tx, [], {})


def test_each_write_says_how_it_is_replayed():
    tx = Context()
    for name, value in {"plain": Plain(), "slotted": Slotted(0)}.items():
        tx.build(value, LocalSource(name)).var_setattr(tx, "x", tx.build(1))
    kinds = [effect.kind for effect in tx.side_effects.effects]
    assert kinds == [AttrMutationKind.INSTANCE_DICT, AttrMutationKind.GENERIC_SETATTR]
