"""The graph that an attempt builds. Every node enters it here."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from frametools.errors import GraphBreak
from frametools.graph import Errstate, Graph, Node, ValueInfo
from frametools.graph.enclosing import Modes, enclose
from frametools.guards import Source
from frametools.tracer.planning.breaks import UnsafeWrite
from frametools.tracer.planning.plans import Plan, Writes
from frametools.tracer.planning.reasons import Abandon, WritesCantBeNodes, WritesCantWait, WritesToAnInput
from frametools.tracer.state import levels
from frametools.tracer.state.budget import Budget
from frametools.tracer.state.calls import CallStack
from frametools.tracer.state.safepoints import Safepoints, may_take_long
from frametools.tracer.state.sharing import Hazards
from frametools.trackers import SideEffects
from frametools.trackers.core import Tracker
from frametools.trackers.core.effects import Place
from frametools.trackers.core.mutation import TOP_SCOPE


@dataclass
class OpenRegion:
    scope: int
    body: Graph
    passes: int = 1  # how often it would run on the examples
    changed: dict[Place, Tracker] = field(default_factory=dict)  # with what each held when it began


@dataclass
class Tally:
    """What the operations so far add up to. A region that fails puts back the one from before it."""

    array_nodes: int = 0
    long_nodes: int = 0  # loops, and operations on large arrays
    writes_inputs: bool = False
    follows_a_write: bool = False  # An operation comes after a write that is put off.


class GraphBuilder:
    """Implements `GraphOf`, whose docstrings say what its methods are for."""

    def __init__(
        self,
        root: Graph,
        plan: Plan,
        level: int,
        budget: Budget,
        calls: CallStack,
        side_effects: SideEffects,
        hazards: Hazards,
        safepoints: Safepoints,
    ) -> None:
        self.regions = [OpenRegion(TOP_SCOPE, root)]  # the whole graph, and then those that are open in it
        self.errstates: list[Modes] = []  # those of the open `with np.errstate` blocks
        self.tally = Tally()
        self.has_regions = False  # A loop or a branch has been traced as one, even if it was dropped later.
        self._root, self._plan, self._level, self._budget = root, plan, level, budget
        self._calls, self._side_effects, self._hazards = calls, side_effects, hazards
        self._safepoints = safepoints
        self._modes: dict[Node, Modes] = {}  # of the nodes that were recorded inside an errstate
        self._input_values: dict[Source, Any] = {}
        self._objects: dict[Tracker, Node] = {}

    @property
    def body(self) -> Graph:
        """Where new nodes go."""
        return self.regions[-1].body

    @property
    def is_in_region(self) -> bool:
        return len(self.regions) > 1

    @property
    def has_loops(self) -> bool:
        return any(node.op == "loop" for node in self._root.nodes)

    def finish(self, outputs: list[Node]) -> Graph:
        graph = self._root
        graph.outputs = outputs
        graph.prune()
        if self._modes:
            enclose(graph, self._modes)
        return graph

    def examples_for(self, graph: Graph) -> list[Any]:
        examples = []
        for node in graph.inputs:
            # A back end may try the graph out, which must not write to the caller's arrays.
            is_at_risk = self.tally.writes_inputs and node.info is not None and node.info.is_array
            value = self._input_values[node.target]
            examples.append(value.copy("K") if is_at_risk else value)
        return examples

    # Inputs

    def is_dynamic(self, source: Source) -> bool:
        return source in self._plan.dynamic

    def add_input(self, source: Source, value: object, info: ValueInfo) -> Node:
        node = Node("input", source, name=str(source), info=info)
        self._root.inputs.append(node)
        self._input_values[source] = value
        return node

    def input_for(self, owner: Tracker) -> Node:
        if owner not in self._objects:
            assert owner.source is not None
            self._objects[owner] = self.add_input(owner.source, owner.value, ValueInfo(type(owner.value)))
        return self._objects[owner]

    @property
    def copies_inputs(self) -> bool:
        return self._plan.copies_inputs

    def require_copies(self) -> None:
        if not self.copies_inputs:
            raise Abandon(WritesToAnInput())

    # Nodes

    def accepts(self, node: Node) -> bool:
        return self._refusal(node) is None

    def _refusal(self, node: Node) -> GraphBreak | None:
        """The one test of the back end's level."""
        return levels.refusal(node, self._level, self.is_in_region)

    def _admit(self, node: Node) -> None:
        """The rest of the tracer takes a refusal as it does any other break."""
        refusal = self._refusal(node)
        if refusal is None:
            return
        if node.is_effect and self._plan.writes is Writes.AS_NODES:
            raise Abandon(WritesCantBeNodes())
        raise refusal

    def add(self, node: Node) -> None:
        """Appends a loop, a branch or an exit. Those can't fail by themselves, unlike an operation."""
        self._admit(node)
        self.tally.long_nodes += node.op == "loop"
        self.body.nodes.append(node)
        self._safepoints.after(node)

    def add_for_the_watch(self, node: Node) -> None:
        """It takes the modes of the node before it, so as not to divide an errstate in two."""
        if self.body.nodes and self.body.nodes[-1] in self._modes:
            self._modes[node] = self._modes[self.body.nodes[-1]]
        self.body.nodes.append(node)

    def record(self, node: Node, external: bool = False) -> None:
        self._admit(node)
        self._budget.spend_node()
        if not node.quiet and self._calls.frames:
            self._safepoints.before_operation(is_a_change=node.is_effect and bool(node.writes))
        self._check_order(node, external)
        if frames := self._calls.frames:  # Else it only measures an array, for an iterator being rebuilt.
            node.location, node.origin = frames[-1].location, frames[-1].origin
        infos = [each.info for each in node.operands]
        is_draw_or_store = node.writes and not node.is_effect
        if is_draw_or_store or any(info is None or info.dtype is not None for info in infos):
            self.tally.array_nodes += 1
        self.tally.long_nodes += may_take_long(node)
        if self.errstates and node.op != "raise":
            self._modes[node] = self.errstates[-1]
        self.body.nodes.append(node)
        self._safepoints.after(node)
        if not node.quiet and any(info is not None and info.is_array for info in infos):
            self._hazards.may_switch_threads()

    def _check_order(self, node: Node, external: bool) -> None:
        """Even a graph that is only shown must not write to the caller's memory before an earlier write."""
        tally, is_pending = self.tally, self._side_effects.is_pending
        tally.writes_inputs |= external
        tally.follows_a_write |= not node.quiet and is_pending
        if tally.writes_inputs and tally.follows_a_write:
            if is_pending and self._plan.writes is Writes.PUT_OFF:
                raise Abandon(WritesCantWait())
            raise UnsafeWrite

    def enter_errstate(self, manager: Any, settings: dict[str, str]) -> None:
        self._admit(Errstate("errstate"))  # The real node is made only when the graph is complete.
        outer = dict(self.errstates[-1].settings) if self.errstates and "all" not in settings else {}
        self.errstates.append(Modes(manager, tuple((outer | settings).items())))

    def leave_errstate(self) -> None:
        self.errstates.pop()
