"""Takes an interrupt that comes while a graph is compiled to where the plain function would have been.

Compiling takes a tenth of a second or more, before the call has begun. A timeout that is raised there misses
the `try` around the loop, which plain Python would have entered long before. So the graph first runs as
Python as far as that loop, if nobody can see what is done on the way.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from frametools.graph import Graph, Loop
from frametools.graph.to_function import to_function
from frametools.guards.interrupts import is_interrupt, reraise_interrupt
from frametools.guards.watching import Leave, Watch, clock

_LONGEST_APPROACH = 5_000_000  # nanoseconds, or else to the end of an array operation


class _Lookout:
    """Stands in for the watch. It ends the graph at a loop's header, or once the way there proves long."""

    due = 0

    def __init__(self) -> None:
        self.point: Any = None
        self._deadline = clock() + _LONGEST_APPROACH

    @property
    def has_arrived(self) -> bool:
        return self.point is not None and self.point[0].is_header

    def poll(self) -> None:
        if self.has_arrived or clock() > self._deadline:
            raise Leave


@contextlib.contextmanager
def interrupts_at_the_loop(graph: Graph, inputs: Sequence[Any]) -> Iterator[None]:
    """Wraps work that comes before the graph starts, and moves the point at which the call would leave."""
    try:
        yield
    except BaseException as error:
        if is_interrupt(error) and (approach := _approach(graph)) is not None:
            *values, watch = inputs
            assert isinstance(watch, Watch)
            watch.point = _header_reached(approach, values)
        raise


def _approach(graph: Graph) -> Graph | None:
    """The graph up to its first loop, if that is in a block and all that comes before can be done again."""
    approach = Graph(graph.name, graph.origin, graph.inputs)
    for node in graph.nodes:
        approach.nodes.append(node)
        if isinstance(node, Loop):
            return approach if node.safepoint is not None and node.safepoint.target.has_handlers else None
        if any(each.is_irreversible or each.op == "loop" for each in Graph(nodes=[node]).walk()):
            return None
    return None


def _header_reached(approach: Graph, values: list[Any]) -> Any:
    """As for `Watch.point`."""
    run, lookout = to_function(approach), _Lookout()
    try:
        run(*values, lookout)
    except Leave:
        return lookout.point if lookout.has_arrived else None
    except Exception:  # The interrupt may just as well have come before the operation that raised this.
        reraise_interrupt()
    return None
