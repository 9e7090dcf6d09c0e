"""A back end that runs a graph one node at a time, and checks all that each node claims."""

import itertools
import operator
import pickle
import random
import types
import warnings

import numpy as np

from frametools.graph import Certainty, map_nodes

# The rows of the table in docs/speeding-up/backends.md.
KINDS = {1: {"call", "method", "attribute", "loop", "branch in a loop"}}
KINDS[2] = KINDS[1] | {"branch outside loops", "while", "exit", "raise", "errstate", "effect", "draw"}


class FalseClaim(BaseException):
    """Not an Exception, which a compiled function may answer by running the real bytecode instead."""


class _Exit(BaseException):
    """Carries the arguments of an exit to its loop."""


class Audit:
    """`seen` has the kinds of node that it has run."""

    def __init__(self, graph_level=2):
        self.graph_level = graph_level
        self.seen = set()

    def __call__(self, graph, example_inputs):
        kinds = dict(_kinds_in(graph, is_in_loop=False))
        for node, kind in kinds.items():
            _require(kind in KINDS[self.graph_level], node, f"is of a kind that wasn't asked for: {kind}")
        return lambda *inputs: _Run(kinds, self.seen).region(graph, inputs)


def _kinds_in(region, is_in_loop):
    for node in region.nodes:
        yield node, _kind_of(node, is_in_loop)
        for inner in node.regions:
            yield from _kinds_in(inner, is_in_loop or node.op == "loop")


def _kind_of(node, is_in_loop):
    if node.op == "branch":
        return "branch in a loop" if is_in_loop else "branch outside loops"
    if node.op == "loop" and node.args[1] is None:
        return "while"
    if node.is_effect:
        return "effect"
    if any(each.info is not None and issubclass(each.info.type, _GENERATORS) for each in node.writes):
        return "draw"
    return node.op


def _require(holds, node, complaint):
    if not holds:
        raise FalseClaim(f"{node} {complaint}")


class _Run:
    """One call of a graph."""

    def __init__(self, kinds, seen):
        self.kinds, self.seen, self.values = kinds, seen, {}

    def region(self, region, inputs=()):
        self._bind(region.inputs, inputs)
        for node in region.nodes:
            self.seen.add(self.kinds[node])
            args, kwargs = map_nodes(self.values.__getitem__, (node.args, node.kwargs))
            if node.op in ("exit", "raise"):
                _require(node is region.nodes[-1] and not region.outputs, node, "doesn't end its region")
                raise _Exit(*args) if node.op == "exit" else node.target(*args)
            if node.op == "loop":
                self._bind(node.results, self._loop(node, *args))
            elif node.op == "branch":
                self._bind(node.results, self.region(node.then if args[0] else node.otherwise))
            elif node.op == "errstate":
                with np.errstate(**kwargs):
                    self._bind(node.results, self.region(node.body))
            else:
                self._bind([node], [self._operate(node, args, kwargs)])
        return map_nodes(self.values.__getitem__, tuple(region.outputs))

    def _loop(self, loop, start, stop, step, *carried):
        for counter in itertools.count() if stop is None else range(start, stop, step):
            try:
                carried = _updated(carried, self.region(loop.body, (counter, *carried)))
            except _Exit as exit:
                return _updated(carried, exit.args)
        return carried

    def _bind(self, nodes, results):
        for node, result in zip(nodes, results, strict=True):
            self.values[node], info = result, node.info
            if info is None or info.certainty is Certainty.NOTHING or info.type is np.flatiter:
                continue
            if (
                result is None or result is ...
            ):  # A store gives the one, and a value with no use is the other.
                continue
            shape = result.shape if isinstance(result, np.ndarray) else ()
            found = type(result), getattr(result, "dtype", None), len(shape)
            _require(found == (info.type, info.dtype, len(info.shape)), node, f"gave {found}")
            _require(info.certainty < Certainty.SHAPE or shape == info.shape, node, f"has the shape {shape}")

    def _operate(self, node, args, kwargs):
        operands = [self.values[operand] for operand in node.operands]
        written = [self.values[operand] for operand in node.writes]
        arrays, written_arrays = _arrays(operands), _arrays(written)
        kept = [a for a in arrays if not any(np.may_share_memory(a, w) for w in written_arrays)]
        kept += [o for o in operands if isinstance(o, _MUTABLE) and not any(o is w for w in written)]
        before = [_state_of(each) for each in kept]
        result = _call_quietly(node, args, kwargs) if node.quiet else _call(node, args, kwargs)
        _require([_state_of(each) for each in kept] == before, node, "writes")
        _require(not (node.is_effect and node.quiet), node, "is an effect that may be dropped")
        shares = any(r is a or np.may_share_memory(r, a) for r in _arrays([result]) for a in arrays)
        _require(node.aliases or not shares, node, "aliases")
        return result


def _updated(carried, new):
    return [old if value is ... else value for old, value in zip(carried, new, strict=True)]


def _call_quietly(node, args, kwargs):
    with warnings.catch_warnings(action="error"):
        try:
            return _call(node, args, kwargs)
        except Exception as error:
            raise FalseClaim(f"{node} is not quiet") from error


def _call(node, args, kwargs):
    if node.op == "attribute":
        return operator.attrgetter(node.target)(*args)
    if node.op == "method":
        return getattr(args[0], node.target)(*args[1:], **kwargs)
    return node.target(*args, **kwargs)


_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_MUTABLE = (list, dict, types.SimpleNamespace, *_GENERATORS)


def _state_of(value):
    """Something that differs once the value has been written to."""
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, list):
        return [id(item) for item in value]
    if isinstance(value, dict):
        return [(key, id(item)) for key, item in value.items()]
    if isinstance(value, types.SimpleNamespace):
        return _state_of(vars(value))
    return pickle.dumps(value)


def _arrays(items):
    nested = [array for item in items if isinstance(item, tuple | list) for array in _arrays(item)]
    items = [item.base if isinstance(item, np.flatiter) else item for item in items]
    return [item for item in items if isinstance(item, np.ndarray)] + nested
