"""Moves code between the tiers: a cached segment, a new trace, and plain Python."""

from __future__ import annotations

import functools
import itertools
import math
import time
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType
from typing import Any

from frametools import arrays, payoff
from frametools.bytecode.control import loop_bodies, sees_every_local
from frametools.bytecode.excerpting import Countdown, Opening
from frametools.bytecode.flow import FrameShape
from frametools.bytecode.recursion import calling_itself
from frametools.bytecode.reentry import entry_shape, is_resumable
from frametools.dispatch import patched_builtins
from frametools.dispatch.cache import Cache, SegmentRecord, log
from frametools.dispatch.callees import suits_compiling
from frametools.dispatch.driver_importlib_bootstrap import make_caller
from frametools.dispatch.entries import Entry, Excerpt, Junction, Segments, State, Undecided
from frametools.dispatch.handing_over import is_for_the_specialiser, may_come_to_a_crossing, may_use_arrays
from frametools.dispatch.leaving import Gate
from frametools.dispatch.linking import Linker
from frametools.dispatch.meters import Meters
from frametools.errors import GraphBreak
from frametools.guards import Failure, GuardKind
from frametools.guards.interrupts import reraise_interrupt
from frametools.guards.shelter import exposed, sheltered
from frametools.guards.values import find_in_class
from frametools.guards.watching import clock
from frametools.guards.writer import GENUINE_BUILTINS
from frametools.tracer.capture import capture
from frametools.tracer.planning.plans import Lessons, Request
from frametools.tracer.segment import Capture, Start
from frametools.tracer.state.budget import OutOfTime
from frametools.trackers.core import BreakKind, unsupported
from frametools.trackers.core.settings import rounds_to_nearest

# The functions below have to run whatever builtins the program has patched.
globals()["__builtins__"] = GENUINE_BUILTINS

_MOST_RACES = 8  # traces in a row that another thread may spoil, before the error counts as a bug of ours
# To see why a call fits no segment, so many of the newest are compared with it, up to so many guards of each.
_SEGMENTS_COMPARED, _FAILURES_FOUND, _FAILURES_TOLD = 3, 200, 5


def compiled_code(cache: Cache, start: Start) -> CompiledCode:
    """`start` is that of a call."""
    key = _key(start.code, start.scopes[0])
    found: CompiledCode = cache.codes.get(key) or cache.codes.setdefault(key, CompiledCode(cache, start))
    return found


def _key(code: CodeType, namespace: dict[str, Any]) -> tuple[int, int]:
    return id(code), id(namespace)


class CompiledCode:
    """One code object with its globals. Closures share it, as their cells are part of the state."""

    @sheltered
    def __init__(self, cache: Cache, start: Start) -> None:
        self.cache, self.code, self.scopes = cache, start.code, start.scopes
        self.rank = len(cache.codes)  # a caller is met before its callees, so it has the lower rank
        self.lessons, self.meters = Lessons(), Meters(self.code)
        self.entries: dict[tuple[int, FrameShape, bool], Entry] = {}
        self.countdown = Countdown(2)
        # The offsets that its segments cover, those at which they start, and those at which they end.
        self._traced: set[int] = set()
        self._starts: set[int] = set()
        self._ends: set[int] = set()
        self._counting: dict[tuple[int, FrameShape, Opening], Excerpt] = {}
        self._gates: dict[tuple[int, FrameShape], Gate] = {}
        self.first = self.entry(start.offset, start.shape)
        if cache.handover is not None and cache.whole is None and not self.rank:
            cache.handover.open_first = functools.partial(self._hand_over, self.first)

    def entry(self, offset: int, shape: FrameShape, is_mid_loop: bool = False) -> Entry:
        if (key := (offset, shape, is_mid_loop)) not in self.entries:
            rest = Excerpt(Start(self.code, self.scopes, offset, shape), self.entry)
            counting = functools.partial(self.real, rest.start, Opening.GO_ON)
            made = Entry(rest, counting, self._extend, self.cache.fullgraph, is_mid_loop)
            self.entries.setdefault(key, made)  # Another thread may have been quicker.
        return self.entries[key]

    def entry_after_a_segment(self, offset: int, shape: FrameShape) -> Entry | Junction:
        """Pieces serve only within what has been traced whole, so that `cache_info` hears of the rest."""
        whole = self._whole()
        if whole is None or offset in whole._traced:
            return self._piece_or_whole(offset, shape)
        # A later trace may cover it.
        return Undecided(functools.partial(self._piece_or_whole, offset, shape))

    def _piece_or_whole(self, offset: int, shape: FrameShape) -> Entry:
        whole = self._whole()
        if whole is None or (offset in whole._traced and offset not in whole._starts):
            return self.entry(offset, shape)
        return whole.entry(offset, shape)

    def _whole(self) -> CompiledCode | None:
        """With `fullgraph`, nothing may be added to it once the call is under way."""
        cache = self.cache.whole
        return None if cache is None or cache.fullgraph else cache.codes.get(_key(self.code, self.scopes[0]))

    def real(self, start: Start, opening: Opening) -> Excerpt:
        """Real bytecode to the end of that function, which is about to run. Its loops lead to gates."""
        if patched_builtins.replaced():
            return patched_builtins.call_with_genuine(functools.partial(self.real, start, opening))
        code, pieces = start.code, self.pieces()
        owner = compiled_code(pieces.cache, Start(code, start.scopes, 0, entry_shape(code)))
        if (key := (start.offset, start.shape, opening)) not in owner._counting:
            may_enter = self.cache.backend.watches_loops and not (
                is_resumable(code) or sees_every_local(code)
            )
            countdown = owner.countdown if may_enter and loop_bodies(code) else None
            owner._counting[key] = Excerpt(start, owner._gate, opening=opening, countdown=countdown)
        owner.countdown.started = clock()
        return owner._counting[key]

    def _gate(self, offset: int, shape: FrameShape) -> Gate:
        if (offset, shape) not in self._gates:
            entry = self.entry(offset, shape, is_mid_loop=True)
            self._gates[offset, shape] = Gate(entry, self.countdown, self.cache.backend.pace)
        return self._gates[offset, shape]

    def clear(self) -> None:
        self.lessons, self.meters = Lessons(), Meters(self.code)
        for entry in list(self.entries.values()):
            entry.segments, entry.guards, entry.is_closed, entry.time_to_trace = (), [], False, 0
            entry.is_handed_over = False

    # Other code

    def pieces(self) -> CompiledCode:
        """The same code, in the cache whose segments end at each hazard."""
        cache = self.cache.pieces()
        if (found := cache.codes.get(_key(self.code, self.scopes[0]))) is None:
            for each in list(self.cache.codes.values()):  # in order, so that they keep their ranks
                compiled_code(cache, each.first.start).countdown = each.countdown
        return found or compiled_code(cache, self.first.start)

    def caller_for_new_code(self, function: FunctionType, is_outermost: bool) -> Callable[..., Any]:
        """What to call once the function's `__code__` has been replaced."""
        if is_resumable(function.__code__):
            return function
        return make_caller(function, compiled_code(self.cache, Start.of_call(function)), is_outermost)

    def adapter_at(self, offset: int) -> Callable[[Any], Any]:
        """A callee counts for `cache_info` if the whole segment breaks at its call too."""
        whole = self._whole()
        return whole.adapt if whole is not None and offset in whole._ends else self.adapt

    def adapt(self, callee: Any) -> Any:
        """What to call instead of a callee that couldn't be inlined."""
        kind = type(callee)
        if kind is MethodType:
            return MethodType(self.adapt(callee.__func__), callee.__self__)
        if kind is not FunctionType:
            method = find_in_class(kind, "__call__")
            return MethodType(self.adapt(method), callee) if type(method) is FunctionType else callee
        known = self.cache.codes.get(_key(callee.__code__, callee.__globals__))
        if known is None and (len(self.cache.codes) > payoff.MOST_CALLEES or not suits_compiling(callee)):
            return callee
        other = known or compiled_code(self.cache, Start.of_call(callee))
        # Recursion stays plain: each level would cost several frames of the recursion limit.
        return make_caller(callee, other, is_outermost=False) if other.rank > self.rank else callee

    # Up, to a new segment

    def _extend(self, entry: Entry, tried: Segments, state: State) -> Segments | None:
        """Traces a segment for `state`, unless another thread has just added one."""
        pace = self.cache.backend.pace
        # In another rounding mode, a float in generated source may not be read back as it was written.
        if entry.is_closed or patched_builtins.replaced() or not rounds_to_nearest():
            return None
        if (
            (handover := self.cache.handover) is not None
            and handover.is_in_force
            and not entry.is_handed_over
        ):
            return self._hand_over(entry)
        if self._time_to_trace() < entry.time_to_trace:
            assert pace is not None
            pace.account.ask_for(entry.time_to_trace + payoff.NOT_FOR_TRACING)
            return None
        self.cache.call_locked(lambda: self._trace_in_time(entry, state) if entry.segments is tried else None)
        return entry.segments

    def _hand_over(self, entry: Entry) -> Segments:
        """To the specialiser. The segments that were there come back if it gives the function back."""
        assert self.cache.handover is not None
        if not entry.is_handed_over:
            is_call = entry is self.first and not self.rank and self.cache.whole is None
            entry.segments = (self.cache.handover.segment_at(entry.start, is_call), *entry.segments)
            entry.is_handed_over = True
        return entry.segments

    def _time_to_trace(self) -> float:
        pace = self.cache.backend.pace
        return math.inf if pace is None or self.cache.fullgraph else pace.time_to_trace

    @sheltered
    def _trace_in_time(self, entry: Entry, state: State) -> None:
        """A trace that runs out of time is tried again when there is twice as much."""
        arrays.activate()  # Its imports are no cost of this function's.
        pace, allowed, started = self.cache.backend.pace, self._time_to_trace(), time.thread_time()
        handover = self.cache.handover
        is_plain_python = (
            handover is not None
            and handover.may_begin
            and may_come_to_a_crossing(self.code)
            and not may_use_arrays(entry.start, state)
        )
        try:
            self._trace(entry, state, started + allowed / 1e9, is_plain_python)
        except OutOfTime as late:
            if handover is not None and is_plain_python:
                handover.begin()
                self._hand_over(entry)
            needed = (time.thread_time() - started + late.args[0]) * 1e9
            entry.time_to_trace = max(needed if late.args[0] else 2 * needed, allowed + 1)
            log.info("tracing %s is put off until it has run for longer", self.code.co_qualname)
        if pace is not None:
            pace.account.spend((time.thread_time() - started) * 1e9)

    def _trace(self, entry: Entry, state: State, deadline: float, is_plain_python: bool) -> None:
        cache = self.cache
        try:
            reasons = self._learn_from_failures(entry, state)
            is_spent = self.lessons.steps > payoff.MOST_STEPS_IN_ALL and not cache.fullgraph
            if is_spent or len(entry.segments) >= payoff.MOST_RETRACES:
                return self._give_up(entry, reasons)
            backend = cache.backend
            request = Request(
                cache.fullgraph,
                cache.whole is not None,
                backend.level,
                backend.is_built_in,
                backend.watches_loops,
                entry.is_mid_loop,
                deadline,
                is_plain_python,
            )
            captured = capture(entry.start, state, request, self.lessons)
        except GraphBreak:
            raise
        except Exception as error:
            reraise_interrupt()
            return None if _may_be_a_race(entry, error) else self._fall_back(entry, error)
        entry.races = 0
        # An error from a user's back end is the user's, so it isn't caught.
        run_graph = None if backend.is_built_in else self._call_back_end(captured)
        try:
            if backend.is_built_in:
                run_graph = self._call_back_end(captured)
            segment = Linker(self, entry, captured).link(run_graph)
        except Exception as error:
            reraise_interrupt()
            return self._fall_back(entry, error)
        cause, following = captured.ending.cause, captured.tail.next
        self._traced |= captured.traced
        self._starts.add(entry.start.offset)
        if following is not None:
            self._ends.add(following[0])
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
        if (
            cache.handover is not None
            and cache.handover.may_begin
            and is_for_the_specialiser(
                captured,
                self.code,
                is_plain_python,
                sum(each.lessons.steps for each in list(cache.codes.values())),
            )
        ):
            cache.handover.begin(has_met_arrays=not is_plain_python)
            self._hand_over(entry)

    def _call_back_end(self, captured: Capture) -> Callable[..., Any] | None:
        """A graph with a hazard never runs. A user's back end is still shown its loops, which pieces lack."""
        graph, backend = captured.graph, self.cache.backend
        is_shown = not backend.is_built_in and any(node.op == "loop" for node in graph.walk())
        if captured.hazard is not None and not is_shown:
            return None
        if captured.armed is not None:
            return backend.compile_graph(captured.armed.graph, ())
        if not graph.nodes and not graph.outputs:
            return None
        if backend.is_built_in:
            return backend.compile_graph(graph, ())
        run_graph = exposed(backend.compile_graph, graph, captured.examples)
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
        cache = self.cache
        if cache.fullgraph:
            raise error
        entry.is_closed = True
        cache.backend.bugs.report(error, cache.name, entry.location)


def _may_be_a_race(entry: Entry, error: Exception) -> bool:
    """Another thread may have resized a container while it was traced. Then it is worth trying again."""
    entry.races += 1
    is_resize = isinstance(error, LookupError) or type(error) is RuntimeError
    return is_resize and entry.races <= _MOST_RACES
