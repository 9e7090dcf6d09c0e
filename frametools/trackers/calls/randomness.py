"""The `random` module. A draw is a node that writes to its generator, so it keeps its place in the stream."""

from __future__ import annotations

import operator
import random
from typing import Any

from frametools.graph import Certainty, Node
from frametools.trackers.core import Args, BreakKind, Kwargs, Tracker, Tx, operations, unsupported
from frametools.trackers.core.models import add_model
from frametools.trackers.values.graph_values import Arguments, graph_value
from frametools.trackers.values.mixed import scalar_types

# What each method gives for Python's own numbers.
_FLOATS = "normalvariate lognormvariate expovariate gammavariate betavariate paretovariate weibullvariate"
_EXAMPLES: dict[str, Any] = dict.fromkeys(f"random uniform gauss vonmisesvariate {_FLOATS}".split(), 0.5)
_EXAMPLES |= {"randint": 0, "randrange": 0, "getrandbits": 0, "seed": None}


def _draw(tx: Tx, generator: Tracker, name: str, args: Args, kwargs: Kwargs) -> Tracker:
    if name == "choice":
        return _choose(tx, generator, args, kwargs)
    given = Arguments(tx, args, kwargs)
    examples, keywords = given.examples()
    is_plain = all(type(each) in (int, float) for each in (*examples, *keywords.values()))
    if not given.is_complete or generator.source is None or generator.python_type() is not random.Random:
        raise unsupported(BreakKind.RANDOM_NUMBERS, f"{name}()")
    state = tx.graph.input_for(generator)
    node = Node("method", name, (state, *given.args), given.kwargs, writes=(state,))
    tx.graph.record(node, external=True)
    if _EXAMPLES[name] is None:
        return tx.constant(None)
    if is_plain and given.certainty:
        return graph_value(tx, node, _EXAMPLES[name], Certainty.SHAPE)
    results = given.possible_results(None, getattr(random.Random(0), name))
    kinds = scalar_types([*results, _EXAMPLES[name]]) if results else frozenset()
    if not kinds:
        raise unsupported(BreakKind.RANDOM_NUMBERS, f"{name}() with these arguments")
    return graph_value(tx, node, _EXAMPLES[name], Certainty.SHAPE, kinds)


def _choose(tx: Tx, generator: Tracker, args: Args, kwargs: Kwargs) -> Tracker:
    """`choice` takes the same bits from the stream as `randrange` does."""
    if len(args) == 1 and not kwargs and args[0].python_type() in (list, tuple):
        size = operations.unary_op(tx, "len", args[0])
        if operations.is_true(tx, size):
            index = _draw(tx, generator, "randrange", [size], {})
            if (item := args[0].intercept(tx, operator.getitem, [args[0], index], {})) is not None:
                return item
    raise unsupported(BreakKind.RANDOM_NUMBERS, "choice() among these items")


def _call_method(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    if not args:
        raise unsupported(BreakKind.RANDOM_NUMBERS, f"{real.__name__}()")
    return _draw(tx, args[0].realize(), real.__name__, args[1:], kwargs)


def _call_function(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    return _draw(tx, tx.constant(real.__self__), real.__name__, args, kwargs)


add_model(_call_method, *(getattr(random.Random, name) for name in (*_EXAMPLES, "choice")))
add_model(_call_function, *(getattr(random, name) for name in (*_EXAMPLES, "choice")))
