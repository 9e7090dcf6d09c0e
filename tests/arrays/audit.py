"""A back end that runs a graph one node at a time, and checks all that each node claims."""

import operator
import warnings

import numpy as np

from frametools.graph import Branch, Certainty, Loop, map_nodes


def audit(graph, example_inputs):
    return lambda *inputs: _run(graph, inputs, {})


def _run(graph, inputs, values):
    _bind(graph.inputs, inputs, values)
    for node in graph.nodes:
        args, kwargs = map_nodes(values.__getitem__, (node.args, node.kwargs))
        if isinstance(node, Loop):
            carried = args[3:]
            for counter in range(*args[:3]):
                carried = _run(node.body, (counter, *carried), values)
            _bind(node.results, carried, values)
        elif isinstance(node, Branch):
            _bind(node.results, _run(node.then if args[0] else node.otherwise, (), values), values)
        else:
            _bind([node], [_operate(node, args, kwargs, values)], values)
    return map_nodes(values.__getitem__, tuple(graph.outputs))


def _bind(nodes, results, values):
    for node, result in zip(nodes, results, strict=True):
        values[node], info = result, node.info
        if info is None or info.certainty is Certainty.NOTHING or result is None or info.type is np.flatiter:
            continue
        found = type(result), getattr(result, "dtype", None), np.ndim(result)
        assert found == (info.type, info.dtype, len(info.shape)), f"{node} gave {found}"
        assert info.certainty < Certainty.SHAPE or np.shape(result) == info.shape, (
            f"{node}: {np.shape(result)}"
        )


def _operate(node, args, kwargs, values):
    operands = _arrays([values[operand] for operand in node.operands])
    written = _arrays([values[operand] for operand in node.writes])
    kept = [(a, a.tobytes()) for a in operands if not any(np.may_share_memory(a, w) for w in written)]
    if node.quiet:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            try:
                result = _call(node, args, kwargs)
            except Exception as error:
                raise AssertionError(f"{node} is not quiet") from error
    else:
        result = _call(node, args, kwargs)
    assert all(array.tobytes() == before for array, before in kept), f"{node} writes"
    shares = any(r is a or np.may_share_memory(r, a) for r in _arrays([result]) for a in operands)
    assert node.aliases or not shares, f"{node} aliases"
    return result


def _call(node, args, kwargs):
    if node.op == "attribute":
        return operator.attrgetter(node.target)(*args)
    if node.op == "method":
        return getattr(args[0], node.target)(*args[1:], **kwargs)
    return node.target(*args, **kwargs)


def _arrays(items):
    nested = [array for item in items if isinstance(item, tuple | list) for array in _arrays(item)]
    items = [item.base if isinstance(item, np.flatiter) else item for item in items]
    return [item for item in items if isinstance(item, np.ndarray)] + nested
