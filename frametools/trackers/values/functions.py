"""Functions, methods, partials, and the cells and code that functions are made of."""

from __future__ import annotations

import functools
import types
from typing import Any, ClassVar, Self

from typing_extensions import override

from frametools.frames.classes import is_fixed_type
from frametools.guards import AttrSource, CellSource, DerivedSource, GuardKind, Source
from frametools.guards.interrupts import reraise_interrupt
from frametools.guards.values import Pin, brief, find_in_class, is_one_of
from frametools.trackers.core import Args, BreakKind, Codegen, Kwargs, Tracker, Tx, operations, unsupported
from frametools.trackers.core.effects import Effect, Place
from frametools.trackers.core.failures import Unbuildable
from frametools.trackers.core.models import add_model, model_of, models
from frametools.trackers.core.mutation import AttributeMutationNew, ValueMutationExisting, ValueMutationNew
from frametools.trackers.core.operators import COMPARISON_DUNDERS
from frametools.trackers.core.settings import require_no_audit_hooks
from frametools.trackers.values.instances import OpaqueTracker
from frametools.trackers.values.objects import ObjectTracker


class RecordTracker(ObjectTracker):
    """An object written in C that only holds a few references, which Python can read as attributes."""

    _record_type: ClassVar[type]
    _readable: ClassVar[frozenset[str]] = frozenset()

    def __init__(self, python_type: type, fields: Kwargs | None = None, **kwargs: Any) -> None:
        super().__init__(python_type, **kwargs)
        self.fields = dict(fields or {})

    @classmethod
    def new(cls, **fields: Tracker) -> Self:
        return cls(cls._record_type, fields, mutation_type=AttributeMutationNew())

    def field(self, tx: Tx, name: str) -> Tracker:
        if name not in self.fields:
            if self.source is None or name not in self._readable:
                raise self.no_model(name)
            self.fields[name] = self.existing_field(tx, vars(self._record_type)[name])
        return self.fields[name]

    def read_fields(self, tx: Tx, *names: str) -> list[Tracker]:
        return [self.field(tx, name) for name in names]

    @override
    def builtin_field(self, tx: Tx, descriptor: Any) -> Tracker:
        if descriptor.__name__ in self._readable:
            return self.field(tx, descriptor.__name__)
        return super().builtin_field(tx, descriptor)

    def invoke(self, tx: Tx, args: Args, kwargs: Kwargs) -> Tracker:
        """The C type's own `__call__`."""
        raise self.no_model("__call__")

    def describe_for(self, tx: Tx, instance: Tracker | None, owner: Tracker) -> Tracker:
        """The C type's own `__get__`."""
        raise self.no_model("__get__")

    @override
    def call_function(self, tx: Tx, args: Args, kwargs: Kwargs) -> Tracker:
        if is_fixed_type(self._type) and self.special_owner(tx, "__call__") is not None:
            return self.invoke(tx, args, kwargs)
        return super().call_function(tx, args, kwargs)

    @override
    def bound_to(self, tx: Tx, instance: Tracker | None, owner: Tracker) -> Tracker:
        if is_fixed_type(self._type):
            return self.describe_for(tx, instance, owner)
        return super().bound_to(tx, instance, owner)

    @override
    def call_builtin_method(self, tx: Tx, owner: type, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        if name == "__call__":
            return self.invoke(tx, args, kwargs)
        if name == "__get__" and 1 <= len(args) <= 2 and not kwargs:
            instance = None if args[0].is_constant_none() else args[0]
            cls = None if len(args) == 1 or args[1].is_constant_none() else args[1]
            if instance is not None or cls is not None:
                return self.describe_for(tx, instance, cls or tx.class_of(args[0].python_type()))
        return super().call_builtin_method(tx, owner, name, args, kwargs)


class CodeTracker(OpaqueTracker):
    _cpython_type = types.CodeType

    @classmethod
    @override
    def from_value(cls, tx: Tx, value: Any, source: Source) -> Self:
        tx.guard(source, GuardKind.IDENTITY, Pin(value))
        return super().from_value(tx, value, source)


class CellTracker(ObjectTracker):
    _cpython_type = types.CellType

    def __init__(self, python_type: type = types.CellType, **kwargs: Any) -> None:
        super().__init__(python_type, **kwargs)
        self.contents: Tracker | None = None
        self._is_known = self.source is None

    @classmethod
    def new(cls, contents: Tracker | None) -> Self:
        cell = cls(mutation_type=ValueMutationNew())
        cell.contents = contents
        return cell

    @classmethod
    @override
    def existing_marker(cls, python_type: type) -> ValueMutationExisting:
        return ValueMutationExisting()

    def get(self, tx: Tx) -> Tracker | None:
        if not self._is_known and self.source is not None:
            self._is_known = True
            if _is_empty(self.value):
                tx.guard(DerivedSource("{} is unbound", _is_empty, (self.source,)), GuardKind.VALUE, True)
            else:
                tx.guard(CellSource(self.source), GuardKind.EXISTS)
                self.contents = tx.build(self.value.cell_contents, CellSource(self.source))
        tx.side_effects.note_read(self, "cell_contents", self.contents)
        return self.contents

    def _hold(self, value: Tracker | None) -> None:
        self.contents, self._is_known = value, True

    def set(self, tx: Tx, value: Tracker | None) -> None:
        held = self.contents if self._is_known else None
        if value is not None and held is not None and held.unwrap() is value.unwrap():
            return
        if self.source is not None and not _is_empty(self.value):
            tx.note_replaced(self.value.cell_contents, CellSource(self.source))
        place = Place(self, "cell_contents", setattr, lambda: self.get(tx), self._hold)
        if value is not None and tx.places.store(place, value):
            return
        tx.side_effects.mutation(self)
        self._hold(value)
        if self.source is not None and value is None:
            tx.side_effects.add(Effect("del {0}.cell_contents", (self,)))
        elif self.source is not None and value is not None:
            tx.side_effects.add(Effect("{0}.cell_contents = {1}", (self, value)))

    @override
    def builtin_field(self, tx: Tx, descriptor: Any) -> Tracker:
        if descriptor.__name__ != "cell_contents":
            return super().builtin_field(tx, descriptor)
        if (contents := self.get(tx)) is None:
            raise tx.error(ValueError, "Cell is empty")
        return contents

    @override
    def set_builtin_field(self, tx: Tx, descriptor: Any, value: Tracker | None) -> None:
        if descriptor.__name__ != "cell_contents":
            super().set_builtin_field(tx, descriptor, value)
        self.set(tx, value)

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        def fill(name: str) -> None:
            if self.contents is not None:
                codegen.line(f"{name}.cell_contents = {codegen.expression(self.contents)}")

        return codegen.allocate(self, f"{codegen.constant(types.CellType)}()", fill)


def _is_empty(cell: types.CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        reraise_interrupt()
        return True
    return False


# What may be assigned to each field of a new function.
_ASSIGNABLE: dict[str, tuple[type, ...]] = {
    "__name__": (str,),
    "__qualname__": (str,),
    "__doc__": (object,),
    "__module__": (object,),
    "__defaults__": (tuple, types.NoneType),
    "__kwdefaults__": (dict, types.NoneType),
    "__annotations__": (dict,),
    "__annotate__": (types.FunctionType, types.NoneType),
    "__type_params__": (tuple,),
}
_AUDITED = ("__code__", "__defaults__", "__kwdefaults__")


class FunctionTracker(RecordTracker):
    """Guarded by its code and whichever defaults and cells are used, so a fresh closure still matches."""

    _cpython_type = _record_type = types.FunctionType
    _readable = frozenset({*_ASSIGNABLE, "__code__", "__globals__", "__closure__", "__builtins__"})
    _nonvar_fields = RecordTracker._nonvar_fields | {"assigned"}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.assigned: dict[str, None] = {}

    def code(self, tx: Tx) -> types.CodeType:
        code: types.CodeType = self.field(tx, "__code__").realize().value
        return code

    @override
    def field(self, tx: Tx, name: str) -> Tracker:
        if name in self.fields:
            return self.fields[name]
        if self.source is not None:
            if name == "__annotations__" and getattr(self.value, "__annotate__", None) is not None:
                raise self.no_model(name)  # reading it would evaluate the annotations
            return self.fields.setdefault(
                name, tx.build(getattr(self.value, name), AttrSource(self.source, name))
            )
        if name == "__annotations__":
            if not self.fields.get("__annotate__", tx.constant(None)).is_constant_none():
                raise self.no_model(name)
            self.assigned[name] = None
            return self.fields.setdefault(name, tx.wrap({}))
        code = self.code(tx)
        fresh = types.FunctionType(code, {}, None, None, tuple(types.CellType() for _ in code.co_freevars))
        return self.fields.setdefault(
            name, tx.constant(None if name == "__closure__" else getattr(fresh, name))
        )

    @override
    def builtin_field(self, tx: Tx, descriptor: Any) -> Tracker:
        if descriptor.__name__ in _AUDITED:
            require_no_audit_hooks(tx, descriptor.__name__)
        return super().builtin_field(tx, descriptor)

    @override
    def set_builtin_field(self, tx: Tx, descriptor: Any, value: Tracker | None) -> None:
        name = descriptor.__name__
        if name in _AUDITED:
            require_no_audit_hooks(tx, name)
        if self.source or value is None or not issubclass(value.python_type(), _ASSIGNABLE.get(name, ())):
            raise self.no_model(f"{name} = ...")
        tx.side_effects.mutation(self)
        self.assign(name, value)

    def assign(self, name: str, value: Tracker) -> None:
        # Assigning either of these two attributes resets the other.
        if name in ("__annotations__", "__annotate__"):
            for other in ("__annotations__", "__annotate__"):
                self.fields.pop(other, None)
                self.assigned.pop(other, None)
        self.fields[name] = value
        if name != "__closure__":
            self.assigned[name] = None

    @override
    def invoke(self, tx: Tx, args: Args, kwargs: Kwargs) -> Tracker:
        return tx.inline(self, args, kwargs)

    @override
    def describe_for(self, tx: Tx, instance: Tracker | None, owner: Tracker) -> Tracker:
        return self if instance is None else MethodTracker.new(__func__=self, __self__=instance)

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        def fill(variable: str) -> None:
            for name in self.assigned:
                codegen.line(f"{variable}.{name} = {codegen.expression(self.fields[name])}")
            self.fill_attributes(codegen, variable)

        parts = self.read_fields(codegen.tx, "__code__", "__globals__", "__closure__")
        code, namespace, closure = map(codegen.expression, parts)
        allocation = f"{codegen.constant(types.FunctionType)}({code}, {namespace}, None, None, {closure})"
        return codegen.allocate(self, allocation, fill)


class MethodTracker(RecordTracker):
    """A callable bound to its first argument: a Python method, or a method written in C."""

    _cpython_type = _record_type = types.MethodType
    _readable = frozenset({"__func__", "__self__"})

    @override
    def invoke(self, tx: Tx, args: Args, kwargs: Kwargs) -> Tracker:
        return self.field(tx, "__func__").call_function(tx, [self.field(tx, "__self__"), *args], kwargs)

    @override
    def describe_for(self, tx: Tx, instance: Tracker | None, owner: Tracker) -> Tracker:
        return self

    @override
    def builtin_field(self, tx: Tx, descriptor: Any) -> Tracker:
        if descriptor.__name__ in ("__doc__", "__name__"):
            return self.field(tx, "__func__").var_getattr(tx, descriptor.__name__)
        return super().builtin_field(tx, descriptor)

    @override
    def missing_attribute(self, tx: Tx, name: str) -> Tracker:
        if self._type is types.MethodType:
            return self.field(tx, "__func__").var_getattr(tx, name)
        return super().missing_attribute(tx, name)

    @override
    def call_builtin_method(self, tx: Tx, owner: type, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        if name not in COMPARISON_DUNDERS or len(args) != 1 or kwargs:
            return super().call_builtin_method(tx, owner, name, args, kwargs)
        other = args[0].realize()
        if other.python_type() is not self._type or name not in ("__eq__", "__ne__"):
            return tx.constant(NotImplemented)
        if not isinstance(other, MethodTracker):
            raise self.no_model(name)
        functions = operations.binary_op(tx, "==", self.field(tx, "__func__"), other.field(tx, "__func__"))
        receivers = self.field(tx, "__self__"), other.field(tx, "__self__")
        is_equal = operations.is_true(tx, functions) and operations.is_identical(tx, *receivers)
        return tx.constant(is_equal == (name == "__eq__"))

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        function, receiver = map(codegen.expression, self.read_fields(codegen.tx, "__func__", "__self__"))
        if self._type is types.MethodType:
            return f"{codegen.constant(types.MethodType)}({function}, {receiver})"
        descriptor = self.fields["__func__"].value
        if type(descriptor) is types.ClassMethodDescriptorType:
            return f"{function}.__get__(None, {receiver})"
        if self.fields["__self__"].python_type() is types.NoneType:
            return f"getattr(None, {descriptor.__name__!r})"
        return f"{function}.__get__({receiver}, type({receiver}))"  # without the type, CPython may crash


class BuiltinTracker(OpaqueTracker):
    """A function written in C, or any callable with a model."""

    _cpython_type = types.BuiltinFunctionType
    _covers_subclasses = True

    @classmethod
    @override
    def from_value(cls, tx: Tx, value: Any, source: Source) -> Any:
        receiver = value.__self__ if isinstance(value, types.BuiltinFunctionType) else None
        if is_one_of(type(receiver), list, dict, set, str) and model_of(value) is None:
            return cls._bound(tx, value, source)
        if model_of(value) is not None or issubclass(type(receiver), type | types.ModuleType):
            tx.guard(source, GuardKind.IDENTITY, Pin(value, keep_alive=True))
        return super().from_value(tx, value, source)

    @staticmethod
    def _bound(tx: Tx, value: Any, source: Source) -> Tracker:
        """Such as `append = items.append`."""
        tx.guard(AttrSource(source, "__name__"), GuardKind.VALUE, value.__name__)
        receiver = tx.build(value.__self__, AttrSource(source, "__self__"))
        descriptor = tx.constant(find_in_class(receiver.python_type(), value.__name__))
        fields = {"__func__": descriptor, "__self__": receiver}
        return MethodTracker(type(value), fields, value=value, source=source)

    @override
    def call_function(self, tx: Tx, args: Args, kwargs: Kwargs) -> Tracker:
        if (model := model_of(self.value)) is not None:
            return model(tx, args, kwargs)
        raise unsupported(BreakKind.UNSUPPORTED_CALL, f"{brief(self.value)}()")

    @override
    def call_builtin_method(self, tx: Tx, owner: type, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        if name == "__call__":
            return self.call_function(tx, args, kwargs)
        if (
            owner is types.BuiltinFunctionType
            and not kwargs
            and isinstance(self.value.__self__, types.ModuleType)
        ):
            if name in ("__hash__", "__repr__") and not args:  # its identity is guarded
                return tx.constant(getattr(owner, name)(self.value))
            if name in COMPARISON_DUNDERS and len(args) == 1:
                is_same = name in ("__eq__", "__ne__") and operations.is_identical(tx, self, args[0])
                return tx.constant(name == "__eq__" if is_same else NotImplemented)
        return super().call_builtin_method(tx, owner, name, args, kwargs)

    @override
    def builtin_field(self, tx: Tx, descriptor: Any) -> Tracker:
        if descriptor.__name__ in ("__name__", "__doc__"):
            return self.existing_field(tx, descriptor)
        return super().builtin_field(tx, descriptor)

    @override
    def shadow(self, tx: Tx) -> Any:
        return tx.bridge.stand_in(self)


_PLACEHOLDER_TYPE = getattr(functools, "_PlaceholderType", None)  # new in 3.14


class PartialTracker(RecordTracker):
    _cpython_type = _record_type = functools.partial
    _readable = frozenset({"func", "args", "keywords"})

    @override
    def invoke(self, tx: Tx, args: Args, kwargs: Kwargs) -> Tracker:
        leading = self.field(tx, "args").unpack_var_sequence(tx)
        if any(arg.python_type() is _PLACEHOLDER_TYPE for arg in leading if not arg.unwrap().is_proxy()):
            raise self.no_model("<placeholder>")
        stored = {key.shadow(tx): value for key, value in self.field(tx, "keywords").contents()}  # type: ignore[attr-defined]
        return self.field(tx, "func").call_function(tx, [*leading, *args], {**stored, **kwargs})

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        if self._namespace is not None and self._namespace.contents():
            raise Unbuildable(self)
        fields = self.read_fields(codegen.tx, "func", "args", "keywords")
        name = codegen.allocate(self, f"{codegen.constant(functools.partial)}(id)")
        # Calling `partial` would copy the keywords, and this doesn't.
        codegen.line(f"{name}.__setstate__(({codegen.expressions(fields)}None))")
        return name


def _make_partial(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    if not args or not operations.has_special(tx, args[0], "__call__") or isinstance(args[0], PartialTracker):
        raise unsupported(BreakKind.UNSUPPORTED_CALL, "partial() with this first argument")
    return PartialTracker.new(func=args[0], args=tx.wrap(tuple(args[1:])), keywords=tx.wrap(dict(kwargs)))


add_model(_make_partial, functools.partial)


@models(types.MethodType)
def _make_method(tx: Tx, function: Tracker, receiver: Tracker) -> Tracker:
    if receiver.is_constant_none() or not operations.has_special(tx, function, "__call__"):
        raise unsupported(BreakKind.UNSUPPORTED_CALL, "MethodType() with these arguments")
    return MethodTracker.new(__func__=function, __self__=receiver)
