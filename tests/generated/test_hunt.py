"""A quick batch of generated programs, and proof that the hunt would notice a fault."""

import collections
import dataclasses
import sys

import pytest

import frametools
from frametools import backends
from frametools.guards import GuardKind, GuardSet
from frametools.trackers.core.effects import Effect
from tests.generated import hunt
from tests.generated.probing import check_snapshots
from tests.generated.programs import build, generate, is_modest
from tests.generated.running import BACK_ENDS, Difference, compare
from tests.generated.shrinking import shrink
from tests.processes import output_of


def first_failure(check):
    for seed in range(1000):
        source, code = generate(seed)
        try:
            check(source, code)
        except Difference as difference:
            return source, difference
    pytest.fail("the planted fault went unnoticed")


def compiled(source, code):
    """One back end is to notice a planted fault by itself."""
    compare(code, back_ends=BACK_ENDS[:1])


@pytest.mark.slow
@pytest.mark.parametrize(
    "seeds", [range(100), pytest.param(range(100, 200), marks=pytest.mark.portable)], ids=str
)
def test_a_batch_agrees_and_is_really_captured(seeds):
    outcomes = dict(hunt.outcomes(seeds))
    assert {seed: each["failure"] for seed, each in outcomes.items() if "failure" in each} == {}
    seen = collections.Counter(word for each in outcomes.values() for word in each["seen"])
    assert len(outcomes) == 100 and 50 < seen["whole"] < 95 and seen["graph"] > 70
    assert min(seen["loop"], seen["branch"], seen["fused"], seen["level 2"]) >= 2
    assert seen["pieces"] > 10


def test_a_seed_gives_the_same_program_in_every_process():
    shown = output_of("-m", "tests.generated.hunt", "--show", 7, env={"PYTHONHASHSEED": "5"})
    assert shown == generate(7)[0] + "\n" != generate(8)[0] + "\n"


@pytest.mark.portable
@pytest.mark.parametrize("kind", [GuardKind.VALUE, GuardKind.METADATA, GuardKind.LENGTH])
@pytest.mark.slow
def test_it_catches_a_dropped_guard(monkeypatch, kind):
    add = GuardSet.add
    monkeypatch.setattr(GuardSet, "add", lambda guards, guard: guard.kind is kind or add(guards, guard))
    _, difference = first_failure(compiled)
    assert " in " not in difference.kind  # a wrong answer, and no internal error


def drop_effects_on(monkeypatch, name):
    emit = Effect.emit
    monkeypatch.setattr(Effect, "emit", lambda effect, codegen: name in str(effect) or emit(effect, codegen))


@pytest.mark.portable
@pytest.mark.parametrize("name", ["xs", "LOG", "GX", "cell"])
@pytest.mark.slow
def test_it_catches_a_dropped_effect(monkeypatch, name):
    drop_effects_on(monkeypatch, name)
    _, difference = first_failure(compiled)
    assert difference.kind in ("eager: arguments", "eager: outcome")


@pytest.mark.parametrize(
    "field, spoil, kind",
    [
        ("locals", lambda variables: dict(list(variables.items())[1:]), "variables"),
        ("contexts", lambda contexts: contexts[1:], "managers"),
        ("loops", lambda loops: tuple(loop._replace(position=0) for loop in loops), "position"),
    ],
)
def test_it_catches_a_wrong_snapshot(monkeypatch, field, spoil, kind):
    def spoilt(frame, snapshot=frametools.snapshot):
        taken = snapshot(frame)
        return dataclasses.replace(taken, **{field: spoil(getattr(taken, field))})

    monkeypatch.setattr(frametools, "snapshot", spoilt)
    assert first_failure(lambda source, code: check_snapshots(source))[1].kind == f"snapshot: {kind}"


def test_a_crash_is_named_by_its_seed_and_the_rest_still_run():
    def worker(seeds):
        script = f"import os\nfor seed in {seeds}: os._exit(9) if seed == 2 else print('{{}}', flush=True)"
        return [sys.executable, "-c", script]

    crash = {"failure": "crash or hang: exit status 9"}
    assert dict(hunt.outcomes(range(5), worker)) == {0: {}, 1: {}, 2: crash, 3: {}, 4: {}}


def test_shrinking_keeps_only_what_fails(monkeypatch):
    source = """
def main(xs, n):
    for i in range(3):
        n += i
        if n:
            xs.append(n * 2 + 1)
    return n
def calls():
    yield [[], 1]
    yield [[], 2]
"""

    def fails(source):
        try:
            compare(build(source))
        except Difference as difference:
            return difference.kind == "eager: arguments"
        except Exception:
            return False

    drop_effects_on(monkeypatch, "xs")
    smallest = "def main(xs, n):\n    xs.append(n)\n\ndef calls():\n    yield [[], 2]"
    assert shrink(source, fails) == smallest


def test_a_repeated_warning_is_found(monkeypatch):
    source = """
def main(a, n):
    try:
        return (a / 0)[n]
    except IndexError:
        return None
def calls():
    yield from ([ramp(3), n] for n in {})
"""
    assert "graph" in compare(build(source.format((0, 1, 5))))

    def twice(graph, examples):
        run = backends.eager(graph, examples)
        return lambda *inputs: [run(*inputs), run(*inputs)][1]

    monkeypatch.setattr("tests.generated.running._as_a_users_own", lambda name, level: twice)
    with pytest.raises(Difference, match="eager: warnings"):
        compare(build(source.format((0, 1))))


def test_a_draft_that_recurses_without_end_is_dropped():
    source = """
def main():
    for _ in range(3):
        with contextlib.suppress(Exception):
            main()
def calls():
    yield []
"""
    assert not is_modest(build(source), 1)
    assert is_modest(build(source.replace("    main()", "    pass")), 1)
