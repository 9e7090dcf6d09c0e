"""Calls of Python functions, which are inlined or go to a function of their own, and their returns."""

from __future__ import annotations

import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any

from frametools import payoff
from frametools.bytecode.reentry import argument_count
from frametools.machine.ir.model import I64, TRUE, Value
from frametools.machine.rules.numbers.conversions import truth_of
from frametools.machine.rules.objects import calling, places, runs, tables
from frametools.machine.rules.objects.references import length_of, tuple_item
from frametools.machine.rules.objects.runs import RunWord
from frametools.machine.runtime.encodings import NumberEncoding
from frametools.machine.values import Mixed, Scalar, Unsupported
from frametools.native.layouts import objects
from frametools.specialiser import conforming, control, holding, prelude, shapes
from frametools.specialiser.assumptions import is_settled
from frametools.specialiser.items import (
    NONE,
    UNKNOWN,
    Hold,
    Item,
    Ref,
    Stage,
    VirtualKind,
    boolean,
    constant_of,
)
from frametools.specialiser.lessons import Escapes
from frametools.specialiser.narrowing import choose, index_of, kind_of, seen, settled, view
from frametools.specialiser.observing import has_private_cells, is_comprehension
from frametools.specialiser.operations import access
from frametools.specialiser.operations.table import operation
from frametools.specialiser.passing_on import is_passed_on
from frametools.specialiser.profiles import Profile
from frametools.specialiser.shapes import BodyShape, FixedShape, RefShape, Shape, WordShape
from frametools.specialiser.state import Activation, CallEnding
from frametools.specialiser.writer import ExitCause, PathWriter

_PRELUDE_PROFILES: dict[types.CodeType, Profile] = {}


def profile_for(w: PathWriter, code: types.CodeType) -> Profile:
    if code.co_filename == prelude.__file__:
        scopes = vars(prelude), vars(prelude)["__builtins__"]
        return _PRELUDE_PROFILES.get(code) or _PRELUDE_PROFILES.setdefault(code, Profile(code, scopes, None))
    profile = w.experience.profiles.get(id(code))
    if profile is None or not profile.reached:
        raise Unsupported(f"{code.co_qualname} is a library's, looks at frames, or hasn't been seen to run")
    return profile


def identify(w: PathWriter, function: Any) -> tuple[Profile, Item]:
    """The function's profile, and the function. A compiled one gives way to its original."""
    b = w.b
    if (body := holding.body_of(w, function, VirtualKind.FUNCTION)) is not None:
        return body.detail, function
    if function.constant is not UNKNOWN:
        original = w.experience.original_of(function.constant)
        profile = profile_for(w, original.__code__)
        if original.__globals__ is not profile.globals:
            raise Unsupported("its code has been seen with other globals")
        if not profile.is_prelude:
            w.assumptions.field(original, objects.FUNCTION_CODE, lambda each: each.__code__)
            w.rely_on_facts()
        return profile, w.constant(original)
    codes = [
        *dict.fromkeys(each.detail for each in seen(w, function) if isinstance(each.detail, types.CodeType))
    ]
    found = b.read(function.address, objects.FUNCTION_CODE, "item")
    profile = profile_for(
        w, choose(w, ("code", function.address), codes, lambda code: b.eq(found, w.assumptions.keep(code)))
    )
    w.require(b.eq(b.read(function.address, objects.FUNCTION_GLOBALS, "globals"), id(profile.globals)))
    return profile, function


def _default(w: PathWriter, function: Any, name: str, from_end: int) -> Item:
    """For a parameter that is so many from the last positional one, or with zero, for a keyword-only one."""
    b, known = w.b, constant_of(function)
    if not isinstance(function, Ref):  # A virtual function has no defaults.
        raise Unsupported("an argument is missing")
    if known is UNKNOWN and not from_end:
        raise Unsupported("it needs a keyword's default of a function that isn't known")
    if from_end and (known is UNKNOWN or not is_settled(known.__defaults__)):
        defaults = access.load(w, places.field_place, function.address, objects.FUNCTION_DEFAULTS).address
        index = b.sub(length_of(b, defaults), from_end)
        w.require(b.le(0, index))
        return Ref(tuple_item(b, defaults, index), Hold.HEAP)
    if known.__code__.co_filename == prelude.__file__:
        return w.constant(known.__defaults__[-from_end])
    if from_end:
        values = w.assumptions.field(known, objects.FUNCTION_DEFAULTS, lambda each: each.__defaults__) or ()
        if len(values) >= from_end:
            return w.constant(values[-from_end])
    else:
        values = w.assumptions.field(
            known, objects.FUNCTION_KEYWORD_DEFAULTS, lambda each: each.__kwdefaults__
        )
        if name in (values or ()):
            return access.load(w, tables.dict_place("o"), id(values), w.assumptions.keep(name))
    raise Unsupported("an argument is missing")


def _bind(
    w: PathWriter, code: types.CodeType, function: Any, args: Sequence[Any], names: Sequence[str]
) -> list[Any]:
    count, named = code.co_argcount, code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    positional = args[: len(args) - len(names)]
    slots = [*positional[:count], *[None] * (len(named) - len(positional[:count]))]
    has_star = code.co_flags & inspect.CO_VARARGS
    if code.co_flags & inspect.CO_VARKEYWORDS or (len(positional) > count and not has_star):
        raise Unsupported("it takes any keywords, or fewer arguments")
    for name, item in zip(names, args[len(positional) :], strict=True):
        if name not in named[code.co_posonlyargcount :] or slots[named.index(name)] is not None:
            raise Unsupported("a keyword doesn't fit")
        slots[named.index(name)] = item
    slots = [
        item or _default(w, function, named[index], max(count - index, 0)) for index, item in enumerate(slots)
    ]
    return [*slots, holding.virtual(w, VirtualKind.TUPLE, positional[count:])] if has_star else slots


def _closure_of(w: PathWriter, profile: Profile, function: Any) -> Any:
    if not profile.code.co_freevars:
        return None
    if (body := holding.body_of(w, function)) is not None:
        return holding.lent(body.fields[0])
    if function.constant is not UNKNOWN:
        return w.constant(function.constant.__closure__)
    return Ref(w.b.read(function.address, objects.FUNCTION_CLOSURE, "closure"), Hold.HEAP)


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
    slots = _bind(w, profile.code, function, args, names)
    for slot, item in enumerate(slots):
        if type(item) is Ref and item.number is not None and not is_passed_on(profile, slot):
            slots[slot] = item.number
    slots += [
        *[None] * (profile.size - len(slots)),
        _closure_of(w, profile, function),
        *map(holding.lent, ending_items),
    ]
    once_checked()
    taken, temporaries = holding.take(w, operands), w.state.temporaries
    w.attempt.fast.add(w.spot)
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


# Functions of their own


def parameter_slots(profile: Profile) -> list[int]:
    return [*range(argument_count(profile.code)), *([profile.size] if profile.code.co_freevars else [])]


def as_parameters(profile: Profile, given: Sequence[Shape]) -> tuple[Shape, ...]:
    """The callee borrows its arguments, but for those that it may drop before it returns."""
    found = []
    for slot, shape in zip(parameter_slots(profile), given, strict=True):
        is_owned = slot < profile.size and slot not in profile.lasting_slots
        is_a_known_object = isinstance(shape, FixedShape) and isinstance(shape.item, Ref) and not is_owned
        stays = isinstance(shape, RefShape) or (is_a_known_object and callable(shape.item.constant))
        shape = shape if stays else _in_words(shape)
        found.append(
            shape._replace(hold=Hold.OWNED if is_owned else Hold.KEPT)
            if isinstance(shape, RefShape)
            else shape
        )
    if sum(len(conforming.types_of(shape)) for shape in found) > calling.MOST_PARAMETERS:
        fewer = [*map(shapes.loosened, found)]
        return as_parameters(profile, fewer if fewer != found else [shapes.ANY_OBJECT] * len(found))
    return tuple(found)


def _in_words(shape: Shape) -> Shape:
    """One that a call can pass in registers."""
    shape = shapes.loosened(shape)
    if isinstance(shape, BodyShape) and shape.kind is VirtualKind.TUPLE:
        fields = tuple(map(shapes.loosened, shape.fields))
        if all(isinstance(each, NumberEncoding) for each in fields):
            return BodyShape(shape.kind, None, fields)
    return (
        shapes.as_object(shape)
        if shape is WordShape.WIDE or isinstance(shape, BodyShape | shapes.AliasShape)
        else shape
    )


def result_shape(w: PathWriter, profile: Profile) -> Shape:
    results = w.compilation.results
    if profile not in results:
        shape = None
        for offset in profile.reached:
            ops = profile.instructions[offset].ops
            if ops and ops[-1].name == "return":
                each = (
                    shapes.fixed(w.constant(ops[0].arg))
                    if len(ops) > 1
                    else shapes.shape_for(profile.seen(offset))
                )
                shape = shapes.join(shape or each, each) if each else shape
        results[profile] = _as_result(shape or shapes.ANY_OBJECT)
    w.attempt.results.setdefault(profile, results[profile])
    return results[profile]


def _as_result(shape: Shape) -> Shape:
    shape = _in_words(shapes.as_object(shape) if isinstance(shape, BodyShape) else shape)
    return shape._replace(hold=Hold.OWNED) if isinstance(shape, RefShape) else shape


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
    _end_frame(w)


def _finish_in_python(w: PathWriter, answer: Value) -> None:
    """The callee has left. Unless its result has the usual shape, so does the caller."""
    raising = w.state.copy()
    raising.temporaries += raising.frames.pop().slots
    raising.raises = True
    w.b.jump_if(w.b.eq(answer, 0), w.exit_from(raising, ExitCause.OTHER), is_rare=True)
    returned = w.state.copy()
    returned.top.stack, returned.top.has_returned = [Ref(answer, Hold.OWNED)], True
    w.b.jump_if(w.b.ne(answer, calling.HAS_FINISHED), w.exit_from(returned, ExitCause.UNSEEN), is_rare=True)


def _return_from_unit(w: PathWriter) -> None:
    b, frame = w.b, w.frame
    shape = result_shape(w, frame.profile)
    (given,) = shapes.shapes_of(w.state, frame.stack[-1:])
    if (both := _as_result(shapes.join(shape, given))) != shape:
        w.compilation.results[frame.profile], w.attempt.is_spoilt, w.has_ended = both, True, True
        return
    conforming.make_objects(w, frame.stack, [shape], len(frame.stack) - 1)
    words = [holding.as_argument(w, each) for each in conforming.flatten(w, frame.stack.pop(), shape)]
    _release_locals(w, len(frame.slots))
    holding.put_words(w, words[1:], 1)
    runs.put(b, w.run, RunWord.FUEL, control.count_work(w))
    b.return_if(TRUE, words[0] if words else 0)
    w.has_ended = True


# Returns


def _release_locals(w: PathWriter, count: int, kept: int = 0) -> None:
    """Those of the first so many slots, and of the stack but for `kept` entries at its top."""
    frame = w.frame
    variables = frame.slots[:count][:: -1 if objects.DROPS_LAST_VARIABLE_FIRST else 1]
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
    _end_frame(w)


def _end_frame(w: PathWriter) -> None:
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


# Generators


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
