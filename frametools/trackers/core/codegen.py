"""Writes the Python statements that build tracked values."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable
from typing import Any

from frametools.graph import Node
from frametools.guards import Source
from frametools.guards.writer import Writer
from frametools.trackers.core.break_kinds import BreakKind
from frametools.trackers.core.failures import Unbuildable, unsupported
from frametools.trackers.core.tracker_like import TrackerLike


class Codegen:
    """Builds each value once, so identity and sharing are kept. Mutable values are allocated first and
    filled later, so cycles work, and depth needs no recursion.

    Existing values come from `fetch`, which names the variable that holds a source. Without it, the
    code refers to the very objects that were tracked.
    """

    def __init__(
        self, tx: Any, out: Writer | None = None, fetch: Callable[[Source], str] | None = None
    ) -> None:
        self.tx = tx  # the `Tx`, which is only kept here for the trackers to use
        self.out = out or Writer()
        self.lines: list[str] = []
        self.built: dict[TrackerLike, str] = {}
        self.outputs: dict[Node, str] = {}  # the nodes whose results the code uses, with their variables
        self.effects_are_done = False
        self._fetch = fetch
        self._fills: collections.deque[tuple[TrackerLike, Callable[[str], None]]] = collections.deque()
        self._half_filled: set[TrackerLike] = set()

    def expression(self, tracker: TrackerLike) -> str:
        """An expression that is safe to use many times. The value may not be filled in until `flush`."""
        if tracker.source is not None:
            return self._fetch(tracker.source) if self._fetch else self.constant(tracker.value)
        if tracker not in self.built:
            try:
                text = tracker.reconstruct(self)
            except RecursionError:
                raise unsupported(BreakKind.OVER_BUDGET, "a value that is nested too deeply") from None
            if tracker not in self.built:
                is_simple = text.isidentifier() or not any(bracket in text for bracket in "([{")
                self.built[tracker] = text if is_simple else self._assign(tracker, text)
        return self.built[tracker]

    def finished(self, tracker: TrackerLike) -> str:
        """As `expression`, for a value whose contents are about to be looked at."""
        if tracker in self._half_filled:
            raise Unbuildable(tracker, f"a {tracker.python_type_name()} that is needed to build itself")
        text = self.expression(tracker)
        self.flush()
        return text

    def expressions(self, trackers: Iterable[TrackerLike]) -> str:
        """Their expressions, each followed by a comma, so that any brackets can be put around them."""
        return "".join(f"{self.expression(tracker)}, " for tracker in trackers)

    def constant(self, value: object) -> str:
        return self.out.constant(value)

    def output(self, node: Node) -> str:
        if node not in self.outputs:
            self.outputs[node] = self.out.names.fresh(node.name or "result")
        return self.outputs[node]

    def line(self, text: str) -> None:
        self.lines.append(text)

    def allocate(self, tracker: TrackerLike, text: str, fill: Callable[[str], None] | None = None) -> str:
        """Binds a new object to a variable, and has `fill` called with that variable later."""
        if tracker in self.built:  # its own parts refer to it, so it was built while `text` was being made
            return self.built[tracker]
        name = self.built[tracker] = self._assign(tracker, text)
        if fill is not None:
            self._fills.append((tracker, fill))
        return name

    def evaluate(self, tracker: TrackerLike) -> object:
        """Builds the real value, by running the code."""
        return self.execute(self.finished(tracker))

    def execute(self, result: str) -> object:
        if self.outputs:
            raise unsupported(BreakKind.NEEDS_AN_INTERPRETER, "a value that a graph computes")
        namespace = self.out.namespace()
        exec("\n".join(self.lines), namespace)
        self.lines.clear()
        value = eval(result, namespace)
        self.out.constants.update(namespace)
        return value

    def _assign(self, tracker: TrackerLike, text: str) -> str:
        name = self.out.names.fresh(tracker.name_hint or f"new {tracker.python_type_name()}")
        self.line(f"{name} = {text}")
        return name

    def flush(self) -> None:
        """Writes the statements that fill in every object that has been allocated so far."""
        while self._fills:
            tracker, fill = self._fills.popleft()
            self._half_filled.add(tracker)
            fill(self.built[tracker])
            self._half_filled.remove(tracker)
