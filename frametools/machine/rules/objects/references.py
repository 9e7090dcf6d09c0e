"""Reading the fields that many rules need, and counting references. dying.py drops them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from frametools.machine.ir.builder import Builder, Operand
from frametools.machine.ir.model import I32, I64, TRUE, Value, known
from frametools.native.layouts import FREE_THREADED, objects
from frametools.native.layouts.memory import ints
from frametools.native.system.foreign import c_function

# An object of one of these holds no other, and has no finalizer and no weak references.
PLAIN_TYPES = (int, float, str, bytes, complex, bool, type(None), range)
_COUNT = I32 if objects.HAS_IMMORTALS else I64


def type_of(b: Builder, target: Operand) -> Value:
    return b.read(target, objects.TYPE, "type")


def has_type(b: Builder, target: Operand, kind: type) -> Value:
    return b.eq(type_of(b, target), id(kind))


def is_among(b: Builder, kind: Value, kinds: Iterable[type]) -> Value:
    return b.any(b.eq(kind, id(each)) for each in kinds)


def length_of(b: Builder, target: Operand) -> Value:
    """Of a builtin sequence or a dict."""
    return b.assume(b.read(target, objects.LENGTH, "length"), 0, 1 << 48)


def tuple_item(b: Builder, items: Operand, index: Operand) -> Value:
    return b.read(b.add(items, b.mul(index, 8)), objects.TUPLE_ITEMS, "item")


def list_items(b: Builder, items: Operand) -> Value:
    return b.read(items, objects.LIST_ITEMS, "items")


def items_of(b: Builder, sequence: Value) -> Value:
    """For an exact list, or any tuple."""
    items = b.variable(I64, b.add(sequence, objects.TUPLE_ITEMS))
    with b.when(has_type(b, sequence, list)):
        b.set(items, list_items(b, sequence))
    return b.get(items)


def is_ascii(b: Builder, text: Value) -> Value:
    state = b.read(text, objects.STR_STATE, "state", I32)
    return b.eq(b.op("and", state, objects.IS_COMPACT_ASCII), objects.IS_COMPACT_ASCII)


def is_unshared(b: Builder, target: Value) -> Value:
    """Whether it has one reference. This needs the GIL."""
    return b.eq(b.read(target, 0, "count", _COUNT), 1)


def _is_immortal(target: Operand) -> bool:
    """For the address of a constant, which whoever compiles keeps alive."""
    address = known(target) if isinstance(target, Value) else int(target)
    return objects.HAS_IMMORTALS and address is not None and ints[address // 4] < 0


def acquire(b: Builder, target: Operand) -> None:
    if FREE_THREADED:
        b.perform(c_function("Py_IncRef"), target)
    elif not _is_immortal(target):
        count = b.read(target, 0, "count", _COUNT)
        with b.when(b.le(0, count) if objects.HAS_IMMORTALS else TRUE):
            b.write(target, 0, "count", b.add(count, 1))


@contextlib.contextmanager
def when_last(b: Builder, target: Operand) -> Iterator[None]:
    """Counts one reference less. The block is for when none is left. It needs the GIL."""
    count = b.read(target, 0, "count", _COUNT)
    with b.when(b.le(0, count) if objects.HAS_IMMORTALS else TRUE):
        b.write(target, 0, "count", b.sub(count, 1))
        with b.when(b.eq(count, 1), is_rare=True):
            yield
