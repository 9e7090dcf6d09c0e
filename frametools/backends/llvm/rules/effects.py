"""Stores to attributes, cells and keys, and appends to lists. runtime/effects.py carries them out."""

from __future__ import annotations

from typing import Any

from frametools.backends.llvm.context import Context
from frametools.backends.llvm.ir.model import ZERO, Value
from frametools.backends.llvm.rules.nests import store
from frametools.backends.llvm.runtime import frame as layout
from frametools.backends.llvm.runtime.effects import LOG_LENGTH, NUMBER_WORDS, AppendLog, LastStore
from frametools.backends.llvm.runtime.forms import form_of
from frametools.backends.llvm.runtime.resuming import Slot
from frametools.backends.llvm.values import KINDS, Array, Boxed, Held, Number, Unsupported, as_held, cases
from frametools.graph import Node

_LONGEST_TUPLE = 6


def lower_effect(cx: Context, node: Node, args: tuple[Any, ...]) -> None:
    if not node.writes or node.writes[0] not in cx.before_loops or not isinstance(args[0], Boxed):
        raise Unsupported("only Python can make this change")
    cx.begin_writing()
    if node.op == "method":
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
    if isinstance(
        value, Array | Boxed
    ):  # It has to stay as it is, though the graph may have no further use for it.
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
    if log.arity != arity:
        raise Unsupported("items of several lengths")
    count = cx.take(ZERO.type, log.at)
    start = b.add(b.frame, b.mul(b.add(b.mul(count, log.item_words), log.at + 2), 8))
    for place, number in enumerate(numbers):
        words = b.add(start, 8 * NUMBER_WORDS * place)
        for is_real, member in cases(b, number):
            b.store(KINDS.index(member.kind), words, when=is_real)
            store(b, member.parts, b.add(words, 8), when=is_real)
    cx.put(count := b.add(count, 1), log.at)
    cx.put(items.owner, log.at + 1)
    b.store(1, b.frame, layout.HAS_EFFECTS)
    with b.when(b.eq(count, LOG_LENGTH), is_rare=True):
        cx.carry_out_effects()
