"""Writes to existing objects: held back, and replayed in order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from frametools.guards import GuardSet, PinnedSource
from frametools.guards.values import Pin, Sentinel
from frametools.trackers.core.break_kinds import BreakKind
from frametools.trackers.core.codegen import Codegen
from frametools.trackers.core.failures import in_users_words, unsupported
from frametools.trackers.core.mutation import (
    AttributeMutation,
    AttributeMutationExisting,
    AttrMutationKind,
    ValueMutationExisting,
    is_side_effect_safe,
)
from frametools.trackers.core.tracker_like import TrackerLike

WHOLE = Sentinel("<all of it>")  # the key of a read or a write that concerns a whole object


class _Guarding(Protocol):
    """The part of a `Tx` that the log uses."""

    guards: GuardSet


class Listener(Protocol):
    """Is told of each read and write of an existing object. `key` is a dict's key, a slot's name or WHOLE."""

    def read(self, owner: TrackerLike, key: object, found: TrackerLike | None) -> None: ...
    def write(self, owner: TrackerLike, key: object) -> None: ...


@dataclass(frozen=True, eq=False)
class Effect:
    """One statement. `template` has a field for each operand, the first of which is the object changed."""

    template: str
    operands: tuple[TrackerLike, ...]
    kind: AttrMutationKind | None = None

    def __str__(self) -> str:
        return self.template.format(*(str(each.source or each.debug_repr()) for each in self.operands))

    def emit(self, codegen: Codegen) -> None:
        operands = [codegen.expression(operand) for operand in self.operands]
        codegen.flush()
        codegen.line(self.template.format(*operands))


@dataclass(frozen=True)
class Place:
    """An attribute, a cell or a constant key.

    A region can carry what it holds, as it does a variable's value.
    """

    owner: TrackerLike
    key: Any
    function: Callable[..., None] = field(compare=False)  # `function(owner, key, value)` makes the real write
    peek: Callable[[], Any] = field(compare=False)  # gives the tracker that it holds, or None
    poke: Callable[[Any], None] = field(compare=False)  # changes that, and logs nothing


class SideEffects:
    """The log of a trace's writes to objects that existed before it."""

    def __init__(self, tx: _Guarding) -> None:
        self.changes = 0  # how many changes there have been to any object, new ones included
        self.tracked: dict[int, Any] = {}  # each existing object's one `VariableTracker`, by id
        self.listener: Listener | None = None
        self._tx = tx
        self._log: list[Effect | Callable[[], list[Effect]]] = []
        self._modified: dict[TrackerLike, None] = {}
        self._kept_apart: set[int] = set()  # the ids of the types that `note_identity` was called for
        self._escaped: set[TrackerLike] = set()  # the new objects that an effect leads to
        self._apart: set[TrackerLike] = set()
        self._attributes: dict[TrackerLike, dict[str, TrackerLike | None]] = {}
        self._after_apply: list[Callable[[], None]] = []

    @property
    def is_pending(self) -> bool:
        return bool(self._log)

    @property
    def effects(self) -> list[Effect]:
        return [
            effect for entry in self._log for effect in ([entry] if isinstance(entry, Effect) else entry())
        ]

    @property
    def modified(self) -> list[TrackerLike]:
        """The existing objects that have been changed."""
        return list(self._modified)

    def is_modified(self, tracker: TrackerLike) -> bool:
        return tracker.unwrap() in self._modified

    def note_read(self, tracker: TrackerLike, key: object = WHOLE, found: TrackerLike | None = None) -> None:
        """Must go with every read of something that can change. `found` is what a key was seen to hold."""
        if self.listener is not None and tracker.source is not None and tracker.is_mutable():
            self.listener.read(tracker, key, found)

    def mutation(self, tracker: TrackerLike, key: object = WHOLE, is_in_graph: bool = False) -> None:
        """Must be called before every change to a tracker. Breaks if a region may not make that change."""
        marker = tracker.mutation_type
        if marker is None:
            raise tracker.no_model("<a change in place>")
        if not is_in_graph and not is_side_effect_safe(marker):
            raise unsupported(BreakKind.SIDE_EFFECT_IN_A_REGION, f"a change to {in_users_words(tracker)}")
        if self.listener is not None and tracker.source is not None:
            self.listener.write(tracker, key)
        elif self.listener is not None and tracker in self._escaped:
            # It is built in its final state, so others would see this change as soon as they saw the object.
            self.listener.read(tracker, WHOLE, None)
        self.changes = marker.last_change = self.changes + 1
        if isinstance(marker, ValueMutationExisting):
            marker.is_modified = True
        if tracker.source is not None and tracker not in self._modified:
            self._modified[tracker] = None
            self.note_identity(tracker)

    def add(
        self, effect: Effect | Callable[[], list[Effect]], reset: Callable[[], None] | None = None
    ) -> None:
        """Logs an effect. A callable is called at the end, to work effects out from an object's final state.

        `reset` is called once the effects have been applied to the real objects.
        """
        self._log.append(effect)
        if self.listener is not None and isinstance(effect, Effect):
            self._note_escape(list(effect.operands))
        if reset is not None:
            self._after_apply.append(reset)

    def _note_escape(self, pending: list[TrackerLike]) -> None:
        while pending:
            tracker = pending.pop()
            if tracker.source is None and tracker not in self._escaped:
                self._escaped.add(tracker)
                pending += tracker.references()

    def note_attribute(self, tracker: TrackerLike, name: str, value: TrackerLike | None) -> None:
        self._attributes.setdefault(tracker, {})[name] = value

    def pending_attributes(self, tracker: TrackerLike) -> list[TrackerLike]:
        return [value for value in self._attributes.get(tracker, {}).values() if value is not None]

    def note_identity(self, tracker: TrackerLike) -> None:
        """Guards that the tracked objects of this one's type stay different objects.

        Two arguments that were different objects while tracing may be one object on a later call. That does
        no harm until one of them is changed or compared, so only then is the guard added.
        """
        kind = id(type(tracker.value))
        if tracker.source is not None and kind not in self._kept_apart:
            self._kept_apart.add(kind)
            for other in self.tracked.values():
                self._keep_apart(other)

    def track(self, tracker: TrackerLike) -> None:
        self.tracked[id(tracker.value)] = tracker
        self._keep_apart(tracker)

    def _keep_apart(self, tracker: TrackerLike) -> None:
        kind = type(tracker.value)
        is_pinned = issubclass(kind, type)  # by its identity guard
        if id(kind) in self._kept_apart and tracker.source and not is_pinned and tracker not in self._apart:
            self._apart.add(tracker)
            self._tx.guards.keep_apart(id(kind), tracker.source)

    def emit(self, codegen: Codegen) -> None:
        for effect in self.effects:
            effect.emit(codegen)
        codegen.effects_are_done = True

    def apply(self) -> None:
        """Replays the effects on the real objects. New objects that escape count as existing from then on."""
        codegen = Codegen(self._tx)
        self.emit(codegen)
        escaped = [tracker for tracker in codegen.built if tracker.is_mutable()]
        reals = codegen.execute(f"({codegen.expressions(escaped)})")
        assert isinstance(reals, tuple)
        tracker: Any  # only here does a tracker's source change
        for tracker, real in zip(escaped, reals, strict=True):
            has_attributes = isinstance(tracker.mutation_type, AttributeMutation)
            tracker.value, tracker.source = real, PinnedSource(Pin(real))
            tracker.mutation_type = AttributeMutationExisting() if has_attributes else ValueMutationExisting()
            self.tracked[id(real)] = tracker
        for reset in self._after_apply:
            reset()
        for collection in (self._log, self._attributes, self._after_apply):
            collection.clear()
