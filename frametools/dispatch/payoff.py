"""Every figure that decides what pays, and the estimate of a graph's time that they are compared with.

Times are in seconds. The hard limits, which keep one trace from running away, are in the tracer's budget.
"""

from __future__ import annotations

import math
import operator

from frametools.graph import Graph, Loop, Node
from frametools.tracer.planning.plans import Thresholds

# How loops and lists are traced. `Thresholds` says what each figure is.
TRACING = Thresholds(
    short_loop=8, most_unrolled_work=100, most_passes=256, long_list=32, longest_table=64, items_a_read=20
)

# When tracing stops, so that what is new runs as plain Python.
MOST_RETRACES = 8  # segments that start at one entry
MOST_STEPS_IN_ALL = 100_000  # over all of a function's traces
MOST_CALLEES = 64  # that are compiled on their own, for one function

# When code with breaks goes back to plain Python.
COST_OF_A_CROSSING = 3e-5  # The work that makes up for one. It is ten times what one takes.
MOST_DEBT = 200 * COST_OF_A_CROSSING

# Whether a graph is compiled to machine code, under `auto`.
ENTERING_MACHINE_CODE = 3e-5  # A graph that is quicker than this in Python can't gain.
COMPILED_AT_ONCE = 2e-3  # A graph that is slower than this isn't timed first.
COMPILING = 0.2  # Any other is compiled when it has run for as long as compiling takes.
CALLS_ON_TRIAL = 7  # The times of so many calls in Python and in machine code are compared.
WAIT_AFTER_A_LOST_TRIAL = 10  # The next trial comes this many times as late.

# What plain Python takes for one operation, and for each element of an array.
_ON_A_NUMBER, _ON_AN_ARRAY, _AN_ELEMENT = 5e-8, 5e-7, 1e-9
_USUAL_PASSES = 10_000  # of a loop whose length nothing hints at


def estimate(graph: Graph) -> float:
    """The time that the graph would take in Python, at the sizes that it was traced with."""
    return sum(map(_estimate_node, graph.nodes), 0.0)


def _estimate_node(node: Node) -> float:
    if isinstance(node, Loop):
        passes = _USUAL_PASSES if node.passes is None else node.passes
        return passes * (_ON_A_NUMBER + estimate(node.body))
    if node.regions:
        return max(map(estimate, node.regions))  # type: ignore[arg-type]
    is_store = node.writes and node.info is None
    touched = [node] if node.aliases or is_store else [node, *node.operands]
    sizes = [math.prod(each.info.shape) for each in touched if each.info and each.info.is_array]
    reads_an_element = node.target is operator.getitem and node.info is not None and not node.info.is_array
    if not sizes or reads_an_element:
        return _ON_A_NUMBER
    if node.aliases:  # A view costs the same at any size.
        return _ON_AN_ARRAY
    return _ON_AN_ARRAY + _AN_ELEMENT * max(sizes)
