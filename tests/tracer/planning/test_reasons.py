"""Each plan is further on than the last, which is why tracing ends."""

import math
import types
import typing

import numpy as np
import pytest

import frametools
from frametools.backends import eager
from frametools.tracer import capture
from frametools.tracer.planning import reasons
from frametools.tracer.planning.plans import Ending, Fold, Plan
from tests.differential import observe
from tests.tracer.regions.control_flow_cases import CASES, data


def learnt(plan):
    """How far it has come in each thing that a plan can learn."""
    found = {
        "copies": plan.copies_inputs,
        "no regions": not plan.uses_regions,
        "writes": plan.writes,
        "follows": plan.follows_lists,
        "handlers": plan.follows_handlers,
    }
    for name in ("dynamic", "boundaries", "forks"):
        found |= {(name, each): 1 for each in getattr(plan, name)}
    found |= {code: 1 + way for code, way in plan.folds.items()}
    for loop in {*plan.forced, *plan.unrolled}:
        is_for_good = loop in plan.unrolled and (loop in plan.forced or plan.unrolled[loop] is not None)
        found[loop] = 3 if is_for_good else 2 if loop in plan.forced else 1
    return found


def ends_at(plan):
    is_hazard = plan.ending.cause is not None and plan.ending.cause.kind == "shared state"
    return math.inf if plan.stop is None else plan.stop, not is_hazard


def is_further(before, after):
    old, new = learnt(before), learnt(after)
    if after.short_loops != before.short_loops:
        return after.short_loops > before.short_loops
    forgets_nothing = all(new.get(key, 0) >= value for key, value in old.items())
    return forgets_nothing and (new != old or ends_at(after) < ends_at(before))


def writes_to_both(x):
    BOX.count += 1
    x[0] = x[1] / x[2]


def counts_in_an_attribute(x):
    for _ in x:
        BOX.count += 1


def keeps_a_generator(x):
    items = (value for value in [1, 2])
    print(x.sum())
    return list(items)


def leaves_in_two_ways(x):
    for i in range(len(x)):
        if x[i] > 0.9:
            print("found")
            return i
    return [x]


def appends_and_then_breaks(x):
    items = []
    for value in x:
        items.append(value)
        SEEN.add(1)
    return items


def goes_over_objects(x):
    for each in OBJECTS:
        x = x + each.count
    return x


def needs_a_value_from_a_loop(x):
    n = 0
    for _ in range(20):
        x, n = x + 1, n + 1
    return {n: x}


def catches_an_error(x):
    try:
        return x[int(x[0])]
    except IndexError:
        return None


BOX = types.SimpleNamespace(count=0)
SEEN = set()
OBJECTS = [types.SimpleNamespace(count=n) for n in range(300)]
OTHERS = [
    catches_an_error,
    needs_a_value_from_a_loop,
    writes_to_both,
    counts_in_an_attribute,
    keeps_a_generator,
    leaves_in_two_ways,
    appends_and_then_breaks,
    goes_over_objects,
]


def test_every_kind_of_reason_leads_further(monkeypatch):
    steps = []

    def watched(plan, reason):
        steps.append((plan, reason, reasons.next_plan(plan, reason)))
        return steps[-1][-1]

    monkeypatch.setattr(capture, "next_plan", watched)
    for function in [*CASES.values(), *OTHERS]:
        for backend in ("eager", lambda graph, examples: eager(graph, examples)):
            observe(frametools.compile(function, backend=backend), [data(40)])
    frametools.trace(needs_a_value_from_a_loop, np.ones(3))
    assert {type(reason) for _, reason, _ in steps} == set(typing.get_args(reasons.Reason))
    assert [reason for before, reason, after in steps if not is_further(before, after)] == []


@pytest.mark.parametrize(
    ("plan", "reason"),
    [
        (Plan(copies_inputs=True), reasons.WritesToAnInput()),
        (Plan(stop=3), reasons.MustEnd(3, Ending())),
        (Plan(folds={"code": Fold.UNROLLED}), reasons.NeedsFold("code", Fold.RUNNING)),
    ],
)
def test_a_reason_that_leads_nowhere_would_be_noticed(plan, reason):
    assert not is_further(plan, reasons.next_plan(plan, reason))
