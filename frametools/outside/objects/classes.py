"""A target's classes, and where their instances keep their attributes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from frametools.frames.values import Class, Unreadable, Value
from frametools.outside.objects.builtins import Builtins
from frametools.outside.reader import WORD, Seen

_LONGEST_MRO = 128
_MOST_MEMBERS = 1024
_MOST_SUBCLASSES = 1024
_DICT_BEFORE_INSTANCE = -24  # 3.12 has no constant for this.


class Member(NamedTuple):
    """A slot, or a field that a C class exposes. `kind` is the `type` of its `PyMemberDef`."""

    kind: int
    offset: int


class Attributes(NamedTuple):
    """An instance's attributes are in a dict, or in bare values that go with its class's shared keys."""

    mapping: int = 0
    keys: int = 0
    values: int = 0


class RemoteClass(Class):
    def __init__(self, address: int, classes: RemoteClasses, bases: list[RemoteClass]) -> None:
        self.address, self._classes = address, classes
        self._builtins = builtins = classes.builtins
        self._reader = reader = builtins.reader
        self._type = reader.record(address, "PyTypeObject")
        if not self._has("READY") or not 0 < self._type["tp_basicsize"] < 2**24:
            raise Unreadable(f"the class at {address:#x} is damaged")
        self._members: dict[str, Value | None] = {}
        # A class can be freed too, and another made in its place. That one would have another name.
        self.witness: list[Seen] = []
        if self._has("HEAPTYPE"):
            name_at = address + reader.structs.offset("PyHeapTypeObject", "ht_name")
            found = reader.peek(WORD, name_at)
            self.witness.append((WORD, name_at, found))
            held = builtins.dict_lookup(self._type["tp_dict"], "__module__")
            module = builtins.name(held) if held and builtins.is_a(held, "UNICODE") else ""
            name = builtins.name(found[0])
        else:
            module, _, name = reader.c_string(self._type["tp_name"]).rpartition(".")
            module = module or "builtins"
        super().__init__(name, module, self._has("IMMUTABLETYPE"), self._type["tp_basicsize"], bases)
        self._lineage = [self, *bases]

    def member(self, name: str) -> Value | None:
        """From 3.12 the namespace of a builtin class is kept elsewhere. Nothing needs to look in one."""
        if name not in self._members:
            namespace = self._type["tp_dict"]
            found = self._builtins.dict_lookup(namespace, name) if namespace else 0
            self._members[name] = self._classes.value_at(found) if found else None
        return self._members[name]

    @functools.cached_property
    def own_members(self) -> dict[str, Member]:
        return self._reader.unlogged(self._read_members)

    @functools.cached_property
    def members(self) -> dict[str, Member]:
        return {name: member for each in reversed(self._lineage) for name, member in each.own_members.items()}

    @functools.cached_property
    def slots(self) -> list[tuple[str, Member]]:
        """Those that `__slots__` made, a base's first."""
        having = (each for each in reversed(self._lineage) if not each.is_fixed and each.member("__slots__"))
        return [slot for each in having for slot in each.own_members.items()]

    def attributes(self, instance: int) -> Attributes:
        reader, release = self._reader, self._reader.build.release
        if not self._has("MANAGED_DICT"):
            offset = self._type["tp_dictoffset"]
            if offset < 0:  # It is counted from the end of an instance whose size varies.
                count = abs(reader.get(instance, "PyVarObject", "ob_size"))
                offset += (self.size + count * self._type["tp_itemsize"] + 7) // 8 * 8
            return Attributes(reader.word(instance + offset) if offset else 0)
        where = instance + reader.constants.get("MANAGED_DICT_OFFSET", _DICT_BEFORE_INSTANCE)
        mapping, values = reader.word(where), 0
        if release.has_tagged_dict:
            mapping, values = (0, mapping + 1) if mapping & 1 else (mapping, 0)
        elif "Py_TPFLAGS_INLINE_VALUES" not in reader.constants:
            values = reader.word(where - 8)
        elif not mapping and self._has("INLINE_VALUES"):
            header = reader.structs.sizes["PyObject"]
            inline = instance + (self.size if release.inlines_after_slots else header)
            values = inline if reader.get(inline, "PyDictValues", "valid") else 0
        keys = reader.get(self.address, "PyHeapTypeObject", "ht_cached_keys") if values else 0
        return Attributes(mapping, keys, values)

    def with_subclasses(self) -> list[int]:
        """The addresses of this class and of all that derive from it."""
        reader, found = self._reader, [self.address]
        for each in found:
            table = reader.get(each, "PyHeapTypeObject", "ht_type__tp_subclasses")
            if table and len(found) < _MOST_SUBCLASSES:
                for _, reference in self._builtins.dict_entries(table, _MOST_SUBCLASSES):
                    subclass = reader.get(reference, "PyWeakReference", "wr_object")
                    if subclass not in found and self._builtins.is_a(subclass, "TYPE"):
                        found.append(subclass)
        return found

    def _has(self, flag: str) -> bool:
        return bool(self._type["tp_flags"] & self._reader.constants[f"Py_TPFLAGS_{flag}"])

    def _read_members(self) -> dict[str, Member]:
        found, first, size = {}, self._type["tp_members"], self._reader.structs.sizes["PyMemberDef"]
        if not first:
            return {}
        for at in range(first, first + size * _MOST_MEMBERS, size):
            if not (name := self._reader.word(at)):
                break
            definition = self._reader.record(at, "PyMemberDef")
            found[self._reader.c_string(name)] = Member(definition["type"], definition["offset"])
        return found


class RemoteClasses:
    """The classes met so far."""

    def __init__(self, builtins: Builtins, value_at: Callable[[int], Value]) -> None:
        self.builtins, self.value_at = builtins, value_at
        self._known: dict[int, RemoteClass] = {}

    def at(self, address: int) -> RemoteClass:
        reader = self.builtins.reader
        if (found := self._known.get(address)) is None:
            found = reader.for_keeps(lambda: self._read(address))
        reader.rely_on(found.witness)
        return found

    def forget(self) -> None:
        """Drops the classes that the target could have freed or changed."""
        self._known = {address: each for address, each in self._known.items() if each.is_fixed}

    def _read(self, address: int) -> RemoteClass:
        """Reads the bases first, the last one first, so that each has its own bases ready."""
        mro = self._mro(address)
        for each in reversed(mro):
            if each not in self._known:
                bases = [self._known[base] for base in self._mro(each)[1:] if base in self._known]
                self._known[each] = RemoteClass(each, self, bases)
        return self._known[address]

    def _mro(self, address: int) -> tuple[int, ...]:
        self.builtins.require(address, "TYPE")
        mro = self.builtins.reader.get(address, "PyTypeObject", "tp_mro")
        return address, *(each for each in self.builtins.tuple_items(mro, _LONGEST_MRO) if each != address)
