"""Writes to Python objects that the graph carries out itself.

Usually such a write is put off until the graph has run. That won't do in a region, which runs any number of
times, nor in a graph that also writes to an array, because an error between the two would leave only one of
them done.
"""

from __future__ import annotations

from typing import Any

from frametools.graph import Node
from frametools.guards import Source
from frametools.tracer.planning.plans import Plan, Writes
from frametools.tracer.state.builder import GraphBuilder
from frametools.tracer.state.forms import argument_for, is_operand
from frametools.tracer.state.safepoints import Safepoints
from frametools.tracer.state.sharing import Hazards
from frametools.trackers.core import BreakKind, Tracker, Tx, unsupported
from frametools.trackers.core.effects import Place
from frametools.trackers.core.mutation import is_side_effect_safe


class Places:
    def __init__(
        self, tx: Tx, graph: GraphBuilder, plan: Plan, hazards: Hazards, safepoints: Safepoints
    ) -> None:
        # For each owner's node and key, the source of what it held as the segment began.
        self.sources: dict[tuple[Node, Any], Source] = {}
        self._tx, self._graph, self._plan, self._hazards, self._safepoints = (
            tx,
            graph,
            plan,
            hazards,
            safepoints,
        )

    def goes_into_graph(self, owner: Any, value: Tracker) -> bool:
        """Whether the graph should, and can, write `value` to `owner`."""
        if owner.mutation_type is None:
            return False
        # A graph builds an equal tuple, and not the same one. Outside a region that can be avoided.
        is_wanted = (
            self._plan.writes is Writes.AS_NODES
            and owner.source is not None
            and type(value.value) is not tuple
        )
        return (is_wanted or not is_side_effect_safe(owner.mutation_type)) and is_operand(value)

    def store(self, place: Place, value: Tracker) -> bool:
        tx, graph = self._tx, self._graph
        owner: Any = place.owner
        if not self.goes_into_graph(owner, value):
            return False
        if graph.is_in_region:
            if (held := place.peek()) is None:
                what = f"{place.key!r} is first set inside the loop"
                raise unsupported(BreakKind.NOT_A_REGION, what, hint="Give it a value before the loop.")
            tx.side_effects.note_read(owner, place.key, held)  # Later passes take it from the graph.
            if owner.source is not None:
                self._watch(owner, place.key, held)
        tx.side_effects.mutation(owner, place.key, is_in_graph=True)
        self.set(place, value)
        if owner.source is not None:
            written = graph.input_for(owner)
            args = written, place.key, argument_for(tx, value)
            graph.record(Node("call", place.function, args, writes=(written,), is_effect=True), external=True)
        return True

    def _watch(self, owner: Any, key: Any, held: Tracker) -> None:
        """The store has to find what the graph takes the place to hold, or it would undo another's update."""
        self._safepoints.before_check()
        name, source = (self._graph.input_for(owner), key), held.source
        if source is not None and source.parents == (owner.source,):
            self.sources.setdefault(name, source)
        if name not in self.sources:
            self._hazards.here()

    def set(self, place: Place, value: Tracker) -> None:
        """Changes what the trace takes it to hold, until the open regions end."""
        assert place.owner.mutation_type is not None
        for region in self._graph.regions[1:]:
            if region.scope > place.owner.mutation_type.scope and place not in region.changed:
                region.changed[place] = place.peek()
        place.poke(value)
