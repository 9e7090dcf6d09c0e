"""A *place* is a word in an object that owns a reference: a list's item, an attribute, a key's value.

With the GIL, code finds the place and then reads or writes it. Without it, another thread could move the
place in between, or free what it held. So there both steps are one routine, which has the object locked.
"""

from __future__ import annotations

import array
import functools
from collections.abc import Callable

from frametools.machine.ir.builder import Builder
from frametools.machine.ir.model import Value
from frametools.machine.rules.objects.numbers import give_up_if_null
from frametools.machine.rules.objects.references import acquire, length_of, list_items
from frametools.machine.rules.objects.routines import Need, Subroutine, api, gives_up, locking

# It takes the builder, a `Need`, the object and some words, and gives the place.
Finder = Callable[..., Value]
_NULL = array.array("q", [0])
NOWHERE = _NULL.buffer_info()[0]  # the place of a key that is missing
WAS_EMPTY = 1  # The routines below give this in place of NULL, as zero means that they have given up.


def list_place(b: Builder, need: Need, items: Value, position: Value) -> Value:
    need(b.op("ult", position, length_of(b, items)))
    return b.add(list_items(b, items), b.mul(position, 8))


def field_place(b: Builder, need: Need, owner: Value, offset: Value) -> Value:
    """For a cell's contents, or one of `__slots__`."""
    return b.add(owner, offset)


@Subroutine
def _load_list_item(b: Builder, items: Value, position: Value) -> Value:
    """The API reads a list without its lock, which is most of what the other routines cost."""
    gives_up(b)(b.op("ult", position, length_of(b, items)))
    found = api(b, "PyList_GetItemRef", items, position)
    give_up_if_null(b, found)  # Another thread may have shortened the list.
    return found


@functools.cache
def loading(find: Finder, words: int) -> Subroutine:
    """It takes the object and so many words, and gives a new reference."""
    if find is list_place:
        return _load_list_item

    def load(b: Builder, *args: Value) -> Value:
        found = b.read(find(b, gives_up(b), *args), 0, "item")
        b.return_if(b.eq(found, 0), WAS_EMPTY)
        acquire(b, found)
        return found

    return locking(load, f"load_{find.__name__}", 1 + words)


@functools.cache
def exchanging(find: Finder, words: int) -> Subroutine:
    """It takes the new object too, and gives the reference that the place had."""

    def exchange(b: Builder, *args: Value) -> Value:
        place = find(b, gives_up(b), *args[:-1])
        b.return_if(b.eq(place, NOWHERE), 0)
        old = b.read(place, 0, "item")
        acquire(b, args[-1])
        b.write(place, 0, "item", args[-1])
        return b.select(b.eq(old, 0), WAS_EMPTY, old)

    return locking(exchange, f"exchange_{find.__name__}", 2 + words)
