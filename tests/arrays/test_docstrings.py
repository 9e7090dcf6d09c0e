"""The examples in NumPy's own docstrings, plain and compiled."""

import ast
import copy
import doctest
import re

import numpy as np
import pytest

import frametools
from frametools.arrays import rules
from frametools.arrays.registry import find
from tests.arrays.audit import Audit
from tests.differential import observe

pytestmark = [pytest.mark.portable, pytest.mark.filterwarnings("ignore")]

# Examples that draw, print, take long or give other values each time.
_SKIPPED = re.compile(
    r"plt|matplotlib|scipy|\bma\b|random|rng|empty|\bid\(|"
    r"ndarray\(|print|time|1000000|range\(500|\.ctypes|\.data\b"
)
_DATA = (np.ndarray, np.generic, int, float, complex, list, tuple)


def _documented():
    yield from map(find, rules.FUNCTIONS)
    yield from (getattr(np.ndarray, name, None) for name in (*rules.METHODS, *rules.ATTRIBUTES))
    yield from (getattr(np.ufunc, name) for name in rules.UFUNC_METHODS)
    yield from {value: None for value in vars(np).values() if isinstance(value, np.ufunc)}


def _examples(docstring):
    """Each expression, as a function of the data that it names, and that data."""
    namespace = {"np": np}
    for example in doctest.DocTestParser().get_examples(docstring):
        if _SKIPPED.search(example.source):
            continue
        try:
            tree = ast.parse(example.source)
        except SyntaxError:
            continue
        if len(tree.body) == 1 and isinstance(tree.body[0], ast.Expr | ast.Assign):
            value = tree.body[0].value
            used = {node.id for node in ast.walk(value) if isinstance(node, ast.Name)}
            names = sorted(name for name in used if isinstance(namespace.get(name), _DATA))
            text = f"lambda {', '.join(names)}: ({ast.unparse(value)})"
            yield text, eval(text, namespace), [namespace[name] for name in names]
        try:
            exec(example.source, namespace)
        except Exception:
            pass


@pytest.mark.slow
def test_numpys_examples_agree_and_nearly_all_are_captured_whole():
    broken, count, captured = [], 0, 0
    for docstring in {each.__doc__: None for each in _documented() if each is not None and each.__doc__}:
        for text, function, data in _examples(docstring):
            plain = observe(function, copy.deepcopy(data))
            compiled = frametools.compile(function, backend=Audit())
            ours = observe(compiled, copy.deepcopy(data))
            if plain["outcome"][1][0] == ("str", "'returned'"):
                assert (ours["outcome"], ours["arguments"]) == (plain["outcome"], plain["arguments"]), text
                count += 1
                if compiled.cache_info().breaks:
                    broken.append(text)
                elif compiled.cache_info().graphs:
                    captured += 1
    assert count > 1500
    assert count - captured < count // 10, "\n".join(broken)
