"""What `explain` says of a function that is handed over to the specialiser, or that it refuses."""

import json
import re

import numpy as np
import pytest

import frametools
from frametools import explain
from frametools.dispatch import handing_over
from frametools.explaining import as_html
from frametools.explaining.model import Function
from frametools.native.layouts import object_checks
from frametools.specialiser import units
from frametools.trackers.core.break_kinds import ADVICE
from tests.explaining.test_explain import Page
from tests.processes import ROOT, output_of

pytest.importorskip("llvmlite")

ITEMS = [*range(1000)]


class Opaque:
    def __getattribute__(self, name):
        return 1


def tally(items):
    counts = {}
    for item in items:
        counts[item % 7] = counts.get(item % 7, 0) + 1
    return counts


def weight(thing):
    return thing.weight


THINGS = [Opaque() for _ in range(1000)]


def weigh(things):
    total = things[0].tare
    for thing in things:
        total += weight(thing)
    return total


def reported(explanation):
    (function,) = json.loads(explanation.to_json())["functions"]
    return function


def says(explanation, words):
    forms = str(explanation), Page(explanation.to_html()).text, " ".join(reported(explanation)["notes"])
    return all(words in form for form in forms)


def test_machine_code_is_reported_in_the_place_of_breaks():
    compiled = frametools.compile(tally)
    found = explain(compiled, ITEMS)
    assert found.result == tally(ITEMS) and compiled.cache_info().breaks
    assert found.breaks == found.graphs == found.retraces == []
    function = reported(found)
    fast, instructions, general = map(function["specialised"].get, ("fast", "instructions", "general"))
    assert fast == instructions > 5 and general == [] and function["remark"] is None
    assert says(found, f"It runs as machine code, with a fast form for {fast} of its {fast} instructions")
    assert not re.search("(?i)hint|break |array|general", str(found).partition("\n")[2])
    assert "No breaks" not in found.to_html()


def test_what_stayed_general_has_its_line_and_reason_and_the_hot_comes_first():
    found = explain(weigh, THINGS)
    specialised = reported(found)["specialised"]
    assert 0 < specialised["fast"] <= specialised["instructions"] - 2
    hot, *_, cold = specialised["general"]
    assert (hot["function"], cold["function"]) == ("weight", "weigh")
    line = weight.__code__.co_firstlineno + 1
    assert (hot["location"]["filename"], hot["location"]["lineno"]) == (__file__, line)
    assert cold["location"]["source"] == "total = things[0].tare" and hot["reason"]
    assert f'General 1: {hot["reason"]}\n  File "{__file__}", line {line}\n    return thing.weight' in str(
        found
    )
    page = Page(found.to_html())
    assert f"General 1 {hot['reason']} test_specialised.py:{line}" in page.text
    assert ("div", {"class": "general"}) in page.tags
    assert "about plain speed" in str(found) and "about plain speed" in page.text


def test_json_has_the_documented_keys():
    specialised = reported(explain(weigh, THINGS))["specialised"]
    page = (ROOT / "docs/speeding-up/explain.md").read_text()
    for name, each in {"specialised": specialised, "general": specialised["general"][0]}.items():
        assert f"| {name} | {', '.join(f'`{key}`' for key in each)} |" in page
    assert reported(explain(lambda x: x + 1, np.ones(2)))["specialised"] is None


def test_the_text_is_cut_short_and_the_other_forms_are_not():
    namespace = {}
    exec("def many(things):\n for thing in things:\n" + "  thing.size\n" * 45, namespace)
    found = explain(namespace["many"], THINGS)
    assert "General 40:" in str(found) and str(found).endswith("5 more, which the JSON and HTML forms have")
    assert len(reported(found)["specialised"]["general"]) == 45 and "General 45" in found.to_html()


def test_a_secret_on_a_general_line_is_masked():
    def sign(things):
        for thing in things:
            password = "kq83Zr1xTT90vbn2" * thing.size
        return password

    found = explain(sign, THINGS)
    assert "General 1" in str(found)
    for form in found.to_text, found.to_json, found.to_html:
        assert "kq83Zr1xTT90vbn2" in form(mask=False) and "kq83Zr1xTT90vbn2" not in form()


def test_too_little_work():
    def shout(items):
        for item in items:
            print(item)

    compiled = frametools.compile(shout)
    compiled([1])
    function = Function.of(compiled.cache_clear.__self__)
    assert function.breaks == [] and function.specialised is None and not function.remark()
    (note,) = function.notes
    assert "runs as plain Python for now" in note and "too little work" in note
    assert '<td colspan="3">plain Python</td>' in as_html.render([function, function], mask=True)


def fail_to_read():
    raise OSError("no such field")


REFUSALS = {
    "needs llvmlite": (handing_over, "has_llvmlite", lambda: False),
    "has failed at ob_item": (object_checks, "_sequences", lambda: [("ob_item", False)]),
    "can't be read: no such field": (object_checks, "_tables", fail_to_read),
    "can't be compiled, as it is too long": (units, "_MOST_INSTRUCTIONS", 3),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_a_refusal_says_why_it_runs_as_plain_python(reason, monkeypatch):
    monkeypatch.setattr(object_checks, "first_problem", object_checks.first_problem.__wrapped__)
    monkeypatch.setattr(*REFUSALS[reason])
    found = explain(tally, ITEMS)
    assert found.result == tally(ITEMS) and reported(found)["specialised"] is None
    assert says(found, "It runs as plain Python. ") and says(found, reason)
    assert "too little work" not in str(found) and "runs as machine code" not in str(found)


def test_with_neither_llvmlite_nor_numpy():
    program = """if True:
        import sys
        sys.modules["llvmlite"] = sys.modules["numpy"] = None
        import frametools

        def total(rows):
            return sum(len(row) for row in rows)

        print(frametools.explain(total, [[1]] * 1000))
    """
    text = output_of("-c", program)
    assert "It runs as plain Python. Machine code needs llvmlite" in text and text.count("pip install") == 1


def test_no_hint_asks_for_arrays_in_the_place_of_lists():
    asks = re.compile(r"\b(in|with|[Uu]se) (an? )?(NumPy )?(numbers, )?arrays?\b")
    assert asks.search("Keep this data in a NumPy array")
    assert [advice.hint for advice in ADVICE.values() if asks.search(advice.hint)] == []
