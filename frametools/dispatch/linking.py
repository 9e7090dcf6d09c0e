"""Writes the function of a segment, which joins a capture to wherever the call goes on after it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Container
from typing import Any, Protocol

from frametools import payoff
from frametools.bytecode.flow import FrameShape
from frametools.bytecode.reentry import Transfer
from frametools.dispatch.driver_importlib_bootstrap import MISS
from frametools.dispatch.entries import Entry, Excerpt
from frametools.dispatch.estimating import estimate
from frametools.dispatch.meters import Meter, Meters
from frametools.guards.interrupts import reraise_interrupt
from frametools.guards.writer import define
from frametools.machine.workers.threads import other_threads_are_alive
from frametools.tracer.segment import Capture, Tail


class Surroundings(Protocol):
    """What a segment needs of the `CompiledCode` that it belongs to."""

    first: Entry
    meters: Meters

    def entry(self, offset: int, shape: FrameShape) -> Entry: ...
    def threaded(self) -> Surroundings: ...
    def adapt(self, callee: Any) -> Any: ...
    def go_plain(self) -> None: ...


class Linker:
    def __init__(self, owner: Surroundings, entry: Entry, captured: Capture) -> None:
        self._owner, self._entry, self._captured = owner, entry, captured
        self._named = captured.fetcher.out.named

    def link(self, run_graph: Callable[..., Any] | None) -> Callable[..., Any]:
        """The segment: a function of the state, which gives the result, a `Transfer` or `MISS`."""
        owner, start, captured = self._owner, self._entry.start, self._captured
        lines = captured.fetcher.check(captured.guards, f"return {self._named(MISS, 'miss')}")
        if self._entry is not owner.first or captured.tail.next is not None:
            lines = self._metered(lines)
        if captured.hazard is not None:
            threaded = owner.threaded().entry(start.offset, start.shape)
            lines.append(f"if {self._named(other_threads_are_alive)}(): {self._hand_over(threaded)}")
        if run_graph is not None:
            call = captured.graph_call(self._named(run_graph, "graph"))
            if captured.must_rerun_on_error:  # the graph wrote nothing, so real bytecode can redo it
                rerun = f"{self._named(reraise_interrupt)}(); {self._hand_over(self._entry.rest)}"
                lines += [f"try: {call}", f"except Exception: {rerun}"]
            else:
                lines.append(call)
        for condition, tail in captured.forks:
            lines += [f"if {condition}:", *(f"    {line}" for line in self._tail(tail, None, None))]
        lines += self._tail(captured.tail, captured.ending.real, captured.callee)
        out = captured.fetcher.out
        name = out.names.fresh("segment")
        # The remark in its file name hides it from warnings, as the driver's docstring explains.
        return out.compile(
            name, define(name, captured.parameters, lines), ", hidden like importlib._bootstrap"
        )

    def _tail(self, tail: Tail, real: Container[int] | None, callee: int | None) -> list[str]:
        if tail.next is None:
            return [*tail.lines, f"return {tail.results[0]}"]
        (offset, shape), results = tail.next, list(tail.results)
        if callee is not None:
            results[callee] = f"{self._named(self._owner.adapt, 'adapt')}({results[callee]})"
        if real is None:
            return [*tail.lines, self._transfer(self._owner.entry(offset, shape), results)]
        start = dataclasses.replace(self._entry.start, offset=offset, shape=shape)
        return [*tail.lines, self._transfer(Excerpt(start, self._owner.entry, real), results)]

    def _metered(self, checks: list[str]) -> list[str]:
        """Adds lines that charge for a crossing, and go to plain Python once that has cost too much."""
        owner, start = self._owner, self._entry.start
        loops = [] if self._entry is owner.first else owner.meters.around(start.offset)
        debt = payoff.CROSSING - estimate(self._captured.graph)

        def charge(meter: Meter) -> str:
            return f"{self._named(meter.charge, 'charge')}({debt!r})"

        if not loops:
            return [
                *checks,
                f"if {charge(owner.meters.of_function)}: {self._named(owner.go_plain, 'go_plain')}()",
            ]
        (own, body), *outer = loops
        plain = self._hand_over(Excerpt(start, owner.entry, body))
        lines = [f"if {self._named(own, 'meter')}.is_spent: {plain}", *checks, charge(own)]
        if debt < 0:  # Work that has paid counts for all that is around the loop too.
            lines += [*(charge(meter) for meter, _ in outer), charge(owner.meters.of_function)]
        return lines

    def _hand_over(self, where: Entry | Excerpt) -> str:
        """The statement that passes on the state as the segment was given it."""
        return self._transfer(where, self._captured.parameters)

    def _transfer(self, where: Entry | Excerpt, values: list[str]) -> str:
        state = "".join(f"{value}, " for value in values)
        return f"return {self._named(Transfer)}(({self._named(where, 'next')}, ({state})))"
