"""Where a call can go on: at an entry, which keeps segments, or in an excerpt of the real bytecode."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container
from types import CodeType, FunctionType
from typing import Any

from frametools.bytecode.control import intercepts
from frametools.bytecode.flow import Content, FrameShape
from frametools.bytecode.lowering import lower
from frametools.bytecode.reentry import EMPTY, Transfer, excerpt
from frametools.dispatch import patched_builtins
from frametools.guards import GuardSet
from frametools.guards.shelter import came_through_a_relay, sheltered
from frametools.guards.writer import GENUINE_BUILTINS
from frametools.location import SourceLocation
from frametools.tracer.planning.plans import EVERYWHERE
from frametools.tracer.segment import Start

# The functions below have to run whatever builtins the program has patched.
globals()["__builtins__"] = GENUINE_BUILTINS

State = tuple[Any, ...]
Segments = tuple[Callable[..., Any], ...]
EntryAt = Callable[[int, FrameShape], "Entry"]  # gives another entry of the same code, by offset and shape
_sheltered_excerpt = sheltered(excerpt)


class Entry:
    """The segments that start at one offset with one shape, newest first.

    `segments_after(tried, state)` gives them with one more for a state that fits none of those tried, or None
    if the real bytecode should run instead.
    """

    is_excerpt = False

    def __init__(
        self,
        start: Start,
        entry_at: EntryAt,
        extend: Callable[[Entry, Segments, State], Segments | None],
        fullgraph: bool,
    ) -> None:
        self.start, self.fullgraph = start, fullgraph
        self.segments_after = functools.partial(extend, self)
        self.segments: Segments = ()
        self.guards: list[GuardSet] = []  # of the segments, oldest first
        self.is_closed = False  # Nothing more is traced here.
        self.races = 0  # traces in a row that another thread may have spoilt
        self.rest = Excerpt(start, entry_at, EVERYWHERE)

    @property
    def location(self) -> SourceLocation:
        lowered = lower(self.start.code)
        return lowered.location(lowered.instructions[self.start.offset])


class Excerpt:
    """The real bytecode from `start` until it leaves `span`. It is built when it is first needed."""

    is_excerpt = True

    def __init__(self, start: Start, entry_at: EntryAt, span: Container[int], throw: bool = False) -> None:
        self._start, self._entry_at = start, entry_at
        self._build = functools.partial(excerpt, start.code, start.offset, start.shape, span, throw)
        self._build_sheltered = functools.partial(_sheltered_excerpt, *self._build.args)
        self._code: CodeType | None = None
        self.function: Callable[[State], Any] | None = None  # kept only if it needs no closure
        self._exits: list[Entry | tuple[int, FrameShape]] = []
        free, bound = len(start.code.co_freevars), start.shape.slots.count(Content.VALUE)
        self._cells = slice(bound - free, bound)

    def prepare(self, state: State) -> Callable[[State], Any]:
        if self._code is None:
            try:
                code, exits = patched_builtins.call_with_genuine(self._build_sheltered)
            except RecursionError as error:
                if came_through_a_relay(error):
                    raise
                # The function may have lowered the recursion limit, so this takes as few frames as it can.
                code, exits = patched_builtins.call_with_genuine(self._build)
            self._exits = patched_builtins.call_with_genuine(lambda: [self._leading_to(way) for way in exits])
            self._code = code
        function = FunctionType(self._code, self._start.scopes[0], None, None, state[self._cells])
        if not self._start.code.co_freevars:
            self.function = function
        return function

    def _leading_to(self, way_out: tuple[int, FrameShape]) -> Entry | tuple[int, FrameShape]:
        """Where a variable may or may not be bound, only the state can tell which entry follows."""
        offset, shape = way_out
        return way_out if Content.EITHER in shape.slots else self._entry_at(offset, shape)

    def entry_after(self, transfer: Transfer) -> Entry:
        """The entry that an exit of this excerpt leads to. Unbound variables are taken out of the state."""
        taken = self._exits[transfer[0]]
        if isinstance(taken, Entry):
            return taken
        (offset, shape), values = taken, iter(transfer[1])
        slots = [
            Content.NULL if held is Content.NULL or next(values) is EMPTY else Content.VALUE
            for held in shape.slots
        ]
        entry = self._entry_at(offset, FrameShape(tuple(slots), shape.stack))
        transfer[:] = entry, tuple(value for value in transfer[1] if value is not EMPTY)
        return entry

    def throwing(self, state: State, error: BaseException) -> Transfer | None:
        """A transfer that raises `error` here in the real bytecode, or None if no block would catch it."""
        lowered = lower(self._start.code)
        if not intercepts(lowered, lowered.instructions[self._start.offset].handler):
            return None
        return Transfer((Excerpt(self._start, self._entry_at, EVERYWHERE, throw=True), (*state, error)))
