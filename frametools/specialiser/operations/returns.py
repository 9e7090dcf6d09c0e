"""The end of a frame, and what its caller then does with the result."""

from __future__ import annotations

from typing import Any

from frametools.machine.ir.model import TRUE
from frametools.machine.rules.numbers.conversions import truth_of
from frametools.machine.rules.objects import runs, tables
from frametools.machine.rules.objects.runs import RunWord
from frametools.machine.values import Mixed, Scalar, Unsupported
from frametools.native.layouts import objects
from frametools.specialiser import conforming, control, holding, shapes
from frametools.specialiser.items import (
    Item,
    Ref,
    Stage,
    boolean,
)
from frametools.specialiser.narrowing import index_of, kind_of, settled, view
from frametools.specialiser.operations import access
from frametools.specialiser.operations.signatures import as_result, result_shape
from frametools.specialiser.operations.table import operation
from frametools.specialiser.state import CallEnding
from frametools.specialiser.writer import PathWriter


def _release_locals(w: PathWriter, count: int, kept: int = 0) -> None:
    """Those of the first so many slots, and of the stack but for `kept` entries at its top."""
    frame, size = w.frame, w.frame.closure_slot  # The function has the closure too, and is dropped last.
    variables = (
        frame.slots[:size][:: -1 if objects.DROPS_LAST_VARIABLE_FIRST else 1] + frame.slots[size:count]
    )
    dropped = [*w.state.temporaries, *frame.stack[: len(frame.stack) - kept], *variables]
    frame.slots[:count], w.state.temporaries = [None] * count, []
    del frame.stack[: len(frame.stack) - kept]
    holding.recall_loans(w, len(w.state.frames) - 1)
    holding.release(w, dropped)


@operation("return")
def _return(w: PathWriter, _: None) -> None:
    frame = w.frame
    if frame.ending is CallEnding.GENERATOR:
        _release_locals(w, len(frame.slots))
        w.state.frames.pop()
        holding.change(w, w.frame.loop_iterator, detail=Stage.FINISHED)
        return control.exhaust(w)
    if frame.step == 1:
        holding.give(w, 1, holding.lent(settled(w, frame.stack[-1])))
        w.state.is_intact = True
    if len(w.state.frames) == 1:
        return _return_from_unit(w)
    end_frame(w)


def _return_from_unit(w: PathWriter) -> None:
    b, frame = w.b, w.frame
    shape = result_shape(w, frame.profile)
    (given,) = shapes.shapes_of(w.state, frame.stack[-1:])
    if (both := as_result(shapes.join(shape, given))) != shape:
        w.compilation.results[frame.profile], w.attempt.is_spoilt, w.has_ended = both, True, True
        return
    conforming.make_objects(w, frame.stack, [shape], len(frame.stack) - 1)
    words = [holding.as_argument(w, each) for each in conforming.flatten(w, frame.stack.pop(), shape)]
    _release_locals(w, len(frame.slots))
    holding.put_words(w, words[1:], 1)
    runs.put(b, w.run, RunWord.FUEL, control.count_work(w))
    b.return_if(TRUE, words[0] if words else 0)
    w.has_ended = True


def end_frame(w: PathWriter) -> None:
    """Its result is at the top of its stack."""
    frame, state = w.frame, w.state
    _release_locals(w, frame.closure_slot + 1, kept=1)
    frame.has_returned, frame.step, state.is_intact, state.start = True, 0, True, None
    results = _ENDINGS[frame.ending](w, frame.stack[0], *frame.ending_items)
    state.frames.pop()
    w.frame.stack += map(holding.lent, results)
    state.is_intact = False
    holding.release(w, [*frame.stack, *frame.slots])


def _as_truth(w: PathWriter, result: Item, *_: Item) -> list[Item]:
    found = view(w, result)
    if not isinstance(found, Scalar) or found.kind is not bool:
        raise Unsupported("it doesn't return a bool")
    return [found]


def _as_membership(w: PathWriter, result: Item) -> list[Item]:
    """`in` takes the truth of any value."""
    if isinstance(result, Mixed):
        return [
            boolean(
                w.b.any(
                    w.b.op("and", w.b.eq(result.tag, each.tag), truth_of(w, each)) for each in result.members
                )
            )
        ]
    if not isinstance(found := view(w, result), Scalar):
        raise Unsupported("it doesn't return a number")
    return [boolean(truth_of(w, found))]


def _as_length(w: PathWriter, result: Item) -> list[Item]:
    if kind_of(w, result) is not int:
        raise Unsupported("it doesn't return an int")
    w.require(w.b.le(0, length := index_of(w, result)))
    return [Scalar(int, (length,))]


def _constructed(w: PathWriter, result: Item, instance: Item) -> list[Item]:
    if kind_of(w, result) is not type(None):
        raise Unsupported("it doesn't return None")
    return [instance]


def _operated(w: PathWriter, result: Item, *_: Item) -> list[Item]:
    if isinstance(result, Ref) and result.address not in w.state.kinds:
        w.require(w.b.ne(result.address, id(NotImplemented)))
    elif isinstance(result, Ref) and w.state.kinds[result.address] is type(NotImplemented):
        raise Unsupported("it declines")
    return [result]


def _cached(w: PathWriter, result: Item, results: Ref, key: Item) -> list[Item]:
    made = holding.boxed(w, result)
    old = tables.dict_store(w.b, results.address, holding.boxed(w, key).address, made.address)
    w.require_done(w.b.ne(old, 0))
    access.drop_old(w, old, 0)
    return [w.frame.stack[0]]


_ENDINGS: dict[CallEnding, Any] = {
    CallEnding.PLAIN: lambda w, result: [result],
    CallEnding.DROP: lambda w, result: [],
    CallEnding.TRUTH: _as_truth,
    CallEnding.CONTAINS: _as_membership,
    CallEnding.LENGTH: _as_length,
    CallEnding.CONSTRUCT: _constructed,
    CallEnding.OPERATOR: _operated,
    CallEnding.NEGATED: lambda w, result, *_: [boolean(w.b.not_(_as_truth(w, result)[0].value))],  # type: ignore[union-attr]
    CallEnding.ENTER: lambda w, result, leave: [leave, result],
    CallEnding.CACHED: _cached,
}
