"""Descriptors: those of C types and slots, properties, static and class methods, and `super`."""

from __future__ import annotations

import collections
import types
from typing import Any, Self

from typing_extensions import override

from frametools.frames.classes import is_fixed_type, type_dict, type_name
from frametools.guards import AttrSource, GuardKind, Source
from frametools.guards.values import Pin, is_atom
from frametools.trackers.core import Args, BreakKind, Codegen, Kwargs, Tracker, Tx, operations, unsupported
from frametools.trackers.core.failures import Unbuildable
from frametools.trackers.core.models import add_model, model_of, models
from frametools.trackers.values.classes import ClassTracker
from frametools.trackers.values.functions import MethodTracker, RecordTracker
from frametools.trackers.values.objects import ObjectTracker, bind

_TupleGetter: type = type(vars(collections.namedtuple("Point", "x"))["x"])
_BOUND_TYPES: dict[type, type] = {
    types.MethodDescriptorType: types.BuiltinMethodType,
    types.ClassMethodDescriptorType: types.BuiltinMethodType,
    types.WrapperDescriptorType: types.MethodWrapperType,
}


class DescriptorTracker(RecordTracker):
    """A method or field of a C type, an entry of `__slots__`, or a field of a named tuple."""

    _cpython_type = (*_BOUND_TYPES, types.GetSetDescriptorType, types.MemberDescriptorType, _TupleGetter)
    _uses_models = True

    @classmethod
    @override
    def from_value(cls, tx: Tx, value: Any, source: Source) -> Self:
        if type(value) in _BOUND_TYPES or type(value) is _TupleGetter or is_fixed_type(value.__objclass__):
            tx.guard(source, GuardKind.IDENTITY, Pin(value))
        else:  # a guard on its identity would keep its class alive
            tx.guard(AttrSource(source, "__name__"), GuardKind.VALUE, value.__name__)
        return super().from_value(tx, value, source)

    @property
    def _is_slot(self) -> bool:
        return self._type is types.MemberDescriptorType and "__slots__" in type_dict(self.value.__objclass__)

    def _receiver(self, tx: Tx, instance: Tracker) -> ObjectTracker:
        owner = tuple if self._type is _TupleGetter else self.value.__objclass__
        instance = instance.realize()
        if not tx.class_of(instance.python_type()).is_subclass(tx, tx.class_of(owner)):
            if self._type in _BOUND_TYPES and is_fixed_type(owner):
                # Calling it on an empty class of the same name raises with CPython's own message.
                tx.bridge.run(self.value, tx.bridge.blank(instance.type_name(tx), {}))
            raise instance.no_model(f"<{self._type.__name__} of another class>")
        if instance.is_dynamic_scalar():
            instance = tx.constant(instance.guard_as_python_constant())
        if not isinstance(instance, ObjectTracker):
            raise instance.no_model(getattr(self.value, "__name__", "<field>"))
        return instance

    @override
    def invoke(self, tx: Tx, args: Args, kwargs: Kwargs) -> Tracker:
        if not args:
            tx.bridge.run(self.value)  # raises CPython's own error
        if (model := model_of(self.value)) is not None:
            return model(tx, args, kwargs)
        owner, name = self.value.__objclass__, self.value.__name__
        if self._type is types.ClassMethodDescriptorType:
            raise unsupported(BreakKind.UNSUPPORTED_CALL, f"{type_name(owner)}.{name}()")
        return self._receiver(tx, args[0]).call_builtin_method(tx, owner, name, args[1:], kwargs)

    @override
    def describe_for(self, tx: Tx, instance: Tracker | None, owner: Tracker) -> Tracker:
        receiver = owner if self._type is types.ClassMethodDescriptorType else instance
        if receiver is None:
            return self
        if self._type in _BOUND_TYPES:
            is_for_class = self._type is types.ClassMethodDescriptorType
            cls = receiver.realize() if is_for_class else tx.class_of(receiver.python_type())
            if not isinstance(cls, ClassTracker) or not cls.is_subclass(
                tx, tx.class_of(self.value.__objclass__)
            ):
                raise self.no_model("__get__ for another class")
            return MethodTracker(_BOUND_TYPES[self._type], {"__func__": self, "__self__": receiver})
        target = self._receiver(tx, receiver)
        if self._type is _TupleGetter:
            index = tx.constant(self.value.__reduce__()[1][0])
            return target.call_builtin_method(tx, tuple, "__getitem__", [index], {})
        if not self._is_slot:
            return target.builtin_field(tx, self.value)
        if (value := target.read_slot(tx, self._slot_name(tx, target))) is None:
            tx.bridge.run(self._blank_slot(tx, target), getattr)
        assert value is not None
        return value

    def _slot_name(self, tx: Tx, target: ObjectTracker) -> str:
        name: str = self.value.__name__
        visible = target.class_tracker(tx).lookup(tx, name)
        if visible is None or visible.realize() is not self:
            raise target.no_model(f"<hidden slot {name}>")
        return name

    def _blank_slot(self, tx: Tx, target: ObjectTracker) -> Any:
        """Tries an operation on an empty slot of the same name, to get CPython's own error message."""
        cls, name = target.class_tracker(tx), self.value.__name__
        names = {key: cls.var_getattr(tx, key).shadow(tx) for key in ("__module__", "__qualname__")}
        blank = tx.bridge.blank(cls.name(tx), {"__slots__": (name,), **names})
        return lambda operation: operation(tx.bridge.register(blank, target), name)

    @override
    def call_builtin_method(self, tx: Tx, owner: type, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        if (name, len(args)) not in (("__set__", 2), ("__delete__", 1)) or kwargs:
            return super().call_builtin_method(tx, owner, name, args, kwargs)
        target, value = self._receiver(tx, args[0]), args[1] if name == "__set__" else None
        if self._type is _TupleGetter:
            raise tx.error(AttributeError, f"can't {'delete' if value is None else 'set'} attribute")
        if not self._is_slot:
            target.set_builtin_field(tx, self.value, value)
        elif value is None and target.read_slot(tx, self._slot_name(tx, target)) is None:
            tx.bridge.run(self._blank_slot(tx, target), delattr)
        else:
            target.write_slot(tx, self._slot_name(tx, target), value)
        return tx.constant(None)

    @override
    def builtin_field(self, tx: Tx, descriptor: Any) -> Tracker:
        if descriptor.__name__ == "__doc__" and self._type in _BOUND_TYPES:
            return tx.constant(self.value.__doc__)
        return super().builtin_field(tx, descriptor)

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        raise Unbuildable(codegen.tx.class_of(self.value.__objclass__), "a slot of a new class")


_PARAMETERS = ("fget", "fset", "fdel", "doc")
_ACCESSORS = {"__get__": "fget", "__set__": "fset", "__delete__": "fdel"}
_COPIERS = {"getter": "fget", "setter": "fset", "deleter": "fdel"}


class CopyingTracker(RecordTracker):
    """A descriptor that copies its function's doc, or more of its attributes, at the moment it is made."""

    made_at = 0  # what `SideEffects.changes` was then

    def check_copied(self, function: Tracker) -> None:
        marker = function.unwrap().mutation_type if function.is_realized() else None
        if marker is not None and marker.last_change > self.made_at:
            raise Unbuildable(self, f"a {self.python_type_name()} whose function has changed since")


class PropertyTracker(CopyingTracker):
    _cpython_type = _record_type = property
    _covers_subclasses = True
    _readable = frozenset({"fget", "fset", "fdel", "__doc__"})

    def _access(self, tx: Tx, dunder: str, args: Args) -> Tracker:
        accessor = self.field(tx, _ACCESSORS[dunder])
        if not accessor.is_constant_none():
            return accessor.call_function(tx, args, {})
        # A real property that lacks the accessor runs no code, so it can be asked for the error message.
        real = self.value
        if self.source is None:
            real = property()
            vars(property)["__set_name__"](real, None, self.field(tx, "name").shadow(tx))
        else:
            tx.guard(self.source, GuardKind.IDENTITY, Pin(real))
        qualname = tx.class_of(args[0].python_type()).var_getattr(tx, "__qualname__").shadow(tx)
        blank = tx.bridge.blank("blank", {"__qualname__": qualname})
        return tx.wrap(tx.bridge.run(getattr(property, dunder), real, blank, *[None] * len(args[1:])))

    @override
    def describe_for(self, tx: Tx, instance: Tracker | None, owner: Tracker) -> Tracker:
        return self if instance is None else self._access(tx, "__get__", [instance])

    @override
    def call_builtin_method(self, tx: Tx, owner: type, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        call = None if kwargs else (name, len(args))
        if call in (("__set__", 2), ("__delete__", 1)):
            self._access(tx, name, args)
            return tx.constant(None)
        if call == ("__set_name__", 2) and self.source is None:
            tx.side_effects.mutation(self)
            self.fields["name"] = args[1]
            return tx.constant(None)
        if name in _COPIERS and call == (name, 1) and self.source is None and not args[0].is_constant_none():
            given = {key: self.fields[key] for key in _PARAMETERS}
            copy = _make_property(tx, property, [], given | {_COPIERS[name]: args[0]})
            if "name" in self.fields:
                copy.fields["name"] = self.fields["name"]
            return copy
        return super().call_builtin_method(tx, owner, name, args, kwargs)

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        self.check_copied(self.fields["fget"])
        parts = map(codegen.finished, self.read_fields(codegen.tx, *_PARAMETERS))
        variable = codegen.allocate(self, f"property({', '.join(parts)})")
        if "name" in self.fields:
            codegen.line(f"{variable}.__set_name__(None, {codegen.expression(self.fields['name'])})")
        return variable


def _make_property(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> PropertyTracker:
    tx.bridge.run(property, *[None] * len(args), **dict.fromkeys(kwargs))  # refuses bad arguments
    fields = dict.fromkeys(_PARAMETERS, tx.constant(None))
    fields.update(zip(_PARAMETERS, args, strict=False), **kwargs)
    doc = fields["doc"]
    if doc.is_constant_none() and not fields["fget"].is_constant_none():
        if not is_fixed_type(fields["fget"].python_type()):
            raise unsupported(BreakKind.UNSUPPORTED_CALL, "property() of a callable object")
        doc = fields["fget"].var_getattr(tx, "__doc__")
    made = PropertyTracker.new(**fields, __doc__=doc)
    made.made_at = tx.side_effects.changes
    return made


class WrapperTracker(CopyingTracker):
    """What `staticmethod` and `classmethod` share."""

    _covers_subclasses = True
    _readable = frozenset({"__func__", "__wrapped__"})

    @override
    def own_attribute(self, tx: Tx, name: str) -> Tracker | None:
        if self.source is None and name in ("__module__", "__name__", "__qualname__", "__doc__"):
            self.check_copied(self.fields["__func__"])
            return super().own_attribute(tx, name) or self.fields["__func__"].var_getattr(tx, name)
        return super().own_attribute(tx, name)

    @override
    def builtin_field(self, tx: Tx, descriptor: Any) -> Tracker:
        if descriptor.__name__ == "__dict__" and self.source is None:
            raise self.no_model("__dict__")
        return super().builtin_field(tx, descriptor)

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        self.check_copied(self.fields["__func__"])
        allocation = f"{self._type.__name__}({codegen.finished(self.fields['__func__'])})"
        return self.allocate(codegen, allocation)


class StaticMethodTracker(WrapperTracker):
    _cpython_type = _record_type = staticmethod

    @override
    def invoke(self, tx: Tx, args: Args, kwargs: Kwargs) -> Tracker:
        return self.field(tx, "__func__").call_function(tx, args, kwargs)

    @override
    def describe_for(self, tx: Tx, instance: Tracker | None, owner: Tracker) -> Tracker:
        return self.field(tx, "__func__")


class ClassMethodTracker(WrapperTracker):
    _cpython_type = _record_type = classmethod

    @override
    def describe_for(self, tx: Tx, instance: Tracker | None, owner: Tracker) -> Tracker:
        function = self.field(tx, "__func__")
        if function.python_type() is not types.FunctionType and operations.has_special(
            tx, function, "__get__"
        ):
            raise self.no_model("<of another descriptor>")  # versions differ on chaining them
        if not operations.has_special(tx, function, "__call__"):
            raise self.no_model("<of something that can't be called>")
        return MethodTracker.new(__func__=function, __self__=owner)


def _make_wrapper(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    tx.bridge.run(real, *[None] * len(args), **dict.fromkeys(kwargs))  # refuses bad arguments
    if not is_fixed_type(args[0].python_type()):
        raise unsupported(BreakKind.UNSUPPORTED_CALL, f"{real.__name__}() of a callable object")
    tracker_class = StaticMethodTracker if real is staticmethod else ClassMethodTracker
    made = tracker_class.new(__func__=args[0], __wrapped__=args[0])
    made.made_at = tx.side_effects.changes
    return made


class SuperTracker(RecordTracker):
    _cpython_type = _record_type = super
    _readable = frozenset({"__thisclass__", "__self__", "__self_class__"})

    @override
    def generic_getattr(self, tx: Tx, name: str) -> Tracker:
        this, receiver, start = self.read_fields(tx, "__thisclass__", "__self__", "__self_class__")
        start = start.realize()
        if name != "__class__" and isinstance(start, ClassTracker):
            _, found = start.find(tx, name, after=this.realize())
            if found is not None:
                return bind(tx, found, None if receiver.realize() is start else receiver, start)
        return super().generic_getattr(tx, name)

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        return f"super({codegen.expressions(self.read_fields(codegen.tx, '__thisclass__', '__self__'))})"


@models(super)
def make_super(tx: Tx, this: Tracker, receiver: Tracker) -> Tracker:
    this, receiver = this.realize(), receiver.realize()
    if isinstance(this, ClassTracker):
        for start in (receiver, tx.class_of(receiver.python_type())):
            if isinstance(start, ClassTracker) and start.is_subclass(tx, this):
                return SuperTracker.new(__thisclass__=this, __self__=receiver, __self_class__=start)
    if is_atom(receiver.value) and (isinstance(this, ClassTracker) or is_atom(this.value)):
        given = this.stand_in_type(tx) if isinstance(this, ClassTracker) else this.shadow(tx)
        tx.bridge.run(super, given, receiver.shadow(tx))  # raises, unless the receiver is None
    raise unsupported(BreakKind.UNSUPPORTED_CALL, "super() of an object that isn't an instance or subclass")


add_model(_make_property, property)
add_model(_make_wrapper, staticmethod, classmethod)
