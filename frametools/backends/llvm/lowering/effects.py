"""Stores to attributes, cells and keys, and appends to lists.

An append is made at once. Of the stores to one place only the last matters, so each just leaves its value in
the call's memory, and the function "publish" makes them whenever the code pauses.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from frametools.backends.llvm.lowering.aliasing import unshared_items
from frametools.graph import Graph, Node
from frametools.machine.ir.model import I32, I64, ZERO, IRFunction, Value, known
from frametools.machine.rules.arrays.base.encodings import encoding_of
from frametools.machine.rules.arrays.base.values import Array, c_order, dense_strides, is_row_major
from frametools.machine.rules.arrays.base.writer import ArrayWriter
from frametools.machine.rules.arrays.loops.nests import fill
from frametools.machine.rules.numbers.boxing import boxed, boxed_tuple, new_reference
from frametools.machine.runtime import layout
from frametools.machine.runtime.encodings import Slot
from frametools.machine.runtime.helpers import helper
from frametools.machine.values import Boxed, Held, Number, Reference, Unsupported, as_held
from frametools.machine.writer import CodeWriter
from frametools.native.layouts import FREE_THREADED
from frametools.native.system.foreign import ARRAY_DATA, c_function

_LARGEST_COPY = 1 << 11  # bytes


@dataclass
class _LastStore:
    which: int  # This word says which of the `slots` has the value, counted from one.
    bit: int  # This one has the value's bit in the mask of objects that are needed.
    slots: list[Slot] = field(default_factory=list)


class EffectLowering:
    def __init__(self, w: ArrayWriter, graph: Graph) -> None:
        self.w, self.b = w, w.b
        self._unshared_items = unshared_items(graph, w.is_temporary)  # Each may as well append a copy.
        # Each store has to know of all places, those that are lowered later too.
        numbers = dict.fromkeys(
            node.args[1] for node in graph.walk() if node.is_effect and node.target == "store"
        )
        self._stores = {number: _LastStore(w.reserve(1), w.reserve(1)) for number in numbers}

    def lower(self, node: Node, args: tuple[Any, ...]) -> None:
        if node.op != "method" or not isinstance(args[0], Boxed):
            raise Unsupported("only Python can make this change")
        self.w.needs_gil = True
        if node.target == "store":
            self._store(self._stores[args[1]], as_held(args[2]))
        elif node in self._unshared_items and isinstance(args[1], Array):
            self._append(args[0], self._copy_of(args[1]))
        else:
            self._append(args[0], self._boxed_item(args[1]))

    def _store(self, last: _LastStore, value: Held) -> None:
        w, b = self.w, self.b
        if isinstance(value, Array):
            w.has_soft_checks = True
            w.prefer(b.op("ult", value.owner, layout.INDEX_BITS), "only Python can make a view")
        w.begin_writing()
        encoding = encoding_of(b, value)
        last.slots.append(Slot(encoding, w.reserve(len(encoding.types))))
        w.put_value(value, last.slots[-1])
        b.store(len(last.slots), b.memory, last.which)
        # It has to stay as it is, though the graph may have no further use for it.
        if isinstance(value, Reference):
            w.put(value.bit, last.bit)
            bits = [w.take(I64, each.bit) for each in self._stores.values()]
            w.put(functools.reduce(functools.partial(b.op, "or"), bits), layout.PINNED)
        if FREE_THREADED:  # Other threads are looking, and would see later stores to arrays first.
            w.leave_if(b.op("ne", b.call(w.take(I64, layout.PUBLISH), b.memory, 0), 0))

    def publishing(self) -> list[IRFunction]:
        w = CodeWriter()
        b = w.b
        for number, last in self._stores.items():
            which = w.take(I64, last.which)
            b.store(0, b.memory, last.which)
            b.store(0, b.memory, last.bit)
            for count, slot in enumerate(last.slots, 1):
                with b.when(b.eq(which, count)):
                    words = [w.take(kind, at) for at, kind in enumerate(slot.encoding.types, slot.at)]
                    value = slot.encoding.build(b, words)
                    given = boxed(w, value) if isinstance(value, Number) else _given_away(w, value)
                    b.return_if(
                        b.op("ne", b.call(helper("store_datum"), b.memory, number, given), 0), layout.FAILED
                    )
        b.store(0, b.memory, layout.PINNED)
        return [w.function("publish")] if self._stores else []

    def _boxed_item(self, item: Any) -> Value:
        parts = item if type(item) is tuple else [item]
        numbers = [each for each in map(as_held, parts) if isinstance(each, Number)]
        if len(numbers) < len(parts):
            raise Unsupported("an item that is no number")
        self.w.begin_writing()
        return boxed_tuple(self.w, numbers) if type(item) is tuple else boxed(self.w, numbers[0])

    def _copy_of(self, item: Array) -> Value:
        w, b = self.w, self.b
        shape = tuple(map(known, item.shape))
        if (
            None in shape
            or not 0 < math.prod(shape) * item.dtype.itemsize <= _LARGEST_COPY
            or not is_row_major(item)
        ):
            raise Unsupported("an item that is large, or whose size may change")
        w.begin_writing()
        made = b.call(
            c_function("PyObject_CallNoArgs"), w.address_of(functools.partial(np.empty, shape, item.dtype))
        )
        w.leave_if(b.eq(made, 0))
        data, order = b.load(I64, b.add(made, ARRAY_DATA)), c_order(shape)
        strides = dense_strides(b, item.dtype, item.shape, order)
        fill(w, Array(item.dtype, data, item.shape, strides, order, ZERO, ZERO), item, is_inner=True)
        return made

    def _append(self, items: Boxed, item: Value) -> None:
        w, b = self.w, self.b
        status = b.variable(I32, layout.FAILED)
        with b.when(b.op("ne", item, 0)):
            b.set(status, b.call(c_function("PyList_Append"), w.object_at(items.owner), item, gives=I32))
            b.perform(c_function("Py_DecRef"), item)
        w.leave_if(b.op("ne", b.get(status), 0))


def _given_away(w: CodeWriter, value: Reference) -> Value:
    """A new reference to its object. If that is a buffer of the pool, it can't be used again."""
    b = w.b
    if isinstance(value, Array):
        with b.when(b.lt(value.owner, layout.POOL_SIZE)):
            b.store(-1, b.memory, b.add(b.mul(value.owner, layout.POOL_WORDS), layout.POOL + 1))
            w.put(b.add(w.take(I64, layout.WITHHELD), 1), layout.WITHHELD)
    return new_reference(w, w.object_at(value.owner))
