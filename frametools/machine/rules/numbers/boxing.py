"""Numbers as Python objects, and back. None of this lets Python code run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from frametools.machine.ir.model import F64, I32, I64, Value, constant
from frametools.machine.rules.numbers.conversions import as_index
from frametools.machine.runtime import layout
from frametools.machine.values import Handle, Number, Scalar, cases
from frametools.machine.writer import CodeWriter
from frametools.native.layouts import COLLECTS_ON_ALLOCATION, FREE_THREADED
from frametools.native.system.foreign import c_function

# An object's header ends with its type. After it comes a float's or a NumPy scalar's value, or a list's
# length and the address of its items.
_HEADER_WORDS = object.__basicsize__ // 8
_TP_ALLOC = 47  # the number of that slot of a type
_MAKERS = {int: "PyLong_FromLongLong", float: "PyFloat_FromDouble", complex: "PyComplex_FromDoubles"}


def new_reference(w: CodeWriter, address: Value) -> Value:
    w.b.perform(c_function("Py_IncRef"), address)
    return address


def boxed(w: CodeWriter, number: Number) -> Value:
    """A new reference, or NULL with an exception set."""
    b, w.needs_gil = w.b, True
    result = b.variable(I64, 0)
    for is_real, member in cases(b, number):
        with b.when(is_real):
            b.set(result, _boxed_scalar(w, member))
    return b.get(result)


def _boxed_scalar(w: CodeWriter, scalar: Scalar) -> Value:
    b, kind = w.b, scalar.kind
    if scalar.is_none:
        return new_reference(w, constant(id(None)))
    if scalar.family == "b":  # There are only two objects.
        return new_reference(w, b.select(scalar.value, id(kind(True)), id(kind(False))))
    if kind in _MAKERS:
        return b.call(c_function(_MAKERS[kind]), *scalar.parts)
    made = b.call(b.call(c_function("PyType_GetSlot"), id(kind), _TP_ALLOC), id(kind), 0)
    with b.when(b.op("ne", made, 0)):
        for index, part in enumerate(scalar.parts):
            b.store(part, b.add(made, 8 * _HEADER_WORDS), index, part.type.bits // 8)
    return made


def boxed_tuple(w: CodeWriter, numbers: Sequence[Number]) -> Value:
    """As for `boxed`."""
    b = w.b
    was_enabled = b.call(c_function("PyGC_Disable"), gives=I32) if COLLECTS_ON_ALLOCATION else None
    made = b.call(c_function("PyTuple_New"), len(numbers))
    if was_enabled is not None:
        with b.when(b.op("ne", was_enabled, 0)):
            b.perform(c_function("PyGC_Enable"))
    result = b.variable(I64, made)
    with b.leavable() as filling:
        b.break_if(b.eq(made, 0), filling)
        for index, number in enumerate(numbers):
            item = boxed(w, number)
            with b.when(b.eq(item, 0), is_rare=True):
                b.perform(c_function("Py_DecRef"), made)
                b.set(result, 0)
            b.break_if(b.eq(item, 0), filling)
            b.perform(c_function("PyTuple_SetItem"), made, index, item)
    return b.get(result)


def list_item(w: CodeWriter, items: Handle, index: Any) -> Scalar:
    """Reads the list itself, which may have any length and any items by now."""
    b, kind, w.needs_gil = w.b, int if items.kind == "int" else float, True
    given, length = as_index(w, index), b.load(I64, items.address, _HEADER_WORDS)
    position = b.select(b.lt(given, 0), b.add(given, length), given)
    w.require(b.op("ult", position, length))
    if FREE_THREADED:  # Another thread may take the item away at any moment.
        item = b.call(c_function("PyList_GetItemRef"), items.address, position)
        with b.when(b.eq(item, 0), is_rare=True):
            b.perform(c_function("PyErr_Clear"))
        w.require(b.op("ne", item, 0))
    else:
        item = b.load(I64, b.load(I64, items.address, _HEADER_WORDS + 1), position)
    value = b.variable(I64 if kind is int else F64, 0)
    misfit = b.variable(I32, 1)
    with b.when(b.eq(b.load(I64, item, _HEADER_WORDS - 1), id(kind))):
        if kind is int:
            overflow = b.add(b.memory, 8 * layout.ARGUMENTS)
            b.set(value, b.call(c_function("PyLong_AsLongLongAndOverflow"), item, overflow))
            b.set(misfit, b.load(I32, overflow))
        else:
            b.set(value, b.load(F64, item, _HEADER_WORDS))
            b.set(misfit, 0)
    if FREE_THREADED:
        b.perform(c_function("Py_DecRef"), item)
    w.require(b.eq(b.get(misfit), 0))
    return Scalar(kind, (b.get(value),))
