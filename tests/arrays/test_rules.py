"""Every rule against plain NumPy, and against NumPy's own signatures."""

import functools
import inspect

import numpy as np
import pytest

import frametools
from frametools.arrays import rules
from frametools.arrays.recording import Operation
from frametools.arrays.registry import find
from frametools.arrays.rules import Role
from tests.arrays.audit import Audit, FalseClaim
from tests.arrays.expressions import EXPRESSIONS, NOT_YET, function_of, variables
from tests.differential import compare, observe

pytestmark = [pytest.mark.portable, pytest.mark.filterwarnings("ignore")]


def arguments(names, seed, n):
    given = variables(seed, n)
    return [given[name] for name in names]


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_it_is_captured_whole_and_agrees_with_numpy(text):
    function, names = function_of(text)
    frametools.trace(function, *arguments(names, 0, 4))
    calls = [functools.partial(arguments, names, seed, 4) for seed in (0, 1, 2)]
    outgrows_int64 = "np.array([p, 2 ** (31 * p)])" in text  # On later data it makes an array of objects.
    compare(function, *calls, breaks=3 if outgrows_int64 else 0)


@pytest.mark.slow
@pytest.mark.parametrize("text", EXPRESSIONS)
def test_its_claims_hold_on_other_data_and_shapes(text):
    function, names = function_of(text)
    compiled = frametools.compile(function, backend=Audit())
    for seed, n in [(0, 4), (1, 4), (2, 4), (0, 5), (1, 3), (2, 6), (0, 2), (0, 1), (1, 0)]:
        try:
            compiled(*arguments(names, seed, n))
        except Exception as error:
            with pytest.raises(type(error)):
                function(*arguments(names, seed, n))
    assert compiled.cache_info().graphs


def from_source(graph, example_inputs):
    namespace = {}
    exec(graph.to_python(), namespace)
    assert str(graph).startswith("graph case(")
    return namespace["case"]


from_source.graph_level = 2


@pytest.mark.parametrize("text", EXPRESSIONS)
@pytest.mark.slow
def test_its_printed_source_runs(text):
    function, names = function_of(text)
    sides = function, frametools.compile(function, backend=from_source)
    plain, ours = (observe(side, arguments(names, 0, 4)) for side in sides)
    assert (ours["outcome"], ours["arguments"]) == (plain["outcome"], plain["arguments"])
    assert sides[1].cache_info().graphs


def test_every_rule_has_an_expression():
    text = "\n".join(EXPRESSIONS)
    assert [path for path in rules.FUNCTIONS if f"np.{path}(" not in text] == NOT_YET
    methods = [*rules.METHODS, *rules.UFUNC_METHODS]
    assert [name for name in methods if not any(f"{end}.{name}(" in text for end in "vwortmzsjd)")] == []
    assert [name for name in rules.ATTRIBUTES if f".{name}," not in text] == []


def test_the_table_names_only_what_numpy_has():
    assert [path for path in rules.FUNCTIONS if find(path) is None] == NOT_YET
    assert [name for name in rules.METHODS if not hasattr(np.ndarray, name)] == ["is_integer", "bit_count"]


def _signatures():
    callables = [(path, find(path), rule) for path, rule in rules.FUNCTIONS.items()]
    callables += [(f"ndarray.{n}", getattr(np.ndarray, n, None), rule) for n, rule in rules.METHODS.items()]
    callables += [(f"ufunc.{n}", getattr(np.ufunc, n), rule) for n, rule in rules.UFUNC_METHODS.items()]
    for path, function, rule in callables:
        try:
            yield path, inspect.signature(function).parameters.values(), rule
        except (TypeError, ValueError):
            pass


def test_no_parameter_that_writes_or_picks_an_axis_is_taken_for_data():
    faults, signatures = [], list(_signatures())
    assert len(signatures) > 150
    for path, parameters, rule in signatures:
        names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        for _, role, name in rule.bind(names, {}):
            is_option = name in ("axis", "axes", "keepdims", "dtype", "order", "copy", "overwrite_input")
            allowed = [Role.OPTION, Role.WRITTEN if name == "out" else Role.REFUSED]
            if (is_option or name == "out") and role not in allowed:
                faults.append((path, name, role))
    assert faults == []


def test_the_audit_catches_false_claims(monkeypatch):
    monkeypatch.setattr(Operation, "_may_alias", lambda *args: False)
    with pytest.raises(FalseClaim, match="aliases"):
        frametools.compile(lambda a: a[1:], backend=Audit())(np.ones(3))
    with pytest.raises(FalseClaim, match=r"\(2,\)"):
        graph = frametools.trace(lambda a: a + 1, np.ones(3)).graph
        Audit()(graph, [])(np.ones(2))
