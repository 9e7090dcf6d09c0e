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
from frametools import backends, payoff
from frametools.backends.fused import schedules
from frametools.graph import Branch, Loop
from frametools.machine.workers import threads
from tests.differential import Picture, observe
from tests.forcing import forced

# With a level, it stands for a user's own, which gets no safepoints. A number says at which polls it is left.
BACK_ENDS = [("eager", 1, 0), ("eager", 2, 0), ("eager", None, 0), ("eager", None, 2), ("fused", None, 0)]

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


def _as_a_users_own(name, level):
    def backend(graph, examples):
        return getattr(backends, name)(graph, examples)

    backend.graph_level = level
    return backend


def _words_for(compiled):
    for segment in compiled.cache_clear.__self__.segments:
        graph = segment.graph
        yield from (type(node).__name__.lower() for node in graph.walk() if isinstance(node, Loop | Branch))
        yield from ["pieces"] if segment.hazard else []
        yield from ["nodes"] if graph.nodes else []
        yield from ("level 2" for node in graph.nodes if node.op == "branch" or node.is_effect)
        yield from ("arrays" for node in graph.walk() if node.info and node.info.is_array)


def _while_handling(main, arguments):
    try:
        raise KeyError("the caller's")
    except KeyError:
        return main(*arguments)


@_printing_unraisables()
def _observe_calls(scope, main):
    results = []

    def call(arguments, state):
        warnings.simplefilter(scope["WARNINGS"])
        try:
            with np.errstate(all=scope["ERRORS"]):
                results.append(_while_handling(main, arguments) if scope["HANDLING"] else main(*arguments))
            return results[-1]
        finally:
            state += [scope.get(name) for name in _GLOBALS]
            state += [scope["Box"].scale, scope.get("get_cell", int)()]

    seen = [observe(call, (arguments, [])) for arguments in scope["calls"]()]
    return [*seen, {"results, afterwards": Picture().of(results)}]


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
    return _observe_calls(scope, scope["main"])


def compare(code, expected=None, back_ends=BACK_ENDS):
    """Raises `Difference`, or returns words for what the program exercised, such as "whole" and "loop"."""
    expected, seen = expected or run_plain(code), set()
    for name, level, every in back_ends:
        # Without these, the run would be the same one again.
        if (name == "fused" and "arrays" not in seen) or (every and "nodes" not in seen):
            continue
        scope = load(code)
        compiled = frametools.compile(scope["main"], backend=_as_a_users_own(name, level) if level else name)
        try:
            with contextlib.ExitStack() as modes:
                if name == "fused":
                    modes.enter_context(fusing_small_arrays(seen))
                happened = modes.enter_context(forced(every=every)) if every else set()
                found = _observe_calls(scope, compiled)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            kind = f"{name}: {type(error).__name__} in {place.name}"
            raise Difference(kind, "".join(traceback.format_exception(error, limit=-6))) from None
        seen.update(_words_for(compiled), happened & {"left", "came back"})
        for number, (plain, ours) in enumerate(zip(expected, found, strict=True)):
            # What real bytecode does again after the last safepoint, it warns of again.
            if "left" in happened and _only_repeats(plain.get("warnings", []), ours.get("warnings", [])):
                ours = ours | {key: plain[key] for key in plain.keys() & {"warnings"}}
            for key in sorted(plain, key=lambda key: key != "outcome"):
                if plain[key] != ours[key]:
                    detail = f"call {number}, level {level}, left at every {every}"
                    raise Difference(
                        f"{name}: {key}", f"{detail}\n{_first_difference(plain[key], ours[key])}"
                    )
    info = compiled.cache_info()
    seen.update(word for word, holds in (("whole", not info.breaks), ("graph", info.graphs)) if holds)
    return seen
