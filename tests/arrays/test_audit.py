"""What nodes claim holds in every kind of region, and the audit notices when it doesn't."""

import random
import types

import numpy as np
import pytest

import frametools
from frametools.graph import Certainty
from frametools.tracer.state.sharing import Hazards
from tests.arrays.audit import KINDS, Audit, FalseClaim
from tests.differential import observe
from tests.tracer.regions.control_flow_cases import CASES, data

pytestmark = pytest.mark.portable


def every_kind(x, rng, log, state):
    if x[0] > 100:
        raise ValueError("too large")
    if x[1] > 0:
        x = x * 2
    with np.errstate(divide="ignore"):
        y = 1 / np.floor(x)
    while x.sum() > 1:
        x = x * 0.5
    for i in range(len(x)):
        log.append(x[i] + rng.random() + random.random())
    for i in range(len(x)):
        state.last = x[i]
    return x, y


def level_one(x):
    for i in range(len(x)):
        if x[i] > 0:
            x[i] = x[i:].sum()
    return x.T


def arguments(first=1):
    random.seed(0)
    return [np.r_[first, data(40) + 3], np.random.default_rng(0), [], types.SimpleNamespace(last=0.0)]


def assert_agree(function, audit, *calls):
    """Lines are left out of the comparison, as the audit raises and warns from its own."""
    compiled = frametools.compile(function, backend=audit)
    for call in calls:
        plain, ours = observe(function, call()), observe(compiled, call())
        assert (ours["arguments"], ours["output"]) == (plain["arguments"], plain["output"])
        assert ours["outcome"][1][:2] == plain["outcome"][1][:2]
    return compiled.cache_info()


def test_it_runs_every_kind_of_node_of_its_level():
    one, two = Audit(graph_level=1), Audit(graph_level=2)
    for audit in one, two:
        assert_agree(level_one, audit, lambda: [data(40)])
        assert_agree(every_kind, audit, arguments, lambda: arguments(first=200))
    assert (one.seen, two.seen) == (KINDS[1], KINDS[2])


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_claims_hold_on_every_way_through(name, monkeypatch):
    # A user's back end wouldn't get to run a loop that reads what another thread could change.
    monkeypatch.setattr(Hazards, "read_in_a_loop", lambda hazards: None)
    calls = [lambda pair=pair: [data(*pair)] for pair in [(40, 0), (40, 4), (90, 2), (0, 0)]]
    info = assert_agree(CASES[name], audit := Audit(), *calls)
    assert audit.seen and info.breaks == 0


def first(graph, op, target=None):
    return next(node for node in graph.walk() if node.op == op and target in (None, node.target))


@pytest.mark.parametrize(
    "find",
    [
        pytest.param(lambda graph: first(graph, "errstate").results[0], id="errstate"),
        pytest.param(lambda graph: first(graph, "loop").results[0], id="while"),
        pytest.param(lambda graph: first(graph, "loop").body.inputs[1], id="carried"),
        pytest.param(lambda graph: [n for n in graph.nodes if n.op == "branch"][1].results[0], id="branch"),
        pytest.param(lambda graph: first(graph, "method", "random"), id="draw"),
    ],
)
def test_it_catches_a_false_type(find):
    def lie(graph):
        node = find(graph)
        node.info = node.info._replace(type=str, certainty=Certainty.TYPE)

    assert_caught(lie, "gave")


@pytest.mark.parametrize(
    ("method", "claim", "complaint"),
    [
        ("random", {"writes": ()}, "writes"),
        ("append", {"writes": ()}, "writes"),
        ("append", {"quiet": True}, "may be dropped"),
    ],
)
def test_it_catches_a_hidden_change(method, claim, complaint):
    assert_caught(lambda graph: vars(first(graph, "method", method)).update(claim), complaint)


def assert_caught(lie, complaint):
    def lying(graph, example_inputs):
        lie(graph)
        return Audit()(graph, example_inputs)

    lying.graph_level = 2
    with pytest.raises(FalseClaim, match=complaint):
        frametools.compile(every_kind, backend=lying, fullgraph=True)(*arguments())


def test_it_catches_a_kind_that_it_did_not_ask_for():
    with pytest.raises(FalseClaim, match="wasn't asked for"):
        Audit(graph_level=1)(frametools.trace(every_kind, *arguments()).graph, [])
