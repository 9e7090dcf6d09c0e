"""Calls of Python functions, which are inlined or go to a unit of their own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from frametools import payoff
from frametools.bytecode.reentry import argument_count
from frametools.machine.ir.model import I64, Value
from frametools.machine.rules.objects import calling, runs
from frametools.machine.rules.objects.runs import RunWord
from frametools.machine.values import Unsupported
from frametools.specialiser import conforming, control, holding, shapes
from frametools.specialiser.items import (
    Hold,
    Ref,
)
from frametools.specialiser.narrowing import settled
from frametools.specialiser.observing import has_private_cells, is_comprehension
from frametools.specialiser.operations.callees import bind, closure_of, identify
from frametools.specialiser.operations.returns import end_frame
from frametools.specialiser.operations.signatures import as_parameters, parameter_slots, result_shape
from frametools.specialiser.passing_on import is_passed_on
from frametools.specialiser.profiles import Profile
from frametools.specialiser.shapes import RefShape
from frametools.specialiser.state import Activation, CallEnding
from frametools.specialiser.writer import ExitCause, PathWriter


def _is_inlined(w: PathWriter, profile: Profile) -> bool:
    code, frames = profile.code, w.state.frames
    if profile.is_prelude or (is_comprehension(code) and not profile.is_generator):
        return True
    if any(frame.profile is profile for frame in frames) or profile.calls_itself:
        return False
    size, copies = len(profile.reached), w.attempt.inlined[profile]
    is_hot = w.spot.profile.hits(w.spot.offset) >= payoff.HOT_INSTRUCTION
    is_small = size <= payoff.ALWAYS_INLINED or (is_hot and size * (copies + 1) <= payoff.MOST_INLINED)
    is_small |= profile.is_generator
    return is_small and len(frames) < payoff.DEEPEST_INLINED and w.attempt.instructions < payoff.LONG_PROGRAM


def call_function(
    w: PathWriter,
    function: Any,
    args: Sequence[Any],
    operands: int,
    names: Sequence[str] = (),
    ending: CallEnding = CallEnding.PLAIN,
    ending_items: Sequence[Any] = (),
    once_checked: Callable[[], None] = lambda: None,
) -> None:
    """Ends the operation, whose result the callee's return will push. The function is a Python one."""
    profile, function = identify(w, function)
    is_inlined = _is_inlined(w, profile)
    if profile.is_generator and not (
        is_inlined and _suits_inlining(w, profile) and ending is CallEnding.PLAIN
    ):
        raise Unsupported("the generator outlives its loop, or has a handler or a closure")
    is_handling = holding.handled_exception(w) is not None
    if not is_inlined and (is_handling or argument_count(profile.code) >= calling.MOST_PARAMETERS // 2 + 4):
        raise Unsupported("it has many parameters, or is called in a handler")
    args = [holding.lent(settled(w, w.state.made.get(item, item))) for item in args]
    slots = bind(w, profile.code, function, args, names)
    for slot, item in enumerate(slots):
        if type(item) is Ref and item.number is not None and not is_passed_on(profile, slot):
            slots[slot] = item.number
    slots += [
        *[None] * (profile.size - len(slots)),
        closure_of(w, profile, function),
        *map(holding.lent, ending_items),
    ]
    once_checked()
    taken, temporaries = holding.take(w, operands), w.state.temporaries
    w.attempt.fast.add(w.spot)
    w.state.work += payoff.COVERS_A_CALL + (
        payoff.COVERS_AN_INSTANCE if ending is CallEnding.CONSTRUCT else 0
    )
    w.state.frames.append(Activation(profile, slots, [], ending=ending))
    w.state.temporaries = []
    holding.release(w, [*taken, *temporaries])
    if is_inlined:
        w.attempt.inlined[profile] += 1
    else:
        _call_unit(w, profile)


def _suits_inlining(w: PathWriter, generator: Profile) -> bool:
    """It can be dropped half way with nothing to run, and has few yields, as each repeats its consumer."""
    instructions, code = generator.instructions.values(), generator.code
    names = [op.name for each in instructions for op in each.ops]
    has_handlers = any(each.handler and generator.intercepts(each.handler) for each in instructions)
    has_real_cells = not all(
        has_private_cells(code, name) and holding.may_be_virtual(w, (generator, name))
        for name in code.co_cellvars
    )
    is_simple = names.count("yield") <= payoff.MOST_YIELDS and "send" not in names
    return is_simple and not has_handlers and not has_real_cells and holding.may_be_virtual(w)


def _call_unit(w: PathWriter, profile: Profile) -> None:
    """Its frame is at the top, as if it were to be inlined."""
    b, frame, compilation, slots = w.b, w.frame, w.compilation, parameter_slots(profile)
    w.state.is_intact, w.state.start = True, None
    given = as_parameters(profile, [shapes.shapes_of(w.state, [frame.slots[slot]])[0] for slot in slots])
    known = w.experience.parameters
    wanted = known[profile] = as_parameters(profile, shapes.joined(known.get(profile, given), given))
    w.attempt.parameters.setdefault(profile, wanted)
    for slot, shape in zip(slots, wanted, strict=True):
        conforming.make_objects(w, frame.slots, [shape], slot)
    holding.secure(w)
    words: list[Value] = []
    for slot, shape in zip(slots, wanted, strict=True):
        words += conforming.flatten(w, frame.slots[slot], shape)
        if isinstance(shape, RefShape) and shape.hold is Hold.OWNED:
            frame.slots[slot] = None
    runs.put(b, w.run, RunWord.FUEL, control.count_work(w))
    depth, shape = b.add(w.depth, len(w.state.frames) - 1), result_shape(w, profile)
    name = compilation.units.setdefault(profile, f"unit{len(compilation.units)}")
    first = b.variable(
        I64, b.invoke(name, w.run, depth, 0, *(holding.as_argument(w, each) for each in words))
    )
    w.note_danger()
    with b.when(b.ne(runs.get(b, w.run, RunWord.EXIT), 0), is_rare=True):
        _finish_in_python(
            w, calling.finish(b, w.run, depth, holding.kinds_address(w, conforming.kinds_of(shape)))
        )
        b.set(first, runs.get(b, w.run, RunWord.WORDS))
    b.set(w.fuel, runs.get(b, w.run, RunWord.FUEL))
    types_ = conforming.types_of(shape)
    results = [runs.get(b, w.run, RunWord.WORDS + at) if at else b.get(first) for at in range(len(types_))]
    typed = (conforming.from_argument(w, *pair) for pair in zip(results, types_, strict=True))
    frame.stack += conforming.unflatten(w, w.state, [shape], typed)
    end_frame(w)


def _finish_in_python(w: PathWriter, answer: Value) -> None:
    """The callee has left. Unless its result has the usual shape, so does the caller."""
    raising = w.state.copy()
    raising.temporaries += raising.frames.pop().slots
    raising.raises = True
    w.b.jump_if(w.b.eq(answer, 0), w.exit_from(raising, ExitCause.OTHER), is_rare=True)
    returned = w.state.copy()
    returned.top.stack, returned.top.has_returned = [Ref(answer, Hold.OWNED)], True
    w.b.jump_if(w.b.ne(answer, calling.HAS_FINISHED), w.exit_from(returned, ExitCause.UNSEEN), is_rare=True)
