"""The object model that nearly every tracker shares: a class, attributes, and special methods."""

from __future__ import annotations

import copyreg
import functools
import itertools
import types
from collections.abc import Callable
from typing import Any, ClassVar, Self

from typing_extensions import override

from frametools.frames.classes import is_fixed_type, type_dict, type_mro, type_name
from frametools.guards import GuardKind, NamespaceSource, SlotSource, Source
from frametools.guards.values import find_in_class, is_empty_slot, is_one_of, read_slot
from frametools.trackers.core import Args, BreakKind, Codegen, Kwargs, Tracker, Tx, operations, unsupported
from frametools.trackers.core.base import NO_SUCH_SUBOBJ, ClassLike
from frametools.trackers.core.effects import Effect, Place
from frametools.trackers.core.failures import ObservedException
from frametools.trackers.core.mutation import AttributeMutationExisting, AttrMutationKind, MutationType
from frametools.trackers.core.operators import COMPARISON_DUNDERS, is_sequence_method
from frametools.trackers.core.shadows import is_payload
from frametools.trackers.values.namespace_like import NamespaceLike

# C types from these modules look attributes up as `object` does, except those in `_EXTRAORDINARY`.
_ORDINARY_MODULES = frozenset(
    "builtins collections functools itertools operator re types _io _random _thread".split()  # noqa: SIM905
)
_EXTRAORDINARY = frozenset({"_local", "GenericAlias", "UnionType", "instancemethod"})
# These would describe the shadow instead of the value.
_INTROSPECTIVE = frozenset({"__reduce__", "__reduce_ex__", "__sizeof__", "__alloc__", "__buffer__"})
_ATTRIBUTE_ARITIES = {"__getattribute__": 1, "__setattr__": 2, "__delattr__": 1}
type_dictoffset: Callable[[type], int] = vars(type)["__dictoffset__"].__get__


class ObjectTracker(Tracker):
    """Dispatches as CPython does, by looking in the class. A method written in C comes back to the tracker
    through `call_builtin_method`, and a field of a C struct through `builtin_field`."""

    _nonvar_fields = Tracker._nonvar_fields | {"_type", "_namespace", "_slots", "_tx", "data"}
    _pure_owners: ClassVar[tuple[type, ...]] = ()  # C types whose methods may run on the shadow

    def __init__(self, python_type: type, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._type = python_type
        self._namespace: NamespaceLike | None = None
        self._slots: dict[str, Tracker | None] = {}

    @classmethod
    @override
    def from_value(cls, tx: Tx, value: Any, source: Source) -> Self:
        return cls(type(value), value=value, source=source, mutation_type=cls.existing_marker(type(value)))

    @classmethod
    def existing_marker(cls, python_type: type) -> MutationType | None:
        return AttributeMutationExisting()

    @override
    def python_type(self) -> type:
        return self._type

    @override
    def get_real_python_backed_value(self) -> Any:
        if self.source is None and self.is_mutable():
            return NO_SUCH_SUBOBJ
        return super().get_real_python_backed_value()

    @override
    def references(self) -> list[Tracker]:
        attributes = [self._namespace, *self._slots.values()]
        return [*super().references(), *(each for each in attributes if each is not None)]

    def class_tracker(self, tx: Tx) -> ClassLike:
        return tx.class_of(self._type)

    @override
    def shadow(self, tx: Tx) -> Any:
        return tx.bridge.stand_in(self)

    @override
    def is_hashable(self) -> bool:
        return find_in_class(self._type, "__hash__") is not None

    @override
    def hash_impl(self, tx: Tx) -> tuple[int, bool]:
        if self.special_owner(tx, "__hash__") is object:
            return object.__hash__(self), True
        before = tx.bridge.fake_hashes
        value = tx.native(hash, [self]).as_python_constant()
        return value, tx.bridge.fake_hashes != before

    # Special methods

    @override
    def special_owner(self, tx: Tx, dunder: str) -> type | None:
        if is_fixed_type(self._type):
            return super().special_owner(tx, dunder)
        owner, _ = self.class_tracker(tx).find(tx, dunder)
        return None if owner is None else owner.real

    @override
    def has_number_slot(self, tx: Tx, dunder: str) -> bool:
        owner = self.special_owner(tx, dunder)
        if owner is not None and dunder == "__iadd__" and not is_fixed_type(self._type):
            return True  # a Python subclass of list gets in-place concat in its number slot too
        return owner is not None and not is_sequence_method(owner, dunder)

    @override
    def default_slot(self, tx: Tx, dunder: str, *args: Tracker) -> Tracker:
        return self.call_special(tx, dunder, args, {})

    @override
    def call_special(self, tx: Tx, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        cls = self.class_tracker(tx)
        method = cls.lookup(tx, name)
        if method is None:
            raise tx.error(AttributeError, name)
        return bind(tx, method, self, cls).call_function(tx, args, kwargs)

    @override
    def call_method(self, tx: Tx, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        return self.var_getattr(tx, name).call_function(tx, args, kwargs)

    @override
    def call_function(self, tx: Tx, args: Args, kwargs: Kwargs) -> Tracker:
        if self.special_owner(tx, "__call__") is None:
            raise tx.error(TypeError, f"'{self.type_name(tx)}' object is not callable")
        return self.call_special(tx, "__call__", args, kwargs)

    def bound_to(self, tx: Tx, instance: Tracker | None, owner: Tracker) -> Tracker:
        """Calls `__get__`. Like C code, it tells "no instance" (None) from the tracker of the object None."""
        method = self.class_tracker(tx).lookup(tx, "__get__")
        assert method is not None
        return method.call_function(tx, [self, instance or tx.constant(None), owner], {})

    @override
    def tp_iteritem_impl(self, tx: Tx, index: Tracker) -> tuple[Tracker, Tracker]:
        try:
            item = self.sq_item_impl(tx, index)
        except ObservedException as raised:
            if not raised.matches(IndexError):
                raise
        else:
            return item, operations.binary_op(tx, "+", index, tx.constant(1))
        raise tx.error(StopIteration)

    @override
    def unpack_var_sequence(self, tx: Tx) -> list[Tracker]:
        return list(operations.iterate(tx, self))

    def call_builtin_method(self, tx: Tx, owner: type, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        """`owner.name(self, *args, **kwargs)`, for a method written in C."""
        if name in _ATTRIBUTE_ARITIES and is_ordinary(owner) and not kwargs:
            if len(args) == _ATTRIBUTE_ARITIES[name] and operations.is_plain(args[0], str):
                attribute = args[0].as_python_constant()
                if name == "__getattribute__":
                    return self.generic_getattr(tx, attribute)
                self.generic_setattr(tx, attribute, args[1] if name == "__setattr__" else None)
                return tx.constant(None)
        elif owner is object:
            return self._call_object_method(tx, name, args, kwargs)
        elif name not in _INTROSPECTIVE and (owner in self._pure_owners or is_payload(owner)):
            return self.run_builtin_method(tx, owner, name, args, kwargs)
        raise unsupported(BreakKind.UNSUPPORTED_CALL, f"{type_name(owner)}.{name}()")

    def run_builtin_method(self, tx: Tx, owner: type, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        return tx.native(getattr(owner, name), [self, *args], kwargs)

    def _call_object_method(self, tx: Tx, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        plain = not kwargs and len(args) == (1 if name in COMPARISON_DUNDERS else 0)
        if plain and name == "__init__":
            return tx.constant(None)
        if plain and name == "__ne__":
            equal = self.richcompare_impl(tx, args[0], "__eq__")
            is_declined = equal.python_type() is type(NotImplemented)
            return equal if is_declined else operations.unary_op(tx, "not", equal)
        if plain and name in COMPARISON_DUNDERS:
            is_equal = name == "__eq__" and operations.is_identical(tx, self, args[0])
            return tx.constant(True if is_equal else NotImplemented)
        if plain and name == "__str__":
            return self.call_special(tx, "__repr__", [], {})
        if plain and name == "__getstate__":
            return self._default_state(tx)
        if name == "__reduce_ex__" and len(args) == 1 and not kwargs and operations.is_plain(args[0], int):
            if self.special_owner(tx, "__reduce__") is not object:
                return self.call_method(tx, "__reduce__", [], {})
            if args[0].as_python_constant() >= 2:
                return self.default_recipe(tx)
        if name in ("__repr__", "__hash__"):
            raise unsupported(BreakKind.ADDRESS_DEPENDENT, f"{self.python_type_name()}.{name}()")
        inherits_init = name == "__init__" and self.special_owner(tx, name) is object
        if inherits_init and self.special_owner(tx, "__new__") is not object:
            return tx.constant(None)  # the arguments were for __new__
        if name in ("__init__", "__format__"):
            return tx.native(getattr(object, name), [self, *args], kwargs)
        raise unsupported(BreakKind.UNSUPPORTED_CALL, f"object.{name}()")

    def default_recipe(self, tx: Tx) -> Tracker:
        """What `object.__reduce_ex__` gives `copy` and `pickle`."""
        raise self.no_model("__reduce_ex__()")

    def _default_state(self, tx: Tx) -> Tracker:
        find_slots = tx.constant(copyreg._slotnames)  # type: ignore[attr-defined]
        if not is_fixed_type(self._type) and operations.is_true(
            tx, find_slots.call_function(tx, [self.class_tracker(tx)], {})
        ):
            raise self.no_model("__getstate__() with __slots__")
        namespace = self.namespace(tx)
        return namespace if namespace is not None and operations.is_true(tx, namespace) else tx.constant(None)

    # Attributes

    @override
    def var_getattr(self, tx: Tx, name: str) -> Tracker:
        cls = self.class_tracker(tx)
        owner, _ = cls.find(tx, "__getattribute__")
        try:
            if owner is not None and owner.is_fixed and is_ordinary(owner.real):
                return self.generic_getattr(tx, name)
            return self.call_special(tx, "__getattribute__", [tx.constant(name)], {})
        except ObservedException as raised:
            if not raised.matches(AttributeError) or cls.lookup(tx, "__getattr__") is None:
                raise
        return self.call_special(tx, "__getattr__", [tx.constant(name)], {})

    def generic_getattr(self, tx: Tx, name: str) -> Tracker:
        """Data descriptors, then the instance's own attributes, then whatever else the class has."""
        cls = self.class_tracker(tx)
        found = cls.lookup(tx, name)
        comes_first = found is not None and is_data_descriptor(tx, found) and _class_has(tx, found, "__get__")
        if not comes_first and (own := self.own_attribute(tx, name)) is not None:
            return own
        if found is None:
            return self.missing_attribute(tx, name)
        return bind(tx, found, self, cls)

    def own_attribute(self, tx: Tx, name: str) -> Tracker | None:
        namespace = self.namespace(tx)
        return None if namespace is None else namespace.get(tx, name)

    def missing_attribute(self, tx: Tx, name: str) -> Tracker:
        raise self.attribute_error(tx, name, f"'{self.type_name(tx)}' object has no attribute '{name}'")

    def attribute_error(self, tx: Tx, name: str, message: str) -> ObservedException:
        raised = tx.error(AttributeError, message)
        raised.tracker.fields.update(name=tx.constant(name), obj=self)
        return raised

    @override
    def call_obj_hasattr(self, tx: Tx, name: str) -> Tracker:
        return tx.constant(operations.optional_attribute(tx, self, name) is not None)

    @override
    def var_setattr(self, tx: Tx, name: str, value: Tracker | None) -> None:
        if value is None:
            self.call_special(tx, "__delattr__", [tx.constant(name)], {})
        else:
            self.call_special(tx, "__setattr__", [tx.constant(name), value], {})

    def generic_setattr(self, tx: Tx, name: str, value: Tracker | None) -> None:
        found = self.class_tracker(tx).lookup(tx, name)
        if found is not None and is_data_descriptor(tx, found):
            dunder, args = ("__delete__", [self]) if value is None else ("__set__", [self, value])
            found.call_special(tx, dunder, args, {})
        elif not self.set_own_attribute(tx, name, value):
            # The message varies by version, so the same write is tried on a real, empty object like this one.
            members: dict[str, object] = {} if found is None else {name: None}
            if self.namespace(tx) is None:
                members["__slots__"] = ()
            blank = tx.bridge.blank(self.type_name(tx), members)
            if value is None:
                tx.bridge.run(delattr, blank, name)
            else:
                tx.bridge.run(setattr, blank, name, None)

    def set_own_attribute(self, tx: Tx, name: str, value: Tracker | None) -> bool:
        """Writes to the instance's `__dict__`. Returns False if it has none, or lacks the name to delete."""
        namespace = self.namespace(tx)
        if namespace is None or (value is None and namespace.get(tx, name) is None):
            return False
        if value is not None and namespace.holds(name, value):
            return True  # nothing changes, as when `self.weights -= step` stores the same array
        if namespace.put_in_graph(tx, name, value):
            return True
        tx.side_effects.mutation(self, name)
        namespace.put(tx, name, value, AttrMutationKind.INSTANCE_DICT)
        tx.side_effects.note_attribute(self, name, value)
        return True

    def namespace(self, tx: Tx) -> NamespaceLike | None:
        """The instance's `__dict__`, if it has one."""
        if self._namespace is None and type_dictoffset(self._type):
            self._namespace = self._new_namespace(tx) if self.source is None else self._existing_namespace(tx)
        return self._namespace

    def _new_namespace(self, tx: Tx) -> NamespaceLike:
        namespace: NamespaceLike = tx.wrap({})  # type: ignore[assignment]
        namespace.belong_to(self)
        return namespace

    def _existing_namespace(self, tx: Tx) -> NamespaceLike:
        assert self.source is not None
        self.class_tracker(tx).mro(tx)  # a class's own `__dict__` entry can't be replaced, but its bases can
        if not is_one_of(type(find_in_class(self._type, "__dict__")), *_STRUCT_FIELDS):
            raise self.no_model("__dict__")
        source = NamespaceSource(self.source, direct=self._has_plain_lookup(tx))
        namespace = tx.build(object.__getattribute__(self.value, "__dict__"), source, realize=True)
        return namespace  # type: ignore[return-value]

    def _has_plain_lookup(self, tx: Tx) -> bool:
        owner = self.special_owner(tx, "__getattribute__")
        return owner is not None and is_fixed_type(owner) and is_ordinary(owner)

    def read_slot(self, tx: Tx, name: str) -> Tracker | None:
        found = self._slot_contents(tx, name)
        tx.side_effects.note_read(self, name, found)
        return found

    def _slot_contents(self, tx: Tx, name: str) -> Tracker | None:
        if name not in self._slots and self.source is not None:
            try:
                value = read_slot(self.value, name)
            except AttributeError:
                tx.guard(self.source, GuardKind.EMPTY_SLOT, name)
                return None
            source = self._slot_source(tx, name)
            tx.guard(source, GuardKind.EXISTS)
            return tx.build(value, source)
        return self._slots.get(name)

    def _slot_source(self, tx: Tx, name: str) -> Source:
        assert self.source is not None
        direct = self._has_plain_lookup(tx) and self.special_owner(tx, "__getattr__") is None
        return SlotSource(self.source, name, direct)

    def write_slot(self, tx: Tx, name: str, value: Tracker | None) -> None:
        old = self._slot_contents(tx, name) if value and value.is_realized() and value.is_array() else None
        if old and value and old.unwrap() is value.unwrap():
            return  # nothing changes, as when `self.weights -= step` stores the same array
        if self.source is not None and not is_empty_slot(self.value, name):
            tx.note_replaced(read_slot(self.value, name), self._slot_source(tx, name))
        peek = functools.partial(self._slot_contents, tx, name)
        poke = functools.partial(self._slots.__setitem__, name)
        if value is not None and tx.places.store(Place(self, name, object.__setattr__, peek, poke), value):
            return
        tx.side_effects.mutation(self, name)
        self._slots[name] = value
        tx.side_effects.note_attribute(self, name, value)
        if self.source is not None:
            template, operands = "object.__delattr__({0}, {1})", [self, tx.constant(name)]
            if value is not None:
                template, operands = "object.__setattr__({0}, {1}, {2})", [*operands, value]
            tx.side_effects.add(Effect(template, tuple(operands), AttrMutationKind.GENERIC_SETATTR))

    def builtin_field(self, tx: Tx, descriptor: Any) -> Tracker:
        """Reads an attribute that a C descriptor serves."""
        name, owner = descriptor.__name__, descriptor.__objclass__
        if name == "__class__" and owner is object:
            return self.class_tracker(tx)
        if name == "__dict__" and (namespace := self.namespace(tx)) is not None:
            return namespace
        if is_payload(owner) or owner in self._pure_owners:
            return tx.native(descriptor.__get__, [self])
        if self.source is not None and type(descriptor) is types.MemberDescriptorType:
            return self.existing_field(tx, descriptor)
        raise self.no_model(name)

    def existing_field(self, tx: Tx, descriptor: Any) -> Tracker:
        assert self.source is not None
        try:
            value = descriptor.__get__(self.value)
        except AttributeError:
            raise self.no_model(descriptor.__name__) from None
        return tx.build(value, self.derived_source(f"{{}}.{descriptor.__name__}", descriptor.__get__))

    def set_builtin_field(self, tx: Tx, descriptor: Any, value: Tracker | None) -> None:
        raise self.no_model(f"{descriptor.__name__} = ...")

    @override
    def children(self, tx: Tx, limit: int) -> tuple[list[Tracker], bool]:
        found: list[Tracker | None] = []
        cls, has_more = self.class_tracker(tx), False
        for base in itertools.filterfalse(is_fixed_type, type_mro(self._type)):
            for name, member in list(type_dict(base).items()):
                is_slot = type(member) is types.MemberDescriptorType and member.__objclass__ is base
                if is_slot and (visible := cls.lookup(tx, name)) and visible.realize().value is member:
                    found.append(self.read_slot(tx, name))
        if (namespace := self.namespace(tx)) is not None:
            attributes, has_more = namespace.children(tx, limit)
            found += attributes
        return [child for child in found if child is not None], has_more

    def allocate(self, codegen: Codegen, allocation: str) -> str:
        """Binds a new object to a variable, and gives it its attributes later, so that cycles work."""
        return codegen.allocate(self, allocation, lambda variable: self.fill_attributes(codegen, variable))

    def fill_attributes(self, codegen: Codegen, variable: str) -> None:
        """Gives a reconstructed object its attributes, without running any of its class's code."""
        for name, value in self._slots.items():
            if value is not None:
                codegen.line(f"object.__setattr__({variable}, {name!r}, {codegen.expression(value)})")
        if self._namespace is not None:
            self._namespace.fill(codegen, codegen.expression(self._namespace))


_STRUCT_FIELDS = (types.GetSetDescriptorType, types.MemberDescriptorType)


def is_ordinary(owner: type) -> bool:
    return owner.__module__ in _ORDINARY_MODULES and owner.__name__ not in _EXTRAORDINARY


def _class_has(tx: Tx, value: Tracker, dunder: str) -> bool:
    """Whether the value's class has the dunder. Asking only the class leaves a number's value unguarded."""
    return tx.class_of(value.python_type()).lookup(tx, dunder) is not None


def is_data_descriptor(tx: Tx, value: Tracker) -> bool:
    return _class_has(tx, value, "__set__") or _class_has(tx, value, "__delete__")


def bind(tx: Tx, attribute: Tracker, instance: Tracker | None, owner: Tracker) -> Tracker:
    """What an attribute of a class gives when it is reached through `instance`, or through the class."""
    if not _class_has(tx, attribute, "__get__"):
        return attribute
    attribute = attribute.realize()
    if isinstance(attribute, ObjectTracker):
        return attribute.bound_to(tx, instance, owner)
    return attribute.tp_descr_get_impl(tx, instance or tx.constant(None), owner)
