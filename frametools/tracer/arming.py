"""Makes two graphs of a traced one: the one that users see, and the one that runs with a watch."""

from __future__ import annotations

import collections
import operator
from collections.abc import Container, Sequence
from types import CellType
from typing import Any, NamedTuple

from typing_extensions import override

from frametools.graph import Graph, Node
from frametools.graph.copying import Copier
from frametools.guards import Guard, Source
from frametools.guards.guard_set import ON_CONTENTS, Fetcher
from frametools.guards.sources import CellSource, GlobalSource, ItemSource, SlotSource
from frametools.guards.values import MISSING, is_literal
from frametools.guards.watching import Datum, Watchlist
from frametools.tracer.interpreter import Tracer
from frametools.tracer.state.resumption import Resumption
from frametools.tracer.state.sharing import is_data

_MOST_DATA = 32  # Those that are only read. Any more are left to the polls, as these are checked more often.


class Armed(NamedTuple):
    graph: Graph  # Its last input is the watch.
    watchlist: Watchlist  # Its sources begin with those of the segment's state.
    has_handlers: bool  # at any safepoint
    idle: Container[Resumption | None]  # as in `Safepoints`


class _WithoutWatch(Copier):
    @override
    def nodes(self, nodes: Sequence[Node]) -> list[Node]:
        return [self.node(node) for node in nodes if not node.is_for_the_watch]


def without_watch(graph: Graph) -> Graph:
    shown = _WithoutWatch().graph(graph)
    shown.prune()
    return shown


def needs_watch(tx: Tracer, graph: Graph) -> bool:
    """Not if all reads come before any loop or long operation, and no exception would be caught."""
    if not tx.request.has_safepoints or tx.hazards.first is not None:
        return False
    early_reads = tx.safepoints.reads_before_work
    if early_reads is not None and tx.hazards.data_reads > early_reads:
        return True
    nodes = list(graph.walk())
    has_views = tx.plan.follows_handlers or tx.hazards.starts_in_a_block
    if any(has_views or node.target.has_handlers for node in nodes if node.op == "safepoint"):
        return True
    watched = ("check", "loop") if tx.request.watches_loops else ("check",)
    return any(node.op in watched or _is_store(node) for node in nodes)


def _is_store(node: Node) -> bool:
    return node.is_effect and node.op == "call" and bool(node.writes)


def arm(tx: Tracer, graph: Graph, fetcher: Fetcher, roots: list[Source]) -> Armed:
    """Changes the graph. `roots` are the sources that the segment is given."""
    watch, points = tx.safepoints.watch, [node.target for node in graph.walk() if node.op == "safepoint"]
    stored: dict[Source, Datum] = {}
    for node in filter(_is_store, graph.walk()):
        owner, key, value = node.args
        source = tx.places.sources[owner, key]
        stored.setdefault(source, _datum(tx, source, node.target))
        node.op, node.target, node.writes = "method", "store", (watch,)
        node.args = watch, list(stored).index(source), value
    appended = {node.args[0].target for node in graph.walk() if node.is_effect and node.target == "append"}
    graph.prune()

    used = [
        *fetcher.sources,
        *(node.target for node in graph.inputs),
        *(s for each in points for s in each.sources),
    ]
    graph.inputs.append(watch)
    guards = [guard for guard in tx.guards if not _is_on_contents(guard, appended)]
    settled = {*roots, *stored}
    compared = [each for each in dict.fromkeys(used) if each not in settled and not _lies_in(each, appended)]
    read = dict.fromkeys([*compared, *(source for guard in guards for source in guard.sources)])
    data = list(stored.values())
    if any(node.op == "loop" for node in graph.walk()):
        data += [_datum(tx, each) for each in read if each not in settled and _is_datum(tx, each)][
            :_MOST_DATA
        ]
    in_data = [source for each in data for source in (each.source.parents[0], each.source)]
    watchlist = Watchlist(list(dict.fromkeys([*roots, *used, *in_data])), data)
    watchlist.compile_check(guards, settled, compared)
    for source in watchlist.sources:
        fetcher.reserve(source)
    return Armed(graph, watchlist, any(each.has_handlers for each in points), tx.safepoints.idle)


def _lies_in(source: Source, containers: set[Source]) -> bool:
    return any(parent in containers or _lies_in(parent, containers) for parent in source.parents)


def _is_on_contents(guard: Guard, containers: set[Source]) -> bool:
    """Those of a list that the graph appends to were read before it did."""
    is_on_one = guard.kind in ON_CONTENTS and guard.source in containers
    return is_on_one or any(_lies_in(source, containers) for source in guard.sources)


def _getter(owner: object) -> Any:
    """None if reading from it might run Python code."""
    if issubclass(type(owner), dict):
        return dict.get
    return operator.getitem if type(owner) in (list, collections.deque) else None


def _is_datum(tx: Tracer, source: Source) -> bool:
    if (value := tx.value_at(source)) is MISSING or not is_data(value) or type(value) is CellType:
        return False
    if isinstance(source, ItemSource):
        return is_literal(source.key) and _getter(tx.value_at(source.base)) is not None
    return isinstance(source, GlobalSource | CellSource | SlotSource)


def _datum(tx: Tracer, source: Source, setter: Any = None) -> Datum:
    if isinstance(source, CellSource | SlotSource):
        return Datum(source, object.__getattribute__, getattr(source, "name", "cell_contents"), setter)
    if isinstance(source, GlobalSource):
        return Datum(source, dict.get, source.name, setter)
    assert isinstance(source, ItemSource)
    return Datum(source, _getter(tx.value_at(source.base)), source.key, setter)
