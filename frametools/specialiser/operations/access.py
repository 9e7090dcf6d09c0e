"""Reading and writing the places in objects. machine/rules/objects/places.py says how that stays safe."""

from __future__ import annotations

from frametools.machine.ir.builder import Operand
from frametools.machine.ir.model import I64, TRUE, Value, constant
from frametools.machine.rules.objects import dying, numbers, places, references
from frametools.machine.rules.objects.places import Finder
from frametools.machine.values import Scalar
from frametools.native.layouts import FREE_THREADED, objects
from frametools.specialiser import holding
from frametools.specialiser.items import UNKNOWN, Hold, Item, Ref, constant_of
from frametools.specialiser.writer import PathWriter


def _values(words: tuple[Operand, ...]) -> list[Value]:
    return [constant(word) if isinstance(word, int | float) else word for word in words]


def place_of(w: PathWriter, find: Finder, *words: Operand) -> Value:
    """It needs the GIL. A place stays where it is until something has been changed."""
    key = "place", find, *_values(words)
    if key not in w.state.known:
        w.state.known[key] = find(w.b, w.require, *_values(words))
    found: Value = w.state.known[key]
    return found


def look(w: PathWriter, find: Finder, *words: Operand) -> tuple[Value, Value]:
    """Whether the place is empty, and if not, an address to give to `found`. The first word is the object."""
    address: Value
    if not FREE_THREADED:
        address = w.b.read(place_of(w, find, *words), 0, "item")
        return w.b.eq(address, 0), address
    address = places.loading(find, len(words) - 1)(w.b, *words)
    w.require_done(w.b.ne(address, 0))
    return w.b.eq(address, places.WAS_EMPTY), address


def found(w: PathWriter, address: Value) -> Ref:
    return holding.temporary(w, address) if FREE_THREADED else Ref(address, Hold.HEAP)


def ignore(w: PathWriter, is_empty: Value, address: Value) -> None:
    """In the place of `found`."""
    if FREE_THREADED:
        with w.b.when(w.b.not_(is_empty)):
            dying.release(w.b, w.run, address)


def load(w: PathWriter, find: Finder, *words: Operand) -> Ref:
    is_empty, address = look(w, find, *words)
    if find is not places.list_place:
        w.require_done(w.b.not_(is_empty))
    return found(w, address)


def store(w: PathWriter, item: Item, operands: int, find: Finder, *words: Operand) -> None:
    """Ends an operation that takes so many operands, and leaves nothing."""
    if not FREE_THREADED:
        item = storable(w, item)
        return store_at(
            w, item, operands, place_of(w, find, *words), may_be_empty=find is not places.list_place
        )
    old = places.exchanging(find, len(words) - 1)(w.b, *words, holding.boxed(w, item).address)
    w.require_done(w.b.ne(old, 0))
    drop_old(w, old, operands)


def drop_old(w: PathWriter, old: Value, operands: int) -> None:
    """For a routine that has given the reference that a place had, or WAS_EMPTY."""
    holding.secure(w, spared=operands)
    w.note_danger()
    with w.b.when(w.b.ne(old, places.WAS_EMPTY)):
        dying.release(w.b, w.run, old)
    holding.give(w, operands)


def storable(w: PathWriter, item: Item) -> Item:
    """An object, unless it is a number that may go into the object that is there already."""
    is_bare = isinstance(item, Scalar) and item.kind in (int, float) and item.value not in w.state.boxes
    return item if is_bare and constant_of(item) is UNKNOWN else holding.boxed(w, item)


def _exchange(w: PathWriter, place: Value, address: Value, may_be_empty: bool) -> None:
    old = w.b.read(place, 0, "item")
    w.b.write(place, 0, "item", address)
    with w.b.when(w.b.ne(old, 0) if may_be_empty else TRUE):
        dying.release(w.b, w.run, old)


def store_at(w: PathWriter, item: Item, operands: int, place: Value, may_be_empty: bool = True) -> None:
    """As `store`, for what `storable` has given."""
    b = w.b
    holding.secure(w, spared=operands)
    if isinstance(item, Ref):
        holding.give_away(w, item, operands)
        _exchange(w, place, item.address, may_be_empty)
    else:
        assert isinstance(item, Scalar)
        w.take_checkpoint()
        with b.leavable() as done:
            if (box := w.state.boxes.get(("perhaps", item.value))) is not None:
                with b.when(b.ne(box, 0)):
                    references.acquire(b, box)
                    _exchange(w, place, box, may_be_empty)
                    b.break_if(TRUE, done)
            if item.kind is int:
                w.require_made(numbers.put_int(b, w.run, place, item.value))
            else:
                old = b.read(place, 0, "item")
                with b.when(b.ne(old, 0) if may_be_empty else TRUE), b.when(numbers.is_spare_float(b, old)):
                    b.write(old, objects.REAL, "number", item.value)
                    b.break_if(TRUE, done)
                w.require_made(numbers.put_float(b, w.run, place, b.op("bitcast", item.value, to=I64)))
    w.note_danger()
    holding.give(w, operands)
