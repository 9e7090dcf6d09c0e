"""Writes the function of a segment, which joins a capture to wherever the call goes on after it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Container
from typing import Any, Protocol

from frametools import payoff
from frametools.bytecode.control import intercepts
from frametools.bytecode.excerpting import Opening
from frametools.bytecode.flow import Content, FrameShape
from frametools.bytecode.lowering import lower
from frametools.bytecode.transfers import MAKE_TRANSFER, Transfer
from frametools.dispatch.driver_importlib_bootstrap import MISS
from frametools.dispatch.entries import Entry, Excerpt, Junction, Raising
from frametools.dispatch.estimating import estimate
from frametools.dispatch.leaving import Leaving
from frametools.dispatch.meters import Meter, Meters
from frametools.guards.watching import Leave, Watch, clock
from frametools.guards.writer import define, indent
from frametools.tracer.segment import Capture, Start, Tail


class Surroundings(Protocol):
    """What a segment needs of the `CompiledCode` that it belongs to."""

    first: Entry
    meters: Meters

    def entry(self, offset: int, shape: FrameShape) -> Entry: ...
    def entry_after_a_segment(self, offset: int, shape: FrameShape) -> Entry | Junction: ...

    def pieces(self) -> Surroundings: ...

    def real(self, start: Start, opening: Opening) -> Excerpt: ...
    def adapter_at(self, offset: int) -> Callable[[Any], Any]: ...
    def go_plain(self) -> None: ...


class Linker:
    def __init__(self, owner: Surroundings, entry: Entry, captured: Capture) -> None:
        self._owner, self._entry, self._captured = owner, entry, captured
        self._named, self._fresh = captured.fetcher.out.named, captured.fetcher.out.names.fresh
        self._state, self._watch = self._fresh("state"), self._fresh("watch")
        self._credited: list[Meter] = []  # the meters that the time of the graph's loops counts for

    def link(self, run_graph: Callable[..., Any] | None) -> Callable[..., Any]:
        """The segment: a function of the state, which gives the result, a `Transfer` or `MISS`."""
        owner, start, captured = self._owner, self._entry.start, self._captured
        checks = captured.fetcher.check(captured.guards, f"return {self._named(MISS, 'miss')}")
        if captured.hazard is not None:
            pieces = self._named(owner.pieces().entry(start.offset, start.shape), "pieces")
            lines = [*checks, f"return {self._named(Transfer)}(({pieces}, {self._state}))"]
        else:
            lines = (
                checks if self._entry is owner.first and captured.tail.next is None else self._metered(checks)
            )
            lines += self._watched(self._work(run_graph))
        if captured.parameters:
            lines.insert(0, f"{', '.join(captured.parameters)}, = {self._state}")
        out = captured.fetcher.out
        name = out.names.fresh("segment")
        # The remark in its file name hides it from warnings, as the driver's docstring explains.
        return out.compile(name, define(name, [self._state], lines), ", hidden like importlib._bootstrap")

    def _work(self, run_graph: Callable[..., Any] | None) -> list[str]:
        captured, lines = self._captured, []
        if run_graph is not None:
            inputs = captured.inputs
            if captured.armed is not None:
                inputs = [
                    *(captured.fetcher.reserve(each.target) for each in captured.armed.graph.inputs[:-1]),
                    self._watch,
                ]
            lines += self._timed(captured.graph_call(self._named(run_graph, "graph"), inputs))
            if captured.armed is not None and captured.effects:
                lines.append(f"{self._watch}.is_past_its_point = True")
        for condition, tail in captured.forks:
            lines += [f"if {condition}:", *indent(self._tail(tail, None, None))]
        return lines + self._tail(captured.tail, captured.ending.real, captured.callee)

    def _watched(self, work: list[str]) -> list[str]:
        """Adds the lines that hand a call to the real bytecode if the work raises. They make no call.

        Whatever else a later segment raises, the driver takes to have come before it did anything.
        """
        owner, start, captured = self._owner, self._entry.start, self._captured
        armed, lowered, error = captured.armed, lower(start.code), self._fresh("error")
        is_in_a_block = intercepts(lowered, lowered.instructions[start.offset].handler)
        # An exception has to drop what is on the stack, as that closes a generator.
        catches = is_in_a_block or (Content.VALUE in start.shape.stack and bool(captured.graph.nodes))
        before, handlers, caught = [], [], f"BaseException as {error}"
        if armed is not None:
            leaving = self._named(Leaving(start, armed.idle, owner.real), "leaving")
            known = "".join(f"{captured.fetcher.reserve(source)}, " for source in armed.watchlist.sources)
            watchlist = self._named(armed.watchlist, "watchlist")
            before = [f"{self._watch} = {self._named(Watch)}({watchlist}, ({known}))"]
            handlers = self._handler(self._named(Leave), leaving, f"({self._watch}, None)")
        if armed is not None and (catches or armed.has_handlers):
            handlers += self._handler(caught, leaving, f"({self._watch}, {error})")
        elif captured.graph.nodes or captured.effects:
            if catches:
                throwing = self._named(Excerpt(start, owner.entry, opening=Opening.THROW), "throwing")
                handlers += self._handler(caught, throwing, f"(*{self._state}, {error})")
            elif start.offset:
                handlers += self._handler(caught, self._named(Raising), error)
        return [*before, "try:", *indent(work), *handlers] if handlers else work

    def _handler(self, caught: str, where: str, state: str) -> list[str]:
        """The exception's traceback keeps the segment's frame, which must not keep the state."""
        transfer, dropped = self._fresh("transfer"), " = ".join([self._state, *self._captured.parameters])
        lines = [f"{transfer} = {self._named(MAKE_TRANSFER, 'make')}[{where}, {state}]", f"{dropped} = None"]
        return [f"except {caught}:", *indent([*lines, f"return {transfer}"])]

    def _tail(self, tail: Tail, real: Container[int] | None, callee: int | None) -> list[str]:
        if tail.next is None:
            return [*tail.lines, f"return {tail.results[0]}"]
        (offset, shape), results = tail.next, list(tail.results)
        if callee is not None:
            results[callee] = f"{self._named(self._owner.adapter_at(offset), 'adapt')}({results[callee]})"
        if real is None:
            return [*tail.lines, self._transfer(self._owner.entry_after_a_segment(offset, shape), results)]
        start = dataclasses.replace(self._entry.start, offset=offset, shape=shape)
        return [*tail.lines, self._transfer(Excerpt(start, self._owner.entry_after_a_segment, real), results)]

    def _metered(self, checks: list[str]) -> list[str]:
        """Adds lines that charge for a crossing, and go to plain Python once that has cost too much."""
        owner, start = self._owner, self._entry.start
        loops = [] if self._entry is owner.first else owner.meters.around(start.offset)
        debt = payoff.CROSSING
        if any(node.op == "loop" for node in self._captured.graph.walk()):
            self._credited = [*(meter for meter, _ in loops), owner.meters.of_function]
        else:
            debt -= estimate(self._captured.graph)

        def charge(meter: Meter) -> str:
            return f"{self._named(meter.charge, 'charge')}({debt!r})"

        if not loops:
            return [
                *checks,
                f"if {charge(owner.meters.of_function)}: {self._named(owner.go_plain, 'go_plain')}()",
            ]
        (own, body), *outer = loops
        plain = self._transfer(Excerpt(start, owner.entry_after_a_segment, body), self._captured.parameters)
        lines = [f"if {self._named(own, 'meter')}.is_spent: {plain}", *checks, charge(own)]
        if debt < 0:  # Work that has paid counts for all that is around the loop too.
            lines += [*(charge(meter) for meter, _ in outer), charge(owner.meters.of_function)]
        return lines

    def _timed(self, call: str) -> list[str]:
        """How much work a loop does can't be told from its graph."""
        if not self._credited:
            return [call]
        started, now = self._fresh("started"), f"{self._named(clock, 'clock')}()"
        credits = [f"{self._named(meter.charge, 'charge')}({started} - {now})" for meter in self._credited]
        return [f"{started} = {now}", "try:", *indent([call]), "finally:", *indent(credits)]

    def _transfer(self, where: Entry | Excerpt | Junction, values: list[str]) -> str:
        state = "".join(f"{value}, " for value in values)
        return f"return {self._named(MAKE_TRANSFER, 'make')}[{self._named(where, 'next')}, ({state})]"
