"""The operations on objects: attributes, operators, displays, unpacking and calls."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any

from frametools.bytecode.operations import CallShape
from frametools.tracer.handlers.variables import cell_at
from frametools.tracer.interpreter import Tracer, handles
from frametools.tracer.regions.scopes import raise_in_graph
from frametools.tracer.state.frame import Outcome, TracedFrame
from frametools.trackers import ClassTracker, DictTracker, FunctionTracker, ObservedException, SliceTracker
from frametools.trackers.core import Args, BreakKind, Kwargs, Tracker, operations, unsupported

handles("load_attr")(lambda tx, frame, name: frame.push(frame.pop().var_getattr(tx, name)))
handles("store_attr")(lambda tx, frame, name: frame.pop().var_setattr(tx, name, frame.pop()))
handles("delete_attr")(lambda tx, frame, name: frame.pop().var_setattr(tx, name, None))
handles("unary")(lambda tx, frame, symbol: frame.push(operations.unary_op(tx, symbol, frame.pop())))
handles("binary")(lambda tx, frame, symbol: frame.push(operations.binary_op(tx, symbol, *frame.pop_many(2))))
handles("return")(lambda tx, frame, _: Outcome(frame.pop()))


@handles("store_item")
def _store_item(tx: Tracer, frame: TracedFrame, _: None) -> None:
    value, container, key = frame.pop_many(3)
    operations.set_item(tx, container, key, value)


@handles("delete_item")
def _delete_item(tx: Tracer, frame: TracedFrame, _: None) -> None:
    container, key = frame.pop_many(2)
    operations.set_item(tx, container, key, None)


@handles("convert")
def _convert(tx: Tracer, frame: TracedFrame, builtin: Any) -> None:
    value = frame.pop()
    frame.push(
        operations.truth(tx, value)
        if builtin is bool
        else tx.constant(builtin).call_function(tx, [value], {})
    )


@handles("format")
def _format(tx: Tracer, frame: TracedFrame, has_spec: bool) -> None:
    frame.push(operations.apply(tx, format, *frame.pop_many(2 if has_spec else 1)))


@handles("other")
def _other(tx: Tracer, frame: TracedFrame, details: tuple[str, int, int]) -> None:
    raise unsupported(
        BreakKind.UNSUPPORTED_SYNTAX, details[0].removeprefix("INTRINSIC_").replace("_", " ").lower()
    )


# Displays


def _build_dict(tx: Tracer, items: list[Tracker]) -> Tracker:
    result = tx.wrap({})
    for key, value in zip(items[::2], items[1::2], strict=True):
        result.mp_ass_subscript_impl(tx, key, value)
    return result


def _build_set(tx: Tracer, items: list[Tracker]) -> Tracker:
    result = tx.wrap(set())
    for item in items:
        operations.call_method(tx, result, "add", item)
    return result


def _build_string(tx: Tracer, parts: list[Tracker]) -> Tracker:
    if any(part.is_proxy() for part in parts) and all(part.python_type() is str for part in parts):
        return functools.reduce(lambda left, right: operations.binary_op(tx, "+", left, right), parts)
    return tx.native("".join, [tx.wrap(parts)])


_BUILDERS: dict[type, Callable[[Tracer, list[Tracker]], Tracker]] = {
    tuple: lambda tx, items: tx.wrap(tuple(items)),
    list: lambda tx, items: tx.wrap(items),
    slice: lambda tx, items: SliceTracker(items if len(items) == 3 else [*items, tx.constant(None)]),
    dict: _build_dict,
    set: _build_set,
    str: _build_string,
}
handles("build")(lambda tx, frame, arg: frame.push(_BUILDERS[arg[0]](tx, frame.pop_many(arg[1]))))


@handles("build_keyed_dict")
def _build_keyed_dict(tx: Tracer, frame: TracedFrame, count: int) -> None:
    pairs = zip(frame.pop().unpack_var_sequence(tx), frame.pop_many(count), strict=True)
    frame.push(_build_dict(tx, list(itertools.chain(*pairs))))


@handles("extend")
def _extend(tx: Tracer, frame: TracedFrame, arg: tuple[str, int]) -> None:
    method, depth = arg
    values = frame.pop_many(2 if method == "__setitem__" else 1)
    if method == "extend" and not operations.is_iterable(tx, values[0]):
        tx.native(lambda value: [*value], values)  # raises, with CPython's own message
    operations.call_method(tx, frame.peek(depth), method, *values)


def _mapping_items(tx: Tracer, mapping: Tracker) -> Any:
    mapping = mapping.realize()
    if isinstance(mapping, DictTracker) and mapping.special_owner(tx, "__iter__") is dict:
        return mapping.contents()
    try:
        keys = list(operations.iterate(tx, operations.call_method(tx, mapping, "keys")))
        return [(key, operations.get_item(tx, mapping, key)) for key in keys]
    except ObservedException:
        # CPython rewords some of these errors.
        raise unsupported(BreakKind.UNSUPPORTED_SYNTAX, "** that fails") from None


@handles("merge_dict", "merge_keywords")
def _merge(tx: Tracer, frame: TracedFrame, depth: int) -> None:
    items, target = _mapping_items(tx, frame.pop()), frame.peek(depth)
    are_keywords = frame.instruction.ops[0].name == "merge_keywords"
    for key, value in items:
        if are_keywords and operations.is_true(tx, target.sq_contains(tx, key)):
            raise unsupported(BreakKind.UNSUPPORTED_SYNTAX, "a keyword argument that is given twice")
        target.mp_ass_subscript_impl(tx, key, value)


@handles("unpack")
def _unpack(tx: Tracer, frame: TracedFrame, counts: tuple[int, int | None]) -> None:
    before, after = counts
    value = frame.pop()
    if not value.is_proxy() and not operations.is_iterable(tx, value):
        tx.native(_unpacker(before, after), [value])  # raises CPython's own error
    items = list(itertools.islice(operations.iterate(tx, value), before + 1 if after is None else None))
    fits = len(items) == before if after is None else len(items) >= before + after
    if not fits:
        # Some versions say how many items a list, tuple or dict had.
        is_sized = any(value.python_type() is kind for kind in (list, tuple, dict))
        size = operations.unary_op(tx, "len", value).shadow(tx) if is_sized else len(items)
        tx.bridge.run(_unpacker(before, after), [None] * size if is_sized else iter(range(size)))
    if after is not None:
        items[before : len(items) - after] = [tx.wrap(items[before : len(items) - after])]
    frame.push(*reversed(items))


def _unpacker(before: int, after: int | None) -> Callable[[Any], None]:
    """A function that holds the real unpacking statement, so that it fails with CPython's own message."""
    targets = "_, " * before + ("" if after is None else "*_, " + "_, " * after)
    namespace: dict[str, Any] = {}
    exec(f"def unpack(value): ({targets}) = value", namespace)
    unpack: Callable[[Any], None] = namespace["unpack"]
    return unpack


# Functions and calls


@handles("make_function")
def _make_function(tx: Tracer, frame: TracedFrame, _: None) -> None:
    module = frame.globals.get(tx, "__name__") or tx.constant(None)
    scopes = {"__globals__": frame.global_scope, "__builtins__": frame.builtin_scope}
    frame.push(FunctionTracker.new(__code__=frame.pop(), __module__=module, **scopes))


@handles("set_function_attribute")
def _set_function_attribute(tx: Tracer, frame: TracedFrame, name: str) -> None:
    value, function = frame.pop_many(2)
    assert isinstance(function, FunctionTracker)
    function.assign(
        name, _build_dict(tx, value.unpack_var_sequence(tx)) if name == "__annotations__" else value
    )
    frame.push(function)


@handles("call")
def _call(tx: Tracer, frame: TracedFrame, shape: CallShape) -> None:
    names = frame.pop().as_python_constant() if shape.names is None else shape.names
    callee, *args = frame.pop_many(2 + shape.argc)
    frame.callee = callee.realize()
    split = len(args) - len(names)
    following = frame.lowered.instructions[frame.offset].ops
    if not names and following and following[0] == ("raise", 1):
        raise_in_graph(tx, callee, args)
    frame.push(_invoke(tx, frame, callee, args[:split], dict(zip(names, args[split:], strict=True))))


@handles("call_unpacked")
def _call_unpacked(tx: Tracer, frame: TracedFrame, entries: int) -> None:
    callee, positional, *keywords = frame.pop_many(entries)
    pairs = _mapping_items(tx, keywords[0]) if keywords else []
    if not operations.is_iterable(tx, positional) or any(key.python_type() is not str for key, _ in pairs):
        raise unsupported(
            BreakKind.UNSUPPORTED_SYNTAX, "a call with * of a non-iterable, or a keyword that isn't a string"
        )
    args = list(operations.iterate(tx, positional))
    frame.callee = callee.realize()
    frame.push(_invoke(tx, frame, callee, args, {key.shadow(tx): value for key, value in pairs}))


def _invoke(tx: Tracer, frame: TracedFrame, callee: Tracker, args: Args, kwargs: Kwargs) -> Tracker:
    callee = callee.realize()
    if isinstance(callee, ClassTracker) and callee.real is super and not args and not kwargs:
        args = _implicit_super_arguments(tx, frame)
    return callee.call_function(tx, args, kwargs)


def _implicit_super_arguments(tx: Tracer, frame: TracedFrame) -> list[Tracker]:
    code, names = frame.code, frame.lowered.slot_names
    if not code.co_argcount or not code.co_flags & inspect.CO_OPTIMIZED:
        raise tx.error(RuntimeError, "super(): no arguments")
    first = frame.slots[0]
    if first is not None and names[0] in code.co_cellvars:
        first = cell_at(frame, 0).get(tx)
    if first is None:
        raise tx.error(RuntimeError, "super(): arg[0] deleted")
    if "__class__" not in code.co_freevars:
        raise tx.error(RuntimeError, "super(): __class__ cell not found")
    slot = len(names) - len(code.co_freevars) + code.co_freevars.index("__class__")
    if (cls := cell_at(frame, slot).get(tx)) is None:
        raise tx.error(RuntimeError, "super(): empty __class__ cell")
    return [cls, first]


@handles("load_super_attr")
def _load_super_attr(tx: Tracer, frame: TracedFrame, arg: tuple[str, bool]) -> None:
    name, is_explicit = arg
    callee, *args = frame.pop_many(3)
    frame.push(_invoke(tx, frame, callee, args if is_explicit else [], {}).var_getattr(tx, name))
