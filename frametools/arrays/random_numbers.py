"""NumPy's random numbers. A draw is a node that writes to its generator, so it keeps its place in the stream.

While it is traced, it is tried out on a generator of our own.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

import numpy as np
from typing_extensions import override

from frametools.arrays.accessors import BoundMethodTracker
from frametools.arrays.recording import record
from frametools.arrays.rules import Rule, Trait
from frametools.graph import Certainty, Node, ValueInfo
from frametools.guards import Source
from frametools.trackers.core import Args, BreakKind, Kwargs, Tracker, Tx, unsupported
from frametools.trackers.core.failures import in_users_words
from frametools.trackers.core.models import Model, add_model
from frametools.trackers.values.graph_values import Arguments, GraphValueTracker, graph_value

# The parameters of each method, after the generator. rules.py explains the signs.
_PARAMETERS = {
    "random random_sample": "%size dtype= -out",
    "standard_normal standard_exponential standard_cauchy": "%size dtype= -method -out",
    "rand randn": "*#sizes",
    "normal laplace logistic gumbel": "loc scale %size",
    "lognormal": "mean sigma %size",
    "uniform": "low high %size",
    "integers randint": "low high %size dtype= endpoint=",
    "exponential rayleigh": "scale %size",
    "poisson": "lam %size",
    "geometric": "p %size",
    "binomial": "n p %size",
    "gamma": "shape scale %size",
    "beta": "a b %size",
    "chisquare standard_t": "df %size",
    "pareto weibull": "a %size",
    "triangular": "left mode right %size",
    "vonmises": "mu kappa %size",
    "choice": "a %size replace= p",
    "multivariate_normal": "mean cov %size",
    "dirichlet": "alpha %size",
    "multinomial": "n pvals %size",
    "permutation": "+x",
    "shuffle": "!x",
    "seed": "seed",
}
_RULES = {
    name: Rule(f"!generator {spelled}", Trait.WEAK | Trait.CAST)
    for names, spelled in _PARAMETERS.items()
    for name in names.split()
}


class RandomGeneratorTracker(GraphValueTracker):
    _cpython_type = (np.random.Generator, np.random.RandomState)

    @classmethod
    @override
    def from_value(cls, tx: Tx, value: Any, source: Source) -> Tracker:
        example = np.random.default_rng(0) if type(value) is np.random.Generator else np.random.RandomState(0)
        node = tx.graph.add_input(source, value, ValueInfo(type(value)))
        return cls(tx, node, example, is_external=True, value=value, source=source)

    def _refuse(self, name: str) -> Exception:
        return unsupported(BreakKind.RANDOM_NUMBERS, f"{in_users_words(self)}.{name}")

    @override
    def var_getattr(self, tx: Tx, name: str) -> Tracker:
        if name not in _RULES or not hasattr(self.python_type(), name):
            raise self._refuse(name)
        return BoundMethodTracker(self, name, type(getattr(self.example, name)))

    @override
    def call_method(self, tx: Tx, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        given = Arguments(tx, args, kwargs)
        picks_from_a_list = name in ("shuffle", "permutation") and any(
            type(each) in (list, tuple) for each in given.examples()[0]
        )
        if (
            name not in _RULES
            or picks_from_a_list
            or any(isinstance(each, RandomGeneratorTracker) for each in given.values.values())
        ):
            raise self._refuse(f"{name}()")
        return record(tx, "method", name, _RULES[name], [self, *args], kwargs)


def _default_rng(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    seeds = [*args, *kwargs.values()]
    is_number = all(issubclass(each.python_type(), int | np.integer | types.NoneType) for each in seeds)
    given = Arguments(tx, args, kwargs)
    if len(seeds) > 1 or set(kwargs) - {"seed"} or not is_number or not given.is_complete:
        raise unsupported(BreakKind.RANDOM_NUMBERS, f"{real.__name__}() with this seed")
    example = real(0)
    node = Node("call", real, given.args, given.kwargs, ValueInfo(type(example)))
    tx.graph.record(node)
    return graph_value(tx, node, example, Certainty.SHAPE)


def _draw_from_the_global(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    return tx.constant(np.random.mtrand._rand).call_method(tx, real.__name__, args, kwargs)


def register(refuse: Callable[[BreakKind], Model]) -> None:
    for name in np.random.__all__:
        function = getattr(np.random, name)
        if callable(function):
            is_a_draw = name in _RULES and hasattr(np.random.RandomState, name)
            add_model(_draw_from_the_global if is_a_draw else refuse(BreakKind.RANDOM_NUMBERS), function)
    add_model(_default_rng, np.random.default_rng, np.random.RandomState)
