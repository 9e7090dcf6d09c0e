"""Values of this process.

Every read goes straight to C code of a builtin class, which no subclass can replace.
"""

from __future__ import annotations

import gc
from collections import deque
from collections.abc import Iterable
from itertools import islice
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any

from frametools.frames.classes import (
    exact_str,
    is_a,
    is_fixed_type,
    type_dict,
    type_module,
    type_mro,
    type_name,
    type_size,
)
from frametools.frames.values import Class, Unreadable, Value
from frametools.native.layouts.internals import read_private

_COPIERS: dict[str, Any] = {"int": int.__int__, "float": float.__float__, "complex": complex.__complex__}
_STRINGS: dict[str, Any] = {"str": str, "bytes": bytes, "bytearray": bytearray}
_ITERABLES: dict[str, Any] = {cls.__name__: cls for cls in (list, tuple, set, frozenset)}
_ITERABLES["collections.deque"] = deque
_SIZED = {**_STRINGS, **_ITERABLES, "dict": dict}
_CLOCK_FIELDS = {
    "datetime.datetime": ("year", "month", "day", "hour", "minute", "second", "microsecond"),
    "datetime.time": ("hour", "minute", "second", "microsecond"),
    "datetime.date": ("year", "month", "day"),
}
_SPELLED_BY = {
    **dict.fromkeys(["_thread.lock", "_thread.RLock", "datetime.timedelta"], "__repr__"),
    **dict.fromkeys(["decimal.Decimal", "numpy.datetime64"], "__str__"),
}
# Only the Task that is written in Python has these attributes. The one in C has a method for each.
_TASK_METHODS = {"_name": "get_name", "_num_cancels_requested": "cancelling"}
_ATTEMPTS = 3


class LiveClass(Class):
    def __init__(self, cls: type, classes: LiveClasses) -> None:
        bases = [classes.of(base) for base in (type_mro(cls) or ())[1:] if base is not cls]
        name = exact_str(type_name(cls))
        super().__init__(name, type_module(cls), is_fixed_type(cls), type_size(cls), bases)
        self.type = cls
        self._lineage = [self, *bases]
        self._members: dict[str, list[Any]] = {}
        self.slots: list[tuple[str, Any]] = [
            (exact_str(name), descriptor)
            for each in reversed(self._lineage)
            if not each.is_fixed and "__slots__" in type_dict(each.type)
            for name, descriptor in list(type_dict(each.type).items())
            if type(descriptor) is MemberDescriptorType
        ]

    def member(self, name: str) -> Value | None:
        namespace = type_dict(self.type)
        return look_at(namespace[name]) if name in namespace else None

    def members(self, name: str) -> list[Any]:
        """What each class of the MRO has under that name."""
        if self.is_fixed or name not in self._members:
            found = [type_dict(each.type)[name] for each in self._lineage if name in type_dict(each.type)]
            if self.is_fixed:  # A fixed class is kept for good, so it mustn't gather every name ever asked.
                return found
            self._members[name] = found
        return self._members[name]

    def fixed(self, key: str) -> Any:
        """The fixed base with that key."""
        return next(each.type for each in self._lineage if each.is_fixed and each.key == key)


class LiveClasses:
    """The classes met in one look at the program. It keeps them alive, and notices no later change."""

    _fixed: dict[int, LiveClass] = {}

    def __init__(self) -> None:
        self._others: dict[int, LiveClass] = {}  # The key is an id, as hashing a class may run its metaclass.

    def of(self, cls: type) -> LiveClass:
        found = self._fixed.get(id(cls)) or self._others.get(id(cls))
        if found is None:
            found = LiveClass(cls, self)
            table = self._fixed if all(each.is_fixed for each in found.mro) else self._others
            table[id(cls)] = found
        return found


def look_at(value: object) -> Live:
    return Live(value, LiveClasses())


class Live(Value):
    __slots__ = ("_classes", "object")
    cls: LiveClass

    def __init__(self, value: Any, classes: LiveClasses) -> None:
        self.object, self._classes = value, classes
        self.address, self.cls = id(value), classes.of(type(value))

    def stored(self, name: str) -> Value | None:
        members = self.cls.members(name)
        try:
            if not members:  # Then this can only look in the instance's dict, which some C classes hide.
                return self._wrap(object.__getattribute__(self.object, name))
            for member in members:
                if type(member) is MemberDescriptorType:
                    return self._wrap(member.__get__(self.object))
        except (AttributeError, TypeError):
            return None
        return self._in(self._instance_dict(), name)

    def computed(self, name: str) -> Value | None:
        if name in _TASK_METHODS and "_asyncio.Task" in self.cls.fixed_keys:
            return self._wrap(self._call("_asyncio.Task", _TASK_METHODS[name]))
        for member in self.cls.members(name):
            if type(member) is GetSetDescriptorType and is_fixed_type(member.__objclass__):
                try:
                    return self._wrap(member.__get__(self.object))
                except Exception:  # It is closed, empty or half built.
                    return None
        return None

    def fields(self, limit: int) -> list[tuple[str, Value]]:
        found: list[tuple[str, Value]] = []
        for name, descriptor in self.cls.slots:
            try:
                found.append((name, self._wrap(descriptor.__get__(self.object))))
            except (AttributeError, TypeError):
                continue
        entries = _some(dict.items, self._instance_dict(), limit)
        return found + [(exact_str(name), self._wrap(value)) for name, value in entries if is_a(name, str)]

    def plain(self, limit: int = 1000) -> Any:
        if self.object is None or type(self.object) is bool:
            return self.object
        if type(self.object) is str:
            return self.object[:limit]
        for key in self.cls.fixed_keys:
            if key in _COPIERS:
                return _COPIERS[key](self.object)
            if key in _STRINGS:
                start = _STRINGS[key].__getitem__(self.object, slice(limit))
                return bytes(start) if key == "bytearray" else start
        is_numpys = not self.cls.fixed_keys.isdisjoint(("numpy.number", "numpy.bool"))
        if is_numpys and type(number := self._call("numpy.generic", "item")) in (bool, int, float, complex):
            return number
        raise Unreadable(f"a {self.cls.key} is no number or string")

    def length(self) -> int:
        for key in self.cls.fixed_keys:
            if key in _SIZED:
                return int(_SIZED[key].__len__(self.object))
            if key in _MEASURED_BY:
                return int(self._call(key, _MEASURED_BY[key]))
        raise Unreadable(f"a {self.cls.key} has no length")

    def items(self, limit: int, start: int = 0) -> list[Value]:
        keys = self.cls.fixed_keys
        for key in keys:
            if key in _ITERABLES:
                return [*map(self._wrap, _some(_ITERABLES[key].__iter__, self.object, start + limit, start))]
            if key in _INDEXED_BY:
                count = self.as_a(int, "size") if key == "numpy.ndarray" else self.length()
                indices = range(start, min(start + limit, count))
                return [self._wrap(self._call(key, _INDEXED_BY[key], index)) for index in indices]
        if "pyarrow.ChunkedArray" in keys:
            return [*map(self._wrap, self._call("pyarrow.ChunkedArray", "slice", start, limit).to_pylist())]
        if "_queue.SimpleQueue" in keys:
            state = self.internals()
            if "list" in state:
                return self.inner("list").items(limit, state["first"] + start)
            return [each for each in self.held() if each.address != id(type(self.object))][start:][:limit]
        raise Unreadable(f"a {self.cls.key} has no items")

    def entries(self, limit: int) -> list[tuple[Value, Value]]:
        return [(self._wrap(key), self._wrap(value)) for key, value in _some(dict.items, self._dict(), limit)]

    def lookup(self, key: str) -> Value | None:
        return self._in(self._dict(), key)

    def text(self) -> str:
        keys = self.cls.fixed_keys
        if "numpy.dtype" in keys:
            return self.as_a(str, "name")
        for key, names in _CLOCK_FIELDS.items():
            if key in keys:
                zone = self.get("tzinfo")
                if zone is None or zone.cls.is_fixed:
                    return str(self._call(key, "isoformat"))
                # The zone's methods are the program's, so its offset is left out.
                return str(self.cls.fixed(key)(*(self.as_a(int, name) for name in names)).isoformat())
        for key, method in _SPELLED_BY.items():
            if key in keys:
                return str(self._call(key, method))
        raise Unreadable(f"a {self.cls.key} doesn't spell itself")

    def internals(self) -> dict[str, Any]:
        if self.cls.base == "longrange_iterator":  # The collector doesn't know what this one refers to.
            _, (numbers,), index = self.object.__reduce__()
            length = -((numbers.start - numbers.stop) // numbers.step)  # `len` would overflow.
            fields = {"index": index, "start": numbers.start, "step": numbers.step, "length": max(length, 0)}
            return {name: number for name, number in fields.items() if number is not None}
        owner = self.cls.private_owner
        state, objects = read_private(self.object, owner.key, owner.size)
        for name, each in objects.items():
            state[name] = self._wrap(each)
        return state

    def held(self) -> list[Value]:
        return [*map(self._wrap, gc.get_referents(self.object))]

    def memory(self, address: int, size: int) -> bytes:
        from frametools.native.system.calls import read_own_memory  # A report from outside needs no ctypes.

        try:
            return read_own_memory(address % 2**64, size)
        except (OSError, AttributeError):  # Only Linux has the call.
            raise Unreadable(f"nothing is at {address:#x}") from None

    def as_class(self) -> Class:
        return self._classes.of(self.object)

    def free_variable(self, name: str) -> Value | None:
        if self.cls.key != "function" or name not in (names := self.object.__code__.co_freevars):
            return None
        return self._wrap(self.object.__closure__[names.index(name)]).get("cell_contents")

    def referent(self) -> Value | None:
        return self._wrap(self._call("weakref.ReferenceType", "__call__")).get()

    def _wrap(self, value: object) -> Value:
        return Live(value, self._classes)

    def _call(self, key: str, method: str, *arguments: object) -> Any:
        try:
            return getattr(self.cls.fixed(key), method)(self.object, *arguments)
        except Exception as error:  # It is of another class, or has been resized, or is half built.
            raise Unreadable(f"{key}.{method} failed") from error

    def _dict(self) -> dict[object, object]:
        if "dict" not in self.cls.fixed_keys:
            raise Unreadable(f"a {self.cls.key} is no dict")
        mapping: dict[object, object] = self.object
        return mapping

    def _instance_dict(self) -> dict[object, object]:
        for member in self.cls.members("__dict__"):
            if type(member) is GetSetDescriptorType or type(member) is MemberDescriptorType:
                try:
                    found: dict[object, object] = member.__get__(self.object)
                except (AttributeError, TypeError):
                    break
                return found if is_a(found, dict) else {}
        return {}

    def _in(self, mapping: dict[object, object], key: str) -> Value | None:
        found = dict.get(mapping, key, self)  # No dict of the program's holds this wrapper.
        return None if found is self else self._wrap(found)


_MEASURED_BY = {
    "int": "bit_length",
    "_queue.SimpleQueue": "qsize",
    **dict.fromkeys(["array.array", "numpy.ndarray", "pyarrow.ChunkedArray"], "__len__"),
}
_INDEXED_BY = {"array.array": "__getitem__", "numpy.ndarray": "item"}


def _some(iterate: Any, container: object, stop: int, start: int = 0) -> Iterable[Any]:
    for _ in range(_ATTEMPTS):
        try:
            return list(islice(iterate(container), start, stop))
        except RuntimeError:  # Another thread, or a finalizer, resized it.
            continue
    raise Unreadable("the container keeps changing")
