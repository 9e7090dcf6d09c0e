"""Nodes, and the regions that hold them."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from frametools.location import SourceLocation


class Certainty(enum.IntEnum):
    """How much of an example holds on every run that passes the guards."""

    NOTHING = 0
    TYPE = 1  # also the dtype and the number of dimensions
    SHAPE = 2


class ValueInfo(NamedTuple):
    """What a node gave while it was traced. Python scalars have no dtype."""

    type: type
    dtype: Any = None
    shape: tuple[int, ...] = ()
    certainty: Certainty = Certainty.SHAPE

    @property
    def is_array(self) -> bool:
        return self.type.__name__ == "ndarray"

    def __str__(self) -> str:
        if self.certainty is Certainty.NOTHING:
            return "?"
        if not self.is_array:
            return self.type.__name__
        sizes = (str(size) if self.certainty is Certainty.SHAPE else "?" for size in self.shape)
        return f"{self.dtype}[{', '.join(sizes)}]"


@dataclass(frozen=True, eq=False)
class Origin:
    """The module that an operation was written in, which is where its warnings must be reported."""

    filename: str
    namespace: dict[str, Any] = field(repr=False)

    def matches(self, other: Origin | None) -> bool:
        return other is not None and self.filename == other.filename and self.namespace is other.namespace


@dataclass(eq=False, repr=False)
class Node:
    """One operation, and its result.

    A "call" is `target(*args, **kwargs)`, with operators as the `operator` module's functions. A "method"
    is `args[0].target(*args[1:], **kwargs)`, and an "attribute" is `args[0].target`. Arguments are nodes
    and constants, alone or nested in tuples, lists and slices. A "result" is one value of a region.

    Two nodes end their region. An "exit" leaves the innermost loop, and its arguments are that loop's
    results. A "raise" is `raise target(*args)`. Where a region has no use for a value, it gives `...`.

    Four more are for the built-in back ends alone; guards/watching.py explains them. The first argument of a
    "safepoint" or a "poll" is the call's watch. A safepoint's target describes the frames there, and its
    other arguments are their values. A poll's says if it begins a pass of a loop. A "check" leaves the graph
    unless `args[0][args[1]]` is of the type `target`. A "pause" lets a signal that has come meanwhile be
    handled inside the present block. Its target says whether that is in a loop.
    """

    op: Literal[
        "input",
        "call",
        "method",
        "attribute",
        "loop",
        "branch",
        "result",
        "exit",
        "raise",
        "errstate",
        "safepoint",
        "poll",
        "pause",
        "check",
    ]
    target: Any = None
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    info: ValueInfo | None = None
    name: str = ""  # of the variable that the program kept it in, if any
    location: SourceLocation | None = None
    origin: Origin | None = None
    writes: tuple[Node, ...] = ()  # the arguments that it changes in place
    aliases: bool = False  # the result may be an argument, or share memory with one
    quiet: bool = False  # it can neither raise nor warn, so it may go if nothing uses it
    # It stores to an attribute, a cell or a key, appends to a list, or prints.
    is_effect: bool = field(default=False, kw_only=True)
    # All that it writes to has been made since the last safepoint, so it can be done again from there.
    is_repeatable: bool = field(default=False, kw_only=True)
    # A variable of the program's still holds it at the end of a loop's pass.
    outlives_pass: bool = field(default=False, kw_only=True)
    # The types that a carried number was found to have. Like the strides, they are only a hint.
    kinds: frozenset[type] = field(default=frozenset(), kw_only=True)
    # Those of the array that it gave while it was traced. Nothing guarantees them, so they are only a hint.
    strides: tuple[int, ...] | None = field(default=None, kw_only=True)

    @property
    def operands(self) -> list[Node]:
        return nodes_in((self.args, self.kwargs) if self.kwargs else self.args)

    @property
    def is_for_the_watch(self) -> bool:
        return self.op in ("safepoint", "poll", "pause", "check")

    @property
    def is_irreversible(self) -> bool:
        """Whether no call can go back from after it to a safepoint before it."""
        return self.is_effect or (bool(self.writes) and not self.is_repeatable)

    @property
    def regions(self) -> tuple[Region, ...]:
        return ()

    def __repr__(self) -> str:
        what = getattr(self.target, "__name__", self.target) or self.name
        return f"<{self.op} {what}: {self.info}>"


@dataclass(eq=False, repr=False)
class Region:
    """Nodes in the order in which they run: a loop's body, a branch's arm, or all of a graph.

    They may use any earlier node of the regions around them.
    """

    name: str = "graph"
    origin: Origin | None = None
    inputs: list[Node] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)  # nodes; in a region, constants too

    @property
    def is_cut_short(self) -> bool:
        """Whether it ends in an exit or a raise, and so never gives its outputs."""
        return bool(self.nodes) and self.nodes[-1].op in ("exit", "raise")

    def walk(self) -> Iterator[Node]:
        """Every node, those inside regions included."""
        for node in self.nodes:
            yield node
            for region in node.regions:
                yield from region.walk()

    def uses(self) -> list[Node]:
        """Each use of a node here, those inside regions included."""
        return nodes_in(self.outputs) + [used for node in self.nodes for used in uses_of(node)]

    def prune(self) -> None:
        """Drops the quiet nodes and the inputs that nothing uses."""
        needed = self._prune_nodes(set())
        self.inputs = [node for node in self.inputs if node in needed]

    def _prune_nodes(self, needed: set[Node]) -> set[Node]:
        needed.update(nodes_in(self.outputs))
        kept = []
        for node in reversed(self.nodes):
            if node in needed or not node.quiet:
                kept.append(node)
                needed.update(node.operands)
                for region in node.regions:
                    region._prune_nodes(needed)
        self.nodes = kept[::-1]
        return needed

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}: {len(self.inputs)} inputs, {len(self.nodes)} nodes>"


class Compound(Node):
    """A node that runs its `regions`, and whose values are its `results`."""

    results: list[Node]


def map_nodes(function: Callable[[Node], Any], value: Any) -> Any:
    """A copy of nested arguments, with each node replaced."""
    kind = type(value)
    if isinstance(value, Node):
        return function(value)
    if kind is tuple or kind is list:
        return kind(map_nodes(function, item) for item in value)
    if kind is slice:
        return slice(*map_nodes(function, (value.start, value.stop, value.step)))
    if kind is dict:
        return {key: map_nodes(function, item) for key, item in value.items()}
    return value


def nodes_in(value: Any) -> list[Node]:
    """Those that `map_nodes` would replace, in order. Tracing asks this so often that it makes no copy."""
    kind = type(value)
    if kind is slice:
        value = value.start, value.stop, value.step
    elif kind is dict:
        value = value.values()
    elif kind is not tuple and kind is not list:
        return [value] if isinstance(value, Node) else []
    found: list[Node] = []
    for item in value:
        if isinstance(item, Node):
            found.append(item)
        else:
            found += nodes_in(item)
    return found


def uses_of(node: Node) -> list[Node]:
    """Its operands, and each use of a node inside its regions."""
    return node.operands + [used for region in node.regions for used in region.uses()]


def carries_on(node: Node) -> Iterator[Node]:
    """The nodes in its regions after which the graph may go on with what follows it."""
    for region in node.regions:
        if node.op == "loop" or not region.is_cut_short:
            yield from region.walk()


def outside_loops(nodes: list[Node]) -> Iterator[Node]:
    """The nodes and those in their regions, but not those in a loop's body."""
    for node in nodes:
        yield node
        if node.op != "loop":
            for region in node.regions:
                yield from outside_loops(region.nodes)
