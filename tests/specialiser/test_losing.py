"""Machine code that would be slower than plain Python is left, even inside one long call."""

import itertools
import time
import types

import numpy as np
import pytest

import frametools
from frametools import payoff
from frametools.dispatch import specialising_importlib_bootstrap as specialising
from frametools.dispatch import spells
from frametools.dispatch.spells import Spells
from tests.specialiser.checking import fast_functions, specialised
from tests.specialiser.forcing import forced


def look_up_all(table, count):
    total = 0
    for n in range(count):
        try:
            total += table[n % 100]
        except KeyError:
            total -= 1
    return total


MOSTLY_THERE, MOSTLY_MISSING = dict.fromkeys(range(1, 100), 2), {0: 2}


@pytest.mark.parametrize(("table", "leaves"), [(MOSTLY_THERE, False), (MOSTLY_MISSING, True)])
def test_a_loop_is_left_if_it_mostly_catches(table, leaves):
    with specialised(look_up_all, table, 200) as (compiled, seen):
        assert compiled(table, 2000) == look_up_all(table, 2000)
    assert ("left" in seen) == leaves


def two_loops(table, count):
    missing = total = 0
    for n in range(count):
        try:
            table[n]
        except KeyError:
            missing += 1
    for n in range(count):
        total += table.get(n, n)
    return missing, total


def test_a_loop_that_loses_is_seldom_entered_and_the_next_one_still_is(monkeypatch):
    balances, note_balance = [], Spells.note_balance
    monkeypatch.setattr(Spells, "note_balance", lambda *args: balances.append(args[2]) or note_balance(*args))
    with specialised(two_loops, MOSTLY_MISSING, 5) as (compiled, _):
        assert compiled(MOSTLY_MISSING, 20_000) == two_loops(MOSTLY_MISSING, 20_000)
    assert max(balances[:-1]) < 0 < balances[-1] and len(balances) < 20


@pytest.mark.parametrize(("number", "goes_back"), [(int, False), (np.int64, True)])
def test_a_function_that_loses_goes_back_to_the_tracer_if_it_uses_numpy(number, goes_back):
    table = {0: number(2)}
    with specialised(look_up_all, table, 200) as (compiled, _):
        assert compiled(table, 2000) == look_up_all(table, 2000)
    assert ("no fast form" in compiled.cache_clear.__self__.handover.refusal) == goes_back


def leaf(n):
    return abs(n) and leaf(0)


def branch(n):
    return leaf(n) + leaf(n + 1)


def tree(count):
    total = 0
    for n in range(count):
        total += branch(n)
    return total


def test_a_call_that_is_long_only_for_being_followed_is_followed_ever_more_rarely(monkeypatch):
    """By the clock of this test, nothing takes any time but a crossing."""
    figures = {name: getattr(payoff, name) for name in ("WORTH_FOLLOWING", "DEAREST_CROSSING")}
    crossed = []
    with forced(), monkeypatch.context() as patch:
        cross = Spells.cross
        patch.setattr(Spells, "cross", lambda *args: crossed.append(args[1].code) or cross(*args))
        patch.setattr(Spells, "may_follow", lambda self: True)
        patch.setattr(specialising, "clock", lambda: len(crossed) * figures["WORTH_FOLLOWING"])
        for name, figure in figures.items():
            patch.setattr(payoff, name, figure)
        assert frametools.compile(tree)(1000) == tree(1000)
    assert 3 < crossed.count(branch.__code__) < 15


def test_a_key_that_is_no_string_costs_the_globals_nothing():
    names = {"__name__": "odd", 1: 2, "STEP": 3}
    exec("def total(n):\n    return sum(abs(i) * STEP for i in range(n))", names)
    with specialised(names["total"], 3) as (compiled, seen):
        assert compiled(4) == 18
    assert "left" not in seen


@pytest.mark.parametrize("place", ["the clock", "an excerpt"])
def test_an_interrupt_as_observing_begins_keeps_nothing_from_being_compiled(monkeypatch, place):
    calls, real = itertools.count(), time.thread_time_ns if place == "the clock" else Spells.include

    def interrupted(*args):
        if not next(calls):
            raise KeyboardInterrupt
        return real(*args)

    if place == "the clock":
        monkeypatch.setattr(spells, "time", types.SimpleNamespace(thread_time_ns=interrupted))
    else:
        monkeypatch.setattr(Spells, "include", interrupted)
    with forced(level=0, compilations=2):
        compiled = frametools.compile(tree)
        with pytest.raises(KeyboardInterrupt):
            compiled(3)
        assert [compiled(3) for _ in range(3)] == [tree(3)] * 3
    assert fast_functions(compiled) == {"tree", "branch", "leaf"}
    profiles = compiled.cache_clear.__self__.handover.specialising.spells.observer.profiles.values()
    assert [each.is_reached(0) for each in profiles if each.code.co_name == "tree"] == [True]
