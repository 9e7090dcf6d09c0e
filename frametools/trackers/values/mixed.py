"""Scalars whose type is known only when the graph runs, such as a `total = 0.0` that NumPy's floats are added
to.

The few types that one may have are kept. An operation is tried out on each, and often gives the same type for
all.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

from frametools.graph import Node, map_nodes
from frametools.guards.interrupts import reraise_interrupt

_MOST_COMBINATIONS = 27
# From the poorest to the richest. NumPy's scalars, which aren't listed, are richer still.
_PYTHON_SCALARS = (type(None), str, bool, int, float, complex)


def is_scalar(value: object) -> bool:
    kind = type(value)
    return kind in _PYTHON_SCALARS or (
        kind.__module__ == "numpy" and hasattr(kind, "__float__") and not hasattr(kind, "__len__")
    )


def _sample(kind: type, example: Any) -> Any:
    if type(example) is kind:
        return example
    return None if kind is type(None) else kind(1)


def example_among(kinds: frozenset[type], example: Any) -> Any:
    """The tracker goes by the example's type, and only that of a NumPy scalar knows NumPy's operations."""
    if type(example) in kinds and type(example) not in _PYTHON_SCALARS:
        return example
    of_numpy = sorted(kinds.difference(_PYTHON_SCALARS), key=str)
    if not of_numpy and example is not None and type(example) in kinds:
        return example
    kind = of_numpy[0] if of_numpy else max(kinds, key=_PYTHON_SCALARS.index)
    return kind(example) if type(example) in (int, float) and 0 <= example < 100 else _sample(kind, None)


def scalar_types(results: list[Any] | None) -> frozenset[type]:
    """Empty unless all are scalars."""
    return frozenset(map(type, results)) if results and all(map(is_scalar, results)) else frozenset()


def possible_results(
    function: Any,
    run: Callable[..., Any],
    arguments: tuple[tuple[Any, ...], dict[str, Any]],
    examples: dict[Node, Any],
    choices: dict[Node, frozenset[type]],
) -> list[Any] | None:
    """A result of each type that the operation may give. None if that can't be told."""
    if math.prod(map(len, choices.values())) > _MOST_COMBINATIONS:
        return None
    results = []
    for kinds in itertools.product(*choices.values()):
        chosen = examples | {
            node: _sample(kind, examples[node]) for node, kind in zip(choices, kinds, strict=True)
        }
        args, kwargs = map_nodes(chosen.__getitem__, arguments)
        if function in (min, max):  # They give back one of their arguments.
            items = args[0] if len(args) == 1 else args
            if kwargs or type(items) not in (list, tuple):
                return None
            results += items
            continue
        try:
            results.append(run(*args, **kwargs))
        except TypeError:
            continue  # It fails for these types whatever their values are.
        except Exception:
            reraise_interrupt()
            return None
        if function in (pow, operator.pow):
            results += _other_powers(results[-1], args[1], is_constant=not isinstance(arguments[0][1], Node))
    return results


def _other_powers(result: Any, exponent: Any, is_constant: bool) -> list[Any]:
    """In Python, a negative exponent turns an integer to a float, and a negative base a float complex."""
    if type(result) not in (int, float, complex):
        return []
    if isinstance(exponent, int):
        return [] if is_constant else [1, 1.0]
    return [1.0, 1j]
