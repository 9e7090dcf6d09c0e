"""Reads the variables of a frame, with no effect on it."""

from __future__ import annotations

from types import CellType, CoroutineType, FrameType, GeneratorType

from frametools.frames.targets import PROBLEM, require_layout, resolve
from frametools.native.slots import EMPTY
from frametools.native.slots.frame_objects import frame_of

TYPE_CHECKING = False  # importing typing would slow the first read of a frame
if TYPE_CHECKING:
    from collections.abc import Container
    from typing import Any

    from frametools.frames.targets import Target

if not PROBLEM:
    from frametools.native.slots.reader import CODE_ATTRIBUTES, Reading
    from frametools.native.slots.shortcuts import read_regular, unwrap_cells
    from frametools.native.slots.tables import slot_table, tables

_MISSING: Any = object()


def get_framelocals_mapping(target: Target) -> dict[str, Any]:
    """The bound fast slots and the closure, in slot order.

    Hidden slots are left out, and so are the free variables of a class body.
    """
    owner = resolve(target)
    require_layout()
    reading = _read(owner)
    return _slot_variables(reading, reading.table.hidden)


def get_locals(target: Target = None) -> dict[str, Any]:
    """The variables that a person stopped in the frame can see, as a new dict. None means the caller."""
    if PROBLEM:
        return _from_f_locals(resolve(target))
    # The usual case is written out here, as each further call would add a twentieth to its time.
    owner: Any = target
    kind = type(target)
    if kind is GeneratorType:
        code = owner.gi_code
    elif kind is CoroutineType:
        code = owner.cr_code
    elif kind is FrameType:
        code = owner.f_code
    else:
        owner = resolve(target)
        kind = type(owner)
        code = getattr(owner, CODE_ATTRIBUTES[kind])
    try:
        table = tables[id(code)]
    except KeyError:
        table = slot_table(code)
    try:
        found = tailored(id(owner), kind is not FrameType) if (tailored := table.tailored) else None
    except ValueError:  # a variable that it takes to be bound is not
        found = None
    if found is None and table.regular:
        found = read_regular(owner, kind is not FrameType, table)
    if table.cells and found is not None:
        found = unwrap_cells(found, table)
    return visible_variables(_read(owner)) if found is None else found


def get_local(target: Target, name: str, default: Any = _MISSING) -> Any:
    """One variable of `get_locals`, at a cost independent of the others. KeyError if it is unbound."""
    owner = resolve(target)
    if type(name) is not str:
        if not isinstance(name, str):
            raise TypeError(f"a variable's name must be a str, not {type(name).__name__}")
        name = str.__str__(name)
    value = _from_f_locals(owner).get(name, _MISSING) if PROBLEM else _lookup(owner, name)
    if value is _MISSING:
        if default is _MISSING:
            raise KeyError(name)
        return default
    return value


def visible_variables(reading: Reading) -> dict[str, Any]:
    """What `get_locals` gives, from a reading of every slot."""
    found = _slot_variables(reading, ())
    if not reading.table.optimized:
        found = _names_in(reading.namespace) | found
    if reading.extras is not EMPTY:
        for name, value in _names_in(reading.extras).items():
            found.setdefault(name, value)
    return found


def visible_cells(reading: Reading) -> dict[str, CellType]:
    """The cells behind the frame's own and free variables, empty ones included."""
    found: dict[str, CellType] = {}
    if reading.table.cells and reading.values:
        plain = _plain_slots(reading)
        for slot in reading.table.cells:
            if (cell := _cell(reading, slot, reading.values[slot], plain)) is not None:
                found.setdefault(reading.table.names[slot], cell)
    return found


def _read(owner: Any) -> Reading:
    reading = Reading(owner)
    if reading.table.borrowed:
        reading.read_all({}, {})  # the offset tells whether a comprehension is running
    else:
        reading.read_slots(0, reading.table.count)
    return reading


def _lookup(owner: Any, name: str) -> Any:
    reading = Reading(owner)
    table = reading.table
    slots = table.by_name.get(name, ())
    for slot in slots:
        if slot in table.borrowed:
            return visible_variables(_read(owner)).get(name, _MISSING)
        reading.read_slots(slot, 1)
        if reading.values and (table.optimized or slot < table.first_free):
            value = reading.values[0]
            if slot in table.is_cell:
                value = _contents(reading, slot, value, ())
            if value is not EMPTY:
                return value
    if not slots:
        reading.read_slots(0, min(table.count, 1))
    mappings = (reading.extras,) if table.optimized else (reading.namespace, reading.extras)
    for names in mappings:
        if issubclass(type(names), dict) and (value := dict.get(names, name, _MISSING)) is not _MISSING:
            return value
    return _MISSING


def _slot_variables(reading: Reading, skipped: Container[int]) -> dict[str, Any]:
    table, values = reading.table, reading.values
    if not values:
        return {}
    if table.cells:
        values = values[: table.count]
        plain = _plain_slots(reading)
        for slot in table.cells:
            values[slot] = _contents(reading, slot, values[slot], plain)
    if table.regular:
        return {name: value for name, value in zip(table.names, values) if value is not EMPTY}  # noqa: B905
    found: dict[str, Any] = {}
    for slot in range(table.count if table.optimized else table.first_free):
        if values[slot] is not EMPTY and slot not in skipped:
            found.setdefault(table.names[slot], values[slot])  # a comprehension's slot precedes a free one
    return found


def _plain_slots(reading: Reading) -> Container[int]:
    """The cell slots that a running comprehension borrows. A cell found there is the variable's value."""
    if not any(type(reading.values[slot]) is CellType for slot in reading.table.borrowed):
        return ()
    from frametools.bytecode.blocks import blocks_of

    return blocks_of(reading.code).at(reading.offset).plain_slots


def _cell(reading: Reading, slot: int, held: object, plain: Container[int]) -> CellType | None:
    if type(held) is CellType:
        return None if slot in plain else held
    if held is EMPTY and slot >= reading.table.first_free:  # the frame has not copied its closure yet
        closure: tuple[CellType, ...] = reading.function.__closure__
        return closure[slot - reading.table.first_free]
    return None


def _contents(reading: Reading, slot: int, held: object, plain: Container[int]) -> object:
    cell = _cell(reading, slot, held, plain)
    try:
        return held if cell is None else cell.cell_contents
    except ValueError:
        return EMPTY


def _names_in(namespace: Any) -> dict[str, Any]:
    """A copy of a dict's variables, made without calling a subclass's methods or a key's."""
    if not issubclass(type(namespace), dict):
        return {}
    while True:
        try:
            items = list(dict.items(namespace))
        except RuntimeError:  # a finalizer or another thread resized it
            continue
        return {name: value for name, value in items if type(name) is str}


def _from_f_locals(owner: Any) -> dict[str, Any]:
    frame = owner if type(owner) is FrameType else frame_of(owner)
    if frame is None:
        return {}
    names = frame.f_locals
    return dict(names) if type(names).__name__ == "FrameLocalsProxy" else _names_in(names)
