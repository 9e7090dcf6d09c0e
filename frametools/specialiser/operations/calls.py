"""Finds out what is being called: a function, a method, a class, a cached function or a builtin."""

from __future__ import annotations

import functools
import inspect
import random
import types
from collections.abc import Sequence
from typing import Any

from frametools.bytecode.operations import CallShape
from frametools.machine.ir.model import I32
from frametools.machine.rules.numbers.table import check_arguments
from frametools.machine.rules.objects.references import length_of, tuple_item
from frametools.machine.values import Unsupported
from frametools.native.layouts import FREE_THREADED, objects
from frametools.native.layouts.memory import objects as live_objects
from frametools.native.layouts.memory import word_at
from frametools.specialiser import holding
from frametools.specialiser.assumptions import ABSENT
from frametools.specialiser.items import NONE, UNKNOWN, Hold, Item, Lender, Ref, VirtualKind, constant_of
from frametools.specialiser.narrowing import as_constant, choose, comparable, kind_of, seen, settled
from frametools.specialiser.observing import is_comprehension
from frametools.specialiser.operations import access, containers
from frametools.specialiser.operations.callees import identify, profile_for
from frametools.specialiser.operations.frames import call_function
from frametools.specialiser.operations.table import BUILTINS, BuiltinRule, key_of, operation
from frametools.specialiser.profiles import Sighting
from frametools.specialiser.state import CallEnding
from frametools.specialiser.writer import PathWriter

_CACHED = type(functools.cache(len))
_BOUND_BUILTINS = (types.BuiltinFunctionType, *types.BuiltinFunctionType.__subclasses__())


@operation("call")
def _call(w: PathWriter, shape: CallShape) -> None:
    operands = shape.argc + (3 if shape.names is None else 2)
    lower, upper, *args = w.operands(operands)
    names = constant_of(args.pop()) if shape.names is None else shape.names
    if lower is not None and upper is not None:
        args.insert(0, upper)
    callee = lower or upper
    if (method := holding.body_of(w, callee, VirtualKind.METHOD)) is not None:
        _share_sightings(w, *method.fields, operands=operands)
    elif isinstance(callee, Ref) and (lower is None or upper is None):
        _see_as_bound(w, callee, operands)
    call(w, callee, args, names, operands)


@operation("merge_keywords")
def _merge_keywords(w: PathWriter, _: int) -> None:
    _require_no_keywords(w, w.frame.stack[-1])
    holding.give(w, 1)


def _require_no_keywords(w: PathWriter, keywords: Any) -> None:
    if kind_of(w, keywords) is not dict:
        raise Unsupported("its keywords are in no plain dict")
    w.require(w.b.eq(length_of(w.b, keywords.address), 0))


@operation("call_unpacked")
def _call_unpacked(w: PathWriter, operands: int) -> None:
    """As in a decorator. Versions differ in when they drop the operands, so variables have to keep them."""
    lower, upper, given, *keywords = w.operands(operands)
    callee, body = lower or upper, holding.body_of(w, given, VirtualKind.TUPLE)
    if not _is_in_a_variable(w, given) or kind_of(w, given) is not tuple:
        raise Unsupported("its arguments are no tuple in a variable")
    if (method := holding.body_of(w, callee, VirtualKind.METHOD)) is not None:
        is_kept = _is_in_a_variable(w, method.fields[1])
    else:
        kind = kind_of(w, callee)
        is_kept = kind is types.FunctionType or issubclass(kind, type) or _is_in_a_variable(w, callee)
    if not is_kept:
        raise Unsupported("it is called with a star, on an object that is in no variable")
    for each in filter(None, keywords):
        _require_no_keywords(w, each)
    if body is not None:
        args = [*map(holding.lent, body.fields)]
    else:
        count = _arguments_wanted(w, callee)
        w.require(w.b.eq(length_of(w.b, given.address), count))
        args = [Ref(tuple_item(w.b, given.address, index), Hold.HEAP) for index in range(count)]
    call(w, callee, args, (), operands)


def _is_in_a_variable(w: PathWriter, item: Any) -> bool:
    if isinstance(item, Ref):
        return item.hold is Hold.KEPT or type(item.hold) is Lender
    return any(item is each for each in w.frame.slots)


def _arguments_wanted(w: PathWriter, callee: Any) -> int:
    """A guess at the length of a tuple that it is called with."""
    if (method := holding.body_of(w, callee, VirtualKind.METHOD)) is not None:
        return _arguments_wanted(w, method.fields[0]) - 1
    if issubclass(kind := kind_of(w, callee), type):
        return _arguments_wanted(w, containers.python_method(w, as_constant(w, callee), "__init__")) - 1
    code = identify(w, callee)[0].code if kind is types.FunctionType else None
    if code is None or code.co_flags & inspect.CO_VARARGS:
        raise Unsupported("the number of its arguments isn't known")
    return code.co_argcount


def _share_sightings(w: PathWriter, function: Item, owner: Item, *, operands: int) -> None:
    """The interpreter had a method's function in one of two entries, bound or not."""
    sightings = [
        each for depth in (operands, operands - 1) for each in w.frame.profile.seen(w.frame.offset, depth)
    ]
    codes = [
        Sighting(types.FunctionType, each.detail) for each in sightings if type(each.detail) is types.CodeType
    ]
    if isinstance(function, Ref):
        w.sightings[function.address] = tuple(codes)
    is_unbound = any(each.kind is types.MethodDescriptorType for each in sightings)
    if isinstance(owner, Ref) and is_unbound:
        w.sightings.setdefault(owner.address, w.frame.profile.seen(w.frame.offset, operands - 1))


def _see_as_bound(w: PathWriter, callee: Ref, operands: int) -> None:
    """A general form binds a method, where the interpreter had its function and its object apart."""
    lower, upper = (w.frame.profile.seen(w.frame.offset, depth) for depth in (operands, operands - 1))
    if lower and upper:
        codes = [each.detail for each in (*lower, *upper) if type(each.detail) is types.CodeType]
        w.sightings[callee.address] = tuple(Sighting(types.MethodType, code) for code in codes)


def call(w: PathWriter, callee: Any, args: list[Any], names: Sequence[str], operands: int) -> None:
    b = w.b
    if (method := holding.body_of(w, callee, VirtualKind.METHOD)) is not None:
        function, owner = map(holding.lent, method.fields)
        if (rule := BUILTINS.get(key_of(constant_of(function)))) is not None:
            return _call_builtin(w, rule, [owner, *args], names, operands, is_checked=True)
        return call(w, function, [owner, *args], names, operands)
    known = constant_of(callee)
    if known is not UNKNOWN and (rule := BUILTINS.get(key_of(known))) is not None:
        is_bound = type(known) in _BOUND_BUILTINS and type(rule.function) is types.MethodDescriptorType
        return _call_builtin(
            w, rule, [w.constant(known.__self__), *args] if is_bound else args, names, operands
        )
    if type(known) is types.MethodType:
        return call(w, w.constant(known.__func__), [w.constant(known.__self__), *args], names, operands)
    if known is UNKNOWN and any(each.kind is types.BuiltinFunctionType for each in seen(w, callee)):
        return _call_some_builtin(w, callee, args, names, operands)
    kind = kind_of(w, callee)
    if kind is types.FunctionType:
        call_function(w, callee, args, operands, names)
    elif kind is types.MethodType:
        function, owner = (_part_of(w, callee, at) for at in (objects.METHOD_FUNCTION, objects.METHOD_SELF))
        w.sightings[function.address] = tuple(
            Sighting(types.FunctionType, each.detail) for each in seen(w, callee)
        )
        w.require(b.eq(b.read(function.address, objects.TYPE, "type"), id(types.FunctionType)))
        call_function(w, function, [owner, *args], operands, names)
    elif issubclass(kind, type):
        cls = as_constant(w, callee)
        if id(cls) in BUILTINS:
            call(w, w.constant(cls), args, names, operands)
        else:
            _construct(w, cls, args, names, operands)
    elif kind is _CACHED and not names:
        _call_cached(w, callee, args, operands)
    elif kind in _BOUND_BUILTINS or kind is types.MethodDescriptorType:
        raise Unsupported(f"{getattr(known, '__qualname__', 'the builtin')} has no fast form")
    else:
        call_function(w, containers.python_method(w, kind, "__call__"), [callee, *args], operands, names)


def _part_of(w: PathWriter, callee: Ref, offset: int) -> Ref:
    """It keeps its address when the operation starts again, so that a type that is ruled out stays so."""
    if (key := ("part", callee.address, offset)) not in w.state.known:
        w.state.known[key] = w.b.read(callee.address, offset, "method")
    return Ref(w.state.known[key], Hold.HEAP)


def _call_builtin(
    w: PathWriter,
    rule: BuiltinRule,
    args: list[Any],
    names: Sequence[str],
    operands: int,
    is_checked: bool = False,
) -> None:
    """It `is_checked` if the first argument is known to be of a method's class."""
    name = rule.function.__qualname__
    if w.instruction.ops[-1].name == "call_unpacked":  # Some rules expect their arguments on the stack.
        raise Unsupported(f"{name} has no fast form with a star")
    positional, keywords = (
        args[: len(args) - len(names)],
        dict(zip(names, args[len(args) - len(names) :], strict=True)),
    )
    check_arguments(rule.write, name, w, *positional, **keywords)
    is_a_method = type(rule.function) in (types.MethodDescriptorType, types.WrapperDescriptorType)
    if (
        is_a_method
        and not is_checked
        and not (positional and issubclass(kind_of(w, args[0]), rule.function.__objclass__))
    ):
        raise Unsupported(f"{name} is given another class")
    w.taking = operands
    if (result := rule.write(w, *positional, **keywords)) is not None:
        holding.give(w, operands, result)


def _call_some_builtin(
    w: PathWriter, callee: Ref, args: list[Any], names: Sequence[str], operands: int
) -> None:
    """For one that is in a variable, as after `append = items.append`."""
    b, sightings = w.b, seen(w, callee)
    if not all(each.kind is types.BuiltinFunctionType and each.detail in BUILTINS for each in sightings):
        raise Unsupported("the builtin has no fast form")
    kind = b.read(callee.address, objects.TYPE, "type")
    w.require(b.any(b.eq(kind, id(each)) for each in _BOUND_BUILTINS))
    found = b.read(callee.address, objects.BUILTIN_DEFINITION, "definition")
    rule = BUILTINS[
        choose(w, callee.address, [each.detail for each in sightings], lambda each: b.eq(found, each))
    ]
    if type(rule.function) is types.MethodDescriptorType:
        owner, cls = _part_of(w, callee, objects.BUILTIN_SELF), rule.function.__objclass__
        w.sightings[owner.address] = (Sighting(random.Random if cls is random.Random.__base__ else cls),)
        args = [owner, *args]
    _call_builtin(w, rule, args, names, operands)


def _construct(w: PathWriter, cls: type, args: list[Any], names: Sequence[str], operands: int) -> None:
    if w.lookup(type(comparable(cls)), "__call__") is not vars(type)["__call__"]:
        raise Unsupported("its metaclass has a say")
    new, start = w.lookup(cls, "__new__"), w.lookup(cls, "__init__")
    is_named_tuple = (
        type(new) is staticmethod and str(new.__func__.__globals__.get("__name__")).startswith("namedtuple_")
        if type(getattr(new, "__func__", None)) is types.FunctionType
        else False
    )
    if is_named_tuple and start is object.__init__:
        return call_function(w, w.constant(new.__func__), [w.constant(cls), *args], operands, names)
    is_plain = all(base is object or not base.__flags__ & objects.IS_IMMUTABLE for base in cls.__mro__)
    if new is not vars(object)["__new__"] or not is_plain or cls is object or inspect.isabstract(cls):
        raise Unsupported(f"making this {cls.__name__} has no fast form")
    if w.lookup(cls, "__del__") is not ABSENT or not holding.may_be_virtual(w):
        raise Unsupported(f"{cls.__name__} has a finalizer")
    if start is object.__init__ and not args:
        return holding.give(w, operands, holding.virtual(w, VirtualKind.INSTANCE, [], (cls, (), ())))
    method = containers.python_method(w, cls, "__init__")
    args = [settled(w, each) for each in args]  # before the instance is in the heap, as this may fork
    instance = holding.virtual(w, VirtualKind.INSTANCE, [], (cls, (), ()))
    call_function(w, method, [instance, *args], operands, names, CallEnding.CONSTRUCT, [instance])


def _call_cached(w: PathWriter, cached: Ref, args: list[Any], operands: int) -> None:
    """For `functools.cache`. Its key is the tuple of the arguments, or one `int` or `str` as it is."""
    b = w.b
    if FREE_THREADED or not args:
        raise Unsupported("the cache has a lock")
    w.require(b.eq(b.read(cached.address, objects.CACHE_CALL, "cache"), _UNBOUNDED))
    w.require(b.eq(b.read(cached.address, objects.CACHE_IS_TYPED, "cache", I32), 0))
    args = [holding.lent(settled(w, each)) for each in args]
    is_bare = len(args) == 1 and kind_of(w, args[0]) in (int, str)
    results, function = (_part_of(w, cached, at) for at in (objects.CACHE_RESULTS, objects.CACHE_FUNCTION))
    if cached.constant is not UNKNOWN:
        function = w.constant(w.assumptions.field(cached.constant, objects.CACHE_FUNCTION, _function_behind))  # type: ignore[assignment]
    else:
        w.sightings[function.address] = tuple(
            Sighting(types.FunctionType, each.detail) for each in seen(w, cached)
        )
    if kind_of(w, function) is not types.FunctionType:
        raise Unsupported("what is cached is no Python function")
    identify(w, function)
    key = args[0] if is_bare else holding.virtual(w, VirtualKind.TUPLE, args)
    is_empty, address = containers.look_up(w, results, key)

    def count(offset: int) -> None:
        b.write(cached.address, offset, "cache", b.add(b.read(cached.address, offset, "cache"), 1))

    def hit() -> None:
        count(objects.CACHE_HITS)
        w.begin_writing()
        w.frame.stack.append(key)
        holding.give(w, operands + 1, access.found(w, address))

    def note_miss() -> None:
        count(objects.CACHE_MISSES)
        w.begin_writing()

    w.fork(b.not_(is_empty), hit)
    call_function(
        w, function, args, operands, (), CallEnding.CACHED, [results, w.state.made.get(key, key)], note_miss
    )


def _function_behind(cached: Any) -> Any:
    return live_objects[(id(cached) + objects.CACHE_FUNCTION) // 8]


_UNBOUNDED = word_at(id(_sample := functools.cache(len)) + objects.CACHE_CALL)


@operation("make_function")
def _make_function(w: PathWriter, _: None) -> None:
    """A comprehension or a lambda is mostly called at once, and so needn't be made."""
    code, frame = constant_of(w.frame.stack[-1]), w.frame
    if not (is_comprehension(code) or code.co_name == "<lambda>") or not holding.may_be_virtual(w):
        raise Unsupported("it makes a function")
    profile = profile_for(w, code)
    if profile.globals is not frame.profile.globals:
        raise Unsupported("its code has been seen with other globals")
    holding.give(w, 1, holding.virtual(w, VirtualKind.FUNCTION, [NONE], profile))


@operation("set_function_attribute")
def _set_function_attribute(w: PathWriter, name: str) -> None:
    closure, function = w.operands(2)
    if name != "__closure__" or holding.body_of(w, function, VirtualKind.FUNCTION) is None:
        raise Unsupported("it makes a function")
    holding.take(w, 2)
    holding.change(w, function, fields=(closure,))
    w.frame.stack.append(function)
