"""A target's object, behind the interface that reports use for values."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from frametools.frames.values import Unreadable, Value, attempt
from frametools.frames.values.live import look_at
from frametools.outside.objects import arrays, arrow
from frametools.outside.objects.arrays import Pointer
from frametools.outside.objects.builtins import MOST_ITEMS, Builtins
from frametools.outside.objects.classes import Member, RemoteClass, RemoteClasses
from frametools.outside.objects.getters import GETTERS, SPELLINGS, Getter, private_shape
from frametools.outside.reader import WORD, Reader, packing

T = TypeVar("T")

# The `type` of a `PyMemberDef`: those that are numbers, with their codes, and those that are objects.
_NUMBER_MEMBERS = {0: "h", 1: "i", 2: "q", 10: "H", 11: "I", 12: "Q", 14: "?", 17: "q", 18: "Q", 19: "q"}
_OBJECT_OR_NONE, _OBJECT = 6, 16
_DEQUE_BLOCK = 64
_MOST_HELD = 64


class Heap:
    """Makes values out of addresses."""

    def __init__(self, reader: Reader) -> None:
        self.reader, self.builtins = reader, Builtins(reader)
        self.classes = RemoteClasses(self.builtins, self.at)

    def at(self, address: int) -> Remote:
        if (decoded := self.reader.decoded) is None:
            return Remote(self, address, self.classes.at(self.builtins.type_of(address)))
        found: Remote | None = decoded.get(address)
        if found is None:
            found = decoded[address] = Remote(self, address, self.classes.at(self.builtins.type_of(address)))
        return found

    def maybe(self, address: int) -> Remote | None:
        return self.at(address) if address else None

    def forget(self) -> None:
        self.reader.forget()
        self.builtins.forget()
        self.classes.forget()


class Remote(Value):
    __slots__ = ("_builtins", "_heap", "_reader")
    cls: RemoteClass

    def __init__(self, heap: Heap, address: int, cls: RemoteClass) -> None:
        self.address, self.cls = int(address), cls
        self._heap, self._builtins, self._reader = heap, heap.builtins, heap.reader

    def is_pinned(self) -> bool:
        return self._reader.decoded is not None

    def stored(self, name: str) -> Value | None:
        if (member := self.cls.members.get(name)) is not None:
            return self._member(member)
        mapping, keys, values = self.cls.attributes(self.address)
        if values:
            return self._heap.maybe(self._builtins.lookup(keys, values, name))
        return self._heap.maybe(self._builtins.dict_lookup(mapping, name)) if mapping else None

    def computed(self, name: str) -> Value | None:
        if (getter := _getter(self.cls.fixed_keys, name)) is None:
            return None
        found = getter(self, self._reader)
        if type(found) is Pointer:
            return self._heap.maybe(found)
        return found if isinstance(found, Value) else look_at(found)

    def fields(self, limit: int) -> list[tuple[str, Value]]:
        found = [(name, value) for name, member in self.cls.slots if (value := self._member(member))]
        mapping, keys, values = self.cls.attributes(self.address)
        builtins = self._builtins
        if values:
            entries = builtins.entries(keys, values, limit)
        else:
            entries = builtins.dict_entries(mapping, limit) if mapping else []
        named = ((key, value) for key, value in entries if builtins.is_a(key, "UNICODE"))
        return found + [(builtins.name(key), self._heap.at(value)) for key, value in named]

    def plain(self, limit: int = 1000) -> Any:
        return self._by(_COPIERS, "is no number or string")(self._heap, self, limit)

    def length(self) -> int:
        return self._by(_MEASURES, "has no length")(self._heap, self)

    def items(self, limit: int, start: int = 0) -> list[Value]:
        return [*map(self._item, self._listed(limit, start))]

    def surviving_items(self, limit: int) -> list[Value]:
        return [each for listed in self._listed(limit, 0) if (each := attempt(self._item, listed))]

    def _listed(self, limit: int, start: int) -> Iterable[Any]:
        limit = min(limit, MOST_ITEMS)
        for key, lister in _BUILTIN_LISTERS.items():
            if key in self.cls.fixed_keys:
                return map(Pointer, lister(self._builtins, self.address, limit, start))
        return self._by(_LISTERS, "has no items")(self, self._reader, limit, start)

    def _item(self, listed: object) -> Value:
        return self._heap.at(listed) if type(listed) is Pointer else look_at(listed)

    def entries(self, limit: int) -> list[tuple[Value, Value]]:
        entries = self._builtins.dict_entries(self.address, limit)
        return [(self._heap.at(key), self._heap.at(value)) for key, value in entries]

    def lookup(self, key: str) -> Value | None:
        return self._heap.maybe(self._builtins.dict_lookup(self.address, key))

    def text(self) -> str:
        try:
            return self._by(SPELLINGS, "doesn't spell itself")(self, self._reader)
        except (ValueError, ArithmeticError, struct.error, AssertionError) as error:
            raise Unreadable(f"the {self.cls.key} is damaged") from error

    def internals(self) -> dict[str, Any]:
        """Its numbers are those of one moment, and only its pointers are confirmed."""
        shape = private_shape(self, self._reader)
        fields = self._builtins.glance(self.address, self.cls.address, shape)
        for name, offset in shape.objects.items():
            self._reader.rely_on([(WORD, self.address + offset, (fields[name],))])
            fields[name] = self._heap.maybe(fields[name])
        return fields

    def inner(self, name: str) -> Value:
        """It depends on that field alone, so a task's name stays true while what it awaits changes."""
        offset = private_shape(self, self._reader).objects.get(name)
        if offset is None or not (address := self._reader.word(self.address + offset)):
            raise Unreadable(f"a {self.cls.key} has no {name}")
        return self._heap.at(address)

    def held(self) -> list[Value]:
        """A word counts if it leads to a live object with a sound class, which no number does by chance."""
        header = self._reader.structs.sizes["PyObject"]
        count = min((self.cls.size - header) // 8, _MOST_HELD)
        found: list[Value] = []
        for word in filter(None, self._reader.array("Q", self.address + header, count)):
            try:
                found.append(self._heap.at(word))
            except Unreadable:
                continue
        return found

    def memory(self, address: int, size: int) -> bytes:
        return self._reader.octets(address, size)

    def as_class(self) -> RemoteClass:
        return self._heap.classes.at(self.address)

    def free_variable(self, name: str) -> Value | None:
        code = self.at("__code__").address
        names = self._builtins.tuple_items(self._reader.get(code, "PyCodeObject", "co_localsplusnames"))
        cells = closure.items(len(names)) if (closure := self.get("__closure__")) else []
        free = [*map(self._builtins.name, names[len(names) - len(cells) :])]
        return cells[free.index(name)].get("cell_contents") if name in free else None

    def referent(self) -> Value | None:
        if "weakref.ReferenceType" not in self.cls.fixed_keys:
            raise Unreadable(f"a {self.cls.key} is no weak reference")
        return self._heap.at(self._reader.get(self.address, "PyWeakReference", "wr_object")).get()

    def _by(self, table: dict[str, T], complaint: str) -> T:
        """The table's entry for the C class that the object is laid out as."""
        for each in self.cls.mro:
            if each.is_fixed and each.key in table:
                return table[each.key]
        raise Unreadable(f"a {self.cls.key} {complaint}")

    def _member(self, member: Member) -> Value | None:
        if member.kind in _NUMBER_MEMBERS:
            (number,) = self._reader.take(packing(_NUMBER_MEMBERS[member.kind]), self.address + member.offset)
            return look_at(number)
        if member.kind not in (_OBJECT, _OBJECT_OR_NONE):
            return None
        found = self._heap.maybe(self._reader.word(self.address + member.offset))
        return found or (look_at(None) if member.kind == _OBJECT_OR_NONE else None)


@functools.lru_cache(maxsize=1024)
def _getter(keys: frozenset[str], name: str) -> Getter | None:
    return next((GETTERS[key][name] for key in keys if name in GETTERS.get(key, ())), None)


def _doubles(heap: Heap, value: Value, name: str, field: str, count: int) -> tuple[float, ...]:
    """They are read as bytes, because a NaN would never be confirmed as equal to itself."""
    data = heap.reader.octets(value.address + heap.reader.structs.offset(name, field), 8 * count)
    return struct.unpack(f"{count}d", data)


def _size(heap: Heap, value: Value) -> int:
    return heap.reader.count(value.address, "PyVarObject", "ob_size")


def _first_dimension(heap: Heap, array: Value) -> int:
    if not (shape := arrays.shape_of(array, heap.reader)):
        raise Unreadable("the array has no dimension")
    return shape[0]


def _deque_items(deque: Value, reader: Reader, limit: int, start: int) -> Iterable[Pointer]:
    """A block is a link to the block before, the items, and a link to the next."""
    private_shape(deque, reader)
    state = reader.record(deque.address, "deque", "left_block", "left_index")
    block, index = state["left_block"], state["left_index"]
    wanted = min(deque.length(), start + limit, MOST_ITEMS)
    if not 0 <= index < _DEQUE_BLOCK:
        raise Unreadable("the deque is damaged")
    found: list[int] = []
    while True:
        found += reader.array("Q", block + 8 + 8 * index, min(_DEQUE_BLOCK - index, wanted - len(found)))
        if len(found) == wanted:
            return map(Pointer, found[start:])
        block, index = reader.word(block + 8 + 8 * _DEQUE_BLOCK), 0


def _queue_length(heap: Heap, queue: Value) -> int:
    state = queue.internals()
    return int(state["count"] if "count" in state else queue.inner("list").length() - state["first"])


def _queue_items(queue: Value, reader: Reader, limit: int, start: int) -> Iterable[Pointer]:
    state = queue.internals()
    if "list" in state:
        items = queue.inner("list").items(limit, max(state["first"], 0) + start)
        return [Pointer(each.address) for each in items]
    ring, first, capacity = state["ring"], state["first"], state["capacity"]
    indices = range(start, min(state["count"], capacity, start + limit))
    return [Pointer(reader.word(ring + 8 * ((first + index) % capacity))) for index in indices]


_COPIERS: dict[str, Callable[[Heap, Value, int], Any]] = {
    "NoneType": lambda heap, value, limit: None,
    "bool": lambda heap, value, limit: bool(heap.builtins.integer(value.address)),
    "int": lambda heap, value, limit: heap.builtins.integer(value.address),
    "float": lambda heap, value, limit: _doubles(heap, value, "PyFloatObject", "ob_fval", 1)[0],
    "complex": lambda heap, value, limit: complex(*_doubles(heap, value, "PyComplexObject", "cval__real", 2)),
    "str": lambda heap, value, limit: heap.builtins.string(value.address, limit),
    "bytes": lambda heap, value, limit: heap.builtins.bytes_of(value.address, limit),
    "bytearray": lambda heap, value, limit: heap.reader.octets(
        heap.reader.get(value.address, "PyByteArrayObject", "ob_start"), min(value.length(), limit)
    ),
    **dict.fromkeys(
        ["numpy.number", "numpy.bool"], lambda heap, value, limit: arrays.scalar_number(value, heap.reader)
    ),
}
_MEASURES: dict[str, Callable[[Heap, Value], int]] = {
    **dict.fromkeys(["list", "tuple", "bytes", "bytearray", "collections.deque", "array.array"], _size),
    **dict.fromkeys(
        ["set", "frozenset"], lambda heap, value: heap.reader.count(value.address, "PySetObject", "used")
    ),
    "str": lambda heap, value: heap.reader.count(value.address, "PyASCIIObject", "length"),
    "dict": lambda heap, value: heap.reader.count(value.address, "PyDictObject", "ma_used"),
    "int": lambda heap, value: heap.builtins.bit_length(value.address),
    "numpy.ndarray": _first_dimension,
    "pyarrow.ChunkedArray": lambda heap, value: arrow.length(value, heap.reader),
    "_queue.SimpleQueue": _queue_length,
}
# A lister takes a limit and a start. These give addresses.
_BUILTIN_LISTERS: dict[str, Callable[[Builtins, int, int, int], Iterable[int]]] = {
    "list": Builtins.list_items,
    "tuple": Builtins.tuple_items,
    "set": Builtins.set_items,
    "frozenset": Builtins.set_items,
}
# These give a `Pointer` or a plain object of our own for each item.
_LISTERS: dict[str, Callable[[Value, Reader, int, int], Iterable[Any]]] = {
    "collections.deque": _deque_items,
    "_queue.SimpleQueue": _queue_items,
    "pyarrow.ChunkedArray": arrow.strings,
    "array.array": arrays.plain_array_items,
    "numpy.ndarray": arrays.array_items,
}
