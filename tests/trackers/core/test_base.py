"""The members and slots of VariableTracker, with their defaults, and the names beside it."""

import collections
import operator

import pytest

from frametools import trackers
from frametools.trackers import (
    NO_SUCH_SUBOBJ,
    AsPythonConstantNotImplementedError,
    AttributeMutationExisting,
    AttributeMutationNew,
    Codegen,
    ConstantTracker,
    Context,
    GraphBreak,
    GuardKind,
    LazyTracker,
    ListTracker,
    LocalSource,
    ObservedException,
    SourceLocation,
    ValueMutationExisting,
    ValueMutationNew,
    VariableTracker,
    VariableTrackerMeta,
    is_side_effect_safe,
    region_scope,
)
from frametools.trackers.core.operators import BINARY, INPLACE, ROUTES
from tests.trackers.samples import Items, Plain, Table

X = LocalSource("x")


class Typed(VariableTracker):
    """Knows its type, and nothing else."""

    def __init__(self, cls, **kwargs):
        super().__init__(**kwargs)
        self.cls = cls

    def python_type(self):
        return self.cls


@pytest.fixture
def tx():
    return Context()


def test_defaults(tx):
    bare = VariableTracker()
    assert bare.realize() is bare.unwrap() is bare
    assert all([bare.is_realized(), bare.is_immutable(), bare.is_hashable(), bare != VariableTracker()])
    denied = "python_constant constant_match constant_none mutable proxy array dynamic_scalar"
    assert not any(getattr(bare, f"is_{name}")() for name in denied.split())
    assert [bare.get_id(), bare.get_id_guard_type(), bare.maybe_node(), bare.bool_impl(tx)] == [None] * 4
    assert bare.get_real_python_backed_value() is NO_SUCH_SUBOBJ
    assert bare.python_type_name() == "<unknown type>"
    assert bare.hash_impl(tx) == (hash(bare), True)
    assert bare.get_handler_type_for_dispatch() is VariableTracker
    assert (bare.is_strict_mode(tx), bare.is_strict_mode(Context(strict=True))) == (False, True)
    for call in (bare.python_type, bare.as_proxy, lambda: bare.make_guard(GuardKind.TYPE)):
        with pytest.raises(NotImplementedError):
            call()
    with pytest.raises(NotImplementedError):
        bare.const_getattr(tx, "x")
    with pytest.raises(AsPythonConstantNotImplementedError) as caught:
        bare.as_python_constant()
    assert caught.value.vt is bare


BREAKS = """guard_as_python_constant() is_python_equal(v) hash_impl(tx)
    var_getattr(tx,'x') call_obj_hasattr(tx,'x')
    call_function(tx,[],{}) call_method(tx,'sort',[],{}) unpack_var_sequence(tx) next_variable(tx)
    mp_subscript_impl(tx,v) mp_ass_subscript_impl(tx,v,None) sq_item_impl(tx,v) sq_ass_item_impl(tx,v,v)
    sq_contains(tx,v) sq_concat_impl(tx,v) sq_inplace_concat_impl(tx,v) sq_repeat_impl(tx,v)
    sq_inplace_repeat_impl(tx,v) tp_iter_impl(tx) tp_iternext_impl(tx) tp_iteritem_impl(tx,v)
    tp_descr_get_impl(tx,v,v) richcompare_impl(tx,v,'__eq__') repr_impl(tx) str_impl(tx)
    reconstruct(Codegen(tx)) reconstruct_pycode(Codegen(tx))"""


@pytest.mark.parametrize("call", BREAKS.split())
def test_what_has_no_model_breaks_with_a_hint(tx, call):
    with pytest.raises(GraphBreak) as caught:
        eval(f"v.{call}", {"v": Typed(list), "tx": tx, "Codegen": Codegen})
    assert all([caught.value.kind, caught.value.context, caught.value.explanation, caught.value.hints])


@pytest.mark.parametrize("op", (BINARY | INPLACE).values(), ids=operator.attrgetter("slot"))
def test_a_number_slot_declines_only_where_python_does(tx, op):
    one = tx.build(1)
    assert getattr(Typed(list), op.slot)(tx, one).as_python_constant() is NotImplemented
    with pytest.raises(GraphBreak):
        getattr(Typed(type("Has", (), {op.dunder: id})), op.slot)(tx, one)


UNARY_SLOTS = [f"nb_{name}_impl" for name in "negative positive absolute invert int float index".split()]


@pytest.mark.parametrize("slot", [*UNARY_SLOTS, "sq_length", "mp_length"])
def test_a_unary_slot_raises_only_where_python_does(tx, slot):
    with pytest.raises(ObservedException) as caught:
        getattr(Typed(object), slot)(tx)
    assert caught.value.type is TypeError
    with pytest.raises(GraphBreak):
        getattr(Typed(list if "length" in slot else int), slot)(tx)


@pytest.mark.parametrize("name", ROUTES)
def test_each_dunder_reaches_its_slot_with_the_right_number_of_arguments(tx, name):
    route, one = ROUTES[name], tx.build(1)
    tracker = Typed(type("Has", (), {name: id}))
    setattr(tracker, route.slot, lambda tx, *args: tx.build(len(args)))
    assert tracker.call_method(tx, name, [one] * route.arity, {}).value == route.arity + len(route.extra)
    for count in {0, 3} - {route.arity}:
        with pytest.raises(ObservedException, match="TypeError"):
            tracker.call_method(tx, name, [one] * count, {})


def test_a_missing_dunder_is_an_attribute_error(tx):
    for tracker in (tx.build({1}), Typed(set)):
        with pytest.raises(ObservedException, match="AttributeError"):
            tracker.call_method(tx, "__add__", [tx.build({2})], {})


def test_a_constant_attribute_gets_a_source_and_a_guard(tx):
    tracker = Typed(Plain, source=X)
    tracker.const_getattr = lambda tx, name: 7
    assert str(tracker.var_getattr(tx, "shared").source) == "x.shared"
    assert str(tx.guards) == "x.shared == 7"


def test_sources_and_mutation_types_must_agree():
    with pytest.raises(ValueError, match="can't have a source"):
        VariableTracker(source=X, mutation_type=ValueMutationNew())
    with pytest.raises(ValueError, match="needs a source"):
        VariableTracker(mutation_type=AttributeMutationExisting())


def test_building_is_lazy_with_a_source(tx):
    value = [1]
    lazy = VariableTracker.build(tx, value, X)
    assert isinstance(lazy, LazyTracker)
    assert isinstance(lazy, VariableTracker)
    assert (lazy.is_realized(), len(tx.guards)) == (False, 0)
    assert isinstance(lazy, ListTracker)
    assert lazy.unwrap() is VariableTracker.build(tx, value, LocalSource("y"), realize=True)
    assert (lazy.get_id(), lazy.get_id_guard_type()) == (id(value), GuardKind.IDENTITY)
    assert str(lazy.make_guard(GuardKind.TYPE)) == "type(x) is list"
    lazy.set_source_location(location := SourceLocation("file.py", 1))
    assert lazy.unwrap().source_location is location
    assert type(VariableTracker.build(tx, 1)) is ConstantTracker


def test_a_copy_of_a_constant_keeps_its_attributes(tx):
    items = Items()
    items.tag = 1
    assert tx.build(items).var_getattr(tx, "tag").is_constant_match(1)


def visited(value, **kwargs):
    found = []
    VariableTracker.visit(found.append, value, **kwargs)
    return found


def test_visit_finds_everything_once_and_forces_nothing(tx):
    lazy, (a, b, c, d) = tx.build([0], X), (Typed(int) for _ in range(4))
    assert visited([{a}, {b: c}, collections.deque([d, a]), lazy]) == [a, b, c, d, lazy]
    assert not lazy.is_realized()
    inside = visited(tx.build([{1}, {2: 3}, collections.deque([4])]))
    assert [each.value for each in inside if isinstance(each, ConstantTracker)] == [1, 2, 3, 4]


def test_visit_is_safe_at_any_depth_and_on_cycles(tx):
    first = last = Typed(int)
    for _ in range(5000):
        last = Typed(last)
    first.cls = last
    assert len(visited(last)) == 5001


def test_visit_sees_pending_attributes(tx):
    instance, value = tx.build(Plain(), X), tx.build([])
    instance.var_setattr(tx, "x", value)
    assert value not in visited(instance)
    assert value in visited(instance, side_effects=tx.side_effects)


@pytest.mark.parametrize("value", [[1], Items([1]), {1: 2}, Table({1: 2}), {1}, collections.deque([1], 2)])
def test_a_clone_has_its_own_items_and_marker(tx, value):
    original = tx.build(type(value)).call_function(tx, [tx.build(value)], {})
    twin = original.clone()
    assert twin.sq_length(tx).value == 1
    twin.call_method(tx, "clear", [], {})
    assert (original.sq_length(tx).value, twin.sq_length(tx).value) == (1, 0)
    assert twin.mutation_type is not original.mutation_type


def test_clone_applies_changes():
    assert Typed(int).clone(cls=str).cls is str
    with pytest.raises(TypeError, match="no field 'typo'"):
        Typed(int).clone(typo=1)


def test_a_custom_metaclass_is_kept(tx):
    class Meta(VariableTrackerMeta): ...

    class Custom(VariableTracker, metaclass=Meta): ...

    assert type(Custom) is Meta
    assert Custom in VariableTrackerMeta.all_subclasses
    meta = type("Meta", (type,), {})
    assert tx.build(meta("Made", (), {}), X).python_type() is meta


def test_self_reference_is_caught_and_super_is_not(tx):
    class Loop(ConstantTracker):
        inner = None

        def as_python_constant(self):
            return self.inner.as_python_constant() if self.inner else super().as_python_constant()

        def reconstruct(self, codegen):
            return self.inner.reconstruct(codegen) if self.inner else super().reconstruct(codegen)

    loop = Loop(3)
    assert (loop.as_python_constant(), loop.reconstruct(Codegen(tx)), loop.debug_repr()) == (3, "3", "3")
    loop.inner = loop
    assert not loop.is_python_constant()
    with pytest.raises(GraphBreak, match="refers to itself"):
        loop.reconstruct(Codegen(tx))


def test_a_fake_hash_never_reaches_the_output(tx):
    for value in (Plain(), (1, Plain())):
        with pytest.raises(GraphBreak, match="address-dependent"):
            tx.build(hash).call_function(tx, [tx.build(value, X)], {})


def test_a_region_may_change_only_what_it_made(tx):
    outside = [tx.build([], X), tx.build([])]
    assert (ValueMutationExisting().scope, AttributeMutationNew().scope) == (0, 1)
    with region_scope() as scope:
        inside = tx.build([])
        inside.call_method(tx, "append", outside[:1], {})
        assert inside.mutation_type.scope == scope
        with region_scope():
            assert not is_side_effect_safe(inside.mutation_type)
        for tracker in outside:
            with pytest.raises(GraphBreak, match="side effect in a region"):
                tracker.call_method(tx, "append", [inside], {})
    assert is_side_effect_safe(inside.mutation_type)


def test_names_for_messages(tx, capsys):
    trackers.print_cpython_to_vt_mapping()
    assert ["list", "ListTracker"] in map(str.split, capsys.readouterr().out.splitlines())
    assert trackers.typestr(1, tx.build([], X, realize=True)) == "int ListTracker(x)"
