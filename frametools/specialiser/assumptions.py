"""The facts that some compiled code relies on. machine/rules/objects/facts.py checks them as it runs."""

from __future__ import annotations

import array
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from frametools.machine.rules.objects.facts import ANY_VALUE, PLACE, ROW_BYTES, FactKind, FactRow
from frametools.machine.values import Unsupported
from frametools.native.layouts import objects
from frametools.native.layouts.memory import word_at
from frametools.specialiser.items import UNKNOWN
from frametools.specialiser.shapes import is_plain

ABSENT: Any = object()
_MOST_ROWS = 2_000
_SETTLED_KINDS = (types.FunctionType, types.BuiltinFunctionType, types.ModuleType, types.MethodType, type)


class Assumptions:
    """`changing` has the keys of the facts that have failed before, which aren't assumed again."""

    def __init__(self, changing: set[object]) -> None:
        self._changing = changing
        # Code has the addresses of some rows, so they mustn't move.
        self.rows, self._used = array.array("q", bytes(ROW_BYTES * _MOST_ROWS)), 0
        self._addresses: dict[object, int] = {}
        self._groups: dict[
            int, dict[object, FactRow]
        ] = {}  # by the address of the 32 bits that stand for each
        self._checks: dict[object, Callable[[], bool]] = {}
        self.kept: dict[int, object] = {}  # all that the code has the address of
        self.namespaces: set[int] = set()

    def keep(self, value: object) -> int:
        self.kept[id(value)] = value
        return id(value)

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

    def broken(self) -> Iterator[object]:
        return (key for key, holds in self._checks.items() if not holds())

    def entry(self, namespace: dict[str, Any], name: str, is_stored: bool = False) -> tuple[Any, int]:
        """Its value, ABSENT, or UNKNOWN if it is a variable. And where that variable's place is noted."""
        key: tuple[object, ...] = id(namespace), name
        value = namespace.get(name, ABSENT)
        if value is not ABSENT and (is_stored or key in self._changing or not _is_settled(value)):
            value, key = UNKNOWN, (*key, "variable")
        self.namespaces.add(self.keep(namespace))
        row = FactRow(FactKind.ENTRY, id(namespace), self._name(name), self._expected(value))
        return value, PLACE + self._add(
            key, row, lambda: name in namespace if value is UNKNOWN else namespace.get(name, ABSENT) is value
        )

    def lookup(self, cls: type, name: str) -> Any:
        """What the class or a base has, or ABSENT."""
        value = _found_in(cls, name)
        if not cls.__flags__ & objects.IS_IMMUTABLE:
            row = FactRow(FactKind.LOOKUP, self.keep(cls), self._name(name), self._expected(value))
            self._add(
                (id(cls), name), row, lambda: _found_in(cls, name) is value, id(cls) + objects.TYPE_VERSION
            )
            if self._groups[id(cls) + objects.TYPE_VERSION][id(cls), name] != row:
                raise Unsupported("what it refers to has just changed")
        return value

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


def _found_in(cls: type, name: str) -> Any:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), ABSENT)


def _is_settled(value: object, depth: int = 3) -> bool:
    """Whether a global with this value is likely to keep it, and it does no harm to keep the value alive."""
    kind = type(value)
    if kind is tuple:
        return depth > 0 and all(_is_settled(each, depth - 1) for each in value)  # type: ignore[attr-defined]
    return (
        is_plain(kind) or issubclass(kind, _SETTLED_KINDS) or kind.__name__ in ("_lru_cache_wrapper", "ufunc")
    )
