"""Why a function is no faster. Each hint is tested by following it."""

import heapq
import json
import random
import threading
import time
import types

import numpy as np
import pytest

import frametools
from frametools import backends
from frametools.explaining import model
from tests.differential import compare

# Words of the break, words of its hint, the function's body, and the edits that follow the hint.
HINTS = [
    (
        "the value of",
        "in as an argument",
        "return x * {1: 10.0, 2: 5.0}[int(x[0])]",
        {"int(x[0])": "things[1].size"},
    ),
    (
        "a change to out",
        "build any other objects after the loop",
        "out = []; for v in x: out.append(slice(v * 2)); return out",
        {"slice(v * 2)": "v * 2"},
    ),
    (
        "last is set in only one arm",
        "Give last a value before",
        "pass; for v in x:;  if v > 8: last = v; return last",
        {"pass": "last = None"},
    ),
    (
        "different objects",
        "inside each arm",
        "if x.sum() > 0: f = np.sin; else: f = np.cos; return f(x)",
        {"f = np.sin": "y = np.sin(x)", "f = np.cos": "y = np.cos(x)", "f(x)": "y"},
    ),
    (
        "'top' is first set inside",
        "a value before the loop",
        "s = types.SimpleNamespace(); for v in x:;  if v > 8: s.top = v; return s",
        {"()": "(top=0)"},
    ),
    (
        "it yields",
        "Use a list comprehension",
        "return list(v * 2 for v in x)",
        {"list(v * 2 for v in x)": "[v * 2 for v in x]"},
    ),
    (
        "heappush()",
        "Move this out",
        "heap = []; for v in x: heapq.heappush(heap, v * 2); return heap",
        {"heapq.heappush(heap, v * 2)": "heap.append(v * 2)"},
    ),
    (
        "choice()",
        "indices into an array",
        "return sum(random.choice('ab') == 'a' for _ in range(2))",
        {"random.choice('ab') == 'a'": "random.randrange(2) == 0"},
    ),
    (
        "seterr",
        "around the call",
        "old = np.seterr(all='ignore'); y = 1 / x; np.seterr(**old); return y",
        {"old = np.seterr(all='ignore')": "pass", "np.seterr(**old)": "pass"},
    ),
]


def function_of(body):
    namespace = {"np": np, "heapq": heapq, "random": random, "types": types}
    exec("def function(x, things):\n " + body.replace("; ", "\n "), namespace)
    return namespace["function"]


def arguments():
    random.seed(0)
    return np.linspace(1, 8.5, 400), [types.SimpleNamespace(size=n) for n in range(400)]


def traced(body):
    """The default back end would give some of these to the specialiser, which has no breaks."""
    return frametools.explain(frametools.compile(function_of(body), "fused"), *arguments())


@pytest.mark.parametrize(("cause", "advice", "body", "edits"), HINTS, ids=[each[0] for each in HINTS])
def test_following_the_hint_removes_the_break(cause, advice, body, edits):
    explanation = traced(body)
    first = explanation.breaks[0]
    assert cause in first.context and advice in first.hints[0], str(explanation)
    assert "<stack" not in "".join(map(str, explanation.breaks))
    for old, new in edits.items():
        body = body.replace(old, new)
    assert traced(body).breaks == []


def test_a_loop_over_objects_is_left_to_the_default_back_end():
    pytest.importorskip("llvmlite")
    function = function_of("total = 0; for thing in things: total += thing.size * x[0]; return total")
    first = frametools.explain(frametools.compile(function, "fused"), *arguments()).breaks[0]
    assert "it goes over things" in first.context and "the default back end" in first.hints[0]
    followed = frametools.explain(function, *arguments())
    assert followed.breaks == [] and "runs as machine code" in str(followed)


def test_the_costliest_break_comes_first():
    def run(x):
        time.sleep(0)
        for _ in range(3):
            x = x + 1
            threading.get_native_id()

    assert "get_native_id" in frametools.explain(run, np.ones(3)).breaks[0].context


def test_a_break_that_only_follows_from_another_says_so():
    def run(x):
        total = 0.0
        while total < 50:
            total += x[0]
            time.sleep(0)

    first, *others = frametools.explain(run, np.ones(3)).breaks
    assert "sleep()" in first.context and others
    assert all("sleep()" in each.context or "another break" in each.context for each in others)


def test_an_exit_from_a_loop_that_has_another_break_says_so():
    def run(x):
        for i in range(50):
            time.sleep(0)
            if x[0] > i:
                break

    first, second = frametools.explain(run, np.ones(3)).breaks
    assert first.context == "sleep()" and second.context.endswith("its loop has another break")


def crossing(x, passes):
    for _ in range(passes):
        x = x + 1
        time.get_clock_info("monotonic")
    return x


def notes(explanation):
    (function,) = json.loads(explanation.to_json())["functions"]
    for note in function["notes"]:
        assert note in str(explanation) and note[:20] in explanation.to_html()
    return " ".join(function["notes"])


def test_a_loop_whose_breaks_cost_more_than_they_gain_becomes_plain_python():
    runs = []

    def counting(graph, example_inputs):
        run = backends.eager(graph, example_inputs)
        return lambda *inputs: runs.append(1) or run(*inputs)

    compiled = compare(crossing, lambda: (np.ones(3), 5000), backend=counting, breaks=1)
    assert len(runs) < 300
    assert "now runs as plain Python" in notes(frametools.explain(compiled, np.ones(3), 5000))


def test_a_loop_whose_graphs_pay_for_its_breaks_stays_compiled():
    compiled = frametools.compile(crossing, backend="eager")
    assert notes(frametools.explain(compiled, np.ones(200_000), 300)) == ""


@pytest.mark.parametrize("is_installed", [True, False])
def test_it_says_why_there_is_no_machine_code(monkeypatch, is_installed):
    monkeypatch.setattr(model, "has_llvm", lambda: is_installed)
    found = notes(frametools.explain(lambda x: x + 1, np.ones(3)))
    assert ("too little work" if is_installed else "pip install") in found


def test_it_shows_what_became_machine_code_and_what_was_called_out():
    pytest.importorskip("llvmlite")
    compiled = frametools.compile(lambda x: np.sort(x * 2) + 1, backend="llvm")
    explanation = frametools.explain(compiled, np.ones(3))
    for report in str(explanation), explanation.to_html():
        assert "2 operations compiled in" in report and "sort is called out: sort has no lowering" in report
    (segment,) = json.loads(explanation.to_json())["functions"][0]["segments"]
    assert segment["machine_code"]["compiled"] == 2
