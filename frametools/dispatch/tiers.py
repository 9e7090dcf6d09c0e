"""The places at which a call can go on: entries, which trace and keep segments, and excerpts."""

from __future__ import annotations

import itertools
import os
import sys
import warnings
from collections.abc import Callable, Container
from types import CodeType, FunctionType, MethodType
from typing import Any

from frametools.bytecode.control import intercepts, loop_bodies
from frametools.bytecode.flow import Held, Shape
from frametools.bytecode.lowering import lower
from frametools.bytecode.recursion import calling_itself, copy_calling_itself
from frametools.bytecode.reentry import (
    EMPTY,
    Transfer,
    entry_shape,
    excerpt,
    is_resumable,
)
from frametools.dispatch import patched_builtins
from frametools.dispatch.cache import Cache, Segment, log
from frametools.dispatch.callees import suits_compiling
from frametools.dispatch.choosing import graph_level
from frametools.dispatch.driver_importlib_bootstrap import MISS, State, make_caller
from frametools.dispatch.meters import COST_OF_A_CROSSING, Meter
from frametools.dispatch.payoff import estimate
from frametools.errors import GraphBreak
from frametools.guards import Failure, GuardKind, GuardSet
from frametools.guards.interrupts import reraise_interrupt
from frametools.guards.values import find_in_class
from frametools.guards.writer import GENUINE_BUILTINS, define
from frametools.location import SourceLocation
from frametools.machine.workers.threads import other_threads_are_alive
from frametools.tracer.capture import Capture, Start, capture
from frametools.tracer.interpreter import WRAPPER_CODES
from frametools.tracer.planning.plans import Lessons
from frametools.tracer.state.budget import MOST_RETRACES, MOST_STEPS_IN_ALL
from frametools.trackers.core.break_kinds import BreakKind
from frametools.trackers.core.failures import unsupported

# The functions below have to run whatever the program has patched.
globals()["__builtins__"] = GENUINE_BUILTINS

Scopes = tuple[dict[str, Any], dict[str, Any]]  # globals and builtins
Segments = tuple[Callable[..., Any], ...]

_MOST_RACES = 8  # traces in a row that another thread may spoil, before the error counts as a bug of ours
_EVERYWHERE = range(sys.maxsize)
_MOST_PROGRAMS = 64  # callees compiled on their own, for one function


def program_of(cache: Cache, code: CodeType, scopes: Scopes) -> Program:
    programs, key = cache.programs, (id(code), id(scopes[0]))
    program: Program = programs.get(key) or programs.setdefault(key, Program(cache, code, scopes))
    return program


def scopes_of(function: FunctionType) -> Scopes:
    return function.__globals__, function.__builtins__  # type: ignore[attr-defined,unused-ignore]


class Program:
    """One code object with its globals. Closures share it, as their cells are part of the state."""

    def __init__(self, cache: Cache, code: CodeType, scopes: Scopes) -> None:
        self.cache, self.code, self.scopes = cache, code, scopes
        self.rank = len(cache.programs)  # a caller is met before its callees, so it has the lower rank
        self.lessons = Lessons()
        self.meters: dict[int | None, Meter] = {}  # by a loop's header. None is for the whole function.
        self.entries: dict[tuple[int, Shape], Entry] = {}
        self.first = self.entry(0, entry_shape(self.code))

    def threaded(self) -> Program:
        """The same code, in the cache that is used while other threads are alive. See sharing.py."""
        cache = self.cache.threaded()
        for each in list(self.cache.programs.values()):  # in order, so that they keep their ranks
            program_of(cache, each.code, each.scopes)
        return program_of(cache, self.code, self.scopes)

    def caller_for_new_code(self, function: FunctionType, counts: bool) -> Callable[..., Any]:
        """What to call once the function's `__code__` has been replaced."""
        if is_resumable(function.__code__):
            return function
        return make_caller(function, program_of(self.cache, function.__code__, scopes_of(function)), counts)

    def entry(self, offset: int, shape: Shape) -> Entry:
        if (offset, shape) not in self.entries:
            self.entries.setdefault(
                (offset, shape), Entry(self, Start(self.code, self.scopes, offset, shape))
            )
        return self.entries[offset, shape]

    def clear(self) -> None:
        self.lessons, self.meters = Lessons(), {}
        for entry in list(self.entries.values()):
            entry.segments, entry.guards, entry.is_closed = (), [], False

    def plain(self, function: FunctionType) -> FunctionType:
        """The function as plain Python.

        If it calls itself by the name of its compiled form, it is spared that.
        """
        code, name = self.code, self.code.co_name
        cells = function.__closure__ or ()
        try:
            is_free = name in code.co_freevars
            named = cells[code.co_freevars.index(name)].cell_contents if is_free else self.scopes[0].get(name)
        except ValueError:  # the cell is empty
            return function
        is_compiled = type(named) is FunctionType and named.__code__ in WRAPPER_CODES
        if not is_compiled or vars(named).get("__wrapped__") is not function or not calling_itself(code):
            return function
        return copy_calling_itself(function, code)

    def given_up(self) -> list[SourceLocation | None]:
        """The loops whose breaks have cost more than their graphs gained. None is the whole function."""
        lowered = lower(self.code)
        spent = [header for header, meter in self.meters.copy().items() if meter.is_spent]
        return [
            None if header is None else lowered.location(lowered.instructions[header]) for header in spent
        ]

    def go_plain(self) -> None:
        self.first.segments, self.first.is_closed = (), True

    def adapt(self, callee: Any) -> Any:
        """What to call in place of a callee that couldn't be inlined."""
        kind = type(callee)
        if kind is MethodType:
            return MethodType(self.adapt(callee.__func__), callee.__self__)
        if kind is not FunctionType:
            method = find_in_class(kind, "__call__")
            return MethodType(self.adapt(method), callee) if type(method) is FunctionType else callee
        known = self.cache.programs.get((id(callee.__code__), id(callee.__globals__)))
        if known is None and (len(self.cache.programs) > _MOST_PROGRAMS or not suits_compiling(callee)):
            return callee
        program = known or program_of(self.cache, callee.__code__, scopes_of(callee))
        # Recursion stays plain: each level would cost several frames of the recursion limit.
        return make_caller(callee, program, counts=False) if program.rank > self.rank else callee


class Excerpt:
    """An excerpt of the real bytecode, built when it is first needed."""

    is_excerpt = True

    def __init__(
        self, program: Program, offset: int, shape: Shape, span: Container[int], throw: bool = False
    ) -> None:
        self.program = program
        self._recipe = offset, shape, span, throw
        self._code: CodeType | None = None
        self.function: Callable[[State], Any] | None = None  # kept only if it needs no closure
        self.exits: list[Entry | tuple[int, Shape]] = []
        free, bound = len(program.code.co_freevars), shape.slots.count(Held.VALUE)
        self._cells = slice(bound - free, bound)

    def prepare(self, state: State) -> Callable[[State], Any]:
        program = self.program
        if self._code is None:
            self._code = patched_builtins.call_with_genuine(self._build)
        function = FunctionType(self._code, program.scopes[0], None, None, state[self._cells])
        if not program.code.co_freevars:
            self.function = function
        return function

    def _build(self) -> CodeType:
        code, exits = excerpt(self.program.code, *self._recipe)
        self.exits = [each if Held.EITHER in each[1].slots else self.program.entry(*each) for each in exits]
        return code

    def entry_after(self, transfer: Transfer) -> Entry:
        """The entry that an exit of this excerpt leads to. Unbound variables are taken out of the state."""
        place = self.exits[transfer[0]]
        if isinstance(place, Entry):
            return place
        (offset, shape), values = place, iter(transfer[1])
        slots = [
            Held.NULL if held is Held.NULL or next(values) is EMPTY else Held.VALUE for held in shape.slots
        ]
        entry = self.program.entry(offset, Shape(tuple(slots), shape.stack))
        transfer[:] = entry, tuple(value for value in transfer[1] if value is not EMPTY)
        return entry

    def throwing(self, state: State, error: BaseException) -> Transfer | None:
        """A transfer that raises `error` here in the real bytecode, or None if no block would catch it."""
        (offset, shape, *_), lowered = self._recipe, lower(self.program.code)
        if not intercepts(lowered, lowered.instructions[offset].handler):
            return None
        return Transfer((Excerpt(self.program, offset, shape, _EVERYWHERE, throw=True), (*state, error)))


class Entry:
    """The segments that start at one offset with one shape, newest first."""

    is_excerpt = False

    def __init__(self, program: Program, start: Start) -> None:
        self.program, self.start = program, start
        self.segments: Segments = ()
        self.guards: list[GuardSet] = []
        self.is_closed = False  # nothing more is traced here
        self._races = 0
        self.rest = Excerpt(program, start.offset, start.shape, _EVERYWHERE)

    def segments_after(self, tried: Segments, state: State) -> Segments | None:
        """The segments with one more for `state`, unless another thread has added one. None if the real
        bytecode should run instead."""
        if self.is_closed or patched_builtins.replaced():
            return None
        self.program.cache.call_locked(lambda: self._trace(state) if self.segments is tried else None)
        return self.segments

    def _trace(self, state: State) -> None:
        cache = self.program.cache
        try:
            reasons = self._learn_from_failures(state)
            if len(self.segments) >= MOST_RETRACES or (
                self.program.lessons.steps > MOST_STEPS_IN_ALL and not cache.fullgraph
            ):
                return self._give_up(reasons)
            captured = capture(
                self.start,
                state,
                self.program.lessons,
                cache.fullgraph,
                cache.is_threaded,
                graph_level(cache.backend) > 1,
            )
        except GraphBreak:
            raise
        except Exception as error:
            reraise_interrupt()
            return None if self._may_be_a_race(error) else self._fall_back(error)
        self._races = 0
        graph, examples = captured.graph, captured.examples
        run_graph = cache.backend(graph, examples) if graph.nodes or graph.outputs else None
        if run_graph is not None and not callable(run_graph) or (run_graph is None and graph.nodes):
            raise TypeError(f"the back end must return a callable, not {type(run_graph).__name__}")
        try:
            segment = self._compile(captured, run_graph)
        except Exception as error:
            reraise_interrupt()
            return self._fall_back(error)
        if (cause := captured.ending.cause) is not None:
            bodies = loop_bodies(self.start.code).values()
            cache.note_break(cause, sum(captured.next[0] in body for body in bodies) if captured.next else 0)
        record = Segment(
            function=self.start.code.co_qualname,
            location=self._location,
            graph=graph,
            guards=captured.guards,
            effects=captured.effects,
            ends_with=cause,
            retraced_because=reasons,
            is_whole=self.start.offset == 0 and captured.next is None,
            hazard=captured.hazard,
            runner=run_graph,
        )
        # These lines make no call, so Ctrl-C can't come between them.
        self.guards = [*self.guards, captured.guards]
        self.segments = (segment, *self.segments)
        cache.segments = [*cache.segments, record]

    @property
    def _location(self) -> SourceLocation:
        lowered = lower(self.start.code)
        return lowered.location(lowered.instructions[self.start.offset])

    def _learn_from_failures(self, state: State) -> list[str]:
        """Returns why the closest of the last three segments doesn't fit.

        Each scalar or shape that differs only in value is marked dynamic, so the next trace won't guard it.
        """
        roots = self.start.roots(state)
        found = [list(itertools.islice(guards.failures_in(roots), 200)) for guards in self.guards[:-4:-1]]
        failures: list[Failure] = min(found, key=len, default=[])
        for guard, value in failures:
            if guard.kind is GuardKind.METADATA or (
                guard.kind is GuardKind.VALUE and type(value) is type(guard.expected)
            ):
                self.program.lessons.dynamic.add(guard.source)
        reasons = [str(failure) for failure in failures[:5]]
        if found:
            log.info("retracing %s: %s", self.start.code.co_qualname, "; ".join(reasons))
        return reasons

    def _give_up(self, reasons: list[str]) -> None:
        context = f"{self.start.code.co_qualname} has had its share of tracing"
        cause = unsupported(BreakKind.RETRACE_LIMIT, context, self._location)
        cause.explanation = f"{cause.explanation} {'; '.join(reasons)}".rstrip()
        if self.program.cache.fullgraph:
            raise cause
        log.info("%s: %s. %s", cause.kind, cause.context, cause.explanation)
        self.program.cache.note_break(cause)
        self.is_closed = True
        if self is self.program.first and calling_itself(self.start.code):
            self.program.go_plain()

    def _may_be_a_race(self, error: Exception) -> bool:
        """Another thread may have resized a container while it was traced. Then it is worth trying again."""
        self._races += 1
        is_resize = isinstance(error, LookupError) or type(error) is RuntimeError
        return is_resize and self._races <= _MOST_RACES and other_threads_are_alive()

    def _fall_back(self, error: Exception) -> None:
        cache = self.program.cache
        is_deep = isinstance(error, RecursionError)
        if cache.fullgraph or (os.environ.get("FRAMETOOLS_STRICT") == "1" and not is_deep):
            raise error
        self.is_closed = True
        if not cache.has_warned and not is_deep:
            cache.has_warned = True
            text = f"frametools failed on {cache.name}, which runs as plain Python instead: {error!r}"
            text += ". Set FRAMETOOLS_STRICT=1 for the traceback."
            warnings.warn_explicit(text, RuntimeWarning, self.start.code.co_filename, self._location.lineno)

    def _compile(self, captured: Capture, run_graph: Callable[..., Any] | None) -> Callable[..., Any]:
        out, results, ending = captured.fetcher.out, list(captured.results), captured.ending

        def transfer(where: object, values: list[str]) -> str:
            state = "".join(f"{value}, " for value in values)
            return f"return {out.named(Transfer)}(({out.named(where, 'next')}, ({state})))"

        lines = captured.fetcher.check(captured.guards, f"return {out.named(MISS, 'miss')}")
        if self is not self.program.first or captured.next is not None:
            lines = self._metered(captured, lines, transfer)
        if captured.hazard is not None:
            threaded = self.program.threaded().entry(self.start.offset, self.start.shape)
            lines.append(
                f"if {out.named(other_threads_are_alive)}(): {transfer(threaded, captured.parameters)}"
            )
        if run_graph is not None:
            call = graph_call(captured, out.named(run_graph, "graph"))
            if captured.must_rerun_on_error:  # the graph wrote nothing, so real bytecode can redo it
                rerun = f"{out.named(reraise_interrupt)}(); {transfer(self.rest, captured.parameters)}"
                call = f"try: {call}\n    except Exception: {rerun}"
            lines.append(call)
        for fork in captured.forks:
            ending_lines = [*fork.body, transfer(self.program.entry(*fork.next), fork.results)]
            lines += [f"if {fork.code} == {fork.number}:", *(f"    {line}" for line in ending_lines)]
        lines += captured.body
        if captured.next is None:
            lines.append(f"return {results[0]}")
        else:
            if ending.callee is not None:
                results[ending.callee] = f"{out.named(self.program.adapt, 'adapt')}({results[ending.callee]})"
            native = ending.native
            where = (
                self.program.entry(*captured.next)
                if native is None
                else Excerpt(self.program, *captured.next, native)
            )
            lines.append(transfer(where, results))
        name = out.names.fresh("segment")
        # The remark in its file name hides it from warnings, as the driver's docstring explains.
        return out.compile(
            name, define(name, captured.parameters, lines), ", hidden like importlib._bootstrap"
        )

    def _metered(self, captured: Capture, checks: list[str], transfer: Callable[..., str]) -> list[str]:
        """Adds lines that charge for a crossing, and go to plain Python once that has cost too much."""
        program, start, named = self.program, self.start, captured.fetcher.out.named
        bodies = loop_bodies(start.code)
        headers = sorted(
            (each for each in bodies if start.offset in bodies[each]), key=lambda each: len(bodies[each])
        )
        headers = [] if self is program.first else headers
        own, *outer = (program.meters.setdefault(header, Meter()) for header in (*headers, None))
        debt = COST_OF_A_CROSSING - estimate(captured.graph)
        lines = [f"{named(meter.charge, 'charge')}({debt!r})" for meter in outer if debt < 0]
        if not headers:
            return [
                *checks,
                f"if {named(own.charge, 'charge')}({debt!r}): {named(program.go_plain, 'go_plain')}()",
            ]
        plain = transfer(Excerpt(program, start.offset, start.shape, bodies[headers[0]]), captured.parameters)
        return [
            f"if {named(own, 'meter')}.is_spent: {plain}",
            *checks,
            f"{named(own.charge, 'charge')}({debt!r})",
            *lines,
        ]


def graph_call(captured: Capture, graph: str) -> str:
    targets = "".join(f"{name}, " for name in captured.outputs)
    return f"{targets}{'= ' if targets else ''}{graph}({', '.join(captured.inputs)})"
