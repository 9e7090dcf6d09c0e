"""Tracks the variables of a frame, and says what has changed since."""

from __future__ import annotations

import collections
import enum
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from frametools import arrays
from frametools.errors import GraphBreak
from frametools.frames.targets import resolve
from frametools.frames.variables import get_locals
from frametools.guards import Failure, GuardKind, GuardSet, LocalSource, SlotSource, Source
from frametools.guards.guard_set import scopes_of
from frametools.guards.sources import LOCALS
from frametools.guards.values import MISSING, Pin, brief, is_atom, is_literal, read_slot, same_value
from frametools.trackers import CellTracker, ClassTracker, Context, ModuleTracker, OpaqueTracker, SetTracker
from frametools.trackers.core import Tracker
from frametools.trackers.values.functions import RecordTracker
from frametools.trackers.values.instances import ScalarTracker
from frametools.trackers.values.sequences import BytearrayTracker

if TYPE_CHECKING:
    from frametools.frames.targets import Target

MOST_LEVELS = 25
MOST_ITEMS = 1_000  # of one container
MOST_VALUES = 10_000  # below the variables, in all
MOST_BYTES = 1 << 20  # copied from one array or bytearray

_BY_IDENTITY = (CellTracker, ClassTracker, ModuleTracker, OpaqueTracker, RecordTracker, ScalarTracker)
_PARENT = LocalSource("<parent>")


@dataclass(frozen=True, repr=False)
class Change:
    """`before` or `after` is `MISSING` where a name, item or attribute wasn't there."""

    path: str
    before: Any
    after: Any

    def __repr__(self) -> str:
        return f"Change(path={self.path!r}, before={brief(self.before)}, after={brief(self.after)})"

    def __str__(self) -> str:
        return f"{self.path}: {brief(self.before)} -> {brief(self.after)}"


class Tracked:
    """What `track` gives. It keeps alive the values that it has looked at."""

    def __init__(self, variables: dict[str, Any], depth: int) -> None:
        arrays.activate()
        self.tx = Context()
        self.variables = {
            name: self.tx.build(value, LocalSource(name))
            for name, value in variables.items()
            if type(value) is not Tracked
        }
        self._depth = depth
        self._walk = _Walk(self.tx, self.variables, depth)

    def __repr__(self) -> str:
        return f"<Tracked: {', '.join(self.variables) or 'no variables'}>"

    @property
    def guards(self) -> GuardSet:
        return self.tx.guards

    @property
    def truncated(self) -> dict[str, str]:
        """Each path whose contents weren't all looked at, and why."""
        return {str(seen.source): seen.cut for seen in self._walk.seen.values() if seen.cut}

    def changes(self, target: Target = None) -> list[Change]:
        """How a frame's variables differ from those that were tracked. None means the caller's."""
        scopes = scopes_of(resolve(target))
        now = Tracked(scopes[LOCALS], self._depth)
        found = _Differences(self.tx)
        found.covered |= {LocalSource(name) for name in scopes[LOCALS] if name not in now.variables}
        found.compare(self._walk.roots, now._walk.roots)
        now.tx.close()
        for failure in self.guards.failures_in(scopes, past_sizes=True):
            found.add_failure(failure)
        return list(found.changes.values())


def track(target: Target = None, depth: int = 2) -> Tracked:
    """A tracker for each variable of a frame, generator, coroutine or traceback. None means the caller.

    Each variable is realised, with `depth` levels below it. A depth of 0 leaves them all lazy.
    """
    if type(depth) is not int:
        raise TypeError(f"depth must be an int, not {type(depth).__name__}")
    if depth < 0:
        raise ValueError(f"depth must be 0 or more, not {depth}")
    return Tracked(get_locals(resolve(target)), min(depth, MOST_LEVELS))


@dataclass(eq=False)
class _Seen:
    """One value, as it was when the walk came by."""

    source: Source
    value: Any  # a copy, where the contents have no trackers of their own
    state: Any = None  # with the type, what makes it the same value: a literal, a Pin, or a set of literals
    parts: dict[Source, _Seen] = field(default_factory=dict)  # by their source, counted from _PARENT
    cut: str = ""

    def __post_init__(self) -> None:
        self.type = type(self.value)

    def matches(self, other: _Seen) -> bool:
        if self.state is MISSING:
            return True  # it was left lazy, so only its guards have a say
        if self.type is not other.type:
            return False
        if self.state is None or other.state is None:
            return True
        return same_value(self.state, other.state) if is_atom(self.value) else bool(self.state == other.state)


class _Walk:
    """Realises trackers breadth first, so that a limit cuts off what is furthest from a variable."""

    def __init__(self, tx: Context, variables: dict[str, Tracker], depth: int) -> None:
        self.seen: dict[Tracker, _Seen] = {}
        self._tx, self._depth, self._room = tx, depth, MOST_VALUES
        self._queue: collections.deque[tuple[Tracker, int]] = collections.deque()
        self.roots: dict[Source, _Seen] = {
            LocalSource(name): self._see(tracker, 0)
            if depth
            else _Seen(LocalSource(name), tracker.value, MISSING)
            for name, tracker in variables.items()
        }
        while self._queue:
            self._open(*self._queue.popleft())

    def _see(self, lazy: Tracker, level: int) -> _Seen:
        source, value = lazy.source, lazy.value
        assert source is not None
        try:
            tracker = lazy.realize()
        except GraphBreak:
            self._tx.guard(source, GuardKind.IDENTITY, Pin(value))
            return _Seen(source, value, Pin(value))
        if tracker not in self.seen:
            seen = self.seen[tracker] = _Seen(source, value)
            if is_atom(value):
                seen.state = value
            elif tracker.is_proxy() and hasattr(value, "dtype"):  # A random generator is no array.
                self._copy_array(seen)
            elif _has_parts(tracker):
                self._queue.append((tracker, level))
            else:
                self._pin(seen)
        return self.seen[tracker]

    def _pin(self, seen: _Seen) -> None:
        seen.state = Pin(seen.value)
        self._tx.guard(seen.source, GuardKind.IDENTITY, seen.state)

    def _copy_array(self, seen: _Seen) -> None:
        array = seen.value
        if array.nbytes > MOST_BYTES:
            seen.state, seen.cut = (array.dtype, array.shape), f"more than {MOST_BYTES:,} bytes"
        else:
            seen.state, seen.value = (array.dtype, array.shape, array.tobytes()), array.copy()

    def _open(self, tracker: Tracker, level: int) -> None:
        seen = self.seen[tracker]
        limit, reason = MOST_ITEMS, f"more than {MOST_ITEMS:,} items"
        if level == self._depth:
            limit, reason = 0, "deeper than 1 level" if level == 1 else f"deeper than {level} levels"
        elif self._room < MOST_ITEMS:
            limit, reason = self._room, f"more than {MOST_VALUES:,} values in all"
        try:
            children, has_more = tracker.children(self._tx, limit)
            self._copy_contents(tracker, seen, limit)
        except (GraphBreak, LookupError, RuntimeError):  # no model, or another thread resized it
            self._pin(seen)
            seen.cut = "its contents can't be read safely"
            return
        if has_more or len(children) > self._room or (children and not limit):
            seen.cut = reason
        for child in children[: self._room if limit else 0]:
            assert child.source is not None
            self._room -= 1
            seen.parts[child.source.rebased(seen.source, _PARENT)] = self._see(child, level + 1)

    def _copy_contents(self, tracker: Tracker, seen: _Seen, limit: int) -> None:
        if isinstance(tracker, SetTracker) and tracker.base.__len__(seen.value) <= limit:
            seen.value = tracker.base.copy(seen.value)
            seen.state = {item for item in seen.value if is_literal(item)}
        elif isinstance(tracker, BytearrayTracker):
            if bytearray.__len__(seen.value) > MOST_BYTES:
                tracker.guard_length(self._tx)
                seen.cut = f"more than {MOST_BYTES:,} bytes"
            else:
                seen.state, seen.value = tracker.guard_bytes(self._tx), bytearray.copy(seen.value)


def _has_parts(tracker: Tracker) -> bool:
    """Whether it is compared by what it holds. Anything else is compared by identity."""
    kind = type(tracker.value)
    is_named = type.__subclasscheck__(enum.Enum, kind)
    if kind is object or kind is Tracked or is_named or isinstance(tracker, _BY_IDENTITY):
        return False
    return type(tracker).children is not Tracker.children


class _Differences:
    """Collects changes, each once, however many guards it fails."""

    def __init__(self, tx: Context) -> None:
        self.changes: dict[str, Change] = {}
        self.covered: set[Source] = set()  # reported, along with all that lies behind them
        self._resized: set[Source] = set()  # their new and lost items are reported
        self._tx = tx

    def add(self, source: Source, before: object, after: object) -> None:
        if not self._is_covered(source):
            self.covered.add(source)
            self.changes.setdefault(str(source), Change(str(source), before, after))

    def _is_covered(self, source: Source) -> bool:
        return source in self.covered or any(map(self._is_covered, source.parents))

    def compare(self, before: dict[Source, _Seen], after: dict[Source, _Seen]) -> None:
        queue = collections.deque(
            [(_PARENT, _Seen(_PARENT, (), parts=before), _Seen(_PARENT, (), parts=after))]
        )
        compared: set[tuple[_Seen, _Seen]] = set()
        while queue:
            for source, old, new in self._pair_parts(*queue.popleft()):
                if not old.matches(new):
                    self.add(source, old.value, new.value)
                elif (old.parts or new.parts) and (old, new) not in compared:
                    compared.add((old, new))
                    queue.append((source, old, new))

    def _pair_parts(self, parent: Source, old: _Seen, new: _Seen) -> Iterator[tuple[Any, _Seen, _Seen]]:
        """Reports the parts that only one side has, unless a limit may have hidden them from the other."""
        for step in old.parts | new.parts:
            source, first, second = step.rebased(_PARENT, parent), old.parts.get(step), new.parts.get(step)
            if first and second:
                yield source, first, second
            elif not (new.cut if first else old.cut):
                self.add(source, first.value if first else MISSING, second.value if second else MISSING)
                if not old.cut and not new.cut:
                    self._resized.update(_ancestors(source, parent))

    def add_failure(self, failure: Failure) -> None:
        guard, found = failure
        if any(map(self._is_covered, guard.sources)):
            return
        if guard.kind in (GuardKind.LENGTH, GuardKind.KEYS) and guard.source in self._resized:
            return
        before = self._tx.value_at(guard.source)
        is_about_item = guard.kind in (GuardKind.HAS_KEY, GuardKind.LACKS_KEY) and guard.via in (None, dict)
        if is_about_item and found is not MISSING:
            item = guard.source.item(guard.expected, guard.via)
            storage: Any = guard.via or type(found)
            self.add(item, self._tx.value_at(item), storage.get(found, guard.expected, MISSING))
        elif guard.kind is GuardKind.EMPTY_SLOT:
            self.add(SlotSource(guard.source, guard.expected), MISSING, read_slot(found, guard.expected))
        elif before is not MISSING and (found is MISSING or guard.kind is GuardKind.TYPE):
            self.add(guard.source, before, found)
        else:
            self.changes.setdefault(failure.change[0], Change(*failure.change))


def _ancestors(source: Source, last: Source) -> Iterator[Source]:
    for parent in source.parents:
        yield parent
        if parent != last:
            yield from _ancestors(parent, last)
