"""The state that the trackers of one trace share. It is a `Tx` that can't run bytecode."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from frametools.frames.classes import is_fixed_type
from frametools.guards import DerivedSource, Guard, GuardKind, GuardSet, PinnedSource, Source
from frametools.guards.values import MISSING, Pin, is_atom
from frametools.trackers.core import Args, BreakKind, Kwargs, Tracker, unsupported
from frametools.trackers.core.base import ClassLike, FunctionLike, is_tracker, tracker_class_for
from frametools.trackers.core.effects import SideEffects
from frametools.trackers.core.failures import ObservedException
from frametools.trackers.core.lazy import LazyTracker
from frametools.trackers.core.models import model_of
from frametools.trackers.core.no_graph import NoBudget, NoGraph
from frametools.trackers.core.protocol import BudgetOf, GraphOf, PlacesOf, SequencesOf
from frametools.trackers.core.shadows import Bridge
from frametools.trackers.values.classes import ClassTracker
from frametools.trackers.values.containers import ContainerTracker
from frametools.trackers.values.functions import BuiltinTracker
from frametools.trackers.values.graph_values import DynamicScalarTracker
from frametools.trackers.values.instances import ConstantTracker
from frametools.trackers.values.iterators import RangeTracker, SliceTracker

LONGEST_SOURCE = 120  # attributes and items on the way from a variable to a value
_AMBIENT = DerivedSource("sys.exception()", sys.exception, ())


class Context:
    """Gives each value its one tracker. It implements `Tx`, whose docstrings say what each member is for."""

    budget: BudgetOf = NoBudget()
    graph: GraphOf[Tracker] = NoGraph()
    places: PlacesOf[Tracker] = NoGraph()
    sequences: SequencesOf[Tracker] = NoGraph()

    def __init__(self, strict: bool = False) -> None:
        self.guards = GuardSet()
        self.side_effects = SideEffects(self)
        self.bridge = Bridge(self)
        self.strict = strict
        self._by_source: dict[Source, LazyTracker] = {}
        self._copies: dict[int, Tracker] = {}  # of values built with no source, by id
        self._classes: dict[int, ClassLike] = {}
        self._owned: list[Tracker] = []
        self._has_ambient_exception = sys.exception() is not None

    def build(self, value: object, source: Source | None = None, realize: bool = False) -> Tracker:
        if is_tracker(value) and source is None:
            return value
        if source is None:
            return self.constant(value)
        if not isinstance(source, Source):
            raise TypeError(f"a source must be a Source, not {type(source).__name__}")
        if source.depth > LONGEST_SOURCE:
            raise unsupported(
                BreakKind.OVER_BUDGET, f"a value more than {LONGEST_SOURCE} links away from its variable"
            )
        lazy = self._by_source.get(source)
        if lazy is None or lazy.value is not value:
            lazy = self._by_source[source] = LazyTracker(self, value, source)
            self._owned.append(lazy)
        return lazy.realize() if realize else lazy

    def realize(self, value: object, source: Source) -> Tracker:
        kind = type(value)
        if is_atom(value):
            if kind in (int, float, str) and self.graph.is_dynamic(source):
                self.guard(source, GuardKind.TYPE, Pin(kind))
                return DynamicScalarTracker.from_value(self, value, source)
            return (RangeTracker if kind is range else ConstantTracker).from_value(self, value, source)
        known: Tracker | None = self.side_effects.tracked.get(id(value))
        if known is not None and known.source is not None:
            if isinstance(known.source, PinnedSource) or isinstance(known, ClassTracker):
                self.guard(source, GuardKind.IDENTITY, Pin(value))
            elif isinstance(source, PinnedSource):
                self.guard(known.source, GuardKind.IDENTITY, Pin(value))
            elif source != known.source:
                self.guard(source, GuardKind.SAME, (known.source,))
            return known
        is_class = issubclass(kind, type)
        has_model = model_of(value) is not None
        if not ((is_class or has_model) and is_fixed_type(kind)):  # those are guarded by identity
            self.guard(source, GuardKind.TYPE, Pin(kind))
        cls = tracker_class_for(kind)
        if has_model and not is_class and not cls._uses_models:
            cls = BuiltinTracker
        tracker = cls.from_value(self, value, source)
        tracker.value = value
        if kind is not tuple or value:
            self.side_effects.track(tracker)
        self._owned.append(tracker)
        return tracker

    def constant(self, value: object) -> Tracker:
        kind = type(value)
        if is_atom(value):
            return RangeTracker(value) if kind is range else ConstantTracker(value)
        if issubclass(kind, type):
            return self.class_of(value)  # type: ignore[arg-type]
        if id(value) not in self._copies:
            cls = tracker_class_for(kind)
            is_copied = (
                issubclass(cls, ContainerTracker | SliceTracker)
                and is_fixed_type(kind)  # a copy of a subclass's instance would lack its attributes
                and id(value) not in self.side_effects.tracked
            )
            if is_copied:
                self._copies[id(value)] = cls.from_value(self, value, None)  # type: ignore[arg-type]
            else:
                self._copies[id(value)] = self.realize(value, PinnedSource(Pin(value, keep_alive=True)))
        return self._copies[id(value)]

    def wrap(self, value: object) -> Tracker:
        return self.bridge.wrap(value)

    def add_class(self, stand_in_type: type, tracker: ClassLike) -> None:
        self._classes[id(stand_in_type)] = tracker

    def class_of(self, cls: type) -> ClassLike:
        if id(cls) not in self._classes:
            tracker = self.side_effects.tracked.get(id(cls)) or self.realize(cls, PinnedSource(Pin(cls)))
            assert isinstance(tracker, ClassTracker)
            self._classes[id(cls)] = tracker
        return self._classes[id(cls)]

    def guard(
        self, source: Source | None, kind: GuardKind, expected: Any = None, via: type | None = None
    ) -> None:
        cannot_fail = isinstance(source, PinnedSource) and (
            kind is GuardKind.IDENTITY or (kind is GuardKind.TYPE and is_fixed_type(expected.get()))
        )
        if source is not None and not cannot_fail and self.guards.add(Guard(source, kind, expected, via)):
            self.budget.spend()

    def error(self, cls: type[BaseException], *args: object) -> ObservedException:
        return ObservedException(self.wrap(cls(*args)))

    def native(self, function: Callable[..., Any], args: Args, kwargs: Kwargs | None = None) -> Tracker:
        return self.bridge.call(function, args, kwargs or {})

    def ambient_exception(self) -> Tracker:
        if self._has_ambient_exception:
            raise unsupported(BreakKind.UNSUPPORTED_OPERATION, "the exception that the caller is handling")
        self.guard(_AMBIENT, GuardKind.VALUE, None)
        return self.constant(None)

    def note_replaced(self, old: object, source: Source | None) -> None:
        """Only the tracer can have it die on time."""

    def own(self, tracker: Tracker) -> None:
        self._owned.append(tracker)

    def value_at(self, source: Source) -> object:
        """The object that was tracked at `source`, or MISSING."""
        return self._by_source[source].value if source in self._by_source else MISSING

    def close(self) -> None:
        """Drops every real object now. Trackers form cycles, which would keep them until a collection."""
        for tracker in (*self._owned, *self._copies.values(), *self._classes.values()):
            tracker.release()
        vars(self.side_effects).clear()
        self.bridge.close()
        vars(self).clear()

    def inline(
        self, function: FunctionLike, args: Args, kwargs: Kwargs, namespace: Tracker | None = None
    ) -> Tracker:
        raise unsupported(BreakKind.NEEDS_AN_INTERPRETER, f"{function.code(self).co_qualname}()")
