"""The operations on the stack, on variables, and on imports."""

from __future__ import annotations

import builtins
import sys
import types

from frametools.tracer.interpreter import Tracer, handles
from frametools.tracer.state.frame import TracedFrame
from frametools.trackers import CellTracker, ObservedException
from frametools.trackers.core import BreakKind, Tracker, operations, unsupported
from frametools.trackers.core.mutation import TOP_SCOPE, now
from frametools.trackers.values.instances import is_loading

_IMPORT = builtins.__import__

handles("const")(lambda tx, frame, value: frame.push(tx.constant(value)))
# With this the test fails and the builtin is called, which does the same as the copy of its loop.
handles("inlined_builtin")(lambda tx, frame, _: frame.push(tx.constant(None)))
handles("null")(lambda tx, frame, _: frame.push(None))
handles("copy")(lambda tx, frame, depth: frame.push(frame.stack[-depth]))


@handles("pop")
def _pop(tx: Tracer, frame: TracedFrame, _: None) -> None:
    frame.stack.pop()


@handles("swap")
def _swap(tx: Tracer, frame: TracedFrame, depth: int) -> None:
    frame.stack[-1], frame.stack[-depth] = frame.stack[-depth], frame.stack[-1]


def _unbound(tx: Tracer, frame: TracedFrame, slot: int) -> Exception:
    name = frame.lowered.slot_names[slot]
    if now.scope != TOP_SCOPE:  # a later pass may find it bound
        return unsupported(BreakKind.DATA_DEPENDENT, f"whether {name} is bound")
    if slot < len(frame.slots) - len(frame.code.co_freevars):
        text = f"cannot access local variable '{name}' where it is not associated with a value"
        return tx.error(UnboundLocalError, text)
    text = f"cannot access free variable '{name}' where it is not associated with a value in enclosing scope"
    return _name_error(tx, name, text)


def _name_error(tx: Tracer, name: str, text: str = "") -> ObservedException:
    return ObservedException(tx.wrap(NameError(text or f"name '{name}' is not defined", name=name)))


@handles("load_fast")
def _load_fast(tx: Tracer, frame: TracedFrame, slot: int) -> None:
    if frame.slots[slot] is None:
        raise _unbound(tx, frame, slot)
    frame.push(frame.slots[slot])


@handles("store_fast")
def _store_fast(tx: Tracer, frame: TracedFrame, slot: int) -> None:
    value = frame.slots[slot] = frame.stack.pop()
    if value is not None:
        value.set_name_hint(frame.lowered.slot_names[slot])


@handles("delete_fast")
def _delete_fast(tx: Tracer, frame: TracedFrame, slot: int) -> None:
    if frame.slots[slot] is None:
        raise _unbound(tx, frame, slot)
    frame.slots[slot] = None


@handles("save_fast")
def _save_fast(tx: Tracer, frame: TracedFrame, slot: int) -> None:
    frame.push(frame.slots[slot])
    frame.slots[slot] = None


@handles("make_cell")
def _make_cell(tx: Tracer, frame: TracedFrame, slot: int) -> None:
    frame.slots[slot] = CellTracker.new(frame.slots[slot])


def cell_at(frame: TracedFrame, slot: int) -> CellTracker:
    held = frame.slots[slot]
    cell = None if held is None else held.realize()
    assert isinstance(cell, CellTracker)
    return cell


@handles("load_cell")
def _load_cell(tx: Tracer, frame: TracedFrame, slot: int) -> None:
    if (value := cell_at(frame, slot).get(tx)) is None:
        raise _unbound(tx, frame, slot)
    frame.push(value)


@handles("store_cell")
def _store_cell(tx: Tracer, frame: TracedFrame, slot: int) -> None:
    frame.peek().set_name_hint(frame.lowered.slot_names[slot])
    cell_at(frame, slot).set(tx, frame.pop())


@handles("delete_cell")
def _delete_cell(tx: Tracer, frame: TracedFrame, slot: int) -> None:
    if cell_at(frame, slot).get(tx) is None:
        raise _unbound(tx, frame, slot)
    cell_at(frame, slot).set(tx, None)


@handles("load_global")
def _load_global(tx: Tracer, frame: TracedFrame, name: str) -> None:
    if (value := frame.globals.get(tx, name)) is None:
        return _load_builtin(tx, frame, name)
    frame.push(value)


@handles("load_builtin")
def _load_builtin(tx: Tracer, frame: TracedFrame, name: str) -> None:
    if (value := frame.builtins.get(tx, name)) is None:
        raise _name_error(tx, name)
    frame.push(value)


handles("store_global")(lambda tx, frame, name: frame.globals.put(tx, name, frame.pop()))


@handles("delete_global")
def _delete_global(tx: Tracer, frame: TracedFrame, name: str) -> None:
    if frame.globals.get(tx, name) is None:
        raise _name_error(tx, name)
    frame.globals.put(tx, name, None)


# A class body's namespace, which may be any mapping.


def _namespace(frame: TracedFrame) -> Tracker:
    assert frame.namespace is not None
    return frame.namespace


def _look_in(tx: Tracer, mapping: Tracker, name: str) -> Tracker | None:
    try:
        return operations.get_item(tx, mapping, tx.constant(name))
    except ObservedException as raised:
        if not raised.matches(KeyError):
            raise
    return None


handles("load_namespace")(lambda tx, frame, _: frame.push(_namespace(frame)))
handles("store_name")(
    lambda tx, frame, name: operations.set_item(tx, _namespace(frame), tx.constant(name), frame.pop())
)


@handles("load_name")
def _load_name(tx: Tracer, frame: TracedFrame, name: str) -> None:
    frame.push(_namespace(frame))
    _load_namespace_or_global(tx, frame, name)


@handles("load_namespace_or_global")
def _load_namespace_or_global(tx: Tracer, frame: TracedFrame, name: str) -> None:
    if (value := _look_in(tx, frame.pop(), name)) is None:
        return _load_global(tx, frame, name)
    frame.push(value)


@handles("load_namespace_or_cell")
def _load_namespace_or_cell(tx: Tracer, frame: TracedFrame, slot: int) -> None:
    if (value := _look_in(tx, frame.pop(), frame.lowered.slot_names[slot])) is None:
        return _load_cell(tx, frame, slot)
    frame.push(value)


@handles("delete_name")
def _delete_name(tx: Tracer, frame: TracedFrame, name: str) -> None:
    try:
        return operations.set_item(tx, _namespace(frame), tx.constant(name), None)
    except ObservedException:
        pass
    raise _name_error(tx, name)


@handles("setup_annotations")
def _setup_annotations(tx: Tracer, frame: TracedFrame, _: None) -> None:
    if _look_in(tx, _namespace(frame), "__annotations__") is None:
        operations.set_item(tx, _namespace(frame), tx.constant("__annotations__"), tx.wrap({}))


# Imports of modules that are loaded already.


def _loaded(tx: Tracer, name: str) -> Tracker:
    module = _look_in(tx, tx.constant(sys).var_getattr(tx, "modules"), name)
    is_module = module is not None and module.python_type() is types.ModuleType
    if module and is_module and not is_loading(tx, operations.optional_attribute(tx, module, "__spec__")):
        return module
    raise unsupported(BreakKind.UNSUPPORTED_SYNTAX, f"importing {name}, which isn't loaded yet")


@handles("import_name")
def _import_name(tx: Tracer, frame: TracedFrame, name: str) -> None:
    level, wanted = (value.as_python_constant() for value in frame.pop_many(2))
    importer = frame.builtins.get(tx, "__import__")
    if importer is None or not operations.is_identical(tx, importer, tx.constant(_IMPORT)):
        raise unsupported(BreakKind.UNSUPPORTED_SYNTAX, "an import with a custom __import__")
    if level:
        package = frame.globals.get(tx, "__package__")
        parts = package.shadow(tx).rsplit(".", level - 1) if package and package.python_type() is str else []
        if len(parts) < level or not parts[0]:
            raise unsupported(BreakKind.UNSUPPORTED_SYNTAX, "this relative import")
        name = f"{parts[0]}.{name}" if name else parts[0]
    module = _loaded(tx, name)
    if any(module.realize().own_attribute(tx, each) is None for each in wanted or ()):  # type: ignore[attr-defined]
        raise unsupported(BreakKind.UNSUPPORTED_SYNTAX, f"importing a name that {name} doesn't have yet")
    frame.push(module if wanted else _loaded(tx, name.partition(".")[0]))


@handles("import_from")
def _import_from(tx: Tracer, frame: TracedFrame, name: str) -> None:
    if (value := operations.optional_attribute(tx, frame.peek(), name)) is None:
        raise unsupported(BreakKind.UNSUPPORTED_SYNTAX, f"importing {name}")
    frame.push(value)
