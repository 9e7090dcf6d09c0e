"""What a tracker may ask of whoever drives it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import CodeType
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from frametools.graph import Node, ValueInfo
    from frametools.guards import GuardKind, GuardSet, Source
    from frametools.trackers.core.base import VariableTracker
    from frametools.trackers.core.class_like import ClassLike
    from frametools.trackers.core.effects import SideEffects
    from frametools.trackers.core.failures import ObservedException
    from frametools.trackers.core.shadows import Bridge

Args = Sequence["VariableTracker"]
Kwargs = Mapping[str, "VariableTracker"]


class FunctionLike(Protocol):
    """What it takes to inline a Python function. `FunctionTracker` implements it."""

    def code(self, tx: Tx) -> CodeType:
        """The function's code object, under a guard."""

    def field(self, tx: Tx, name: str) -> VariableTracker:
        """One of the function's own fields, such as `__closure__` or `__defaults__`."""


class Tx(Protocol):
    """The `tx` that nearly every method of a tracker takes: the state of the trace that it belongs to.

    `Context` implements all that needs no bytecode to be run, and the tracer implements the rest.
    """

    guards: GuardSet
    side_effects: SideEffects
    bridge: Bridge
    strict: bool

    def build(self, value: object, source: Source | None = None, realize: bool = False) -> VariableTracker:
        """The tracker of an object that existed before the trace. With a source it is lazy."""

    def realize(self, value: object, source: Source) -> VariableTracker:
        """The tracker that a lazy one turns into on first use. This adds its guards."""

    def constant(self, value: object) -> VariableTracker:
        """The tracker of an object that is the same on every run."""

    def wrap(self, value: object) -> VariableTracker:
        """The tracker of a shadow, or of a fresh builtin value, which may hold trackers."""

    def add_class(self, stand_in_type: type, tracker: ClassLike) -> None:
        """Makes `class_of` give `tracker` for the class of its instances' stand-ins."""

    def class_of(self, cls: type) -> ClassLike:
        """The tracker of a class that guards have already pinned down."""

    def guard(
        self, source: Source | None, kind: GuardKind, expected: Any = None, via: type | None = None
    ) -> None:
        """Adds a guard, unless there is no source."""

    def error(self, cls: type[BaseException], *args: object) -> ObservedException:
        """An exception for the traced program, ready to raise."""

    def native(
        self, function: Callable[..., Any], args: Args, kwargs: Kwargs | None = None
    ) -> VariableTracker:
        """Calls pure C code on the shadows of the arguments."""

    def ambient_exception(self) -> VariableTracker:
        """The exception that the traced code's caller is handling. It breaks unless there is none."""

    def own(self, tracker: VariableTracker) -> None:
        """Notes a tracker that holds real data, which must be let go when the trace ends."""

    def spend(self, steps: int = 1) -> None:
        """Counts work against the budget."""

    def inline(
        self, function: FunctionLike, args: Args, kwargs: Kwargs, namespace: VariableTracker | None = None
    ) -> VariableTracker:
        """Runs a function's body. A class body gets a `namespace`."""

    def is_dynamic(self, source: Source) -> bool:
        """Whether the scalar or shape at `source` keeps changing, and so should not be guarded."""

    def add_input(self, source: Source, value: object, info: ValueInfo) -> Node:
        """Makes an existing value an input of the graph."""

    def record(self, node: Node, external: bool = False) -> None:
        """Appends an operation to the graph; `external` if it may write to the caller's memory."""

    def owns_inputs(self, demand: bool = False) -> bool:
        """Whether the trace works on private copies of its input arrays, and so may write to them.

        With `demand`, a trace that doesn't is started again with copies.
        """
