"""Constants, instances of classes written in Python, modules, and values with no model."""

from __future__ import annotations

import copyreg
import math
import sys
import types
from typing import Any, ClassVar, Self

from typing_extensions import override

from frametools.frames.classes import is_fixed_type, type_mro, type_name
from frametools.guards import GuardKind, Source
from frametools.guards.values import Pin, is_atom
from frametools.trackers.core import Args, BreakKind, Codegen, Kwargs, Tracker, Tx, operations, unsupported
from frametools.trackers.core.mutation import AttributeMutationNew
from frametools.trackers.core.settings import guard_if_long
from frametools.trackers.core.shadows import is_payload
from frametools.trackers.values.objects import ObjectTracker

_SCALAR_BASES = (int, float, complex, str, bytes)
_SINGLETON_TYPES = (bool, types.NoneType, types.EllipsisType, types.NotImplementedType)
_BUILT_IN_CODECS = {"utf-8", "utf8", "utf-16", "utf-32", "utf-16-le", "utf-16-be"}
_BUILT_IN_CODECS |= {"ascii", "latin-1", "latin1", "strict", "ignore", "replace"}
_BUILT_IN_CODECS |= {"backslashreplace", "surrogateescape", "surrogatepass", "xmlcharrefreplace"}
type_basicsize = vars(type)["__basicsize__"].__get__
_PLAIN_SIZE = type_basicsize(type("Plain", (), {}))


def payload_base(cls: type) -> type:
    """The builtin whose storage an instance of `cls` has."""
    return next(base for base in type_mro(cls) if is_payload(base))


def check_codecs(args: Args, kwargs: Kwargs) -> None:
    """Breaks unless the codec and error handler are built in, as others may be the user's Python code."""
    for name in (*args, *kwargs.values()):
        if operations.is_plain(name, str) and name.as_python_constant().lower() not in _BUILT_IN_CODECS:
            raise unsupported(BreakKind.UNSUPPORTED_CALL, f"the codec or error handler {name.debug_repr()}")


class InstanceTracker(ObjectTracker):
    """An instance of a Python class, or of `object` or `SimpleNamespace`."""

    _cpython_type = (object, types.SimpleNamespace)
    _covers_subclasses = True

    @classmethod
    @override
    def from_value(cls, tx: Tx, value: Any, source: Source) -> Any:
        if cls is InstanceTracker and payload_base(type(value)) is object:
            modelled = (object, types.SimpleNamespace)
            bases = [
                base for base in type_mro(type(value)) if is_fixed_type(base) and base.__module__ != "typing"
            ]
            if bases[0] not in modelled:
                return OpaqueTracker.from_value(tx, value, source)
        return super().from_value(tx, value, source)

    @classmethod
    def new(cls, tx: Tx, python_type: type) -> Self:
        return cls(python_type, mutation_type=AttributeMutationNew(tx.class_of(python_type).source))

    @override
    def call_builtin_method(self, tx: Tx, owner: type, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        if owner is types.SimpleNamespace and name == "__init__" and not args:
            for key, value in kwargs.items():
                self.set_own_attribute(tx, key, value)
            return tx.constant(None)
        return super().call_builtin_method(tx, owner, name, args, kwargs)

    @override
    def default_recipe(self, tx: Tx) -> Tracker:
        has_arguments = any(self.special_owner(tx, name) for name in ("__getnewargs__", "__getnewargs_ex__"))
        # An instance that is larger than a plain one has `__slots__`, or fields in a C struct.
        if has_arguments or type_basicsize(self._type) > _PLAIN_SIZE:
            return super().default_recipe(tx)
        make, none = tx.constant(copyreg.__newobj__), tx.constant(None)  # type: ignore[attr-defined]
        state = self.call_method(tx, "__getstate__", [], {})
        return tx.wrap((make, tx.wrap((self.class_tracker(tx),)), state, none, none))

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        base = types.SimpleNamespace if issubclass(self._type, types.SimpleNamespace) else object
        cls = codegen.expression(self.class_tracker(codegen.tx))
        allocation = f"{codegen.constant(base)}.__new__({cls})"
        return self.allocate(codegen, allocation)


class OpaqueTracker(ObjectTracker):
    """An object whose state is hidden in C. It can be passed, stored and returned."""

    @override
    def shadow(self, tx: Tx) -> Any:
        return tx.bridge.stand_in(self, faithful=False)

    @override
    def missing_attribute(self, tx: Tx, name: str) -> Tracker:
        # The type's C code may supply an attribute that its class doesn't list.
        raise self.no_model(name)

    @override
    def call_builtin_method(self, tx: Tx, owner: type, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        if (
            name == "__iter__"
            and owner.__module__ in ("builtins", "itertools")
            and hasattr(owner, "__next__")
        ):
            return self
        if name == "__call__":
            return Tracker.call_function(self, tx, args, kwargs)
        return super().call_builtin_method(tx, owner, name, args, kwargs)


def is_loading(tx: Tx, spec: Tracker | None) -> bool:
    """Whether the module that has this `__spec__` is still being imported."""
    mark = None if spec is None else operations.optional_attribute(tx, spec, "_initializing")
    return mark is not None and operations.is_true(tx, mark)


class ModuleTracker(ObjectTracker):
    _cpython_type = types.ModuleType
    _covers_subclasses = True

    @override
    def missing_attribute(self, tx: Tx, name: str) -> Tracker:
        if (fallback := self.own_attribute(tx, "__getattr__")) is not None:
            return fallback.call_function(tx, [tx.constant(name)], {})
        module = self.own_attribute(tx, "__name__")
        spec = self.own_attribute(tx, "__spec__")
        if is_loading(tx, spec) or module is None:
            raise self.no_model(name)
        raise self.attribute_error(tx, name, f"module '{module.shadow(tx)}' has no attribute '{name}'")

    @override
    def children(self, tx: Tx, limit: int) -> tuple[list[Tracker], bool]:
        tx.guard(self.source, GuardKind.IDENTITY, Pin(self.value))
        return [], False


class ScalarTracker(ObjectTracker):
    """An instance of a subclass of int, float, complex, str or bytes."""

    _cpython_type: ClassVar[tuple[type, ...]] = _SCALAR_BASES
    _covers_subclasses = True
    _data: Any = None

    @classmethod
    @override
    def from_value(cls, tx: Tx, value: Any, source: Source) -> Any:
        if not is_atom(value):
            # The number or text in it can't change, so guarding its identity guards that too.
            tx.guard(source, GuardKind.IDENTITY, Pin(value))
            return super().from_value(tx, value, source)
        return ConstantTracker.from_value(tx, value, source)

    @classmethod
    @override
    def from_shadow(cls, tx: Tx, shadow: Any) -> Tracker:
        return ConstantTracker(shadow)

    @classmethod
    def new(cls, tx: Tx, python_type: type, shadow: Any) -> Self:
        tracker = cls(python_type, mutation_type=AttributeMutationNew(tx.class_of(python_type).source))
        tracker._data = tx.bridge.register(shadow, tracker)
        return tracker

    @override
    def parts(self) -> list[Any]:
        return []

    def _plain(self, instance: Any) -> Any:
        return payload_base(self._type).__getnewargs__(instance)  # type: ignore[attr-defined]

    @override
    def shadow(self, tx: Tx) -> Any:
        if issubclass(self._type, float) and math.isnan(self.value if self._data is None else self._data):
            # The hash of a NaN comes from its address, which a shadow doesn't share.
            raise unsupported(BreakKind.ADDRESS_DEPENDENT, "a NaN of a subclass of float")
        if self._data is None:
            stand_in_type = self.class_tracker(tx).stand_in_type(tx)
            new: Any = payload_base(self._type).__new__
            self._data = tx.bridge.register(new(stand_in_type, *self._plain(self.value)), self)
        return self._data

    @override
    def run_builtin_method(self, tx: Tx, owner: type, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        if name in ("encode", "decode"):
            check_codecs(args, kwargs)
        return super().run_builtin_method(tx, owner, name, args, kwargs)

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        cls = codegen.expression(self.class_tracker(codegen.tx))
        plain = ", ".join(map(codegen.constant, self._plain(self._data)))
        allocation = f"{type_name(payload_base(self._type))}.__new__({cls}, {plain})"
        return self.allocate(codegen, allocation)


class ConstantTracker(ScalarTracker):
    """None, a number, a string or the like, of the exact builtin type. It is its own shadow."""

    _cpython_type: ClassVar[tuple[type, ...]] = _SINGLETON_TYPES
    _pure_owners: ClassVar[tuple[type, ...]] = _SINGLETON_TYPES

    def __init__(self, value: object, **kwargs: Any) -> None:
        super().__init__(type(value), value=value, **kwargs)

    @classmethod
    @override
    def from_value(cls, tx: Tx, value: Any, source: Source) -> Self:
        tx.guard(source, GuardKind.VALUE, value)
        return cls(value, source=source)

    @override
    def as_python_constant(self) -> Any:
        return self.value

    @override
    def is_constant_match(self, *values: Any) -> bool:
        return any(is_atom(value) and value == self.value for value in values)

    @override
    def is_constant_none(self) -> bool:
        return self.value is None

    @override
    def is_python_equal(self, other: Tracker) -> bool:
        return bool(self.value == other.guard_as_python_constant())

    @override
    def const_getattr(self, tx: Tx, name: str) -> Any:
        value = getattr(self.value, name, NotImplementedError)
        return value if is_atom(value) else super().const_getattr(tx, name)

    @override
    def shadow(self, tx: Tx) -> Any:
        if self.source is not None and self.value != self.value:  # containers find a NaN by identity
            tx.guard(self.source, GuardKind.IDENTITY, Pin(self.value))
        guard_if_long(tx, self.value)
        return self.value

    @override
    def bool_impl(self, tx: Tx) -> Tracker:
        return tx.native(bool, [self]) if self.value is NotImplemented else tx.constant(bool(self.value))

    @override
    def children(self, tx: Tx, limit: int) -> tuple[list[Tracker], bool]:
        return [], False

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        text = self.value
        if type(text) is not str or len(text) <= 1:
            return codegen.constant(self.value)
        # A literal gives the interned string. Interning a copy tells whether this is that one.
        is_interned = text.isidentifier() and sys.intern(text[:1] + text[1:]) is text
        return codegen.constant(text) if is_interned else codegen.out.named(text, "text")
