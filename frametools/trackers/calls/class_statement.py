"""Classes made while tracing."""

from __future__ import annotations

import abc
import builtins
import types
from typing import Any

from typing_extensions import override

from frametools.frames.classes import type_dict, type_flags
from frametools.guards.values import is_atom
from frametools.trackers.core import Args, BreakKind, Codegen, Kwargs, Tracker, Tx, operations, unsupported
from frametools.trackers.core.base import ClassLike
from frametools.trackers.core.effects import Effect
from frametools.trackers.core.failures import ObservedException, Unbuildable
from frametools.trackers.core.models import add_model
from frametools.trackers.core.mutation import AttributeMutationNew
from frametools.trackers.core.settings import require_no_audit_hooks
from frametools.trackers.core.shadows import is_payload
from frametools.trackers.values.classes import ClassTracker
from frametools.trackers.values.descriptors import (
    DescriptorTracker,
    make_super,
)
from frametools.trackers.values.dicts import DictTracker
from frametools.trackers.values.functions import CellTracker, FunctionTracker
from frametools.trackers.values.objects import is_data_descriptor

_BASE_TYPE = 1 << 10
_IMPLICIT = {"__new__": staticmethod, "__init_subclass__": classmethod, "__class_getitem__": classmethod}
_FIXED_AT_CREATION = ("__qualname__", "__slots__")


class NewClassTracker(ClassTracker):
    """A class that the traced code defines.

    `real` is the class of its instances' stand-ins. Making that gets CPython's own method resolution order
    and layout checks.
    """

    _nonvar_fields = ClassTracker._nonvar_fields | {"slot_names"}
    slot_names: Any = None
    is_abstract_base = False

    def make_abstract(self, tx: Tx, methods: frozenset[str]) -> None:
        tx.side_effects.mutation(self)
        self.is_abstract_base = True
        self.real.__abstractmethods__ = methods  # type: ignore[attr-defined]
        self.namespace(tx).put(tx, "__abstractmethods__", tx.wrap(methods))

    @override
    def set_builtin_field(self, tx: Tx, descriptor: Any, value: Tracker | None) -> None:
        name = descriptor.__name__
        require_no_audit_hooks(tx, f"{name} = ...")
        if value is not None and name == "__doc__":
            self.set_own_attribute(tx, name, value)
        elif value is not None and name in ("__name__", "__qualname__") and operations.is_plain(value, str):
            tx.side_effects.mutation(self)
            tx.bridge.run(descriptor.__set__, self.real, value.shadow(tx))
        else:
            super().set_builtin_field(tx, descriptor, value)

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        """Creates it with blank members and assigns them later, so `__set_name__` doesn't run twice."""
        tx = codegen.tx
        if self.find(tx, "__init_subclass__", after=self)[0] is not tx.class_of(object):
            raise Unbuildable(self, "a class whose base has __init_subclass__")
        members = {
            key.value: value for key, value in self.namespace(tx).contents() if not self._is_generated(value)
        }
        if self.is_abstract_base:
            del members["__abstractmethods__"]
        late = [name for name, value in members.items() if not is_atom(value.value) or value.is_proxy()]
        early = {
            name: None if name in late else value.as_python_constant() for name, value in members.items()
        }
        early["__qualname__"] = self.real.__qualname__
        if self.slot_names is not None:
            early["__slots__"] = self.slot_names
        if any(self._is_intercepted(tx, name) for name in late):
            raise Unbuildable(self, "a class with a special attribute that can't be assigned")

        def fill(variable: str) -> None:
            for name in late:
                codegen.line(f"type.__setattr__({variable}, {name!r}, {codegen.expression(members[name])})")
            if self.is_abstract_base:
                codegen.flush()  # `_abc_init` looks at each method, so they must be complete
                codegen.line(f"{codegen.constant(abc._abc_init)}({variable})")  # type: ignore[attr-defined]

        meta = codegen.finished(self.class_tracker(tx))
        bases = codegen.expression(self.builtin_field(tx, vars(type)["__bases__"]))
        namespace = codegen.out.named(early, "members")
        return codegen.allocate(
            self, f"type.__new__({meta}, {self.real.__name__!r}, {bases}, {namespace})", fill
        )

    def _is_intercepted(self, tx: Tx, name: str) -> bool:
        """Whether assigning this attribute would go through code of the metaclass."""
        found = self.class_tracker(tx).lookup(tx, name)
        return found is not None and is_data_descriptor(tx, found)

    def _is_generated(self, member: Tracker) -> bool:
        return type(member) is DescriptorTracker and member.source is None


def _winner(tx: Tx, meta: ClassLike, bases: list[ClassLike]) -> ClassLike:
    """The most derived of the metaclasses, which is the one that Python uses."""
    for candidate in (tx.class_of(base.python_type()) for base in bases):
        if candidate.is_subclass(tx, meta):
            meta = candidate
        elif not meta.is_subclass(tx, candidate):
            raise unsupported(BreakKind.UNSUPPORTED_CALL, "a class whose metaclasses conflict")
    return meta


def _classes(bases: Args) -> list[ClassLike]:
    found = [base.realize() for base in bases]
    classes: list[ClassLike] = [base for base in found if isinstance(base, ClassTracker)]
    if len(classes) != len(found):
        raise unsupported(BreakKind.UNSUPPORTED_CALL, "a base that isn't a class")
    return classes


def _build_class(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    body = args[0].realize() if len(args) >= 2 else None
    if not isinstance(body, FunctionTracker):
        raise unsupported(BreakKind.UNSUPPORTED_CALL, "__build_class__() with these arguments")
    bases, keywords = _classes(args[2:]), dict(kwargs)
    meta = keywords.pop("metaclass", tx.class_of(type)).realize()
    if isinstance(meta, ClassTracker):
        meta = _winner(tx, meta, bases)
    header = [args[1], tx.wrap(tuple(bases))]
    prepare = operations.optional_attribute(tx, meta, "__prepare__")
    namespace = tx.wrap({}) if prepare is None else prepare.call_function(tx, header, keywords)
    if not operations.has_special(tx, namespace, "__getitem__"):
        raise unsupported(BreakKind.UNSUPPORTED_CALL, "__prepare__() that returns no mapping")
    cell = tx.inline(body, [], {}, namespace).realize()
    made = meta.call_function(tx, [*header, namespace], keywords).realize()
    if isinstance(cell, CellTracker) and isinstance(made, ClassTracker) and cell.get(tx) is not made:
        raise unsupported(BreakKind.UNSUPPORTED_CALL, "a metaclass that doesn't pass __classcell__ on")
    return made


def _new_type(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    """`type.__new__`."""
    kinds = [arg.python_type() for arg in args[1:]]
    given = args[3].realize() if len(kinds) == 3 and kinds[:2] == [str, tuple] else None
    if not isinstance(given, DictTracker):
        raise unsupported(BreakKind.UNSUPPORTED_CALL, "type.__new__() with these arguments")
    [meta], bases = _classes(args[:1]), _classes(args[2].unpack_var_sequence(tx))
    members = {key.value: value for key, value in given.contents()}
    is_simple = all(type(name) is str for name in members) and "__module__" in members
    if (
        not is_simple
        or _winner(tx, meta, bases) is not meta
        or meta.find(tx, "mro")[0] is not tx.class_of(type)
    ):
        raise unsupported(BreakKind.UNSUPPORTED_CALL, "type.__new__() with this metaclass or namespace")
    cells = [members.pop(name, None) for name in ("__classcell__", "__classdictcell__")]
    made = _create(tx, meta, args[1].shadow(tx), bases, members)
    for cell, contents in zip(cells, (made, made.namespace(tx)), strict=True):
        if cell is not None:
            cell = cell.realize()
            if not isinstance(cell, CellTracker):
                raise unsupported(BreakKind.UNSUPPORTED_CALL, "a __classcell__ that isn't a cell")
            cell.set(tx, contents)
    _run_hooks(tx, made, kwargs)
    if any(base.source is not None and not base.is_fixed for base in bases):
        # The class is rebuilt even if nothing uses it, because its base's `__subclasses__()` would list it.
        tx.side_effects.add(Effect("{0}", (made,)))
    return made


def _create(
    tx: Tx, meta: ClassLike, name: str, bases: list[ClassLike], members: dict[str, Tracker]
) -> NewClassTracker:
    if any(base.is_fixed and base.real.__module__ == "typing" for base in bases):
        raise unsupported(BreakKind.UNSUPPORTED_CALL, "a generic class")
    if len(bases) > 1 and any(_has_own_layout(each) for base in bases for each in base.mro(tx)):
        raise unsupported(BreakKind.UNSUPPORTED_CALL, "several bases, whose layouts may conflict")
    layout = {key: members[key].guard_as_python_constant() for key in _FIXED_AT_CREATION if key in members}
    if "__slots__" in layout:
        if any(base.source is not None and not base.is_fixed for base in bases):
            raise unsupported(BreakKind.UNSUPPORTED_CALL, "__slots__ in a subclass of an existing class")
        # The stand-in gets the members' names too, so that CPython refuses a slot that clashes with one.
        layout |= {key: None for key in members if not key.startswith("__")}
    members.pop("__qualname__", None)
    stand_ins = [
        base.stand_in_type(tx) if type_flags(base.real) & _BASE_TYPE else base.real for base in bases
    ]
    specials = [(key, value.value is None and value.is_constant_none()) for key, value in members.items()]
    real = tx.bridge.make_type(name, tuple(stand_ins) or (object,), layout, specials)
    made = NewClassTracker(meta.real, real, mutation_type=AttributeMutationNew(meta.source))
    made._stand_in_type = real
    made.slot_names = layout.get("__slots__")
    tx.add_class(real, made)
    for key, wrapper in _IMPLICIT.items():
        if key in members and members[key].python_type() is types.FunctionType:
            members[key] = tx.class_of(wrapper).call_function(tx, [members[key]], {})
    for key, generated in type_dict(real).items():
        if (
            isinstance(generated, types.MemberDescriptorType | types.GetSetDescriptorType)
            and key not in members
        ):
            members[key] = DescriptorTracker(type(generated), value=generated)
    members.setdefault("__doc__", tx.constant(None))
    if "__eq__" in members and "__hash__" not in members:
        members["__hash__"] = tx.constant(None)
        tx.bridge.update_type(real, "__hash__", members["__hash__"])
    namespace = tx.wrap(members)
    assert isinstance(namespace, DictTracker)
    namespace.belong_to(made)
    made._namespace = namespace
    return made


def _has_own_layout(cls: ClassLike) -> bool:
    """Whether instances have fields that those of its stand-in lack."""
    if cls.source is None or is_payload(cls.real):
        return False
    return cls.is_fixed or bool(type_dict(cls.real).get("__slots__"))


def _run_hooks(tx: Tx, made: ClassTracker, kwargs: Kwargs) -> None:
    for name, member in made.namespace(tx).contents():
        if tx.class_of(member.python_type()).lookup(tx, "__set_name__") is not None:
            try:
                member.call_special(tx, "__set_name__", [made, name], {})
            except ObservedException:
                # Versions differ on how they wrap the error.
                raise unsupported(BreakKind.UNSUPPORTED_CALL, "a __set_name__ that raises") from None
    make_super(tx, made, made).call_method(tx, "__init_subclass__", [], kwargs)


def _call_type(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    if len(args) == 1 and not kwargs:
        return tx.class_of(args[0].python_type())
    return tx.class_of(type).instantiate(tx, args, kwargs)


def _init_subclass(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    if len(args) > 1 or kwargs:
        raise unsupported(BreakKind.UNSUPPORTED_CALL, "object.__init_subclass__() with arguments")
    return tx.constant(None)


add_model(_build_class, builtins.__build_class__)
add_model(_new_type, type.__new__)
add_model(_call_type, type)
add_model(_init_subclass, vars(object)["__init_subclass__"])
add_model(lambda tx, real, args, kwargs: tx.wrap({}), vars(type)["__prepare__"])
