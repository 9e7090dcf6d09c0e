"""The structs in cdefs/objects/, for any supported version. This module reads no memory itself."""

from __future__ import annotations

import importlib
import os
import struct
from typing import Any, NamedTuple


class Unreadable(Exception):
    """A value is not what its reader expects, or can't be confirmed."""


class StructShape(NamedTuple):
    """How to unpack some fields of a struct from the bytes that begin `start` bytes into it."""

    start: int
    packing: struct.Struct
    names: tuple[str, ...]
    objects: dict[str, int]  # The fields that point at Python objects, with their offsets.

    def unpack(self, data: bytes) -> dict[str, Any]:
        return dict(zip(self.names, self.packing.unpack(data), strict=True))


# The classes that use each struct of cdefs/objects/private.h and futures_*.h.
_USERS = {
    "sequence_iterator": """list_iterator list_reverseiterator tuple_iterator str_iterator str_ascii_iterator
        bytes_iterator bytearray_iterator reversed iterator""",
    "array_iterator": "array.arrayiterator",
    "dict_iterator": """dict_keyiterator dict_valueiterator dict_itemiterator dict_reversekeyiterator
        dict_reversevalueiterator dict_reverseitemiterator""",
    "deque_iterator": """collections._deque_iterator collections._deque_reverse_iterator
        _collections._deque_iterator _collections._deque_reverse_iterator""",
    "dict_view": "dict_keys dict_values dict_items mappingproxy",
    "buffered_file": "_io.BufferedReader _io.BufferedRandom _io.BufferedWriter",
    "long_range_iterator": "longrange_iterator",
    "csv_reader": "_csv.reader",
    "deque": "collections.deque",
    "array": "array.array",
    "decimal": "decimal.Decimal",
    "timezone": "datetime.timezone",
    "lock": "_thread.lock",
    "rlock": "_thread.RLock",
    "shared_lock": "_multiprocessing.SemLock",
    "thread_handle": "_thread._ThreadHandle",
    "simple_queue": "_queue.SimpleQueue",
    "raw_file": "_io.FileIO",
    "text_file": "_io.TextIOWrapper",
    "socket": "_socket.socket",
    "future": "_asyncio.Future",
    "task": "_asyncio.Task",
    "ndarray": "numpy.ndarray",
    "dtype": "numpy.dtype",
    "timestamp": "pandas._Timestamp",
    "greenlet": "greenlet.greenlet",
    **{name: name for name in ("set_iterator", "range_iterator", "enumerate", "zip", "map", "filter")},
    **{name: f"itertools.{name}" for name in ("islice", "chain", "batched")},
}
PRIVATE_STRUCTS = {cls: name for name, classes in _USERS.items() for cls in classes.split()}

# Where versions name a field differently: the name that callers use, and the other.
_SYNONYMS = {
    "_PyInterpreterFrame": {"f_executable": "f_code", "f_funcobj": "f_func", "instr_ptr": "prev_instr"},
    "PyThreadState": {"py_recursion_remaining": "recursion_remaining"},
    "PyLongObject": {"long_value__ob_digit": "ob_digit"},
    "PyInterpreterState": {"imports__modules": "modules"},
}


def load_all() -> None:
    """Imports the declarations for every version."""
    for name in os.listdir(os.path.dirname(__file__)):
        if name.endswith("_objects.py"):
            importlib.import_module(f"{__package__}.{name.removesuffix('.py')}")


class Structs:
    """The declarations for one version, such as "3.12" or "3.14t". LookupError if there are none."""

    def __init__(self, name: str) -> None:
        try:
            table = importlib.import_module(
                f"frametools.native.layouts._layout_{name.replace('.', '')}_objects"
            )
        except ModuleNotFoundError:
            raise LookupError(name) from None
        self.constants: dict[str, int] = table.CONSTANTS
        self.sizes: dict[str, int] = {each: size for each, (size, _) in table.STRUCTS.items()}
        self._fields: dict[str, dict[str, tuple[int, str]]] = {
            each: dict(fields) for each, (_, fields) in table.STRUCTS.items()
        }
        for each, synonyms in _SYNONYMS.items():
            for usual, other in synonyms.items():
                if other in self._fields[each]:
                    self._fields[each][usual] = self._fields[each].pop(other)
        self._shapes: dict[tuple[str, tuple[str, ...]], StructShape] = {}
        self._private: dict[tuple[str, int], StructShape] = {}

    def has(self, name: str, field: str) -> bool:
        return field in self._fields.get(name, ())

    def offset(self, name: str, field: str) -> int:
        return self._fields[name][field][0]

    def move(self, name: str, field: str, offset: int) -> None:
        """Corrects an offset, for a build that publishes its own."""
        self._fields[name][field] = offset, self._fields[name][field][1]
        self._shapes.clear()

    def shape(self, name: str, *wanted: str) -> StructShape:
        """For the wanted fields, by default all that follow the object header."""
        if (found := self._shapes.get((name, wanted))) is None:
            chosen = wanted or self._fields[name].keys() - self._fields["PyObject"].keys()
            fields = sorted((*self._fields[name][field], field) for field in chosen)
            start, codes = fields[0][0], "="
            for offset, code, _ in fields:
                if (gap := offset - start - struct.calcsize(codes)) < 0:
                    raise Unreadable(f"the fields of {name} overlap")
                codes += f"{gap}x{code.replace('O', 'Q')}"
            names = tuple(field for _, _, field in fields)
            objects = {field: offset for offset, code, field in fields if code == "O"}
            found = self._shapes[name, wanted] = StructShape(start, struct.Struct(codes), names, objects)
        return found

    def private(self, cls: str, size: int) -> StructShape:
        """The form of a C class's private struct that has the size of its instances."""
        if (cls, size) not in self._private:
            for name, declared in self.sizes.items():
                fits = declared <= size if name.endswith("__start") else declared == size
                if fits and name.partition("__")[0] == PRIVATE_STRUCTS.get(cls):
                    self._private[cls, size] = self.shape(name)
                    break
            else:
                raise Unreadable(f"no struct is declared for a {cls} of {size} bytes")
        return self._private[cls, size]
