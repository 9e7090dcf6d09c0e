"""The keys of dicts and sets: guarding them, and hashing them unseen."""

from __future__ import annotations

import contextlib
import enum
import operator
from collections.abc import Iterator
from typing import Any

from typing_extensions import override

from frametools.errors import GraphBreak
from frametools.guards import DerivedSource, GuardKind, Source
from frametools.guards.values import ANY_KEY, MISSING, Pin, is_atom, is_literal, is_one_of
from frametools.trackers.core import BreakKind, Tracker, Tx, unsupported
from frametools.trackers.core.failures import ObservedException, Unbuildable
from frametools.trackers.values.containers import ContainerTracker


def plain_key(tx: Tx, key: Tracker) -> Any:
    """The key itself, if guards can look it up in the real container; else MISSING."""
    if key.python_type() is not tuple and not is_atom(key.realize().value) and not key.is_dynamic_scalar():
        return MISSING
    value = key.shadow(tx)
    return value if is_literal(value) and not has_nan(value) else MISSING


def has_nan(value: Any) -> bool:
    return any(map(has_nan, value)) if type(value) is tuple else bool(value != value)


def real_keys(tx: Tx, container: ContainerTracker, via: Any) -> list[Tracker]:
    """Guards an existing dict's or set's keys and their order, and tracks them."""
    keys = list(via.__iter__(container.value))
    if all(map(is_literal, keys)):
        guard_keys(tx, container.source, keys, None if container.is_exact else via)
        return list(map(tx.constant, keys))
    # The guard and the keys' sources read one list, so they agree whatever another thread does.
    in_order = container.derived_source("{}", via.__iter__)
    listed = None if in_order is None else DerivedSource("{}", list, (in_order,))
    return track_keys(tx, listed, keys)


def guard_keys(tx: Tx, source: Source | None, keys: list[Any], via: type | None = None) -> None:
    if any(has_nan(key) for key in keys if is_literal(key)):
        raise unsupported(BreakKind.ADDRESS_DEPENDENT, f"a NaN key in {source}")
    tx.guard(source, GuardKind.KEYS, tuple(key if is_literal(key) else ANY_KEY for key in keys), via)


def track_keys(tx: Tx, listed: Source | None, keys: list[Any]) -> list[Tracker]:
    guard_keys(tx, listed, keys)
    return [
        tx.constant(key) if is_literal(key) else tx.build(key, nth_source("list({})", listed, index))
        for index, key in enumerate(keys)
    ]


def nth_source(text: str, listed: Source | None, index: int) -> Source | None:
    """The source of an item of a list of keys or values. `text` spells the list."""
    return None if listed is None else DerivedSource(text + "[{}]", operator.getitem, (listed, index))


@contextlib.contextmanager
def unseen_hashing(tx: Tx) -> Iterator[None]:
    """Wraps hashing that we do and the real program doesn't. It breaks if that raises or changes anything."""
    before = tx.side_effects.changes
    try:
        yield
        is_unseen = tx.side_effects.changes == before
    except ObservedException:
        is_unseen = False
    if not is_unseen:
        raise unsupported(BreakKind.UNSUPPORTED_OPERATION, "a key whose __hash__ or __eq__ has side effects")


class _HashProbe:
    """It equals any key that is stored under its hash. A set asks it, and so not that key."""

    def __init__(self, hashed: int) -> None:
        self._hashed = hashed

    @override
    def __hash__(self) -> int:
        return self._hashed

    @override
    def __eq__(self, other: object) -> bool:
        return type(other) is not _HashProbe


def _stores_hashes(container: Any, probes: frozenset[_HashProbe]) -> bool:
    """Given a set or an exact dict, this method goes by the hashes that are stored there."""
    left = set(probes)
    left.symmetric_difference_update(container)
    return not is_one_of(_HashProbe, *map(type, left))


def guard_hashes(tx: Tx, container: ContainerTracker, keys: list[Tracker]) -> None:
    """A key that has changed since it was added is still under its old hash, but in the shadow it is not."""
    changeable = [
        key for key in keys if not is_literal(key.value) and not issubclass(key.python_type(), enum.Enum)
    ]
    with unseen_hashing(tx):
        hashes = [key.hash_impl(tx) for key in changeable]
    probes = frozenset(_HashProbe(hashed) for hashed, is_fake in hashes if not is_fake)
    if container.source is None or not probes:
        return
    if not _stores_hashes(container.value, probes):
        raise unsupported(BreakKind.UNSUPPORTED_OPERATION, "an object whose hash has changed")
    operands = container.source, Pin(probes, keep_alive=True)
    tx.guard(DerivedSource("{} has its keys' hashes", _stores_hashes, operands), GuardKind.VALUE, True)


def check_rebuildable(container: ContainerTracker, keys: list[Tracker], may_be_equal: bool = False) -> None:
    """Generated code will hash these keys for real. Raises `Unbuildable` if that could fail or be noticed."""
    tx = container._tx
    shadows = [key.shadow(tx) for key in keys if not is_atom(key.value)]
    try:
        with unseen_hashing(tx):
            distinct = tx.bridge.run(dict.fromkeys, shadows)
        is_sound = may_be_equal or len(distinct) == len({id(shadow) for shadow in shadows})
    except GraphBreak:
        is_sound = False
    parts: list[Tracker] = []
    Tracker.visit(parts.append, keys)
    changed = filter(tx.side_effects.is_modified, parts)  # these may be hashed before they are changed
    if not is_sound or any(part.special_owner(tx, "__hash__") is not object for part in changed):
        raise Unbuildable(container, f"a {container.python_type_name()} whose keys can't be hashed again")
