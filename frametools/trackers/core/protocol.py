"""What a tracker may ask of whoever drives it.

A tracker's methods take a `Tx`, whose methods take and return trackers. So that the two modules don't import
each other, these protocols leave the types of trackers open, and `base.py` fills them in.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import CodeType
from typing import Any, Protocol, TypeVar

from frametools.graph import Node, ValueInfo
from frametools.guards import GuardKind, GuardSet, Source
from frametools.trackers.core.effects import Place, SideEffects
from frametools.trackers.core.failures import ObservedException
from frametools.trackers.core.warning_trap import WarningTrap

Tracker = TypeVar("Tracker")  # stands for `VariableTracker`
Given = TypeVar("Given", contravariant=True)  # the same, in a protocol that gives none back
Class = TypeVar("Class")  # stands for `ClassLike`, the tracker of a class


class BridgeOf(Protocol[Tracker]):
    """How a tracker has C code do its work. `Bridge` implements it, and says what each member is for."""

    warnings: WarningTrap
    fake_hashes: int
    is_faithful: bool
    calls_running: int
    text_settings: dict[Source, object]

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any: ...
    def try_out(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any: ...
    def callback(self, work: Callable[[], Any]) -> Any: ...
    def wrap(self, shadow: Any) -> Tracker: ...
    def register(self, shadow: Any, tracker: Tracker) -> Any: ...
    def stand_in(self, tracker: Tracker, faithful: bool = True) -> Any: ...
    def blank(self, name: str, members: dict[str, Any]) -> object: ...
    def update_type(self, cls: type, name: str, value: Tracker | None) -> None: ...
    def make_type(
        self,
        name: str,
        bases: tuple[type, ...],
        members: dict[str, Any],
        specials: Iterable[tuple[str, bool]],
    ) -> type: ...


class FunctionOf(Protocol[Tracker, Class]):
    """What it takes to inline a Python function. `FunctionTracker` implements it."""

    def code(self, tx: TxOf[Tracker, Class]) -> CodeType:
        """The function's code object, under a guard."""

    def field(self, tx: TxOf[Tracker, Class], name: str) -> Tracker:
        """One of the function's own fields, such as `__closure__` or `__defaults__`."""


class BudgetOf(Protocol):
    """How much work is left."""

    def spend(self, steps: int = 1) -> None:
        """Counts work, and breaks if there has been too much."""

    def foresee(self, seconds: float) -> None:
        """Is called before trying out what may take that long. The trace is put off if there is no time."""


class GraphOf(Protocol[Given]):
    """The graph that is being built."""

    def is_dynamic(self, source: Source) -> bool:
        """Whether the scalar or shape at `source` keeps changing, and so should not be guarded."""

    def add_input(self, source: Source, value: object, info: ValueInfo) -> Node:
        """Makes an existing value an input."""

    def input_for(self, owner: Given) -> Node:
        """The input by which the graph is given an existing object that it changes."""

    def record(self, node: Node, external: bool = False) -> None:
        """Appends an operation; `external` if it may write to the caller's memory."""

    @property
    def copies_inputs(self) -> bool:
        """Whether the trace works on private copies of its input arrays, and so may write to them."""

    def require_copies(self) -> None:
        """Starts the trace again with such copies, unless it has them."""

    def enter_errstate(self, manager: Any, settings: dict[str, str]) -> None:
        """Has the nodes from here on run inside `with manager(**settings)`."""

    def leave_errstate(self) -> None: ...


class PlacesOf(Protocol[Given]):
    """The attributes, cells and keys that the graph writes to itself."""

    def store(self, place: Place, value: Given) -> bool:
        """Has the graph carry out a write, if it can't be put off until the graph has run. Says if it did."""


class SequencesOf(Protocol[Tracker]):
    """The lists, tuples and iterators that the graph works on itself."""

    def append(self, items: Tracker, item: Tracker) -> bool:
        """Has the graph carry out `list.append`, if it can't be put off. Says if it did."""

    def pick(self, items: Tracker, index: Tracker) -> Tracker | None:
        """An item of a short list or tuple of numbers, at an index that only the graph knows."""

    def whole(self, items: Tracker, by_item: bool = False) -> Tracker | None:
        """The list as one value of the graph, if it has to be one, or is too long for a value for each item.

        With `by_item`, the graph will only take its length and single items.
        """

    def defer(
        self,
        function: Any,
        args: Sequence[Tracker],
        kwargs: Mapping[str, Tracker],
        make: Callable[..., Tracker],
    ) -> Tracker | None:
        """An iterator that a loop can count through, for a call of `iter`, `enumerate`, `zip` or `reversed`.

        `make` is the model that gives the real one, if that turns out to be needed.
        """


class TxOf(Protocol[Tracker, Class]):
    """The `tx` that nearly every method of a tracker takes: the trace that it belongs to.

    Its methods give each value a tracker. Each other job has a part of its own. `Context` implements all that
    needs no bytecode to be run, and the tracer implements the rest.
    """

    guards: GuardSet
    side_effects: SideEffects
    strict: bool

    @property
    def bridge(self) -> BridgeOf[Tracker]: ...
    @property
    def budget(self) -> BudgetOf: ...
    @property
    def graph(self) -> GraphOf[Tracker]: ...
    @property
    def places(self) -> PlacesOf[Tracker]: ...
    @property
    def sequences(self) -> SequencesOf[Tracker]: ...

    def build(self, value: object, source: Source | None = None, realize: bool = False) -> Tracker:
        """The tracker of an object that existed before the trace. With a source it is lazy."""

    def realize(self, value: object, source: Source) -> Tracker:
        """The tracker that a lazy one turns into on first use. This adds its guards."""

    def constant(self, value: object) -> Tracker:
        """The tracker of an object that is the same on every run."""

    def wrap(self, value: object) -> Tracker:
        """The tracker of a shadow, or of a fresh builtin value, which may hold trackers."""

    def add_class(self, stand_in_type: type, tracker: Class) -> None:
        """Makes `class_of` give `tracker` for the class of its instances' stand-ins."""

    def class_of(self, cls: type) -> Class:
        """The tracker of a class that guards have already pinned down."""

    def guard(
        self, source: Source | None, kind: GuardKind, expected: Any = None, via: type | None = None
    ) -> None:
        """Adds a guard, unless there is no source."""

    def error(self, cls: type[BaseException], *args: object) -> ObservedException:
        """An exception for the traced program, ready to raise."""

    def native(
        self,
        function: Callable[..., Any],
        args: Sequence[Tracker],
        kwargs: Mapping[str, Tracker] | None = None,
    ) -> Tracker:
        """Calls pure C code on the shadows of the arguments."""

    def ambient_exception(self) -> Tracker:
        """The exception that the traced code's caller is handling. It breaks unless there is none."""

    def note_replaced(self, old: object, source: Source | None) -> None:
        """A write to an existing object lets go of what was at `source`, which may then die."""

    def own(self, tracker: Tracker) -> None:
        """Notes a tracker that holds real data, which must be let go when the trace ends."""

    def inline(
        self,
        function: FunctionOf[Tracker, Class],
        args: Sequence[Tracker],
        kwargs: Mapping[str, Tracker],
        namespace: Tracker | None = None,
    ) -> Tracker:
        """Runs a function's body. A class body gets a `namespace`."""


AnyTx = TypeVar("AnyTx", bound=TxOf[Any, Any])  # stands for `Tx`, in the base classes of `VariableTracker`
