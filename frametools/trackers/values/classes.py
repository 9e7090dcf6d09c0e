"""Classes: looking things up in them, calling them, and asking about instances and subclasses."""

from __future__ import annotations

import gc
import operator
import types
from typing import Any, Self

from typing_extensions import override

from frametools.frames.classes import is_fixed_type, type_dict, type_mro, type_name
from frametools.guards import DerivedSource, GuardKind, NamespaceSource, Source
from frametools.guards.values import Pin, message_name
from frametools.trackers.core import Args, BreakKind, Kwargs, Tracker, Tx, operations, unsupported
from frametools.trackers.core.base import ClassLike, Found
from frametools.trackers.core.models import model_of
from frametools.trackers.core.mutation import AttributeMutationExisting
from frametools.trackers.core.shadows import is_forwarded, is_payload
from frametools.trackers.values.dicts import DictTracker
from frametools.trackers.values.iterators import ViewTracker
from frametools.trackers.values.keys import real_keys
from frametools.trackers.values.objects import ObjectTracker, bind

_get_bases = vars(type)["__bases__"].__get__


class ClassTracker(ObjectTracker, ClassLike):
    """An existing class is guarded by identity. Each name that is looked up in it gets a guard too."""

    _cpython_type = type
    _covers_subclasses = True
    _nonvar_fields = ObjectTracker._nonvar_fields | {"real", "_stand_in_type", "_mro", "_found"}
    _namespace: DictTracker | None

    def __init__(self, python_type: type, real: type, **kwargs: Any) -> None:
        super().__init__(python_type, **kwargs)
        self.real = real
        self.is_fixed = is_fixed_type(real)
        self._stand_in_type: type | None = real if is_payload(real) else None
        self._mro: list[ClassLike] = []
        self._found: dict[str, Found] = {}

    @classmethod
    @override
    def from_value(cls, tx: Tx, value: Any, source: Source) -> Self:
        tx.guard(source, GuardKind.IDENTITY, Pin(value))
        marker = None if is_fixed_type(value) else AttributeMutationExisting()
        return cls(type(value), value, value=value, source=source, mutation_type=marker)

    @override
    def as_python_constant(self) -> Any:
        return self.value if self.source is not None else super().as_python_constant()

    @override
    def debug_repr(self) -> str:
        return type_name(self.real)

    @override
    def hash_impl(self, tx: Tx) -> tuple[int, bool]:
        if self.source is not None and self.special_owner(tx, "__hash__") is object:
            return object.__hash__(self.value), False
        return super().hash_impl(tx)

    @override
    def name(self, tx: Tx, attribute: str = "__name__") -> str:
        if self.is_fixed or self.source is None:
            return str(vars(type)[attribute].__get__(self.real))
        return str(self.existing_field(tx, vars(type)[attribute]).shadow(tx))

    def message_name(self, tx: Tx) -> str:
        return message_name(self.real) if self.is_fixed else self.name(tx)

    # Looking up

    @override
    def mro(self, tx: Tx) -> list[ClassLike]:
        if not self._mro:
            order = type_mro(self.real)
            if self.source is not None and not self.is_fixed:
                source = DerivedSource("{}.__mro__", type_mro, (self.source,))
                tx.guard(source, GuardKind.LENGTH, len(order))
                for index, base in enumerate(order[1:-1], 1):
                    tx.guard(source.item(index), GuardKind.IDENTITY, Pin(base))
            self._mro = [tx.class_of(base) for base in order]
        return self._mro

    @override
    def is_subclass(self, tx: Tx, other: ClassLike) -> bool:
        return self is other or other.real is object or other in self.mro(tx)

    @override
    def find(self, tx: Tx, name: str, after: Tracker | None = None) -> Found:
        if after is None and name in self._found:
            return self._found[name]
        order = self.mro(tx)
        start = 0 if after is None else order.index(after) + 1  # type: ignore[arg-type]
        found: Found = None, None
        for base in order[start:]:
            if (member := base.member(tx, name)) is not None:
                found = base, member
                break
        if self.is_fixed and after is None:
            self._found[name] = found
        return found

    @override
    def member(self, tx: Tx, name: str) -> Tracker | None:
        if not self.is_fixed:
            return self.namespace(tx).get(tx, name)
        members = type_dict(self.real)
        return tx.constant(members[name]) if name in members else None

    @override
    def namespace(self, tx: Tx) -> DictTracker:
        if self._namespace is None:
            assert self.source is not None
            source = NamespaceSource(self.source, of_class=True, direct=self._type is type)
            real = gc.get_referents(type_dict(self.real))[0]  # the dict behind the proxy
            self._namespace = DictTracker.from_value(tx, real, source)
            self._namespace.holder = self
        return self._namespace

    @override
    def stand_in_type(self, tx: Tx) -> type:
        if self._stand_in_type is None:
            bases = [tx.class_of(base).stand_in_type(tx) for base in _get_bases(self.real)]
            members = {"__qualname__": self.name(tx, "__qualname__"), "__slots__": ()}
            module = tx.constant(self.real.__module__) if self.is_fixed else self.member(tx, "__module__")
            members["__module__"] = (
                module.shadow(tx) if module and module.python_type() is str else "builtins"
            )
            made = tx.bridge.make_type(self.message_name(tx), tuple(bases), members, self._specials(tx))
            tx.add_class(made, self)
            if [tx.class_of(base) for base in type_mro(made)] != self.mro(tx):
                raise self.no_model("mro()")
            self._stand_in_type = made
        return self._stand_in_type

    def _specials(self, tx: Tx) -> list[tuple[str, bool]]:
        if self.is_fixed:
            return [(name, value is None) for name, value in type_dict(self.real).items()]
        namespace = self.namespace(tx)
        names = {key.value for key in real_keys(tx, namespace, dict)} | namespace.written_keys()
        members = {name: namespace.get(tx, name) for name in sorted(filter(is_forwarded, names))}
        return [
            (name, m.value is None and m.is_constant_none()) for name, m in members.items() if m is not None
        ]

    # Attributes of the class itself

    @override
    def own_attribute(self, tx: Tx, name: str) -> Tracker | None:
        found = self.lookup(tx, name)
        return None if found is None else bind(tx, found, None, self)

    @override
    def missing_attribute(self, tx: Tx, name: str) -> Tracker:
        raise self.attribute_error(
            tx, name, f"type object '{self.message_name(tx)}' has no attribute '{name}'"
        )

    @override
    def generic_setattr(self, tx: Tx, name: str, value: Tracker | None) -> None:
        if self.is_fixed:
            tx.bridge.run(type.__setattr__, self.real, name, None)  # raises CPython's own error
        super().generic_setattr(tx, name, value)

    @override
    def set_own_attribute(self, tx: Tx, name: str, value: Tracker | None) -> bool:
        if not super().set_own_attribute(tx, name, value):
            self.missing_attribute(tx, name)
        if self._stand_in_type is not None:
            tx.bridge.update_type(self._stand_in_type, name, value)
        return True

    @override
    def builtin_field(self, tx: Tx, descriptor: Any) -> Tracker:
        name = descriptor.__name__
        if name in ("__name__", "__qualname__"):
            return tx.constant(self.name(tx, name))
        if name == "__mro__":
            return tx.wrap(tuple(self.mro(tx)))
        if name == "__bases__" and (self.is_fixed or self.source is None):
            return tx.wrap(tuple(map(tx.class_of, _get_bases(self.real))))
        if name == "__bases__":
            return self.existing_field(tx, descriptor)
        if name == "__dict__" and not self.is_fixed:
            view = tx.wrap(types.MappingProxyType(self.namespace(tx).load(tx)))
            assert isinstance(view, ViewTracker)
            view.note_origin(self.namespace(tx), types.MappingProxyType)
            view.proxied_class = self
            return view
        if name == "__abstractmethods__" and not self.is_fixed and (methods := self.member(tx, name)):
            return methods
        if name in ("__doc__", "__module__"):
            found = tx.constant(descriptor.__get__(self.real)) if self.is_fixed else self.member(tx, name)
            if found is not None and found.python_type() in (str, types.NoneType):
                return found
        if descriptor.__objclass__ is object:
            return super().builtin_field(tx, descriptor)
        raise self.no_model(name)

    @override
    def children(self, tx: Tx, limit: int) -> tuple[list[Tracker], bool]:
        return [], False

    @override
    def intercept(self, tx: Tx, function: Any, args: Args, kwargs: Kwargs) -> Tracker | None:
        if function is operator.or_ and all(map(_is_union_member, args)):
            return tx.constant(operator.or_(*(arg.value for arg in args)))
        if function is not operator.getitem or self.special_owner(tx, "__getitem__") is not None:
            return None
        if (method := operations.optional_attribute(tx, self, "__class_getitem__")) is None:
            raise self.no_model("[...]")
        return method.call_function(tx, args[1:], {})

    # Calling

    @override
    def call_function(self, tx: Tx, args: Args, kwargs: Kwargs) -> Tracker:
        if (model := model_of(self.real)) is not None:
            return model(tx, args, kwargs)
        if self._type is type:
            return self.instantiate(tx, args, kwargs)
        return super().call_function(tx, args, kwargs)

    @override
    def instantiate(self, tx: Tx, args: Args, kwargs: Kwargs) -> Tracker:
        if (
            self.is_fixed
            and model_of(type_dict(self.real).get("__new__")) is None
            and not is_payload(self.real)
        ):
            raise unsupported(BreakKind.UNSUPPORTED_CALL, f"{self.name(tx)}()")
        owner, new = self.find(tx, "__new__")
        if new is None or owner is None or not owner.is_fixed:  # a metaclass may intercept a Python `__new__`
            new = self.var_getattr(tx, "__new__")
        instance = new.call_function(tx, [self, *args], kwargs)
        if tx.class_of(instance.python_type()).is_subclass(tx, self):
            result = instance.call_special(tx, "__init__", args, kwargs)
            if not result.is_constant_none():
                raise tx.error(TypeError, f"__init__() should return None, not '{result.type_name(tx)}'")
        return instance

    @override
    def call_builtin_method(self, tx: Tx, owner: type, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        if owner is object and name in ("__getattribute__", "__setattr__", "__delattr__"):
            raise self.no_model(f"<object.{name}>")
        call = (name, len(args)) if owner is type else None
        if owner is type and name == "__call__":
            return self.instantiate(tx, args, kwargs)
        if call == ("__init__", 3):
            return tx.constant(None)
        if call == ("mro", 0):
            return tx.wrap(list(self.mro(tx)))
        if call == ("__instancecheck__", 1):
            return tx.constant(self.has_instance(tx, args[0]))
        if call == ("__subclasscheck__", 1) and isinstance(other := args[0].realize(), ClassTracker):
            return tx.constant(other.is_subclass(tx, self))
        if call == ("__repr__", 0):
            module = self.builtin_field(tx, vars(type)["__module__"]).shadow(tx)
            path = (
                self.name(tx) if module in ("builtins", None) else f"{module}.{self.name(tx, '__qualname__')}"
            )
            return tx.constant(repr(self.real) if self.is_fixed else f"<class '{path}'>")
        return super().call_builtin_method(tx, owner, name, args, kwargs)

    def has_instance(self, tx: Tx, value: Tracker) -> bool:
        """`isinstance` with no metaclass in the way: by the real type, or else by `__class__`."""
        actual = tx.class_of(value.python_type())
        if actual.is_subclass(tx, self):
            return True
        owners = [actual.find(tx, name)[0] for name in ("__class__", "__getattribute__")]
        if all(owner is not None and owner.is_fixed and "Proxy" not in owner.name(tx) for owner in owners):
            return False
        claimed = operations.optional_attribute(tx, value, "__class__")
        return isinstance(claimed, ClassTracker) and claimed.is_subclass(tx, self)


def _is_union_member(value: Tracker) -> bool:
    """None, or an existing class with no metaclass to take part in `|`."""
    return value.is_constant_none() or (value.python_type() is type and value.realize().source is not None)
