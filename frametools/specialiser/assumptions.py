"""The facts that some compiled code relies on. machine/rules/objects/facts.py checks them as it runs."""

from __future__ import annotations

import array
import functools
import gc
import random
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from frametools.guards.writer import GENUINE_BUILTINS
from frametools.machine.rules.objects.facts import (
    ANY_VALUE,
    OF_THIS_TYPE,
    PLACE,
    ROW_BYTES,
    WITNESS_WORDS,
    FactKind,
    FactRow,
)
from frametools.machine.values import Unsupported
from frametools.native.layouts import objects
from frametools.native.layouts.memory import word_at
from frametools.specialiser.items import UNKNOWN
from frametools.specialiser.shapes import is_plain

# The functions below have to run whatever builtins the program has patched.
globals()["__builtins__"] = GENUINE_BUILTINS

ABSENT: Any = object()
_MOST_ROWS = 2_000
_SETTLED_KINDS = (types.FunctionType, types.ModuleType, type, type(functools.cache(len)))


class Assumptions:
    """`changing` has the keys of the facts that have failed before, which aren't assumed again."""

    def __init__(self, changing: set[object]) -> None:
        self._changing = changing
        # Code has the addresses of some rows, so they mustn't move.
        self.rows, self._used = array.array("q", bytes(ROW_BYTES * _MOST_ROWS)), 0
        self._addresses: dict[object, int] = {}
        self._hints: dict[object, array.array[int]] = {}
        # By the address of the 32 bits that stand for each.
        self._groups: dict[int, dict[object, FactRow]] = {}
        self._checks: dict[object, Callable[[], bool]] = {}
        self.kept: dict[int, object] = {}  # all that the code has the address of
        self.namespaces: set[int] = set()

    def keep(self, value: object) -> int:
        self.kept[id(value)] = value
        return id(value)

    def hint(self, cls: type, name: str) -> int:
        """For the instances that keep that attribute in a dict."""
        words = self._hints.setdefault((id(cls), name), array.array("q", [self._name(name), 0]))
        return words.buffer_info()[0]

    def _name(self, name: str) -> int:
        return self.keep(sys.intern(name))

    def _expected(self, value: object) -> int:
        return 0 if value is ABSENT else ANY_VALUE if value is UNKNOWN else self.keep(value)

    def _add(self, key: object, row: FactRow, holds: Callable[[], bool], group: int = 0) -> int:
        if key in self._changing:
            raise Unsupported("what it refers to keeps changing")
        if key not in self._checks and len(self._checks) + len(self._groups) + 1 >= _MOST_ROWS:
            raise Unsupported("the code relies on too much already")
        self._checks.setdefault(key, holds)
        if group:
            self._groups.setdefault(group, {}).setdefault(key, row)
        elif key not in self._addresses:
            self._addresses[key] = self._write(row)
        elif self.rows[(self._addresses[key] - self.start) // 8 + 3] != row.expected:
            raise Unsupported("what it refers to has just changed")
        return self._addresses.get(key, 0)

    def _write(self, row: FactRow) -> int:
        self.rows[self._used : self._used + len(row)] = array.array("q", row)
        self._used += len(row)
        return self.start + 8 * (self._used - len(row))

    @property
    def start(self) -> int:
        return self.rows.buffer_info()[0]

    def finish(self) -> int:
        """Gives the address of the end of the rows."""
        for address, rows in self._groups.items():
            for row in FactRow(FactKind.GROUP, address, 0, ROW_BYTES * len(rows)), *rows.values():
                self._write(row)
        return self.start + 8 * self._used

    @property
    def witness_words(self) -> int:
        return 1 + WITNESS_WORDS * (len(self._addresses) + len(self._groups) + len(self.namespaces))

    def broken(self) -> Iterator[object]:
        return (key for key, holds in self._checks.items() if not holds())

    def entry(self, namespace: dict[str, Any], name: str, is_stored: bool = False) -> tuple[Any, int]:
        """Its value, ABSENT, or UNKNOWN if it is a variable. And where that variable's place is noted."""
        key: tuple[object, ...] = id(namespace), name
        value = namespace.get(name, ABSENT)
        if value is not ABSENT and (is_stored or key in self._changing or not is_settled(value)):
            value, key = UNKNOWN, (*key, "variable")
        self.namespaces.add(self.keep(namespace))
        row = FactRow(FactKind.ENTRY, id(namespace), self._name(name), self._expected(value))
        return value, PLACE + self._add(
            key, row, lambda: name in namespace if value is UNKNOWN else namespace.get(name, ABSENT) is value
        )

    def lookup(self, cls: type, name: str) -> Any:
        """What the class or a base has, or ABSENT. Of a variable, only the type may be relied on."""
        value = found_in(cls, name)
        if cls.__flags__ & objects.IS_IMMUTABLE:
            return value
        key: tuple[object, ...] = id(cls), name
        if self.is_a_variable(cls, name):
            kind, key = type(value), (*key, "variable")
            expected, holds = self.keep(kind) + OF_THIS_TYPE, functools.partial(_has_one, cls, name, kind)
        else:
            expected, holds = self._expected(value), functools.partial(_has, cls, name, value)
        row = FactRow(FactKind.LOOKUP, self.keep(cls), self._name(name), expected)
        self._add(key, row, holds, id(cls) + objects.TYPE_VERSION)
        if self._groups[id(cls) + objects.TYPE_VERSION][key] != row:
            raise Unsupported("what it refers to has just changed")
        return value

    def is_a_variable(self, cls: type, name: str) -> bool:
        """Whether the class has data under that name, which changes or which the code mustn't keep alive."""
        value = found_in(cls, name)
        is_data = value is not ABSENT and found_in(type(value), "__get__") is ABSENT and not callable(value)
        may_change = is_data and not cls.__flags__ & objects.IS_IMMUTABLE
        return may_change and ((id(cls), name) in self._changing or not is_settled(value))

    def field(self, owner: object, offset: int, read: Callable[[Any], Any]) -> Any:
        """What `read` gives of the owner, which has it at that offset. None may stand for NULL."""
        value = read(owner)
        word = word_at(id(owner) + offset)
        if word != self.keep(value) and (word or value is not None):
            raise Unsupported("what it refers to has just changed")
        row = FactRow(FactKind.WORD, self.keep(owner) + offset, 0, word)
        self._add((id(owner), offset), row, lambda: read(owner) is value)
        return value

    def shared_key(self, cls: type, name: str) -> int:
        """Its index among the keys that the class's instances share, which never changes, or else -1."""
        keys = objects.shared_keys(cls)
        if (index := objects.key_index(keys, name)) < 0:
            row = FactRow(FactKind.UNSHARED, keys, self._name(name))
            self.keep(cls)
            self._add(
                (keys, name), row, lambda: objects.key_index(keys, name) < 0, keys + objects.KEYS_ENTRIES
            )
        return index


def found_in(cls: type, name: str) -> Any:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), ABSENT)


def _has(cls: type, name: str, value: object) -> bool:
    return found_in(cls, name) is value


def _has_one(cls: type, name: str, kind: type) -> bool:
    return type(found_in(cls, name)) is kind


def is_settled(value: Any, depth: int = 3) -> bool:
    """Whether a name with this value is likely to keep it, and it does no harm to keep the value alive."""
    kind = type(value)
    if kind is types.FunctionType and "__wrapped__" not in vars(value):
        parts = [
            part for cell in value.__closure__ or () for part in gc.get_referents(cell) if part is not value
        ]
    elif issubclass(kind, types.MethodType | types.BuiltinFunctionType):
        parts = [] if type(value.__self__) is random.Random else [value.__self__]
    elif kind is tuple or kind is frozenset:
        parts = [*value]
    else:
        return is_plain(kind) or issubclass(kind, _SETTLED_KINDS) or kind.__name__ == "ufunc"
    return all(depth > 0 and is_settled(part, depth - 1) for part in parts)
