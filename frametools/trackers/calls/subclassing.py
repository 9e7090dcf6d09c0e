"""`isinstance`, `issubclass` and abstract base classes."""

from __future__ import annotations

import abc
import sys
import types

from frametools.frames.classes import is_fixed_type
from frametools.guards import DerivedSource, GuardKind
from frametools.guards.values import find_in_class, is_atom
from frametools.trackers.calls.class_statement import NewClassTracker
from frametools.trackers.core import BreakKind, Tracker, Tx, operations, unsupported
from frametools.trackers.core.models import add_model, models
from frametools.trackers.core.mutation import TOP_SCOPE, now
from frametools.trackers.values.classes import ClassTracker
from frametools.trackers.values.descriptors import PropertyTracker, WrapperTracker
from frametools.trackers.values.objects import ObjectTracker
from frametools.trackers.values.sequences import TupleTracker


def _check(tx: Tx, dunder: str, value: Tracker, classes: Tracker) -> bool:
    classes = classes.realize()
    if dunder == "__instancecheck__" and tx.class_of(value.python_type()) is classes:
        return True
    if classes.python_type() is types.UnionType and isinstance(classes, ObjectTracker):
        classes = classes.builtin_field(tx, vars(types.UnionType)["__args__"]).realize()
    if isinstance(classes, TupleTracker):
        return any(_check(tx, dunder, value, each) for each in classes.contents())
    # Each of these two calls raises CPython's own error.
    function = isinstance if dunder == "__instancecheck__" else issubclass
    if is_atom(classes.value):
        tx.bridge.run(function, int, None)
    elif function is issubclass and is_atom(value.realize().value) and classes.python_type() is type:
        tx.bridge.run(function, None, int)
    if not operations.has_special(tx, classes, dunder):
        # Anything with a `__bases__` counts as a class, and CPython reads only attributes to find out.
        return bool(tx.native(function, [value, classes]).as_python_constant())
    return operations.is_true(tx, classes.call_special(tx, dunder, [value], {}))


models(isinstance)(lambda tx, value, classes: tx.constant(_check(tx, "__instancecheck__", value, classes)))
models(issubclass)(lambda tx, value, classes: tx.constant(_check(tx, "__subclasscheck__", value, classes)))


@models(abc._abc_subclasscheck)  # type: ignore[attr-defined]
def _abstract_subclass(tx: Tx, base: Tracker, cls: Tracker) -> Tracker:
    """An abstract class keeps its answers until any class is registered, so the cache token guards them."""
    base, cls = base.realize(), cls.realize()
    if not (isinstance(base, ClassTracker) and isinstance(cls, ClassTracker)):
        raise unsupported(BreakKind.UNSUPPORTED_CALL, "an abstract class's check of this value")
    hook, _ = base.find(tx, "__subclasshook__")
    is_standard = hook is not None and (hook.is_fixed or hook.real.__module__ in _STANDARD_ABSTRACT_MODULES)
    if not is_standard or tx.side_effects.is_modified(cls):
        raise unsupported(BreakKind.UNSUPPORTED_CALL, f"{base.name(tx)}.__subclasshook__()")
    tx.guard(
        DerivedSource("abc.get_cache_token()", abc.get_cache_token, ()),
        GuardKind.VALUE,
        abc.get_cache_token(),
    )
    if cls.source is not None and base.source is not None:
        if not _is_cached(base.real, cls.real) and _filling_may_be_noticed(base.real, cls.real):
            raise unsupported(BreakKind.UNSUPPORTED_CALL, f"the first check of a class by {base.name(tx)}")
        return tx.constant(tx.bridge.run(abc.ABCMeta.__subclasscheck__, base.real, cls.real))
    verdict = base.call_method(tx, "__subclasshook__", [cls], {})
    if verdict.python_type() is bool:
        return verdict
    # It may still count as a subclass, through a class that is registered with `base` or derives from it.
    if not cls.is_subclass(tx, base):
        raise unsupported(BreakKind.UNSUPPORTED_CALL, "an abstract class's check that involves a new class")
    return tx.constant(True)


_STANDARD_ABSTRACT_MODULES = ("collections.abc", "_collections_abc", "contextlib", "os")
_HARMLESS_MODULES = {*sys.stdlib_module_names, "typing_extensions"}
_get_dump = abc._get_dump  # type: ignore[attr-defined]


def _is_cached(base: type, cls: type) -> bool:
    _, known, unrelated, version = _get_dump(base)
    cached = [*known, *unrelated] if version == abc.get_cache_token() else known
    return any(reference() is cls for reference in cached)


def _filling_may_be_noticed(base: type, cls: type) -> bool:
    """An abstract class asks those that derive from it or are registered, whose hooks may be the program's.

    And it keeps an answer although the class changes later, so it must not be asked in a region, which the
    program may never run.
    """
    if now.scope != TOP_SCOPE and not is_fixed_type(cls) and not type.__subclasscheck__(base, cls):
        return True
    pending, seen = [base], set()
    while pending:
        each = pending.pop()
        if each is None or id(each) in seen:
            continue
        seen.add(id(each))
        check = find_in_class(type(each), "__subclasscheck__")
        if check is vars(type)["__subclasscheck__"]:
            continue
        hooks = check, getattr(find_in_class(each, "__subclasshook__"), "__func__", None)
        modules = [hook.__module__ for hook in hooks if type(hook) is types.FunctionType]
        if any(str(module).partition(".")[0] not in _HARMLESS_MODULES for module in modules):
            return True
        if issubclass(type(each), abc.ABCMeta):
            pending += [*type.__subclasses__(each), *(reference() for reference in _get_dump(each)[0])]
    return False


@models(abc._abc_instancecheck)  # type: ignore[attr-defined]
def _abstract_instance(tx: Tx, base: Tracker, value: Tracker) -> Tracker:
    cls = tx.class_of(value.python_type())
    if cls.find(tx, "__class__")[0] is not tx.class_of(object):
        raise value.no_model("__class__")
    return base.call_method(tx, "__subclasscheck__", [cls], {})


@models(abc._abc_init)  # type: ignore[attr-defined]
def _make_abstract(tx: Tx, cls: Tracker) -> Tracker:
    if not isinstance(cls, NewClassTracker) or cls.member(tx, "__abc_tpflags__") is not None:
        raise unsupported(BreakKind.UNSUPPORTED_CALL, "ABCMeta's set-up of this class")
    candidates = [(name.value, member) for name, member in cls.namespace(tx).contents()]
    for base in cls.var_getattr(tx, "__bases__").unpack_var_sequence(tx):
        assert isinstance(base, ClassTracker)
        inherited = None if base.is_fixed else base.member(tx, "__abstractmethods__")
        names = () if inherited is None else inherited.guard_as_python_constant()
        for name in names:
            candidates.append((name, operations.optional_attribute(tx, cls, name)))
    cls.make_abstract(tx, frozenset(name for name, member in candidates if _is_abstract(tx, member)))
    return tx.constant(None)


def _is_abstract(tx: Tx, member: Tracker | None) -> bool:
    if member is None or is_atom(member.value):
        return False
    # A subclass of `property` or the like may define `__isabstractmethod__` itself.
    is_exact = is_fixed_type(member.python_type())
    if is_exact and isinstance(member, PropertyTracker):
        return any(_is_abstract(tx, member.field(tx, name)) for name in ("fget", "fset", "fdel"))
    if is_exact and isinstance(member, WrapperTracker):
        return _is_abstract(tx, member.field(tx, "__func__"))
    mark = operations.optional_attribute(tx, member, "__isabstractmethod__")
    return mark is not None and operations.is_true(tx, mark)


add_model(lambda tx, real, args, kwargs: tx.constant(NotImplemented), vars(object)["__subclasshook__"])
