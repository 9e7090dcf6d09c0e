"""VariableTracker: what every tracker can be asked, and what it answers by default."""

from __future__ import annotations

import collections
import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

from typing_extensions import TypeIs

from frametools.frames.classes import type_mro, type_name
from frametools.graph import Node
from frametools.guards import AttrSource, DerivedSource, Guard, GuardKind, Source
from frametools.guards.values import MISSING, Pin, Sentinel, brief, is_literal, is_one_of
from frametools.location import SourceLocation
from frametools.trackers.core.break_kinds import BreakKind
from frametools.trackers.core.codegen import Codegen
from frametools.trackers.core.effects import SideEffects
from frametools.trackers.core.failures import (
    AsPythonConstantNotImplementedError,
    ObservedException,
    Unbuildable,
    unsupported,
)
from frametools.trackers.core.metaclass import VariableTrackerMeta, by_type
from frametools.trackers.core.mutation import MutationType, SourceType
from frametools.trackers.core.operators import owner_of
from frametools.trackers.core.protocol import FunctionOf, TxOf
from frametools.trackers.core.slots import Slots
from frametools.trackers.core.trees import TreeMapping

NO_SUCH_SUBOBJ: Any = Sentinel("NO_SUCH_SUBOBJ")
_COLLECTIONS = (list, tuple, set, frozenset, collections.deque, dict)


class VariableTracker(
    Slots["VariableTracker", "Tx"], TreeMapping["VariableTracker", "Tx"], metaclass=VariableTrackerMeta
):
    """Stands for one Python value. Trackers compare by identity.

    A subclass that sets `_cpython_type` is used for values of that type, through `from_value`.
    """

    _cpython_type: ClassVar[type | tuple[type, ...] | None] = None
    _covers_subclasses: ClassVar[bool] = False  # it is also used for subclasses of `_cpython_type`
    # If true, calling it looks in the table of models, so it needs no other tracker.
    _uses_models: ClassVar[bool] = False
    _is_lazy: ClassVar[bool] = False
    _no_implicit_realize: ClassVar[bool] = False  # `isinstance` with this class leaves a lazy tracker lazy
    # The fields in which `visit` doesn't look for other trackers.
    _nonvar_fields: ClassVar[set[str]] = {"value", "source", "mutation_type", "source_location", "name_hint"}

    value: Any = NO_SUCH_SUBOBJ  # the real object, as it was before any effect
    name_hint = ""

    def __init__(
        self,
        *,
        value: Any = NO_SUCH_SUBOBJ,
        source: Source | None = None,
        mutation_type: MutationType | None = None,
        source_location: SourceLocation | None = None,
    ) -> None:
        if value is not NO_SUCH_SUBOBJ:  # Else a subclass may have set it already.
            self.value = value
        self.source = source
        self.mutation_type = mutation_type
        self.source_location = source_location
        if mutation_type is not None:
            self._check_source()

    def _check_source(self) -> None:
        if self.mutation_type is not None and (self.mutation_type.typ is SourceType.New) != (
            self.source is None
        ):
            need = "needs a source" if self.source is None else "can't have a source"
            raise ValueError(f"a tracker with {type(self.mutation_type).__name__} {need}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'' if self.source is None else self.source})"

    # Making and walking trackers

    @staticmethod
    def build(tx: Tx, value: Any, source: Source | None = None, realize: bool = False) -> VariableTracker:
        return tx.build(value, source, realize)

    @classmethod
    def from_value(cls, tx: Tx, value: Any, source: Source) -> VariableTracker:
        """Tracks an existing object, whose exact type is already guarded."""
        factory: Callable[..., VariableTracker] = cls
        takes_value = cls.__init__ is not VariableTracker.__init__
        tracker = factory(value, source=source) if takes_value else factory(source=source)
        tracker.value = value
        return tracker

    @classmethod
    def from_shadow(cls, tx: Tx, shadow: Any) -> VariableTracker:
        """Tracks an object that C code has just made."""
        raise unsupported(BreakKind.UNSUPPORTED_OPERATION, f"a result of type {type_name(type(shadow))}")

    def realize(self) -> VariableTracker:
        return self

    def unwrap(self) -> VariableTracker:
        return self

    def is_realized(self) -> bool:
        return True

    def clone(self, **changes: Any) -> Self:
        """A shallow copy, with its own item lists and mutation marker."""
        if unknown := [name for name in changes if not hasattr(self, name)]:
            raise TypeError(f"{type(self).__name__} has no field {unknown[0]!r}")
        twin = object.__new__(type(self))
        for name, field in vars(self).items():
            is_own = name == "mutation_type" or (name != "value" and type(field) in _COPIED)
            vars(twin)[name] = copy.copy(field) if is_own else field
        vars(twin).update(changes)
        twin._check_source()
        return twin

    @classmethod
    def visit(
        cls,
        fn: Callable[[VariableTracker], object],
        value: Any,
        cache: dict[int, Any] | None = None,
        side_effects: SideEffects | None = None,
    ) -> None:
        """Calls `fn` once on each tracker that `value` leads to. Lazy trackers stay lazy."""
        seen = {} if cache is None else cache
        pending = [value]
        while pending:
            item = pending.pop()
            item = item.unwrap() if is_tracker(item) else item
            if id(item) in seen:
                continue
            if is_tracker(item):
                seen[id(item)] = item
                fn(item)
                item = item.unwrap()  # `fn` may have realised it
                seen[id(item)] = item
                parts = [*item.parts(), *(side_effects.pending_attributes(item) if side_effects else ())]
                pending += reversed(parts)
            elif issubclass(type(item), _COLLECTIONS):
                seen[id(item)] = item
                pending += reversed([*item, *item.values()] if isinstance(item, dict) else [*item])

    def parts(self) -> Iterable[Any]:
        """The fields in which `visit` looks for trackers."""
        return [field for name, field in vars(self).items() if name not in self._nonvar_fields]

    def references(self) -> list[VariableTracker]:
        """The trackers of the objects that this one refers to directly."""
        found, pending = [], list(self.parts())
        while pending:
            part = pending.pop()
            if is_tracker(part):
                found.append(part)
            elif is_one_of(type(part), list, tuple, dict):
                pending += part.values() if type(part) is dict else part
        return found

    def children(self, tx: Tx, limit: int) -> tuple[list[VariableTracker], bool]:
        """For `track`: the trackers of up to `limit` items or attributes, and whether there are more."""
        return [], False

    # Type and constant value

    def python_type(self) -> type:
        if self.source is not None and self.value is not NO_SUCH_SUBOBJ:
            return type(self.value)
        if isinstance(self._cpython_type, type):
            return self._cpython_type
        try:
            return type(self.as_python_constant())
        except NotImplementedError:
            raise NotImplementedError(f"{self!r} has no known type") from None

    def python_type_name(self) -> str:
        try:
            return type_name(self.python_type())
        except NotImplementedError:
            return "<unknown type>"

    def as_python_constant(self) -> Any:
        raise AsPythonConstantNotImplementedError(self)

    def is_python_constant(self) -> bool:
        try:
            self.as_python_constant()
        except NotImplementedError:
            return False
        return True

    def guard_as_python_constant(self) -> Any:
        try:
            return self.as_python_constant()
        except NotImplementedError:
            raise unsupported(BreakKind.NOT_A_CONSTANT, self.debug_repr()) from None

    def is_constant_match(self, *values: Any) -> bool:
        return False

    def is_constant_none(self) -> bool:
        return False

    def is_mutable(self) -> bool:
        return self.mutation_type is not None

    def is_immutable(self) -> bool:
        return not self.is_mutable()

    # Guards, identity and hashing

    def attribute_source(self, name: str) -> Source | None:
        """The source of an attribute that C code serves. What has no source has parts with none."""
        return None if self.source is None else AttrSource(self.source, name)

    def derived_source(self, text: str, function: Callable[[Any], Any]) -> Source | None:
        """The same for `function(value)`, which prints as `text`."""
        return None if self.source is None else DerivedSource(text, function, (self.source,))

    def make_guard(self, kind: GuardKind | Callable[[Source], Guard], expected: Any = None) -> Guard:
        """A guard on this tracker's source. Type, identity and value guards expect the present value."""
        if self.source is None:
            raise NotImplementedError(f"{self!r} has no source to guard")
        if not isinstance(kind, GuardKind):
            return kind(self.source)
        if expected is None and kind in _EXPECTATIONS:
            expected = _EXPECTATIONS[kind](self)
        return Guard(self.source, kind, expected)

    def get_id(self, tx: Tx | None = None) -> int | None:
        """The real object's id. Whoever uses it must add the guard that `get_id_guard_type` names."""
        real = self.get_real_python_backed_value() if self.value is NO_SUCH_SUBOBJ else self.value
        return None if self.source is None or real is NO_SUCH_SUBOBJ else id(real)

    def get_id_guard_type(self) -> GuardKind | None:
        return None if self.source is None else GuardKind.IDENTITY

    def get_real_python_backed_value(self) -> Any:
        if self.source is not None and self.value is not NO_SUCH_SUBOBJ:
            return self.value
        try:
            return self.as_python_constant()
        except NotImplementedError:
            return NO_SUCH_SUBOBJ

    def is_python_equal(self, other: VariableTracker) -> bool:
        raise self.no_model("__eq__")

    def is_same_object(self, tx: Tx, other: VariableTracker) -> bool | None:
        """The result of `self is other`. None leaves the answer to `operations.is_identical`."""
        return None

    def is_none_in_graph(self, tx: Tx, other: VariableTracker) -> VariableTracker | None:
        """`self is other`, if the other is None and only the graph will know whether this is."""
        return None

    def is_hashable(self) -> bool:
        return True

    def hash_impl(self, tx: Tx) -> tuple[int, bool]:
        """The hash, and whether it is fake.

        A fake hash comes from the address of a tracker. It serves for dicts and sets during this trace, but
        the program must never see the number.
        """
        try:
            has_own_hash = owner_of(self.python_type(), "__hash__") is not object
        except NotImplementedError:
            has_own_hash = False
        if has_own_hash:
            raise self.no_model("__hash__")
        return object.__hash__(self), True

    # Attributes and calls

    def const_getattr(self, tx: Tx, name: str) -> Any:
        raise NotImplementedError(f"{self!r} has no constant attribute {name!r}")

    def var_getattr(self, tx: Tx, name: str) -> VariableTracker:
        try:
            value = self.const_getattr(tx, name)
        except NotImplementedError:
            raise self.no_model(name) from None
        if not is_literal(value):
            raise self.no_model(name)
        source = self.attribute_source(name)
        tx.guard(source, GuardKind.VALUE, value)
        return tx.build(value, source, realize=True)

    def var_setattr(self, tx: Tx, name: str, value: VariableTracker | None) -> None:
        """Sets an attribute, or deletes it if `value` is None."""
        raise self.no_model(f"{name} = ...")

    def call_obj_hasattr(self, tx: Tx, name: str) -> VariableTracker:
        raise self.no_model(name)

    def call_function(self, tx: Tx, args: Args, kwargs: Kwargs) -> VariableTracker:
        raise unsupported(BreakKind.UNSUPPORTED_CALL, f"{self.source or self.debug_repr()}()")

    def call_special(self, tx: Tx, name: str, args: Args, kwargs: Kwargs) -> VariableTracker:
        """Calls a dunder as the interpreter does: looked up on the type, not on the instance."""
        if name == "__call__":
            return self.call_function(tx, args, kwargs)
        return self.call_method(tx, name, args, kwargs)

    def intercept(self, tx: Tx, function: Any, args: Args, kwargs: Kwargs) -> VariableTracker | None:
        """Lets an operand take over an operator or a builtin call before Python's dispatch begins.

        That is how `x + 1` becomes a node of the graph. Returning None declines.
        """
        return None

    def shadow(self, tx: Tx) -> Any:
        """A real object that C code can work on in this value's place."""
        return tx.bridge.stand_in(self, faithful=False)

    # Iteration

    def unpack_var_sequence(self, tx: Tx) -> list[VariableTracker]:
        return list(drain(tx, self.tp_iter_impl(tx)))

    def next_variable(self, tx: Tx) -> VariableTracker:
        return self.tp_iternext_impl(tx)

    def next_or_none(self, tx: Tx) -> VariableTracker | None:
        tx.budget.spend()
        try:
            return self.next_variable(tx)
        except ObservedException as raised:
            if not raised.matches(StopIteration):
                raise
        return None

    # The graph

    def as_proxy(self) -> Node:
        raise NotImplementedError(f"{self!r} is not a value in the graph")

    def is_proxy(self) -> bool:
        return self.maybe_node() is not None

    def maybe_node(self) -> Node | None:
        try:
            return self.as_proxy()
        except NotImplementedError:
            return None

    def as_graph_constant(self, tx: Tx) -> Any:
        """The immutable object that a node can take as an argument in its place, or MISSING if none."""
        return MISSING

    def is_array(self) -> bool:
        return False

    def is_dynamic_scalar(self) -> bool:
        return False

    # Reconstruction

    def reconstruct_pycode(self, codegen: Codegen) -> str:
        """An expression for the value. The statements that build it are emitted the first time."""
        return codegen.expression(self)

    def reconstruct(self, codegen: Codegen) -> str:
        """Emits the statements that build a value with no source, and returns an expression for it."""
        if type(self).reconstruct_pycode is not VariableTracker.reconstruct_pycode:
            return self.reconstruct_pycode(codegen)
        if self.is_immutable() and self.is_python_constant():
            return codegen.constant(self.as_python_constant())
        raise Unbuildable(self)

    # Odds and ends

    def is_strict_mode(self, tx: Tx) -> bool:
        return tx.strict

    def get_handler_type_for_dispatch(self) -> type:
        return type(self)

    def debug_repr(self) -> str:
        try:
            value = self.as_python_constant()
        except NotImplementedError:
            return repr(self)
        return brief(value) if type(value) is int else repr(value)

    def note_raised(self, raised: ObservedException) -> None:
        """Is called for each `ObservedException` that is made for this tracker."""

    def release(self) -> None:
        """Drops all its references when the trace is over, so that the program's objects can die."""
        vars(self).clear()

    def set_name_hint(self, name: str) -> None:
        self.name_hint = self.name_hint or name

    def set_source_location(self, source_location: SourceLocation) -> None:
        self.source_location = source_location


class ClassLike(VariableTracker):
    """The interface of `ClassTracker`, which is built on much of `values/` and so can't be named here.

    It is a base class, and not a `Protocol`, because a class is also passed around as an ordinary tracker.
    """

    real: type  # the class itself; for one that was made while tracing, the class of its instances' stand-ins
    is_fixed: bool  # it can never change, like the classes that are written in C

    def name(self, tx: Tx, attribute: str = "__name__") -> str:
        """Its `__name__` or `__qualname__`, under a guard if the class can be renamed."""
        raise NotImplementedError

    def mro(self, tx: Tx) -> list[ClassLike]:
        raise NotImplementedError

    def is_subclass(self, tx: Tx, other: ClassLike) -> bool:
        """Goes by the method resolution order alone: no `__subclasscheck__` is called."""
        raise NotImplementedError

    def member(self, tx: Tx, name: str) -> VariableTracker | None:
        """The entry in this class's own `__dict__`, if there is one."""
        raise NotImplementedError

    def find(self, tx: Tx, name: str, after: VariableTracker | None = None) -> Found:
        """The first class in the method resolution order that defines `name`, and its entry for that name.

        With `after`, the search starts behind that class, as for `super`.
        """
        raise NotImplementedError

    def lookup(self, tx: Tx, name: str) -> VariableTracker | None:
        """The entry that `find` finds. No descriptor is bound."""
        return self.find(tx, name)[1]

    def stand_in_type(self, tx: Tx) -> type:
        """A class with the same name, bases and special methods, so that C code dispatches alike."""
        raise NotImplementedError

    def instantiate(self, tx: Tx, args: Args, kwargs: Kwargs) -> VariableTracker:
        """What `type.__call__` does."""
        raise NotImplementedError


Tracker = VariableTracker  # The class has Dynamo's name, and the code goes by the glossary's.
Found = tuple[ClassLike | None, VariableTracker | None]  # two Nones if no class defines the name
Tx = TxOf[VariableTracker, ClassLike]
FunctionLike = FunctionOf[VariableTracker, ClassLike]
Args = Sequence[VariableTracker]
Kwargs = Mapping[str, VariableTracker]

_COPIED = (list, set, dict, bytearray, collections.deque, collections.OrderedDict, collections.defaultdict)
_EXPECTATIONS: dict[GuardKind, Callable[[VariableTracker], Any]] = {
    GuardKind.TYPE: lambda tracker: Pin(tracker.python_type()),
    GuardKind.IDENTITY: lambda tracker: Pin(tracker.get_real_python_backed_value()),
    GuardKind.VALUE: lambda tracker: tracker.as_python_constant(),
}


def is_tracker(value: object) -> TypeIs[VariableTracker]:
    """Unlike `isinstance`, never asks the value for its `__class__`."""
    return issubclass(type(type(value)), VariableTrackerMeta)


def tracker_class_for(cls: type) -> type[VariableTracker]:
    for base in type_mro(cls):
        if (entry := by_type.get(id(base))) and (base is cls or entry[1]._covers_subclasses):
            return entry[1]
    raise LookupError("no tracker class is registered for object")


def typestr(*objs: Any) -> str:
    """Short names for messages."""
    return " ".join(repr(obj) if is_tracker(obj) else type_name(type(obj)) for obj in objs)


def drain(tx: Tx, iterator: VariableTracker) -> Iterator[VariableTracker]:
    while (item := iterator.next_or_none(tx)) is not None:
        yield item
