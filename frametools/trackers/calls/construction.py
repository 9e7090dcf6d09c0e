"""Making instances: `__new__` and the class methods of builtin types."""

from __future__ import annotations

import builtins
import collections
import types
import typing
from typing import Any

from frametools.frames.classes import type_dict, type_flags, type_mro
from frametools.guards import PinnedSource
from frametools.guards.values import brief, is_atom
from frametools.trackers.core import Args, BreakKind, Kwargs, Tracker, Tx, operations, unsupported
from frametools.trackers.core.base import tracker_class_for
from frametools.trackers.core.models import add_model
from frametools.trackers.core.shadows import is_payload
from frametools.trackers.values.classes import ClassTracker
from frametools.trackers.values.containers import ContainerTracker
from frametools.trackers.values.exceptions import ExceptionTracker
from frametools.trackers.values.instances import InstanceTracker, ScalarTracker, check_codecs, payload_base
from frametools.trackers.values.iterators import IteratorTracker
from frametools.trackers.values.sequences import TupleTracker
from frametools.trackers.values.sets import make_frozenset

_ABSTRACT = 1 << 20
_PLAIN_BASES = (types.SimpleNamespace, typing.Generic)


def _can_be_made(cls: type) -> bool:
    return is_payload(cls) or cls is types.SimpleNamespace


def _allocate(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    """`base.__new__(cls, ...)`, for each builtin whose instances we can make."""
    base, cls, args = real.__self__, args[0].realize() if args else None, args[1:]
    if not isinstance(cls, ClassTracker) or not cls.is_subclass(tx, tx.class_of(base)):
        raise unsupported(BreakKind.UNSUPPORTED_CALL, f"{brief(base)}.__new__() of another class")
    if cls.lookup(tx, "__del__") is not None:
        raise unsupported(BreakKind.FINALIZER, f"{cls.name(tx)}.__del__")
    native = next(each for each in type_mro(cls.real) if type(type_dict(each).get("__new__")) is type(real))
    if any(
        each.is_fixed and not is_payload(each.real) and each.real not in _PLAIN_BASES for each in cls.mro(tx)
    ):
        raise unsupported(BreakKind.UNSUPPORTED_CALL, f"{cls.name(tx)}(), whose base is written in C")
    is_exception = issubclass(base, BaseException)
    if (native is not base and not is_exception) or not _can_be_made(native):
        raise unsupported(BreakKind.UNSUPPORTED_CALL, f"{brief(base)}.__new__({cls.name(tx)})")
    if base in (object, types.SimpleNamespace):
        of_new, of_init = (cls.find(tx, name)[0] for name in ("__new__", "__init__"))
        has_excess = (args or kwargs) and (of_new is not tx.class_of(base) or of_init is tx.class_of(object))
        is_abstract = type_flags(cls.real) & _ABSTRACT
        if cls.source is not None:
            # The class's abstract flag can't be guarded, but the attribute that sets it can.
            methods = cls.member(tx, "__abstractmethods__")
            if is_abstract or (methods is not None and operations.is_true(tx, methods)):
                raise unsupported(BreakKind.UNSUPPORTED_CALL, f"the abstract class {cls.name(tx)}")
        if (has_excess or is_abstract) and base is object:
            # This raises CPython's own error.
            tx.bridge.run(object.__new__, cls.stand_in_type(tx), *args, **kwargs)
        return InstanceTracker.new(tx, cls.real)
    if base is tuple and len(args) == 1 and not kwargs and operations.is_only_iterated(tx, args[0]):
        is_same = cls.real is tuple and args[0].python_type() is tuple
        return args[0] if is_same else TupleTracker.new(tx, cls.real, list(operations.iterate(tx, args[0])))
    if base is frozenset and not kwargs:
        return make_frozenset(tx, cls, args)
    tracker_class = tracker_class_for(payload_base(cls.real))
    if issubclass(tracker_class, ContainerTracker) and not tracker_class._is_immutable:
        # A mutable container's `__new__` ignores its arguments, which are meant for `__init__`.
        args, kwargs = [], {}
    if base in (str, bytes):
        check_codecs(args[1:], {})
    shadows = [arg.shadow(tx) for arg in args]
    keywords = {key: value.shadow(tx) for key, value in kwargs.items()}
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


for _cls in (*vars(builtins).values(), collections.deque, types.SimpleNamespace):
    if isinstance(_cls, type) and "__new__" in vars(_cls) and _can_be_made(_cls):
        add_model(_allocate, vars(_cls)["__new__"])


def _allocate_iterator(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    base, cls = tx.class_of(real.__self__), args[0].realize() if args else None
    if not isinstance(cls, ClassTracker) or not cls.is_subclass(tx, base) or cls.lookup(tx, "__del__"):
        raise unsupported(BreakKind.UNSUPPORTED_CALL, f"{base.name(tx)}.__new__() of this class")
    if kwargs and cls.find(tx, "__init__")[0] is not tx.class_of(object):
        # Some builtins ignore keywords in a subclass, and others refuse them.
        raise unsupported(BreakKind.UNSUPPORTED_CALL, f"{cls.name(tx)}() with keywords")
    made = base.call_function(tx, args[1:], kwargs)
    assert isinstance(made, IteratorTracker)
    if cls is not base:
        made.become(cls.real)
    return made


add_model(_allocate_iterator, *(cls.__new__ for cls in (enumerate, zip, map, filter)))


def _class_method(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    """A pure class method of a builtin, called on that very builtin."""
    cls = args[0].realize()
    if not (
        isinstance(cls, ClassTracker) and is_payload(cls.real) and issubclass(cls.real, real.__objclass__)
    ):
        raise unsupported(BreakKind.UNSUPPORTED_CALL, f"{real.__name__}() on a subclass")
    return tx.native(real.__get__(None, cls.real), args[1:], kwargs)


add_model(
    _class_method, vars(dict)["fromkeys"], vars(collections.OrderedDict)["fromkeys"], vars(int)["from_bytes"]
)
add_model(_class_method, *(vars(cls)["fromhex"] for cls in (float, bytes, bytearray)))


def _subscript_class(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    """As in the annotation `list[int]`."""
    return tx.constant(tx.bridge.run(real, *map(_as_annotation, args), **dict.fromkeys(kwargs)))


def _as_annotation(value: Tracker) -> Any:
    value = value.realize()
    if isinstance(value, TupleTracker) and value.is_exact:
        return tuple(map(_as_annotation, value.contents()))
    is_alias = isinstance(value.source, PinnedSource) and isinstance(
        value.value, types.GenericAlias | types.UnionType
    )
    if is_alias or is_atom(value.value) or (isinstance(value, ClassTracker) and value.source is not None):
        return value.guard_as_python_constant() if is_atom(value.value) else value.value
    raise unsupported(BreakKind.UNSUPPORTED_CALL, "a generic class with this argument")


_GENERIC = (list, tuple, dict, set, frozenset, collections.deque, collections.defaultdict)
add_model(_subscript_class, *(vars(cls)["__class_getitem__"] for cls in _GENERIC))
