"""Decodes the builtin objects that all else is made of. Objects are given and returned as addresses."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from itertools import islice
from typing import Any

from frametools.frames.values import Unreadable, attempt
from frametools.native.layouts.structs import StructShape
from frametools.outside.reader import WORD, Reader, packing

MOST_ITEMS = 2**20  # No more of one container's slots are looked at.
_LONGEST_NAME = 4096
_MOST_DIGITS = 4096
_DIGIT_BITS = 30
_SLOTS_AT_ONCE = 512
_GENERAL_KEYS = 0  # In this kind of dict, each entry starts with its key's hash.


class Builtins:
    def __init__(self, reader: Reader) -> None:
        self.reader, self._offset = reader, reader.structs.offset
        self._flags: dict[int, int] = {}
        self._indexes: dict[tuple[int, int], tuple[dict[int, dict[int, int]], dict[str, int]]] = {}
        self._type_at = self._offset("PyObject", "ob_type")
        self._header = packing("12xIqQ" if reader.build.is_free_threaded else "IH2xQ")

    def type_of(self, address: int) -> int:
        """The object's class, if the object is alive."""
        if address % 8:
            raise Unreadable(f"no object starts at {address:#x}")
        cls = self._class_if_alive(address, *self.reader.peek(self._header, address))
        self.reader.rely_on([(WORD, address + self._type_at, (cls,))])
        return cls

    def glance(self, address: int, cls: int, shape: StructShape) -> dict[str, Any]:
        """Fields of an instance of `cls` that are expected to change, and so can't be confirmed.

        Its memory may serve some other end for a moment, so they are read in one call with its header.
        """
        (data,) = self.reader.peek(packing(f"{shape.start + shape.packing.size}s"), address)
        if self._class_if_alive(address, *self._header.unpack_from(data)) != cls:
            raise Unreadable(f"the object at {address:#x} has been replaced")
        return shape.unpack(data[shape.start :])

    def _class_if_alive(self, address: int, count: int, rest: int, cls: int) -> int:
        # A freed object's count is zero, or has been overwritten by the allocator's pointer to a free block.
        # With the GIL, `rest` is bits that such a pointer has and no count reaches. Without it, `rest` is the
        # count that other threads keep, above two bits of flags.
        is_alive = (count or rest > 3) if self.reader.build.is_free_threaded else (count and not rest)
        if not is_alive:
            raise Unreadable(f"the object at {address:#x} has been freed")
        return cls

    def flags_of(self, cls: int) -> int:
        if cls not in self._flags:
            self._flags[cls] = self.reader.sample(cls, "PyTypeObject", "tp_flags")
        return self._flags[cls]

    def is_a(self, address: int, kind: str) -> bool:
        """`kind` is "TYPE", "UNICODE", "BYTES", "TUPLE" or "DICT"."""
        flag = self.reader.constants[f"Py_TPFLAGS_{kind}_SUBCLASS"]
        return bool(self.flags_of(self.type_of(address)) & flag)

    def require(self, address: int, kind: str) -> None:
        if not self.is_a(address, kind):
            raise Unreadable(f"the object at {address:#x} is no {kind.lower()}")

    def name(self, address: int) -> str:
        """The text of a short string, which the object has to be."""
        decoded = {} if self.reader.decoded is None else self.reader.decoded
        if ("name", address) not in decoded:
            self.require(address, "UNICODE")
            decoded["name", address] = self.string(address, _LONGEST_NAME)
        return str(decoded["name", address])

    def string(self, address: int, limit: int) -> str:
        reader = self.reader
        header = reader.record(address, "PyASCIIObject", "length", "state")
        # The bits of `interned` come first, and then the width of a character and the two flags.
        state = header["state"] >> (8 if reader.build.is_free_threaded else 2)
        width, is_compact, is_ascii = state & 7, state & 8, state & 16
        if not is_compact:
            data = reader.get(address, "PyUnicodeObject", "data")
        elif is_ascii:
            data = address + reader.structs.sizes["PyASCIIObject"]
        else:
            data = address + self._offset("PyUnicodeObject", "data")
        count = min(header["length"], limit)
        try:
            if width == 1:
                return reader.octets(data, count).decode("ascii" if is_ascii else "latin-1")
            return "".join(map(chr, reader.array({2: "H", 4: "I"}[width], data, count)))
        except (KeyError, ValueError, OverflowError):
            raise Unreadable("the string is damaged") from None

    def bytes_of(self, address: int, limit: int) -> bytes:
        self.require(address, "BYTES")
        count = min(self.reader.get(address, "PyVarObject", "ob_size"), limit)
        return self.reader.octets(address + self._offset("PyBytesObject", "ob_sval"), count)

    def digit_count(self, address: int) -> int:
        """How many digits an int has. It is negative if the int is."""
        if not self.reader.structs.has("PyLongObject", "long_value__lv_tag"):
            return self.reader.get(address, "PyLongObject", "ob_size")
        # The tag's two lowest bits are 0 for a positive number, 1 for zero and 2 for a negative one.
        tag = self.reader.get(address, "PyLongObject", "long_value__lv_tag")
        return (tag >> 3) * (1 - (tag & 3))

    def integer(self, address: int) -> int:
        count, number = self.digit_count(address), 0
        if abs(count) > _MOST_DIGITS:
            raise Unreadable("the int is too large to copy")
        for digit in reversed(self._digits(address, 0, abs(count))):
            number = number << _DIGIT_BITS | digit
        return -number if count < 0 else number

    def bit_length(self, address: int) -> int:
        if not (count := abs(self.digit_count(address))):
            return 0
        return (count - 1) * _DIGIT_BITS + self._digits(address, count - 1, 1)[0].bit_length()

    def _digits(self, address: int, start: int, count: int) -> tuple[int, ...]:
        first = address + self._offset("PyLongObject", "long_value__ob_digit") + 4 * start
        digits = self.reader.array("I", first, count)
        if digits and (max(digits) >> _DIGIT_BITS or not digits[-1]):
            raise Unreadable("the int is damaged")
        return digits

    def tuple_items(self, address: int, limit: int = MOST_ITEMS, start: int = 0) -> tuple[int, ...]:
        self.require(address, "TUPLE")
        return self._slice(address, address + self._offset("PyTupleObject", "ob_item"), limit, start)

    def list_items(self, address: int, limit: int, start: int) -> tuple[int, ...]:
        return self._slice(address, self.reader.get(address, "PyListObject", "ob_item"), limit, start)

    def _slice(self, address: int, items: int, limit: int, start: int) -> tuple[int, ...]:
        count = min(self.reader.count(address, "PyVarObject", "ob_size") - start, limit, MOST_ITEMS)
        return self.reader.array("Q", items + 8 * start, max(count, 0))

    def set_items(self, address: int, limit: int, start: int = 0) -> list[int]:
        table = self.reader.record(address, "PySetObject", "mask", "table")
        # A slot is a key and its hash. The hash of a key that has been removed is -1.
        slots = self._slots(table["table"], table["mask"] + 1, 16)
        used = (at for at, (key, code) in slots if key and code != -1)
        return [self.reader.word(at) for at in islice(used, start + limit)][start:]

    def dict_entries(self, address: int, limit: int) -> list[tuple[int, int]]:
        self.require(address, "DICT")
        self.reader.count(address, "PyDictObject", "ma_used")
        found = self.reader.record(address, "PyDictObject", "ma_keys", "ma_values")
        return self.entries(found["ma_keys"], found["ma_values"], limit)

    def dict_lookup(self, address: int, name: str) -> int:
        """The value's address, or zero."""
        self.require(address, "DICT")
        found = self.reader.record(address, "PyDictObject", "ma_keys", "ma_values")
        return self.lookup(found["ma_keys"], found["ma_values"], name)

    def entries(self, keys: int, values: int, limit: int) -> list[tuple[int, int]]:
        """`values` is zero, unless the keys are shared between instances that each keep their own values."""
        first, width, count = self._entry_table(keys)
        if values:
            order = self._insertion_order(values)[:limit]
            return [self._entry(first + index * width, values, index) for index in order if index < count]
        slots = self._slots(first, count, width)
        return [self._entry(at, 0, 0) for at in islice((at for at, (_, value) in slots if value), limit)]

    def lookup(self, keys: int, values: int, name: str) -> int:
        """The target's hashes are secret, so this keeps its own index of each table's string keys.

        A key's length is far quicker to read than its text, so only those of the name's length are indexed.
        """
        first, width, count = self._entry_table(keys)
        for _ in range(2):
            if (keys, count) not in self._indexes:
                lengths = self.reader.unlogged(lambda: self._lengths(first, width, count))
                self._indexes[keys, count] = lengths, {}
            unread, known = self._indexes[keys, count]
            if len(name) in unread:
                known |= self.reader.unlogged(functools.partial(self._index, unread.pop(len(name))))
            if (index := known.get(name)) is None:
                return 0
            if values and index not in self._insertion_order(values):
                return 0
            key, value = self._entry(first + index * width, values, index)
            if not key or attempt(self.name, key) == name:
                return value
            del self._indexes[keys, count]  # Another table has been made at this address.
        raise Unreadable("the dict keeps changing")

    def forget(self) -> None:
        self._flags.clear()
        self._indexes.clear()

    def _lengths(self, first: int, width: int, count: int) -> dict[int, dict[int, int]]:
        """By the length that each key has if it is a string, the key and its entry's index."""
        found: dict[int, dict[int, int]] = {}
        length_at = self._offset("PyASCIIObject", "length")
        for at, (key, _) in self._slots(first, count, width):
            if key and (length := attempt(self.reader.peek, WORD, key + length_at)):
                found.setdefault(length[0], {})[key] = (at - first) // width
        return found

    def _index(self, keys: dict[int, int]) -> dict[str, int]:
        return {name: index for key, index in keys.items() if (name := attempt(self.name, key)) is not None}

    def _entry_table(self, keys: int) -> tuple[int, int, int]:
        """The address of the first entry's key, the width of an entry, and how many there are."""
        found = self.reader.record(keys, "PyDictKeysObject", "dk_log2_size", "dk_log2_index_bytes", "dk_kind")
        count = self.reader.count(keys, "PyDictKeysObject", "dk_nentries")
        size = found["dk_log2_size"]
        if not size <= found["dk_log2_index_bytes"] < 48 or count > 1 << size:
            raise Unreadable("the dict is damaged")
        first = keys + self._offset("PyDictKeysObject", "dk_indices") + (1 << found["dk_log2_index_bytes"])
        return (first + 8, 24, count) if found["dk_kind"] == _GENERAL_KEYS else (first, 16, count)

    def _entry(self, at: int, values: int, index: int) -> tuple[int, int]:
        key, value = self.reader.array("Q", at, 2)
        if values:
            has_header = "PyDictValues" in self.reader.structs.sizes
            header = self._offset("PyDictValues", "values") if has_header else 0
            value = self.reader.word(values + header + 8 * index)
        return key, value

    def _insertion_order(self, values: int) -> bytes:
        """The indices of an instance's values. They follow the values from 3.13, and precede them before."""
        if "PyDictValues" in self.reader.structs.sizes:
            found = self.reader.record(values, "PyDictValues", "capacity", "size")
            order = values + self._offset("PyDictValues", "values") + 8 * found["capacity"]
            return self.reader.octets(order, found["size"])
        size = self.reader.octets(values - 2, 1)[0]
        return self.reader.octets(values - 2 - size, size)[::-1]

    def _slots(self, first: int, count: int, width: int) -> Iterator[tuple[int, tuple[int, int]]]:
        """The address and the first two words of each slot of a hash table.

        These reads only serve to find the slots that are in use, so they are not logged.
        """
        words = width // 8
        for start in range(0, min(count, MOST_ITEMS), _SLOTS_AT_ONCE):
            at, some = first + start * width, min(count - start, _SLOTS_AT_ONCE)
            data = self.reader.peek(packing(f"{(some - 1) * words + 2}q"), at)
            yield from zip(range(at, at + some * width, width), zip(data[::words], data[1::words]))  # noqa: B905
        if count > MOST_ITEMS:
            raise Unreadable("the table is too large to search")
