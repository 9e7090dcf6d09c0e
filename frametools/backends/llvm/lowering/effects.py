"""Stores to attributes, cells and keys, and appends to lists. runtime/effects.py carries them out."""

from __future__ import annotations

import math
from typing import Any

from frametools.backends.llvm.lowering.aliasing import unshared_items
from frametools.backends.llvm.runtime.effects import (
    BIT,
    ITEMS,
    LOG_BYTES,
    LOG_LENGTH,
    NUMBER_WORDS,
    OWNER,
    AppendLog,
    ArrayLog,
    Effects,
    LastStore,
)
from frametools.graph import Graph, Node
from frametools.machine.ir.model import I64, ZERO, Value, known
from frametools.machine.rules.arrays.base.encodings import encoding_of
from frametools.machine.rules.arrays.base.values import Array, c_order, dense_strides, is_row_major
from frametools.machine.rules.arrays.base.writer import ArrayWriter
from frametools.machine.rules.arrays.loops.nests import fill, store
from frametools.machine.runtime import layout
from frametools.machine.runtime.encodings import Slot
from frametools.machine.values import Boxed, Held, Number, Reference, Unsupported, as_held, cases

_LONGEST_TUPLE = 6
_FEWEST_COPIES = 16  # that a log holds


class EffectLowering:
    def __init__(self, w: ArrayWriter, graph: Graph) -> None:
        self.w, self.b = w, w.b
        self.pending = Effects()
        self._unshared_items = unshared_items(graph, w.is_temporary)  # Each may as well append a copy.
        # Each store has to know of all places, those that are lowered later too.
        stores = self.pending.stores
        for node in graph.walk():
            if node.is_effect and node.op == "call" and node.writes and node.args[:2] not in stores:
                stores[node.args[0], node.args[1]] = LastStore(node, w.reserve(LastStore.WORDS))

    def lower(self, node: Node, args: tuple[Any, ...], before_loops: set[Node]) -> None:
        if not node.writes or node.writes[0] not in before_loops or not isinstance(args[0], Boxed):
            raise Unsupported("only Python can make this change")
        self.w.begin_writing()
        if node in self._unshared_items and isinstance(args[1], Array):
            self._append_copy(node.writes[0], *args)
        elif node.op == "method":
            self._append(node.writes[0], *args)
        else:
            self._store(node, args[0], as_held(args[2]))

    def carry_out(self) -> None:
        self.b.return_if(self.b.op("ne", self.w.request(self.pending), 0), layout.RAISED)

    def _store(self, node: Node, owner: Boxed, value: Held) -> None:
        w, b, stores = self.w, self.b, self.pending.stores
        last, encoding = stores[node.args[0], node.args[1]], encoding_of(b, value)
        slot = Slot(encoding, w.reserve(len(encoding.types)))
        last.slots.append(slot)
        w.put_value(value, slot)
        b.store(len(last.slots), b.memory, last.at)
        w.put(owner.owner, last.at + OWNER)
        b.store(1, b.memory, layout.HAS_EFFECTS)
        # It has to stay as it is, though the graph may have no further use for it.
        if isinstance(value, Reference):
            w.put(value.bit, last.at + BIT)
            pinned: Value = ZERO
            for each in stores.values():
                pinned = b.op("or", pinned, w.take(I64, each.at + BIT))
            w.put(pinned, layout.PINNED)

    def _append(self, node: Node, items: Boxed, item: Any) -> None:
        w, b, logs = self.w, self.b, self.pending.logs
        arity = len(item) if type(item) is tuple else None
        numbers = [each for each in map(as_held, item if arity else [item]) if isinstance(each, Number)]
        if len(numbers) != (arity or 1) or len(numbers) > _LONGEST_TUPLE:
            raise Unsupported("an item that is no number")
        if node not in logs:
            logs[node] = AppendLog(arity, w.reserve(ITEMS + LOG_LENGTH * NUMBER_WORDS * len(numbers)))
        log = logs[node]
        if not isinstance(log, AppendLog) or log.arity != arity:
            raise Unsupported("items of several lengths")
        count = w.take(I64, log.at)
        start = b.add(b.memory, b.mul(b.add(b.mul(count, log.item_words), log.at + ITEMS), 8))
        for index, number in enumerate(numbers):
            words = b.add(start, 8 * NUMBER_WORDS * index)
            for is_real, member in cases(b, number):
                b.store(member.tag, words, when=is_real)
                store(b, member.parts, b.add(words, 8), when=is_real)
        self._count_item(items, log.at, b.add(count, 1), LOG_LENGTH)

    def _append_copy(self, node: Node, items: Boxed, item: Array) -> None:
        w, b, logs = self.w, self.b, self.pending.logs
        shape = tuple(map(known, item.shape))
        size = 0 if None in shape else math.prod(shape) * item.dtype.itemsize
        if not 0 < size <= LOG_BYTES // _FEWEST_COPIES or not is_row_major(item):
            raise Unsupported("an item that is large, or whose size may change")
        if node not in logs:
            logs[node] = ArrayLog(item.dtype, shape, w.reserve(ITEMS + LOG_BYTES // 8))
        at = logs[node].at
        if logs[node] != ArrayLog(item.dtype, shape, at):
            raise Unsupported("items of several shapes")
        count, order = w.take(I64, at), c_order(shape)
        start = b.add(b.memory, b.add(b.mul(count, size), 8 * (at + ITEMS)))
        strides = dense_strides(b, item.dtype, item.shape, order)
        fill(w, Array(item.dtype, start, item.shape, strides, order, ZERO, ZERO), item, is_inner=True)
        self._count_item(items, at, b.add(count, 1), LOG_BYTES // size)

    def _count_item(self, items: Boxed, at: int, count: Value, capacity: int) -> None:
        self.w.put(count, at)
        self.w.put(items.owner, at + OWNER)
        self.b.store(1, self.b.memory, layout.HAS_EFFECTS)
        with self.b.when(self.b.eq(count, capacity), is_rare=True):
            self.carry_out()
