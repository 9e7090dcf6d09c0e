"""No dtype, type or number of dimensions that a rule calls certain may change with an array's size."""

import ast
import functools
import itertools
import re

import numpy as np
import pytest

import frametools
from frametools.arrays import rules
from frametools.arrays.registry import find
from frametools.guards import AttrSource, LocalSource
from tests.arrays.audit import Audit, FalseClaim
from tests.arrays.expressions import EXPRESSIONS, function_of, variables
from tests.differential import compare

pytestmark = [pytest.mark.portable, pytest.mark.filterwarnings("ignore")]

_DTYPES = ["float32", "float16", "float64", "complex64", "int8", "uint8", "int64", "bool"]
_SIZES = (4, 0, 1, 2, 3)
_ARGUMENTS = """
v | m | r | t | [v, w] | r[:, :2] | v, w | v, o | v, i | i, v | m, v | m, m | r, 1 | v, 2 | v, s | s, v
v, w, 2 | v, w, o | r, axis=0 | r, axis=1 | v, weights=w | i, weights=v | v, w, weights=v | v, bins=w
v, density=True | v, w, density=True | v, np.ones(3) | np.ones(3), v | v, np.ones(3, "f4")
np.ones(3, "f4"), v | len(v) | len(v), s | v, len(v) | s, s, len(v) | v[:1], w[:1], len(v) | v, i, w
k, v | k, v, w | v, 1, s
"""


def test_a_histogram_of_nothing():
    def f(x):
        m = x[x > 0]
        return np.histogram2d(m, m)[1].dtype

    compare(f, lambda: (np.float32([1, 2]),), lambda: (np.float32([-1, -2]),), breaks=1)


def single_expressions():
    """Those of the other tests, taken apart so that one that raises hides no other; and each function of
    the table with many kinds of argument."""
    for text in EXPRESSIONS:
        if "; " not in text:
            tree = ast.parse(text, mode="eval").body
            yield from map(ast.unparse, tree.elts if isinstance(tree, ast.Tuple) else [tree])
    for path, arguments in itertools.product(rules.FUNCTIONS, re.split(r" \| |\n", _ARGUMENTS.strip())):
        if find(path) is not None and path != "ndarray":
            yield f"np.{path}({arguments})"


def arguments(given, names, dtype):
    """`o` stays float64, so that dtypes are mixed too."""
    return [
        given[n].astype(dtype) if n in "vwrtmg" else np.copy(given[n]) if n in "ofziuk" else given[n]
        for n in names
    ]


def form_of(value):
    if isinstance(value, tuple | list):
        return tuple(map(form_of, value))
    return type(value), getattr(value, "dtype", None), getattr(value, "ndim", None)


_function_of = functools.cache(function_of)  # Every dtype uses the same thousands of functions.


def false_claims(text, dtype, inputs, reused):
    """`reused` gains the text if a graph that was made for one form of result has given another."""
    function, names = _function_of(text)
    forms = {}
    for given in inputs:
        try:
            forms.setdefault(form_of(function(*arguments(given, names, dtype))), given)
        except Exception:
            if given is inputs[0]:
                return
    for first, second in itertools.permutations(forms.values(), 2):
        compiled = frametools.compile(function, backend=Audit())
        # Every shape is made dynamic, as it would be after a retrace.
        (code,) = compiled.cache_clear.__self__.codes.values()
        code.lessons.dynamic |= {AttrSource(LocalSource(name), "shape") for name in names}
        try:
            for given in (first, second):
                assert form_of(compiled(*arguments(given, names, dtype))) in forms
            if compiled.cache_info().hits and compiled.cache_info().graphs:
                reused.add(text)
        except (AssertionError, FalseClaim) as error:
            yield f"{text} on {dtype}: {str(error).splitlines()[0]}"


@pytest.mark.slow
@pytest.mark.parametrize("dtype", _DTYPES)
def test_the_whole_table(dtype):
    inputs = [variables(0, size) for size in _SIZES] + [variables(1, 4)]
    inputs.append({name: value * 0 if name in "vwrt" else value for name, value in inputs[0].items()})
    texts, reused = set(single_expressions()), set()
    assert [claim for text in texts for claim in false_claims(text, dtype, inputs, reused)] == []
    assert len(reused) > 10
