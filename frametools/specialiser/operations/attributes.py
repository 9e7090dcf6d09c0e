"""Attributes of instances, classes and modules, and the methods that `with` and `super` look up."""

from __future__ import annotations

import collections
import random
import sys
import types
from typing import Any

from frametools.machine.rules.objects import facts, instances, places
from frametools.machine.rules.objects.references import has_type, length_of, tuple_item
from frametools.machine.values import Scalar, Unsupported
from frametools.native.layouts import FREE_THREADED, objects
from frametools.specialiser import holding
from frametools.specialiser.assumptions import ABSENT
from frametools.specialiser.items import UNKNOWN, Hold, Item, Ref, VirtualKind, constant_of, is_one_of
from frametools.specialiser.narrowing import as_constant, kind_of, note_kind, view
from frametools.specialiser.operations import access, arrays
from frametools.specialiser.operations.frames import call_function
from frametools.specialiser.operations.table import operation
from frametools.specialiser.operations.variables import entry_of, keepable, set_field
from frametools.specialiser.profiles import Sighting
from frametools.specialiser.shapes import is_stable
from frametools.specialiser.state import CallEnding
from frametools.specialiser.writer import PathWriter

# These classes look an attribute up as `object` does.
_USUAL = (object, int, float, complex, str, bytes, bytearray, tuple, list, dict, set, frozenset, range)
_USUAL += (collections.deque, collections.defaultdict, random.Random.__base__)  # type: ignore[assignment]
_USUAL_GETTERS = {id(cls.__getattribute__) for cls in _USUAL}
_FIELD_OF_A_TUPLE = type(collections.namedtuple("_", "x").x)  # type: ignore[attr-defined]
_PARTS = ("real", "imag")
_OF_AN_ARRAY: dict[str, type] = {"shape": tuple, "size": int, "ndim": int}
_METHODS = (types.FunctionType, types.MethodDescriptorType, types.WrapperDescriptorType)


def method(w: PathWriter, function: Any, owner: Item) -> Item:
    if type(function) is not types.FunctionType:
        kind = kind_of(w, owner)
        if not issubclass(kind, function.__objclass__):
            raise Unsupported("the method is another class's")
        if kind is types.NoneType:
            raise Unsupported("`__get__` would take None for no instance, if the method had to be made")
    if not holding.may_be_virtual(w):
        raise Unsupported("the bound method is kept")
    return holding.virtual(w, VirtualKind.METHOD, [w.constant(function), holding.lent(owner)])


def _bound(w: PathWriter, home: type, name: str, owner: Item | None, cls: type) -> Item:
    """What `home` has, as seen from an instance of `cls`, or with no owner, from that class."""
    found = w.lookup(home, name)
    if w.assumptions.is_a_variable(home, name) and w.lookup(type(found), "__get__") is ABSENT:
        return _class_variable(w, home, name, type(found))
    if is_one_of(type(found), _METHODS):
        return w.constant(found) if owner is None else method(w, found, owner)
    if type(found) is staticmethod:
        return w.constant(found.__func__)
    if type(found) is classmethod and type(found.__func__) is types.FunctionType:
        return method(w, found.__func__, w.constant(cls))
    if found is ABSENT or any(w.lookup(type(found), each) is not ABSENT for each in ("__get__", "__del__")):
        raise Unsupported("it is missing, or comes from a descriptor")
    return w.constant(found)


def _class_variable(w: PathWriter, home: type, name: str, kind: type) -> Item:
    address = facts.in_class(w.b, id(home), w.assumptions.keep(sys.intern(name)))
    if FREE_THREADED:  # Another thread may have changed it since the facts were checked.
        w.require_done(w.b.ne(address, 0))
        return holding.temporary(w, address)
    if not is_stable(kind):  # The facts don't notice that its `__class__` has been set.
        w.require(has_type(w.b, address, kind))
    note_kind(w, found := Ref(address, Hold.HEAP), kind)
    return found


def _is_plain_value(w: PathWriter, found: Any) -> bool:
    """Whether an instance's own attribute would hide it."""
    return found is ABSENT or all(w.lookup(type(found), name) is ABSENT for name in ("__set__", "__delete__"))


def _own_place(w: PathWriter, owner: Ref, cls: type, name: str, to_write: bool) -> tuple[Any, ...] | None:
    """The finder and its words for the instance's own attribute, if it can have any."""
    key = w.assumptions.hint(cls, name)
    if objects.shared_keys(cls):
        index = w.assumptions.shared_key(cls, name)
        if index < 0 and to_write:
            if FREE_THREADED:
                raise Unsupported("the class's instances don't share that attribute")
            w.experience.unreliable.add(w.spot)  # The general form adds it to a dict that lacks it.
        words = owner.address, objects.inline_values(cls), index, key, *([w.run] if to_write else [])
        return instances.attribute_place(to_write), *words
    offset = objects.MANAGED_DICT if objects.has_managed_dict(cls) else cls.__dictoffset__
    if offset and (to_write or (offset < 0 and not objects.has_managed_dict(cls))):
        raise Unsupported("the instance keeps a whole dict")
    return (instances.dict_attribute_place, owner.address, offset, key) if offset else None


def _slot_of(found: Any, cls: type) -> int | None:
    is_slot = type(found) is types.MemberDescriptorType and found.__objclass__ in cls.__mro__
    return objects.slot_offset(found) if is_slot else None


def looks_up_as_usual(w: PathWriter, cls: type) -> bool:
    is_an_array = is_stable(cls) and cls.__module__ == "array"
    return id(w.lookup(cls, "__getattribute__")) in _USUAL_GETTERS or is_an_array


def of_an_instance(w: PathWriter, owner: Any, cls: type, name: str, may_end: bool = True) -> Item | None:
    """It `may_end` an operation whose one operand is the owner, and then gives None.

    Otherwise a property has no fast form, and nor has a class's default for its instances' attribute.
    """
    if not looks_up_as_usual(w, cls):
        raise Unsupported(f"{cls.__name__} looks attributes up in its own way")
    found, body = w.lookup(cls, name), holding.body_of(w, owner, VirtualKind.INSTANCE)
    if found is vars(object)["__class__"]:
        return w.constant(cls)
    if may_end and type(found) is property and type(found.fget) is types.FunctionType:
        if w.lookup(cls, "__getattr__") is not ABSENT:
            raise Unsupported("`__getattr__` would hear of the property's AttributeError")
        call_function(w, w.constant(found.fget), [owner], 1)
        return None
    if type(found) is _FIELD_OF_A_TUPLE and issubclass(cls, tuple):
        index = found.__reduce__()[1][0]
        w.require(w.b.lt(index, length_of(w.b, owner.address)))
        return Ref(tuple_item(w.b, owner.address, index), Hold.HEAP)
    if (offset := _slot_of(found, cls)) is None and not _is_plain_value(w, found):
        raise Unsupported("it comes from a descriptor")
    if body is not None and name in body.detail[1]:
        return holding.lent(body.fields[body.detail[1].index(name)])  # type: ignore[no-any-return]
    if isinstance(owner, Ref) and offset is not None:
        return access.load(w, places.field_place, owner.address, offset)
    if isinstance(owner, Ref) and (own := _own_place(w, owner, cls, name, to_write=False)) is not None:
        is_shared = own[0] is not instances.dict_attribute_place and own[3] >= 0
        if found is ABSENT and not is_shared and w.lookup(cls, "__getattr__") is not ABSENT:
            raise Unsupported("it comes from `__getattr__`")
        if found is ABSENT or (is_shared and not may_end):
            return access.load(w, *own)
        is_empty, address = access.look(w, *own)
        if is_shared:
            w.fork(w.b.not_(is_empty), lambda: holding.give(w, 1, access.found(w, address)))
        else:
            access.ignore(w, is_empty, address)
            w.require(is_empty)
    return _bound(w, cls, name, owner, cls)


def _of_a_class(w: PathWriter, cls: type, name: str) -> Item:
    meta = type(cls)
    if w.lookup(meta, "__getattribute__") is not type.__getattribute__ or not _is_plain_value(
        w, w.lookup(meta, name)
    ):
        raise Unsupported("its metaclass has a say")
    return _bound(w, cls, name, None, cls)


def _through_super(w: PathWriter, start: type, owner: Item, name: str) -> Item:
    if not issubclass(type(start), type):
        raise Unsupported("`super` is given no class")
    if isinstance(owner, Ref):  # In 3.11 it isn't on the stack, where it would have been seen.
        heirs = (each for each in w.frame.profile.classes_met() if type.__subclasscheck__(start, each))
        w.sightings.setdefault(owner.address, tuple(map(Sighting, heirs)))
    cls = kind_of(w, owner)
    order = w.assumptions.field(cls, objects.TYPE_MRO, lambda each: each.__mro__)
    w.rely_on_facts()
    if start not in order or name == "__class__":
        raise Unsupported("`super` is given a class")
    for base in order[order.index(start) + 1 :]:
        w.lookup(base, name)
        if name in vars(base):
            return _bound(w, base, name, owner, cls)
    raise Unsupported("it is missing")


@operation("load_attr")
def _load_attr(w: PathWriter, name: str) -> None:
    owner = w.frame.stack[-1]
    if (body := holding.body_of(w, owner, VirtualKind.SUPER)) is not None:
        return holding.give(w, 1, _through_super(w, constant_of(body.fields[0]), body.fields[1], name))
    cls = kind_of(w, owner)
    if cls is types.ModuleType and constant_of(owner) is not UNKNOWN and not hasattr(cls, name):
        found = entry_of(w, vars(owner.constant), name)
    elif cls is complex and name in _PARTS and isinstance(number := view(w, owner), Scalar):
        found = Scalar(float, (number.parts[_PARTS.index(name)],))
    elif arrays.is_an_array(cls) and name in _OF_AN_ARRAY:
        found = holding.quietly(w, getattr, owner, w.constant(name), kind=_OF_AN_ARRAY[name], is_brief=True)
    elif issubclass(cls, type):
        found = _of_a_class(w, as_constant(w, owner), name)
    else:
        found = of_an_instance(w, owner, cls, name)
    if found is ABSENT:
        raise Unsupported("it is missing")
    if found is not None:
        holding.give(w, 1, found)


@operation("load_super_attr")
def _load_super_attr(w: PathWriter, arg: tuple[str, bool]) -> None:
    function, start, owner = w.operands(3)
    if constant_of(function) is not super:
        raise Unsupported("`super` has been replaced")
    holding.give(w, 3, _through_super(w, as_constant(w, start), owner, arg[0]))


@operation("store_attr")
def _store_attr(w: PathWriter, name: str) -> None:
    item, owner = w.operands(2)
    cls = kind_of(w, owner)
    if (setter := w.lookup(cls, "__setattr__")) is not object.__setattr__:
        if type(setter) is not types.FunctionType:
            raise Unsupported(f"{cls.__name__} sets attributes in its own way")
        return call_function(
            w, w.constant(setter), [owner, w.constant(name), item], 2, ending=CallEnding.DROP
        )
    if type(found := w.lookup(cls, name)) is property and type(found.fset) is types.FunctionType:
        return call_function(w, w.constant(found.fset), [owner, item], 2, ending=CallEnding.DROP)
    set_attribute(w, owner, name, item, 2)


def set_attribute(w: PathWriter, owner: Any, name: str, item: Any, operands: int) -> None:
    """As `object.__setattr__` does."""
    cls = kind_of(w, owner)
    found = w.lookup(cls, name)
    if (offset := _slot_of(found, cls)) is None and not _is_plain_value(w, found):
        raise Unsupported("it goes to a descriptor")
    if (
        body := holding.body_of(w, owner, VirtualKind.INSTANCE)
    ) is not None and owner not in w.state.reachable([item]):
        _, names, where = body.detail
        index = (
            offset
            if offset is not None
            else objects.key_index(keys, name)
            if (keys := objects.shared_keys(cls))
            else -1
        )
        if name in names:
            return set_field(w, owner, names.index(name), keepable(w, item), operands)
        if index >= 0:
            detail = cls, (*names, name), (*where, (offset is not None, index))
            return set_field(w, owner, len(names), keepable(w, item), operands, detail=detail)
    ref = holding.boxed(w, owner)
    own = (
        (places.field_place, ref.address, offset)
        if offset is not None
        else _own_place(w, ref, cls, name, to_write=True)
    )
    if own is None:
        raise Unsupported("the object takes no attributes")
    access.store(w, item, operands, *own)


def _special(w: PathWriter, owner: Item, name: str) -> Any:
    found = w.lookup(kind_of(w, owner), name)
    if not is_one_of(type(found), (types.FunctionType, types.MethodDescriptorType)):
        raise Unsupported(f"its {name} is no plain method")
    return found


@operation("load_special")
def _load_special(w: PathWriter, name: str) -> None:
    owner = w.frame.stack[-1]
    holding.give(w, 1, method(w, _special(w, owner, name), owner))


@operation("enter_with")
def _enter_with(w: PathWriter, is_async: bool) -> None:
    owner = w.frame.stack[-1]
    enter, leave = _special(w, owner, "__enter__"), _special(w, owner, "__exit__")
    if is_async or type(enter) is not types.FunctionType:
        raise Unsupported("its __enter__ is written in C")
    call_function(
        w, w.constant(enter), [owner], 1, ending=CallEnding.ENTER, ending_items=[method(w, leave, owner)]
    )
