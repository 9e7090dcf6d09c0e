"""Stores to attributes, cells and keys, and appends to lists. runtime/effects.py carries them out."""

from __future__ import annotations

import math
from typing import Any

from frametools.backends.llvm.context import Context
from frametools.backends.llvm.ir.model import ZERO, Value, known
from frametools.backends.llvm.rules.nests import fill, store
from frametools.backends.llvm.runtime import frame as layout
from frametools.backends.llvm.runtime.effects import (
    LOG_BYTES,
    LOG_LENGTH,
    NUMBER_WORDS,
    AppendLog,
    ArrayLog,
    LastStore,
)
from frametools.backends.llvm.runtime.forms import form_of
from frametools.backends.llvm.runtime.resuming import Slot
from frametools.backends.llvm.values import (
    KINDS,
    Array,
    Boxed,
    Held,
    Number,
    Unsupported,
    as_held,
    cases,
    dense_strides,
    is_row_major,
)
from frametools.graph import Node

_LONGEST_TUPLE = 6
_FEWEST_COPIES = 16  # that a log holds


def lower_effect(cx: Context, node: Node, args: tuple[Any, ...]) -> None:
    if not node.writes or node.writes[0] not in cx.before_loops or not isinstance(args[0], Boxed):
        raise Unsupported("only Python can make this change")
    cx.begin_writing()
    if node in cx.unshared_items and isinstance(args[1], Array):
        _append_copy(cx, node.writes[0], *args)
    elif node.op == "method":
        _append(cx, node.writes[0], *args)
    else:
        _store(cx, node, args[0], as_held(args[2]))


def _store(cx: Context, node: Node, owner: Boxed, value: Held) -> None:
    stores = cx.module.effects.stores
    place, form = stores[node.args[0], node.args[1]], form_of(cx.b, value)
    place.slots.append(slot := Slot(form, cx.module.reserve(len(form.types))))
    cx.put_value(value, slot)
    cx.b.store(len(place.slots), cx.b.frame, place.at)
    cx.put(owner.owner, place.at + 1)
    cx.b.store(1, cx.b.frame, layout.HAS_EFFECTS)
    # It has to stay as it is, though the graph may have no further use for it.
    if isinstance(value, Array | Boxed):
        cx.put(value.bit, place.at + 2)
        pinned: Value = ZERO
        for each in stores.values():
            pinned = cx.b.op("or", pinned, cx.take(ZERO.type, each.at + 2))
        cx.put(pinned, layout.PINNED)


def reserve_places(cx: Context, nodes: list[Node]) -> None:
    """Each store has to know of all places, those that are lowered later too."""
    stores = cx.module.effects.stores
    for node in nodes:
        if node.is_effect and node.op == "call" and node.writes and node.args[:2] not in stores:
            stores[node.args[0], node.args[1]] = LastStore(node, cx.module.reserve(3))


def _append(cx: Context, node: Node, items: Boxed, item: Any) -> None:
    b, logs = cx.b, cx.module.effects.logs
    arity = len(item) if type(item) is tuple else None
    numbers = [each for each in map(as_held, item if arity else [item]) if isinstance(each, Number)]
    if len(numbers) != (arity or 1) or len(numbers) > _LONGEST_TUPLE:
        raise Unsupported("an item that is no number")
    if node not in logs:
        logs[node] = AppendLog(arity, cx.module.reserve(2 + LOG_LENGTH * NUMBER_WORDS * len(numbers)))
    log = logs[node]
    if not isinstance(log, AppendLog) or log.arity != arity:
        raise Unsupported("items of several lengths")
    count = cx.take(ZERO.type, log.at)
    start = b.add(b.frame, b.mul(b.add(b.mul(count, log.item_words), log.at + 2), 8))
    for place, number in enumerate(numbers):
        words = b.add(start, 8 * NUMBER_WORDS * place)
        for is_real, member in cases(b, number):
            b.store(KINDS.index(member.kind), words, when=is_real)
            store(b, member.parts, b.add(words, 8), when=is_real)
    _count_item(cx, items, log.at, b.add(count, 1), LOG_LENGTH)


def _append_copy(cx: Context, node: Node, items: Boxed, item: Array) -> None:
    b, logs, shape = cx.b, cx.module.effects.logs, tuple(map(known, item.shape))
    size = 0 if None in shape else math.prod(shape) * item.dtype.itemsize
    if not 0 < size <= LOG_BYTES // _FEWEST_COPIES or not is_row_major(item):
        raise Unsupported("an item that is large, or whose size may change")
    if node not in logs:
        logs[node] = ArrayLog(item.dtype, shape, cx.module.reserve(2 + LOG_BYTES // 8))
    if logs[node] != ArrayLog(item.dtype, shape, at := logs[node].at):
        raise Unsupported("items of several shapes")
    count, order = cx.take(ZERO.type, at), tuple(range(len(shape)))
    start, strides = (
        b.add(b.frame, b.add(b.mul(count, size), 8 * (at + 2))),
        dense_strides(b, item.dtype, item.shape, order),
    )
    fill(cx, Array(item.dtype, start, item.shape, strides, order, ZERO, ZERO), item, is_inner=True)
    _count_item(cx, items, at, b.add(count, 1), LOG_BYTES // size)


def _count_item(cx: Context, items: Boxed, at: int, count: Value, capacity: int) -> None:
    cx.put(count, at)
    cx.put(items.owner, at + 1)
    cx.b.store(1, cx.b.frame, layout.HAS_EFFECTS)
    with cx.b.when(cx.b.eq(count, capacity), is_rare=True):
        cx.carry_out_effects()
