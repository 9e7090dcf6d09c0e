"""Decides which lists, tuples and iterators the graph works on itself."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

from frametools import payoff
from frametools.graph import Certainty, Node, ValueInfo
from frametools.guards import DerivedSource, GuardKind
from frametools.tracer.planning.plans import Plan
from frametools.tracer.planning.reasons import Abandon, ReadsAGrowingList
from frametools.tracer.state import counting
from frametools.tracer.state.builder import GraphBuilder
from frametools.tracer.state.calls import CallStack
from frametools.tracer.state.forms import Form, argument_for, is_operand
from frametools.tracer.state.lists import GraphListTracker, pick, type_of_first_numbers, type_of_numbers
from frametools.tracer.state.places import Places
from frametools.tracer.state.safepoints import Safepoints
from frametools.trackers.core import Args, BreakKind, Kwargs, Tracker, Tx, operations, unsupported
from frametools.trackers.core.effects import Place
from frametools.trackers.core.failures import in_users_words
from frametools.trackers.core.models import Model
from frametools.trackers.values.sequences import ListTracker, SequenceTracker


class Sequences:
    """Implements `SequencesOf`, whose docstrings say what its methods are for."""

    def __init__(
        self,
        tx: Tx,
        graph: GraphBuilder,
        places: Places,
        calls: CallStack,
        plan: Plan,
        safepoints: Safepoints,
    ) -> None:
        # The scope of a list, for each time that what was known of it has ceased to hold.
        self.changed_scopes: list[int] = []
        self._tx, self._graph, self._places, self._calls = tx, graph, places, calls
        self._plan, self._safepoints = plan, safepoints
        self._kinds: dict[tuple[Tracker, object], str] = {}  # of a list's items, by the function that tells
        self._numbers: dict[Tracker, GraphListTracker] = {}

    def append(self, items: Tracker, item: Tracker) -> bool:
        assert isinstance(items, ListTracker) and items.mutation_type is not None
        tx, scope = self._tx, items.mutation_type.scope
        if items.in_graph is None and not (items.is_exact and self._places.goes_into_graph(items, item)):
            return False
        if items.is_shared_with_c or not is_operand(item):
            return False
        is_existing, whole = items.source is not None, items.in_graph
        if whole is None:
            whole = self._existing_list(items) if is_existing else self._new_list(items)
        assert isinstance(whole, GraphListTracker)
        tx.side_effects.mutation(items, is_in_graph=True)
        # The node comes first, so that the list is left as it was if the back end takes no such node.
        args = whole.node, argument_for(tx, item)
        node = Node("method", "append", args, writes=(whole.node,), is_effect=True)
        self._graph.record(node, external=is_existing)
        repeats = [each.passes for each in self._graph.regions if each.scope > scope]
        whole.expected[self._calls.position, len(repeats)] = math.prod(repeats)
        if whole.note_item(Form.of(item)) or items.in_graph is None:
            self.changed_scopes.append(scope)
        items.in_graph, items.data = whole, None
        if whole.length is not None:
            self._follow(items, whole, "length", operations.binary_op(tx, "+", whole.length, tx.constant(1)))
        if whole.last is not None:
            self._follow(items, whole, "last", item)
        return True

    def _follow(self, items: ListTracker, whole: GraphListTracker, name: str, value: Tracker) -> None:
        peek, poke = functools.partial(getattr, whole, name), functools.partial(setattr, whole, name)
        self._places.set(Place(items, name, setattr, peek, poke), value)

    def _require_following(self) -> None:
        """Asking the real list on each pass would keep a loop out of machine code."""
        if self._graph.is_in_region and not self._plan.follows_lists:
            raise Abandon(ReadsAGrowingList())

    def _existing_list(self, items: ListTracker) -> GraphListTracker:
        whole = GraphListTracker(self._tx, self._graph.input_for(items), [], is_external=True)
        whole.note_item(None)
        return whole

    def _new_list(self, items: ListTracker) -> GraphListTracker:
        """The graph makes it, just before the outermost region that has begun since the program did."""
        tx, contents, marker = self._tx, items.contents(), items.mutation_type
        if not all(map(is_operand, contents)) or marker is None:
            what = f"appending to {in_users_words(items)}, which holds objects"
            raise unsupported(BreakKind.SIDE_EFFECT_IN_A_REGION, what)
        args = ([argument_for(tx, each) for each in contents],)
        info = ValueInfo(list, certainty=Certainty.NOTHING)
        node = Node("call", list, args, info=info, name=items.name_hint, quiet=True)
        older = [each for each in self._graph.regions if each.scope <= marker.scope]
        older[-1].body.nodes.append(node)
        whole = GraphListTracker(tx, node, [])
        tx.own(whole)  # Its example may hold an array of the caller's.
        whole.expected[None] = len(contents)
        whole.may_be_empty, whole.on_end_read = not contents, self._require_following
        if self._plan.follows_lists:
            whole.length = tx.constant(len(contents))
            whole.last = contents[-1] if contents else None
        for each in contents:
            whole.note_item(Form.of(each))
        return whole

    def pick(self, items: Tracker, index: Tracker) -> Tracker | None:
        assert isinstance(items, SequenceTracker)
        if not items.is_exact:
            return None
        size = len(items.contents() if items.source is None else items.value)
        is_short = size <= payoff.LONGEST_TABLE
        reads = math.prod(each.passes for each in self._graph.regions)
        is_free = self._safepoints.are_cheap and isinstance(items, ListTracker)  # No guard goes through it.
        if not (is_short or is_free) and size > payoff.ITEMS_A_READ * reads:
            return None
        if isinstance(items, ListTracker) and (whole := self.whole(items, by_item=True)) is not None:
            return whole.intercept(self._tx, operator.getitem, [items, index], {})
        return pick(self._tx, items.base, items.contents(), index) if is_short else None

    def whole(self, items: Tracker, by_item: bool = False) -> Tracker | None:
        assert isinstance(items, ListTracker)
        tx = self._tx
        if items.in_graph is not None or items.source is None:
            return items.in_graph
        is_long = items.is_exact and len(items.value) > payoff.LONG_LIST
        as_input = Node("input", info=ValueInfo(list))
        if not is_long or tx.side_effects.is_modified(items) or not self._graph.accepts(as_input):
            return None
        # Going through all its items would make a loop that ends early as slow as the list is long.
        is_checked_late = by_item and self._safepoints.are_cheap
        type_of = type_of_first_numbers if is_checked_late else type_of_numbers
        if (items, type_of) not in self._kinds:
            self._kinds[items, type_of] = type_of(items.value)
        if not (kind := self._kinds[items, type_of]):
            return None
        what = "the first items" if is_checked_late else "each item"
        tx.guard(
            DerivedSource(f"the type of {what} of {{}}", type_of, (items.source,)), GuardKind.VALUE, kind
        )
        if items not in self._numbers:
            whole = GraphListTracker(tx, self._graph.input_for(items), [], is_external=True)
            self._numbers[items] = whole
            whole.note_item(Form.of(tx.constant(items.value[0])))
            whole.length = items.real_length(tx)
            whole.on_item_read = functools.partial(self._safepoints.check_item, type(items.value[0]))
            certainty = Certainty.TYPE if whole.length.is_proxy() else Certainty.SHAPE
            whole.node.info = ValueInfo(list, certainty=certainty)
        whole = self._numbers[items]
        if not by_item and len(whole.example) != len(items.value):
            whole.example = list(items.value)
        tx.side_effects.note_read(items)
        return whole

    def defer(self, function: Any, args: Args, kwargs: Kwargs, make: Model) -> Tracker | None:
        return counting.deferred(self._tx, function, args, kwargs, make)
