"""The real values that operations are tried on. Only their types and shapes ever decide anything."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from frametools.arrays.error_state import call_with_errstate
from frametools.graph import Certainty, Node, map_nodes
from frametools.guards.interrupts import reraise_interrupt
from frametools.trackers.core.mutation import TOP_SCOPE, now
from frametools.trackers.values.graph_values import Arguments, GraphValueTracker

SCALAR_TYPES = tuple({np.dtype(code).type for code in "?" + np.typecodes["AllInteger"] + "efdgFDG"})
Examples = dict[Node, Any]


def is_supported(dtype: np.dtype[Any]) -> bool:
    if dtype.names is not None:
        return all(is_supported(dtype[name].base) for name in dtype.names)
    return dtype.type in SCALAR_TYPES


def read_only_view(array: Any) -> Any:
    view = array.view()
    view.flags.writeable = False
    return view


def private_copy(array: Any) -> Any:
    """With the same strides, and read-only if the array is."""
    if array.size:
        reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
        before = -sum(reach for reach in reaches if reach < 0)
        memory = np.empty(sum(map(abs, reaches)) + array.itemsize, np.uint8)
        copy = np.ndarray(array.shape, array.dtype, memory, before, array.strides)
        copy[...] = array
    else:
        copy = np.empty_like(array)
    copy.flags.writeable = array.flags.writeable
    return copy


def quietly(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return call_with_errstate({"all": "ignore"}, functools.partial(function, *args, **kwargs))


def try_out(function: Callable[..., Any], given: Arguments) -> tuple[Any, Examples]:
    """The result, and the examples that gave it. Raises what the real examples raise, if nothing works."""
    failures = []
    for examples in _candidates(given):
        args, kwargs = map_nodes(examples.__getitem__, (given.args, given.kwargs))
        try:
            return quietly(function, *args, **kwargs), examples
        except Exception as error:
            reraise_interrupt()
            failures.append(error.with_traceback(None))
    # The first is the real examples' own. While it is raised the list must not hold it, or they form a cycle.
    del failures[1:]
    raise failures.pop()


def _candidates(given: Arguments) -> Iterator[Examples]:
    """A region is traced on values that may never meet at run time: the counter of a loop with no passes,
    or a matrix that a later pass fills in. There, others of the same types and certain shapes will do."""
    values = given.values
    yield {node: value.example for node, value in values.items()}
    if now.scope == TOP_SCOPE:
        return
    sizes = sorted({size for value in values.values() for size in np.shape(value.example)} - {0, 1})
    for size in (None, 1, *sizes):
        for fill in (0, 1):
            stand_in = functools.partial(_benign, fill=fill, size=size)
            yield {node: stand_in(value) for node, value in values.items()}


def _benign(value: GraphValueTracker, fill: int, size: int | None) -> Any:
    example = value.example
    if type(example) is not np.ndarray:
        is_free = value.basis is None and isinstance(example, int | float | complex | np.generic)
        return type(example)(fill) if is_free else example
    is_free = size is not None and value.certainty < Certainty.SHAPE and value.shape_basis is None
    shape: Any = (size,) * example.ndim if is_free else example.shape
    array = np.full(shape, fill, example.dtype)
    if fill and example.dtype.kind in "fc" and len(shape) > 1:
        array[...] = np.eye(*shape[-2:])  # which every factorisation accepts
    array.flags.writeable = example.flags.writeable
    return array
