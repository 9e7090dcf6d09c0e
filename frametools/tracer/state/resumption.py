"""Describes the frames at a safepoint, and writes the code that builds them if a call ever leaves there.

That code is given the values of the segment's sources and of the safepoint's nodes. It makes the objects that
the trace has only imagined, and real iterators in place of the loops' counters. dispatch/leaving.py runs it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType, MethodType
from typing import Any, NamedTuple

from typing_extensions import override

from frametools.bytecode.flow import Content, FrameShape, stack_shapes
from frametools.bytecode.reentry import generator_at, is_resumable
from frametools.bytecode.transfers import EMPTY, uninterrupted
from frametools.graph import Node
from frametools.guards import Source
from frametools.guards.writer import Writer, define
from frametools.tracer.state.calls import CallStack
from frametools.tracer.state.frame import TracedFrame
from frametools.trackers import ClassTracker, ExceptionTracker, FunctionTracker
from frametools.trackers.core import BreakKind, Codegen, Tracker, Tx, unsupported
from frametools.trackers.values.counted import DeferredIterator
from frametools.trackers.values.exceptions import TracebackTracker
from frametools.trackers.values.functions import MethodTracker, PartialTracker
from frametools.trackers.values.instances import InstanceTracker

Rest = Callable[[Codegen], str]  # writes an iterator over the items that a loop has yet to take
RUNNING = object()  # A state has this for the generator whose frame comes next.


class FrameAt(NamedTuple):
    """A caller's offset is the one after its call. Its shape has the call's result, and its state doesn't.

    A frame that waits for a generator's item is at its `for`, which asks again.
    """

    code: CodeType
    offset: int
    shape: FrameShape


class BuiltFrame(NamedTuple):
    scopes: tuple[dict[str, Any], dict[str, Any]]
    state: tuple[Any, ...]
    # It is given what runs this frame to its end, and gives what finishes the caller's call with that.
    finishing: Callable[[Callable[[], Any]], Callable[[], Any]] | None


@dataclass(eq=False)
class Resumption:
    frames: list[FrameAt]  # the outermost first
    sources: list[Source]
    has_handlers: bool  # or it is in a gap
    is_header: bool
    _out: Writer
    _source: str
    may_go_back: bool = True  # If not, it is only a place to raise an exception at.

    @functools.cached_property
    def build(self) -> Callable[..., tuple[BuiltFrame, ...]]:
        """A function of the sources' values and then the nodes'. Few are needed, so it is compiled late."""
        return self._out.compile("frames", self._source)


class _StateCodegen(Codegen):
    """Unlike the end of a segment, a safepoint must leave the trace as it found it."""

    def __init__(self, tx: Tx, rests: dict[Tracker, Rest]) -> None:
        self.fetched: dict[Source, str] = {}
        self.generators: set[TracedFrame] = set()  # the frames of the suspended ones that it has made
        super().__init__(tx, Writer(), self._name_of)
        self.effects_are_done, self._rests = True, rests
        self.out.names.fresh("frames")

    def _name_of(self, source: Source) -> str:
        if source not in self.fetched:
            self.fetched[source] = self.out.names.fresh("source")
        return self.fetched[source]

    @override
    def expression(self, tracker: Any) -> str:
        if tracker.source is None and tracker not in self.built:
            self.tx.budget.spend()
            if tracker in self._rests:
                return self.allocate(tracker, self._rests[tracker](self))
            if isinstance(tracker, DeferredIterator) and not tracker.is_realized():
                if tracker.real is None or tracker.is_taken:
                    raise _refusal("an iterator that hasn't been made")
                return self.expression(tracker.real)
            if tracker.is_realized() and getattr(tracker, "leaves_errstate", False):
                return self.allocate(tracker, tracker.entered_again(self))
            if isinstance(tracker, TracebackTracker):  # Its frames were never real.
                return "None"
            if isinstance(tracker, ExceptionTracker) and (text := tracker.as_a_builtin_raised_it(self)):
                return self.allocate(tracker, text)
        return super().expression(tracker)


def describe(
    tx: Tx, calls: CallStack, rests: dict[Tracker, Rest], has_handlers: bool, is_header: bool
) -> tuple[Resumption, list[Node]]:
    """The present moment, with the nodes that it needs. Breaks if it can't be rebuilt."""
    if calls.may_catch_unseen():
        raise _refusal("a generator that runs code when it is dropped")
    codegen, frames, entries = _StateCodegen(tx, rests), [], []
    for caller, frame in zip([None, *calls.frames], calls.frames, strict=False):
        is_called = caller is not None and _awaited_by(caller) is not frame
        finishing = _finishing(codegen, calls, caller, frame) if caller and is_called else "None"
        is_calling = frame is not calls.frames[-1] and _awaited_by(frame) not in calls.frames
        offset = frame.instruction.end if is_calling else frame.instruction.offset
        shape, state = _state_of(codegen, frame, offset, has_result=is_calling)
        scopes = codegen.expressions([frame.global_scope, frame.builtin_scope])
        frames.append(FrameAt(frame.code, offset, shape))
        entries.append(f"{codegen.constant(BuiltFrame)}(({scopes}), ({state}), {finishing}), ")
    codegen.flush()
    parameters = [*codegen.fetched.values(), *codegen.outputs.values()]
    source = define("frames", parameters, [*codegen.lines, f"return ({''.join(entries)})"])
    resumption = Resumption(frames, list(codegen.fetched), has_handlers, is_header, codegen.out, source)
    return resumption, list(codegen.outputs)


def _refusal(what: str) -> Exception:
    return unsupported(BreakKind.CANT_BE_REBUILT, what)


def _frame_of(held: Tracker | None) -> TracedFrame | None:
    """That of a generator which the trace has made."""
    is_new = held is not None and held.source is None and held.is_realized()
    return getattr(held, "frame", None) if is_new else None


def _awaited_by(frame: TracedFrame) -> TracedFrame | None:
    """That of the generator which its present instruction takes an item from, if it is such a `for`."""
    ops = frame.instruction.ops
    return _frame_of(frame.stack[-ops[-1].arg[0]]) if ops and ops[-1].name == "for_iter" else None


def _state_of(
    codegen: _StateCodegen, frame: TracedFrame, offset: int, has_result: bool
) -> tuple[FrameShape, str]:
    """With `has_result`, the shape has one more entry on the stack than the state."""
    slots = [_slot(codegen, frame, offset, slot) for slot in range(len(frame.slots))]
    static = stack_shapes(frame.code)[offset]
    if len(frame.stack) + has_result != len(static):  # as once 3.15's generator has dropped its iterator
        raise _refusal("a frame that is past its instruction")
    stack = [_entry(codegen, frame, depth, static[depth]) for depth in range(len(frame.stack))]
    result = (Content.VALUE,) if has_result else ()
    shape = FrameShape(tuple(kind for kind, _ in slots), (*(kind for kind, _ in stack), *result))
    return shape, "".join(f"{text}, " for kind, text in (*slots, *stack) if kind is not Content.NULL)


def _entry(codegen: _StateCodegen, frame: TracedFrame, depth: int, static: Content) -> tuple[Content, str]:
    held: Any = frame.stack[depth]
    if held is None:
        return Content.NULL, ""
    if static is Content.HANDLING:  # An `except` block keeps only the exception that was current before it.
        previous, error = frame.handling.get(depth, (None, None))
        if previous is not held or error is None:
            raise _refusal("an exception that is on its way")
        return Content.HANDLING, codegen.expression(error)
    if (inner := _frame_of(held)) is None:
        return Content.VALUE, codegen.expression(held)
    # Only a loop has the generator, so nothing will notice that it is made anew, to start where it stands.
    if held.is_running:
        return Content.VALUE, codegen.constant(RUNNING)
    if held.is_finished:
        return Content.VALUE, "iter(())"
    if held.is_searched or inner in codegen.generators:
        raise _refusal("a generator that two loops share")
    codegen.generators.add(inner)
    shape, state = _state_of(codegen, inner, inner.offset, has_result=True)
    at = codegen.constant(FrameAt(inner.code, inner.offset, shape))
    return (
        Content.VALUE,
        f"{codegen.constant(generator_at)}(*{at}, {codegen.expression(inner.global_scope)}, ({state}None,))",
    )


def _slot(codegen: Codegen, frame: TracedFrame, offset: int, slot: int) -> tuple[Content, str]:
    """A value that nothing will read is left out, as the graph would have to keep it."""
    held, code = frame.slots[slot], frame.code
    is_cell = frame.lowered.slot_names[slot] in (*code.co_cellvars, *code.co_freevars)
    is_for_super = slot == 0 and "__class__" in code.co_freevars
    is_needed = (
        is_cell
        or is_for_super
        or frame.is_live(offset, slot)
        or frame.is_live(frame.instruction.offset, slot)
    )
    if held is not None and (is_needed or held.source is not None):
        return Content.VALUE, codegen.expression(held)
    if not is_needed or slot not in frame.leftovers:
        return Content.NULL, ""
    choices = ""
    for value, counter, first in frame.leftovers[slot]:
        is_later_pass = f"{codegen.expression(counter)} != {codegen.expression(first)}"
        choices += f"{codegen.output(value)} if {is_later_pass} else "
    return Content.EITHER, f"({choices}{codegen.constant(EMPTY)})"


def _finishing(codegen: Codegen, calls: CallStack, caller: TracedFrame, frame: TracedFrame) -> str:
    """For `BuiltFrame.finishing`. Breaks if C code stands between the two frames, whose state is unknown."""
    tx, callee = codegen.tx, caller.callee
    if callee is None:
        raise _refusal("a special method's frame")
    if frame.fold is not None:
        return f"lambda generate: {frame.fold(codegen, 'generate()')}"
    if not is_resumable(frame.code) and frame.namespace is None:
        if _function_behind(tx, calls, callee) is frame.function:
            return "None"
        method = callee.lookup(tx, "__init__") if isinstance(callee, ClassTracker) else None
        if _function_behind(tx, calls, method) is frame.function and callee.python_type() is type:
            partial, constructed = map(codegen.constant, (functools.partial, _constructed))
            return f"lambda run: {partial}({constructed}, {codegen.expression(frame.receiver)}, run)"
    raise _refusal("a frame that C code has called")


def _function_behind(tx: Tx, calls: CallStack, callee: Tracker | None) -> Tracker | None:
    """The Python function whose result is that of a call of `callee`."""
    callee = None if callee is None else callee.realize()
    if callee in calls.originals:
        return _function_behind(tx, calls, calls.originals[callee])
    if isinstance(callee, MethodTracker) and callee.python_type() is MethodType:
        return _function_behind(tx, calls, callee.field(tx, "__func__"))
    if isinstance(callee, PartialTracker):
        return _function_behind(tx, calls, callee.field(tx, "func"))
    if isinstance(callee, InstanceTracker):
        return _function_behind(tx, calls, tx.class_of(callee.python_type()).lookup(tx, "__call__"))
    return callee if isinstance(callee, FunctionTracker) else None


@uninterrupted
def _constructed(instance: object, initialise: Callable[[], object]) -> object:
    if (result := initialise()) is not None:
        raise TypeError(f"__init__() should return None, not '{type(result).__name__}'")
    return instance
