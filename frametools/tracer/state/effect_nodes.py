"""Writes to Python objects that the graph carries out itself.

Usually such a write is put off until the graph has run. That won't do in a region, which runs any number of
times, nor in a graph that also writes to an array, because an error between the two would leave only one of
them done.
"""

from __future__ import annotations

import functools
import math
import operator
from dataclasses import dataclass, field
from typing import Any

from typing_extensions import override

from frametools.graph import Certainty, Graph, Node, ValueInfo
from frametools.guards import DerivedSource, GuardKind
from frametools.tracer.planning.breaks import Restart
from frametools.tracer.planning.plans import Plan
from frametools.tracer.state.forms import Form, items_of
from frametools.tracer.state.lists import GraphListTracker, pick, type_of_numbers
from frametools.trackers import Context, VariableTracker, operations
from frametools.trackers.core.break_kinds import BreakKind
from frametools.trackers.core.effects import Place
from frametools.trackers.core.failures import in_users_words, unsupported
from frametools.trackers.core.mutation import TOP_SCOPE, is_side_effect_safe
from frametools.trackers.values.counted import LONG_LIST
from frametools.trackers.values.graph_values import Arguments
from frametools.trackers.values.sequences import ListTracker, SequenceTracker

_LONGEST_TABLE = 64  # items of a list or tuple, for data to pick one of them
_ITEMS_A_READ = 20  # Each call checks and copies a longer list whole, which takes many reads to make up for.


@dataclass
class OpenRegion:
    scope: int
    block: Graph
    passes: int = 1  # how often it would run on the examples
    changed: dict[Place, VariableTracker] = field(default_factory=dict)  # with what each held when it began


class EffectRecorder(Context):
    def __init__(self, plan: Plan, graph: Graph) -> None:
        super().__init__(strict=plan.whole)
        self.plan, self.has_full_graphs = plan, plan.has_full_graphs
        self.regions = [OpenRegion(TOP_SCOPE, graph)]
        # The scope of a list, for each time that what was known of it has ceased to hold.
        self.lists_changed: list[int] = []
        self._objects: dict[VariableTracker, Node] = {}
        self._numbers: dict[VariableTracker, GraphListTracker] = {}

    @property
    def block(self) -> Graph:
        """Where new nodes go."""
        return self.regions[-1].block

    @property
    def place_in_program(self) -> object:
        """The instruction that is being traced, with the calls that led to it."""
        raise NotImplementedError

    def _takes_write(self, owner: Any, value: VariableTracker) -> bool:
        marker = owner.mutation_type
        if not self.has_full_graphs or marker is None:
            return False
        # A graph builds an equal tuple, and not the same one. Outside a region that can be avoided.
        is_wanted = self.plan.has_effect_nodes and owner.source is not None and type(value.value) is not tuple
        return (is_wanted or not is_side_effect_safe(marker)) and self._is_operand(value)

    def _is_operand(self, value: VariableTracker) -> bool:
        items = items_of(value.realize()) if value.is_realized() or type(value.value) is tuple else None
        return Form.of(self, value) is not None if items is None else all(map(self._is_operand, items))

    def _record_effect(self, op: Any, target: Any, written: Node, *args: Any, is_external: bool) -> None:
        self.record(Node(op, target, (written, *args), writes=(written,), is_effect=True), is_external)

    @override
    def input_for(self, owner: Any) -> Node:
        if owner not in self._objects:
            self._objects[owner] = self.add_input(owner.source, owner.value, ValueInfo(type(owner.value)))
        return self._objects[owner]

    def operand(self, value: VariableTracker) -> Any:
        return Arguments(self, [value], {}).args[0]

    # Places

    @override
    def store_in_graph(self, place: Place, value: VariableTracker) -> bool:
        owner: Any = place.owner
        if (owner.source is not None and self.plan.is_threaded) or not self._takes_write(owner, value):
            return False
        if len(self.regions) > 1:
            if (held := place.peek()) is None:
                what = f"{place.key!r} is first set inside the loop"
                raise unsupported(BreakKind.NOT_A_REGION, what, hint="Give it a value before the loop.")
            self.side_effects.note_read(owner, place.key, held)  # Later passes take it from the graph.
        self.side_effects.mutation(owner, place.key, is_in_graph=True)
        self.set_place(place, value)
        if owner.source is not None:
            written = self.input_for(owner)
            self._record_effect(
                "call", place.function, written, place.key, self.operand(value), is_external=True
            )
        return True

    def set_place(self, place: Place, value: VariableTracker) -> None:
        """Changes what the trace takes it to hold, until the open regions end."""
        assert place.owner.mutation_type is not None
        for region in self.regions[1:]:
            if region.scope > place.owner.mutation_type.scope and place not in region.changed:
                region.changed[place] = place.peek()
        place.poke(value)

    # Lists

    @override
    def append_in_graph(self, items: VariableTracker, item: VariableTracker) -> bool:
        assert isinstance(items, ListTracker) and items.mutation_type is not None
        if items.in_graph is None and (not items.is_exact or not self._takes_write(items, item)):
            return False
        if items.is_shared_with_c or not self._is_operand(item):
            return False
        is_existing, whole = items.source is not None, items.in_graph
        if whole is None:
            whole = self._existing_list(items) if is_existing else self._new_list(items)
        assert isinstance(whole, GraphListTracker)
        self.side_effects.mutation(items, is_in_graph=True)
        repeats = [each.passes for each in self.regions if each.scope > items.mutation_type.scope]
        whole.expected[self.place_in_program, len(repeats)] = math.prod(repeats)
        if whole.note_item(Form.of(self, item)) or items.in_graph is None:
            self.lists_changed.append(items.mutation_type.scope)
        items.in_graph, items.data = whole, None
        self._record_effect("method", "append", whole.node, self.operand(item), is_external=is_existing)
        if whole.length is not None:
            self._follow(
                items, whole, "length", operations.binary_op(self, "+", whole.length, self.constant(1))
            )
        if whole.last is not None:
            self._follow(items, whole, "last", item)
        return True

    def _follow(self, items: ListTracker, whole: GraphListTracker, name: str, value: VariableTracker) -> None:
        peek, poke = functools.partial(getattr, whole, name), functools.partial(setattr, whole, name)
        self.set_place(Place(items, name, setattr, peek, poke), value)

    def _follow_lists(self) -> None:
        """Asking the real list on each pass would keep a loop out of machine code."""
        if len(self.regions) > 1 and not self.plan.follows_lists:
            self.plan.follows_lists = True
            raise Restart

    def _existing_list(self, items: ListTracker) -> GraphListTracker:
        whole = GraphListTracker(self, self.input_for(items), [], is_external=True)
        whole.note_item(None)
        return whole

    def _new_list(self, items: ListTracker) -> GraphListTracker:
        """The graph makes it, just before the outermost region that has begun since the program did."""
        contents, marker = items.contents(), items.mutation_type
        if not all(map(self._is_operand, contents)) or marker is None:
            raise unsupported(
                BreakKind.SIDE_EFFECT_IN_A_REGION,
                f"appending to {in_users_words(items)}, which holds objects",
            )
        node = Node(
            "call", list, ([self.operand(each) for each in contents],), name=items.name_hint, quiet=True
        )
        node.info = ValueInfo(list, certainty=Certainty.NOTHING)
        next(each for each in self.regions[::-1] if each.scope <= marker.scope).block.nodes.append(node)
        whole = GraphListTracker(self, node, [])
        self.own(whole)  # Its example may hold an array of the caller's.
        whole.expected[None] = len(contents)
        whole.may_be_empty, whole.on_end_read = not contents, self._follow_lists
        if self.plan.follows_lists:
            whole.length, whole.last = self.constant(len(contents)), contents[-1] if contents else None
        for each in contents:
            whole.note_item(Form.of(self, each))
        return whole

    @override
    def pick_in_graph(self, items: VariableTracker, index: VariableTracker) -> VariableTracker | None:
        assert isinstance(items, SequenceTracker)
        if not self.has_full_graphs or not items.is_exact:
            return None
        size = len(items.contents() if items.source is None else items.value)
        if size > max(_LONGEST_TABLE, _ITEMS_A_READ * math.prod(each.passes for each in self.regions)):
            return None
        if isinstance(items, ListTracker) and (whole := self.list_in_graph(items)) is not None:
            return whole.intercept(self, operator.getitem, [items, index], {})
        if size > _LONGEST_TABLE:
            return None
        return pick(self, items.base, items.contents(), index)

    @override
    def list_in_graph(self, items: VariableTracker) -> VariableTracker | None:
        assert isinstance(items, ListTracker)
        if items.in_graph is not None or not self.has_full_graphs or items.source is None:
            return items.in_graph
        if not items.is_exact or len(items.value) <= LONG_LIST or self.side_effects.is_modified(items):
            return None
        if items not in self._numbers and (kind := type_of_numbers(items.value)):
            self.guard(
                DerivedSource("the type of each item of {}", type_of_numbers, (items.source,)),
                GuardKind.VALUE,
                kind,
            )
            whole = self._numbers[items] = GraphListTracker(self, self.input_for(items), [], is_external=True)
            whole.note_item(Form.of(self, self.constant(items.value[0])))
            whole.example, whole.length = list(items.value), items.real_length(self)
            whole.node.info = ValueInfo(
                list, certainty=Certainty.TYPE if whole.length.is_proxy() else Certainty.SHAPE
            )
        return self._numbers.get(items)
