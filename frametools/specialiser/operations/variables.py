"""The stack, local variables, cells and globals."""

from __future__ import annotations

import types
from typing import Any

from frametools.machine.rules.objects import places, tables
from frametools.machine.rules.objects.references import tuple_item
from frametools.machine.values import Unsupported
from frametools.native.layouts import FREE_THREADED, objects
from frametools.specialiser import holding
from frametools.specialiser.assumptions import ABSENT
from frametools.specialiser.items import (
    COUNTED,
    UNKNOWN,
    Hold,
    Item,
    Lender,
    Maybe,
    Ref,
    Virtual,
    VirtualKind,
)
from frametools.specialiser.lessons import Escapes
from frametools.specialiser.narrowing import settled
from frametools.specialiser.observing import has_private_cells
from frametools.specialiser.operations import access
from frametools.specialiser.operations.table import operation
from frametools.specialiser.passing_on import is_passed_on
from frametools.specialiser.writer import ExitCause, PathWriter


@operation("const", "inlined_builtin")
def _const(w: PathWriter, value: Any) -> None:
    w.frame.stack.append(w.constant(value))


@operation("null")
def _null(w: PathWriter, _: None) -> None:
    w.frame.stack.append(None)


@operation("pop")
def _pop(w: PathWriter, _: None) -> None:
    holding.give(w, 1)


@operation("copy")
def _copy(w: PathWriter, depth: int) -> None:
    w.frame.stack.append(holding.lent(w.frame.stack[-depth]))


@operation("swap")
def _swap(w: PathWriter, depth: int) -> None:
    stack = w.frame.stack
    stack[-1], stack[-depth] = stack[-depth], stack[-1]


def variable(w: PathWriter, slot: int) -> Any:
    """What is in the slot, borrowed. For a free variable, that is its cell."""
    frame = w.frame
    if frame.profile.first_free <= slot < frame.profile.size:
        closure, index = variable(w, frame.closure_slot), slot - frame.profile.first_free
        if (body := holding.body_of(w, closure)) is not None:
            return holding.lent(body.fields[index])
        if closure.constant is not UNKNOWN:
            return w.constant(closure.constant[index])
        return Ref(
            tuple_item(w.b, closure.address, index), closure.hold if closure.hold is Hold.KEPT else Hold.HEAP
        )
    if type(item := frame.slots[slot]) is Maybe:
        w.require(item.is_bound)
        item = frame.slots[slot] = item.item
    if item is None:
        raise Unsupported("the variable is unbound")
    return holding.lent(item, Lender(len(w.state.frames) - 1, slot))


@operation("load_fast")
def _load_fast(w: PathWriter, slot: int) -> None:
    if w.frame.slots[slot] is None and w.frame.profile.is_prelude:  # No loop has set it on this path yet.
        return w.exit(ExitCause.OTHER)
    w.frame.stack.append(variable(w, slot))


def _replace_variable(w: PathWriter, slot: int, item: Any) -> Any:
    holding.recall_loans(w, len(w.state.frames) - 1, slot)
    old, w.frame.slots[slot] = w.frame.slots[slot], item
    w.state.is_intact = False
    return old


def keepable(w: PathWriter, item: Any, is_passed_on: bool = True) -> Any:
    """The program could do things with an iterator that its virtual form has no state for."""
    if (body := holding.body_of(w, item, *COUNTED)) is not None:
        raise Escapes(body.origins)
    return item if type(item) is Maybe else item and settled(w, item, is_passed_on)


@operation("store_fast")
def _store_fast(w: PathWriter, slot: int) -> None:
    if w.frame.step == 1:  # An instruction may store twice, and can't check anything in between.
        slots = [op.arg for op in reversed(w.instruction.ops) if op.name == "store_fast"]
        count, profile = len(slots), w.frame.profile
        pairs = zip(w.operands(count), slots, strict=True)
        items = [keepable(w, item, type(item) is Ref and is_passed_on(profile, each)) for item, each in pairs]
        items = [holding.lent(item) for item in items]
        holding.give(w, count, *items)
    w.frame.stack[-1] = holding.lasting(w, w.frame.stack[-1])
    holding.release(w, [_replace_variable(w, slot, holding.take(w, 1)[0])])


@operation("delete_fast")
def _delete_fast(w: PathWriter, slot: int) -> None:
    variable(w, slot)
    holding.release(w, [_replace_variable(w, slot, None)])


@operation("save_fast")
def _save_fast(w: PathWriter, slot: int) -> None:
    if slot >= w.frame.profile.first_free:
        raise Unsupported("a comprehension's variable hides a free one")
    w.frame.stack.append(_replace_variable(w, slot, None))


def may_have_virtual_cell(w: PathWriter, slot: int) -> bool:
    profile = w.frame.profile
    name = profile.lowered.slot_names[slot]
    return holding.may_be_virtual(w, (profile, name)) and has_private_cells(profile.code, name)


@operation("make_cell")
def _make_cell(w: PathWriter, slot: int) -> None:
    frame = w.frame
    if type(frame.slots[slot]) is Maybe or slot >= frame.profile.first_free:
        raise Unsupported("the variable may be unbound")
    if may_have_virtual_cell(w, slot):
        origin = frame.profile, frame.profile.lowered.slot_names[slot]
        frame.slots[slot] = holding.virtual(
            w, VirtualKind.CELL, [_replace_variable(w, slot, None)], origin=origin
        )
        return
    contents = [] if frame.slots[slot] is None else [frame.slots[slot]]
    cell = holding.quietly(w, types.CellType, *contents, kind=types.CellType, is_brief=True)
    holding.release(w, [_replace_variable(w, slot, cell)])


def contents_of(w: PathWriter, cell: Any) -> Item:
    if (body := holding.body_of(w, cell)) is None:
        return access.load(w, places.field_place, cell.address, objects.CELL_CONTENTS)
    if (item := body.fields[0]) is None:
        raise Unsupported("the variable is unbound")
    if type(item) is Maybe:
        w.require(item.is_bound)
        item = item.item
    return holding.lent(item)  # type: ignore[no-any-return]


@operation("load_cell")
def _load_cell(w: PathWriter, slot: int) -> None:
    w.frame.stack.append(contents_of(w, variable(w, slot)))


@operation("store_cell")
def _store_cell(w: PathWriter, slot: int) -> None:
    cell = variable(w, slot)
    if type(cell) is not Virtual:
        return access.store(w, w.frame.stack[-1], 1, places.field_place, cell.address, objects.CELL_CONTENTS)
    set_field(w, cell, 0, keepable(w, w.frame.stack[-1], is_passed_on=False), 1)


def set_field(w: PathWriter, owner: Virtual, index: int, item: Any, operands: int, **changes: Any) -> None:
    """Ends an operation that stores to a virtual object. The index may be that of a new field."""
    if owner in w.state.reachable([item]):
        raise Escapes(w.state.heap[owner].origins)
    fields, stack = w.state.heap[owner].fields, w.frame.stack
    for at in range(len(stack) - operands, len(stack)):
        if (
            type(item) is Ref
            and item.hold is Hold.OWNED
            and getattr(stack[at], "address", None) is item.address
        ):
            stack[at] = holding.lent(stack[at])  # The field takes the operand's reference over.
    holding.change(w, owner, fields=(*fields[:index], item, *fields[index + 1 :]), **changes)
    holding.release(w, [*fields[index : index + 1], *holding.take(w, operands)])


def entry_of(w: PathWriter, namespace: dict[str, Any], name: str) -> Any:
    """The item for a global or a module's attribute, or ABSENT."""
    if w.frame.profile.is_prelude:
        return w.constant(namespace[name]) if name in namespace else ABSENT
    value, place = w.assumptions.entry(namespace, name, name in w.compilation.stored_globals)
    w.rely_on_facts()
    if value is not UNKNOWN:
        return value if value is ABSENT else w.constant(value)
    if FREE_THREADED:
        return access.load(w, tables.dict_place("o"), id(namespace), w.assumptions.keep(name))
    return Ref(w.b.read(w.b.read(place, 0, "row"), 0, "item"), Hold.HEAP)


@operation("load_global")
def _load_global(w: PathWriter, name: str) -> None:
    profile = w.frame.profile
    for namespace in profile.globals, profile.builtins:
        if type(namespace) is dict and (item := entry_of(w, namespace, name)) is not ABSENT:
            return w.frame.stack.append(item)
    raise Unsupported("the name isn't defined")


@operation("store_global")
def _store_global(w: PathWriter, name: str) -> None:
    namespace = w.frame.profile.globals
    value, place = w.assumptions.entry(namespace, name, is_stored=True)
    if value is ABSENT or FREE_THREADED:
        raise Unsupported("it adds a global")
    w.rely_on_facts()
    item = access.storable(w, w.frame.stack[-1])
    tables.prepare_to_replace(w.b, w.require, w.b.add(id(namespace), 0), may_hold_others=type(item) is Ref)
    access.store_at(w, item, 1, w.b.read(place, 0, "row"), may_be_empty=False)
