"""Finds or makes the segment for a state, and runs segments in turn with excerpts of the real bytecode."""

from __future__ import annotations

import itertools
import os
import sys
import warnings
from collections.abc import Callable, Container
from types import CodeType, FunctionType, MethodType
from typing import Any

from frametools.bytecode.control import intercepts
from frametools.bytecode.flow import Held, Shape
from frametools.bytecode.lowering import lower
from frametools.bytecode.reentry import (
    EMPTY,
    Transfer,
    argument_count,
    binder,
    entry_shape,
    excerpt,
    is_resumable,
)
from frametools.errors import GraphBreak
from frametools.guards import Failure, GuardKind, GuardSet
from frametools.guards.values import find_in_class
from frametools.guards.writer import GENUINE_BUILTINS, define
from frametools.location import SourceLocation
from frametools.tracer import patched_builtins
from frametools.tracer.budgets import MOST_RETRACES
from frametools.tracer.cache import Cache, Segment, log
from frametools.tracer.callees import suits_compiling, warn
from frametools.tracer.capture import Capture, Start, capture
from frametools.tracer.interpreter import WRAPPER_CODES, Lessons
from frametools.trackers.core.break_kinds import BreakKind
from frametools.trackers.core.failures import unsupported

# The functions below have to run whatever the program has patched.
globals()["__builtins__"] = GENUINE_BUILTINS

State = tuple[Any, ...]

MISS = Transfer()  # what a segment returns when a guard fails
_FOREVER = itertools.repeat(None)
_EVERYWHERE = range(sys.maxsize)
_MOST_PROGRAMS = 64  # callees compiled on their own, for one function


def program_of(cache: Cache, function: FunctionType) -> Program:
    key = id(function.__code__), id(function.__globals__)
    with cache.lock:
        if key not in cache.programs:
            cache.programs[key] = Program(cache, function, rank=len(cache.programs))
        program: Program = cache.programs[key]
        return program


class Program:
    """One code object with its globals. Closures share it, as their cells are part of the state."""

    def __init__(self, cache: Cache, function: FunctionType, rank: int) -> None:
        self.cache, self.rank = cache, rank
        self.code = function.__code__
        self.scopes = function.__globals__, function.__builtins__  # type: ignore[attr-defined,unused-ignore]
        self.lessons = Lessons()
        self.entries: dict[tuple[int, Shape], Entry] = {}
        self.first = self.entry(0, entry_shape(self.code))

    def entry(self, offset: int, shape: Shape) -> Entry:
        if (offset, shape) not in self.entries:
            self.entries.setdefault(
                (offset, shape), Entry(self, Start(self.code, self.scopes, offset, shape))
            )
        return self.entries[offset, shape]

    def clear(self) -> None:
        self.lessons = Lessons()
        for entry in list(self.entries.values()):
            entry.segments, entry.guards, entry.is_closed = (), [], False

    def adapt(self, callee: Any) -> Any:
        """What to call in place of a callee that couldn't be inlined."""
        kind = type(callee)
        if callee is warnings.warn:
            return warn
        if kind is MethodType:
            return MethodType(self.adapt(callee.__func__), callee.__self__)
        if kind is not FunctionType:
            method = find_in_class(kind, "__call__")
            return MethodType(self.adapt(method), callee) if type(method) is FunctionType else callee
        known = self.cache.programs.get((id(callee.__code__), id(callee.__globals__)))
        if known is None and (len(self.cache.programs) > _MOST_PROGRAMS or not suits_compiling(callee)):
            return callee
        program = known or program_of(self.cache, callee)
        # Recursion stays plain: each level would cost several frames of the recursion limit.
        return make_caller(callee, program, counts=False) if program.rank > self.rank else callee


class Native:
    """An excerpt of the real bytecode, built when it is first needed."""

    def __init__(
        self, program: Program, offset: int, shape: Shape, span: Container[int], throw: bool = False
    ) -> None:
        self.program = program
        self._recipe = offset, shape, span, throw
        self._code: CodeType | None = None
        self.function: Callable[[State], Any] | None = None  # when it needs no closure
        self.exits: list[Entry | tuple[int, Shape]] = []
        free, bound = len(program.code.co_freevars), shape.slots.count(Held.VALUE)
        self._cells = slice(bound - free, bound)

    def prepare(self, state: State) -> Callable[[State], Any]:
        program = self.program
        if self._code is None:
            with patched_builtins.Restored():
                code, exits = excerpt(program.code, *self._recipe)
                self.exits = [
                    each if Held.EITHER in each[1].slots else program.entry(*each) for each in exits
                ]
            self._code = code
        function = FunctionType(self._code, program.scopes[0], None, None, state[self._cells])
        if not program.code.co_freevars:
            self.function = function
        return function

    def entry_after(self, transfer: Transfer) -> Entry:
        """Where a transfer from this excerpt leads. Variables that turned out unbound leave its state."""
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
        """Lets the `with` and `finally` blocks that are open here see an interrupt, if any is."""
        (offset, shape, *_), lowered = self._recipe, lower(self.program.code)
        if not intercepts(lowered, lowered.instructions[offset].handler):
            return None
        return Transfer((Native(self.program, offset, shape, _EVERYWHERE, throw=True), (*state, error)))


class Entry:
    """The segments that start at one offset with one shape, newest first."""

    def __init__(self, program: Program, start: Start) -> None:
        self.program, self.start = program, start
        self.segments: tuple[Callable[..., Any], ...] = ()
        self.guards: list[GuardSet] = []
        self.is_closed = False  # to further tracing
        self.rest = Native(program, start.offset, start.shape, _EVERYWHERE)

    def miss(self, state: State, tried: tuple[Callable[..., Any], ...]) -> Any:
        """No segment in `tried` fits. Traces and runs one that does, or hands over to the real bytecode."""
        while not self.is_closed and not patched_builtins.replaced():
            with self.program.cache.lock:
                if self.segments is tried:
                    self._trace(state)
                fresh, tried = [each for each in self.segments if each not in tried], self.segments
            for segment in fresh:
                if (result := segment(*state)) is not MISS:
                    return result
        return Transfer((self.rest, state))

    def _trace(self, state: State) -> None:
        cache = self.program.cache
        try:
            reasons = self._learn_from_failures(state)
            if len(self.segments) >= MOST_RETRACES or (self.program.lessons.is_spent and not cache.fullgraph):
                return self._give_up(reasons)
            captured = capture(self.start, state, self.program.lessons, cache.fullgraph)
        except GraphBreak:
            raise
        except Exception as error:
            return self._fall_back(error)
        graph, examples = captured.graph, captured.examples
        run_graph = cache.backend(graph, examples) if graph.nodes or graph.outputs else None
        if run_graph is not None and not callable(run_graph) or (run_graph is None and graph.nodes):
            raise TypeError(f"the back end must return a callable, not {type(run_graph).__name__}")
        try:
            segment = self._compile(captured, run_graph)
        except Exception as error:
            return self._fall_back(error)
        self.guards.append(captured.guards)
        self.segments = (segment, *self.segments)
        if (cause := captured.ending.cause) is not None:
            cache.note_break(cause)
        is_whole = self.start.offset == 0 and captured.next is None
        name = self.start.code.co_qualname
        cache.segments.append(
            Segment(name, self._location, graph, captured.guards, captured.effects, cause, reasons, is_whole)
        )

    @property
    def _location(self) -> SourceLocation:
        lowered = lower(self.start.code)
        return lowered.location(lowered.instructions[self.start.offset])

    def _learn_from_failures(self, state: State) -> list[str]:
        """Compares with the closest of the last three segments. What differs in value turns dynamic."""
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

    def _fall_back(self, error: Exception) -> None:
        cache = self.program.cache
        is_deep = isinstance(error, RecursionError)
        if cache.fullgraph or (os.environ.get("FRAMETOOLS_STRICT") == "1" and not is_deep):
            raise error
        self.is_closed = True
        if not cache.has_warned and not is_deep:
            cache.has_warned = True
            text = f"frametools failed on {cache.name}, which runs as plain Python instead: {error!r}"
            warnings.warn(f"{text}. Set FRAMETOOLS_STRICT=1 for the traceback.", RuntimeWarning, stacklevel=2)

    def _compile(self, captured: Capture, run_graph: Callable[..., Any] | None) -> Callable[..., Any]:
        out, results, ending = captured.fetcher.out, list(captured.results), captured.ending

        def transfer(where: object, values: list[str]) -> str:
            state = "".join(f"{value}, " for value in values)
            return f"return {out.named(Transfer)}(({out.named(where, 'next')}, ({state})))"

        lines = captured.fetcher.check(captured.guards, f"return {out.named(MISS, 'miss')}")
        if run_graph is not None:
            call = graph_call(captured, out.named(run_graph, "graph"))
            if captured.must_rerun_on_error:  # it wrote nothing, so the real bytecode can start afresh
                call = f"try: {call}\n    except Exception: {transfer(self.rest, captured.parameters)}"
            lines.append(call)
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
                else Native(self.program, *captured.next, native)
            )
            lines.append(transfer(where, results))
        name = out.names.fresh("segment")
        return out.compile(name, define(name, captured.parameters, lines))


def graph_call(captured: Capture, graph: str) -> str:
    targets = "".join(f"{name}, " for name in captured.outputs)
    return f"{targets}{'= ' if targets else ''}{graph}({', '.join(captured.inputs)})"


def drive(transfer: Any) -> Any:
    """Runs the rest of a call. Nothing here holds a state while real code runs, so objects die on time."""
    native: Any = None
    try:
        for _ in _FOREVER:  # some versions leave the jump back of a `while` outside the `try`
            if type(transfer) is not Transfer:
                return transfer
            where = transfer[0]
            if type(where) is Native:
                native = where
                transfer = (where.function or where.prepare(transfer[1]))(-transfer)
                continue
            entry = where if type(where) is Entry else native.entry_after(transfer)
            tried = entry.segments
            for segment in tried:
                if (result := segment(*transfer[1])) is not MISS:
                    break
            else:
                result = entry.miss(transfer[1], tried)
            transfer, result = result, None
    except Exception:
        raise
    except BaseException as error:
        # An interrupt. With the state gone from the transfer, the real bytecode has seen it already.
        if type(transfer) is not Transfer or len(transfer) < 2:
            raise
        where = native.entry_after(transfer) if type(transfer[0]) is int else transfer[0]
        if (transfer := (where.rest if type(where) is Entry else where).throwing(transfer[1], error)) is None:
            raise
    return drive(transfer)


def bind_arguments(function: FunctionType, args: State, kwargs: dict[str, Any]) -> State:
    """The state that a call starts with, or the TypeError that the function would raise."""
    bind = FunctionType(binder(function.__code__), function.__globals__, None, function.__defaults__)
    bind.__kwdefaults__, bind.__qualname__ = function.__kwdefaults__, function.__qualname__
    state: State = bind(*args, **kwargs)
    return state


def make_caller(function: FunctionType, program: Program, counts: bool = True) -> Callable[..., Any]:
    code, entry, cache, cells = program.code, program.first, program.cache, function.__closure__
    arity = code.co_argcount if code.co_argcount == argument_count(code) else -1
    counter = cache.hit_counter if counts else _UNCOUNTED

    def compiled(*args: Any, **kwargs: Any) -> Any:
        if function.__code__ is not code:
            return _call_replaced(function, cache, counts, args, kwargs)
        if kwargs or len(args) != arity:
            args = bind_arguments(function, args, kwargs)
        if cells:
            args += cells
        tried = entry.segments
        for segment in tried:
            result = segment(*args)
            if type(result) is not Transfer:
                next(counter)
                return result
            if result is not MISS:
                next(counter)
                break
        else:
            with cache.lock:
                cache.misses += counts
            result = entry.miss(args, tried)
        del args, kwargs
        return drive(result)

    return compiled


_UNCOUNTED = itertools.count()
WRAPPER_CODES.update(each for each in make_caller.__code__.co_consts if isinstance(each, CodeType))


def _call_replaced(
    function: FunctionType, cache: Cache, counts: bool, args: State, kwargs: dict[str, Any]
) -> Any:
    """The function has been given other code, as by a reloader."""
    if is_resumable(function.__code__):
        return function(*args, **kwargs)
    return make_caller(function, program_of(cache, function), counts)(*args, **kwargs)
