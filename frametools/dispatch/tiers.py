"""Moves code between the tiers: a cached segment, a new trace, and plain Python."""

from __future__ import annotations

import itertools
import os
import warnings
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from frametools import payoff
from frametools.bytecode.control import loop_bodies
from frametools.bytecode.flow import FrameShape
from frametools.bytecode.recursion import calling_itself
from frametools.bytecode.reentry import is_resumable
from frametools.dispatch import patched_builtins
from frametools.dispatch.cache import Cache, SegmentRecord, log
from frametools.dispatch.callees import suits_compiling
from frametools.dispatch.choosing import graph_level
from frametools.dispatch.driver_importlib_bootstrap import make_caller
from frametools.dispatch.entries import Entry, Segments, State
from frametools.dispatch.linking import Linker
from frametools.dispatch.meters import Meters
from frametools.errors import GraphBreak
from frametools.guards import Failure, GuardKind
from frametools.guards.interrupts import reraise_interrupt
from frametools.guards.shelter import exposed, sheltered
from frametools.guards.values import find_in_class
from frametools.guards.writer import GENUINE_BUILTINS
from frametools.machine.workers.threads import other_threads_are_alive
from frametools.tracer.capture import capture
from frametools.tracer.planning.plans import Lessons, Request
from frametools.tracer.segment import Capture, Start
from frametools.trackers.core import BreakKind, unsupported
from frametools.trackers.core.settings import rounds_to_nearest

# The functions below have to run whatever builtins the program has patched.
globals()["__builtins__"] = GENUINE_BUILTINS

_MOST_RACES = 8  # traces in a row that another thread may spoil, before the error counts as a bug of ours
# To see why a call fits no segment, so many of the newest are compared with it, up to so many guards of each.
_SEGMENTS_COMPARED, _FAILURES_FOUND, _FAILURES_TOLD = 3, 200, 5


def compiled_code(cache: Cache, start: Start) -> CompiledCode:
    """`start` is that of a call."""
    key = id(start.code), id(start.scopes[0])
    found: CompiledCode = cache.codes.get(key) or cache.codes.setdefault(key, CompiledCode(cache, start))
    return found


class CompiledCode:
    """One code object with its globals. Closures share it, as their cells are part of the state."""

    @sheltered
    def __init__(self, cache: Cache, start: Start) -> None:
        self.cache, self.code, self.scopes = cache, start.code, start.scopes
        self.rank = len(cache.codes)  # a caller is met before its callees, so it has the lower rank
        self.lessons, self.meters = Lessons(), Meters(self.code)
        self.entries: dict[tuple[int, FrameShape], Entry] = {}
        self.first = self.entry(start.offset, start.shape)

    def entry(self, offset: int, shape: FrameShape) -> Entry:
        if (offset, shape) not in self.entries:
            start = Start(self.code, self.scopes, offset, shape)
            made = Entry(start, self.entry, self._extend, self.cache.fullgraph)
            self.entries.setdefault((offset, shape), made)  # Another thread may have been quicker.
        return self.entries[offset, shape]

    def clear(self) -> None:
        self.lessons, self.meters = Lessons(), Meters(self.code)
        for entry in list(self.entries.values()):
            entry.segments, entry.guards, entry.is_closed = (), [], False

    # Other code

    def threaded(self) -> CompiledCode:
        """The same code, in the cache that is used while other threads are alive."""
        cache = self.cache.threaded()
        for each in list(self.cache.codes.values()):  # in order, so that they keep their ranks
            compiled_code(cache, each.first.start)
        return compiled_code(cache, self.first.start)

    def caller_for_new_code(self, function: FunctionType, counts: bool) -> Callable[..., Any]:
        """What to call once the function's `__code__` has been replaced."""
        if is_resumable(function.__code__):
            return function
        return make_caller(function, compiled_code(self.cache, Start.of_call(function)), counts)

    def adapt(self, callee: Any) -> Any:
        """What to call instead of a callee that couldn't be inlined."""
        kind = type(callee)
        if kind is MethodType:
            return MethodType(self.adapt(callee.__func__), callee.__self__)
        if kind is not FunctionType:
            method = find_in_class(kind, "__call__")
            return MethodType(self.adapt(method), callee) if type(method) is FunctionType else callee
        known = self.cache.codes.get((id(callee.__code__), id(callee.__globals__)))
        if known is None and (len(self.cache.codes) > payoff.MOST_CALLEES or not suits_compiling(callee)):
            return callee
        other = known or compiled_code(self.cache, Start.of_call(callee))
        # Recursion stays plain: each level would cost several frames of the recursion limit.
        return make_caller(callee, other, counts=False) if other.rank > self.rank else callee

    # Up, to a new segment

    def _extend(self, entry: Entry, tried: Segments, state: State) -> Segments | None:
        """Traces a segment for `state`, unless another thread has just added one."""
        # In another rounding mode, a float in generated source may not be read back as it was written.
        if entry.is_closed or patched_builtins.replaced() or not rounds_to_nearest():
            return None
        self.cache.call_locked(lambda: self._trace(entry, state) if entry.segments is tried else None)
        return entry.segments

    @sheltered
    def _trace(self, entry: Entry, state: State) -> None:
        cache = self.cache
        try:
            reasons = self._learn_from_failures(entry, state)
            is_spent = self.lessons.steps > payoff.MOST_STEPS_IN_ALL and not cache.fullgraph
            if is_spent or len(entry.segments) >= payoff.MOST_RETRACES:
                return self._give_up(entry, reasons)
            request = Request(cache.fullgraph, cache.is_threaded, graph_level(cache.backend))
            captured = capture(entry.start, state, request, self.lessons)
        except GraphBreak:
            raise
        except Exception as error:
            reraise_interrupt()
            return None if _may_be_a_race(entry, error) else self._fall_back(entry, error)
        entry.races = 0
        run_graph = self._call_back_end(captured)  # An error from there is the user's, so it isn't caught.
        try:
            segment = Linker(self, entry, captured).link(run_graph)
        except Exception as error:
            reraise_interrupt()
            return self._fall_back(entry, error)
        cause, following = captured.ending.cause, captured.tail.next
        if cause is not None:
            around = [body for body in loop_bodies(self.code).values() if following and following[0] in body]
            cache.note_break(cause, loops=len(around))
        record = SegmentRecord(
            function=self.code.co_qualname,
            location=entry.location,
            graph=captured.graph,
            guards=captured.guards,
            effects=captured.effects,
            ends_with=cause,
            retraced_because=reasons,
            is_whole=entry.start.offset == 0 and following is None,
            hazard=captured.hazard,
            runner=run_graph,
        )
        # These lines make no call, so Ctrl-C can't come between them.
        entry.guards = [*entry.guards, captured.guards]
        entry.segments = (segment, *entry.segments)
        cache.segments = [*cache.segments, record]

    def _call_back_end(self, captured: Capture) -> Callable[..., Any] | None:
        graph = captured.graph
        if not graph.nodes and not graph.outputs:
            return None
        backend = self.cache.backend
        if str(getattr(backend, "__module__", "")).startswith("frametools."):
            run_graph = backend(graph, captured.examples)
        else:
            run_graph = exposed(backend, graph, captured.examples)
        if not callable(run_graph):
            raise TypeError(f"the back end must return a callable, not {type(run_graph).__name__}")
        return run_graph

    def _learn_from_failures(self, entry: Entry, state: State) -> list[str]:
        """Returns why the closest of the newest segments doesn't fit.

        Each scalar or shape that differs only in value is marked dynamic, so the next trace won't guard it.
        """
        roots, newest = entry.start.roots(state), reversed(entry.guards[-_SEGMENTS_COMPARED:])
        found = [list(itertools.islice(guards.failures_in(roots), _FAILURES_FOUND)) for guards in newest]
        failures: list[Failure] = min(found, key=len, default=[])
        for guard, value in failures:
            is_other_value = guard.kind is GuardKind.VALUE and type(value) is type(guard.expected)
            if is_other_value or guard.kind is GuardKind.METADATA:
                self.lessons.dynamic |= {guard.source}
        reasons = [str(failure) for failure in failures[:_FAILURES_TOLD]]
        if found:
            log.info("retracing %s: %s", self.code.co_qualname, "; ".join(reasons))
        return reasons

    # Down, to plain Python

    def go_plain(self) -> None:
        self.first.segments, self.first.is_closed = (), True

    def _give_up(self, entry: Entry, reasons: list[str]) -> None:
        context = f"{self.code.co_qualname} has had its share of tracing"
        cause = unsupported(BreakKind.RETRACE_LIMIT, context, entry.location)
        cause.explanation = f"{cause.explanation} {'; '.join(reasons)}".rstrip()
        if self.cache.fullgraph:
            raise cause
        log.info("%s: %s. %s", cause.kind, cause.context, cause.explanation)
        self.cache.note_break(cause)
        entry.is_closed = True
        if entry is self.first and calling_itself(self.code):
            self.go_plain()

    def _fall_back(self, entry: Entry, error: Exception) -> None:
        cache, is_deep = self.cache, isinstance(error, RecursionError)
        if cache.fullgraph or (os.environ.get("FRAMETOOLS_STRICT") == "1" and not is_deep):
            raise error
        entry.is_closed = True
        if not cache.has_warned and not is_deep:
            cache.has_warned = True
            text = f"frametools failed on {cache.name}, which runs as plain Python instead: {error!r}"
            text += ". Set FRAMETOOLS_STRICT=1 for the traceback."
            warnings.warn_explicit(text, RuntimeWarning, self.code.co_filename, entry.location.lineno)


def _may_be_a_race(entry: Entry, error: Exception) -> bool:
    """Another thread may have resized a container while it was traced. Then it is worth trying again."""
    entry.races += 1
    is_resize = isinstance(error, LookupError) or type(error) is RuntimeError
    return is_resize and entry.races <= _MOST_RACES and other_threads_are_alive()
