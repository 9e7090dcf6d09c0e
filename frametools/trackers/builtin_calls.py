"""Models of builtin functions and constructors."""

from __future__ import annotations

import abc
import builtins
import cmath
import collections
import functools
import itertools
import math
import operator
import traceback
import types
import typing
from typing import Any

from frametools.graph import Node
from frametools.guards import DerivedSource, GuardKind
from frametools.guards.values import brief, is_atom, type_dict, type_flags, type_mro
from frametools.trackers import operations, trees
from frametools.trackers.base import VariableTracker
from frametools.trackers.bridge import is_payload
from frametools.trackers.classes import ClassTracker
from frametools.trackers.containers import ContainerTracker, Feed
from frametools.trackers.exceptions import ExceptionTracker, TracebackTracker
from frametools.trackers.failures import unsupported
from frametools.trackers.instances import InstanceTracker, ScalarTracker, check_codecs, payload_base
from frametools.trackers.iterators import (
    ITERTOOLS,
    DynamicRangeTracker,
    RangeIteratorTracker,
    RangeTracker,
    SliceTracker,
)
from frametools.trackers.meta import tracker_class_for
from frametools.trackers.models import add_model, models
from frametools.trackers.objects import ObjectTracker
from frametools.trackers.protocol import Args, Kwargs, Tx
from frametools.trackers.sequences import TupleTracker
from frametools.trackers.table import BINARY, COMPARISONS, INPLACE, UNARY

Tracker = VariableTracker
_ABSTRACT = 1 << 20
_PLAIN_BASES = (types.SimpleNamespace, typing.Generic)


# Pure functions, which run for real on shadows.


def _pure(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    return operations.intercepted(tx, real, args, kwargs) or tx.native(real, args, kwargs)


def _convert(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    check_codecs(args[1:], kwargs)
    result = _pure(tx, real, args, kwargs)
    if real is bytes and not tx.bridge.is_faithful:
        raise unsupported("unsupported call", "bytes() of a value that may be a buffer")
    return result


add_model(_convert, str, bytes)
add_model(_pure, ascii, bin, chr, format, hex, oct, ord, pow, round, sorted, bool, int, float, complex)
add_model(_pure, map, filter, *ITERTOOLS, functools.reduce, str.maketrans, bytes.maketrans)
add_model(
    _pure, operator.attrgetter, operator.itemgetter, operator.concat, operator.countOf, operator.indexOf
)
add_model(_pure, operator.length_hint)
add_model(_pure, *(f for m in (math, cmath) for name, f in vars(m).items() if callable(f) and name[0] != "_"))

# Operators as functions.
for _symbol, _op in (BINARY | INPLACE | COMPARISONS).items():
    models(_op.function)(lambda tx, a, b, *, symbol=_symbol: operations.binary_op(tx, symbol, a, b))
for _symbol in ("-", "+", "~", "abs", "index", "len", "repr"):
    models(UNARY[_symbol].function)(lambda tx, a, *, symbol=_symbol: operations.unary_op(tx, symbol, a))
models(operator.abs)(lambda tx, a: operations.unary_op(tx, "abs", a))
models(operator.inv)(lambda tx, a: operations.unary_op(tx, "~", a))
models(operator.not_)(lambda tx, a: operations.unary_op(tx, "not", a))
models(operator.truth)(operations.truth)
models(operator.contains)(operations.contains)
models(operator.getitem)(operations.get_item)
models(operator.is_)(lambda tx, a, b: tx.constant(operations.is_identical(tx, a, b)))
models(operator.is_not)(lambda tx, a, b: tx.constant(not operations.is_identical(tx, a, b)))
models(callable)(lambda tx, a: tx.constant(tx.class_of(a.python_type()).lookup(tx, "__call__") is not None))


@models(operator.setitem)
def _setitem(tx: Tx, container: Tracker, key: Tracker, value: Tracker | None) -> Tracker:
    operations.set_item(tx, container, key, value)
    return tx.constant(None)


models(operator.delitem)(lambda tx, container, key: _setitem(tx, container, key, None))


# Attributes.


def _name(tx: Tx, name: Tracker) -> str:
    if name.python_type() is not str:
        if not issubclass(name.python_type(), str):
            tx.native(getattr, [tx.constant(None), name])  # raises
        raise unsupported("unsupported call", "an attribute name of a subclass of str")
    return str(name.shadow(tx))


@models(getattr)
def _getattr(tx: Tx, value: Tracker, name: Tracker, default: Tracker | None = None) -> Tracker:
    if default is None:
        return value.var_getattr(tx, _name(tx, name))
    return operations.optional_attribute(tx, value, _name(tx, name)) or default


@models(setattr)
def _setattr(tx: Tx, value: Tracker, name: Tracker, new: Tracker | None) -> Tracker:
    value.var_setattr(tx, _name(tx, name), new)
    return tx.constant(None)


models(delattr)(lambda tx, value, name: _setattr(tx, value, name, None))
models(hasattr)(lambda tx, value, name: value.call_obj_hasattr(tx, _name(tx, name)))


@models(vars)
def _vars(tx: Tx, value: Tracker | None = None) -> Tracker:
    if value is None:
        raise unsupported("unsupported call", "vars()")
    if (namespace := operations.optional_attribute(tx, value, "__dict__")) is None:
        raise tx.error(TypeError, "vars() argument must have __dict__ attribute")
    return namespace


@models(hash)
def _hash(tx: Tx, value: Tracker) -> Tracker:
    result, is_fake = value.hash_impl(tx)
    if is_fake:
        raise unsupported("address-dependent value", f"hash() of a {value.python_type_name()}")
    return tx.constant(result)


# Classes and instances.


def _check(tx: Tx, dunder: str, value: Tracker, classes: Tracker) -> bool:
    classes = classes.realize()
    if dunder == "__instancecheck__" and tx.class_of(value.python_type()) is classes:
        return True
    if classes.python_type() is types.UnionType and isinstance(classes, ObjectTracker):
        classes = classes.builtin_field(tx, vars(types.UnionType)["__args__"]).realize()
    if isinstance(classes, TupleTracker):
        return any(_check(tx, dunder, value, each) for each in classes.contents())
    if is_atom(classes.value) or (
        dunder == "__subclasscheck__" and is_atom(value.value) and classes.python_type() is type
    ):
        function = isinstance if dunder == "__instancecheck__" else issubclass
        tx.bridge.run(function, *((int, None) if is_atom(classes.value) else (None, int)))  # raises
    if not operations.has_special(tx, classes, dunder):
        raise classes.no_model(dunder)
    return operations.is_true(tx, classes.call_special(tx, dunder, [value], {}))


models(isinstance)(lambda tx, value, classes: tx.constant(_check(tx, "__instancecheck__", value, classes)))
models(issubclass)(lambda tx, value, classes: tx.constant(_check(tx, "__subclasscheck__", value, classes)))


@models(abc._abc_subclasscheck)  # type: ignore[attr-defined]
def _abstract_subclass(tx: Tx, base: Tracker, cls: Tracker) -> Tracker:
    """An abstract class caches its answers until another class is registered anywhere."""
    base, cls = base.realize(), cls.realize()
    if not (isinstance(base, ClassTracker) and isinstance(cls, ClassTracker)) or base.source is None:
        raise unsupported("unsupported call", "an abstract class's check of this value")
    hook, _ = base.find(tx, "__subclasshook__")
    is_standard = hook is not None and (hook.is_fixed or hook.real.__module__ in _STANDARD_ABSTRACT_MODULES)
    if not is_standard or tx.side_effects.is_modified(cls):
        raise unsupported("unsupported call", f"{base.name(tx)}.__subclasshook__()")
    tx.guard(
        DerivedSource("abc.get_cache_token()", abc.get_cache_token, ()),
        GuardKind.VALUE,
        abc.get_cache_token(),
    )
    if cls.source is None and not cls.is_subclass(tx, base):
        raise unsupported("unsupported call", "an abstract class's check of a new class")
    return tx.constant(cls.source is None or abc.ABCMeta.__subclasscheck__(base.real, cls.real))  # type: ignore[arg-type]


_STANDARD_ABSTRACT_MODULES = ("collections.abc", "_collections_abc", "contextlib", "os")


@models(abc._abc_instancecheck)  # type: ignore[attr-defined]
def _abstract_instance(tx: Tx, base: Tracker, value: Tracker) -> Tracker:
    cls = tx.class_of(value.python_type())
    if cls.find(tx, "__class__")[0] is not tx.class_of(object):
        raise value.no_model("__class__")
    return base.call_method(tx, "__subclasscheck__", [cls], {})


def _allocate(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    """`base.__new__(cls, ...)`, for each builtin whose instances we can make."""
    base, cls, args = real.__self__, args[0].realize() if args else None, args[1:]
    if not isinstance(cls, ClassTracker) or not cls.is_subclass(tx, tx.class_of(base)):
        raise unsupported("unsupported call", f"{brief(base)}.__new__() of another class")
    if cls.lookup(tx, "__del__") is not None:
        raise unsupported("finalizer", f"{cls.name(tx)}.__del__")
    native = next(each for each in type_mro(cls.real) if type(type_dict(each).get("__new__")) is type(real))
    if any(
        each.is_fixed and not is_payload(each.real) and each.real not in _PLAIN_BASES for each in cls.mro(tx)
    ):
        raise unsupported("unsupported call", f"{cls.name(tx)}(), whose base is written in C")
    is_exception = issubclass(base, BaseException)
    if (native is not base and not is_exception) or not (
        is_payload(native) or native is types.SimpleNamespace
    ):
        raise unsupported("unsupported call", f"{brief(base)}.__new__({cls.name(tx)})")
    if base in (object, types.SimpleNamespace):
        owners = [cls.find(tx, name)[0] for name in ("__new__", "__init__")]
        has_excess = (args or kwargs) and (
            owners[0] is not tx.class_of(base) or owners[1] is tx.class_of(object)
        )
        if type_flags(cls.real) & _ABSTRACT:
            raise unsupported("unsupported call", f"the abstract class {cls.name(tx)}")
        if has_excess and base is object:
            tx.bridge.run(object.__new__, cls.stand_in_type(tx), *args, **kwargs)  # raises
        return InstanceTracker.new(tx, cls.real)
    if base is tuple and len(args) == 1 and not kwargs:
        is_same = cls.real is tuple and args[0].python_type() is tuple
        return args[0] if is_same else TupleTracker.new(tx, cls.real, list(operations.iterate(tx, args[0])))
    tracker_class = tracker_class_for(payload_base(cls.real))
    if issubclass(tracker_class, ContainerTracker) and not tracker_class._is_immutable:
        args, kwargs = [], {}  # they are for __init__
    check_codecs(args[1:] if base in (str, bytes) else [], {})
    shadows, keywords = (
        [arg.shadow(tx) for arg in args],
        {key: value.shadow(tx) for key, value in kwargs.items()},
    )
    made = tx.bridge.run(real, cls.stand_in_type(tx), *shadows, **keywords)
    if is_exception:
        error = ExceptionTracker(tx, tx.class_of(type(made)).real, made)
        error.history.append((real, args, kwargs))
        return error
    if cls.is_fixed:
        return tx.wrap(made)
    if issubclass(tracker_class, ContainerTracker):
        return tracker_class.from_shadow(tx, made, cls.real)
    return ScalarTracker.new(tx, cls.real, made)


_ALLOCATED = [*vars(builtins).values(), collections.deque, types.SimpleNamespace]
add_model(
    _allocate,
    *(vars(cls)["__new__"] for cls in _ALLOCATED if isinstance(cls, type) and "__new__" in vars(cls)
      and (is_payload(cls) or cls is types.SimpleNamespace)),
)  # fmt: skip


def _class_method(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    """A pure class method of a builtin, called on that very builtin."""
    cls = args[0].realize()
    if not (
        isinstance(cls, ClassTracker) and is_payload(cls.real) and issubclass(cls.real, real.__objclass__)
    ):
        raise unsupported("unsupported call", f"{real.__name__}() on a subclass")
    return tx.native(real.__get__(None, cls.real), args[1:], kwargs)


add_model(
    _class_method, vars(dict)["fromkeys"], vars(collections.OrderedDict)["fromkeys"], vars(int)["from_bytes"]
)
add_model(_class_method, *(vars(cls)["fromhex"] for cls in (float, bytes, bytearray)))


# Iteration.


@models(iter)
def _iter(tx: Tx, value: Tracker, sentinel: Tracker | None = None) -> Tracker:
    return operations.get_iter(tx, value) if sentinel is None else tx.native(iter, [value, sentinel])


@models(next)
def _next(tx: Tx, iterator: Tracker, default: Tracker | None = None) -> Tracker:
    if not operations.has_special(tx, iterator, "__next__"):
        raise tx.error(TypeError, f"'{iterator.type_name(tx)}' object is not an iterator")
    return iterator.next_variable(tx) if default is None else iterator.next_or_none(tx) or default


def _pair_up(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    """`zip` and `enumerate` never look at the items."""
    count = len(args) if real is zip else 1
    feeds = [Feed(tx, operations.get_iter(tx, arg)) for arg in args[:count]]
    keywords = {name: value.shadow(tx) for name, value in kwargs.items()}
    return tx.wrap(tx.bridge.run(real, *feeds, *(arg.shadow(tx) for arg in args[count:]), **keywords))


add_model(_pair_up, zip, enumerate)


@models(reversed)
def _reversed(tx: Tx, value: Tracker) -> Tracker:
    if isinstance(value, RangeTracker):
        return RangeIteratorTracker(RangeTracker(value.value[::-1]))
    method = tx.class_of(value.python_type()).lookup(tx, "__reversed__")
    if method is not None and not method.is_constant_none():
        return value.call_special(tx, "__reversed__", [], {})
    if isinstance(value, TupleTracker) and value.is_exact:
        return tx.wrap(reversed(value.load(tx)))
    return tx.native(reversed, [value])


models(any)(
    lambda tx, items: tx.constant(any(operations.is_true(tx, x) for x in operations.iterate(tx, items)))
)
models(all)(
    lambda tx, items: tx.constant(all(operations.is_true(tx, x) for x in operations.iterate(tx, items)))
)


def _reduction(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    """`sum`, `min` and `max`. Over numbers that the graph computes, the whole call becomes a node."""
    is_over_iterable = len(args) == 1 or (real is sum and len(args) == 2)
    if kwargs or not is_over_iterable or args[0].is_proxy() or not operations.is_iterable(tx, args[0]):
        return _pure(tx, real, args, kwargs)
    iterator, items = operations.get_iter(tx, args[0]), []
    while (item := iterator.next_or_none(tx)) is not None:
        items.append(item)
        if not item.is_proxy() and not operations.is_plain(item, int, float, bool):
            # Its methods may have effects, so C code has to take turns with the iterator from here.
            rest = Feed(tx, iterator, lambda each: each.shadow(tx))
            chained = itertools.chain([each.shadow(tx) for each in items], rest)
            return tx.wrap(tx.bridge.run(real, chained, *(arg.shadow(tx) for arg in args[1:])))
    whole = [tx.wrap(items), *args[1:]]
    for each in (*items, *args[1:]):
        if (result := each.intercept(tx, real, whole, {})) is not None:
            return result
    return tx.native(real, whole)


add_model(_reduction, sum, min, max)


@models(range)
def _range(tx: Tx, first: Tracker, stop: Tracker | None = None, step: Tracker | None = None) -> Tracker:
    given = [bound for bound in (first, stop, step) if bound is not None]
    if not any(bound.is_proxy() for bound in given):
        return tx.native(range, given)
    bounds = [tx.constant(0), first] if stop is None else given[:2]
    bounds = [operations.unary_op(tx, "index", bound) for bound in (*bounds, step or tx.constant(1))]
    if bounds[2].is_proxy():
        tx.record(Node("call", range, (0, 0, bounds[2].as_proxy())))  # a step of zero must raise here
    else:
        tx.native(range, [bounds[2]] * 3)
    return DynamicRangeTracker(bounds)


@models(slice)
def _slice(tx: Tx, first: Tracker, stop: Tracker | None = None, step: Tracker | None = None) -> Tracker:
    none = tx.constant(None)
    return SliceTracker([none, first, none] if stop is None else [first, stop, step or none])


# Others.


@models(traceback.clear_frames)
def _clear_frames(tx: Tx, frames: Tracker) -> Tracker:
    if not isinstance(frames, TracebackTracker) and not frames.is_constant_none():
        raise unsupported("unsupported call", "clear_frames() of a real traceback")
    return tx.constant(None)


def _tree_map(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    if len(args) < 2 or not set(kwargs) <= {"is_leaf"}:
        raise unsupported("unsupported call", f"{real.__name__}() with these arguments")
    is_leaf = kwargs.get("is_leaf")
    walk = args[1].call_tree_map if real is trees.tree_map else args[1].call_tree_map_with_path
    return walk(tx, args[0], args[2:], None if is_leaf is None or is_leaf.is_constant_none() else is_leaf)


add_model(_tree_map, trees.tree_map, trees.tree_map_with_path)
