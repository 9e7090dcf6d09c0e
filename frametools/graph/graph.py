"""The graph that users and back ends are given, and the nodes that hold graphs of their own."""

from __future__ import annotations

from dataclasses import dataclass, field

from frametools.graph import printing
from frametools.graph.nodes import Compound, Node, Region


class Graph(Region):
    """A region that can show itself, as a listing or as Python."""

    def to_python(self) -> str:
        """A module that defines the graph as a function of its inputs, returning a tuple of its outputs."""
        return printing.to_python(self)

    def __str__(self) -> str:
        return printing.to_listing(self)


@dataclass(eq=False, repr=False)
class Loop(Compound):
    """`for counter in range(*args[:3])`, carrying values that start as `args[3:]`.

    The body's inputs are the counter and the carried values, and its outputs are their next values. If
    `args[1]` is None, the loop is a `while`: it counts from zero until an exit leaves it.
    """

    body: Graph = field(default_factory=Graph)
    results: list[Node] = field(default_factory=list)
    passes: int | None = field(default=None, kw_only=True)  # how many it had when it was traced, as a hint

    @property
    def regions(self) -> tuple[Graph, ...]:
        return (self.body,)

    @property
    def safepoint(self) -> Node | None:
        """The one that begins each pass."""
        return next((node for node in self.body.nodes[:1] if node.op == "safepoint"), None)


@dataclass(eq=False, repr=False)
class Branch(Compound):
    """`if args[0]`. The results are the outputs of the arm that ran."""

    then: Graph = field(default_factory=Graph)
    otherwise: Graph = field(default_factory=Graph)
    results: list[Node] = field(default_factory=list)

    @property
    def regions(self) -> tuple[Graph, ...]:
        return self.then, self.otherwise


@dataclass(eq=False, repr=False)
class Errstate(Compound):
    """`with target(**kwargs)`, where the target is `np.errstate`. The results are the outputs of the body."""

    body: Graph = field(default_factory=Graph)
    results: list[Node] = field(default_factory=list)

    @property
    def regions(self) -> tuple[Graph, ...]:
        return (self.body,)
