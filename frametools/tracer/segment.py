"""What a capture starts from and gives, and the making of that from an attempt that has come to its end."""

from __future__ import annotations

from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from frametools.bytecode.flow import Content, FrameShape
from frametools.bytecode.lowering import lower
from frametools.bytecode.reentry import entry_shape
from frametools.graph import Graph, Node
from frametools.guards import GuardSet, LocalSource, Source
from frametools.guards.guard_set import Fetcher
from frametools.guards.sources import BUILTINS, GLOBALS
from frametools.guards.writer import Writer
from frametools.location import SourceLocation
from frametools.tracer.arming import Armed, arm, needs_watch, without_watch
from frametools.tracer.interpreter import Tracer
from frametools.tracer.planning.plans import Ending
from frametools.tracer.regions.loops import Forked
from frametools.tracer.regions.scopes import adopt
from frametools.tracer.state.frame import Outcome, TracedFrame, TracedState
from frametools.trackers.core import Codegen, Tracker

Scopes = tuple[dict[str, Any], dict[str, Any]]  # globals and builtins


@dataclass(frozen=True)
class Start:
    """Where a segment begins."""

    code: CodeType
    scopes: Scopes
    offset: int
    shape: FrameShape

    @classmethod
    def of_call(cls, function: FunctionType) -> Start:
        scopes = function.__globals__, function.__builtins__  # type: ignore[attr-defined,unused-ignore]
        return cls(function.__code__, scopes, 0, entry_shape(function.__code__))

    @property
    def size(self) -> int:
        """Of its state."""
        return (*self.shape.slots, *self.shape.stack).count(Content.VALUE)

    def sources(self) -> list[Source]:
        """A source for each value of the state, in the state's order."""
        names = list(lower(self.code).slot_names)
        names = [name if name not in names[:i] else f"{name} (free)" for i, name in enumerate(names)]
        sources = [*map(LocalSource, names), *self.stack_sources()]
        held = self.shape.slots + self.shape.stack
        return [source for source, kind in zip(sources, held, strict=True) if kind is Content.VALUE]

    def stack_sources(self) -> list[Source]:
        return [LocalSource(f"<stack {depth}>") for depth in range(len(self.shape.stack))]

    def roots(self, state: tuple[Any, ...]) -> dict[Source, Any]:
        return dict(zip([*self.sources(), GLOBALS, BUILTINS], (*state, *self.scopes), strict=True))


class Tail(NamedTuple):
    """One way for a segment to finish, once its graph has run."""

    lines: list[str]  # the effects, and the statements that build the results
    results: list[str]  # the return value, or the next state
    next: tuple[int, FrameShape] | None  # the offset and shape at which the call goes on; None if it returns


@dataclass
class Capture:
    """A traced segment. It holds no tracker, and only `examples` holds values of the program's."""

    graph: Graph
    examples: list[Any]
    guards: GuardSet
    effects: list[str]
    fetcher: Fetcher
    parameters: list[str]
    inputs: list[str]  # the variables that hold the graph's inputs
    outputs: list[str]
    forks: list[tuple[str, Tail]]  # Each is taken in place of `tail` if its condition holds.
    tail: Tail
    location: SourceLocation  # where it ends
    ending: Ending
    traced: set[int]  # the offsets of its instructions, and of the one that it ends at
    callee: int | None  # the index among the tail's results of a callable to compile on its own
    armed: Armed | None  # None if the graph needs no watch, or the back end takes none
    hazard: SourceLocation | None  # the first that a thread or a signal handler could see go wrong

    def graph_call(self, graph: str, inputs: list[str]) -> str:
        """The statement that runs the graph, whose function has that name."""
        call = f"{graph}({', '.join(inputs)})"
        return f"{', '.join(self.outputs)}, = {call}" if self.outputs else call


def finish(
    tx: Tracer, start: Start, frame: TracedFrame, end: Outcome | Forked | None, ending: Ending
) -> Capture:
    """`end` is None if the frame has stopped at a cut."""
    out = Writer()
    parameters = {source: out.names.fresh(str(source)) for source in start.sources()}
    scopes = {GLOBALS: out.named(start.scopes[0], "module"), BUILTINS: out.named(start.scopes[1], "builtins")}
    fetcher = Fetcher(out, parameters | scopes)
    effects = [str(effect) for effect in tx.side_effects.effects]
    outputs: dict[Node, str] = {}

    def new_codegen() -> Codegen:
        codegen = Codegen(tx, out, fetcher.reserve)
        codegen.outputs = outputs  # The tails share one graph.
        return codegen

    forks = []
    if isinstance(end, Forked):
        *others, last = end.states
        for number, state in enumerate(others):
            _move_to(tx, frame, state)
            codegen = new_codegen()
            tail = _write_tail(tx, codegen, frame, None)
            forks.append((f"{codegen.expression(end.way_out)} == {number}", tail))
        _move_to(tx, frame, last)
    tail = _write_tail(tx, new_codegen(), frame, end.value if isinstance(end, Outcome) else None)
    for guard in ending.guards:
        tx.guards.add(guard)
    traced = tx.graph.finish(list(outputs))
    graph = without_watch(traced) if tx.request.has_safepoints else traced
    inputs = [fetcher.reserve(node.target) for node in graph.inputs]
    return Capture(
        graph=graph,
        examples=tx.graph.examples_for(graph),
        guards=tx.guards,
        effects=effects,
        fetcher=fetcher,
        parameters=list(parameters.values()),
        inputs=inputs,
        outputs=list(outputs.values()),
        forks=forks,
        tail=tail,
        location=frame.location,
        ending=ending,
        traced=tx.cuts.traced,
        callee=_index_of_callee(frame) if ending.is_in_callee else None,
        armed=arm(tx, traced, fetcher, [*parameters, *scopes]) if needs_watch(tx, traced) else None,
        hazard=None if tx.hazards.first is None else tx.hazards.first.location,
    )


def _write_tail(tx: Tracer, codegen: Codegen, frame: TracedFrame, returned: Tracker | None) -> Tail:
    tx.side_effects.emit(codegen)
    live = _values_in([*frame.slots, *frame.stack]) if returned is None else [returned]
    results = [codegen.expression(value) for value in live]
    codegen.flush()
    shape = FrameShape(_held_in(frame.slots), _held_in(frame.stack))
    return Tail(codegen.lines, results, (frame.offset, shape) if returned is None else None)


def _values_in(entries: list[Tracker | None]) -> list[Tracker]:
    return [value for value in entries if value is not None]


def _held_in(entries: list[Tracker | None]) -> tuple[Content, ...]:
    return tuple(Content.NULL if value is None else Content.VALUE for value in entries)


def _move_to(tx: Tracer, frame: TracedFrame, state: TracedState) -> None:
    """Goes on from there to the first instruction that a segment can start at."""
    adopt(tx, frame, state)
    frame.stop = lambda offset: not frame.lowered.instructions[offset].skippable
    tx.run(frame)


def _index_of_callee(frame: TracedFrame) -> int | None:
    """Where the next state has the callable that the next instruction calls. None if that is no call."""
    op = frame.instruction.ops[0]
    if op.name == "call_unpacked":
        entries = op.arg
    elif op.name == "call":
        entries = 2 + op.arg.argc  # the callable, NULL or `self`, and the arguments
        if op.arg.names is None:  # The keywords' names are on the stack too.
            entries += 1
    else:
        return None
    return len(_values_in([*frame.slots, *frame.stack[:-entries]]))
