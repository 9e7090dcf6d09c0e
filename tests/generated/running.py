"""Runs a program plain and compiled, and says how the runs differ."""

import contextlib
import io
import sys
import traceback
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

import frametools
from frametools import payoff
from frametools.backends.fused import schedules
from frametools.dispatch.choosing import resolve
from frametools.graph import Branch, Loop
from frametools.machine.workers import threads
from tests.differential import Picture, observe

EXACT_BACK_ENDS = [("eager", 1), ("eager", 2), ("fused", 2)]  # A user's own is of level 1 unless it asks.
_WORLD_FILE = Path(__file__).with_name("world.py")
_WORLD = compile(_WORLD_FILE.read_text(encoding="utf-8"), str(_WORLD_FILE), "exec")
_GLOBALS = ("LOG", "G", "GX", "GS", "GL", "GD", "GO", "GA", "GF")


class Difference(AssertionError):
    """`kind` stays the same while a failing program shrinks."""

    def __init__(self, kind, detail):
        super().__init__(f"{kind}\n{detail}")
        self.kind = kind


def load(code, **more):
    """A program's globals, in a world of its own."""
    world = {"__name__": "world"}
    exec(_WORLD, world)
    scope = world | {"__name__": "program"} | more
    exec(code, scope)
    return scope


@contextlib.contextmanager
def _printing_unraisables():
    """What a dropped generator raises as it closes becomes output, and so is compared."""
    outer, sys.unraisablehook = sys.unraisablehook, lambda event: print("unraisable:", event.exc_type)
    try:
        yield
    finally:
        sys.unraisablehook = outer


@_printing_unraisables()
def run_quietly(scope):
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        for arguments in scope["calls"]():
            with contextlib.suppress(Exception):
                scope["main"](*arguments)


@contextlib.contextmanager
def fusing_small_arrays(seen):
    run = schedules.Schedule.run

    def counted(schedule, *args):
        run(schedule, *args)
        seen.add("fused")

    with (
        mock.patch.multiple(payoff, SMALLEST_FUSED=16, LEAST_FUSED_WORK=1, SMALLEST_REPEAT=8),
        mock.patch.object(schedules, "BLOCK", 256),
        mock.patch.object(schedules.Schedule, "run", counted),
        mock.patch.object(threads, "_chosen", 1),
    ):
        yield


class _Watched:
    """A back end that notes which regions its graphs have, and what they raise."""

    def __init__(self, name, level, seen):
        self.backend, self.graph_level, self.seen, self.errors = resolve(name), level, seen, []

    def __call__(self, graph, examples):
        self.seen.update(
            type(node).__name__.lower() for node in graph.walk() if isinstance(node, Loop | Branch)
        )
        self.seen.update(["nodes"] if graph.nodes else [])
        self.seen.update("level 2" for node in graph.nodes if node.op == "branch" or node.is_effect)
        self.seen.update("arrays" for node in graph.walk() if node.info and node.info.is_array)
        run = self.backend(graph, examples)

        def watched(*inputs):
            try:
                return run(*inputs)
            except Exception as error:
                self.errors.append(error)
                raise

        return watched


def _while_handling(main, arguments):
    try:
        raise KeyError("the caller's")
    except KeyError:
        return main(*arguments)


@_printing_unraisables()
def _observe_calls(scope, main, graph_errors):
    """What each call shows, and whether a segment was run again after its graph raised."""
    results, seen = [], []

    def call(arguments, state):
        warnings.simplefilter(scope["WARNINGS"])
        try:
            with np.errstate(all=scope["ERRORS"]):
                results.append(_while_handling(main, arguments) if scope["HANDLING"] else main(*arguments))
            return results[-1]
        except Exception as error:
            graph_errors[:] = [each for each in graph_errors if each is not error]
            raise
        finally:
            state += [scope.get(name) for name in _GLOBALS]
            state += [scope["Box"].scale, scope.get("get_cell", int)()]

    for arguments in scope["calls"]():
        seen.append((observe(call, (arguments, [])), bool(graph_errors)))
        graph_errors.clear()
    return [*seen, ({"results, afterwards": Picture().of(results)}, False)]


def _only_repeats(plain, ours):
    rest = iter(ours)
    return set(plain) == set(ours) and all(each in rest for each in plain)


def _first_difference(plain, ours):
    """The smallest parts that differ."""
    if type(plain) is type(ours) and isinstance(plain, list | tuple) and len(plain) == len(ours):
        pairs = [pair for pair in zip(plain, ours, strict=True) if pair[0] != pair[1]]
        if len(repr(plain)) > 300:
            return _first_difference(*pairs[0])
    return f"  plain    {plain!r:.1500}\n  compiled {ours!r:.1500}"


def run_plain(code):
    scope = load(code)
    return _observe_calls(scope, scope["main"], [])


def compare(code, expected=None):
    """Raises `Difference`, or returns words for what the program exercised, such as "whole" and "loop"."""
    expected, seen = expected or run_plain(code), set()
    for name, level in EXACT_BACK_ENDS:
        if name == "fused" and "arrays" not in seen:
            continue  # it gives a graph without arrays to "eager", so the run would be the same one again
        scope, backend = load(code), _Watched(name, level, seen)
        compiled = frametools.compile(scope["main"], backend=backend)
        try:
            with fusing_small_arrays(seen) if name == "fused" else contextlib.nullcontext():
                found = _observe_calls(scope, compiled, backend.errors)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            kind = f"{name}: {type(error).__name__} in {place.name}"
            raise Difference(kind, "".join(traceback.format_exception(error, limit=-6))) from None
        for number, ((plain, _), (ours, was_rerun)) in enumerate(zip(expected, found, strict=True)):
            for key in sorted(plain, key=lambda key: key != "outcome"):
                if plain[key] == ours[key]:
                    continue
                # The known limit: what a graph warned of before it raised is warned of again by the rerun.
                if not (key == "warnings" and was_rerun and _only_repeats(plain[key], ours[key])):
                    raise Difference(
                        f"{name}: {key}", f"call {number}\n{_first_difference(plain[key], ours[key])}"
                    )
                seen.add("repeated warning")
    info = compiled.cache_info()
    seen.update(word for word, holds in (("whole", not info.breaks), ("graph", info.graphs)) if holds)
    return seen
