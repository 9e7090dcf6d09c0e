"""Trackers for arrays and NumPy scalars."""

from __future__ import annotations

import itertools
import operator
import types
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from typing_extensions import override

from frametools import payoff
from frametools.arrays import examples, rules
from frametools.arrays.accessors import ArrayIteratorTracker, BoundMethodTracker, FlatTracker
from frametools.arrays.recording import Operation, record
from frametools.arrays.refusals import REFUSED_METHODS, RefusedTracker
from frametools.graph import Certainty, Node
from frametools.graph.operators import INPLACE
from frametools.guards import AttrSource, DerivedSource, GuardKind, PinnedSource, Source
from frametools.guards.values import Pin, is_atom
from frametools.trackers.core import Args, BreakKind, Kwargs, Tracker, Tx, operations, operators, unsupported
from frametools.trackers.core.base import tracker_class_for
from frametools.trackers.values.graph_values import (
    NOT_INPLACE,
    Arguments,
    GraphValueTracker,
    describe_example,
    graph_value,
)

# Attributes that describe a value, and how certain it must be for them to be constants.
_DESCRIPTIONS = dict.fromkeys(("ndim", "itemsize", "dtype", "device"), Certainty.TYPE)
_DESCRIPTIONS |= dict.fromkeys(("shape", "size", "nbytes"), Certainty.SHAPE)
_OPERATORS = [*operators.BINARY.values(), *operators.INPLACE.values(), *operators.COMPARISONS.values()]
_BY_DUNDER = {op.dunder: op.function for op in (*_OPERATORS, *operators.UNARY.values())}
_BY_DUNDER |= {"__getitem__": operator.getitem, "__setitem__": operator.setitem, "__iter__": iter}
_BY_DUNDER |= {"__contains__": operator.contains}
_BY_REFLECTED = {op.reflected: op.function for op in operators.BINARY.values()}
_BINARY = frozenset(op.function for op in _OPERATORS)
_TEXT = (str, repr, format)
# Scalar types whose dtypes compare equal, such as long and long long.
_TWINS = {a for a, b in itertools.permutations(examples.SCALAR_TYPES, 2) if np.dtype(a) == np.dtype(b)}
_item = operator.methodcaller("item")


class NumpyTracker(GraphValueTracker):
    """What arrays and scalars share. If nothing is certain, it may be either, or a Python number."""

    @override
    def intercept(self, tx: Tx, function: Any, args: Args, kwargs: Kwargs) -> Tracker | None:
        if function is iter and len(args) == 1:
            return ArrayIteratorTracker.over(tx, self)
        if function is len:
            return self.length(tx)
        if function not in rules.BUILTINS or (kwargs and function not in (round, sum)):
            return None
        if (function is operator.contains and len(args) == 1) or (function in _TEXT and self.is_array()):
            return None  # print options may name functions of the program's
        given = Arguments(tx, args, kwargs)
        if function in _BINARY and not self._takes_operands(function, given):
            return None  # the other operand may have a method for this
        if _may_give_back_an_argument(function, given):
            return None
        if function in INPLACE and not _may_change(given, given.args[0]):
            function = NOT_INPLACE[function]
        return Operation(tx, "call", function, rules.BUILTINS[function], given).record()

    def _takes_operands(self, function: Any, given: Arguments) -> bool:
        """A list is an array only beside one: `[0] * np.int64(3)` repeats it."""
        examples = given.examples()[0]
        if not any(type(example) in (list, tuple) for example in examples):
            return given.is_complete
        is_array = self.is_array() and self.certainty >= Certainty.TYPE
        return given.is_complete and is_array and not (function in INPLACE and type(examples[0]) is list)

    @override
    def default_slot(self, tx: Tx, dunder: str, *args: Tracker) -> Tracker:
        """Reached by name, from C code, or after `intercept` has passed over an operand."""
        function = _BY_DUNDER.get(dunder) or _BY_REFLECTED.get(dunder)
        operands = [*args, self] if dunder in _BY_REFLECTED else [self, *args]
        if function is None or (function in _TEXT and self.is_array()):
            raise self.no_model(dunder)
        if function in _BINARY:
            given = Arguments(tx, operands, {})
            Operation(tx, "call", function, rules.BUILTINS[function], given)  # may refuse
            is_number = issubclass(args[0].python_type(), int | float | complex | np.generic | np.ndarray)
            if not (self.is_array() and is_number):  # the method alone may decline
                raise self.no_model(dunder)
        if (result := self.intercept(tx, function, operands, {})) is None:
            raise self.no_model(dunder)
        return result

    @override
    def bool_impl(self, tx: Tx) -> Tracker:
        return record(tx, "call", bool, rules.BUILTINS[bool], [self], {})

    def length(self, tx: Tx) -> Tracker:
        if self.certainty is Certainty.NOTHING or not np.ndim(self.example):
            return record(tx, "call", len, rules.BUILTINS[len], [self], {})
        if self.certainty is Certainty.SHAPE:
            return tx.constant(len(self.example))
        node = Node("call", len, (self.node,), quiet=True)
        return self._measure(tx, node, len(self.example), self._source_of_size(0))

    def _source_of_size(self, axis: int) -> Source | None:
        return None if self.source is None else AttrSource(self.source, "shape").item(axis)

    def _measure(self, tx: Tx, node: Node, size: int, formula: Source | None) -> Tracker:
        tx.graph.record(node)
        measure = graph_value(tx, node, size, Certainty.SHAPE, basis=self.shape_basis, formula=formula)
        measure.is_size = True
        return measure

    @override
    def var_getattr(self, tx: Tx, name: str) -> Tracker:
        if name in _DESCRIPTIONS and hasattr(self.example, name):
            return self._describe(tx, name)
        if name in rules.ATTRIBUTES:
            return record(tx, "attribute", name, rules.ATTRIBUTES[name], [self], {})
        if name == "flat" and self.is_array() and self.certainty >= Certainty.TYPE:
            return FlatTracker(self)
        if name == "__class__":
            return tx.class_of(self.python_type())
        if name == "strides" and self.is_array() and self.source is not None:
            tx.guard(AttrSource(self.source, name), GuardKind.METADATA, self.value.strides)
            return tx.constant(self.value.strides)
        if name == "resize":  # The whole call has to be real, with its arguments, and so it breaks here.
            raise unsupported(REFUSED_METHODS[name], f"{self.python_type_name()}.{name}()")
        member = getattr(type(self.example), name, None)
        is_method = type(member) in (types.MethodDescriptorType, types.WrapperDescriptorType)
        if is_method and (self.certainty >= Certainty.TYPE or name in rules.METHODS):
            return BoundMethodTracker(self, name, type(getattr(self.example, name)))
        if member is None and not name.startswith("__") and self.certainty >= Certainty.TYPE:
            raise self._missing(tx, name)
        raise self.no_model(name)

    def _missing(self, tx: Tx, name: str) -> Exception:
        try:
            getattr(self.example, name)
        except AttributeError as error:
            raised = tx.error(AttributeError, *error.args)
            raised.tracker.fields.update(name=tx.constant(name), obj=self)
            return raised
        return self.no_model(name)

    def _describe(self, tx: Tx, name: str) -> Tracker:
        answer = getattr(self.example, name)
        if self.certainty >= _DESCRIPTIONS[name]:
            is_dtype = name == "dtype"  # which is guarded by equality, so its tracker is a new one
            return tracker_class_for(type(answer)).from_shadow(tx, answer) if is_dtype else tx.wrap(answer)
        is_typed = self.certainty is Certainty.TYPE
        if type(answer) is not int and not is_typed:
            raise self.unknown(f"the {name}")
        node = Node("attribute", name, (self.node,), quiet=is_typed)
        if type(answer) is int:
            return self._measure(tx, node, answer, self.attribute_source(name))
        tx.graph.record(node)
        sizes = []
        for axis, size in enumerate(answer):
            item = Node("call", operator.getitem, (node, axis), quiet=True)
            sizes.append(self._measure(tx, item, size, self._source_of_size(axis)))
        return tx.wrap(tuple(sizes))

    @override
    def var_setattr(self, tx: Tx, name: str, value: Tracker | None) -> None:
        if name in ("shape", "dtype", "strides"):
            raise unsupported(BreakKind.ARRAY_CHANGES_SHAPE, f"{self.python_type_name()}.{name} = ...")
        super().var_setattr(tx, name, value)

    @override
    def call_obj_hasattr(self, tx: Tx, name: str) -> Tracker:
        self.python_type()  # breaks if it isn't certain
        try:
            return tx.constant(hasattr(self.example, name))
        except ValueError:  # the mT of a vector
            raise self.no_model(name) from None

    @override
    def call_method(self, tx: Tx, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        if name in rules.METHODS:
            return record(tx, "method", name, rules.METHODS[name], [self, *args], kwargs)
        if name in REFUSED_METHODS:
            raise unsupported(REFUSED_METHODS[name], f"{self.python_type_name()}.{name}()")
        return super().call_method(tx, name, args, kwargs)

    @override
    def unpack_var_sequence(self, tx: Tx) -> list[Tracker]:
        return list(operations.iterate(tx, self))


def _may_give_back_an_argument(function: Any, given: Arguments) -> bool:
    """One that can change, so that it would matter which."""
    if function is sum:
        return any(type(arg) in (list, tuple) for arg in (*given.args[1:], *given.kwargs.values()))
    if function is not min and function is not max:
        return False
    choices: Sequence[Any] = given.args
    if len(choices) == 1:  # It is an iterable, and only the items of a list are known here.
        choices = choices[0] if type(choices[0]) is list else ()
    return any(
        type(arg) in (list, tuple) or (isinstance(arg, Node) and given.values[arg].is_array())
        for arg in choices
    )


def _may_change(given: Arguments, arg: Any) -> bool:
    """Whether an in-place operator may change it, rather than make a new number."""
    if not isinstance(arg, Node):
        return False
    value = given.values[arg]
    return value.is_array() or (value.certainty is Certainty.NOTHING and not value.kinds)


class ArrayTracker(NumpyTracker):
    _cpython_type = np.ndarray
    _covers_subclasses = True

    @classmethod
    @override
    def from_value(cls, tx: Tx, value: Any, source: Source) -> Tracker:
        if type(value) is not np.ndarray:
            return ArraySubclassTracker.from_value(tx, value, source)
        tx.guard(AttrSource(source, "dtype"), GuardKind.METADATA, value.dtype)
        if value.dtype.type in _TWINS:
            tx.guard(
                AttrSource(AttrSource(source, "dtype"), "type"), GuardKind.IDENTITY, Pin(value.dtype.type)
            )
        if not examples.is_supported(value.dtype):
            return ObjectArrayTracker.from_value(tx, value, source)
        shape, strides = AttrSource(source, "shape"), AttrSource(source, "strides")
        certainty = Certainty.TYPE if value.ndim and tx.graph.is_dynamic(shape) else Certainty.SHAPE
        if certainty is Certainty.TYPE:
            tx.guard(AttrSource(source, "ndim"), GuardKind.VALUE, value.ndim)
        else:
            tx.guard(shape, GuardKind.METADATA, value.shape)
            if not tx.graph.is_dynamic(strides):
                tx.guard(strides, GuardKind.METADATA, value.strides)
        if tx.graph.copies_inputs:
            tx.budget.foresee(value.nbytes * payoff.COPYING_A_BYTE / 1e9)
        example = examples.private_copy(value) if tx.graph.copies_inputs else examples.read_only_view(value)
        node = tx.graph.add_input(source, value, describe_example(value, certainty))
        return cls(
            tx, node, example, shape_basis={shape: value.shape}, is_external=True, value=value, source=source
        )

    @override
    def is_array(self) -> bool:
        return True

    @override
    def is_hashable(self) -> bool:
        return False

    @override
    def hash_impl(self, tx: Tx) -> tuple[int, bool]:
        raise self.no_model("__hash__")

    @override
    def is_same_object(self, tx: Tx, other: Tracker) -> bool | None:
        if other.python_type() is np.ndarray and isinstance(other, ArrayTracker):
            has_new = self.source is None or other.source is None
            if has_new and all(each.source is not None or _is_new(each.node) for each in (self, other)):
                return False
        return super().is_same_object(tx, other)


def _is_new(node: Node) -> bool:
    return node.op in ("call", "method") and not node.aliases


def _legacy_printing() -> object:
    """The one print option that changes the text of a scalar."""
    return np.get_printoptions()["legacy"]


_LEGACY_PRINTING = DerivedSource("np.get_printoptions()['legacy']", _legacy_printing, ())


class NumpyScalarTracker(NumpyTracker):
    _cpython_type = examples.SCALAR_TYPES

    @classmethod
    @override
    def from_value(cls, tx: Tx, value: Any, source: Source) -> Self:
        """An input of the graph. If Python needs its value it is guarded, until that keeps changing."""
        number = DerivedSource("{}.item()", _item, (source,))
        can_guard = is_atom(value.item()) and not tx.graph.is_dynamic(number)
        basis: dict[Source, Any] | None = {number: value.item()} if can_guard else None
        node = tx.graph.add_input(source, value, describe_example(value, Certainty.SHAPE))
        basis = {} if isinstance(source, PinnedSource) else basis
        return cls(tx, node, value, basis=basis, value=value, source=source)

    @classmethod
    @override
    def from_shadow(cls, tx: Tx, shadow: Any) -> Tracker:
        if type(shadow) is not np.bool_:  # it was computed, under an errstate that no guard sees
            raise unsupported(BreakKind.UNSUPPORTED_OPERATION, "arithmetic on NumPy scalars inside a builtin")
        return tx.constant(shadow)

    @override
    def shadow(self, tx: Tx) -> Any:
        value = self.guard_as_python_constant()
        tx.bridge.text_settings[_LEGACY_PRINTING] = _legacy_printing()
        return value if type(value) is np.bool_ else tx.bridge.register(value, self)  # there are only two

    @override
    def hash_impl(self, tx: Tx) -> tuple[int, bool]:
        value = self.guard_as_python_constant()
        return hash(value), value != value  # a NaN hashes by its address


class ObjectArrayTracker(RefusedTracker):
    refusal_kind = BreakKind.UNSUPPORTED_DTYPE


class ArraySubclassTracker(RefusedTracker):
    refusal_kind = BreakKind.ARRAY_SUBCLASS
