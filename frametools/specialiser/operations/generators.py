"""A generator that is inlined into the loop which consumes it."""

from __future__ import annotations

from typing import Any

from frametools.machine.values import Unsupported
from frametools.specialiser import control, holding
from frametools.specialiser.items import (
    NONE,
    Stage,
    VirtualKind,
)
from frametools.specialiser.lessons import Escapes
from frametools.specialiser.narrowing import settled
from frametools.specialiser.operations.table import operation
from frametools.specialiser.state import Activation, CallEnding
from frametools.specialiser.writer import PathWriter


def _suspend(w: PathWriter, kept: int) -> tuple[dict[str, Any], list[Any]]:
    """Pops the frame. Gives the body's fields and detail, and the entries that were kept from its stack."""
    frame = w.frame
    frame.offset = frame.instruction.end
    holding.tidy(w, frame)
    holding.recall_loans(w, len(w.state.frames) - 1)
    results = holding.take(w, kept)
    w.state.frames.pop()
    return {"fields": (*frame.slots, *frame.stack), "detail": (frame.profile, frame.offset)}, results


@operation("return_generator")
def _return_generator(w: PathWriter, _: None) -> None:
    if len(w.state.frames) == 1:
        raise Unsupported("it is a generator")
    body, _results = _suspend(w, 0)
    w.frame.stack.append(holding.virtual(w, VirtualKind.GENERATOR, **body))


@operation("yield")
def _yield(w: PathWriter, _: None) -> None:
    holding.give(w, 1, holding.lent(settled(w, w.frame.stack[-1])))
    body, results = _suspend(w, 1)
    holding.change(w, w.frame.loop_iterator, **body)
    w.frame.stack += results


def resume(w: PathWriter, generator: Any) -> None:
    """For a `for` over a virtual generator."""
    state = w.state
    body = state.heap[generator]
    if body.detail is Stage.FINISHED:
        return control.exhaust(w)
    # Real bytecode can't be given a generator that has itself in one of its variables.
    if body.detail is Stage.RUNNING or generator in state.reachable(body.fields):
        raise Escapes(body.origins)
    profile, offset = body.detail
    slots, stack = body.fields[: profile.size + 1], body.fields[profile.size + 1 :]
    holding.change(w, generator, fields=(), detail=Stage.RUNNING)
    state.frames.append(Activation(profile, [*slots], [*stack, NONE], offset, ending=CallEnding.GENERATOR))
